//! After any changes, a refresh leaves what a full run would, and reads little.

use super::orders::*;
use crate::support::*;

/// Builds a target, and then changes the orders and refreshes it a few times.
fn assert_keeps_up(job: &Job, orders: &Collection, target: &Collection) {
    let job = job.clone().from(orders);
    incremental(&job, target).run();
    assert_current(&job, target);
    for _ in 0..2 {
        churn(orders, orders.count(doc! {}) + target.count(doc! {}), 60);
        let refreshed = incremental(&job, target).run();
        assert_eq!(refreshed.json()["incremental"]["builds"], 0, "{}", refreshed.warnings());
        assert!(refreshed.count("input_documents") < 100);
        assert_current(&job, target);
    }
}

#[test]
fn the_first_run_is_local_and_a_refresh_gives_the_servers_result() {
    let db = Db::sharded();
    let (orders, out) = (in_halves(&db), db.collection("out"));
    let deployed = Deployed::beside_the_shards();
    let map = "this.tags.forEach(tag => emit(tag, this.cents));";
    let job = summing(map).from(&orders).on(&deployed).set(DIRECT).flag("--id", "nightly");
    assert_mentions(&incremental(&job, &out).explain(), &["shardmill.state.out"]);
    let first = incremental(&job, &out).run();
    first.assert_all_local();
    assert_eq!((first.count("input_documents"), first.warnings()), (COUNT as u64, String::new()));

    orders.move_chunk(&doc! {"_id": COUNT / 2}, "shard0", false);
    churn(&orders, 1, 100);
    let refreshed = incremental(&job, &out).run();
    let function = format!("function () {{ {map} }}");
    db.run(doc! {"mapReduce": "orders", "map": function, "reduce": SUM, "out": "theirs"});
    assert_eq!(totals(&out.rows()), totals(&db.collection("theirs").rows()));
    let freshness = &refreshed.json()["incremental"];
    assert!(freshness["current_to"].as_f64() >= refreshed.json()["submitted_at"].as_f64());
    assert!(freshness["state_bytes"].as_u64() > Some(10_000));
    assert_mentions(&refreshed.stderr, &["current to", "state"]);
    assert_eq!(incremental(&job, &out).run().count("input_documents"), 0);
    assert_eq!(db.names(), ["orders", "out", "shardmill.state.out", "theirs"]);
}

#[test]
fn any_reducer_keeps_up_with_random_changes() {
    let db = Db::sharded();
    let orders = filled(db.collection("orders").shard(doc! {"region": 1}, &[doc! {"region": 2}]));
    let median = "function map() { this.tags.forEach(tag => emit(tag, this.cents)); }
        function reduce(key, all) { return all.sort((a, b) => a - b)[all.length >> 1]; }";
    // A sum, until it meets text.
    let odd_sum = "function map() { emit(this.region, this.cents % 997 == 0 ? '' : 0); }
        function reduce(key, values) { return Array.sum(values); }
        function finalize(key, sum) { return typeof sum; }";
    let jobs = [
        rollup(),
        rollup().query(&doc! {"cents": {"$lt": 500_000}}).set("mapreduce.job.reduces=3"),
        Job::script(median),
        summing("emit(this.paid ? 'a\\0' : 'a', this.cents);"),
        Job::script(odd_sum),
    ];
    for (number, job) in jobs.iter().enumerate() {
        assert_keeps_up(job, &orders, &db.collection(&format!("out{number}")));
    }
}

#[test]
fn results_of_any_shape_keep_up() {
    let db = Db::replica_set();
    let orders = filled(db.collection("orders"));
    let renamed = "function map() { emit(this.tags[1], this.cents); }
        function reduce(key, values) { return Math.max(...values); }
        function finalize(key, most) { return most % 2 ? null : {_id: key + most, most}; }";
    let jobs = [
        Job::copy().query(&doc! {"paid": true}),
        map_only(
            "if (this.paid) for (var tag of this.tags) emit(tag + '/' + this._id, this.cents);",
        ),
        summing("emit(this._id, this.cents);").set("mapreduce.job.reduces=0"),
        Job::script(renamed).set("shardmill.output.shape=fields"),
    ];
    for (number, job) in jobs.iter().enumerate() {
        assert_keeps_up(job, &orders, &db.collection(&format!("out{number}")));
    }
}

#[test]
fn python_and_rust_keep_up() {
    let db = Db::replica_set();
    let orders = filled(db.collection("orders"));
    let files = Files::new();
    let python = files.write(
        "most.py",
        "def map(order):\n    for tag in order['tags']:\n        yield tag, order['cents']\n\n\
         def reduce(key, values):\n    return max(values)\n",
    );
    assert_keeps_up(&Job::file(python), &orders, &db.collection("python"));

    let (lines, out) = (db.collection("lines").sentences(), db.collection("rust"));
    let words = Job::copy().set("mongo.job.mapper=wordcount").set("mongo.job.reducer=sum");
    let job = incremental(&words.from(&lines), &out);
    job.run();
    lines
        .handle
        .update_one(doc! {"x": "stone and wheel"}, doc! {"$set": {"x": "mill"}})
        .run()
        .unwrap();
    assert_eq!(job.run().count("input_documents"), 1);
    assert_totals(&out.rows(), &[("and", 1), ("mill", 2), ("stone", 2)]);
}

#[test]
fn a_target_with_a_shard_key_and_a_unique_index_keeps_up() {
    let db = Db::sharded();
    let out = db.collection("out").shard(doc! {"region": 1}, &[doc! {"region": 2}]);
    let out = out.index(doc! {"key": {"region": 1, "cents": 1, "order": 1}, "unique": true});
    let job =
        map_only("emit(this._id, {region: this.region, cents: this.cents, order: this._id});");
    assert_keeps_up(&job.set("shardmill.output.shape=fields"), &in_halves(&db), &out);
}

#[test]
fn several_inputs_with_ids_of_every_type_and_a_collation_keep_up() {
    let db = Db::replica_set();
    let caseless = doc! {"collation": {"locale": "en", "strength": 2}};
    let ids = || odd_keys().into_iter().map(|id| doc! {"_id": id, "word": "mill"});
    let [one, other] = ["one", "other"].map(|name| db.create(name, caseless.clone()));
    for document in ids() {
        // Some are equal under the collation.
        for collection in [&one, &other] {
            collection.handle.insert_one(&document).run().ok();
        }
    }
    let out = db.collection("out");
    let job = incremental(&summing("emit(this.word, 1);").from(&one).from(&other), &out);
    job.run();
    let count = one.count(doc! {}) as i32;
    assert_totals(&out.rows(), &[("mill", 2 * count)]);

    one.handle.update_many(doc! {}, doc! {"$set": {"word": "MILL"}}).run().unwrap();
    other.handle.delete_many(doc! {}).run().unwrap();
    assert_eq!(job.run().warnings(), "");
    assert_totals(&out.rows(), &[("MILL", count)]);
}

#[test]
fn a_transaction_larger_than_a_batch_is_taken_whole() {
    let db = Db::sharded();
    let (input, out) = (db.collection("in").in_halves(10_000), db.collection("out"));
    let job = summing("emit(this.n % 1000, this.add || 0);").from(&input);
    incremental(&job, &out).run();
    let mut session = db.client.start_session().run().unwrap();
    let update = |session: &mut _| {
        input.handle.update_many(doc! {}, doc! {"$set": {"add": 1}}).session(session).run()
    };
    session.start_transaction().and_run(update).unwrap();
    let tight = incremental(&job, &out).flag("--memory", "32MiB").flag("--slots", "1");
    assert_eq!(tight.run().json()["incremental"]["builds"], 0);
    assert_eq!(out.count(doc! {"value": 10}), 1000);
}

#[test]
fn what_cannot_be_kept_up_to_date_is_refused() {
    let (db, alone, files) = (Db::replica_set(), Db::standalone(), Files::new());
    let (input, out) = (db.collection("in").numbered(10), db.collection("out"));
    let view = db.create("view", doc! {"viewOn": "in", "pipeline": []});
    let series = db.create("series", doc! {"timeseries": {"timeField": "at"}});
    let job = || by_number().switch("--incremental");
    let usual = || job().from(&input).flag("--output", &out.uri());
    let reading = |place: &str| job().flag("--input", place).flag("--output", &out.uri());
    let pipeline = Job::copy().set("stage.one.script=function map() {}").switch("--follow");
    let programs = Job::copy().flag("--mapper", "cat").switch("--follow");
    for (job, reason) in [
        (reading(&alone.collection("in").numbered(1).uri()), "standalone"),
        (reading(&view.uri()), "a view"),
        (reading(&series.uri()), "time series"),
        (reading(&files.write("in.json", "{}")), "files"),
        (usual().set("mongo.job.input.format=com.mongodb.hadoop.GridFSInputFormat"), "GridFS"),
        (usual().set("mongo.input.limit=5"), "a limit"),
        (usual().set("mongo.input.sort={n: 1}"), "a sort"),
        (usual().set("mongo.input.query={$expr: {$lt: ['$at', '$$NOW']}}"), "$$NOW"),
        (usual().set("mongo.input.fields={_id: 0}"), "keep _id"),
        (usual().set("mongo.output.mode=merge"), "must be replace"),
        (job().from(&input), "no target"),
        (job().from(&input).to(&input, "replace"), "also its input"),
        (job().from(&input).to(&alone.collection("out"), "replace"), "standalone"),
        (pipeline.from(&input).flag("--output", &out.uri()), "pipeline"),
        (programs.from(&input).flag("--output", &out.uri()), "which document"),
    ] {
        job.fails(2, &["cannot be incremental", reason]);
    }
    assert_eq!((out.count(doc! {}), input.count(doc! {})), (0, 10));
}
