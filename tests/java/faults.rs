//! Job code that throws, exits or hangs.

use super::*;

fn unruly(source: &Collection, fault: &str) -> Job {
    let classes = [
        "mapper=Unruly",
        "reducer=org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer",
        "output.key=org.apache.hadoop.io.IntWritable",
        "output.value=org.apache.hadoop.io.IntWritable",
    ];
    let job = Job::copy().flag("-libjars", &JARS.jobs).from(source).set(&format!("fault={fault}"));
    classes.iter().fold(job, |job, class| job.set(&format!("mongo.job.{class}")))
}

#[test]
fn a_jvm_that_exits_or_hangs_costs_one_attempt() {
    let db = Db::standalone();
    let source = db.collection("in").numbered(20);
    let deployed = Deployed::on(&["127.0.0.1"], &["--allow-exec"]);
    for fault in ["exit", "halt", "hang"] {
        let job = unruly(&source, fault).set("mapreduce.task.timeout=15000");
        let outcome = job.on(&deployed).run();
        assert_each_once(&outcome.rows(), 0..20);
        assert_eq!(outcome.count("retries"), 1, "{fault}");
    }
}

#[test]
fn an_exception_names_its_document_and_nothing_is_written() {
    let db = Db::standalone();
    let source = db.collection("in").insert([doc! {"_id": "seventh", "n": 7}]);
    let target = db.collection("out");
    let stack = ["IllegalStateException: no sevens", "Unruly.java", "seventh"];
    unruly(&source, "throw").to(&target, "replace").fails(1, &stack);
    unruly(&source, "hoard")
        .flag("--slots", "1")
        .flag("--memory", "256MiB")
        .fails(1, &["--memory"]);
    assert_eq!(target.rows(), []);
}
