//! What a job's settings say about a collection that it writes.

use std::time::Duration;

use bson::{Bson, Document};
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result, Spec,
    job::{Incremental, Mode, Output, OutputMode, ParsedOutput, places},
    json,
    settings::{Settings, keys, values},
    uri::DatabaseUri,
};

use crate::input::{NAME, time_limit};

/// The spec of an [`Output`] that is a collection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MongoOutput {
    pub uri: DatabaseUri,
    pub mode: Mode,
    /// A job whose output is its input must name its mode.
    pub is_mode_named: bool,
    pub batch_documents: usize,
    /// Whether updates apply in the order made.
    pub is_ordered: bool,
    pub bypasses_validation: bool,
    pub keeps_number_types: bool,
    pub lease_wait: Option<Duration>,
    /// How long to wait for any one answer.
    pub time_limit: Option<Duration>,
    /// Whether every result is sure to be `{_id, value}`.
    pub is_key_and_value: bool,
    /// For the target to have, each as `createIndexes` takes it.
    pub indexes: Vec<Document>,
    /// Whether to refuse what the server's `mapReduce` would.
    pub is_strict: bool,
    pub is_incremental: bool,
}

impl MongoOutput {
    /// `None` if `output` is another connector's.
    pub fn of(output: &Output) -> Option<Self> {
        if output.connector == NAME { output.spec.decode().ok() } else { None }
    }
}

pub fn parse(place: &str, mode: OutputMode, settings: &Settings) -> Result<ParsedOutput> {
    let batch_documents =
        settings.get(&keys::OUTPUT_BATCH, |text| values::count_in(text, 1, 100_000))?;
    let lease_wait = settings.get(&keys::LEASE_WAIT, values::duration)?;
    let uri = one_collection(place)
        .map_err(|problem| Failure::settings(problem).during(keys::OUTPUT.name))?;
    let target = MongoOutput {
        uri,
        mode: mode.mode,
        is_mode_named: mode.is_named,
        batch_documents: batch_documents as usize,
        is_ordered: settings.get(&keys::ORDERED, values::boolean)?,
        bypasses_validation: settings.get(&keys::BYPASS_VALIDATION, values::boolean)?,
        keeps_number_types: settings.get(&keys::KEEP_NUMBER_TYPES, values::boolean)?,
        lease_wait,
        time_limit: time_limit(settings)?,
        is_key_and_value: mode.is_key_and_value,
        indexes: settings.optional(&keys::INDEXES, indexes)?.unwrap_or_default(),
        is_strict: settings.get(&keys::STRICT, values::boolean)?,
        is_incremental: Incremental::parse(settings)?.is_some(),
    };
    let mut identity = vec![target.uri.namespace(), target.mode.word().into()];
    if target.keeps_number_types {
        if target.mode != Mode::Set {
            return Err(Failure::settings(format!(
                "{} is for mode set",
                keys::KEEP_NUMBER_TYPES.name
            )));
        }
        identity.push("keeping number types".into());
    }
    Ok(ParsedOutput {
        output: Output {
            connector: NAME.into(),
            spec: Spec::new(&target)?,
            shown: target.uri.to_string(),
            mode: target.mode,
        },
        identity,
        requirements: Vec::new(),
    })
}

/// mongo-hadoop took several URIs for several routers to one collection.
fn one_collection(list: &str) -> Result<DatabaseUri, String> {
    let uris = places(list).into_iter().map(DatabaseUri::parse_collection);
    let uris = uris.collect::<Result<Vec<_>, _>>()?;
    match uris.split_first() {
        Some((first, rest)) if rest.iter().all(|uri| uri.namespace() == first.namespace()) => {
            Ok(first.with_spare_hosts(rest.iter().map(DatabaseUri::hosts)))
        }
        _ => Err("a job writes one collection, so several URIs must all name it".into()),
    }
}

fn indexes(text: &str) -> Result<Vec<Document>, String> {
    let list = json::parse_value(text)?;
    let indexes = list.as_array().and_then(|all| all.iter().map(named_index).collect());
    indexes.ok_or_else(|| "expected an array such as [{key: {a: 1}, unique: true}]".into())
}

/// The index, with the name that a driver would give it if it has none.
fn named_index(index: &Bson) -> Option<Document> {
    let mut index = index.as_document()?.clone();
    let mut words = Vec::new();
    for (field, kind) in index.get_document("key").ok()? {
        words.push(format!("{field}_{kind}").replace('"', ""));
    }
    index.entry("name").or_insert(words.join("_").into());
    Some(index)
}
