//! Kills and freezes processes at random while jobs run, and compares each result with the
//! server's.
//!
//! `SHARDMILL_CHAOS_JOBS` is the number of jobs, and `SHARDMILL_SEED` chooses the jobs and the
//! faults.

use std::{collections::BTreeMap, thread::sleep, time::Duration};

use crate::support::*;

const DOCUMENTS: i32 = 6000;
const MAPS: [&str; 3] = [
    "emit(this.n, 1);",
    "emit(this.n % 97, this.n);",
    "for (var i = 0; i < 5; i++) emit('k' + (this.n * 7 + i) % 2500, i);",
];
const MODES: [&str; 3] = ["merge", "replace", "reduce"];
const LONGEST_CALM_MS: u64 = 2500;
/// Long enough that a frozen process is sometimes given up for dead.
const LONGEST_FREEZE_MS: u64 = 11_000;
const SUBMISSIONS: usize = 5;

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Returns what it did.
fn strike(random: &mut fastrand::Rng, cluster: &Launcher, mongo: &Launcher) -> &'static str {
    let number = random.usize(..2);
    let freezes = random.usize(..4) == 0;
    let (launcher, name, restarted, frozen) = match random.usize(..8) {
        0..3 => (cluster, format!("worker-{number}"), "workers killed", Some("workers frozen")),
        3..6 => (
            cluster,
            ["coordinator", "standby"][number].into(),
            "coordinators killed",
            Some("coordinators frozen"),
        ),
        6 => (mongo, format!("mongos-{}", host(number)), "routers killed", None),
        _ => (mongo, format!("shard{number}-0"), "shards killed", None),
    };
    let Some(frozen) = frozen.filter(|_| freezes) else {
        launcher.restart(&name).unwrap();
        return restarted;
    };
    let process = launcher.find(&name).unwrap().id;
    signal(process, "STOP");
    sleep(Duration::from_millis(random.u64(..LONGEST_FREEZE_MS)));
    signal(process, "CONT");
    frozen
}

#[test]
fn every_job_gives_the_servers_result() {
    let mut random = fastrand::Rng::with_seed(variable("SHARDMILL_SEED", 1));
    let mongo = Launcher::new().unwrap();
    let cluster = block_on(servers(&mongo).sharded(&[vec![Member::on(0)], vec![Member::on(1)]]));
    let db = Db::at(&cluster.routers.join(","), "");
    let source = db.collection("in").in_halves(DOCUMENTS);
    let deployed = Deployed::durable(&db, &cluster.hosts());
    let mut tally: BTreeMap<&str, u32> = BTreeMap::new();

    for number in 0..variable("SHARDMILL_CHAOS_JOBS", 3) {
        let map = random.choice(MAPS).unwrap();
        let mode = random.choice(MODES).unwrap();
        let filled = |name: &str| {
            db.collection(&format!("{name}{number}"))
                .insert((-50..50).map(|n| doc! {"_id": n, "value": 7.0}))
        };
        let ours = filled("ours");
        let theirs = filled("theirs");
        let before = as_bytes(&ours.rows());
        let out = doc! {mode: theirs.handle.name()};
        db.run(doc! {"mapReduce": "in", "map": format!("function () {{ {map} }}"), "reduce": SUM, "out": out});

        let job = summing(&format!("if (this.n % 20 == 0) {{ {} }} {map}", busy(10)))
            .set(SMALL_SPLITS)
            .set(random.choice(ROUTES).unwrap());
        let job = job
            .set("mongo.output.batch.size=100")
            .from(&source)
            .to(&ours, mode)
            .on(&deployed)
            .flag("--id", &format!("job{number}"));
        let mut running = job.start();
        for _ in 0..random.usize(1..4) {
            sleep(Duration::from_millis(random.u64(..LONGEST_CALM_MS)));
            if !running.has_ended() {
                *tally.entry(strike(&mut random, &deployed.launcher, &mongo)).or_default() += 1;
            }
        }
        let mut outcome = running.wait();
        let settle = || eventually("MongoDB", || source.handle.count_documents(doc! {}).run().ok());
        // A job may end in an error, if that tells the truth. It is then submitted again, as a
        // scheduler would.
        for _ in 1..SUBMISSIONS {
            settle();
            if outcome.status == Some(0) {
                break;
            }
            eprintln!("job {number} failed:\n{}", outcome.stderr);
            assert!(
                !outcome.stderr.contains("is unchanged") || as_bytes(&ours.rows()) == before,
                "job {number} changed its target"
            );
            *tally.entry("jobs submitted again").or_default() += 1;
            outcome = job.start().wait();
        }
        assert_eq!(outcome.succeeded().count("input_documents"), DOCUMENTS as u64, "job {number}");
        assert!(
            totals(&ours.rows()) == totals(&theirs.rows()),
            "job {number}, in mode {mode}, differs: {map}"
        );
        *tally.entry("jobs with the server's result").or_default() += 1;
        eprintln!("{tally:?}");
    }
}
