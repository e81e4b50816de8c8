//! Keeps other runs of a job waiting while one is alive.
//!
//! That only saves them work. The entry's decision is what lets one run alone publish.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use shardmill_common::{Failure, Result};
use shardmill_connectors::{Claim, Recalled};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    journal::{EntryState, JournalEntry},
    publish::TablePublication,
};

const LIFE: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(4);
const POLL_EVERY: Duration = Duration::from_millis(500);

pub struct EntryClaim {
    publication: TablePublication,
    holder: String,
    renewal: DropGuard,
}

impl EntryClaim {
    pub async fn take(publication: TablePublication) -> Result<Self> {
        let TablePublication { entry, run, output, .. } = &publication;
        let holder = format!("{} {}", run.job, run.term);
        let started = Instant::now();
        loop {
            let current = entry.holder().await?;
            // An earlier coordinator of this very job has handed it on, or is gone.
            let is_free = current.as_ref().is_none_or(|it| it.starts_with(&run.job.to_string()));
            if is_free && entry.pass_claim(current.as_deref(), Some(&holder), LIFE).await? {
                break;
            }
            if output.claim_wait.is_some_and(|wait| started.elapsed() > wait) {
                return Err(Failure::unavailable(format!(
                    "another run of {} is writing {}",
                    run.id(),
                    output.place.table
                ))
                .advise("wait for it, or raise shardmill.lease.wait"));
            }
            run.stop.run_until_cancelled(sleep(POLL_EVERY)).await.ok_or_else(Failure::stopped)?;
        }
        let released = CancellationToken::new();
        tokio::spawn(
            released.clone().run_until_cancelled_owned(renew(entry.clone(), holder.clone())),
        );
        Ok(Self { publication, holder, renewal: released.drop_guard() })
    }
}

async fn renew(entry: JournalEntry, holder: String) {
    loop {
        sleep(RENEW_EVERY).await;
        if entry.pass_claim(Some(&holder), Some(&holder), LIFE).await == Ok(false) {
            return;
        }
    }
}

#[async_trait]
impl Claim for EntryClaim {
    async fn recall(&mut self) -> Result<Recalled> {
        Ok(match self.publication.entry.state().await? {
            EntryState::Undecided => Recalled::Nothing,
            EntryState::Published(record) => Recalled::Published(record),
            EntryState::Publishing(decision) => match self.publication.finish(&decision).await {
                Ok(()) => Recalled::Published(decision.record),
                Err(partly) => Recalled::Partly(partly),
            },
        })
    }

    async fn release(self: Box<Self>) {
        let TablePublication { entry, run, .. } = &self.publication;
        drop(self.renewal);
        if entry.pass_claim(Some(&self.holder), None, LIFE).await.is_ok() && run.name.is_none() {
            entry.forget(false).await.ok();
        }
    }
}
