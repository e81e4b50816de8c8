//! Every output mode on every kind of target, and the results that a target cannot take.

use bson::{Binary, Decimal128, Timestamp, spec::BinarySubtype};

use crate::support::*;

fn old_counts() -> [Document; 2] {
    [
        doc! {"_id": "old", "value": 1},
        doc! {"_id": "stone", "value": 10, "note": "kept by set alone"},
    ]
}

fn every_mode(db: &Db, prepare: impl Fn(Collection) -> Collection) {
    let job = summing(WORDS).from(&db.collection("in").sentences());
    let target = |mode: &str| prepare(db.collection(mode)).insert(old_counts());
    let after = |mode: &str| {
        let outcome = job.clone().set("mongo.output.batch.size=3").to(&target(mode), mode).run();
        assert_eq!(
            (outcome.json()["published"].as_str(), outcome.count("published_documents")),
            (Some("all"), 4)
        );
        assert_eq!(db.collection(mode).count(doc! {"note": {"$exists": true}}), 0);
        db.collection(mode).rows()
    };
    assert_totals(&after("replace"), &WORD_COUNTS);
    assert_totals(&after("merge"), &[&WORD_COUNTS[..], &[("old", 1)]].concat());
    assert_totals(
        &after("reduce"),
        &[("mill", 1), ("and", 2), ("stone", 13), ("wheel", 1), ("old", 1)],
    );

    let inserted = target("insert");
    job.clone().to(&inserted, "insert").fails(1, &[r#""stone""#, "already has that _id"]);
    inserted.handle.delete_one(doc! {"_id": "stone"}).run().unwrap();
    job.to(&inserted, "insert").run();
    assert_totals(&inserted.rows(), &[&WORD_COUNTS[..], &[("old", 1)]].concat());

    let changed = target("set");
    let outcome = map_only("emit(this.x, {length: this.x.length});")
        .from(&db.collection("in"))
        .to(&changed, "set")
        .run();
    assert_eq!(
        (
            changed.count(doc! {}),
            changed.count(doc! {"value": 10, "note": {"$exists": true}, "length": 5})
        ),
        (2, 1)
    );
    assert_mentions(&outcome.warnings(), &["2 results were not set"]);
    assert_eq!(db.names(), ["in", "insert", "merge", "reduce", "replace", "set"]);
}

#[test]
fn every_mode_on_every_deployment() {
    for db in Db::on_every_deployment().iter() {
        every_mode(db, |target| target);
    }
    every_mode(&Db::sharded(), |target| target.shard(doc! {"_id": "hashed"}, &[]));
}

#[test]
fn a_target_sharded_on_another_key_keeps_one_document_for_each_id() {
    let db = Db::sharded();
    let source = db.collection("in").numbered(100);
    let script = |region: &str| {
        Job::script(&format!(
            "function map() {{ emit(this.n, {{region: {region}}}); }} function reduce(k, v) {{ \
             return v.at(-1); }}"
        ))
    };
    let target =
        db.collection("out").shard(doc! {"value.region": 1}, &[doc! {"value.region": "m"}]);
    for (mode, region) in [
        ("insert", "east"),
        ("merge", "west"),
        ("merge", "west"),
        ("reduce", "east"),
        ("replace", "west"),
    ] {
        script(&format!("'{region}'")).from(&source).to(&target, mode).run();
        assert_eq!(
            (target.count(doc! {}), target.count(doc! {"value.region": region})),
            (100, 100),
            "{mode}"
        );
    }
    assert_eq!(
        target.chunks().iter().map(|chunk| chunk.get_str("shard").unwrap()).collect::<Vec<_>>(),
        ["shard0", "shard1"]
    );
    map_only("emit(this.n, {seen: true});").from(&source).to(&target, "set").run();
    assert_eq!(target.count(doc! {"seen": true, "value.region": "west"}), 100);

    let before = as_bytes(&target.rows());
    map_only("emit(this.n, this.n == 42 ? {} : {region: 'x'});")
        .from(&source)
        .to(&target, "merge")
        .fails(1, &["key 42", "value.region"]);
    map_only("emit(this.n, {'value.region': 'a'});")
        .from(&source)
        .to(&target, "set")
        .fails(1, &["cannot change the shard key"]);
    map_only("emit(7, {region: this.n ? 'a' : 'z'});")
        .query(&doc! {"n": {"$lt": 2}})
        .from(&source)
        .to(&target, "replace")
        .fails(1, &["key 7"]);
    assert!(as_bytes(&target.rows()) == before);
}

#[test]
fn replace_keeps_what_defines_the_target() {
    let db = Db::sharded();
    let options =
        doc! {"validator": {"value": {"$gte": 0}}, "collation": {"locale": "en", "strength": 2}};
    let target = db.create("out", options).shard(doc! {"_id": "hashed"}, &[]).insert(old_counts());
    let target = target
        .index(doc! {"key": {"value": -1}})
        .index(doc! {"key": {"note": 1}, "sparse": true, "collation": {"locale": "simple"}});
    let definition = || {
        let listed = |command| {
            db.handle
                .run_cursor_command(command)
                .run()
                .unwrap()
                .map(Result::unwrap)
                .collect::<Vec<_>>()
        };
        let options =
            listed(doc! {"listCollections": 1, "filter": {"name": "out"}})[0]["options"].clone();
        let mut indexes = listed(doc! {"listIndexes": "out"});
        indexes.sort_by_key(|index| index["name"].to_string());
        (options, indexes, target.sharding()["key"].clone())
    };
    let before = definition();
    by_number().from(&db.collection("in").in_halves(2000)).to(&target, "replace").run();
    assert_each_once(&target.rows(), 0..2000);
    assert_eq!(definition(), before);
}

#[test]
fn reduce_finalizes_as_the_server_does() {
    let db = Db::standalone();
    let source = db.collection("in").sentences();
    let map = format!("function () {{ {WORDS} }}");
    let reduce = "function (k, v) { return Array.sum(v); }";
    let finalize = "function (k, n) { return 2 * n; }";
    let [ours, theirs] = ["ours", "theirs"].map(|name| db.collection(name).insert(old_counts()));
    Job::script(&format!("var map = {map}, reduce = {reduce}, finalize = {finalize}"))
        .from(&source)
        .to(&ours, "reduce")
        .run();
    db.run(doc! {"mapReduce": "in", "map": map, "reduce": reduce, "finalize": finalize, "out": {"reduce": "theirs"}});
    assert_eq!(totals(&ours.rows())["stone"], 32.0);
    assert_eq!(as_bytes(&ours.rows()), as_bytes(&theirs.rows()));
}

#[test]
fn a_job_whose_output_is_its_input_must_name_its_mode() {
    let db = Db::sharded();
    let source = db.collection("in").in_halves(3000);
    let job = map_only("emit(this._id, {twice: 2 * this.n});").set(SMALL_SPLITS).from(&source);
    job.clone()
        .flag("--output", &source.uri().replace(&CLUSTER.routers[0], &CLUSTER.routers[1]))
        .fails(2, &["mongo.output.mode"]);
    job.to(&source, "set").run();
    let is_right = doc! {"pad": {"$type": "string"}, "_id": {"$type": "int"}, "$expr": {"$eq": ["$twice", {"$multiply": [2, "$n"]}]}};
    assert_eq!((source.count(doc! {}), source.count(is_right)), (3000, 3000));
    by_number().from(&source).to(&source, "replace").run();
    assert_each_once(&source.rows(), 0..3000);
}

#[test]
fn a_job_with_no_code_copies_every_type_byte_for_byte() {
    let decimal = |text: &str| text.parse::<Decimal128>().unwrap();
    let document = doc! {
        "_id": "all", "2": 42, "1": -0.0, "a.b": 1, "$odd": {"$gt": 1}, "price": decimal("0.10"), "nan": decimal("NaN"), "keys": odd_keys(),
        "old": Binary { subtype: BinarySubtype::UuidOld, bytes: vec![7; 16] }, "undefined": Bson::Undefined,
        "symbol": Bson::Symbol("s".into()), "code": Bson::JavaScriptCode("1".into()), "pattern": bson::Regex { pattern: "(?#".try_into().unwrap(), options: "x".try_into().unwrap() },
    };
    for db in Db::on_every_deployment() {
        let source = db.collection("in").insert([
            document.clone(),
            doc! {"_id": {"x": 1}, "large": "x".repeat(16 * 1024 * 1024 - 100)},
        ]);
        let empty_stamp = doc! {"_id": 0, "stamp": Timestamp { time: 0, increment: 0 }};
        // Not every release of 6.0 can store one.
        if db.is_at_least(7) {
            db.run(
                doc! {"insert": "in", "documents": [empty_stamp], "bypassEmptyTsReplacement": true},
            );
        }
        for target in [db.collection("new"), db.collection("there").insert([doc! {"_id": "all"}])] {
            Job::copy().from(&source).to(&target, "merge").run();
            assert!(
                as_bytes(&target.rows()) == as_bytes(&source.rows()),
                "{:?}",
                target.find(doc! {"large": null})
            );
        }
    }
}

#[test]
fn a_result_that_the_target_cannot_take_is_named_and_changes_nothing() {
    for db in Db::on_every_deployment() {
        let source = db.collection("in").numbered(1500);
        let target = db.create("out", doc! {"validator": {"value.size": {"$not": {"$gt": 5000}}}});
        let target = target.index(
            doc! {"key": {"value.code": 1}, "unique": true, "sparse": true, "name": "by_code"},
        );
        let target = target.insert([
            doc! {"_id": "old", "value": {"code": "taken"}},
            doc! {"_id": 1, "value": {}},
            doc! {"_id": 1400, "value": {}},
        ]);
        let before = as_bytes(&target.rows());
        for (modes, emit, mentioning) in [
            (&["merge"][..], "emit([1, 2], {})", &["[1.0,2.0]", "array"][..]),
            (&["merge"], "emit({$gt: 1}, {})", &["$gt"]),
            (&["merge"], "emit('k'.repeat(9e6), 'v'.repeat(9e6))", &["kkk", "16 MiB"]),
            (&["merge", "replace"], "emit(7, {})", &["key 7", "same _id"]),
            (
                &["merge", "replace"],
                "emit(1400, {size: 5001})",
                &["key 1400", "validation", "value.size"],
            ),
            (&["merge", "replace"], "emit(1400, {code: 1})", &["by_code"]),
            (
                &["merge"],
                "emit(1400, {code: ['free', 'taken']})",
                &["key 1400", "by_code", r#""old""#],
            ),
            (&["set"], "emit(1400, {'value.size': 5001})", &["key 1400", "validator"]),
            (&["set"], "emit(1400, {'value.code': 'taken'})", &["key 1400", "by_code"]),
            (&["set"], "emit(1400, 5)", &["1400", "document of fields"]),
        ] {
            for mode in modes {
                let job = map_only(&format!(
                    "if (this.n == 1400) {emit}; else emit(this.n, {{code: this.n}});"
                ));
                assert_eq!(
                    job.from(&source).to(&target, mode).fails(1, mentioning).json()["published"],
                    "none"
                );
                assert!(
                    as_bytes(&target.rows()) == before && db.names() == ["in", "out"],
                    "{mode}: {emit}"
                );
            }
        }
    }
}

#[test]
fn targets_that_cannot_be_written_safely_are_refused() {
    let db = Db::replica_set();
    let job = summing(WORDS).from(&db.collection("in").sentences());
    for (name, options, mentioning) in [
        ("view", doc! {"viewOn": "in", "pipeline": []}, "view"),
        ("series", doc! {"timeseries": {"timeField": "at"}}, "time series"),
        ("capped", doc! {"capped": true, "size": 1000}, "capped"),
    ] {
        job.clone().to(&db.create(name, options), "replace").fails(2, &[mentioning]);
    }
    job.clone().to(&db.collection("absent"), "set").fails(2, &["does not exist"]);
    job.to(&db.collection("shardmill.journal"), "merge").fails(2, &["belongs to"]);
    map_only(WORDS)
        .from(&db.collection("in"))
        .to(&db.collection("out"), "reduce")
        .fails(2, &["needs a job that reduces"]);
}

#[test]
fn a_key_meets_the_stored_id_under_the_targets_collation() {
    let db = Db::replica_set();
    let target = db
        .create("out", doc! {"collation": {"locale": "en", "strength": 2}})
        .insert([doc! {"_id": "STONE", "value": 10}]);
    let job = summing(WORDS).from(&db.collection("in").sentences());
    job.clone().to(&target, "reduce").fails(1, &["STONE", "collation"]);
    job.to(&target, "merge").run();
    assert_totals(&target.rows(), &[("mill", 1), ("and", 2), ("STONE", 3), ("wheel", 1)]);
}
