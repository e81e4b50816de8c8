//! The workers that may be given a job's tasks, and the locations that each can read locally.

use std::collections::BTreeMap;

use shardmill_common::{
    host::Host,
    ids::{LocationId, WorkerId},
    plan::Plan,
};

/// Comparing hosts is slow, so it is done once for each worker and location.
#[derive(Default)]
pub struct Roster {
    local_locations: BTreeMap<WorkerId, Vec<LocationId>>,
    /// No entry is 0.
    local_workers: BTreeMap<LocationId, usize>,
}

impl Roster {
    /// Adds a worker, or brings it up to date with the plan.
    pub fn add(&mut self, worker: WorkerId, host: &Host, plan: &Plan) {
        self.remove(worker);
        let is_local = |&location: &LocationId| plan.locations[location].is_local_to(host);
        let locations: Vec<_> = plan.locations.keys().filter(is_local).collect();
        for &location in &locations {
            *self.local_workers.entry(location).or_default() += 1;
        }
        self.local_locations.insert(worker, locations);
    }

    pub fn remove(&mut self, worker: WorkerId) {
        for location in self.local_locations.remove(&worker).unwrap_or_default() {
            let count = self.local_workers.remove(&location).unwrap_or_default();
            assert!(count > 0, "{worker:?} was not counted as local to {location:?}");
            if count > 1 {
                self.local_workers.insert(location, count - 1);
            }
        }
    }

    pub fn workers(&self) -> impl ExactSizeIterator<Item = WorkerId> {
        self.local_locations.keys().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.local_locations.is_empty()
    }

    pub fn contains(&self, worker: WorkerId) -> bool {
        self.local_locations.contains_key(&worker)
    }

    pub fn local_locations(&self, worker: WorkerId) -> &[LocationId] {
        self.local_locations.get(&worker).map_or(&[], Vec::as_slice)
    }

    pub fn is_local(&self, worker: WorkerId, location: Option<LocationId>) -> bool {
        location.is_some_and(|location| self.local_locations(worker).contains(&location))
    }

    pub fn has_local_worker(&self, location: Option<LocationId>) -> bool {
        location.is_some_and(|location| self.local_workers.contains_key(&location))
    }
}
