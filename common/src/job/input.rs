//! What a job reads.

use std::{fmt, path::PathBuf};

use bson::{Bson, Document, doc};
use serde::{Deserialize, Serialize};

use super::{
    Format,
    hadoop::{self, Store},
};
use crate::{
    Failure, Result, json,
    settings::{Key, Settings, keys, values},
    uri::MongoUri,
};

/// Every assignment carries them all.
const MAX_INPUTS: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Input {
    Mongo(Box<MongoInput>),
    GridFs(Box<GridFsInput>),
    Files(FileInput),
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
    /// For the filter and the sort, in place of the collection's own.
    pub collation: Option<Document>,
    pub no_timeout: bool,
    pub snapshot: bool,
    /// `None` reads the input as one split.
    pub split_bytes: Option<u64>,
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
pub struct GridFsInput {
    /// Its collection is the bucket, and its filter selects files.
    pub bucket: MongoInput,
    pub records: Records,
    pub whole_file: bool,
}

/// How a GridFS file is divided.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Records {
    Lines,
    /// At the matches of a regular expression.
    Delimited(String),
    /// The text of a chunk, or of the whole file.
    Text,
    Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileInput {
    /// A file, a folder or a glob.
    pub path: PathBuf,
    /// `None` goes by each file's name.
    pub format: Option<Format>,
    pub only_bson: bool,
    /// `None` reads each file as one split.
    pub split_bytes: Option<u64>,
}

/// Tells a URI, even a mistyped one, from a path, so that no password is shown as a missing file's name.
pub fn is_uri(place: &str) -> bool {
    let has_login = place
        .split_once('@')
        .is_some_and(|(login, _)| login.contains(':') && !login.starts_with(['/', '.']));
    has_login
        || (place.contains("://") && !place.trim().starts_with("file://"))
        || ["mongodb:", "mongodb+srv:"]
            .iter()
            .any(|scheme| place.trim().to_lowercase().starts_with(scheme))
}

/// The URIs and paths of a list. A line may hold several URIs, whose own lists of hosts have commas too.
pub fn places(list: &str) -> Vec<&str> {
    let mut places = Vec::new();
    for mut line in list.lines() {
        let lower = line.to_ascii_lowercase();
        let starts = lower.rmatch_indices("mongodb").map(|(at, _)| at);
        let mut of_line = Vec::new();
        for at in starts.filter(|&at| {
            ["mongodb://", "mongodb+srv://"].iter().any(|it| lower[at..].starts_with(it))
        }) {
            of_line.push(&line[at..]);
            line = &line[..at];
        }
        places.extend([line].into_iter().chain(of_line.into_iter().rev()));
    }
    let trimmed = places
        .into_iter()
        .map(|place| place.trim_matches(|end: char| end == ',' || end.is_whitespace()));
    trimmed
        .map(|place| place.strip_prefix("file://").unwrap_or(place))
        .filter(|place| !place.is_empty())
        .collect()
}

/// Cuts Hadoop's list of paths at its commas, other than those in a glob's braces.
pub fn one_path_a_line(list: &str) -> String {
    let mut is_in_braces = false;
    let separate = |letter| {
        is_in_braces = letter == '{' || (is_in_braces && letter != '}');
        if letter == ',' && !is_in_braces { '\n' } else { letter }
    };
    list.chars().map(separate).collect()
}

fn split_bytes(settings: &Settings) -> Result<Option<u64>> {
    let is_split = settings.get(&keys::CREATE_SPLITS, values::boolean)?
        && !hadoop::is_single_splitter(settings);
    Ok(is_split.then_some(settings.get(&keys::SPLIT_SIZE, values::megabytes)?))
}

/// Ignoring one of `keys` would map documents that the user meant to leave out.
fn refuse<'a>(
    settings: &Settings,
    keys: impl IntoIterator<Item = &'a Key>,
    input: &str,
) -> Result<()> {
    match keys.into_iter().find(|key| settings.is_changed(key)) {
        Some(key) => Err(Failure::settings(format!(
            "{} applies only to a collection, and the input is {input}",
            key.name
        ))),
        None => Ok(()),
    }
}

impl Input {
    /// The settings that choose what is read of a collection.
    pub const NARROWING: [Key; 7] = [
        keys::QUERY,
        keys::FIELDS,
        keys::SORT,
        keys::SKIP,
        keys::LIMIT,
        keys::SPLIT_MIN,
        keys::SPLIT_MAX,
    ];

    pub(super) fn are_listed_in_json(settings: &Settings) -> bool {
        settings.given(&keys::INPUT).is_none() && settings.given(&keys::MULTI_INPUT).is_some()
    }

    pub(super) fn parse_all(settings: &Settings) -> Result<Vec<Self>> {
        let inputs = match Self::are_listed_in_json(settings) {
            true => Self::parse_listed(settings)
                .map_err(|failure| failure.during(keys::MULTI_INPUT.name))?,
            false => Self::parse(settings)?,
        };
        if inputs.is_empty() || inputs.len() > MAX_INPUTS {
            return Err(Failure::settings(format!(
                "a job needs 1 to {MAX_INPUTS} inputs, not {}",
                inputs.len()
            )));
        }
        Ok(inputs)
    }

    fn parse_listed(job: &Settings) -> Result<Vec<Self>> {
        let expected =
            || Failure::settings("expected an array of documents, each with a mongo.input.uri");
        let list = json::parse_value(job.given(&keys::MULTI_INPUT).unwrap_or_default())
            .map_err(Failure::settings)?;
        let mut inputs = Vec::new();
        for element in list.as_array().ok_or_else(expected)?.iter().take(MAX_INPUTS + 1) {
            let mut own = Settings::default();
            for key in [keys::SPLIT_SIZE, keys::CONSISTENCY, keys::COLLATION, keys::SHORTCUTS] {
                job.given(&key).map(|text| own.set(key.name, text)).transpose()?;
            }
            for (name, value) in element.as_document().ok_or_else(expected)? {
                match value {
                    Bson::Null => {}
                    Bson::String(text) => own.set(name, text)?,
                    Bson::Document(_) => own.set(name, json::exact(value))?,
                    scalar => own.set(name, scalar.to_string())?,
                }
            }
            inputs.extend(Self::parse(&own)?);
        }
        Ok(inputs)
    }

    fn parse(settings: &Settings) -> Result<Vec<Self>> {
        let store = settings.optional(&keys::INPUT_FORMAT, hadoop::store)?;
        let list = match (settings.given(&keys::INPUT_DIR), settings.given(&keys::INPUT), store) {
            (Some(paths), _, Some(Store::Files(_))) | (Some(paths), None, None) => {
                one_path_a_line(paths)
            }
            _ => settings.get(&keys::INPUT, values::text)?,
        };
        let parse = |place| match (is_uri(place), store) {
            (true, Some(Store::GridFs)) => {
                Ok(Self::GridFs(Box::new(GridFsInput::parse(settings, place)?)))
            }
            (true, _) => Ok(Self::Mongo(Box::new(MongoInput::parse(settings, place)?))),
            (false, Some(Store::Files(format))) => {
                FileInput::parse(settings, place, Some(format)).map(Self::Files)
            }
            (false, _) => FileInput::parse(settings, place, None).map(Self::Files),
        };
        places(&list).into_iter().take(MAX_INPUTS + 1).map(parse).collect()
    }

    /// Plans for reading only the first `documents`. For files, it is the reader that stops.
    pub(super) fn narrow_to(&mut self, documents: u64) {
        match self {
            Self::Mongo(input) if !input.is_confined() => {
                input.limit = if input.limit == 0 { documents } else { input.limit.min(documents) };
            }
            Self::Mongo(input) => input.split_bytes = None,
            Self::GridFs(input) => input.bucket.split_bytes = None,
            Self::Files(input) => input.split_bytes = None,
        }
    }

    pub fn collection(&self) -> Option<&MongoInput> {
        if let Self::Mongo(input) = self { Some(input) } else { None }
    }

    pub fn uri(&self) -> Option<&MongoUri> {
        match self {
            Self::Mongo(input) => Some(&input.uri),
            Self::GridFs(input) => Some(&input.bucket.uri),
            Self::Files(_) => None,
        }
    }

    /// Its part of a job's fingerprint.
    pub(super) fn identity(&self) -> Document {
        let of_collection = |input: &MongoInput| {
            doc! {
                "collection": input.uri.namespace(), "query": &input.query, "fields": &input.fields,
                "sort": &input.sort, "skip": input.skip as i64, "limit": input.limit as i64,
                "min": &input.split_min, "max": &input.split_max,
            }
        };
        match self {
            Self::Mongo(input) => of_collection(input),
            Self::Files(input) => doc! {"file": input.path.to_string_lossy().as_ref()},
            Self::GridFs(input) => {
                let records = bson::serialize_to_bson(&input.records).ok();
                doc! {"bucket": of_collection(&input.bucket), "records": records, "whole": input.whole_file}
            }
        }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mongo(input) => input.uri.fmt(f),
            Self::GridFs(input) => input.bucket.uri.fmt(f),
            Self::Files(input) => input.path.display().fmt(f),
        }
    }
}

impl MongoInput {
    fn parse(settings: &Settings, uri: &str) -> Result<Self> {
        let document = |key| settings.get(key, json::parse_relaxed);
        let consistency = |text: &str| values::one_of(text, &[("live", false), ("snapshot", true)]);
        Ok(Self {
            uri: MongoUri::parse_collection(uri)
                .map_err(|problem| Failure::settings(problem).during(keys::INPUT.name))?,
            auth: settings.optional(&keys::AUTH, MongoUri::parse)?,
            direct_auth: settings.optional(&keys::DIRECT_AUTH, MongoUri::parse)?,
            query: document(&keys::QUERY)?,
            fields: document(&keys::FIELDS)?,
            sort: document(&keys::SORT)?,
            skip: settings.get(&keys::SKIP, values::count)?,
            limit: settings.get(&keys::LIMIT, values::count)?,
            collation: settings.optional(&keys::COLLATION, values::collation)?.flatten(),
            no_timeout: settings.get(&keys::NO_TIMEOUT, values::boolean)?,
            split_bytes: split_bytes(settings)?,
            snapshot: settings.get(&keys::CONSISTENCY, consistency)?,
            routers: settings.optional(&keys::MONGOS_HOSTS, values::addresses)?.unwrap_or_default(),
            read_chunks: settings.get(&keys::READ_CHUNKS, values::boolean)?,
            direct: settings.get(&keys::READ_FROM_SHARDS, values::boolean)?,
            may_sweep: settings.get(&keys::SHORTCUTS, values::boolean)?
                && settings.given(&keys::SPLIT_SIZE).is_none(),
            split_key: settings
                .optional(&keys::SPLIT_KEY, json::parse_relaxed)?
                .filter(|key| !key.is_empty()),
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

impl GridFsInput {
    fn parse(settings: &Settings, uri: &str) -> Result<Self> {
        refuse(
            settings,
            &[keys::SPLIT_MIN, keys::SPLIT_MAX, keys::CONSISTENCY],
            "a GridFS bucket",
        )?;
        let records = match settings.verbatim(&keys::DELIMITER) {
            _ if settings.get(&keys::READ_BINARY, values::boolean)? => Records::Bytes,
            None | Some(r"(\n|\r\n)" | r"\r?\n") => Records::Lines,
            Some("") => Records::Text,
            Some(pattern) => Records::Delimited(pattern.into()),
        };
        let whole_file = settings.get(&keys::WHOLE_FILE, values::boolean)?;
        Ok(Self { bucket: MongoInput::parse(settings, uri)?, records, whole_file })
    }
}

impl FileInput {
    fn parse(settings: &Settings, path: &str, format: Option<Format>) -> Result<Self> {
        refuse(settings, Input::NARROWING.iter().chain([&keys::CONSISTENCY]), "a file")?;
        let least = settings.optional(&keys::LEAST_FILE_SPLIT, values::count)?.unwrap_or(0);
        let most = settings.optional(&keys::MOST_FILE_SPLIT, values::count)?.unwrap_or(u64::MAX);
        let is_split = settings.get(&keys::SPLIT_FILES, values::boolean)?;
        Ok(Self {
            path: path.into(),
            format,
            only_bson: settings
                .optional(&keys::PATH_FILTER, hadoop::only_bson_files)?
                .unwrap_or(false),
            split_bytes: split_bytes(settings)?
                .filter(|_| is_split)
                .map(|bytes| bytes.min(most).max(least).max(1)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_cut_before_each_uri_and_at_each_line() {
        let (first, second) = ("mongodb://a:1,b:2/x.y", "MongoDB+srv://c/mongodb.z");
        for separator in ["", ",", " ", ", ", "\r\n  "] {
            assert_eq!(places(&format!(" {first}{separator}{second},")), [first, second]);
        }
        assert_eq!(places("my data, 1.csv\nfile:///b"), ["my data, 1.csv", "/b"]);
    }
}
