//! Results that are updates are applied once, or the job fails.

use bson::rawdoc;
use shardmill_worker::{Functions, Update};

use crate::{streaming::shell, support::*};

fn incrementing(db: &Db, count: i32) -> Job {
    let job = map_only("emit(this.n, {modifiers: {$inc: {value: 1}}});")
        .set("mongo.output.batch.size=10");
    job.from(&db.collection("in").numbered(count)).to(&db.collection("out"), "update")
}

#[test]
fn upsert_multi_and_replace_apply_in_order() {
    for db in Db::on_every_deployment() {
        let target = db.collection("out").insert((0..3).map(|n| doc! {"_id": n, "kind": "old"}));
        let updates = "emit(0, {query: {kind: 'old'}, modifiers: {$set: {all: true}}, options: \
                       {multi: true}});
            emit(1, {modifiers: {new: true}, options: {replace: true}});
            emit(7, {modifiers: {new: true}, options: {replace: true}});
            emit(8, {modifiers: {$set: {a: 1}}, options: {upsert: false}});
            emit({$gt: 0}, null);
            for (const step of 'abc') emit('log', {modifiers: {$push: {steps: step}}});";
        map_only(updates).from(&db.collection("in").numbered(1)).to(&target, "update").run();
        let expected = [
            doc! {"_id": 0, "kind": "old", "all": true},
            doc! {"_id": 1, "new": true},
            doc! {"_id": 2, "kind": "old", "all": true},
            doc! {"_id": "log", "steps": ["a", "b", "c"]},
        ];
        assert_eq!((target.rows(), db.names()), (expected.into(), vec!["in".into(), "out".into()]));
    }
}

#[test]
fn an_update_that_the_server_cannot_parse_leaves_the_target_untouched() {
    let db = Db::replica_set();
    let source = db.collection("in").numbered(50);
    let target = db.collection("out").zeros(50);
    for (last, mentioning) in [
        ("{modifiers: {$pushAll: {a: [1]}}}", "$pushAll"),
        ("{modifiers: {value: 1}}", "must be operators"),
        ("{modifiers: {$inc: {value: 1}}, options: {upsrt: true}}", "options"),
        ("5", "needs a document"),
    ] {
        let job = map_only(&format!(
            "emit(this.n, this.n < 49 ? {{modifiers: {{$inc: {{value: 1}}}}}} : {last});"
        ));
        job.set("mongo.output.batch.size=10")
            .from(&source)
            .to(&target, "update")
            .fails(1, &[mentioning, "unchanged"]);
    }
    assert_eq!(target.count(doc! {"value": 0}), 50);
}

#[test]
fn a_commit_whose_reply_is_lost_is_not_repeated() {
    let db = Db::replica_set();
    let job = incrementing(&db, 100);
    let fault = doc! {"failCommands": ["commitTransaction"], "appName": "shardmill", "writeConcernError": {"code": 91, "errmsg": "lost"}};
    db.failing(&[db.server.trim_start_matches("mongodb://").into()], 4, fault, || job.run());
    assert_each_once(&db.collection("out").rows(), 0..100);
}

#[test]
fn without_transactions_an_update_in_doubt_fails_the_job_and_any_repeat() {
    let db = Db::standalone();
    let target = db.collection("out").zeros(100);
    let job = incrementing(&db, 100).flag("--id", "once");
    let lost = doc! {"code": 91, "errmsg": "lost"};
    let fault = doc! {"failCommands": ["update"], "namespace": target.namespace(), "writeConcernError": lost};
    let failed = db.failing(&[db.server.trim_start_matches("mongodb://").into()], 1, fault, || {
        job.fails(1, &["1 to 10 may"])
    });
    assert_eq!(failed.json()["published"], "partial");
    job.fails(1, &["not repeated"]);
    assert_eq!([0, 1].map(|value| target.count(doc! {"value": value})), [90, 10]);

    let settle =
        doc! {"q": {"_id": "out"}, "u": {"$set": {"offset": 10}, "$unset": {"writing": 1}}};
    db.run(doc! {"update": "shardmill.journal", "updates": [settle]});
    job.run();
    assert_each_once(&target.rows(), 0..100);
}

#[test]
fn a_reducer_that_crashes_after_writing_its_updates_has_them_applied_once() {
    let db = Db::sharded();
    let files = Files::new();
    let target = db.collection("out").shard(doc! {"_id": 1}, &[doc! {"_id": 50}]);
    let as_updates =
        r#"sed 's/.*"n":\([0-9]*\).*/{"_id": {"_id": \1}, "modifiers": {"$inc": {"value": 1}}}/'"#;
    let script = format!("{as_updates}; ! mkdir {}", files.path("crashed"));
    let job = shell("-reducer", &script, Job::copy().flag("-io", "json"))
        .from(&db.collection("in").in_halves(100));
    assert_eq!(job.to(&target, "update").run().count("retries"), 1);
    assert_each_once(&target.rows(), 0..100);
}

#[test]
fn rust_can_make_updates() {
    let db = Db::replica_set();
    let deployed = Deployed::on(&[], &[]);
    let functions = Functions::builtin().reducer("tally", |word, ones| {
        let modifiers = rawdoc! {"$inc": {"value": ones.count() as i32}};
        Ok(Update::new(rawdoc! {"_id": word.as_str().ok_or("no word")?}, modifiers).into())
    });
    let _worker = deployed.add_native_worker(&host(0), functions);
    let target = db.collection("out");
    let job = Job::copy().set("mongo.job.mapper=wordcount").set("mongo.job.reducer=tally");
    job.from(&db.collection("in").sentences()).to(&target, "update").on(&deployed).run();
    assert_totals(&target.rows(), &WORD_COUNTS);
}
