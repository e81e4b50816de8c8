//! How an input is cut into splits, and where each can be read locally.

use std::{path::PathBuf, sync::Arc, time::SystemTime};

use bson::{Binary, Bson, Document, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{host::Host, job::Format};

/// Beyond this, splits grow past `mongo.input.split_size` so that a plan stays small.
pub const MAX_SPLITS: u64 = 1_000_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// One for each input.
    pub sources: Vec<Source>,
    #[serde(default)]
    pub inherited: Arc<Inherited>,
    /// Together they hold every document of the input once.
    pub splits: Vec<Split>,
    /// None, or one for each location: the same documents as its splits, for one task to read in stored order.
    #[serde(default)]
    pub sweeps: Vec<Split>,
    pub locations: Vec<Location>,
    /// Every mongos of the first collection read that was found to answer.
    pub routers: Vec<Router>,
    /// An estimate, for progress bars. 0 if there is none.
    pub documents: u64,
    /// How the input was cut, in words.
    pub method: String,
    pub warnings: Vec<String>,
}

impl Plan {
    /// Adds the plan of the job's next input.
    pub fn append(&mut self, mut next: Self) {
        next.locations.iter_mut().for_each(|location| location.input = self.sources.len());
        next.splits
            .iter_mut()
            .chain(&mut next.sweeps)
            .for_each(|split| split.location += self.locations.len());
        if !self.sources.iter().any(|source| matches!(source, Source::Mongo(_))) {
            self.routers = next.routers;
        }
        if !self.method.contains(&next.method) {
            self.method +=
                &format!("{}{}", if self.method.is_empty() { "" } else { ", and " }, next.method);
        }
        self.sources.extend(next.sources);
        self.splits.extend(next.splits);
        self.sweeps.extend(next.sweeps);
        self.locations.extend(next.locations);
        self.documents += next.documents;
        self.warnings.extend(next.warnings);
        if self.sources.len() > 1 && self.sweeps.len() < self.locations.len() {
            self.sweeps.clear();
        }
    }
}

/// What job code takes from the database that it reads, as it stood at planning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inherited {
    /// How keys compare text.
    pub collation: Option<Document>,
    /// The values in `system.js`, by name.
    pub stored: Document,
}

/// What every reader needs to know about the input as it was planned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    /// Files, on disk or in GridFS, which their splits describe.
    Files,
    Mongo(Box<MongoSource>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub path: PathBuf,
    pub format: Format,
    pub is_gzipped: bool,
    pub bytes: u64,
    pub modified: SystemTime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MongoSource {
    /// The collection that holds the documents: the input itself, or the one under a view.
    pub stored_in: String,
    pub uuid: Option<Binary>,
    /// Whether a `find` on the input can name that UUID.
    pub names_uuid: bool,
    /// The index that [`Part::Range`]s lie along.
    pub hint: Option<Bson>,
    /// The collation to read with, if not the collection's own.
    pub collation: Option<Document>,
    pub own_collation: Option<Document>,
    pub batch_documents: u32,
    /// Whether the job has a filter that no index serves.
    #[serde(default)]
    pub filter_scans: bool,
    /// The signed `$clusterTime` that follows every write made before the job. A standalone has none.
    pub cluster_time: Option<Document>,
    pub behind_mongos: bool,
    /// Whether its documents may migrate between shards.
    pub sharded: bool,
    pub placement: Option<Placement>,
}

/// What shows later whether a chunk has moved since planning.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placement {
    /// Changes when the collection is renamed or its key refined.
    pub generation: Timestamp,
    /// When a chunk last arrived on a shard.
    pub newest_arrival: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    /// An index into [`Plan::locations`].
    pub location: usize,
    /// An estimate.
    pub bytes: u64,
    pub parts: Vec<Part>,
    /// The chunks that it was cut from, all of one shard.
    pub chunks: Vec<Chunk>,
}

impl Split {
    /// A split of the first location that follows no chunks.
    pub fn of(part: Part, bytes: u64) -> Self {
        Self { location: 0, bytes, parts: vec![part], chunks: Vec::new() }
    }

    pub fn shard(&self) -> Option<&str> {
        self.chunks.first().map(|chunk| chunk.shard.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub bounds: Bounds,
    pub shard: String,
}

/// What one cursor reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part {
    /// Whole records of a file.
    File { file: DataFile, start: u64, end: u64 },
    /// The records of a GridFS file, `length` bytes long, that begin in a range of its bytes.
    GridFile { id: Bson, length: u64, start: u64, end: u64 },
    /// A stretch of an index. The guard is true for all of it, and only spares other shards the query.
    Range { bounds: Bounds, guard: Document },
    /// The documents that match a filter.
    Matching(Document),
    /// The same, found by scanning the collection.
    Swept(Document),
}

/// Index keys from `min` up to, but not including, `max`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub min: Document,
    pub max: Document,
}

/// Where some splits are stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Location {
    /// An index into [`Plan::sources`], and into the job's inputs.
    #[serde(default)]
    pub input: usize,
    pub shard: Option<String>,
    /// The hosts on which they can be read without crossing the network.
    pub places: Vec<Place>,
    /// Why `places` is empty, if it is.
    pub obstacle: Option<String>,
    /// How any other host reads them.
    pub remote: Route,
}

impl Location {
    /// A location that no host is local to, and why.
    pub fn nowhere(obstacle: impl Into<String>) -> Self {
        Self {
            input: 0,
            shard: None,
            places: Vec::new(),
            obstacle: Some(obstacle.into()),
            remote: Route::Uri,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub host: Host,
    pub route: Route,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Router {
    pub host: Host,
    pub address: String,
}

/// Which server a reader connects to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Route {
    /// The hosts of the job's URI.
    Uri,
    /// One mongos, with a `$readPreference` that leads it to the shard member beside it.
    Router { address: String, pin: Option<Document> },
    /// One member of a replica set that is not a shard.
    Member { address: String },
    /// A shard, bypassing mongos: through its replica set, or else at its one address.
    Shard { replica_set: Option<String>, addresses: Vec<String> },
    /// The hosts of the job's URI, reading from primaries whatever its read preference.
    Primary,
}

impl Route {
    /// The address of the mongos, if it names one.
    pub fn router(&self) -> Option<&str> {
        if let Self::Router { address, .. } = self { Some(address) } else { None }
    }

    /// The route to try after a read by this one could not be shown to be complete.
    pub fn safer(&self) -> Option<Self> {
        match self {
            Self::Shard { .. } => Some(Self::Uri),
            Self::Uri | Self::Router { .. } | Self::Member { .. } => Some(Self::Primary),
            Self::Primary => None,
        }
    }
}

/// The collection beside the target that takes the results until all of them are there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Staging {
    pub collection: String,
    /// Every write names it, so a worker that wakes after the job can recreate nothing.
    pub uuid: Binary,
}
