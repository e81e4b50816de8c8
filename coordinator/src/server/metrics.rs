//! The coordinator's `/metrics`.

use std::time::Duration;

use axum::extract::State;
use shardmill_common::rpc::http::Metrics;
use shardmill_proto::{WorkerStatus, receipt};

use crate::{core::Core, leadership::Leadership};

pub async fn metrics(State(leadership): State<Leadership>) -> Metrics {
    let (mut metrics, driver) = (Metrics::default(), leadership.driver());
    metrics.add(
        "leading",
        "Whether this coordinator leads. One that does not has no other metric.",
        driver.is_ok().into(),
    );
    driver
        .into_iter()
        .for_each(|driver| driver.view(|core, now| describe(core, now, &mut metrics)));
    metrics
}

fn describe(core: &Core, now: Duration, metrics: &mut Metrics) {
    use receipt::State::*;
    let (running, workers, totals) = (core.receipts(now, 0), core.workers(now), &core.totals);
    let in_state = |state: receipt::State| {
        (state.word(), running.iter().filter(|job| job.state() == state).count() as u64)
    };
    metrics.add_by(
        "jobs",
        "state",
        "Jobs that have not ended.",
        [Queued, Running, Paused].map(in_state),
    );
    let ended = |state: receipt::State| {
        (state.word(), totals.by_state.get(&state.word()).copied().unwrap_or(0))
    };
    metrics.add_by(
        "jobs_ended_total",
        "state",
        "Jobs that have ended.",
        [Succeeded, Failed, Cancelled].map(ended),
    );
    let over_workers =
        |count: fn(&WorkerStatus) -> u32| workers.iter().map(count).map(u64::from).sum();
    for (name, help, value) in [
        (
            "jobs_waiting",
            "Jobs that something holds up.",
            running.iter().filter(|job| job.waiting.is_some()).count() as u64,
        ),
        (
            "running_input_documents",
            "Documents mapped by jobs that have not ended.",
            running.iter().map(|it| it.input_documents).sum(),
        ),
        (
            "input_documents_total",
            "Documents mapped by jobs that have ended.",
            totals.input_documents,
        ),
        ("published_documents_total", "Results published.", totals.published_documents),
        ("splits_total", "Splits read by jobs that have ended.", totals.splits),
        (
            "local_splits_total",
            "Those of them that were read on their own host.",
            totals.local_splits,
        ),
        ("retries_total", "Tasks repeated by jobs that have ended.", totals.retries),
        ("workers", "Connected workers.", workers.len() as u64),
        ("slots", "Their slots.", over_workers(|worker| worker.slots)),
        ("busy_slots", "Slots that run a task.", over_workers(|worker| worker.busy_slots)),
        (
            "shards_without_worker",
            "Shards that jobs have read, with no worker beside them.",
            core.lonely_shards().len() as u64,
        ),
    ] {
        metrics.add(name, help, value);
    }
}
