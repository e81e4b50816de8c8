//! Whether this coordinator leads.
//!
//! Each term has a driver of its own, which starts from what the store holds and takes nothing over
//! from an earlier term. Without a store there is one term, which lasts as long as the process.

use std::time::Duration;

use shardmill_common::{Failure, FailureKind, Result};
use shardmill_connectors::Connectors;
use shardmill_rpc::STANDING_BY;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic::Status;
use tracing::{info, warn};

use crate::{
    driver::Driver,
    registries::Registries,
    store::{JobStore, LeaderElection, LeaderLease, LoadedJobs},
};

const CAMPAIGN_EVERY: Duration = Duration::from_millis(500);
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// A leader that cannot reach its store sends its workers to look for one that can. This outlasts
/// an election in the store's own replica set.
const ISOLATION_LIMIT: Duration = Duration::from_secs(30);

/// The driver of the current term, or none while standing by. Clones share it.
#[derive(Clone, Default)]
pub struct Leadership(watch::Sender<Option<Driver>>);

impl Leadership {
    /// The error tells a caller to try another coordinator.
    pub fn driver(&self) -> Result<Driver, Status> {
        match &*self.0.borrow() {
            Some(driver) if !driver.retired.is_cancelled() => Ok(driver.clone()),
            _ => Err(Status::unavailable(STANDING_BY)),
        }
    }

    pub fn is_leading(&self) -> bool {
        self.driver().is_ok()
    }

    /// Changes whenever a term begins or ends.
    pub fn terms(&self) -> watch::Receiver<Option<Driver>> {
        self.0.subscribe()
    }

    pub fn lead_without_store(&self, connectors: Connectors) {
        self.0.send_replace(Some(Driver::start(connectors, None, LoadedJobs::default())));
    }

    pub fn end_term(&self) {
        if let Some(driver) = self.0.send_replace(None) {
            driver.retire();
        }
    }

    /// Leads whenever the lease is free. It ends only if the store can never be used.
    pub async fn campaign(self, election: LeaderElection, registries: Registries) -> Failure {
        let mut last_logged = String::new();
        loop {
            match self.lead_if_free(&election, &registries).await {
                Ok(status) if status == last_logged => {}
                Ok(status) => {
                    info!("{status}");
                    last_logged = status.into();
                }
                Err(failure) if !is_transient(&failure) => return failure.during("--state"),
                Err(failure) if failure.message == last_logged => {}
                Err(failure) => {
                    warn!(%failure, "cannot use the state store; trying until it answers");
                    last_logged = failure.message;
                }
            }
            sleep(CAMPAIGN_EVERY).await;
        }
    }

    /// Returns when this coordinator does not lead, with words for the log.
    async fn lead_if_free(
        &self,
        election: &LeaderElection,
        registries: &Registries,
    ) -> Result<&'static str> {
        let Some(lease) = election.try_to_lead().await? else { return Ok("standing by") };
        let outcome = tokio::select! {
            outcome = self.lead(JobStore::new(lease.clone()), registries) => outcome,
            () = keep(lease) => Ok(()),
        };
        self.end_term();
        outcome?;
        Ok("no longer leading")
    }

    async fn lead(&self, store: JobStore, registries: &Registries) -> Result<()> {
        let jobs = store.load(registries).await?;
        info!(epoch = store.epoch(), unfinished_jobs = jobs.unfinished.len(), "leading");
        let driver = Driver::start(registries.connectors.clone(), Some(store), jobs);
        self.0.send_replace(Some(driver.clone()));
        driver.retired.cancelled().await;
        Ok(())
    }
}

fn is_transient(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::Unavailable | FailureKind::Unreachable)
}

/// Renews the lease until it is lost, or cannot be shown to be held.
async fn keep(lease: LeaderLease) {
    loop {
        sleep(RENEW_EVERY).await;
        // On a task of its own, since the timeout must not drop a command half-way.
        let lease = lease.clone();
        let renewal = tokio::spawn(async move { lease.renew().await });
        let is_held = matches!(timeout(ISOLATION_LIMIT, renewal).await, Ok(Ok(Ok(true))));
        if !is_held {
            return;
        }
    }
}
