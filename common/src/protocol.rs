//! What the coordinator and a worker say to each other on the worker's stream.
//!
//! Both run the same release, so these types may change freely. Nothing here is stored.

use std::{iter::Sum, ops::Add, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Failure, Result, Spec,
    attempt_list::AttemptList,
    capability::{Capabilities, Requirement},
    host::Host,
    ids::{AttemptId, InputId, JobId, SplitId},
    job::{Combine, Destination, Input, Job, JobOptions, Join, Operator, Sort},
    plan::{CodeContext, Route, Signature, Staging},
};

/// Raise this whenever a message here, a [`Spec`] in one, or the format of shuffle files changes.
pub const VERSION: u32 = 6;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToCoordinator {
    /// The first message, with the maps that the worker has kept from an earlier connection.
    Register(Registration, Vec<KeptMap>),
    /// Sent at least once a second, however busy the worker is.
    Heartbeat(Vec<(AttemptId, Progress)>),
    Finished(AttemptId, Result<Outcome>),
    /// What job code has logged since the last such message. It comes before the attempt's
    /// `Finished`.
    Logged(JobId, JobLog),
    /// The job's attempts have stopped and its files are gone.
    Released(JobId),
    Usage(Usage),
    /// The worker is about to stop, and wants no new tasks.
    Draining,
}

/// What a worker takes of its host.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// 0 where the system does not say.
    pub resident_bytes: u64,
    pub disk_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobLog {
    /// From `print`, or a program's standard error.
    pub lines: Vec<String>,
    /// Lines that came too fast to be kept.
    pub dropped: u64,
    /// The latest that a program has set.
    pub status: Option<String>,
    /// The document that map failed on, as JSON.
    pub failed_document: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToWorker {
    Start(Box<Assignment>),
    /// Stop the attempt, and delete its file if it has made one.
    Abort(AttemptId),
    /// Stop the job's attempts and delete its files.
    Release(JobId),
    /// Nothing needs this draining worker any more.
    Dismiss,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    pub host: Host,
    /// Where peers fetch its files.
    pub address: String,
    pub serves_tls: bool,
    pub is_draining: bool,
    pub slots: u32,
    pub memory_bytes: u64,
    pub capabilities: Capabilities,
    pub labels: Vec<String>,
}

impl Registration {
    pub fn url(&self) -> String {
        format!("{}://{}", if self.serves_tls { "https" } else { "http" }, self.address)
    }

    /// What this worker lacks to run `job`, if anything.
    pub fn lacks(&self, job: &Job) -> Option<String> {
        if !self.is_meant_for(job) {
            return job.options.worker_label.as_ref().map(|label| format!("--label {label}"));
        }
        job.requirements.iter().find_map(|requirement| self.capabilities.lack(requirement))
    }

    /// The same, of only what an operator must grant.
    pub fn lacks_grant(&self, job: &Job) -> Option<String> {
        let is_granted = |requirement: &&Requirement| requirement.is_granted_by_operator;
        let mut grants = job.requirements.iter().filter(is_granted);
        grants.find_map(|requirement| self.capabilities.lack(requirement))
    }

    pub fn is_meant_for(&self, job: &Job) -> bool {
        job.options.worker_label.as_ref().is_none_or(|label| self.labels.contains(label))
    }
}

/// A map that went on, or whose output was kept, while its worker had no coordinator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptMap {
    pub attempt: AttemptId,
    pub terms: MapTerms,
    /// `None` while it runs.
    pub summary: Option<Summary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub options: Arc<JobOptions>,
    /// The code that the task runs.
    pub operator: Arc<Operator>,
    pub context: Arc<CodeContext>,
    /// Where the results of the task's stage go.
    pub destination: Destination,
    pub kind: TaskKind,
    pub work: Work,
}

/// What a map or a reduce does for the method of its stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum TaskKind {
    #[default]
    Plain,
    /// A map whose pairs are marked as those of one side of a join.
    JoinSide { side: usize },
    /// The same, but it then joins them with the side that is broadcast.
    Probe { side: usize, join: Join },
    /// A reduce that brings the sides together.
    Join(Join),
    /// A map that gives only this many of its documents' sort keys.
    Sample { sort: Sort, keys: usize },
    /// The map or the reduce of a sort.
    Sort(Sort),
    /// A task of an incremental job, which keeps what each document has given.
    Incremental { ignores_reduce: bool },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// Loads the code and reports whether it has a reduce, since the coordinator runs no job code.
    Inspect,
    Map(MapWork),
    Reduce(ReduceWork),
    Write(WriteWork),
    Apply(ApplyWork),
    Refresh(RefreshWork),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MapWork {
    pub input: MapInput,
    pub terms: MapTerms,
    /// What its [`TaskKind`] needs all of: the other side of a join, or a sort's samples.
    pub broadcast: Vec<PeerOutputs>,
    pub lookups: Vec<Lookup>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MapInput {
    Splits(SplitsToRead),
    /// The results of one task of an earlier stage.
    Results(PeerOutputs),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SplitsToRead {
    pub input_id: InputId,
    pub input: Input,
    /// The spec of the input's [`PlannedInput`](crate::plan::PlannedInput).
    pub planned: Spec,
    /// The specs of some splits of one location, or of one scan.
    pub splits: Vec<Spec>,
    /// Keeps batches small beside the job's rate, if it has one.
    pub max_batch_documents: Option<u32>,
    /// How many of their documents to map, if not all.
    pub sample: Option<u64>,
}

/// Maps splits, and applies the results to the target as it goes. It leaves no file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplyWork {
    pub input: SplitsToRead,
    /// The place of each split in the plan, by which the target's store keeps its progress.
    pub split_ids: Vec<SplitId>,
    pub read_route: Route,
    /// What the output's connector has prepared.
    pub prepared: Spec,
    pub write_route: Route,
}

/// Brings the target of an incremental job up to date with its inputs. It leaves no file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefreshWork {
    pub inputs: Vec<Input>,
    /// The stored state is of use only if it has the same.
    pub signature: Signature,
}

/// The results of another stage, which job code may look up by that stage's name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lookup {
    pub name: String,
    pub outputs: Vec<PeerOutputs>,
}

/// Reduces one partition of the map outputs to a part of the result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReduceWork {
    pub partition: u32,
    pub inputs: Vec<PeerOutputs>,
    /// The way to the target, for an output whose stored values are reduced with the new ones.
    pub route: Route,
}

/// Copies a task's file of results to staging. It takes no slot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteWork {
    /// The attempt that made the file.
    pub results: AttemptId,
    /// Its place among the files of its output.
    pub part: usize,
    pub is_only_part: bool,
    pub staging: Staging,
    pub route: Route,
    /// Some of the same results may be there already.
    pub is_replay: bool,
}

/// How one attempt at a map reads and writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MapTerms {
    pub route: Route,
    pub locality: Locality,
    /// It reads a scan, whose batches may be mapped in any order by any of the worker's idle
    /// slots.
    pub is_scan: bool,
    /// With none, its output is a part of the stage's results.
    pub shuffle: Option<Shuffle>,
}

/// Whether splits are read on their own host and, if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Locality {
    Local,
    NoHost,
    NoWorker,
    WorkersBusy,
    Rerouted,
    DataMoved,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shuffle {
    pub partitions: u32,
    pub combine: Combine,
}

/// The map outputs that one worker holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerOutputs {
    /// `None` is the worker that gets this message.
    pub url: Option<String>,
    pub attempts: AttemptList,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Inspected {
        has_reduce: bool,
    },
    /// A map or a reduce has left a file on its worker.
    Computed(Summary),
    /// A file of results is in staging.
    Written,
    /// The target has every change that was made before the attempt began.
    Refreshed {
        summary: Summary,
        state_bytes: u64,
    },
    /// The target cannot be refreshed. There is a cause unless it has no state at all.
    NeedsBuild {
        cause: Option<String>,
    },
}

/// Describes the file that an attempt left on its worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub counts: Counts,
    /// Independent of order, so that it shows whether a rerun gave the same records.
    pub checksum: i64,
    /// What it read may have left its location, so the read was not certainly local.
    pub data_moved: bool,
    /// Its source gave up the route that it was assigned.
    #[serde(default)]
    pub was_rerouted: bool,
    /// How many of a map's pairs had null as their key.
    pub null_keys: u64,
    /// How many of its documents a map took without an interpreter.
    #[serde(default)]
    pub compiled_documents: u64,
    pub skipped: Vec<Skipped>,
    /// How many more were skipped.
    pub unlisted_skips: u64,
    /// What it did to the target, if it wrote there itself.
    pub writes: Option<WriteCounts>,
    /// What its job code counted, as `group.name` and amount.
    pub counters: Vec<(String, i64)>,
    /// Each with the number of documents that it is about.
    pub warnings: Vec<(String, i64)>,
    pub statistics: Option<Box<Statistics>>,
}

impl Summary {
    pub fn skips(&self) -> u64 {
        self.skipped.len() as u64 + self.unlisted_skips
    }
}

/// What some results have done to a target's documents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WriteCounts {
    /// How many results these are the counts of.
    pub results: u64,
    pub matched: u64,
    pub modified: u64,
    pub inserted: u64,
    /// How often a document was in a transaction that had to be tried again.
    pub retried: u64,
}

impl WriteCounts {
    /// The warning for mode `set`, in which each result should find one document.
    pub fn warning_of_unmatched(&self) -> Option<String> {
        let unmatched = self.results.saturating_sub(self.matched);
        (unmatched > 0)
            .then(|| format!("{unmatched} results were not set, because no document has their _id"))
    }
}

impl Add for WriteCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            results: self.results + other.results,
            matched: self.matched + other.matched,
            modified: self.modified + other.modified,
            inserted: self.inserted + other.inserted,
            retried: self.retried + other.retried,
        }
    }
}

/// What an attempt saw that only people need to know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    pub read_bytes: u64,
    /// From each of a reducer's [`PeerOutputs`], by its `url`.
    pub fetched_bytes: Vec<(Option<String>, u64)>,
    pub result_bytes: u64,
    /// The keys that a map emitted most, as JSON, and how often.
    pub heavy_keys: Vec<(String, u64)>,
    /// Its first results, as JSON.
    pub preview: Vec<String>,
}

/// A document that map failed on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub id: String,
    pub error: String,
}

impl Skipped {
    /// The failure of a job that has skipped `allowed` documents already.
    pub fn beyond(&self, allowed: u64) -> Failure {
        Failure::job_code(&self.error)
            .advise(format_args!("that is more than shardmill.max_failed_documents, {allowed}"))
    }
}

/// How a running attempt is getting on.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub counts: Counts,
    pub read_bytes: u64,
    /// It has spent most of its time waiting for documents, so a second reader would not help.
    pub waits_on_source: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub input: u64,
    pub emitted: u64,
    pub output: u64,
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input + other.input,
            emitted: self.emitted + other.emitted,
            output: self.output + other.output,
        }
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}
