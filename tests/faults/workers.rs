use std::{fs, os::unix::fs::FileExt, sync::Mutex};

use shardmill_worker::Functions;

use crate::support::*;

#[test]
fn a_worker_that_is_killed_and_restarted_changes_nothing_and_deletes_its_old_files() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    let target = db.collection("out");
    let running = slowly_by_number()
        .from(&db.collection("in").in_halves(6000))
        .to(&target, "merge")
        .on(&deployed)
        .start();
    deployed.mapped(2000);
    deployed.launcher.restart("worker-1").unwrap();
    let outcome = running.wait().succeeded();
    assert_each_once(&target.rows(), 0..6000);
    assert!(
        outcome.count("input_documents") == 6000 && outcome.count("retries") > 0,
        "{}",
        outcome.stderr
    );
    eventually("the files to go", || deployed.spill_files().is_empty().then_some(()));
}

#[test]
fn a_frozen_worker_that_wakes_after_the_job_changes_nothing_and_works_again() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    let source = db.collection("in").in_halves(6000);
    let target = db.collection("out");
    let running = slowly_by_number()
        .set("mapreduce.job.reduces=0")
        .from(&source)
        .to(&target, "merge")
        .on(&deployed)
        .start();
    deployed.mapped(2000);
    signal(deployed.cluster.workers[0].id, "STOP");
    running.wait().succeeded();
    signal(deployed.cluster.workers[0].id, "CONT");
    eventually("it to register again", || {
        (deployed.ask(&["workers"]).as_array().unwrap().len() == 2).then_some(())
    });
    by_number()
        .set("shardmill.locality.wait=unlimited")
        .from(&source)
        .on(&deployed)
        .run()
        .assert_all_local();
    assert_each_once(&target.rows(), 0..6000);
    assert_eq!(db.names(), ["in", "out"]);
}

#[test]
fn a_random_map_gives_one_consistent_result_though_a_worker_dies_while_reducing() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    let script = format!(
        "function map() {{ emit(Math.floor(Math.random() * 200), 1); }} {SUM} function \
         finalize(key, n) {{ {} return n; }}",
        busy(30)
    );
    let job = Job::script(&script).set("mapreduce.job.reduces=8");
    let target = db.collection("out");
    let running =
        job.from(&db.collection("in").in_halves(4000)).to(&target, "merge").on(&deployed).start();
    let is_staging = |name: &String| {
        name.starts_with("shardmill.staging") && db.collection(name).count(doc! {}) > 0
    };
    eventually("part of the result to be staged", || db.names().into_iter().find(is_staging));
    deployed.cluster.workers[1].kill();
    assert!(running.wait().succeeded().count("retries") > 0);
    assert_eq!(totals(&target.rows()).values().sum::<f64>(), 4000.0);
}

#[test]
fn a_corrupt_map_output_is_noticed_and_made_again() {
    let db = Db::standalone();
    let deployed = Deployed::on(&[&host(0)], &[]);
    let running =
        slowly_by_number().from(&db.collection("in").numbered(5000)).on(&deployed).start();
    let is_output = |file: &std::path::PathBuf| {
        !file.file_name().unwrap().to_string_lossy().starts_with("spill")
    };
    let output =
        eventually("a map's output", || deployed.spill_files().into_iter().find(is_output));
    fs::File::options().write(true).open(output).unwrap().write_all_at(b"corrupt", 100).unwrap();
    let outcome = running.wait().succeeded();
    assert_each_once(&outcome.rows(), 0..5000);
    assert!(outcome.count("retries") > 0);
}

#[test]
fn a_worker_whose_disk_fails_is_set_aside_and_the_last_one_fails_the_job() {
    let db = Db::sharded();
    let deployed = Deployed::beside_the_shards();
    let job = by_number().from(&db.collection("in").in_halves(2000)).on(&deployed);
    fs::remove_dir_all(deployed.launcher.folder().join("worker-1")).unwrap();
    let outcome = job.run();
    assert_each_once(&outcome.rows(), 0..2000);
    assert_mentions(&outcome.warnings(), &["was set aside", "a scratch file failed"]);

    fs::remove_dir_all(deployed.launcher.folder().join("worker-0")).unwrap();
    job.fails(1, &["a scratch file failed"]);
}

#[test]
fn a_straggler_is_overtaken_by_a_copy() {
    static GATE: Mutex<()> = Mutex::new(());
    let _closed = GATE.lock().unwrap();
    let db = Db::standalone();
    let deployed = Deployed::on(&[&host(0)], &[]);
    let stuck = Functions::builtin()
        .mapper("wordcount", |_, _| GATE.lock().map(drop).map_err(|_| "poisoned".into()));
    let _slow = deployed.add_native_worker(&host(0), stuck);
    let source = db.collection("in").fill((0..4000).map(|_| doc! {"x": "mill"}));
    let job = Job::copy()
        .set("mongo.job.mapper=wordcount")
        .set("mongo.job.reducer=sum")
        .set(SMALL_SPLITS);
    let outcome = job.from(&source).on(&deployed).run();
    assert_totals(&outcome.rows(), &[("mill", 4000)]);
    assert!(outcome.count("speculative") > 0);
}
