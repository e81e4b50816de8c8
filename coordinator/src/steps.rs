//! Runs a job's steps against its input and target, one at a time.
//!
//! A step is never abandoned half-way: the driver's futures must not be dropped, and cleaning up
//! must come after whatever it cleans up.

use std::{sync::Arc, time::Duration};

use prost::Message;
use shardmill_common::{Failure, Result, ids::JobId, job::Job, plan::Plan};
use shardmill_connectors::{
    Connectors,
    mongo::{self, Author, Brake, Claim, LagWatch, Partial, Published, Recalled},
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    core::{Event, Step, StepOutcome},
    driver::Driver,
    store,
    target::{self, Target},
};

pub struct Steps {
    /// The core has at most one step of each kind outstanding, which bounds this queue.
    queue: mpsc::UnboundedSender<Step>,
    closing: CancellationToken,
}

impl Steps {
    pub fn start(id: JobId, driver: Driver) -> Self {
        let (queue, mut steps) = mpsc::unbounded_channel();
        let closing = driver.retired.child_token();
        let mut runner = Runner { id, driver, closing: closing.clone(), job: None, claim: None, target: None };
        tokio::spawn(async move {
            while let Some(step) = steps.recv().await.filter(|_| !runner.driver.retired.is_cancelled()) {
                let outcome = runner.run(step).await.unwrap_or_else(StepOutcome::Failed);
                runner.driver.dispatch(Event::StepEnded(id, outcome));
            }
            if let Some(target) = runner.target {
                target.leave().await;
            }
        });
        Self { queue, closing }
    }

    pub fn push(&self, step: Step) {
        if matches!(step, Step::Close) {
            self.closing.cancel();
        }
        self.queue.send(step).ok();
    }
}

/// Plans the input, unless it has been, and checks the target. It writes nothing.
pub async fn plan(
    connectors: &Connectors,
    author: Author,
    job: &Job,
    saved: Option<Arc<Plan>>,
) -> Result<(Arc<Plan>, Option<Target>)> {
    mongo::again_if_cut(|| async {
        let plan = match &saved {
            Some(plan) => plan.clone(),
            None => Arc::new(connectors.plan(job).await?),
        };
        let target = Target::open(connectors, job, &plan, author.clone()).await?;
        Ok((plan, target))
    })
    .await
}

struct Runner {
    id: JobId,
    driver: Driver,
    closing: CancellationToken,
    /// From the first step on.
    job: Option<Arc<Job>>,
    /// Keeps other runs of the job waiting, from its recall on.
    claim: Option<Claim>,
    /// `None` if the results go to the client.
    target: Option<Target>,
}

impl Runner {
    fn brake(&self) -> Brake {
        let (driver, id) = (self.driver.clone(), self.id);
        Brake(Some(Arc::new(move |wanted| match driver.admit(id, true, wanted) {
            Some(admission) => (admission.documents, Duration::from_micros(admission.wait_microseconds)),
            // This term has ended, and the next leader is waiting for the lease.
            None => (wanted, Duration::ZERO),
        })))
    }

    async fn run(&mut self, step: Step) -> Result<StepOutcome> {
        if let Step::Recall(job) | Step::Plan(job, _) = &step {
            self.job = Some(job.clone());
        }
        let job = self.job.clone().ok_or_else(|| Failure::internal("a job began with the wrong step"))?;
        let (results, term) = (&self.driver.results, self.driver.store.as_ref().map_or(0, |(_, epoch)| *epoch));
        let author =
            Author { job: self.id, term, name: job.name.clone(), stop: self.closing.clone(), brake: self.brake() };
        let connectors = self.driver.connectors.for_job(&job.label(self.id));
        let no_target = || Failure::internal("a job with no target asked for one");
        Ok(match (step, &mut self.target) {
            (Step::Recall(_), _) => {
                let output = job.output.as_ref().ok_or_else(no_target)?;
                match target::recall(&connectors, output, author, &mut self.claim).await? {
                    Recalled::Nothing => StepOutcome::NotPublished,
                    Recalled::Published(published) => published_earlier(&job, &published)?,
                    Recalled::Partial(Partial { documents, failure }) => {
                        StepOutcome::PartlyPublished { documents, failure }
                    }
                }
            }
            (Step::Plan(job, saved), _) => {
                // Planning leaves nothing behind, so a cancelled job need not wait for it.
                let watch =
                    watch_lag(self.driver.clone(), connectors.clone(), self.id, job.clone(), self.closing.clone());
                let planning = tokio::spawn(async move { plan(&connectors, author, &job, saved).await });
                let planned = self.closing.run_until_cancelled(planning).await.ok_or_else(Failure::stopped)?;
                let (plan, target) = planned.map_err(Failure::internal)??;
                if target.is_none() {
                    results.expect(self.id)?;
                }
                tokio::spawn(watch);
                self.target = target;
                StepOutcome::Planned(plan)
            }
            (Step::Prepare, Some(target)) => StepOutcome::Prepared(target.prepare().await?),
            (Step::Lease, Some(target)) => match target.lease().await? {
                Some(published) => published_earlier(&job, &published)?,
                None => StepOutcome::Leased,
            },
            (Step::Prepare | Step::Lease, None) => return Err(no_target()),
            (Step::Verify { documents }, Some(target)) => {
                target.verify(documents).await.map(|()| StepOutcome::Verified)?
            }
            (Step::Verify { .. }, None) => StepOutcome::Verified,
            (Step::Publish { receipt, copies }, Some(target)) => {
                let record =
                    Published { fingerprint: job.fingerprint(), receipt: store::binary(receipt.encode_to_vec()) };
                match target.publish(copies.len(), record).await? {
                    None => StepOutcome::Published { warnings: target.take_warnings() },
                    Some(Partial { documents, failure }) => StepOutcome::PartlyPublished { documents, failure },
                }
            }
            (Step::Publish { copies, .. }, None) => {
                results.publish(self.id, copies);
                StepOutcome::Published { warnings: Vec::new() }
            }
            (Step::Close, target) => {
                results.discard_unpublished(self.id);
                let warnings = match target.take() {
                    Some(target) => target.close().await,
                    None => Vec::new(),
                };
                if let Some(claim) = self.claim.take() {
                    claim.release().await;
                }
                StepOutcome::Closed { warnings }
            }
        })
    }
}

/// Tells the core whenever a secondary of the target's deployment starts or stops lagging.
async fn watch_lag(
    driver: Driver,
    connectors: Connectors,
    id: JobId,
    job: Arc<Job>,
    closing: CancellationToken,
) -> Option<()> {
    const LOOK_EVERY: Duration = Duration::from_millis(500);
    let (max_lag, uri) = (job.max_lag?, job.target()?.uri.clone());
    let watch = LagWatch::open(connectors.clients, uri).await?;
    let (mut suspect, mut reported) = (None, None);
    loop {
        let behind = watch.worst().await.filter(|(lag, _)| *lag > max_lag).map(|(_, member)| member);
        // After a quiet spell, the first write makes every secondary look late for a moment.
        let lagging = behind.clone().filter(|_| suspect.is_some());
        suspect = behind;
        if lagging != reported {
            driver.dispatch(Event::Lag(id, lagging.clone()));
            reported = lagging;
        }
        closing.run_until_cancelled(tokio::time::sleep(LOOK_EVERY)).await?;
    }
}

fn published_earlier(job: &Job, published: &Published) -> Result<StepOutcome> {
    job.check_repeats(&published.fingerprint)?;
    Ok(StepOutcome::PublishedEarlier(Box::new(store::decode_receipt(&published.receipt)?)))
}
