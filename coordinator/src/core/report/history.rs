//! What a job has done so far. It only watches, and its size has a bound however many tasks there
//! are.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, btree_map::Entry},
    time::Duration,
};

use serde::Serialize;
use shardmill_common::{
    ids::{LocationId, TaskId, WorkerId},
    protocol::{Locality, Registration, WriteCounts},
};

use crate::core::{
    attempt::{Activity, Attempt, AttemptMarks, Measurement, Transition},
    commit::Commit,
    graph::{TaskGraph, TaskSet},
};

/// Beyond this, an attempt lengthens the latest bar that looks like it.
const MAX_BARS: usize = 1500;
/// Bounds the flows between workers, which grow with the square of their number.
const MAX_FLOWS: usize = 4000;
const KEPT_HEAVY_KEYS: usize = 100;
const PREVIEWED_RESULTS: usize = 10;

#[derive(Clone)]
pub struct History {
    /// What publishing did, if that is known.
    pub writes: Option<WriteCounts>,
    pub submitted: Duration,
    /// When each phase of the receipt began, in order.
    pub(super) phases: Vec<PhaseStart>,
    pub(super) bars: Vec<TimelineBar>,
    latest_bars: BTreeMap<BarStyle, usize>,
    /// Bytes, by where they came from and went.
    pub(super) flows: BTreeMap<(FlowEnd, FlowEnd), u64>,
    /// The hosts of the workers that have taken part.
    pub(super) hosts: BTreeMap<WorkerId, String>,
    workers_by_url: BTreeMap<String, WorkerId>,
    /// How often keys were emitted, as far as they were among some task's heaviest.
    heavy_keys: BTreeMap<String, u64>,
    pub(super) fetched_bytes: BTreeMap<TaskId, u64>,
    pub(super) preview: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ReceiptPhase {
    Plan,
    Map,
    Reduce,
    Publish,
}

#[derive(Clone, Copy)]
pub struct PhaseStart {
    pub phase: ReceiptPhase,
    pub time: Duration,
}

/// One attempt, or several that look alike. Times are seconds from the job's submission.
#[derive(Clone, Serialize)]
pub struct TimelineBar {
    #[serde(flatten)]
    style: BarStyle,
    task: usize,
    attempts: u64,
    start: f64,
    end: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct BarStyle {
    worker: u64,
    work: &'static str,
    state: BarState,
    is_remote: bool,
    #[serde(flatten)]
    marks: AttemptMarks,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BarState {
    Running,
    Done,
    Unfinished,
}

/// A box in the web page's diagram of where data went.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase", tag = "kind", content = "id")]
pub enum FlowEnd {
    #[serde(rename = "source")]
    Location(LocationId),
    Worker(u64),
    Target,
}

impl History {
    pub fn new(submitted: Duration) -> Self {
        Self {
            writes: None,
            submitted,
            phases: vec![PhaseStart { phase: ReceiptPhase::Plan, time: submitted }],
            bars: Vec::new(),
            latest_bars: BTreeMap::new(),
            flows: BTreeMap::new(),
            hosts: BTreeMap::new(),
            workers_by_url: BTreeMap::new(),
            heavy_keys: BTreeMap::new(),
            fetched_bytes: BTreeMap::new(),
            preview: Vec::new(),
        }
    }

    /// Forgets the last round of an incremental job.
    pub fn start_over(&mut self, now: Duration) {
        *self = Self { submitted: self.submitted, ..Self::new(now) };
    }

    /// Notes a worker that takes part.
    pub fn meet(&mut self, id: WorkerId, worker: &Registration) {
        if let Entry::Vacant(host) = self.hosts.entry(id) {
            host.insert(worker.host.name.clone());
            self.workers_by_url.insert(worker.url(), id);
        }
    }

    pub fn observe(&mut self, transition: &Transition, now: Duration) {
        match transition {
            Transition::Ended { attempt, is_done } => {
                let state = if *is_done { BarState::Done } else { BarState::Unfinished };
                self.add_bar(attempt, state, now);
            }
            Transition::Measured(measurement) => self.add_measurement(measurement),
            Transition::ResultsInvalidated => self.preview.clear(),
            Transition::Started { .. }
            | Transition::Discarded { .. }
            | Transition::ResultReady(_)
            | Transition::ResultWithdrawn(_) => {}
        }
    }

    /// Notes the phases that a job has reached. It never goes back to an earlier one.
    pub fn observe_phases(&mut self, graph: &TaskGraph, commit: &Commit, now: Duration) {
        if !graph.is_laid_out() {
            return;
        }
        self.enter(ReceiptPhase::Map, now);
        if graph.has_read_all_splits() && graph.sets().iter().any(TaskSet::reads_outputs) {
            self.enter(ReceiptPhase::Reduce, now);
        }
        if commit.was_all_written() {
            self.enter(ReceiptPhase::Publish, now);
        }
    }

    /// When an earlier leader began to map is not known, so mapping is given all the time so far.
    pub fn observe_resumed_layout(&mut self) {
        self.enter(ReceiptPhase::Map, self.submitted);
    }

    fn enter(&mut self, phase: ReceiptPhase, time: Duration) {
        if self.phases.iter().all(|entered| entered.phase != phase) {
            self.phases.push(PhaseStart { phase, time });
        }
    }

    pub(super) fn add_bar(&mut self, attempt: &Attempt, state: BarState, now: Duration) {
        let style = BarStyle {
            worker: attempt.worker.0,
            work: attempt.activity.word(),
            state,
            is_remote: attempt.activity == Activity::Map
                && !matches!(attempt.locality, Locality::Local | Locality::NoHost),
            marks: attempt.marks,
        };
        let start = seconds(attempt.started - self.submitted);
        let end = seconds(now - self.submitted);
        if self.bars.len() >= MAX_BARS
            && let Some(&latest) = self.latest_bars.get(&style)
        {
            let bar = &mut self.bars[latest];
            bar.attempts += 1;
            bar.start = bar.start.min(start);
            bar.end = end;
            return;
        }
        self.latest_bars.insert(style, self.bars.len());
        self.bars.push(TimelineBar { style, task: attempt.id.task.index, attempts: 1, start, end });
    }

    /// Notes bytes that a worker has read from a location.
    pub(super) fn add_reading(&mut self, from: Option<LocationId>, by: WorkerId, bytes: u64) {
        if let Some(location) = from {
            self.add_flow(FlowEnd::Location(location), FlowEnd::Worker(by.0), bytes);
        }
    }

    fn add_flow(&mut self, from: FlowEnd, to: FlowEnd, bytes: u64) {
        let is_between_workers = matches!((from, to), (FlowEnd::Worker(_), FlowEnd::Worker(_)));
        let is_full = is_between_workers && self.flows.len() >= MAX_FLOWS;
        if bytes > 0 && (!is_full || self.flows.contains_key(&(from, to))) {
            let total = self.flows.entry((from, to)).or_default();
            *total = total.saturating_add(bytes);
        }
    }

    fn add_measurement(&mut self, measurement: &Measurement) {
        let statistics = &measurement.statistics;
        let worker = FlowEnd::Worker(measurement.worker.0);
        self.add_reading(measurement.location, measurement.worker, statistics.read_bytes);
        if measurement.is_final {
            self.add_flow(worker, FlowEnd::Target, statistics.result_bytes);
        }

        let mut fetched_bytes = 0_u64;
        for (url, bytes) in &statistics.fetched_bytes {
            fetched_bytes = fetched_bytes.saturating_add(*bytes);
            if let Some(peer) = url.as_ref().and_then(|url| self.workers_by_url.get(url)) {
                self.add_flow(FlowEnd::Worker(peer.0), worker, *bytes);
            }
        }
        if !statistics.fetched_bytes.is_empty() {
            self.fetched_bytes.insert(measurement.task, fetched_bytes);
        }

        if measurement.is_first {
            self.add_heavy_keys(&statistics.heavy_keys);
        }
        if measurement.is_first && measurement.is_final {
            let room = PREVIEWED_RESULTS - self.preview.len();
            self.preview.extend(statistics.preview.iter().take(room).cloned());
        }
    }

    fn add_heavy_keys(&mut self, keys: &[(String, u64)]) {
        for (key, emitted) in keys {
            let total = self.heavy_keys.entry(key.clone()).or_default();
            *total = total.saturating_add(*emitted);
        }
        if self.heavy_keys.len() > 2 * KEPT_HEAVY_KEYS {
            self.heavy_keys = self.heaviest_keys(KEPT_HEAVY_KEYS).into_iter().collect();
        }
    }

    pub(super) fn heaviest_keys(&self, count: usize) -> Vec<(String, u64)> {
        let mut keys: Vec<_> = self.heavy_keys.clone().into_iter().collect();
        keys.sort_by_key(|(_, emitted)| Reverse(*emitted));
        keys.truncate(count);
        keys
    }
}

/// To the millisecond.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}
