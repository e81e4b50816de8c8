//! What a job does to a target's indexes and settings, and what it foresees of them.

use crate::support::*;

fn indexes(target: &Collection) -> Vec<Vec<u8>> {
    let reply = target.db.run(doc! {"listIndexes": target.handle.name()});
    let listed = reply.get_document("cursor").unwrap().get_array("firstBatch").unwrap();
    // Only the order of an index's options may change.
    let sorted = |index: &Bson| {
        let mut options: Vec<_> = index.as_document().unwrap().clone().into_iter().collect();
        options.sort_by(|a, b| a.0.cmp(&b.0));
        let as_number = |(name, value): (String, Bson)| {
            (name, value.as_i64().map_or(value, |long| (long as i32).into()))
        };
        options.into_iter().map(as_number).collect()
    };
    as_bytes(&listed.iter().map(sorted).collect::<Vec<Document>>())
}

#[test]
fn a_job_that_fails_leaves_no_index() {
    for db in Db::on_every_deployment() {
        let source = db.collection("in").numbered(3);
        let unique =
            "shardmill.output.indexes=[{key: {value: 1}, unique: true}, {key: {other: 1}}]";
        let refused = |stored: Vec<Document>, map: &str, mode: &str, problem: &str| {
            let target = db.collection("out");
            target.handle.drop().run().unwrap();
            let target = target.insert(stored);
            let before = (indexes(&target), as_bytes(&target.rows()));
            map_only(map).from(&source).set(unique).to(&target, mode).fails(1, &[problem]);
            assert_eq!((indexes(&target), as_bytes(&target.rows())), before, "{map}");
            assert_eq!(db.names(), ["in", "out"]);
        };
        let stored = |values: &[i32]| {
            values.iter().zip(0..).map(|(value, id)| doc! {"_id": id + 2, "value": value}).collect()
        };
        refused(
            stored(&[7, 1]),
            "emit(this.n, this.n);",
            "merge",
            "the same value in the unique index",
        );
        refused(stored(&[7, 8, 8]), "emit(this.n, this.n);", "merge", "cannot take a new index");
        refused(stored(&[7]), "emit(this.n + 10, 1);", "insert", "E11000");
        refused(
            stored(&[7, 2]),
            "emit(this.n, {value: this.n});",
            "set",
            "the same value in the unique index",
        );
        refused(
            stored(&[8, 8]),
            "emit(this.n, {modifiers: {$inc: {value: 1}}});",
            "update",
            "E11000",
        );

        let target = db.collection("good").insert([doc! {"_id": 9, "value": 9}]);
        map_only("emit(this.n, this.n);").from(&source).set(unique).to(&target, "merge").run();
        assert_eq!((indexes(&target).len(), target.count(doc! {})), (3, 4));
    }
}

#[test]
fn what_the_target_is_sure_to_refuse_fails_at_the_start() {
    let db = Db::sharded();
    let source = db.collection("in").numbered(3);
    let by_region = db.collection("by_region").shard(doc! {"region": 1}, &[]);
    let by_id = db
        .collection("by_id")
        .shard(doc! {"_id": 1}, &[])
        .index(doc! {"key": {"a": 1}, "name": "a"});
    let job = |target| map_only("sleep(1e6);").from(&source).to(target, "merge");
    job(&by_region).fails(2, &["shard key field region", "shardmill.output.shape=fields"]);
    for (wanted, status, problem) in [
        ("{key: {value: 1}, unique: true}", 2, "does not start with its shard key"),
        ("{key: {b: 1}, name: 'a'}", 1, "shardmill.output.indexes"),
        ("{key: {b: 'unheard of'}}", 1, "shardmill.output.indexes"),
    ] {
        job(&by_id).set(&format!("shardmill.output.indexes=[{wanted}]")).fails(status, &[problem]);
    }
}

#[test]
fn results_do_not_expire_in_staging() {
    let launcher = Launcher::new().unwrap();
    let mut servers = servers(&launcher);
    servers.arguments.extend(["--setParameter", "ttlMonitorSleepSecs=1"].map(Into::into));
    let db = Db::at(&block_on(servers.standalone("alone", &host(0))), "");
    let source = db.collection("in").numbered(40);
    // At this rate, the server looks for expired documents several times while they are written.
    let old_dates = map_only("emit(new Date(this.n), new Date(this.n));")
        .from(&source)
        .set("mongo.output.rate=15");
    let expiring = doc! {"key": {"value": 1}, "unique": true, "expireAfterSeconds": 5};
    let clustered =
        doc! {"clusteredIndex": {"key": {"_id": 1}, "unique": true}, "expireAfterSeconds": 5};
    let wanted = "shardmill.output.indexes=[{key: {value: 1}, expireAfterSeconds: 5}]";
    let cases = [
        (db.collection("merged").index(expiring.clone()), "merge", "unused=1"),
        (db.collection("replaced").index(expiring), "replace", "unused=1"),
        (db.create("clustered", clustered), "replace", "unused=1"),
        (db.create("indexed", doc! {}), "merge", wanted),
    ];
    let running = cases
        .each_ref()
        .map(|(target, mode, setting)| old_dates.clone().set(setting).to(target, mode).start());
    for ((target, ..), job) in cases.iter().zip(running) {
        assert_eq!(job.wait().succeeded().count("published_documents"), 40);
        eventually("the results to expire", || (target.count(doc! {}) == 0).then_some(()));
    }
}

#[test]
fn replace_keeps_the_index_of_the_shard_key_and_the_settings_of_the_balancer() {
    let db = Db::sharded();
    let source = db.collection("in").numbered(10);
    for (name, index) in [
        ("named", doc! {"key": {"value": 1}, "name": "by_value"}),
        ("longer", doc! {"key": {"value": 1, "other": -1}}),
        ("expiring", doc! {"key": {"value": 1}, "expireAfterSeconds": 60}),
    ] {
        let target = db.collection(name).index(index).shard(doc! {"value": 1}, &[]);
        db.admin(doc! {"configureCollectionBalancing": target.namespace(), "chunkSize": 7});
        let entries = db.client.database("config").collection::<Document>("collections");
        entries
            .update_one(doc! {"_id": target.namespace()}, doc! {"$set": {"noBalance": true}})
            .run()
            .unwrap();
        let before = indexes(&target);

        assert_eq!(by_number().from(&source).to(&target, "replace").run().warnings(), "");
        assert_eq!(indexes(&target), before, "{name}");
        let entry = target.sharding();
        assert_eq!(
            (number(&entry["maxChunkSizeBytes"]), entry.get_bool("noBalance").unwrap()),
            (7.0 * 1024.0 * 1024.0, true)
        );
    }
}

#[test]
fn a_collated_target_that_is_sharded_by_text() {
    let db = Db::sharded();
    let source = db
        .collection("in")
        .insert([doc! {"_id": "a", "region": "x"}, doc! {"_id": "b", "region": "y"}]);
    for (name, key) in [("by_region", doc! {"region": 1}), ("by_hash", doc! {"_id": "hashed"})] {
        let target =
            db.create(name, doc! {"collation": {"locale": "en", "strength": 2}}).shard(key, &[]);
        let target =
            target.insert([doc! {"_id": "A", "region": "X"}, doc! {"_id": "c", "region": "x"}]);
        Job::copy().from(&source).to(&target, "merge").run();
        let expected = [source.rows(), vec![doc! {"_id": "c", "region": "x"}]].concat();
        assert_eq!(as_bytes(&target.rows()), as_bytes(&expected));
    }
}

#[test]
fn updates_that_change_the_shard_key() {
    let db = Db::sharded();
    let source = db.collection("in").numbered(20);
    let target = db.collection("out").shard(doc! {"region": 1}, &[doc! {"region": 5}]);
    let target = target.insert((0..20).map(|n| doc! {"_id": n, "region": 0}));
    let updating = |update: &str| {
        map_only(&format!("emit(this.n, {update});")).from(&source).to(&target, "update")
    };

    let of_many = "{query: {region: 0}, modifiers: {$set: {region: 9}}, options: {multi: true, \
                   upsert: false}}";
    updating(of_many).fails(1, &["changes the shard key field region"]);
    assert_eq!(target.count(doc! {"region": 0}), 20);
    updating(
        "{query: {_id: this.n, region: 0}, modifiers: {$set: {region: 9}}, options: {upsert: \
         false}}",
    )
    .run();
    assert_eq!((target.count(doc! {"region": 9}), target.count(doc! {})), (20, 20));
}

#[test]
fn a_successor_ends_the_transaction_of_a_publisher_that_was_killed() {
    let launcher = Launcher::new().unwrap();
    let mut servers = servers(&launcher);
    servers
        .arguments
        .extend(["--setParameter", "transactionLifetimeLimitSeconds=3600"].map(Into::into));
    let db = Db::at(
        &block_on(servers.replica_set("set", &[Member::on(0)])).members[0],
        "replicaSet=set",
    );
    let source = db.collection("in").numbered(100);
    let target = db.collection("out").zeros(100);
    let job = by_number().from(&source).to(&target, "reduce").flag("--id", "once");

    // The reply to the batch is late, and its sender dies before it can commit.
    let late = doc! {"failCommands": ["update"], "namespace": target.namespace(), "blockConnection": true, "blockTimeMS": 2000};
    db.admin(doc! {"configureFailPoint": "failCommand", "mode": {"times": 1}, "data": late});
    let first = job.start();
    let open_transactions = || {
        number(
            &db.admin(doc! {"serverStatus": 1}).get_document("transactions").unwrap()["currentOpen"],
        )
    };
    eventually("a transaction", || (open_transactions() > 0.0).then_some(()));
    std::thread::sleep(std::time::Duration::from_millis(300));
    first.signal("KILL");
    assert_eq!(open_transactions(), 1.0);
    job.run();
    assert_each_once(&target.rows(), 0..100);
}
