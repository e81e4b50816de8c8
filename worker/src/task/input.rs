//! Where a map task's documents come from: a source, or the results of an earlier stage.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bson::RawArrayBuf;
use shardmill_common::{
    Failure, FailureKind, MIB, Result, batch::Batch, plan::Route, protocol::MapInput,
};
use shardmill_connectors::{ReadOutcome, ReadRequest, Source, run_blocking};
use tokio::sync::{SetOnce, mpsc};

use super::{
    context::TaskContext,
    queue::BatchQueue,
    sample::Reservoir,
    skips::{self, Skips},
    throttle::TaskThrottle,
};
use crate::shuffle::{Fetched, each_document};

/// The size of the batches that are made of a result file.
const BATCH_BYTES: usize = MIB / 2;

/// Set once the map's code is loaded, to the only fields that it reads, if it knows them.
pub type WantedFields = SetOnce<Option<Vec<String>>>;

pub enum TaskInput {
    Splits { source: Arc<dyn Source>, request: ReadRequest, sample: Option<u64> },
    Results(Fetched),
}

impl TaskInput {
    pub async fn open(task: &TaskContext, input: MapInput, route: Route) -> Result<Self> {
        match input {
            MapInput::Splits(to_read) => Ok(Self::Splits {
                source: task.source(&to_read.input)?,
                request: ReadRequest {
                    planned: to_read.planned,
                    splits: to_read.splits,
                    route,
                    fields: None,
                    max_batch_documents: to_read.max_batch_documents,
                },
                sample: to_read.sample,
            }),
            MapInput::Results(outputs) => Ok(Self::Results(task.fetch(0, &[outputs]).await?)),
        }
    }

    /// Starts reading. Documents may lack all but the wanted `fields`.
    pub fn read(
        self,
        task: &Arc<TaskContext>,
        fields: Arc<WantedFields>,
        skips: Arc<Skips>,
    ) -> BatchQueue {
        match self {
            Self::Splits { source, mut request, sample } => {
                let task = task.clone();
                BatchQueue::start(|out| async move {
                    if source.can_narrow_fields() {
                        tokio::select! {
                            fields = fields.wait() => request.fields.clone_from(fields),
                            () = out.closed() => return Err(Failure::stopped()),
                        }
                    }
                    SplitFeed { task, sample, skips, out }.read(source, request).await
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

/// Passes a source's batches on at the job's rate, and up to its sample. The source reads little
/// ahead of that.
struct SplitFeed {
    task: Arc<TaskContext>,
    sample: Option<u64>,
    skips: Arc<Skips>,
    out: mpsc::Sender<Batch>,
}

impl SplitFeed {
    async fn read(&self, source: Arc<dyn Source>, request: ReadRequest) -> Result<ReadOutcome> {
        // A location may have had more scans than it has splits.
        if request.splits.is_empty() {
            return Ok(ReadOutcome::default());
        }
        let (sender, batches) = mpsc::channel(1);
        let passing_on = async {
            tokio::select! {
                end = self.pass_on(batches) => end,
                () = self.out.closed() => Err(Failure::stopped()),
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

    async fn pass_on(&self, mut batches: mpsc::Receiver<Batch>) -> Result<InputEnd> {
        let mut sample_left = self.sample.map(|documents| documents as usize);
        if let Some(wanted) = sample_left.filter(|_| self.task.options.is_sample_random) {
            let mut reservoir = Reservoir::new(wanted, self.task.worker.budget.sort_bytes());
            while let Some(batch) = self.receive(&mut batches).await? {
                reservoir.offer(&batch)?;
            }
            self.send(reservoir.into_batch()).await?;
            return Ok(InputEnd::Exhausted);
        }

        let mut throttle = TaskThrottle::for_input(&self.task);
        while sample_left != Some(0) {
            // Waiting for room first keeps one batch fewer in memory.
            self.out.reserve().await.map_err(|_| Failure::stopped())?;
            let Some(batch) = self.receive(&mut batches).await? else {
                return Ok(InputEnd::Exhausted);
            };
            if batch.documents()?.next().is_none() {
                continue;
            }
            if !throttle.is_limited().await? && sample_left.is_none() {
                self.send(batch).await?;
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
                self.send(admitted.into()).await?;
                rest = later;
            }
        }
        Ok(InputEnd::SampleComplete)
    }

    async fn receive(&self, batches: &mut mpsc::Receiver<Batch>) -> Result<Option<Batch>> {
        let Some(mut batch) = batches.recv().await else { return Ok(None) };
        self.task.status.note_reader_is_alive();
        self.task.status.read_bytes.fetch_add(batch.bytes(), Relaxed);
        self.task.worker.counters.read_bytes.fetch_add(batch.bytes(), Relaxed);
        for record in batch.take_malformed() {
            self.skips.add(&skips::describe_malformed(&self.task, &record)).await?;
        }
        Ok(Some(batch))
    }

    async fn send(&self, batch: Batch) -> Result<()> {
        self.task.status.note_reader_is_alive();
        self.out.send(batch).await.map_err(|_| Failure::stopped())
    }
}
