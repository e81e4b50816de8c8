use crate::support::*;

/// Large enough that a split takes several batches.
fn bulky(collection: Collection) -> Collection {
    let bulk = ".".repeat(10_000);
    collection.fill((0..1500).map(|n| doc! {"_id": n, "bulk": &bulk}))
}

fn reading_as_faulty(source: &Collection) -> Job {
    summing("emit(this.n, Math.sign(this.bulk.length));")
        .flag("--input", &format!("{}?appName=faulty", source.uri()))
}

#[test]
fn a_cursor_that_dies_part_way_counts_nothing_twice() {
    let db = Db::sharded();
    let job = reading_as_faulty(&bulky(db.collection("in")));
    // The cursor was killed, a time limit was imposed, the primary stepped down, and the connection
    // was cut.
    for mut fault in [
        doc! {"errorCode": 43},
        doc! {"errorCode": 50},
        doc! {"errorCode": 189},
        doc! {"closeConnection": true},
    ] {
        fault.extend(doc! {"failCommands": ["getMore"], "appName": "faulty"});
        let outcome = db.failing(&CLUSTER.routers, 1, fault, || job.run());
        assert_each_once(&outcome.rows(), 0..1500);
        assert!(outcome.count("retries") > 0);
    }
}

#[test]
fn a_connection_that_is_cut_while_planning_is_tried_again() {
    let db = Db::sharded();
    let job = reading_as_faulty(&bulky(db.collection("in")));
    let fault = doc! {"failCommands": ["dbStats"], "appName": "faulty", "closeConnection": true};
    assert_each_once(&db.failing(&CLUSTER.routers, 2, fault, || job.run()).rows(), 0..1500);
}

#[test]
fn a_read_that_always_fails_ends_the_job_with_the_target_intact() {
    let db = Db::sharded();
    let job = reading_as_faulty(&bulky(db.collection("in"))).to(&db.collection("out"), "merge");
    let fault = doc! {"failCommands": ["getMore"], "appName": "faulty", "errorCode": 50};
    db.failing(&CLUSTER.routers, 1000, fault, || {
        job.fails(1, &["a task failed 4 times", "is unchanged"])
    });
    assert_eq!(db.names(), ["in"]);
}

#[test]
fn a_restarted_shard_and_a_dead_mongos_change_nothing() {
    let launcher = Launcher::new().unwrap();
    let cluster = block_on(servers(&launcher).sharded(&[vec![Member::on(0)], vec![Member::on(1)]]));
    let db = Db::at(&cluster.routers[0], "");
    let deployed = Deployed::on(&cluster.hosts(), &[]);
    let source = db.collection("in").in_halves(8000);
    let target = db.collection("out").zeros(8000);
    let running = slowly_by_number().from(&source).to(&target, "reduce").on(&deployed).start();
    deployed.mapped(1000);
    launcher.restart("shard1-0").unwrap();
    deployed.mapped(4000);
    launcher.find(&format!("mongos-{}", host(1))).unwrap().kill();
    running.wait().succeeded();
    assert_each_once(&target.rows(), 0..8000);
}

#[test]
fn an_election_while_publishing_applies_nothing_twice() {
    let launcher = Launcher::new().unwrap();
    let electable = Member { options: doc! {"priority": 0.5}, ..Member::on(1) };
    let set = block_on(servers(&launcher).replica_set("set", &[Member::on(0), electable]));
    let db = Db::at(&set.members.join(","), "replicaSet=set");
    let source = db.collection("in").numbered(2000);
    let target = db.collection("out").zeros(2000);
    let running =
        by_number().set("mongo.output.batch.size=4").from(&source).to(&target, "reduce").start();
    target.await_publishing();
    db.admin(doc! {"replSetStepDown": 600, "secondaryCatchUpPeriodSecs": 30});
    running.wait().succeeded();
    assert_each_once(&target.rows(), 0..2000);
}

#[test]
fn a_cancel_stops_the_servers_work_too() {
    let db = Db::standalone();
    let source = db.collection("in").numbered(10_000);
    let running = by_number()
        .query(&doc! {"$where": "sleep(1000) || false"})
        .set("mongo.input.split_size=100")
        .from(&source)
        .start();
    let is_reading = || {
        let operations =
            db.admin(doc! {"currentOp": 1, "command.find": "in", "ns": source.namespace()});
        !operations.get_array("inprog").unwrap().is_empty()
    };
    eventually("the read to begin", || is_reading().then_some(()));
    running.signal("INT");
    running.wait().failed(1, &["cancelled"]);
    eventually("the read to end", || (!is_reading()).then_some(()));
}
