//! A worker's life: it serves its files, and keeps a stream open to a coordinator.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use shardmill_common::{
    Failure, FailureKind, Result,
    host::Host,
    protocol::{self, Registration, ToCoordinator, ToWorker},
    rpc::{self, Listener, MAX_MESSAGE_BYTES, Trust},
};
use shardmill_connectors::{Connectors, FileAccess};
use shardmill_proto::{shuffle_server::ShuffleServer, workers_client::WorkersClient};
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tokio_util::sync::CancellationToken;
use tonic_health::{ServingStatus, server::HealthReporter};
use tracing::{info, warn};

use crate::{
    Functions, Resources,
    budget::Budget,
    executor::Executor,
    metrics::{self, Tally},
    runtime::python::Pool,
    scratch::Scratch,
    shuffle::{Peers, ShuffleService},
    task::Workshop,
    whereabouts::Whereabouts,
};

/// Heartbeats carry progress, so they come often enough to move a progress bar.
const HEARTBEAT: Duration = Duration::from_millis(250);
const MEASURE_EVERY: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(50);
/// A new leader waits only briefly for workers that have outputs.
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
const ANSWER_WAIT: Duration = Duration::from_secs(6);
const OUTBOX_MESSAGES: usize = 256;
/// A host need not have this one, as it must have any other that is named.
pub const USUAL_PYTHON: &str = "python3";

pub struct Config {
    pub coordinators: Vec<String>,
    pub listen: SocketAddr,
    pub http: Option<SocketAddr>,
    pub advertise: Option<String>,
    pub host: Option<String>,
    pub resources: Resources,
    pub allow_exec: bool,
    /// The interpreter, which counts only with `allow_exec`.
    pub python: Option<PathBuf>,
    pub labels: Vec<String>,
    pub files: FileAccess,
    pub trust: Trust,
    pub functions: Functions,
}

pub struct Worker {
    /// Its host and address are filled in for each coordinator.
    registration: Registration,
    coordinators: Vec<String>,
    trust: Trust,
    whereabouts: Whereabouts,
    workshop: Arc<Workshop>,
    health: HealthReporter,
    _server: JoinSet<()>,
}

/// How a stream that a coordinator had accepted came to an end.
enum Parting {
    Dismissed,
    Cut,
}

impl Worker {
    /// Checks the configuration and starts serving files. It takes no work until it is run.
    pub async fn start(config: Config) -> Result<Self> {
        let Config {
            coordinators,
            listen,
            http,
            advertise,
            host,
            resources,
            allow_exec,
            python,
            labels,
            files,
            trust,
            functions,
        } = config;
        coordinators.iter().chain(&advertise).try_for_each(|url| trust.endpoint(url).map(drop))?;
        let (budget, scratch) =
            (Budget::new(&resources)?, Arc::new(Scratch::create(resources.dir.as_deref())?));
        let python = match python.filter(|_| allow_exec) {
            Some(usual) if usual == Path::new(USUAL_PYTHON) => Pool::new(&usual).await.ok(),
            Some(named) => Some(Pool::new(&named).await?),
            None => None,
        };
        let Listener { mut server, incoming, address } = trust.listen(listen)?;
        let registration = Registration {
            host: Host::named(""),
            address: String::new(),
            serves_tls: trust.serves_tls(),
            is_draining: false,
            slots: budget.slots,
            memory_bytes: budget.total_bytes,
            mappers: functions.mapper_names(),
            reducers: functions.reducer_names(),
            reaches_files: !matches!(files, FileAccess::None),
            runs_programs: allow_exec,
            python: python.as_ref().map(|pool| pool.version.clone()),
            labels,
        };

        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_service_status("", ServingStatus::NotServing).await;
        let shuffle = trust.token.guard(ShuffleServer::new(ShuffleService(scratch.clone())));
        let serving =
            server.add_service(health_service).add_service(shuffle).serve_with_incoming(incoming);
        let mut server = JoinSet::new();
        server.spawn(async move {
            serving.await.unwrap_or_else(|error| warn!(%error, "the shuffle server stopped"))
        });
        let workshop = Arc::new(Workshop {
            connectors: Connectors { files, ..Connectors::default() },
            peers: Peers::new(trust.clone()),
            slots: Semaphore::new(budget.slots as usize),
            copies: Semaphore::new(budget.slots as usize),
            tally: Tally::default(),
            allow_exec,
            python,
            functions,
            scratch,
            budget,
        });
        if let Some(address) = http {
            let serving = rpc::http::serve(&trust, address, metrics::routes(workshop.clone()))?;
            server.spawn(async move {
                let failure = serving.await;
                warn!(%failure);
            });
        }
        let whereabouts = Whereabouts { listening: address, advertise, host };
        Ok(Self {
            registration,
            coordinators,
            trust,
            whereabouts,
            workshop,
            health,
            _server: server,
        })
    }

    /// Works for whichever coordinator answers, until `stop` or the end of a `drain`.
    /// It fails only if a coordinator turns it away.
    pub async fn run_until(
        self,
        drain: &CancellationToken,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let mut executor = Executor::new(self.workshop.clone());
        let ended = tokio::select! {
            ended = self.work(&mut executor, drain) => ended,
            () = stop => Ok(()),
        };
        executor.stop_everything().await;
        ended
    }

    async fn work(&self, executor: &mut Executor, drain: &CancellationToken) -> Result<()> {
        let (mut delay, mut complaints) =
            (FIRST_RETRY, vec![String::new(); self.coordinators.len()]);
        loop {
            for (url, complaint) in self.coordinators.iter().zip(&mut complaints) {
                let parting = self.attend(url, executor, drain).await;
                self.report_health(false).await;
                if parting.is_ok() {
                    executor.disconnect();
                }
                match parting {
                    Ok(Parting::Dismissed) => return Ok(()),
                    Ok(Parting::Cut) => {
                        warn!(coordinator = url, "the connection was lost");
                        (delay, *complaint) = (FIRST_RETRY, String::new());
                    }
                    Err(failure) if failure.kind == FailureKind::Settings => {
                        return Err(failure.during(format_args!(
                            "the coordinator at {url} turned this worker away"
                        )));
                    }
                    Err(failure) if failure.message != *complaint => {
                        complaint.clone_from(&failure.message);
                        warn!(cause = %rpc::unanswered(url, failure), "not connected; trying until it answers");
                    }
                    Err(_) => {}
                }
            }
            if drain.is_cancelled() && executor.kept_maps().is_empty() {
                return Ok(());
            }
            tokio::time::sleep(delay).await;
            delay = (delay * 2).min(SLOWEST_RETRY);
        }
    }

    async fn report_health(&self, is_connected: bool) {
        self.workshop.tally.is_connected.store(is_connected, Relaxed);
        self.health
            .set_service_status(
                "",
                if is_connected { ServingStatus::Serving } else { ServingStatus::NotServing },
            )
            .await;
    }

    /// Registers, and then follows orders until the stream ends.
    async fn attend(
        &self,
        url: &str,
        executor: &mut Executor,
        drain: &CancellationToken,
    ) -> Result<Parting> {
        let host = self.whereabouts.host().await;
        let address = self.whereabouts.address(&host, self.trust.endpoint(url)?.uri()).await;
        let mut is_draining = drain.is_cancelled();
        let registration = Registration { host, address, is_draining, ..self.registration.clone() };

        let mut client = WorkersClient::new(self.trust.channel(url)?)
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let (outbox, reports) = mpsc::channel(OUTBOX_MESSAGES);
        let first =
            tokio_stream::once(ToCoordinator::Register(registration.clone(), executor.kept_maps()));
        let encode =
            |message| protocol::to_frame(&message).inspect_err(|failure| warn!(%failure)).ok();
        let attaching = client.attach(first.chain(ReceiverStream::new(reports)).map_while(encode));
        let answer = tokio::time::timeout(ANSWER_WAIT, attaching).await;
        let mut orders =
            answer.map_err(|_| Failure::unavailable("the connection timed out"))??.into_inner();
        let Registration { host, address, slots, .. } = registration;
        info!(coordinator = url, host = host.name, address, slots, "registered");
        self.report_health(true).await;

        let [mut heartbeats, mut measurements] = [HEARTBEAT, MEASURE_EVERY].map(|period| {
            let mut ticks = tokio::time::interval(period);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            ticks
        });
        loop {
            let report = tokio::select! {
                order = orders.message() => match order.ok().flatten().as_ref().map(protocol::from_frame).transpose()? {
                    Some(ToWorker::Dismiss) => return Ok(Parting::Dismissed),
                    Some(order) => {
                        executor.follow(order, &client);
                        continue;
                    }
                    None => return Ok(Parting::Cut),
                },
                Some(report) = executor.reports.recv() => report,
                _ = heartbeats.tick() => executor.heartbeat(),
                _ = measurements.tick() => ToCoordinator::Usage(metrics::usage(&self.workshop).await),
                () = drain.cancelled(), if !is_draining => {
                    is_draining = true;
                    ToCoordinator::Draining
                }
            };
            if outbox.send_timeout(report, ANSWER_WAIT).await.is_err() {
                return Ok(Parting::Cut);
            }
        }
    }
}
