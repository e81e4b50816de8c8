//! What becomes of a job when attempts, workers, gateways and coordinators fail.

use std::time::Duration;

use shardmill_common::{
    Failure, FailureKind,
    plan::Route,
    protocol::{Assignment, Outcome, Progress, Skipped, Summary, ToCoordinator},
};
use shardmill_proto::receipt::State;

use super::{
    fixture::{success, through},
    scenario::Scenario,
};
use crate::core::{Decision, Event};

#[test]
fn a_passing_failure_is_retried_after_a_rest_and_only_so_often() {
    let mut scenario = Scenario::new(&["a"], &[("a", 1)], "");
    for expected in [through("a"), through("a"), Route::Default, Route::Default] {
        assert_eq!(scenario.terms("a: map 0").route, expected);
        scenario.end("a: map 0", Err(Failure::unavailable("no primary")));
        assert!(scenario.doing().is_empty());
        scenario.pass(4000, &[]);
    }
    assert_eq!(scenario.receipt().error(), "a task failed 4 times, last with: no primary");
}

#[test]
fn an_exception_is_not_retried_and_nothing_is_published() {
    let mut scenario = Scenario::new(&["a", "b"], &[("a", 1), ("b", 1)], "");
    scenario.end("a: map 0", Err(Failure::job_code("no price")));
    assert_eq!((scenario.receipt().error(), scenario.receipt().retries), ("no price", 0));
    assert_eq!(scenario.steps, ["plan", "prepare", "close"]);
    assert!(scenario.core.workers(Duration::ZERO).iter().all(|worker| worker.busy_slots == 0));
}

#[test]
fn a_late_report_from_a_lost_worker_changes_nothing() {
    let mut scenario = Scenario::new(&["a", "b"], &[("a", 1), ("b", 1)], "");
    let Assignment { attempt, work, .. } = scenario.assignment("b: map 1");
    scenario.pass(9000, &["b"]);
    for worker in ["b", "a"] {
        scenario.hear(worker, ToCoordinator::Finished(attempt, success(&work, 0)));
    }
    assert_eq!(scenario.receipt().input_documents, 0);
    let receipt = scenario.finish_the_rest();
    assert_eq!((receipt.input_documents, receipt.retries), (20, 1));
}

#[test]
fn a_draining_worker_finishes_its_task_and_stays_while_its_output_is_needed() {
    let mut scenario = Scenario::new(&["a", "b"], &[("a", 1), ("b", 2)], "");
    scenario.hear("b", ToCoordinator::Draining);
    scenario.finish(&["b: map 1", "a: map 0", "a: map 2", "a: reduce 0"]);
    scenario.pass(100, &[]);
    assert_eq!(scenario.core.workers(Duration::ZERO).len(), 2);

    assert_eq!(scenario.finish_the_rest().retries, 0);
    scenario.pass(100, &[]);
    assert_eq!(scenario.core.workers(Duration::ZERO).len(), 1);
}

/// One result is written, when the worker with the other reducer and one map's output is lost.
fn lose_a_worker_while_reducing() -> Scenario {
    let mut scenario = Scenario::new(&["a", "b"], &[("a", 1), ("b", 1)], "");
    scenario.finish(&["a: map 0", "b: map 1", "a: reduce 0", "a: write 0"]);
    scenario.happen(Event::Left(scenario.worker("b")));
    assert_eq!(scenario.doing(), ["a: map 1"]);
    scenario
}

#[test]
fn only_lost_work_is_redone() {
    let mut scenario = lose_a_worker_while_reducing();
    scenario.finish(&["a: map 1", "a: reduce 1", "a: write 1"]);
    assert_eq!(scenario.receipt().state(), State::Succeeded);
}

#[test]
fn a_rerun_that_differs_undoes_everything_built_on_the_first_run() {
    let mut scenario = lose_a_worker_while_reducing();
    scenario.end("a: map 1", success(&scenario.assignment("a: map 1").work, 7));
    scenario.finish(&["a: reduce 0", "a: reduce 1", "a: write 0", "a: write 1"]);
    assert_eq!(scenario.steps[..3], ["plan", "prepare", "prepare"]);
    assert_eq!(scenario.receipt().output_documents, 2);
}

#[test]
fn a_corrupt_output_is_made_again() {
    let mut scenario = Scenario::new(&["a"], &[("a", 2)], "");
    let corrupt = scenario.assignment("a: map 0").attempt;
    scenario.finish(&["a: map 0", "a: map 1"]);
    scenario.end("a: reduce 0", Err(Failure::lost_output(&corrupt, "a block is corrupt")));
    assert_eq!(scenario.doing(), ["a: map 0"]);
    assert_eq!(scenario.finish_the_rest().input_documents, 20);
}

#[test]
fn a_worker_with_a_full_disk_is_set_aside_for_a_minute() {
    let mut scenario =
        Scenario::new(&["a", "b"], &[("a", 3), ("b", 1)], "mapreduce.map.speculative=false");
    scenario.end("a: map 0", Err(Failure::new(FailureKind::Disk, "no space")));
    scenario.finish(&["b: map 3"]);
    assert_eq!(scenario.doing(), ["b: map 0"]);
    assert_eq!(
        scenario.receipt().warnings,
        ["the worker on a was set aside for a while: no space"]
    );

    scenario.pass(60_000, &[]);
    assert_eq!(scenario.doing(), ["b: map 0", "a: map 1"]);
}

#[test]
fn a_dead_gateway_is_passed_over_at_once_by_every_task() {
    let mut scenario = Scenario::new(&["a"], &[("a", 2)], "");
    scenario.end("a: map 0", Err(Failure::new(FailureKind::Unreachable, "refused")));
    assert_eq!(scenario.terms("a: map 0").route, Route::Default);
    scenario.finish(&["a: map 0"]);
    assert_eq!(scenario.terms("a: map 1").route, Route::Default);
    assert_eq!(scenario.finish_the_rest().local_splits, 0);
}

/// Every map has taken a moment, but for one on host `a`.
fn leave_a_straggler(progress: Progress) -> Scenario {
    let mut scenario = Scenario::new(&["a", "b"], &[("a", 1), ("b", 2)], "");
    scenario.finish(&["b: map 1", "b: map 2"]);
    let slow = scenario.assignment("a: map 0").attempt;
    scenario.hear("a", ToCoordinator::Heartbeat(vec![(slow, progress)]));
    scenario.pass(6000, &[]);
    scenario
}

#[test]
fn a_straggler_gets_a_copy_and_the_first_to_finish_counts() {
    for winner in ["a: map 0", "b: map 0"] {
        let mut scenario = leave_a_straggler(Progress::default());
        assert_eq!(scenario.doing(), ["a: map 0", "b: map 0"]);
        scenario.finish(&[winner]);
        assert_eq!(scenario.doing(), ["a: reduce 0", "b: reduce 1"]);
        let receipt = scenario.finish_the_rest();
        assert_eq!((receipt.input_documents, receipt.speculative, receipt.retries), (30, 1, 0));
    }
}

#[test]
fn a_straggler_that_waits_on_its_server_gets_no_copy_that_would_load_it() {
    assert_eq!(
        leave_a_straggler(Progress { waits_on_source: true, ..Progress::default() }).doing(),
        ["a: map 0"]
    );
}

#[test]
fn skipped_documents_are_counted_over_the_whole_job() {
    let skipping = |id: &str| {
        let skipped = vec![Skipped { id: id.into(), error: format!("{id} is bad") }];
        Ok(Outcome::Computed(Summary { skipped, ..Summary::default() }))
    };
    let mut scenario = Scenario::new(&["a"], &[("a", 2)], "shardmill.max_failed_documents=1");
    scenario.end("a: map 0", skipping("7"));
    assert_eq!(scenario.receipt().skipped[0].id, "7");
    scenario.end("a: map 1", skipping("8"));
    assert!(scenario.receipt().error().starts_with("8 is bad; that is more than"));
}

#[test]
fn a_new_coordinator_takes_over_finished_and_running_maps() {
    let mut scenario = Scenario::new(&["a", "b"], &[("a", 3), ("b", 1)], "");
    scenario.finish(&["a: map 0", "b: map 3"]);
    scenario.restart(&["a"]);
    scenario.pass(1000, &["b"]);
    scenario.come_back("b");
    scenario.finish(&["a: map 1"]);
    scenario.pass(2000, &[]);
    assert_eq!(scenario.doing(), ["a: map 2"]);
    let receipt = scenario.finish_the_rest();
    assert_eq!(
        (receipt.state(), receipt.input_documents, receipt.local_splits),
        (State::Succeeded, 40, 4)
    );
}

#[test]
fn a_new_coordinator_does_not_publish_again() {
    let mut scenario = Scenario::new(&["a"], &[("a", 1)], "mapreduce.job.reduces=0");
    scenario.withholds_persisted = true;
    scenario.finish(&["a: map 0", "a: write 0"]);
    scenario.confirm(Decision::Publish);
    scenario.restart(&[]);
    assert_eq!(scenario.steps, ["recall", "close"]);
    assert_eq!(
        (scenario.receipt().state(), scenario.receipt().input_documents),
        (State::Succeeded, 10)
    );
}
