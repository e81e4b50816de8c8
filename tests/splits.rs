//! Every document once, whatever its key and however the input is cut.

use bson::oid::ObjectId;

use crate::support::*;

/// Reads `source` by both routes, expecting every document and at least `splits` splits.
#[track_caller]
fn assert_exact(source: &Collection, splits: u64) {
    for route in ROUTES {
        let outcome = by_number().set(route).from(source).run();
        assert_each_once(&outcome.rows(), source.numbers(doc! {}));
        assert!(outcome.count("splits") >= splits, "{}", outcome.stderr);
    }
}

fn ids_of_two_types(each: usize) -> impl Iterator<Item = Bson> {
    (0..each).flat_map(|n| [format!("user-{n:05}").into(), ObjectId::new().into()])
}

#[test]
fn ids_of_every_type_on_every_deployment() {
    for db in Db::on_every_deployment() {
        let source = db
            .collection("in")
            .fill(ids_of_two_types(2500).chain(odd_keys()).map(|id| doc! {"_id": id}));
        assert_exact(&source, 8);
    }
}

#[test]
fn one_odd_id_that_no_sample_would_find() {
    let db = Db::standalone();
    let ids = (0..10_000).map(|n| Bson::from(format!("user-{n:05}"))).chain([7.into()]);
    assert_exact(&db.collection("in").fill(ids.map(|id| doc! {"_id": id})), 4);
}

#[test]
fn a_dotted_shard_key_of_every_type_and_none_with_a_chunk_at_each() {
    let db = Db::sharded();
    let cuts = [Bson::Null, 200.into(), "m".into(), bson!({"a": 1}), true.into()]
        .map(|cut| doc! {"k.v": cut});
    let keys =
        (0..2000).map(Bson::from).chain(ids_of_two_types(1000)).chain(odd_keys()).chain(odd_keys());
    let documents = keys
        .map(|key| doc! {"k": {"v": key}})
        .chain([doc! {}, doc! {"k": 5}, doc! {"k": {}}].into_iter().cycle().take(300));
    assert_exact(&db.collection("in").shard(doc! {"k.v": 1}, &cuts).fill(documents), 10);
}

#[test]
fn a_hashed_field_anywhere_in_the_key() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    for (name, key, cuts) in [
        ("only", doc! {"_id": "hashed"}, vec![]),
        ("first", doc! {"user": "hashed", "region": 1}, vec![]),
        ("last", doc! {"region": 1, "user": "hashed"}, vec![doc! {"region": 1, "user": 0_i64}]),
    ] {
        let documents = (0..5000)
            .map(|n| doc! {"region": n % 3, "user": format!("u{n}")})
            .chain([doc! {}, doc! {"region": Bson::MaxKey}]);
        let source = db.collection(name).shard(key, &cuts).fill(documents);
        assert_exact(&source, 8);
        by_number()
            .set("shardmill.locality.wait=unlimited")
            .from(&source)
            .on(&deployed)
            .run()
            .assert_all_local();
    }
}

#[test]
fn a_compound_key_is_cut_in_key_order_and_not_field_by_field() {
    let db = Db::sharded();
    let pairs = (0..100).map(|n| doc! {"a": n / 10, "b": n % 10});
    let edges = [
        doc! {"b": 1},
        doc! {"a": Bson::MaxKey, "b": 1},
        doc! {"a": Bson::MaxKey, "b": Bson::MaxKey},
    ];
    assert_exact(
        &db.collection("in")
            .shard(doc! {"a": 1, "b": 1}, &[doc! {"a": 5, "b": 5}])
            .fill(pairs.chain(edges)),
        2,
    );
}

#[test]
fn an_index_longer_than_the_shard_key() {
    let db = Db::sharded();
    let source = db.collection("in").index(doc! {"key": {"a": 1, "down": -1, "up": 1}});
    let extremes = [Bson::MinKey, 1.into(), Bson::MaxKey];
    let documents =
        (0..4500).map(|n| doc! {"a": n / 9, "down": &extremes[n as usize % 3], "up": &extremes[n as usize / 3 % 3]});
    assert_exact(&source.shard(doc! {"a": 1}, &[doc! {"a": 250}]).fill(documents), 8);
}

#[test]
fn a_hashed_collection_whose_shard_key_index_is_gone() {
    let db = Db::sharded();
    let source = db.collection("in").shard(doc! {"n": "hashed"}, &[]).numbered(4000);
    if db.handle.run_command(doc! {"dropIndexes": "in", "index": "n_hashed"}).run().is_ok() {
        assert_mentions(&by_number().from(&source).explain(), &["cannot be cut along"]);
    }
    assert_exact(&source, 8);
}

#[test]
fn only_the_live_collections_chunks_are_used() {
    let db = Db::sharded();
    let cuts = |chunks: i32| (1..chunks).map(|cut| doc! {"_id": cut * 10}).collect::<Vec<_>>();
    db.collection("other").shard(doc! {"_id": 1}, &cuts(4)).numbered(100);
    db.collection("in").shard(doc! {"_id": 1}, &cuts(7)).numbered(100).handle.drop().run().unwrap();
    let outcome =
        by_number().from(&db.collection("in").shard(doc! {"_id": 1}, &cuts(2)).numbered(50)).run();
    assert_each_once(&outcome.rows(), 0..50);
    assert_eq!(outcome.count("splits"), 2);
}

#[test]
fn a_filter_keeps_the_collections_collation() {
    let db = Db::sharded();
    let collation = doc! {"collation": {"locale": "en", "strength": 2}};
    let documents = || {
        (0..4000)
            .map(|n| doc! {"_id": format!("{}{n}", ["a", "B"][n % 2]), "tag": if n < 3000 { "Foo" } else { "bar" }})
    };
    let keyed = || {
        documents()
            .map(|document| doc! {"k": &document["_id"]}.into_iter().chain(document).collect())
    };
    for source in [
        db.create("unsharded", collation.clone()).fill(keyed()),
        db.create("by_text", collation.clone())
            .shard(doc! {"k": 1}, &[doc! {"k": "a"}])
            .fill(keyed()),
        db.create("by_hash", collation.clone()).shard(doc! {"k": "hashed"}, &[]).fill(keyed()),
    ] {
        assert_exact(&source, 8);
        for filter in
            [doc! {"tag": "foo"}, doc! {"k": {"$gte": "A2", "$lt": "b3"}}, doc! {"_id": "b11"}]
        {
            assert_each_once(
                &by_number().query(&filter).from(&source).run().rows(),
                source.numbers(filter),
            );
        }
    }
}

#[test]
fn any_filter_gives_what_one_plain_cursor_gives() {
    let db = Db::sharded();
    let keys = (0..6000).map(Bson::from).chain(odd_keys());
    let documents = keys.zip(0..).map(|(key, n)| doc! {"_id": key, "tags": [n % 500, n % 7], "rare": (n % 40 == 0).then_some(n), "text": format!("w{}", n % 300)});
    let source = db.collection("in").shard(doc! {"_id": 1}, &[doc! {"_id": 3000}]).fill(documents);
    let source = source
        .index(doc! {"key": {"tags": 1}})
        .index(doc! {"key": {"rare": -1}})
        .index(doc! {"key": {"text": "text"}});
    for filter in [
        doc! {"n": {"$gte": 0}},
        doc! {"n": -1},
        doc! {"_id": {"$gt": 2900, "$lte": 4000}},
        doc! {"_id": {"$gt": 9, "$lt": 3}},
        doc! {"_id": {"$in": [1, 5999, null]}},
        doc! {"_id": (1_i64 << 53) + 1},
        doc! {"_id": {"$gte": Bson::MaxKey}},
        doc! {"tags": {"$gte": 480}},
        doc! {"rare": {"$ne": null}},
        doc! {"$or": [{"rare": {"$lt": 500}}, {"tags": 499}]},
        doc! {"$text": {"$search": "w7"}},
        doc! {"$expr": {"$lt": ["$n", 10]}},
        doc! {"rare": {"$gt": 0}, "$where": "this.n % 80 == 0"},
    ] {
        let rows = by_number()
            .set("mongo.input.split_size=0.02")
            .query(&filter)
            .from(&source)
            .run()
            .rows();
        assert_each_once(&rows, source.numbers(filter));
    }
}

#[test]
fn fields_are_projected() {
    let db = Db::sharded();
    let job = summing("emit(Object.keys(this).join(), 1);")
        .set("mongo.input.fields={n: 1, _id: 0}")
        .set(SMALL_SPLITS);
    assert_totals(&job.from(&db.collection("in").in_halves(2000)).run().rows(), &[("n", 2000)]);
}

#[test]
fn every_split_mode_reads_the_same_documents() {
    let db = Db::sharded();
    let cuts = [1000, 2000, 3000].map(|cut| doc! {"_id": cut});
    let source = db
        .collection("in")
        .shard(doc! {"_id": 1}, &cuts)
        .numbered(4000)
        .index(doc! {"key": {"n": -1}});
    for (settings, splits) in [
        (&["create_input_splits=false"][..], 1..2),
        (&["read_shard_chunks=false"], 8..20),
        (&["read_shard_chunks=false", "read_from_shards=true"], 2..3),
        (&["split_key_pattern={n: -1}"], 8..20),
    ] {
        let job = settings
            .iter()
            .fold(by_number(), |job, setting| job.set(&format!("mongo.input.split.{setting}")));
        let outcome = job.from(&source).run();
        assert_each_once(&outcome.rows(), 0..4000);
        assert!(splits.contains(&outcome.count("splits")), "{settings:?}: {}", outcome.stderr);
    }
}

#[test]
fn a_direct_read_bypasses_mongos() {
    let db = Db::sharded();
    let job = by_number().set(DIRECT).from(&db.collection("in").in_halves(2000));
    let shard = &CLUSTER.shards[1].members;
    let (outcome, _) = db.examined(shard, || job.run());
    let profile = connect_directly(&shard[0])
        .database(db.handle.name())
        .collection::<Document>("system.profile");
    let reads = |routed: bool| doc! {"command.min": {"$exists": true}, "command.$client.mongos": {"$exists": routed}};
    let [direct, routed] =
        [false, true].map(|routed| profile.count_documents(reads(routed)).run().unwrap());
    assert_eq!(
        (direct > 0, routed == 0),
        (db.is_at_least(7), db.is_at_least(7)),
        "{}",
        outcome.stderr
    );
}

#[test]
fn split_key_min_and_max_confine_the_scan() {
    let db = Db::sharded();
    let source = db.collection("in").in_halves(4000).index(doc! {"key": {"n": -1, "pad": 1}});
    let confined = |settings: &[&str]| {
        settings
            .iter()
            .fold(by_number(), |job, it| job.set(&format!("mongo.input.split.{it}")))
            .from(&source)
    };
    for (settings, expected) in [
        (&["split_key_min={_id: 100}", "split_key_max={_id: 3000}"][..], 100..3000),
        (&["split_key_min={_id: 3500}", "create_input_splits=false"], 3500..4000),
        (&["split_key_max={_id: 10}", "read_from_shards=true"], 0..10),
        (
            &[
                "split_key_pattern={n: -1, pad: 1}",
                "split_key_min={n: 2999}",
                "split_key_max={n: 99}",
            ],
            100..3000,
        ),
    ] {
        assert_each_once(&confined(settings).run().rows(), expected);
    }
    confined(&["split_key_min={n: 5}"]).fails(2, &["split_key_pattern"]);
    confined(&["split_key_min={_id: 5}", "split_key_max={_id: 1}"]).fails(2, &["must come before"]);
}

#[test]
fn an_index_that_would_lose_or_repeat_documents_is_not_cut_along() {
    let db = Db::standalone();
    let documents = (0..3000).map(|n| {
        if n % 2 == 0 {
            doc! {"tags": [n, -n], "some": n, "part": n}
        } else {
            doc! {}
        }
    });
    let source = db
        .collection("in")
        .fill(documents)
        .index(doc! {"key": {"tags": 1}})
        .index(doc! {"key": {"some": 1}, "sparse": true});
    let source =
        source.index(doc! {"key": {"part": 1}, "partialFilterExpression": {"n": {"$gt": 9}}});
    for field in ["tags", "some", "part", "unindexed"] {
        let outcome = by_number()
            .set(&format!("mongo.input.split.split_key_pattern={{{field}: 1}}"))
            .from(&source)
            .run();
        assert_each_once(&outcome.rows(), 0..3000);
        assert_mentions(&outcome.warnings(), &["cannot be cut along", field]);
    }
}

#[test]
fn sort_skip_and_limit_cover_the_whole_job() {
    let db = Db::sharded();
    let job = by_number()
        .set("mongo.input.sort={n: -1}")
        .set("mongo.input.skip=1995")
        .set("mongo.input.limit=10");
    assert_each_once(&job.from(&db.collection("in").in_halves(4000)).run().rows(), 1995..2005);
}
