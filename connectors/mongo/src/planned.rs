//! What planning tells readers: the specs of planned inputs, of splits and of scans.
//!
//! Coordinators store these with their plans, so a later release must still read every type here.
//! Add fields with defaults, and rename nothing.

use std::collections::BTreeMap;

use bson::{Binary, Bson, Document, Timestamp, doc, oid::ObjectId};
use serde::{Deserialize, Serialize};
use shardmill_common::plan::Plan;

use crate::route::{MongoRoute, Mongos};

/// Each shard's name, and the id of the election that its primary won.
pub type Elections = BTreeMap<String, ObjectId>;

/// What every reader needs to know about a collection as it was planned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedCollection {
    pub namespace: String,
    /// Those of the input's URI. A target with the same hosts can use the same `routers`.
    pub hosts: String,
    pub routers: Vec<Mongos>,
    /// The collection that holds the documents: the input itself, or the one under a view.
    pub stored_in: String,
    pub uuid: Option<Binary>,
    /// Whether a `find` on the input can name that UUID.
    pub names_uuid: bool,
    /// The index that [`SplitPart::Range`]s lie along.
    pub hint: Option<Bson>,
    /// The collation to read with, if not the collection's own.
    pub collation: Option<Document>,
    pub own_collation: Option<Document>,
    pub batch_documents: u32,
    /// Whether the job has a filter that no index serves.
    pub filter_scans: bool,
    /// The signed `$clusterTime` that follows every write made before the job. A standalone has
    /// none.
    pub cluster_time: Option<Document>,
    pub behind_mongos: bool,
    /// Whether its documents may migrate between shards.
    pub sharded: bool,
    /// `None` if no login may read the config database.
    pub config_login: Option<ConfigLogin>,
    /// Whether it is a view that also reads other collections.
    #[serde(default)]
    pub reads_others: bool,
    #[serde(default)]
    pub is_clustered: bool,
    pub placement: Option<ChunkPlacement>,
    /// That of the shard which was the last to get or give a chunk.
    #[serde(default)]
    pub newest_version: Option<ShardVersion>,
    /// `None` if they do not matter, or could not be learnt.
    #[serde(default)]
    pub elections: Option<Elections>,
}

impl PlannedCollection {
    /// The inputs of `plan` that are collections, in order.
    pub fn all_in(plan: &Plan) -> Vec<Self> {
        plan.inputs.iter().filter_map(|input| input.spec.decode().ok()).collect()
    }
}

/// Whose login may read the config database.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ConfigLogin {
    AuthUri,
    Input,
}

/// What shows later whether a chunk has moved since planning.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChunkPlacement {
    /// Changes when the collection is renamed or its key refined.
    pub generation: Timestamp,
    /// When a chunk last arrived on a shard.
    pub newest_arrival: Timestamp,
}

/// The spec of a split of a collection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CollectionSplit {
    pub parts: Vec<SplitPart>,
    /// The chunks that it was cut from, all of one shard.
    pub chunks: Vec<Chunk>,
}

/// What one cursor reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SplitPart {
    /// A stretch of an index. The guard is true for all of it, and only spares other shards the
    /// query.
    Range { bounds: Bounds, guard: Document },
    /// The documents that match a filter.
    Matching(Document),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub bounds: Bounds,
    pub shard: String,
}

/// Index keys from `min` up to, but not including, `max`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub min: Document,
    pub max: Document,
}

/// The spec of a scan of a collection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CollectionScan {
    pub extent: ScanExtent,
    /// The chunks that the scan is for, if the collection is sharded and their moves can be seen.
    pub shard_version: Option<ShardVersion>,
}

/// Which documents a scan reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ScanExtent {
    /// Those that match `filter`, in stored order, and then those of `rest`. It is exact by any
    /// route that is not direct.
    Keys { filter: Document, rest: Vec<SplitPart> },
    /// Those that a shard owns, or some of them. It must be read directly, and its orphans are
    /// told by the scan's version.
    Shard { records: Option<RecordRange> },
    /// Some of those of a standalone or a replica set.
    Records(RecordRange),
}

impl ScanExtent {
    pub(crate) fn records(&self) -> Option<&RecordRange> {
        match self {
            Self::Keys { .. } => None,
            Self::Shard { records } => records.as_ref(),
            Self::Records(records) => Some(records),
        }
    }
}

/// The documents whose record ids are above `after`, up to and including `last`.
///
/// Every member numbers its records itself, so only the one that was asked can serve the range.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordRange {
    pub member: MongoRoute,
    /// A restart changes it, and a member may have been restarted in order to be synced afresh.
    pub process: ObjectId,
    pub after: i64,
    /// `None` reads to the end of the collection.
    pub last: Option<i64>,
}

/// Stands for the set of chunks that one shard owns, however many they are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShardVersion {
    pub shard: String,
    pub epoch: ObjectId,
    /// As in [`ChunkPlacement`].
    pub generation: Timestamp,
    /// The highest version of its chunks. Its `time` rises whenever one arrives or leaves.
    pub newest_chunk: Timestamp,
}

impl ShardVersion {
    /// Whether the shard owns the same keys in both versions.
    pub(crate) fn owns_as(&self, other: &Self) -> bool {
        self.generation == other.generation && self.newest_chunk.time == other.newest_chunk.time
    }

    /// As mongos sends it in `shardVersion`. The shard then leaves out its orphans, keeps the rest
    /// for as long as the cursor is open, and refuses the command if its own version is another.
    pub(crate) fn to_argument(&self) -> Document {
        doc! {"e": self.epoch, "t": self.generation, "v": self.newest_chunk}
    }
}

/// The spec of a split of a GridFS bucket: the records of a file that begin in a range of its
/// bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GridFsSplit {
    pub id: Bson,
    /// Of the whole file.
    pub length: u64,
    pub start: u64,
    pub end: u64,
}
