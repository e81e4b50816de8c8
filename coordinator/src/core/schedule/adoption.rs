//! Takes over the maps that a worker kept while it had no coordinator.

use std::time::Duration;

use shardmill_common::{ids::WorkerId, protocol::KeptMap};

use crate::core::{
    attempt::{Activity, Attempt},
    commit::Commit,
    graph::{AcceptedOutput, TaskGraph, TaskState},
};

/// Returns whether the map is of use. If not, its worker should stop it and delete its file.
pub fn adopt(
    graph: &mut TaskGraph,
    commit: &Commit,
    worker: WorkerId,
    kept: KeptMap,
    now: Duration,
) -> bool {
    if !(commit.needs_workers() && fits(graph, &kept) && is_wanted(graph, commit, worker, &kept)) {
        return false;
    }
    let KeptMap { attempt, terms, summary } = kept;
    let locality = terms.locality;
    match summary {
        Some(summary) => graph.accept(AcceptedOutput { attempt, worker, summary, locality }),
        None => graph.start(Box::new(Attempt {
            route: terms.route,
            locality,
            scanned: graph.task(attempt.task).scanned(),
            ..Attempt::new(attempt, worker, Activity::Map, now)
        })),
    }
    true
}

/// Whether it was given the same work as its task would be now.
fn fits(graph: &TaskGraph, kept: &KeptMap) -> bool {
    let id = kept.attempt.task;
    let Some(task) = graph.find(id) else { return false };
    let set = graph.set(id.set);
    // What a map was given of other sets is not known, and may since have been made differently.
    set.reads_splits()
        && set.needs().next().is_none()
        && kept.terms.shuffle == graph.shuffle(id.set)
        && kept.terms.is_scan == task.scanned().is_some()
}

fn is_wanted(graph: &TaskGraph, commit: &Commit, worker: WorkerId, kept: &KeptMap) -> bool {
    let id = kept.attempt.task;
    let task = graph.task(id);
    match (task.state(), &kept.summary) {
        (TaskState::Waiting, None) => {
            task.scanned().is_none_or(|location| !graph.is_scanning(worker, location))
        }
        // Another output than the one that others have seen would undo finished work.
        (TaskState::Waiting | TaskState::Lost(_), Some(summary)) => {
            let exposed = task.exposed_checksum().or(commit.exposed_checksum(id));
            exposed.is_none_or(|checksum| checksum == summary.checksum)
        }
        _ => false,
    }
}
