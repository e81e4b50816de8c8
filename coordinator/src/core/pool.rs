//! The workers that are alive, and their free slots.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use shardmill_common::{ids::WorkerId, protocol::Registration};
use shardmill_proto::WorkerStatus;

#[derive(Default)]
pub struct Pool {
    workers: BTreeMap<WorkerId, Worker>,
    /// Those with a free slot.
    idle: BTreeSet<WorkerId>,
}

pub struct Worker {
    pub registration: Registration,
    free_slots: u32,
    last_heard: Duration,
}

impl Pool {
    pub fn add(&mut self, id: WorkerId, registration: Registration, now: Duration) {
        self.workers.insert(id, Worker { free_slots: registration.slots, registration, last_heard: now });
        self.change_free_slots(id, 0);
    }

    /// Returns whether the worker was there.
    pub fn remove(&mut self, id: WorkerId) -> bool {
        self.idle.remove(&id);
        self.workers.remove(&id).is_some()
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

    pub fn drain(&mut self, id: WorkerId) {
        self.workers.get_mut(&id).into_iter().for_each(|worker| worker.registration.is_draining = true);
    }

    pub fn draining(&self) -> Vec<WorkerId> {
        self.iter().filter(|(_, worker)| worker.registration.is_draining).map(|(id, _)| id).collect()
    }

    pub fn has_free_slot(&self) -> bool {
        !self.idle.is_empty()
    }

    /// The one of `candidates` that has the most free slots, if any has one.
    pub fn least_busy(&self, candidates: &BTreeSet<WorkerId>) -> Option<WorkerId> {
        let free_slots = |id: &WorkerId| self.workers.get(id).map(|worker| worker.free_slots);
        self.idle.intersection(candidates).copied().max_by_key(|id| (free_slots(id), std::cmp::Reverse(*id)))
    }

    pub fn change_free_slots(&mut self, id: WorkerId, change: i32) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.free_slots = worker.free_slots.saturating_add_signed(change);
        if worker.free_slots > 0 {
            self.idle.insert(id);
        } else {
            self.idle.remove(&id);
        }
    }
}

impl Worker {
    pub fn status(&self, id: WorkerId) -> WorkerStatus {
        let Registration { host, address, slots, memory_bytes, mappers, reducers, is_draining, .. } =
            self.registration.clone();
        let busy_slots = slots.saturating_sub(self.free_slots);
        WorkerStatus {
            worker_id: id.0,
            host: host.name,
            address,
            slots,
            busy_slots,
            memory_bytes,
            mappers,
            reducers,
            draining: is_draining,
        }
    }
}
