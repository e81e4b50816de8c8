//! What a job's settings say about the files that it reads.

use std::path::PathBuf;

use bson::doc;
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Result, Spec,
    job::{self, Format, Input, NARROWING, ParsedInput, hadoop},
    json,
    settings::{Key, Settings, keys, values},
};

use crate::{
    format::{cells::CellType, dialect::TableSettings},
    settings::{self, NAME},
};

/// They change what is read.
const IN_IDENTITY: [Key; 7] = [
    keys::ENCODING,
    keys::INPUT_SEPARATOR,
    keys::SKIP_LINES,
    keys::COLUMN_TYPES,
    keys::KEY_COLUMN,
    keys::DUMPED_COLLECTION,
    keys::FIELDS,
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileInput {
    /// A file, a folder or a glob.
    pub path: PathBuf,
    /// `None` goes by each file's name.
    pub format: Option<Format>,
    pub only_bson: bool,
    /// `None` reads each file as one split.
    pub split_bytes: Option<u64>,
    /// Whether the job has a place for malformed records, so that reading goes on past them.
    pub keeps_malformed: bool,
    /// `None` is UTF-8.
    pub encoding: Option<String>,
    pub table: TableSettings,
    /// Of a dump.
    pub collection: Option<String>,
    /// The only top-level fields that documents keep, if the job says.
    pub fields: Option<Vec<String>>,
}

pub fn parse(path: &str, settings: &Settings) -> Result<ParsedInput> {
    let selecting = NARROWING.iter().filter(|key| key.name != keys::FIELDS.name);
    job::refuse_narrowing(settings, selecting.chain([&keys::CONSISTENCY]), "a file")?;
    let input = FileInput {
        path: path.into(),
        format: settings::named_format(settings, &keys::INPUT_FORMAT)?,
        only_bson: settings.optional(&keys::PATH_FILTER, hadoop::only_bson_files)?.unwrap_or(false),
        split_bytes: split_bytes(settings)?,
        keeps_malformed: settings.given(&keys::FAILED_OUTPUT).is_some(),
        encoding: settings.optional(&keys::ENCODING, encoding)?.flatten(),
        table: TableSettings {
            separator: settings::separator(settings, &keys::INPUT_SEPARATOR)?,
            skipped_lines: settings.get(&keys::SKIP_LINES, values::count)?,
            types: settings.get(&keys::COLUMN_TYPES, column_types)?,
            key: settings.optional(&keys::KEY_COLUMN, values::text)?,
        },
        collection: settings.optional(&keys::DUMPED_COLLECTION, values::text)?,
        fields: settings.get(&keys::FIELDS, kept_fields)?,
    };
    let mut identity = doc! {"file": path};
    let changed = settings::changed(settings, &IN_IDENTITY);
    if !changed.is_empty() {
        identity.insert("settings", changed);
    }
    Ok(ParsedInput {
        input: Input { connector: NAME.into(), spec: Spec::new(&input)?, shown: path.into() },
        identity: identity.into(),
        requirements: vec![settings::file_root()],
    })
}

fn encoding(label: &str) -> Result<Option<String>, String> {
    let encoding = Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected an encoding such as utf-8, utf-16le, windows-1252 or shift_jis")?;
    Ok((encoding != encoding_rs::UTF_8).then(|| encoding.name().into()))
}

fn column_types(text: &str) -> Result<Vec<(String, CellType)>, String> {
    let mut types = Vec::new();
    for (column, name) in json::parse_relaxed(text)? {
        let name = name.as_str().ok_or("expected names of types, as in {qty: \"int32\"}")?;
        types.push((column, CellType::parse(name)?));
    }
    Ok(types)
}

/// As in MongoDB, `_id` stays unless it is turned off.
fn kept_fields(text: &str) -> Result<Option<Vec<String>>, String> {
    let projection = json::parse_relaxed(text)?;
    let mut kept = Vec::new();
    for (name, choice) in &projection {
        match (choice.to_string().as_str(), name.as_str()) {
            ("1" | "true", _) if !name.contains('.') => kept.push(name.clone()),
            ("0" | "false", "_id") if projection.len() > 1 => {}
            _ => return Err("for files, it can only list the top-level fields to keep".into()),
        }
    }
    if !projection.contains_key("_id") {
        kept.push("_id".into());
    }
    Ok((!projection.is_empty()).then_some(kept))
}

fn split_bytes(settings: &Settings) -> Result<Option<u64>> {
    let least = settings.optional(&keys::LEAST_FILE_SPLIT, values::count)?.unwrap_or(0);
    let most = settings.optional(&keys::MOST_FILE_SPLIT, values::count)?.unwrap_or(u64::MAX);
    let is_split = settings.get(&keys::SPLIT_FILES, values::boolean)?;
    let wanted = job::split_bytes(settings)?;
    // A sample's reader stops early, so cutting would be wasted.
    if !is_split || job::sample_size(settings)?.is_some() {
        return Ok(None);
    }
    Ok(wanted.map(|bytes| bytes.min(most).max(least).max(1)))
}
