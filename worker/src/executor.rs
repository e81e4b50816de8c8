//! Keeps track of one incarnation's attempts, from their start until their files are deleted.

use std::{collections::HashMap, sync::Arc, time::Duration};

use shardmill_common::{
    FailureKind,
    ids::AttemptId,
    protocol::{Assignment, ToCoordinator, ToWorker},
    rpc::Channel,
};
use shardmill_proto::workers_client::WorkersClient;
use tokio::{sync::mpsc, task::JoinHandle};
use tracing::{Instrument, debug, info_span, warn};

use crate::task::{Progress, Task, Workshop};

/// Native code cannot be interrupted within a document, so stopping does not wait on it for ever.
const STOP_WAIT: Duration = Duration::from_secs(2);

pub struct Executor {
    workshop: Arc<Workshop>,
    link: Option<(WorkersClient<Channel>, mpsc::Sender<ToCoordinator>)>,
    attempts: HashMap<AttemptId, Held>,
}

/// An attempt that is running, or keeping its output for others to read.
struct Held {
    progress: Arc<Progress>,
    life: JoinHandle<()>,
}

impl Executor {
    pub fn new(workshop: Arc<Workshop>) -> Self {
        Self { workshop, link: None, attempts: HashMap::new() }
    }

    pub fn connect(&mut self, coordinator: WorkersClient<Channel>, outbox: mpsc::Sender<ToCoordinator>) {
        self.link = Some((coordinator, outbox));
    }

    /// The coordinator counts this incarnation as lost, so nothing will ask for its files.
    pub fn disconnect(&mut self) {
        self.link = None;
        self.attempts.drain().for_each(|(_, held)| held.progress.stop.cancel());
    }

    pub fn is_empty(&self) -> bool {
        self.attempts.is_empty()
    }

    pub fn follow(&mut self, order: ToWorker) {
        match order {
            ToWorker::Dismiss => {}
            ToWorker::Start(assignment) => self.start(*assignment),
            ToWorker::Abort(attempt) => {
                self.attempts.get(&attempt).into_iter().for_each(|held| held.progress.stop.cancel())
            }
            ToWorker::Release(job) => {
                let of_job = self.attempts.extract_if(|attempt, _| attempt.job == job).map(|(_, held)| held).collect();
                let Some((_, outbox)) = self.link.clone() else { return };
                tokio::spawn(async move {
                    stop(of_job).await;
                    outbox.send(ToCoordinator::Released(job)).await.ok();
                });
            }
        }
    }

    pub fn announce_drain(&self) {
        let Some((_, outbox)) = self.link.clone() else { return };
        tokio::spawn(async move { outbox.send(ToCoordinator::Draining).await });
    }

    pub fn send_heartbeat(&self) {
        let running =
            self.attempts.iter().filter_map(|(attempt, held)| Some((*attempt, held.progress.while_running()?)));
        // A full outbox holds other messages, which show just as well that the worker is alive.
        let Some((_, outbox)) = &self.link else { return };
        outbox.try_send(ToCoordinator::Heartbeat(running.collect())).ok();
    }

    pub async fn stop_everything(self) {
        stop(self.attempts.into_values().collect()).await;
    }

    fn start(&mut self, Assignment { attempt, job, work }: Assignment) {
        let progress = Arc::new(Progress::default());
        let task = Task { attempt, job, workshop: self.workshop.clone(), progress: progress.clone() };
        let Some((coordinator, outbox)) = self.link.clone() else { return };
        let life = async move {
            let outcome = task.clone().run(work, coordinator).await;
            match &outcome {
                Err(failure) if failure.kind == FailureKind::Unavailable => warn!(%failure, "attempt failed"),
                other => debug!(outcome = ?other, "attempt ended"),
            }
            task.progress.finish();
            outbox.send(ToCoordinator::Finished(attempt, outcome)).await.ok();
            task.progress.stop.cancelled().await;
            tokio::fs::remove_file(task.workshop.scratch.output_of(attempt)).await.ok();
        };
        let life = tokio::spawn(life.instrument(info_span!("attempt", id = %attempt)));
        self.attempts.insert(attempt, Held { progress, life });
    }
}

async fn stop(attempts: Vec<Held>) {
    attempts.iter().for_each(|held| held.progress.stop.cancel());
    let all_ended = futures_util::future::join_all(attempts.into_iter().map(|held| held.life));
    tokio::time::timeout(STOP_WAIT, all_ended).await.ok();
}
