//! Everything but `mapReduce` passes through.

use super::*;

#[test]
fn compression_cursors_transactions_and_change_streams() {
    for (db, compressor) in
        [(Db::replica_set(), "snappy"), (Db::sharded(), "zlib"), (Db::sharded(), "zstd")]
    {
        db.collection("in").numbered(2000);
        let proxy = Proxied::before(&db, &[]);
        let client = proxy.client(&format!("compressors={compressor}"));
        let database = client.database(db.handle.name());
        let source = database.collection::<Document>("in");
        let expanded = || {
            let status = db.admin(doc! {"serverStatus": 1});
            number(&status["network"]["compression"][compressor]["compressor"]["bytesIn"])
        };
        let before = expanded();
        assert_eq!(source.find(doc! {}).batch_size(500).run().unwrap().count(), 2000);
        assert!(expanded() > before + 400_000.0, "{compressor} was not used");

        let mut changes = source.watch().run().unwrap();
        let mut session = client.start_session().run().unwrap();
        session.start_transaction().run().unwrap();
        source.delete_one(doc! {"_id": 7}).session(&mut session).run().unwrap();
        session.commit_transaction().run().unwrap();
        assert_eq!(changes.next().unwrap().unwrap().document_key, Some(doc! {"_id": 7}));

        let reply = database.run_command(map_reduce("emit('all', 1);")).run().unwrap();
        assert_totals(&results(&reply), &[("all", 1999)]);
        assert_eq!(proxy.count("ran"), 1);
    }
}

#[test]
fn more_of_the_largest_messages_at_once_than_the_budget_holds() {
    let db = Db::standalone();
    let proxy = Proxied::before(&db, &[]);
    let large = proxy.database(&db).collection::<Document>("large");
    let document = doc! {"pad": ".".repeat(15_900_000)};
    std::thread::scope(|scope| {
        for _ in 0..5 {
            scope.spawn(|| large.insert_many([&document; 3]).run().unwrap());
        }
    });
    assert_eq!(db.collection("large").count(doc! {}), 15);
    assert_eq!(large.find_one(doc! {}).run().unwrap().unwrap()["pad"], document["pad"]);
}

#[test]
fn a_driver_sees_one_member_and_follows_it_through_an_election() {
    let launcher = Launcher::new().unwrap();
    let set = block_on(servers(&launcher).replica_set("set", &electable([0, 1])));
    let db = Db::at(&set.members.join(","), "replicaSet=set");
    db.collection("in").numbered(100);
    let proxy = Proxied::start(&format!("mongodb://{}", set.members[1]), &[]);
    let database = proxy.database(&db);

    // This asks for a reply every 50 ms, for as long as the connection lasts.
    let mut monitor = Wire::to(&proxy.address);
    let version = monitor.run("admin", doc! {"hello": 1})["topologyVersion"].clone();
    monitor.send(
        1 << 16,
        &doc! {"hello": 1, "topologyVersion": version, "maxAwaitTimeMS": 50, "$db": "admin"},
    );
    for _ in 0..3 {
        let hello = monitor.receive().unwrap();
        assert_eq!(hello["hosts"], bson!([&proxy.address]));
        assert!(set.members.iter().all(|member| !hello.to_string().contains(member)), "{hello}");
    }

    let on_secondary = mongodb::options::ReadPreference::SecondaryPreferred { options: None };
    let count = || {
        database
            .run_command(map_reduce("emit(this.n, 1);"))
            .selection_criteria(on_secondary.clone().into())
    };
    let (reply, examined) = db.examined(&set.members, || count().run().unwrap());
    assert_each_once(&results(&reply), 0..100);
    assert!(examined[0] == 0 && examined[1] >= 100, "{examined:?}");

    change_primary(&set.members);
    while monitor.receive().is_some() {}
    let written = with(map_reduce("emit(this.n, 1);"), doc! {"out": "out"});
    eventually("the driver to connect again", || database.run_command(written.clone()).run().ok());
    assert_each_once(&db.collection("out").rows(), 0..100);
    assert_eq!(proxy.count("ran"), 2);
}
