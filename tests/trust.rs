//! The token and TLS, on all three gRPC services.

use std::process::Command;

use shardmill_sandbox::free_address;

use crate::support::*;

const TOKEN: &str = "a-token-for-the-tests";

/// An authority, and one certificate from it for the name `mill`.
struct Realm {
    authority: Authority,
    _folder: tempfile::TempDir,
}

impl Realm {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let authority = Authority::new(folder.path().into());
        authority.issue("own", "/CN=mill", &["mill".into()]);
        Self { authority, _folder: folder }
    }

    /// Runs `shardmill` with everything given through variables, and then `changes` to them.
    fn start(&self, words: &[&str], changes: &[(&str, &str)]) -> Running {
        let ca = self.authority.certificate();
        let [cert, key] = ["own.crt", "own.key"].map(|it| self.authority.path(it));
        let usual = [
            ("TOKEN", TOKEN),
            ("TLS_CA", &ca),
            ("TLS_CERT", &cert),
            ("TLS_KEY", &key),
            ("TLS_NAME", "mill"),
        ];
        let variables =
            usual.iter().chain(changes).map(|(name, value)| (format!("SHARDMILL_{name}"), value));
        Running::spawn(Command::new(BINARY).args(words).envs(variables))
    }

    fn serve(&self, words: &[&str], host: &str) -> (Running, String) {
        let address = free_address(host).unwrap();
        let server = self.start(
            words,
            &[("LISTEN", &address), ("TLS_REQUIRE_CLIENT_CERT", "yes"), ("SLOTS", "1")],
        );
        eventually("it to serve", || {
            (self.start(&["health", &address], &[]).wait().status == Some(0)).then_some(())
        });
        (server, address)
    }
}

#[test]
fn a_job_runs_over_tls_and_the_shuffle_refuses_strangers_too() {
    let db = Db::sharded();
    let realm = Realm::new();
    let (_coordinator, url) = realm.serve(&["coordinator"], "127.0.0.1");
    let worker =
        |host: &&str| realm.serve(&["worker", "--coordinator", &url, "--host", host], host);
    let workers: Vec<_> = CLUSTER.hosts().iter().map(worker).collect();
    let script = format!("shardmill.script=function map() {{ emit(this.n, 1); }} {SUM}");
    let input = db.collection("in").in_halves(2000).uri();
    let run = [
        "run",
        "--json",
        "--coordinator",
        &url,
        "--input",
        &input,
        "-D",
        &script,
        "-D",
        SMALL_SPLITS,
    ];
    assert_each_once(&realm.start(&run, &[("SLOTS", "3")]).wait().succeeded().rows(), 0..2000);

    let proto = repository("proto");
    let [ca, cert, key] =
        ["authority.crt", "own.crt", "own.key"].map(|file| realm.authority.path(file));
    let fetch = |flags: &[&str]| {
        let always =
            ["-import-path", proto.to_str().unwrap(), "-proto", "shardmill/v1/internal.proto"];
        let tls = ["-cacert", &ca, "-authority", "mill", "-connect-timeout", "3"];
        Running::start(
            "grpcurl",
            &[&always, &tls[..], flags, &[&workers[0].1, "shardmill.v1.Shuffle/Fetch"]].concat(),
        )
        .wait()
    };
    let certificate = ["-cert", &cert, "-key", &key];
    let header = format!("authorization: Bearer {TOKEN}");
    fetch(&[&certificate[..], &["-H", &header]].concat()).succeeded();
    assert_mentions(&fetch(&certificate).stderr, &["Unauthenticated"]);
    assert_ne!(fetch(&["-H", &header]).status, Some(0));
}

#[test]
fn a_wrong_token_or_certificate_is_refused_with_what_to_check() {
    let realm = Realm::new();
    let stranger = Realm::new();
    let (_coordinator, address) = realm.serve(&["coordinator"], "127.0.0.1");
    let [ca, cert, key] =
        ["authority.crt", "own.crt", "own.key"].map(|file| stranger.authority.path(file));
    for (changes, status, advice) in [
        (&[("TOKEN", "another")][..], 2, "token is missing or wrong"),
        (&[("TOKEN", "")], 2, "SHARDMILL_TOKEN"),
        (&[("TLS_CA", &ca)], 1, "--tls-ca"),
        (&[("TLS_NAME", "")], 1, "--tls-name"),
        (&[("TLS_CERT", ""), ("TLS_KEY", "")], 1, "client certificate"),
        (&[("TLS_CERT", &cert), ("TLS_KEY", &key)], 1, "client certificate"),
        (&[("TLS_KEY", &key)], 2, "--tls-key"),
        (&[("TLS_CA", BINARY)], 2, "not a PEM file"),
    ] {
        let outcome = realm
            .start(&["jobs", "--coordinator", &address], changes)
            .wait()
            .failed(status, &[advice]);
        assert_eq!(outcome.stdout, "");
    }
    realm
        .start(&["jobs", "--coordinator", &format!("http://{address}")], &[])
        .wait()
        .failed(1, &["https://"]);
    realm
        .start(&["worker", "--coordinator", &address], &[("TOKEN", "another")])
        .wait()
        .failed(2, &["turned this worker away"]);
}

#[test]
fn a_server_listens_beyond_loopback_only_with_both_a_token_and_tls() {
    let realm = Realm::new();
    for server in [&["coordinator"][..], &["worker", "--coordinator", "127.0.0.1:1"]] {
        for lacking in [&[("TOKEN", "")][..], &[("TLS_CERT", ""), ("TLS_KEY", "")]] {
            realm
                .start(&[server, &["--listen", "0.0.0.0:0"]].concat(), lacking)
                .wait()
                .failed(2, &["--insecure"]);
        }
    }
}

#[test]
fn an_oversized_request_and_another_protocol_version_are_refused() {
    let deployed = Deployed::on(&[], &[]);
    let folder = tempfile::tempdir().unwrap();
    let call = |method: &str, request: serde_json::Value| {
        let file = folder.path().join("request.json");
        std::fs::write(&file, request.to_string()).unwrap();
        let address = deployed.cluster.url.trim_start_matches("http://");
        let method = format!("shardmill.v1.{method}");
        let words = [
            "-c",
            r#"grpcurl -plaintext -d @ "$1" "$2" < "$0""#,
            file.to_str().unwrap(),
            address,
            &method,
        ];
        Running::start("sh", &words).wait().stderr
    };
    let large = serde_json::json!({"settings": {"padding": ".".repeat(5 << 20)}});
    assert_mentions(&call("Jobs/Submit", large), &["OutOfRange", "too large"]);
    assert_mentions(
        &call("Workers/Attach", serde_json::json!({"protocol_version": 999})),
        &["version 999", "one release"],
    );
    assert_eq!(deployed.ask(&["jobs"]), serde_json::json!([]));
}

#[test]
fn a_path_cannot_leave_the_file_root() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("root");
    let outside = folder.path().join("outside.json");
    std::fs::create_dir(&root).unwrap();
    std::fs::write(root.join("inside.json"), "{\"x\": 1}").unwrap();
    std::fs::write(&outside, "{\"x\": 2}").unwrap();
    std::os::unix::fs::symlink(&outside, root.join("link.json")).unwrap();
    let flags = ["--file-root", root.to_str().unwrap()];
    let mut deployed = Deployed::with(&flags);
    deployed.add_worker(&host(0), &flags);

    let copy =
        |name: &str| Job::copy().flag("--input", root.join(name).to_str().unwrap()).on(&deployed);
    assert_eq!(copy("inside.json").run().rows(), [doc! {"x": 1}]);
    for name in ["link.json", "../outside.json", "../absent.json"] {
        copy(name).fails(2, &["not a file or folder under --file-root"]);
    }
}

#[test]
fn a_glob_tells_nothing_of_what_is_behind_a_link() {
    let files = Files::new();
    files.write("outside/present/in.json", "{}");
    files.write("root/in.json", "{}");
    std::os::unix::fs::symlink(files.path("outside"), files.path("root/link")).unwrap();
    let deployed = Deployed::with(&["--file-root", &files.path("root")]);
    let [present, absent] = ["present", "missing"].map(|name| {
        let job = Job::copy().flag("--input", &files.path(&format!("root/*/{name}/*.json")));
        job.on(&deployed).fails(2, &["--file-root"]).json()["error"].to_string().replace(name, "")
    });
    assert_eq!(present, absent);
}

#[test]
fn a_uri_may_name_only_a_small_regular_file_under_the_certificate_root() {
    let files = Files::new();
    let authority = Authority::new(files.path("outside").into());
    files.write("root/large.pem", vec![b' '; 2 << 20]);
    std::os::unix::fs::symlink(authority.certificate(), files.path("root/link.pem")).unwrap();
    std::fs::copy(authority.certificate(), files.path("root/authority.pem")).unwrap();
    let deployed = Deployed::with(&["--certificate-root", &files.path("root")]);
    let nobody = free_address("127.0.0.1").unwrap();
    let naming = |file: &str| {
        let uri = format!("mongodb://{nobody}/db.c?serverSelectionTimeoutMS=50&tlsCAFile={file}");
        Job::copy().flag("--input", &uri)
    };
    for file in [&authority.certificate(), "link.pem", "large.pem", "missing.pem", "."] {
        naming(file).on(&deployed).fails(2, &["tlsCAFile"]);
    }
    naming(&files.path("root/large.pem")).fails(2, &["tlsCAFile"]);
    let allowed = naming("authority.pem").on(&deployed).start().wait();
    assert!(allowed.stderr.contains(&nobody) && !allowed.stderr.contains("tlsCAFile"));
}
