//! Chooses the locations to read by scans, and makes their tasks.
//!
//! A scan costs its server less than splits do, and it feeds every slot of the worker that runs
//! it. But it cannot be shared between workers. So a location is scanned unless that would leave
//! one of its readers with nothing to do. How many slots a worker has never matters.

use std::collections::{BTreeMap, BTreeSet};

use shardmill_common::{
    host::Host,
    ids::{LocationId, SplitId},
    plan::Plan,
};

use super::shape::MapLayout;

/// A task may have to read its share of the splits after all, and its assignment must stay small.
const MAX_SPLITS_PER_SCAN: usize = 4096;
/// Shares such as three thirds add up to slightly less than 1.
const WHOLE_TASK: f64 = 0.999;

/// The splits of each location that a stage reads, in order.
pub type SplitsByLocation = BTreeMap<LocationId, Vec<SplitId>>;

/// The locations to scan. `hosts` has an entry for each worker. `may_read_remotely` says whether
/// a worker may read a location that has workers of its own.
pub fn choose_scanned(
    plan: &Plan,
    splits: &SplitsByLocation,
    hosts: &[&Host],
    may_read_remotely: bool,
) -> BTreeSet<LocationId> {
    let can_scan = |location: LocationId| {
        splits[&location].len() <= plan.locations[location].scans.len() * MAX_SPLITS_PER_SCAN
    };
    if !splits.keys().copied().any(can_scan) {
        return BTreeSet::new();
    }
    let readers = readers(plan, splits, hosts, may_read_remotely);

    // What each worker would get, if every location's tasks were shared evenly among its readers.
    let mut shares = vec![0.0; hosts.len()];
    for (&location, workers) in &readers {
        let tasks = if can_scan(location) {
            plan.locations[location].scans.len()
        } else {
            splits[&location].len()
        };
        for &worker in workers {
            shares[worker] += tasks as f64 / workers.len() as f64;
        }
    }

    let mut scanned = BTreeSet::new();
    for (location, workers) in readers {
        let keeps_all_busy = workers.iter().all(|&worker| shares[worker] >= WHOLE_TASK);
        let splits_are_no_finer = splits[&location].len() <= plan.locations[location].scans.len();
        if can_scan(location) && (keeps_all_busy || splits_are_no_finer) {
            scanned.insert(location);
        }
    }
    scanned
}

/// For each location, the workers that would read its splits, by their place in `hosts`.
fn readers(
    plan: &Plan,
    splits: &SplitsByLocation,
    hosts: &[&Host],
    may_read_remotely: bool,
) -> BTreeMap<LocationId, Vec<usize>> {
    let mut readers = BTreeMap::new();
    let mut local_to_none: BTreeSet<usize> = (0..hosts.len()).collect();
    for &location in splits.keys() {
        let is_local = |&worker: &usize| plan.locations[location].is_local_to(hosts[worker]);
        let local: Vec<usize> = (0..hosts.len()).filter(is_local).collect();
        for worker in &local {
            local_to_none.remove(worker);
        }
        readers.insert(location, local);
    }
    for workers in readers.values_mut() {
        if workers.is_empty() {
            workers.extend(0..hosts.len());
        } else if may_read_remotely {
            workers.extend(&local_to_none);
        }
    }
    readers
}

/// A task for each scan of `location`, with the location's `splits` dealt among them in order.
pub fn scan_tasks(plan: &Plan, location: LocationId, splits: &[SplitId]) -> Vec<MapLayout> {
    let scans = plan.locations[location].scans.len();
    let start_of = |scan: usize| (scan * splits.len()).div_ceil(scans);
    let task = |scan| MapLayout {
        location,
        splits: splits[start_of(scan)..start_of(scan + 1)].to_vec(),
        scan: Some(scan),
    };
    (0..scans).map(task).collect()
}
