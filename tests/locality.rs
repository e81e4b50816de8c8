//! Splits are read on the host that stores them, or the receipt says why not.

use std::collections::BTreeMap;

use bson::DateTime;

use crate::support::*;

const DAY_MS: i64 = 24 * 3600 * 1000;

#[test]
fn yearly_means_are_the_servers_and_each_shard_is_read_through_its_own_mongos() {
    let db = Db::sharded();
    let days = (7305..12_500)
        .map(|day| doc! {"_id": DateTime::from_millis(day * DAY_MS), "bc10Year": 4.0 + (day % 997) as f64 / 300.0});
    let middle = doc! {"_id": DateTime::from_millis(10_000 * DAY_MS)};
    let source = db.collection("yields.in").shard(doc! {"_id": 1}, &[middle]).fill(days);
    let by_year = [doc! {"$group": {"_id": {"$year": "$_id"}, "value": {"$avg": "$bc10Year"}}}];
    let expected = totals(
        &source.handle.aggregate(by_year).run().unwrap().map(Result::unwrap).collect::<Vec<_>>(),
    );
    let shards: Vec<_> = CLUSTER.shards.iter().map(|shard| shard.members[0].clone()).collect();
    let deployed = Deployed::beside_the_shards();

    let listings = [
        String::new(),
        CLUSTER.routers.join(" "),
        format!("mongodb://{}", CLUSTER.routers.join(",mongodb://")),
    ];
    for (example, routers) in
        ["treasury.toml", "native.toml", "treasury.js"].into_iter().zip(listings)
    {
        let job = Job::file(repository("examples/treasury").join(example))
            .set(SMALL_SPLITS)
            .set("shardmill.locality.wait=unlimited");
        let job = job
            .set(&format!("mongo.input.mongos_hosts={routers}"))
            .from(&source)
            .to(&db.collection("out"), "replace");
        let (outcome, _) = db.examined(&shards, || job.on(&deployed).run());
        outcome.assert_all_local();
        let means = totals(&db.collection("out").rows());
        assert!(
            means.keys().eq(expected.keys())
                && means.iter().all(|(year, mean)| (mean - expected[year]).abs() < 1e-9)
        );
    }

    // The shards' profilers know which mongos asked, by its port.
    for (shard, router) in shards.iter().zip(&CLUSTER.routers) {
        let profile = connect_directly(shard)
            .database(db.handle.name())
            .collection::<Document>("system.profile");
        let reads = doc! {"command.find": "yields.in", "nreturned": {"$gt": 0}};
        let asker = |entry: Document| {
            Bson::from(entry).into_relaxed_extjson()["command"]["$client"]["mongos"]["host"].clone()
        };
        let askers: Vec<_> =
            profile.find(reads).run().unwrap().map(Result::unwrap).map(asker).collect();
        let is_local = |asker: &serde_json::Value| {
            asker.as_str().unwrap().rsplit(':').next() == router.rsplit(':').next()
        };
        assert!(!askers.is_empty() && askers.iter().all(is_local), "{askers:?}");
    }
}

#[test]
fn a_shard_with_no_worker_is_read_remotely_and_the_receipt_says_so() {
    let db = Db::sharded();
    let deployed = Deployed::on(&CLUSTER.hosts()[..1], &[]);
    let job = by_number()
        .set("shardmill.locality.wait=unlimited")
        .from(&db.collection("in").in_halves(4000));
    let outcome = job.on(&deployed).run();
    assert_each_once(&outcome.rows(), 0..4000);
    assert!((1..outcome.count("splits")).contains(&outcome.count("local_splits")));
    assert_mentions(
        &outcome.json()["not_local"].to_string(),
        &["shard1: no worker that could take the job was running on", CLUSTER.hosts()[1]],
    );
}

#[test]
fn a_listed_router_that_is_down_or_is_no_mongos_is_passed_over() {
    let db = Db::sharded();
    let down = shardmill_sandbox::free_address(&host(1)).unwrap();
    let shard = &CLUSTER.shards[1].members[0];
    let routers = format!("mongo.input.mongos_hosts={} {down} {shard}", CLUSTER.routers[0]);
    let outcome = by_number()
        .set(&routers)
        .from(&db.collection("in").in_halves(2000))
        .on(&Deployed::beside_the_shards())
        .run();
    assert_each_once(&outcome.rows(), 0..2000);
    assert_mentions(&outcome.warnings(), &[&down, "is not a mongos"]);
    assert_mentions(&outcome.json()["not_local"].to_string(), &["shard1: no mongos is known"]);
}

#[test]
fn explain_lists_splits_by_shard_host_and_mongos_and_writes_nothing() {
    let db = Db::sharded();
    let plan = by_number()
        .from(&db.collection("in").in_halves(4000))
        .to(&db.collection("out"), "merge")
        .explain();
    for (shard, router) in ["shard0", "shard1"].iter().zip(&CLUSTER.routers) {
        assert!(
            plan.lines().any(|line| line.starts_with(shard) && line.contains(router)),
            "{plan}"
        );
    }
    assert_eq!(db.names(), ["in"]);
}

#[test]
fn four_workers_all_read_an_unsharded_collection() {
    let db = Db::standalone();
    let deployed = Deployed::on(&[host(1).as_str(); 4], &[]);
    let running =
        slowly_by_number().from(&db.collection("in").numbered(12_000)).on(&deployed).start();
    let mut was_busy = BTreeMap::new();
    deployed.mapped(1);
    eventually("every worker to map", || {
        for worker in deployed.ask(&["workers"]).as_array().unwrap() {
            *was_busy.entry(worker["worker_id"].to_string()).or_insert(false) |=
                worker["busy_slots"] == 1;
        }
        was_busy.values().all(|busy| *busy).then_some(())
    });
    assert_each_once(&running.wait().succeeded().rows(), 0..12_000);
}
