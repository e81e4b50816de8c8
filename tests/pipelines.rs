//! Stages, joins and sorts, against the server's own aggregation.

use crate::support::*;

/// `${db}` in the text is the database.
fn pipeline(files: &Files, db: &Db, toml: &str) -> Job {
    Job::file(files.write("job.toml", toml)).set(&format!("db={}", db.uri()))
}

/// Orders 0 to 599 are of customers 0 to 29 or of none. Customers 10 to 49 exist, one of them twice
/// and one with no number.
fn shop(db: &Db) -> Collection<'_> {
    let customer = |c: i32| doc! {"_id": c, "number": (c < 51).then_some(i64::from(if c == 50 { 10 } else { c }))};
    db.collection("customers").insert((10..52).map(customer));
    let order = |n: i32| doc! {"_id": n, "customer": (n % 31 < 30).then_some(n % 31)};
    db.collection("orders").shard(doc! {"_id": "hashed"}, &[]).insert((0..600).map(order))
}

const SIDES: &str = r#"
    [stage.j.side.order]
    input = "${db}.orders"
    key = "customer"
    [stage.j.side.customer]
    input = "${db}.customers"
    script = "function map() { emit(this.number, this); }""#;

#[test]
fn every_kind_of_join_equals_lookup_whether_broadcast_or_not() {
    let db = Db::sharded();
    let files = Files::new();
    let deployed = Deployed::beside_the_shards();
    let orders = shop(&db);
    let ids = |rows: Vec<Document>| {
        let id = |row: &Document, side| {
            row.get_document(side).ok().map(|side| side.get_i32("_id").unwrap())
        };
        let mut pairs: Vec<_> =
            rows.iter().map(|row| (id(row, "order"), id(row, "customer"))).collect();
        pairs.sort();
        pairs
    };
    let left = ids(aggregate(
        &orders,
        "[{$set: {order: {_id: '$_id'}, customer: {$ifNull: ['$customer', -1]}}},
        {$lookup: {from: 'customers', localField: 'customer', foreignField: 'number', as: \
         'customer'}},
        {$unwind: {path: '$customer', preserveNullAndEmptyArrays: true}}]",
    ));
    let idle = (30..50).chain([51]).map(|customer| (None, Some(customer)));
    let full: Vec<_> = idle.chain(left).collect();
    for (kind, needs_order, needs_customer) in [
        ("inner", true, true),
        ("left", true, false),
        ("right", false, true),
        ("full", false, false),
    ] {
        let kept = full.iter().filter(|(order, customer)| {
            (order.is_some() || !needs_order) && (customer.is_some() || !needs_customer)
        });
        let job = pipeline(&files, &db, SIDES).set(&format!("stage.j.join={kind}")).on(&deployed);
        let outcome = job.clone().set("stage.j.side.customer.broadcast=false").run();
        assert_eq!(ids(outcome.rows()), kept.clone().copied().collect::<Vec<_>>(), "{kind}");
        assert_eq!(outcome.count("input_documents"), 642);
        outcome.assert_all_local();
        let broadcast = job.set("stage.j.side.customer.broadcast=true");
        if needs_order {
            assert_eq!(ids(broadcast.run().rows()), kept.copied().collect::<Vec<_>>(), "{kind}");
        } else {
            broadcast.fails(2, &["cannot keep the unmatched"]);
        }
    }
}

#[test]
fn a_joins_reducer_gets_each_sides_values_in_any_runtime() {
    let db = Db::sharded();
    let files = Files::new();
    shop(&db);
    let program = "import json, sys\nfor it in map(json.loads, sys.stdin):\n \
                   print(json.dumps({'_id': it['_id'], 'value': 100 * len(it['order']) + \
                   len(it['customer'])}))";
    let command =
        format!("stream.reduce.streamprocessor=python3 {}", files.write("reducer.py", program));
    let python = files.write(
        "join.py",
        "def reduce(key, sides):\n    return 100 * len(sides[0]) + len(sides[1])",
    );
    for settings in [
        vec![
            "script=function reduce(key, [orders, customers]) { return 100 * orders.length + \
             customers.length; }",
        ],
        vec![&format!("script_file={python}")],
        vec![&command, "stream.reduce.input=json", "stream.reduce.output=json"],
    ] {
        let job = settings.iter().fold(pipeline(&files, &db, SIDES), |job, setting| {
            job.set(&format!("stage.j.{setting}"))
        });
        let rows = job.set("stage.j.join=inner").run().rows();
        let of = |key| {
            rows.iter()
                .find(|row| number(row.get("_id").unwrap()) == key)
                .map(|row| number(row.get("value").unwrap()))
        };
        assert_eq!(
            (rows.len(), of(10.0), of(29.0)),
            (20, Some(2002.0), Some(1901.0)),
            "{settings:?}"
        );
    }
}

#[test]
fn a_function_that_a_join_would_never_call_fails_it() {
    let db = Db::sharded();
    let files = Files::new();
    shop(&db);
    let both = files
        .write("both.py", "def map(it):\n    yield 1, 1\ndef reduce(key, values):\n    return 1");
    for code in
        [format!("script=function map() {{ emit(1, 1); }} {SUM}"), format!("script_file={both}")]
    {
        let job = |place: &str| {
            let toml = "[stage.j]\njoin = 'inner'\nside.a.input = '${db}.orders'\nside.b.input = \
                        '${db}.customers'";
            pipeline(&files, &db, toml).set(&format!("stage.j.{place}{code}"))
        };
        job("").fails(1, &["only reduces"]);
        job("side.a.").fails(1, &["only maps"]);
    }
}

#[test]
fn a_side_with_a_misspelt_key_is_warned_of() {
    let db = Db::sharded();
    let files = Files::new();
    shop(&db);
    let python = format!(
        "script_file={}",
        files.write("side.py", "def map(it):\n    yield it.get('nmber'), 1")
    );
    let toml = "[stage.j]\njoin = 'inner'\nside.a.input = '${db}.orders'\nside.b.input = \
                '${db}.customers'";
    for is_broadcast in [true, false] {
        let job =
            pipeline(&files, &db, toml).set(&format!("stage.j.side.b.broadcast={is_broadcast}"));
        let warnings = |side, code: &str| {
            job.clone().set(&format!("stage.j.side.{side}.{code}")).run().warnings()
        };
        assert_eq!(warnings("a", "key=customer"), "");
        assert_mentions(&warnings("a", "key=custmer"), &["stage j: every key of side a is null"]);
        for code in ["script=function map() { emit(this.nmber, 1); }", &python] {
            assert_mentions(&warnings("b", code), &["every key of side b is null"]);
        }
    }
}

#[test]
fn a_key_may_be_several_fields() {
    let db = Db::standalone();
    let files = Files::new();
    let source = db.collection("in").insert([
        doc! {"a": 1, "b": 2},
        doc! {"a": 2_i64, "b": 1.0},
        doc! {"a": 3, "b": 4},
        doc! {},
    ]);
    let toml = "[stage.j]\njoin = 'inner'\nside.x.key = ['a', 'b']\nside.y.key = ['b', 'a']";
    assert_eq!(pipeline(&files, &db, toml).from(&source).run().rows().len(), 2);
}

#[test]
fn a_key_that_is_too_big_for_memory_spills() {
    let db = Db::standalone();
    let files = Files::new();
    db.collection("in").insert((0..3).map(|n| doc! {"_id": n}));
    let toml = r#"
        [stage.j]
        join = "inner"
        side.few = { script = "function map() { emit('hot', 1); }", broadcast = false }
        side.many = { script = "function map() { for (let n = 0; n < 1000; n++) emit('hot', 'x'.repeat(3000)); }", broadcast = false }
        [stage.total]
        from = "j"
        script = "function map() { emit('bytes', this.many.length); } function reduce(key, all) { return Array.sum(all); }""#;
    let job = pipeline(&files, &db, toml)
        .from(&db.collection("in"))
        .flag("--slots", "1")
        .flag("--memory", "32MiB");
    assert_totals(&job.run().rows(), &[("bytes", 3 * 3000 * 3000)]);
    job.set("stage.j.script=function reduce() {}")
        .fails(1, &["stage j", "more values than a reducer can be given"]);
}

#[test]
fn a_stage_can_be_looked_up_from_map() {
    let db = Db::sharded();
    let files = Files::new();
    let orders = shop(&db);
    files.write(
        "known.py",
        "def map(order):\n    yield str(lookup('people', order['customer']) is not None).lower(), \
         1\ndef reduce(key, ones):\n    return sum(ones)",
    );
    let script = format!(
        "script = \"function map() {{ emit(String(!!lookup('people', this.customer)), 1); }} \
         {SUM}\""
    );
    let known = orders.count(doc! {"customer": {"$gte": 10}}) as i32;
    for code in [&*script, "script_file = 'known.py'"] {
        let toml = format!(
            "stage.people.input = '${{db}}.customers'\n[stage.known]\nlookup = ['people']\n{code}"
        );
        assert_totals(
            &pipeline(&files, &db, &toml).from(&orders).run().rows(),
            &[("false", 600 - known), ("true", known)],
        );
    }
}

#[test]
fn a_sort_gives_the_servers_order_in_even_parts() {
    let db = Db::sharded();
    let files = Files::new();
    let keys: Vec<_> = odd_keys().into_iter().chain((0..200).map(Bson::from)).collect();
    let row = |n: usize| doc! {"_id": n as i32, "a": {"b": &keys[n * 7 % keys.len()]}};
    let source = db.collection("in").shard(doc! {"_id": "hashed"}, &[]).insert((0..8000).map(row));
    let job = pipeline(&files, &db, "[stage.s]\nsort = { 'a.b' = -1, _id = 1 }\nreducers = 4")
        .from(&source);
    let ids =
        |rows: &[Document]| rows.iter().map(|row| row.get_i32("_id").unwrap()).collect::<Vec<_>>();
    let expected = ids(&aggregate(&source, "[{$sort: {'a.b': -1, _id: 1}}]"));
    assert_eq!(ids(&job.run().rows()), expected);
    assert_eq!(ids(&job.clone().set("stage.s.limit=50").run().rows()), expected[..50]);
    job.flag("--output", &files.path("out")).run();
    for part in 0..4 {
        let lines = std::fs::read_to_string(files.path(&format!("out/part-0000{part}.json")))
            .unwrap()
            .lines()
            .count();
        assert!((1500..2500).contains(&lines), "{lines}");
    }
}

const TWO_OUTPUTS: &str = r#"
    [stage.copy]
    output = "${db}.first"
    [stage.later]
    from = "copy"
    output = "${db}.second"
    script = "function map() { if (this._id == settings.poison) throw 'poisoned'; emit(this._id, 1); }""#;

#[test]
fn no_output_is_published_unless_all_can_be() {
    let db = Db::sharded();
    let files = Files::new();
    let job = pipeline(&files, &db, TWO_OUTPUTS).from(&db.collection("in").in_halves(1000));
    job.clone().set("poison=999").fails(1, &["stage later", "poisoned"]);
    let second = db.collection("second").insert([doc! {"_id": 5}]);
    assert_eq!(
        job.clone().set("stage.later.mode=insert").fails(1, &["_id"]).json()["published"],
        "none"
    );
    assert_eq!(db.names(), ["in", "second"]);
    assert_eq!(job.run().count("output_documents"), 2000);
    assert_eq!(db.collection("first").count(doc! {}), 1000);
    assert_each_once(&second.rows(), 0..1000);
}

#[test]
fn a_repeat_publishes_only_the_outputs_that_are_missing() {
    let db = Db::standalone();
    let files = Files::new();
    let job = pipeline(&files, &db, TWO_OUTPUTS)
        .from(&db.collection("in").numbered(100))
        .flag("--id", "once");
    let job = job
        .set(&format!("stage.later.output={}", files.path("out")))
        .set("mongo.output.mode=insert");
    job.run();
    assert_mentions(&job.run().warnings(), &["nothing was computed again"]);
    std::fs::remove_dir_all(files.path("out")).unwrap();
    assert_mentions(&job.run().warnings(), &["some of its outputs"]);
    assert_eq!(
        (files.list("out")[0].as_str(), db.collection("first").count(doc! {})),
        ("_SUCCESS", 100)
    );
}

#[test]
fn a_wrong_graph_is_refused_before_anything_runs() {
    let db = Db::standalone();
    let files = Files::new();
    let source = db.collection("in").numbered(1);
    for (toml, words) in [
        ("stage.a.from = 'b'\nstage.b.lookup = 'a'", "cycle: a needs b needs a"),
        (
            "stage.words.input = 'x.json'\nstage.b.from = 'wrods'",
            "no stage wrods; did you mean words?",
        ),
        ("stage.a.inptu = 'x.json'", "did you mean input?"),
        ("stage.a.input = '${nothing}.c'", "-D nothing="),
        ("stage.a.input = '${db}.c'\nmongo.input.query = { n = 1 }", "would have no effect"),
        (
            "stage.a = { input = 'x.json', output = 'o' }\nstage.b = { input = 'x.json', output = \
             'o' }",
            "two stages write",
        ),
        (
            "stage.a = { input = '${db}.in', output = 'o/p' }\nstage.b = { input = '${db}.in', \
             output = 'o/' }",
            "its own folder",
        ),
        (
            "stage.a = { join = 'inner', side.x = { mapper = 'wordcount', reducer = 'sum' }, \
             side.y.key = 'k' }",
            "only maps",
        ),
    ] {
        pipeline(&files, &db, toml).fails(2, &[words]);
    }
    let plan = pipeline(&files, &db, TWO_OUTPUTS).from(&source).explain();
    assert_mentions(&plan, &["┌ later: JavaScript\n│ ◄── stage copy\n└ ──► mongodb://"]);
}

#[test]
fn a_worker_that_dies_in_a_late_stage_leaves_every_output_of_one_random_draw() {
    let db = Db::sharded();
    let files = Files::new();
    let deployed = Deployed::beside_the_shards();
    let toml = format!(
        r#"stage.draw.script = "function map() {{ emit(Math.floor(Math.random() * 400), 1); }} {SUM}"
           stage.draw.reducers = 8
           stage.one = {{ from = "draw", output = "${{db}}.one" }}
           stage.two = {{ from = "draw", output = "${{db}}.two", script = "function map() {{ emit(this._id, this.value); }}" }}"#
    );
    // Slow code could finish before staging is ready. A rate leaves work on both workers however
    // late that is.
    let job = pipeline(&files, &db, &toml).set("mongo.output.rate=80");
    let running = job.from(&db.collection("in").in_halves(4000)).on(&deployed).start();
    let is_staging = |name: &String| {
        name.starts_with("shardmill.staging") && db.collection(name).count(doc! {}) > 0
    };
    eventually("both outputs to be begun", || {
        (db.names().into_iter().filter(is_staging).count() == 2).then_some(())
    });
    deployed.cluster.workers[1].kill();
    assert!(running.wait().succeeded().count("retries") > 0);
    let [one, two] = ["one", "two"].map(|name| totals(&db.collection(name).rows()));
    assert_eq!((one.values().sum::<f64>(), &one), (4000.0, &two));
}

#[test]
fn a_variable_is_filled_in_in_a_filter_as_one_value() {
    let db = Db::standalone();
    let files = Files::new();
    db.collection("orders").insert(["paid", "paid", "open"].map(|status| doc! {"status": status}));
    let toml = r#"
        [stage.all]
        input = "${db}.orders"
        query = { status = "${status}" }"#;
    let job = pipeline(&files, &db, toml);
    assert_eq!(job.clone().set("status=paid").run().count("output_documents"), 2);
    assert_eq!(job.clone().set(r#"status=paid", a: "b"#).run().count("output_documents"), 0);
    job.fails(2, &["${status} has no value"]);
}
