//! Builds, refreshes and followers that are killed, raced and paused.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use super::orders::*;
use crate::support::*;

fn await_current(job: &Job, target: &Collection) {
    let expected = full_run(job, target.db);
    eventually("the target to catch up", || (as_bytes(&target.rows()) == expected).then_some(()));
}

#[test]
fn a_build_misses_nothing_that_is_written_while_it_runs() {
    let db = Db::sharded();
    let orders = filled(db.collection("orders").shard(doc! {"region": 1}, &[doc! {"region": 2}]));
    let out = db.collection("out");
    let job = rollup().from(&orders).set(SMALL_SPLITS);
    let is_built = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..).take_while(|_| !is_built.load(Relaxed)).for_each(|it| churn(&orders, it, 5))
        });
        let built = incremental(&job, &out).set("mongo.input.rate=1500").start().wait();
        is_built.store(true, Relaxed);
        built.succeeded();
    });
    assert_eq!(incremental(&job, &out).run().json()["incremental"]["builds"], 0);
    assert_current(&job, &out);
}

#[test]
fn refreshes_that_race_or_die_in_a_transaction_repeat_nothing() {
    let db = Db::sharded();
    let (orders, out) = (in_halves(&db), db.collection("out"));
    let job = rollup().from(&orders);
    let refresh = incremental(&job, &out);
    for first_run in [refresh.start(), refresh.start()] {
        first_run.wait().succeeded();
    }

    orders.handle.update_many(doc! {}, doc! {"$inc": {"cents": 7}}).run().unwrap();
    for outcome in [refresh.start(), refresh.start(), refresh.start()].map(Running::wait) {
        assert_eq!(outcome.succeeded().json()["incremental"]["builds"], 0);
    }
    assert_current(&job, &out);

    // It is killed with the checkpoint and the pages written, and its transaction open.
    churn(&orders, 1, 50);
    let stuck = doc! {"failCommands": ["update"], "failInternalCommands": true, "namespace": out.namespace(), "blockConnection": true, "blockTimeMS": 3000};
    db.failing(&CLUSTER.shards[0].members, 1, stuck, || {
        let shard = connect_directly(&CLUSTER.shards[0].members[0]).database("admin");
        let times_entered = || {
            let reply =
                shard.run_command(doc! {"getParameter": 1, "failpoint.failCommand": 1}).run();
            number(&reply.unwrap()["failpoint.failCommand"]["timesEntered"])
        };
        let before = times_entered();
        let doomed = refresh.start();
        eventually("the refresh to be held up", || (times_entered() > before).then_some(()));
        doomed.signal("KILL");
    });
    assert_eq!(refresh.run().json()["incremental"]["builds"], 0);
    assert_current(&job, &out);
}

#[test]
fn a_follower_outlives_its_worker_and_its_coordinator_and_obeys_operators() {
    let db = Db::sharded();
    let (orders, out) = (in_halves(&db), db.collection("out"));
    let deployed = Deployed::durable(&db, &CLUSTER.hosts());
    let job = rollup().from(&orders);
    let follower =
        incremental(&job, &out).switch("--follow").flag("--id", "live").on(&deployed).start();
    await_current(&job, &out);
    for (seed, victim) in [(1, "worker-0"), (2, "worker-1"), (3, "coordinator")] {
        deployed.launcher.restart(victim).unwrap();
        churn(&orders, seed, 30);
        await_current(&job, &out);
    }

    deployed.ask(&["pause", "live"]);
    thread::sleep(Duration::from_secs(1));
    let before = as_bytes(&out.rows());
    churn(&orders, 4, 30);
    thread::sleep(Duration::from_secs(2));
    assert!(as_bytes(&out.rows()) == before);
    deployed.ask(&["resume", "live"]);
    await_current(&job, &out);

    let receipt = deployed.ask(&["cancel", "live"]);
    assert_eq!(
        (&receipt["state"], &receipt["incremental"]["builds"]),
        (&"cancelled".into(), &0.into())
    );
    assert_eq!(follower.wait().json()["state"], "cancelled");
}

#[test]
fn the_metrics_and_the_web_page_show_how_current_a_target_is() {
    let db = Db::replica_set();
    let (input, out) = (db.collection("in").numbered(10), db.collection("out"));
    let address = free_address("127.0.0.1").unwrap();
    let mut deployed = Deployed::with(&["--http", &address]);
    deployed.add_worker(&host(0), &[]);
    let job = incremental(&by_number().from(&input), &out).flag("--id", "live").on(&deployed);
    let _follower = job.switch("--follow").start();
    let lag = "shardmill_incremental_lag_seconds{target=";
    let metrics = eventually("the metrics", || {
        Some(http(&address, "GET /metrics", &[], "").1).filter(|it| it.contains(lag))
    });
    assert_mentions(&metrics, &["incremental_current_to_seconds{", "incremental_state_bytes{"]);
    Browser::open(&format!("http://{address}/#/jobs/live")).sees(&["Current to", "Lag", "State"]);
}

#[test]
fn the_limit_on_failed_documents_holds_across_a_refreshs_commits() {
    let db = Db::replica_set();
    let (source, out) = (db.collection("in").insert([doc! {"_id": -1}]), db.collection("out"));
    let job = summing("if (this.isBad) null.x; emit(0, 1);").from(&source);
    let refresh = incremental(&job, &out).set("shardmill.max_failed_documents=1");
    refresh.run();
    source.insert((0..5000).map(|n| doc! {"_id": n, "isBad": n == 0 || n == 4999}));
    refresh.fails(1, &["max_failed_documents", "4999"]);
    assert_eq!(refresh.run().count("skipped_documents"), 1);
    assert_totals(&out.rows(), &[("0", 4999)]);
}
