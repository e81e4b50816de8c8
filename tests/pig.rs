//! Pig scripts from end to end. `pig/src/tests.rs` has the expressions.

use crate::support::*;

const PEOPLE: &str = "p = LOAD '$dir/people.txt' AS (name:chararray, town:chararray, age:int);
                      t = LOAD '$dir/towns.csv' USING PigStorage(',') AS (town, size:long);";

fn script(files: &Files, db: &Db, text: &str) -> Job {
    files.write(
        "people.txt",
        "\u{feff}ann\tely\t30\r\nbob\tely\t\r\n\r\ncy\trye\t50\r\ndee\t\t20\r\nann\tely\t30\r\n",
    );
    files.write("towns.csv", "ely,20\nwem,5\n,1\n");
    let job =
        Job::file(files.write("job.pig", text)).flag("-param", &format!("dir={}", files.path("")));
    job.flag("-param", &format!("db={}", db.uri()))
}

/// The values of each result, in the order given.
fn dumped(job: Job) -> Vec<String> {
    let line = |row: &Document| {
        row.values().map(|value| value.to_string().replace('"', "")).collect::<Vec<_>>().join(" ")
    };
    job.run().rows().iter().map(line).collect()
}

#[test]
fn relational_operators_follow_pigs_rules_for_nulls() {
    let db = Db::standalone();
    let files = Files::new();
    files.write(
        "f.js",
        "shout.outputSchema = 'r:(text:chararray, n:int)';\nfunction shout(who, all) { return \
         {text: who + '!', n: all.length}; }",
    );
    for (rest, expected) in [
        (
            "r = FOREACH (GROUP p BY town) GENERATE group, COUNT(p.age), COUNT_STAR(p), \
             AVG(p.age), MAX(p.name);",
            "null 1 1 20 dee|ely 2 3 30 bob|rye 1 1 50 cy",
        ),
        ("r = FOREACH (GROUP p ALL) GENERATE group, SUM(p.age);", "all 130"),
        (
            "r = FOREACH (COGROUP p BY town, t BY town) GENERATE group, COUNT_STAR(p), \
             SUM(t.size);",
            "null 0 1|null 1 null|ely 3 20|rye 1 null|wem 0 5",
        ),
        (
            "r = FOREACH (COGROUP p BY town INNER, t BY town INNER) GENERATE FLATTEN(p.name), \
             FLATTEN(t.size);",
            "ann 20|ann 20|bob 20",
        ),
        (
            "j = JOIN p BY town FULL OUTER, t BY town; r = DISTINCT (FOREACH j GENERATE name, \
             t::size);",
            "null 1|null 5|ann 20|bob 20|cy null|dee null",
        ),
        (
            "q = FOREACH p GENERATE *; r = FOREACH (JOIN p BY (town, age), q BY (town, age)) \
             GENERATE p::name;",
            "ann|ann|ann|ann|cy",
        ),
        (
            "SPLIT p INTO old IF age > 25, young OTHERWISE; r = FOREACH (UNION young, old, young) \
             GENERATE name;",
            "ann|ann|cy|dee|dee",
        ),
        (
            "r = FILTER (UNION ONSCHEMA p, t) BY town == 'wem' OR name == 'cy';",
            "null wem null 5|cy rye 50 null",
        ),
        ("r = FOREACH (LIMIT (ORDER p BY age DESC, name) 2) GENERATE name;", "ann|cy"),
        ("r = LIMIT (FOREACH (ORDER p BY age PARALLEL 3) GENERATE name) 2;", "bob|dee"),
        (
            "r = FOREACH (GROUP p BY town) { top = MAX(p.age); a = FILTER p BY age == top; b = \
             ORDER p BY name DESC; c = LIMIT b 1;
               d = DISTINCT p.name; GENERATE FLATTEN(c.name), COUNT(a), COUNT(d); }",
            "bob 2 2|cy 1 1|dee 1 1",
        ),
        (
            "s = FOREACH (GROUP p ALL) GENERATE SUM(p.age) AS sum, MIN(p.age); none = FILTER t BY \
             size < 0; old = FILTER p BY age > s.$1;
             r = FOREACH (GROUP old BY town) { big = FILTER old BY age * 3 > s.sum; GENERATE \
             group, 100 * SUM(old.age) / s.sum, COUNT(big), none.size; }",
            "ely 46 0 null|rye 38 1 null",
        ),
        (
            "raw = LOAD '$dir/towns.csv' USING PigStorage('\\\\x2c'); r = FOREACH (JOIN raw BY $0 \
             LEFT, t BY town) GENERATE $1 ..;",
            "1 null null|20 ely 20|5 wem 5",
        ),
        (
            "r = FOREACH (FOREACH (COGROUP p BY town, t BY town) GENERATE FLATTEN(p.town), \
             FLATTEN(t.town)) GENERATE t::town;",
            "ely|ely|ely",
        ),
        (
            "REGISTER 'f.js' USING javascript AS f; r = FOREACH (GROUP p BY name) GENERATE \
             FLATTEN(f.shout(group, p));",
            "ann! 2|bob! 1|cy! 1|dee! 1",
        ),
    ] {
        let job =
            script(&files, &db, &format!("{PEOPLE} {rest} sorted = ORDER r BY *; DUMP sorted;"));
        assert_eq!(dumped(job).join("|"), expected, "{rest}");
    }
    script(&files, &db, &format!("{PEOPLE} r = FOREACH p GENERATE t.size; DUMP r;"))
        .fails(1, &["t is used as one value"]);
}

#[test]
fn word_count_equals_the_servers_on_workers_beside_the_shards() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    let source = db.collection("in").shard(doc! {"_id": "hashed"}, &[]).sentences();
    let target = db.collection("out");
    let job = Job::file(repository("examples/pig/wordcount.pig"))
        .flag("-param", &format!("input={}", source.uri()));
    job.flag("-p", &format!("output={}", target.uri())).on(&deployed).run().assert_all_local();
    let words = "[{$project: {w: {$split: ['$x', ' ']}}}, {$unwind: '$w'}, {$group: {_id: '$w', \
                 value: {$sum: 1}}}]";
    assert_eq!(totals(&target.rows()), totals(&aggregate(&source, words)));
}

#[test]
fn pushing_down_changes_no_answer() {
    let db = Db::standalone();
    let files = Files::new();
    let odd = [
        7.into(),
        Bson::Int64(8),
        7.0.into(),
        f64::NAN.into(),
        "7".into(),
        "a".into(),
        true.into(),
        Bson::Null,
        vec![7].into(),
        Bson::Decimal128("7.5".parse().unwrap()),
    ];
    db.collection("in").insert(
        (0..).zip(odd).map(|(n, v): (i32, Bson)| doc! {"_id": n, "v": v}).chain([doc! {"_id": 99}]),
    );
    let filters = [
        ("int", "v == 7"),
        ("long", "7 < v"),
        ("double", "v > 7"),
        ("chararray", "v IN ('a', 'b')"),
        ("chararray", "v == '7'"),
        ("boolean", "v IS NOT NULL"),
    ];
    let dump = |(kind, condition)| {
        format!(
            "a = LOAD '$db.in' USING MongoLoader('id:int, v:{kind}', 'id'); b = FOREACH (FILTER a \
             BY {condition}) GENERATE id; DUMP b;"
        )
    };
    let job = script(&files, &db, &filters.map(dump).concat());
    assert_mentions(&job.explain(), &[r#"{"v":{"$gt":7}}"#]);
    assert_eq!(dumped(job.clone()).join(" "), "0 4 1 1 3 9 5 0 4 6");
    assert_eq!(dumped(job.clone().set("shardmill.shortcuts=false")), dumped(job.clone()));
    assert_eq!(dumped(job.query(&doc! {"_id": 4})), ["4", "4"]);
}

#[test]
fn every_storer_writes_what_mongo_hadoop_would() {
    let db = Db::sharded();
    let files = Files::new();
    let id = bson::oid::ObjectId::new();
    let at = bson::DateTime::from_millis(5);
    db.collection("in")
        .insert([doc! {"_id": id, "at": at, "ok": true, "tags": ["x", "y"], "more": {"n": 1}}]);
    db.collection("tally").insert([doc! {"_id": "k", "n": 10}]);
    let text = r#"
        REGISTER mongo-hadoop.jar
        a = LOAD '$db.in' USING com.mongodb.hadoop.pig.MongoLoader('id, at:datetime, ok:boolean, tags:{(tag)}, more:map[]', 'id');
        b = FOREACH a GENERATE com.mongodb.hadoop.pig.udf.ToObjectId(id) AS id, at ..;
        STORE b INTO '$db.plain' USING MongoStorage('{at: 1}, {unique: true}');
        STORE b INTO '$db.inserted' USING MongoInsertStorage('id');
        STORE b INTO '$db.tally' USING MongoUpdateStorage('{_id: "k"}', '{\$inc: {n: 1}, \$set: {tags: "\$tags", oks: ["\$ok"]}}', '', 'tag');
        STORE b INTO '$dir/dump' USING BSONStorage('id');
        STORE b INTO '$dir/text' USING PigStorage(';');
        DESCRIBE b;"#;
    let outcome = script(&files, &db, text).run();
    assert_mentions(&outcome.stderr, &["mongo-hadoop.jar is not loaded"]);
    assert_mentions(
        &outcome.stdout,
        &["b: {id: bytearray,at: datetime,ok: boolean,tags: {(tag: bytearray)},more: map[]}"],
    );
    let tags = [doc! {"tag": "x"}, doc! {"tag": "y"}];
    assert_eq!(
        db.collection("plain")
            .count(doc! {"id": id, "at": at, "ok": true, "tags": &tags[..], "n": 1}),
        1
    );
    assert_eq!(db.collection("plain").handle.list_index_names().run().unwrap(), ["_id_", "at_1"]);
    assert_eq!(
        db.collection("inserted").rows(),
        [doc! {"_id": id, "at": at, "ok": true, "tags": &tags[..], "more": {"n": 1}}]
    );
    assert_eq!(
        db.collection("tally").rows(),
        [doc! {"_id": "k", "n": 11, "oks": [true], "tags": ["x", "y"]}]
    );
    let line = std::fs::read_to_string(files.path("text/part-00000.txt")).unwrap();
    assert_eq!(line, format!("{id};1970-01-01T00:00:00.005Z;true;{{(x),(y)}};[n#1]\n"));
    let again = "a = LOAD '$dir/dump' USING BSONLoader; b = FOREACH a GENERATE $0#'_id', $0#'n', \
                 $0#'at'; DUMP b;";
    assert_eq!(dumped(script(&files, &db, again)), [format!("{id} 1 5")]);
}

#[test]
fn sums_need_no_memory_for_a_groups_rows_and_bags_say_when_they_lack_it() {
    let db = Db::standalone();
    let files = Files::new();
    files.write("many.txt", (0..200_000).map(|n| format!("{n}\n")).collect::<String>());
    let job = |rest: &str| {
        let text = format!(
            "a = DISTINCT (LOAD '$dir/many.txt' AS (n:int)); b = FOREACH (GROUP a ALL) GENERATE \
             {rest}; DUMP b;"
        );
        script(&files, &db, &text).flag("--slots", "1").flag("--memory", "32MiB")
    };
    assert_eq!(dumped(job("COUNT(a), SUM(a.n)")), ["200000 19999900000"]);
    job("SIZE(BagToString(a))").fails(1, &["the group \"all\"", "--memory"]);
}

#[test]
fn a_value_that_is_loaded_as_null_is_counted_in_a_warning() {
    let db = Db::standalone();
    let files = Files::new();
    db.collection("in").insert([doc! {"n": 1}, doc! {"n": "many"}, doc! {"n": null}, doc! {}]);
    files.write("days.txt", "1\t2020-01-02\n2\t02/01/2020\n3\t\n4,2020-01-02\n5\t2.1.2020\n");
    let text = "a = LOAD '$dir/days.txt' AS (id, day:datetime); b = LOAD '$db.in' USING \
                MongoLoader('n:int'); DUMP a; DUMP b;";
    let warnings = script(&files, &db, text).run().warnings();
    assert_mentions(
        &warnings,
        &["use ToDate (2 of", "too few fields", "n where it is no int; check the schema (1 of"],
    );
}
