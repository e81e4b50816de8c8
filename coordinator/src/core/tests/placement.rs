//! How a job is placed, staged and published.

use shardmill_common::FailureKind;
use shardmill_proto::receipt::State;

use super::{story::Story, *};

#[test]
fn each_shard_is_mapped_on_its_own_host_through_its_own_mongos() {
    let mut story = Story::new(&["a", "b"], &[("a", 2), ("b", 1)], &[]);
    assert_eq!(story.doing(), ["a: map 0", "b: map 2"]);
    assert_eq!([story.route("a: map 0"), story.route("b: map 2")], [through("a"), through("b")]);

    let receipt = story.finish_the_rest();
    assert_eq!(
        (receipt.state(), receipt.input_documents, receipt.local_splits),
        (State::Succeeded, 30, 3)
    );
    assert_eq!(story.steps, ["plan", "prepare", "lease", "verify", "publish", "close"]);
}

#[test]
fn a_free_slot_elsewhere_is_used_once_the_wait_is_over_whatever_starts_locally_meanwhile() {
    let mut story = Story::new(&["a", "b"], &[("a", 4), ("b", 1)], &[]);
    story.pass(5000, &[]);
    story.finish(&["b: map 4"]);
    story.pass(2900, &[]);
    story.finish(&["a: map 0"]);
    assert_eq!(story.doing(), ["a: map 1"]);

    story.pass(100, &[]);
    assert_eq!(story.route("b: map 2"), through("b"));
    assert!(story.finish_the_rest().not_local[0].contains("were busy"));
}

#[test]
fn an_unlimited_wait_lasts_only_while_a_local_worker_is_alive() {
    let mut story =
        Story::new(&["a", "b"], &[("a", 2)], &[("shardmill.locality.wait", "unlimited")]);
    story.pass(3_600_000, &[]);
    assert_eq!(story.doing(), ["a: map 0"]);

    story.pass(9000, &["a"]);
    assert_eq!(
        story.finish_the_rest().not_local,
        ["2 splits of shard-a: no worker that could take the job was running on a"]
    );
}

#[test]
fn a_job_says_what_kind_of_worker_it_waits_for() {
    let mut story = Story::new(&[], &[("a", 1)], &[("mongo.job.mapper", "special")]);
    assert!(story.receipt().waiting().contains("none is connected"));
    story.join("a");
    assert!(story.receipt().waiting().contains(r#"the native mapper "special""#));
    assert_eq!(story.receipt().state(), State::Queued);
}

#[test]
fn nothing_is_published_until_the_decision_is_persisted() {
    let mut story = Story::new(&["a"], &[("a", 1)], &[("mapreduce.job.reduces", "0")]);
    story.unpersisted = Some(Vec::new());
    story.finish(&["a: map 0", "a: stage 0"]);
    story.happen(Event::Cancel(JOB));
    assert_eq!(story.steps.last().unwrap(), "verify");

    story.unpersisted = None;
    story.happen(Event::Persisted(JOB, Decision::Publish));
    assert_eq!(story.receipt().state(), State::Succeeded);
}

#[test]
fn a_reducer_that_fails_its_test_restarts_the_job_uncombined() {
    let mut story = Story::new(&["a"], &[("a", 2)], &[]);
    story.finish(&["a: map 0"]);
    story.end("a: map 1", Err(Failure::new(FailureKind::NotCombinable, "it differs")));
    for doing in ["a: map 0", "a: map 1"] {
        let Work::Map { terms, .. } = story.assignment(doing).work else { panic!("no map") };
        assert_eq!(terms.shuffle.unwrap().combine, shardmill_common::job::Combine::Never);
        story.finish(&[doing]);
    }
    let receipt = story.finish_the_rest();
    assert_eq!((receipt.input_documents, receipt.warnings.len()), (20, 1));
}

#[test]
fn mode_reduce_takes_the_lease_before_reducing() {
    let mut story = Story::new(&["a"], &[("a", 1)], &[("mongo.output.mode", "reduce")]);
    assert_eq!(story.steps, ["plan", "prepare"]);
    story.finish(&["a: map 0"]);
    assert_eq!(
        (story.steps.last().unwrap().as_str(), story.doing()),
        ("lease", vec!["a: reduce 0".into()])
    );
}

#[test]
fn a_small_job_behind_a_large_one_gets_the_next_free_slot() {
    let mut story = Story::new(&["a", "b"], &[("a", 50), ("b", 50)], &[]);
    story.happen(Event::Submitted(JobId(2), job(&[])));
    story.finish(&["a: map 0"]);
    assert_eq!(story.assignment("a: map 0").attempt.job, JobId(2));
}
