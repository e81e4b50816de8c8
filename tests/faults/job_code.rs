use std::sync::Mutex;

use shardmill_worker::Functions;

use crate::support::*;

#[test]
fn runaway_javascript_fails_only_its_job_and_names_the_document() {
    let db = Db::standalone();
    let deployed = Deployed::on(&[&host(0)], &["--memory", "64MiB"]);
    let source = db.collection("in").numbered(10);
    let run = |job: Job| job.set("mapreduce.task.timeout=3000").from(&source).on(&deployed);
    for (body, problem) in [
        ("for (;;) try { for (;;); } catch (stop) {}", "mapreduce.task.timeout"),
        ("(function f() { f(); })();", "stack"),
        ("for (var all = [];;) all.push(Array(1e5).fill(1));", "--memory"),
    ] {
        run(summing(&format!("if (this.n == 7) {{ {body} }}"))).fails(1, &["_id 7", problem]);
    }
    run(Job::script("function map() { emit('k', 1); } function reduce() { for (;;); }"))
        .fails(1, &[r#"the key "k""#, "timeout"]);
    assert_each_once(&by_number().from(&source).on(&deployed).run().rows(), 0..10);
}

#[test]
fn native_code_that_panics_or_never_returns_fails_only_its_job() {
    static GATE: Mutex<()> = Mutex::new(());
    let _closed = GATE.lock().unwrap();
    let functions = Functions::builtin()
        .mapper("panics", |document, _| {
            assert_ne!(document.get_i32("n")?, 7, "seven");
            Ok(())
        })
        .mapper("hangs", |document, _| {
            drop((document.get_i32("n")? == 7).then(|| GATE.lock()));
            Ok(())
        });
    let db = Db::standalone();
    let deployed = Deployed::on(&[], &[]);
    let _worker = deployed.add_native_worker(&host(0), functions);
    let source = db.collection("in").numbered(10);
    for (mapper, problem) in [("panics", "it panicked"), ("hangs", "mapreduce.task.timeout")] {
        let job = Job::copy()
            .set(&format!("mongo.job.mapper={mapper}"))
            .set("mapreduce.task.timeout=3000");
        job.from(&source).on(&deployed).fails(1, &["_id 7", problem]);
    }
    assert_each_once(&by_number().from(&source).on(&deployed).run().rows(), 0..10);
}

#[test]
fn on_request_failing_documents_are_skipped_whole_and_listed() {
    let db = Db::sharded();
    let job = summing("emit(this.n, 1); if (this.n % 1000 == 5) throw 'bad';")
        .set(SMALL_SPLITS)
        .from(&db.collection("in").in_halves(3000));
    let outcome = job.clone().set("shardmill.max_failed_documents=3").run();
    assert_each_once(&outcome.rows(), (0..3000).filter(|n| n % 1000 != 5));
    let receipt = outcome.json();
    let mut skipped: Vec<_> = receipt["skipped"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["id"].as_str().unwrap())
        .collect();
    skipped.sort_unstable();
    assert_eq!(skipped, ["1005", "2005", "5"]);
    job.set("shardmill.max_failed_documents=2")
        .fails(1, &["bad", "more than shardmill.max_failed_documents"]);
}
