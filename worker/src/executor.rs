//! Keeps track of a worker's attempts, from their start until their files are deleted.
//!
//! An attempt lives as one tokio task. It runs, reports how it ended, and then keeps its output for
//! others to read until it is told to stop.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use shardmill_common::{
    FailureKind, Result,
    ids::{AttemptId, JobId},
    protocol::{Assignment, KeptMap, MapInput, MapTerms, Outcome, ToCoordinator, Work},
};
use shardmill_proto::workers_client::WorkersClient;
use shardmill_rpc::Channel;
use tokio::{
    sync::mpsc,
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, info, info_span, warn};

use crate::{
    context::WorkerContext,
    task::{self, AttemptStatus, TaskContext},
};

/// Native code cannot be interrupted within a document, so stopping does not wait on it for ever.
const STOP_WAIT: Duration = Duration::from_secs(2);
/// How long maps are kept for a coordinator that may come back.
const KEPT_FOR: Duration = Duration::from_secs(10 * 60);
const WAITING_REPORTS: usize = 64;
const SEND_LOG_EVERY: Duration = Duration::from_millis(200);

type Outbox = mpsc::Sender<ToCoordinator>;

pub struct Executor {
    worker: Arc<WorkerContext>,
    attempts: HashMap<AttemptId, LiveAttempt>,
    outbox: Outbox,
    /// For whichever coordinator is connected, or will be next.
    reports: mpsc::Receiver<ToCoordinator>,
    disconnected_at: Instant,
}

/// An attempt that is running, or keeping its output for others to read.
struct LiveAttempt {
    task: Arc<TaskContext>,
    /// If it maps splits, which is the only work that another coordinator can take over.
    terms: Option<MapTerms>,
    life: JoinHandle<()>,
}

impl Executor {
    pub fn new(worker: Arc<WorkerContext>) -> Self {
        let (outbox, reports) = mpsc::channel(WAITING_REPORTS);
        Self { worker, attempts: HashMap::new(), outbox, reports, disconnected_at: Instant::now() }
    }

    pub fn start(&mut self, assignment: Assignment, coordinator: WorkersClient<Channel>) {
        let Assignment { attempt, options, operator, context, destination, kind, work } =
            assignment;
        let terms = match &work {
            Work::Map(map) if matches!(map.input, MapInput::Splits(_)) => Some(map.terms.clone()),
            _ => None,
        };
        let task = Arc::new(TaskContext {
            attempt,
            options,
            operator,
            code_context: context,
            destination,
            kind,
            coordinator,
            worker: self.worker.clone(),
            status: AttemptStatus::new(),
        });
        let span = info_span!(
            "attempt",
            job = task.job_label(),
            stage = attempt.task.set.0,
            task = attempt.task.index,
            attempt = attempt.number
        );
        let life = tokio::spawn(live(task.clone(), work, self.outbox.clone()).instrument(span));
        self.attempts.insert(attempt, LiveAttempt { task, terms, life });
    }

    /// Stops an attempt, and deletes its file if it has made one.
    pub fn abort(&self, attempt: AttemptId) {
        if let Some(attempt) = self.attempts.get(&attempt) {
            attempt.stop();
        }
    }

    /// Does so for all of a job's attempts, and reports when they are gone.
    pub fn release(&mut self, job: JobId) {
        let of_job = self.attempts.extract_if(|attempt, _| attempt.job == job);
        let of_job: Vec<_> = of_job.map(|(_, attempt)| attempt).collect();
        let outbox = self.outbox.clone();
        let worker = self.worker.clone();
        tokio::spawn(async move {
            stop_and_wait(of_job).await;
            worker.languages.release(job);
            outbox.send(ToCoordinator::Released(job)).await.ok();
        });
    }

    pub async fn next_report(&mut self) -> Option<ToCoordinator> {
        self.reports.recv().await
    }

    /// The progress of the attempts that are running. It also drops what is no longer needed.
    pub fn heartbeat(&mut self) -> ToCoordinator {
        self.worker.languages.trim(self.worker.slots.free());
        self.attempts.retain(|_, attempt| !attempt.life.is_finished());
        let mut running = Vec::new();
        for (&id, attempt) in &self.attempts {
            if attempt.task.status.outcome.get().is_none() {
                running.push((id, attempt.task.status.progress()));
            }
        }
        ToCoordinator::Heartbeat(running)
    }

    /// Maps go on, since the next coordinator can take them over. It has no use for the rest.
    pub fn disconnect(&mut self) {
        self.disconnected_at = Instant::now();
        for attempt in self.attempts.values() {
            if attempt.terms.is_none() {
                attempt.stop();
            }
        }
    }

    /// The maps to offer to a coordinator. Attempts that it would not learn of, and so never
    /// delete, are stopped.
    pub fn kept_maps(&mut self) -> Vec<KeptMap> {
        let has_waited_too_long = self.disconnected_at.elapsed() > KEPT_FOR;
        let mut kept = Vec::new();
        for attempt in self.attempts.values() {
            match attempt.as_kept_map() {
                Some(map) if !has_waited_too_long => kept.push(map),
                _ => attempt.stop(),
            }
        }
        kept
    }

    pub async fn stop_everything(self) {
        drop(self.reports);
        stop_and_wait(self.attempts.into_values().collect()).await;
    }
}

impl LiveAttempt {
    fn stop(&self) {
        self.task.status.stop.cancel();
    }

    fn as_kept_map(&self) -> Option<KeptMap> {
        if self.task.status.stop.is_cancelled() {
            return None;
        }
        let summary = match self.task.status.outcome.get() {
            None => None,
            Some(Ok(Outcome::Computed(summary))) => Some(summary.clone()),
            Some(_) => return None,
        };
        Some(KeptMap { attempt: self.task.attempt, terms: self.terms.clone()?, summary })
    }
}

async fn stop_and_wait(attempts: Vec<LiveAttempt>) {
    let mut lives = Vec::new();
    for attempt in attempts {
        attempt.stop();
        lives.push(attempt.life);
    }
    timeout(STOP_WAIT, join_all(lives)).await.ok();
}

/// The whole life of an attempt.
async fn live(task: Arc<TaskContext>, work: Work, outbox: Outbox) {
    let has_ended = CancellationToken::new();
    let running = async {
        let _on_return = has_ended.drop_guard_ref();
        task::run(&task, work).await
    };
    let (outcome, ()) = tokio::join!(running, forward_log(&task, &outbox, &has_ended));
    record_outcome(&task, &outcome);
    let leaves_nothing = outcome.as_ref().is_ok_and(|it| !matches!(it, Outcome::Computed(_)));
    task.unless_stopped(outbox.send(ToCoordinator::Finished(task.attempt, outcome))).await.ok();
    if leaves_nothing {
        return task.status.stop.cancel();
    }

    task.status.stop.cancelled().await;
    tokio::fs::remove_file(task.worker.scratch.output_of(task.attempt)).await.ok();
}

/// Sends what job code logs to the coordinator, the last of it once the attempt has ended.
async fn forward_log(task: &TaskContext, outbox: &Outbox, has_ended: &CancellationToken) {
    let mut is_running = true;
    while is_running {
        is_running = has_ended.run_until_cancelled(sleep(SEND_LOG_EVERY)).await.is_some();
        let Some(log) = task.status.log.take() else { continue };
        for text in &log.lines {
            info!(target: "print", text);
        }
        task.unless_stopped(outbox.send(ToCoordinator::Logged(task.attempt.job, log))).await.ok();
    }
}

fn record_outcome(task: &TaskContext, outcome: &Result<Outcome>) {
    let was_stopped = task.status.stop.is_cancelled();
    match outcome {
        Err(failure) if !was_stopped && concerns_operators(&failure.kind) => {
            warn!(%failure, "attempt failed");
        }
        _ => debug!(?outcome, "attempt ended"),
    }
    let counters = &task.worker.counters;
    let counter = match outcome {
        Ok(_) => &counters.succeeded,
        Err(_) if was_stopped => &counters.stopped,
        Err(_) => &counters.failed,
    };
    counter.fetch_add(1, Relaxed);
    task.status.outcome.set(outcome.clone()).ok();
}

/// Whether the cause may lie on this host or its network, or in the code that ran here.
fn concerns_operators(kind: &FailureKind) -> bool {
    use FailureKind::{Disk, JobCode, Program, Unavailable, Unreachable};
    matches!(kind, Unavailable | Unreachable | Disk | Program | JobCode)
}
