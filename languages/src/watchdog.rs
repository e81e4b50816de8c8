//! How a thread that runs job code shows that it is getting on, and learns that it must stop.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use shardmill_common::{Failure, Result};
use tokio_util::sync::CancellationToken;

/// The thread beats it. Its task watches the beats, and halts it when they cease or when the
/// attempt is cancelled.
#[derive(Default)]
pub struct Watchdog {
    beats: AtomicU64,
    /// The token's state, without its lock, since it is read for every document.
    is_halted: AtomicBool,
    halted: CancellationToken,
}

impl Watchdog {
    /// Called between documents, keys and blocks. It fails once the watchdog is halted.
    ///
    /// Beats that race may count as one. That is cheaper, and only a change in the count matters.
    #[inline]
    pub fn beat(&self) -> Result<()> {
        self.beats.store(self.beats() + 1, Relaxed);
        if self.is_halted() { Err(Failure::stopped()) } else { Ok(()) }
    }

    #[inline]
    pub fn beats(&self) -> u64 {
        self.beats.load(Relaxed)
    }

    pub fn halt(&self) {
        self.is_halted.store(true, Relaxed);
        self.halted.cancel();
    }

    #[inline]
    pub fn is_halted(&self) -> bool {
        self.is_halted.load(Relaxed)
    }

    /// Waits, and then beats.
    pub async fn unless_halted<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        let result = self.halted.run_until_cancelled(wait).await.ok_or_else(Failure::stopped)?;
        self.beat()?;
        Ok(result)
    }

    /// What became of job code that was halted. If its attempt was cancelled, nobody hears of it.
    pub fn overdue() -> Failure {
        Failure::job_code("it ran for longer than mapreduce.task.timeout")
    }
}
