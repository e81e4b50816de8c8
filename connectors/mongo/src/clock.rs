//! The time by which leases run out.
//!
//! Through mongos, `$$NOW` is the router's time. Two processes that judge one lease through two
//! routers would then disagree by as much as those clocks do. So both go by the shard's.

use std::time::Instant;

use bson::{Bson, DateTime, doc};
use mongodb::options::WriteConcern;

use crate::{
    connection::{Connection, Deployment},
    error::DbResult,
};

/// The `_id` of a document that exists only while the clock is read. No lease has this name.
const READING_ID: &str = "shardmill.clock";

/// The clock of the server that stores one collection.
#[derive(Clone, Copy)]
pub struct ServerClock {
    /// What a shard's clock said, and when. Any other server is asked directly.
    reading: Option<(DateTime, Instant)>,
}

impl ServerClock {
    pub async fn read(connection: &Connection, collection: &str) -> DbResult<Self> {
        if connection.deployment().await? != Deployment::Sharded {
            return Ok(Self { reading: None });
        }
        let connection = Connection { write_concern: WriteConcern::nodes(1), ..connection.clone() };
        // Of all that a login which may only read and write can ask, this alone is the shard's
        // time.
        let stamp = doc! {
            "findAndModify": collection,
            "query": {"_id": READING_ID},
            "update": {"$currentDate": {"now": true}},
            "upsert": true,
            "new": true,
        };
        let reply = connection.write(stamp).await?;
        let reading = (*reply.get_document("value")?.get_datetime("now")?, Instant::now());
        let delete =
            doc! {"delete": collection, "deletes": [{"q": {"_id": READING_ID}, "limit": 1}]};
        connection.write(delete).await?;
        Ok(Self { reading: Some(reading) })
    }

    /// An expression for the time, for a command that is about to be sent.
    pub fn now(&self) -> Bson {
        match self.reading {
            Some((time, read_at)) => time.saturating_add_duration(read_at.elapsed()).into(),
            None => "$$NOW".into(),
        }
    }
}
