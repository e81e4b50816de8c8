//! How a job would be run, as `explain` shows it. Nothing is written, and no job code is run.
//!
//! This module speaks of splits, hosts and workers. The job's connectors and languages add what
//! only they know.

use std::sync::Arc;

use shardmill_common::{
    Result,
    ids::{IdVec, JobId, LocationId},
    job::{Combine, Job},
    plan::{Location, Plan},
    protocol::Registration,
    text,
};
use shardmill_connectors::{JobRun, Publisher};
use shardmill_proto::{Explanation, LocalHost, SplitGroup};

use crate::{core, driver::Driver, registries::Registries};

/// What the stores' logs call the operations of `explain`.
const LABEL: &str = "shardmill explain";
/// More names than this are counted, not listed.
const LISTED_NAMES: usize = 12;
/// Documents a second, a little under what the benchmark's light jobs reach.
const USUAL_SLOT_RATE: u64 = 100_000;

/// The future must run to its end, as a connector's must.
pub async fn explain(driver: Driver, registries: Registries, job: Arc<Job>) -> Result<Explanation> {
    let connectors = &registries.connectors;
    let plan = connectors.plan(&job, LABEL).await?;
    let run = JobRun { stop: driver.retired.clone(), ..JobRun::new(JobId::random()) };
    let mut publisher = Publisher::open(connectors, job.clone(), &plan, &run, &[]).await?;

    let workers = driver.view(|core, _| core.registrations());
    let capable: Vec<_> = workers.iter().filter(|worker| worker.lacks(&job).is_none()).collect();
    let slots = capable.iter().map(|worker| u64::from(worker.slots)).sum();
    let groups = split_groups(&plan, &capable);
    let notes = connectors.explain(&job, &plan, read_seconds(&job, &plan, slots))?;

    let mut warnings = plan.warnings.clone();
    if slots == 0 {
        warnings.push(why_no_worker_can_run(&job, &workers));
    }
    warnings.extend(groups.iter().filter_map(lack_of_local_worker));
    warnings.extend(notes.cautions);
    warnings.extend(publisher.take_warnings());

    let mut shortcuts = code_shortcuts(&job, &plan, &registries)?;
    if let Some(scans) = describe_scans(&job, &plan, &workers) {
        shortcuts.push(scans);
    }
    shortcuts.extend(notes.shortcuts);

    Ok(Explanation {
        input: job.describe_inputs(),
        output: publisher.describe(),
        stages: core::outline(&job),
        estimated_bytes: groups.iter().map(|group| group.estimated_bytes).sum(),
        estimated_documents: plan.documents,
        splits: plan.splits.len() as u64,
        method: plan.method,
        groups,
        shortcuts,
        suggestions: notes.suggestions,
        warnings,
    })
}

/// A group for each location.
fn split_groups(plan: &Plan, workers: &[&Registration]) -> Vec<SplitGroup> {
    let mut groups = IdVec::<LocationId, SplitGroup>::new();
    for location in &plan.locations {
        groups.push(SplitGroup {
            shard: location.name.clone(),
            hosts: local_hosts(location, workers),
            not_local: location.obstacle.clone(),
            ..SplitGroup::default()
        });
    }
    for split in &plan.splits {
        let group = &mut groups[split.location];
        group.splits += 1;
        group.estimated_bytes += split.bytes;
    }
    groups.into()
}

fn local_hosts(location: &Location, workers: &[&Registration]) -> Vec<LocalHost> {
    let mut hosts = Vec::new();
    for host in &location.hosts {
        hosts.push(LocalHost {
            host: host.name.clone(),
            mongos: location.routes.usual_for(host).gateway().map(str::to_owned),
            workers: workers.iter().filter(|worker| worker.host.is(host)).count() as u32,
        });
    }
    hosts
}

/// About how long reading will take, at the least.
fn read_seconds(job: &Job, plan: &Plan, slots: u64) -> u64 {
    let unlimited = slots.max(1) * USUAL_SLOT_RATE;
    let rate = match job.options.rates.input {
        0 => unlimited,
        limit => limit.min(unlimited),
    };
    plan.documents / rate
}

fn why_no_worker_can_run(job: &Job, workers: &[Registration]) -> String {
    match workers.iter().find_map(|worker| worker.lacks(job)) {
        Some(lacking) => format!("no worker has {lacking}"),
        None => "no worker is connected".into(),
    }
}

fn lack_of_local_worker(group: &SplitGroup) -> Option<String> {
    if group.hosts.iter().any(|host| host.workers > 0) {
        return None;
    }
    let shard = group.shard.as_ref()?;
    let host = &group.hosts.first()?.host;
    Some(format!(
        "{shard} has no local worker, so it will be read over the network; start one on {host}"
    ))
}

/// What the job's language can tell from its code.
fn code_shortcuts(job: &Job, plan: &Plan, registries: &Registries) -> Result<Vec<String>> {
    let Some(stage) = job.stages.first().filter(|_| !job.is_pipeline()) else {
        return Ok(compilation_of_stages(job, plan, registries));
    };
    // The one operator of such a job both maps and reduces.
    let operator = &stage.reduce;
    let analysis = registries.languages.analyze(operator, &plan.context);

    let mut shortcuts = analysis.compilation;
    if let Some(fields) = analysis.fields
        && can_narrow_an_input(job, registries)?
    {
        shortcuts.push(match fields.len() {
            ..=LISTED_NAMES => format!("reads only {}", fields.join(", ")),
            count => format!("reads only the {count} fields that map names"),
        });
    }
    let adds = analysis.fold.is_some_and(|fold| fold.is_sum());
    if adds && operator.combine != Combine::Never && stage.reducers != Some(0) {
        shortcuts.push("adds numbers as they are emitted, since reduce is a sum".into());
    }
    Ok(shortcuts)
}

fn compilation_of_stages(job: &Job, plan: &Plan, registries: &Registries) -> Vec<String> {
    let mut lines = Vec::new();
    for stage in &job.stages {
        for operator in stage.operators() {
            for said in registries.languages.analyze(operator, &plan.context).compilation {
                let line = format!("stage {} {said}", stage.name);
                if !lines.contains(&line) {
                    lines.push(line);
                }
            }
        }
    }
    lines
}

fn can_narrow_an_input(job: &Job, registries: &Registries) -> Result<bool> {
    for input in &job.inputs {
        if registries.connectors.source(input, LABEL)?.can_narrow_fields() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// `None` if these workers would read every location by its splits.
fn describe_scans(job: &Job, plan: &Plan, workers: &[Registration]) -> Option<String> {
    let scanned = core::likely_scans(job, plan, workers);
    if scanned.is_empty() {
        return None;
    }
    let scans = scanned.iter().map(|&location| plan.locations[location].scans.len() as u64).sum();
    let what = if scanned.len() == plan.locations.len() {
        "the input".into()
    } else {
        format!("{} of the input's {} locations", scanned.len(), plan.locations.len())
    };
    let is_certain = job.stages.iter().all(|stage| stage.reduce.has_reduce().is_some());
    let condition = if is_certain { "" } else { ", if the job reduces" };
    Some(format!(
        "reads {what} in stored order, by {}{condition}",
        text::count(scans, "collection scan")
    ))
}
