//! Listens for clients.

use std::{future::pending, net::SocketAddr, pin::Pin, sync::Arc, time::Duration};

use axum::{Router, routing::get};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shardmill_common::{Failure, Result, uri::DatabaseUri};
use shardmill_rpc::{ServerPem, Trust, cannot_listen, http};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::{
    connection, jobs::JobService, shared::SharedByClients, socket::Hangup, tls,
    translate::JobTemplate, upstream::Upstream,
};

/// Applications open whole pools at once.
const BACKLOG: u32 = 4096;
/// Files and sockets that are not those of clients, such as an embedded worker's.
const SPARE_FILES: u64 = 500;
/// How long cancelled jobs get to clean up, or publishing ones to finish, when the proxy stops.
const STOP_LIMIT: Duration = Duration::from_secs(20);

pub struct Config {
    pub listen: SocketAddr,
    /// The `host:port` that clients use, if it is not the address that they arrive at.
    pub advertise: Option<String>,
    /// With the login that jobs use.
    pub upstream: String,
    /// `key=value`, for every job.
    pub definitions: Vec<String>,
    pub is_shadow: bool,
    pub max_connections: usize,
    pub tls: Option<ServerPem>,
    /// Whether it may listen beyond loopback without TLS.
    pub is_insecure: bool,
    /// Where to serve `/metrics` and `/healthz`, and to whom.
    pub http: Option<(SocketAddr, Trust)>,
    pub coordinators: Vec<String>,
    pub coordinator_trust: Trust,
}

pub struct Proxy {
    pub address: SocketAddr,
    listener: TcpListener,
    shared: Arc<SharedByClients>,
    /// One for each client that may yet connect.
    places: Arc<Semaphore>,
    http: Pin<Box<dyn Future<Output = Failure> + Send>>,
}

impl Proxy {
    /// It does not need the upstream or the coordinator to answer yet.
    pub async fn bind(config: Config) -> Result<Self> {
        let listen = config.listen;
        if !(listen.ip().is_loopback() || config.tls.is_some() || config.is_insecure) {
            return Err(Failure::settings(format!(
                "{listen} is open to other hosts, and the proxy's traffic holds logins and data; give \
                 --tls-cert and --tls-key or, on a network that you trust, pass --insecure"
            )));
        }
        let uri = DatabaseUri::parse(&config.upstream)
            .map_err(|problem| Failure::settings(problem).during("--upstream"))?;
        let template = JobTemplate::new(&uri, &config.definitions)?;
        let shared = Arc::new(SharedByClients {
            tls: config.tls.as_ref().map(tls::acceptor).transpose()?,
            upstream: Upstream::watch(&uri).await?,
            advertised: config.advertise,
            is_shadow: config.is_shadow,
            jobs: JobService::new(template, config.coordinators, config.coordinator_trust),
            budget: Default::default(),
            operations: Default::default(),
            outcomes: Default::default(),
        });
        let max_connections = connections_within_file_limit(config.max_connections);
        let places = Arc::new(Semaphore::new(max_connections));
        let http = match config.http {
            Some((address, trust)) => {
                http::serve(&trust, address, routes(&shared, &places, max_connections))?
            }
            None => Box::pin(pending()),
        };
        let failed = |error| cannot_listen(listen, error);
        let listener = bind(listen).map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        Ok(Self { address, listener, shared, places, http })
    }

    /// Serves until it fails.
    pub async fn serve(&mut self) -> Failure {
        loop {
            let accepted = tokio::select! {
                accepted = self.listener.accept() => accepted,
                failure = &mut self.http => return failure,
            };
            match accepted {
                Ok((stream, address)) => self.admit(stream, address),
                Err(error) => {
                    tracing::warn!(%error, "a connection cannot be accepted");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// Takes no more clients, and cancels the jobs that are running.
    pub async fn stop(self) {
        drop(self.listener);
        for operation in self.shared.operations.all() {
            operation.killed.cancel();
        }
        timeout(STOP_LIMIT, self.shared.jobs.until_idle()).await.ok();
    }

    fn admit(&self, stream: TcpStream, client: SocketAddr) {
        let Ok(place) = self.places.clone().try_acquire_owned() else {
            tracing::warn!(%client, "a connection is refused, since --max-connections are open");
            return;
        };
        let shared = self.shared.clone();
        tokio::spawn(async move {
            let _place = place;
            match connection::serve(&shared, stream, client).await {
                Hangup::Closed => {}
                cause => tracing::warn!(%client, %cause, "a connection was closed"),
            }
        });
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Each client takes two sockets, and the usual soft limit is only 1,024 files.
fn connections_within_file_limit(wanted: usize) -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let possible = (files.saturating_sub(SPARE_FILES).max(files / 2) / 2) as usize;
    if possible < wanted {
        tracing::warn!("the limit of {files} open files allows only {possible} connections");
    }
    wanted.min(possible)
}

fn routes(
    shared: &Arc<SharedByClients>,
    places: &Arc<Semaphore>,
    max_connections: usize,
) -> Router {
    let (for_health, for_metrics, places) = (shared.clone(), shared.clone(), places.clone());
    let health = async move || http::health(for_health.upstream.is_available());
    let metrics =
        async move || for_metrics.outcomes.metrics(max_connections - places.available_permits());
    Router::new().route("/healthz", get(health)).route("/metrics", get(metrics))
}
