//! A worker's `/metrics` and `/healthz`.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use shardmill_common::protocol::Usage;
use shardmill_rpc::{http::health, metrics::Metrics};

use crate::context::WorkerContext;

pub fn routes(worker: Arc<WorkerContext>) -> Router {
    Router::new().route("/healthz", get(healthz)).route("/metrics", get(metrics)).with_state(worker)
}

pub async fn usage(worker: &WorkerContext) -> Usage {
    let scratch = worker.scratch.clone();
    let measure = move || Usage {
        resident_bytes: shardmill_common::memory::resident_bytes().unwrap_or(0),
        disk_bytes: scratch.bytes(),
    };
    tokio::task::spawn_blocking(measure).await.unwrap_or_default()
}

async fn healthz(State(worker): State<Arc<WorkerContext>>) -> impl IntoResponse {
    health(worker.counters.is_connected.load(Relaxed))
}

async fn metrics(State(worker): State<Arc<WorkerContext>>) -> Metrics {
    let usage = usage(&worker).await;
    let counters = &worker.counters;
    let outcomes = [
        ("succeeded".into(), counters.succeeded.load(Relaxed)),
        ("failed".into(), counters.failed.load(Relaxed)),
        ("stopped".into(), counters.stopped.load(Relaxed)),
    ];
    let is_connected = counters.is_connected.load(Relaxed);
    let read = counters.read_bytes.load(Relaxed);
    let fetched = counters.fetched_bytes.load(Relaxed);
    let written = counters.staged_documents.load(Relaxed);

    let mut metrics = Metrics::default();
    metrics.add_by("worker_attempts_total", "outcome", "Attempts that have ended.", outcomes);
    metrics.add("worker_connected", "Whether it has a coordinator.", is_connected.into());
    metrics.add("worker_slots", "Its slots.", worker.budget.slots.into());
    metrics.add("worker_busy_slots", "Slots that run a task.", worker.slots.busy() as u64);
    metrics.add("worker_memory_budget_bytes", "Its --memory.", worker.budget.total_bytes);
    metrics.add("worker_resident_bytes", "The memory that it holds.", usage.resident_bytes);
    metrics.add("worker_disk_bytes", "The size of its shuffle files.", usage.disk_bytes);
    metrics.add("worker_read_bytes_total", "Input read, as BSON.", read);
    metrics.add("worker_fetched_bytes_total", "Map output fetched from other workers.", fetched);
    metrics.add("worker_staged_documents_total", "Results written to MongoDB.", written);
    metrics
}
