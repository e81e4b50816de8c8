//! A stage's tasks, and the states that a task goes through.
//!
//! ```text
//!              ┌──── lost with its worker, and needed again ────┐
//!              ▼                                                │
//!           Waiting ──► Running ──► Done ──► Lost ──────────────┘
//!              ▲           │         │
//!              └─ failed ──┘         └──► Copying ──► Staged     (last stage only)
//! ```

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use serde::Serialize;
use shardmill_common::{
    ids::{AttemptId, TaskId, WorkerId},
    job::Job,
    plan::Route,
    protocol::{Counts, Duty, Locality, Pace, Summary},
};

pub struct Stage {
    pub kind: StageKind,
    /// The node of the job's graph that it belongs to.
    pub node: usize,
    /// What its tasks are given.
    pub job: Arc<Job>,
    pub duty: Duty,
    pub may_combine: bool,
    /// The earlier stages whose every output this one reads.
    pub inputs: Vec<usize>,
    /// The same for job code to look up, by name.
    pub lookups: Vec<(String, Vec<usize>)>,
    /// Whether its outputs are the job's result.
    pub is_last: bool,
    pub tasks: Vec<Task>,
    /// One for each location of the input, or just one if the tasks may run anywhere.
    pub queues: Vec<Queue>,
    /// The queues that each worker can read locally.
    pub local_queues: BTreeMap<WorkerId, Vec<usize>>,
    /// How long its latest successful attempts took.
    pub durations: VecDeque<Duration>,
    /// Tasks that wait out a failure, and until when.
    resting: BTreeMap<usize, Duration>,
    waiting: usize,
    running: BTreeSet<usize>,
    lost: BTreeSet<usize>,
    finished: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StageKind {
    Inspect,
    /// With no partitions, its outputs are sealed. `first_input` is the place of its job's inputs among all.
    Map {
        partitions: Option<u32>,
        sweeps: bool,
        first_input: usize,
    },
    /// A map of what an earlier stage has sealed.
    Relay {
        partitions: Option<u32>,
    },
    Reduce,
}

#[derive(Default)]
pub struct Queue {
    pub waiting: BTreeSet<usize>,
    /// How many of its tasks are running, not counting second copies.
    pub running: usize,
    /// How many live workers can read this location locally.
    pub local_workers: usize,
    /// When another worker's free slot was first turned down. Local launches do not reset it,
    /// or one busy host could keep a whole cluster idle.
    pub refusing_since: Option<Duration>,
}

#[derive(Default)]
pub struct Task {
    pub queue: usize,
    /// Indexes into the plan's splits.
    pub splits: Vec<usize>,
    /// In a relay, the one task whose output it reads.
    pub upstream: Option<TaskId>,
    state: State,
    /// A second copy of the running attempt. Whichever finishes first counts.
    pub backup: Option<Box<Attempt>>,
    pub was_speculated: bool,
    pub was_started: bool,
    pub was_accepted: bool,
    pub failures: u64,
    pub losses: u64,
    /// The route to read by, after another could not be shown to be exact.
    pub safer_route: Option<Box<Route>>,
    /// The checksum of the output that later stages or staging may have seen.
    pub consumed: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub enum State {
    #[default]
    Waiting,
    Running(Box<Attempt>),
    Done(Output),
    /// Its file is gone, but nothing needs that now.
    Lost(Output),
    Copying(Output, Box<Attempt>),
    Staged(Output, AttemptId),
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub id: AttemptId,
    pub worker: WorkerId,
    pub route: Route,
    pub locality: Locality,
    pub started: Duration,
    pub pace: Pace,
    pub marks: Marks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Marks {
    pub is_repeat: bool,
    pub is_backup: bool,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub attempt: AttemptId,
    pub worker: WorkerId,
    pub summary: Summary,
    pub locality: Locality,
}

impl State {
    pub fn output(&self) -> Option<&Output> {
        match self {
            Self::Waiting | Self::Running(_) => None,
            Self::Done(output)
            | Self::Lost(output)
            | Self::Copying(output, _)
            | Self::Staged(output, _) => Some(output),
        }
    }
}

impl Task {
    pub fn new(queue: usize, splits: Vec<usize>) -> Self {
        Self { queue, splits, ..Self::default() }
    }

    pub fn after(upstream: TaskId) -> Self {
        Self { upstream: Some(upstream), ..Self::default() }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn counts(&self) -> Counts {
        match &self.state {
            State::Running(attempt) => attempt.pace.counts,
            other => other.output().map(|output| output.summary.counts).unwrap_or_default(),
        }
    }

    pub fn note_pace(&mut self, attempt: AttemptId, pace: Pace) {
        match &mut self.state {
            State::Running(running) if running.id == attempt => running.pace = pace,
            _ => {}
        }
    }

    /// Makes the backup the running attempt, and that one the backup.
    pub fn swap_attempts(&mut self) {
        if let (State::Running(running), Some(backup)) = (&mut self.state, &mut self.backup) {
            std::mem::swap(running, backup);
        }
    }
}

impl Stage {
    pub fn new(
        kind: StageKind,
        node: usize,
        job: Arc<Job>,
        tasks: Vec<Task>,
        queue_count: usize,
    ) -> Self {
        let mut queues: Vec<_> = (0..queue_count).map(|_| Queue::default()).collect();
        tasks
            .iter()
            .enumerate()
            .for_each(|(index, task)| queues[task.queue].waiting.extend([index]));
        Self {
            kind,
            node,
            job,
            duty: Duty::Plain,
            may_combine: false,
            inputs: Vec::new(),
            lookups: Vec::new(),
            is_last: false,
            waiting: tasks.len(),
            tasks,
            queues,
            local_queues: BTreeMap::new(),
            durations: VecDeque::new(),
            resting: BTreeMap::new(),
            running: BTreeSet::new(),
            lost: BTreeSet::new(),
            finished: 0,
        }
    }

    /// The stages that each of its tasks needs all of.
    pub fn needs(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().chain(self.lookups.iter().flat_map(|(_, stages)| stages)).copied()
    }

    pub fn reads_splits(&self) -> bool {
        matches!(self.kind, StageKind::Map { .. })
    }

    /// Whether every task has made its output, even if some of that has been lost since.
    pub fn has_run(&self) -> bool {
        self.waiting == 0 && self.running.is_empty()
    }

    /// How many tasks have their output where it is wanted.
    pub fn finished(&self) -> usize {
        self.finished
    }

    pub fn is_finished(&self) -> bool {
        self.finished == self.tasks.len()
    }

    pub fn running(&self) -> &BTreeSet<usize> {
        &self.running
    }

    pub fn lost(&self) -> &BTreeSet<usize> {
        &self.lost
    }

    pub fn has_waiting_task(&self) -> bool {
        self.waiting > 0
    }

    pub fn is_local(&self, worker: WorkerId, queue: usize) -> bool {
        self.local_queues.get(&worker).is_some_and(|queues| queues.contains(&queue))
    }

    /// Replaces the list of queues that a worker can read locally.
    pub fn set_local_queues(&mut self, worker: WorkerId, queues: Vec<usize>) {
        for queue in self.local_queues.remove(&worker).into_iter().flatten() {
            self.queues[queue].local_workers -= 1;
        }
        queues.iter().for_each(|&queue| self.queues[queue].local_workers += 1);
        self.local_queues.extend((!queues.is_empty()).then_some((worker, queues)));
    }

    /// The only way to change a task's state, which keeps the queues and the counts true. Returns the old state.
    pub fn set(&mut self, index: usize, state: State) -> State {
        let task = &mut self.tasks[index];
        let old = std::mem::replace(&mut task.state, state);
        for (state, is_entered) in [(&old, false), (&task.state, true)] {
            let list = |tasks: &mut BTreeSet<usize>| {
                if is_entered { tasks.insert(index) } else { tasks.remove(&index) }
            };
            let count =
                |count: &mut usize| *count = if is_entered { *count + 1 } else { *count - 1 };
            match (state, self.is_last) {
                (State::Waiting, _) => {
                    list(&mut self.queues[task.queue].waiting);
                    count(&mut self.waiting);
                    self.resting.remove(&index);
                }
                (State::Running(_), _) => {
                    list(&mut self.running);
                    count(&mut self.queues[task.queue].running);
                }
                (State::Lost(_), _) => drop(list(&mut self.lost)),
                (State::Done(_), false) | (State::Staged(..), true) => count(&mut self.finished),
                _ => {}
            }
        }
        old
    }

    /// Keeps a waiting task out of its queue for a while.
    pub fn rest(&mut self, index: usize, until: Duration) {
        if self.queues[self.tasks[index].queue].waiting.remove(&index) {
            self.resting.insert(index, until);
        }
    }

    pub fn wake(&mut self, now: Duration) {
        for (index, _) in self.resting.extract_if(.., |_, until| *until <= now) {
            self.queues[self.tasks[index].queue].waiting.insert(index);
        }
    }
}
