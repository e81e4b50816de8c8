//! What each step does, and what one job's steps keep between them.

use std::{mem, sync::Arc, time::Duration};

use prost::Message;
use shardmill_common::{Failure, Result, ids::JobId, job::Job, plan::Plan, protocol::JobLog};
use shardmill_connectors::{
    Claims, EarlierRuns, JobRun, PartlyPublished, Published, Publisher, StagedOutput,
    by_task::continue_earlier_run,
};
use shardmill_proto::Receipt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    context::StepContext,
    pacing::{PublishLimiter, watch_lag},
    spooled,
};
use crate::core::{Step, StepOutcome, WrittenOutput};

/// Replicas are watched only for a refresh that takes longer. Its commit waits for them anyway.
const USUAL_REFRESH: Duration = Duration::from_secs(2);

pub struct StepRunner {
    id: JobId,
    context: StepContext,
    /// Cancelled when the job is to wait for nothing more.
    closing: CancellationToken,
    /// They keep other runs of the job waiting, from its recall on.
    claims: Claims,
    /// It has no outputs until the job is planned.
    publisher: Publisher,
    job: Arc<Job>,
    /// How many failed records are in their staging.
    staged_failures: u64,
}

impl StepRunner {
    pub fn new(id: JobId, context: StepContext, closing: CancellationToken) -> Self {
        Self {
            id,
            context,
            closing,
            claims: Claims::default(),
            publisher: Publisher::default(),
            job: Arc::default(),
            staged_failures: 0,
        }
    }

    pub async fn run(&mut self, step: Step) -> Result<StepOutcome> {
        match step {
            Step::Recall(job) => self.recall(&job).await,
            Step::Plan(job, saved) => self.plan(job, saved).await,
            Step::PlanRefresh(job) => self.plan_refresh(job).await,
            Step::Prepare => {
                let mut prepared = self.publisher.prepare().await?;
                prepared.truncate(self.job.final_stages().count());
                Ok(StepOutcome::Prepared(prepared))
            }
            Step::Lease => match self.publisher.lease().await? {
                Some(published) => published_earlier(&published),
                None => Ok(StepOutcome::Leased),
            },
            Step::Verify { mut documents, failed } => {
                documents.push(failed.documents);
                self.stage_failed(failed).await?;
                let are_ready = self.publisher.verify(&documents).await?;
                Ok(if are_ready { StepOutcome::Verified } else { StepOutcome::Surveyed })
            }
            Step::Publish { receipt, outputs } => self.publish(&receipt, outputs).await,
            Step::Close => Ok(self.close().await),
        }
    }

    /// Leaves whatever has not been closed to the next leader.
    pub async fn hand_over(self) {
        self.publisher.hand_over().await;
    }

    async fn recall(&mut self, job: &Job) -> Result<StepOutcome> {
        let run = self.job_run(job);
        match self.claims.recall(&self.context.connectors, job, &run).await? {
            EarlierRuns::PublishedNothing => Ok(StepOutcome::NotPublished),
            EarlierRuns::PublishedSome => Ok(StepOutcome::SomePublished),
            EarlierRuns::PublishedAll(published) => published_earlier(&published),
            EarlierRuns::PublishedPartly(partly) => Ok(partly_published(partly)),
        }
    }

    async fn plan(&mut self, job: Arc<Job>, saved: Option<Arc<Plan>>) -> Result<StepOutcome> {
        let connectors = self.context.connectors.clone();
        let run = self.job_run(&job);
        let earlier = self.claims.published().to_vec();
        let planned_job = job.clone();
        let planning = self.unless_closing(async move {
            let plan = match saved {
                Some(plan) => plan,
                None => {
                    let fresh = connectors.plan(&planned_job, &run.label()).await?;
                    Arc::new(continue_earlier_run(&connectors, &planned_job, &run, fresh).await?)
                }
            };
            let publisher =
                Publisher::open(&connectors, planned_job, &plan, &run, &earlier).await?;
            Ok::<_, Failure>((plan, publisher))
        });
        let (plan, publisher) = planning.await?;

        if job.has_results() || job.failed_output.is_some() {
            self.context.results.open(self.id)?;
        }
        tokio::spawn(watch_lag(self.context.clone(), self.id, job.clone(), self.closing.clone()));
        self.job = job;
        self.publisher = publisher;
        Ok(StepOutcome::Planned(plan))
    }

    async fn plan_refresh(&mut self, job: Arc<Job>) -> Result<StepOutcome> {
        let (connectors, label) = (self.context.connectors.clone(), job.label(self.id));
        let watching = watch_lag(self.context.clone(), self.id, job.clone(), self.closing.clone());
        let ended = timeout(USUAL_REFRESH, self.closing.clone().cancelled_owned());
        tokio::spawn(async {
            if ended.await.is_err() {
                watching.await;
            }
        });
        let plan = self.unless_closing(async move { connectors.plan_refresh(&job, &label).await });
        Ok(StepOutcome::Planned(Arc::new(plan.await?)))
    }

    /// Planning leaves nothing behind, so a cancelled job need not wait for its task.
    fn unless_closing<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        planning: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let planned = self.closing.clone().run_until_cancelled_owned(tokio::spawn(planning));
        async { planned.await.ok_or_else(Failure::stopped)?.map_err(Failure::internal)? }
    }

    /// It starts afresh each time, since other attempts may have been accepted since the last.
    async fn stage_failed(&mut self, failed: WrittenOutput) -> Result<()> {
        let Some(output) = &self.job.failed_output else { return Ok(()) };
        let staging = self.publisher.prepare_last().await?;
        let extents = self.context.results.delivered(self.id, &failed.attempts);
        self.staged_failures = failed.documents;
        spooled::stage_failed(
            &self.context.connectors,
            output,
            &self.job_run(&self.job),
            staging,
            extents,
        )
        .await
    }

    async fn publish(
        &mut self,
        receipt: &Receipt,
        outputs: Vec<WrittenOutput>,
    ) -> Result<StepOutcome> {
        let mut staged = Vec::new();
        let mut all_attempts = Vec::new();
        for WrittenOutput { attempts, documents } in outputs {
            staged.push(StagedOutput { parts: attempts.len(), documents });
            all_attempts.extend(attempts);
        }
        staged.push(StagedOutput { parts: 1, documents: self.staged_failures });
        if let Some(partly) = self.publisher.publish(&staged, receipt.encode_to_vec()).await? {
            return Ok(partly_published(partly));
        }
        if self.job.has_results() {
            let StepContext { connectors, results, logs, .. } = &self.context;
            let extents = results.delivered(self.id, &all_attempts);
            let label = self.job.label(self.id);
            let previewing = spooled::preview_changes(connectors, &self.job, &label, extents);
            let lines = previewing.await;
            if !lines.is_empty() {
                logs.append(self.id, JobLog { lines, ..JobLog::default() });
            }
            results.publish(self.id, all_attempts);
        }
        Ok(StepOutcome::Published {
            warnings: self.publisher.take_warnings(),
            writes: self.publisher.writes(),
        })
    }

    async fn close(&mut self) -> StepOutcome {
        self.context.results.discard_unpublished(self.id);
        let warnings = mem::take(&mut self.publisher).close().await;
        mem::take(&mut self.claims).release().await;
        StepOutcome::Closed { warnings }
    }

    fn job_run(&self, job: &Job) -> JobRun {
        let anonymous = JobRun {
            owner: job.options.owner.clone(),
            stop: self.closing.clone(),
            limiter: Arc::new(PublishLimiter { core: self.context.core.clone(), job: self.id }),
            ..JobRun::new(self.id)
        };
        match job.options.incremental {
            // No build is a repeat of another, so the stores must take each for a job of its own.
            Some(_) => JobRun { job: JobId::random(), ..anonymous },
            None => {
                JobRun { term: self.context.epoch, name: job.options.name.clone(), ..anonymous }
            }
        }
    }
}

fn published_earlier(published: &Published) -> Result<StepOutcome> {
    let receipt = Receipt::decode(published.receipt.as_slice())
        .map_err(|error| Failure::data(format!("a stored receipt is corrupt: {error}")))?;
    Ok(StepOutcome::PublishedEarlier(Box::new(receipt)))
}

fn partly_published(PartlyPublished { documents, failure }: PartlyPublished) -> StepOutcome {
    StepOutcome::PartlyPublished { documents, failure }
}
