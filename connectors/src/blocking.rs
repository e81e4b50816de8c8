//! Keeps work on files off the threads that run futures.

use shardmill_common::{Failure, Result};

/// Starts `work` at once on a thread that may block. The future gives its result.
pub fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let running = tokio::task::spawn_blocking(work);
    async { running.await.map_err(Failure::internal)? }
}
