//! The coordinator's gRPC and HTTP servers.

mod jobs;
mod metrics;
mod web;
mod workers;

use std::{net::SocketAddr, time::Duration};

use shardmill_common::{
    Failure, MIB, Result,
    rpc::{self, Listener, MAX_MESSAGE_BYTES, Trust},
};
use shardmill_connectors::{Connectors, FileAccess};
use shardmill_proto::{DESCRIPTORS, jobs_server::JobsServer, workers_server::WorkersServer};
use tokio::task::JoinSet;
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    core::Event,
    driver::{Driver, TICK},
    leadership::Leadership,
    store::Store,
};

/// The limit on a job's settings, script included. Every assignment carries them.
const MAX_REQUEST_BYTES: usize = 4 * MIB;
/// How long a coordinator that is stopping waits for its jobs to clean up or finish publishing.
const STOP_WAIT: Duration = Duration::from_secs(20);

pub struct Config {
    pub listen: SocketAddr,
    /// Where to serve the web page and the metrics.
    pub http: Option<SocketAddr>,
    pub trust: Trust,
    pub files: FileAccess,
    /// The URI of the database that keeps jobs through a restart.
    pub state: Option<String>,
    /// Its one worker is in the same process, and no other will come.
    pub is_embedded: bool,
}

/// A running coordinator. Dropping it stops it.
pub struct Coordinator {
    pub address: SocketAddr,
    leadership: Leadership,
    /// Each ends only by failing.
    tasks: JoinSet<Failure>,
}

impl Coordinator {
    pub async fn start(
        Config { listen, http, trust, files, state, is_embedded }: Config,
    ) -> Result<Self> {
        let (Listener { mut server, incoming, address }, token) =
            (trust.listen(listen)?, trust.token.clone());
        let (connectors, leadership) =
            (Connectors { files, ..Connectors::default() }, Leadership::default());
        let mut tasks = JoinSet::new();
        if let Some(address) = http {
            tasks.spawn(rpc::http::serve(&trust, address, web::routes(leadership.clone()))?);
        }
        if let Some(uri) = state {
            tasks.spawn(
                leadership
                    .clone()
                    .campaign(Store::open(&connectors.clients, &uri).await?, connectors),
            );
        } else {
            leadership.0.send_replace(Some(Driver::start(
                connectors,
                None,
                Vec::new(),
                Vec::new(),
                is_embedded,
            )));
        }

        let (reporter, health) = tonic_health::server::health_reporter();
        report_health(&reporter, &leadership).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let server = server
            .add_service(health)
            .add_service(token.guard(reflection().build_v1().map_err(Failure::internal)?))
            .add_service(token.guard(reflection().build_v1alpha().map_err(Failure::internal)?))
            .add_service(token.guard(
                JobsServer::new(leadership.clone()).max_decoding_message_size(MAX_REQUEST_BYTES),
            ))
            .add_service(token.guard(
                WorkersServer::new(leadership.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
            ));

        tasks.spawn(async move {
            let stopped = server.serve_with_incoming(incoming).await;
            Failure::unavailable(stopped.err().map(|error| error.to_string()).unwrap_or_default())
                .during("the server stopped")
        });
        let (watched, mut terms) = (leadership.clone(), leadership.0.subscribe());
        tasks.spawn(async move {
            loop {
                report_health(&reporter, &watched).await;
                if let Err(error) = terms.changed().await {
                    return Failure::internal(error);
                }
            }
        });
        Ok(Self { address, leadership, tasks })
    }

    /// Waits for what would keep it from ever working again.
    pub async fn failure(&mut self) -> Failure {
        self.tasks
            .join_next()
            .await
            .and_then(Result::ok)
            .unwrap_or_else(|| Failure::internal("the coordinator panicked"))
    }

    /// With a store, hands its jobs to the next leader. Without, cancels them, so that none leaves its staging behind.
    /// Either way, it first lets those that are publishing finish.
    pub async fn stop(mut self) {
        let Ok(driver) = self.leadership.driver() else { return };
        let is_busy =
            |&job: &_| driver.store.is_none() || driver.view(|core, _| core.is_publishing(job));
        let wind_up = async {
            loop {
                let busy: Vec<_> =
                    driver.view(|core, _| core.running()).into_iter().filter(is_busy).collect();
                if busy.is_empty() {
                    break;
                }
                busy.into_iter().for_each(|job| driver.dispatch(Event::Cancel(job)));
                // Also gives watchers the time to fetch the last receipts.
                tokio::time::sleep(2 * TICK).await;
            }
            self.tasks.shutdown().await;
            driver.retire();
            if let Some((store, epoch)) = &driver.store {
                store.resign(*epoch).await.ok();
            }
        };
        tokio::time::timeout(STOP_WAIT, wind_up).await.ok();
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        self.leadership.0.send_replace(None).inspect(Driver::retire);
    }
}

async fn report_health(reporter: &HealthReporter, leadership: &Leadership) {
    let status = if leadership.driver().is_ok() {
        ServingStatus::Serving
    } else {
        ServingStatus::NotServing
    };
    for service in ["", shardmill_proto::jobs_server::SERVICE_NAME] {
        reporter.set_service_status(service, status).await;
    }
}
