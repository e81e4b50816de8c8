//! Drops the claims and staging collections of jobs that have died.
//!
//! A job claims its entry in the journal before it creates staging, and needs the lease on its
//! target to decide. So once its claim has run out and its lease is gone, its staging is of no
//! use, even if it wakes.

use bson::{Document, doc};

use super::{
    journal::{self, COLLECTION, VERSION},
    staging,
};
use crate::mongo::{connection::Connection, error::DbResult, reader::Reader};

/// Returns whether it spared the staging of any job but `own`.
pub async fn clear(connection: &Connection, own: &str) -> DbResult<bool> {
    let of_jobs = doc! {"name": {"$gt": staging::PREFIX, "$lt": format!("{}~", staging::PREFIX)}};
    let listed = connection
        .ask_all(doc! {"listCollections": 1, "filter": of_jobs, "nameOnly": true})
        .await?;
    let names = listed.iter().filter_map(|entry| entry.get_str("name").ok());
    let others: Vec<_> = names.filter(|name| staging::holder(name) != own).collect();
    let is_claim = doc! {"$type": "object"};
    let of_the_dead = doc! {"_id": &is_claim, "holder": {"$exists": true}, "version": VERSION, "$expr": journal::has_expired()};
    journal::release(connection, of_the_dead, "published").await?;

    let (reader, count) = (Reader::primary(connection), others.len());
    let has_entry = async |filter: Document| {
        let filter = doc! {"$or": [filter, {"version": {"$ne": VERSION}}]};
        let found =
            reader.all(doc! {"find": COLLECTION, "filter": filter, "projection": {"version": 1}, "limit": 1}).await?;
        DbResult::Ok(!found.is_empty())
    };
    let mut dropped = 0;
    for name in others {
        let holder = staging::holder(name);
        if has_entry(doc! {"_id": &is_claim, "holder": holder}).await? {
            continue;
        }
        journal::release(connection, doc! {"holder": holder, "version": VERSION}, "decision")
            .await?;
        if !has_entry(doc! {"decision.staging.collection": name}).await? {
            tracing::info!(
                collection = connection.namespace(name),
                "dropping the staging of a dead job"
            );
            staging::discard(connection, name).await?;
            dropped += 1;
        }
    }
    Ok(dropped < count)
}
