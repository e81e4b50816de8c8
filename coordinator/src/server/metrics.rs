//! The coordinator's `/metrics`.

use std::{collections::BTreeMap, time::Duration};

use shardmill_proto::{Freshness, receipt::State};
use shardmill_rpc::metrics::Metrics;

use crate::{
    core::{Core, KEPT_RECEIPTS},
    leadership::Leadership,
};

pub fn metrics(leadership: &Leadership) -> Metrics {
    let driver = leadership.driver();
    let mut metrics = Metrics::default();
    metrics.add(
        "leading",
        "Whether this coordinator leads. One that does not has no other metric.",
        driver.is_ok().into(),
    );
    if let Ok(driver) = driver {
        driver.view(|core, now| {
            add_running_jobs(&mut metrics, core, now);
            add_incremental_targets(&mut metrics, core, now);
            add_ended_jobs(&mut metrics, core);
            add_workers(&mut metrics, core, now);
        });
    }
    metrics
}

fn add_running_jobs(metrics: &mut Metrics, core: &Core, now: Duration) {
    let jobs = core.receipts(now, 0);
    let by_state = [State::Queued, State::Running, State::Paused].map(|state| {
        let count = jobs.iter().filter(|job| job.state() == state).count();
        (state.word(), count as u64)
    });
    let waiting = jobs.iter().filter(|job| job.waiting.is_some()).count() as u64;
    let mapped = jobs.iter().map(|job| job.input_documents).sum();

    metrics.add_by("jobs", "state", "Jobs that have not ended.", by_state);
    metrics.add("jobs_waiting", "Jobs that something holds up.", waiting);
    metrics.add("running_input_documents", "Documents mapped by jobs that have not ended.", mapped);
}

/// By the latest refresh of each, whether its job is still running or not.
fn add_incremental_targets(metrics: &mut Metrics, core: &Core, now: Duration) {
    let mut targets: BTreeMap<String, Freshness> = BTreeMap::new();
    for job in core.receipts(now, KEPT_RECEIPTS) {
        let (Some(target), Some(freshness)) = (job.output, job.incremental) else { continue };
        let latest = targets.entry(target).or_default();
        if freshness.current_to > latest.current_to {
            *latest = freshness;
        }
    }
    targets.retain(|_, freshness| freshness.current_to > 0.0);
    let mut add = |name, help, value: &dyn Fn(&Freshness) -> f64| {
        let samples = targets.iter().map(|(target, it)| ([target.clone()], value(it)));
        metrics.add_labelled(name, ["target"], help, samples);
    };
    add(
        "incremental_current_to_seconds",
        "An incremental job's target has every change that was made before this time.",
        &|it| it.current_to,
    );
    add("incremental_lag_seconds", "How long ago that is.", &|it| {
        now.as_secs_f64() - it.current_to
    });
    add("incremental_state_bytes", "The size of the target's state.", &|it| it.state_bytes as f64);
}

fn add_ended_jobs(metrics: &mut Metrics, core: &Core) {
    let totals = core.totals();
    let by_state = [State::Succeeded, State::Failed, State::Cancelled].map(|state| {
        let count = totals.by_state.get(&state.word()).copied();
        (state.word(), count.unwrap_or(0))
    });

    metrics.add_by("jobs_ended_total", "state", "Jobs that have ended.", by_state);
    let by_client = totals
        .by_client
        .iter()
        .map(|((user, application), count)| ([user.clone(), application.clone()], *count as f64));
    metrics.add_labelled(
        "client_jobs_total",
        ["user", "application"],
        "Those of them that name a user or an application.",
        by_client,
    );
    metrics.add(
        "input_documents_total",
        "Documents mapped by jobs that have ended.",
        totals.input_documents,
    );
    metrics.add("published_documents_total", "Results published.", totals.published_documents);
    metrics.add("splits_total", "Splits read by jobs that have ended.", totals.splits);
    metrics.add(
        "local_splits_total",
        "Those of them that were read on their own host.",
        totals.local_splits,
    );
    metrics.add("retries_total", "Tasks repeated by jobs that have ended.", totals.retries);
}

fn add_workers(metrics: &mut Metrics, core: &Core, now: Duration) {
    let workers = core.workers(now);
    let slots = workers.iter().map(|worker| u64::from(worker.registration.slots)).sum();
    let busy_slots = workers.iter().map(|worker| u64::from(worker.busy_slots)).sum();

    metrics.add("workers", "Connected workers.", workers.len() as u64);
    metrics.add("slots", "Their slots.", slots);
    metrics.add("busy_slots", "Slots that run a task.", busy_slots);
    metrics.add(
        "shards_without_worker",
        "Shards that jobs have read, with no worker beside them.",
        core.unserved_shards().len() as u64,
    );
}
