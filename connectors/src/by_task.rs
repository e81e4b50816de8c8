//! Committing by task: each task applies its results to the target as it goes, with no staging.
//!
//! A task takes its splits one at a time. It writes each batch of results in a transaction that
//! also records how far the split has been read. So whoever takes the split next, in this run or in
//! a later one, goes on from exactly there.

use shardmill_common::{
    Failure, Result,
    batch::Batch,
    job::{Job, cannot_commit_by_task},
    plan::Plan,
};
use tokio::sync::mpsc;

use crate::{commit::JobRun, registry::Connectors, sink::Sink, source::Source};
pub use crate::{
    source::{MarkedRecord, ResumableSource, ResumedRead},
    task_sink::{
        BatchError, BegunPlan, BegunSplit, SplitProgress, TaskBatch, TaskSink, TaskWriter,
        WriterRequest,
    },
};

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
