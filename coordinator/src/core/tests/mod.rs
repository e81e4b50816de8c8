//! Drives the core as its workers and steps would.

mod brakes;
mod faults;
mod scenarios;
mod simulation;
mod story;

use std::sync::Arc;

use shardmill_common::{
    Result,
    host::Host,
    ids::AttemptId,
    job::Job,
    plan::{Location, Place, Plan, Route, Router, Source, Split, Staging},
    protocol::{Assignment, Counts, Depot, KeptMap, Outcome, Summary, Work},
    settings::Settings,
};

use super::*;

const JOB: JobId = JobId(1);

/// A native job that reduces into a collection.
fn job(settings: &[(&str, &str)]) -> Arc<Job> {
    let mut all = Settings::default();
    let usual = [
        ("mongo.input.uri", "mongodb://seed/db.in"),
        ("mongo.output.uri", "mongodb://seed/db.out"),
        ("mongo.job.mapper", "map"),
        ("mongo.job.reducer", "reduce"),
    ];
    usual.iter().chain(settings).for_each(|(name, value)| all.set(name, *value).unwrap());
    Arc::new(Job::parse(&all).unwrap())
}

fn through(host: &str) -> Route {
    Route::Router { address: format!("{host}:27017"), pin: None }
}

/// A shard and a mongos on each host, with that many splits. Each split is large enough to be a task.
fn plan(shards: &[(&str, usize)]) -> Plan {
    let location = |&(host, _): &(&str, usize)| Location {
        input: 0,
        shard: Some(format!("shard-{host}")),
        places: vec![Place { host: Host::named(host), route: through(host) }],
        obstacle: None,
        remote: through(host),
    };
    let split =
        |location| Split { location, bytes: 1 << 30, parts: Vec::new(), chunks: Vec::new() };
    Plan {
        sweeps: Vec::new(),
        sources: vec![Source::Files],
        inherited: Default::default(),
        splits: shards
            .iter()
            .enumerate()
            .flat_map(|(location, &(_, count))| vec![split(location); count])
            .collect(),
        locations: shards.iter().map(location).collect(),
        routers: shards
            .iter()
            .map(|(host, _)| Router { host: Host::named(host), address: format!("{host}:27017") })
            .collect(),
        documents: 0,
        method: String::new(),
        warnings: Vec::new(),
    }
}

fn registration(host: &str, slots: u32) -> Registration {
    Registration {
        host: Host::named(host),
        address: format!("{host}:7071"),
        serves_tls: false,
        is_draining: false,
        slots,
        memory_bytes: 0,
        mappers: vec!["map".into()],
        reducers: vec!["reduce".into()],
        reaches_files: false,
        runs_programs: false,
        python: None,
        labels: Vec::new(),
    }
}

fn staging(generation: u8) -> Depot {
    let uuid = bson::Binary::from_uuid(bson::Uuid::from_bytes([generation; 16]));
    Depot::Collection(Staging { collection: "staging".into(), uuid })
}

/// What a worker reports when `work` goes well: a map reads ten documents, and a reduce gives one.
fn success(work: &Work, checksum: i64) -> Result<Outcome> {
    let wrote = |counts| Outcome::Wrote(Summary { counts, checksum, ..Summary::default() });
    Ok(match work {
        Work::Inspect => Outcome::Inspected { has_reduce: true },
        Work::Map { .. } => wrote(Counts { input: 10, emitted: 20, output: 0 }),
        Work::Relay { .. } | Work::Reduce { .. } => {
            wrote(Counts { input: 0, emitted: 0, output: 1 })
        }
        Work::Stage { .. } => Outcome::Staged,
    })
}

/// What a store holds of a job that has just been submitted.
fn accepted(job: Arc<Job>) -> Saved {
    Saved {
        job,
        submitted: Duration::ZERO,
        layout: None,
        uncombined: Vec::new(),
        was_publishing: false,
        brakes: None,
    }
}

fn record(saved: &mut Saved, decision: &Decision) {
    match decision {
        Decision::LayOut(layout) => saved.layout = Some(layout.clone()),
        Decision::Uncombine(node) => saved.uncombined.push(*node),
        Decision::Publish => saved.was_publishing = true,
        Decision::Brakes(brakes) => saved.brakes = Some(*brakes),
        Decision::End(_) => {}
    }
}

/// What a worker offers of an assignment when it registers again.
fn kept(assignment: &Assignment, summary: Option<Summary>) -> Option<KeptMap> {
    let Work::Map { terms, .. } = &assignment.work else { return None };
    Some(KeptMap { attempt: assignment.attempt, terms: terms.clone(), summary })
}
