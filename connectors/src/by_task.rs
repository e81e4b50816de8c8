//! Committing by task: each task applies its results to the target as it goes, with no staging.
//!
//! A task takes its splits one at a time. It writes each batch of results in a transaction that
//! also records how far the split has been read. So whoever takes the split next, in this run or in
//! a later one, goes on from exactly there.

use async_trait::async_trait;
use bson::{RawArrayBuf, RawDocument, RawDocumentBuf};
use shardmill_common::{
    Failure, Result, Spec,
    batch::{Batch, MalformedRecord},
    ids::{AttemptId, InputId, SplitId},
    job::{Input, Job, cannot_commit_by_task},
    plan::{Location, Plan, Route, Split},
    protocol::{Counts, WriteCounts},
};
use tokio::sync::mpsc;

use crate::{
    commit::{Claim, Committer, JobRun},
    registry::Connectors,
    sink::Sink,
    source::{ReadRequest, Source},
};

/// An input whose splits can be read from the middle.
#[async_trait]
pub trait ResumableSource: Send + Sync {
    /// Sends the records of one split that come after `request.after`, in an order that no write of
    /// the job can change. It fails as `Stopped` soon after the receiver is dropped.
    async fn read_on(
        &self,
        request: ResumedRead,
        out: mpsc::Sender<Vec<MarkedRecord>>,
    ) -> Result<()>;
}

pub struct ResumedRead {
    /// It has one split.
    pub read: ReadRequest,
    /// The position of an earlier [`MarkedRecord`]. `None` is the start.
    pub after: Option<RawDocumentBuf>,
    /// Asks for only these top-level fields, whatever the input's own projection.
    pub only_keys: Option<Vec<String>>,
}

pub struct MarkedRecord {
    pub content: Result<RawDocumentBuf, MalformedRecord>,
    /// `None` if a read could not go on between this record and the next. It is stored.
    pub position: Option<RawDocumentBuf>,
}

/// An output that can take results and a split's progress in one transaction.
#[async_trait]
pub trait TaskSink: Send + Sync {
    /// As [`Sink::claim`], but it does not wait for a run that has begun to write.
    async fn claim(&self, run: &JobRun) -> Result<Box<dyn Claim>>;

    /// The plan of an earlier run that has begun and not finished.
    async fn begun(&self, run: &JobRun) -> Result<Option<BegunPlan>>;

    /// As [`Sink::open`]. The committer's `prepare` stores the plan, unless it is there already.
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
    /// As [`Sink::encode`] made them.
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
    fn apply_to(self, mut plan: Plan) -> Plan {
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
            .push("an earlier run of this job had begun, and this one goes on from there".into());
        plan
    }
}

/// The plan to run by: `fresh`, with the splits of any earlier run that is to be continued.
pub async fn continue_earlier_run(
    connectors: &Connectors,
    job: &Job,
    run: &JobRun,
    fresh: Plan,
) -> Result<Plan> {
    let Some(output) = job.outputs().next().filter(|_| job.options.commits_by_task) else {
        return Ok(fresh);
    };
    let sink = connectors.sink(output, &run.label())?;
    let Some(begun) = task_sink(&*sink)?.begun(run).await? else { return Ok(fresh) };
    job.check_repeats(&begun.fingerprint)?;
    Ok(begun.apply_to(fresh))
}

/// `destination` is a place in [`Job::destinations`]. Failed records are staged as usual.
pub(crate) fn is_written_by_task(job: &Job, destination: usize) -> bool {
    job.options.commits_by_task && destination == 0
}

pub fn task_sink(sink: &dyn Sink) -> Result<&dyn TaskSink> {
    sink.by_task()
        .ok_or_else(|| cannot_commit_by_task(format_args!("{} has no transactions", sink.name())))
}

pub fn resumable(source: &dyn Source) -> Result<&dyn ResumableSource> {
    source
        .resumable()
        .ok_or_else(|| cannot_commit_by_task("an input cannot be read from the middle"))
}

/// [`ResumableSource::read_on`] for a source whose splits always give the same records in the same
/// order, and that fails if they have changed.
pub async fn read_on_by_number(
    source: &dyn Source,
    request: ResumedRead,
    out: mpsc::Sender<Vec<MarkedRecord>>,
) -> Result<()> {
    let done = request.after.map_or(Ok(0), |after| after.get_i64("records"))?;
    let (sender, mut batches) = mpsc::channel::<Batch>(1);
    let numbering = async move {
        let mut records = 0;
        while let Some(mut batch) = batches.recv().await {
            let mut contents: Vec<_> = batch.take_malformed().into_iter().map(Err).collect();
            for document in batch.documents()? {
                contents.push(Ok(document?.to_owned()));
            }
            let mut marked = Vec::new();
            for content in contents {
                records += 1;
                if records > done {
                    marked.push(MarkedRecord {
                        content,
                        position: Some(bson::rawdoc! {"records": records}),
                    });
                }
            }
            out.send(marked).await.map_err(|_| Failure::stopped())?;
        }
        Ok::<_, Failure>(())
    };
    let (read, numbered) = tokio::join!(source.read(request.read, sender), numbering);
    numbered?;
    read.map(drop)
}
