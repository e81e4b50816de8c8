//! The cluster as a whole, for the web page and the metrics.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;
use shardmill_common::host::Host;
use shardmill_proto::{Receipt, WorkerStatus};

use super::Core;

/// What the jobs that have ended in this term add up to.
#[derive(Clone, Default)]
pub struct Totals {
    pub by_state: BTreeMap<String, u64>,
    pub input_documents: u64,
    pub published_documents: u64,
    pub splits: u64,
    pub local_splits: u64,
    pub retries: u64,
}

impl Totals {
    pub fn add(&mut self, receipt: &Receipt) {
        *self.by_state.entry(receipt.state().word()).or_default() += 1;
        self.input_documents += receipt.input_documents;
        self.published_documents += receipt.published_documents;
        self.splits += receipt.finished_splits;
        self.local_splits += receipt.local_splits;
        self.retries += receipt.retries;
    }
}

#[derive(Serialize)]
pub struct LonelyShard {
    shard: String,
    hosts: Vec<String>,
}

impl Core {
    pub fn workers(&self, now: Duration) -> Vec<WorkerStatus> {
        let beside = |host: &Host| {
            let shards =
                self.shards.iter().filter(|(_, hosts)| hosts.iter().any(|other| other.is(host)));
            shards.map(|(shard, _)| shard.clone()).collect()
        };
        self.pool
            .iter()
            .map(|(id, it)| WorkerStatus {
                shards: beside(&it.registration.host),
                ..it.status(id, now)
            })
            .collect()
    }

    /// Of the shards that jobs have read, those that have no worker beside them.
    pub fn lonely_shards(&self) -> Vec<LonelyShard> {
        let has_worker =
            |host: &Host| self.pool.iter().any(|(_, worker)| worker.registration.host.is(host));
        let lonely = self.shards.iter().filter(|(_, hosts)| !hosts.iter().any(has_worker));
        let describe = |(shard, hosts): (&String, &Vec<Host>)| LonelyShard {
            shard: shard.clone(),
            hosts: hosts.iter().map(|host| host.name.clone()).collect(),
        };
        lonely.map(describe).collect()
    }
}
