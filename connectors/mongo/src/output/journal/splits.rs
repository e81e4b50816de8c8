//! The entries in which a job that commits by task keeps each split's progress.

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc, oid::ObjectId};
use mongodb::ClientSession;
use shardmill_common::{
    Result,
    ids::{AttemptId, SplitId},
};
use shardmill_connectors::by_task::SplitProgress;

use super::{
    entry, plan,
    v1::{self, COLLECTION},
    v3::{self, FailureIdV3, JournalFailureV3, JournalProgressV3, JournalSplitV3},
};
use crate::{
    connection::Connection,
    error::{DbResult, retrying},
    output::statements,
    reader::Reader,
};

const FAILURES_AT_ONCE: usize = 1000;

/// One attempt's view of the splits of a plan.
pub struct SplitJournal {
    pub connection: Connection,
    pub plan: ObjectId,
    pub attempt: AttemptId,
}

/// A split as its holder last left it.
#[derive(Clone)]
pub struct HeldSplit {
    split: SplitId,
    stored: JournalProgressV3,
    pub progress: SplitProgress,
}

impl SplitJournal {
    /// `splits` must be in order.
    pub async fn progress(&self, splits: &[SplitId]) -> Result<Vec<SplitProgress>> {
        let job = self.attempt.job.to_string();
        let entries = self.read(splits).await?;
        entries.iter().map(|entry| Ok(entry.progress.seen_by(&job)?)).collect()
    }

    /// `session` is that of the transactions to come.
    pub async fn take(&self, split: SplitId, session: &ClientSession) -> Result<HeldSplit> {
        // A dead holder's transaction would keep its locks for a minute.
        let earlier = self.read(&[split]).await?.into_iter().filter(|it| !it.progress.is_done);
        entry::end_sessions(&self.connection, earlier.filter_map(|it| it.session).collect()).await;

        let take = doc! {
            "findAndModify": COLLECTION,
            "query": {"_id": self.id(split)},
            "update": {"$set": {"holder": self.attempt.to_string(), "session": session.id()}},
        };
        let reply = retrying(|| self.connection.write(take.clone())).await?;
        let entry = reply.get_document("value").map_err(|_| plan::removed())?;
        let stored = v1::read::<JournalSplitV3>(entry.clone())?.progress;
        Ok(HeldSplit { split, progress: stored.seen_by(&self.attempt.job.to_string())?, stored })
    }

    /// `None` if another has taken the split, or a commit that seemed to fail has advanced it.
    pub async fn advance(
        &self,
        held: &HeldSplit,
        progress: SplitProgress,
        failures: &[RawDocumentBuf],
        transaction: &mut ClientSession,
    ) -> DbResult<Option<HeldSplit>> {
        let stored = held.stored.advanced_to(&progress, &self.attempt.job.to_string());
        let as_left = doc! {
            "_id": self.id(held.split),
            "holder": self.attempt.to_string(),
            "progress.batches": held.stored.batches as i64,
        };
        let change = doc! {"$set": {"progress": bson::serialize_to_document(&stored)?}};
        let update = doc! {"update": COLLECTION, "updates": [{"q": as_left, "u": change}]};
        if self.connection.write_counted(update.try_into()?, Some(transaction)).await? == 0 {
            return Ok(None);
        }
        self.add_failures(held, failures, transaction).await?;
        Ok(Some(HeldSplit { split: held.split, stored, progress }))
    }

    pub async fn failures(&self, split: SplitId, first: u64) -> DbResult<Vec<RawDocumentBuf>> {
        let numbered = |failure: Bson| {
            let mut id = self.id(split);
            id.insert("failure", failure);
            id
        };
        let range = doc! {"$gte": numbered((first as i64).into()), "$lt": numbered(Bson::MaxKey)};
        let find = doc! {
            "find": COLLECTION,
            "filter": {"_id": range},
            "sort": {"_id": 1},
            "batchSize": FAILURES_AT_ONCE as i32,
            "singleBatch": true,
        };
        let reader = Reader::primary(&self.connection);
        let mut failures = Vec::new();
        for entry in retrying(|| reader.all(find.clone())).await? {
            let stored: JournalFailureV3 = v1::read(entry)?;
            failures.push(RawDocumentBuf::from_bytes(stored.failure.bytes)?);
        }
        Ok(failures)
    }

    async fn add_failures(
        &self,
        held: &HeldSplit,
        failures: &[RawDocumentBuf],
        transaction: &mut ClientSession,
    ) -> DbResult<()> {
        let mut entries = Vec::new();
        for (number, failure) in (held.stored.failures as i64..).zip(failures) {
            entries.push(bson::serialize_to_raw_document_buf(&JournalFailureV3 {
                id: FailureIdV3 { plan: self.plan, split: held.split.0 as i64, failure: number },
                version: v3::VERSION,
                failure: v3::binary(failure.as_bytes()),
            })?);
        }
        let entries: Vec<&RawDocument> = entries.iter().map(AsRef::as_ref).collect();
        for entries in statements::batches(&entries, FAILURES_AT_ONCE) {
            let insert = statements::insert(COLLECTION, None, entries);
            self.connection.write_counted(insert, Some(transaction)).await?;
        }
        Ok(())
    }

    async fn read(&self, splits: &[SplitId]) -> Result<Vec<JournalSplitV3>> {
        let ids: Vec<_> = splits.iter().map(|&split| self.id(split)).collect();
        let entries = plan::find(&self.connection, doc! {"_id": {"$in": ids}}).await?;
        if entries.len() != splits.len() {
            return Err(plan::removed());
        }
        entries.into_iter().map(v1::read).collect()
    }

    fn id(&self, split: SplitId) -> Document {
        doc! {"plan": self.plan, "split": split.0 as i64}
    }
}
