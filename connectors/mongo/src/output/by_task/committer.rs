//! The coordinator's side of committing by task. It writes no results.

use std::mem;

use async_trait::async_trait;
use bson::oid::ObjectId;
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result, Spec,
    job::{Job, Mode, cannot_commit_by_task},
    plan::{Plan, Routes},
};
use shardmill_connectors::{
    Committer, JobRun, PartlyPublished, Published, StagedOutput, by_task::BegunPlan,
};

use crate::{
    clients::Clients,
    connection::Deployment,
    error::retrying,
    output::{
        indexes,
        journal::{
            claim::JobClaim,
            lease::TargetLease,
            plan::{self, JobEntry},
            v3::JournalPlanV3,
        },
        preflight::CheckedTarget,
        publish,
        rules::WriteRules,
        settings::MongoOutput,
        target::Target,
    },
};

/// What each task is told.
#[derive(Serialize, Deserialize)]
pub struct PreparedPlan {
    pub plan: ObjectId,
    pub rules: WriteRules,
}

pub struct ByTaskCommitter {
    target: Target,
    routes: Routes,
    plan: BegunPlan,
    /// What the journal knows the plan by, from `prepare` until the job has ended.
    stored: Option<ObjectId>,
    is_finished: bool,
    warnings: Vec<String>,
}

impl ByTaskCommitter {
    pub async fn open(
        clients: &Clients,
        output: &MongoOutput,
        run: &JobRun,
        job: &Job,
        plan: &Plan,
    ) -> Result<Self> {
        let CheckedTarget { target, routes, is_an_input, .. } =
            CheckedTarget::open(clients, output, run, plan).await?;
        let obstacle = match is_an_input {
            _ if target.deployment == Deployment::Standalone => {
                Some("is on a standalone, which has no transactions")
            }
            true if job.inputs.len() > 1 => Some("is an input, and so must be the only one"),
            true if output.mode == Mode::Insert => {
                Some("is the input, and the job could meet what it inserts")
            }
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            return Err(cannot_commit_by_task(format_args!("{} {obstacle}", target.namespace())));
        }
        let plan = BegunPlan::of(job, plan);
        Ok(Self { target, routes, plan, stored: None, is_finished: false, warnings: Vec::new() })
    }

    /// Creates the target and its new indexes, and then stores the plan.
    async fn begin(&mut self) -> Result<PreparedPlan> {
        let target = &self.target;
        let claim = JobClaim::take(target).await?;
        if claim.published().await?.is_some() {
            return Err(plan::removed());
        }
        if TargetLease::has_decision(target).await? {
            let (mut lease, unfinished) = TargetLease::take(target).await?;
            let finished = publish::finish_interrupted(target, &mut lease, unfinished).await;
            lease.release().await;
            self.warnings.extend(finished?);
        }
        let (connection, name) = (&target.connection, target.collection());
        if retrying(|| target.read_definition()).await?.is_none() {
            retrying(|| publish::create_if_missing(connection, name)).await?;
        }
        let definition =
            retrying(|| target.read_definition()).await?.ok_or_else(|| replaced(target))?;
        let new_indexes = definition.lacking(&target.output.indexes);
        retrying(|| indexes::build(connection, name, &new_indexes)).await?;

        let rules = WriteRules::new(&target.output, Some(&definition));
        let plan = plan::store(target, claim, &self.plan, rules.target_uuid.clone()).await?;
        Ok(PreparedPlan { plan, rules })
    }

    async fn go_on(&self, stored: &JournalPlanV3) -> Result<PreparedPlan> {
        let target = &self.target;
        let begun = plan::load(&target.connection, stored).await?;
        let specs = |plan: &BegunPlan| Vec::from_iter(plan.splits.iter().map(|it| it.spec.clone()));
        if specs(&begun) != specs(&self.plan) {
            return Err(Failure::refused("another run of this job began meanwhile; run it again"));
        }
        let definition = retrying(|| target.read_definition()).await?;
        let rules = WriteRules::new(&target.output, definition.as_ref());
        if rules.target_uuid != stored.target_uuid {
            return Err(replaced(target));
        }
        Ok(PreparedPlan { plan: stored.plan, rules })
    }

    fn stored(&self) -> Result<ObjectId> {
        self.stored.ok_or_else(|| Failure::internal("the plan was never stored"))
    }
}

#[async_trait]
impl Committer for ByTaskCommitter {
    fn name(&self) -> String {
        self.target.namespace()
    }

    fn describe(&self) -> String {
        let MongoOutput { uri, mode, .. } = &self.target.output;
        format!("{uri} ({}): each task writes as it goes, with no staging", mode.word())
    }

    fn take_warnings(&mut self) -> Vec<String> {
        mem::take(&mut self.warnings)
    }

    fn routes(&self) -> Routes {
        self.routes.clone()
    }

    async fn prepare(&mut self) -> Result<Spec> {
        let prepared = match plan::read(&self.target).await? {
            JobEntry::Begun(stored) => self.go_on(&stored).await?,
            JobEntry::Published(_) | JobEntry::Other => self.begin().await?,
        };
        self.stored = Some(prepared.plan);
        Ok(Spec::new(&prepared)?)
    }

    /// Transactions keep it and other jobs apart, so it takes none.
    async fn lease(&mut self) -> Result<Option<Published>> {
        match plan::read(&self.target).await? {
            JobEntry::Published(record) => Ok(Some(record)),
            JobEntry::Begun(_) | JobEntry::Other => Ok(None),
        }
    }

    async fn verify(&mut self, _documents: u64) -> Result<()> {
        let stored = self.stored()?;
        let finished = retrying(|| plan::finished_splits(&self.target.connection, stored)).await?;
        if finished < self.plan.splits.len() as u64 {
            return Err(plan::removed());
        }
        Ok(())
    }

    async fn publish(
        &mut self,
        _: StagedOutput,
        record: &Published,
    ) -> Result<Option<PartlyPublished>> {
        plan::finish(&self.target, self.stored()?, record).await?;
        self.is_finished = true;
        Ok(None)
    }

    async fn close(mut self: Box<Self>) -> Vec<String> {
        let target = &self.target;
        let Some(stored) = self.stored else { return self.warnings };
        if self.is_finished {
            if target.run.name.is_none() {
                plan::forget_record(target).await.ok();
            }
            return self.warnings;
        }
        let splits = self.plan.splits.len() as u64;
        let is_gone =
            retrying(|| plan::discard_if_unused(target, stored, splits)).await.unwrap_or(false);
        if !is_gone && matches!(plan::read(target).await, Ok(JobEntry::Begun(_)) | Err(_)) {
            self.warnings.push(format!(
                "what the job has written stays; to go on from there, run it again with --id {}, \
                 unless its input has been replaced or a file of it edited, which needs a new id",
                target.run.id()
            ));
        }
        self.warnings
    }

    async fn hand_over(self: Box<Self>) {}
}

fn replaced(target: &Target) -> Failure {
    Failure::data(format!("{} was dropped or replaced after the job began", target.namespace()))
        .advise("to start afresh, give the job another id")
}
