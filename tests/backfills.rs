//! Jobs that commit by task, and the rest of what a backfill needs.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use crate::support::*;

const BY_TASK: &str = "shardmill.output.commit=task";
const COUNT: i32 = 3000;

fn by_task(map: &str) -> Job {
    map_only(map).set(BY_TASK).set("mongo.input.split_size=0.02")
}

fn add_ten(milliseconds_for_ten: u32) -> Job {
    by_task(&format!(
        "if (this.n % 10 == 0) {{ {} }} emit(this._id, {{cents: this.cents + 10}});",
        busy(milliseconds_for_ten)
    ))
}

fn accounts(collection: Collection) -> Collection {
    collection.fill((0..COUNT).map(|n| doc! {"_id": n, "cents": 0, "group": n % 7}))
}

fn in_halves(db: &Db) -> Collection<'_> {
    accounts(db.collection("accounts").shard(doc! {"_id": 1}, &[doc! {"_id": COUNT / 2}]))
}

fn in_place(job: Job, collection: &Collection, mode: &str) -> Job {
    job.from(collection).to(collection, mode)
}

fn await_some(collection: &Collection, count: u64) {
    eventually("a part of the result", || {
        (collection.count(doc! {"cents": 10}) > count).then_some(())
    });
}

fn writes(outcome: &Outcome) -> [u64; 4] {
    let writes = &outcome.json()["writes"];
    ["matched", "modified", "unchanged", "inserted"].map(|name| writes[name].as_u64().unwrap())
}

/// Kills the job twice, and then lets it finish.
fn assert_survives_kills(accounts: &Collection) {
    let job = in_place(add_ten(25), accounts, "set").flag("--id", "raise");
    for done in [500, 1200] {
        let running = job.clone().flag("--slots", "1").start();
        await_some(accounts, done);
        running.signal("KILL");
    }
    let all = accounts.count(doc! {});
    let outcome = job.clone().flag("--slots", "3").run();
    assert!(outcome.count("input_documents") <= all - 1200);
    assert_eq!(accounts.count(doc! {"cents": 10}), all);
    assert_mentions(&job.run().warnings(), &["nothing was computed again"]);
    assert_eq!(accounts.db.collection("shardmill.journal").count(doc! {}), 1);
}

#[test]
fn a_killed_job_goes_on_along_a_hashed_key_with_ids_of_every_type() {
    let db = Db::sharded();
    let odd = odd_keys().into_iter().map(|id| doc! {"_id": id, "cents": 0});
    let collection =
        accounts(db.collection("accounts").shard(doc! {"_id": "hashed"}, &[]).insert(odd));
    assert_survives_kills(&collection);
}

#[test]
fn batches_grow_although_every_commit_is_slow() {
    let db = Db::sharded();
    let accounts = db.collection("accounts").numbered(340);
    let uri = format!("{}?appName=distant", accounts.uri());
    let job = map_only("emit(this._id, {cents: 10});").set(BY_TASK).set("mongo.output.mode=set");
    let job = job.flag("--input", &uri).flag("--output", &uri).flag("--slots", "1");
    let slow = doc! {
        "failCommands": ["commitTransaction"],
        "appName": "distant",
        "blockConnection": true,
        "blockTimeMS": 1100,
    };
    // With one document in each batch, this would take longer than a test waits.
    db.failing(&CLUSTER.routers, 1000, slow, || job.run());
    assert_eq!(accounts.count(doc! {"cents": 10}), 340);
}

#[test]
fn a_killed_job_goes_on_along_another_shard_key() {
    let db = Db::sharded();
    assert_survives_kills(&accounts(
        db.collection("accounts").shard(doc! {"group": 1}, &[doc! {"group": 3}]),
    ));
}

#[test]
fn a_killed_job_goes_on_under_a_collation() {
    let db = Db::replica_set();
    let collection =
        db.create("accounts", doc! {"collation": {"locale": "en", "numericOrdering": true}});
    assert_survives_kills(
        &collection.fill((0..COUNT).map(|n| doc! {"_id": format!("a{n}"), "cents": 0})),
    );
}

#[test]
fn two_runs_at_once_and_a_frozen_one_repeat_no_effect() {
    let db = Db::sharded();
    let accounts = in_halves(&db);
    let job = in_place(add_ten(10), &accounts, "set").flag("--id", "raise");
    let frozen = job.start();
    await_some(&accounts, 100);
    frozen.signal("STOP");
    let others = [job.start(), job.start()].map(Running::wait);
    frozen.signal("CONT");
    others.into_iter().chain([frozen.wait()]).for_each(|outcome| drop(outcome.succeeded()));
    assert_eq!(accounts.count(doc! {"cents": 10}), COUNT as u64);
}

#[test]
fn no_write_of_the_application_is_lost() {
    let db = Db::sharded();
    let accounts = in_halves(&db);
    let is_done = AtomicBool::new(false);
    let pay = || {
        let mut paid = 0;
        while !is_done.load(Relaxed) {
            let id = doc! {"_id": paid * 7919 % COUNT};
            accounts.handle.update_one(id, doc! {"$inc": {"cents": 1000}}).run().unwrap();
            paid += 1;
        }
        paid
    };
    let (outcome, paid) = thread::scope(|scope| {
        let paying = scope.spawn(pay);
        let outcome = in_place(add_ten(5), &accounts, "set").start().wait();
        is_done.store(true, Relaxed);
        (outcome.succeeded(), paying.join().unwrap())
    });
    let total: f64 = accounts.rows().iter().map(|row| number(&row["cents"])).sum();
    assert_eq!(total, f64::from(10 * COUNT + 1000 * paid));
    assert_eq!(writes(&outcome), [COUNT as u64, COUNT as u64, 0, 0]);
    assert!(outcome.json()["writes"]["retried"].as_u64() > Some(0));
    assert_eq!(db.names(), ["accounts"]);
}

#[test]
fn every_mode_gives_what_it_does_with_staging() {
    let db = Db::sharded();
    let source = in_halves(&db);
    for (mode, map, expected) in [
        ("merge", "emit(NumberInt(this._id), NumberInt(0));", [100, 0, 100, 2900]),
        ("insert", "emit(-1 - this._id, 1);", [0, 0, 0, 3000]),
        ("set", "emit(this._id, {value: NumberInt(this._id % 2)});", [100, 50, 50, 0]),
        ("update", "emit(this._id % 200, {modifiers: {$inc: {value: 1}}});", [2900, 2900, 0, 100]),
    ] {
        let [staged, direct] =
            ["staged", "direct"].map(|name| db.collection(&format!("{name}_{mode}")).zeros(100));
        let outcomes = [map_only(map).to(&staged, mode), by_task(map).to(&direct, mode)]
            .map(|job| job.from(&source).run());
        assert_eq!(as_bytes(&direct.rows()), as_bytes(&staged.rows()), "{mode}");
        assert_eq!(outcomes.each_ref().map(writes), [expected; 2], "{mode}");
        assert_eq!(outcomes[0].warnings(), outcomes[1].warnings());
    }
}

#[test]
fn a_file_is_inserted_once_across_a_kill() {
    let (db, files) = (Db::replica_set(), Files::new());
    let lines: String = (0..COUNT)
        .map(|n| format!("{{\"n\": {n}}}\n{}", if n % 100 == 0 { "broken\n" } else { "" }))
        .collect();
    let [target, failed] = ["target", "failed"].map(|name| db.collection(name));
    let job = Job::copy()
        .set(BY_TASK)
        .flag("--input", &files.write("in.json", lines))
        .to(&target, "insert");
    let job = job.flag("--id", "load").set(&format!("shardmill.failed.uri={}", failed.uri()));
    let running = job.clone().set("mongo.output.rate=500").start();
    eventually("a part of the result", || (target.count(doc! {}) > 300).then_some(()));
    running.signal("KILL");
    assert_eq!(job.run().count("skipped_documents"), 30);
    assert_eq!(target.numbers(doc! {}), Vec::from_iter(0..COUNT));
    assert_eq!(failed.count(doc! {"record": "broken"}), 30);
}

#[test]
fn in_place_it_may_replace_or_update_only_the_document_that_it_mapped() {
    let db = Db::sharded();
    let accounts =
        accounts(db.collection("accounts").shard(doc! {"group": 1}, &[doc! {"group": 3}]));
    let before = as_bytes(&accounts.rows());
    for (mode, map, problem) in [
        ("set", "if (this._id == 700) emit(707, {cents: 1});", "only the document that it mapped"),
        ("set", "emit(this._id ^ 1, {cents: 1});", "only the document that it mapped"),
        (
            "update",
            "emit(1, {query: {cents: 0}, modifiers: {$inc: {cents: 1}}});",
            "only the document",
        ),
        ("set", "emit(this._id, {group: this.group + 0.5});", "cannot change a shard key"),
    ] {
        in_place(by_task(map), &accounts, mode).flag("--id", "wrong").fails(1, &[problem]);
    }
    assert_eq!((as_bytes(&accounts.rows()), db.names()), (before, vec!["accounts".into()]));

    in_place(by_task("emit(this._id, {modifiers: {$inc: {cents: 10}}});"), &accounts, "update")
        .run();
    let replacing = by_task("emit(this._id, {group: this.group, euros: this.cents / 100});");
    in_place(replacing, &accounts, "merge").set("shardmill.output.shape=fields").run();
    assert_eq!(accounts.count(doc! {"euros": 0.1, "cents": null}), COUNT as u64);
}

#[test]
fn a_job_that_fails_part_way_says_so_and_keeps_its_id() {
    let db = Db::replica_set();
    let accounts = accounts(db.collection("accounts"));
    let map = "if (this.n == 2000) throw 'odd'; emit(this._id, {cents: this.cents + 10});";
    let job = in_place(by_task(map), &accounts, "set").flag("--slots", "1");
    let failed = job.fails(1, &["odd"]);
    let id = failed.json()["job_id"].as_str().unwrap().to_owned();
    assert_eq!(failed.json()["published"], "partial");
    assert_mentions(&failed.warnings(), &[&format!("--id {id}")]);

    in_place(add_ten(0), &accounts, "set")
        .flag("--id", &id)
        .fails(2, &["other input, code or output"]);
    in_place(map_only(map), &accounts, "set").flag("--id", &id).fails(2, &["commit=task"]);
    job.flag("--id", &id).set("shardmill.max_failed_documents=1").run();
    assert_eq!(accounts.numbers(doc! {"cents": {"$ne": 10}}), [2000]);
}

#[test]
fn what_cannot_commit_by_task_is_refused_before_anything_is_written() {
    let (db, standalone) = (Db::replica_set(), Db::standalone());
    let source = db.collection("in").numbered(3);
    let view = db.create("view", doc! {"viewOn": "in"});
    let target = db.collection("out");
    let job = by_task("emit(this._id, {a: 1});");
    for (job, problem) in [
        (
            summing("emit(1, 1);").set(BY_TASK).from(&source).to(&target, "merge"),
            "this one reduces",
        ),
        (job.clone().from(&source).to(&target, "replace"), "the mode must be"),
        (job.clone().from(&source).to(&standalone.collection("out"), "merge"), "no transactions"),
        (job.clone().from(&view).to(&target, "merge"), "a view"),
        (job.clone().from(&source).to(&source, "insert"), "meet what it inserts"),
        (job.clone().from(&source).to(&target, "merge").set("mongo.input.limit=1"), "a limit"),
        (
            job.clone().from(&source).to(&target, "merge").set("mongo.input.fields={_id: 0}"),
            "keep _id",
        ),
        (job.from(&source), "no output"),
    ] {
        job.fails(2, &["commit=task", problem]);
    }
    assert_eq!(db.names(), ["in", "system.views", "view"]);
}

#[test]
fn set_can_unset_and_keep_number_types() {
    let map = "emit(this._id, {int: this.int + 1, long: 2, 'in.n': 3, half: 0.5, $unset: ['old', 'in.old']});";
    for (db, policy) in
        [(Db::standalone(), "job"), (Db::replica_set(), "job"), (Db::sharded(), "task")]
    {
        let stored =
            doc! {"_id": 1, "int": 1, "long": 1_i64, "in": {"n": 1, "old": 1}, "half": 1, "old": 1};
        let target =
            db.create("target", doc! {"validator": {"long": {"$type": "long"}}}).insert([stored]);
        let job =
            in_place(map_only(map), &target, "set").set("shardmill.output.keep_number_types=true");
        let warnings = job.set(&format!("shardmill.output.commit={policy}")).run().warnings();
        assert_eq!(
            target.rows(),
            [doc! {"_id": 1, "int": 2, "long": 2_i64, "in": {"n": 3}, "half": 0.5}]
        );
        assert_eq!(warnings.contains("can overwrite"), policy == "job");
    }
}

#[test]
fn a_sample_shows_each_document_before_and_after() {
    let db = Db::replica_set();
    let target = db.collection("target").insert([doc! {"_id": 1, "a": {"b": 1}, "old": true}]);
    for (mode, value) in [
        ("set", "{'a.c': 'new', $unset: 'old'}"),
        ("update", "{modifiers: {$set: {'a.c': 'new'}, $unset: {old: 1}}}"),
    ] {
        let outcome = in_place(by_task(&format!("emit(this._id, {value});")), &target, mode)
            .flag("--sample", "5")
            .run();
        let lines = [
            r#"before: {"_id":1,"a":{"b":1},"old":true}"#,
            r#"after:  {"_id":1,"a":{"b":1,"c":"new"}}"#,
        ];
        assert_mentions(&outcome.stderr, &lines);
        assert_eq!(outcome.rows().len(), 1);
    }
    assert_eq!((target.count(doc! {"old": true}), db.names()), (1, vec!["target".into()]));
}

#[test]
fn a_random_sample_is_spread_out_and_its_joins_match() {
    let (db, files) = (Db::sharded(), Files::new());
    let [left, right] = ["left", "right"].map(|name| db.collection(name).numbered(COUNT));
    let file = files
        .write("in.json", String::from_iter((0..COUNT).map(|n| format!("{{\"_id\": {n}}}\n"))));
    let random =
        |job: Job| job.flag("--sample", "50").set("shardmill.sample.random=true").run().rows();
    for input in [left.uri(), file] {
        let rows = random(Job::copy().flag("--input", &input));
        assert!(rows.len() == 50 && rows.iter().any(|row| number(&row["_id"]) > 1000.0));
        let settings = [
            "join=full",
            "sides=l,r",
            &format!("side.l.input={input}"),
            &format!("side.r.input={}", right.uri()),
        ];
        let joined = random(
            settings.iter().fold(Job::copy(), |job, it| job.set(&format!("stage.both.{it}"))),
        );
        let has_both = |row: &&Document| {
            row.to_string().contains("\"r\": {") && row.to_string().contains("\"l\": {")
        };
        assert_eq!((joined.iter().filter(has_both).count(), joined.len()), (50, 50), "{joined:?}");
    }
}

#[test]
fn thousands_of_failed_documents_go_to_a_collection_or_a_folder() {
    let (db, files) = (Db::standalone(), Files::new());
    let source = db.collection("in").numbered(2 * COUNT);
    let job = summing("if (this.n % 2) throw Error('odd'); emit('even', 1);")
        .set(SMALL_SPLITS)
        .from(&source);
    let failed = db.collection("failed");
    let to_collection = job.clone().set(&format!("shardmill.failed.uri={}", failed.uri()));
    to_collection.clone().set("shardmill.max_failed_documents=2999").fails(1, &["odd", "2999"]);
    assert_totals(&to_collection.run().rows(), &[("even", COUNT)]);
    let kept = doc! {"error": {"$regex": "odd"}, "document._id": {"$mod": [2, 1]}};
    assert_eq!([failed.count(kept), failed.count(doc! {})], [COUNT as u64; 2]);

    job.set(&format!("shardmill.failed.uri={}", files.path("failed"))).run();
    assert_eq!(
        Job::copy().flag("--input", &files.path("failed")).run().rows().len(),
        COUNT as usize
    );
}

#[test]
fn reading_goes_on_past_each_malformed_record_if_there_is_a_place_for_it() {
    let (db, files) = (Db::standalone(), Files::new());
    let cases: [(&str, &[u8], u64); 4] = [
        ("a.json", b"{\"a\": 1}\r\n{\"a\": 2\n{\"a\": \"x\n{\n \"a\": [\n{}]\n}\nnot json\n", 3),
        ("b.json", b"[{\"a\": 1}, {\"a\": nope}, {\"a\": 2}]", 1),
        ("c.csv", b"a,b\n1,2\n3\n\xff,4\n5,6\n", 2),
        ("d.txt", b"one\n\xff\ntwo\n", 1),
    ];
    for (name, content, malformed) in cases {
        let failed = db.collection(name);
        let job = Job::copy().flag("--input", &files.write(name, content));
        job.fails(1, &[name]);
        let outcome = job.set(&format!("shardmill.failed.uri={}", failed.uri())).run();
        let kept = failed.count(doc! {"record": {"$exists": true}, "source": {"$regex": "byte"}});
        assert_eq!((outcome.rows().len(), kept), (2, malformed), "{name}: {:?}", failed.rows());
    }
}
