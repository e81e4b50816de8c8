//! Runs a job's steps against its input and target, one at a time.
//!
//! A step is never abandoned half-way: the driver's futures must not be dropped, and cleaning up
//! must come after whatever it cleans up.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use prost::Message;
use shardmill_common::{Failure, Result, ids::JobId, job::Job, plan::Plan, uri::MongoUri};
use shardmill_connectors::{
    Connectors,
    mongo::{self, Author, Brake, Claim, LagWatch, Partial, Published},
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    core::{Event, Step, StepOutcome},
    driver::Driver,
    store,
    targets::{self, Targets},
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
        let mut runner = Runner {
            id,
            driver,
            closing: closing.clone(),
            job: None,
            claims: Vec::new(),
            earlier: Vec::new(),
            targets: Targets::default(),
        };
        tokio::spawn(async move {
            while let Some(step) =
                steps.recv().await.filter(|_| !runner.driver.retired.is_cancelled())
            {
                let outcome = runner.run(step).await.unwrap_or_else(StepOutcome::Failed);
                runner.driver.dispatch(Event::StepEnded(id, outcome));
            }
            runner.targets.leave().await;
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

/// Plans the input, unless it has been, and checks the outputs that no `earlier` run has published. It writes nothing.
pub async fn plan(
    connectors: &Connectors,
    author: &Author,
    job: &Job,
    saved: Option<Arc<Plan>>,
    earlier: &[Option<Published>],
) -> Result<(Arc<Plan>, Targets)> {
    let plan = match saved {
        Some(plan) => plan,
        None => Arc::new(mongo::again_if_cut(|| connectors.plan(job)).await?),
    };
    let targets =
        mongo::again_if_cut(|| Targets::open(connectors, job, &plan, author, earlier)).await?;
    Ok((plan, targets))
}

struct Runner {
    id: JobId,
    driver: Driver,
    closing: CancellationToken,
    /// From the first step on.
    job: Option<Arc<Job>>,
    /// Keep other runs of the job waiting, from its recall on.
    claims: Vec<Claim>,
    /// What those runs have published of each output.
    earlier: Vec<Option<Published>>,
    targets: Targets,
}

impl Runner {
    fn brake(&self) -> Brake {
        let (driver, id) = (self.driver.clone(), self.id);
        Brake(Some(Arc::new(move |wanted| match driver.admit(id, true, wanted) {
            Some(admission) => {
                (admission.documents, Duration::from_micros(admission.wait_microseconds))
            }
            // This term has ended, and the next leader is waiting for the lease.
            None => (wanted, Duration::ZERO),
        })))
    }

    async fn run(&mut self, step: Step) -> Result<StepOutcome> {
        if let Step::Recall(job) | Step::Plan(job, _) = &step {
            self.job = Some(job.clone());
        }
        let job =
            self.job.clone().ok_or_else(|| Failure::internal("a job began with the wrong step"))?;
        let (results, term) =
            (&self.driver.results, self.driver.store.as_ref().map_or(0, |(_, epoch)| *epoch));
        let author = Author {
            job: self.id,
            term,
            name: job.name.clone(),
            output: 0,
            stop: self.closing.clone(),
            brake: self.brake(),
        };
        let connectors = self.driver.connectors.for_job(&job.label(self.id));
        Ok(match step {
            Step::Recall(_) => match targets::recall(&connectors, &job, &author, &mut self.claims)
                .await?
            {
                Err(Partial { documents, failure }) => {
                    StepOutcome::PartlyPublished { documents, failure }
                }
                Ok(earlier) => {
                    self.earlier = earlier;
                    match self.earlier.iter().flatten().collect::<Vec<_>>()[..] {
                        [] => StepOutcome::NotPublished,
                        ref some if some.len() < self.earlier.len() => StepOutcome::SomePublished,
                        [first, ..] => published_earlier(&job, first)?,
                    }
                }
            },
            Step::Plan(job, saved) => {
                // Planning leaves nothing behind, so a cancelled job need not wait for it.
                let (earlier, own, planned) =
                    (self.earlier.clone(), connectors.clone(), job.clone());
                let planning =
                    tokio::spawn(
                        async move { plan(&own, &author, &planned, saved, &earlier).await },
                    );
                let planned = self
                    .closing
                    .run_until_cancelled(planning)
                    .await
                    .ok_or_else(Failure::stopped)?;
                let (plan, targets) = planned.map_err(Failure::internal)??;
                if job.has_results() {
                    results.expect(self.id)?;
                }
                tokio::spawn(watch_lag(
                    self.driver.clone(),
                    connectors,
                    self.id,
                    job,
                    self.closing.clone(),
                ));
                self.targets = targets;
                StepOutcome::Planned(plan)
            }
            Step::Prepare => StepOutcome::Prepared(self.targets.prepare().await?),
            Step::Lease => match self.targets.lease().await? {
                Some(published) => published_earlier(&job, &published)?,
                None => StepOutcome::Leased,
            },
            Step::Verify { documents } => {
                self.targets.verify(&documents).await.map(|()| StepOutcome::Verified)?
            }
            Step::Publish { receipt, staged } => {
                let record = Published {
                    fingerprint: job.fingerprint(),
                    receipt: store::binary(receipt.encode_to_vec()),
                };
                let sizes: Vec<_> =
                    staged.iter().map(|(copies, documents)| (copies.len(), *documents)).collect();
                match self.targets.publish(&sizes, &record).await? {
                    Some(Partial { documents, failure }) => {
                        StepOutcome::PartlyPublished { documents, failure }
                    }
                    None => {
                        results.publish(
                            self.id,
                            staged.into_iter().flat_map(|(copies, _)| copies).collect(),
                        );
                        StepOutcome::Published { warnings: self.targets.take_warnings() }
                    }
                }
            }
            Step::Close => {
                results.discard_unpublished(self.id);
                let warnings = std::mem::take(&mut self.targets).close().await;
                for claim in std::mem::take(&mut self.claims) {
                    claim.release().await;
                }
                StepOutcome::Closed { warnings }
            }
        })
    }
}

/// Tells the core whenever a secondary of a target's deployment starts or stops lagging.
async fn watch_lag(
    driver: Driver,
    connectors: Connectors,
    id: JobId,
    job: Arc<Job>,
    closing: CancellationToken,
) -> Option<()> {
    const LOOK_EVERY: Duration = Duration::from_millis(500);
    let (max_lag, mut uris) = (job.max_lag?, Vec::<&MongoUri>::new());
    for target in job.lasts().filter_map(Job::target) {
        uris.extend(
            uris.iter().all(|uri| uri.hosts() != target.uri.hosts()).then_some(&target.uri),
        );
    }
    let opening =
        uris.into_iter().map(|uri| LagWatch::open(connectors.clients.clone(), uri.clone()));
    let watches: Vec<_> = join_all(opening).await.into_iter().flatten().collect();
    watches.first()?;
    let (mut suspect, mut reported) = (None, None);
    loop {
        let worst = join_all(watches.iter().map(LagWatch::worst)).await.into_iter().flatten().max();
        let behind = worst.filter(|(lag, _)| *lag > max_lag).map(|(_, member)| member);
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
