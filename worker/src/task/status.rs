//! What an attempt shows of itself while it runs.
//!
//! Each of its threads counts in a [`ThreadStatus`] of its own, and only a heartbeat or the summary
//! adds them up. So threads share nothing that they change for each document.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bson::{RawDocument, RawDocumentBuf};
use shardmill_common::{
    Failure, Result,
    batch::Batch,
    datum::Datum,
    json,
    protocol::{Counts, Outcome, Progress},
};
use shardmill_languages::{LogBuffer, Watchdog};
use tokio_util::sync::CancellationToken;

pub struct AttemptStatus {
    pub stop: CancellationToken,
    pub log: Arc<LogBuffer>,
    pub read_bytes: AtomicU64,
    pub outcome: OnceLock<Result<Outcome>>,
    started: Instant,
    /// Goes up while the input comes, or is held back only by the job's rate.
    reader_beats: AtomicU64,
    /// Those that have ended too.
    threads: Mutex<Vec<Arc<ThreadStatus>>>,
}

impl AttemptStatus {
    pub fn new() -> Self {
        Self {
            stop: CancellationToken::new(),
            log: Arc::default(),
            read_bytes: AtomicU64::new(0),
            outcome: OnceLock::new(),
            started: Instant::now(),
            reader_beats: AtomicU64::new(0),
            threads: Mutex::default(),
        }
    }

    pub fn progress(&self) -> Progress {
        let longest_wait = self.threads().iter().map(|thread| thread.waited()).max();
        Progress {
            counts: self.counts(),
            read_bytes: self.read_bytes.load(Relaxed),
            waits_on_source: longest_wait.unwrap_or_default() > self.started.elapsed() / 2,
        }
    }

    pub(super) fn counts(&self) -> Counts {
        self.threads().iter().map(|thread| thread.counts()).sum()
    }

    pub(super) fn add_thread(&self) -> Arc<ThreadStatus> {
        let thread = Arc::new(ThreadStatus::default());
        self.threads().push(thread.clone());
        thread
    }

    pub(super) fn note_reader_is_alive(&self) {
        self.reader_beats.fetch_add(1, Relaxed);
    }

    pub(super) fn reader_beats(&self) -> u64 {
        self.reader_beats.load(Relaxed)
    }

    fn threads(&self) -> MutexGuard<'_, Vec<Arc<ThreadStatus>>> {
        self.threads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A count that one thread changes and any may read, so adding takes no locked instruction.
#[derive(Default)]
pub struct ThreadCounter(AtomicU64);

impl ThreadCounter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }

    #[inline]
    pub fn set(&self, count: u64) {
        self.0.store(count, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// It is aligned so that two threads' counters never share a cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct ThreadStatus {
    pub watchdog: Arc<Watchdog>,
    pub input: ThreadCounter,
    pub emitted: ThreadCounter,
    pub output: ThreadCounter,
    activity: Mutex<ThreadActivity>,
}

#[derive(Default)]
struct ThreadActivity {
    current: CurrentInput,
    /// The waits for documents that have ended. `None` before the first.
    waited: Option<Duration>,
    waiting_since: Option<Instant>,
    failed_document: Option<RawDocumentBuf>,
}

/// What job code has been given. Code that never returns cannot say that itself.
#[derive(Default)]
enum CurrentInput {
    #[default]
    Nothing,
    Batch {
        batch: Arc<Batch>,
        documents_before: u64,
    },
    Key(Vec<u8>),
}

impl ThreadStatus {
    fn counts(&self) -> Counts {
        Counts { input: self.input.get(), emitted: self.emitted.get(), output: self.output.get() }
    }

    /// Accounts for the time that `wait` takes as the store's.
    pub fn wait_for_documents<T>(&self, wait: impl FnOnce() -> T) -> T {
        let since = Instant::now();
        self.activity().waiting_since = Some(since);
        let result = wait();
        let mut activity = self.activity();
        activity.waiting_since = None;
        *activity.waited.get_or_insert_default() += since.elapsed();
        result
    }

    pub fn is_waiting_for_documents(&self) -> bool {
        self.activity().waiting_since.is_some()
    }

    pub fn has_had_documents(&self) -> bool {
        self.activity().waited.is_some()
    }

    fn waited(&self) -> Duration {
        let activity = self.activity();
        let ongoing = activity.waiting_since.map(|since| since.elapsed());
        activity.waited.unwrap_or_default() + ongoing.unwrap_or_default()
    }

    pub fn begin_batch(&self, batch: Arc<Batch>) {
        self.activity().current = CurrentInput::Batch { batch, documents_before: self.input.get() };
    }

    pub fn begin_key(&self, key: &[u8]) {
        match &mut self.activity().current {
            CurrentInput::Key(earlier) => key.clone_into(earlier),
            other => *other = CurrentInput::Key(key.into()),
        }
    }

    pub fn end_input(&self) {
        self.activity().current = CurrentInput::Nothing;
    }

    /// Notes the document that this thread is failing on.
    pub fn blame(&self, document: &RawDocument) {
        self.activity().failed_document = Some(document.to_owned());
    }

    pub fn take_failed_document(&self) -> Option<RawDocumentBuf> {
        self.activity().failed_document.take()
    }

    /// The failure of a thread whose job code has stalled and cannot be interrupted.
    pub fn stuck(&self) -> Failure {
        Watchdog::overdue().during(self.describe_input().as_deref().unwrap_or("job code failed"))
    }

    fn describe_input(&self) -> Option<String> {
        match &self.activity().current {
            CurrentInput::Nothing => None,
            CurrentInput::Batch { batch, documents_before } => {
                let position = self.input.get().checked_sub(documents_before + 1)?;
                let document = batch.documents().ok()?.nth(position as usize)?.ok()?;
                Some(format!("map failed on {}", json::identify(document)))
            }
            CurrentInput::Key(key) => {
                Some(format!("reduce failed on the key {}", Datum::first(key).ok()?))
            }
        }
    }

    fn activity(&self) -> MutexGuard<'_, ThreadActivity> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
