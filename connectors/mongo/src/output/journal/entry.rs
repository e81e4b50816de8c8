//! Taking, renewing and releasing an entry of either kind.

use std::time::{Duration, Instant};

use bson::{Bson, Document, doc};
use shardmill_common::{Failure, Result};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{v1::COLLECTION, version};
use crate::{
    clock::ServerClock,
    connection::{Connection, number},
    error::{DbResult, retrying, retrying_briefly},
    output::target::Target,
};

/// How long a dead job keeps others from its entries.
const EXPIRY_MS: i32 = 15_000;
const RENEW_EVERY: Duration = Duration::from_secs(3);
const POLL_EVERY: Duration = Duration::from_millis(200);

/// An entry that a run wants to hold.
pub struct WantedEntry {
    pub id: Bson,
    /// An expression that says whether it may be taken before it has expired.
    pub is_superseded: Bson,
    /// Expressions for what it gets on being taken, besides a version, a holder and an expiry.
    pub fields: Document,
}

/// An entry that this process holds, and renews until this is dropped.
pub struct HeldEntry {
    pub connection: Connection,
    /// Matches the entry for as long as it is held.
    pub filter: Document,
    pub clock: ServerClock,
    _renewing: DropGuard,
}

impl HeldEntry {
    /// Waits until the entry is free, and takes it. Also returns it as it then stands.
    pub async fn take(target: &Target, wanted: WantedEntry) -> Result<(Self, Document)> {
        let holder = target.holder();
        let clock = target.clock().await?;
        let entry = repeat_until_held(target, &wanted, clock).await?;

        let connection = target.connection.clone();
        let filter = doc! {"_id": wanted.id, "holder": holder, "epoch": entry.get("epoch")};
        let released = CancellationToken::new();
        tokio::spawn(keep_renewing(connection.clone(), filter.clone(), clock, released.clone()));
        Ok((Self { connection, filter, clock, _renewing: released.drop_guard() }, entry))
    }

    /// The entry, if it is still held. This is a write, so it waits out any transaction in doubt.
    pub async fn read(&self) -> DbResult<Option<Document>> {
        let renew = doc! {"findAndModify": COLLECTION, "query": &self.filter, "update": [renewal(self.clock)]};
        let reply = self.connection.write(renew).await?;
        Ok(reply.get_document("value").ok().cloned())
    }
}

/// An expression. It is also true of an entry that has no holder.
pub fn has_expired(clock: ServerClock) -> Document {
    doc! {"$lt": ["$expires", clock.now()]}
}

/// A stage of an update.
pub fn renewal(clock: ServerClock) -> Document {
    doc! {"$set": {"expires": next_expiry(clock)}}
}

/// Deletes the entries that match `filter`. If all have the field `kept_for`, it frees them
/// instead.
pub async fn release(connection: &Connection, filter: Document, kept_for: &str) -> DbResult<()> {
    let needless = doc! {"$and": [&filter, {kept_for: {"$exists": false}}]};
    // The hints are for a server that forbids collection scans.
    let statement = doc! {"q": needless, "limit": 0, "hint": {"_id": 1}};
    let delete = doc! {"delete": COLLECTION, "deletes": [statement]};
    if number(&connection.write(delete).await?, "n") == 0 {
        let unset = doc! {"$unset": {"holder": 1, "expires": 1}};
        let free = doc! {"q": filter, "u": unset, "multi": true, "hint": {"_id": 1}};
        connection.write(doc! {"update": COLLECTION, "updates": [free]}).await?;
    }
    Ok(())
}

/// Aborts their transactions. Only the same user may, and another must wait for them to expire.
pub async fn end_sessions(connection: &Connection, sessions: Vec<Document>) {
    // An empty list would mean all of the user's sessions.
    if !sessions.is_empty() {
        let admin = connection.on("admin");
        retrying_briefly(|| admin.ask(doc! {"killSessions": &sessions})).await.ok();
    }
}

/// The command that makes or takes the entry if it can, and either way answers with it.
fn take_if_free(wanted: &WantedEntry, holder: &str, clock: ServerClock) -> Document {
    let mut fields = wanted.fields.clone();
    fields.extend(
        doc! {"version": version::of_entry(), "holder": holder, "expires": next_expiry(clock)},
    );
    let is_free = doc! {"$or": [has_expired(clock), &wanted.is_superseded]};
    let may_be_taken = doc! {"$and": [version::is_known(), is_free]};
    let taken = doc! {"$mergeObjects": ["$$ROOT", fields]};
    doc! {
        "findAndModify": COLLECTION,
        "query": {"_id": &wanted.id},
        "update": [{"$replaceWith": {"$cond": [may_be_taken, taken, "$$ROOT"]}}],
        "upsert": true,
        "new": true,
    }
}

/// Takes the entry if it can, and either way returns it.
///
/// A write to the entry would wait for as long as its holder's transaction is open, which a dead
/// holder's is for a minute or more. So that one is ended first, and a live one is not waited on.
async fn try_to_take(
    target: &Target,
    wanted: &WantedEntry,
    clock: ServerClock,
) -> DbResult<Document> {
    let connection = &target.connection;
    let publishing = vec![
        doc! {"$match": {"_id": &wanted.id, "session": {"$exists": true}}},
        doc! {"$set": {"hasExpired": has_expired(clock)}},
    ];
    if let Some(entry) = connection.first(COLLECTION, publishing).await? {
        if !entry.get_bool("hasExpired")? {
            return Ok(entry);
        }
        end_sessions(connection, entry.get_document("session").cloned().into_iter().collect())
            .await;
    }
    let reply = connection.write(take_if_free(wanted, &target.holder(), clock)).await?;
    Ok(reply.get_document("value")?.clone())
}

async fn repeat_until_held(
    target: &Target,
    wanted: &WantedEntry,
    clock: ServerClock,
) -> Result<Document> {
    let started = Instant::now();
    let namespace = target.namespace();
    loop {
        let entry = retrying(|| try_to_take(target, wanted, clock)).await?;
        version::check(&entry, &namespace)?;
        let holder = entry.get_str("holder").unwrap_or_default();
        if holder == target.holder() {
            return Ok(entry);
        }
        if target.output.lease_wait.is_some_and(|patience| started.elapsed() >= patience) {
            let job = entry.get_str("run").unwrap_or(holder);
            return Err(Failure::refused(format!("job {job} is still writing to {namespace}"))
                .advise("run this one later, or raise shardmill.lease.wait"));
        }
        if target.run.stop.run_until_cancelled(sleep(POLL_EVERY)).await.is_none() {
            return Err(Failure::stopped());
        }
    }
}

async fn keep_renewing(
    connection: Connection,
    filter: Document,
    clock: ServerClock,
    released: CancellationToken,
) {
    while released.run_until_cancelled(sleep(RENEW_EVERY)).await.is_some() {
        let renew = doc! {"update": COLLECTION, "updates": [{"q": &filter, "u": [renewal(clock)]}]};
        if let Err(error) = connection.write(renew).await {
            tracing::warn!(error = %error.failure, "could not renew an entry of the journal");
        }
    }
}

fn next_expiry(clock: ServerClock) -> Document {
    doc! {"$add": [clock.now(), EXPIRY_MS]}
}
