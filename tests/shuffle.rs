//! The shuffle between real processes, bounded by memory.

use crate::support::*;

#[cfg(target_os = "linux")]
#[test]
fn a_shuffle_several_times_the_memory_stays_within_it() {
    let db = Db::sharded();
    let deployed = Deployed::on(&CLUSTER.hosts(), &["--memory", "64MiB"]);
    let peak_mib = || {
        let peak = |worker: &shardmill_sandbox::Process| {
            let status = std::fs::read_to_string(format!("/proc/{}/status", worker.id)).unwrap();
            let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
            line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
        };
        deployed.cluster.workers.iter().map(peak).max().unwrap()
    };
    let source = db.collection("in").in_halves(4000);
    by_number().from(&source).on(&deployed).run();
    let at_rest = peak_mib();

    let script = "function map() { for (var i = 0; i < 100; i++) emit((this.n + i) % 400, (this.n \
                  + ':' + i).padEnd(1000, this.pad)); }
                  function reduce(key, texts) { return texts.reduce((length, text) => length + \
                  text.length, 0); }";
    let rows =
        Job::script(script).set("shardmill.combine=never").from(&source).on(&deployed).run().rows();
    assert!(rows.len() == 400 && totals(&rows).values().all(|&length| length == 1e6));
    assert!(peak_mib() < at_rest + 64, "{} MiB, from {at_rest}", peak_mib());
    assert_eq!(deployed.spill_files(), [""; 0].map(std::path::PathBuf::from));
}

#[test]
fn a_key_with_more_values_than_fit_is_combined_or_named() {
    let db = Db::standalone();
    let job = summing("for (var i = 0; i < 1000; i++) emit('hot', 1);")
        .flag("--memory", "32MiB")
        .from(&db.collection("in").numbered(1500));
    assert_totals(&job.run().rows(), &[("hot", 1_500_000)]);
    job.set("shardmill.combine=never").fails(1, &[r#"the key "hot""#, "--memory"]);
}

#[test]
fn several_jobs_run_at_once() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    let source = db.collection("in").in_halves(20_000);
    let long = slowly_by_number().from(&source).on(&deployed).start();
    let id = deployed.mapped(1)["job_id"].as_str().unwrap().to_owned();
    let short = summing(WORDS).from(&db.collection("lines").sentences()).on(&deployed).run();
    assert_totals(&short.rows(), &WORD_COUNTS);
    assert_eq!(deployed.ask(&["status", &id])["state"], "running");
    assert_each_once(&long.wait().succeeded().rows(), 0..20_000);
}
