//! Chooses a waiting task for a free slot. It changes nothing.
//!
//! In order of importance:
//!
//! 1. No location has more readers than the job allows, and no worker runs two scans of one.
//! 2. A task runs where its input is. It goes elsewhere only if no such worker is alive, or once
//!    free slots elsewhere have been refused for `shardmill.locality.wait`.
//! 3. A scan uses all the idle slots of its worker, so workers that run none come first.
//! 4. The least busy worker comes first, and then the longest queue, which spreads the reading.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use shardmill_common::{
    ids::{LocationId, TaskId, TaskSetId, WorkerId},
    job::JobOptions,
    plan::Plan,
};

use super::roster::Roster;
use crate::core::{
    graph::{ScheduledTask, TaskGraph, TaskQueue, TaskSetKind},
    pool::WorkerPool,
};

/// No more of a set's waiting tasks than this are searched for one whose upstream task is done.
const LOOKAHEAD: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    pub task: TaskId,
    pub worker: WorkerId,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId {
    set: TaskSetId,
    location: Option<LocationId>,
}

/// When each queue first refused a free slot that was not local. Starting a task locally does not
/// reset this, or one busy host could keep a whole cluster idle.
pub type Refusals = BTreeMap<QueueId, Duration>;

#[derive(Default)]
pub struct PlacementChoice {
    pub placement: Option<Placement>,
    /// The queues that have just refused a slot for the first time.
    pub first_refusals: Vec<QueueId>,
}

/// All that a placement depends on.
pub struct Placer<'a> {
    pub options: &'a JobOptions,
    pub plan: &'a Plan,
    pub graph: &'a TaskGraph,
    pub roster: &'a Roster,
    pub refusals: &'a Refusals,
    pub pool: &'a WorkerPool,
    pub now: Duration,
}

impl Placer<'_> {
    /// For a set whose inputs are there.
    pub fn place(&self, set: TaskSetId) -> PlacementChoice {
        if let TaskSetKind::MapResults { .. } = self.graph.set(set).definition.kind {
            return self.place_beside_upstream(set);
        }
        match self.place_locally(set) {
            Some(placement) => {
                PlacementChoice { placement: Some(placement), first_refusals: Vec::new() }
            }
            None => self.place_anywhere(set),
        }
    }

    /// The job's workers that have a free slot, best first.
    pub fn free_workers(&self) -> impl Iterator<Item = WorkerId> {
        let rounds: &[bool] = if self.graph.has_running_scan() { &[false, true] } else { &[false] };
        rounds.iter().flat_map(move |&is_scanning| {
            self.pool.least_busy_first().filter(move |&worker| {
                self.roster.contains(worker) && self.graph.is_scanning_any(worker) == is_scanning
            })
        })
    }

    /// How many tasks of one set may read a location at once.
    pub fn max_readers(&self, location: Option<LocationId>) -> usize {
        let input = location.map(|location| self.plan.locations[location].input);
        if input.is_some_and(|input| self.plan.inputs[input].limits_readers) {
            self.options.readers_per_location as usize
        } else {
            usize::MAX
        }
    }

    /// The worker that holds the output that a task maps, if it maps one that can be read now.
    pub fn upstream_holder(&self, task: &ScheduledTask) -> Option<WorkerId> {
        Some(self.graph.task(task.upstream()?).readable_output()?.worker)
    }

    /// Whether the scans that a worker runs leave room for this task.
    pub fn fits_beside_scans(&self, task: &ScheduledTask, worker: WorkerId) -> bool {
        let Some(location) = task.scanned() else { return true };
        // Its slots only look free. It would be no quicker than the location's own worker.
        let is_for_another = self.roster.has_local_worker(Some(location))
            && !self.roster.is_local(worker, Some(location));
        if is_for_another {
            !self.graph.is_scanning_any(worker)
        } else {
            !self.graph.is_scanning(worker, location)
        }
    }

    fn place_locally(&self, set: TaskSetId) -> Option<Placement> {
        let tasks = self.graph.set(set);
        if !tasks.reads_splits() {
            return None;
        }
        self.free_workers().find_map(|worker| {
            let locations = self.roster.local_locations(worker).iter();
            let queues = locations.filter_map(|&location| tasks.queue(Some(location)));
            let open = queues.filter(|queue| self.is_open(set, queue, worker));
            first_of_longest(set, open, worker)
        })
    }

    fn place_anywhere(&self, set: TaskSetId) -> PlacementChoice {
        let mut choice = PlacementChoice::default();
        for worker in self.free_workers() {
            let mut willing = Vec::new();
            for queue in self.graph.set(set).queues() {
                let id = QueueId { set, location: queue.location };
                if self.is_open(set, queue, worker)
                    && (!self.roster.has_local_worker(id.location)
                        || self.has_waited(id, &mut choice))
                {
                    willing.push(queue);
                }
            }
            choice.placement = first_of_longest(set, willing.into_iter(), worker);
            // Only its scans could make one worker fare worse than the next.
            if choice.placement.is_some() || !self.graph.is_scanning_any(worker) {
                break;
            }
        }
        choice
    }

    fn place_beside_upstream(&self, set: TaskSetId) -> PlacementChoice {
        let mut choice = PlacementChoice::default();
        let mut first_ready = None;
        let queue = self.graph.set(set).queue(None);
        for &index in queue.iter().flat_map(|queue| &queue.ready).take(LOOKAHEAD) {
            let task = TaskId { set, index };
            let Some(holder) = self.upstream_holder(self.graph.task(task)) else { continue };
            let beside = Placement { task, worker: holder };
            if self.roster.contains(holder) && self.pool.is_free(holder) {
                choice.placement = Some(beside);
                return choice;
            }
            first_ready.get_or_insert(beside);
        }
        if let Some(beside) = first_ready
            && let Some(worker) = self.free_workers().next()
        {
            let has_waited = self.has_waited(QueueId { set, location: None }, &mut choice);
            if has_waited || !self.roster.contains(beside.worker) {
                choice.placement = Some(Placement { worker, ..beside });
            }
        }
        choice
    }

    /// Whether `worker` could start the queue's first task, locality aside.
    fn is_open(&self, set: TaskSetId, queue: &TaskQueue, worker: WorkerId) -> bool {
        let Some(&index) = queue.ready.first() else { return false };
        queue.running < self.max_readers(queue.location)
            && self.fits_beside_scans(self.graph.task(TaskId { set, index }), worker)
    }

    /// Whether a queue has refused slots for long enough to take one. Notes a first refusal.
    fn has_waited(&self, queue: QueueId, choice: &mut PlacementChoice) -> bool {
        let waited = match self.refusals.get(&queue) {
            Some(&since) => self.now - since,
            None => {
                choice.first_refusals.push(queue);
                Duration::ZERO
            }
        };
        self.options.locality_wait.is_some_and(|wait| waited >= wait)
    }
}

fn first_of_longest<'a>(
    set: TaskSetId,
    queues: impl Iterator<Item = &'a TaskQueue>,
    worker: WorkerId,
) -> Option<Placement> {
    let longest = queues.min_by_key(|queue| Reverse(queue.ready.len()))?;
    Some(Placement { task: TaskId { set, index: *longest.ready.first()? }, worker })
}
