//! Where a map task's documents come from: a source, or the results of an earlier stage.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bson::RawArrayBuf;
use shardmill_common::{
    Failure, FailureKind, MIB, Result, batch::Batch, plan::Route, protocol::MapInput,
};
use shardmill_connectors::{ReadOutcome, ReadRequest, Source, run_blocking};
use tokio::sync::{SetOnce, mpsc};

use super::{context::TaskContext, queue::BatchQueue, throttle::TaskThrottle};
use crate::shuffle::{Fetched, each_document};

/// The size of the batches that are made of a result file.
const BATCH_BYTES: usize = MIB / 2;

/// Set once the map's code is loaded, to the only fields that it reads, if it knows them.
pub type WantedFields = SetOnce<Option<Vec<String>>>;

pub enum TaskInput {
    Splits { source: Arc<dyn Source>, request: ReadRequest },
    Results(Fetched),
}

impl TaskInput {
    pub async fn open(task: &TaskContext, input: MapInput, route: Route) -> Result<Self> {
        match input {
            MapInput::Splits(to_read) => Ok(Self::Splits {
                source: task.worker.connectors.source(&to_read.input, &task.job_label())?,
                request: ReadRequest {
                    planned: to_read.planned,
                    splits: to_read.splits,
                    route,
                    fields: None,
                    max_batch_documents: to_read.max_batch_documents,
                },
            }),
            MapInput::Results(outputs) => Ok(Self::Results(task.fetch(0, &[outputs]).await?)),
        }
    }

    /// Starts reading. Documents may lack all but the wanted `fields`.
    pub fn read(self, task: &Arc<TaskContext>, fields: Arc<WantedFields>) -> BatchQueue {
        match self {
            Self::Splits { source, mut request } => {
                let task = task.clone();
                BatchQueue::start(|out| async move {
                    if source.can_narrow_fields() {
                        tokio::select! {
                            fields = fields.wait() => request.fields.clone_from(fields),
                            () = out.closed() => return Err(Failure::stopped()),
                        }
                    }
                    read_splits(task, source, request, out).await
                })
            }
            Self::Results(results) => {
                BatchQueue::start(|out| run_blocking(move || read_results(&results, &out)))
            }
        }
    }
}

fn read_results(results: &Fetched, out: &mpsc::Sender<Batch>) -> Result<ReadOutcome> {
    let send = |batch: RawArrayBuf| out.blocking_send(batch.into()).map_err(|_| Failure::stopped());
    let mut batch = RawArrayBuf::new();
    each_document(&results.segments, |document| {
        batch.push(document);
        if batch.as_bytes().len() >= BATCH_BYTES {
            send(std::mem::take(&mut batch))?;
        }
        Ok(())
    })?;
    send(batch)?;
    Ok(ReadOutcome::default())
}

/// Why no more of a source's batches were passed on.
enum InputEnd {
    Exhausted,
    SampleComplete,
}

/// Reads at the job's rate and up to its sample. The source reads little ahead of that.
async fn read_splits(
    task: Arc<TaskContext>,
    source: Arc<dyn Source>,
    request: ReadRequest,
    out: mpsc::Sender<Batch>,
) -> Result<ReadOutcome> {
    // A location may have had more scans than it has splits.
    if request.splits.is_empty() {
        return Ok(ReadOutcome::default());
    }
    let (sender, batches) = mpsc::channel(1);
    let passing_on = async {
        tokio::select! {
            end = pass_on(&task, batches, &out) => end,
            () = out.closed() => Err(Failure::stopped()),
        }
    };
    let (read, end) = tokio::join!(source.read(request, sender), passing_on);
    match (read, end?) {
        (Err(failure), InputEnd::SampleComplete) if failure.kind == FailureKind::Stopped => {
            Ok(ReadOutcome::default())
        }
        (read, _) => read,
    }
}

async fn pass_on(
    task: &Arc<TaskContext>,
    mut batches: mpsc::Receiver<Batch>,
    out: &mpsc::Sender<Batch>,
) -> Result<InputEnd> {
    let send = async |batch: Batch| {
        task.status.note_reader_is_alive();
        out.send(batch).await.map_err(|_| Failure::stopped())
    };
    let mut throttle = TaskThrottle::for_input(task);
    let mut sample_left = task.options.sample.map(|documents| documents as usize);
    while sample_left != Some(0) {
        // Waiting for room first keeps one batch fewer in memory.
        out.reserve().await.map_err(|_| Failure::stopped())?;
        let Some(batch) = batches.recv().await else { return Ok(InputEnd::Exhausted) };
        task.status.read_bytes.fetch_add(batch.bytes(), Relaxed);
        task.worker.counters.read_bytes.fetch_add(batch.bytes(), Relaxed);
        if !throttle.is_limited().await? && sample_left.is_none() {
            send(batch).await?;
            continue;
        }

        let wanted = batch.documents()?.take(sample_left.unwrap_or(usize::MAX));
        let documents: Vec<_> = wanted.collect::<Result<_>>()?;
        if let Some(left) = &mut sample_left {
            *left -= documents.len();
        }
        let mut rest = &documents[..];
        while !rest.is_empty() {
            let (admitted, later) = rest.split_at(throttle.admit(rest.len()).await?);
            let admitted: RawArrayBuf = admitted.iter().copied().collect();
            send(admitted.into()).await?;
            rest = later;
        }
    }
    Ok(InputEnd::SampleComplete)
}
