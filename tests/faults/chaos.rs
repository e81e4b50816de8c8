//! Kills and freezes processes, holds elections and moves chunks at random while jobs run, and
//! compares each result with the server's.
//!
//! `SHARDMILL_CHAOS_JOBS` is the number of jobs, and `SHARDMILL_SEED` chooses the jobs and the
//! faults.

use std::{
    collections::BTreeMap,
    thread::{self, sleep},
    time::Duration,
};

use fastrand::Rng;
use shardmill_sandbox::Sharded;

use crate::{incremental::orders, support::*};

const DOCUMENTS: i32 = 6000;
const DOCUMENTS_PER_CHUNK: usize = 1000;
const MAPS: [&str; 3] = [
    "emit(this.n, 1);",
    "emit(this.n % 97, this.n);",
    "for (var i = 0; i < 5; i++) emit('k' + (this.n * 7 + i) % 2500, i);",
];
const MODES: [&str; 3] = ["merge", "replace", "reduce"];
const LONGEST_CALM_MS: u64 = 2000;
/// Long enough that a frozen process is sometimes given up for dead.
const LONGEST_FREEZE_MS: u64 = 11_000;

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// All that a fault can strike.
struct Victims<'a> {
    shardmill: &'a Launcher,
    mongo: &'a Launcher,
    cluster: &'a Sharded,
    source: &'a Collection<'a>,
}

impl Victims<'_> {
    /// Returns what it did.
    fn strike(&self, random: &mut Rng) -> &'static str {
        let number = random.usize(..2);
        let worker = format!("worker-{number}");
        let coordinator = ["coordinator", "standby"][number];
        let members = &self.cluster.shards[number].members;
        match random.usize(..16) {
            0..3 => self.shardmill.restart(&worker).map(|_| "workers killed").unwrap(),
            3..6 => self.shardmill.restart(coordinator).map(|_| "coordinators killed").unwrap(),
            6 => {
                self.freeze(&worker, random);
                "workers frozen"
            }
            7 => {
                self.freeze(coordinator, random);
                "coordinators frozen"
            }
            8 => {
                self.mongo.restart(&format!("mongos-{}", host(number))).unwrap();
                "routers killed"
            }
            9 => {
                self.mongo.restart(&format!("shard{number}-{}", random.usize(..2))).unwrap();
                "shard members killed"
            }
            10..12 => {
                change_primary(members);
                "elections"
            }
            12..14 => self.move_a_chunk(number, random),
            _ => {
                change_primary(members);
                self.move_a_chunk(number, random)
            }
        }
    }

    fn freeze(&self, name: &str, random: &mut Rng) {
        let process = self.shardmill.find(name).unwrap().id;
        signal(process, "STOP");
        sleep(Duration::from_millis(random.u64(..LONGEST_FREEZE_MS)));
        signal(process, "CONT");
    }

    /// The balancer moves too little of so small a collection to be relied on.
    fn move_a_chunk(&self, from: usize, random: &mut Rng) -> &'static str {
        // The donor deletes the range as soon as it thinks that safe.
        for member in &self.cluster.shards[from].members {
            let at_once = doc! {"setParameter": 1, "orphanCleanupDelaySecs": 0};
            connect_directly(member).database("admin").run_command(at_once).run().ok();
        }
        let command = doc! {
            "moveChunk": self.source.namespace(),
            "find": {"_id": random.i32(0..DOCUMENTS)},
            "to": format!("shard{}", 1 - from),
            "maxTimeMS": 5000,
        };
        match self.source.db.client.database("admin").run_command(command).run() {
            Ok(_) => "moves of a chunk",
            Err(_) => "moves of a chunk that were refused",
        }
    }
}

/// The same job as one stage, or as two of which the second sums the results of the first again.
fn job(map: &str, is_pipeline: bool) -> Job {
    let map = format!("if (this.n % 20 == 0) {{ {} }} {map}", busy(10));
    if !is_pipeline {
        return summing(&map);
    }
    let first = format!(
        "function map() {{ var part = this.n % 3, to = emit;
           (function (emit) {{ {map} }}).call(this, (key, value) => to({{key, part}}, value)); }}
         {SUM}"
    );
    let second = format!("function map() {{ emit(this._id.key, this.value); }} {SUM}");
    Job::copy()
        .set(&format!("stage.parts.script={first}"))
        .set("stage.whole.from=parts")
        .set(&format!("stage.whole.script={second}"))
}

/// Asks until MongoDB answers, since it may still be getting over a fault.
fn rows(collection: &Collection) -> Vec<Document> {
    eventually("MongoDB", || collection.handle.find(doc! {}).run().and_then(Iterator::collect).ok())
}

/// A failed job has left its target as it was, unless its receipt admits a part of the result.
fn assert_tells_the_truth(outcome: &Outcome, now: &[Document], [before, after]: [&[Document]; 2]) {
    if outcome.json()["published"] != "partial" {
        return assert!(as_bytes(now) == as_bytes(before), "it changed its target");
    }
    let [before, after] = [before, after].map(totals);
    for (key, value) in totals(now) {
        assert!([before.get(&key), after.get(&key)].contains(&Some(&value)), "{key} is {value}");
    }
}

/// Adds one to a field of each document in place, which must then be the number of such jobs.
fn backfill(source: &Collection) -> Job {
    let map = format!(
        "if (this.n % 20 == 0) {{ {} }} emit(this._id, {{raised: (this.raised || 0) + 1}});",
        busy(10)
    );
    map_only(&map).set("shardmill.output.commit=task").to(source, "set")
}

fn electable_cluster(mongo: &Launcher) -> Sharded {
    block_on(servers(mongo).sharded(&[electable([0, 1]), electable([1, 0])]))
}

#[test]
fn every_job_gives_the_servers_result() {
    let mut random = Rng::with_seed(variable("SHARDMILL_SEED", 1));
    let mongo = Launcher::new().unwrap();
    let cluster = electable_cluster(&mongo);
    let db = Db::at(&cluster.routers.join(","), "");
    let cuts: Vec<_> =
        (0..DOCUMENTS).step_by(DOCUMENTS_PER_CHUNK).skip(1).map(|n| doc! {"_id": n}).collect();
    let source = db.collection("in").shard(doc! {"_id": 1}, &cuts).numbered(DOCUMENTS);
    let filled = |name: String| {
        db.collection(&name).insert((-50..50).map(|n| doc! {"_id": n, "value": 7.0}))
    };

    // The server gives its results before any fault, since its own are not exact under them.
    let before = filled("before".into()).rows();
    let mut expected = BTreeMap::new();
    for (map, mode) in MAPS.into_iter().flat_map(|map| MODES.map(|mode| (map, mode))) {
        let theirs = filled(format!("theirs{}", expected.len()));
        let function = format!("function () {{ {map} }}");
        let out = doc! {mode: theirs.handle.name()};
        db.run(doc! {"mapReduce": "in", "map": function, "reduce": SUM, "out": out});
        expected.insert((map, mode), theirs.rows());
    }
    let jobs = variable("SHARDMILL_CHAOS_JOBS", 4);
    let targets: Vec<_> = (0..jobs).map(|number| filled(format!("ours{number}"))).collect();

    db.admin(doc! {"configureCollectionBalancing": source.namespace(), "chunkSize": 1});
    db.admin(doc! {"balancerStart": 1});
    let deployed = Deployed::durable(&db, &cluster.hosts());
    let victims = Victims {
        shardmill: &deployed.launcher,
        mongo: &mongo,
        cluster: &cluster,
        source: &source,
    };
    let mut tally: BTreeMap<&str, u32> = BTreeMap::new();
    let mut count = |what| *tally.entry(what).or_default() += 1;

    for (number, target) in targets.iter().enumerate() {
        let (&(map, mode), after) = random.choice(&expected).unwrap();
        let [is_pipeline, is_backfill] = [2, 3].map(|kind| number % 4 == kind);
        eprintln!("job {number}, in mode {mode}: {map}");
        let job =
            if is_backfill { backfill(&source) } else { job(map, is_pipeline).to(target, mode) };
        let job = job
            .set(random.choice([SMALL_SPLITS, "shardmill.shortcuts=true"]).unwrap())
            .set(random.choice(ROUTES).unwrap())
            .set("mongo.output.batch.size=100")
            .from(&source)
            .on(&deployed)
            .flag("--id", &format!("job{number}"));

        let mut running = job.start();
        for _ in 0..random.usize(1..4) {
            sleep(Duration::from_millis(random.u64(..LONGEST_CALM_MS)));
            if !running.has_ended() {
                count(victims.strike(&mut random));
            }
        }
        let mut outcome = running.wait();
        // A scheduler would submit it again. With no further fault, that must succeed.
        let has_failed = outcome.status != Some(0);
        if has_failed {
            eprintln!("it failed:\n{}", outcome.stderr);
            assert_tells_the_truth(&outcome, &rows(target), [&before, after]);
            count("jobs submitted again");
            rows(&source);
            outcome = job.run();
        }
        if !(is_backfill && has_failed) {
            assert_eq!(outcome.count("input_documents"), DOCUMENTS as u64);
        }
        if is_backfill {
            let raised = Bson::Double((number / 4 + 1) as f64);
            assert!(rows(&source).iter().all(|row| row.get("raised") == Some(&raised)));
            count("exact backfills");
            continue;
        }
        assert!(totals(&rows(target)) == totals(after), "its result differs");
        count(if is_pipeline { "exact pipelines" } else { "exact jobs" });
    }
    eprintln!("{tally:?}");
}

#[test]
fn a_follower_keeps_up_with_random_changes() {
    let mut random = Rng::with_seed(variable("SHARDMILL_SEED", 1));
    let mongo = Launcher::new().unwrap();
    let cluster = electable_cluster(&mongo);
    let db = Db::at(&cluster.routers.join(","), "");
    let (source, target) = (orders::in_halves(&db), db.collection("out"));
    let deployed = Deployed::durable(&db, &cluster.hosts());
    let victims = Victims {
        shardmill: &deployed.launcher,
        mongo: &mongo,
        cluster: &cluster,
        source: &source,
    };
    let job = orders::rollup().from(&source);
    let following = orders::incremental(&job, &target).switch("--follow").on(&deployed);
    let mut follower = following.start();
    eventually("the first refresh", || {
        (deployed.ask(&["jobs"])[0]["incremental"]["refreshes"].as_u64() > Some(0)).then_some(())
    });

    let mut tally: BTreeMap<&str, u32> = BTreeMap::new();
    for _ in 0..variable("SHARDMILL_CHAOS_JOBS", 4).div_ceil(2) {
        let mut changing = random.fork();
        thread::scope(|scope| {
            // Whether a change fails or not, the target must match what the input then holds.
            scope.spawn(|| (0..100).for_each(|_| drop(orders::change(&source, &mut changing))));
            sleep(Duration::from_millis(random.u64(..LONGEST_CALM_MS / 4)));
            *tally.entry(victims.strike(&mut random)).or_default() += 1;
        });
        eventually("the target to catch up", || {
            assert!(!follower.has_ended(), "it ended:\n{}", follower.stderr());
            let full = job.clone().to(&db.collection("full"), "replace").start().wait();
            let is_same = as_bytes(&rows(&target)) == as_bytes(&rows(&db.collection("full")));
            (full.status == Some(0) && is_same).then_some(())
        });
        *tally.entry("exact targets").or_default() += 1;
    }
    eprintln!("{tally:?}, {}", deployed.ask(&["jobs"])[0]["warnings"]);
}
