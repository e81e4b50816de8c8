//! Applications with real drivers, which `make test` installs. Each prints its word counts.

use std::process::Command;

use super::*;

/// `jobs` is how often the application calls `mapReduce`.
fn assert_counts_words(
    program: impl AsRef<std::ffi::OsStr>,
    flags: &[&str],
    file: &str,
    jobs: u32,
) {
    for db in [Db::replica_set(), Db::sharded()] {
        db.collection("in").sentences();
        let proxy = Proxied::before(&db, &[]);
        let home = Files::new();
        // mongosh would otherwise call home.
        home.write(
            ".mongodb/mongosh/config",
            r#"{"enableTelemetry": false, "updateURL": "", "snippetIndexSourceURLs": ""}"#,
        );
        let mut command = Command::new(&program);
        command
            .env("NODE_PATH", repository(".tools/node-clients/node_modules"))
            .env("HOME", home.path(""));
        command.env("MONGOSH_FORCE_DISABLE_TELEMETRY_FOR_TESTING", "1");
        command
            .args(flags)
            .arg(repository("tests/proxy/applications").join(file))
            .arg(proxy.uri(&db));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_mentions(
            &String::from_utf8_lossy(&output.stdout),
            &["and 2\nmill 1\nstone 3\nwheel 1\n"],
        );
        assert_eq!(proxy.count("ran"), jobs, "{}", proxy.log());
    }
}

#[test]
fn pymongo() {
    assert_counts_words("python3", &[], "words.py", 1);
}

#[test]
fn mongoose() {
    assert_counts_words("node", &[], "words.cjs", 2);
}

#[test]
fn the_java_driver() {
    let jars = repository(".tools/java-driver/*");
    assert_counts_words("java", &["-cp", jars.to_str().unwrap()], "Words.java", 2);
}

#[test]
fn mongosh() {
    let shell = repository(".tools/node-clients/node_modules/.bin/mongosh");
    assert_counts_words(shell, &["--quiet", "--file"], "shell.js", 2);
}
