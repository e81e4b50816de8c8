//! A write task: copies a result file to staging, which may be a store's or the coordinator's.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use async_trait::async_trait;
use shardmill_common::{Failure, Result, ids::AttemptId, plan::Staging, protocol::WriteWork};
use shardmill_connectors::{RateLimiter, ResultFile, WriteRequest, run_blocking};
use shardmill_proto::Delivery;
use shardmill_rpc::{status::to_failure, wire::encode_attempt};
use tokio::sync::{Mutex, mpsc};
use tokio_stream::wrappers::ReceiverStream;

use super::{context::TaskContext, throttle::TaskThrottle};
use crate::shuffle::{BlockReader, Segment};

pub async fn run(task: &Arc<TaskContext>, work: WriteWork) -> Result<()> {
    let results = LocalResultFile { task: task.clone(), made_by: work.results };
    let staging = match work.staging {
        Staging::Nowhere => return Ok(()),
        Staging::Coordinator => return task.unless_stopped(deliver(task, results)).await?,
        Staging::Store(staging) => staging,
    };
    let sink = task.sink()?;
    let request = WriteRequest {
        results: Arc::new(results),
        part: work.part,
        is_only_part: work.is_only_part,
        staging,
        route: work.route,
        is_replay: work.is_replay,
        limiter: Arc::new(OutputLimiter {
            task: task.clone(),
            throttle: Mutex::new(TaskThrottle::for_output(task)),
        }),
        timeout: task.operator.task_timeout,
    };
    // A sink's future must run to its end. If the task is stopped, the file and the limiter end it.
    let writing = task.worker.running_writes.spawn(async move { sink.write(request).await });
    task.unless_stopped(writing).await?.map_err(Failure::internal)?
}

async fn deliver(task: &TaskContext, results: LocalResultFile) -> Result<()> {
    let attempt = encode_attempt(task.attempt);
    let (sender, deliveries) = mpsc::channel(1);
    let reading = run_blocking(move || {
        results.for_each_block(&mut |block| {
            let delivery = Delivery { attempt: Some(attempt.clone()), documents: block.into() };
            sender.blocking_send(delivery).map_err(|_| Failure::stopped())
        })
    });
    let mut coordinator = task.coordinator.clone();
    coordinator.deliver(ReceiverStream::new(deliveries)).await.map_err(to_failure)?;
    reading.await
}

struct LocalResultFile {
    task: Arc<TaskContext>,
    made_by: AttemptId,
}

impl ResultFile for LocalResultFile {
    fn for_each_block(&self, visit: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let segment = Segment::of_output(&self.task.worker.scratch, self.made_by, 0)?;
        let mut reader = BlockReader::open(segment)?;
        let mut block = Vec::new();
        while reader.read(&mut block)? {
            if self.task.status.stop.is_cancelled() {
                return Err(Failure::stopped());
            }
            visit(std::mem::take(&mut block))?;
        }
        Ok(())
    }
}

struct OutputLimiter {
    task: Arc<TaskContext>,
    throttle: Mutex<TaskThrottle>,
}

#[async_trait]
impl RateLimiter for OutputLimiter {
    async fn admit(&self, wanted: usize) -> Result<usize> {
        let mut throttle = self.throttle.lock().await;
        let admitted = self.task.unless_stopped(throttle.admit(wanted)).await??;
        self.task.worker.counters.staged_documents.fetch_add(admitted as u64, Relaxed);
        Ok(admitted)
    }
}
