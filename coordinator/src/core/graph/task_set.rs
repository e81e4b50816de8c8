//! The tasks that do the same step of a stage, indexed by state so that no event looks at them all.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    sync::OnceLock,
    time::Duration,
};

use shardmill_common::{
    attempt_list::AttemptList,
    ids::{LocationId, StageId, TaskSetId, WorkerId},
    job::Operator,
    protocol::TaskKind,
};

use super::task::{ScheduledTask, TaskOrigin, TaskState};
use crate::core::attempt::Activity;

/// Enough for a steady median, and few enough to sort at every tick.
const KEPT_TIMINGS: usize = 1000;

/// What all the tasks of a set have in common. It never changes.
pub struct TaskSetDefinition {
    pub stage: StageId,
    pub kind: TaskSetKind,
    pub task_kind: TaskKind,
    pub operator: Arc<Operator>,
    pub may_combine: bool,
    /// The earlier sets whose every output each task reads.
    pub inputs: Vec<TaskSetId>,
    /// The same, for job code to look up.
    pub lookups: Vec<LookedUpStage>,
    /// Whether its outputs are result files.
    pub is_final: bool,
}

#[derive(Clone)]
pub struct LookedUpStage {
    pub name: String,
    pub sets: Vec<TaskSetId>,
}

/// A map with no `partitions` makes its stage's results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskSetKind {
    /// Loads a stage's code, to learn whether it has a reduce.
    Inspect,
    MapSplits {
        partitions: Option<u32>,
    },
    /// Maps the results of an earlier stage, with a task for each of that stage's.
    MapResults {
        partitions: Option<u32>,
    },
    Reduce,
    /// Brings the target of an incremental job up to date. It is the only set of its round.
    Refresh,
}

impl TaskSetKind {
    pub fn activity(self) -> Activity {
        match self {
            Self::Inspect => Activity::Inspect,
            Self::MapSplits { .. } | Self::MapResults { .. } => Activity::Map,
            Self::Reduce => Activity::Reduce,
            Self::Refresh => Activity::Refresh,
        }
    }

    pub fn leaves_a_file(self) -> bool {
        !matches!(self, Self::Inspect | Self::Refresh)
    }
}

/// The tasks of a set that read one location, or all of them if they read none.
#[derive(Debug, Default, PartialEq)]
pub struct TaskQueue {
    pub location: Option<LocationId>,
    /// Those that wait and are not backing off.
    pub ready: BTreeSet<usize>,
    /// How many are running, not counting backups.
    pub running: usize,
}

/// How long a successful attempt took.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timing {
    pub duration: Duration,
    pub task: usize,
}

pub struct TaskSet {
    pub definition: TaskSetDefinition,
    tasks: Vec<ScheduledTask>,
    /// Whether it was laid out with scans, whose sizes differ far more than other tasks' do.
    is_uneven: bool,
    /// Indexed by [`queue_index`].
    queues: Vec<TaskQueue>,
    /// Tasks that wait out a failure, and until when.
    backing_off: BTreeMap<usize, Duration>,
    waiting: usize,
    running: BTreeSet<usize>,
    done: usize,
    lost: BTreeSet<usize>,
    /// Newest first.
    timings: VecDeque<Timing>,
    /// Worked out once for all its readers, and forgotten when any task changes.
    outputs: OnceLock<BTreeMap<WorkerId, AttemptList>>,
}

fn queue_index(location: Option<LocationId>) -> usize {
    location.map_or(0, usize::from)
}

impl TaskSet {
    pub(super) fn new(definition: TaskSetDefinition, origins: Vec<TaskOrigin>) -> Self {
        let tasks: Vec<_> = origins.into_iter().map(ScheduledTask::new).collect();
        let mut queues = vec![TaskQueue::default()];
        for (index, task) in tasks.iter().enumerate() {
            let queue = queue_index(task.location());
            if queue >= queues.len() {
                queues.resize_with(queue + 1, TaskQueue::default);
            }
            queues[queue].location = task.location();
            queues[queue].ready.insert(index);
        }
        Self {
            definition,
            is_uneven: tasks.iter().any(|task| task.scanned().is_some()),
            queues,
            backing_off: BTreeMap::new(),
            waiting: tasks.len(),
            running: BTreeSet::new(),
            done: 0,
            lost: BTreeSet::new(),
            timings: VecDeque::new(),
            outputs: OnceLock::new(),
            tasks,
        }
    }

    pub fn tasks(&self) -> &[ScheduledTask] {
        &self.tasks
    }

    pub fn queues(&self) -> &[TaskQueue] {
        &self.queues
    }

    /// `None` if no task of this set reads `location`.
    pub fn queue(&self, location: Option<LocationId>) -> Option<&TaskQueue> {
        self.queues.get(queue_index(location)).filter(|queue| queue.location == location)
    }

    /// The sets that each of its tasks needs all of.
    pub fn needs(&self) -> impl Iterator<Item = TaskSetId> {
        let looked_up = self.definition.lookups.iter().flat_map(|lookup| &lookup.sets);
        self.definition.inputs.iter().chain(looked_up).copied()
    }

    pub fn reads_input(&self) -> bool {
        self.reads_splits() || self.definition.kind == TaskSetKind::Refresh
    }

    pub fn reads_splits(&self) -> bool {
        matches!(self.definition.kind, TaskSetKind::MapSplits { .. })
    }

    /// Whether it works on what other sets have made.
    pub fn reads_outputs(&self) -> bool {
        matches!(self.definition.kind, TaskSetKind::MapResults { .. } | TaskSetKind::Reduce)
    }

    pub fn is_uneven(&self) -> bool {
        self.is_uneven
    }

    pub fn has_waiting_task(&self) -> bool {
        self.waiting > 0
    }

    pub fn running(&self) -> &BTreeSet<usize> {
        &self.running
    }

    pub fn lost(&self) -> &BTreeSet<usize> {
        &self.lost
    }

    /// How many tasks have made their output, even if some of that has been lost since.
    pub fn finished(&self) -> usize {
        self.done + self.lost.len()
    }

    pub fn has_run(&self) -> bool {
        self.finished() == self.tasks.len()
    }

    /// Whether every task's output can be read now.
    pub fn is_readable(&self) -> bool {
        self.done == self.tasks.len()
    }

    /// The outputs that can be read now, by the worker that holds them.
    pub fn outputs(&self) -> &BTreeMap<WorkerId, AttemptList> {
        self.outputs.get_or_init(|| {
            let mut by_holder: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for output in self.tasks.iter().filter_map(ScheduledTask::readable_output) {
                by_holder.entry(output.worker).or_default().push(output.attempt);
            }
            by_holder.into_iter().map(|(holder, all)| (holder, AttemptList::new(&all))).collect()
        })
    }

    /// Those of its latest successful attempts, shortest first.
    pub fn timings(&self) -> Vec<Timing> {
        let mut timings: Vec<_> = self.timings.iter().copied().collect();
        timings.sort_unstable();
        timings
    }

    pub(super) fn note_timing(&mut self, timing: Timing) {
        self.timings.push_front(timing);
        self.timings.truncate(KEPT_TIMINGS);
    }

    pub(super) fn task_mut(&mut self, index: usize) -> &mut ScheduledTask {
        &mut self.tasks[index]
    }

    /// The only way to change a task's state, which keeps the indexes true. Returns the old state.
    pub(super) fn set_state(&mut self, index: usize, state: TaskState) -> TaskState {
        self.outputs.take();
        let task = &mut self.tasks[index];
        let queue = &mut self.queues[queue_index(task.location())];
        let old = std::mem::replace(&mut task.state, state);
        match old {
            TaskState::Waiting => {
                let was_listed =
                    queue.ready.remove(&index) || self.backing_off.remove(&index).is_some();
                assert!(was_listed, "a waiting task was in no queue");
                self.waiting -= 1;
            }
            TaskState::Running(_) => {
                assert!(self.running.remove(&index), "a running task was not listed as one");
                queue.running -= 1;
            }
            TaskState::Done(_) => self.done -= 1,
            TaskState::Lost(_) => {
                assert!(self.lost.remove(&index), "a lost task was not listed as one");
            }
        }
        match task.state {
            TaskState::Waiting => {
                queue.ready.insert(index);
                self.waiting += 1;
            }
            TaskState::Running(_) => {
                self.running.insert(index);
                queue.running += 1;
            }
            TaskState::Done(_) => self.done += 1,
            TaskState::Lost(_) => {
                self.lost.insert(index);
            }
        }
        old
    }

    /// Keeps a task out of its queue for a while, if it is waiting.
    pub(super) fn back_off(&mut self, index: usize, until: Duration) {
        if self.queues[queue_index(self.tasks[index].location())].ready.remove(&index) {
            self.backing_off.insert(index, until);
        }
    }

    pub(super) fn end_back_offs(&mut self, now: Duration) {
        for (index, _) in self.backing_off.extract_if(.., |_, until| *until <= now) {
            self.queues[queue_index(self.tasks[index].location())].ready.insert(index);
        }
    }

    /// Checks every index against the tasks themselves.
    #[cfg(test)]
    pub fn assert_consistent(&self) {
        let having = |is_so: &dyn Fn(&ScheduledTask) -> bool| -> BTreeSet<usize> {
            (0..self.tasks.len()).filter(|&index| is_so(&self.tasks[index])).collect()
        };
        let waiting = having(&|task| matches!(task.state, TaskState::Waiting));
        assert_eq!(self.waiting, waiting.len());
        assert_eq!(self.running, having(&|task| task.running().is_some()));
        assert_eq!(self.done, having(&|task| task.readable_output().is_some()).len());
        assert_eq!(self.lost, having(&|task| matches!(task.state, TaskState::Lost(_))));
        assert!(self.backing_off.keys().all(|index| waiting.contains(index)));
        assert!(having(&|task| task.backup.is_some()).is_subset(&self.running));
        for (position, queue) in self.queues.iter().enumerate() {
            let own = having(&|task| queue_index(task.location()) == position);
            let mut ready = &own & &waiting;
            ready.retain(|index| !self.backing_off.contains_key(index));
            assert_eq!(queue.ready, ready);
            assert_eq!(queue.running, own.intersection(&self.running).count());
        }
    }
}
