//! How a compute thread shows that it is getting on, and learns that it must not.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use shardmill_common::{Failure, Result};
use tokio_util::sync::CancellationToken;

use super::voice::Voice;

#[derive(Default)]
pub struct Pulse {
    pub voice: Voice,
    beats: AtomicU64,
    /// The token's state, without its lock, since it is read for every document.
    is_halted: AtomicBool,
    halted: CancellationToken,
}

impl Pulse {
    /// Called by the compute thread alone, between documents, keys and blocks.
    pub fn beat(&self) -> Result<()> {
        self.beats.store(self.beats() + 1, Relaxed);
        if self.is_halted() { Err(Failure::stopped()) } else { Ok(()) }
    }

    pub fn beats(&self) -> u64 {
        self.beats.load(Relaxed)
    }

    pub fn halt(&self) {
        self.is_halted.store(true, Relaxed);
        self.halted.cancel();
    }

    pub fn is_halted(&self) -> bool {
        self.is_halted.load(Relaxed)
    }

    pub async fn unless_halted<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        let result = self.halted.run_until_cancelled(wait).await.ok_or_else(Failure::stopped)?;
        self.beat().map(|()| result)
    }

    /// What became of job code that was halted. If its attempt was cancelled instead, nobody hears of it.
    pub fn overdue() -> Failure {
        Failure::job_code("it ran for longer than mapreduce.task.timeout")
    }
}
