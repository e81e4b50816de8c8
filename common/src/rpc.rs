//! What all of Shardmill's gRPC servers and clients have in common: the token, limits and timeouts.

use std::{net::SocketAddr, time::Duration};

use subtle::ConstantTimeEq;
use tonic::{
    Code, Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{self, Endpoint, Server, server::TcpIncoming},
};

use crate::{Failure, FailureKind, MIB, Result};

/// Room for the largest document, even as JSON, beside a batch of small ones.
pub const MAX_MESSAGE_BYTES: usize = 128 * MIB;

const TOKEN_VARIABLE: &str = "SHARDMILL_TOKEN";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A peer that is frozen or cut off is given up after this and one more such wait.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// The secret that a cluster's processes share, if they have one.
#[derive(Clone, Default)]
pub struct Token(Option<AsciiMetadataValue>);

impl Token {
    pub fn from_environment() -> Result<Self> {
        let secret = std::env::var_os(TOKEN_VARIABLE).unwrap_or_default();
        Self::new(secret.to_string_lossy().trim())
    }

    pub fn random() -> Result<Self> {
        Self::new(&uuid::Uuid::new_v4().to_string())
    }

    fn new(secret: &str) -> Result<Self> {
        if secret.is_empty() {
            return Ok(Self(None));
        }
        let header = format!("Bearer {secret}").parse();
        header
            .map(|header| Self(Some(header)))
            .map_err(|_| Failure::settings(format!("{TOKEN_VARIABLE} must be printable text")))
    }

    /// For a server: refuses calls that lack the token.
    pub fn guard<S>(&self, service: S) -> InterceptedService<S, Check> {
        InterceptedService::new(service, Check(self.clone()))
    }
}

/// For a client: sends the token with every call.
impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

#[derive(Clone)]
pub struct Check(Token);

impl Interceptor for Check {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let given = request.metadata().get("authorization").map_or(&[][..], |header| header.as_bytes());
        match &self.0.0 {
            Some(expected) if !bool::from(expected.as_bytes().ct_eq(given)) => {
                Err(Status::unauthenticated(format!("the token is missing or wrong; set {TOKEN_VARIABLE}")))
            }
            _ => Ok(request),
        }
    }
}

pub type Channel = InterceptedService<transport::Channel, Token>;

/// A channel to `http://host:port` or `host:port`, which connects when it is first used.
pub fn channel(url: &str, token: &Token) -> Result<Channel> {
    let absolute = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let endpoint = Endpoint::from_shared(absolute).ok().filter(|endpoint| endpoint.uri().scheme_str() == Some("http"));
    let endpoint = endpoint
        .ok_or_else(|| Failure::settings(format!("expected an address such as http://host:7070, found {url:?}")))?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE);
    Ok(InterceptedService::new(endpoint.connect_lazy(), token.clone()))
}

pub fn server() -> Server {
    Server::builder().http2_keepalive_interval(Some(KEEPALIVE)).http2_keepalive_timeout(Some(KEEPALIVE))
}

/// Binds a server's port, and returns the address that it got.
pub fn listen(address: SocketAddr, insecure: bool) -> Result<(TcpIncoming, SocketAddr)> {
    if !address.ip().is_loopback() && !insecure {
        return Err(Failure::settings(format!(
            "{address} is open to other hosts, and Shardmill's traffic, database logins included, is not encrypted; \
             listen on 127.0.0.1, or on a network that you trust set {TOKEN_VARIABLE} and pass --insecure"
        )));
    }
    let refused = |error| Failure::settings(format!("cannot listen on {address}: {error}; choose another --listen"));
    let incoming = TcpIncoming::bind(address).map_err(refused)?.with_nodelay(Some(true));
    let bound = incoming.local_addr().map_err(refused)?;
    Ok((incoming, bound))
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let code = match failure.kind {
            FailureKind::Settings => Code::InvalidArgument,
            FailureKind::JobCode | FailureKind::NotCombinable | FailureKind::Data | FailureKind::Refused => {
                Code::FailedPrecondition
            }
            FailureKind::Unavailable | FailureKind::Inexact => Code::Unavailable,
            FailureKind::LostOutput(_) => Code::DataLoss,
            FailureKind::Stopped => Code::Cancelled,
            FailureKind::Internal => Code::Internal,
        };
        Self::new(code, failure.message)
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::InvalidArgument | Code::Unauthenticated | Code::OutOfRange => Self::settings(status.message()),
            Code::FailedPrecondition | Code::NotFound => Self::refused(status.message()),
            _ => Self::unavailable(status.message()),
        }
    }
}
