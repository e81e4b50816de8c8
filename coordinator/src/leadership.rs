//! Whether this coordinator leads. Each term has a driver of its own, which starts from what the store holds.

use std::time::Duration;

use shardmill_common::{Failure, FailureKind, Result, rpc::STANDING_BY};
use shardmill_connectors::Connectors;
use tokio::{sync::watch, time::sleep};
use tonic::Status;
use tracing::{info, warn};

use crate::{driver::Driver, store::Store};

const CAMPAIGN_EVERY: Duration = Duration::from_millis(500);
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// A leader that cannot reach its store sends its workers to look for one that can. This outlasts an election.
const ISOLATION_LIMIT: Duration = Duration::from_secs(30);

/// The driver of the current term, or none while standing by.
#[derive(Clone, Default)]
pub struct Leadership(pub watch::Sender<Option<Driver>>);

impl Leadership {
    pub fn driver(&self) -> Result<Driver, Status> {
        self.0
            .borrow()
            .clone()
            .filter(|driver| !driver.retired.is_cancelled())
            .ok_or_else(|| Status::unavailable(STANDING_BY))
    }

    /// Leads whenever the lease is free. It ends only if the store can never be used.
    pub async fn campaign(self, store: Store, connectors: Connectors) -> Failure {
        let mut status = String::new();
        loop {
            let news = match store.try_to_lead().await {
                Ok(Some(epoch)) => {
                    self.lead(&store, epoch, &connectors).await.map(|()| "no longer leading")
                }
                Ok(None) => Ok("standing by"),
                Err(failure) => Err(failure),
            };
            match news {
                Ok(news) if news != status => {
                    info!("{news}");
                    status = news.into();
                }
                Err(failure)
                    if !matches!(
                        failure.kind,
                        FailureKind::Unavailable | FailureKind::Unreachable
                    ) =>
                {
                    return failure.during("--state");
                }
                Err(failure) if failure.message != status => {
                    warn!(%failure, "cannot use the state store; trying until it answers");
                    status = failure.message;
                }
                _ => {}
            }
            sleep(CAMPAIGN_EVERY).await;
        }
    }

    async fn lead(&self, store: &Store, epoch: u32, connectors: &Connectors) -> Result<()> {
        let term = async {
            let (running, history) = store.load(epoch).await?;
            info!(epoch, unfinished_jobs = running.len(), "leading");
            let driver = Driver::start(
                connectors.clone(),
                Some((store.clone(), epoch)),
                running,
                history,
                false,
            );
            self.0.send_replace(Some(driver.clone()));
            driver.retired.cancelled().await;
            Ok(())
        };
        let ended = tokio::select! {
            ended = term => ended,
            () = keep_lease(store, epoch) => Ok(()),
        };
        self.0.send_replace(None).inspect(Driver::retire);
        ended
    }
}

async fn keep_lease(store: &Store, epoch: u32) {
    loop {
        sleep(RENEW_EVERY).await;
        let store = store.clone();
        let renewing = tokio::spawn(async move { store.renew(epoch).await });
        if !matches!(tokio::time::timeout(ISOLATION_LIMIT, renewing).await, Ok(Ok(Ok(true)))) {
            return;
        }
    }
}
