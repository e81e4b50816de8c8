//! Follows a submitted job to its end, through cut connections and changes of leader.

use std::time::Duration;

use shardmill_common::{Failure, FailureKind, Result};
use shardmill_proto::{Receipt, SubmitResponse};
use tokio_util::sync::CancellationToken;

use crate::client::{JobClient, Reply};

/// How long to look for the next leader of a job that is in a state database.
const DURABLE_PATIENCE: Duration = Duration::from_secs(10 * 60);
/// Otherwise only a cut connection can mend.
const PATIENCE: Duration = Duration::from_secs(5);

/// What happens while a job is followed.
pub enum JobEvent {
    /// The latest receipt. They come a few times a second, until one says that the job has ended.
    Receipt(Box<Receipt>),
    /// A line that job code printed. It may hold any character.
    Printed(String),
    /// The leader is being looked for again.
    ContactLost(Failure),
    Cancelling,
    /// The job goes on, for instance because it has begun to publish.
    CancelRefused(Failure),
}

#[derive(Clone, Default)]
pub struct FollowOptions {
    /// Whether to fetch what job code prints.
    pub reads_log: bool,
    /// Cancelling this cancels the job, which is still followed to its end.
    pub cancel: CancellationToken,
}

impl JobClient {
    /// Tells `observer` of the job until it ends, well or badly. An error means that its end was
    /// not heard. Dropping the reply leaves the job running.
    pub fn follow<'a>(
        &'a mut self,
        job: &'a SubmitResponse,
        options: FollowOptions,
        observer: &'a mut (dyn FnMut(JobEvent) + Send),
    ) -> Reply<'a, ()> {
        let follower =
            Follower { client: self, job, options, observer, lines_seen: 0, has_ended: false };
        Box::pin(follower.run())
    }
}

struct Follower<'a> {
    client: &'a mut JobClient,
    job: &'a SubmitResponse,
    options: FollowOptions,
    observer: &'a mut (dyn FnMut(JobEvent) + Send),
    lines_seen: u64,
    has_ended: bool,
}

impl Follower<'_> {
    async fn run(mut self) -> Result<()> {
        while let Err(failure) = self.watch_leader().await {
            if failure.kind != FailureKind::Unavailable {
                return Err(failure.during("the job was lost"));
            }
            (self.observer)(JobEvent::ContactLost(failure));
            self.find_next_leader().await?;
        }
        Ok(())
    }

    async fn find_next_leader(&mut self) -> Result<()> {
        let patience = if self.job.durable { DURABLE_PATIENCE } else { PATIENCE };
        let Err(failure) = self.client.reconnect(patience).await else { return Ok(()) };
        let advice = if self.job.durable {
            "the job goes on once a coordinator with the same --state runs: see `shardmill status`"
        } else {
            "it has no --state, so if it has stopped, the job was lost: submit it again"
        };
        Err(Failure::unavailable(format!("{failure}\n{advice}")))
    }

    async fn watch_leader(&mut self) -> Result<()> {
        let mut receipts = self.client.watch(&self.job.job_id).await?;
        // Each leader is asked, since the last one may have died before it stored the request.
        let mut has_asked_to_cancel = false;
        while !self.has_ended {
            tokio::select! {
                next = receipts.next_receipt() => {
                    let receipt = next?.ok_or_else(|| Failure::unavailable("it hung up"))?;
                    self.take(receipt).await?;
                }
                () = self.options.cancel.cancelled(), if !has_asked_to_cancel => {
                    has_asked_to_cancel = true;
                    self.cancel().await;
                }
            }
        }
        Ok(())
    }

    async fn take(&mut self, receipt: Receipt) -> Result<()> {
        let printed_lines = receipt.printed_lines;
        self.has_ended = receipt.state().has_ended();
        (self.observer)(JobEvent::Receipt(Box::new(receipt)));
        if !self.options.reads_log {
            return Ok(());
        }
        // A new leader counts from 0.
        let from = if printed_lines < self.lines_seen { 0 } else { self.lines_seen };
        let log = self.client.logs(&self.job.job_id, from, printed_lines).await?;
        self.lines_seen = log.next;
        for line in log.lines {
            (self.observer)(JobEvent::Printed(line));
        }
        Ok(())
    }

    async fn cancel(&mut self) {
        let event = match self.client.cancel(&self.job.job_id).await {
            Ok(_) => JobEvent::Cancelling,
            Err(failure) => JobEvent::CancelRefused(failure),
        };
        (self.observer)(event);
    }
}
