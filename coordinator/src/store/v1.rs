//! Version 1 of the state store. It is frozen, and only read.
//!
//! A layout of this version spells out collections, GridFS files and files. Fields that are not
//! listed here are passed over, such as `sweeps`, which were a second way to read the documents of
//! the splits. A job that has ended is stored as in version 2.

use std::{collections::BTreeSet, net::IpAddr, path::PathBuf, time::SystemTime};

use bson::{Binary, Bson, DateTime, Document, Timestamp};
use serde::Deserialize;

pub const VERSION: i32 = 1;

/// A job that has not ended.
#[derive(Deserialize)]
pub struct JobV1 {
    #[serde(rename = "_id")]
    pub id: String,
    pub epoch: u32,
    pub submitted: DateTime,
    pub fingerprint: String,
    pub settings: Vec<(String, String)>,
    pub layout: Option<LayoutPartsV1>,
    /// Stages.
    #[serde(default)]
    pub uncombined: Vec<usize>,
    #[serde(default)]
    pub publishing: bool,
    #[serde(rename = "brakes")]
    pub throttle: Option<ThrottleV1>,
}

#[derive(Deserialize)]
pub struct LayoutPartsV1 {
    pub epoch: u32,
    pub parts: u32,
}

#[derive(Deserialize)]
pub struct ThrottleV1 {
    pub is_paused: bool,
    pub rates: RatesV1,
}

#[derive(Deserialize)]
pub struct RatesV1 {
    pub input: u64,
    pub output: u64,
}

#[derive(Deserialize)]
pub struct LayoutV1 {
    pub plan: PlanV1,
    #[serde(rename = "nodes")]
    pub stages: Vec<StageLayoutV1>,
}

#[derive(Deserialize)]
pub struct StageLayoutV1 {
    #[serde(rename = "reads")]
    pub feeds: Vec<FeedLayoutV1>,
    pub reducers: Option<u32>,
    pub broadcast: Option<usize>,
}

#[derive(Deserialize)]
pub struct FeedLayoutV1 {
    /// The splits of each map task, all of one location.
    pub maps: Vec<Vec<usize>>,
}

#[derive(Deserialize)]
pub struct PlanV1 {
    /// One for each input.
    pub sources: Vec<SourceV1>,
    #[serde(rename = "inherited", default)]
    pub context: CodeContextV1,
    pub splits: Vec<SplitV1>,
    pub locations: Vec<LocationV1>,
    /// Those of the first input that is a collection.
    pub routers: Vec<MongosV1>,
    pub documents: u64,
    pub method: String,
    pub warnings: Vec<String>,
}

#[derive(Default, Deserialize)]
pub struct CodeContextV1 {
    pub collation: Option<Document>,
    pub stored: Document,
}

#[derive(Deserialize)]
pub enum SourceV1 {
    /// On disk or in GridFS.
    Files,
    Mongo(Box<CollectionV1>),
}

#[derive(Deserialize)]
pub struct CollectionV1 {
    pub stored_in: String,
    pub uuid: Option<Binary>,
    pub names_uuid: bool,
    pub hint: Option<Bson>,
    pub collation: Option<Document>,
    pub own_collation: Option<Document>,
    pub batch_documents: u32,
    #[serde(default)]
    pub filter_scans: bool,
    pub cluster_time: Option<Document>,
    pub behind_mongos: bool,
    pub sharded: bool,
    pub placement: Option<ChunkPlacementV1>,
}

#[derive(Deserialize)]
pub struct ChunkPlacementV1 {
    pub generation: Timestamp,
    pub newest_arrival: Timestamp,
}

#[derive(Deserialize)]
pub struct SplitV1 {
    pub location: usize,
    pub bytes: u64,
    pub parts: Vec<SplitPartV1>,
    pub chunks: Vec<ChunkV1>,
}

#[derive(Deserialize)]
pub enum SplitPartV1 {
    File { file: DataFileV1, start: u64, end: u64 },
    GridFile { id: Bson, length: u64, start: u64, end: u64 },
    Range { bounds: BoundsV1, guard: Document },
    Matching(Document),
}

#[derive(Deserialize)]
pub struct DataFileV1 {
    pub path: PathBuf,
    pub format: FormatV1,
    pub is_gzipped: bool,
    pub bytes: u64,
    pub modified: SystemTime,
}

#[derive(Deserialize)]
pub enum FormatV1 {
    Bson,
    Json,
    JsonArray,
    Csv,
    Tsv,
    Text,
}

#[derive(Deserialize)]
pub struct ChunkV1 {
    pub bounds: BoundsV1,
    pub shard: String,
}

#[derive(Deserialize)]
pub struct BoundsV1 {
    pub min: Document,
    pub max: Document,
}

#[derive(Deserialize)]
pub struct LocationV1 {
    #[serde(default)]
    pub input: usize,
    pub shard: Option<String>,
    pub places: Vec<LocalRouteV1>,
    pub obstacle: Option<String>,
    pub remote: RouteV1,
}

#[derive(Deserialize)]
pub struct LocalRouteV1 {
    pub host: HostV1,
    pub route: RouteV1,
}

#[derive(Deserialize)]
pub struct MongosV1 {
    pub host: HostV1,
    pub address: String,
}

#[derive(Deserialize)]
pub struct HostV1 {
    pub name: String,
    pub addresses: BTreeSet<IpAddr>,
}

#[derive(Deserialize)]
pub enum RouteV1 {
    Uri,
    Router { address: String, pin: Option<Document> },
    Member { address: String },
    Shard { replica_set: Option<String>, addresses: Vec<String> },
    Primary,
}
