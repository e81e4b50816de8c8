//! Runs the core among workers that fail, vanish, drain, are cut off, answer late and repeat
//! themselves. Its jobs are paused, cancelled and robbed of their leases, their steps fail, and the
//! core crashes, all in a seeded order.
//!
//! A task's output is its own version and all those that it read, and half the seeds give every
//! rerun a new version. So a result is right only if it holds exactly one version of every task,
//! and those versions have read each document once.
//!
//! `SHARDMILL_SEEDS` is the number of seeds for each test, and `SHARDMILL_SEED` replays one.

mod job;
mod world;

use std::{collections::BTreeSet, sync::Arc};

use shardmill_common::{ids::JobId, job::Job, plan::Plan};
use shardmill_proto::{
    Receipt,
    receipt::{Published, State},
};

use self::{
    job::{Publication, SimulatedJob},
    world::World,
};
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

/// Two stages that are joined twice: by a shuffle, and by a broadcast.
const JOINS: &str = "
    mongo.input.uri=in
    stage.first.mapper=usual stage.first.reducer=usual
    stage.again.from=first stage.again.mapper=usual stage.again.reducer=usual
    stage.full.join=full stage.full.sides=l,r stage.full.output=a
    stage.full.side.l.from=first stage.full.side.l.mapper=usual
    stage.full.side.r.from=again stage.full.side.r.mapper=usual
    stage.inner.join=inner stage.inner.sides=l,r stage.inner.output=b
    stage.inner.side.l.from=first stage.inner.side.l.mapper=usual
    stage.inner.side.r.from=again stage.inner.side.r.mapper=usual
    stage.inner.side.r.broadcast=true";

#[derive(Clone, Copy, Debug, PartialEq)]
enum JobKind {
    Plain,
    Scanned,
    ReducedIntoTarget,
    Pipeline,
    Joins,
    ByTask,
}

impl JobKind {
    fn job(self) -> Arc<Job> {
        let limits = format!(
            "mapreduce.job.reduces={REDUCERS} mapreduce.map.maxattempts=20 \
             mapreduce.reduce.maxattempts=20"
        );
        match self {
            Self::Plain | Self::Scanned => job(&limits),
            Self::ReducedIntoTarget => job(&format!("mongo.output.mode=reduce {limits}")),
            Self::ByTask => {
                job(&format!("{limits} shardmill.output.commit=task mapreduce.job.reduces=0"))
            }
            Self::Pipeline => parse_job(&format!("{PIPELINE} {limits}")),
            Self::Joins => parse_job(&format!("{JOINS} {limits}")),
        }
    }

    fn plan(self) -> Plan {
        if self == Self::Scanned { with_scans(plan(&LOCATIONS), 2) } else { plan(&LOCATIONS) }
    }

    fn outputs(self) -> usize {
        match self {
            Self::Pipeline => 3,
            Self::Joins => 2,
            _ => 1,
        }
    }

    /// The tasks that read other tasks' outputs.
    fn later_tasks(self) -> usize {
        match self {
            Self::Pipeline => 7 * REDUCERS,
            Self::Joins => 8 * REDUCERS,
            _ => REDUCERS,
        }
    }
}

/// Runs the jobs side by side, and returns how many succeeded.
fn simulate(kinds: &[JobKind], seed: u64, breaks_fencing: bool) -> Result<usize, String> {
    let mut world = World::new(seed, breaks_fencing);
    let jobs = || (1..).map(JobId).zip(kinds.iter().copied());
    for (id, kind) in jobs() {
        world.submit(id, kind.job(), kind.plan());
    }

    // Faults begin at different times, so that they fall in every phase.
    let length = kinds.iter().map(|kind| kind.later_tasks() / REDUCERS + 1).sum::<usize>() / 2;
    let first_fault = world.random.usize(..FAULTY_STEPS * length);
    for step in 0..CALM_STEPS * length {
        world.act((first_fault..first_fault + FAULTY_STEPS).contains(&step));
        if world.core.running().is_empty() {
            break;
        }
    }

    for (id, kind) in jobs() {
        judge(kind, &world.jobs[&id], &world.receipt(id))?;
    }
    if world.core.workers(world.now).iter().any(|worker| worker.busy_slots > 0) {
        return Err("a slot was never freed".into());
    }
    Ok(jobs().filter(|&(id, _)| world.receipt(id).state() == State::Succeeded).count())
}

fn judge(kind: JobKind, job: &SimulatedJob, receipt: &Receipt) -> Result<(), String> {
    if kind == JobKind::ByTask {
        return judge_by_task(job, receipt);
    }
    for publication in &job.published {
        if !is_exact(kind, publication) {
            return Err(format!("a wrong result: {:?}", publication.results));
        }
    }
    let is_true = match (receipt.state(), job.published.len()) {
        (State::Succeeded, 1) => {
            receipt.input_documents == DOCUMENTS as u64
                && receipt.output_documents == (kind.outputs() * REDUCERS) as u64
        }
        (State::Cancelled, 0) => job.was_cancelled,
        (State::Failed, 0) => job.has_cause_to_fail,
        (State::Failed, 1) => job.has_cause_to_fail && receipt.published() == Published::Partial,
        _ => false,
    };
    if !is_true {
        return Err(format!("a wrong receipt for {} results: {receipt:?}", job.published.len()));
    }
    Ok(())
}

fn judge_by_task(job: &SimulatedJob, receipt: &Receipt) -> Result<(), String> {
    let applied: BTreeSet<_> = job.applied.iter().collect();
    let is_whole = applied.len() == DOCUMENTS;
    if applied.len() < job.applied.len() || (!job.published.is_empty() && !is_whole) {
        return Err(format!("a wrong result: {:?}", job.applied));
    }
    let admits_writes = applied.is_empty() || receipt.published() == Published::Partial;
    let is_true = match receipt.state() {
        State::Succeeded => is_whole && receipt.input_documents == DOCUMENTS as u64,
        State::Cancelled => job.was_cancelled && admits_writes,
        State::Failed => job.has_cause_to_fail && admits_writes,
        _ => false,
    };
    is_true
        .then_some(())
        .ok_or_else(|| format!("a wrong receipt for {:?}: {receipt:?}", job.applied))
}

fn is_exact(kind: JobKind, Publication { results, target, .. }: &Publication) -> bool {
    let versions: BTreeSet<_> = results.values().flatten().collect();
    let tasks: BTreeSet<_> = versions.iter().map(|version| version.task).collect();
    let later_tasks = versions.iter().filter(|version| version.documents.is_empty()).count();
    let mut documents: Vec<_> = versions.iter().flat_map(|it| it.documents.clone()).collect();
    documents.sort();
    let targets_read: Vec<_> = versions.iter().filter_map(|version| version.target).collect();
    let readers = if kind == JobKind::ReducedIntoTarget { REDUCERS } else { 0 };

    results.len() == kind.outputs() * REDUCERS
        && versions.len() == tasks.len()
        && later_tasks == kind.later_tasks()
        && documents.into_iter().eq(0..DOCUMENTS)
        && targets_read == vec![*target; readers]
}

fn assert_always_exact(kinds: &[JobKind]) {
    let variable = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..variable("SHARDMILL_SEEDS").unwrap_or(SEEDS);
    let seeds = variable("SHARDMILL_SEED").map_or(all, |seed| seed..seed + 1);
    let jobs = seeds.clone().count() * kinds.len();
    let mut successes = 0;
    for seed in seeds {
        match simulate(kinds, seed, false) {
            Ok(count) => successes += count,
            Err(fault) => panic!("seed {seed}: {fault}"),
        }
    }
    println!("{successes} of {jobs} jobs succeeded, and the others ended for a cause");
    assert!(successes >= jobs / 2, "too few jobs were left to publish anything");
}

#[test]
fn a_job_counts_each_document_once() {
    assert_always_exact(&[JobKind::Plain]);
}

#[test]
fn a_job_whose_scans_may_be_inexact_counts_each_document_once() {
    assert_always_exact(&[JobKind::Scanned]);
}

#[test]
fn a_job_in_mode_reduce_publishes_over_the_target_that_it_read() {
    assert_always_exact(&[JobKind::ReducedIntoTarget]);
}

#[test]
fn a_pipeline_counts_each_document_once() {
    assert_always_exact(&[JobKind::Pipeline]);
}

#[test]
fn joins_count_each_document_once() {
    assert_always_exact(&[JobKind::Joins]);
}

#[test]
fn a_job_that_commits_by_task_applies_each_document_once() {
    assert_always_exact(&[JobKind::ByTask]);
}

#[test]
fn jobs_that_share_workers_count_each_document_once() {
    assert_always_exact(&[
        JobKind::Plain,
        JobKind::Scanned,
        JobKind::ReducedIntoTarget,
        JobKind::ByTask,
    ]);
}

#[test]
fn without_fencing_the_simulation_finds_a_wrong_result() {
    for kind in [JobKind::Plain, JobKind::ByTask] {
        let is_wrong = |seed| {
            simulate(&[kind], seed, true).is_err_and(|fault| fault.starts_with("a wrong result"))
        };
        assert!((0..SEEDS).any(is_wrong), "{kind:?}");
    }
}
