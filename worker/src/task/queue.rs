//! The bounded queue between one read and the threads that take its batches.

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use shardmill_common::{Failure, Result, batch::Batch};
use shardmill_connectors::ReadOutcome;
use tokio::sync::{Mutex, mpsc};

/// Each batch goes to exactly one taker. Dropping the queue stops the read.
pub struct BatchQueue {
    /// Takers hold the lock while they wait, so they are served in turn.
    batches: Mutex<mpsc::Receiver<Batch>>,
    outcome: Shared<BoxFuture<'static, Result<ReadOutcome>>>,
}

impl BatchQueue {
    /// Runs `read` as a task of its own, since a connector's future must not be dropped half-way.
    pub fn start<F>(read: impl FnOnce(mpsc::Sender<Batch>) -> F) -> Self
    where
        F: Future<Output = Result<ReadOutcome>> + Send + 'static,
    {
        let (sender, batches) = mpsc::channel(1);
        let reading = tokio::spawn(read(sender));
        let outcome = async { reading.await.map_err(Failure::internal)? };
        Self { batches: Mutex::new(batches), outcome: outcome.boxed().shared() }
    }

    /// `None` once the read has ended and is known to be complete. If it failed, so does this, for
    /// every taker.
    pub async fn next(&self) -> Result<Option<Batch>> {
        let batch = self.batches.lock().await.recv().await;
        if batch.is_none() {
            self.outcome.clone().await?;
        }
        Ok(batch)
    }

    /// Whether a batch is waiting while no taker is.
    pub fn has_backlog(&self) -> bool {
        self.batches.try_lock().is_ok_and(|batches| !batches.is_empty())
    }

    /// What is known of the read, once its takers have ended. It fails if they left any batch.
    pub async fn finish(&self) -> Result<ReadOutcome> {
        if self.next().await?.is_some() {
            return Err(Failure::internal("a task ended before its input did"));
        }
        self.outcome.clone().await
    }
}
