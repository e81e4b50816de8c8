//! Collection scans read each document once, whatever the keys, chunks, slots and record ids.

use crate::support::*;

const TWO_SLOTS: [&str; 2] = ["--slots", "2"];
const SMALL_SCANS: &str = "shardmill.scan.max_size=0.2";

/// A thousand sums that between them depend on every `n`.
fn sums() -> Job {
    summing("emit(this.n % 1000, this.n + 1);").set("shardmill.locality.wait=unlimited")
}

#[track_caller]
fn assert_sums(source: &Collection, outcome: &Outcome) {
    let pipeline = r#"[{$group: {_id: {$mod: ["$n", 1000]}, value: {$sum: {$add: ["$n", 1]}}}}]"#;
    assert!(totals(&outcome.rows()) == totals(&aggregate(source, pipeline)), "{}", outcome.stderr);
}

fn primaries(db: &Db) -> Vec<String> {
    if db.server == Db::standalone().server {
        return vec![db.server.replace("mongodb://", "")];
    }
    CLUSTER.shards.iter().map(|shard| shard.members[0].clone()).collect()
}

/// Runs a job of [`sums`], checks them, and returns how many scans each primary began for it.
#[track_caller]
fn scans_of(source: &Collection, job: &Job) -> Vec<u64> {
    let members = primaries(source.db);
    let since = bson::DateTime::now();
    let (outcome, _) = source.db.examined(&members, || job.clone().from(source).run());
    assert_sums(source, &outcome);
    assert!(!outcome.warnings().contains("scan"), "{}", outcome.warnings());
    let scans = doc! {
        "ts": {"$gte": since},
        "command.find": source.handle.name(),
        "command.hint.$natural": {"$exists": true},
        "command.singleBatch": {"$ne": true},
        "planSummary": "COLLSCAN",
    };
    let count = |member: &String| {
        let database = connect_directly(member).database(source.db.handle.name());
        let profile = database.collection::<Document>("system.profile");
        profile.count_documents(scans.clone()).run().unwrap()
    };
    members.iter().map(count).collect()
}

#[track_caller]
fn assert_scanned(source: &Collection, job: &Job) {
    let scans = scans_of(source, job);
    assert!(scans.iter().all(|&count| count > 0), "{}: {scans:?}", source.namespace());
}

/// Copies one document in a hundred from each shard to the other, which does not own it.
fn leave_orphans(source: &Collection) {
    let on_shard = |shard: usize| {
        let client = connect_directly(&CLUSTER.shards[shard].members[0]);
        client.database(source.db.handle.name()).collection::<Document>(source.handle.name())
    };
    for (from, to) in [(0, 1), (1, 0)] {
        let some = on_shard(from).find(doc! {"n": {"$mod": [100, from as i32]}}).run().unwrap();
        on_shard(to).insert_many(some.map(Result::unwrap)).run().unwrap();
    }
}

#[test]
fn a_scan_reads_keys_of_every_type_and_no_orphans() {
    let db = Db::sharded();
    let deployed = Deployed::on(&CLUSTER.hosts(), &TWO_SLOTS);
    let cuts = [5000, 10_000, 11_000, 15_000].map(|cut| doc! {"k": cut, "n": 5});
    let ranged = db.collection("ranged").shard(doc! {"k": 1, "n": 1}, &cuts);
    let hashed = db.collection("hashed").shard(doc! {"k": "hashed"}, &[]);
    for (source, own_key) in [(ranged, Bson::MaxKey), (hashed, Bson::Undefined)] {
        let odd = odd_keys().into_iter().filter(|key| !matches!(key, Bson::Decimal128(_)));
        let keys = (0..20_000).map(Bson::from).chain(odd).chain(["text".into(), own_key]);
        let source = source.fill(keys.map(|key| doc! {"k": key}).chain([doc! {}]));
        leave_orphans(&source);
        for route in ROUTES {
            assert_scanned(&source, &sums().set(route).on(&deployed));
        }
        assert_scanned(&source, &sums().set(DIRECT).set("mongo.input.fields={n: 1}").on(&deployed));
    }
}

fn any_key(random: &mut fastrand::Rng, depth: usize) -> Bson {
    let extremes = [2_f64.powi(63), -2_f64.powi(63), 1e300, f64::NEG_INFINITY, f64::NAN, -0.5];
    match random.usize(..if depth < 2 { 12 } else { 11 }) {
        0 => random.i32(..).into(),
        1 => random.i64(..).into(),
        2 => (random.f64() * 2e6 - 1e6).into(),
        3 => extremes[random.usize(..extremes.len())].into(),
        4 => String::from_iter((0..random.usize(..80)).map(|_| random.char('\0'..'€'))).into(),
        5 => bson::oid::ObjectId::from_bytes([(); 12].map(|()| random.u8(..))).into(),
        6 => bson::Uuid::from_bytes(random.u128(..).to_le_bytes()).into(),
        7 => bson::DateTime::from_millis(random.i64(..)).into(),
        8 => bson::Timestamp { time: random.u32(1..), increment: random.u32(..) }.into(),
        9 => random.bool().into(),
        10 => [Bson::Null, Bson::MinKey, Bson::MaxKey][random.usize(..3)].clone(),
        _ => doc! {"a": any_key(random, depth + 1), "é": any_key(random, depth + 1)}.into(),
    }
}

/// The servers place the documents, so a worker that placed one otherwise would lose or repeat it.
#[test]
fn a_direct_scan_places_any_key_as_the_servers_do() {
    let db = Db::sharded();
    let deployed = Deployed::on(&CLUSTER.hosts(), &TWO_SLOTS);
    let mut random = fastrand::Rng::with_seed(1);
    let documents: Vec<_> =
        (0..6000).map(|_| doc! {"in": {"k": any_key(&mut random, 0)}}).collect();
    let cuts = [0.into(), "m".into(), doc! {"a": 0}.into(), Bson::Boolean(true)];
    let cuts = cuts.map(|cut| doc! {"in.k": cut});
    let ranged = db.collection("ranged").shard(doc! {"in.k": 1}, &cuts);
    let hashed = db.collection("hashed").shard(doc! {"in.k": "hashed"}, &[]);
    for source in [ranged, hashed] {
        let source = source.fill(documents.iter().cloned().chain([doc! {"in": 7}, doc! {}]));
        leave_orphans(&source);
        assert_scanned(&source, &sums().set(DIRECT).on(&deployed));
    }
}

#[test]
fn a_hashed_decimal_has_its_shard_read_by_splits() {
    let db = Db::sharded();
    let deployed = Deployed::on(&CLUSTER.hosts(), &TWO_SLOTS);
    let keys = (0..2000).map(Bson::from).chain(odd_keys());
    let source = db.collection("in").shard(doc! {"k": "hashed"}, &[]);
    let source = source.fill(keys.map(|key| doc! {"k": key}));
    let outcome = sums().set(DIRECT).from(&source).on(&deployed).run();
    assert_sums(&source, &outcome);
    let reason = if db.is_at_least(7) { "whose chunk it cannot tell" } else { "MongoDB 7.0" };
    assert_mentions(&outcome.warnings(), &[reason]);
}

#[test]
fn each_shard_is_one_scan_however_many_slots_there_are() {
    let db = Db::sharded();
    let source = db.collection("in").in_halves(30_000);
    for slots in ["1", "2", "8"] {
        let deployed = Deployed::on(&CLUSTER.hosts(), &["--slots", slots]);
        for route in ROUTES {
            assert_eq!(scans_of(&source, &sums().set(route).on(&deployed)), [1, 1], "{route}");
        }
    }
}

#[test]
fn interleaved_chunks_are_one_direct_scan_of_each_shard() {
    let db = Db::sharded();
    let deployed = Deployed::on(&CLUSTER.hosts(), &TWO_SLOTS);
    let cuts: Vec<_> = (1..12).map(|chunk| doc! {"_id": chunk * 500}).collect();
    let source = db.collection("in").shard(doc! {"_id": 1}, &cuts).numbered(6000);
    assert_eq!(scans_of(&source, &sums().set(DIRECT).on(&deployed)), [1, 1]);
    assert_scanned(&source, &sums().on(&deployed));
}

/// Beyond some 30 runs of chunks on a shard, a filter that searches is cheaper than one that
/// routes.
#[test]
fn many_interleaved_chunks_are_scanned_through_mongos() {
    let db = Db::sharded();
    let deployed = Deployed::on(&CLUSTER.hosts(), &TWO_SLOTS);
    let cuts: Vec<_> = (1..110).map(|chunk| doc! {"k": chunk * 100}).collect();
    let cuts = [cuts, vec![doc! {"k": "$a"}, doc! {"k": "$b"}, doc! {"k": "$z"}]].concat();
    let texts = (0..500).map(|n| format!("${}", char::from(b'a' + (n % 26) as u8)).into());
    let keys = (0..11_000).map(Bson::from).chain(texts).chain(odd_keys());
    let source = db.collection("in").shard(doc! {"k": 1}, &cuts);
    let source = source.fill(keys.map(|key| doc! {"k": key}).chain([doc! {}]));
    assert_eq!(scans_of(&source, &sums().on(&deployed)), [2, 2]);
}

#[test]
fn a_large_shard_is_scanned_in_ranges_of_records() {
    let db = Db::sharded();
    let deployed = Deployed::on(&CLUSTER.hosts(), &TWO_SLOTS);
    let source = db.collection("in").shard(doc! {"_id": "hashed"}, &[]).numbered(10_000);
    leave_orphans(&source);
    let scans = scans_of(&source, &sums().set(DIRECT).set(SMALL_SCANS).on(&deployed));
    assert!(!db.is_at_least(8) || scans.iter().all(|&count| count >= 3), "{scans:?}");
    // Through mongos a scan cannot be cut, and must not exceed the bound.
    assert_eq!(scans_of(&source, &sums().set(SMALL_SCANS).on(&deployed)), [0, 0]);
}

#[test]
fn ranges_of_records_are_exact_whatever_has_been_deleted() {
    let db = Db::standalone();
    let deletions = [
        doc! {"n": {"$lt": 2500}},
        doc! {"n": {"$gte": 7000}},
        doc! {"n": {"$gte": 1000, "$lt": 8000}},
        doc! {"n": {"$mod": [3, 0]}},
        doc! {"n": {"$not": {"$mod": [4, 0]}}},
    ];
    for (number, deleted) in deletions.into_iter().enumerate() {
        let source = db.collection(&format!("in{number}")).numbered(10_000);
        source.handle.delete_many(deleted).run().unwrap();
        let scans = scans_of(&source, &sums().set(SMALL_SCANS));
        assert!(!db.is_at_least(8) || scans[0] >= 2, "{number}: {scans:?}");
    }
}

#[test]
fn ranges_of_records_are_exact_when_batches_are_cut_short_by_their_size() {
    let db = Db::standalone();
    let large = "x".repeat(5 << 20);
    let padded = |n: i32| doc! {"n": n, "pad": if n % 250 < 5 { &large } else { "" }};
    let source = db.collection("in").insert((0..1000).map(padded));
    let job = summing("if (this.pad !== null) emit(this.n % 1000, this.n + 1);");
    scans_of(&source, &job.set("shardmill.scan.max_size=40"));
}

#[test]
fn a_chunk_that_moves_before_its_scan_begins_is_read_once() {
    for route in ROUTES {
        let db = Db::sharded();
        let mut deployed = Deployed::beside_the_shards();
        let source = db.collection("in").in_halves(2000);
        // The job is planned, and then waits for a worker with its label.
        let job = sums().set(route).set("shardmill.worker.label=late");
        let running = job.from(&source).on(&deployed).start();
        eventually("the plan", || {
            (deployed.ask(&["jobs"])[0]["splits"].as_u64() > Some(0)).then_some(())
        });
        source.move_chunk(&doc! {"_id": 1000}, "shard0", true);
        deployed.add_worker(CLUSTER.hosts()[1], &["--label", "late"]);
        assert_sums(&source, &running.wait().succeeded());
    }
}

#[test]
fn a_chunk_that_moves_during_its_scan_is_read_once() {
    for route in ROUTES {
        let db = Db::sharded();
        let deployed = Deployed::on(&CLUSTER.hosts(), &TWO_SLOTS);
        let source = db.collection("in").in_halves(4000);
        let job = sums().set(route).set("mongo.input.rate=500");
        let running = job.from(&source).on(&deployed).start();
        deployed.mapped(200);
        source.move_chunk(&doc! {"_id": 2000}, "shard0", false);
        assert_sums(&source, &running.wait().succeeded());
    }
}

#[test]
fn explain_suggests_reading_a_large_collection_directly() {
    let db = Db::sharded();
    let source = db.collection("in").in_halves(100_000);
    let plan = sums().from(&source).explain();
    assert_mentions(&plan, &["scan"]);
    let is_suggested = plan.contains("suggestion: mongo.input.split.read_from_shards");
    assert_eq!(is_suggested, db.is_at_least(7), "{plan}");
}

#[test]
fn the_plain_path_and_a_named_split_size_read_by_index() {
    let db = Db::standalone();
    let source = db.collection("in").numbered(2000);
    assert_scanned(&source, &sums());
    for setting in ["shardmill.shortcuts=false", SMALL_SPLITS] {
        assert_eq!(scans_of(&source, &sums().set(setting)), [0], "{setting}");
    }
}
