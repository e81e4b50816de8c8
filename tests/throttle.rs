//! Rates, pausing, lag, and knowing whose load it is. Only lower bounds on time are asserted: a
//! busy machine may be slow.

use crate::support::*;

fn phase_seconds(outcome: &Outcome, name: &str) -> f64 {
    let receipt = outcome.json();
    receipt["phases"].as_array().unwrap().iter().find(|phase| phase["name"] == name).unwrap()
        ["seconds"]
        .as_f64()
        .unwrap()
}

#[test]
fn rates_cover_all_workers_and_publishing() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    let source = db.collection("in").in_halves(3000);
    let target = db.collection("out").zeros(3000);
    let job = by_number().from(&source).to(&target, "merge").on(&deployed);
    let outcome = job.set("mongo.input.rate=1000").set("mongo.output.rate=1500").run();
    for (phase, least) in [("map", 2.7), ("reduce", 1.8), ("publish", 1.8)] {
        assert!(phase_seconds(&outcome, phase) >= least, "{}", outcome.stderr);
    }
    assert_each_once(&target.rows(), 0..3000);
}

#[test]
fn a_rate_can_be_lifted_while_reading_and_while_publishing() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    let source = db.collection("in").in_halves(5000);
    let target = db.collection("out").zeros(5000);
    let job = by_number().from(&source).to(&target, "merge").on(&deployed).flag("--id", "slow");
    let running = job
        .set("mongo.input.rate=10")
        .set("mongo.output.rate=800")
        .set("mapreduce.task.timeout=5s")
        .start();
    assert!(deployed.mapped(20)["input_documents"].as_u64() < Some(2500));
    assert_eq!(deployed.ask(&["rate", "slow", "--read", "0"])["output_rate"], 800);
    target.await_publishing();
    deployed.ask(&["rate", "slow", "--write", "1"]);
    shardmill(&["pause", "slow", "--coordinator", &deployed.cluster.url])
        .failed(1, &["is publishing"]);
    deployed.ask(&["rate", "slow", "--write", "0"]);
    running.wait().succeeded();
    assert_each_once(&target.rows(), 0..5000);
    shardmill(&["resume", "slow", "--coordinator", &deployed.cluster.url])
        .failed(1, &["has ended"]);
}

#[test]
fn a_paused_job_holds_no_cursor_or_slot_and_stays_paused_under_the_next_leader() {
    let db = Db::sharded();
    let deployed = Deployed::durable(&db, &CLUSTER.hosts());
    let source = db.collection("in").in_halves(8000);
    let target = db.collection("out");
    let running = by_number()
        .from(&source)
        .to(&target, "merge")
        .on(&deployed)
        .flag("--id", "held")
        .set("mongo.input.rate=800")
        .start();
    let cursors = || {
        let pipeline = [
            doc! {"$currentOp": {"idleCursors": true}},
            doc! {"$match": {"cursor.originatingCommand.comment": "held"}},
        ];
        db.client.database("admin").aggregate(pipeline).run().unwrap().count()
    };
    deployed.mapped(3000);
    eventually("a cursor with the job's id", || (cursors() > 0).then_some(()));
    let kept = deployed.ask(&["pause", "held"])["input_documents"].clone();
    assert!(kept.as_u64() > Some(0));
    eventually("its cursors to close", || (cursors() == 0).then_some(()));
    assert_eq!(by_number().from(&source).on(&deployed).run().count("input_documents"), 8000);

    signal(deployed.cluster.coordinator.id, "TERM");
    let status = || deployed.ask(&["status", "held"]);
    eventually("the next leader", || {
        (status()["warnings"][0].is_string() && status()["input_documents"] == kept).then_some(())
    });
    assert_eq!((&status()["state"], cursors()), (&"paused".into(), 0));
    deployed.ask(&["rate", "held", "--read", "0"]);
    deployed.ask(&["resume", "held"]);
    assert_eq!(running.wait().succeeded().count("retries"), 0);
    assert_each_once(&target.rows(), 0..8000);
}

#[test]
fn writes_back_off_while_a_secondary_lags() {
    let launcher = Launcher::new().unwrap();
    let set = block_on(
        servers(&launcher).replica_set("lagging", &[Member::on(0), Member::on(1), Member::on(2)]),
    );
    let db = Db::at(&set.members[0], "replicaSet=lagging");
    let mut deployed = Deployed::on(&[], &[]);
    let source = db.collection("in").numbered(40_000);
    let target = db.collection("out");
    let stall = |mode: &str| {
        let command = doc! {"configureFailPoint": "rsSyncApplyStop", "mode": mode};
        connect_directly(&set.members[2]).database("admin").run_command(command).run().unwrap();
    };
    stall("alwaysOn");
    let running = Job::copy()
        .from(&source)
        .to(&target, "merge")
        .on(&deployed)
        .set("shardmill.output.max_lag=1s")
        .flag("--id", "late")
        .start();
    let job = || deployed.ask(&["jobs"])[0].to_string();
    eventually("the lag to be noticed", || {
        job().contains(&format!("{} lagged", set.members[2])).then_some(())
    });
    deployed.add_worker(&host(0), &[]);
    let staged = || {
        db.names()
            .iter()
            .filter(|it| it.contains("staging"))
            .map(|it| db.collection(it).count(doc! {}))
            .sum::<u64>()
    };
    assert!(eventually("some writes", || Some(staged()).filter(|&count| count > 200)) < 10_000);
    assert_mentions(&deployed.ask(&["status", "late"]).to_string(), &["to catch up"]);
    stall("off");
    running.wait().succeeded();
    assert_eq!(target.count(doc! {}), 40_000);
}

#[test]
fn every_operation_carries_the_jobs_id() {
    let db = Db::replica_set();
    let source = db.collection("in").numbered(3000);
    let target = db.collection("out").zeros(10);
    db.run(doc! {"profile": 2});
    let id = summing("emit(this.n % 5, 1);")
        .set(SMALL_SPLITS)
        .query(&doc! {"n": {"$gt": 1}})
        .from(&source)
        .to(&target, "reduce")
        .run()
        .json()["job_id"]
        .clone();
    db.run(doc! {"profile": 0});
    // The profiler shows a statement of an update or delete without its command.
    let ours = doc! {"appName": "shardmill", "op": {"$nin": ["update", "remove", "killcursors"]}};
    let operations = db.collection("system.profile").find(ours);
    let lacks_it = |entry: &&Document| {
        entry.get_document("command").unwrap().get_str("comment").ok() != id.as_str()
    };
    assert!(operations.len() > 10);
    assert_eq!(operations.iter().find(lacks_it), None);
}
