//! Puts a worker together from its configuration, and starts its servers.

use std::{num::NonZero, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use shardmill_builtin_languages::WorkerLanguages;
use shardmill_common::{Result, capability::Capabilities};
use shardmill_proto::shuffle_server::ShuffleServer;
use shardmill_rpc::{Listener, http};
use tokio::{task::JoinSet, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic_health::{ServingStatus, server::health_reporter};
use tracing::warn;

use crate::{
    address::{Addressing, machine_name},
    budget::MemoryBudget,
    config::Config,
    context::{WorkerContext, WorkerCounters},
    executor::Executor,
    metrics,
    scratch::Scratch,
    session::WorkerSession,
    shipped::FileCache,
    shuffle::{Peers, ShuffleService},
    slots::Slots,
    writes::WriteLimits,
};

/// How long a worker that stops waits for requests that its sinks have already sent.
const LATE_WRITE_WAIT: Duration = Duration::from_secs(10);

/// A process's part in a cluster: it runs tasks for a coordinator, and serves their files to other
/// workers.
pub struct Worker {
    session: WorkerSession,
    /// Dropping them stops them.
    _servers: JoinSet<()>,
}

// The public functions only await boxed futures, so that a caller's crate need not compile those.
impl Worker {
    /// Checks the configuration and starts serving files. It takes no work until it is run.
    pub async fn start(config: Config) -> Result<Self> {
        Self::start_boxed(config).await
    }

    /// Works for whichever coordinator answers, until `stop` or the end of a `drain`.
    /// It fails only if a coordinator turns it away.
    pub async fn run_until(
        self,
        drain: &CancellationToken,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let mut executor = Executor::new(self.session.worker.clone());
        let ended = tokio::select! {
            ended = self.work_boxed(&mut executor, drain) => ended,
            () = stop => Ok(()),
        };
        executor.stop_everything().await;
        // A write that lands after its job has ended removes what it wrote, if it is given time.
        let running_writes = &self.session.worker.running_writes;
        running_writes.close();
        timeout(LATE_WRITE_WAIT, running_writes.wait()).await.ok();
        // A thread that is still winding down may hold the folder until the process has ended.
        self.session.worker.scratch.remove();
        ended
    }

    fn start_boxed(config: Config) -> BoxFuture<'static, Result<Self>> {
        start(config).boxed()
    }

    fn work_boxed<'a>(
        &'a self,
        executor: &'a mut Executor,
        drain: &'a CancellationToken,
    ) -> BoxFuture<'a, Result<()>> {
        self.session.run(executor, drain).boxed()
    }
}

async fn start(config: Config) -> Result<Worker> {
    let trust = config.trust.clone();
    for url in config.coordinators.iter().chain(&config.advertise) {
        trust.endpoint(url)?;
    }
    let worker = Arc::new(new_context(&config).await?);
    let mut capabilities = Capabilities::default();
    worker.connectors.add_capabilities(&mut capabilities);
    worker.languages.add_capabilities(&mut capabilities);

    let Listener { mut server, incoming, address } = trust.listen(config.listen)?;
    let (health, health_service) = health_reporter();
    health.set_service_status("", ServingStatus::NotServing).await;
    let shuffle = trust.token.guard(ShuffleServer::new(ShuffleService(worker.scratch.clone())));
    let services = server.add_service(health_service).add_service(shuffle);
    let mut servers = JoinSet::new();
    servers.spawn(async move {
        if let Err(error) = services.serve_with_incoming(incoming).await {
            warn!(%error, "the shuffle server stopped");
        }
    });
    if let Some(address) = config.http {
        let serving = http::serve(&trust, address, metrics::routes(worker.clone()))?;
        servers.spawn(serving.map(|failure| warn!(%failure)));
    }

    let session = WorkerSession {
        worker,
        coordinators: config.coordinators,
        trust,
        addressing: Addressing {
            listening: address,
            advertise: config.advertise,
            host: config.host,
        },
        capabilities,
        labels: config.labels,
        health,
    };
    Ok(Worker { session, _servers: servers })
}

async fn new_context(config: &Config) -> Result<WorkerContext> {
    let Config { resources, functions, .. } = config;
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let budget = MemoryBudget::new(resources.slots, resources.memory, cores)?;
    let scratch = Arc::new(Scratch::create(resources.dir.as_deref())?);
    let connectors = shardmill_builtin_connectors::connectors(config.files.clone());
    let languages = shardmill_builtin_languages::for_worker(WorkerLanguages {
        functions: functions.native.clone(),
        allow_exec: config.allow_exec,
        python: config.python.clone(),
    });
    Ok(WorkerContext {
        name: config.host.clone().unwrap_or_else(machine_name),
        connectors: connectors.overridden_by(&functions.connectors),
        languages: languages.await?.with_all(&functions.languages),
        peers: Peers::new(config.trust.clone(), scratch.clone()),
        scratch,
        files: FileCache::default(),
        budget,
        cores,
        slots: Slots::new(budget.slots as usize),
        writes: WriteLimits::new(budget.slots as usize),
        running_writes: TaskTracker::new(),
        counters: WorkerCounters::default(),
    })
}
