//! What job code has logged, until it is sent to the coordinator.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bson::RawDocument;
use shardmill_common::{MIB, json, protocol::JobLog, text::shortened};

const MAX_LINE_CHARACTERS: usize = 4000;
const MAX_STATUS_CHARACTERS: usize = 200;
const MAX_WAITING_BYTES: usize = MIB;

/// Lines that come while it is full are counted and dropped.
#[derive(Default)]
pub struct LogBuffer(Mutex<WaitingLog>);

#[derive(Default)]
struct WaitingLog {
    log: JobLog,
    bytes: usize,
}

impl LogBuffer {
    pub fn add_line(&self, line: &str) {
        let mut waiting = self.lock();
        if waiting.bytes >= MAX_WAITING_BYTES {
            waiting.log.dropped += 1;
            return;
        }
        let line = shortened(line, MAX_LINE_CHARACTERS);
        waiting.bytes += line.len() + size_of::<String>();
        waiting.log.lines.push(line);
    }

    pub fn set_status(&self, status: &str) {
        self.lock().log.status = Some(shortened(status, MAX_STATUS_CHARACTERS));
    }

    pub fn set_failed_document(&self, document: &RawDocument) {
        let line = json::line(document).ok().map(|line| shortened(&line, MAX_LINE_CHARACTERS));
        self.lock().log.failed_document = line;
    }

    /// Empties it. `None` if nothing has been logged.
    pub fn take(&self) -> Option<JobLog> {
        let WaitingLog { log, .. } = std::mem::take(&mut *self.lock());
        if log == JobLog::default() { None } else { Some(log) }
    }

    fn lock(&self) -> MutexGuard<'_, WaitingLog> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
