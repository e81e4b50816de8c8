//! What can be learnt of a job before it runs in full.

use crate::support::*;

#[test]
fn explain_warns_of_what_would_be_slow_or_fail() {
    let db = Db::sharded();
    let deployed = Deployed::on(&CLUSTER.hosts()[..1], &[]);
    let source = db.collection("in").in_halves(4000);
    let absent = free_address("127.0.0.1").unwrap();
    let job = by_number().from(&source).on(&deployed);
    let routers = format!("mongo.input.mongos_hosts={} {absent}", CLUSTER.routers.join(" "));
    let risky = job
        .clone()
        .query(&doc! {"n": 5})
        .set(&routers)
        .set("mongo.input.consistency=snapshot")
        .set("mongo.input.rate=10");
    let cautions = ["no index serves", &format!("cannot reach {absent}"), "a snapshot lasts"];
    assert_mentions(
        &risky.explain(),
        &[&cautions[..], &["shard1 has no local worker", "KiB in "]].concat(),
    );
    let plain =
        job.query(&doc! {"_id": {"$gt": 5}}).set("mongo.input.consistency=snapshot").explain();
    assert!(
        !cautions.iter().chain(&["shard0 has no"]).any(|caution| plain.contains(caution)),
        "{plain}"
    );
    assert_mentions(
        &Job::copy().flag("-mapper", "cat").from(&source).on(&deployed).explain(),
        &["no worker has --allow-exec"],
    );
}

#[test]
fn a_sample_reads_little_and_writes_nothing() {
    let db = Db::sharded();
    let files = Files::new();
    let job =
        by_number().to(&db.collection("out"), "reduce").flag("--sample", "25").flag("--id", "once");
    let from_collection = job.clone().from(&db.collection("in").in_halves(4000)).run();
    assert_eq!((from_collection.rows().len(), from_collection.warnings()), (25, String::new()));
    for (name, numbers) in [("data/a.json", 0..10), ("data/b.json", 10..100_000)] {
        files.write(name, numbers.map(|n| format!("{{\"n\": {n}}}\n")).collect::<String>());
    }
    assert_each_once(&job.flag("--input", &files.path("data")).run().rows(), 0..25);
    assert_eq!(db.names(), ["in"]);
}
