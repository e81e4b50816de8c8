//! Streaming: job code as programs that read and write documents on pipes.

use std::path::{Component, Path};

use bson::{Binary, Bson, Document, doc, spec::BinarySubtype};
use serde::{Deserialize, Serialize};

use super::{hadoop, is_uri, places};
use crate::{
    Failure, Result, json,
    settings::{Key, Settings, keys, values},
    text,
    uri::MongoUri,
};

/// Hadoop cuts longer settings short, since Linux bounds a variable's length. We leave them out.
const MAX_EXPORTED_BYTES: usize = 20 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Programs {
    pub mapper: Program,
    pub combiner: Option<Program>,
    pub reducer: Option<Program>,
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
pub struct Program {
    /// `mapper`, `combiner` or `reducer`.
    pub role: String,
    /// The program and its arguments.
    pub words: Vec<String>,
    pub reads: Framing,
    pub writes: Framing,
    pub writes_updates: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Framing {
    /// Documents back to back.
    Bson,
    /// A document of Extended JSON on each line.
    Json,
}

/// A pipe's framing, and whether it carries updates.
fn pipe(text: &str) -> Result<(Framing, bool), String> {
    let (bson, json) = ((Framing::Bson, false), (Framing::Json, false));
    let updates = (Framing::Bson, true);
    values::one_of(
        text,
        &[
            ("bson", bson),
            ("mongodb", bson),
            ("mongo", bson),
            ("json", json),
            ("mongoUpdate", updates),
        ],
    )
}

fn words(text: &str) -> Result<Vec<String>, String> {
    shlex::split(text)
        .filter(|_| !text.contains('\0'))
        .ok_or_else(|| "a quote is not closed".into())
}

fn variables(text: &str) -> Result<Vec<(String, String)>, String> {
    let pair = |word: String| {
        let (name, value) = word
            .split_once('=')
            .filter(|(name, _)| !name.is_empty())
            .ok_or("expected NAME=value")?;
        Ok((name.into(), value.into()))
    };
    words(text)?.into_iter().map(pair).collect()
}

fn files(text: &str) -> Result<Vec<(String, Binary)>, String> {
    let file = |(name, content): (String, Bson)| {
        let stays_inside =
            Path::new(&name).components().all(|part| matches!(part, Component::Normal(_)));
        match content {
            _ if !stays_inside || name.is_empty() => {
                Err(format!("{name:?} is not a name inside the working folder"))
            }
            Bson::Binary(bytes) => Ok((name, bytes)),
            Bson::String(text) => {
                Ok((name, Binary { subtype: BinarySubtype::Generic, bytes: text.into() }))
            }
            _ => Err(format!("{name} must be text or binary")),
        }
    };
    json::parse_relaxed(text)?.into_iter().map(file).collect()
}

/// Each setting under all of its names. A program may well print its environment, so URIs lose their logins.
fn exported(settings: &Settings) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for (name, value) in settings
        .iter()
        .filter(|(name, _)| ![keys::FILES.name, keys::MULTI_INPUT.name].contains(name))
    {
        let shown = |uri| {
            MongoUri::parse(uri).map_or_else(|_| text::without_login(uri), |uri| uri.to_string())
        };
        let value = match name.ends_with(".uri") && is_uri(value) {
            true => places(value).into_iter().map(shown).collect::<Vec<_>>().join(" "),
            false => value.into(),
        };
        if value.len() <= MAX_EXPORTED_BYTES && !value.contains('\0') {
            let names = keys::find(name).map_or(&[][..], |key| key.old_names).iter().chain([&name]);
            let plain =
                |name: &&str| name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            variables.extend(names.map(|name| (plain(name), value.clone())));
        }
    }
    variables
}

impl Programs {
    /// `None` if the job names no program.
    pub(super) fn parse(settings: &Settings) -> Result<Option<Self>> {
        let is_identity =
            |name: &str| name == "NONE" || hadoop::simple_name(name).starts_with("Identity");
        let command = |key: &Key| {
            let parse = |text: &str| if is_identity(text) { Ok(Vec::new()) } else { words(text) };
            Ok::<_, Failure>(settings.optional(key, parse)?.filter(|words| !words.is_empty()))
        };
        let (mapper, combiner, reducer) = (
            command(&keys::STREAM_MAPPER)?,
            command(&keys::STREAM_COMBINER)?,
            command(&keys::STREAM_REDUCER)?,
        );
        if mapper.is_none() && combiner.is_none() && reducer.is_none() {
            return Ok(None);
        }
        if combiner.is_some() && reducer.is_none() {
            return Err(Failure::settings("the job has a -combiner, so it needs a -reducer too"));
        }
        let program = |role: &str, words, input: &Key, output: &Key| {
            let ((reads, _), (writes, writes_updates)) =
                (settings.get(input, pipe)?, settings.get(output, pipe)?);
            Ok::<_, Failure>(Program { role: role.into(), words, reads, writes, writes_updates })
        };
        Ok(Some(Self {
            mapper: match mapper {
                Some(words) => program("mapper", words, &keys::MAP_INPUT, &keys::MAP_OUTPUT)?,
                None => program("mapper", vec!["cat".into()], &keys::MAP_INPUT, &keys::MAP_INPUT)?,
            },
            combiner: combiner
                .map(|it| program("combiner", it, &keys::REDUCE_INPUT, &keys::MAP_OUTPUT))
                .transpose()?,
            reducer: reducer
                .map(|it| program("reducer", it, &keys::REDUCE_INPUT, &keys::REDUCE_OUTPUT))
                .transpose()?,
            files: settings.get(&keys::FILES, files)?,
            exported: exported(settings),
            environment: settings.optional(&keys::ENVIRONMENT, variables)?.unwrap_or_default(),
            exit_matters: settings.get(&keys::EXIT_MATTERS, values::boolean)?,
            reporter_prefix: settings.get(&keys::REPORTER_PREFIX, values::text)?,
        }))
    }

    pub(super) fn identity(&self) -> Document {
        let programs = [&self.mapper].into_iter().chain(&self.combiner).chain(&self.reducer);
        doc! {
            "programs": programs.map(|program| program.words.clone()).collect::<Vec<_>>(),
            "files": self.files.iter().map(|(name, content)| bson::bson!([name, content])).collect::<Vec<_>>(),
            "environment": self.environment.iter().map(|(name, value)| vec![name, value]).collect::<Vec<_>>(),
        }
    }
}
