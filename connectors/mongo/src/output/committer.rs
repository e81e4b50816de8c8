//! The coordinator's side of writing a collection, from planning to publishing.

use std::mem;

use async_trait::async_trait;
use bson::Document;
use shardmill_common::{
    Failure, Result, Spec,
    job::Mode,
    plan::{Plan, Routes},
    protocol::WriteCounts,
};
use shardmill_connectors::{Committer, JobRun, PartlyPublished, Published, StagedOutput};

use super::{
    checks,
    decision::PublishDecision,
    definition::{TargetDefinition, TargetSharding},
    indexes,
    journal::{
        claim::{self, JobClaim},
        lease::TargetLease,
    },
    leftovers,
    preflight::CheckedTarget,
    publish, replacement,
    settings::MongoOutput,
    staging::{self, StagingCollection},
    target::Target,
};
use crate::{clients::Clients, error::retrying};

pub struct MongoCommitter {
    target: Target,
    routes: Routes,
    /// `None` while the target does not exist.
    definition: Option<TargetDefinition>,
    /// For a target that mode `reduce` creates, so that the next job finds its keys as this one
    /// groups them.
    new_collation: Option<Document>,
    warnings: Vec<String>,

    // Set by `prepare`.
    claim: Option<JobClaim>,
    staging: Option<StagingCollection>,
    /// Other jobs had staging then. They may have been dead, with claims that had yet to run out.
    has_neighbours: bool,

    // Set by `lease`, `verify` and `publish`, in turn.
    lease: Option<TargetLease>,
    decision: Option<PublishDecision>,
    /// The journal may hold this job's decision, so its staging must stay.
    is_decided: bool,
    writes: Option<WriteCounts>,
}

impl MongoCommitter {
    pub async fn open(
        clients: &Clients,
        output: &MongoOutput,
        run: &JobRun,
        plan: &Plan,
    ) -> Result<Self> {
        let CheckedTarget { target, definition, routes, is_an_input } =
            CheckedTarget::open(clients, output, run, plan).await?;
        let key_collation = plan.context.collation.as_ref();

        let mut warnings = Vec::new();
        if let Some(TargetDefinition { sharding: TargetSharding::Hidden, .. }) = definition {
            warnings.push(format!(
                "results are not checked against the shard key of {}, which the login may not \
                 read; grant it {{role: \"read\", db: \"config\"}}",
                target.namespace()
            ));
        }
        if is_an_input && output.mode != Mode::Insert {
            warnings.push(format!(
                "{} is both read and written, so the job can overwrite what others write to it \
                 meanwhile; a map-only job avoids that with shardmill.output.commit=task",
                target.namespace()
            ));
        }
        if let (Some(definition), Mode::Replace) = (&definition, output.mode) {
            warnings.extend(replacement::losses(&target, definition).await);
        }
        let is_created_by_reduce =
            definition.is_none() && output.mode == Mode::Reduce && !output.is_strict;
        Ok(Self {
            target,
            routes,
            definition,
            new_collation: key_collation.filter(|_| is_created_by_reduce).cloned(),
            warnings,
            claim: None,
            staging: None,
            has_neighbours: false,
            lease: None,
            decision: None,
            is_decided: false,
            writes: None,
        })
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Returns whether other jobs may still have staging.
    async fn clear_leftovers(&self) -> bool {
        let cleared = leftovers::clear(&self.target).await;
        cleared.unwrap_or_else(|error| {
            tracing::warn!(error = %error.failure, "could not drop the staging of dead jobs");
            true
        })
    }

    /// Reads the target's definition again, and fails if staging no longer matches it.
    async fn confirm_definition(&mut self) -> Result<()> {
        let current = retrying(|| self.target.read_definition()).await?;
        let rules = |definition: &Option<TargetDefinition>| {
            definition.as_ref().map(TargetDefinition::rules).unwrap_or_default()
        };
        let has_nothing_to_set = current.is_none() && self.target.output.mode == Mode::Set;
        if rules(&current) != rules(&self.definition) || has_nothing_to_set {
            return Err(Failure::data(format!(
                "{} was dropped, or its options, unique indexes or shard key changed, during the \
                 job; run the job again",
                self.target.namespace()
            )));
        }
        self.definition = current;
        Ok(())
    }

    /// Takes back a decision of which no result was published. Returns whether that is certain.
    async fn withdraw(target: &Target, lease: &TargetLease, decision: &PublishDecision) -> bool {
        let (name, new_indexes) = (&decision.rules.target, &decision.new_indexes);
        // The indexes are another job's if that has taken the decision over.
        lease.written == 0
            && lease.renew_if_untouched().await
            && retrying(|| indexes::drop_any(&target.connection, name, new_indexes)).await.is_ok()
            && lease.withdraw().await
    }

    async fn drop_staging(&mut self) {
        let connection = &self.target.connection;
        let name = staging::name(&self.target);
        if let Err(error) = retrying(|| staging::discard(connection, &name)).await {
            let namespace = connection.namespace(&name);
            self.warnings.push(format!("{namespace} could not be dropped: {}", error.failure));
        }
    }
}

#[async_trait]
impl Committer for MongoCommitter {
    fn name(&self) -> String {
        self.target.namespace()
    }

    fn describe(&self) -> String {
        let MongoOutput { uri, mode, .. } = &self.target.output;
        let action = match mode {
            Mode::Update => "each result is an update, and is applied once",
            _ if self.definition.is_none() => "created by renaming the staging collection",
            Mode::Replace => "replaced by renaming the staging collection",
            Mode::Merge => "results are upserted by _id; its other documents stay",
            Mode::Insert => "results are inserted; an _id that it already has fails the job",
            Mode::Reduce => "results are reduced with its values, then upserted",
            Mode::Set => "the fields of each result are set on the document with its _id",
        };
        format!("{uri} ({}): {action}", mode.word())
    }

    fn take_warnings(&mut self) -> Vec<String> {
        mem::take(&mut self.warnings)
    }

    fn routes(&self) -> Routes {
        self.routes.clone()
    }

    /// It also drops the staging of dead jobs.
    async fn prepare(&mut self) -> Result<Spec> {
        self.claim = Some(JobClaim::take(&self.target).await?);
        let creating = retrying(|| {
            staging::create(&self.target, self.definition.as_ref(), self.new_collation.as_ref())
        });
        let (created, has_neighbours) = tokio::join!(creating, self.clear_leftovers());
        let created = created?;
        self.has_neighbours = has_neighbours;
        self.warnings.extend(created.warnings);
        Ok(Spec::new(self.staging.insert(created.collection))?)
    }

    /// It first finishes whatever a dead job had decided to publish. Only then is it certain
    /// whether another run of this job has published.
    async fn lease(&mut self) -> Result<Option<Published>> {
        let (lease, unfinished) = TargetLease::take(&self.target).await?;
        let lease = self.lease.insert(lease);
        self.warnings.extend(publish::finish_interrupted(&self.target, lease, unfinished).await?);
        self.claim.as_ref().ok_or_else(claim::displaced)?.published().await
    }

    async fn verify(&mut self, documents: u64) -> Result<()> {
        let staging =
            self.staging.clone().ok_or_else(|| Failure::internal("nothing was staged"))?;
        if !self.lease.as_ref().ok_or_else(claim::displaced)?.is_held().await? {
            return Err(claim::displaced());
        }
        self.confirm_definition().await?;

        let target = &self.target;
        let definition = self.definition.as_ref();
        retrying(|| checks::verify(target, definition, &staging.name, documents)).await?;
        let decision = PublishDecision::new(target, definition, staging, documents);
        if decision.is_rename() {
            let name = &decision.staging.name;
            if let Some(definition) = definition {
                retrying(|| replacement::finish(target, name, definition)).await?;
            }
            retrying(|| indexes::build(&target.connection, name, &target.output.indexes)).await?;
        }
        self.decision = Some(decision);
        Ok(())
    }

    async fn publish(
        &mut self,
        _staged: StagedOutput,
        record: &Published,
    ) -> Result<Option<PartlyPublished>> {
        let (Some(lease), Some(decision)) = (&mut self.lease, &mut self.decision) else {
            return Err(Failure::internal("publishing began before the checks"));
        };
        let output = &self.target.output;
        // The server would not create a target for nothing.
        if output.is_strict && output.mode != Mode::Replace && decision.documents == 0 {
            return Ok(None);
        }
        if self.target.run.may_run_again() {
            decision.record = Some(record.clone());
        }
        self.is_decided = true;
        let outcome = publish::begin(&self.target, lease, decision).await;
        if lease.is_without_transactions {
            self.warnings.push(format!(
                "{} was written without transactions, since one of its shards has an arbiter; \
                 what docs/writing.md says of a standalone applies",
                self.target.namespace()
            ));
        }
        match outcome {
            Ok(writes) => {
                if decision.rules.mode == Mode::Set {
                    self.warnings.extend(writes.warning_of_unmatched());
                }
                self.writes = (!decision.is_rename() && writes.results == decision.documents)
                    .then_some(writes);
                Ok(None)
            }
            // A refusal is certain to have changed nothing more, where a lost connection is not.
            Err(error)
                if !error.is_transient() && Self::withdraw(&self.target, lease, decision).await =>
            {
                self.is_decided = false;
                Err(error.failure)
            }
            Err(error) if lease.written == decision.documents && lease.written > 0 => {
                self.warnings.push(format!(
                    "the next job that writes to the target must tidy its journal: {}",
                    error.failure
                ));
                Ok(None)
            }
            Err(error) => {
                Ok(Some(publish::stopped(&self.target, decision, lease.written, error.failure)))
            }
        }
    }

    fn writes(&self) -> Option<WriteCounts> {
        self.writes
    }

    /// Gives up the lease and the claim, and drops staging unless the journal still needs it.
    async fn close(mut self: Box<Self>) -> Vec<String> {
        let Some(claim) = self.claim.take() else { return self.warnings };
        if !self.is_decided {
            self.drop_staging().await;
        }
        if self.has_neighbours {
            self.clear_leftovers().await;
        }
        let warnings = self.take_warnings();
        tokio::join!(claim.release(), self.hand_over());
        warnings
    }

    /// Gives up only the lease, so that another coordinator can go on with the job at once.
    async fn hand_over(self: Box<Self>) {
        if let Some(lease) = self.lease {
            lease.release().await;
        }
    }
}
