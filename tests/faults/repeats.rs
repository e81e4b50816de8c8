//! What a scheduler does: it stops jobs, and submits them again under the same `--id`.

use crate::support::*;

#[test]
fn a_named_job_happens_once_however_often_and_wherever_it_is_submitted() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    let source = db.collection("in").in_halves(2000);
    let target = db.collection("out").zeros(2000);
    let named = |job: Job| job.from(&source).to(&target, "reduce").flag("--id", "nightly");
    let here = named(slowly_by_number());
    let there = named(slowly_by_number()).on(&deployed);
    for running in [&here, &there, &there, &here].map(Job::start) {
        let receipt = running.wait().succeeded().json();
        assert_eq!(
            (receipt["job_id"].as_str(), receipt["input_documents"].as_u64()),
            (Some("nightly"), Some(2000))
        );
    }
    assert_mentions(&here.run().warnings(), &["nothing was computed again"]);
    for other in [named(by_number()), named(by_number()).on(&deployed)] {
        other.fails(2, &["belongs to a job with other input, code or output"]);
    }
    assert_each_once(&target.rows(), 0..2000);
}

#[test]
fn a_repeat_finishes_the_publishing_of_a_run_that_was_killed() {
    let db = Db::replica_set();
    let source = db.collection("in").numbered(2000);
    let target = db.collection("out").zeros(2000);
    let job = by_number()
        .set("mongo.output.batch.size=4")
        .from(&source)
        .to(&target, "reduce")
        .flag("--id", "nightly");
    let killed = job.start();
    target.await_publishing();
    drop(killed);
    assert_eq!(job.run().json()["published"], "all");
    assert_each_once(&target.rows(), 0..2000);
    assert!(!db.has_staging());
}

#[test]
fn sigterm_cancels_a_job_and_a_repeat_then_runs_it() {
    let db = Db::standalone();
    let source = db.collection("in").numbered(4000);
    let target = db.collection("out");
    let job = slowly_by_number().from(&source).to(&target, "merge").flag("--id", "nightly");
    let running = job.start();
    eventually("staging", || db.has_staging().then_some(()));
    running.signal("TERM");
    running.wait().failed(1, &["cancelled"]);
    assert_eq!(db.names(), ["in"]);
    job.run();
    assert_each_once(&target.rows(), 0..4000);
}

#[test]
fn the_staging_of_a_killed_run_is_swept_and_that_of_a_live_one_is_not() {
    let db = Db::standalone();
    let source = db.collection("in").numbered(10);
    let stagings = || {
        db.names()
            .into_iter()
            .filter(|name| name.starts_with("shardmill.staging"))
            .collect::<Vec<_>>()
    };
    let endless =
        map_only("for (;;) Date.now();").from(&source).to(&db.collection("never"), "merge");
    let _live = endless.start();
    let of_the_live = eventually("its staging", || stagings().pop());
    let killed = endless.start();
    eventually("its staging", || (stagings().len() == 2).then_some(()));
    drop(killed);

    let other = by_number().from(&source).to(&db.collection("out"), "merge");
    eventually("the clean-up", || {
        std::thread::sleep(std::time::Duration::from_secs(2));
        other.run();
        (stagings().len() < 2).then_some(())
    });
    assert_eq!(stagings(), [of_the_live]);
}

#[test]
fn one_name_on_two_deployments_is_two_jobs() {
    let deployed = Deployed::on(&[&host(0)], &[]);
    let [first, second] = [Db::standalone(), Db::replica_set()];
    let source = first.collection("in").numbered(5);
    let name = first.handle.name();
    for db in [&first, &second, &second] {
        let uri = format!("{}/{name}.out{}", db.server, db.options);
        let job = by_number().from(&source).flag("--output", &uri).set("mongo.output.mode=reduce");
        let outcome = job.flag("--id", "nightly").on(&deployed).run();
        assert_eq!(outcome.json()["job_id"], "nightly");
        assert!(!outcome.stderr.contains("earlier run of this job to end"), "{}", outcome.stderr);
        let target = Collection { db, handle: db.client.database(name).collection("out") };
        assert_each_once(&target.rows(), 0..5);
    }
    second.client.database(name).drop().run().unwrap();
}
