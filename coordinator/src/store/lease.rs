//! Chooses the leader among the coordinators that share a store.
//!
//! One document says who holds the lease, and until when by the server's clock. Each taking of the
//! lease raises its epoch. The document also has the version of the whole store.

use bson::doc;
use shardmill_common::{Failure, Result, ids::JobId};
use shardmill_mongo::number;

use super::{database::StateDatabase, v1, v2};

const LEADER: &str = "shardmill.leader";
const KNOWN_VERSIONS: [i32; 2] = [v1::VERSION, v2::VERSION];
/// How long a standby waits for a leader that has died.
const LEASE_MS: i32 = 6000;

/// This process's part in choosing the leader.
pub struct LeaderElection {
    database: StateDatabase,
    /// Stands for this process.
    holder: String,
}

impl LeaderElection {
    /// It does not wait for the server.
    pub async fn open(uri: &str) -> Result<Self> {
        Ok(Self { database: StateDatabase::open(uri).await?, holder: JobId::random().to_string() })
    }

    /// Takes the lease, unless another coordinator holds it.
    pub async fn try_to_lead(&self) -> Result<Option<LeaderLease>> {
        let clock = self.database.clock(LEADER).await?;
        let is_known = doc! {"$in": [{"$ifNull": ["$version", v2::VERSION]}, &KNOWN_VERSIONS[..]]};
        let has_expired = doc! {"$lt": ["$expires", clock.now()]};
        let is_ours = doc! {"$eq": ["$holder", &self.holder]};
        let is_free = doc! {"$and": [is_known, {"$or": [has_expired, is_ours]}]};
        let new_term = doc! {
            "version": v2::VERSION,
            "holder": &self.holder,
            "epoch": {"$add": [{"$ifNull": ["$epoch", 0]}, 1]},
            "expires": {"$add": [clock.now(), LEASE_MS]},
        };
        let taken = doc! {"$mergeObjects": ["$$ROOT", new_term]};
        let take_if_free = doc! {
            "findAndModify": LEADER,
            "query": {"_id": "leader"},
            "update": [{"$replaceWith": {"$cond": [is_free, taken, "$$ROOT"]}}],
            "upsert": true,
            "new": true,
        };

        let reply = self.database.write_once(take_if_free).await?;
        let leader = reply.get_document("value")?;
        if !KNOWN_VERSIONS.contains(&(number(leader, "version") as i32)) {
            return Err(Failure::settings(
                "a newer release of Shardmill wrote this store; use that release",
            ));
        }
        if leader.get_str("holder")? != self.holder {
            return Ok(None);
        }
        let epoch = number(leader, "epoch") as u32;
        Ok(Some(LeaderLease { database: self.database.clone(), epoch }))
    }
}

/// The right to lead for one term, which lasts while it is renewed.
#[derive(Clone)]
pub struct LeaderLease {
    pub(super) database: StateDatabase,
    pub(super) epoch: u32,
}

impl LeaderLease {
    /// Returns whether the term goes on.
    pub async fn renew(&self) -> Result<bool> {
        self.expire_in(LEASE_MS).await
    }

    /// Lets a standby take over at once.
    pub async fn resign(&self) -> Result<()> {
        self.expire_in(-1).await?;
        Ok(())
    }

    /// Returns whether the lease was still this term's.
    async fn expire_in(&self, milliseconds: i32) -> Result<bool> {
        // Read each time, since a term may last long enough for two clocks to drift apart.
        let clock = self.database.clock(LEADER).await?;
        let statement = doc! {
            "q": {"_id": "leader", "epoch": self.epoch},
            "u": [{"$set": {"expires": {"$add": [clock.now(), milliseconds]}}}],
        };
        self.database.update(LEADER, statement).await
    }
}
