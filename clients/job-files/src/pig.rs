//! A Pig script as a pipeline.

use std::{
    cell::Cell,
    collections::HashMap,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use bson::Document;
use shardmill_common::{
    Failure, FailureKind, Result,
    settings::{Settings, keys},
};
use shardmill_pig::{Needed, Program};

use crate::{definition::set_with_paths, file::read_text, notice::Notice, sources::PigFlags};

/// What a Pig script may need to ask of other systems, since this library connects to none.
pub trait ScriptTools {
    /// Answers [`Needed::Columns`].
    fn describe_table(&self, place: &str, settings: &Settings) -> Result<String>;

    /// Answers [`Needed::Function`].
    fn describe_function(&self, call: &Document, files: &RegisteredFiles)
    -> Result<Option<String>>;
}

/// Those of a script's jars and Python files that are there.
pub struct RegisteredFiles {
    pub jars: Vec<PathBuf>,
    /// Each with its namespace and its text.
    scripts: Vec<(PathBuf, Option<String>, String)>,
}

impl RegisteredFiles {
    /// The modules in the working folder that a Python file imports, directly or not.
    pub fn imported_by(script: &Path) -> Vec<PathBuf> {
        let mut modules = Vec::new();
        let mut unread = vec![script.to_path_buf()];
        while let Some(file) = unread.pop() {
            let source = read_text(&file).unwrap_or_default();
            let lines = source.lines().map(str::trim_start);
            let imports = lines.filter(|it| it.starts_with("import ") || it.starts_with("from "));
            for name in imports.flat_map(|line| line.split([' ', ','])) {
                let module = PathBuf::from(format!("{name}.py"));
                if module.is_file() && !modules.contains(&module) {
                    modules.push(module.clone());
                    unread.push(module);
                }
            }
        }
        modules
    }

    /// The Python file that defines what a script calls `name`, and the function's own name.
    pub fn script_with<'a>(&self, name: &'a str) -> Option<(&Path, &'a str)> {
        self.scripts.iter().find_map(|(path, namespace, source)| {
            let function = match namespace {
                Some(namespace) => name.strip_prefix(namespace)?.strip_prefix('.')?,
                None => name,
            };
            let defined =
                source.lines().filter_map(|line| line.strip_prefix("def ")?.split('(').next());
            defined.map(str::trim).any(|it| it == function).then_some((path.as_path(), function))
        })
    }
}

/// Compiles the `text` of the script at `path`, which messages call `name`. `settings` gives
/// the job's others, which may have the login for a table.
pub fn compile(
    name: &str,
    path: &Path,
    text: &str,
    flags: &PigFlags,
    tools: &dyn ScriptTools,
    settings: &dyn Fn() -> Result<Settings>,
    notices: &mut Vec<Notice>,
) -> Result<Program> {
    // The compiler blames the script for every problem, but a server that is down is not its fault.
    let outage = Cell::new(None);
    let find = |needed: &Needed| {
        find(needed, path, tools, settings).map_err(|failure| {
            if matches!(failure.kind, FailureKind::Unavailable | FailureKind::Unreachable) {
                outage.set(Some(failure.clone()));
            }
            failure.message
        })
    };
    let text =
        shardmill_pig::substitute(name, &with_plain_lines(text), &parameters(flags)?, &find)?;
    let program = Program::compile(name, &text, bson::DateTime::now().timestamp_millis(), &find)
        .map_err(|failure| outage.take().unwrap_or(failure))?;

    notices.extend(program.notes.iter().cloned().map(Notice::Note));
    for text in program.descriptions.iter().cloned() {
        notices.push(Notice::Description { text, is_beside_results: program.has_dump });
    }
    Ok(program)
}

fn with_plain_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn find(
    needed: &Needed,
    script: &Path,
    tools: &dyn ScriptTools,
    others: &dyn Fn() -> Result<Settings>,
) -> Result<Option<String>> {
    match *needed {
        Needed::JavaScript(file) => {
            let source = read_text(&locate(file, script))?;
            shardmill_js::check_syntax(file, &source)?;
            Ok(Some(source))
        }
        Needed::Import(file) => Ok(Some(with_plain_lines(&read_text(&locate(file, script))?))),
        Needed::Variable(name) => Ok(std::env::var(name).ok()),
        Needed::Output { command, variables } => output_of(command, variables).map(Some),
        Needed::Columns { place, settings } => {
            let own = settings.iter().map(|(name, value)| ((*name).into(), value.clone()));
            tools
                .describe_table(place, &others()?.overridden_by(&Settings::from_pairs(own)?))
                .map(Some)
        }
        Needed::Function { call, jars, scripts } => {
            let jars = jars.iter().flat_map(|pattern| matches(pattern, script)).collect();
            let mut files = RegisteredFiles { jars, scripts: Vec::new() };
            for (file, namespace) in scripts {
                let path = std::path::absolute(locate(file, script))?;
                let source = read_text(&path).map_err(|failure| failure.during(file))?;
                files.scripts.push((path, namespace.clone(), source));
            }
            tools.describe_function(call, &files)
        }
    }
}

/// In the working folder, or else beside the script.
fn locate(file: &str, script: &Path) -> PathBuf {
    if Path::new(file).exists() { file.into() } else { script.with_file_name(file) }
}

/// The same for a path that may be a glob.
fn matches(pattern: &str, script: &Path) -> Vec<PathBuf> {
    let pattern = pattern.strip_prefix("file://").unwrap_or(pattern);
    let files = |pattern: &str| Vec::from_iter(glob::glob(pattern).into_iter().flatten().flatten());
    let here = files(pattern);
    if here.is_empty() { files(&script.with_file_name(pattern).to_string_lossy()) } else { here }
}

/// Parameters reach the shell as variables, so that their values stay text.
fn output_of(command: &str, variables: &HashMap<String, String>) -> Result<String> {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).envs(variables).stdin(Stdio::null());
    let output = shell.output().map_err(Failure::settings)?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(Failure::settings(format!(
            "the command ended with {}: {}",
            output.status,
            said.trim()
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// For each job that the script runs as, `settings` with its stages added.
pub fn pipelines(program: &Program, settings: &Settings) -> Result<Vec<Settings>> {
    if settings.given(&keys::INPUT).is_some() || settings.given(&keys::OUTPUT).is_some() {
        return Err(Failure::settings(
            "a Pig script says what to LOAD and STORE; pass places to it with -param",
        ));
    }
    let mut pipelines = Vec::new();
    for compiled in program.pipelines(settings)? {
        let mut pipeline = Settings::default();
        for (name, value) in compiled.iter() {
            set_with_paths(&mut pipeline, name, value, Path::new(""))?;
        }
        pipelines.push(pipeline);
    }
    if pipelines.is_empty() && program.descriptions.is_empty() {
        return Err(Failure::settings(
            "the script has no STORE, DUMP or DESCRIBE, so there is nothing to do",
        ));
    }
    Ok(pipelines)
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
