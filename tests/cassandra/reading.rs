//! Each row is mapped once, whatever the table's shape and the job's filter.

use super::*;

fn numbers(keyspace: &Keyspace, conditions: &str) -> Vec<i32> {
    let statement = format!("SELECT n FROM $k.source WHERE {conditions} ALLOW FILTERING");
    keyspace.lines(&statement).iter().map(|n| n.parse().unwrap()).collect()
}

#[test]
fn each_row_is_mapped_once_on_a_host_that_has_it() {
    let deployed = beside_the_nodes();
    for replicas in [1, 2] {
        let keyspace = Keyspace::new(replicas);
        let job = by_number().reading(&keyspace.numbered(4000)).on(&deployed);
        let job =
            job.set("shardmill.locality.wait=unlimited").set("cassandra.input.page.row.size=70");
        let outcome = job.run();
        assert_each_once(&outcome.rows(), 0..4000);
        outcome.assert_all_local();
        assert!(outcome.count("splits") >= 64);
        assert_eq!(outcome.warnings().contains("also read from 1 other replica"), replicas == 2);

        let plan = job.explain();
        assert_mentions(&plan, &["token range", "reads only _id, n", &NODES.cluster.hosts[2]]);
        assert_eq!(job.set("cassandra.consistencylevel.read=local_one").run().warnings(), "");
    }
}

#[test]
fn a_filter_gives_the_rows_that_the_server_gives() {
    let keyspace = Keyspace::new(1);
    let source = keyspace.numbered(600);
    let check = |conditions: &str| {
        let expected = numbers(&keyspace, conditions);
        assert!(!expected.is_empty());
        assert_each_once(&by_number().reading(&source).filter(conditions).run().rows(), expected);
    };
    check("a = 'wide' AND b = 0");
    check("a IN ('wide', 'k2', 'k4') AND b IN (0, 4) AND n < 100");
    check("a = 'wide'");
    check("b > 500");
    check("v = 3 AND n >= 77");
    keyspace.run("CREATE INDEX ON $k.source (v) USING 'sai'");
    eventually("the index", || {
        let asked =
            NODES.session.query_unpaged(keyspace.cql("SELECT n FROM $k.source WHERE v = 3"), ());
        block_on(async { Ok(asked.await.ok()) })
    });
    check("v = 3");

    let commented = by_number().reading(&source).filter("WHERE v = 3 -- only these");
    assert_each_once(&commented.run().rows(), numbers(&keyspace, "v = 3"));
    for conditions in ["v = 3 LIMIT 5", "v = 3 /* open", "v = 3; --", "v = ?", "colour = 3"] {
        by_number().reading(&source).filter(conditions).fails(2, &["Cassandra says"]);
    }
}

#[test]
fn a_limit_and_a_sample_are_of_the_whole_table() {
    let keyspace = Keyspace::new(1);
    let copy = Job::copy().reading(&keyspace.numbered(200));
    let statement = "cassandra.input.cql=SELECT n FROM source WHERE token(a, b) > ? AND \
                     token(a, b) <= ? LIMIT 10 ALLOW FILTERING";
    for job in [
        copy.clone().set("mongo.input.limit=10"),
        copy.clone().set(statement),
        copy.flag("--sample", "10"),
    ] {
        assert_eq!(job.run().rows().len(), 10);
    }
}

#[test]
fn a_row_is_a_document_of_the_columns_that_are_asked_for() {
    let keyspace = Keyspace::new(1);
    keyspace.run(
        "CREATE TABLE $k.t (id int, at int, \"Odd \"\"one\"\"\" text, v text, PRIMARY KEY (id, at));
         INSERT INTO $k.t (id, at, v) VALUES (1, 2, 'x') USING TIMESTAMP 77",
    );
    let copy = Job::copy().reading(&keyspace.uri("t"));
    let id = doc! {"id": 1, "at": 2};
    assert_eq!(
        copy.run().rows(),
        [doc! {"_id": &id, "id": 1, "at": 2, "Odd \"one\"": null, "v": "x"}]
    );
    let listed =
        copy.clone().set("cassandra.input.columnfamily.columns=V, writetime(v) AS written, ttl(v)");
    assert_eq!(listed.run().rows(), [doc! {"_id": &id, "v": "x", "written": 77, "ttl(v)": null}]);
    assert_eq!(copy.set("mongo.input.fields={v: 1}").run().rows(), [doc! {"_id": id, "v": "x"}]);
}

#[test]
fn a_partition_with_only_static_values_is_one_row_whatever_map_reads() {
    let keyspace = Keyspace::new(1);
    keyspace.run(
        "CREATE TABLE $k.t (id int, at int, s text STATIC, v int, PRIMARY KEY (id, at));
         INSERT INTO $k.t (id, s) VALUES (1, 'alone');
         INSERT INTO $k.t (id, at, s) VALUES (2, 1, 'shared');
         INSERT INTO $k.t (id, at, v) VALUES (2, 2, 5)",
    );
    for map in ["emit(0, 1);", "emit(0, this.v ? 1 : 1);", "emit(0, this.s ? 1 : 0);"] {
        assert_totals(&summing(map).reading(&keyspace.uri("t")).run().rows(), &[("0", 3)]);
    }
}

#[test]
fn pages_shrink_to_get_past_tombstones_or_the_job_says_why() {
    let keyspace = Keyspace::new(1);
    keyspace.run("CREATE TABLE $k.t (id int, n int, v int, PRIMARY KEY (id, n))");
    let rows = 4 * TOMBSTONE_LIMIT;
    keyspace.insert("INSERT INTO $k.t (id, n, v) VALUES (0, ?, null)", (0..rows).map(|n| (n,)));
    let job = summing("emit(this.n, this.v || 1);").reading(&keyspace.uri("t"));
    assert_each_once(&job.run().rows(), 0..rows);

    keyspace.insert("DELETE FROM $k.t WHERE id = 0 AND n = ?", (1..rows - 1).map(|n| (n,)));
    job.fails(1, &["tombstone_failure_threshold"]);
}

#[test]
fn splits_follow_the_nodes_estimates() {
    let keyspace = Keyspace::new(1);
    keyspace.run("CREATE TABLE $k.t (n int PRIMARY KEY)");
    keyspace.insert("INSERT INTO $k.t (n) VALUES (?)", (0..5000).map(|n| (n,)));
    let job = by_number().reading(&keyspace.uri("t")).set("cassandra.input.split.size=10");
    assert_mentions(&job.explain(), &["is not known"]);

    block_on(NODES.cluster.nodetool(&["flush", &keyspace.name]));
    block_on(NODES.cluster.nodetool(&["refreshsizeestimates"]));
    let outcome = job.run();
    assert!(outcome.count("splits") > 300, "{}", outcome.stderr);
    assert_each_once(&outcome.rows(), 0..5000);
}

#[test]
fn what_is_wrong_is_named_before_any_work() {
    let keyspace = Keyspace::new(1);
    let source = keyspace.numbered(1);
    let job = map_only("throw 'mapped';");
    let fails = |job: Job, words: &[&str]| assert!(!job.fails(2, words).stderr.contains("mapped"));
    fails(job.clone().reading(&keyspace.uri("sorce")), &["table", "did you mean source?"]);
    fails(job.clone().reading(&source.replace("/test", "/none")), &["the keyspace none"]);
    fails(job.clone().reading(&format!("{}/system.local", NODES.cluster.uri())), &["its own"]);
    fails(job.clone().reading(&format!("{source}?datacenter=mars")), &["it has dc1"]);

    let job = job.reading(&source);
    fails(job.clone().set("cassandra.input.columnfamily.columns=n, vv"), &["no column \"vv\""]);
    fails(job.clone().query(&doc! {"n": 1}), &["cassandra.input.where.clause"]);
    fails(job.clone().writing(&keyspace.uri("absent")), &["does not exist"]);
    fails(job.writing(&source).switch("--incremental"), &["replace"]);

    let nobody = format!("cassandra://u:sesame@{}/a.b", free_address("127.0.0.1").unwrap());
    let refused = Job::copy().reading(&nobody).fails(1, &["check that Cassandra listens"]);
    assert!(!(refused.stdout + &refused.stderr).contains("sesame"));
}
