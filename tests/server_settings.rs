//! Servers and URIs that are set up in other ways than the default.

use crate::support::*;

fn servers_with<'a>(launcher: &'a Launcher, parameters: &[&str]) -> shardmill_sandbox::Servers<'a> {
    let mut servers = servers(launcher);
    for parameter in parameters {
        servers.arguments.extend(["--setParameter".into(), (*parameter).into()]);
    }
    servers
}

fn assert_all_are_one(target: &Collection, count: i32) {
    assert_each_once(&target.rows(), 0..count);
    assert_eq!(target.db.names().iter().filter(|name| name.starts_with("shardmill")).count(), 0);
}

#[test]
fn a_default_read_concern_of_available_and_a_shard_with_an_arbiter() {
    let launcher = Launcher::new().unwrap();
    let arbiter = Member { options: doc! {"arbiterOnly": true}, ..Member::on(2) };
    let shards = [vec![Member::on(0)], vec![Member::on(1), arbiter]];
    let cluster = block_on(servers(&launcher).sharded(&shards));
    let db = Db::at(&cluster.routers[0], "");
    let source = db.collection("in").numbered(1000).index(doc! {"key": {"_id": "hashed"}});
    let source = source.shard(doc! {"_id": "hashed"}, &[]);
    db.admin(doc! {"split": source.namespace(), "middle": {"_id": 0_i64}});
    source.move_chunk(&doc! {"_id": 0_i64}, "shard1", false);
    let targets = [
        ("by_id", doc! {"_id": 1}, doc! {"_id": 500}),
        ("by_value", doc! {"value": 1}, doc! {"value": 1}),
    ];
    let targets =
        targets.map(|(name, key, cut)| db.collection(name).shard(key, &[cut]).zeros(1000));
    for router in &cluster.routers {
        let set = doc! {"setDefaultRWConcern": 1, "defaultReadConcern": {"level": "available"}};
        connect_directly(router).database("admin").run_command(set).run().unwrap();
    }
    let read_plainly = source.rows().len();
    assert!(read_plainly > 1000, "the orphans are not seen");

    for (target, setting) in targets.iter().zip([SMALL_SPLITS, "mongo.input.limit=5000"]) {
        let job = by_number().set(setting).set("mongo.output.batch.size=300").from(&source);
        assert_mentions(&job.to(target, "merge").run().warnings(), &["without transactions"]);
        assert_all_are_one(target, 1000);
    }
}

#[test]
fn a_server_that_forbids_collection_scans() {
    let launcher = Launcher::new().unwrap();
    let set = block_on(
        servers_with(&launcher, &["notablescan=true"]).replica_set("set", &[Member::on(0)]),
    );
    let db = Db::at(&set.members[0], "replicaSet=set");
    let source = db.collection("in").numbered(1000);
    let sparse = doc! {"key": {"absent": 1}, "unique": true, "sparse": true};
    let target =
        db.create("out", doc! {"validator": {"value": {"$gte": 0}}}).index(sparse).zeros(10);
    let deployed = Deployed::durable(&db, &[&host(0)]);
    let job = |job: Job| job.from(&source).query(&doc! {"n": {"$gte": 0}}).on(&deployed);

    job(by_number()).to(&target, "merge").flag("--id", "once").run();
    assert_each_once(&target.rows(), 0..1000);
    job(map_only("emit(this.n, {value: 2});")).to(&target, "set").run();
    assert!(target.rows().iter().all(|row| row.get_f64("value").unwrap() == 2.0));
    job(by_number()).set("mongo.input.limit=5").fails(2, &["mongo.input.query", "291"]);
}

#[test]
fn a_cursor_outlasts_the_timeout_of_idle_sessions() {
    let launcher = Launcher::new().unwrap();
    let parameters = ["localLogicalSessionTimeoutMinutes=1", "logicalSessionRefreshMillis=1000"];
    let server = block_on(servers_with(&launcher, &parameters).standalone("alone", &host(0)));
    let db = Db::at(&server, "");
    let padding = "x".repeat(100_000);
    db.collection("in").fill((0..200).map(|n| doc! {"_id": n, "more": &padding}));
    let view = db.create("view", doc! {"viewOn": "in", "pipeline": []});
    let job = summing("if (this.n == 0) sleep(68000); emit(this.n, this.more && 1);");
    let job = job.from(&view).set("mongo.input.notimeout=true").set("mongo.input.fields={pad: 0}");
    assert_each_once(&job.set("mapreduce.map.maxattempts=1").run().rows(), 0..200);
}

#[test]
fn the_options_of_an_applications_uri() {
    let db = Db::replica_set();
    let source = db.collection("in").numbered(10);
    for options in [
        "readPreference=secondaryPreferred&readConcernLevel=majority",
        "socketTimeoutMS=30000&timeoutMS=1&uuidRepresentation=standard&slaveOk=true&wtimeout=9000&",
    ] {
        let target = db.collection("out");
        target.handle.drop().run().unwrap();
        let target = target.zeros(3);
        let with_options = |collection: &Collection| format!("{}&{options}", collection.uri());
        by_number()
            .flag("--input", &with_options(&source))
            .flag("--output", &with_options(&target))
            .run();
        assert_all_are_one(&target, 10);
    }
    let with = |option: &str| by_number().flag("--input", &format!("{}&{option}", source.uri()));
    with("readPreferance=nearest").fails(2, &["readPreferance", "did you mean readPreference"]);
    with("tlsCAFile=/dev/zero").fails(2, &["tlsCAFile", "not a regular file"]);
}

#[test]
fn an_overloaded_server_is_waited_for_and_a_transaction_that_is_too_large_is_halved() {
    let db = Db::replica_set();
    let server = [db.server.trim_start_matches("mongodb://").to_owned()];
    let source = db.collection("in").numbered(1000);
    // Only the label says what the second code means.
    for code in [462, 1] {
        let labels = ["SystemOverloadedError", "RetryableError"];
        let fault = doc! {"failCommands": ["find"], "namespace": source.namespace(), "errorCode": code, "errorLabels": &labels[..]};
        let job = by_number().from(&source).set("mapreduce.map.maxattempts=1");
        assert_each_once(&db.failing(&server, 7, fault, || job.run()).rows(), 0..1000);
    }
    for code in [290, 388, 365] {
        let target = db.collection(&format!("out{code}")).zeros(1000);
        let fault =
            doc! {"failCommands": ["update"], "namespace": target.namespace(), "errorCode": code};
        db.failing(&server, 3, fault, || by_number().from(&source).to(&target, "merge").run());
        assert_all_are_one(&target, 1000);
    }
}

#[test]
fn a_replayed_write_whose_message_is_cut_inside_a_character() {
    let db = Db::replica_set();
    let server = [db.server.trim_start_matches("mongodb://").to_owned()];
    let key = |n: usize| format!("{}{}{n}", "x".repeat(n % 2), "я".repeat(100));
    let source = db.collection("in").insert((0..10).map(|n| doc! {"_id": key(n)}));
    let target = db.collection("out");
    let lost = doc! {"code": 189, "errmsg": "stepped down"};
    let fault = doc! {"failCommands": ["insert"], "appName": "cut", "writeConcernError": lost};
    let job = Job::copy().from(&source).flag("--output", &format!("{}&appName=cut", target.uri()));
    db.failing(&server, 1, fault, || job.run());
    assert_eq!(as_bytes(&target.rows()), as_bytes(&source.rows()));
}

#[test]
fn a_database_that_does_not_answer_the_coordinator_ends_the_job() {
    let launcher = Launcher::new().unwrap();
    let server = block_on(servers(&launcher).standalone("alone", &host(0)));
    let db = Db::at(&server, "");
    let source = db.collection("in").numbered(10);
    let hang =
        doc! {"failCommands": ["listIndexes"], "blockConnection": true, "blockTimeMS": 600_000};
    let command = doc! {"configureFailPoint": "failCommand", "mode": "alwaysOn", "data": hang};
    db.admin(command);
    let job = by_number().from(&source).set("mapreduce.task.timeout=1000");
    job.fails(1, &["did not answer", "mapreduce.task.timeout"]);
}

#[test]
fn a_clustered_collection_with_a_filter_on_its_key_and_a_capped_one_at_a_snapshot() {
    let db = Db::replica_set();
    let clustered = doc! {"clusteredIndex": {"key": {"_id": 1}, "unique": true}};
    let source = db.create("in", clustered).numbered(2000);
    for filter in [
        doc! {"_id": {"$lte": 500}},
        doc! {"_id": 7},
        doc! {"_id": {"$gt": 3, "$lt": 1500}},
        doc! {"_id": {"$in": [0, 1999]}},
    ] {
        let expected = source.numbers(filter.clone());
        assert_each_once(&by_number().from(&source).query(&filter).run().rows(), expected);
    }

    let capped = db.create("capped", doc! {"capped": true, "size": 1_000_000}).numbered(10);
    let job = by_number().from(&capped).set("mongo.input.consistency=snapshot");
    let at_snapshot = doc! {"find": "capped", "readConcern": {"level": "snapshot"}};
    match db.handle.run_command(at_snapshot).run() {
        Ok(_) => assert_each_once(&job.run().rows(), 0..10),
        Err(_) => drop(job.fails(2, &["is capped", "consistency=live"])),
    }
}
