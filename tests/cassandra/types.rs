//! Every type survives a copy, directly and through MongoDB.

use super::*;

/// A type, with an ordinary value and an awkward one.
type Example = (&'static str, &'static str, &'static str);

const VALUES: &[Example] = &[
    ("ascii", "'a'", "''"),
    ("text", "'é'", "blobAsText(0x610062)"),
    ("inet", "'10.0.0.1'", "blobAsInet(0x20010db8000000000000000000000001)"),
    ("boolean", "true", "blobAsBoolean(0x)"),
    ("tinyint", "127", "-128"),
    ("smallint", "1", "-32768"),
    ("int", "-2147483648", "blobAsInt(0x)"),
    ("bigint", "4611686018427387905", "blobAsBigint(0x)"),
    ("float", "0.1", "-Infinity"),
    ("double", "-0.0", "blobAsDouble(0x)"),
    ("varint", "-129", "10000000000000000000000000000000000000001"),
    ("varint", "9999999999999999999999999999999999", "blobAsVarint(0x)"),
    ("decimal", "0.10", "1.0000000000000000000000000000000000000010"),
    ("decimal", "12e30", "-1e-7000"),
    ("decimal", "0.000", "blobAsDecimal(0x)"),
    ("timestamp", "'1969-07-20 20:17:00Z'", "-9223372036854775808"),
    ("timestamp", "9223372036854775807", "blobAsTimestamp(0x)"),
    ("date", "'2024-02-29'", "4294967295"),
    ("time", "'23:59:59.999999999'", "0"),
    ("duration", "1y2mo3d4h5ns", "-1d1ns"),
    ("uuid", "5b6962dd-3f90-4c93-8f61-eabfa4a803e2", "blobAsUuid(0x)"),
    ("timeuuid", "50554d6e-29bb-11e5-b345-feff819cdc9f", "blobAsTimeuuid(0x)"),
    ("blob", "0x00ff", "0x"),
    ("list<int>", "[2, 1, 2]", "[0]"),
    ("frozen<list<text>>", "['b', '']", "[]"),
    ("set<frozen<set<int>>>", "{{-1, 1}, {2}}", "{{}}"),
    ("map<text, int>", "{'$a': 1, 'b.c': 2, '': 3}", "{blobAsText(0x00): 1}"),
    ("map<int, frozen<list<date>>>", "{2: ['2000-01-01']}", "{-1: []}"),
    ("frozen<map<uuid, text>>", "{5b6962dd-3f90-4c93-8f61-eabfa4a803e2: 'x'}", "{}"),
    ("tuple<int, text, decimal>", "(1, 'a', 1.50)", "(null, 'b', null)"),
    ("vector<float, 2>", "[0.1, -2]", "[0, 1e30]"),
    ("vector<text, 2>", "['a', 'bc']", "['é', 'z']"),
    ("vector<smallint, 2>", "[1, 2]", "[-1, 0]"),
    ("place", "{\"Town\": 'Ely', at: (1.5, 2.5)}", "{at: (null, 0)}"),
    ("list<frozen<place>>", "[{\"Town\": 'Rye'}]", "[{at: null}]"),
];

fn assert_copies_are_equal(keyspace: &Keyspace, definition: &str, rows: &str) {
    for table in ["source", "direct", "indirect"] {
        keyspace.run(&format!("CREATE TABLE $k.{table} ({definition})"));
    }
    keyspace.run(rows);
    let db = Db::standalone();
    let between = db.collection("between");
    let source = Job::copy().reading(&keyspace.uri("source"));
    source.clone().writing(&keyspace.uri("direct")).run();
    source.to(&between, "insert").run();
    Job::copy().from(&between).writing(&keyspace.uri("indirect")).run();

    // Printed, a decimal shows its scale and a zero its sign.
    let shown = |table| format!("{:#?}", keyspace.select(&format!("SELECT * FROM $k.{table}")));
    assert!(keyspace.count("source") > 1);
    for copy in ["direct", "indirect"] {
        let (expected, found) = (shown("source"), shown(copy));
        assert_eq!(expected.lines().zip(found.lines()).find(|(a, b)| a != b), None, "{copy}");
        assert_eq!(expected, found);
    }
}

#[test]
fn every_type_survives_a_copy() {
    let keyspace = Keyspace::new(1);
    keyspace.run("CREATE TYPE $k.place (\"Town\" text, at tuple<double, double>)");
    let list = |part: &dyn Fn(usize, &Example) -> String| {
        VALUES.iter().enumerate().map(|(at, it)| part(at, it)).collect::<Vec<_>>().join(", ")
    };
    let insert = format!("INSERT INTO $k.source (id, {})", list(&|at, _| format!("c{at}")));
    assert_copies_are_equal(
        &keyspace,
        &format!("id int PRIMARY KEY, {}", list(&|at, it| format!("c{at} {}", it.0))),
        &format!(
            "{insert} VALUES (1, {});\n{insert} VALUES (2, {});\nINSERT INTO $k.source (id) VALUES (3)",
            list(&|_, it| it.1.into()),
            list(&|_, it| it.2.into())
        ),
    );
}

#[test]
fn static_values_and_keys_that_are_collections_survive_a_copy() {
    assert_copies_are_equal(
        &Keyspace::new(1),
        "id frozen<list<int>>, at decimal, s list<int> STATIC, t int STATIC, v int, PRIMARY KEY (id, at)",
        "INSERT INTO $k.source (id, s) VALUES ([1], [1, 2]);
         INSERT INTO $k.source (id, at, s, t) VALUES ([], 1.0, [3, 3], 7);
         INSERT INTO $k.source (id, at, v) VALUES ([], 2, 5);
         INSERT INTO $k.source (id, at) VALUES ([2, 1], 1)",
    );
    assert_copies_are_equal(
        &Keyspace::new(1),
        "id frozen<set<int>> PRIMARY KEY, value int",
        "INSERT INTO $k.source (id) VALUES ({1, -1});\nINSERT INTO $k.source (id, value) VALUES ({2}, 2)",
    );
}

#[test]
fn a_counter_is_read_as_a_bigint_and_never_written() {
    let keyspace = Keyspace::new(1);
    keyspace.run(
        "CREATE TABLE $k.hits (page text PRIMARY KEY, total counter);
         CREATE TABLE $k.totals (page text PRIMARY KEY, total bigint);
         UPDATE $k.hits SET total = total + 5000000000 WHERE page = 'home'",
    );
    Job::copy().reading(&keyspace.uri("hits")).writing(&keyspace.uri("totals")).run();
    assert_eq!(keyspace.lines("SELECT * FROM $k.totals"), ["'home' 5000000000"]);
    let back = Job::copy().reading(&keyspace.uri("totals")).writing(&keyspace.uri("hits"));
    back.fails(2, &["total is a counter", "bigint"]);
}
