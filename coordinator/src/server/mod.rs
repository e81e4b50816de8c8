//! The coordinator's gRPC and HTTP servers, and how they start and stop.
//!
//! The handlers decide nothing. Each finds the driver of the current term, or answers that this
//! coordinator is standing by, and translates between messages and the driver's calls.

mod callers;
mod jobs;
mod metrics;
mod web;
mod worker_status;
mod workers;

use std::{net::SocketAddr, time::Duration};

use callers::CallerCheck;
use futures_util::future::BoxFuture;
use jobs::JobsService;
use shardmill_common::{Failure, MIB, Result, ids::JobId};
use shardmill_connectors::Connectors;
use shardmill_languages::Languages;
use shardmill_proto::{
    DESCRIPTORS,
    jobs_server::{self, JobsServer},
    workers_server::WorkersServer,
};
use shardmill_rpc::{Listener, MAX_MESSAGE_BYTES, Trust, http};
use tokio::{task::JoinSet, time};
use tonic::service::interceptor::InterceptedService;
use tonic_health::{ServingStatus, server::HealthReporter};
use workers::WorkersService;

use crate::{
    core::Event,
    driver::{Driver, TICK},
    leadership::Leadership,
    registries::Registries,
    shipped::ShippedFiles,
    store::LeaderElection,
    teams::Teams,
};

/// The limit on a job's settings, code included. Every assignment carries its code.
const MAX_REQUEST_BYTES: usize = 4 * MIB;
/// How long a coordinator that is stopping waits for its jobs to clean up or finish publishing.
const STOP_WAIT: Duration = Duration::from_secs(20);

pub struct Config {
    pub listen: SocketAddr,
    /// Where to serve the web page and the metrics.
    pub http: Option<SocketAddr>,
    pub trust: Trust,
    /// The URI of the database that keeps jobs through a restart.
    pub state: Option<String>,
    /// Its one worker is in the same process, and no other will come.
    pub is_embedded: bool,
    /// The stores that jobs may read and write.
    pub connectors: Connectors,
    /// The languages that jobs may be written in.
    pub languages: Languages,
}

/// A running coordinator. Dropping it stops it.
pub struct Coordinator {
    pub address: SocketAddr,
    leadership: Leadership,
    /// Each ends only by failing.
    tasks: JoinSet<Failure>,
}

impl Coordinator {
    /// It is listening once this returns, though with a store it may not lead yet.
    pub fn start(config: Config) -> BoxFuture<'static, Result<Self>> {
        let teams = Teams::open(None, &config.trust.token);
        Box::pin(async { Self::start_for(teams?, config).await })
    }

    /// The same, with the connections and the clients of `teams`.
    pub fn start_for(teams: Teams, config: Config) -> BoxFuture<'static, Result<Self>> {
        // Boxed so that the servers are compiled here, and not in every crate that awaits this.
        Box::pin(Self::start_tasks(teams, config))
    }

    async fn start_tasks(teams: Teams, config: Config) -> Result<Self> {
        let Config { listen, http, trust, state, is_embedded, connectors, languages } = config;
        let Listener { mut server, incoming, address } = trust.listen(listen)?;
        let registries = Registries { connectors, languages, teams: teams.clone() };
        let leadership = Leadership::default();
        let files = ShippedFiles::default();
        let jobs =
            JobsService::new(leadership.clone(), registries.clone(), files.clone(), is_embedded);
        let workers = WorkersService::new(leadership.clone(), files);

        let mut tasks = JoinSet::new();
        if let Some(address) = http {
            let teams = teams.clone();
            let identify = move |header: &[u8]| teams.identify(header);
            tasks.spawn(http::serve_to(&trust, address, web::routes(jobs.clone()), identify)?);
        }
        match state {
            Some(uri) => {
                let election = LeaderElection::open(&uri).await?;
                tasks.spawn(leadership.clone().campaign(election, registries));
            }
            None => leadership.lead_without_store(registries.connectors),
        }

        let (reporter, health) = tonic_health::server::health_reporter();
        report_health(&reporter, &leadership).await;
        tasks.spawn(keep_reporting_health(reporter, leadership.clone()));

        let anyone = CallerCheck { teams, admits_clients: true };
        let administrator = CallerCheck { admits_clients: false, ..anyone.clone() };
        let v1 = reflection().build_v1().map_err(Failure::internal)?;
        let v1alpha = reflection().build_v1alpha().map_err(Failure::internal)?;
        let jobs = JobsServer::new(jobs).max_decoding_message_size(MAX_REQUEST_BYTES);
        let workers = WorkersServer::new(workers).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let router = server
            .add_service(health)
            .add_service(InterceptedService::new(v1, anyone.clone()))
            .add_service(InterceptedService::new(v1alpha, anyone.clone()))
            .add_service(InterceptedService::new(jobs, anyone))
            .add_service(InterceptedService::new(workers, administrator));
        tasks.spawn(async move {
            let cause = match router.serve_with_incoming(incoming).await {
                Ok(()) => String::new(),
                Err(error) => error.to_string(),
            };
            Failure::unavailable(cause).during("the server stopped")
        });
        Ok(Self { address, leadership, tasks })
    }

    /// Waits for what would keep it from ever working again.
    pub async fn failure(&mut self) -> Failure {
        match self.tasks.join_next().await {
            Some(Ok(failure)) => failure,
            Some(Err(_)) | None => Failure::internal("the coordinator panicked"),
        }
    }

    /// With a store, hands its jobs to the next leader. Without, cancels them, so that none leaves
    /// its staging behind. Either way, it first lets those that are publishing finish.
    pub fn stop(mut self) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            time::timeout(STOP_WAIT, self.wind_up()).await.ok();
        })
    }

    async fn wind_up(&mut self) {
        let Ok(driver) = self.leadership.driver() else { return };
        loop {
            let jobs = jobs_to_end_here(&driver);
            if jobs.is_empty() {
                break;
            }
            // One that is publishing takes no notice.
            for job in jobs {
                driver.dispatch(Event::Cancel(job));
            }
            // This also gives watchers the time to fetch the last receipts.
            time::sleep(2 * TICK).await;
        }
        self.tasks.shutdown().await;
        driver.retire();
        if let Some(store) = &driver.store {
            // If this fails, the lease runs out by itself.
            store.lease().resign().await.ok();
        }
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        self.leadership.end_term();
    }
}

/// The jobs that should not be left for another leader.
fn jobs_to_end_here(driver: &Driver) -> Vec<JobId> {
    driver.view(|core, _| {
        let mut jobs = core.running();
        if driver.store.is_some() {
            jobs.retain(|&job| core.is_publishing(job));
        }
        jobs
    })
}

fn reflection() -> tonic_reflection::server::Builder<'static> {
    tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
}

async fn keep_reporting_health(reporter: HealthReporter, leadership: Leadership) -> Failure {
    let mut terms = leadership.terms();
    loop {
        report_health(&reporter, &leadership).await;
        if let Err(error) = terms.changed().await {
            return Failure::internal(error);
        }
    }
}

async fn report_health(reporter: &HealthReporter, leadership: &Leadership) {
    let status =
        if leadership.is_leading() { ServingStatus::Serving } else { ServingStatus::NotServing };
    for service in ["", jobs_server::SERVICE_NAME] {
        reporter.set_service_status(service, status).await;
    }
}
