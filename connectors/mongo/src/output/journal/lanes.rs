//! The entries that let several transactions publish to one target at once.
//!
//! Transactions that all moved the lease's offset would conflict. So each session has an entry of
//! its own, a lane. Batches commit in order, and the true offset is therefore the greatest of all.
//!
//! Lanes come and go in a transaction that also changes the lease. Only its holder can so open
//! them, and once they are closed, no transaction of theirs can commit.

use bson::doc;
use mongodb::ClientSession;

use super::{
    entry,
    lease::{TargetLease, change_entry},
    v1::{self, COLLECTION},
    v2::{self, JournalLaneV2},
};
use crate::error::DbResult;

pub struct Lane {
    pub session: ClientSession,
    id: String,
}

impl Lane {
    /// Within its transaction, says that the results up to `offset` are published once that commits.
    pub async fn advance(&mut self, lease: &TargetLease, offset: u64) -> DbResult<()> {
        let filter = doc! {"_id": &self.id, "session": self.session.id()};
        let change = doc! {"$set": {"offset": offset as i64}};
        change_entry(lease.connection(), filter, change, Some(&mut self.session)).await
    }
}

/// Closes any lanes that are left, and reads how many results have been published.
pub async fn settled_offset(lease: &mut TargetLease) -> DbResult<u64> {
    let sessions = lease.lanes().await?;
    let count = sessions.len();
    if count > 0 {
        entry::end_sessions(lease.connection(), sessions).await;
        close(lease, count).await?;
    }
    lease.offset().await
}

/// `offset` must be the lease's, which must have no lanes.
pub async fn open(lease: &TargetLease, count: usize, offset: u64) -> DbResult<Vec<Lane>> {
    let connection = lease.connection();
    let mut lanes = Vec::new();
    let mut upserts = Vec::new();
    for number in 0..count {
        let lane =
            Lane { session: connection.session().await?, id: v2::lane_id(lease.target(), number) };
        let stored = bson::serialize_to_document(&JournalLaneV2 {
            id: lane.id.clone(),
            version: v2::VERSION,
            session: lane.session.id().clone(),
            offset: offset as i64,
        })?;
        upserts.push(doc! {"q": {"_id": &lane.id}, "u": stored, "upsert": true});
        lanes.push(lane);
    }
    let sessions: Vec<_> = lanes.iter().map(|lane| lane.session.id()).collect();
    let change = doc! {"$set": {"version": v2::VERSION, "lanes": sessions}};

    let session = &mut connection.session().await?;
    lease.name_session(session).await?;
    connection.begin(session).await?;
    lease.change(doc! {"offset": offset as i64, "lanes": null}, change, Some(session)).await?;
    let upsert = doc! {"update": COLLECTION, "updates": upserts};
    connection.write_counted(upsert.try_into()?, Some(session)).await?;
    connection.commit(session).await?;
    Ok(lanes)
}

/// Gives the lease the offset of its `count` lanes, whose transactions must have ended.
pub async fn close(lease: &TargetLease, count: usize) -> DbResult<()> {
    let connection = lease.connection();
    let session = &mut connection.session().await?;
    lease.name_session(session).await?;
    connection.begin(session).await?;
    // First, so that a job which has lost the lease does not lock its successor's lanes.
    lease.renew(doc! {}, Some(session)).await?;
    let mut offset = 0;
    for number in 0..count {
        let id = v2::lane_id(lease.target(), number);
        let remove = doc! {"findAndModify": COLLECTION, "query": {"_id": id}, "remove": true};
        let reply = connection.write_raw(remove.try_into()?, Some(session)).await?;
        let lane: JournalLaneV2 =
            v1::read(reply.get_document("value").cloned().unwrap_or_default())?;
        offset = offset.max(lane.offset);
    }
    let change = doc! {"$set": {"version": v1::VERSION, "offset": offset}, "$unset": {"lanes": 1}};
    lease.change(doc! {}, change, Some(session)).await?;
    connection.commit(session).await
}
