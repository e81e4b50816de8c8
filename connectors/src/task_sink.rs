//! An output that tasks write to themselves.

use async_trait::async_trait;
use bson::{RawArrayBuf, RawDocument, RawDocumentBuf};
use shardmill_common::{
    Failure, Result, Spec,
    ids::{AttemptId, InputId, SplitId},
    job::{Input, Job},
    plan::{Location, Plan, Route, Split},
    protocol::{Counts, WriteCounts},
};

use crate::commit::{Claim, Committer, JobRun};

/// An output that can take results and a split's progress in one transaction.
#[async_trait]
pub trait TaskSink: Send + Sync {
    /// As [`Sink::claim`](crate::Sink::claim), but it does not wait for a run that has begun to write.
    async fn claim(&self, run: &JobRun) -> Result<Box<dyn Claim>>;

    /// The plan of an earlier run that has begun and not finished.
    async fn begun(&self, run: &JobRun) -> Result<Option<BegunPlan>>;

    /// As [`Sink::open`](crate::Sink::open). The committer's `prepare` stores the plan, unless it is there already.
    /// Its `verify` checks that every split is done, and its `publish` records the job's end.
    async fn open(&self, run: &JobRun, job: &Job, plan: &Plan) -> Result<Box<dyn Committer>>;

    async fn writer(&self, request: WriterRequest) -> Result<Box<dyn TaskWriter>>;
}

/// What must be the same in every run of a job. Hosts and routes are found afresh.
#[derive(Clone, Debug, PartialEq)]
pub struct BegunPlan {
    pub fingerprint: String,
    pub inputs: Vec<Spec>,
    pub splits: Vec<BegunSplit>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BegunSplit {
    pub input: InputId,
    /// The name of its location.
    pub location: Option<String>,
    pub bytes: u64,
    pub spec: Spec,
}

pub struct WriterRequest {
    pub attempt: AttemptId,
    /// As [`Committer::prepare`] gave it.
    pub prepared: Spec,
    pub route: Route,
    pub input: Input,
    /// The spec of the input's [`PlannedInput`](shardmill_common::plan::PlannedInput).
    pub planned: Spec,
    /// The only top-level fields that map reads, if that is known.
    pub fields: Option<Vec<String>>,
}

/// One attempt's way to the target. It holds one split at a time.
#[async_trait]
pub trait TaskWriter: Send {
    /// The most documents that the job wants in a batch.
    fn max_batch_documents(&self) -> usize;

    /// If the input is the target: the top-level fields by which it finds a document.
    fn key_fields(&self) -> Option<Vec<String>>;

    /// Only looks.
    async fn progress(&mut self, splits: &[SplitId]) -> Result<Vec<SplitProgress>>;

    /// Takes the split from whoever has it. Nothing of theirs commits after this has returned.
    async fn take(&mut self, split: SplitId) -> Result<SplitProgress>;

    /// If the input is the target: begins a batch, and gives those of its documents that are still
    /// in the input, as they are now. The batch commits only if none that it writes changes first.
    async fn read_current(&mut self, keys: &[&RawDocument]) -> Result<RawArrayBuf, BatchError>;

    /// Fails if the input is the target, and `result` is for another document than the one that gave it.
    fn check_origin(&self, result: &RawDocument, mapped: &RawDocument) -> Result<()>;

    /// Applies the batch and advances the split, or does neither. After an error, only
    /// [`take`](Self::take) can tell which. Trying again is safe all the same.
    async fn commit(&mut self, batch: TaskBatch<'_>) -> Result<SplitProgress, BatchError>;

    /// Ends a batch that has begun, so that it holds no locks.
    async fn abort(&mut self);

    /// Some of the split's [`TaskBatch::failures`], from the one numbered `first` on.
    async fn failures(&mut self, split: SplitId, first: u64) -> Result<Vec<RawDocumentBuf>>;
}

#[derive(Clone, Debug, Default)]
pub struct SplitProgress {
    /// That of the last record whose batch has committed.
    pub position: Option<RawDocumentBuf>,
    pub is_done: bool,
    /// These two are of every run of the job.
    pub batches: u64,
    pub failures: u64,
    /// These two are of this run.
    pub counts: Counts,
    pub writes: WriteCounts,
}

pub struct TaskBatch<'a> {
    /// As [`Sink::encode`](crate::Sink::encode) made them.
    pub results: &'a [&'a RawDocument],
    /// They describe the records that were skipped, and are kept until the job ends.
    pub failures: &'a [RawDocumentBuf],
    pub counts: Counts,
    /// How many documents were tried in vain since the last batch.
    pub retried: u64,
    /// That of its last record. `None` if that is the last of the split.
    pub position: Option<&'a RawDocument>,
}

#[derive(Debug)]
pub enum BatchError {
    /// A smaller batch, or a later try, may succeed.
    Conflict(Failure),
    /// The split is not as this writer left it.
    Fenced,
    Failed(Failure),
}

impl From<Failure> for BatchError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl BegunPlan {
    pub fn of(job: &Job, plan: &Plan) -> Self {
        let begun = |split: &Split| {
            let location = &plan.locations[split.location];
            BegunSplit {
                input: location.input,
                location: location.name.clone(),
                bytes: split.bytes,
                spec: split.spec.clone(),
            }
        };
        Self {
            fingerprint: job.fingerprint.clone(),
            inputs: plan.inputs.iter().map(|input| input.spec.clone()).collect(),
            splits: plan.splits.iter().map(begun).collect(),
        }
    }

    /// Puts these splits in place of those of a fresh plan of the same job.
    pub(crate) fn apply_to(self, mut plan: Plan) -> Plan {
        for (input, spec) in plan.inputs.iter_mut().zip(self.inputs) {
            input.spec = spec;
        }
        plan.splits.clear();
        for BegunSplit { input, location: name, bytes, spec } in self.splits {
            let same = plan.locations.position(|it| it.input == input && it.name == name);
            // Any location's routes lead to all of its input, though not locally.
            let other = || plan.locations.position(|it| it.input == input);
            let location = same.or_else(other).unwrap_or_else(|| {
                plan.locations
                    .push_and_get_key(Location { input, ..Location::nowhere("its shard is gone") })
            });
            plan.splits.push(Split { location, bytes, spec });
        }
        plan.warnings
            .push("an earlier run of this job had begun, and this one goes on with the splits that it planned".into());
        plan
    }
}
