//! A rerun with the same `--id` is recognised by its fingerprint, whichever release ran it first.

use std::collections::BTreeMap;

use serde::Deserialize;
use shardmill_common::{job::Job, settings::Settings};

/// A job as a coordinator stored it on accepting it.
#[derive(Deserialize)]
struct Accepted {
    name: String,
    fingerprint: String,
    settings: BTreeMap<String, String>,
}

#[test]
fn every_kind_of_job_has_the_fingerprint_that_it_was_released_with() {
    let jobs: Vec<Accepted> = serde_json::from_str(include_str!("fingerprints-v1.json")).unwrap();
    let connectors = shardmill_builtin_connectors::connectors(Default::default());
    let languages = shardmill_builtin_languages::for_parsing();
    assert_eq!(jobs.len(), 92);

    let mut differences = Vec::new();
    for Accepted { name, fingerprint, settings } in jobs {
        let settings = Settings::from_pairs(settings).unwrap();
        match Job::parse(&settings, &connectors, &languages) {
            Ok(job) if job.has_fingerprint(&fingerprint) => {}
            Ok(job) => {
                differences.push(format!("{name}: {}, not {fingerprint}", job.released_fingerprint))
            }
            Err(failure) => differences.push(format!("{name}: {failure}")),
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
