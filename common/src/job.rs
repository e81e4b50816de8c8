//! A job with its settings parsed and checked against each other.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use bson::{Document, doc};
use serde::{Deserialize, Serialize};

use crate::{
    Failure, Result, json, script,
    settings::{Settings, keys, values},
    uri::MongoUri,
};

/// Every map output has an index entry, and at least one block, for each reducer.
pub const MAX_REDUCERS: u64 = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// Given by the user, so that the job happens once.
    pub name: Option<String>,
    pub input: Input,
    /// `None` reads the input as one split.
    pub split_bytes: Option<u64>,
    pub code: Code,
    pub combine: Combine,
    pub shortcuts: bool,
    pub reducers: Option<u64>,
    pub map_attempts: u64,
    pub reduce_attempts: u64,
    pub task_timeout: Option<Duration>,
    pub max_failed_documents: u64,
    pub speculates_maps: bool,
    pub speculates_reduces: bool,
    /// `None` waits for as long as a local worker is alive.
    pub locality_wait: Option<Duration>,
    /// `None` returns the results to the client.
    pub output: Option<Output>,
    /// The settings that are for job code.
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Input {
    Mongo(Box<MongoInput>),
    File(PathBuf),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MongoInput {
    pub uri: MongoUri,
    pub auth: Option<MongoUri>,
    pub direct_auth: Option<MongoUri>,
    pub query: Document,
    pub fields: Document,
    pub sort: Document,
    pub skip: u64,
    pub limit: u64,
    pub snapshot: bool,
    pub routers: Vec<String>,
    pub read_chunks: bool,
    pub direct: bool,
    /// A job that names its split size gets tasks made of such splits.
    pub may_sweep: bool,
    pub split_key: Option<Document>,
    pub split_min: Document,
    pub split_max: Document,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Code {
    /// Documents pass through as they are.
    Copy,
    JavaScript {
        name: String,
        source: String,
    },
    Native {
        mapper: String,
        reducer: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Combine {
    Auto,
    Always,
    Never,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub uri: MongoUri,
    pub mode: Mode,
    /// A job whose output is its input must name its mode.
    pub mode_is_named: bool,
    pub batch_documents: usize,
    pub lease_wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Merge,
    Replace,
    Insert,
    Reduce,
    Set,
}

impl Job {
    pub fn parse(settings: &Settings) -> Result<Self> {
        let split_bytes = settings.get(&keys::SPLIT_SIZE, values::megabytes)?;
        let combine = [("auto", Combine::Auto), ("always", Combine::Always), ("never", Combine::Never)];
        let attempts = |text: &str| values::count_in(text, 1, 1000);
        Ok(Self {
            name: settings.optional(&keys::ID, values::job_name)?,
            input: Input::parse(settings)?,
            split_bytes: settings.get(&keys::CREATE_SPLITS, values::boolean)?.then_some(split_bytes),
            code: Code::parse(settings)?,
            combine: settings.get(&keys::COMBINE, |text| values::one_of(text, &combine))?,
            shortcuts: settings.get(&keys::SHORTCUTS, values::boolean)?,
            reducers: settings.optional(&keys::REDUCERS, |text| values::count_in(text, 0, MAX_REDUCERS))?,
            map_attempts: settings.get(&keys::MAP_ATTEMPTS, attempts)?,
            reduce_attempts: settings.get(&keys::REDUCE_ATTEMPTS, attempts)?,
            task_timeout: settings.get(&keys::TASK_TIMEOUT, values::timeout)?,
            max_failed_documents: settings.get(&keys::MAX_FAILED, |text| values::count_in(text, 0, 1000))?,
            speculates_maps: settings.get(&keys::SPECULATE_MAPS, values::boolean)?,
            speculates_reduces: settings.get(&keys::SPECULATE_REDUCES, values::boolean)?,
            locality_wait: settings.get(&keys::LOCALITY_WAIT, values::duration)?,
            output: Output::parse(settings)?,
            parameters: settings.for_job_code(),
        })
    }

    pub fn mode(&self) -> Option<Mode> {
        self.output.as_ref().map(|output| output.mode)
    }

    /// The only fields that map is likely to read, if the job names none itself and they can be guessed.
    pub fn likely_fields(&self) -> Option<Vec<String>> {
        let (Input::Mongo(input), Code::JavaScript { source, .. }) = (&self.input, &self.code) else { return None };
        (self.shortcuts && input.fields.is_empty()).then(|| script::likely_fields(source))?
    }

    /// Stands for what the job computes, and not for how: hosts, logins and tuning do not count.
    /// It is stored, so a job must have the same one in every release.
    pub fn fingerprint(&self) -> String {
        let input = match &self.input {
            Input::File(path) => doc! {"file": path.to_string_lossy().as_ref()},
            Input::Mongo(input) => doc! {
                "collection": input.uri.namespace(), "query": &input.query, "fields": &input.fields,
                "sort": &input.sort, "skip": input.skip as i64, "limit": input.limit as i64,
                "min": &input.split_min, "max": &input.split_max,
            },
        };
        let code = match &self.code {
            Code::Copy => doc! {},
            Code::JavaScript { source, .. } => doc! {"script": source.replace("\r\n", "\n").trim()},
            Code::Native { mapper, reducer } => doc! {"mapper": mapper, "reducer": reducer},
        };
        let output = self.output.as_ref().map(|output| vec![output.uri.namespace(), output.mode.word().into()]);
        let parameters: Vec<_> = self.parameters.iter().flat_map(|(name, value)| [name, value]).collect();
        let all = doc! {"input": input, "code": code, "output": output, "parameters": parameters};
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&all.to_vec().unwrap_or_default()))
    }

    /// Refuses to pass this job off as a repeat of an earlier one that had its name, unless it is one.
    pub fn check_repeats(&self, earlier_fingerprint: &str) -> Result<()> {
        match &self.name {
            Some(name) if self.fingerprint() != earlier_fingerprint => Err(Failure::settings(format!(
                "the id {name:?} belongs to a job with other input, code or output; give this one its own"
            ))),
            _ => Ok(()),
        }
    }
}

/// Tells a URI, even a mistyped one, from a path, so that no password is shown as a missing file's name.
pub fn is_uri(place: &str) -> bool {
    let has_login =
        place.split_once('@').is_some_and(|(login, _)| login.contains(':') && !login.starts_with(['/', '.']));
    has_login
        || place.contains("://")
        || ["mongodb:", "mongodb+srv:"].iter().any(|scheme| place.trim().to_lowercase().starts_with(scheme))
}

impl Input {
    fn parse(settings: &Settings) -> Result<Self> {
        let place = settings.get(&keys::INPUT, values::text)?;
        if is_uri(&place) {
            return Ok(Self::Mongo(Box::new(MongoInput::parse(settings)?)));
        }
        // Ignoring one of these would map documents that the user meant to leave out.
        let narrowing =
            [keys::QUERY, keys::FIELDS, keys::SORT, keys::SKIP, keys::LIMIT, keys::SPLIT_MIN, keys::SPLIT_MAX];
        for key in narrowing.iter().chain([&keys::CONSISTENCY]) {
            if settings.given(key).is_some_and(|text| Some(text.trim()) != key.default) {
                return Err(Failure::settings(format!(
                    "{} applies only to a collection, and the input is a file",
                    key.name
                )));
            }
        }
        Ok(Self::File(place.into()))
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mongo(input) => input.uri.fmt(f),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

impl MongoInput {
    fn parse(settings: &Settings) -> Result<Self> {
        let document = |key| settings.get(key, json::parse_relaxed);
        let consistency = |text: &str| values::one_of(text, &[("live", false), ("snapshot", true)]);
        Ok(Self {
            uri: settings.get(&keys::INPUT, MongoUri::parse_collection)?,
            auth: settings.optional(&keys::AUTH, MongoUri::parse)?,
            direct_auth: settings.optional(&keys::DIRECT_AUTH, MongoUri::parse)?,
            query: document(&keys::QUERY)?,
            fields: document(&keys::FIELDS)?,
            sort: document(&keys::SORT)?,
            skip: settings.get(&keys::SKIP, values::count)?,
            limit: settings.get(&keys::LIMIT, values::count)?,
            snapshot: settings.get(&keys::CONSISTENCY, consistency)?,
            routers: settings.optional(&keys::MONGOS_HOSTS, values::addresses)?.unwrap_or_default(),
            read_chunks: settings.get(&keys::READ_CHUNKS, values::boolean)?,
            direct: settings.get(&keys::READ_FROM_SHARDS, values::boolean)?,
            may_sweep: settings.get(&keys::SHORTCUTS, values::boolean)? && settings.given(&keys::SPLIT_SIZE).is_none(),
            split_key: settings.optional(&keys::SPLIT_KEY, json::parse_relaxed)?.filter(|key| !key.is_empty()),
            split_min: document(&keys::SPLIT_MIN)?,
            split_max: document(&keys::SPLIT_MAX)?,
        })
    }

    /// Whether `split_key_min` or `split_key_max` leaves part of the collection out.
    pub fn is_confined(&self) -> bool {
        !self.split_min.is_empty() || !self.split_max.is_empty()
    }

    /// Whether the documents to read depend on their order across the whole collection.
    pub fn is_ordered(&self) -> bool {
        !self.sort.is_empty() || self.skip > 0 || self.limit > 0
    }
}

impl Code {
    fn parse(settings: &Settings) -> Result<Self> {
        let file = settings.optional(&keys::SCRIPT_FILE, values::text)?;
        let mapper = settings.optional(&keys::MAPPER, values::text)?;
        let reducer = settings.optional(&keys::REDUCER, values::text)?;
        let problem = match (settings.given(&keys::SCRIPT), file, mapper, reducer) {
            (None, None, None, None) => return Ok(Self::Copy),
            (None, None, Some(mapper), reducer) => return Ok(Self::Native { mapper, reducer }),
            (Some(source), file, None, None) => {
                return Ok(Self::JavaScript { name: file.unwrap_or_else(|| "script".into()), source: source.into() });
            }
            (None, Some(file), ..) => format!("the script {file} is empty, or was not sent in shardmill.script"),
            (None, None, None, Some(_)) => "mongo.job.reducer is set, so mongo.job.mapper must be too".into(),
            (Some(_), ..) => "the job has both a script and a native mongo.job.mapper or reducer; keep one".into(),
        };
        Err(Failure::settings(problem))
    }
}

impl Output {
    fn parse(settings: &Settings) -> Result<Option<Self>> {
        let modes = [Mode::Merge, Mode::Replace, Mode::Insert, Mode::Reduce, Mode::Set].map(|mode| (mode.word(), mode));
        let mode = settings.get(&keys::OUTPUT_MODE, |text| values::one_of(text, &modes))?;
        let batch_documents = settings.get(&keys::OUTPUT_BATCH, |text| values::count_in(text, 1, 100_000))? as usize;
        let lease_wait = settings.get(&keys::LEASE_WAIT, values::duration)?;
        let mode_is_named = settings.given(&keys::OUTPUT_MODE).is_some();
        let uri = settings.optional(&keys::OUTPUT, MongoUri::parse_collection)?;
        Ok(uri.map(|uri| Self { uri, mode, mode_is_named, batch_documents, lease_wait }))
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
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(pairs: &[(&str, &str)]) -> String {
        let pairs = pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
        Job::parse(&Settings::from_pairs(pairs).unwrap()).unwrap_err().message
    }

    #[test]
    fn a_wrong_value_is_reported_with_its_key() {
        let input = ("mongo.input.uri", "mongodb://host/a.b");
        for key in [
            "mongo.input.query",
            "mongo.input.split_size",
            "mongo.output.mode",
            "mongo.output.uri",
            "shardmill.combine",
        ] {
            assert!(problem(&[input, (key, "nonsense")]).starts_with(key));
        }
        assert!(problem(&[]).contains("--input"));
    }

    #[test]
    fn a_fingerprint_ignores_logins_and_tuning_and_is_the_same_in_every_release() {
        let fingerprint = |uri: &str, key: &str, value: &str| {
            let pairs = [("mongo.input.uri", uri), ("shardmill.script", "function map() {}"), (key, value)];
            let settings = Settings::from_pairs(pairs.map(|(name, value)| (name.into(), value.into())));
            Job::parse(&settings.unwrap()).unwrap().fingerprint()
        };
        let stored = "00ddeca36820f6cb";
        assert_eq!(fingerprint("mongodb://host/a.b", "mongo.input.split_size", "1"), stored);
        assert_eq!(fingerprint("mongodb://user:secret@other/a.b", "shardmill.combine", "never"), stored);
        assert_ne!(fingerprint("mongodb://host/a.b", "mongo.input.query", "{n: 1}"), stored);
    }

    #[test]
    fn a_filter_on_a_file_is_refused_rather_than_ignored() {
        assert!(problem(&[("mongo.input.uri", "a.json"), ("mongo.input.query", "{n: 1}")]).contains("is a file"));
    }
}
