//! Runs the core among workers that fail, vanish, are cut off, answer late and repeat themselves,
//! and crashes it, in a seeded order.
//!
//! A task's output is its own version and all those that it read, and half the seeds give every
//! rerun a new version. So a result is right only if it holds exactly one version of every task,
//! and those versions have read each document once.

mod world;

use std::collections::BTreeSet;

use shardmill_common::plan::Plan;
use shardmill_proto::receipt::State;

use self::world::{PublishedVersions, World};
use super::fixture::{DOCUMENTS_PER_SPLIT, job, parse_job, plan, with_scans};

const SEEDS: u64 = 1000;
const LOCATIONS: [(&str, usize); 2] = [("a", 3), ("b", 2)];
const DOCUMENTS: usize = 5 * DOCUMENTS_PER_SPLIT;
const REDUCERS: usize = 3;
const FAULTY_STEPS: usize = 250;
const CALM_STEPS: usize = 5000;

/// A stage that is shuffled again, one that looks it up, and a sort, each with an output.
const PIPELINE: &str = "
    mongo.input.uri=in
    stage.first.mapper=usual stage.first.reducer=usual
    stage.again.from=first stage.again.mapper=usual stage.again.reducer=usual stage.again.output=a
    stage.looks.from=first stage.looks.lookup=first stage.looks.mapper=usual stage.looks.output=b
    stage.sorts.from=first stage.sorts.sort={n:1} stage.sorts.output=c";

#[derive(Clone, Copy, Debug, PartialEq)]
enum JobKind {
    Plain,
    Scanned,
    Pipeline,
}

impl JobKind {
    fn outputs(self) -> usize {
        if self == Self::Pipeline { 3 } else { 1 }
    }

    /// The tasks that read other tasks' outputs.
    fn later_tasks(self) -> usize {
        if self == Self::Pipeline { 7 * REDUCERS } else { REDUCERS }
    }

    fn plan(self) -> Plan {
        if self == Self::Scanned { with_scans(plan(&LOCATIONS), 2) } else { plan(&LOCATIONS) }
    }
}

fn simulate(kind: JobKind, seed: u64, breaks_fencing: bool) -> Result<(), String> {
    let limits = format!(
        "mapreduce.job.reduces={REDUCERS} mapreduce.map.maxattempts=20 \
         mapreduce.reduce.maxattempts=20"
    );
    let job = match kind {
        JobKind::Plain | JobKind::Scanned => job(&limits),
        JobKind::Pipeline => parse_job(&format!("{PIPELINE} {limits}")),
    };
    let mut world = World::new(seed, job, kind.plan(), breaks_fencing);

    // Faults begin at different times, so that they fall in every phase.
    let first_fault = world.random.usize(..FAULTY_STEPS * kind.outputs());
    for step in 0..CALM_STEPS * kind.outputs() {
        world.act((first_fault..first_fault + FAULTY_STEPS).contains(&step));
        if world.core.running().is_empty() {
            break;
        }
    }
    judge(kind, &world)
}

fn judge(kind: JobKind, world: &World) -> Result<(), String> {
    let receipt = world.receipt();
    let [PublishedVersions { results, .. }] = &world.published[..] else {
        return Err(format!("published {} times: {receipt:?}", world.published.len()));
    };
    let versions: BTreeSet<_> = results.values().flatten().collect();
    let tasks: BTreeSet<_> = versions.iter().map(|version| version.task).collect();
    let later_tasks = versions.iter().filter(|version| version.documents.is_empty()).count();
    let mut documents: Vec<_> = versions.iter().flat_map(|it| it.documents.clone()).collect();
    documents.sort();

    let parts = kind.outputs() * REDUCERS;
    if results.len() != parts
        || versions.len() != tasks.len()
        || later_tasks != kind.later_tasks()
        || !documents.into_iter().eq(0..DOCUMENTS)
    {
        return Err(format!("a wrong result: {results:?}"));
    }
    if receipt.state() != State::Succeeded
        || receipt.input_documents != DOCUMENTS as u64
        || receipt.output_documents != parts as u64
    {
        return Err(format!("a wrong receipt: {receipt:?}"));
    }
    if world.core.workers(world.now).iter().any(|worker| worker.busy_slots > 0) {
        return Err("a slot was never freed".into());
    }
    Ok(())
}

/// `SHARDMILL_SEED=n` replays one seed.
fn assert_always_exact(kind: JobKind) {
    let one = std::env::var("SHARDMILL_SEED").map(|seed| seed.parse().unwrap());
    for seed in one.map_or(0..SEEDS, |seed| seed..seed + 1) {
        assert_eq!(simulate(kind, seed, false), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_job_counts_each_document_once() {
    assert_always_exact(JobKind::Plain);
}

#[test]
fn a_job_whose_scans_may_be_inexact_counts_each_document_once() {
    assert_always_exact(JobKind::Scanned);
}

#[test]
fn a_pipeline_counts_each_document_once() {
    assert_always_exact(JobKind::Pipeline);
}

#[test]
fn without_fencing_the_simulation_finds_a_wrong_result() {
    let is_wrong = |seed| {
        simulate(JobKind::Plain, seed, true).is_err_and(|fault| fault.starts_with("a wrong result"))
    };
    assert!((0..SEEDS).any(is_wrong));
}
