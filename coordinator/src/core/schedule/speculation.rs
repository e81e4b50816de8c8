//! Chooses slow tasks to back up, in slots that nothing else wants. It changes nothing.

use std::time::Duration;

use shardmill_common::ids::{TaskId, TaskSetId, WorkerId};

use super::placement::Placer;
use crate::core::{
    attempt::Attempt,
    graph::{ScheduledTask, TaskSet, Timing},
};

/// A straggler has run for this many times what is usual in its set.
const SLOWNESS: f64 = 3.0;
/// Below this, a backup could save little, and the differences are mostly chance.
const SHORTEST_STRAGGLER: Duration = Duration::from_secs(5);

/// The tasks of a set that have run for too long. That is known once half of them are done.
pub fn stragglers(placer: &Placer, id: TaskSetId) -> Vec<TaskId> {
    let set = placer.graph.set(id);
    let mut stragglers = Vec::new();
    if set.has_waiting_task()
        || set.running().is_empty()
        || 2 * set.running().len() > set.tasks().len()
    {
        return stragglers;
    }
    let timings = set.timings();
    let Some(&median) = timings.get(timings.len() / 2) else { return stragglers };
    for &index in set.running() {
        let task = &set.tasks()[index];
        let Some(attempt) = task.running() else { continue };
        let elapsed = placer.now - attempt.started;
        let usual_seconds =
            median.duration.as_secs_f64() * relative_size(placer, set, task, median);
        if elapsed > SHORTEST_STRAGGLER && elapsed.as_secs_f64() > SLOWNESS * usual_seconds {
            stragglers.push(TaskId { set: id, index });
        }
    }
    stragglers
}

/// How many times larger a task is than the one that took the `median` time, if it is larger.
fn relative_size(placer: &Placer, set: &TaskSet, task: &ScheduledTask, median: Timing) -> f64 {
    if !set.is_uneven() {
        return 1.0;
    }
    let bytes = |task: &ScheduledTask| task.layout().map_or(0, |layout| layout.bytes(placer.plan));
    let usual_bytes = bytes(&set.tasks()[median.task]).max(1);
    (bytes(task) as f64 / usual_bytes as f64).max(1.0)
}

/// The worker for a backup of a straggler, if it may have one.
pub fn place_backup(placer: &Placer, id: TaskId) -> Option<WorkerId> {
    let task = placer.graph.task(id);
    let slow = task.running()?;
    let has_input = task.upstream().is_none() || placer.upstream_holder(task).is_some();
    // Each of the location's running tasks may get a backup.
    let readers = 2 * placer.graph.set(id.set).queue(task.location())?.running;
    if task.was_backed_up() || !has_input || readers > placer.max_readers(task.location()) {
        return None;
    }
    placer.free_workers().find(|&worker| {
        placer.fits_beside_scans(task, worker) && could_overtake(placer, task, slow, worker)
    })
}

fn could_overtake(placer: &Placer, task: &ScheduledTask, slow: &Attempt, worker: WorkerId) -> bool {
    let location = task.location();
    let is_local = placer.roster.is_local(worker, location);
    if slow.progress.waits_on_source {
        // Only another copy of the data, on another host, could be quicker.
        let host = |worker| &placer.pool.registration(worker).host;
        return is_local
            && placer.roster.is_local(slow.worker, location)
            && !host(worker).is(host(slow.worker));
    }
    let must_be_local =
        placer.options.locality_wait.is_none() && placer.roster.has_local_worker(location);
    worker != slow.worker && (is_local || !must_be_local)
}
