//! What a job's attempts have done, for people to look at. Its size has a bound, however many tasks there are.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use serde::Serialize;
use shardmill_common::{
    ids::{TaskId, WorkerId},
    protocol::{Insight, Locality, Registration},
};

use super::stage::{Attempt, Marks};

/// Beyond this, an attempt lengthens the latest bar that is like it.
const MAX_BARS: usize = 1500;
const MAX_FLOWS: usize = 4000;
const KEPT_KEYS: usize = 100;
const PREVIEWED: usize = 10;

#[derive(Clone, Default)]
pub struct Chronicle {
    pub bars: Vec<Bar>,
    latest_bar: BTreeMap<Look, usize>,
    pub flows: BTreeMap<(Node, Node), u64>,
    /// The hosts of the workers that have taken part.
    pub hosts: BTreeMap<WorkerId, String>,
    by_url: BTreeMap<String, WorkerId>,
    /// How often keys were emitted, as far as they were among some task's heaviest.
    pub heavy_keys: BTreeMap<String, u64>,
    pub reducer_bytes: BTreeMap<TaskId, u64>,
    pub preview: Vec<String>,
}

/// One attempt, or several that look alike. Times are seconds from the job's submission.
#[derive(Clone, Serialize)]
pub struct Bar {
    #[serde(flatten)]
    pub look: Look,
    pub task: usize,
    pub attempts: u64,
    pub start: f64,
    pub end: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Look {
    pub worker: u64,
    pub work: &'static str,
    /// `running`, `done` or `unfinished`.
    pub state: &'static str,
    pub is_remote: bool,
    #[serde(flatten)]
    pub marks: Marks,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase", tag = "kind", content = "id")]
pub enum Node {
    /// An index into the plan's locations.
    Source(usize),
    Worker(u64),
    Target,
}

impl Chronicle {
    pub fn meet(&mut self, id: WorkerId, worker: &Registration) {
        self.hosts.entry(id).or_insert_with(|| {
            self.by_url.insert(worker.url(), id);
            worker.host.name.clone()
        });
    }

    pub fn add_bar(
        &mut self,
        attempt: &Attempt,
        work: &'static str,
        state: &'static str,
        origin: Duration,
        now: Duration,
    ) {
        let is_remote =
            work == "map" && ![Locality::Local, Locality::NoPlace].contains(&attempt.locality);
        let look = Look { worker: attempt.worker.0, work, state, is_remote, marks: attempt.marks };
        let [start, end] = [attempt.started, now]
            .map(|time| time.saturating_sub(origin).as_millis() as f64 / 1000.0);
        match self.latest_bar.get(&look).filter(|_| self.bars.len() >= MAX_BARS) {
            Some(&latest) => {
                let bar = &mut self.bars[latest];
                (bar.attempts, bar.start, bar.end) = (bar.attempts + 1, bar.start.min(start), end);
            }
            None => {
                self.latest_bar.insert(look, self.bars.len());
                self.bars.push(Bar { look, task: attempt.id.task.index, attempts: 1, start, end });
            }
        }
    }

    pub fn add_flow(&mut self, from: Node, to: Node, bytes: u64) {
        let is_between_workers = matches!((from, to), (Node::Worker(_), Node::Worker(_)));
        if bytes > 0
            && (!is_between_workers
                || self.flows.len() < MAX_FLOWS
                || self.flows.contains_key(&(from, to)))
        {
            *self.flows.entry((from, to)).or_default() += bytes;
        }
    }

    /// `is_first` says that no other attempt at its task has been counted.
    pub fn absorb(&mut self, attempt: &Attempt, location: usize, insight: Insight, is_first: bool) {
        let worker = Node::Worker(attempt.worker.0);
        self.add_flow(Node::Source(location), worker, insight.read_bytes);
        self.add_flow(worker, Node::Target, insight.sealed_bytes);
        for (url, bytes) in &insight.fetched_bytes {
            if let Some(peer) = url.as_ref().and_then(|url| self.by_url.get(url)) {
                self.add_flow(Node::Worker(peer.0), worker, *bytes);
            }
        }
        if !insight.fetched_bytes.is_empty() {
            self.reducer_bytes.insert(
                attempt.id.task,
                insight.fetched_bytes.iter().map(|(_, bytes)| bytes).sum(),
            );
        }
        if is_first {
            self.preview.extend(insight.preview.into_iter().take(PREVIEWED - self.preview.len()));
            insight
                .heavy_keys
                .into_iter()
                .for_each(|(key, emitted)| *self.heavy_keys.entry(key).or_default() += emitted);
        }
        if self.heavy_keys.len() > 2 * KEPT_KEYS {
            self.heavy_keys = self.heaviest(KEPT_KEYS).into_iter().collect();
        }
    }

    pub fn heaviest(&self, count: usize) -> Vec<(String, u64)> {
        let mut keys: Vec<_> = self.heavy_keys.clone().into_iter().collect();
        keys.sort_by_key(|(_, emitted)| Reverse(*emitted));
        keys.truncate(count);
        keys
    }
}
