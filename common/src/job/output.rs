//! Where a job's results go, and in what form.

use std::{fmt, path::PathBuf, time::Duration};

use bson::Document;
use serde::{Deserialize, Serialize};

use super::{
    Code, Format,
    hadoop::{self, Store},
    is_uri, places,
};
use crate::{
    Failure, Result, json,
    settings::{Settings, keys, values},
    uri::MongoUri,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Output {
    Collection(MongoOutput),
    Folder(FolderOutput),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MongoOutput {
    pub uri: MongoUri,
    pub mode: Mode,
    /// A job whose output is its input must name its mode.
    pub mode_is_named: bool,
    pub batch_documents: usize,
    /// Whether updates apply in the order made.
    pub is_ordered: bool,
    pub bypasses_validation: bool,
    pub lease_wait: Option<Duration>,
    /// For the target to have, each as `createIndexes` takes it.
    pub indexes: Vec<Document>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FolderOutput {
    pub path: PathBuf,
    pub format: Format,
    pub is_gzipped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Merge,
    Replace,
    Insert,
    Reduce,
    Set,
    Update,
}

/// What becomes of a key and its value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    /// `{_id: key, value}`.
    Value,
    /// `{_id: key}` with the value's fields, if it has any.
    Fields,
}

impl Output {
    pub(super) fn parse(settings: &Settings, makes_updates: bool) -> Result<Option<Self>> {
        let modes =
            [Mode::Merge, Mode::Replace, Mode::Insert, Mode::Reduce, Mode::Set, Mode::Update];
        let mode = settings.get(&keys::OUTPUT_MODE, |text| {
            values::one_of(text, &modes.map(|it| (it.word(), it)))
        })?;
        let mode_is_named = settings.given(&keys::OUTPUT_MODE).is_some();
        if makes_updates && mode_is_named && mode != Mode::Update {
            return Err(Failure::settings(
                "the job makes updates, so mongo.output.mode must be update, or not set",
            ));
        }
        let mode = if makes_updates { Mode::Update } else { mode };
        let batch_documents =
            settings.get(&keys::OUTPUT_BATCH, |text| values::count_in(text, 1, 100_000))? as usize;
        let lease_wait = settings.get(&keys::LEASE_WAIT, values::duration)?;

        let store = settings.optional(&keys::OUTPUT_FORMAT, hadoop::store)?;
        let place = match (settings.given(&keys::OUTPUT_DIR), settings.given(&keys::OUTPUT), store)
        {
            (Some(path), _, Some(Store::Files(_))) | (Some(path), None, None) => path,
            (_, Some(place), _) => place,
            (_, None, _) => return Ok(None),
        };
        if store == Some(Store::GridFs) {
            return Err(Failure::settings("mongo.job.output.format: GridFS can only be read"));
        }
        if !is_uri(place) {
            let format = if let Some(Store::Files(format)) = store { Some(format) } else { None };
            return FolderOutput::parse(place, format, mode)
                .map(|folder| Some(Self::Folder(folder)));
        }
        Ok(Some(Self::Collection(MongoOutput {
            uri: one_collection(place)
                .map_err(|problem| Failure::settings(problem).during(keys::OUTPUT.name))?,
            mode,
            mode_is_named: mode_is_named || makes_updates,
            batch_documents,
            is_ordered: settings.get(&keys::ORDERED, values::boolean)?,
            bypasses_validation: settings.get(&keys::BYPASS_VALIDATION, values::boolean)?,
            lease_wait,
            indexes: settings.optional(&keys::INDEXES, indexes)?.unwrap_or_default(),
        })))
    }

    /// Its part of a job's fingerprint.
    pub(super) fn identity(&self) -> Vec<String> {
        match self {
            Self::Collection(target) => vec![target.uri.namespace(), target.mode.word().into()],
            Self::Folder(folder) => vec![self.to_string(), folder.format.extension().into()],
        }
    }
}

fn indexes(text: &str) -> Result<Vec<Document>, String> {
    let index = |index: &bson::Bson| {
        let mut index = index.as_document()?.clone();
        let parts = index
            .get_document("key")
            .ok()?
            .iter()
            .map(|(field, kind)| format!("{field}_{kind}").replace('"', ""));
        let usual_name = parts.collect::<Vec<_>>().join("_");
        index.entry("name").or_insert(usual_name.into());
        Some(index)
    };
    let indexes =
        json::parse_value(text)?.as_array().and_then(|all| all.iter().map(index).collect());
    indexes.ok_or_else(|| "expected an array such as [{key: {a: 1}, unique: true}]".into())
}

/// mongo-hadoop took several URIs for several routers to one collection.
fn one_collection(list: &str) -> Result<MongoUri, String> {
    let uris =
        places(list).into_iter().map(MongoUri::parse_collection).collect::<Result<Vec<_>, _>>()?;
    match uris.split_first() {
        Some((first, rest)) if rest.iter().all(|uri| uri.namespace() == first.namespace()) => {
            Ok(first.with_spare_hosts(rest.iter().map(MongoUri::hosts)))
        }
        _ => Err("a job writes one collection, so several URIs must all name it".into()),
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Collection(target) => target.uri.fmt(f),
            Self::Folder(folder) => folder.path.display().fmt(f),
        }
    }
}

impl FolderOutput {
    fn parse(place: &str, format: Option<Format>, mode: Mode) -> Result<Self> {
        if matches!(mode, Mode::Reduce | Mode::Set | Mode::Update) {
            let mode = mode.word();
            return Err(Failure::settings(format!(
                "mode {mode} needs a collection, and the output is a folder"
            )));
        }
        let [path] = places(place)[..] else {
            return Err(Failure::settings("a job has one output"));
        };
        if Format::is_otherwise_compressed(path.as_ref()) {
            return Err(Failure::settings(format!(
                "{path}: gzip, as .gz, is the only compression that can be written"
            )));
        }
        let (suggested, is_gzipped) = Format::of_name(path.as_ref());
        Ok(Self {
            path: path.into(),
            format: format.or(suggested).unwrap_or(Format::Json),
            is_gzipped,
        })
    }
}

impl Shape {
    pub(super) fn parse(settings: &Settings, code: &Code) -> Result<Self> {
        let shapes = [("value", Self::Value), ("fields", Self::Fields)];
        if code.native_reducer() == Some(hadoop::TREASURY_SUMMARY)
            && settings.given(&keys::OUTPUT_SHAPE).is_none()
        {
            return Ok(Self::Fields);
        }
        settings.get(&keys::OUTPUT_SHAPE, |text| values::one_of(text, &shapes))
    }
}

impl Mode {
    pub fn word(self) -> &'static str {
        match self {
            Self::Merge => "merge",
            Self::Replace => "replace",
            Self::Insert => "insert",
            Self::Reduce => "reduce",
            Self::Set => "set",
            Self::Update => "update",
        }
    }
}
