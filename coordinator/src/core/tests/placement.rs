//! How a job is placed, written and published.

use shardmill_common::{Failure, FailureKind, ids::JobId, job::Combine};
use shardmill_proto::receipt::State;

use super::{
    fixture::{JOB, job, through},
    scenario::Scenario,
};
use crate::core::{Decision, Event};

#[test]
fn each_shard_is_mapped_on_its_own_host_through_its_own_gateway() {
    let mut scenario = Scenario::new(&["a", "b"], &[("a", 2), ("b", 1)], "");
    assert_eq!(scenario.doing(), ["a: map 0", "b: map 2"]);
    assert_eq!(
        [scenario.terms("a: map 0").route, scenario.terms("b: map 2").route],
        [through("a"), through("b")]
    );

    let receipt = scenario.finish_the_rest();
    assert_eq!(
        (receipt.state(), receipt.input_documents, receipt.local_splits),
        (State::Succeeded, 30, 3)
    );
    assert_eq!(scenario.steps, ["plan", "prepare", "lease", "verify", "publish", "close"]);
}

#[test]
fn a_free_slot_elsewhere_is_used_once_the_wait_is_over_whatever_starts_locally_meanwhile() {
    let mut scenario = Scenario::new(&["a", "b"], &[("a", 4), ("b", 1)], "");
    scenario.pass(5000, &[]);
    scenario.finish(&["b: map 4"]);
    scenario.pass(2900, &[]);
    scenario.finish(&["a: map 0"]);
    assert_eq!(scenario.doing(), ["a: map 1"]);

    scenario.pass(100, &[]);
    assert_eq!(scenario.terms("b: map 2").route, through("b"));
    assert!(scenario.finish_the_rest().not_local[0].contains("were busy"));
}

#[test]
fn an_unlimited_wait_lasts_only_while_a_local_worker_is_alive() {
    let mut scenario = Scenario::new(&["a", "b"], &[("a", 2)], "shardmill.locality.wait=unlimited");
    scenario.pass(3_600_000, &[]);
    assert_eq!(scenario.doing(), ["a: map 0"]);

    scenario.pass(9000, &["a"]);
    assert_eq!(
        scenario.finish_the_rest().not_local,
        ["2 splits of shard-a: no worker that could take the job was running on a"]
    );
}

#[test]
fn a_job_says_what_kind_of_worker_it_waits_for() {
    let mut scenario = Scenario::new(&[], &[("a", 1)], "mongo.job.mapper=special");
    assert!(scenario.receipt().waiting().contains("none is connected"));
    scenario.join("a");
    assert!(scenario.receipt().waiting().contains(r#"the language "special""#));
    assert_eq!(scenario.receipt().state(), State::Queued);
}

#[test]
fn nothing_is_published_until_the_decision_is_persisted() {
    let mut scenario = Scenario::new(&["a"], &[("a", 1)], "mapreduce.job.reduces=0");
    scenario.withholds_persisted = true;
    scenario.finish(&["a: map 0", "a: write 0"]);
    scenario.happen(Event::Cancel(JOB));
    assert_eq!(scenario.steps.last(), Some(&"verify"));

    scenario.withholds_persisted = false;
    scenario.confirm(Decision::Publish);
    assert_eq!(scenario.receipt().state(), State::Succeeded);
}

#[test]
fn a_reducer_that_fails_its_test_restarts_the_job_uncombined() {
    let mut scenario = Scenario::new(&["a"], &[("a", 2)], "");
    scenario.finish(&["a: map 0"]);
    scenario.end("a: map 1", Err(Failure::new(FailureKind::NotCombinable, "it differs")));
    for doing in ["a: map 0", "a: map 1"] {
        assert_eq!(scenario.terms(doing).shuffle.unwrap().combine, Combine::Never);
        scenario.finish(&[doing]);
    }
    let receipt = scenario.finish_the_rest();
    assert_eq!((receipt.input_documents, receipt.warnings.len()), (20, 1));
}

#[test]
fn mode_reduce_takes_the_lease_before_reducing() {
    let mut scenario = Scenario::new(&["a"], &[("a", 1)], "mongo.output.mode=reduce");
    assert_eq!(scenario.steps, ["plan", "prepare"]);
    scenario.finish(&["a: map 0"]);
    assert_eq!(scenario.steps.last(), Some(&"lease"));
    assert_eq!(scenario.doing(), ["a: reduce 0"]);
}

#[test]
fn a_small_job_behind_a_large_one_gets_the_next_free_slot() {
    let mut scenario = Scenario::new(&["a", "b"], &[("a", 50), ("b", 50)], "");
    scenario.happen(Event::Submitted(JobId(2), job("")));
    scenario.finish(&["a: map 0"]);
    assert_eq!(scenario.assignment("a: map 0").attempt.job, JobId(2));
}
