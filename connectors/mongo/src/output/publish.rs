//! Carries out a decision: by one rename, or in batches that each advance the journal.

use bson::{RawDocument, doc};
use mongodb::ClientSession;
use shardmill_common::{Failure, Result, job::Mode, protocol::WriteCounts};
use shardmill_connectors::PartlyPublished;

use super::{
    apply::{self, Applier},
    decision::PublishDecision,
    indexes,
    journal::{claim, lanes, lease::TargetLease, v1},
    parallel,
    staged::StagedResults,
    staging, statements,
    target::Target,
    updates,
};
use crate::{
    catalog,
    codes::{CANNOT_PREPARE, ErrorClass, INVALID_OPTIONS, NAMESPACE_EXISTS},
    connection::{Connection, Deployment},
    error::{Backoff, DbResult, retrying},
    reader::Reader,
};

/// Records `decision`, then carries it out. Returns what the batches did that are known to have
/// committed.
pub async fn begin(
    target: &Target,
    lease: &mut TargetLease,
    decision: &PublishDecision,
) -> DbResult<WriteCounts> {
    lease.decide(decision).await?;
    Publication::new(target, lease, decision).roll_forward().await
}

/// Publishes what is left of a decision that the journal holds.
pub async fn resume(
    target: &Target,
    lease: &mut TargetLease,
    decision: &PublishDecision,
) -> DbResult<()> {
    let publication =
        Publication { is_in_doubt: true, ..Publication::new(target, lease, decision) };
    publication.roll_forward().await?;
    Ok(())
}

/// Finishes whatever a dead job had decided to publish. Returns a warning if there was anything.
pub async fn finish_interrupted(
    target: &Target,
    lease: &mut TargetLease,
    unfinished: Option<PublishDecision>,
) -> Result<Option<String>> {
    let Some(decision) = unfinished else { return Ok(None) };
    let (run, name) = (&decision.run, &decision.rules.target);
    if target.output.is_strict && !decision.is_within_rights_of(target) {
        return Err(Failure::refused(format!(
            "the journal has job {run} publishing to {name}, in a way that this strict job has no \
             right to finish; have it finished by a job that is not strict"
        )));
    }
    if let Err(error) = resume(target, lease, &decision).await {
        let activity = format!("finishing the interrupted publishing of job {run}");
        return Err(error.failure.during(activity).advise(how_to_finish(target, &decision)));
    }
    Ok(Some(format!(
        "job {run} was interrupted while publishing to {name}, and was finished first"
    )))
}

/// Describes publishing that stopped after `documents`, with the journal asking for the rest.
pub fn stopped(
    target: &Target,
    decision: &PublishDecision,
    documents: u64,
    failure: Failure,
) -> PartlyPublished {
    let progress =
        format!("publishing stopped after {documents} of {} results", decision.documents);
    let failure = failure.during(progress).advise(how_to_finish(target, decision));
    PartlyPublished { documents, failure }
}

fn how_to_finish(target: &Target, decision: &PublishDecision) -> String {
    let name = &decision.rules.target;
    let journal = target.connection.namespace(v1::COLLECTION);
    let staging = target.connection.namespace(&decision.staging.name);
    format!(
        "once the cause is removed, the next job that writes to {name} publishes the rest before \
         its own result, and a repeat of this one with the same --id does only that; to abandon \
         the rest, delete from {journal} the entry {{_id: {name:?}}} and any whose _id starts with \
         \"{name}$\", and drop {staging}"
    )
}

/// One process's try at a decision, which may be another job's.
struct Publication<'a> {
    target: &'a Target,
    lease: &'a mut TargetLease,
    decision: &'a PublishDecision,
    writes: WriteCounts,
    /// Without transactions, the batch after the journal's offset may have been written already.
    is_in_doubt: bool,
    /// Where that batch ends, at the latest.
    doubtful_until: u64,
    /// An update has moved a document to another shard, and such a one must be sent alone.
    sends_updates_singly: bool,
    /// Lanes have been tried. Whatever they leave is published one batch at a time.
    has_tried_lanes: bool,
    applier: Applier,
}

impl<'a> Publication<'a> {
    fn new(target: &'a Target, lease: &'a mut TargetLease, decision: &'a PublishDecision) -> Self {
        Self {
            target,
            lease,
            decision,
            writes: WriteCounts::default(),
            is_in_doubt: false,
            doubtful_until: 0,
            sends_updates_singly: false,
            has_tried_lanes: false,
            applier: Applier::new(&target.connection, &decision.rules),
        }
    }

    async fn roll_forward(mut self) -> DbResult<WriteCounts> {
        let connection = &self.target.connection;
        let decision = self.decision;
        if decision.is_rename() {
            retrying(|| rename(connection, decision)).await?;
            self.lease.written = decision.documents;
        } else {
            if decision.rules.target_uuid.is_none() {
                retrying(|| create_if_missing(connection, &decision.rules.target)).await?;
            }
            retrying(|| indexes::build(connection, &decision.rules.target, &decision.new_indexes))
                .await?;
            self.copy_with_retries().await?;
        }
        retrying(|| claim::record(connection, decision)).await?;
        retrying(|| self.lease.finish()).await?;
        if !decision.is_rename() {
            // If this fails, a later job does it.
            retrying(|| staging::discard(connection, &decision.staging.name)).await.ok();
        }
        Ok(self.writes)
    }

    async fn copy_with_retries(&mut self) -> DbResult<()> {
        let mut backoff = Backoff::default();
        let mut largest_batch = self.decision.rules.batch_documents;
        loop {
            let written_before = self.lease.written;
            // A transaction that is too large may also fail as if by chance.
            let batch_documents = (largest_batch >> backoff.failures).max(1);
            let Err(error) = self.copy_rest(batch_documents).await else { return Ok(()) };
            if self.lease.written > written_before {
                backoff = Backoff::default();
            }
            if self.uses_transactions() {
                let may_send_singly =
                    self.decision.rules.mode == Mode::Update && !self.sends_updates_singly;
                if error.is(&[CANNOT_PREPARE]) {
                    self.lease.do_without_transactions().await?;
                    continue;
                } else if error.is(&[INVALID_OPTIONS]) && may_send_singly {
                    self.sends_updates_singly = true;
                    continue;
                } else if error.class == ErrorClass::TooLarge && batch_documents > 1 {
                    largest_batch = batch_documents / 2;
                    continue;
                }
            }
            backoff.absorb(error).await?;
            self.is_in_doubt = true;
        }
    }

    fn uses_transactions(&self) -> bool {
        self.target.deployment != Deployment::Standalone && !self.lease.is_without_transactions
    }

    /// Copies the results from the journal's offset on, in order of `_id`.
    async fn copy_rest(&mut self, batch_documents: usize) -> DbResult<()> {
        let Self { target, decision, .. } = *self;
        // The server must go through all that is skipped.
        let reader = Reader::primary(&target.connection.for_whole_collections());
        let open = |offset| StagedResults::open(target, &reader, decision, offset, batch_documents);
        let mut offset = lanes::settled_offset(self.lease).await?;
        if self.uses_transactions()
            && !self.has_tried_lanes
            && parallel::is_worthwhile(decision, offset)
        {
            self.copy_in_lanes(open(offset).await?, offset).await;
            offset = lanes::settled_offset(self.lease).await?;
        }
        if offset == decision.documents {
            return Ok(());
        }
        if self.is_in_doubt {
            self.doubtful_until = offset + decision.rules.batch_documents as u64;
        }
        let mut session = target.connection.session().await?;
        if self.uses_transactions() {
            self.lease.name_session(&session).await?;
        }
        let mut staged = open(offset).await?;
        while let Some(batch) = staged.next().await? {
            let results = &batch.results();
            if self.uses_transactions() {
                let copied = self.copy_in_transaction(results, batch.offset, &mut session).await;
                copied.inspect_err(|_| self.writes.retried += results.len() as u64)?;
            } else if decision.rules.mode == Mode::Update {
                self.update_at_most_once(results, batch.offset).await?;
            } else {
                self.copy_at_least_once(results, batch.offset).await?;
            }
            self.lease.written = batch.end();
        }
        Ok(())
    }

    /// What stops the lanes is met again by a single batch, if it matters.
    async fn copy_in_lanes(&mut self, staged: StagedResults<'_>, offset: u64) {
        self.has_tried_lanes = true;
        let (progress, error) = parallel::copy(self.lease, &self.applier, staged, offset).await;
        self.lease.written = progress.offset;
        self.writes = self.writes + progress.writes;
        if let Some(error) = error {
            tracing::debug!(error = %error.failure, "publishing goes on one batch at a time");
        }
    }

    /// The batch and the journal's offset change together.
    async fn copy_in_transaction(
        &mut self,
        results: &[&RawDocument],
        offset: u64,
        session: &mut ClientSession,
    ) -> DbResult<()> {
        let connection = &self.target.connection;
        let count = results.len() as u64;
        connection.begin(session).await?;
        self.lease.advance(offset, offset + count, Some(session)).await?;
        let mut writes = WriteCounts::default();
        for results in results.chunks(if self.sends_updates_singly { 1 } else { results.len() }) {
            writes = writes + self.applier.in_transaction(results, session).await?;
        }
        connection.commit(session).await?;
        self.writes = self.writes + writes;
        Ok(())
    }

    /// These writes can be repeated, so a crash before the journal advances is harmless.
    async fn copy_at_least_once(&mut self, results: &[&RawDocument], offset: u64) -> DbResult<()> {
        let count = results.len() as u64;
        let is_replay = offset < self.doubtful_until;
        self.lease.written = offset;
        let outcome = apply::directly(&self.applier, results, is_replay).await?;
        self.lease.written += outcome.applied;
        if let Some(refusal) = outcome.refusal {
            return Err(refusal);
        }
        self.lease.advance(offset, offset + count, None).await?;
        if !is_replay {
            self.writes = self.writes + outcome.writes;
        }
        Ok(())
    }

    /// Updates cannot be repeated, so the journal says beforehand that they may have been applied.
    async fn update_at_most_once(&mut self, results: &[&RawDocument], offset: u64) -> DbResult<()> {
        // In order, so that a refusal says how many were applied.
        let command = updates::command(&self.decision.rules, results, true)?;
        let command =
            statements::bypassing_validation(command, self.decision.rules.bypasses_validation);
        let end = offset + results.len() as u64;
        self.lease.announce(offset, end).await?;
        let reply = self.target.connection.write_raw(command, None).await?;

        let Some(refused) = updates::first_refused(&reply, results) else {
            self.lease.written = end;
            self.writes = self.writes + apply::counts_in(&reply, Mode::Update, results.len());
            return self.lease.advance(offset, end, None).await;
        };
        self.lease.written = offset + refused.index as u64;
        let has_changed_nothing = !refused.is_multi && !refused.error.is_transient();
        if has_changed_nothing {
            self.lease.advance(offset, self.lease.written, None).await?;
        }
        Err(refused.error)
    }
}

async fn rename(connection: &Connection, decision: &PublishDecision) -> DbResult<()> {
    let staging = &decision.staging;
    let mut rename = doc! {
        "renameCollection": connection.namespace(&staging.name),
        "to": connection.namespace(&decision.rules.target),
        "collectionUUID": &staging.uuid,
    };
    if let Some(uuid) = &decision.rules.target_uuid {
        rename.insert("dropTarget", uuid);
    }
    let Err(error) = connection.on("admin").write(rename).await else { return Ok(()) };
    // A rename keeps the UUID, so this shows whether an earlier try went through.
    match catalog::describe(connection, &decision.rules.target).await? {
        Some(target) if target.uuid.as_ref() == Some(&staging.uuid) => Ok(()),
        _ => Err(error),
    }
}

pub async fn create_if_missing(connection: &Connection, name: &str) -> DbResult<()> {
    match connection.write(doc! {"create": name}).await {
        Err(error) if !error.is(&[NAMESPACE_EXISTS]) => Err(error),
        _ => Ok(()),
    }
}
