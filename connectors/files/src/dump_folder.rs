//! The files that `mongodump` writes, of which only some hold a collection's documents.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use flate2::read::GzDecoder;
use serde_json::Value;
use shardmill_common::MIB;

use crate::storage;

const MAX_METADATA_BYTES: u64 = MIB as u64;

fn plain_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().trim_end_matches(".gz").into()
}

/// Whether a file of this name describes the documents beside it.
pub fn is_metadata(path: &Path) -> bool {
    let name = plain_name(path);
    name.ends_with(".metadata.json") || name == "prelude.json"
}

/// A collection that happens to be called `oplog` has metadata.
pub fn is_oplog(path: &Path) -> bool {
    plain_name(path) == "oplog.bson" && metadata_of(path).is_none()
}

/// Newer servers give the buckets the name of the time series itself.
pub fn holds_time_series(path: &Path) -> bool {
    let name = plain_name(path);
    let is_described_so = || {
        let file = storage::open(&metadata_of(path)?).ok()?.take(MAX_METADATA_BYTES);
        let is_gzipped = path.extension().is_some_and(|ending| ending == "gz");
        let text = match is_gzipped {
            true => std::io::read_to_string(GzDecoder::new(file).take(MAX_METADATA_BYTES)),
            false => std::io::read_to_string(file),
        };
        let metadata: Value = serde_json::from_str(&text.ok()?).ok()?;
        metadata.pointer("/options/timeseries").map(drop)
    };
    name.ends_with(".bson") && (name.starts_with("system.buckets.") || is_described_so().is_some())
}

/// The `database.collection` that a file of a dump holds, as its name and its folder's tell.
pub fn namespace(path: &Path) -> Option<String> {
    let collection = plain_name(path).strip_suffix(".bson")?.to_owned();
    Some(format!("{}.{collection}", path.parent()?.file_name()?.display()))
}

/// `chosen` may leave the database out.
pub fn is_chosen(namespace: &str, chosen: &str) -> bool {
    namespace == chosen || namespace.split_once('.').is_some_and(|(_, name)| name == chosen)
}

/// Some of them, for a message.
pub fn listing<'a>(namespaces: impl IntoIterator<Item = &'a String>) -> String {
    const LISTED: usize = 10;
    let mut all = namespaces.into_iter().map(String::as_str);
    let listed = Vec::from_iter(all.by_ref().take(LISTED)).join(", ");
    match all.count() {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

/// A link is not followed, since nothing has checked where it leads.
pub fn metadata_of(path: &Path) -> Option<PathBuf> {
    let (collection, ending) = path.file_name()?.to_str()?.rsplit_once(".bson")?;
    let metadata = path.with_file_name(format!("{collection}.metadata.json{ending}"));
    storage::of(&metadata).ok()?.version(&metadata).is_ok().then_some(metadata)
}
