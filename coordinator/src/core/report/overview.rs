//! The cluster as a whole, for the web page and the metrics.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;
use shardmill_common::{
    host::Host,
    ids::WorkerId,
    plan::Plan,
    protocol::{Registration, Usage},
};
use shardmill_proto::Receipt;

use crate::core::pool::WorkerPool;

/// Clients choose their own names, and each pair of them is a series of the metrics.
const MAX_CLIENTS: usize = 200;

/// What the jobs that have ended in this term add up to.
#[derive(Clone, Default)]
pub struct JobTotals {
    pub by_state: BTreeMap<String, u64>,
    /// By user and application, for jobs that name either.
    pub by_client: BTreeMap<(String, String), u64>,
    pub input_documents: u64,
    pub published_documents: u64,
    pub splits: u64,
    pub local_splits: u64,
    pub retries: u64,
}

impl JobTotals {
    pub(in crate::core) fn add(&mut self, receipt: &Receipt) {
        *self.by_state.entry(receipt.state().word()).or_default() += 1;
        self.input_documents = self.input_documents.saturating_add(receipt.input_documents);
        self.published_documents =
            self.published_documents.saturating_add(receipt.published_documents);
        self.splits += receipt.finished_splits;
        self.local_splits += receipt.local_splits;
        self.retries += receipt.retries;
        self.count_client(receipt);
    }

    fn count_client(&mut self, Receipt { user, application, .. }: &Receipt) {
        if user.is_none() && application.is_none() {
            return;
        }
        let mut client =
            (user.clone().unwrap_or_default(), application.clone().unwrap_or_default());
        if self.by_client.len() >= MAX_CLIENTS && !self.by_client.contains_key(&client) {
            client = ("(other)".into(), "(other)".into());
        }
        *self.by_client.entry(client).or_default() += 1;
    }
}

/// A worker as it is now.
pub struct WorkerView {
    pub id: WorkerId,
    pub registration: Registration,
    pub busy_slots: u32,
    pub usage: Usage,
    /// How long ago it was last heard from.
    pub silence: Duration,
    /// Of the shards that jobs have read, those on its host.
    pub shards: Vec<String>,
}

/// A shard that jobs have read, and that has no worker beside it.
#[derive(Serialize)]
pub struct UnservedShard {
    shard: String,
    hosts: Vec<String>,
}

/// The hosts on which each named location could be read, when a job last planned to.
#[derive(Default)]
pub struct KnownShards(BTreeMap<String, Vec<Host>>);

impl KnownShards {
    pub fn learn(&mut self, plan: &Plan) {
        for location in &plan.locations {
            if let Some(name) = &location.name {
                self.0.insert(name.clone(), location.hosts.clone());
            }
        }
    }

    pub fn workers(&self, pool: &WorkerPool, now: Duration) -> Vec<WorkerView> {
        let mut views = Vec::new();
        for (id, worker) in pool.iter() {
            let own = &worker.registration.host;
            let beside = self.0.iter().filter(|(_, hosts)| hosts.iter().any(|host| host.is(own)));
            views.push(WorkerView {
                id,
                registration: worker.registration.clone(),
                busy_slots: worker.busy_slots,
                usage: worker.usage,
                silence: now.saturating_sub(worker.last_heard),
                shards: beside.map(|(shard, _)| shard.clone()).collect(),
            });
        }
        views
    }

    pub fn unserved(&self, pool: &WorkerPool) -> Vec<UnservedShard> {
        let has_worker = |host: &Host| pool.registrations().any(|worker| worker.host.is(host));
        let mut unserved = Vec::new();
        for (shard, hosts) in &self.0 {
            if !hosts.iter().any(has_worker) {
                let hosts = hosts.iter().map(|host| host.name.clone()).collect();
                unserved.push(UnservedShard { shard: shard.clone(), hosts });
            }
        }
        unserved
    }
}
