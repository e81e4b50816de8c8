//! The input changes under a running job.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

#[test]
fn orphans_are_left_out() {
    let db = Db::sharded();
    for (name, key, cuts) in [
        ("ranged", doc! {"n": 1}, vec![doc! {"n": 2400}]),
        ("hashed", doc! {"n": "hashed"}, vec![]),
    ] {
        let source = db.collection(name).shard(key, &cuts).numbered(4000);
        let chunk =
            source.chunks().into_iter().find(|chunk| chunk["shard"] == "shard0".into()).unwrap();
        source.move_chunk(chunk.get_document("min").unwrap(), "shard1", false);
        let donor = connect_directly(&CLUSTER.shards[0].members[0]).database(db.handle.name());
        assert!(donor.collection::<Document>(name).find_one(doc! {}).run().unwrap().is_some());
        for route in ROUTES.iter() {
            assert_each_once(&by_number().set(route).from(&source).run().rows(), 0..4000);
        }
    }
}

#[test]
fn a_chunk_moves_and_is_cleaned_up_between_planning_and_reading() {
    for route in ROUTES {
        let db = Db::sharded();
        let mut deployed = Deployed::on(&[], &[]);
        let source = db.collection("in").in_halves(2000);
        let running = by_number().set(route).from(&source).on(&deployed).start();
        eventually("the plan", || {
            (deployed.ask(&["jobs"])[0]["splits"].as_u64() > Some(0)).then_some(())
        });
        source.move_chunk(&doc! {"_id": 1000}, "shard0", true);
        deployed.add_worker(CLUSTER.hosts()[1], &[]);

        let outcome = running.wait().succeeded();
        assert_each_once(&outcome.rows(), 0..2000);
        if db.is_at_least(7) {
            assert_eq!(outcome.count("local_splits"), 0, "{}", outcome.stderr);
            assert_eq!(outcome.warnings().contains("read again through mongos"), route == DIRECT);
        }
    }
}

#[test]
fn chunks_move_there_and_back_while_they_are_read() {
    for route in ROUTES {
        let db = Db::sharded();
        let deployed = Deployed::beside_the_shards();
        let source = db.collection("in").in_halves(8000);
        let running = slowly_by_number().set(route).from(&source).on(&deployed).start();
        deployed.mapped(1);
        for shard in ["shard0", "shard1"].iter() {
            source.move_chunk(&doc! {"_id": 4000}, shard, true);
        }
        assert_each_once(&running.wait().succeeded().rows(), 0..8000);
    }
}

#[test]
fn deleting_documents_that_were_read_shifts_no_others() {
    let db = Db::standalone();
    let deployed = Deployed::on(&[&host(0)], &[]);
    let source = db.collection("in").numbered(4000);
    let running = slowly_by_number().from(&source).on(&deployed).start();
    deployed.mapped(500);
    source.handle.delete_many(doc! {"_id": {"$lt": 400}}).run().unwrap();
    assert_each_once(&running.wait().succeeded().rows(), 0..4000);
}

#[test]
fn an_input_that_is_dropped_or_replaced_fails_the_job() {
    let db = Db::sharded();
    let mut deployed = Deployed::on(&[], &[]);
    let series = doc! {"timeseries": {"timeField": "at"}};
    let sources = [
        db.collection("dropped").in_halves(100),
        db.collection("direct").in_halves(100),
        db.collection("replaced").numbered(100),
        db.create("view", doc! {"viewOn": "replaced", "pipeline": []}),
        db.create("series", series).fill([doc! {"at": bson::DateTime::now()}]),
    ];
    let start = |source: &Collection| {
        let route = ROUTES[usize::from(source.handle.name() == "direct")];
        by_number()
            .set(route)
            .from(source)
            .to(&db.collection("out"), "replace")
            .on(&deployed)
            .start()
    };
    let running: Vec<_> = sources.iter().map(start).collect();
    let planned = || {
        deployed.ask(&["jobs"]).as_array().unwrap().iter().filter(|job| job["splits"] != 0).count()
    };
    eventually("the plans", || (planned() == sources.len()).then_some(()));
    for name in ["dropped", "direct", "replaced", "series"].iter() {
        db.collection(name).handle.drop().run().unwrap();
    }
    db.collection("replaced").numbered(10);

    deployed.add_worker(&host(0), &[]);
    for job in running {
        job.wait().failed(1, &["was dropped"]);
    }
    assert_eq!(db.names(), ["replaced", "system.views", "view"]);
}

#[test]
fn a_cursor_that_fails_is_retried_and_counted_once() {
    let db = Db::sharded();
    let source = db.collection("in").in_halves(4000);
    let fault = |code: i32| doc! {"failCommands": ["find"], "namespace": source.namespace(), "errorCode": code};
    for code in [43, 50, 189] {
        let outcome =
            db.failing(&CLUSTER.routers, 1, fault(code), || by_number().from(&source).run());
        assert_each_once(&outcome.rows(), 0..4000);
        assert_eq!((outcome.count("input_documents"), outcome.count("emitted")), (4000, 4000));
    }
    let twice = by_number().set("mapreduce.map.maxattempts=2").from(&source);
    db.failing(&CLUSTER.routers, 1000, fault(50), || {
        twice.fails(1, &["failed 2 times", "error 50"])
    });
}

fn total_balance(source: &Collection) -> Job {
    let map = format!("if (this.n % 10 == 0) {{ {} }} emit('total', this.balance);", busy(10));
    summing(&map).set(SMALL_SPLITS).set("mongo.input.consistency=snapshot").from(source)
}

/// Runs `work` while money moves between the first and the last accounts.
fn with_transfers<T>(source: &Collection, accounts: i32, work: impl FnOnce() -> T) -> T {
    let is_done = AtomicBool::new(false);
    let transfer = || {
        let mut session = source.db.client.start_session().run().unwrap();
        for n in (0..100).cycle().take(100_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            let both = |session: &mut mongodb::sync::ClientSession| {
                [(n, -1), (accounts - 1 - n, 1)].into_iter().try_for_each(|(id, change)| {
                    source
                        .handle
                        .update_one(doc! {"_id": id}, doc! {"$inc": {"balance": change}})
                        .session(&mut *session)
                        .run()
                        .map(drop)
                })
            };
            session.start_transaction().and_run(both).unwrap();
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(transfer);
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Ordering::Relaxed);
        result.unwrap()
    })
}

#[test]
fn a_snapshot_sees_no_transfer_by_halves() {
    let db = Db::sharded();
    let source = db
        .collection("in")
        .shard(doc! {"_id": 1}, &[doc! {"_id": 1500}])
        .fill((0..3000).map(|n| doc! {"_id": n, "balance": 100}));
    for route in ROUTES {
        assert_totals(
            &with_transfers(&source, 3000, || total_balance(&source).set(route).run().rows()),
            &[("total", 300_000)],
        );
    }
    assert_eq!(source.count(doc! {"_id": 0, "balance": {"$lt": 100}}), 1);
    total_balance(&Db::standalone().collection("in").numbered(1)).fails(2, &["standalone"]);
}

#[test]
fn a_snapshot_that_outlives_the_history_window_is_an_error() {
    let launcher = Launcher::new().unwrap();
    let db =
        Db::at(&block_on(servers(&launcher).replica_set("brief", &[Member::on(0)])).members[0], "");
    db.admin(doc! {"setParameter": 1, "minSnapshotHistoryWindowInSeconds": 1});
    let source = db.collection("in").fill((0..20_000).map(|n| doc! {"_id": n, "balance": 100}));
    let job = total_balance(&source).flag("--slots", "1");
    with_transfers(&source, 20_000, || {
        job.fails(1, &["snapshot", "minSnapshotHistoryWindowInSeconds"])
    });
}
