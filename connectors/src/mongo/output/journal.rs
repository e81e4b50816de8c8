//! `shardmill.journal`: one entry for each target that a job is writing.
//!
//! ```text
//! { _id: target, version: 1, job, epoch, expires,   the lease, and who holds it
//!   decision: { ... }, offset }                     what to publish, and how much of it has been
//! ```
//!
//! Every change names the holder, so a process that lost the lease changes nothing. Times are the
//! server's, so the holders' clocks need not agree.

use std::time::{Duration, Instant};

use bson::{Binary, Document, doc};
use mongodb::ClientSession;
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result,
    ids::JobId,
    job::{Mode, Output},
    plan::Staging,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::definition::Definition;
use crate::mongo::{
    connection::{Connection, number, write_errors},
    error::{DbResult, retrying},
};

pub const COLLECTION: &str = "shardmill.journal";
/// The format of an entry. An entry of another version is never changed.
const VERSION: i32 = 1;
/// How long a dead job keeps others from its target.
const LEASE_MS: i32 = 15_000;
const RENEW_EVERY: Duration = Duration::from_secs(3);
const POLL_EVERY: Duration = Duration::from_millis(200);

/// All that any process needs to publish a staged result.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub job: String,
    pub mode: Mode,
    pub staging: Staging,
    pub documents: u64,
    pub target: String,
    /// `None` if the target does not exist.
    pub target_uuid: Option<Binary>,
    /// The fields of the target's shard key other than `_id`.
    pub routing_fields: Vec<String>,
    pub is_collated: bool,
    pub batch_documents: usize,
}

impl Decision {
    pub fn new(job: JobId, output: &Output, staging: &Staging, target: Option<&Definition>, documents: u64) -> Self {
        Self {
            job: job.to_string(),
            mode: output.mode,
            staging: staging.clone(),
            documents,
            target: output.uri.collection.clone(),
            target_uuid: target.and_then(|target| target.collection.uuid.clone()),
            routing_fields: target.map(Definition::routing_fields).unwrap_or_default(),
            is_collated: target.is_some_and(|target| target.collection.collation().is_some()),
            batch_documents: output.batch_documents,
        }
    }
}

pub struct Lease {
    connection: Connection,
    /// Matches the entry for as long as this lease holds.
    held: Document,
    /// How many results are known to have reached the target.
    pub written: u64,
    _renewing: DropGuard,
}

fn expiry() -> Document {
    doc! {"$add": ["$$NOW", LEASE_MS]}
}

impl Lease {
    /// Waits for the lease on `target`. Also returns the decision of a job that died holding it.
    pub async fn take(
        connection: &Connection,
        target: &str,
        job: JobId,
        patience: Option<Duration>,
        stop: &CancellationToken,
    ) -> Result<(Self, Option<Decision>)> {
        let (job, started) = (job.to_string(), Instant::now());
        let is_free =
            doc! {"$and": [{"$eq": [{"$ifNull": ["$version", VERSION]}, VERSION]}, {"$lt": ["$expires", "$$NOW"]}]};
        let claim = doc! {"version": VERSION, "job": &job, "epoch": {"$add": [{"$ifNull": ["$epoch", 0]}, 1]}, "expires": expiry()};
        let take_if_free = doc! {
            "findAndModify": COLLECTION, "query": {"_id": target}, "upsert": true, "new": true,
            "update": [{"$replaceWith": {"$cond": [is_free, {"$mergeObjects": ["$$ROOT", claim]}, "$$ROOT"]}}],
        };
        let entry = loop {
            let entry = retrying(|| connection.write(take_if_free.clone())).await?.get_document("value")?.clone();
            let (namespace, holder) = (connection.namespace(target), entry.get_str("job").unwrap_or_default());
            if number(&entry, "version") != VERSION as u64 {
                return Err(Failure::refused(format!(
                    "a newer release of Shardmill is writing to {namespace}; use that release"
                )));
            }
            if holder == job {
                break entry;
            }
            if patience.is_some_and(|patience| started.elapsed() >= patience) {
                let message = format!("job {holder} is still writing to {namespace}");
                return Err(Failure::refused(message).advise("run this one later, or raise shardmill.lease.wait"));
            }
            stop.run_until_cancelled(tokio::time::sleep(POLL_EVERY)).await.ok_or_else(Failure::stopped)?;
        };

        let held = doc! {"_id": target, "job": job, "epoch": entry.get("epoch")};
        let renewing = CancellationToken::new();
        tokio::spawn(renew(connection.clone(), held.clone(), renewing.clone()));
        let unfinished =
            entry.get_document("decision").ok().cloned().map(bson::deserialize_from_document).transpose()?;
        Ok((Self { connection: connection.clone(), held, written: 0, _renewing: renewing.drop_guard() }, unfinished))
    }

    pub async fn decide(&mut self, decision: &Decision) -> DbResult<()> {
        self.written = 0;
        let change = doc! {"$set": {"decision": bson::serialize_to_document(decision)?, "offset": 0_i64}};
        retrying(|| self.change(doc! {}, change.clone(), None)).await
    }

    /// Reads how many results have been published. It is a write so that it waits out any transaction in doubt.
    pub async fn offset(&mut self) -> DbResult<u64> {
        let touch =
            doc! {"findAndModify": COLLECTION, "query": &self.held, "update": [{"$set": {"expires": expiry()}}]};
        let reply = self.connection.write(touch).await?;
        let offset = number(reply.get_document("value").map_err(|_| deposed())?, "offset");
        self.written = self.written.max(offset);
        Ok(offset)
    }

    pub async fn advance(&self, from: u64, to: u64, transaction: Option<&mut ClientSession>) -> DbResult<()> {
        self.change(doc! {"offset": from as i64}, doc! {"$set": {"offset": to as i64}}, transaction).await
    }

    /// Forgets a decision that has been carried out.
    pub async fn finish(&self) -> DbResult<()> {
        self.change(doc! {}, doc! {"$unset": {"decision": 1, "offset": 1}}, None).await
    }

    /// Takes back a decision of which nothing was published. Returns whether that is certain.
    pub async fn withdraw(&self) -> bool {
        self.change(doc! {"offset": {"$in": [0, null]}}, doc! {"$unset": {"decision": 1, "offset": 1}}, None)
            .await
            .is_ok()
    }

    /// Removes the entry or, if it still holds a decision, frees it for the next job at once.
    pub async fn release(self) {
        let mut undecided = self.held.clone();
        undecided.insert("decision", doc! {"$exists": false});
        let removed =
            self.connection.write(doc! {"delete": COLLECTION, "deletes": [{"q": undecided, "limit": 1}]}).await;
        if removed.is_ok_and(|reply| number(&reply, "n") == 0) {
            // If this fails too, the lease runs out by itself.
            self.change(doc! {}, doc! {"$unset": {"job": 1, "expires": 1}}, None).await.ok();
        }
    }

    async fn change(
        &self,
        mut filter: Document,
        change: Document,
        transaction: Option<&mut ClientSession>,
    ) -> DbResult<()> {
        filter.extend(self.held.clone());
        let update = doc! {"update": COLLECTION, "updates": [{"q": filter, "u": change}]};
        let reply = self.connection.write_raw(update.try_into()?, transaction).await?;
        match write_errors(&reply).next() {
            Some((_, error)) => Err(error),
            None if number(&reply, "n") == 0 => Err(deposed().into()),
            None => Ok(()),
        }
    }
}

fn deposed() -> Failure {
    Failure::refused("this job was out of touch for too long, and another took over the lease on its target")
}

async fn renew(connection: Connection, held: Document, released: CancellationToken) {
    let renewal = doc! {"update": COLLECTION, "updates": [{"q": held, "u": [{"$set": {"expires": expiry()}}]}]};
    while released.run_until_cancelled(tokio::time::sleep(RENEW_EVERY)).await.is_some() {
        if let Err(error) = connection.write(renewal.clone()).await {
            tracing::warn!(error = %error.failure, "could not renew the lease on a target");
        }
    }
}
