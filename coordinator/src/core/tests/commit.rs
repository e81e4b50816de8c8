//! The commit protocol by itself, with one final stage of two parts.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use shardmill_common::{
    Failure, FailureKind,
    ids::{AttemptId, StageId, TaskId, TaskSetId, WorkerId},
};

use super::fixture::{JOB, job, staging};
use crate::core::{
    StepOutcome,
    attempt::{Activity, Attempt, HeldResult},
    commit::{Commit, CommitAction, CommitPhase, CommitStart, Ending},
};

const PARTS: [TaskId; 2] =
    [TaskId { set: TaskSetId(1), index: 0 }, TaskId { set: TaskSetId(1), index: 1 }];

/// The file of each part is on a worker of its own.
fn file(part: usize, checksum: i64) -> HeldResult {
    let attempt = AttemptId { job: JOB, task: PARTS[part], epoch: 0, number: 1 };
    HeldResult { attempt, worker: WorkerId(part as u64), checksum, documents: 5 }
}

/// What the machine asks for next, without what it only reports.
fn requests(commit: &mut Commit) -> Vec<String> {
    commit.advance(true);
    let mut requests = Vec::new();
    while let Some(action) = commit.next_action() {
        match action {
            CommitAction::Ask(step) => requests.push(format!("{step:?}")),
            CommitAction::StorePublish => requests.push("store".into()),
            CommitAction::End(_) => requests.push("end".into()),
            CommitAction::Recompute(task) => requests.push(format!("recompute {}", task.index)),
            CommitAction::RecomputeStages(stages) if !stages.is_empty() => {
                requests.push("recompute the stage".into());
            }
            _ => {}
        }
    }
    commit.assert_consistent();
    requests
}

fn answer(commit: &mut Commit, outcome: StepOutcome) -> Vec<String> {
    commit.step_ended(outcome);
    requests(commit)
}

/// Carries out every write that is due, and returns how many there were.
fn write_all(commit: &mut Commit) -> usize {
    let mut writes = 0;
    while let Some(pending) = commit.next_write() {
        let id = AttemptId { number: 2, ..pending.file.attempt };
        let attempt = Attempt::new(id, pending.file.worker, Activity::Write, Duration::ZERO);
        commit.write_started(Box::new(attempt));
        commit.write_ended(id, true);
        writes += 1;
    }
    writes
}

fn planned(settings: &str) -> Commit {
    let mut commit = Commit::new(&job(settings), CommitStart::Submitted);
    commit.step_ended(StepOutcome::Planned(Arc::default()));
    commit.expect_parts(&BTreeMap::from([(StageId(0), PARTS.to_vec())]));
    commit
}

fn verifying() -> Commit {
    let mut commit = planned("");
    assert_eq!(requests(&mut commit), ["Plan", "Prepare"]);
    commit.file_ready(file(0, 0));
    commit.file_ready(file(1, 0));
    assert_eq!(write_all(&mut commit), 0, "there is no staging yet");
    commit.step_ended(StepOutcome::Prepared(vec![staging(0)]));
    assert_eq!(write_all(&mut commit), 2);
    assert_eq!(requests(&mut commit), ["Lease"]);
    assert_eq!(answer(&mut commit, StepOutcome::Leased), ["Verify"]);
    commit
}

fn displaced() -> StepOutcome {
    StepOutcome::Failed(Failure::new(FailureKind::Displaced, "staging is gone"))
}

#[test]
fn publishing_waits_for_the_stored_decision_and_cannot_be_cancelled() {
    let mut commit = verifying();
    assert_eq!(answer(&mut commit, StepOutcome::Verified), ["store"]);
    commit.cancel();
    assert!(requests(&mut commit).is_empty());
    commit.publish_was_stored();
    assert_eq!(requests(&mut commit), ["Publish"]);
    assert_eq!(commit.written_outputs()[0].documents, 10);
}

#[test]
fn a_cancelled_job_ignores_its_verification() {
    let mut commit = verifying();
    commit.cancel();
    assert_eq!(answer(&mut commit, StepOutcome::Verified), ["end"]);
    assert!(matches!(commit.phase(), CommitPhase::Closing(Ending::Cancelled)));
}

#[test]
fn a_part_that_changes_has_every_part_written_to_new_staging() {
    let mut commit = verifying();
    commit.file_withdrawn(PARTS[0]);
    commit.file_ready(file(0, 7));
    assert_eq!(answer(&mut commit, StepOutcome::Verified), ["Prepare"]);
    commit.step_ended(StepOutcome::Prepared(vec![staging(1)]));
    assert_eq!(write_all(&mut commit), 2);
    assert_eq!(requests(&mut commit), ["Verify"]);
}

#[test]
fn a_part_that_is_made_again_unchanged_is_replayed_alone() {
    let mut commit = verifying();
    commit.file_withdrawn(PARTS[0]);
    commit.file_ready(file(0, 0));
    assert!(commit.next_write().unwrap().is_replay);
    assert_eq!(write_all(&mut commit), 1);
    assert_eq!(answer(&mut commit, StepOutcome::Verified), ["Verify"]);
}

#[test]
fn lost_staging_takes_with_it_the_parts_whose_workers_are_gone() {
    let mut commit = verifying();
    commit.worker_lost(WorkerId(1));
    assert!(requests(&mut commit).is_empty());
    assert_eq!(answer(&mut commit, displaced()), ["recompute 1", "Prepare"]);
}

#[test]
fn results_reduced_with_the_output_are_made_again_under_a_new_lease() {
    let mut commit = planned("mongo.output.mode=reduce");
    assert_eq!(requests(&mut commit), ["Plan", "Prepare", "Lease"]);
    commit.step_ended(StepOutcome::Prepared(vec![staging(0)]));
    assert!(!commit.may_compute(StageId(0)));
    commit.step_ended(StepOutcome::Leased);
    assert!(commit.may_compute(StageId(0)));

    commit.displace(Failure::new(FailureKind::Displaced, "the lease is gone"));
    assert!(!commit.may_compute(StageId(0)));
    assert_eq!(requests(&mut commit), ["recompute the stage", "Prepare", "Lease"]);
}

#[test]
fn a_job_that_is_always_displaced_fails() {
    let mut commit = planned("");
    requests(&mut commit);
    for _ in 0..3 {
        assert_eq!(answer(&mut commit, displaced()), ["Prepare"]);
    }
    assert_eq!(answer(&mut commit, displaced()), ["end"]);
}

#[test]
fn a_leader_that_cannot_recall_a_publication_does_not_say_that_none_happened() {
    let mut commit = Commit::new(&job(""), CommitStart::Resumed { was_publishing: true });
    commit.step_ended(StepOutcome::Failed(Failure::unavailable("no primary")));
    assert!(matches!(commit.phase(), CommitPhase::Closing(Ending::PartlyPublished { .. })));
}
