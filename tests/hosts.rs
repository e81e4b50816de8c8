//! Workers come and go on their own schedule.

use shardmill_sandbox::free_address;

use crate::support::*;

#[test]
fn a_worker_may_start_first_and_finds_its_own_host() {
    let db = Db::standalone();
    let address = free_address("127.0.0.1").unwrap();
    let absent = free_address("127.0.0.1").unwrap();
    let listen = free_address(&host(0)).unwrap();
    let worker = Running::start(
        BINARY,
        &["worker", "--coordinator", &format!("{absent},{address}"), "--listen", &listen],
    );
    eventually("it to say so", || worker.stderr().contains(&format!("{address}: ")).then_some(()));
    shardmill(&["health", &listen]).failed(1, &["no coordinator"]);

    let _coordinator = Running::start(BINARY, &["coordinator", "--listen", &address]);
    eventually("it to register", || {
        (shardmill(&["health", &listen]).status == Some(0)).then_some(())
    });
    summing(WORDS)
        .from(&db.collection("in").sentences())
        .flag("--coordinator", &address)
        .run()
        .assert_all_local();
}

#[test]
fn a_worker_that_joins_during_a_job_gets_its_share() {
    let db = Db::sharded();
    let mut deployed = Deployed::on(&CLUSTER.hosts()[..1], &[]);
    let running =
        slowly_by_number().from(&db.collection("in").in_halves(10_000)).on(&deployed).start();
    deployed.mapped(1);
    deployed.add_worker(CLUSTER.hosts()[1], &[]);
    assert_eq!(deployed.ask(&["workers"])[1]["busy_slots"], 1);
    assert_each_once(&running.wait().succeeded().rows(), 0..10_000);
}

#[test]
fn sigterm_drains_a_worker_and_no_work_is_redone() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    let running =
        slowly_by_number().from(&db.collection("in").in_halves(8000)).on(&deployed).start();
    deployed.mapped(2000);
    let draining = &deployed.cluster.workers[1];
    signal(draining.id, "TERM");
    eventually("the drain", || (deployed.ask(&["workers"])[1]["draining"] == true).then_some(()));

    let outcome = running.wait().succeeded();
    assert_each_once(&outcome.rows(), 0..8000);
    assert!(
        outcome.count("retries") == 0 && outcome.count("local_splits") < outcome.count("splits"),
        "{}",
        outcome.stderr
    );
    eventually("the worker to stop", || (!draining.is_running()).then_some(()));
}

#[test]
fn a_drain_ends_at_its_deadline() {
    let db = Db::standalone();
    let deployed = Deployed::on(&[&host(0)], &["--drain-wait", "200ms"]);
    let _endless =
        summing("for (;;);").from(&db.collection("in").sentences()).on(&deployed).start();
    deployed.mapped(1);
    signal(deployed.cluster.workers[0].id, "TERM");
    eventually("the worker to stop", || (!deployed.cluster.workers[0].is_running()).then_some(()));
    assert!(deployed.spill_files().is_empty());
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert_mentions(
            &shardmill(&["completions", shell]).succeeded().stdout,
            &["drain-wait", "tls-ca"],
        );
    }
}
