//! Keeps track of a worker's attempts, from their start until their files are deleted.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use shardmill_common::{
    FailureKind,
    ids::{AttemptId, TaskId},
    protocol::{Assignment, KeptMap, MapTerms, Outcome, ToCoordinator, ToWorker, Work},
    rpc::Channel,
};
use shardmill_proto::workers_client::WorkersClient;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, info, info_span, warn};

use crate::{
    runtime::python::Pool,
    task::{Progress, Task, Workshop},
};

/// Native code cannot be interrupted within a document, so stopping does not wait on it for ever.
const STOP_WAIT: Duration = Duration::from_secs(2);
/// How long maps are kept for a coordinator that may come back.
const KEPT_FOR: Duration = Duration::from_secs(10 * 60);
const WAITING_REPORTS: usize = 64;
const REMARKS_EVERY: Duration = Duration::from_millis(200);

pub struct Executor {
    workshop: Arc<Workshop>,
    attempts: HashMap<AttemptId, Held>,
    outbox: mpsc::Sender<ToCoordinator>,
    /// For whichever coordinator is connected, or will be next.
    pub reports: mpsc::Receiver<ToCoordinator>,
    alone_since: Instant,
}

/// An attempt that is running, or keeping its output for others to read.
struct Held {
    progress: Arc<Progress>,
    /// If it is a map.
    terms: Option<MapTerms>,
    life: JoinHandle<()>,
}

impl Executor {
    pub fn new(workshop: Arc<Workshop>) -> Self {
        let (outbox, reports) = mpsc::channel(WAITING_REPORTS);
        Self { workshop, attempts: HashMap::new(), outbox, reports, alone_since: Instant::now() }
    }

    /// Maps go on, since the next coordinator can take them over. It would have no use for the rest.
    pub fn disconnect(&mut self) {
        self.alone_since = Instant::now();
        self.attempts
            .values()
            .filter(|held| held.terms.is_none())
            .for_each(|held| held.progress.stop.cancel());
    }

    /// The maps to offer to a coordinator. Those that it would not learn of, and so never delete, are stopped.
    pub fn kept_maps(&mut self) -> Vec<KeptMap> {
        let offer = |(&attempt, held): (&AttemptId, &Held)| {
            let summary = match held.progress.outcome.get() {
                _ if held.progress.stop.is_cancelled() || self.alone_since.elapsed() > KEPT_FOR => {
                    Err(())
                }
                None => Ok(None),
                Some(Ok(Outcome::Wrote(summary))) => Ok(Some(summary.clone())),
                Some(_) => Err(()),
            };
            let summary = summary.inspect_err(|()| held.progress.stop.cancel()).ok()?;
            Some(KeptMap { attempt, terms: held.terms.clone()?, summary })
        };
        self.attempts.iter().filter_map(offer).collect()
    }

    pub fn follow(&mut self, order: ToWorker, coordinator: &WorkersClient<Channel>) {
        match order {
            ToWorker::Dismiss => {}
            ToWorker::Start(assignment) => self.start(*assignment, coordinator.clone()),
            ToWorker::Abort(attempt) => {
                self.attempts.get(&attempt).into_iter().for_each(|held| held.progress.stop.cancel())
            }
            ToWorker::Release(job) => {
                let of_job = self
                    .attempts
                    .extract_if(|attempt, _| attempt.job == job)
                    .map(|(_, held)| held)
                    .collect();
                let (outbox, workshop) = (self.outbox.clone(), self.workshop.clone());
                tokio::spawn(async move {
                    stop(of_job).await;
                    workshop.python.iter().for_each(|pool| pool.release(job));
                    outbox.send(ToCoordinator::Released(job)).await.ok();
                });
            }
        }
    }

    pub fn heartbeat(&mut self) -> ToCoordinator {
        self.workshop.python.iter().for_each(Pool::expire);
        self.attempts.retain(|_, held| !held.life.is_finished());
        let running =
            self.attempts.iter().filter(|(_, held)| held.progress.outcome.get().is_none());
        ToCoordinator::Heartbeat(
            running.map(|(attempt, held)| (*attempt, held.progress.pace())).collect(),
        )
    }

    pub async fn stop_everything(self) {
        drop(self.reports);
        stop(self.attempts.into_values().collect()).await;
    }

    fn start(
        &mut self,
        Assignment { attempt, job, inherited, work, role }: Assignment,
        coordinator: WorkersClient<Channel>,
    ) {
        let (progress, outbox) = (Arc::new(Progress::new()), self.outbox.clone());
        let terms = if let Work::Map { terms, .. } = &work { Some(terms.clone()) } else { None };
        let TaskId { stage, index } = attempt.task;
        let span = info_span!(
            "attempt",
            job = job.label(attempt.job),
            stage,
            task = index,
            attempt = attempt.number
        );
        let task = Task {
            attempt,
            job,
            inherited,
            role: Arc::new(role),
            coordinator,
            workshop: self.workshop.clone(),
            progress: progress.clone(),
        };
        let life = async move {
            let outcome = passing_on_remarks(&task, &outbox, task.clone().run(work)).await;
            match &outcome {
                Err(failure)
                    if matches!(
                        failure.kind,
                        FailureKind::Unavailable
                            | FailureKind::Unreachable
                            | FailureKind::Disk
                            | FailureKind::Program
                            | FailureKind::JobCode
                    ) && !task.progress.stop.is_cancelled() =>
                {
                    warn!(%failure, "attempt failed");
                }
                other => debug!(outcome = ?other, "attempt ended"),
            }
            let count = match &outcome {
                Ok(_) => &task.workshop.tally.succeeded,
                Err(_) if task.progress.stop.is_cancelled() => &task.workshop.tally.stopped,
                Err(_) => &task.workshop.tally.failed,
            };
            count.fetch_add(1, Relaxed);
            task.progress.outcome.set(outcome.clone()).ok();
            task.progress
                .stop
                .run_until_cancelled(outbox.send(ToCoordinator::Finished(attempt, outcome)))
                .await;
            task.progress.stop.cancelled().await;
            tokio::fs::remove_file(task.workshop.scratch.output_of(attempt)).await.ok();
        };
        let life = tokio::spawn(life.instrument(span));
        self.attempts.insert(attempt, Held { progress, terms, life });
    }
}

/// Awaits `work`, and meanwhile tells the coordinator what its job code says.
async fn passing_on_remarks<T>(
    task: &Task,
    outbox: &mpsc::Sender<ToCoordinator>,
    work: impl Future<Output = T>,
) -> T {
    let has_ended = CancellationToken::new();
    let working = async {
        let _ending = has_ended.drop_guard_ref();
        work.await
    };
    let passing_on = async {
        let mut goes_on = true;
        while goes_on {
            goes_on =
                has_ended.run_until_cancelled(tokio::time::sleep(REMARKS_EVERY)).await.is_some();
            if let Some(remarks) = task.progress.pulse.voice.take() {
                remarks.lines.iter().for_each(|text| info!(target: "print", text));
                let sending = outbox.send(ToCoordinator::Said(task.attempt.job, remarks));
                task.progress.stop.run_until_cancelled(sending).await;
            }
        }
    };
    tokio::join!(working, passing_on).0
}

async fn stop(attempts: Vec<Held>) {
    attempts.iter().for_each(|held| held.progress.stop.cancel());
    let all_ended = futures_util::future::join_all(attempts.into_iter().map(|held| held.life));
    tokio::time::timeout(STOP_WAIT, all_ended).await.ok();
}
