//! The secret that every gRPC call carries.

use shardmill_common::{Failure, Result};
use subtle::ConstantTimeEq;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
};

const TOKEN_VARIABLE: &str = "SHARDMILL_TOKEN";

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

    /// An empty secret is no token.
    pub fn new(secret: &str) -> Result<Self> {
        if secret.is_empty() {
            return Ok(Self(None));
        }
        match format!("Bearer {secret}").parse() {
            Ok(header) => Ok(Self(Some(header))),
            Err(_) => Err(Failure::settings(format!("{TOKEN_VARIABLE} must be printable text"))),
        }
    }

    pub fn secret(&self) -> Option<&str> {
        self.0.as_ref()?.to_str().ok()?.strip_prefix("Bearer ")
    }

    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    /// Whether an `authorization` header will do.
    pub fn admits(&self, header: &[u8]) -> bool {
        self.0.as_ref().is_none_or(|expected| expected.as_bytes().ct_eq(header).into())
    }

    /// For a server: refuses calls that lack the token.
    pub fn guard<S>(&self, service: S) -> InterceptedService<S, TokenCheck> {
        InterceptedService::new(service, TokenCheck(self.clone()))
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
pub struct TokenCheck(Token);

impl Interceptor for TokenCheck {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        if self.0.admits(authorization(&request)) {
            return Ok(request);
        }
        Err(wrong_token())
    }
}

/// The header that carries a call's token. It is empty if the call has none.
pub fn authorization(request: &Request<()>) -> &[u8] {
    request.metadata().get("authorization").map(AsciiMetadataValue::as_bytes).unwrap_or_default()
}

pub fn wrong_token() -> Status {
    Status::unauthenticated(format!("the token is missing or wrong; set {TOKEN_VARIABLE}"))
}
