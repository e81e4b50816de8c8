//! What an attempt shows of itself while it runs, and the watchdog that ends one that has stalled.

use std::{
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use shardmill_common::{
    Failure, Result,
    datum::Datum,
    json,
    protocol::{Counts, Insight, Outcome, Pace, Summary},
};
use shardmill_connectors::Batch;
use tokio_util::sync::CancellationToken;

use crate::runtime::Pulse;

/// Stalls are noticed this many times within the time limit.
const LOOKS: u32 = 8;

pub struct Progress {
    pub stop: CancellationToken,
    pub pulse: Arc<Pulse>,
    pub input: AtomicU64,
    pub emitted: AtomicU64,
    pub output: AtomicU64,
    pub read_bytes: AtomicU64,
    pub null_keys: AtomicU64,
    insight: Mutex<Insight>,
    pub outcome: OnceLock<Result<Outcome>>,
    started: Instant,
    /// How long it has waited for documents, not counting a wait that has begun and not ended.
    waited: Mutex<(Duration, Option<Instant>)>,
    subject: Mutex<Subject>,
}

/// What job code has been given. Native code that never returns cannot say that itself.
enum Subject {
    Nothing,
    /// With the count of documents before it.
    Batch(Arc<Batch>, u64),
    Key(Vec<u8>),
}

impl Progress {
    pub fn new() -> Self {
        Self {
            stop: CancellationToken::new(),
            pulse: Arc::default(),
            input: AtomicU64::new(0),
            emitted: AtomicU64::new(0),
            output: AtomicU64::new(0),
            read_bytes: AtomicU64::new(0),
            null_keys: AtomicU64::new(0),
            insight: Mutex::default(),
            outcome: OnceLock::new(),
            started: Instant::now(),
            waited: Mutex::default(),
            subject: Mutex::new(Subject::Nothing),
        }
    }

    pub fn counts(&self) -> Counts {
        Counts {
            input: self.input.load(Relaxed),
            emitted: self.emitted.load(Relaxed),
            output: self.output.load(Relaxed),
        }
    }

    pub fn start_again(&self) {
        [&self.input, &self.emitted, &self.output]
            .into_iter()
            .for_each(|count| count.store(0, Relaxed));
        self.note(std::mem::take);
    }

    pub fn note<T>(&self, change: impl FnOnce(&mut Insight) -> T) -> T {
        change(&mut self.insight.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Of an attempt that has written its output.
    pub fn summary(&self, checksum: i64) -> Summary {
        let insight =
            Insight { read_bytes: self.read_bytes.load(Relaxed), ..self.note(std::mem::take) };
        let null_keys = self.null_keys.load(Relaxed);
        Summary {
            counts: self.counts(),
            checksum,
            null_keys,
            insight: Some(Box::new(insight)),
            ..Summary::default()
        }
    }

    pub fn pace(&self) -> Pace {
        let (earlier, since) = *self.waited.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = earlier + since.map(|since| since.elapsed()).unwrap_or_default();
        Pace {
            counts: self.counts(),
            read_bytes: self.read_bytes.load(Relaxed),
            waits_on_database: waited > self.started.elapsed() / 2,
        }
    }

    pub fn waiting_for_database<T>(&self, wait: impl FnOnce() -> T) -> T {
        let (waited, since) =
            (|| self.waited.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        waited().1 = Some(since);
        let result = wait();
        let mut waited = waited();
        *waited = (waited.0 + since.elapsed(), None);
        result
    }

    pub fn begin_batch(&self, batch: Arc<Batch>) {
        self.with_subject(|subject| *subject = Subject::Batch(batch, self.input.load(Relaxed)));
    }

    pub fn begin_key(&self, key: &[u8]) {
        self.with_subject(|subject| match subject {
            Subject::Key(earlier) => key.clone_into(earlier),
            other => *other = Subject::Key(key.into()),
        });
    }

    pub fn end_subject(&self) {
        self.with_subject(|subject| *subject = Subject::Nothing);
    }

    fn with_subject<T>(&self, act: impl FnOnce(&mut Subject) -> T) -> T {
        act(&mut self.subject.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Returns once the pulse has stood still for `limit`.
    pub async fn stalled(&self, limit: Option<Duration>) {
        let Some(limit) = limit else { return std::future::pending().await };
        // Counting looks rather than time keeps a process that was frozen from blaming its job.
        let (mut beats, mut still) = (self.pulse.beats(), 0);
        while still < LOOKS {
            tokio::time::sleep(limit / LOOKS).await;
            let earlier = std::mem::replace(&mut beats, self.pulse.beats());
            still = if beats == earlier { still + 1 } else { 0 };
        }
    }

    /// The failure of an attempt whose job code has stalled and cannot be interrupted.
    pub fn stuck(&self) -> Failure {
        let activity = self.with_subject(|subject| match subject {
            Subject::Nothing => None,
            Subject::Batch(batch, before) => {
                let position = self.input.load(Relaxed).checked_sub(*before + 1)?;
                Some(format!(
                    "map failed on {}",
                    json::identify(batch.documents().ok()?.nth(position as usize)?.ok()?)
                ))
            }
            Subject::Key(key) => {
                Some(format!("reduce failed on the key {}", Datum::first(key).ok()?))
            }
        });
        Pulse::overdue().during(activity.as_deref().unwrap_or("job code failed"))
    }
}
