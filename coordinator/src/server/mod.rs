//! The coordinator's gRPC server.

mod jobs;
mod workers;

use std::{net::SocketAddr, time::Duration};

use shardmill_common::{
    Failure, MIB, Result,
    rpc::{Listener, MAX_MESSAGE_BYTES, Trust},
};
use shardmill_connectors::{Connectors, FileAccess};
use shardmill_proto::{DESCRIPTORS, jobs_server::JobsServer, workers_server::WorkersServer};
use tokio::task::JoinSet;

use crate::{
    core::Event,
    driver::{Driver, TICK},
};

/// The limit on a job's settings, script included. Every assignment carries them.
const MAX_REQUEST_BYTES: usize = 4 * MIB;
/// How long a coordinator that is stopping waits for its jobs to clean up or finish publishing.
const STOP_WAIT: Duration = Duration::from_secs(20);

pub struct Config {
    pub listen: SocketAddr,
    pub trust: Trust,
    pub files: FileAccess,
}

/// A running coordinator. Dropping it stops it.
pub struct Coordinator {
    pub address: SocketAddr,
    driver: Driver,
    _tasks: JoinSet<()>,
}

impl Coordinator {
    pub async fn start(Config { listen, trust, files }: Config) -> Result<Self> {
        let (Listener { mut server, incoming, address }, token) = (trust.listen(listen)?, trust.token);
        let driver = Driver::new(Connectors { files, ..Connectors::default() });

        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<JobsServer<Driver>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let server = server
            .add_service(health)
            .add_service(token.guard(reflection().build_v1().map_err(Failure::internal)?))
            .add_service(token.guard(reflection().build_v1alpha().map_err(Failure::internal)?))
            .add_service(token.guard(JobsServer::new(driver.clone()).max_decoding_message_size(MAX_REQUEST_BYTES)))
            .add_service(token.guard(WorkersServer::new(driver.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)));

        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            if let Err(error) = server.serve_with_incoming(incoming).await {
                tracing::error!(%error, "the server stopped");
            }
        });
        tasks.spawn(keep_time(driver.clone()));
        Ok(Self { address, driver, _tasks: tasks })
    }

    /// Cancels every job that can be, so that none leaves its staging behind.
    pub async fn stop(self) {
        let running = || {
            let receipts = self.driver.view(|core, now| core.receipts(now));
            let running = receipts.into_iter().filter(|receipt| !receipt.state().has_ended());
            running.filter_map(|receipt| receipt.job_id.parse().ok()).collect::<Vec<_>>()
        };
        let cancel_all = async {
            while let jobs @ [_, ..] = &running()[..] {
                jobs.iter().for_each(|&job| self.driver.dispatch(Event::Cancel(job)));
                // Also gives watchers the time to fetch the last receipts.
                tokio::time::sleep(2 * TICK).await;
            }
        };
        tokio::time::timeout(STOP_WAIT, cancel_all).await.ok();
    }
}

async fn keep_time(driver: Driver) {
    loop {
        tokio::time::sleep(TICK).await;
        driver.dispatch(Event::Tick);
        driver.results.discard_old();
    }
}
