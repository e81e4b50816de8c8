//! How a process connects to its peers and listens for them: the token, TLS and timeouts.

use std::{error::Error, io, net::SocketAddr, time::Duration};

use shardmill_common::{Failure, Result, text};
use tonic::{
    service::interceptor::InterceptedService,
    transport::{
        self, Certificate, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig,
        server::TcpIncoming,
    },
};

use crate::token::Token;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A peer that is frozen or cut off is given up after both of these.
const PING_EVERY: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(7);

/// A connection that sends the token with every call.
pub type Channel = InterceptedService<transport::Channel, Token>;

/// How a process knows its peers, and they it.
#[derive(Clone, Default)]
pub struct Trust {
    pub token: Token,
    pub(crate) identity: Option<Identity>,
    pub(crate) authority: Option<Certificate>,
    pub(crate) server_name: Option<String>,
    pub(crate) checks_clients: bool,
    pub(crate) is_insecure: bool,
}

/// A bound port, and the server to put services on.
pub struct Listener {
    pub server: Server,
    pub incoming: TcpIncoming,
    pub address: SocketAddr,
}

impl Trust {
    /// Without TLS, so for loopback alone.
    pub fn by_token(token: Token) -> Self {
        Self { token, ..Self::default() }
    }

    pub fn serves_tls(&self) -> bool {
        self.identity.is_some()
    }

    /// A channel that connects when it is first used.
    pub fn channel(&self, url: &str) -> Result<Channel> {
        Ok(InterceptedService::new(self.endpoint(url)?.connect_lazy(), self.token.clone()))
    }

    /// Takes `https://host:port`, `http://host:port` or `host:port`.
    pub fn endpoint(&self, url: &str) -> Result<Endpoint> {
        let endpoint = self
            .parse_url(url.trim())?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_TIMEOUT);
        if endpoint.uri().scheme_str() == Some("http") {
            return Ok(endpoint);
        }
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        let tls = self.client_tls(host);
        endpoint.tls_config(tls).map_err(unusable_tls)
    }

    fn parse_url(&self, url: &str) -> Result<Endpoint> {
        let has_tls = self.authority.is_some() || self.identity.is_some();
        let scheme = if has_tls { "https" } else { "http" };
        let full_url = if url.contains("://") { url.into() } else { format!("{scheme}://{url}") };
        if let Ok(endpoint) = Endpoint::from_shared(full_url)
            && matches!(endpoint.uri().scheme_str(), Some("http" | "https"))
            && !url.contains('@')
        {
            return Ok(endpoint);
        }
        Err(Failure::settings(format!(
            "expected an address such as {scheme}://host:7070, found {:?}",
            text::without_login(url)
        )))
    }

    fn client_tls(&self, host: &str) -> ClientTlsConfig {
        let name = self.server_name.as_deref().unwrap_or(host);
        let tls = ClientTlsConfig::new().domain_name(name).timeout(CONNECT_TIMEOUT);
        let tls = match &self.authority {
            Some(authority) => tls.ca_certificate(authority.clone()),
            None => tls.with_webpki_roots(),
        };
        match &self.identity {
            Some(identity) => tls.identity(identity.clone()),
            None => tls,
        }
    }

    /// Binds `address`. Beyond loopback that takes a token and TLS, or `--insecure`.
    pub fn listen(&self, address: SocketAddr) -> Result<Listener> {
        let is_protected = self.token.is_set() && self.serves_tls();
        if !(address.ip().is_loopback() || is_protected || self.is_insecure) {
            return Err(Failure::settings(format!(
                "{address} is open to other hosts, and Shardmill's traffic holds database logins; \
                 set SHARDMILL_TOKEN, --tls-cert and --tls-key or, on a network that you trust, \
                 pass --insecure"
            )));
        }
        let server = self.server()?;
        let failed = |error| cannot_listen(address, error);
        let incoming = TcpIncoming::bind(address).map_err(failed)?.with_nodelay(Some(true));
        let address = incoming.local_addr().map_err(failed)?;
        Ok(Listener { server, incoming, address })
    }

    fn server(&self) -> Result<Server> {
        let server = Server::builder()
            .http2_keepalive_interval(Some(PING_EVERY))
            .http2_keepalive_timeout(Some(PING_TIMEOUT));
        let Some(identity) = &self.identity else { return Ok(server) };
        let mut tls = ServerTlsConfig::new().identity(identity.clone()).timeout(CONNECT_TIMEOUT);
        if self.checks_clients
            && let Some(authority) = &self.authority
        {
            tls = tls.client_ca_root(authority.clone());
        }
        server.tls_config(tls).map_err(unusable_tls)
    }
}

pub fn cannot_listen(address: SocketAddr, error: io::Error) -> Failure {
    Failure::settings(format!("cannot listen on {address}: {error}"))
        .advise("choose another address")
}

fn unusable_tls(error: transport::Error) -> Failure {
    let cause = error.source().unwrap_or(&error);
    Failure::settings(format!(
        "TLS cannot be set up: {cause}; check --tls-cert, --tls-key, --tls-ca and --tls-name"
    ))
}
