//! Version 2 of the journal's entries. It is frozen, as version 1 is.
//!
//! It is version 1 with lanes. A lease has this version only while it has lanes, since a reader
//! that did not know of them would take too small an offset, and publish results again.

use bson::Document;
use serde::{Deserialize, Serialize};

pub const VERSION: i32 = 2;

/// What a lease has beside the fields of [`JournalLeaseV1`](super::v1::JournalLeaseV1).
#[derive(Serialize, Deserialize)]
pub struct JournalLanesV2 {
    /// The session of each lane's transactions, which a successor ends.
    #[serde(default)]
    pub lanes: Vec<Document>,
}

#[derive(Serialize, Deserialize)]
pub struct JournalLaneV2 {
    /// See [`lane_id`].
    #[serde(rename = "_id")]
    pub id: String,
    pub version: i32,
    /// The MongoDB session whose transactions alone may move the offset.
    pub session: Document,
    /// Where the last batch that the lane committed ends. All before it have been committed too.
    pub offset: i64,
}

/// No collection has such a name, so it is no lease's id.
pub fn lane_id(target: &str, lane: usize) -> String {
    format!("{target}${lane}")
}
