//! What job code has printed, kept in memory for the latest jobs.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use shardmill_common::{MIB, ids::JobId, protocol::Remarks};
use shardmill_proto::{LogLines, Receipt};

const KEPT_JOBS: usize = 100;
/// Of each job, the latest lines up to this size.
const KEPT_BYTES: usize = 2 * MIB;
const REPLY_BYTES: usize = MIB;

/// In the order in which the jobs first spoke.
#[derive(Clone, Default)]
pub struct Logs(Arc<Mutex<VecDeque<(JobId, Log)>>>);

#[derive(Default)]
struct Log {
    lines: VecDeque<String>,
    bytes: usize,
    /// How many lines came before those kept.
    forgotten: u64,
    status: Option<String>,
    culprit: Option<String>,
}

fn size(line: &str) -> usize {
    line.len() + size_of::<String>()
}

impl Logs {
    pub fn append(&self, job: JobId, Remarks { lines, dropped, status, culprit }: Remarks) {
        let mut logs = self.lock();
        let position = logs.iter().position(|(id, _)| *id == job).unwrap_or_else(|| {
            logs.push_back((job, Log::default()));
            logs.len() - 1
        });
        let log = &mut logs[position].1;
        (log.status, log.culprit) = (status.or(log.status.take()), log.culprit.take().or(culprit));
        for line in lines
            .into_iter()
            .chain((dropped > 0).then(|| format!("({dropped} lines came too fast to keep)")))
        {
            log.bytes += size(&line);
            log.lines.push_back(line);
        }
        while let Some(oldest) = log.lines.pop_front_if(|_| log.bytes > KEPT_BYTES) {
            (log.bytes, log.forgotten) = (log.bytes - size(&oldest), log.forgotten + 1);
        }
        let excess = logs.len().saturating_sub(KEPT_JOBS);
        logs.drain(..excess);
    }

    pub fn read(&self, job: JobId, from: u64) -> LogLines {
        let logs = self.lock();
        let Some((_, log)) = logs.iter().find(|(id, _)| *id == job) else {
            return LogLines { lines: Vec::new(), next: from };
        };
        let (start, mut bytes) = (from.max(log.forgotten), 0);
        let fits = |line: &&String| {
            bytes += size(line);
            bytes <= REPLY_BYTES
        };
        let mut lines: Vec<_> = log
            .lines
            .iter()
            .skip((start - log.forgotten) as usize)
            .take_while(fits)
            .cloned()
            .collect();
        let next = start + lines.len() as u64;
        lines.splice(
            ..0,
            (start > from).then(|| format!("({} earlier lines are no longer kept)", start - from)),
        );
        LogLines { lines, next }
    }

    /// The first document that map failed on.
    pub fn culprit(&self, job: JobId) -> Option<String> {
        self.lock().iter().find(|(id, _)| *id == job)?.1.culprit.clone()
    }

    /// Adds what only the log knows.
    pub fn annotate(&self, job: JobId, mut receipt: Receipt) -> Receipt {
        if let Some((_, log)) = self.lock().iter().find(|(id, _)| *id == job) {
            (receipt.printed_lines, receipt.status) =
                (log.forgotten + log.lines.len() as u64, log.status.clone());
        }
        receipt
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<(JobId, Log)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
