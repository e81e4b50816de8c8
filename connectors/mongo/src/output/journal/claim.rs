//! A job's entry in the journal. It shows that the job is alive, lets one run of it go on at a
//! time, and tells a later run whether the result has been published.

use bson::{Bson, Document, doc};
use shardmill_common::{Failure, FailureKind, Result};
use shardmill_connectors::Published;

use super::{
    entry::{self, HeldEntry, WantedEntry},
    v1::{self, COLLECTION, ClaimIdV1, JournalClaimV1, JournalRecordV1, VERSION},
};
use crate::{
    connection::{Connection, number},
    error::{DbResult, retrying},
    output::{decision::PublishDecision, target::Target},
};

pub struct JobClaim {
    entry: HeldEntry,
    is_named: bool,
}

impl JobClaim {
    /// Waits for any other run of the job to end or die, but for one under an earlier coordinator.
    pub async fn take(target: &Target) -> Result<Self> {
        let run = &target.run;
        let job = run.job.to_string();
        let is_superseded = doc! {"$and": [{"$eq": ["$job", &job]}, {"$lte": ["$term", run.term]}]};
        let wanted = WantedEntry {
            id: id_of(target)?,
            is_superseded: is_superseded.into(),
            fields: doc! {"job": job, "term": run.term},
        };
        let (entry, _) = HeldEntry::take(target, wanted).await?;
        Ok(Self { entry, is_named: run.name.is_some() })
    }

    /// Confirms the claim, and says whether any run of the job has published.
    pub async fn published(&self) -> Result<Option<Published>> {
        let entry = retrying(|| self.entry.read()).await?.ok_or_else(displaced)?;
        Ok(v1::read::<JournalClaimV1>(entry)?.published.map(Into::into))
    }

    /// Puts an entry that has a `plan` in its place.
    pub async fn replace_with(self, entry: Document) -> Result<()> {
        let HeldEntry { connection, filter, .. } = &self.entry;
        let replaced_before = doc! {"_id": filter.get("_id"), "plan": entry.get("plan")};
        let statement = doc! {"q": {"$or": [filter, replaced_before]}, "u": entry};
        let reply =
            retrying(|| connection.write(doc! {"update": COLLECTION, "updates": [&statement]}))
                .await?;
        if number(&reply, "n") == 0 { Err(displaced()) } else { Ok(()) }
    }

    /// Only a name can come again once its job has ended. If this fails, a later job does it.
    pub async fn release(self) {
        let HeldEntry { connection, filter, .. } = &self.entry;
        if self.is_named {
            entry::release(connection, filter.clone(), "published").await.ok();
        } else {
            let delete = doc! {"delete": COLLECTION, "deletes": [{"q": filter, "limit": 1}]};
            connection.write(delete).await.ok();
        }
    }
}

/// Notes that a decision has been carried out, whoever holds its job's claim.
pub async fn record(connection: &Connection, decision: &PublishDecision) -> DbResult<()> {
    let Some(published) = decision.record.clone() else { return Ok(()) };
    let published = bson::serialize_to_document(&JournalRecordV1::from(published))?;
    let statement = doc! {
        "q": {"_id": id(&decision.run, &decision.rules.target)?},
        "u": {"$set": {"version": VERSION, "published": published}},
        "upsert": true,
    };
    connection.write(doc! {"update": COLLECTION, "updates": [statement]}).await?;
    Ok(())
}

pub fn displaced() -> Failure {
    Failure::new(
        FailureKind::Displaced,
        "the job was out of touch with its target for so long that it was taken for dead",
    )
}

pub fn id_of(target: &Target) -> Result<Bson> {
    id(&target.run.label(), target.collection())
}

fn id(run: &str, target: &str) -> Result<Bson> {
    Ok(bson::serialize_to_bson(&ClaimIdV1 { run: run.into(), target: target.into() })?)
}
