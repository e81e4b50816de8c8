//! The web page's files, and the JSON that it polls. Its controls call the gRPC service's methods.

use axum::{
    Extension, Router,
    body::Bytes,
    extract::{Path, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use serde::Deserialize;
use serde_json::{Value, json};
use shardmill_common::Failure;
use shardmill_proto::{JobRequest, RatesRequest, jobs_server::Jobs};
use shardmill_rpc::http::health;
use tonic::{Code, Request, Status};

use super::{
    callers::refusal, jobs::JobsService, metrics::metrics, worker_status::worker_statuses,
};
use crate::teams::Caller;

const LISTED_JOBS: usize = 200;
const SHOWN_LINES: u64 = 100;

pub fn routes(service: JobsService) -> Router {
    let healthz = async |State(jobs): State<JobsService>| health(jobs.leadership.is_leading());
    Router::new()
        .route("/", get(Html(include_str!("../../web/index.html"))))
        .route("/assets/{name}", get(asset))
        .route("/healthz", get(healthz))
        .route("/metrics", get(metrics_page))
        .route("/api/overview", get(overview))
        .route("/api/jobs/{name}", get(job).post(command))
        .with_state(service)
}

async fn asset(Path(name): Path<String>) -> Response {
    let content = match name.as_str() {
        "style.css" => include_str!("../../web/style.css"),
        "app.js" => include_str!("../../web/app.js"),
        "dom.js" => include_str!("../../web/dom.js"),
        "flows.js" => include_str!("../../web/flows.js"),
        "format.js" => include_str!("../../web/format.js"),
        "graph.js" => include_str!("../../web/graph.js"),
        "job.js" => include_str!("../../web/job.js"),
        "overview.js" => include_str!("../../web/overview.js"),
        "status.js" => include_str!("../../web/status.js"),
        "timeline.js" => include_str!("../../web/timeline.js"),
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let media_type = if name.ends_with(".css") { "text/css" } else { "text/javascript" };
    ([(CONTENT_TYPE, format!("{media_type}; charset=utf-8"))], content).into_response()
}

/// They are about every client's jobs.
async fn metrics_page(
    State(service): State<JobsService>,
    Extension(caller): Extension<Caller>,
) -> Result<Response, ApiError> {
    if caller.owner().is_some() {
        return Err(refusal(
            &caller,
            "metrics",
            &Failure::refused("the metrics are for the administrator"),
        )
        .into());
    }
    Ok(metrics(&service.leadership).into_response())
}

async fn overview(
    State(service): State<JobsService>,
    Extension(caller): Extension<Caller>,
) -> Result<Response, ApiError> {
    let driver = service.leadership.driver()?;
    let mut jobs = service.receipts(&caller)?;
    jobs.reverse();
    let running = jobs.iter().filter(|job| !job.state().has_ended()).count();
    jobs.truncate(running + LISTED_JOBS);
    // These can be long, and only a job's own page shows them.
    for job in &mut jobs {
        job.not_local.clear();
        job.skipped.clear();
        job.counters.clear();
    }
    let workers = driver.view(worker_statuses);
    let unserved = driver.view(|core, _| core.unserved_shards());
    Ok(json_response(&json!({"jobs": jobs, "workers": workers, "lonely_shards": unserved})))
}

async fn job(
    State(service): State<JobsService>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
) -> Result<Response, ApiError> {
    let job = service.find(&caller, &name)?;
    let receipt = job.receipt()?;
    let detail = job.driver.view(|core, now| core.detail(now, job.id));
    let logs = &job.driver.logs;
    let printed = logs.read(job.id, receipt.printed_lines.saturating_sub(SHOWN_LINES)).lines;
    Ok(json_response(&json!({
        "receipt": receipt,
        "detail": detail,
        "printed": printed,
        "culprit": logs.failed_document(job.id),
    })))
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase", tag = "action")]
enum PageCommand {
    Cancel,
    Pause,
    Resume,
    Rates { input: Option<u64>, output: Option<u64> },
}

async fn command(
    State(service): State<JobsService>,
    Extension(caller): Extension<Caller>,
    Path(job_id): Path<String>,
    body: Bytes,
) -> Result<Response, ApiError> {
    let command = serde_json::from_slice(&body)
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    let receipt = match command {
        PageCommand::Cancel => service.cancel(request(caller, JobRequest { job_id })).await?,
        PageCommand::Pause => service.pause(request(caller, JobRequest { job_id })).await?,
        PageCommand::Resume => service.resume(request(caller, JobRequest { job_id })).await?,
        PageCommand::Rates { input, output } => {
            service.set_rates(request(caller, RatesRequest { job_id, input, output })).await?
        }
    };
    Ok(json_response(&json!(receipt.into_inner())))
}

fn request<T>(caller: Caller, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.extensions_mut().insert(caller);
    request
}

fn json_response(value: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

/// A gRPC status, as the page gets it: an HTTP status and a line of text.
struct ApiError(Status);

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let code = match self.0.code() {
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::FailedPrecondition => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        (code, self.0.message().to_owned()).into_response()
    }
}
