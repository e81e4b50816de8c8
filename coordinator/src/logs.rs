//! What job code has printed, kept in memory for the latest jobs.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use shardmill_common::{MIB, ids::JobId, protocol::JobLog};
use shardmill_proto::{LogLines, Receipt};

const KEPT_JOBS: usize = 100;
/// Of each job, the latest lines are kept up to this size.
const KEPT_BYTES: usize = 2 * MIB;
const REPLY_BYTES: usize = MIB;

/// In the order in which the jobs first logged. Clones share them.
#[derive(Clone, Default)]
pub struct JobLogs(Arc<Mutex<VecDeque<KeptLog>>>);

impl JobLogs {
    pub fn append(&self, job: JobId, logged: JobLog) {
        let mut logs = self.lock();
        if let Some(log) = logs.iter_mut().find(|log| log.job == job) {
            return log.append(logged);
        }
        if logs.len() == KEPT_JOBS {
            logs.pop_front();
        }
        let mut log = KeptLog::new(job);
        log.append(logged);
        logs.push_back(log);
    }

    /// Passes over the job's first `from` lines.
    pub fn read(&self, job: JobId, from: u64) -> LogLines {
        match self.lock().iter().find(|log| log.job == job) {
            Some(log) => log.read(from),
            None => LogLines { lines: Vec::new(), next: from },
        }
    }

    /// The first document that map failed on, as JSON.
    pub fn failed_document(&self, job: JobId) -> Option<String> {
        self.lock().iter().find(|log| log.job == job)?.failed_document.clone()
    }

    /// Adds what only the log knows.
    pub fn annotate(&self, job: JobId, receipt: &mut Receipt) {
        if let Some(log) = self.lock().iter().find(|log| log.job == job) {
            receipt.printed_lines = log.forgotten_lines + log.lines.len() as u64;
            receipt.status = log.status.clone();
        }
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<KeptLog>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct KeptLog {
    job: JobId,
    lines: VecDeque<String>,
    /// The memory that `lines` takes.
    bytes: usize,
    /// How many lines came before those kept.
    forgotten_lines: u64,
    status: Option<String>,
    failed_document: Option<String>,
}

impl KeptLog {
    fn new(job: JobId) -> Self {
        Self {
            job,
            lines: VecDeque::new(),
            bytes: 0,
            forgotten_lines: 0,
            status: None,
            failed_document: None,
        }
    }

    fn append(&mut self, logged: JobLog) {
        if logged.status.is_some() {
            self.status = logged.status;
        }
        if self.failed_document.is_none() {
            self.failed_document = logged.failed_document;
        }
        for line in logged.lines {
            self.push(line);
        }
        if logged.dropped > 0 {
            self.push(format!("({} lines came too fast to keep)", logged.dropped));
        }
    }

    fn push(&mut self, line: String) {
        self.bytes += memory_of(&line);
        self.lines.push_back(line);
        while self.bytes > KEPT_BYTES
            && let Some(oldest) = self.lines.pop_front()
        {
            self.bytes -= memory_of(&oldest);
            self.forgotten_lines += 1;
        }
    }

    fn read(&self, from: u64) -> LogLines {
        let mut lines = Vec::new();
        let mut next = from.max(self.forgotten_lines);
        if next > from {
            lines.push(format!("({} earlier lines are no longer kept)", next - from));
        }
        let mut bytes = 0;
        for line in self.lines.iter().skip((next - self.forgotten_lines) as usize) {
            bytes += memory_of(line);
            if bytes > REPLY_BYTES {
                break;
            }
            lines.push(line.clone());
            next += 1;
        }
        LogLines { lines, next }
    }
}

fn memory_of(line: &str) -> usize {
    line.len() + size_of::<String>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_the_latest_lines_in_order_and_is_told_of_the_rest() {
        let logs = JobLogs::default();
        let job = JobId(1);
        let printed: Vec<_> = (0..3000).map(|number| format!("{number:01000}")).collect();
        logs.append(job, JobLog { lines: printed.clone(), ..JobLog::default() });

        let first = logs.read(job, 0);
        let second = logs.read(job, first.next);
        assert_eq!(first.lines[0], "(952 earlier lines are no longer kept)");
        assert_eq!([&first.lines[1..], &second.lines].concat(), printed[952..]);
        assert_eq!(logs.read(job, second.next), LogLines { lines: Vec::new(), next: 3000 });
    }
}
