//! Commands, shell scripts, `print` and `verify`.

use crate::support::*;

fn counting(options: Document) -> Document {
    let functions = doc! {"map": "function () { emit(this.n % 3, 1); }", "reduce": "function (k, v) { return Array.sum(v); }"};
    doc! {"mapReduce": "in"}.into_iter().chain(functions).chain(options).collect()
}

#[test]
fn every_form_of_out_does_what_it_does_on_the_server() {
    let db = Db::sharded();
    let other = Db::sharded();
    let files = Files::new();
    db.collection("in").in_halves(100);
    let forms: [&dyn Fn(&str) -> Bson; 5] = [
        &|name| name.into(),
        &|name| bson!({"replace": name}),
        &|name| bson!({"merge": name, "nonAtomic": true}),
        &|name| bson!({"reduce": name}),
        &|name| bson!({"reduce": name, "db": other.handle.name()}),
    ];
    for (number, form) in forms.into_iter().enumerate() {
        let home = if number == 4 { &other } else { &db };
        let names = ["ours", "theirs"].map(|name| format!("{name}{number}"));
        let targets = names.each_ref().map(|name| {
            home.collection(name)
                .insert([doc! {"_id": 1.0, "value": 10, "x": 1}, doc! {"_id": "old"}])
        });
        let [ours, theirs] = names.each_ref().map(|name| {
            counting(
                doc! {"out": form(name), "finalize": "function (k, n) { return 2 * n; }", "writeConcern": {"w": 1}},
            )
        });
        files.command(&db, &ours).run();
        db.run(theirs);
        assert_eq!(as_bytes(&targets[0].rows()), as_bytes(&targets[1].rows()), "{ours}");
    }
}

#[test]
fn reduce_gets_the_stored_value_first_and_validation_can_be_bypassed() {
    let db = Db::replica_set();
    let files = Files::new();
    db.collection("in").numbered(1);
    let target = db
        .create("out", doc! {"validator": {"value": "old"}})
        .insert([doc! {"_id": 0, "value": "old"}]);
    let mut command =
        counting(doc! {"reduce": "function (k, v) { return v.join(); }", "out": {"reduce": "out"}});
    files.command(&db, &command).fails(1, &["validation"]);
    command.insert("bypassDocumentValidation", true);
    files.command(&db, &command).run();
    assert_eq!(target.rows()[0]["value"], "old,1".into());
}

#[test]
fn a_command_that_is_wrong_is_refused_by_name() {
    let db = Db::standalone();
    let files = Files::new();
    db.collection("in").numbered(1);
    for (options, mentioning) in [
        (doc! {"qeury": {"n": 1}}, "no option \"qeury\""),
        (doc! {"out": {"merge": "a", "reduce": "b"}}, "out must be"),
        (doc! {"map": "function () { emit(1, ; }"}, "SyntaxError"),
        (doc! {"reduce": null}, "reduce must be"),
        (doc! {"limit": -1}, "limit"),
        (doc! {"collation": {"locale": "en", "strenght": 1}}, "strenght"),
        (doc! {"mapReduce": "misspelt", "out": "out"}, "does not exist"),
    ] {
        files.command(&db, &counting(options)).fails(2, &[mentioning]);
    }
    Job::file(files.write("data.json", "{\"n\": 1}")).fails(2, &["--input"]);
    Job::file(files.path("job.json")).flag("--input", &db.server).fails(2, &["database"]);
}

#[test]
fn a_shell_script_runs_as_it_is() {
    let db = Db::standalone();
    let files = Files::new();
    db.collection("a.b").numbered(10);
    let script = |text: &str| Job::file(files.write("job.js", text)).flag("--input", &db.uri());
    let functions = "var least = 4;\nfunction r(k, v) { return Array.sum(v) }\n\nfunction m() {\n \
                     emit(this.n % 2, by(this.n)) }\n";
    let options = "{query: {n: {$gte: least}}, scope: {by: function (n) { return 2 * n }}}";
    for call in [
        "print('hello'); result = db.a.b.mapReduce",
        &format!(
            "use {}\nconsole.log('hello'); db.getCollection('a.b').mapReduce",
            db.handle.name()
        ),
        "print('hello'); db.getCollection('a.b').mapReduce",
    ] {
        let outcome = script(&format!("{functions}{call}(m, r, {options})")).run();
        assert_totals(&outcome.rows(), &[("0", 36), ("1", 42)]);
        assert_eq!(outcome.stderr.matches("hello").count(), 1);
    }
    script(&format!("{functions}db.a.b.mapReduce(m, r, 'out')"))
        .fails(1, &["by is not defined", "job.js, line 5"]);
    for misuse in [
        "var last = db.marks.findOne(); db.a.b.mapReduce(m, r, 'out')",
        "try { db.out.drop() } catch {} db.a.b.mapReduce(m, r, 'out')",
        "db.a.b.mapReduce(m, r, 'out'); db.out.mapReduce(m, r, 'again')",
        "db.a.b.mapReduce(m, r, {out: {inline: 1}}).results.forEach(printjson)",
    ] {
        script(&format!("{functions}{misuse}")).fails(
            2,
            &["line 6", &format!("shardmill proxy --upstream {}\n  mongosh ", db.server)],
        );
    }
    script("db.a.b.mapReduce(function () { db.c.findOne() }, function () {})")
        .fails(1, &["docs/from-mapreduce.md"]);
    assert_eq!(db.names(), ["a.b"]);

    let own_db = Job::file(
        files.write("job.js", "const db = {n: 5}; function map() { emit(db.n, this.n); }"),
    );
    assert_eq!(own_db.from(&db.collection("a.b")).run().rows().len(), 10);
}

#[test]
fn print_reaches_the_client_of_a_cluster_and_a_flood_is_bounded() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    let source = db.collection("in").in_halves(2000);
    let outcome =
        summing("print('saw', this.n, '\\x1b[2J'); emit(0, 1);").from(&source).on(&deployed).run();
    assert!(
        (0..2000).all(|n| outcome.stderr.contains(&format!("saw {n} ")))
            && !outcome.stderr.contains('\x1b')
    );
    assert_eq!(outcome.stdout.lines().count(), 2);
    let flood = summing("if (!this.n) for (var i = 0; i < 1e5; i++) print('.'.repeat(500));")
        .from(&source)
        .on(&deployed)
        .run();
    assert_mentions(&flood.stderr, &["too fast"]);
    summing("printjson({n: 1}); throw 'no';")
        .from(&source)
        .on(&deployed)
        .fails(1, &["{ \"n\" : 1 }"]);
}

#[test]
fn verify_compares_both_engines_and_writes_nothing() {
    let db = Db::sharded();
    let files = Files::new();
    let source = db.collection("in").in_halves(3000);
    let target = db.collection("out").insert([doc! {"_id": 1_i64, "value": 7}]);
    let folding =
        files.command(&db, &counting(doc! {"out": {"reduce": "out"}})).verify().succeeded();
    assert_mentions(
        &folding.stdout,
        &[
            "1000 documents",
            "mapReduce  3 results in",
            "shardmill  3 results in",
            "1 stored value",
            "the same",
        ],
    );
    let with_helper = format!(
        "const third = (n) => n / 3; function map() {{ emit(settings.key, third(this.n)); }} {SUM}"
    );
    let sample = Job::script(&with_helper)
        .set("key=k")
        .from(&source)
        .to(&target, "replace")
        .flag("--sample", "50");
    assert_mentions(&sample.verify().succeeded().stdout, &["50 documents", "the same"]);

    // It differs only once the stored value is folded in.
    let reduce = "function (k, v) { return v.includes(7) ? Math.random() : 0; }";
    let random = files
        .command(&db, &counting(doc! {"reduce": reduce, "out": {"reduce": "out"}}))
        .verify()
        .failed(1, &[]);
    assert_mentions(&random.stdout, &["key 1.0", "differ for 1 key"]);
    assert_mentions(
        &summing("null.x;").from(&source).verify().failed(1, &[]).stdout,
        &["mapReduce  failed", "shardmill  failed"],
    );
    Job::copy().from(&source).verify().failed(2, &["JavaScript"]);
    assert_eq!(
        (db.names(), target.rows()),
        (vec!["in".into(), "out".into()], vec![doc! {"_id": 1_i64, "value": 7}])
    );
}
