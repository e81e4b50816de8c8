//! Turns settings into a job in the core, unless they repeat a job that is there already.

use std::sync::Arc;

use shardmill_common::{
    Failure, Result,
    ids::JobId,
    job::{Deployments, Job},
    settings::Settings,
};
use shardmill_proto::{SubmitResponse, receipt::State};
use tracing::info;

use crate::{core::Event, driver::Driver};

/// Starts `job`, which was parsed from `settings`.
///
/// The future must run to its end, or the store might keep a job that the core does not have.
pub async fn submit(driver: Driver, job: Job, settings: Settings) -> Result<SubmitResponse> {
    let durable = driver.store.is_some();
    let _submitting = driver.submitting.lock().await;
    let options = job.options.clone();
    let owner = options.owner.as_deref();
    if let Some(name) = &job.options.name
        && let Some(earlier) =
            driver.view(|core, _| core.find_on(name, owner, &Deployments::of(&job)))
        && makes_a_repeat_needless(&driver, earlier.id)
    {
        job.check_repeats(&earlier.fingerprint)?;
        let job_id = handle(&driver, name, owner, earlier.id);
        return Ok(SubmitResponse { job_id, durable, is_repeat: true });
    }
    driver.view(|core, _| core.check_room())?;

    let id = JobId::random();
    if let Some(store) = &driver.store
        && let Err(failure) = store.accept(id, &job, settings).await
    {
        // The store may have the job all the same, and only a new term would find it.
        driver.retire();
        return Err(failure);
    }
    info!(job = %id, name = job.options.name, input = job.describe_inputs(), "job submitted");
    let label = job.label(id);
    driver.dispatch(Event::Submitted(id, Arc::new(job)));
    Ok(SubmitResponse { job_id: handle(&driver, &label, owner, id), durable, is_repeat: false })
}

/// The job's label, unless that stands for a job on another deployment.
fn handle(driver: &Driver, label: &str, owner: Option<&str>, id: JobId) -> String {
    let is_taken =
        driver.view(|core, _| core.find(label, owner)).is_some_and(|known| known.id != id);
    if is_taken { id.to_string() } else { label.into() }
}

/// For a coordinator that no other worker can join, where such a job would wait for ever.
pub fn refuse_if_a_worker_cannot_run(driver: &Driver, job: &Job) -> Result<()> {
    let workers = driver.view(|core, _| core.registrations());
    match workers.iter().find_map(|worker| worker.lacks(job)) {
        Some(lacking) => Err(Failure::settings(format!("this binary lacks {lacking}"))
            .advise("check the name, or submit to a coordinator whose workers have it")),
        None => Ok(()),
    }
}

/// Whether `job` is still running, or has succeeded and its results can still be had.
fn makes_a_repeat_needless(driver: &Driver, job: JobId) -> bool {
    let Some(receipt) = driver.receipt(job) else { return false };
    match receipt.state() {
        // The input may have changed since.
        State::Succeeded if receipt.incremental.is_some() => false,
        State::Succeeded => !receipt.has_results || driver.results.published(job).is_some(),
        state => !state.has_ended(),
    }
}
