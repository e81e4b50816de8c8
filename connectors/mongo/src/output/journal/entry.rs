//! `shardmill.journal`: who is writing to a database, and what they have decided.
//!
//! ```text
//! { _id: target, version: 1, holder, expires, epoch, run,     the lease on a target
//!   decision: { ... }, offset,                                what to publish, and how much of it has been
//!   writing }                                                 without transactions: the end of the updates under way
//! { _id: {run, target}, version: 1, holder, expires,          the claim of a job that is running
//!   job, term, published: { fingerprint, receipt } }          and, if it must not happen twice, that it has
//! ```
//!
//! Every change names the holder, so a process that lost its entry changes nothing. Times are the
//! server's, so the holders' clocks need not agree.

use std::time::{Duration, Instant};

use bson::{Bson, Document, doc};
use shardmill_common::{Failure, Result, ids::JobId, job::MongoOutput};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Brake;
use crate::mongo::{
    connection::{Connection, number},
    error::{DbResult, retrying},
};

pub const COLLECTION: &str = "shardmill.journal";
/// The format of an entry. An entry of another version is never changed.
pub const VERSION: i32 = 1;
/// How long a dead job keeps others from its entries.
const LEASE_MS: i32 = 15_000;
const RENEW_EVERY: Duration = Duration::from_secs(3);
const POLL_EVERY: Duration = Duration::from_millis(200);

/// A job, as the journal knows it.
#[derive(Clone)]
pub struct Author {
    pub job: JobId,
    /// The term of its coordinator, or 0 if that has no store and so no successor.
    pub term: u32,
    pub name: Option<String>,
    /// Which of the job's outputs it is writing.
    pub output: usize,
    /// Ends its waits for other jobs.
    pub stop: CancellationToken,
    pub brake: Brake,
}

impl Author {
    /// The same for every run of the job.
    pub(crate) fn run(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.job.to_string())
    }

    /// Different for every run of the job.
    pub(super) fn holder(&self) -> String {
        if self.term == 0 { self.job.to_string() } else { format!("{}-{}", self.job, self.term) }
    }

    pub(crate) fn may_run_again(&self) -> bool {
        self.name.is_some() || self.term > 0
    }
}

/// An entry that this process holds, and renews until this is dropped.
pub struct Hold {
    pub connection: Connection,
    /// Matches the entry for as long as it is held.
    pub held: Document,
    _renewing: DropGuard,
}

pub fn has_expired() -> Document {
    doc! {"$lt": ["$expires", "$$NOW"]}
}

fn renewal() -> Bson {
    bson::bson!([{"$set": {"expires": {"$add": ["$$NOW", LEASE_MS]}}}])
}

impl Hold {
    /// Waits until the entry `id` `is_free`, and then gives it `fields`. Both are expressions. Also returns the entry.
    pub async fn take(
        connection: &Connection,
        output: &MongoOutput,
        author: &Author,
        id: Bson,
        is_free: Document,
        mut fields: Document,
    ) -> Result<(Self, Document)> {
        let (own, started, target) = (author.holder(), Instant::now(), output.uri.namespace());
        fields.extend(
            doc! {"version": VERSION, "holder": &own, "expires": {"$add": ["$$NOW", LEASE_MS]}},
        );
        let is_free =
            doc! {"$and": [{"$eq": [{"$ifNull": ["$version", VERSION]}, VERSION]}, is_free]};
        let take_if_free = doc! {
            "findAndModify": COLLECTION, "query": {"_id": &id}, "upsert": true, "new": true,
            "update": [{"$replaceWith": {"$cond": [is_free, {"$mergeObjects": ["$$ROOT", fields]}, "$$ROOT"]}}],
        };
        let entry = loop {
            let entry = retrying(|| connection.write(take_if_free.clone()))
                .await?
                .get_document("value")?
                .clone();
            let holder = entry.get_str("holder").unwrap_or_default();
            if number(&entry, "version") != VERSION as u64 {
                return Err(Failure::refused(format!(
                    "a newer release of Shardmill is writing to {target}; use that release"
                )));
            }
            if holder == own {
                break entry;
            }
            if output.lease_wait.is_some_and(|patience| started.elapsed() >= patience) {
                let message = format!(
                    "job {} is still writing to {target}",
                    entry.get_str("run").unwrap_or(holder)
                );
                return Err(Failure::refused(message)
                    .advise("run this one later, or raise shardmill.lease.wait"));
            }
            author
                .stop
                .run_until_cancelled(tokio::time::sleep(POLL_EVERY))
                .await
                .ok_or_else(Failure::stopped)?;
        };

        let (held, renewing) = (
            doc! {"_id": id, "holder": own, "epoch": entry.get("epoch")},
            CancellationToken::new(),
        );
        tokio::spawn(renew(connection.clone(), held.clone(), renewing.clone()));
        Ok((Self { connection: connection.clone(), held, _renewing: renewing.drop_guard() }, entry))
    }

    /// The entry, if it is still held. This is a write, so that it waits out any transaction in doubt.
    pub async fn read(&self) -> DbResult<Option<Document>> {
        let reply = self
            .connection
            .write(doc! {"findAndModify": COLLECTION, "query": &self.held, "update": renewal()})
            .await?;
        Ok(reply.get_document("value").ok().cloned())
    }
}

async fn renew(connection: Connection, held: Document, released: CancellationToken) {
    let renewal = doc! {"update": COLLECTION, "updates": [{"q": held, "u": renewal()}]};
    while released.run_until_cancelled(tokio::time::sleep(RENEW_EVERY)).await.is_some() {
        if let Err(error) = connection.write(renewal.clone()).await {
            tracing::warn!(error = %error.failure, "could not renew an entry of the journal");
        }
    }
}

/// Removes the entries that match `filter`. If all have the field `lasting`, it frees them instead.
pub async fn release(connection: &Connection, filter: Document, lasting: &str) -> DbResult<()> {
    let passing = doc! {"$and": [&filter, {lasting: {"$exists": false}}]};
    let removed = connection
        .write(doc! {"delete": COLLECTION, "deletes": [{"q": passing, "limit": 0}]})
        .await?;
    if number(&removed, "n") == 0 {
        let free = doc! {"q": filter, "u": {"$unset": {"holder": 1, "expires": 1}}, "multi": true};
        connection.write(doc! {"update": COLLECTION, "updates": [free]}).await?;
    }
    Ok(())
}
