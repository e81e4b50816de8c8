//! Drops the claims and staging collections of jobs that have died.
//!
//! A job claims its entry in the journal before it creates staging, and needs the lease on its
//! target to decide. So once its claim has run out and its lease is gone, its staging is of no
//! use, even if it wakes.

use bson::{Document, doc};

use super::{
    journal::{entry, v1, v3, version},
    staging,
    target::Target,
};
use crate::{connection::Connection, error::DbResult, reader::Reader};

/// Returns whether it spared the staging of any other run.
pub async fn clear(target: &Target) -> DbResult<bool> {
    let connection = &target.connection;
    let mut names = staging::list(connection).await?;
    names.retain(|name| staging::holder(name) != target.holder());

    let dead_claims = doc! {
        "_id": is_claim(),
        "version": version::known(),
        "holder": {"$exists": true},
        "$expr": entry::has_expired(target.clock().await?),
    };
    entry::release(connection, dead_claims, "published").await?;

    let mut has_spared = false;
    for name in &names {
        has_spared |= !drop_if_dead(connection, name).await?;
    }
    Ok(has_spared)
}

/// Returns whether it dropped the staging collection `name`.
async fn drop_if_dead(connection: &Connection, name: &str) -> DbResult<bool> {
    let holder = staging::holder(name);
    if may_have_entry(connection, doc! {"_id": is_claim(), "holder": holder}).await? {
        return Ok(false);
    }
    let its_lease = doc! {"holder": holder, "version": version::known()};
    entry::release(connection, its_lease, "decision").await?;
    if may_have_entry(connection, doc! {"decision.staging.collection": name}).await? {
        return Ok(false);
    }
    tracing::info!(collection = connection.namespace(name), "dropping the staging of a dead job");
    staging::discard(connection, name).await?;
    Ok(true)
}

/// An entry of an unknown version could mean anything, so it counts as a match.
async fn may_have_entry(connection: &Connection, filter: Document) -> DbResult<bool> {
    let of_a_plan = doc! {"version": v3::VERSION, "_id": {"$type": "object"}};
    let find = doc! {
        "find": v1::COLLECTION,
        "filter": {"$or": [filter, {"$nor": [{"version": version::known()}, of_a_plan]}]},
        "hint": {"_id": 1},
        "projection": {"version": 1},
        "limit": 1,
    };
    Ok(!Reader::primary(connection).all(find).await?.is_empty())
}

/// Matches the `_id` of a claim. That of a lease is a string.
fn is_claim() -> Document {
    doc! {"$type": "object"}
}
