//! Runs a job's steps against its input and target, one at a time.
//!
//! A step is never abandoned half-way: the driver's futures must not be dropped, and cleaning up
//! must come after whatever it cleans up.

use shardmill_common::{Failure, Result, ids::JobId, job::Job, plan::Plan};
use shardmill_connectors::{Connectors, mongo::Target};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    core::{Event, Step, StepOutcome},
    driver::Driver,
};

pub struct Steps {
    /// The core has at most one step of each kind outstanding, which bounds this queue.
    queue: mpsc::UnboundedSender<Step>,
    closing: CancellationToken,
}

impl Steps {
    pub fn start(job: JobId, driver: Driver) -> Self {
        let (queue, mut steps) = mpsc::unbounded_channel();
        let closing = CancellationToken::new();
        let mut runner = Runner { job, driver, closing: closing.clone(), target: None };
        tokio::spawn(async move {
            while let Some(step) = steps.recv().await {
                let outcome = runner.run(step).await.unwrap_or_else(StepOutcome::Failed);
                runner.driver.dispatch(Event::StepEnded(job, outcome));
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

/// Plans the input and checks the target. It writes nothing.
pub async fn plan(connectors: &Connectors, id: JobId, job: &Job) -> Result<(Plan, Option<Target>)> {
    let plan = connectors.plan(job).await?;
    let target = match &job.output {
        Some(output) => Some(Target::open(&connectors.clients, output, id, &plan.source).await?),
        None => None,
    };
    Ok((plan, target))
}

struct Runner {
    job: JobId,
    driver: Driver,
    closing: CancellationToken,
    /// `None` if the results go to the client.
    target: Option<Target>,
}

impl Runner {
    async fn run(&mut self, step: Step) -> Result<StepOutcome> {
        let results = &self.driver.results;
        Ok(match (step, &mut self.target) {
            (Step::Plan(job), _) => {
                let (connectors, id) = (self.driver.connectors.clone(), self.job);
                // Planning leaves nothing behind, so a cancelled job need not wait for it.
                let planning = tokio::spawn(async move { plan(&connectors, id, &job).await });
                let planned = self.closing.run_until_cancelled(planning).await.ok_or_else(Failure::stopped)?;
                let (plan, target) = planned.map_err(Failure::internal)??;
                if target.is_none() {
                    results.expect(self.job)?;
                }
                self.target = target;
                StepOutcome::Planned(Box::new(plan))
            }
            (Step::Prepare, Some(target)) => StepOutcome::Prepared(target.prepare().await?),
            (Step::Lease, Some(target)) => target.lease(&self.closing).await.map(|()| StepOutcome::Leased)?,
            (Step::Prepare | Step::Lease, None) => return Err(Failure::internal("a job with no target asked for one")),
            (Step::Verify { documents }, Some(target)) => {
                target.verify(documents).await.map(|()| StepOutcome::Verified)?
            }
            (Step::Verify { .. }, None) => StepOutcome::Verified,
            (Step::Publish { documents, .. }, Some(target)) => match target.publish().await? {
                None => StepOutcome::Published { documents },
                Some(partial) => {
                    StepOutcome::PartlyPublished { documents: partial.documents, failure: partial.failure }
                }
            },
            (Step::Publish { documents, copies }, None) => {
                results.publish(self.job, copies);
                StepOutcome::Published { documents }
            }
            (Step::Close, target) => {
                results.discard_unpublished(self.job);
                let warnings = match target.take() {
                    Some(target) => target.close().await,
                    None => Vec::new(),
                };
                StepOutcome::Closed { warnings }
            }
        })
    }
}
