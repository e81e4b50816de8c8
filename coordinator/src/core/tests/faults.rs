//! What becomes of a job when attempts, workers, routers and coordinators fail.

use shardmill_common::{
    FailureKind,
    protocol::{Pace, Skipped},
};
use shardmill_proto::receipt::State;

use super::{story::Story, *};

#[test]
fn a_passing_failure_is_retried_after_a_rest_and_only_so_often() {
    let mut story = Story::new(&["a"], &[("a", 1)], &[]);
    for expected in [through("a"), through("a"), Route::Uri, Route::Uri] {
        assert_eq!(story.route("a: map 0"), expected);
        story.end("a: map 0", Err(Failure::unavailable("no primary")));
        assert!(story.doing().is_empty());
        story.pass(4000, &[]);
    }
    assert_eq!(story.receipt().error(), "a task failed 4 times, last with: no primary");
}

#[test]
fn an_exception_is_not_retried_and_nothing_is_published() {
    let mut story = Story::new(&["a", "b"], &[("a", 1), ("b", 1)], &[]);
    story.end("a: map 0", Err(Failure::job_code("no price")));
    assert_eq!((story.receipt().error(), story.receipt().retries), ("no price", 0));
    assert_eq!(story.steps, ["plan", "prepare", "close"]);
    assert!(story.core.workers(Duration::ZERO).iter().all(|worker| worker.busy_slots == 0));
}

#[test]
fn a_late_report_from_a_lost_worker_changes_nothing() {
    let mut story = Story::new(&["a", "b"], &[("a", 1), ("b", 1)], &[]);
    let Assignment { attempt, work, .. } = story.assignment("b: map 1");
    story.pass(9000, &["b"]);
    for worker in ["b", "a"] {
        story.happen(Event::Heard(
            story.worker(worker),
            ToCoordinator::Finished(attempt, success(&work, 0)),
        ));
    }
    assert_eq!(story.receipt().input_documents, 0);
    let receipt = story.finish_the_rest();
    assert_eq!((receipt.input_documents, receipt.retries), (20, 1));
}

#[test]
fn a_draining_worker_finishes_its_task_and_stays_while_its_output_is_needed() {
    let mut story = Story::new(&["a", "b"], &[("a", 1), ("b", 2)], &[]);
    story.happen(Event::Heard(story.worker("b"), ToCoordinator::Draining));
    story.finish(&["b: map 1", "a: map 0", "a: map 2", "a: reduce 0"]);
    story.pass(100, &[]);
    assert_eq!(story.core.workers(Duration::ZERO).len(), 2);

    assert_eq!(story.finish_the_rest().retries, 0);
    story.pass(100, &[]);
    assert_eq!(story.core.workers(Duration::ZERO).len(), 1);
}

/// One reducer is staged, when the worker with the other reducer and one map's output is lost.
fn lose_a_worker_while_reducing() -> Story {
    let mut story = Story::new(&["a", "b"], &[("a", 1), ("b", 1)], &[]);
    story.finish(&["a: map 0", "b: map 1", "a: reduce 0", "a: stage 0"]);
    story.happen(Event::Left(story.worker("b")));
    assert_eq!(story.doing(), ["a: map 1"]);
    story
}

#[test]
fn only_lost_work_is_redone() {
    let mut story = lose_a_worker_while_reducing();
    story.finish(&["a: map 1", "a: reduce 1", "a: stage 1"]);
    assert_eq!(story.receipt().state(), State::Succeeded);
}

#[test]
fn a_rerun_that_differs_undoes_everything_built_on_the_first_run() {
    let mut story = lose_a_worker_while_reducing();
    story.end("a: map 1", success(&story.assignment("a: map 1").work, 7));
    story.finish(&["a: reduce 0", "a: reduce 1", "a: stage 0", "a: stage 1"]);
    assert_eq!(story.steps[..3], ["plan", "prepare", "prepare"]);
    assert_eq!(story.receipt().output_documents, 2);
}

#[test]
fn a_corrupt_output_is_made_again() {
    let mut story = Story::new(&["a"], &[("a", 2)], &[]);
    let corrupt = story.assignment("a: map 0").attempt;
    story.finish(&["a: map 0", "a: map 1"]);
    story.end("a: reduce 0", Err(Failure::lost_output(&corrupt, "a block is corrupt")));
    assert_eq!(story.doing(), ["a: map 0"]);
    assert_eq!(story.finish_the_rest().input_documents, 20);
}

#[test]
fn a_worker_with_a_full_disk_is_set_aside_for_a_minute() {
    let mut story =
        Story::new(&["a", "b"], &[("a", 3), ("b", 1)], &[("mapreduce.map.speculative", "false")]);
    story.end("a: map 0", Err(Failure::new(FailureKind::Disk, "no space")));
    story.finish(&["b: map 3"]);
    assert_eq!(story.doing(), ["b: map 0"]);
    assert_eq!(story.receipt().warnings, ["the worker on a was set aside for a while: no space"]);

    story.pass(60_000, &[]);
    assert_eq!(story.doing(), ["b: map 0", "a: map 1"]);
}

#[test]
fn a_dead_mongos_is_passed_over_at_once_by_every_task() {
    let mut story = Story::new(&["a"], &[("a", 2)], &[]);
    story.end("a: map 0", Err(Failure::new(FailureKind::Unreachable, "refused")));
    assert_eq!(story.route("a: map 0"), Route::Uri);
    story.finish(&["a: map 0"]);
    assert_eq!(story.route("a: map 1"), Route::Uri);
    assert_eq!(story.finish_the_rest().local_splits, 0);
}

/// Every map has taken a moment, but for one on host `a`.
fn leave_a_straggler(pace: Pace) -> Story {
    let mut story = Story::new(&["a", "b"], &[("a", 1), ("b", 2)], &[]);
    story.finish(&["b: map 1", "b: map 2"]);
    let slow = story.assignment("a: map 0").attempt;
    story.happen(Event::Heard(story.worker("a"), ToCoordinator::Heartbeat(vec![(slow, pace)])));
    story.pass(6000, &[]);
    story
}

#[test]
fn a_straggler_gets_a_copy_and_the_first_to_finish_counts() {
    for winner in ["a: map 0", "b: map 0"] {
        let mut story = leave_a_straggler(Pace::default());
        assert_eq!(story.doing(), ["a: map 0", "b: map 0"]);
        story.finish(&[winner]);
        assert_eq!(story.doing(), ["a: reduce 0", "b: reduce 1"]);
        let receipt = story.finish_the_rest();
        assert_eq!((receipt.input_documents, receipt.speculative, receipt.retries), (30, 1, 0));
    }
}

#[test]
fn a_straggler_that_waits_on_its_server_gets_no_copy_that_would_load_it() {
    assert_eq!(
        leave_a_straggler(Pace { waits_on_database: true, ..Pace::default() }).doing(),
        ["a: map 0"]
    );
}

#[test]
fn skipped_documents_are_counted_over_the_whole_job() {
    let skipping = |id: &str| {
        let skipped = vec![Skipped { id: id.into(), error: format!("{id} is bad") }];
        Ok(Outcome::Wrote(Summary { skipped, ..Summary::default() }))
    };
    let mut story = Story::new(&["a"], &[("a", 2)], &[("shardmill.max_failed_documents", "1")]);
    story.end("a: map 0", skipping("7"));
    assert_eq!(story.receipt().skipped[0].id, "7");
    story.end("a: map 1", skipping("8"));
    assert!(story.receipt().error().starts_with("8 is bad; that is more than"));
}

#[test]
fn a_new_coordinator_takes_over_finished_and_running_maps() {
    let mut story = Story::new(&["a", "b"], &[("a", 3), ("b", 1)], &[]);
    story.finish(&["a: map 0", "b: map 3"]);
    story.restart(&["a"]);
    story.pass(1000, &["b"]);
    story.come_back("b");
    story.finish(&["a: map 1"]);
    story.pass(2000, &[]);
    assert_eq!(story.doing(), ["a: map 2"]);
    let receipt = story.finish_the_rest();
    assert_eq!(
        (receipt.state(), receipt.input_documents, receipt.local_splits),
        (State::Succeeded, 40, 4)
    );
}

#[test]
fn a_new_coordinator_does_not_publish_again() {
    let mut story = Story::new(&["a"], &[("a", 1)], &[("mapreduce.job.reduces", "0")]);
    story.unpersisted = Some(Vec::new());
    story.finish(&["a: map 0", "a: stage 0"]);
    story.happen(Event::Persisted(JOB, Decision::Publish));
    story.restart(&[]);
    assert_eq!(story.steps, ["recall", "close"]);
    assert_eq!((story.receipt().state(), story.receipt().input_documents), (State::Succeeded, 10));
}
