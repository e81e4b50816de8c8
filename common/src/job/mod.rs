//! A job with its settings parsed and checked against each other.
//!
//! A job is a graph of one or more [`Stage`]s. Each stage maps some feeds and perhaps reduces, and
//! its results go to later stages, to the client or to a store. Where data lives and what language
//! the code is in are known here only by name: see [`PlaceParser`] and [`CodeParser`].

mod code;
mod deployments;
mod fingerprint;
mod format;
pub mod hadoop;
mod ignored;
mod incremental;
mod input;
mod options;
mod order;
mod outline;
mod output;
mod parse;
mod part;
mod pipeline;
mod place;
mod stage;

use std::{collections::BTreeSet, sync::Arc};

pub use code::{Code, CodeParser, CodeRole, Combine, Operator, ParsedCode};
pub use deployments::Deployments;
pub use format::Format;
pub use incremental::{Incremental, cannot_be_incremental};
pub use input::{
    Input, NARROWING, ParsedInput, is_sample_random, one_path_a_line, refuse_narrowing,
    sample_size, split_bytes,
};
pub use options::{JobOptions, MAX_LISTED_SKIPS, Rates};
pub use order::{Sort, SortField};
pub use output::{
    Destination, Mode, Output, OutputMode, ParsedOutput, Shape, cannot_commit_by_task,
    commits_by_task,
};
pub use pipeline::{KEYED_FIELD, KEYED_MAPPER};
pub use place::{PlaceKeys, PlaceParser};
pub use stage::{Feed, Join, Method, Origin, Side, Stage};

pub use crate::uri::{is_uri, places};
use crate::{
    Failure, Result,
    capability::Requirement,
    ids::{IdVec, InputId, JobId, StageId},
};

/// Every map output has an index entry, and at least one block, for each reducer.
pub const MAX_REDUCERS: u64 = 4096;

#[derive(Clone, Debug, Default)]
pub struct Job {
    pub options: Arc<JobOptions>,
    /// Those of all its stages.
    pub inputs: IdVec<InputId, Input>,
    /// Never empty. Each comes after those that it reads.
    pub stages: IdVec<StageId, Stage>,
    /// Where the records that fail go.
    pub failed_output: Option<Output>,
    /// The one output that a sample would have written, if it were not a sample.
    pub previewed_output: Option<Output>,
    /// Those that a random sample reads whole, so that what it took of the others finds its match.
    pub unsampled_inputs: BTreeSet<InputId>,
    /// What a worker needs in order to run any of its tasks.
    pub requirements: Vec<Requirement>,
    /// Stands for what the job computes, and not for how: hosts, logins and tuning do not count.
    pub fingerprint: String,
    /// The same in version 1. It is only compared with what the first release stored.
    pub released_fingerprint: String,
    /// The settings without their secrets.
    pub shown_settings: Vec<(String, String)>,
    /// What its settings alone give cause for.
    pub warnings: Vec<String>,
}

impl Job {
    /// What users, and the database's logs, know a run of it by.
    pub fn label(&self, id: JobId) -> String {
        self.options.label(id)
    }

    /// Whether the user wrote it as named stages.
    pub fn is_pipeline(&self) -> bool {
        self.stages.iter().any(|stage| !stage.name.is_empty())
    }

    /// The stages whose results leave the job, in order.
    pub fn final_stages(&self) -> impl Iterator<Item = &Stage> {
        self.stages.iter().filter(|stage| stage.is_final())
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Output> {
        self.stages.iter().filter_map(|stage| stage.destination.output())
    }

    /// An entry for each final stage, and then one for any failed records. `None` is the client.
    pub fn destinations(&self) -> impl Iterator<Item = Option<&Output>> {
        let of_stages = self.final_stages().map(|stage| stage.destination.output());
        of_stages.chain(self.failed_output.as_ref().map(Some))
    }

    /// How many documents of an input to read, if not all.
    pub fn sample_of(&self, input: InputId) -> Option<u64> {
        self.options.sample.filter(|_| !self.unsampled_inputs.contains(&input))
    }

    pub fn operators(&self) -> impl Iterator<Item = &Operator> {
        self.stages.iter().flat_map(Stage::operators)
    }

    /// Whether any results go to the client.
    pub fn has_results(&self) -> bool {
        self.stages.iter().any(|stage| matches!(stage.destination, Destination::Client))
    }

    /// The inputs, without logins or options.
    pub fn describe_inputs(&self) -> String {
        let shown: Vec<_> = self.inputs.iter().map(|input| input.shown.as_str()).collect();
        shown.join(", ")
    }

    /// `stored` may be of either version.
    pub fn has_fingerprint(&self, stored: &str) -> bool {
        self.fingerprint == stored || self.released_fingerprint == stored
    }

    /// Refuses to pass this job off as a repeat of an earlier one of its name, unless it is one.
    pub fn check_repeats(&self, earlier_fingerprint: &str) -> Result<()> {
        match &self.options.name {
            Some(name) if !self.has_fingerprint(earlier_fingerprint) => {
                Err(Failure::settings(format!(
                    "the id {name:?} belongs to a job with other input, code or output; give this \
                     one its own"
                )))
            }
            _ => Ok(()),
        }
    }
}
