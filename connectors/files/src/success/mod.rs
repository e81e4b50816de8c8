//! `_SUCCESS`, the file that marks an output folder as whole.
//!
//! It is empty, as Hadoop's is, unless the job may be run again. Then it tells a repeat that the
//! folder is its own. `v1` has its stored form.

mod v1;

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use shardmill_common::{Failure, MIB, Result, json};
use shardmill_connectors::{JobRun, Published};

use self::v1::SuccessV1;

const NAME: &str = "_SUCCESS";
/// Far more than any receipt takes.
const MAX_BYTES: u64 = 4 * MIB as u64;

pub fn write(folder: &Path, run: &JobRun, record: Published) -> io::Result<()> {
    let mut file = File::create(folder.join(NAME))?;
    if run.may_run_again() {
        let stored = SuccessV1::new(run.label(), record);
        let stored = bson::serialize_to_document(&stored).map_err(io::Error::other)?;
        writeln!(file, "{}", json::exact(stored))?;
    }
    file.sync_all()
}

/// What the job with the label `run` left in `folder`. `None` if anything else made the folder.
pub fn read(folder: &Path, run: &str) -> Result<Option<Published>> {
    let text =
        File::open(folder.join(NAME)).and_then(|file| io::read_to_string(file.take(MAX_BYTES)));
    let Ok(text) = text else { return Ok(None) };
    let Ok(document) = json::parse_relaxed(&text) else { return Ok(None) };
    if document.get_i32("version").is_ok_and(|version| version > v1::VERSION) {
        return Err(Failure::settings(format!(
            "the output {} exists already, and a newer release of Shardmill wrote it; use that \
             release, remove it, or name another",
            folder.display()
        )));
    }
    match bson::deserialize_from_document::<SuccessV1>(document) {
        Ok(stored) if stored.run == run => Ok(Some(stored.into())),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELEASED: &str = include_str!("../../../../tests/released/success-v1.json");

    #[test]
    fn a_released_file_is_read_and_would_be_written_the_same() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(NAME), RELEASED).unwrap();
        assert!(read(folder.path(), "another").unwrap().is_none());
        let record = read(folder.path(), "nightly").unwrap().unwrap();
        assert_eq!(record.fingerprint, "94c7a1a2b7d17a6c");

        let stored = bson::serialize_to_document(&SuccessV1::new("nightly".into(), record));
        assert_eq!(json::exact(stored.unwrap()), RELEASED.trim_end());
    }
}
