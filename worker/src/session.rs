//! A worker's life: it serves its files, and keeps a stream open to a coordinator.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use shardmill_common::{
    FailureKind, Result,
    host::Host,
    protocol::{self, Registration, ToCoordinator},
    rpc::{self, Channel, MAX_MESSAGE_BYTES, Token},
};
use shardmill_connectors::{Connectors, FileAccess};
use shardmill_proto::{shuffle_server::ShuffleServer, workers_client::WorkersClient};
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tracing::{info, warn};

use crate::{
    Functions, Resources,
    budget::Budget,
    executor::Executor,
    scratch::Scratch,
    shuffle::{Peers, ShuffleService},
    task::Workshop,
};

/// Heartbeats carry progress, so they come often enough to move a progress bar.
const HEARTBEAT: Duration = Duration::from_millis(250);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);
const OUTBOX_MESSAGES: usize = 256;

pub struct Config {
    pub coordinators: Vec<String>,
    pub listen: SocketAddr,
    /// Allows listening beyond loopback.
    pub insecure: bool,
    pub host: Option<String>,
    pub resources: Resources,
    pub files: FileAccess,
    pub token: Token,
    pub functions: Functions,
}

pub struct Worker {
    pub registration: Registration,
    coordinators: Vec<(String, Channel)>,
    workshop: Arc<Workshop>,
    _server: JoinSet<()>,
}

impl Worker {
    /// Checks the configuration and starts serving files. It takes no work until it is run.
    pub async fn start(config: Config) -> Result<Self> {
        let Config { coordinators, listen, insecure, host, resources, files, token, functions } = config;
        let channel = |url: String| rpc::channel(&url, &token).map(|channel| (url, channel));
        let coordinators = coordinators.into_iter().map(channel).collect::<Result<_>>()?;
        let (budget, scratch) = (Budget::new(&resources)?, Arc::new(Scratch::create(resources.dir.as_deref())?));
        let (incoming, address) = rpc::listen(listen, insecure)?;
        let host = identify(host, address).await;
        let registration = Registration {
            address: if address.ip().is_unspecified() {
                format!("{}:{}", host.name, address.port())
            } else {
                address.to_string()
            },
            host,
            slots: budget.slots,
            memory_bytes: budget.total_bytes,
            mappers: functions.mapper_names(),
            reducers: functions.reducer_names(),
            reads_files: !matches!(files, FileAccess::None),
        };

        let mut server = JoinSet::new();
        let serving = rpc::server().add_service(token.guard(ShuffleServer::new(ShuffleService(scratch.clone()))));
        server.spawn(async move {
            if let Err(error) = serving.serve_with_incoming(incoming).await {
                tracing::error!(%error, "the shuffle server stopped");
            }
        });
        let workshop = Workshop {
            connectors: Connectors { files, ..Connectors::default() },
            peers: Peers::new(token),
            slots: Semaphore::new(budget.slots as usize),
            copies: Semaphore::new(budget.slots as usize),
            functions,
            scratch,
            budget,
        };
        Ok(Self { registration, coordinators, workshop: Arc::new(workshop), _server: server })
    }

    /// Works for whichever coordinator answers, until `stop`. It fails only if one turns it away.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let mut stop = std::pin::pin!(stop);
        let mut delay = FIRST_RETRY;
        for (url, channel) in self.coordinators.iter().cycle() {
            let client = WorkersClient::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
            let (outbox, reports) = mpsc::channel(OUTBOX_MESSAGES);
            let mut executor = Executor::new(self.workshop.clone(), client.clone(), outbox);
            let ended = tokio::select! {
                ended = self.attend(url, client, reports, &mut executor, &mut delay) => Some(ended),
                () = &mut stop => None,
            };
            // The coordinator counts this incarnation as lost, so nothing will ask for its files.
            executor.stop_everything().await;
            match ended {
                None => break,
                Some(Err(failure)) if failure.kind == FailureKind::Settings => {
                    return Err(failure.during(format_args!("the coordinator at {url} turned this worker away")));
                }
                Some(ended) if delay < SLOWEST_RETRY => {
                    let cause = ended.err().map(|failure| failure.message);
                    warn!(coordinator = url, cause, "not connected; trying again until it answers");
                }
                Some(_) => {}
            }
            if tokio::time::timeout(delay, &mut stop).await.is_ok() {
                break;
            }
            delay = (delay * 3).min(SLOWEST_RETRY);
        }
        Ok(())
    }

    /// Registers, and then follows orders until the stream ends.
    async fn attend(
        &self,
        url: &str,
        mut client: WorkersClient<Channel>,
        reports: mpsc::Receiver<ToCoordinator>,
        executor: &mut Executor,
        retry_delay: &mut Duration,
    ) -> Result<()> {
        let messages =
            tokio_stream::once(ToCoordinator::Register(self.registration.clone())).chain(ReceiverStream::new(reports));
        let frames =
            messages.map_while(|message| protocol::to_frame(&message).inspect_err(|failure| warn!(%failure)).ok());
        let mut orders = client.attach(frames).await?.into_inner();
        *retry_delay = FIRST_RETRY;
        let Registration { host, address, slots, .. } = &self.registration;
        info!(coordinator = url, host = host.name, address, slots, "registered");

        let mut heartbeats = tokio::time::interval(HEARTBEAT);
        heartbeats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                order = orders.message() => match order? {
                    Some(frame) => executor.follow(protocol::from_frame(&frame)?),
                    None => return Ok(()),
                },
                _ = heartbeats.tick() => executor.send_heartbeat(),
            }
        }
    }
}

/// The host that this worker counts as being on.
async fn identify(given: Option<String>, listening: SocketAddr) -> Host {
    if let Some(name) = given {
        return Host::resolve(&name).await;
    }
    let mut host = Host::resolve(&gethostname::gethostname().to_string_lossy()).await;
    host.addresses.extend(Some(listening.ip()).filter(|address| !address.is_unspecified()));
    host
}
