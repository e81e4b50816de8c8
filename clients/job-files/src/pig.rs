//! A Pig script as a pipeline.

use std::path::Path;

use shardmill_common::{
    Failure, Result,
    settings::{Settings, keys},
};
use shardmill_pig::{Needed, Program};

use crate::{definition::set_with_paths, file::read_text, notice::Notice, sources::PigFlags};

/// Gives the fields of the table at a place, as [`Needed::Columns`] asks for them.
pub type DescribeTable<'a> = &'a dyn Fn(&str, &Settings) -> Result<String>;

/// Compiles the `text` of the script at `path`, which messages call `name`.
pub fn compile(
    name: &str,
    path: &Path,
    text: &str,
    flags: &PigFlags,
    describe: DescribeTable,
    notices: &mut Vec<Notice>,
) -> Result<Program> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let text = shardmill_pig::substitute(name, &text, &parameters(flags)?)?;
    let find = |needed: &Needed| find(needed, path, describe).map_err(|failure| failure.message);
    let program = Program::compile(name, &text, bson::DateTime::now().timestamp_millis(), &find)?;

    notices.extend(program.notes.iter().cloned().map(Notice::Note));
    for text in program.descriptions.iter().cloned() {
        notices.push(Notice::Description { text, is_beside_results: program.has_dump });
    }
    Ok(program)
}

fn find(needed: &Needed, script: &Path, describe: DescribeTable) -> Result<String> {
    match *needed {
        Needed::File(file) => read_library(file, script),
        Needed::Variable(name) => std::env::var(name).map_err(Failure::settings),
        Needed::Columns { place, settings } => {
            let pairs = settings.iter().map(|(name, value)| ((*name).into(), value.clone()));
            describe(place, &Settings::from_pairs(pairs)?)
        }
    }
}

/// The JavaScript that a script registers, from the working folder or else from beside the script.
fn read_library(file: &str, script: &Path) -> Result<String> {
    let path = if Path::new(file).exists() { file.into() } else { script.with_file_name(file) };
    let source = read_text(&path)?;
    shardmill_js::check_syntax(file, &source)?;
    Ok(source)
}

/// `settings` with the script's stages added. `None` if the script only describes.
pub fn pipeline(program: &Program, settings: &Settings) -> Result<Option<Settings>> {
    if settings.given(&keys::INPUT).is_some() || settings.given(&keys::OUTPUT).is_some() {
        return Err(Failure::settings(
            "a Pig script says what to LOAD and STORE; pass places to it with -param",
        ));
    }
    if !program.has_stages() {
        if program.descriptions.is_empty() {
            return Err(Failure::settings(
                "the script has no STORE, DUMP or DESCRIBE, so there is nothing to do",
            ));
        }
        return Ok(None);
    }
    let mut pipeline = Settings::default();
    for (name, value) in program.pipeline(settings)?.iter() {
        set_with_paths(&mut pipeline, name, value, Path::new(""))?;
    }
    Ok(Some(pipeline))
}

/// Those of files first, so that `-param` overrides them.
fn parameters(flags: &PigFlags) -> Result<Vec<(String, String)>> {
    let mut parameters = Vec::new();
    for path in &flags.parameter_files {
        let in_file = |failure: Failure| failure.during(path.display());
        let text = read_text(path).map_err(in_file)?;
        for line in text.split(['\n', '\r']).map(str::trim) {
            if !line.is_empty() && !line.starts_with('#') {
                parameters.push(parameter(line).map_err(in_file)?);
            }
        }
    }
    for pair in &flags.parameters {
        parameters.push(parameter(pair)?);
    }
    Ok(parameters)
}

fn parameter(pair: &str) -> Result<(String, String)> {
    let Some((name, value)) = pair.split_once('=') else {
        return Err(Failure::settings("a parameter is written name=value"));
    };
    let value = value.trim();
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    let unquoted = within('\'').or(within('"')).unwrap_or(value);
    Ok((name.trim().into(), unquoted.into()))
}
