//! A worker's Python processes that are between tasks.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use shardmill_common::ids::JobId;

use crate::process::PythonProcess;

/// For a job that is paused, or whose coordinator never said that it had ended.
const KEPT_FOR: Duration = Duration::from_secs(10 * 60);

/// What a process has loaded, and so the only thing that it may run.
#[derive(Clone, Copy, PartialEq)]
pub struct ProcessOwner {
    pub job: JobId,
    pub code_hash: u64,
    pub modules_hash: Option<u64>,
}

struct IdleProcess {
    owner: ProcessOwner,
    since: Instant,
    process: PythonProcess,
}

#[derive(Default)]
pub struct ProcessPool {
    /// Oldest first.
    idle: Mutex<VecDeque<IdleProcess>>,
}

impl ProcessPool {
    pub fn take(&self, owner: ProcessOwner) -> Option<PythonProcess> {
        let mut all = self.lock();
        all.retain_mut(|idle| idle.process.is_running());
        let position = all.iter().position(|idle| idle.owner == owner)?;
        all.remove(position).map(|idle| idle.process)
    }

    pub fn keep(&self, owner: ProcessOwner, process: PythonProcess) {
        self.lock().push_back(IdleProcess { owner, since: Instant::now(), process });
    }

    /// Ends those that have been idle for long, and then the oldest beyond `most`.
    pub fn trim(&self, most: usize) {
        let mut all = self.lock();
        all.retain(|idle| idle.since.elapsed() < KEPT_FOR);
        let excess = all.len().saturating_sub(most);
        all.drain(..excess);
    }

    pub fn release(&self, job: JobId) {
        self.lock().retain(|idle| idle.owner.job != job);
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<IdleProcess>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
