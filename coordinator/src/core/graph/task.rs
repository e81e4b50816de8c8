//! One task: what it reads, and how far it has come.

use shardmill_common::{
    ids::{AttemptId, LocationId, TaskId, WorkerId},
    protocol::{Counts, Locality, Summary},
};

use crate::core::{attempt::Attempt, layout::MapLayout};

pub struct ScheduledTask {
    pub(super) origin: TaskOrigin,
    /// Only its task set changes this, since the set keeps counts by state.
    pub(super) state: TaskState,
    /// A second attempt beside the running one. Whichever finishes first counts.
    pub(super) backup: Option<Box<Attempt>>,
    pub(super) was_started: bool,
    pub(super) was_backed_up: bool,
    pub(super) was_accepted: bool,
    /// The checksum of the output that later tasks may have read.
    pub(super) exposed_checksum: Option<i64>,
}

/// What a task reads that the other tasks of its set do not.
pub enum TaskOrigin {
    Plan(MapLayout),
    /// The results of one task of an earlier stage.
    Upstream(TaskId),
    /// Its index says all: it is a reduce, or an inspection.
    Index,
}

#[derive(Debug)]
pub enum TaskState {
    Waiting,
    Running(Box<Attempt>),
    Done(AcceptedOutput),
    /// Its file is gone, but nothing needs that now.
    Lost(AcceptedOutput),
}

/// The file that an attempt left on its worker.
#[derive(Clone, Debug)]
pub struct AcceptedOutput {
    pub attempt: AttemptId,
    pub worker: WorkerId,
    pub summary: Summary,
    pub locality: Locality,
}

impl ScheduledTask {
    pub(super) fn new(origin: TaskOrigin) -> Self {
        Self {
            origin,
            state: TaskState::Waiting,
            backup: None,
            was_started: false,
            was_backed_up: false,
            was_accepted: false,
            exposed_checksum: None,
        }
    }

    pub fn origin(&self) -> &TaskOrigin {
        &self.origin
    }

    pub fn state(&self) -> &TaskState {
        &self.state
    }

    pub fn was_started(&self) -> bool {
        self.was_started
    }

    pub fn was_backed_up(&self) -> bool {
        self.was_backed_up
    }

    pub fn exposed_checksum(&self) -> Option<i64> {
        self.exposed_checksum
    }

    pub fn layout(&self) -> Option<&MapLayout> {
        match &self.origin {
            TaskOrigin::Plan(layout) => Some(layout),
            TaskOrigin::Upstream(_) | TaskOrigin::Index => None,
        }
    }

    pub fn location(&self) -> Option<LocationId> {
        self.layout().map(|layout| layout.location)
    }

    /// Its location, if it reads one of that location's scans.
    pub fn scanned(&self) -> Option<LocationId> {
        self.layout().filter(|layout| layout.scan.is_some()).map(|layout| layout.location)
    }

    pub fn upstream(&self) -> Option<TaskId> {
        match self.origin {
            TaskOrigin::Upstream(task) => Some(task),
            TaskOrigin::Plan(_) | TaskOrigin::Index => None,
        }
    }

    pub fn running(&self) -> Option<&Attempt> {
        match &self.state {
            TaskState::Running(attempt) => Some(attempt),
            _ => None,
        }
    }

    /// The running attempt, and then its backup.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.running().into_iter().chain(self.backup.as_deref())
    }

    /// What it has made, even if that has been lost since.
    pub fn output(&self) -> Option<&AcceptedOutput> {
        match &self.state {
            TaskState::Done(output) | TaskState::Lost(output) => Some(output),
            TaskState::Waiting | TaskState::Running(_) => None,
        }
    }

    /// What it has made, if that can still be read.
    pub fn readable_output(&self) -> Option<&AcceptedOutput> {
        match &self.state {
            TaskState::Done(output) => Some(output),
            _ => None,
        }
    }

    pub fn counts(&self) -> Counts {
        match &self.state {
            TaskState::Waiting => Counts::default(),
            TaskState::Running(attempt) => attempt.progress.counts,
            TaskState::Done(output) | TaskState::Lost(output) => output.summary.counts,
        }
    }

    pub(super) fn has_as_backup(&self, attempt: AttemptId) -> bool {
        self.backup.as_ref().is_some_and(|backup| backup.id == attempt)
    }

    /// Makes `attempt` the backup, if it is one of two. Returns whether it now is the backup.
    pub(super) fn demote(&mut self, attempt: AttemptId) -> bool {
        if self.running().is_some_and(|running| running.id == attempt) {
            self.swap_attempts();
        }
        self.has_as_backup(attempt)
    }

    /// Makes `attempt` the running one, if it is the backup.
    pub(super) fn promote(&mut self, attempt: AttemptId) {
        if self.has_as_backup(attempt) {
            self.swap_attempts();
        }
    }

    fn swap_attempts(&mut self) {
        if let (TaskState::Running(running), Some(backup)) = (&mut self.state, &mut self.backup) {
            std::mem::swap(running, backup);
        }
    }
}
