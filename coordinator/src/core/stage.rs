//! A stage's tasks, and the states that a task goes through.
//!
//! ```text
//!              ┌──── lost with its worker, and needed again ────┐
//!              ▼                                                │
//!           Waiting ──► Running ──► Done ──► Lost ──────────────┘
//!              ▲           │         │
//!              └─ failed ──┘         └──► Granting ──► Copying ──► Staged     (last stage only)
//! ```

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use shardmill_common::{
    ids::{AttemptId, WorkerId},
    plan::Route,
    protocol::{Counts, Summary},
};

pub struct Stage {
    pub kind: StageKind,
    /// The earlier stages whose every output this one reads.
    pub inputs: Vec<usize>,
    /// Whether its outputs are the job's result.
    pub is_last: bool,
    pub tasks: Vec<Task>,
    /// One for each location of the input, or just one if the tasks may run anywhere.
    pub queues: Vec<Queue>,
    /// Tasks that wait out a failure, and until when.
    resting: Vec<(Duration, usize)>,
    finished: usize,
    lost: BTreeSet<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StageKind {
    Inspect,
    /// With no partitions, the job is map-only.
    Map {
        partitions: Option<u32>,
    },
    Reduce,
}

#[derive(Default)]
pub struct Queue {
    pub waiting: VecDeque<usize>,
    /// The live workers that can read this location locally.
    pub local_workers: BTreeSet<WorkerId>,
    /// When another worker's free slot was first turned down. Local launches do not reset it,
    /// or one busy host could keep a whole cluster idle.
    pub refusing_since: Option<Duration>,
}

#[derive(Default)]
pub struct Task {
    pub queue: usize,
    /// Indexes into the plan's splits.
    pub splits: Vec<usize>,
    state: State,
    pub failures: u64,
    pub losses: u64,
    /// The route to read by, after another could not be shown to be exact.
    pub safer_route: Option<Route>,
    /// The checksum of the output that later stages or staging may have seen.
    pub consumed: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub enum State {
    #[default]
    Waiting,
    Running(Attempt),
    Done(Output),
    /// Its file is gone, but nothing needs that now.
    Lost(Output),
    Granting(Output),
    Copying(Output, AttemptId),
    Staged(Output, AttemptId),
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub id: AttemptId,
    pub worker: WorkerId,
    pub route: Route,
    pub locality: Locality,
    pub progress: Counts,
}

#[derive(Clone, Copy, Debug)]
pub struct Output {
    pub attempt: AttemptId,
    pub worker: WorkerId,
    pub summary: Summary,
    pub locality: Locality,
}

/// Whether splits were read on their own host and, if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Locality {
    Local,
    NoPlace,
    NoWorker,
    WorkersBusy,
    Rerouted,
    ChunkMoved,
}

impl State {
    pub fn output(&self) -> Option<&Output> {
        match self {
            Self::Waiting | Self::Running(_) => None,
            Self::Done(output) | Self::Lost(output) | Self::Granting(output) => Some(output),
            Self::Copying(output, _) | Self::Staged(output, _) => Some(output),
        }
    }
}

impl Task {
    pub fn new(queue: usize, splits: Vec<usize>) -> Self {
        Self { queue, splits, ..Self::default() }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn counts(&self) -> Counts {
        match &self.state {
            State::Running(attempt) => attempt.progress,
            other => other.output().map(|output| output.summary.counts).unwrap_or_default(),
        }
    }

    pub fn note_progress(&mut self, attempt: AttemptId, counts: Counts) {
        match &mut self.state {
            State::Running(running) if running.id == attempt => running.progress = counts,
            _ => {}
        }
    }
}

impl Stage {
    pub fn new(kind: StageKind, inputs: Vec<usize>, is_last: bool, tasks: Vec<Task>, queue_count: usize) -> Self {
        let mut queues: Vec<_> = (0..queue_count).map(|_| Queue::default()).collect();
        tasks.iter().enumerate().for_each(|(index, task)| queues[task.queue].waiting.push_back(index));
        Self { kind, inputs, is_last, tasks, queues, resting: Vec::new(), finished: 0, lost: BTreeSet::new() }
    }

    /// How many tasks have their output where it is wanted.
    pub fn finished(&self) -> usize {
        self.finished
    }

    pub fn is_finished(&self) -> bool {
        self.finished == self.tasks.len()
    }

    pub fn lost(&self) -> BTreeSet<usize> {
        self.lost.clone()
    }

    pub fn has_waiting_task(&self) -> bool {
        !self.resting.is_empty() || self.queues.iter().any(|queue| !queue.waiting.is_empty())
    }

    /// The only way to change a task's state, which keeps the queues and the count true. Returns the old state.
    pub fn set(&mut self, index: usize, state: State) -> State {
        let is_last = self.is_last;
        let is_finished =
            |state: &State| matches!((state, is_last), (State::Done(_), false) | (State::Staged(..), true));
        let task = &mut self.tasks[index];
        if matches!(state, State::Waiting) && !matches!(task.state, State::Waiting) {
            self.queues[task.queue].waiting.push_back(index);
        }
        if matches!(state, State::Lost(_)) {
            self.lost.insert(index);
        } else {
            self.lost.remove(&index);
        }
        self.finished = self.finished + usize::from(is_finished(&state)) - usize::from(is_finished(&task.state));
        std::mem::replace(&mut task.state, state)
    }

    /// Keeps a task that has just been set waiting out of its queue for a while.
    pub fn rest(&mut self, index: usize, until: Duration) {
        let waiting = &mut self.queues[self.tasks[index].queue].waiting;
        if waiting.pop_back_if(|last| *last == index).is_some() {
            self.resting.push((until, index));
        }
    }

    pub fn wake(&mut self, now: Duration) {
        for (_, index) in self.resting.extract_if(.., |(until, _)| *until <= now) {
            self.queues[self.tasks[index].queue].waiting.push_front(index);
        }
    }
}
