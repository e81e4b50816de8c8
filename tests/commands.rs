//! The command line and the gRPC service.

use std::process::Command;

use crate::support::*;

#[test]
fn settings_come_from_conf_files_the_job_and_flags_in_that_order() {
    let db = Db::standalone();
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), format!("\u{feff}{}", text.replace('\n', "\r\n")))
            .unwrap();
        folder.path().join(name).display().to_string()
    };
    file("show.js", "function map() {\n emit(0, settings.a + settings.b + settings.c);\n}\n");
    let site = file(
        "site.toml",
        &format!(
            "a = 'site'\nb = 'site'\nc = 'site'\nmongo.input.uri = '{}'",
            db.collection("in").numbered(1).uri()
        ),
    );
    let job = Job::file(file(
        "JOB.TOML",
        "b = '-job'\nc = '-job'\n[shardmill]\nscript_file = 'show.js'\n",
    ));
    assert_eq!(
        job.set("c=-flag").flag("-conf", &site).run().rows(),
        [doc! {"_id": 0.0, "value": "site-job-flag"}]
    );
}

#[test]
fn the_receipt_is_short_and_the_results_are_alone_on_standard_output() {
    let file = repository("examples/wordcount/lines.json");
    let outcome = shardmill(&["run", "--input", file.to_str().unwrap()]).succeeded();
    assert_eq!(
        outcome.stdout.replace(' ', ""),
        std::fs::read_to_string(file).unwrap().replace(' ', "")
    );
    assert_mentions(
        &outcome.stderr,
        &["succeeded", "3 in", "3 out", "0 of 1 split", "plan ", "map "],
    );
}

#[test]
fn jobs_status_workers_and_cancel() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    let running = summing("for (;;);")
        .from(&db.collection("in").in_halves(10))
        .to(&db.collection("out"), "merge")
        .on(&deployed)
        .start();
    let id = deployed.mapped(2)["job_id"].as_str().unwrap().to_owned();
    let text = |command: &[&str]| {
        shardmill(&[command, &["--coordinator", &deployed.cluster.url]].concat()).succeeded().stdout
    };
    assert_mentions(&text(&["jobs"]), &[&id, "running"]);
    assert_mentions(&text(&["workers"]), &[CLUSTER.hosts()[1], "1 of 1"]);
    assert_mentions(&text(&["status", &id]), &["running", "2 in"]);

    assert_eq!(deployed.ask(&["cancel", &id])["state"], "cancelled");
    assert_eq!(running.wait().failed(1, &["cancelled"]).json()["published"], "none");
    assert_eq!(db.names(), ["in"]);
    assert_each_once(&by_number().from(&db.collection("in")).on(&deployed).run().rows(), 0..10);
    shardmill(&["status", "123", "--coordinator", &deployed.cluster.url])
        .failed(1, &["there is no job"]);
}

#[test]
fn ctrl_c_cancels_the_job_and_cleans_up() {
    let db = Db::sharded();
    let running = slowly_by_number()
        .from(&db.collection("in").in_halves(50_000))
        .to(&db.collection("out"), "merge")
        .start();
    eventually("staging", || db.has_staging().then_some(()));
    running.signal("INT");
    assert_eq!(running.wait().failed(1, &["is unchanged"]).json()["state"], "cancelled");
    assert_eq!(db.names(), ["in"]);
}

#[test]
fn a_job_says_that_it_has_no_worker_and_runs_when_one_comes() {
    let db = Db::standalone();
    let mut deployed = Deployed::on(&[], &[]);
    let running = summing(WORDS).from(&db.collection("in").sentences()).on(&deployed).start();
    eventually("it to say so", || running.stderr().contains("shardmill worker").then_some(()));
    assert_eq!(deployed.ask(&["jobs"])[0]["state"], "queued");
    deployed.add_worker(&host(0), &[]);
    assert_totals(&running.wait().succeeded().rows(), &WORD_COUNTS);
}

#[test]
fn the_client_examples_count_words_over_grpc() {
    let db = Db::standalone();
    let deployed = Deployed::on(&[&host(0)], &[]);
    let input = db.collection("in").sentences().uri();
    for client in [built("shardmill-example-client"), repository("examples/client/submit.sh")] {
        assert_totals(
            &Running::start(client, &[&deployed.cluster.url, &input]).wait().succeeded().rows(),
            &WORD_COUNTS,
        );
    }
    let address = deployed.cluster.url.trim_start_matches("http://");
    let health =
        Running::start("grpcurl", &["-plaintext", address, "grpc.health.v1.Health/Check"]).wait();
    assert_mentions(&health.succeeded().stdout, &["SERVING"]);
}

#[test]
fn the_demo_runs_on_a_sandbox_that_then_goes_away() {
    let path = path_with_shardmill();
    let outcome = Running::spawn(Command::new(repository("deploy/demo.sh")).env("PATH", path))
        .wait()
        .succeeded();
    assert_mentions(&outcome.stderr, &["100,000 in, 1,200,000 emitted"]);
    assert_mentions(&outcome.stdout, &["shard1", r#"{"_id":"the","value":"#]);
    let router = outcome.stdout.split("mongodb://").nth(1).unwrap().split('/').next().unwrap();
    assert!(std::net::TcpStream::connect(router).is_err());
}

#[test]
fn a_sandbox_that_is_killed_leaves_no_server_or_file() {
    let sandbox = Running::start(BINARY, &["sandbox"]);
    let read = || std::fs::read_to_string(sandbox.folder.path().join("stdout")).unwrap();
    let router = eventually("the sandbox", || {
        Some(read().split_once("mongodb://")?.1.split_once('\n')?.0.to_owned())
    });
    sandbox.signal("KILL");
    eventually("its files to go", || {
        (std::fs::read_dir(&sandbox.folder).unwrap().count() == 2).then_some(())
    });
    assert!(std::net::TcpStream::connect(router).is_err());
}

#[test]
fn flags_give_the_filter_the_fields_and_the_mode() {
    let db = Db::standalone();
    let source = db
        .collection("in")
        .insert((0..4).map(|n| doc! {"_id": n, "a": {"b": n, "c": 0}, "d": 1, "e": 2}));
    let target = db.collection("out").insert([doc! {"_id": "old"}]);
    let job = Job::copy().from(&source).flag("--query", "{'a.b': {$gt: 2}}");
    job.clone()
        .flag("--fields", "a.b, d")
        .flag("--output", &target.uri())
        .flag("--mode", "replace")
        .run();
    assert_eq!(target.rows(), [doc! {"_id": 3, "a": {"b": 3}, "d": 1}]);
    assert_eq!(
        job.clone().flag("--fields", "{a: 0, _id: 0}").run().rows(),
        [doc! {"d": 1, "e": 2}]
    );
    job.flag("--output", &target.uri()).flag("--mode", "swap").fails(2, &["swap", "replace"]);
}
