//! A worker's interpreter, and its processes that are between tasks. Each serves one job alone.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use shardmill_common::{Failure, Result, ids::JobId};

use super::Process;
use crate::runtime::program::command;

const ANSWER_WAIT: Duration = Duration::from_secs(20);
/// For a job that is paused, or whose coordinator never said that it had ended.
const KEPT_FOR: Duration = Duration::from_secs(10 * 60);

/// A job, and a hash of which of its code.
pub type Owner = (JobId, u64);

pub struct Pool {
    pub interpreter: PathBuf,
    pub version: String,
    /// Oldest first.
    idle: Mutex<VecDeque<(Owner, Instant, Process)>>,
}

impl Pool {
    pub async fn new(interpreter: &Path) -> Result<Self> {
        let mut asking = command(interpreter.as_os_str());
        asking
            .args(["-c", "import sys; print('%d.%d' % sys.version_info[:2], sys.executable)"])
            .kill_on_drop(true);
        let wrong = |problem: String| {
            Failure::settings(format!("--python {}: {problem}", interpreter.display()))
        };
        let output = tokio::time::timeout(ANSWER_WAIT, asking.output()).await;
        let output = output
            .map_err(|_| wrong("it does not answer".into()))?
            .map_err(|it| wrong(it.to_string()))?;
        let answer = String::from_utf8_lossy(&output.stdout);
        let answer = answer
            .lines()
            .last()
            .and_then(|line| line.split_once(' '))
            .filter(|_| output.status.success());
        let (version, path) = answer.ok_or_else(|| wrong("it is not Python".into()))?;
        Ok(Self { interpreter: path.into(), version: version.into(), idle: Mutex::default() })
    }

    pub fn take(&self, wanted: Owner) -> Option<Process> {
        let mut idle = self.lock();
        idle.retain_mut(|(_, _, process)| process.is_running());
        let position = idle.iter().position(|(owner, ..)| *owner == wanted)?;
        idle.remove(position).map(|(_, _, process)| process)
    }

    pub fn keep(&self, owner: Owner, process: Process) {
        self.lock().push_back((owner, Instant::now(), process));
    }

    /// An idle process lives on the memory of a free slot, so there may be no more of them than of those.
    pub fn shrink_to(&self, free_slots: usize) {
        let mut idle = self.lock();
        let excess = idle.len().saturating_sub(free_slots);
        idle.drain(..excess);
    }

    pub fn release(&self, job: JobId) {
        self.lock().retain(|(owner, ..)| owner.0 != job);
    }

    pub fn expire(&self) {
        self.lock().retain(|(_, since, _)| since.elapsed() < KEPT_FOR);
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<(Owner, Instant, Process)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
