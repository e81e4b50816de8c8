//! A Pig script as a pipeline.

use std::path::Path;

use shardmill_common::{Failure, Result, settings::Settings};
use shardmill_pig::Program;

use super::read_text;
use crate::{args::PigArgs, report};

/// Compiles it, and prints what it describes.
pub fn compile(name: &str, path: &Path, text: &str, args: &PigArgs) -> Result<Program> {
    let read = |file: &str| {
        let beside = path.with_file_name(file);
        let source = read_text(if Path::new(file).exists() { Path::new(file) } else { &beside });
        let checked = source
            .and_then(|source| shardmill_worker::check_syntax(file, &source).map(|()| source));
        checked.map_err(|failure| failure.message)
    };
    let text = shardmill_pig::substitute(
        name,
        &text.replace("\r\n", "\n").replace('\r', "\n"),
        &parameters(args)?,
    )?;
    let program = Program::compile(name, &text, bson::DateTime::now().timestamp_millis(), &read)?;
    program.notes.iter().for_each(|note| eprintln!("note: {}", report::harmless(note)));
    for description in &program.descriptions {
        // Beside results, standard output holds nothing but JSON.
        if program.has_dump { eprintln!("{description}") } else { report::print_line(description) }
    }
    Ok(program)
}

/// `None` if the script only describes.
pub fn pipeline(program: &Program, settings: &Settings) -> Result<Option<Settings>> {
    match (program.has_stages(), program.descriptions.is_empty()) {
        (true, _) => program.pipeline(settings).map(Some),
        (false, false) => Ok(None),
        (false, true) => Err(Failure::settings(
            "the script has no STORE, DUMP or DESCRIBE, so there is nothing to do",
        )),
    }
}

/// Those of files first, so that `-param` overrides them.
fn parameters(args: &PigArgs) -> Result<Vec<(String, String)>> {
    let mut parameters = Vec::new();
    for path in &args.param_file {
        let within = |failure: Failure| failure.during(path.display());
        let text = read_text(path).map_err(within)?;
        let lines = text
            .split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        parameters.extend(lines.map(parameter).collect::<Result<Vec<_>>>().map_err(within)?);
    }
    parameters.extend(args.param.iter().map(|pair| parameter(pair)).collect::<Result<Vec<_>>>()?);
    Ok(parameters)
}

fn parameter(pair: &str) -> Result<(String, String)> {
    let (name, value) = pair
        .split_once('=')
        .ok_or_else(|| Failure::settings("a parameter is written name=value"))?;
    let unquoted = |quote| value.trim().strip_prefix(quote)?.strip_suffix(quote);
    Ok((name.trim().into(), unquoted('\'').or(unquoted('"')).unwrap_or(value.trim()).into()))
}
