//! A worker's connection to whichever of its coordinators answers.
//!
//! On each connection the worker registers, and then takes commands and sends reports on one
//! stream. Its attempts belong to the [`Executor`], and so outlive a connection.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use shardmill_common::{
    Failure, FailureKind, Result,
    capability::Capabilities,
    protocol::{Registration, ToCoordinator, ToWorker},
};
use shardmill_proto::{Frame, workers_client::WorkersClient};
use shardmill_rpc::{Channel, MAX_MESSAGE_BYTES, Trust, status::to_failure, unanswered, wire};
use tokio::{
    sync::mpsc,
    time::{Interval, MissedTickBehavior, sleep, timeout},
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tokio_util::sync::CancellationToken;
use tonic::Streaming;
use tonic_health::{ServingStatus, server::HealthReporter};
use tracing::{info, warn};

use crate::{address::Addressing, context::WorkerContext, executor::Executor, metrics};

/// Heartbeats carry progress, so they come often enough to move a progress bar.
const HEARTBEAT_EVERY: Duration = Duration::from_millis(250);
const MEASURE_EVERY: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(50);
/// A new leader waits only briefly for workers that have outputs.
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
const ANSWER_WAIT: Duration = Duration::from_secs(6);
const OUTBOX_MESSAGES: usize = 256;

pub struct WorkerSession {
    pub worker: Arc<WorkerContext>,
    pub coordinators: Vec<String>,
    pub trust: Trust,
    pub addressing: Addressing,
    pub capabilities: Capabilities,
    pub labels: Vec<String>,
    pub health: HealthReporter,
}

/// A stream that a coordinator has accepted.
struct Attachment {
    client: WorkersClient<Channel>,
    commands: Streaming<Frame>,
    outbox: mpsc::Sender<ToCoordinator>,
    /// Whether the coordinator has been told so.
    is_draining: bool,
}

/// How such a stream came to an end.
enum Detachment {
    Dismissed,
    Cut,
}

impl WorkerSession {
    /// Returns at the end of a drain. It fails only if a coordinator turns the worker away.
    pub async fn run(&self, executor: &mut Executor, drain: &CancellationToken) -> Result<()> {
        let mut delay = FIRST_RETRY;
        // Each coordinator's latest failure, which is logged only once.
        let mut failures = vec![String::new(); self.coordinators.len()];
        loop {
            for (url, last_failure) in self.coordinators.iter().zip(&mut failures) {
                match self.work_for(url, executor, drain).await {
                    Ok(Detachment::Dismissed) => return Ok(()),
                    Ok(Detachment::Cut) => {
                        warn!(coordinator = url, "the connection was lost");
                        delay = FIRST_RETRY;
                        last_failure.clear();
                    }
                    Err(failure) if failure.kind == FailureKind::Settings => {
                        let activity = format!("the coordinator at {url} turned this worker away");
                        return Err(failure.during(activity));
                    }
                    Err(failure) if failure.message != *last_failure => {
                        last_failure.clone_from(&failure.message);
                        let cause = unanswered(url, failure);
                        warn!(%cause, "not connected; trying until it answers");
                    }
                    Err(_) => {}
                }
            }
            if drain.is_cancelled() && executor.kept_maps().is_empty() {
                return Ok(());
            }
            sleep(delay).await;
            delay = (delay * 2).min(SLOWEST_RETRY);
        }
    }

    async fn work_for(
        &self,
        url: &str,
        executor: &mut Executor,
        drain: &CancellationToken,
    ) -> Result<Detachment> {
        let attachment = self.attach(url, executor, drain).await?;
        self.report_health(true).await;
        let detachment = self.exchange_messages(attachment, executor, drain).await;
        self.report_health(false).await;
        if detachment.is_ok() {
            executor.disconnect();
        }
        detachment
    }

    async fn attach(
        &self,
        url: &str,
        executor: &mut Executor,
        drain: &CancellationToken,
    ) -> Result<Attachment> {
        let host = self.addressing.host().await;
        let address = self.addressing.address(&host, self.trust.endpoint(url)?.uri()).await;
        let is_draining = drain.is_cancelled();
        let slots = self.worker.budget.slots;
        let registration = Registration {
            host: host.clone(),
            address: address.clone(),
            serves_tls: self.trust.serves_tls(),
            is_draining,
            slots,
            memory_bytes: self.worker.budget.total_bytes,
            capabilities: self.capabilities.clone(),
            labels: self.labels.clone(),
        };

        let (outbox, reports) = mpsc::channel(OUTBOX_MESSAGES);
        let first = tokio_stream::once(ToCoordinator::Register(registration, executor.kept_maps()));
        let frames = first.chain(ReceiverStream::new(reports)).map_while(|message| {
            wire::encode_to_coordinator(&message).inspect_err(|failure| warn!(%failure)).ok()
        });
        let mut client = WorkersClient::new(self.trust.channel(url)?)
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let Ok(answer) = timeout(ANSWER_WAIT, client.attach(frames)).await else {
            return Err(Failure::unavailable("the connection timed out"));
        };
        let commands = answer.map_err(to_failure)?.into_inner();
        info!(coordinator = url, host = host.name, address, slots, "registered");
        Ok(Attachment { client, commands, outbox, is_draining })
    }

    async fn exchange_messages(
        &self,
        attachment: Attachment,
        executor: &mut Executor,
        drain: &CancellationToken,
    ) -> Result<Detachment> {
        let Attachment { client, mut commands, outbox, mut is_draining } = attachment;
        let mut heartbeats = ticks(HEARTBEAT_EVERY);
        let mut measurements = ticks(MEASURE_EVERY);
        loop {
            let report = tokio::select! {
                frame = commands.message() => {
                    let Ok(Some(frame)) = frame else { return Ok(Detachment::Cut) };
                    match wire::decode_to_worker(&frame)? {
                        ToWorker::Start(assignment) => executor.start(*assignment, client.clone()),
                        ToWorker::Abort(attempt) => executor.abort(attempt),
                        ToWorker::Release(job) => executor.release(job),
                        ToWorker::Dismiss => return Ok(Detachment::Dismissed),
                    }
                    continue;
                }
                Some(report) = executor.next_report() => report,
                _ = heartbeats.tick() => executor.heartbeat(),
                _ = measurements.tick() => ToCoordinator::Usage(metrics::usage(&self.worker).await),
                () = drain.cancelled(), if !is_draining => {
                    is_draining = true;
                    ToCoordinator::Draining
                }
            };
            if outbox.send_timeout(report, ANSWER_WAIT).await.is_err() {
                return Ok(Detachment::Cut);
            }
        }
    }

    async fn report_health(&self, is_connected: bool) {
        self.worker.counters.is_connected.store(is_connected, Relaxed);
        let status = if is_connected { ServingStatus::Serving } else { ServingStatus::NotServing };
        self.health.set_service_status("", status).await;
    }
}

fn ticks(period: Duration) -> Interval {
    let mut ticks = tokio::time::interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
