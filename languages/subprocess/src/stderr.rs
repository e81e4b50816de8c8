//! A process's standard error: counters, status, and a log whose end explains a failure.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Display,
    mem,
    sync::Arc,
};

use shardmill_common::{Failure, FailureKind, MIB, Result, text::shortened};
use shardmill_languages::{LogBuffer, TaskEnvironment, Watchdog};

const MAX_LINE_BYTES: usize = 4096;
const TAIL_BYTES: usize = 3000;
const MAX_COUNTERS: usize = 200;
const MAX_COUNTER_CHARACTERS: usize = 200;
/// So much, with no progress in between, is a flood.
const FLOOD_BYTES: usize = 64 * MIB;
/// A line counts towards a flood for its handling too.
const LINE_COST: usize = 16;

pub fn misbehaved(problem: impl Display) -> Failure {
    Failure::new(FailureKind::Program, problem)
}

/// What processes have printed during one task. Printing counts as a sign of life.
pub struct ErrorLog {
    log: Arc<LogBuffer>,
    watchdog: Arc<Watchdog>,
    /// What starts a line that reports a counter or a status.
    reporter_prefix: String,
    /// By `group.name`.
    counters: BTreeMap<String, i64>,
    line: Vec<u8>,
    tail: VecDeque<u8>,
    bytes_since_progress: usize,
}

impl ErrorLog {
    pub fn new(environment: &TaskEnvironment, reporter_prefix: &str) -> Self {
        Self {
            log: environment.log.clone(),
            watchdog: environment.watchdog.clone(),
            reporter_prefix: reporter_prefix.into(),
            counters: BTreeMap::new(),
            line: Vec::new(),
            tail: VecDeque::new(),
            bytes_since_progress: 0,
        }
    }

    /// Says that the process has got on with its work, so what it printed before was no flood.
    pub fn note_progress(&mut self) -> Result<()> {
        self.bytes_since_progress = 0;
        self.watchdog.beat()
    }

    pub(crate) fn add(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.bytes_since_progress += piece.len() + LINE_COST;
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.line.len() >= MAX_LINE_BYTES {
                self.end_line();
            }
        }
        if self.bytes_since_progress > FLOOD_BYTES {
            return Err(misbehaved(
                "flooded its standard error, and read and wrote no document meanwhile",
            ));
        }
        self.watchdog.beat()
    }

    fn end_line(&mut self) {
        let bytes = mem::take(&mut self.line);
        if bytes.is_empty() {
            return;
        }
        let text = String::from_utf8_lossy(&bytes);
        let line = text.trim_end();
        let report = line.strip_prefix(&self.reporter_prefix);
        match report.and_then(|report| report.split_once(':')) {
            Some(("status", status)) => self.log.set_status(status.trim()),
            Some(("counter", counter)) => {
                if self.count(counter).is_none() {
                    let expected = format!("one of at most {MAX_COUNTERS} group,name,amount");
                    self.log.add_line(&format!("not {expected}: {line}"));
                }
            }
            _ => {
                self.log.add_line(line);
                self.tail.extend(&bytes);
                self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
            }
        }
    }

    /// `None` if the report is malformed, or is of one counter too many.
    fn count(&mut self, report: &str) -> Option<()> {
        let parts: Vec<_> = report.split(',').map(str::trim).collect();
        let [group, name, amount] = parts[..] else { return None };
        let name = shortened(&format!("{group}.{name}"), MAX_COUNTER_CHARACTERS);
        let amount = amount.parse().ok()?;
        if self.counters.len() >= MAX_COUNTERS && !self.counters.contains_key(&name) {
            return None;
        }
        let total = self.counters.entry(name).or_default();
        *total = total.saturating_add(amount);
        Some(())
    }

    /// Forgets the end of what was printed, which could not explain a later failure.
    pub fn clear_tail(&mut self) {
        self.end_line();
        self.tail.clear();
    }

    /// A failure that shows the end of what was printed.
    pub fn explain(&mut self, problem: &str) -> Failure {
        self.end_line();
        match String::from_utf8_lossy(self.tail.make_contiguous()).trim() {
            "" => misbehaved(problem),
            tail => misbehaved(format!("{problem}. Its standard error ends:\n{tail}")),
        }
    }

    pub fn into_counters(mut self) -> Vec<(String, i64)> {
        self.end_line();
        self.counters.into_iter().collect()
    }
}
