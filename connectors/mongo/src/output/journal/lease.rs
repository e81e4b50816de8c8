//! A target's entry in the journal: whose turn it is, and what is being published.

use bson::{Bson, Document, doc};
use mongodb::ClientSession;
use shardmill_common::{Failure, Result};

use super::{
    entry::{self, HeldEntry, WantedEntry},
    v1::{self, COLLECTION, JournalDecisionV1, JournalLeaseV1},
    v2::JournalLanesV2,
};
use crate::{
    connection::Connection,
    error::{DbResult, retrying},
    output::{decision::PublishDecision, target::Target},
};

pub struct TargetLease {
    entry: HeldEntry,
    target: String,
    /// How many results are known to have reached the target.
    pub written: u64,
    /// The cluster has refused a transaction for the present decision.
    pub is_without_transactions: bool,
}

impl TargetLease {
    /// Waits for the lease on the target. Also returns the decision of a job that died holding it.
    pub async fn take(target: &Target) -> Result<(Self, Option<PublishDecision>)> {
        let wanted = WantedEntry {
            id: target.collection().into(),
            is_superseded: false.into(),
            fields: doc! {
                "run": {"$literal": target.run.label()},
                "epoch": {"$add": [{"$ifNull": ["$epoch", 0]}, 1]},
            },
        };
        let (entry, stored) = HeldEntry::take(target, wanted).await?;
        let JournalLeaseV1 { decision, is_without_transactions, .. } = v1::read(stored)?;
        Ok((
            Self { entry, target: target.collection().into(), written: 0, is_without_transactions },
            decision.map(Into::into),
        ))
    }

    /// Whether a job is publishing to the target, or has died doing so.
    pub async fn has_decision(target: &Target) -> Result<bool> {
        let filter = doc! {"_id": target.collection(), "decision": {"$exists": true}};
        Ok(!super::plan::find(&target.connection, filter).await?.is_empty())
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.entry.connection
    }

    pub(super) fn target(&self) -> &str {
        &self.target
    }

    pub async fn is_held(&self) -> DbResult<bool> {
        Ok(retrying(|| self.entry.read()).await?.is_some())
    }

    /// From here on, whoever holds the lease must carry out `decision` before anything else.
    pub async fn decide(&mut self, decision: &PublishDecision) -> DbResult<()> {
        self.written = 0;
        self.is_without_transactions = false;
        let stored = bson::serialize_to_document(&JournalDecisionV1::from(decision.clone()))?;
        // A router that was frozen may pass an earlier try on late, which must not undo progress.
        let change = doc! {"$set": {"decision": stored}, "$max": {"offset": 0_i64}};
        retrying(|| self.change(doc! {}, change.clone(), None)).await
    }

    /// The sessions of its lanes, if it has any.
    pub(super) async fn lanes(&self) -> DbResult<Vec<Document>> {
        let stored: JournalLanesV2 = v1::read(self.entry.read().await?.ok_or_else(taken_over)?)?;
        Ok(stored.lanes)
    }

    /// Reads how many results have been published. It must have no lanes.
    pub(super) async fn offset(&mut self) -> DbResult<u64> {
        let stored: JournalLeaseV1 = v1::read(self.entry.read().await?.ok_or_else(taken_over)?)?;
        let offset = stored.offset.unwrap_or(0).max(0) as u64;
        let writing = stored.writing.unwrap_or(0).max(0) as u64;
        self.written = self.written.max(offset);
        if writing > offset {
            let failure = Failure::data(format!(
                "updates {} to {writing} may or may not have been applied, and with no \
                 transactions to tell, they are not repeated; look at the target, set the \
                 journal's offset to the number applied, and unset its `writing`",
                offset + 1
            ));
            return Err(failure.into());
        }
        Ok(offset)
    }

    /// Says in which session the next transactions will be.
    pub async fn name_session(&self, session: &ClientSession) -> DbResult<()> {
        self.change(doc! {}, doc! {"$set": {"session": session.id()}}, None).await
    }

    /// From here on, the batch after the offset may have been written in part.
    pub async fn do_without_transactions(&mut self) -> DbResult<()> {
        let change = doc! {"$set": {"withoutTransactions": true}};
        retrying(|| self.change(doc! {}, change.clone(), None)).await?;
        self.is_without_transactions = true;
        Ok(())
    }

    /// Says, before a write that cannot be repeated, that it may happen. The next
    /// [`advance`](Self::advance) settles that.
    pub async fn announce(&self, from: u64, to: u64) -> DbResult<()> {
        let change = doc! {"$set": {"writing": to as i64}};
        retrying(|| self.change(doc! {"offset": from as i64}, change.clone(), None)).await
    }

    pub async fn advance(
        &self,
        from: u64,
        to: u64,
        transaction: Option<&mut ClientSession>,
    ) -> DbResult<()> {
        // It renews the lease too, since other renewals must wait for a gap between transactions.
        let change = vec![
            doc! {"$set": {"offset": to as i64}},
            doc! {"$unset": "writing"},
            entry::renewal(self.entry.clock),
        ];
        self.change(doc! {"offset": from as i64}, change, transaction).await
    }

    /// Forgets a decision that has been carried out.
    pub async fn finish(&self) -> DbResult<()> {
        self.forget_decision(doc! {}).await
    }

    /// Returns whether the lease is certainly still held, with nothing published.
    pub async fn renew_if_untouched(&self) -> bool {
        self.renew(is_untouched(), None).await.is_ok()
    }

    pub(super) async fn renew(
        &self,
        condition: Document,
        transaction: Option<&mut ClientSession>,
    ) -> DbResult<()> {
        self.change(condition, vec![entry::renewal(self.entry.clock)], transaction).await
    }

    /// Takes back a decision of which nothing was published. Returns whether that is certain.
    pub async fn withdraw(&self) -> bool {
        self.forget_decision(is_untouched()).await.is_ok()
    }

    /// Deletes the entry or, if it still holds a decision, frees it for the next job at once.
    pub async fn release(self) {
        // If this fails, the lease runs out by itself.
        entry::release(&self.entry.connection, self.entry.filter.clone(), "decision").await.ok();
    }

    async fn forget_decision(&self, condition: Document) -> DbResult<()> {
        let fields = doc! {"decision": 1, "offset": 1, "session": 1, "withoutTransactions": 1};
        self.change(condition, doc! {"$unset": fields}, None).await
    }

    /// Fails unless the entry is still held, and matches `condition`.
    pub(super) async fn change(
        &self,
        mut condition: Document,
        change: impl Into<Bson>,
        transaction: Option<&mut ClientSession>,
    ) -> DbResult<()> {
        condition.extend(self.entry.filter.clone());
        change_entry(&self.entry.connection, condition, change, transaction).await
    }
}

/// Fails unless an entry matches `filter`.
pub(super) async fn change_entry(
    connection: &Connection,
    filter: Document,
    change: impl Into<Bson>,
    transaction: Option<&mut ClientSession>,
) -> DbResult<()> {
    let update = doc! {"update": COLLECTION, "updates": [{"q": filter, "u": change.into()}]};
    if connection.write_counted(update.try_into()?, transaction).await? == 0 {
        return Err(taken_over().into());
    }
    Ok(())
}

fn is_untouched() -> Document {
    doc! {"offset": {"$in": [0, null]}, "writing": null, "lanes": null}
}

fn taken_over() -> Failure {
    Failure::refused(
        "this job or its database stood still for so long that the job's lease on its target ran \
         out, and another run took over or removed it",
    )
}
