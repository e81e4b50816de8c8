//! Results become rows only once all have been checked, and only once.

use super::*;

#[test]
fn a_results_key_is_the_primary_key_and_its_fields_are_the_other_columns() {
    let keyspace = Keyspace::new(2);
    let source = keyspace.numbered(1);
    keyspace.run(
        "CREATE TABLE $k.t (p int, c text, total bigint, lastSeen date, PRIMARY KEY (p, c));
         INSERT INTO $k.t (p, c, total, lastSeen) VALUES (1, 'a', 9, '2001-01-01');
         INSERT INTO $k.t (p, c, total, lastSeen) VALUES (2, 'b', 9, '2002-02-02')",
    );
    let job = map_only(
        "emit({p: 1, c: 'a'}, {total: 1});
         emit([2, 'b'], {total: null, lastSeen: new Date(0)});
         emit(3, {c: 'c', total: NumberLong('9007199254740993')});
         emit(null, {p: 4, c: 'd'});",
    );
    job.reading(&source).writing(&keyspace.uri("t")).run();
    assert_eq!(
        keyspace.lines("SELECT p, c, total, toJson(lastseen) FROM $k.t"),
        [
            "1 'a' 1 '\"2001-01-01\"'",
            "2 'b' null '\"1970-01-01\"'",
            "3 'c' 9007199254740993 'null'",
            "4 'd' null 'null'"
        ]
    );
    assert_eq!(keyspace.count("shardmill_journal"), 0);
}

#[test]
fn one_result_that_does_not_fit_keeps_all_from_being_written() {
    let keyspace = Keyspace::new(1);
    let source = keyspace.numbered(500);
    keyspace.run(
        "CREATE TABLE $k.t (p text, c decimal, s int STATIC, v int, l list<int>, x text, PRIMARY KEY (p, c));
         CREATE INDEX ON $k.t (x) USING 'sai'",
    );
    for (last, expected) in [
        ("emit(['z', 0], {v: 0.5})", "the column v (int): 0.5 is not a whole number"),
        ("emit(['z', 0], {vv: 1})", "no column \"vv\"; did you mean v?"),
        ("emit(['z', 0], {l: [null]})", "the column l"),
        ("emit(['z', 0], {l: [BinData(0, '')]})", "cannot hold an empty value"),
        ("emit(['z', 0], {x: 'x'.repeat(9000)})", "its index takes at most"),
        ("emit(['z', 0], 1)", "names no column"),
        ("emit('z', {v: 1})", "no value for c"),
        ("emit(['', 0], {})", "may not be empty"),
        ("emit(['z'.repeat(70000), 0], {})", "over 65535 bytes"),
        ("emit(['z', 0], {p: 'y'})", "gives the column p both"),
        ("emit(['p1', NumberDecimal('1.0')], {v: 2})", "two results have the primary key"),
        ("emit(['p1', -1], {s: 2})", "a static column"),
    ] {
        let job = map_only(&format!(
            "emit(['p' + this.n, this.n], {{s: 1}}); if (this.n == 498) {last};"
        ));
        job.reading(&source).writing(&keyspace.uri("t")).fails(1, &[expected]);
    }
    assert_eq!(keyspace.count("t") + keyspace.count("shardmill_journal"), 0);
}

#[test]
fn all_is_written_with_one_timestamp_and_a_repeated_id_changes_nothing() {
    let keyspace = Keyspace::new(3);
    keyspace.run("CREATE TABLE $k.t (n int PRIMARY KEY, total int)");
    let job = by_number().reading(&keyspace.numbered(300)).writing(&keyspace.uri("t"));
    let once = job.clone().flag("--id", "nightly");
    let (first, second) = (once.start(), once.start());
    assert_eq!(
        first.wait().succeeded().json()["job_id"],
        second.wait().succeeded().json()["job_id"]
    );
    let mut times = keyspace.lines("SELECT writetime(total) FROM $k.t");
    assert_eq!(times.len(), 300);
    times.dedup();
    assert_eq!(times.len(), 1);

    keyspace.run("UPDATE $k.t SET total = 7 WHERE n = 0;\nDELETE FROM $k.t WHERE n = 1");
    once.run();
    assert_eq!(keyspace.lines("SELECT * FROM $k.t WHERE n IN (0, 1)"), ["0 7"]);
    assert_eq!(
        keyspace.lines("SELECT name, version, state, holder FROM $k.shardmill_journal"),
        ["'job/t/nightly' 1 'published' null"]
    );
    once.clone().filter("v = 1").fails(2, &["belongs to a job with other input"]);

    job.run();
    assert_eq!(keyspace.lines("SELECT * FROM $k.t WHERE n IN (0, 1)"), ["0 1", "1 1"]);
    keyspace.run(
        "UPDATE $k.shardmill_journal SET version = 2 WHERE name = 'job/t/nightly' AND bucket = 0 \
         AND part = 0 AND attempt = 0 AND block = 0 IF EXISTS",
    );
    once.fails(2, &["version 2", "later release"]);
}

#[test]
fn a_run_that_is_killed_while_it_writes_is_finished_from_what_it_staged() {
    let keyspace = Keyspace::new(1);
    keyspace.run("CREATE TABLE $k.t (n int PRIMARY KEY, l list<int>, run double)");
    let job = map_only("globalThis.run ??= Math.random(); emit(this.n, {l: [1, 2], run: run});")
        .set("mongo.input.split.create_input_splits=false")
        .reading(&keyspace.numbered(2000))
        .writing(&keyspace.uri("t"))
        .flag("--id", "lists");
    let slow = job.clone().set("mongo.output.rate=100").start();
    let written = eventually("some rows", || keyspace.lines("SELECT n FROM $k.t").pop());
    slow.signal("KILL");
    assert!(keyspace.count("t") < 2000);
    keyspace.run(&format!(
        "UPDATE $k.t SET l = [9] WHERE n = {written};\nTRUNCATE $k.source;\nALTER TABLE $k.t ADD later int"
    ));

    assert_eq!(job.run().count("output_documents"), 2000);
    let mut lists = keyspace.lines("SELECT l FROM $k.t");
    assert_eq!((lists.pop().unwrap(), lists.len()), ("[9]".into(), 1999));
    assert!(lists.iter().all(|list| list == "[1,2]"), "{lists:?}");
    let mut runs = keyspace.lines("SELECT run FROM $k.t");
    runs.dedup();
    assert_eq!(runs.len(), 1);
    assert_eq!(keyspace.count("shardmill_journal"), 1);
}

#[test]
fn a_new_leader_finishes_the_writing_of_one_that_was_killed() {
    let keyspace = Keyspace::new(1);
    keyspace.run("CREATE TABLE $k.t (n int PRIMARY KEY, l list<int>)");
    let state = Db::replica_set();
    let deployed = Deployed::durable(&state, &[&host(0)]);
    let job = map_only("emit(this.n, [1, 2]);").set("mongo.output.rate=200");
    let running =
        job.reading(&keyspace.numbered(1000)).writing(&keyspace.uri("t")).on(&deployed).start();
    eventually("some rows", || (keyspace.count("t") > 0).then_some(()));
    deployed.cluster.coordinator.kill();
    assert_eq!(running.wait().succeeded().json()["published"], "all");
    assert_eq!(keyspace.lines("SELECT l FROM $k.t"), vec!["[1,2]"; 1000]);
}

#[test]
fn a_write_of_the_application_during_the_job_wins() {
    let keyspace = Keyspace::new(1);
    let table = keyspace.numbered(400);
    let deployed = Deployed::on(&[&host(0)], &[]);
    let job = map_only("emit(this._id, {v: -1});").set("mongo.input.rate=200");
    let running = job.reading(&table).writing(&table).on(&deployed).start();
    deployed.mapped(1);
    keyspace.run("UPDATE $k.source SET v = 50 WHERE a = 'wide' AND b = 0 AND n = 1");
    running.wait().succeeded();
    assert_eq!(keyspace.lines("SELECT n FROM $k.source WHERE v >= 0 ALLOW FILTERING"), ["1"]);
}

#[test]
fn hadoops_keys_name_both_tables() {
    let keyspace = Keyspace::new(1);
    keyspace.numbered(3);
    keyspace.run(
        "CREATE TABLE $k.t (n int PRIMARY KEY, x int, y text);\nINSERT INTO $k.t (n, y) VALUES (2, 'kept')",
    );
    let mut job = map_only("emit({n: this.n}, [this.n == 2 ? null : 'y', this.v]);");
    for side in ["input", "output"] {
        job = job
            .set(&format!("cassandra.{side}.thrift.address={}", NODES.cluster.hosts[1]))
            .set(&format!("cassandra.{side}.native.port={}", NODES.cluster.port))
            .set(&format!("cassandra.{side}.keyspace={}", keyspace.name))
            .set(&format!(
                "cassandra.{side}.partitioner.class=org.apache.cassandra.dht.Murmur3Partitioner"
            ));
    }
    let job = job
        .set("mapreduce.job.inputformat.class=org.apache.cassandra.hadoop.cql3.CqlInputFormat")
        .set("cassandra.input.columnfamily=source")
        .set("cassandra.input.cql=SELECT * FROM source WHERE token(a, b) > ? AND token(a, b) <= ? AND n > 0")
        .set("mapreduce.output.basename=t")
        .set("cassandra.output.skip_nulls=true");
    assert_eq!(
        job.clone().set("cassandra.output.cql=UPDATE t SET y = ?, x = ?").run().warnings(),
        ""
    );
    assert_eq!(keyspace.lines("SELECT n, x, y FROM $k.t"), ["1 1 'y'", "2 2 'kept'"]);

    job.clone().set("cassandra.output.cql=UPDATE t SET x = x + ?").fails(2, &["repeated safely"]);
    job.clone().set("cassandra.output.cql=UPDATE t SET z = ?").fails(2, &["no column \"z\""]);
    job.clone().set("cassandra.consistencylevel.write=THREE").fails(2, &["too few replicas"]);
    for mode in ["replace", "insert", "reduce", "set", "update"] {
        job.clone().flag("--mode", mode).fails(2, &[mode, "use merge"]);
    }
    job.set("shardmill.output.commit=task").fails(2, &["commit=task cannot be used"]);
}

#[test]
fn a_job_that_uses_no_table_keeps_cassandras_keys_for_its_code() {
    let files = Files::new();
    let job = map_only("emit(0, settings['cassandra.username']);").set("cassandra.username=ann");
    assert_eq!(job.reading(&files.write("in.json", "{}")).run().rows()[0]["value"], "ann".into());
}

#[test]
fn a_tables_keys_reach_every_table_that_they_are_meant_for_and_no_code() {
    let keyspace = Keyspace::new(1);
    let source = keyspace.numbered(10);
    let listed = format!("mongo.input.multi_uri.json=[{{'mongo.input.uri': '{source}'}}]");
    assert_each_once(&by_number().set(&listed).filter("n < 3").run().rows(), 0..3);

    let stage = Job::copy()
        .set(&format!("stage.a.input={source}"))
        .set("stage.a.script=function map() { emit(this.n, Object.keys(settings).length + 1); }");
    assert_each_once(&stage.clone().set("cassandra.password=sesame").run().rows(), 0..10);
    stage.filter("n < 3").fails(2, &["would have no effect"]);
}
