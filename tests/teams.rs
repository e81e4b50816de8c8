//! A coordinator with `--config`, and jobs that share its slots.

use std::process::Command;

use crate::support::*;

const ADMINISTRATOR: &str = "token-of-the-administrator";
const PASSWORD: &str = "sesame";

struct SharedCluster {
    db: Db,
    files: Files,
    address: String,
    http: String,
    coordinator: Running,
    _worker: Running,
}

fn start_as(token: &str, words: &[&str]) -> Running {
    Running::spawn(Command::new(BINARY).env("SHARDMILL_TOKEN", token).args(words))
}

impl SharedCluster {
    /// The clients `north` and `south` have their names as tokens.
    fn start() -> Self {
        let (db, files) = (Db::standalone(), Files::new());
        let name = db.handle.name();
        db.collection("sales").numbered(10);
        db.collection("salaries").numbered(10);
        db.run(doc! {"createUser": "mill", "pwd": PASSWORD, "roles": [{"role": "root", "db": "admin"}]});
        let uri = db.uri().replace("://", &format!("://mill:{PASSWORD}@"));
        files.write("uri", format!("{uri}\r\n"));
        let mut config = "\u{feff}[connection.shop]\r\nuri_file = 'uri'\r\n".to_owned();
        for client in ["north", "south"] {
            files.write(client, format!("{client}\n"));
            config += &format!(
                "[client.{client}]\ntoken_file = '{client}'\nread = ['shop/{name}.sales', '{}']\n\
                 write = ['shop/{name}.report_*', 'shop/{name}.s*l']\n",
                files.path("own")
            );
        }
        let [address, http] = [(); 2].map(|()| free_address("127.0.0.1").unwrap());
        let (config, state, root) = (files.write("cluster.toml", config), db.uri(), files.path(""));
        let flags = ["--listen", &address, "--http", &http, "--config", &config, "--state", &state];
        let coordinator =
            start_as(ADMINISTRATOR, &[&["coordinator", "--file-root", &root][..], &flags].concat());
        let flags = [
            "--coordinator",
            &address,
            "--listen",
            "127.0.0.1:0",
            "--allow-exec",
            "--file-root",
            &root,
        ];
        let worker = start_as(ADMINISTRATOR, &[&["worker"][..], &flags].concat());
        let cluster = Self { db, files, address, http, coordinator, _worker: worker };
        eventually("the coordinator", || {
            (cluster.ask(ADMINISTRATOR, &["jobs"]).status == Some(0)).then_some(())
        });
        cluster
    }

    fn place(&self, collection: &str) -> String {
        format!("shardmill://shop/{}.{collection}", self.db.handle.name())
    }

    fn launch(&self, token: &str, words: &[&str]) -> Running {
        start_as(token, &[words, &["--json", "--coordinator", &self.address]].concat())
    }

    fn ask(&self, token: &str, words: &[&str]) -> Outcome {
        self.launch(token, words).wait()
    }

    fn run(&self, token: &str, settings: &[&str]) -> Outcome {
        let flags = settings.iter().flat_map(|setting| ["-D", setting]);
        self.ask(token, &Vec::from_iter(["run"].into_iter().chain(flags)))
    }

    fn web(&self, token: &str, request: &str, body: &str) -> (u16, String) {
        http(&self.http, request, &[&format!("Authorization: Bearer {token}")], body)
    }
}

#[test]
fn a_client_reaches_only_what_it_was_given_however_it_names_it() {
    let cluster = SharedCluster::start();
    let [sales, salaries] = ["sales", "salaries"].map(|name| cluster.place(name));
    let from_sales = format!("mongo.input.uri={sales}");
    let report = format!("mongo.output.uri={}", cluster.place("report_1"));
    let receipt = cluster.run("north", &[&from_sales, &report]).succeeded().json();
    assert_eq!((&receipt["owner"], &receipt["input"]), (&"north".into(), &sales.clone().into()));
    assert_eq!(cluster.db.collection("report_1").rows().len(), 10);
    let own = format!("mongo.input.uri={}", cluster.files.write("own/a.json", "{}"));
    cluster.run("north", &[&own]).succeeded();

    let refused: [&[&str]; 15] = [
        &[&format!("mongo.input.uri={salaries}")],
        &[&format!("mongo.input.uri={sales},{salaries}")],
        &[&format!("mongo.input.uri={}", cluster.db.collection("sales").uri())],
        &[&format!("mongo.input.multi_uri.json=[{{'mongo.input.uri': '{salaries}'}}]")],
        &[&format!("mongo.input.uri={}", cluster.files.path("own/../uri"))],
        &[&format!("stage.a.input={sales}"), &format!("stage.b.input={salaries}")],
        &[&from_sales, "mongo.job.input.format=gridfs"],
        &[&from_sales, &format!("mongo.output.uri={salaries}")],
        &[&from_sales, &format!("mongo.output.uri={}", cluster.place("shardmill.journal"))],
        &[&from_sales, &format!("mongo.output.uri={}", cluster.files.path("own/out"))],
        &[&from_sales, &format!("shardmill.failed.uri={salaries}")],
        &[&from_sales, &report, "shardmill.output.bypass_validation=true"],
        &[&from_sales, "mongo.input.mongos_hosts=127.0.0.1:1"],
        &[&from_sales, "mongo.auth.uri=mongodb://127.0.0.1:1"],
        &[&from_sales, "stream.map.streamprocessor=cat"],
    ];
    for settings in refused {
        assert_eq!(cluster.run("north", settings).json()["error_kind"], "refused", "{settings:?}");
    }
    cluster
        .run("north", &[&format!("{from_sales}?tlsCAFile=/etc/passwd")])
        .failed(2, &["no options"]);
    let sampled = cluster.run("north", &[&from_sales, &report, "shardmill.sample=1"]).succeeded();
    assert!(!sampled.stderr.contains("before:"), "it showed what it may not read");

    let worker = start_as(
        "north",
        &["worker", "--coordinator", &cluster.address, "--listen", "127.0.0.1:0"],
    );
    eventually("the worker's refusal", || {
        worker.stderr().contains("cannot act as a worker").then_some(())
    });
    assert_mentions(&cluster.coordinator.stderr(), &["audit", "north", "submit", "may not read"]);
}

#[test]
fn a_client_sees_and_controls_only_its_own_jobs_and_no_password() {
    let cluster = SharedCluster::start();
    let from_sales = format!("mongo.input.uri={}", cluster.place("sales"));
    let stuck =
        ["shardmill.id=nightly", "mongo.job.background=true", "shardmill.worker.label=none"];
    cluster
        .run("north", &[&[&*from_sales, "shardmill.client.owner=south"][..], &stuck].concat())
        .succeeded();

    for command in ["status", "cancel", "pause", "logs"] {
        for name in ["nightly", "north/nightly"] {
            cluster.ask("south", &[command, name]).failed(1, &["there is no job"]);
        }
    }
    assert_eq!(cluster.ask("south", &["jobs"]).json(), serde_json::json!([]));
    assert!(!cluster.web("south", "GET /api/overview", "").1.contains("nightly"));
    assert_eq!(
        cluster.web("south", "POST /api/jobs/north%2Fnightly", r#"{"action": "cancel"}"#).0,
        404
    );
    assert_eq!(cluster.web("south", "GET /metrics", "").0, 403);
    assert_eq!(cluster.web("nobody", "GET /api/overview", "").0, 401);
    assert_eq!(cluster.run("south", &[&from_sales, stuck[0]]).succeeded().rows().len(), 10);

    let (status, page) = cluster.web("north", "GET /api/jobs/nightly", "");
    let stored = format!("{:?}", cluster.db.collection("shardmill.jobs").rows());
    let environment = ["stream.map.streamprocessor=sh -c 'env >&2'", "mongo.job.verbose=true"];
    let program = cluster.run(ADMINISTRATOR, &[&from_sales, environment[0], environment[1]]);
    assert!(
        status == 200 && stored.contains("shardmill://shop") && program.stderr.contains("PATH=")
    );
    for text in [page, stored, program.stderr, cluster.coordinator.stderr()] {
        assert!(!text.contains(PASSWORD), "{text}");
    }
    assert_eq!(
        cluster.ask(ADMINISTRATOR, &["jobs", "NIGHTLY", "south"]).json().as_array().unwrap().len(),
        1
    );
    assert_eq!(
        cluster.ask(ADMINISTRATOR, &["cancel", "north/nightly"]).json()["state"],
        "cancelled"
    );
}

#[test]
fn one_connection_reaches_each_database_as_itself() {
    let cluster = SharedCluster::start();
    for count in [1, 2] {
        let db = Db::standalone();
        db.collection("in").numbered(count);
        let [input, output] = [("input", "in"), ("output", "out")].map(|(key, name)| {
            format!("mongo.{key}.uri=shardmill://shop/{}.{name}", db.handle.name())
        });
        cluster.run(ADMINISTRATOR, &[&input, &output]).succeeded();
        assert_eq!(db.collection("out").count(doc! {}), count as u64);
        cluster.run(ADMINISTRATOR, &[&input, "shardmill.id=north/x"]).failed(2, &["client north"]);
    }
}

#[test]
fn a_hangup_reloads_the_configuration_unless_it_is_bad() {
    let cluster = SharedCluster::start();
    let reload = |text: &str, logged: &str| {
        cluster.files.write("cluster.toml", text);
        cluster.coordinator.signal("HUP");
        eventually(logged, || cluster.coordinator.stderr().contains(logged).then_some(()));
    };
    reload("[client.south]\ntoken_file = 'south'\nraed = []", "line 3");
    cluster.ask("north", &["jobs"]).succeeded();
    reload("[client.south]\ntoken_file = 'south'", "was reloaded");
    cluster.ask("north", &["jobs"]).failed(2, &["token"]);
    cluster.ask("south", &["jobs"]).succeeded();
}

#[test]
fn a_bad_configuration_is_refused_with_its_line() {
    let files = Files::new();
    files.write("token", ADMINISTRATOR);
    files.write("other", "other");
    for (token, text, problem) in [
        (ADMINISTRATOR, "[connection.a]\nuri = \"mongodb://u:sesame@h", "line 2"),
        (ADMINISTRATOR, "\nconnection.a = 'mongodb://u:sesame@h'", "line 2"),
        (ADMINISTRATOR, "\n\n[connection.a]", "line 3: a connection needs"),
        (ADMINISTRATOR, "[client.a]\ntoken_file = 'missing'", "line 2: cannot read"),
        (ADMINISTRATOR, "[client.a]\ntoken_file = 'token'", "line 2: another client"),
        (
            ADMINISTRATOR,
            "[client.a]\ntoken_file = 'other'\nread = [\n'shop/a.b']",
            "line 4: there is no",
        ),
        ("", "[client.a]\ntoken_file = 'other'", "line 1: set SHARDMILL_TOKEN"),
    ] {
        let words =
            ["coordinator", "--listen", "127.0.0.1:0", "--config", &files.write("bad.toml", text)];
        assert!(!start_as(token, &words).wait().failed(2, &[problem]).stderr.contains(PASSWORD));
    }
}

#[test]
fn a_new_job_gets_the_only_slot_of_one_that_is_held_to_a_rate() {
    let db = Db::standalone();
    let source = db.collection("in").numbered(5000);
    let deployed = Deployed::on(&[&host(0)], &[]);
    let slow = by_number()
        .from(&source)
        .on(&deployed)
        .set("mongo.input.rate=1")
        .flag("--id", "slow")
        .start();
    deployed.mapped(1);
    assert_each_once(
        &by_number().from(&source).on(&deployed).flag("--sample", "10").run().rows(),
        0..10,
    );
    assert_eq!(deployed.ask(&["status", "slow"])["finished_splits"], 0);
    deployed.ask(&["rate", "slow", "--read", "0"]);
    assert_each_once(&slow.wait().succeeded().rows(), 0..5000);
}
