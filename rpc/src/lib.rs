//! What all of Shardmill's gRPC servers and clients have in common: the token, TLS, limits and timeouts.

mod args;
pub mod http;
mod status;
mod token;

use std::{error::Error, net::SocketAddr, time::Duration};

pub use args::{ClientArgs, ServerArgs};
pub use token::Token;
use tonic::{
    service::interceptor::InterceptedService,
    transport::{
        self, Certificate, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig,
        server::TcpIncoming,
    },
};

use crate::{Failure, MIB, Result, text};

/// Room for the largest document, even as JSON, beside a batch of small ones.
pub const MAX_MESSAGE_BYTES: usize = 128 * MIB;
/// What a coordinator answers while another leads, or while it waits for a dead leader's lease to run out.
pub const STANDING_BY: &str = "it is standing by";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A peer that is frozen or cut off is given up after both of these.
const PING_EVERY: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(7);

pub type Channel = InterceptedService<transport::Channel, Token>;

/// How a process knows its peers, and they it.
#[derive(Clone, Default)]
pub struct Trust {
    pub token: Token,
    identity: Option<Identity>,
    authority: Option<Certificate>,
    server_name: Option<String>,
    checks_clients: bool,
    is_insecure: bool,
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

    /// Parses `https://host:port`, `http://host:port` or `host:port`.
    pub fn endpoint(&self, url: &str) -> Result<Endpoint> {
        let (url, has_tls) = (url.trim(), self.authority.is_some() || self.identity.is_some());
        let scheme = if has_tls { "https" } else { "http" };
        let parsed = Endpoint::from_shared(if url.contains("://") {
            url.into()
        } else {
            format!("{scheme}://{url}")
        });
        let is_usable =
            |endpoint: &Endpoint| matches!(endpoint.uri().scheme_str(), Some("http" | "https"));
        let endpoint =
            parsed.ok().filter(is_usable).filter(|_| !url.contains('@')).ok_or_else(|| {
                let url = text::without_login(url);
                Failure::settings(format!(
                    "expected an address such as {scheme}://host:7070, found {url:?}"
                ))
            })?;
        let endpoint = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_TIMEOUT);
        if endpoint.uri().scheme_str() == Some("http") {
            return Ok(endpoint);
        }
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        let tls = ClientTlsConfig::new().domain_name(self.server_name.as_deref().unwrap_or(host));
        let mut tls = match &self.authority {
            Some(authority) => tls.ca_certificate(authority.clone()),
            None => tls.with_webpki_roots(),
        };
        if let Some(identity) = &self.identity {
            tls = tls.identity(identity.clone());
        }
        endpoint.tls_config(tls.timeout(CONNECT_TIMEOUT)).map_err(unusable_tls)
    }

    /// A channel that connects when it is first used.
    pub fn channel(&self, url: &str) -> Result<Channel> {
        Ok(InterceptedService::new(self.endpoint(url)?.connect_lazy(), self.token.clone()))
    }

    pub fn listen(&self, address: SocketAddr) -> Result<Listener> {
        let is_protected = self.token.is_set() && self.serves_tls();
        if !(address.ip().is_loopback() || is_protected || self.is_insecure) {
            return Err(Failure::settings(format!(
                "{address} is open to other hosts, and Shardmill's traffic holds database logins; \
                 set SHARDMILL_TOKEN, --tls-cert and --tls-key or, on a network that you trust, pass --insecure"
            )));
        }
        let mut server = Server::builder()
            .http2_keepalive_interval(Some(PING_EVERY))
            .http2_keepalive_timeout(Some(PING_TIMEOUT));
        if let Some(identity) = &self.identity {
            let mut tls =
                ServerTlsConfig::new().identity(identity.clone()).timeout(CONNECT_TIMEOUT);
            if let Some(authority) = self.authority.as_ref().filter(|_| self.checks_clients) {
                tls = tls.client_ca_root(authority.clone());
            }
            server = server.tls_config(tls).map_err(unusable_tls)?;
        }
        let refused = |error| {
            Failure::settings(format!(
                "cannot listen on {address}: {error}; choose another address"
            ))
        };
        let incoming = TcpIncoming::bind(address).map_err(refused)?.with_nodelay(Some(true));
        Ok(Listener { server, address: incoming.local_addr().map_err(refused)?, incoming })
    }
}

fn unusable_tls(error: transport::Error) -> Failure {
    let cause = error.source().unwrap_or(&error);
    Failure::settings(format!(
        "TLS cannot be set up: {cause}; check --tls-cert, --tls-key, --tls-ca and --tls-name"
    ))
}

/// What to check when `url` gave `failure` instead of an answer.
pub fn unanswered(url: &str, failure: Failure) -> Failure {
    let cause = failure.message.to_lowercase();
    let advice = if ["refused", "lookup", "unreachable", "no route", "timed out"]
        .iter()
        .any(|it| cause.contains(it))
    {
        "check the address, and that `shardmill coordinator` or `worker` is running there"
    } else if cause.contains("peer certificate") {
        "give the authority that signed its certificate in --tls-ca, and the name on it in --tls-name"
    } else if cause.contains(STANDING_BY) {
        "list every coordinator in --coordinator"
    } else {
        "check whether it takes http:// or https://, and whether it needs a client certificate (--tls-cert)"
    };
    failure.during(url).advise(advice)
}
