//! The coordinator that a job is given to: a remote one, or one started inside this process.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use shardmill_builtin_connectors::FileAccess;
use shardmill_common::{Failure, Result};
use shardmill_coordinator::Coordinator;
use shardmill_rpc::{JobClient, Token, Trust, process};
use shardmill_worker::{Functions, Resources, Worker};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::args::SessionArgs;

const REGISTRATION_WAIT: Duration = Duration::from_secs(6);

/// It must be [closed](Self::close), or an embedded worker leaves its folder behind.
pub struct JobSession {
    pub client: JobClient,
    embedded: Option<EmbeddedCluster>,
}

impl JobSession {
    /// Connects to the coordinator that `args` name, or else starts one. Looking for an interpreter
    /// takes longer than a small job does, so that is done only if the job `needs_python`.
    pub async fn open(args: &SessionArgs, needs_python: bool) -> Result<Self> {
        let python = needs_python.then(|| shardmill_builtin_languages::USUAL_PYTHON.into());
        let embedded =
            EmbeddedCluster::unless_named(&args.coordinator, &args.resources, python).await?;
        let client = match &embedded {
            Some(cluster) => cluster.client.clone(),
            None => JobClient::connect(&args.coordinator, &args.tls.trust()?).await?,
        };
        Ok(Self { client, embedded })
    }

    pub fn is_embedded(&self) -> bool {
        self.embedded.is_some()
    }

    pub async fn close(self) {
        if let Some(cluster) = self.embedded {
            cluster.stop().await;
        }
    }
}

/// A coordinator and one worker in this process, which talk over loopback like any others.
pub struct EmbeddedCluster {
    client: JobClient,
    token: Token,
    coordinator: Coordinator,
    worker: JoinHandle<Result<()>>,
    stop_worker: CancellationToken,
}

impl EmbeddedCluster {
    /// `None` if `coordinators` names one.
    pub async fn unless_named(
        coordinators: &[String],
        resources: &Resources,
        python: Option<PathBuf>,
    ) -> Result<Option<Self>> {
        if coordinators.iter().all(String::is_empty) {
            return Ok(Some(Self::start(resources.clone(), python).await?));
        }
        // Variables may be meant for a worker on the same host, so only flags are refused.
        let from_variables: Resources = process::parse_arguments(["shardmill".into()]);
        if *resources != from_variables {
            return Err(Failure::settings(
                "--dir, --slots and --memory are for a job that runs in this process, but a \
                 coordinator is named (by --coordinator or SHARDMILL_COORDINATOR); give them to \
                 its workers instead",
            ));
        }
        Ok(None)
    }

    /// Returns once the worker has registered.
    pub async fn start(resources: Resources, python: Option<PathBuf>) -> Result<Self> {
        let trust = Trust::by_token(Token::random()?);
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let coordinator = Coordinator::start(shardmill_coordinator::Config {
            listen: any_port,
            http: None,
            trust: trust.clone(),
            state: None,
            is_embedded: true,
            connectors: shardmill_builtin_connectors::connectors(FileAccess::Any),
            languages: shardmill_builtin_languages::for_parsing(),
        })
        .await?;
        let urls = vec![coordinator.address.to_string()];
        let worker = Worker::start(shardmill_worker::Config {
            coordinators: urls.clone(),
            listen: any_port,
            http: None,
            advertise: None,
            host: None,
            resources,
            allow_exec: true,
            python,
            labels: Vec::new(),
            files: FileAccess::Any,
            trust: trust.clone(),
            functions: Functions::builtin(),
        })
        .await?;

        let stop_worker = CancellationToken::new();
        let stopped = stop_worker.clone().cancelled_owned();
        let never_drain = CancellationToken::new();
        let worker = tokio::spawn(async move { worker.run_until(&never_drain, stopped).await });

        let mut client = JobClient::connect(&urls, &trust).await?;
        tokio::time::timeout(REGISTRATION_WAIT, until_a_worker_registers(&mut client))
            .await
            .map_err(|_| Failure::internal("the worker did not register"))??;
        Ok(Self { client, token: trust.token, coordinator, worker, stop_worker })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.coordinator.address)
    }

    pub fn trust(&self) -> Trust {
        Trust::by_token(self.token.clone())
    }

    /// What another program needs to reach the coordinator.
    pub fn credentials(&self) -> String {
        format!("{} {}", self.url(), self.token.secret().unwrap_or_default())
    }

    /// Waits for the worker to delete its folder.
    pub async fn stop(self) {
        self.stop_worker.cancel();
        self.worker.await.ok();
    }
}

async fn until_a_worker_registers(client: &mut JobClient) -> Result<()> {
    while client.workers().await?.is_empty() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}
