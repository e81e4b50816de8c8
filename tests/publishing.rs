//! The journal and the lease: a result is applied once, whoever dies and whoever else wants the
//! target.

use crate::support::*;

#[test]
fn jobs_that_reduce_into_one_target_take_turns() {
    for db in Db::on_every_deployment() {
        let target = db.collection("out").insert((0..2000).map(|n| doc! {"_id": n, "value": -2}));
        let job = by_number().from(&db.collection("in").numbered(2000)).to(&target, "reduce");
        [(); 3]
            .map(|()| job.start())
            .into_iter()
            .for_each(|running| drop(running.wait().succeeded()));
        assert_each_once(&target.rows(), 0..2000);
        assert_eq!(db.names(), ["in", "out"]);
    }
}

#[test]
fn the_next_job_finishes_what_a_killed_one_was_publishing() {
    std::thread::scope(|scope| {
        for db in [Db::standalone(), Db::sharded()] {
            scope.spawn(move || {
                let source = db.collection("in").numbered(3000);
                let target = db.collection("out").zeros(3000);
                let killed = by_number()
                    .set("mongo.output.batch.size=2")
                    .from(&source)
                    .to(&target, "reduce")
                    .start();
                target.await_publishing();
                drop(killed);
                assert!(target.count(doc! {"value": 0}) > 0);

                let adding_nothing =
                    summing("emit(this.n, 0);").from(&source).to(&target, "reduce");
                adding_nothing
                    .clone()
                    .set("shardmill.lease.wait=0")
                    .fails(1, &["still writing", "shardmill.lease.wait"]);
                assert_mentions(&adding_nothing.run().warnings(), &["was finished first"]);
                assert!(!db.has_staging());
                // The dead job's claim may outlast its lease by a moment.
                eventually("its claim to be swept", || {
                    adding_nothing.run();
                    (db.names() == ["in", "out"]).then_some(())
                });
                assert_each_once(&target.rows(), 0..3000);
            });
        }
    });
}

#[test]
fn results_that_the_target_has_already_are_not_written() {
    let db = Db::replica_set();
    let source = db.collection("in").numbered(1000);
    // An int is not the same as a double.
    let stored = (0..1000).map(|n| match n {
        7 => doc! {"_id": 7.0, "value": 0.0},
        8 => doc! {"_id": 8.0, "value": 1},
        _ => doc! {"_id": f64::from(n), "value": 1.0},
    });
    let target = db.collection("out").insert(stored);
    db.run(doc! {"profile": 2});
    by_number().set("mongo.output.batch.size=50").from(&source).to(&target, "merge").run();
    db.run(doc! {"profile": 0});

    assert_each_once(&target.rows(), 0..1000);
    assert_eq!(target.count(doc! {"value": {"$type": "double"}}), 1000);
    let updates = doc! {"op": "update", "ns": target.namespace()};
    assert_eq!(db.collection("system.profile").count(updates), 2);
}

#[test]
fn a_job_that_wakes_after_losing_its_lease_writes_nothing_more() {
    let db = Db::replica_set();
    let source = db.collection("in").numbered(3000);
    let target = db.collection("out").zeros(3000);
    let frozen =
        by_number().set("mongo.output.batch.size=2").from(&source).to(&target, "merge").start();
    target.await_publishing();
    frozen.signal("STOP");
    summing("emit(this.n, 5);").from(&source).to(&target, "merge").run();
    frozen.signal("CONT");
    frozen.wait().failed(1, &["took over"]);
    assert_eq!(target.count(doc! {"value": 5}), 3000);
}

#[test]
fn writes_that_are_applied_but_reported_failed_count_once() {
    let db = Db::sharded();
    let source = db.collection("in").numbered(2000);
    for (command, mode) in [
        ("insert", "reduce"),
        ("commitTransaction", "reduce"),
        ("update", "reduce"),
        ("renameCollection", "replace"),
    ] {
        let target = db.collection(command).zeros(2000);
        let fault = doc! {"failCommands": [command], "appName": "faulty", "writeConcernError": {"code": 91, "errmsg": "shutting down"}};
        let job =
            by_number().from(&source).flag("--output", &format!("{}?appName=faulty", target.uri()));
        db.failing(&CLUSTER.routers, 3, fault, || {
            job.set(&format!("mongo.output.mode={mode}")).run()
        });
        assert_each_once(&target.rows(), 0..2000);
    }
}

#[test]
fn a_refusal_part_way_is_reported_exactly_and_can_be_finished() {
    for db in [Db::standalone(), Db::replica_set()] {
        let source = db.collection("in").numbered(100);
        let target = db.collection("out").insert(
            (0..100)
                .map(|n| doc! {"_id": n, "box": if n == 55 { bson!("flat") } else { bson!({}) }}),
        );
        let job = map_only("emit(this.n, {'box.full': true});")
            .set("mongo.output.batch.size=10")
            .from(&source)
            .to(&target, "set");
        let outcome = job.fails(1, &["key 55", "the next job that writes to out"]);
        assert_eq!(outcome.json()["published"], "partial");
        assert_eq!(outcome.count("published_documents"), target.count(doc! {"box.full": true}));

        target.handle.update_one(doc! {"_id": 55}, doc! {"$set": {"box": {}}}).run().unwrap();
        map_only("").from(&source).to(&target, "set").run();
        assert_eq!((target.count(doc! {"box.full": true}), db.names().len()), (100, 2));
    }
}

#[test]
fn the_write_concern_is_the_uris_or_else_majority() {
    let db = Db::replica_set();
    let job = summing(WORDS).from(&db.collection("in").sentences());
    let server = db.server.trim_start_matches("mongodb://").to_owned();
    for (option, expected) in [("", bson!("majority")), ("&w=1", bson!(1))] {
        let output = format!("{}&appName=w{}{option}", db.collection("out").uri(), option.len());
        db.examined(std::slice::from_ref(&server), || job.clone().flag("--output", &output).run());
        let ours = doc! {"appName": format!("w{}", option.len())};
        assert_eq!(
            db.collection("system.profile")
                .handle
                .distinct("command.writeConcern.w", ours)
                .run()
                .unwrap(),
            [expected]
        );
    }
    job.flag("--output", &format!("{}&w=0", db.collection("out").uri())).fails(2, &["w=0"]);
}

#[test]
fn a_journal_entry_of_a_later_format_is_left_alone() {
    let db = Db::standalone();
    let entry = doc! {"_id": "out", "version": 3, "unknown": true};
    let journal = db.collection("shardmill.journal").insert([entry.clone()]);
    summing(WORDS)
        .from(&db.collection("in").sentences())
        .to(&db.collection("out"), "merge")
        .fails(1, &["newer release"]);
    assert_eq!(journal.rows(), [entry]);
}
