//! A thread that computes on one slot, and the watch that is kept on it.
//!
//! Job code may block, recurse deeply or never return, so it is kept off tokio's threads. A thread
//! is halted when its attempt is stopped, or when it shows no sign of life for the job's timeout.
//! One that then does not return is abandoned. Its files are temporary until its attempt has
//! accepted them, so it can leave nothing behind.

use std::{path::PathBuf, sync::Arc, time::Duration};

use shardmill_common::{Failure, FailureKind, MIB, Result};
use shardmill_languages::{CodeReport, Lookups, Runtime, TaskEnvironment};
use tokio::{
    runtime::Handle,
    sync::oneshot,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{Span, warn};

use super::{context::TaskContext, status::ThreadStatus};
use crate::{
    scratch::Scratch,
    shuffle::{Merger, Segment, SorterOptions},
};

/// Well above what an interpreter allows itself, so that runaway recursion is an exception and not
/// a crash.
const STACK_BYTES: usize = 16 * MIB;
/// How long a thread that has been halted may take, before its slot is given to another.
const HALT_WAIT: Duration = Duration::from_millis(1500);
/// How many times a thread is looked at within the timeout.
const LOOKS: u32 = 8;

#[derive(Clone)]
pub struct SlotThread {
    pub task: Arc<TaskContext>,
    pub status: Arc<ThreadStatus>,
}

/// Runs `work` on a new thread, on the slot that the task holds.
pub async fn compute<T: Send + 'static>(
    task: &Arc<TaskContext>,
    work: impl FnOnce(&SlotThread) -> Result<T> + Send + 'static,
) -> Result<T> {
    SlotThread::new(task).run(&task.status.stop, work).await
}

/// The side that watches the thread.
impl SlotThread {
    pub fn new(task: &Arc<TaskContext>) -> Self {
        Self { task: task.clone(), status: task.status.add_thread() }
    }

    /// Starts the thread, and waits for what `work` gives. It returns soon after `stop` is
    /// cancelled, whatever the thread does.
    pub async fn run<T: Send + 'static>(
        self,
        stop: &CancellationToken,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut ended = self.spawn(work)?;
        let panicked = |_| Failure::internal("a task panicked");
        let result = tokio::select! {
            result = &mut ended => result.map_err(panicked)?,
            () = self.stopped_or_stalled(stop) => {
                let cause = if self.status.is_waiting_for_documents() {
                    Failure::unavailable("the database did not answer within mapreduce.task.timeout")
                } else {
                    self.status.stuck()
                };
                let explain = |it: Failure| if it.kind == FailureKind::Stopped { cause } else { it };
                self.status.watchdog.halt();
                match timeout(HALT_WAIT, ended).await {
                    Ok(result) => result.map_err(panicked)?.map_err(explain),
                    Err(_) => Err(self.abandon()),
                }
            }
        };
        // A thread that was stopped fails on a document that did no wrong.
        if !stop.is_cancelled()
            && let Some(document) = self.status.take_failed_document()
        {
            self.task.status.log.set_failed_document(&document);
        }
        result
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<oneshot::Receiver<Result<T>>> {
        let (sender, ended) = oneshot::channel();
        let thread = self.clone();
        let tokio = Handle::current();
        let span = Span::current();
        let body = move || {
            let _in_tokio = tokio.enter();
            let _in_span = span.enter();
            let result = work(&thread);
            thread.status.end_input();
            sender.send(result).ok();
        };
        match std::thread::Builder::new().name("slot".into()).stack_size(STACK_BYTES).spawn(body) {
            Ok(_) => Ok(ended),
            Err(error) => Err(Failure::unavailable(format!("cannot start a thread: {error}"))),
        }
    }

    async fn stopped_or_stalled(&self, stop: &CancellationToken) {
        match self.task.operator.task_timeout {
            Some(limit) => stop.run_until_cancelled(self.stalled(limit)).await.unwrap_or_default(),
            None => stop.cancelled().await,
        }
    }

    async fn stalled(&self, limit: Duration) {
        let mut own_beats = self.status.watchdog.beats();
        let mut reader_beats = self.task.status.reader_beats();
        // Counting looks rather than time keeps a process that was frozen from blaming its job.
        let mut lifeless_looks = 0;
        while lifeless_looks < LOOKS {
            sleep(limit / LOOKS).await;
            let has_worked = has_changed(&mut own_beats, self.status.watchdog.beats());
            let has_read = has_changed(&mut reader_beats, self.task.status.reader_beats());
            // It may wait for long while the job is paused, or while other threads get the batches.
            let is_alive = has_worked || (has_read && self.status.is_waiting_for_documents());
            lifeless_looks = if is_alive { 0 } else { lifeless_looks + 1 };
        }
    }

    fn abandon(&self) -> Failure {
        warn!(
            "job code does not return; its thread is left running, until it does or the worker \
             stops"
        );
        self.status.stuck()
    }
}

/// What work on the thread uses.
impl SlotThread {
    /// Shows that the thread is getting on. It fails once the thread has been halted.
    #[inline]
    pub fn beat(&self) -> Result<()> {
        self.status.watchdog.beat()
    }

    /// Blocks until `work` is done, or the thread is halted.
    pub fn wait_for<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.wait_to_the_end(self.status.watchdog.unless_halted(work))?
    }

    /// For a connector's future, which must not be dropped half-way.
    pub fn wait_to_the_end<T>(&self, work: impl Future<Output = T>) -> T {
        self.status.wait_for_documents(|| Handle::current().block_on(work))
    }

    pub fn pause(&self, time: Duration) -> Result<()> {
        self.beat()?;
        self.wait_for(async {
            sleep(time).await;
            Ok(())
        })
    }

    /// Loads the task's code. Only a map has `lookups`.
    pub fn load_runtime(&self, lookups: Option<Arc<Lookups>>) -> Result<Box<dyn Runtime>> {
        let worker = &self.task.worker;
        let scratch = worker.scratch.clone();
        let thread = self.clone();
        let environment = TaskEnvironment {
            attempt: self.task.attempt,
            worker: worker.name.clone(),
            context: self.task.code_context.clone(),
            watchdog: self.status.watchdog.clone(),
            log: self.task.status.log.clone(),
            lookups,
            heap_bytes: worker.budget.heap_bytes(),
            call_bytes: worker.budget.call_bytes(),
            new_folder: Arc::new(move || scratch.new_folder()),
            shipped_file: Arc::new(move |hash| thread.shipped_file(hash)),
        };
        let runtime = worker.languages.load(&self.task.operator, environment)?;
        worker.languages.trim(worker.slots.free());
        self.task.check_code(runtime.describe())?;
        Ok(runtime)
    }

    fn shipped_file(&self, hash: &str) -> Result<PathBuf> {
        let (worker, coordinator) = (&self.task.worker, self.task.coordinator.clone());
        self.wait_for(worker.files.get(hash, coordinator, &worker.scratch, &self.status.watchdog))
    }

    /// Takes the counts that job code knows better than its task does.
    pub fn note_counts(&self, report: &CodeReport) {
        if let Some(emitted) = report.emitted {
            self.status.emitted.set(emitted);
        }
        if let Some(results) = report.results {
            self.status.output.set(results);
        }
    }

    pub fn scratch(&self) -> &Scratch {
        &self.task.worker.scratch
    }

    /// The job's order of keys, and the slot's memory.
    pub fn sorter_options(&self) -> Result<SorterOptions> {
        Ok(SorterOptions::new(self.task.key_order()?, self.task.worker.budget.sort_bytes()))
    }

    pub fn merger(&self, segments: Vec<Segment>) -> Result<Merger> {
        let memory_bytes = self.task.worker.budget.sort_bytes();
        Merger::open(segments, self.scratch(), memory_bytes, &self.status.watchdog)
    }
}

fn has_changed(last: &mut u64, now: u64) -> bool {
    std::mem::replace(last, now) != now
}
