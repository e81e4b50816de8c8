//! Mistakes are reported by name, with what to do, and cost the user nothing.

use crate::support::*;

#[test]
fn wrong_settings_are_named() {
    let db = Db::standalone();
    let job = summing(WORDS).from(&db.collection("in").sentences());
    for (setting, mentioning) in [
        ("mongo.input.querry={}", "did you mean mongo.input.query"),
        ("mongo.input.query={n: ", "mongo.input.query: not valid JSON"),
        ("mongo.input.query={n: {$nope: 1}}", "$nope"),
        ("mongo.input.fields={a: 1, b: 0}", "fields"),
        ("mongo.output.mode=append", "merge, replace"),
        ("mongo.output.uri=mongodb://host/db", "database.collection"),
        ("mongo.job.mapper=wordcount", "keep one"),
        ("no-equals-sign", "key=value"),
    ] {
        assert_eq!(job.clone().set(setting).fails(2, &[mentioning]).json()["state"], "failed");
    }
    job.flag("--memory", "1MiB").fails(2, &["too little"]);
    summing(WORDS).from(&db.collection("misspelt")).fails(2, &["misspelt does not exist"]);
    summing(WORDS).flag("--input", "absent.json").fails(2, &["absent.json"]);
}

#[test]
fn a_script_that_is_no_job_is_refused() {
    let db = Db::standalone();
    let source = db.collection("in").sentences();
    Job::script("function map() {\n emit(1, ;\n}")
        .from(&source)
        .fails(2, &["SyntaxError", "line 2"]);
    Job::script("function mapper() {}")
        .from(&source)
        .to(&db.collection("out"), "merge")
        .fails(2, &["function named map"]);
    assert_eq!(db.names(), ["in"]);
}

#[test]
fn an_unreachable_server_is_named_without_its_password() {
    let address = shardmill_sandbox::free_address("127.0.0.1").unwrap();
    let outcome = summing(WORDS)
        .flag("--input", &format!("mongodb://user:sesame@{address}/a.b"))
        .fails(1, &[&address, "check"]);
    assert!(!format!("{}{}", outcome.stdout, outcome.stderr).contains("sesame"));
    shardmill(&["jobs", "--coordinator", &address]).failed(1, &[&address, "shardmill coordinator"]);
}

#[test]
fn a_password_in_the_wrong_place_is_not_shown() {
    for words in [
        &["mongodb://user:sesame@host/a.b"][..],
        &["--input", "user:sesame@host/a.b"],
        &["--input", "mongodb://user:sesame?a=b@host/a.b"],
        &["-D", "mongo.input.uri:mongodb://user:sesame@host/a.b?w=1"],
        &["--input", "a.json", "-D", "mongo.output.mode=mongodb://user:sesame@host/a.b"],
        &["-D", r#"mongo.input.multi_uri.json=[{"uri": "mongodb:\/\/user:sesame@host\/a.b"}]"#],
    ] {
        let outcome = shardmill(&[&["run"], words].concat()).failed(2, &[]);
        assert!(!outcome.stderr.contains("sesame"), "{}", outcome.stderr);
    }
}

#[test]
fn an_exception_in_any_function_fails_the_job_once_and_leaves_nothing() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    let source = db.collection("in").in_halves(4000);
    let target = db.collection("out").insert([doc! {"_id": "old", "value": 1}]);
    let script = "function map() { if (settings.fail == 'map' && this.n == 3001) throw new \
                  Error('no price'); emit(this.n, 1); }
                  function reduce(n, v) { if (settings.fail == 'reduce' && n == 3001) null.price; \
                  return v[0]; }
                  function finalize(n, v) { if (settings.fail == 'finalize' && n == 3001) throw \
                  'no price'; return v; }";
    for (function, line) in [("map", "line 1"), ("reduce", "line 2"), ("finalize", "line 3")] {
        let job = Job::script(script)
            .set(SMALL_SPLITS)
            .set(&format!("fail={function}"))
            .from(&source)
            .to(&target, "replace");
        let outcome =
            job.on(&deployed).fails(1, &[&format!("{function} failed"), "price", "3001", line]);
        assert_eq!(outcome.count("retries"), 0);
        assert_totals(&target.rows(), &[("old", 1)]);
        assert_eq!(
            (db.names(), deployed.spill_files().len()),
            (vec!["in".into(), "out".into()], 0)
        );
    }
    let native =
        Job::copy().set("mongo.job.mapper=wordcount").query(&doc! {"_id": 5}).from(&source);
    native.on(&deployed).fails(1, &["_id 5", "wordcount.field"]);
}
