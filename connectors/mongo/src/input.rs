//! What a job's settings say about a collection or a GridFS bucket that it reads.

use std::time::Duration;

use bson::{Bson, Document, doc};
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result,
    job::{
        self, Incremental, Input,
        hadoop::{self, StoreKind},
    },
    json,
    key::Collation,
    settings::{Settings, keys, values},
    uri::DatabaseUri,
};

use crate::{catalog::uses_operator, connection::as_f64};

/// This connector's name in a job's inputs and outputs.
pub const NAME: &str = "mongodb";

/// The spec of an [`Input`] of this connector.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MongoInputSpec {
    Collection(Box<MongoInput>),
    GridFs(Box<GridFsInput>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MongoInput {
    pub uri: DatabaseUri,
    /// The login for the `config` database, and for reading if `uri` has none.
    pub auth: Option<DatabaseUri>,
    /// The login on the shards themselves.
    pub direct_auth: Option<DatabaseUri>,
    pub query: Document,
    pub fields: Document,
    pub sort: Document,
    pub skip: u64,
    /// 0 is no limit.
    pub limit: u64,
    /// For the filter and the sort, in place of the collection's own.
    pub collation: Option<Document>,
    pub no_timeout: bool,
    pub snapshot: bool,
    /// `None` reads the input as one split.
    pub split_bytes: Option<u64>,
    /// The most that one collection scan may read. `None` rules scans out.
    pub max_scan_bytes: Option<u64>,
    /// The addresses of the mongos that the user listed.
    pub routers: Vec<String>,
    /// Whether to cut within shards, and not only between them.
    pub read_chunks: bool,
    /// Whether to bypass mongos.
    pub direct: bool,
    pub split_key: Option<Document>,
    pub split_min: Document,
    pub split_max: Document,
    /// How long to wait for any one answer.
    pub time_limit: Option<Duration>,
    /// Whether splits must lie along a key that the job cannot change.
    pub commits_by_task: bool,
    pub is_incremental: bool,
    /// How many documents the server is to choose at random, in place of reading them all.
    pub random_sample: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GridFsInput {
    /// Its collection is the bucket, and its filter selects files.
    pub bucket: MongoInput,
    pub records: GridFsRecords,
    pub whole_file: bool,
}

/// How a GridFS file is divided.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GridFsRecords {
    Lines,
    /// At the matches of a regular expression.
    Delimited(String),
    /// The text of a chunk, or of the whole file.
    Text,
    Bytes,
}

impl MongoInputSpec {
    pub fn parse(uri: &str, settings: &Settings) -> Result<Self> {
        let kind = settings.optional(&keys::INPUT_FORMAT, hadoop::store_kind)?;
        let sample_size = job::sample_size(settings)?;
        if matches!(kind, Some(StoreKind::GridFs)) {
            let mut input = GridFsInput::parse(uri, settings)?;
            if sample_size.is_some() {
                input.bucket.split_bytes = None;
            }
            return Ok(Self::GridFs(Box::new(input)));
        }
        let mut input = MongoInput::parse(uri, settings)?;
        match sample_size {
            Some(documents) if job::is_sample_random(settings)? => input.sample_randomly(documents),
            Some(documents) => input.narrow_to(documents),
            None if input.is_incremental => input.check_incremental()?,
            None if input.commits_by_task => input.make_resumable()?,
            None => {}
        }
        Ok(Self::Collection(Box::new(input)))
    }

    /// The collection, or the bucket as one.
    pub fn collection(&self) -> &MongoInput {
        match self {
            Self::Collection(input) => input,
            Self::GridFs(input) => &input.bucket,
        }
    }

    pub fn uri(&self) -> &DatabaseUri {
        &self.collection().uri
    }

    /// Its part of a job's fingerprint. Every name, type and position in it is frozen.
    pub fn identity(&self) -> Document {
        match self {
            Self::Collection(input) => input.identity(),
            Self::GridFs(input) => doc! {
                "bucket": input.bucket.identity(),
                "records": input.records.identity(),
                "whole": input.whole_file,
            },
        }
    }
}

impl MongoInput {
    /// `None` unless `input` is a collection.
    pub fn of(input: &Input) -> Option<Self> {
        if input.connector != NAME {
            return None;
        }
        match input.spec.decode().ok()? {
            MongoInputSpec::Collection(input) => Some(*input),
            MongoInputSpec::GridFs(_) => None,
        }
    }

    fn parse(uri: &str, settings: &Settings) -> Result<Self> {
        let document = |key| settings.get(key, json::parse_relaxed);
        let is_snapshot = |text: &str| values::one_of(text, &[("live", false), ("snapshot", true)]);
        Ok(Self {
            uri: DatabaseUri::parse_collection(uri)
                .map_err(|problem| Failure::settings(problem).during(keys::INPUT.name))?,
            auth: settings.optional(&keys::AUTH, DatabaseUri::parse)?,
            direct_auth: settings.optional(&keys::DIRECT_AUTH, DatabaseUri::parse)?,
            query: document(&keys::QUERY)?,
            fields: document(&keys::FIELDS)?,
            sort: document(&keys::SORT)?,
            skip: settings.get(&keys::SKIP, values::count)?,
            limit: settings.get(&keys::LIMIT, values::count)?,
            collation: settings.optional(&keys::COLLATION, Collation::parse_setting)?.flatten(),
            no_timeout: settings.get(&keys::NO_TIMEOUT, values::boolean)?,
            split_bytes: job::split_bytes(settings)?,
            snapshot: settings.get(&keys::CONSISTENCY, is_snapshot)?,
            routers: settings.optional(&keys::MONGOS_HOSTS, values::addresses)?.unwrap_or_default(),
            read_chunks: settings.get(&keys::READ_CHUNKS, values::boolean)?,
            direct: settings.get(&keys::READ_FROM_SHARDS, values::boolean)?,
            max_scan_bytes: max_scan_bytes(settings)?,
            split_key: settings
                .optional(&keys::SPLIT_KEY, json::parse_relaxed)?
                .filter(|key| !key.is_empty()),
            split_min: document(&keys::SPLIT_MIN)?,
            split_max: document(&keys::SPLIT_MAX)?,
            time_limit: time_limit(settings)?,
            commits_by_task: job::commits_by_task(settings)?,
            is_incremental: Incremental::parse(settings)?.is_some(),
            random_sample: None,
        })
    }

    /// Plans for reading only the first `documents`.
    fn narrow_to(&mut self, documents: u64) {
        if self.is_confined() {
            // A limit cannot be combined with a range, so it is the reader that stops.
            self.split_bytes = None;
        } else if self.limit == 0 || self.limit > documents {
            self.limit = documents;
        }
    }

    /// Where the server cannot choose, the task does, from all that it reads.
    fn sample_randomly(&mut self, documents: u64) {
        self.split_bytes = None;
        self.random_sample = (!self.is_confined() && !self.is_ordered()).then_some(documents);
    }

    /// Refuses what could not be read again from the middle.
    fn make_resumable(&mut self) -> Result<()> {
        if self.is_ordered() {
            return Err(job::cannot_commit_by_task("the input has a sort, a skip or a limit"));
        }
        if self.snapshot {
            return Err(job::cannot_commit_by_task("a snapshot would not outlast an interruption"));
        }
        if self.changes_id() {
            return Err(job::cannot_commit_by_task("mongo.input.fields must keep _id as it is"));
        }
        // A direct read is found to be inexact only afterwards, when it is too late.
        self.direct = false;
        self.max_scan_bytes = None;
        Ok(())
    }

    /// Refuses an input in which a document's part depends on more than the document.
    fn check_incremental(&self) -> Result<()> {
        let choice = Bson::from(doc! {"query": &self.query, "fields": &self.fields});
        let reason = if self.is_ordered() {
            "the input has a sort, a skip or a limit".into()
        } else if self.is_confined() {
            "the input has a split_key_min or a split_key_max; use a filter".into()
        } else if self.changes_id() {
            "mongo.input.fields must keep _id as it is".into()
        } else if let Some(name) = changing_term(&choice) {
            format!("its filter or projection uses {name}, which changes while documents do not")
        } else {
            return Ok(());
        };
        Err(job::cannot_be_incremental(reason))
    }

    /// Whether the projection hides `_id`, or puts something else there.
    fn changes_id(&self) -> bool {
        let keeps = |kind: &Bson| {
            kind.as_bool().unwrap_or_else(|| as_f64(kind).is_some_and(|it| it != 0.0))
        };
        let changes = |(name, kind): (&String, &Bson)| {
            name.starts_with("_id.") || (name == "_id" && !keeps(kind))
        };
        self.fields.iter().any(changes)
    }

    /// An operator of the filter that needs an index of its own, and so rules out a hint.
    pub(crate) fn operator_with_own_index(&self) -> Option<&'static str> {
        uses_operator(&self.query, &["$text", "$near", "$nearSphere"])
    }

    /// Whether `split_key_min` or `split_key_max` leaves part of the collection out.
    pub fn is_confined(&self) -> bool {
        !self.split_min.is_empty() || !self.split_max.is_empty()
    }

    /// Whether the documents to read depend on their order across the whole collection.
    pub fn is_ordered(&self) -> bool {
        !self.sort.is_empty() || self.skip > 0 || self.limit > 0
    }

    fn identity(&self) -> Document {
        doc! {
            "collection": self.uri.namespace(),
            "query": &self.query,
            "fields": &self.fields,
            "sort": &self.sort,
            "skip": self.skip as i64,
            "limit": self.limit as i64,
            "min": &self.split_min,
            "max": &self.split_max,
        }
    }
}

/// The first variable or operator in `value` that gives something else each time.
fn changing_term(value: &Bson) -> Option<&'static str> {
    let among = |terms: &[&'static str], text: &str| terms.iter().copied().find(|it| *it == text);
    match value {
        Bson::String(text) => among(&["$$NOW", "$$CLUSTER_TIME"], text),
        Bson::Array(elements) => elements.iter().find_map(changing_term),
        Bson::Document(fields) => fields.iter().find_map(|(name, field)| {
            among(&["$rand", "$sampleRate"], name).or_else(|| changing_term(field))
        }),
        _ => None,
    }
}

/// A limit that suits job code may be too short for a healthy server to create a collection in.
pub(crate) fn time_limit(settings: &Settings) -> Result<Option<Duration>> {
    const SHORTEST: Duration = Duration::from_secs(20);
    Ok(settings.get(&keys::TASK_TIMEOUT, values::timeout)?.map(|limit| limit.max(SHORTEST)))
}

/// A job that names its split size gets tasks made of such splits.
fn max_scan_bytes(settings: &Settings) -> Result<Option<u64>> {
    let bytes = settings.get(&keys::SCAN_SIZE, values::megabytes)?;
    let takes_shortcuts = settings.get(&keys::SHORTCUTS, values::boolean)?;
    let names_split_size = settings.given(&keys::SPLIT_SIZE).is_some();
    Ok((takes_shortcuts && !names_split_size).then_some(bytes))
}

impl GridFsInput {
    fn parse(uri: &str, settings: &Settings) -> Result<Self> {
        let inapplicable = [keys::SPLIT_MIN, keys::SPLIT_MAX, keys::CONSISTENCY];
        job::refuse_narrowing(settings, &inapplicable, "a GridFS bucket")?;
        let is_binary = settings.get(&keys::READ_BINARY, values::boolean)?;
        let records = match settings.verbatim(&keys::DELIMITER) {
            _ if is_binary => GridFsRecords::Bytes,
            None | Some(r"(\n|\r\n)" | r"\r?\n") => GridFsRecords::Lines,
            Some("") => GridFsRecords::Text,
            Some(pattern) => GridFsRecords::Delimited(pattern.into()),
        };
        let whole_file = settings.get(&keys::WHOLE_FILE, values::boolean)?;
        Ok(Self { bucket: MongoInput::parse(uri, settings)?, records, whole_file })
    }

    /// The collection with a document for each file.
    pub fn files(&self) -> String {
        format!("{}.files", self.bucket.uri.collection)
    }

    /// The collection with the files' bytes.
    pub fn chunks(&self) -> String {
        format!("{}.chunks", self.bucket.uri.collection)
    }
}

impl GridFsRecords {
    fn identity(&self) -> Bson {
        match self {
            Self::Lines => "Lines".into(),
            Self::Delimited(pattern) => doc! {"Delimited": pattern}.into(),
            Self::Text => "Text".into(),
            Self::Bytes => "Bytes".into(),
        }
    }
}
