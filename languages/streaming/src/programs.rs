//! A job's programs, as they travel to workers.

use bson::{Binary, Bson, Document, bson, doc, spec::BinarySubtype};
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result,
    job::hadoop,
    json,
    settings::{Key, Settings, keys, values},
};
use shardmill_subprocess::is_inside_folder;

use crate::{text, variables};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Programs {
    pub mapper: StreamProgram,
    pub combiner: Option<StreamProgram>,
    pub reducer: Option<StreamProgram>,
    /// For the working folder, each by a relative path.
    pub files: Vec<(String, Binary)>,
    /// The job's settings, as variables.
    pub exported: Vec<(String, String)>,
    /// The variables that the user added, which override those.
    pub environment: Vec<(String, String)>,
    pub exit_matters: bool,
    pub reporter_prefix: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamProgram {
    /// `mapper`, `combiner` or `reducer`.
    pub role: String,
    /// The program and its arguments.
    pub words: Vec<String>,
    pub input: PipeFormat,
    pub output: PipeFormat,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PipeFormat {
    pub framing: Framing,
    pub has_updates: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Framing {
    /// Documents back to back.
    Bson,
    /// A document of Extended JSON on each line.
    Json,
    /// A key, a tab and a value on each line.
    Text,
}

impl Programs {
    /// `None` if the job names no program.
    pub fn parse(settings: &Settings) -> Result<Option<Self>> {
        let mapper = command(settings, &keys::STREAM_MAPPER)?;
        let combiner = command(settings, &keys::STREAM_COMBINER)?;
        let reducer = command(settings, &keys::STREAM_REDUCER)?;
        if mapper.is_none() && combiner.is_none() && reducer.is_none() {
            return Ok(None);
        }
        if combiner.is_some() && reducer.is_none() {
            return Err(Failure::settings("the job has a -combiner, so it needs a -reducer too"));
        }
        let program = |role: &str, words, input: &Key, output: &Key| -> Result<_> {
            let input = settings.get(input, pipe_format)?;
            let output = settings.get(output, pipe_format)?;
            if output.framing == Framing::Text {
                text::refuse_other_cuts(settings)?;
            }
            Ok(StreamProgram { role: role.into(), words, input, output })
        };
        let mapper = match mapper {
            Some(words) => program("mapper", words, &keys::MAP_INPUT, &keys::MAP_OUTPUT)?,
            None => program("mapper", vec!["cat".into()], &keys::MAP_INPUT, &keys::MAP_INPUT)?,
        };
        let combiner =
            combiner.map(|it| program("combiner", it, &keys::REDUCE_INPUT, &keys::MAP_OUTPUT));
        let reducer =
            reducer.map(|it| program("reducer", it, &keys::REDUCE_INPUT, &keys::REDUCE_OUTPUT));
        Ok(Some(Self {
            mapper,
            combiner: combiner.transpose()?,
            reducer: reducer.transpose()?,
            files: settings.get(&keys::FILES, files)?,
            exported: variables::exported(settings),
            environment: settings.optional(&keys::ENVIRONMENT, assignments)?.unwrap_or_default(),
            exit_matters: settings.get(&keys::EXIT_MATTERS, values::boolean)?,
            reporter_prefix: settings.get(&keys::REPORTER_PREFIX, values::text)?,
        }))
    }

    pub fn identity(&self) -> Document {
        let programs = [&self.mapper].into_iter().chain(&self.combiner).chain(&self.reducer);
        let programs: Vec<_> = programs.map(|program| program.words.clone()).collect();
        let files: Vec<_> = self.files.iter().map(|(name, bytes)| bson!([name, bytes])).collect();
        let environment: Vec<_> =
            self.environment.iter().map(|(name, value)| bson!([name, value])).collect();
        doc! {"programs": programs, "files": files, "environment": environment}
    }
}

/// `None` if there is no command, or only one of Hadoop's names for none.
fn command(settings: &Settings, key: &Key) -> Result<Option<Vec<String>>> {
    let parse = |text: &str| {
        let is_identity = text == "NONE" || hadoop::is_identity(text);
        if is_identity { Ok(Vec::new()) } else { words(text) }
    };
    Ok(settings.optional(key, parse)?.filter(|words| !words.is_empty()))
}

fn pipe_format(text: &str) -> Result<PipeFormat, String> {
    let bson = PipeFormat { framing: Framing::Bson, has_updates: false };
    let json = PipeFormat { framing: Framing::Json, has_updates: false };
    let updates = PipeFormat { framing: Framing::Bson, has_updates: true };
    let formats = [
        ("bson", bson),
        ("mongodb", bson),
        ("mongo", bson),
        ("json", json),
        ("text", PipeFormat { framing: Framing::Text, has_updates: false }),
        ("mongoUpdate", updates),
    ];
    values::one_of(text, &formats)
}

fn words(text: &str) -> Result<Vec<String>, String> {
    match shlex::split(text) {
        Some(words) if !text.contains('\0') => Ok(words),
        _ => Err("a quote is not closed".into()),
    }
}

fn assignments(text: &str) -> Result<Vec<(String, String)>, String> {
    let mut assignments = Vec::new();
    for word in words(text)? {
        match word.split_once('=') {
            None | Some(("", _)) => return Err("expected NAME=value".into()),
            Some((name, value)) => assignments.push((name.into(), value.into())),
        }
    }
    Ok(assignments)
}

fn files(text: &str) -> Result<Vec<(String, Binary)>, String> {
    let mut files = Vec::new();
    for (name, content) in json::parse_relaxed(text)? {
        if name.is_empty() || !is_inside_folder(&name) {
            return Err(format!("{name:?} is not a name inside the working folder"));
        }
        let content = match content {
            Bson::Binary(bytes) => bytes,
            Bson::String(text) => Binary { subtype: BinarySubtype::Generic, bytes: text.into() },
            _ => return Err(format!("{name} must be text or binary")),
        };
        files.push((name, content));
    }
    Ok(files)
}
