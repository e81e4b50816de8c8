//! Programs as job code.

use std::process::Command;

use crate::support::*;

/// Counts documents by `n % 3`, with a null key for 0. It has just enough BSON to need no library.
const BSON_PROGRAM: &str = r#"
import itertools, struct, sys

def documents():
    while head := sys.stdin.buffer.read(4):
        yield head + sys.stdin.buffer.read(struct.unpack("<i", head)[0] - 4)

def number(document, name):
    at = document.find(b"\x10" + name + b"\0")
    return None if at < 0 else struct.unpack_from("<i", document, at + len(name) + 2)[0]

def put(key, count):
    body = (b"\x10_id\0" + struct.pack("<i", key) if key else b"\x0a_id\0") + b"\x10value\0" + struct.pack("<i", count)
    sys.stdout.buffer.write(struct.pack("<i", len(body) + 5) + body + b"\0")

if sys.argv[1] == "map":
    for document in documents():
        put(number(document, b"n") % 3, 1)
        print("reporter:counter:test,mapped,1", file=sys.stderr)
else:
    print("reporter:status:reducing", file=sys.stderr)
    for key, group in itertools.groupby(documents(), lambda document: number(document, b"_id")):
        put(key, sum(number(document, b"value") for document in group))
"#;

pub fn shell(role: &str, script: &str, job: Job) -> Job {
    job.flag(role, &format!("sh -c {}", shlex::try_quote(script).unwrap()))
}

fn is_running(pid_file: &str) -> bool {
    let listed = Command::new("ps")
        .args(["-o", "stat=", "-p", std::fs::read_to_string(pid_file).unwrap().trim()])
        .output();
    listed.unwrap().stdout.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

#[test]
fn bson_programs_are_shipped_and_run_on_workers_that_allow_it() {
    let db = Db::sharded();
    let files = Files::new();
    let mut deployed = Deployed::on(&[&host(0)], &[]);
    let program = files.write("count.py", format!("#!/usr/bin/env python3{BSON_PROGRAM}"));
    let job = Job::copy()
        .flag("-inputURI", &db.collection("in").in_halves(9000).uri())
        .flag("-jobconf", SMALL_SPLITS);
    let job = job
        .flag("-mapper", &format!("{program} map"))
        .flag("-reducer", "python3 count.py reduce")
        .flag("-file", &program);
    let job = job.flag("-io", "MongoDB").flag("-input", "/dummy").on(&deployed);
    job.fails(2, &["--allow-exec"]);

    deployed.add_worker(&host(1), &["--allow-exec"]);
    for job in
        [job.clone(), job.flag("-combiner", "./count.py reduce").flag("-numReduceTasks", "2")]
    {
        let outcome = job.run();
        assert_totals(&outcome.rows(), &[("null", 3000), ("1", 3000), ("2", 3000)]);
        assert_eq!(
            (&outcome.json()["counters"]["test.mapped"], &outcome.json()["status"]),
            (&9000.into(), &"reducing".into())
        );
    }
    eventually("the working folders to go", || deployed.spill_files().is_empty().then_some(()));
}

#[test]
fn a_program_sees_the_settings_but_no_secret() {
    let script = r#"cat >/dev/null; echo "{\"all\": \"$colour_name|$A|$mongo_auth_uri|$SHARDMILL_TOKEN|$mapred_job_name|$mongos\"}""#;
    let mapper = format!("sh -c {}", shlex::try_quote(script).unwrap());
    let files = Files::new();
    let auth = "mongo.auth.uri=mongodb://u:sesame@host/a.b";
    let arguments = [
        "run",
        "-mapper",
        &mapper,
        "-io",
        "json",
        "-cmdenv",
        "A=b 'c'",
        "-Dcolour.name=red",
        "-D",
        auth,
        "-Dmongos=mongodb://u:sesame@host",
    ];
    let mut command = Command::new(BINARY);
    command
        .args(arguments)
        .args(["-Dmapreduce.job.name=x", "--input", &files.write("a.txt", "a")])
        .env("SHARDMILL_TOKEN", "sesame");
    let expected = "red|b 'c'|mongodb://host/a.b||x|mongodb://host";
    assert_eq!(Running::spawn(&mut command).wait().succeeded().rows(), [doc! {"all": expected}]);
}

#[test]
fn documents_pass_through_cat_unchanged() {
    let db = Db::standalone();
    let odd = odd_keys().into_iter().map(|key| doc! {"_id": key, "big": ".".repeat(300_000)});
    let source = db.collection("in").insert(odd);
    let target = db.collection("out");
    Job::copy().flag("-reducer", "cat").from(&source).to(&target, "replace").run();
    assert!(as_bytes(&target.rows()) == as_bytes(&source.rows()));
}

#[test]
fn a_program_that_misbehaves_fails_with_its_last_words_and_leaves_no_process() {
    let db = Db::standalone();
    let files = Files::new();
    let job = Job::copy()
        .from(&db.collection("in").numbered(3000))
        .to(&db.collection("out"), "merge")
        .flag("-reducer", "cat");
    let pid = files.path("pid");
    for (script, mentioning) in [
        ("cat >/dev/null; exit 3", "exit status: 3"),
        ("head -c 9; kill -SEGV $$", "SIGSEGV"),
        ("exit 0", "did not read all"),
        ("echo Hello, world; cat", "other than BSON"),
        ("cat; printf '\\20\\0\\0\\0a'; kill $!", "cut short"),
        ("printf '\\5\\0\\0\\0\\0'; cat", "no _id"),
        ("yes 'last words, and a good many of them, over and over again' >&2", "flooded"),
        ("cat; wait", "mapreduce.task.timeout"),
    ] {
        let script = format!("sleep 999 & echo $! >{pid}; echo last words >&2; {script}");
        let patience = if mentioning.contains("timeout") { "2s" } else { "0" };
        let job = shell("-mapper", &script, job.clone())
            .set("mapreduce.map.maxattempts=1")
            .set(&format!("mapred.task.timeout={patience}"));
        job.fails(1, &["the mapper", mentioning, "last words"]);
        eventually("its processes to end", || (!is_running(&pid)).then_some(()));
    }
    job.clone()
        .flag("-mapper", "absent.py")
        .set("mapreduce.map.maxattempts=1")
        .fails(1, &["cannot be started", "-file"]);
    assert_eq!(db.names(), ["in"]);

    let leaves_a_daemon = shell("-mapper", &format!("sleep 999 & echo $! >{pid}; cat"), job);
    assert_eq!(leaves_a_daemon.run().count("output_documents"), 3000);
    eventually("its processes to end", || (!is_running(&pid)).then_some(()));
}

#[test]
fn a_program_does_not_outlive_a_worker_that_is_killed() {
    let files = Files::new();
    let pid = files.path("pid");
    let job = Job::copy().flag("--input", &files.write("a.txt", "a"));
    let running =
        shell("-mapper", &format!("sleep 999 & echo $! >{pid}.new; mv {pid}.new {pid}; wait"), job)
            .start();
    eventually("the program to start", || std::fs::exists(&pid).unwrap().then_some(()));
    assert!(is_running(&pid));
    running.signal("KILL");
    eventually("the program to end", || (!is_running(&pid)).then_some(()));
}

#[test]
fn text_is_a_key_a_tab_and_a_value_as_in_hadoop() {
    let files = Files::new();
    let text =
        Job::copy().flag("-io", "text").flag("--input", &files.write("in.txt", "b a\nB b\tb\n"));
    let words = shell(
        "-mapper",
        r#"awk '{ for (i = 1; i <= NF; i++) printf "%s\t1\r\n", $i }'"#,
        text.clone(),
    );
    let counts = shell("-reducer", r#"uniq -c | awk '{ print $2 "\t" $1 "\ttimes" }'"#, words);
    counts.clone().flag("--output", &files.path("out.txt")).run();
    let written = std::fs::read_to_string(files.path("out.txt/part-00000.txt")).unwrap();
    assert_eq!(written, "B\t1\ttimes\na\t1\ttimes\nb\t3\ttimes\n");
    counts.set("stream.num.map.output.key.fields=2").fails(2, &["key.fields is not supported"]);

    let db = Db::standalone();
    let source =
        db.collection("in").insert([doc! {"_id": 1, "value": 2.5}, doc! {"_id": 2, "x": "a\tb"}]);
    let copy = Job::copy().flag("-io", "text").from(&source).flag("-mapper", "cat");
    assert_eq!(
        copy.run().rows(),
        [doc! {"_id": "1", "value": "2.5"}, doc! {"_id": "2", "value": r#"{"_id":2,"x":"a\tb"}"#}]
    );
    source.insert([doc! {"_id": 3, "value": "two\nlines"}]);
    copy.fails(1, &["_id 3", "line break"]);
}
