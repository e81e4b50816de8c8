//! The web page in a real browser, and what else is served over HTTP.

use std::process::Command;

use crate::support::*;

fn served(hosts: &[&str]) -> (Deployed, String) {
    let address = free_address("127.0.0.1").unwrap();
    let mut deployed = Deployed::with(&["--http", &address]);
    for host in hosts.iter() {
        deployed.add_worker(host, &[]);
    }
    (deployed, address)
}

#[test]
fn an_operator_can_watch_slow_pause_and_cancel_by_keyboard() {
    let db = Db::sharded();
    let (mut deployed, address) = served(&CLUSTER.hosts()[..1]);
    let job = summing("emit(Math.floor(Math.log2(this.n + 1)), 1);")
        .set(SMALL_SPLITS)
        .set("mapreduce.job.name=Orders by size");
    let job = job
        .from(&db.collection("orders").in_halves(20_000))
        .to(&db.collection("sizes"), "merge")
        .on(&deployed);
    let running = job.clone().set("mongo.input.rate=20").start();
    let mut browser = Browser::open(&format!("http://{address}/"));
    browser.sees(&["Orders by size", "running", "shard1 has no worker", "1 of 1", " ago"]);
    browser.look("overview", "light");

    browser.tab_to("Orders by size");
    browser.press("Enter");
    browser.sees(&["Attempts", "Reads a second"]);
    browser.tab_to("output");
    browser.write("700");
    let before = browser.sees(&[]);
    eventually("the page to update", || (browser.sees(&[]) != before).then_some(()));
    browser.press("Enter");
    eventually("the new rate", || (deployed.ask(&["jobs"])[0]["output_rate"] == 700).then_some(()));
    browser.tab_to("Pause");
    browser.press("Enter");
    browser.sees(&["paused", "Resume"]);
    browser.press("Enter");
    browser.sees(&["running", "Pause"]);
    browser.tab_to("input");
    browser.write("1500");
    browser.press("Enter");
    deployed.mapped(11_000);
    deployed.add_worker(CLUSTER.hosts()[1], &[]);
    running.wait().succeeded();
    browser.sees(&[
        "succeeded",
        "has the result",
        "Heaviest keys",
        "8,192",
        "First results",
        r#""value":"#,
        "between workers",
    ]);
    assert_eq!(
        browser.evaluate(
            "['remote', 'retried'].every((mark) => document.querySelector(`svg[role=img] \
             rect.${mark}`))"
        ),
        true
    );
    let backgrounds = ["light", "dark"].map(|scheme| {
        browser.look("job", scheme);
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);

    let running = job.set("mongo.input.rate=20").flag("--id", "a/b #1").start();
    deployed.mapped(1);
    browser.evaluate("window.confirm = () => true; location.hash = '#/'");
    browser.sees(&["History", "map "]);
    browser.tab_to("Orders by size");
    browser.press("Enter");
    browser.sees(&["a/b #1"]);
    browser.tab_to("Cancel");
    browser.press("Enter");
    running.wait().failed(1, &["cancelled"]);
}

#[test]
fn a_failure_shows_its_line_and_document_and_all_of_it_stays_text() {
    let db = Db::standalone();
    let (deployed, address) = served(&[&host(0)]);
    let markup = "<img src=x onerror=alert(1)><b>";
    let source = db.collection("in").insert([doc! {"_id": 7, "x": markup}]);
    let job = Job::script("function map() {\n  print(this.x);\n  throw new Error(this.x);\n}")
        .from(&source)
        .on(&deployed);
    let job = job.set("other=mongodb://u:sesame@host/a?b=sesame").set("api_token=sesame");
    let job = job.set(r#"inputs=[{"uri": "mongodb:\/\/u:sesame@host\/a.b"}]"#);
    let id = job.set(&format!("mapreduce.job.name={markup}")).fails(1, &[]).json()["job_id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(!http(&address, &format!("GET /api/jobs/{id}"), &[], "").1.contains("sesame"));

    let mut browser = Browser::open(&format!("http://{address}/#/jobs/{id}"));
    let text =
        browser.sees(&["failed", "line 3", &format!(r#"{{"_id":7,"x":"{markup}"}}"#), "Printed"]);
    assert!(text.matches(markup).count() >= 4);
    assert_mentions(
        browser.evaluate("document.querySelector('mark').innerText").as_str().unwrap(),
        &["3", "throw new Error"],
    );
    browser.look("failure", "dark");
    assert_eq!(browser.evaluate("document.querySelectorAll('img, b').length"), 0);
    browser.evaluate("location.hash = '#/'");
    browser.sees(&["History", markup]);
    assert_eq!(browser.evaluate("document.querySelectorAll('img, b').length"), 0);
}

#[test]
fn the_list_of_jobs_fits_the_window_and_can_be_filtered() {
    let db = Db::standalone();
    let (deployed, address) = served(&[&host(0)]);
    let long = "a_long_name_".repeat(8);
    let job = by_number().from(&db.collection(&long).numbered(2000)).on(&deployed);
    let job = job
        .to(&db.collection(&format!("{long}out")), "merge")
        .set(&format!("shardmill.client.user={long}"));
    job.clone().set("mapreduce.job.name=Quick one").run();
    let _slow = job.set(&format!("mapreduce.job.name={long}")).set("mongo.input.rate=20").start();

    let mut browser = Browser::open(&format!("http://{address}/"));
    browser.sees(&["Quick one", "running", " left"]);
    browser.look("list", "light");
    let overflows = "[...document.querySelectorAll('html, .scrolls')].some((it) => it.scrollWidth > it.clientWidth)";
    assert_eq!(browser.evaluate(overflows), false);
    browser.tab_to("filter");
    browser.write("QUICK succeeded");
    assert!(!browser.sees(&["None matches the filter", "Quick one"]).contains("running"));
}

#[test]
fn a_pipeline_is_drawn_as_its_graph() {
    let db = Db::standalone();
    let (deployed, address) = served(&[&host(0)]);
    let orders = db.collection("orders").numbered(30);
    let people = db.collection("people").numbered(20);
    let job = [
        "joined.join=left",
        "joined.sides=a,b",
        "top.from=joined",
        "top.sort={key: -1}",
        "top.limit=3",
        "all.from=joined",
    ]
    .iter()
    .fold(Job::copy(), |job, setting| job.set(&format!("stage.{setting}")));
    let job = job
        .set(&format!("stage.joined.side.a.input={}", orders.uri()))
        .set(&format!("stage.joined.side.b.input={}", people.uri()));
    let id = job
        .set(&format!("stage.all.output={}", db.collection("out").uri()))
        .on(&deployed)
        .run()
        .json()["job_id"]
        .clone();
    let mut browser = Browser::open(&format!("http://{address}/#/jobs/{}", id.as_str().unwrap()));
    browser.sees(&["Pipeline", "left join", "first 3", "top: reduce"]);
    browser.look("pipeline", "light");
    assert_eq!(
        browser.evaluate("document.querySelectorAll('svg[aria-label*=reads] path').length"),
        6
    );
}

#[test]
fn thousands_of_tasks_make_a_page_of_bounded_size() {
    let db = Db::standalone();
    let (deployed, address) = served(&[&host(0), &host(1)]);
    let job = Job::copy()
        .set("mongo.job.mapper=wordcount")
        .set("mongo.job.reducer=sum")
        .set("mapreduce.job.reduces=2000");
    let id = job.from(&db.collection("in").sentences()).on(&deployed).run().json()["job_id"]
        .as_str()
        .unwrap()
        .to_owned();
    let mut browser = Browser::open(&format!("http://{address}/#/jobs/{id}"));
    browser.sees(&["2,000 of 2,000", "Skew"]);
    browser.look("many", "light");
    assert!(browser.evaluate("document.querySelectorAll('rect.bar').length").as_u64() < Some(1600));
}

#[test]
fn the_token_is_needed_and_no_other_site_gets_in() {
    let listen = free_address("127.0.0.1").unwrap();
    let address = free_address("127.0.0.1").unwrap();
    let arguments =
        ["coordinator", "--listen", &listen, "--http", &address, "--log-format", "json"];
    let coordinator =
        Running::spawn(Command::new(BINARY).args(arguments).env("SHARDMILL_TOKEN", "sesame"));
    eventually("it to listen", || coordinator.stderr().contains("listening").then_some(()));
    assert!(
        coordinator
            .stderr()
            .lines()
            .all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok())
    );
    let token = "Authorization: Bearer sesame";
    let pause = r#"{"action": "pause"}"#;
    for (request, headers, status) in [
        ("GET /healthz", &[][..], 200),
        ("GET /", &[], 401),
        ("GET /metrics", &[], 401),
        ("GET /api/overview", &["Authorization: Bearer wrong"], 401),
        ("GET /assets/../api/overview", &[], 404),
        ("POST /api/jobs/1", &[], 401),
        ("GET /metrics", &[token], 200),
        ("GET /", &[token, "Host: elsewhere.invalid"], 403),
        ("POST /api/jobs/1", &[token, "Origin: http://elsewhere.invalid"], 403),
        ("POST /api/jobs/1", &[token, "Origin: null"], 403),
        ("POST /api/jobs/1", &[token, &format!("Origin: http://{address}")], 404),
    ] {
        assert_eq!(http(&address, request, headers, pause).0, status, "{request} {headers:?}");
    }
    let mut browser = Browser::open(&format!("http://{address}/"));
    browser.sees(&["needs its token"]);
    browser.tab_to("token");
    browser.write("sesame");
    browser.press("Enter");
    browser.sees(&["No worker is connected"]);
    shardmill(&["coordinator", "--listen", "127.0.0.1:0", "--http", "0.0.0.0:0"])
        .failed(2, &["--http", "--insecure"]);
}

#[test]
fn metrics_and_logs_tell_what_has_happened() {
    let db = Db::standalone();
    let (mut deployed, coordinator) = served(&[]);
    let worker = free_address("127.0.0.1").unwrap();
    deployed.add_worker(&host(0), &["--http", &worker, "--log-format", "json"]);
    let source = db.collection("in").numbered(100);
    let told = summing("print('at', this.n); emit(0, 1);")
        .from(&source)
        .on(&deployed)
        .flag("--id", "told")
        .run();
    summing("null.x").from(&source).on(&deployed).flag("--id", "wrong").fails(1, &[]);
    assert_eq!(
        deployed.ask(&["logs", "told"]),
        serde_json::json!((0..100).map(|n| format!("at {n}")).collect::<Vec<_>>())
    );
    assert_eq!(told.count("printed_lines"), 100);

    let expected = [
        "shardmill_jobs_ended_total{state=\"failed\"} 1\n",
        "shardmill_input_documents_total 100\n",
        "shardmill_workers 1\n",
    ];
    assert_mentions(&http(&coordinator, "GET /metrics", &[], "").1, &expected);
    assert_mentions(
        &http(&worker, "GET /metrics", &[], "").1,
        &["shardmill_worker_attempts_total{outcome=\"failed\"} 1\n"],
    );
    let log = std::fs::read_to_string(deployed.launcher.folder().join("worker-0.log")).unwrap();
    let failure: serde_json::Value =
        serde_json::from_str(log.lines().find(|line| line.contains("attempt failed")).unwrap())
            .unwrap();
    assert_eq!(
        [&failure["span"]["job"], &failure["span"]["task"]],
        [&serde_json::json!("wrong"), &0.into()]
    );

    assert_eq!(http(&worker, "GET /healthz", &[], "").0, 200);
    signal(deployed.cluster.coordinator.id, "KILL");
    eventually("the worker to miss its coordinator", || {
        (http(&worker, "GET /healthz", &[], "").0 == 503).then_some(())
    });
}
