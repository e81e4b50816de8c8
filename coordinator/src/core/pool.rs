//! The workers that are alive, and their free slots.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use shardmill_common::{
    Failure, Result,
    ids::WorkerId,
    job::Job,
    protocol::{Registration, Usage},
};

#[derive(Default)]
pub struct WorkerPool {
    workers: BTreeMap<WorkerId, LiveWorker>,
    /// Those with a free slot, by how many they have.
    free: BTreeSet<(Reverse<u32>, WorkerId)>,
}

pub struct LiveWorker {
    pub registration: Registration,
    /// It can exceed the worker's slots, if the worker came back with more maps than that.
    pub busy_slots: u32,
    pub last_heard: Duration,
    pub usage: Usage,
}

impl LiveWorker {
    fn free_slots(&self) -> u32 {
        self.registration.slots.saturating_sub(self.busy_slots)
    }
}

impl WorkerPool {
    pub fn add(&mut self, id: WorkerId, registration: Registration, now: Duration) {
        let worker =
            LiveWorker { registration, busy_slots: 0, last_heard: now, usage: Usage::default() };
        if worker.free_slots() > 0 {
            self.free.insert((Reverse(worker.free_slots()), id));
        }
        let earlier = self.workers.insert(id, worker);
        assert!(earlier.is_none(), "{id:?} joined twice");
    }

    /// Returns whether the worker was there.
    pub fn remove(&mut self, id: WorkerId) -> bool {
        let Some(worker) = self.workers.remove(&id) else { return false };
        self.free.remove(&(Reverse(worker.free_slots()), id));
        true
    }

    pub fn get(&self, id: WorkerId) -> Option<&Registration> {
        self.workers.get(&id).map(|worker| &worker.registration)
    }

    /// For a worker that must be alive.
    pub fn registration(&self, id: WorkerId) -> &Registration {
        let Some(registration) = self.get(id) else {
            unreachable!("a job still counts on {id:?}, which has left");
        };
        registration
    }

    pub fn iter(&self) -> impl Iterator<Item = (WorkerId, &LiveWorker)> {
        self.workers.iter().map(|(id, worker)| (*id, worker))
    }

    pub fn registrations(&self) -> impl Iterator<Item = &Registration> {
        self.workers.values().map(|worker| &worker.registration)
    }

    /// Fails if there are workers for the job, and each lacks something that an operator must
    /// grant.
    pub fn check_grants(&self, job: &Job) -> Result<()> {
        let meant = self.registrations().filter(|worker| worker.is_meant_for(job));
        let lacks: Option<Vec<_>> = meant.map(|worker| worker.lacks_grant(job)).collect();
        match lacks.unwrap_or_default().into_iter().min() {
            Some(lacking) => Err(Failure::settings(format!(
                "the job's code needs a worker with {lacking}, and there is none"
            ))),
            None => Ok(()),
        }
    }

    /// Returns whether the worker is still counted as alive.
    pub fn heard_from(&mut self, id: WorkerId, now: Duration) -> bool {
        let Some(worker) = self.workers.get_mut(&id) else { return false };
        worker.last_heard = now;
        true
    }

    pub fn silent_since(&self, time: Duration) -> Vec<WorkerId> {
        self.iter().filter(|(_, worker)| worker.last_heard < time).map(|(id, _)| id).collect()
    }

    pub fn note_usage(&mut self, id: WorkerId, usage: Usage) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.usage = usage;
        }
    }

    pub fn drain(&mut self, id: WorkerId) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.registration.is_draining = true;
        }
    }

    pub fn draining(&self) -> Vec<WorkerId> {
        let draining = self.iter().filter(|(_, worker)| worker.registration.is_draining);
        draining.map(|(id, _)| id).collect()
    }

    pub fn is_free(&self, id: WorkerId) -> bool {
        self.workers.get(&id).is_some_and(|worker| worker.free_slots() > 0)
    }

    pub fn has_free_slot(&self) -> bool {
        !self.free.is_empty()
    }

    /// The workers that have a free slot.
    pub fn least_busy_first(&self) -> impl Iterator<Item = WorkerId> {
        self.free.iter().map(|&(_, id)| id)
    }

    pub fn take_slot(&mut self, id: WorkerId) {
        assert!(self.workers.contains_key(&id), "an attempt started on {id:?}, which has left");
        self.change_busy_slots(id, |busy| busy + 1);
    }

    /// The slots of a worker that has left went with it.
    pub fn release_slot(&mut self, id: WorkerId) {
        self.change_busy_slots(id, |busy| {
            assert!(busy > 0, "{id:?} freed a slot that it did not hold");
            busy - 1
        });
    }

    fn change_busy_slots(&mut self, id: WorkerId, change: impl FnOnce(u32) -> u32) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        self.free.remove(&(Reverse(worker.free_slots()), id));
        worker.busy_slots = change(worker.busy_slots);
        if worker.free_slots() > 0 {
            self.free.insert((Reverse(worker.free_slots()), id));
        }
    }
}
