//! What all of a worker's tasks share.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64},
};

use shardmill_connectors::Connectors;
use shardmill_languages::Languages;
use tokio_util::task::TaskTracker;

use crate::{
    budget::MemoryBudget, scratch::Scratch, shipped::FileCache, shuffle::Peers, slots::Slots,
    writes::WriteLimits,
};

pub struct WorkerContext {
    /// That of its host, as `shardmill workers` lists it.
    pub name: String,
    pub connectors: Connectors,
    pub languages: Languages,
    pub scratch: Arc<Scratch>,
    pub files: FileCache,
    pub peers: Peers,
    pub budget: MemoryBudget,
    pub cores: usize,
    pub slots: Slots,
    pub writes: WriteLimits,
    /// Sinks' writes, which may outlive the tasks that began them.
    pub running_writes: TaskTracker,
    pub counters: WorkerCounters,
}

/// For `/metrics`.
#[derive(Default)]
pub struct WorkerCounters {
    pub is_connected: AtomicBool,
    pub succeeded: AtomicU64,
    pub failed: AtomicU64,
    pub stopped: AtomicU64,
    pub read_bytes: AtomicU64,
    pub fetched_bytes: AtomicU64,
    pub staged_documents: AtomicU64,
}
