//! A worker's processes that are between tasks.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use shardmill_common::ids::JobId;

use crate::process::Subprocess;

/// For a job that is paused, or whose coordinator never said that it had ended.
const KEPT_FOR: Duration = Duration::from_secs(10 * 60);

struct IdleProcess<Code, Process> {
    job: JobId,
    /// What it has loaded, and so the only thing that it may run.
    code: Code,
    since: Instant,
    process: Process,
}

pub struct ProcessPool<Code, Process> {
    /// Oldest first.
    idle: Mutex<VecDeque<IdleProcess<Code, Process>>>,
}

impl<Code, Process> Default for ProcessPool<Code, Process> {
    fn default() -> Self {
        Self { idle: Mutex::default() }
    }
}

impl<Code: PartialEq, Process: AsMut<Subprocess>> ProcessPool<Code, Process> {
    pub fn take(&self, job: JobId, code: &Code) -> Option<Process> {
        let mut all = self.lock();
        all.retain_mut(|idle| idle.process.as_mut().exit_status().is_none());
        let position = all.iter().position(|idle| idle.job == job && idle.code == *code)?;
        all.remove(position).map(|idle| idle.process)
    }

    pub fn keep(&self, job: JobId, code: Code, process: Process) {
        self.lock().push_back(IdleProcess { job, code, since: Instant::now(), process });
    }

    /// Ends those that have been idle for long, and then the oldest beyond `most`.
    pub fn trim(&self, most: usize) {
        let mut all = self.lock();
        all.retain(|idle| idle.since.elapsed() < KEPT_FOR);
        let excess = all.len().saturating_sub(most);
        all.drain(..excess);
    }

    pub fn release(&self, job: JobId) {
        self.lock().retain(|idle| idle.job != job);
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<IdleProcess<Code, Process>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
