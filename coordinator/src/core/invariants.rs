//! What must hold between the core's parts after every event. It looks at every task, so only
//! tests check it.

use std::collections::{BTreeMap, BTreeSet};

use shardmill_common::ids::{LocationId, TaskSetId, WorkerId};

use super::{graph::TaskState, pool::WorkerPool, report::JobView};

pub fn check(jobs: &[JobView], pool: &WorkerPool) {
    let mut busy_slots: BTreeMap<WorkerId, u32> = BTreeMap::new();
    for job in jobs {
        job.commit.assert_consistent();
        for (id, set) in job.graph.sets().iter_enumerated() {
            set.assert_consistent();
            check_scans_are_not_mixed(job, id);
            if job.commit.needs_workers() {
                check_files(job, id, pool);
            }
        }
        check_attempts(job, pool);
        for attempt in job.graph.attempts() {
            *busy_slots.entry(attempt.worker).or_default() += 1;
        }
        for worker in job.scheduler.workers() {
            assert!(!pool.registration(worker).is_draining, "a draining worker may get tasks");
        }
    }
    let free: BTreeSet<_> = pool.least_busy_first().collect();
    for (id, worker) in pool.iter() {
        assert_eq!(worker.busy_slots, busy_slots.get(&id).copied().unwrap_or(0), "slots of {id:?}");
        assert_eq!(free.contains(&id), pool.is_free(id), "whether {id:?} has a free slot");
    }
}

fn check_attempts(job: &JobView, pool: &WorkerPool) {
    assert_eq!(job.slots_held, job.graph.attempts().count() as u64, "the slots that a job holds");
    let mut scans = BTreeSet::new();
    for attempt in job.graph.attempts() {
        assert!(!job.throttle.is_paused() && !job.commit.has_ending(), "{attempt:?} goes on");
        assert_eq!(attempt.scanned, job.graph.task(attempt.id.task).scanned());
        if let Some(location) = attempt.scanned {
            assert!(scans.insert((attempt.worker, location)), "{attempt:?} is a second scan");
            assert!(job.graph.is_scanning(attempt.worker, location));
        }
    }
    for (id, _) in pool.iter() {
        assert_eq!(job.graph.is_scanning_any(id), scans.iter().any(|(worker, _)| *worker == id));
    }
    if job.commit.needs_workers() {
        for attempt in job.graph.attempts().chain(job.commit.writes()) {
            assert!(pool.get(attempt.worker).is_some(), "{attempt:?} runs on a lost worker");
        }
    }
}

fn check_scans_are_not_mixed(job: &JobView, set: TaskSetId) {
    let mut is_scanned: BTreeMap<LocationId, bool> = BTreeMap::new();
    for layout in job.graph.set(set).tasks().iter().filter_map(|task| task.layout()) {
        let first = *is_scanned.entry(layout.location).or_insert(layout.scan.is_some());
        assert_eq!(first, layout.scan.is_some(), "{:?} has scans and splits", layout.location);
    }
}

/// The graph and the commit protocol agree on each result file, and no needed file is on a worker
/// that has left.
fn check_files(job: &JobView, set: TaskSetId, pool: &WorkerPool) {
    let definition = &job.graph.set(set).definition;
    for id in job.graph.task_ids_of(set) {
        let task = job.graph.task(id);
        let output = task.readable_output();
        if definition.is_final {
            assert!(!matches!(task.state(), TaskState::Lost(_)), "a result is lost and not rerun");
            let committed = job.commit.file(id).map(|file| file.attempt);
            assert_eq!(committed, output.map(|output| output.attempt), "the file of {id:?}");
        }
        if let Some(output) = output
            && definition.kind.leaves_a_file()
            && !job.commit.is_written(id)
        {
            assert!(pool.get(output.worker).is_some(), "{id:?} is done on a lost worker");
        }
    }
}
