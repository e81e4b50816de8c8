//! The web page's files, and the JSON that it polls. Its controls call the gRPC service's own methods.

use axum::{
    Router,
    body::Bytes,
    extract::{Path, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use serde::Deserialize;
use serde_json::{Value, json};
use shardmill_common::rpc::http::health;
use shardmill_proto::{JobRequest, RatesRequest, Receipt, jobs_server::Jobs};
use tonic::{Code, Request, Status};

use super::metrics::metrics;
use crate::leadership::Leadership;

const LISTED_JOBS: usize = 200;
const SHOWN_LINES: u64 = 100;
const ASSETS: [(&str, &str); 7] = [
    ("style.css", include_str!("../../web/style.css")),
    ("app.js", include_str!("../../web/app.js")),
    ("charts.js", include_str!("../../web/charts.js")),
    ("dom.js", include_str!("../../web/dom.js")),
    ("graph.js", include_str!("../../web/graph.js")),
    ("job.js", include_str!("../../web/job.js")),
    ("overview.js", include_str!("../../web/overview.js")),
];

pub fn routes(leadership: Leadership) -> Router {
    Router::new()
        .route("/", get(Html(include_str!("../../web/index.html"))))
        .route("/assets/{name}", get(asset))
        .route("/healthz", get(async |State(it): State<Leadership>| health(it.driver().is_ok())))
        .route("/metrics", get(metrics))
        .route("/api/overview", get(async |State(it)| reply(overview(&it))))
        .route(
            "/api/jobs/{name}",
            get(async |State(it), Path(name): Path<String>| reply(job(&it, &name)))
                .post(async |State(it), Path(name), body| reply(command(it, name, body).await)),
        )
        .with_state(leadership)
}

async fn asset(Path(name): Path<String>) -> Response {
    let kind = if name.ends_with(".css") {
        "text/css; charset=utf-8"
    } else {
        "text/javascript; charset=utf-8"
    };
    let found = ASSETS.iter().find(|(own, _)| *own == name);
    found.map_or(StatusCode::NOT_FOUND.into_response(), |(_, content)| {
        ([(CONTENT_TYPE, kind)], *content).into_response()
    })
}

fn reply(answer: Result<Value, Status>) -> Response {
    let refusal = match answer {
        Ok(value) => {
            return ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response();
        }
        Err(refusal) => refusal,
    };
    let status = match refusal.code() {
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::FailedPrecondition => StatusCode::CONFLICT,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, refusal.message().to_owned()).into_response()
}

fn overview(leadership: &Leadership) -> Result<Value, Status> {
    let (jobs, workers, lonely) = leadership.driver()?.view(|core, now| {
        (core.receipts(now, LISTED_JOBS), core.workers(now), core.lonely_shards())
    });
    let brief = |job| Receipt {
        not_local: Vec::new(),
        skipped: Vec::new(),
        counters: Default::default(),
        ..job
    };
    Ok(
        json!({"jobs": jobs.into_iter().rev().map(brief).collect::<Vec<_>>(), "workers": workers, "lonely_shards": lonely}),
    )
}

fn job(leadership: &Leadership, name: &str) -> Result<Value, Status> {
    let (driver, id) = leadership.find(name)?;
    let (receipt, detail) = (driver.receipt(id)?, driver.view(|core, now| core.detail(now, id)));
    let from = receipt.printed_lines.saturating_sub(SHOWN_LINES);
    let (printed, culprit) = (driver.logs.read(id, from).lines, driver.logs.culprit(id));
    Ok(json!({"receipt": receipt, "detail": detail, "printed": printed, "culprit": culprit}))
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase", tag = "action")]
enum Command {
    Cancel,
    Pause,
    Resume,
    Rates { input: Option<u64>, output: Option<u64> },
}

async fn command(leadership: Leadership, job_id: String, body: Bytes) -> Result<Value, Status> {
    let job = Request::new(JobRequest { job_id: job_id.clone() });
    let receipt = match serde_json::from_slice(&body)
        .map_err(|error| Status::invalid_argument(error.to_string()))?
    {
        Command::Cancel => leadership.cancel(job).await,
        Command::Pause => leadership.pause(job).await,
        Command::Resume => leadership.resume(job).await,
        Command::Rates { input, output } => {
            leadership.set_rates(Request::new(RatesRequest { job_id, input, output })).await
        }
    };
    Ok(json!(receipt?.into_inner()))
}
