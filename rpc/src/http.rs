//! The HTTP side of a server: its token and TLS are those of gRPC, and no other site may use it.

use std::{
    fmt::Write,
    net::{IpAddr, SocketAddr},
};

use axum::{
    Router,
    extract::Request,
    http::{HeaderName, HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use tonic::service::Routes;

use super::{Listener, Token, Trust};
use crate::{Failure, Result, host::split_address};

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
         frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Binds `address`. The future serves `routes`, and ends only by failing.
///
/// `/healthz` and what is under `/assets/` need no token. Nor does the body of `/`, which asks for it.
pub fn serve(
    trust: &Trust,
    address: SocketAddr,
    routes: Router,
) -> Result<impl Future<Output = Failure> + use<>> {
    let Listener { server, incoming, address } =
        trust.listen(address).map_err(|failure| failure.during("--http"))?;
    tracing::info!("serving {}://{address}/", if trust.serves_tls() { "https" } else { "http" });
    let (token, is_loopback) = (trust.token.clone(), address.ip().is_loopback());
    let guarded = routes.layer(middleware::from_fn(move |request, next| {
        guard(token.clone(), is_loopback, request, next)
    }));
    Ok(async move {
        let stopped = server
            .accept_http1(true)
            .add_routes(Routes::from(guarded))
            .serve_with_incoming(incoming)
            .await;
        Failure::unavailable(stopped.err().map(|error| error.to_string()).unwrap_or_default())
            .during("the HTTP server stopped")
    })
}

async fn guard(token: Token, is_loopback: bool, request: Request, next: Next) -> Response {
    let (path, is_admitted, is_foreign) = {
        let text =
            |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST)
            .or(request.uri().authority().map(|it| it.as_str()))
            .unwrap_or_default();
        let path = request.uri().path().to_owned();
        // Off loopback, monitoring may use any name, and so may whoever has the token.
        let takes_any_name =
            !is_loopback && (token.is_set() || ["/healthz", "/metrics"].contains(&path.as_str()));
        let is_same_origin =
            |origin: &str| origin.split_once("://").is_some_and(|(_, own)| own == host);
        let is_foreign = !(takes_any_name || is_own_name(host, is_loopback))
            || !text(header::ORIGIN).is_none_or(is_same_origin);
        (path, token.admits(text(header::AUTHORIZATION).unwrap_or_default().as_bytes()), is_foreign)
    };
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    let mut response = match path.as_str() {
        _ if is_foreign => {
            (StatusCode::FORBIDDEN, "open this by its IP address, or as localhost\n")
                .into_response()
        }
        path if is_admitted || path == "/healthz" || path.starts_with("/assets/") => {
            next.run(request).await
        }
        "/" => (StatusCode::UNAUTHORIZED, challenge, next.run(request).await).into_response(),
        _ => {
            (StatusCode::UNAUTHORIZED, challenge, "send the token as Authorization: Bearer TOKEN\n")
                .into_response()
        }
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Another site can point a name of its own at this server, but not an address, nor a name without a dot.
fn is_own_name(host: &str, is_loopback: bool) -> bool {
    let name = split_address(host).0.trim_matches(['[', ']']);
    name.parse::<IpAddr>().is_ok()
        || name.eq_ignore_ascii_case("localhost")
        || (!is_loopback && !name.contains('.'))
}

pub fn health(is_ready: bool) -> impl IntoResponse {
    if is_ready {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}

/// Prometheus's text format. A name that ends in `_total` is a counter, and any other a gauge.
#[derive(Default)]
pub struct Metrics(String);

impl Metrics {
    pub fn add(&mut self, name: &str, help: &str, value: u64) {
        self.add_each(name, help, [(String::new(), value)]);
    }

    /// The label's values must need no escaping.
    pub fn add_by(
        &mut self,
        name: &str,
        label: &str,
        help: &str,
        values: impl IntoIterator<Item = (String, u64)>,
    ) {
        self.add_each(
            name,
            help,
            values.into_iter().map(|(word, value)| (format!("{{{label}=\"{word}\"}}"), value)),
        );
    }

    fn add_each(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (String, u64)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        writeln!(self.0, "# HELP shardmill_{name} {help}\n# TYPE shardmill_{name} {kind}").ok();
        for (labels, value) in values {
            writeln!(self.0, "shardmill_{name}{labels} {value}").ok();
        }
    }
}

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], self.0)
            .into_response()
    }
}
