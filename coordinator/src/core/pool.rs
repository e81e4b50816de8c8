//! The workers that are alive, and their free slots.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use shardmill_common::{
    ids::WorkerId,
    protocol::{Registration, Usage},
};
use shardmill_proto::WorkerStatus;

#[derive(Default)]
pub struct Pool {
    workers: BTreeMap<WorkerId, Worker>,
    /// Those with a free slot, by how many they have.
    idle: BTreeSet<(Reverse<u32>, WorkerId)>,
}

pub struct Worker {
    pub registration: Registration,
    busy_slots: u32,
    last_heard: Duration,
    usage: Usage,
}

impl Pool {
    pub fn add(&mut self, id: WorkerId, registration: Registration, now: Duration) {
        self.workers.insert(
            id,
            Worker { busy_slots: 0, registration, last_heard: now, usage: Usage::default() },
        );
        self.change_busy_slots(id, 0);
    }

    /// Returns whether the worker was there.
    pub fn remove(&mut self, id: WorkerId) -> bool {
        let Some(worker) = self.workers.remove(&id) else { return false };
        self.idle.remove(&(Reverse(worker.free_slots()), id));
        true
    }

    pub fn get(&self, id: WorkerId) -> Option<&Registration> {
        self.workers.get(&id).map(|worker| &worker.registration)
    }

    pub fn iter(&self) -> impl Iterator<Item = (WorkerId, &Worker)> {
        self.workers.iter().map(|(id, worker)| (*id, worker))
    }

    /// Returns whether the worker is still counted as alive.
    pub fn heard_from(&mut self, id: WorkerId, now: Duration) -> bool {
        self.workers.get_mut(&id).map(|worker| worker.last_heard = now).is_some()
    }

    pub fn silent_since(&self, time: Duration) -> Vec<WorkerId> {
        self.iter().filter(|(_, worker)| worker.last_heard < time).map(|(id, _)| id).collect()
    }

    pub fn note_usage(&mut self, id: WorkerId, usage: Usage) {
        self.workers.get_mut(&id).into_iter().for_each(|worker| worker.usage = usage);
    }

    pub fn drain(&mut self, id: WorkerId) {
        self.workers
            .get_mut(&id)
            .into_iter()
            .for_each(|worker| worker.registration.is_draining = true);
    }

    pub fn draining(&self) -> Vec<WorkerId> {
        self.iter()
            .filter(|(_, worker)| worker.registration.is_draining)
            .map(|(id, _)| id)
            .collect()
    }

    pub fn is_free(&self, id: WorkerId) -> bool {
        self.workers.get(&id).is_some_and(|worker| worker.free_slots() > 0)
    }

    pub fn has_free_slot(&self) -> bool {
        !self.idle.is_empty()
    }

    /// The workers that have a free slot.
    pub fn least_busy_first(&self) -> impl Iterator<Item = WorkerId> {
        self.idle.iter().map(|&(_, id)| id)
    }

    pub fn change_busy_slots(&mut self, id: WorkerId, change: i32) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        self.idle.remove(&(Reverse(worker.free_slots()), id));
        worker.busy_slots = worker.busy_slots.saturating_add_signed(change);
        if worker.free_slots() > 0 {
            self.idle.insert((Reverse(worker.free_slots()), id));
        }
    }
}

impl Worker {
    fn free_slots(&self) -> u32 {
        self.registration.slots.saturating_sub(self.busy_slots)
    }

    pub fn status(&self, id: WorkerId, now: Duration) -> WorkerStatus {
        let Registration {
            host,
            address,
            slots,
            memory_bytes,
            mappers,
            reducers,
            is_draining,
            python,
            labels,
            ..
        } = self.registration.clone();
        WorkerStatus {
            worker_id: id.0,
            host: host.name,
            address,
            slots,
            busy_slots: self.busy_slots,
            memory_bytes,
            mappers,
            reducers,
            draining: is_draining,
            resident_bytes: self.usage.resident_bytes,
            disk_bytes: self.usage.disk_bytes,
            seconds_since_heartbeat: now.saturating_sub(self.last_heard).as_millis() as f64
                / 1000.0,
            shards: Vec::new(),
            python,
            labels,
        }
    }
}
