//! Keeps a task within its job's rates. The coordinator holds the one budget, so it is asked before each batch.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use bson::RawArrayBuf;
use shardmill_common::{Failure, FailureKind, Result};
use shardmill_connectors::{Batch, Scanned};
use shardmill_proto::{Admission, AdmitRequest};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::Task;

const ANSWER_WAIT: Duration = Duration::from_secs(3);
/// A task with no limit does without a coordinator that has not answered, for this long.
const QUIET_FOR: Duration = Duration::from_secs(15);

pub struct Brake {
    task: Task,
    is_output: bool,
    is_limited: bool,
    quiet_until: Instant,
}

impl Brake {
    pub fn new(task: &Task, is_output: bool) -> Self {
        let rate = if is_output { task.job.rates.output } else { task.job.rates.input };
        Self { task: task.clone(), is_output, is_limited: rate > 0, quiet_until: Instant::now() }
    }

    /// Waits until some of `wanted` may go, and returns how many.
    pub async fn admit(&mut self, wanted: usize) -> Result<usize> {
        while Instant::now() >= self.quiet_until {
            let request = AdmitRequest {
                attempt: Some(self.task.attempt.into()),
                is_output: self.is_output,
                documents: wanted as u64,
            };
            match timeout(ANSWER_WAIT, self.task.coordinator.admit(request))
                .await
                .ok()
                .and_then(Result::ok)
            {
                Some(answer) => {
                    let Admission { documents, wait_microseconds, is_limited } =
                        answer.into_inner();
                    self.is_limited = is_limited;
                    if wait_microseconds > 0 {
                        sleep(Duration::from_micros(wait_microseconds)).await;
                        self.task.progress.pulse.beat()?;
                    }
                    if documents > 0 || wanted == 0 {
                        return Ok(wanted.min(documents as usize));
                    }
                }
                None if self.is_limited => {
                    return Err(Failure::unavailable(
                        "the coordinator, which keeps the job to its rate, does not answer",
                    ));
                }
                None => self.quiet_until = Instant::now() + QUIET_FOR,
            }
        }
        Ok(wanted)
    }

    /// Passes on what `scan` reads, at the job's rate and up to its sample. The scan reads little ahead of that.
    pub async fn pace<F: Future<Output = Result<Scanned>>>(
        self,
        scan: impl FnOnce(mpsc::Sender<Batch>) -> F,
        out: mpsc::Sender<Batch>,
    ) -> Result<Scanned> {
        let (sender, batches) = mpsc::channel(1);
        let passing = async {
            tokio::select! {
                passed = self.pass_on(batches, &out) => passed,
                () = out.closed() => Err(Failure::stopped()),
            }
        };
        match tokio::join!(scan(sender), passing) {
            (Err(failure), Ok(Rest::NotWanted)) if failure.kind == FailureKind::Stopped => {
                Ok(Scanned::default())
            }
            (scanned, passed) => passed.and(scanned),
        }
    }

    async fn pass_on(
        mut self,
        mut batches: mpsc::Receiver<Batch>,
        out: &mpsc::Sender<Batch>,
    ) -> Result<Rest> {
        let mut quota = self.task.job.sample.map(|documents| documents as usize);
        let send = async |batch| out.send(batch).await.map_err(|_| Failure::stopped());
        // Waiting for room first keeps one batch fewer in memory.
        while quota != Some(0) && out.reserve().await.is_ok() {
            let Some(batch) = batches.recv().await else { return Ok(Rest::None) };
            self.task.progress.read_bytes.fetch_add(batch.bytes(), Relaxed);
            self.task.workshop.tally.read_bytes.fetch_add(batch.bytes(), Relaxed);
            if !self.is_limited {
                self.admit(0).await?;
            }
            if !self.is_limited && quota.is_none() {
                send(batch).await?;
                continue;
            }
            let documents =
                batch.documents()?.take(quota.unwrap_or(usize::MAX)).collect::<Result<Vec<_>>>()?;
            quota = quota.map(|quota| quota - documents.len());
            let mut rest = &documents[..];
            while !rest.is_empty() {
                let admitted;
                (admitted, rest) = rest.split_at(self.admit(rest.len()).await?);
                send(admitted.iter().copied().collect::<RawArrayBuf>().into()).await?;
            }
        }
        if quota == Some(0) { Ok(Rest::NotWanted) } else { Err(Failure::stopped()) }
    }
}

/// What the scan had left.
enum Rest {
    None,
    NotWanted,
}
