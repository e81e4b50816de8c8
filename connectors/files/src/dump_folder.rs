//! The files that `mongodump` writes, of which only some hold a collection's documents.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use flate2::read::GzDecoder;
use serde_json::Value;
use shardmill_common::MIB;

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
        let file = File::open(metadata_of(path)?).ok()?.take(MAX_METADATA_BYTES);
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

/// A link is not followed, since nothing has checked where it leads.
fn metadata_of(path: &Path) -> Option<PathBuf> {
    let (collection, ending) = path.file_name()?.to_str()?.rsplit_once(".bson")?;
    let metadata = path.with_file_name(format!("{collection}.metadata.json{ending}"));
    metadata.symlink_metadata().ok()?.is_file().then_some(metadata)
}
