//! A jar gives what it gives under Hadoop's local runner.

use super::*;

const RUN_JAR: &str = "org.apache.hadoop.util.RunJar";

fn jar(arguments: &[&str]) -> Outcome {
    shardmill(&[&["jar"], arguments].concat())
}

#[test]
fn a_secondary_sort_with_cached_files_and_a_chained_job() {
    let files = Files::new();
    let mut random = fastrand::Rng::with_seed(1);
    for name in ["in/a", "in/b"] {
        let line = |_| {
            let word: String = (0..random.usize(1..6))
                .map(|_| random.choice(['a', 'A', 'b', 'é']).unwrap())
                .collect();
            format!("{word} {}\r\n", random.i32(-999..999))
        };
        files.write(name, (0..5000).map(line).collect::<String>());
    }
    let banned = format!("{}#banned", files.write("words.txt", "ab\nb\n"));
    let settings = "<configuration><property><name>scores.kept</name><value>3</value></property>\
                    </configuration>";
    let settings = files.write("job.xml", settings);
    let [input, ours, theirs] = ["in", "ours", "theirs"].map(|name| files.path(name));
    let small_splits = "mapreduce.input.fileinputformat.split.maxsize=20000";
    let job = [
        &JARS.jobs,
        "Scores",
        "-conf",
        &settings,
        "-D",
        small_splits,
        "-files",
        &banned,
        "-libjars",
        &JARS.library,
        &input,
    ];

    let counters = jar(&[&job[..], &[&ours]].concat()).succeeded().stdout;
    assert_eq!(counters, oracle(&[&[RUN_JAR], &job[..], &[&theirs]].concat()));
    assert_mentions(&counters, &["MAP_INPUT_RECORDS=10000"]);
    assert_eq!(files.list("ours/sorted"), files.list("theirs/sorted"));
    let [mut ours, mut theirs] = ["ours/swapped", "theirs/swapped"].map(|it| parts(&files, it));
    ours.sort();
    theirs.sort();
    assert_eq!((ours.len(), ours), (3, theirs));
}

#[test]
fn hadoops_own_examples() {
    let examples = repository(".tools/hadoop-examples/hadoop-mapreduce-examples-3.3.6.jar");
    let files = Files::new();
    let mut random = fastrand::Rng::with_seed(2);
    let line = |_| format!("{} {}\n", random.i32(-40..40), random.i32(-999..999));
    let input = files.write("in", (0..3000).map(line).collect::<String>());
    for (program, pattern) in
        [("wordcount", None), ("grep", Some("-1[0-9]")), ("secondarysort", None)]
    {
        let [ours, theirs] = ["ours", "theirs"].map(|name| format!("{name}/{program}"));
        let [our_path, their_path] = [&ours, &theirs].map(|folder| files.path(folder));
        let job = [examples.to_str().unwrap(), program, &input];
        // grep keeps its first job's output in the working folder.
        let mut command = Command::new(BINARY);
        command.current_dir(files.path("")).arg("jar").args(job).arg(our_path).args(pattern);
        assert!(command.output().unwrap().status.success(), "{program}");
        oracle(&[&[RUN_JAR], &job[..], &[&their_path], pattern.as_slice()].concat());
        assert_ne!(parts(&files, &theirs).concat(), "");
        // Matches that are equally frequent come in no certain order.
        let read = if pattern.is_some() { sorted_lines } else { parts };
        assert_eq!(read(&files, &ours), read(&files, &theirs), "{program}");
    }
}

#[test]
fn the_old_api_with_bson_files_and_updates() {
    let db = Db::standalone();
    let files = Files::new();
    let input = db.collection("in").sentences().uri();
    let [ours, theirs] =
        ["ours", "theirs"].map(|name| db.collection(name).insert([doc! {"_id": "stone", "n": 10}]));
    jar(&[&JARS.jobs, "OldApi", &input, &files.path("ours"), &ours.uri()]).succeeded();
    oracle(&[RUN_JAR, &JARS.jobs, "OldApi", &input, &files.path("theirs"), &theirs.uri()]);
    assert_eq!(as_bytes(&ours.rows()), as_bytes(&theirs.rows()));
    assert_eq!(ours.count(doc! {"_id": "stone", "n": 13}), 1);
}

#[test]
fn the_examples_run_on_workers_that_allow_it_and_fetch_a_jar_once() {
    let db = Db::sharded();
    let files = Files::new();
    let day = |day: i64| doc! {"_id": bson::DateTime::from_millis(day * 86_400_000), "bc10Year": day as f64 / 4.0};
    let source = db.collection("in").shard(doc! {"_id": "hashed"}, &[]).insert((0..1000).map(day));
    let target = db.collection("out");
    let input = format!("mongo.input.uri={}", source.uri());
    let output = format!("mongo.output.uri={}", target.uri());
    let treasury = |deployed: &Deployed| {
        let url = &deployed.cluster.url;
        jar(&["--coordinator", url, &JARS.jobs, "Treasury", "-D", &input, "-D", &output])
    };
    treasury(&Deployed::on(&CLUSTER.hosts()[..1], &[])).failed(1, &["--allow-exec"]);

    let deployed = Deployed::on(&CLUSTER.hosts(), &["--allow-exec"]);
    treasury(&deployed).succeeded();
    let means = "[{$group: {_id: {$year: '$_id'}, days: {$sum: 1}, mean: {$avg: '$bc10Year'}}}]";
    assert_eq!(as_bytes(&target.rows()), as_bytes(&aggregate(&source, means)));
    let receipt = &deployed.ask(&["jobs"])[0];
    assert_eq!(receipt["local_splits"], receipt["splits"]);
    assert_eq!(receipt["input_documents"], 1000);

    let text = files.write("in.txt", "b a\nb\n");
    let url = &deployed.cluster.url;
    let count = ["--coordinator", url, &JARS.jobs, "WordCount", &text, &files.path("out")];
    jar(&count).succeeded();
    assert_eq!(parts(&files, "out"), ["a\t1\nb\t2\n"]);
    let hash = shardmill_rpc::files::hash_of(JARS.jobs.as_ref()).unwrap();
    for worker in &deployed.cluster.workers {
        let log = fs::read_to_string(&worker.log).unwrap();
        assert_eq!(log.matches(&hash).count(), 1, "{log}");
    }
    jar(&count).failed(1, &["already exists"]);
}
