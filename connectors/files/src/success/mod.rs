//! `_SUCCESS`, the file that marks an output folder as whole.
//!
//! It is empty, as Hadoop's is, unless the job may be run again. Then it tells a repeat that the
//! folder is its own. `v1` has its stored form.

mod v1;

use shardmill_common::{Failure, MIB, Result, json};
use shardmill_connectors::{JobRun, Published};

use self::v1::SuccessV1;

pub const NAME: &str = "_SUCCESS";
/// Far more than any receipt takes.
pub const MAX_BYTES: u64 = 4 * MIB as u64;

pub fn text(run: &JobRun, record: Published) -> Result<String> {
    if !run.may_run_again() {
        return Ok(String::new());
    }
    let stored = bson::serialize_to_document(&SuccessV1::new(run.label(), record))?;
    Ok(json::exact(stored) + "\n")
}

/// What the job with the label `run` left. `None` if anything else made the output.
pub fn parse(text: &str, run: &str) -> Result<Option<Published>> {
    let Ok(document) = json::parse_relaxed(text) else { return Ok(None) };
    if document.get_i32("version").is_ok_and(|version| version > v1::VERSION) {
        return Err(Failure::settings(
            "it exists already, and a newer release of Shardmill wrote it; use that release, \
             remove it, or name another",
        ));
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
        assert!(parse(RELEASED, "another").unwrap().is_none());
        let record = parse(RELEASED, "nightly").unwrap().unwrap();
        assert_eq!(record.fingerprint, "94c7a1a2b7d17a6c");

        let stored = bson::serialize_to_document(&SuccessV1::new("nightly".into(), record));
        assert_eq!(json::exact(stored.unwrap()), RELEASED.trim_end());
    }
}
