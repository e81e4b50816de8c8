//! The HTTP side of a server: its token and TLS are those of gRPC, and no other site may use it.

use std::{
    net::{IpAddr, SocketAddr},
    pin::Pin,
};

use axum::{
    Router,
    extract::Request,
    http::{HeaderName, HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use shardmill_common::{Failure, Result, host::split_address};
use tonic::service::Routes;

use crate::{
    token::Token,
    trust::{Listener, Trust},
};

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src \
         data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

type Serving = Pin<Box<dyn Future<Output = Failure> + Send>>;

/// Binds `address`. The future serves `routes`, and ends only by failing.
///
/// `/healthz` and what is under `/assets/` need no token. Nor does the body of `/`, which asks
/// for the token.
pub fn serve(trust: &Trust, address: SocketAddr, routes: Router) -> Result<Serving> {
    let token = trust.token.clone();
    serve_to(trust, address, routes, move |header| token.admits(header).then_some(()))
}

/// The same for whomever `identify` knows by an `authorization` header. What it gives is added to
/// the request's extensions.
pub fn serve_to<Caller: Clone + Send + Sync + 'static>(
    trust: &Trust,
    address: SocketAddr,
    routes: Router,
    identify: impl Fn(&[u8]) -> Option<Caller> + Clone + Send + Sync + 'static,
) -> Result<Serving> {
    let Listener { server, incoming, address } =
        trust.listen(address).map_err(|failure| failure.during("--http"))?;
    let scheme = if trust.serves_tls() { "https" } else { "http" };
    tracing::info!("serving {scheme}://{address}/");

    let token = trust.token.clone();
    let is_loopback = address.ip().is_loopback();
    let guarded = routes.layer(middleware::from_fn(move |mut request: Request, next| {
        let authorization = header_text(&request, header::AUTHORIZATION).unwrap_or_default();
        let is_admitted = identify(authorization.as_bytes())
            .map(|it| request.extensions_mut().insert(it))
            .is_some();
        guard(token.clone(), is_loopback, is_admitted, request, next)
    }));
    Ok(Box::pin(async move {
        let server = server.accept_http1(true).add_routes(Routes::from(guarded));
        let cause = match server.serve_with_incoming(incoming).await {
            Ok(()) => String::new(),
            Err(error) => error.to_string(),
        };
        Failure::unavailable(cause).during("the HTTP server stopped")
    }))
}

async fn guard(
    token: Token,
    is_loopback: bool,
    is_admitted: bool,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let is_public = path == "/healthz" || path.starts_with("/assets/");
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];

    let mut response = if is_from_another_site(&request, &token, is_loopback) {
        (StatusCode::FORBIDDEN, "open this by its IP address, or as localhost\n").into_response()
    } else if is_public || is_admitted {
        next.run(request).await
    } else if path == "/" {
        (StatusCode::UNAUTHORIZED, challenge, next.run(request).await).into_response()
    } else {
        let advice = "send the token as Authorization: Bearer TOKEN\n";
        (StatusCode::UNAUTHORIZED, challenge, advice).into_response()
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn header_text(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

fn is_from_another_site(request: &Request, token: &Token, is_loopback: bool) -> bool {
    let authority = request.uri().authority().map(|authority| authority.as_str());
    let host = header_text(request, header::HOST).or(authority).unwrap_or_default();

    // Off loopback, monitoring may use any name, and so may whoever has the token.
    let is_monitoring = matches!(request.uri().path(), "/healthz" | "/metrics");
    let takes_any_name = !is_loopback && (token.is_set() || is_monitoring);
    if !takes_any_name && !is_own_name(host, is_loopback) {
        return true;
    }
    match header_text(request, header::ORIGIN) {
        Some(origin) => origin.split_once("://").is_none_or(|(_, origin_host)| origin_host != host),
        None => false,
    }
}

/// Another site can point a name of its own at this server, but not an address or a dotless name.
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
