//! Every kind of collection is split where that can be exact, and otherwise read as one split.

use bson::DateTime;

use crate::support::*;

#[test]
fn a_view_gives_what_one_cursor_over_it_gives() {
    let db = Db::sharded();
    db.collection("in").in_halves(2000);
    for (name, pipeline) in [
        ("filtered", bson!([{"$match": {"n": {"$mod": [3, 0]}}}])),
        ("no_id", bson!([{"$unset": "_id"}])),
        ("unwound", bson!([{"$set": {"n": ["$n", {"$add": ["$n", 2000]}]}}, {"$unwind": "$n"}])),
        ("grouped", bson!([{"$group": {"_id": {"$mod": ["$n", 7]}, "n": {"$max": "$n"}}}])),
    ] {
        let view = db.create(name, doc! {"viewOn": "in", "pipeline": pipeline});
        let outcome = by_number().from(&view).run();
        assert_each_once(&outcome.rows(), view.numbers(doc! {}));
        assert_mentions(&outcome.warnings(), &["one split", "view"]);
    }
}

#[test]
fn a_time_series_is_cut_by_time() {
    let db = Db::sharded();
    let options = doc! {"timeseries": {"timeField": "at", "metaField": "sensor"}};
    let measurements = || {
        (0..20_000).map(
            |n| doc! {"_id": n % 50, "at": DateTime::from_millis(n / 2 * 1000), "sensor": n % 10},
        )
    };
    let sharded = db.create("sharded", options.clone());
    db.admin(doc! {"shardCollection": sharded.namespace(), "key": {"sensor": "hashed"}});
    for source in [db.create("plain", options), sharded] {
        let outcome =
            by_number().set("mongo.input.split_size=0.5").from(&source.fill(measurements())).run();
        assert_each_once(&outcome.rows(), 0..20_000);
        assert!(outcome.count("splits") >= 4, "{}", outcome.stderr);
    }
    let view =
        db.create("view", doc! {"viewOn": "plain", "pipeline": [{"$match": {"n": {"$lt": 10}}}]});
    assert_each_once(&by_number().from(&view).run().rows(), 0..10);
}

#[test]
fn capped_and_clustered_collections_are_split() {
    let clustered = doc! {"clusteredIndex": {"key": {"_id": 1}, "unique": true}};
    let collated: Document = clustered
        .clone()
        .into_iter()
        .chain(doc! {"collation": {"locale": "en", "strength": 2}})
        .collect();
    let ids = || {
        (0..2000)
            .flat_map(|n| [n.into(), format!("{}{n}", ["a", "B"][n as usize % 2]).into()])
            .chain(odd_keys().split_off(1))
    };
    for db in [Db::replica_set(), Db::sharded()] {
        for (name, options) in [
            ("capped", doc! {"capped": true, "size": 10_000_000}),
            ("clustered", clustered.clone()),
            ("collated", collated.clone()),
        ] {
            let source = db.create(name, options).fill(ids().map(|id: Bson| doc! {"_id": id}));
            let outcome = by_number().from(&source).run();
            assert_each_once(&outcome.rows(), source.numbers(doc! {}));
            assert!(outcome.count("splits") >= 4, "{}", outcome.stderr);
        }
    }
    let db = Db::sharded();
    let source = db.create("in", clustered).in_halves(4000);
    for route in ROUTES.iter() {
        assert_each_once(&by_number().set(route).from(&source).run().rows(), 0..4000);
    }
}

#[test]
fn an_unsharded_collection_is_read_beside_the_shard_that_it_was_moved_to() {
    let db = Db::sharded();
    let source = db.collection("in").numbered(3000);
    let turn = take_turn();
    // Otherwise a move lasts five minutes.
    let at_once = doc! {"setParameter": 1, "reshardingMinimumOperationDurationMillis": 0};
    connect_directly(&CLUSTER.config.members[0])
        .database("admin")
        .run_command(at_once)
        .run()
        .unwrap();
    db.admin(match db.is_at_least(8) {
        true => doc! {"moveCollection": source.namespace(), "toShard": "shard1"},
        false => doc! {"movePrimary": db.handle.name(), "to": "shard1"},
    });
    drop(turn);
    let outcome = by_number().from(&source).on(&Deployed::on(&CLUSTER.hosts()[1..], &[])).run();
    assert_each_once(&outcome.rows(), 0..3000);
    outcome.assert_all_local();
}

#[test]
fn an_empty_collection_gives_an_empty_result() {
    for db in Db::on_every_deployment() {
        let outcome =
            by_number().from(&db.create("in", doc! {})).to(&db.collection("out"), "merge").run();
        assert_eq!(
            (outcome.count("output_documents"), db.names()),
            (0, vec!["in".into(), "out".into()])
        );
    }
}
