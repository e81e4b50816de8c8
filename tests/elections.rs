//! Reads under an election, a migration and the deletion of the migrated range, all at once.

use crate::support::*;

const COUNT: i32 = 1500;
const MOVED_FROM: i32 = 1000;

/// Every kind of split, with a cursor that is open on the first shard.
fn kinds_of_read(db: &Db) -> Vec<(&'static str, Job)> {
    let view = db.create("view", doc! {"viewOn": "in", "pipeline": []});
    let union = doc! {"viewOn": "empty", "pipeline": [{"$unionWith": "in"}]};
    db.create("empty", doc! {});
    let union = db.create("union", union);
    let job = || summing("emit(this.n, 1);").set("mongo.input.rate=10");
    let of_collection = |setting: &str| job().from(&db.collection("in")).set(setting);
    vec![
        ("scan", of_collection("mongo.input.fields={n: 1}")),
        ("chunks", of_collection("mongo.input.split_size=100")),
        ("direct", of_collection(DIRECT)),
        ("along _id", of_collection("mongo.input.split.read_shard_chunks=false")),
        ("one split", of_collection("mongo.input.split.create_input_splits=false")),
        ("sorted", of_collection("mongo.input.sort={n: 1}")),
        ("view", job().from(&view)),
        ("view of two collections", job().from(&union)),
    ]
}

/// Starts each job, runs `meanwhile` once each has mapped something, and returns their warnings.
fn read_slowly(
    deployed: &Deployed,
    jobs: Vec<(&str, Job)>,
    meanwhile: impl FnOnce(),
) -> Vec<String> {
    let running: Vec<_> = jobs.iter().map(|(_, job)| job.clone().on(deployed).start()).collect();
    let ids = eventually("every job to have a cursor", || {
        let all = deployed.ask(&["jobs"]);
        let is_reading = |job: &&serde_json::Value| {
            job["state"] == "running" && job["input_documents"].as_u64() > Some(0)
        };
        let reading = all.as_array().unwrap().iter().filter(is_reading);
        let ids: Vec<_> = reading.map(|job| job["job_id"].as_str().unwrap().to_owned()).collect();
        (ids.len() == jobs.len()).then_some(ids)
    });
    meanwhile();
    for id in ids {
        deployed.ask(&["rate", &id, "--read", "0"]);
    }
    let mut warnings = Vec::new();
    for ((kind, _), job) in jobs.iter().zip(running) {
        println!("{kind}");
        let outcome = job.wait().succeeded();
        assert_each_once(&outcome.rows(), 0..COUNT);
        warnings.push(outcome.warnings());
    }
    warnings
}

fn move_range(source: &Collection, wait_for_delete: bool) {
    let admin = source.db.client.database("admin");
    let command = doc! {
        "moveChunk": source.namespace(),
        "find": {"n": MOVED_FROM},
        "to": "shard1",
        "_waitForDelete": wait_for_delete,
    };
    eventually("the move", || admin.run_command(command.clone()).run().ok());
}

fn sharded_by_number(source: Collection) -> Collection {
    let source = source.index(doc! {"key": {"n": 1}}).shard(doc! {"n": 1}, &[]);
    source.db.admin(doc! {"split": source.namespace(), "middle": {"n": MOVED_FROM}});
    source
}

#[test]
fn no_kind_of_split_loses_a_range_that_a_new_primary_gives_away() {
    let launcher = Launcher::new().unwrap();
    let cluster = block_on(servers(&launcher).sharded(&[electable([0, 2]), vec![Member::on(1)]]));
    let deployed = Deployed::on(&[&host(0)], &["--slots", "16"]);

    let db = Db::at(&cluster.routers[0], "");
    let source = sharded_by_number(db.collection("in").numbered(COUNT));
    let warnings = read_slowly(&deployed, kinds_of_read(&db), || {
        let old = change_primary(&cluster.shards[0].members);
        move_range(&source, true);
        let copy = old.database(db.handle.name()).collection::<Document>("in");
        let is_deleted = || copy.estimated_document_count().run().unwrap() == MOVED_FROM as u64;
        eventually("the deletion", || is_deleted().then_some(()));
    });
    // A later release ends such a cursor itself, and the task is then simply run again.
    if db.release() <= [8, 0] {
        assert!(warnings.iter().all(|it| it.contains("a chunk moved")), "{warnings:?}");
    }

    // With no election, the primary keeps the range, and nothing need be read twice.
    let db = Db::at(&cluster.routers[0], "");
    let source = sharded_by_number(db.collection("in").numbered(COUNT));
    let mut through_mongos = kinds_of_read(&db);
    through_mongos.retain(|(kind, _)| *kind != "direct");
    let warnings = read_slowly(&deployed, through_mongos, || move_range(&source, false));
    assert!(warnings.iter().all(|it| !it.contains("a chunk moved")), "{warnings:?}");
}

#[test]
fn a_collection_that_is_sharded_under_a_cursor_is_read_again() {
    let db = Db::sharded();
    let source = db.collection("in").numbered(COUNT);
    let job = summing("emit(this.n, 1);").from(&source).set("mongo.input.rate=10");
    let warnings = read_slowly(&Deployed::on(&[&host(0)], &[]), vec![("unsharded", job)], || {
        let source = sharded_by_number(source);
        let _turn = take_turn();
        // Some versions make the deletion wait for the cursor, so this one does not wait for it.
        move_range(&source, false);
    });
    assert_mentions(&warnings[0], &["a chunk moved"]);
}
