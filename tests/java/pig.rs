//! Scripts give what they give under Apache Pig.

use super::*;

/// Runs a script under Pig and under Shardmill, which store in the folders `theirs` and `ours`.
fn run_both(script: &str, files: &Files) {
    let folder = format!("folder={}", repository("tests/java/pig").display());
    let jar = format!("jar={}", JARS.jobs);
    let [ours, theirs] = ["ours", "theirs"].map(|name| format!("out={}", files.path(name)));
    let job = Job::file(script).flag("-param", &folder).flag("-param", &jar).flag("-param", &ours);
    job.run();
    // Pig would otherwise wait seconds for each job, and give each map 100 MB.
    let pig = ["org.apache.pig.Main", "-Dpig.jobcontrol.sleep=10", "-Dmapreduce.task.io.sort.mb=2"];
    let flags = ["-x", "local", "-param", &folder, "-param", &jar, "-param", &theirs, script];
    oracle(&[&pig[..], &flags].concat());
}

fn read(name: &str) -> String {
    fs::read_to_string(repository("tests/java/pig").join(name)).unwrap()
}

#[test]
fn operators_casts_nulls_and_built_in_functions() {
    let files = Files::new();
    let expressions = read("expressions.txt");
    let expressions: Vec<_> = expressions.lines().collect();
    let columns: Vec<_> =
        expressions.iter().enumerate().map(|(at, it)| format!("{it} AS c{at}")).collect();
    let script = format!(
        "{} r = FOREACH a GENERATE {}; STORE r INTO '$out';",
        read("load.pig"),
        columns.join(",\n")
    );
    run_both(&files.write("job.pig", script), &files);

    let [ours, theirs] = ["ours", "theirs"].map(|folder| parts(&files, folder).concat());
    assert_eq!(theirs.lines().count(), read("rows.txt").lines().count());
    assert_eq!(ours.lines().count(), theirs.lines().count());
    let mut differences = Vec::new();
    for (row, (ours, theirs)) in ours.lines().zip(theirs.lines()).enumerate() {
        for (expression, pair) in expressions.iter().zip(ours.split('\t').zip(theirs.split('\t'))) {
            if pair.0 != pair.1 {
                differences.push(format!("{expression} of row {row}: {pair:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "ours, and then Pig's:\n{}", differences.join("\n"));
}

#[test]
fn statements_macros_and_functions_in_java_and_jython() {
    let files = Files::new();
    run_both(&repository("tests/java/pig/operators.pig").display().to_string(), &files);
    let stored = files.list("theirs");
    assert_eq!(stored.len(), read("operators.pig").matches("STORE ").count());
    for name in stored {
        let [ours, theirs] = ["ours", "theirs"].map(|it| format!("{it}/{name}"));
        assert_eq!(sorted_lines(&files, &ours), sorted_lines(&files, &theirs), "{name}");
    }
    assert_eq!(parts(&files, "ours/order").concat(), parts(&files, "theirs/order").concat());
}

#[test]
fn a_script_runs_with_built_in_functions_when_no_worker_may_run_java() {
    let files = Files::new();
    let text = files.write("in.txt", "a\n");
    let log = files.path("log");
    let script = |call: &str| {
        let text = format!(
            "%declare noted `echo ran >> {log}`
             REGISTER '{}'; REGISTER absent.jar; a = LOAD '{text}' AS (s:chararray);
             b = FOREACH a GENERATE {call} AS s; DUMP b;",
            JARS.jobs
        );
        Job::file(files.write("job.pig", text))
    };
    let root = ["--file-root", &files.path("")];
    let mut deployed = Deployed::with(&root);
    deployed.add_worker("127.0.0.1", &root);
    let outcome = script("UPPER(s)").on(&deployed).run();
    assert_eq!(outcome.rows(), [doc! {"s": "A"}]);
    assert_mentions(&outcome.stderr, &["absent.jar", "built-in"]);
    script("SPRINTF('%s!', s)").on(&deployed).fails(2, &["--allow-exec"]);
    assert_eq!(fs::read_to_string(&log).unwrap(), "ran\nran\n", "once for each job");
    script("SPRINTF('%d', s)").fails(1, &["SPRINTF", "IllegalFormatConversionException"]);
    let nobody = format!("http://{}", shardmill_sandbox::free_address("127.0.0.1").unwrap());
    script("SPRINTF('%s!', s)")
        .flag("--coordinator", &nobody)
        .fails(1, &["no coordinator answers"]);
}
