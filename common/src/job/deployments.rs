//! Where a job's name belongs.

use std::collections::BTreeSet;

use super::Job;

/// The hosts in the URIs of a job's outputs or, if it has none, of its inputs.
///
/// A fingerprint leaves hosts out, since one deployment has many addresses. Two jobs that differ
/// here may therefore still be the same, which only their target can tell.
#[derive(Debug, PartialEq)]
pub struct Deployments(BTreeSet<String>);

impl Deployments {
    pub fn of(job: &Job) -> Self {
        let outputs: Vec<_> = job.outputs().map(|output| output.shown.as_str()).collect();
        Self::in_list(&if outputs.is_empty() { job.describe_inputs() } else { outputs.join(", ") })
    }

    /// `places` are as a receipt shows them.
    pub fn in_list(places: &str) -> Self {
        let hosts = places.split("://").skip(1).filter_map(|rest| rest.split('/').next());
        Self(hosts.map(Into::into).collect())
    }
}
