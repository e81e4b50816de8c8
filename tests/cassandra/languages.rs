//! Tables with each language, in pipelines, and in Pig.

use super::*;

#[test]
fn every_language_reads_and_writes_tables() {
    let keyspace = Keyspace::new(1);
    let files = Files::new();
    keyspace.run(
        "CREATE TABLE $k.lines (id int PRIMARY KEY, x text);
         CREATE TABLE $k.counts (word text PRIMARY KEY, total int);
         INSERT INTO $k.lines (id, x) VALUES (1, 'a b');
         INSERT INTO $k.lines (id, x) VALUES (2, 'b')",
    );
    let python = "def map(row):\n    for word in row['x'].split():\n        yield word, 1\n\
                  def reduce(word, counts):\n    return sum(counts)\n";
    let streaming = Job::copy()
        .flag("-io", "json")
        .flag("-mapper", "jq -c '.x | splits(\" \") | {_id: ., one: 1}'")
        .flag("-reducer", "jq -c -s 'group_by(._id)[] | {_id: .[0]._id, total: length}'");
    let native = Job::copy().set("mongo.job.mapper=wordcount").set("mongo.job.reducer=sum");
    for job in [Job::file(files.write("job.py", python)), streaming, native] {
        job.reading(&keyspace.uri("lines")).writing(&keyspace.uri("counts")).run();
        assert_eq!(keyspace.lines("SELECT * FROM $k.counts"), ["'a' 1", "'b' 2"]);
        keyspace.run("DELETE FROM $k.counts WHERE word IN ('a', 'b')");
    }
}

#[test]
fn a_pipeline_joins_a_table_with_a_collection() {
    let keyspace = Keyspace::new(1);
    let db = Db::standalone();
    let names = db
        .collection("names")
        .insert([doc! {"_id": 1, "name": "one"}, doc! {"_id": 2, "name": "two"}]);
    keyspace.run("CREATE TABLE $k.t (name text PRIMARY KEY, total int)");
    let pipeline = format!(
        "[stage.joined]\njoin = 'inner'\n\
         [stage.joined.side.row]\ninput = '{}'\nkey = 'v'\n'cassandra.input.where.clause' = 'n < 9'\n\
         [stage.joined.side.label]\ninput = '{}'\nkey = '_id'\n\
         [stage.totals]\nfrom = 'joined'\noutput = '{}'\n\
         script = 'function map() {{ emit(this.label.name, this.row.n); }} {SUM}'\n",
        keyspace.numbered(50),
        names.uri(),
        keyspace.uri("t")
    );
    let files = Files::new();
    Job::file(files.write("job.toml", pipeline)).run();
    assert_eq!(keyspace.lines("SELECT * FROM $k.t"), ["'one' 9", "'two' 2"]);
}

/// What the script dumps, sorted. The node is named as Pig's users named it.
fn pig(keyspace: &Keyspace, script: &str) -> Vec<String> {
    let files = Files::new();
    let mut command = Job::file(files.write("job.pig", keyspace.cql(script))).command(&["run"]);
    command.env("PIG_INITIAL_ADDRESS", NODES.cluster.address(0));
    let outcome = Running::spawn(&mut command).wait().succeeded();
    let mut lines: Vec<_> =
        outcome.stdout.lines().map(|line| line.replace(['"', ' '], "")).collect();
    lines.sort();
    lines
}

#[test]
fn pig_loads_and_stores_rows_through_cql_storage() {
    let keyspace = Keyspace::new(1);
    keyspace.numbered(10);
    keyspace.run(
        "CREATE TABLE $k.totals (v int PRIMARY KEY, total bigint, tags set<text>, m map<text, int>);
         CREATE TABLE $k.named (n int PRIMARY KEY, a text)",
    );
    let dumped = pig(
        &keyspace,
        "DEFINE Cql org.apache.cassandra.hadoop.pig.CqlStorage();
         rows = LOAD 'cql://$k/source?page_size=3&where_clause=v%3C2' USING Cql;
         by_v = GROUP rows BY v;
         bound = FOREACH by_v GENERATE TOTUPLE(TOTUPLE('v', group)),
             TOTUPLE(SUM(rows.n), TOTUPLE('set', 'x', 'y'), TOTUPLE('map', TOTUPLE('k', 1)));
         STORE bound INTO 'cql://$k/totals?output_query=UPDATE+$k.totals+SET+total%3D%3F,tags%3D%3F,m%3D%3F' USING Cql;
         chosen = LOAD 'cql://$k/source?columns=n,a' USING CqlNativeStorage() AS (n, a);
         few = FILTER chosen BY n < 2;
         STORE few INTO 'cql://$k/named' USING Cql;
         all_rows = GROUP rows ALL;
         counted = FOREACH all_rows GENERATE COUNT_STAR(rows) AS rows;
         DUMP counted;",
    );
    assert_eq!(dumped, ["{rows:4}"]);
    assert_eq!(
        keyspace.lines("SELECT v, total, tags, m FROM $k.totals"),
        ["0 7 {'x','y'} {'k':1}", "1 9 {'x','y'} {'k':1}"]
    );
    assert_eq!(keyspace.lines("SELECT * FROM $k.named"), ["0 'k0'", "1 'wide'"]);
}

#[test]
fn pig_loads_and_stores_cells_through_cassandra_storage() {
    let keyspace = Keyspace::new(1);
    for table in ["", "_copy"] {
        keyspace.run(&format!(
            "CREATE TABLE $k.users{table} (id text PRIMARY KEY, age int, town text);
             CREATE TABLE $k.wide{table} (key text, column1 text, value int, PRIMARY KEY (key, column1))"
        ));
    }
    keyspace.run("INSERT INTO $k.users (id, age, town) VALUES ('ann', 30, 'Ely')");
    let cells = [("x", "a", 1), ("x", "b", 2), ("x", "c", 3), ("x", "it's", 4), ("y", "b", 5)];
    keyspace.insert("INSERT INTO $k.wide (key, column1, value) VALUES (?, ?, ?)", cells);
    let dumped = pig(
        &keyspace,
        "users = LOAD 'cassandra://$k/users' USING CassandraStorage();
         STORE users INTO 'cassandra://$k/users_copy' USING CassandraStorage();
         ages = FOREACH users GENERATE key, age.value;
         DUMP ages;
         wide = LOAD 'cassandra://$k/wide?slice_start=it%27s&slice_end=b&reversed=true&limit=2' USING CassandraStorage();
         STORE wide INTO 'cassandra://$k/wide_copy' USING CassandraStorage();",
    );
    assert_eq!(dumped, ["{key:ann,value:30}"]);
    assert_eq!(keyspace.lines("SELECT * FROM $k.users_copy"), ["'ann' 30 'Ely'"]);
    assert_eq!(
        keyspace.lines("SELECT * FROM $k.wide_copy"),
        ["'x' 'c' 3", "'x' 'it''s' 4", "'y' 'b' 5"]
    );
}
