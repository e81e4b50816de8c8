//! Chooses the one server that all clients are connected to, and notices when it is lost.
//!
//! Clients see the proxy as one server, so a cursor or a transaction may go on over any of their
//! connections. Those must therefore all lead to the same place.

use std::{io, time::Duration};

use mongodb::{
    Client, ServerType, TopologyType,
    event::{
        EventHandler,
        sdam::{SdamEvent, TopologyDescription},
    },
    options::{ServerAddress, Tls},
};
use shardmill_common::{Failure, Result, uri::DatabaseUri};
use shardmill_mongo::Clients;
use tokio::{net::TcpStream, sync::watch, time::timeout};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};

use crate::{
    socket::{self, WireSocket},
    tls,
};

/// A frozen server is given up after both of these.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// The driver finds a server again within this time, if only its own connection was cut.
const GRACE: Duration = Duration::from_secs(3);
const DEFAULT_PORT: u16 = 27017;

#[derive(Clone, Debug, PartialEq)]
pub struct UpstreamServer {
    pub host: String,
    pub port: u16,
    pub kind: ServerType,
}

impl UpstreamServer {
    pub fn is_mongos(&self) -> bool {
        self.kind == ServerType::Mongos
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.kind, ServerType::Mongos | ServerType::Standalone | ServerType::RsPrimary)
    }

    fn is(&self, other: &Self) -> bool {
        self.host == other.host && self.port == other.port
    }
}

#[derive(Default)]
struct UpstreamState {
    chosen: Option<UpstreamServer>,
    /// Why none is, if a server has said.
    problem: Option<String>,
}

pub struct Upstream {
    hosts: String,
    state: watch::Receiver<UpstreamState>,
    tls: Option<TlsConnector>,
    /// It sends nothing but heartbeats.
    _monitor: Client,
}

impl Upstream {
    pub async fn watch(uri: &DatabaseUri) -> Result<Self> {
        let mut options = Clients::anonymous_options(uri).await?;
        if options.load_balanced == Some(true) {
            return Err(Failure::settings(
                "--upstream cannot be a load balancer; name its routers",
            ));
        }
        let tls = match &options.tls {
            Some(Tls::Enabled(options)) => Some(tls::connector(options)?),
            _ => None,
        };
        let (sender, state) = watch::channel(UpstreamState::default());
        options.heartbeat_freq = Some(HEARTBEAT_EVERY);
        options.connect_timeout = Some(CONNECT_LIMIT);
        options.sdam_event_handler = Some(EventHandler::callback(move |event| {
            if let SdamEvent::TopologyDescriptionChanged(change) = event {
                sender.send_modify(|state| state.update(&change.new_description));
            }
        }));
        let monitor = Client::with_options(options)
            .map_err(|error| Failure::settings(error.kind).during("--upstream"))?;
        Ok(Self { hosts: uri.hosts().into(), state, tls, _monitor: monitor })
    }

    pub fn is_available(&self) -> bool {
        self.state.borrow().chosen.is_some()
    }

    /// `server` in the role that it has now.
    pub fn current(&self, server: &UpstreamServer) -> Option<UpstreamServer> {
        self.state.borrow().chosen.clone().filter(|chosen| chosen.is(server))
    }

    pub async fn connect(&self) -> Result<(UpstreamServer, WireSocket)> {
        let unreachable = |cause: String| {
            Failure::unavailable(format!(
                "the proxy cannot reach MongoDB at {}: {cause}",
                self.hosts
            ))
        };
        let Some(server) = self.chosen_soon().await else {
            let problem = self.state.borrow().problem.clone();
            return Err(unreachable(problem.unwrap_or("no primary or mongos answers".into())));
        };
        match timeout(CONNECT_LIMIT, self.open(&server)).await {
            Ok(Ok(socket)) => Ok((server, socket)),
            Ok(Err(error)) => Err(unreachable(error.to_string())),
            Err(_) => Err(unreachable("the connection timed out".into())),
        }
    }

    /// Returns once `server` has stopped answering, or another has taken its place.
    pub async fn until_lost(&self, server: &UpstreamServer) {
        let mut state = self.state.clone();
        let is_chosen =
            |chosen: &Option<UpstreamServer>| chosen.as_ref().is_some_and(|it| it.is(server));
        while state.wait_for(|state| !is_chosen(&state.chosen)).await.is_ok() {
            if !is_chosen(&self.chosen_soon().await) {
                return;
            }
        }
    }

    async fn chosen_soon(&self) -> Option<UpstreamServer> {
        let mut state = self.state.clone();
        let state = timeout(GRACE, state.wait_for(|state| state.chosen.is_some())).await;
        state.ok()?.ok()?.chosen.clone()
    }

    async fn open(&self, server: &UpstreamServer) -> io::Result<WireSocket> {
        let stream = TcpStream::connect((server.host.as_str(), server.port)).await?;
        socket::tune(&stream)?;
        let Some(tls) = &self.tls else { return Ok(WireSocket::new(stream)) };
        let name = ServerName::try_from(server.host.clone()).map_err(io::Error::other)?;
        Ok(WireSocket::new(tls.connect(name, stream).await?))
    }
}

impl UpstreamState {
    fn update(&mut self, topology: &TopologyDescription) {
        let mut answering = Vec::new();
        self.problem = None;
        for (address, server) in topology.servers() {
            if let Some(error) = server.error() {
                self.problem = Some(error.kind.to_string());
            }
            if let ServerAddress::Tcp { host, port } = address
                && server.server_type() != ServerType::Unknown
            {
                let port = port.unwrap_or(DEFAULT_PORT);
                answering.push(UpstreamServer {
                    host: host.clone(),
                    port,
                    kind: server.server_type(),
                });
            }
        }
        let is_direct = topology.topology_type() == TopologyType::Single;
        let chosen = choose(self.chosen.as_ref(), &answering, is_direct).cloned();
        match &chosen {
            _ if chosen == self.chosen => {}
            Some(UpstreamServer { host, port, kind }) => {
                tracing::info!(%kind, "the upstream is {host}:{port}")
            }
            None => tracing::warn!(cause = self.problem, "the upstream does not answer"),
        }
        self.chosen = chosen;
    }
}

/// Keeps to the current server for as long as it answers and no better one does.
fn choose<'a>(
    current: Option<&UpstreamServer>,
    answering: &'a [UpstreamServer],
    is_direct: bool,
) -> Option<&'a UpstreamServer> {
    let is_fit = |server: &&UpstreamServer| is_direct || server.is_writable();
    let current = answering.iter().find(|server| current.is_some_and(|it| it.is(server)));
    current.filter(is_fit).or(answering.iter().find(is_fit)).or(current)
}

#[cfg(test)]
mod tests {
    use ServerType::{Mongos, RsPrimary, RsSecondary};

    use super::*;

    fn chosen_port(current: Option<u16>, kinds: &[ServerType], is_direct: bool) -> Option<u16> {
        let server = |port, kind| UpstreamServer { host: "host".into(), port, kind };
        let answering: Vec<_> = (0..).zip(kinds).map(|(port, kind)| server(port, *kind)).collect();
        let current = current.map(|port| server(port, RsPrimary));
        choose(current.as_ref(), &answering, is_direct).map(|it| it.port)
    }

    #[test]
    fn a_router_is_kept_until_it_is_lost() {
        assert_eq!(chosen_port(Some(1), &[Mongos, Mongos], false), Some(1));
        assert_eq!(chosen_port(Some(1), &[Mongos], false), Some(0));
    }

    #[test]
    fn a_former_primary_is_kept_until_there_is_another() {
        assert_eq!(chosen_port(Some(1), &[RsSecondary, RsSecondary], false), Some(1));
        assert_eq!(chosen_port(Some(1), &[RsPrimary, RsSecondary], false), Some(0));
    }

    #[test]
    fn a_secondary_is_chosen_only_if_the_uri_asks_for_it() {
        assert_eq!(chosen_port(None, &[RsSecondary], false), None);
        assert_eq!(chosen_port(None, &[RsSecondary], true), Some(0));
    }
}
