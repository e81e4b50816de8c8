//! A target whose state is of no use is built again, and the receipt says why.

use super::orders::*;
use crate::support::*;

#[track_caller]
fn assert_rebuilds(job: &Job, target: &Collection, cause: &str) {
    assert_mentions(&incremental(job, target).run().warnings(), &["rebuilt", cause]);
    assert_current(job, target);
}

#[test]
fn another_job_or_input_rebuilds() {
    let db = Db::sharded();
    let (orders, out) = (filled(db.collection("orders")), db.collection("out"));
    let mut job =
        summing("emit(this.region, times);").set("shardmill.scope={times: 1}").from(&orders);
    incremental(&job, &out).run();
    for (setting, cause) in [
        ("shardmill.scope={times: 2}", "scope"),
        ("mongo.input.query={paid: true}", "filter"),
        ("mongo.input.collation={locale: 'en'}", "collation"),
    ] {
        job = job.set(setting);
        assert_rebuilds(&job, &out, cause);
    }
    db.collection("system.js").insert([doc! {"_id": "rate", "value": 2}]);
    assert_rebuilds(&job, &out, "system.js");
    let orders = orders.shard(doc! {"_id": 1}, &[]);
    assert_rebuilds(&job, &out, "shard key");
    orders.handle.drop().run().unwrap();
    orders.insert([doc! {"region": 9, "paid": true}]);
    assert_rebuilds(&job, &out, "input collection");
}

#[test]
fn a_target_or_a_state_that_others_have_touched_is_rebuilt() {
    let db = Db::replica_set();
    let (orders, out) = (filled(db.collection("orders")), db.collection("out"));
    let state = db.collection("shardmill.state.out");
    let job = rollup().from(&orders);
    let deployed = Deployed::on(&[&host(0)], &[]);
    incremental(&job, &out).on(&deployed).run();

    // The same worker has just refreshed the target, and has sessions to spare.
    let stray = map_only("emit('stray' + this._id, 1);").from(&orders).to(&out, "merge");
    stray.set("shardmill.output.commit=task").on(&deployed).run();
    assert_rebuilds(&job, &out, "another job or program wrote");
    out.handle.delete_one(doc! {"_id": "all"}).run().unwrap();
    assert_rebuilds(&job, &out, "another job or program wrote");
    out.handle.drop().run().unwrap();
    assert_rebuilds(&job, &out, "dropped or replaced");

    state.handle.delete_many(doc! {"_id": {"$gt": 0}}).run().unwrap();
    churn(&orders, 1, 10);
    assert_rebuilds(&job, &out, "damaged");
    state
        .handle
        .update_one(doc! {"_id": "checkpoint"}, doc! {"$set": {"version": 2}})
        .run()
        .unwrap();
    assert_rebuilds(&job, &out, "another release");

    assert_mentions(&shardmill(&["forget", &out.uri()]).succeeded().stdout, &["removed"]);
    assert_eq!(db.names(), ["full", "orders", "out"]);
    assert_mentions(&shardmill(&["forget", &out.uri()]).succeeded().stdout, &["has no state"]);
}

#[test]
fn an_oplog_that_no_longer_reaches_back_rebuilds() {
    let launcher = Launcher::new().unwrap();
    let mut servers = servers(&launcher);
    servers
        .arguments
        .extend(["--replSet", "tiny", "--oplogSize", "1", "--syncdelay", "1"].map(Into::into));
    let address = block_on(servers.standalone("tiny", &host(0)));
    let admin = connect_directly(&address).database("admin");
    let members = doc! {"_id": "tiny", "members": [{"_id": 0, "host": &address}]};
    admin.run_command(doc! {"replSetInitiate": members}).run().unwrap();
    let db = Db::at(&address, "replicaSet=tiny");
    let (input, out) = (db.collection("in").numbered(10), db.collection("out"));
    let job = by_number().from(&input);
    incremental(&job, &out).run();

    input.handle.delete_one(doc! {"_id": 3}).run().unwrap();
    let oplog = db.client.database("local").collection::<Document>("oplog.rs");
    eventually("the oplog to turn over", || {
        db.collection("noise").insert([doc! {"pad": ".".repeat(300_000)}]);
        oplog.find_one(doc! {"ns": input.namespace()}).run().ok()?.is_none().then_some(())
    });
    assert_rebuilds(&job, &out, "oplog no longer reaches back");
}

#[test]
fn a_change_that_a_full_run_would_fail_on_leaves_the_target_as_it_was() {
    let db = Db::replica_set();
    let users =
        db.collection("users").insert([doc! {"_id": 1, "name": "a"}, doc! {"_id": 2, "name": "b"}]);
    let out = db.collection("out");
    let job = incremental(&map_only("emit(this.name.toLowerCase(), this._id);").from(&users), &out);
    job.run();
    let rename = |name: Bson| {
        users.handle.update_one(doc! {"_id": 2}, doc! {"$set": {"name": name}}).run().unwrap();
    };
    rename(Bson::Null);
    job.fails(1, &["map failed on", "2"]);
    rename("A".into());
    job.fails(1, &["same _id"]);
    assert_totals(&out.rows(), &[("a", 1), ("b", 2)]);
    rename("c".into());
    assert_eq!(job.run().count("input_documents"), 1);
    assert_totals(&out.rows(), &[("a", 1), ("c", 2)]);
}

#[test]
fn a_write_just_after_the_target_appears_is_noticed() {
    for db in [Db::replica_set(), Db::sharded()] {
        let (orders, out) = (filled(db.collection("orders")), db.collection("out"));
        let job = rollup().from(&orders);
        let build = incremental(&job, &out).start();
        let spoil =
            || out.handle.update_one(doc! {"_id": "all"}, doc! {"$set": {"value": -1}}).run();
        while !spoil().is_ok_and(|outcome| outcome.matched_count == 1) {
            assert!(!build.stderr().contains("error"), "{}", build.stderr());
        }
        let warnings =
            build.wait().succeeded().warnings() + &incremental(&job, &out).run().warnings();
        assert_mentions(&warnings, &["rebuilt", "wrote to it"]);
        assert_current(&job, &out);
    }
}

#[test]
fn indexes_that_a_job_needs_or_asks_for_count_as_part_of_it() {
    let db = Db::replica_set();
    let source =
        db.collection("in").insert([doc! {"_id": 1, "x": "mill"}, doc! {"_id": 2, "y": "mill"}]);
    let (source, out) = (source.index(doc! {"key": {"x": "text"}}), db.collection("out"));
    let job = Job::copy().from(&source).flag("--query", "{$text: {$search: 'mill'}}");
    incremental(&job, &out).run();
    source.handle.drop_indexes().run().unwrap();
    source.index(doc! {"key": {"x": "text", "y": "text"}});
    assert_mentions(&incremental(&job, &out).run().warnings(), &["rebuilt", "text index"]);
    assert_eq!(out.count(doc! {}), 2);

    let indexed = incremental(&job, &out)
        .set("shardmill.output.indexes=[{key: {x: 1}, unique: true}, {key: {y: 'text'}}]");
    assert_mentions(&indexed.run().warnings(), &["rebuilt", "lacked an index"]);
    assert_eq!(indexed.run().warnings(), "");
}

#[test]
fn one_id_cannot_reach_two_shards_of_the_target() {
    let db = Db::sharded();
    let source = db.collection("in").insert([doc! {"_id": 1, "key": "a", "part": 1}]);
    let out = db.collection("out").shard(doc! {"part": 1}, &[doc! {"part": 10}]);
    let job = map_only("emit(this.key, {part: this.part});")
        .set("shardmill.output.shape=fields")
        .from(&source);
    incremental(&job, &out).run();
    source.insert([doc! {"_id": 2, "key": "a", "part": 20}]);
    incremental(&job, &out).fails(1, &["_id"]);
    assert_eq!(out.count(doc! {}), 1);
}
