//! A worker's `/metrics` and `/healthz`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use axum::{Router, extract::State, routing::get};
use shardmill_common::{
    protocol::Usage,
    rpc::http::{Metrics, health},
};

use crate::task::Workshop;

#[derive(Default)]
pub struct Tally {
    pub is_connected: AtomicBool,
    pub succeeded: AtomicU64,
    pub failed: AtomicU64,
    pub stopped: AtomicU64,
    pub read_bytes: AtomicU64,
    pub fetched_bytes: AtomicU64,
    pub staged_documents: AtomicU64,
}

pub async fn usage(workshop: &Workshop) -> Usage {
    let scratch = workshop.scratch.clone();
    let measure = move || Usage {
        resident_bytes: memory_bytes("self", "VmRSS").unwrap_or(0),
        disk_bytes: scratch.bytes(),
    };
    tokio::task::spawn_blocking(measure).await.unwrap_or_default()
}

/// One of the sizes that Linux gives in a process's status.
pub fn memory_bytes(process: &str, name: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(1024 * status.split_once(name)?.1.split_whitespace().nth(1)?.parse::<u64>().ok()?)
}

pub fn routes(workshop: Arc<Workshop>) -> Router {
    let ready = async |State(workshop): State<Arc<Workshop>>| {
        health(workshop.tally.is_connected.load(Relaxed))
    };
    Router::new().route("/healthz", get(ready)).route("/metrics", get(metrics)).with_state(workshop)
}

async fn metrics(State(workshop): State<Arc<Workshop>>) -> Metrics {
    let (Workshop { tally, budget, slots, .. }, usage) = (&*workshop, usage(&workshop).await);
    let mut metrics = Metrics::default();
    let endings =
        [("succeeded", &tally.succeeded), ("failed", &tally.failed), ("stopped", &tally.stopped)];
    let endings = endings.map(|(word, count)| (word.into(), count.load(Relaxed)));
    metrics.add_by("worker_attempts_total", "outcome", "Attempts that have ended.", endings);
    for (name, help, value) in [
        (
            "worker_connected",
            "Whether it has a coordinator.",
            tally.is_connected.load(Relaxed).into(),
        ),
        ("worker_slots", "Its slots.", budget.slots.into()),
        (
            "worker_busy_slots",
            "Slots that run a task.",
            u64::from(budget.slots) - slots.available_permits() as u64,
        ),
        ("worker_memory_budget_bytes", "Its --memory.", budget.total_bytes),
        ("worker_resident_bytes", "The memory that it holds.", usage.resident_bytes),
        ("worker_disk_bytes", "The size of its shuffle files.", usage.disk_bytes),
        ("worker_read_bytes_total", "Input read, as BSON.", tally.read_bytes.load(Relaxed)),
        (
            "worker_fetched_bytes_total",
            "Map output fetched from other workers.",
            tally.fetched_bytes.load(Relaxed),
        ),
        (
            "worker_staged_documents_total",
            "Results written to MongoDB.",
            tally.staged_documents.load(Relaxed),
        ),
    ] {
        metrics.add(name, help, value);
    }
    metrics
}
