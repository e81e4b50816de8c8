//! A coordinator dies, freezes or restarts, with and without a state store.

use std::fs;

use bson::{Binary, spec::BinarySubtype};
use shardmill_common::json;

use crate::support::*;

#[test]
fn a_new_leader_finishes_the_job_without_mapping_anything_again() {
    let db = Db::sharded();
    let state = Db::replica_set();
    let deployed = Deployed::durable(&state, &CLUSTER.hosts());
    let source = db.collection("in").in_halves(8000);
    let target = db.collection("out").zeros(8000);
    let job = summing(&format!(
        "if (this.n % 10 == 0) {{ print('mapped'); {} }} emit(this.n, 1);",
        busy(10)
    ));
    let running = job.set(SMALL_SPLITS).from(&source).to(&target, "reduce").on(&deployed).start();
    deployed.mapped(2000);
    deployed.launcher.restart("coordinator").unwrap();

    let outcome = running.wait().succeeded();
    assert_each_once(&target.rows(), 0..8000);
    assert_mentions(&outcome.warnings(), &["the coordinator changed"]);
    let mut printed = 0;
    for worker in &deployed.cluster.workers {
        printed += fs::read_to_string(&worker.log).unwrap().matches("mapped").count();
    }
    assert_eq!(printed, 800);
}

#[test]
fn a_standby_finishes_the_publishing_of_a_leader_that_is_killed_or_frozen() {
    for fault in ["KILL", "STOP"] {
        let db = Db::replica_set();
        let state = Db::replica_set();
        let deployed = Deployed::durable(&state, &[&host(0)]);
        let leader = &deployed.cluster.coordinator;
        let source = db.collection("in").numbered(2000);
        let target = db.collection("out").zeros(2000);
        let job = by_number().set("mongo.output.batch.size=4").from(&source).to(&target, "reduce");
        let running = job.on(&deployed).start();
        target.await_publishing();
        signal(leader.id, fault);
        assert_eq!(running.wait().succeeded().json()["published"], "all");
        assert_each_once(&target.rows(), 0..2000);

        if fault == "STOP" {
            target.handle.update_many(doc! {}, doc! {"$set": {"value": 5}}).run().unwrap();
            signal(leader.id, "CONT");
            let log = || fs::read_to_string(&leader.log).unwrap();
            eventually("it to step down", || log().contains("standing by").then_some(()));
            assert_eq!(target.count(doc! {"value": 5}), 2000);
        }
    }
}

#[test]
fn a_named_job_is_submitted_again_if_its_coordinator_dies_before_it_answers() {
    let db = Db::standalone();
    let launcher = Launcher::new().unwrap();
    let state = Db::at(&block_on(servers(&launcher).standalone("state", &host(0))), "");
    let deployed = Deployed::durable(&state, &[&host(0)]);
    let job = by_number().from(&db.collection("in").numbered(100)).on(&deployed);

    state.admin(doc! {"fsync": 1, "lock": true});
    let running = job.flag("--id", "once").start();
    let storing = doc! {"currentOp": 1, "ns": state.collection("shardmill.jobs").namespace()};
    let is_storing = || !state.admin(storing.clone()).get_array("inprog").unwrap().is_empty();
    eventually("the submission", || is_storing().then_some(()));
    signal(deployed.cluster.coordinator.id, "KILL");
    state.admin(doc! {"fsyncUnlock": 1});

    assert_each_once(&running.wait().succeeded().rows(), 0..100);
    assert_eq!(deployed.ask(&["jobs"]).as_array().unwrap().len(), 1);
}

#[test]
fn the_store_keeps_receipts_and_forgets_settings() {
    let db = Db::standalone();
    let state = Db::standalone();
    let deployed = Deployed::durable(&state, &[&host(0)]);
    let input = format!("{}?appName=secret", db.collection("in").sentences().uri());
    let receipt = summing(WORDS).flag("--input", &input).on(&deployed).run().json();
    let stored = state.collection("shardmill.jobs").rows();
    assert!(stored.len() == 1 && !stored[0].contains_key("settings"), "{stored:?}");
    assert_eq!(state.collection("shardmill.plans").count(doc! {}), 0);

    deployed.launcher.restart("coordinator").unwrap();
    let recalled = deployed.ask(&["status", receipt["job_id"].as_str().unwrap()]);
    assert_eq!(recalled["state"], receipt["state"]);
    assert_eq!(recalled["emitted"], receipt["emitted"]);
}

/// The fixture holds a job that has ended and one that was laid out. It must never be changed.
#[test]
fn a_store_of_version_1_opens_whole() {
    let state = Db::standalone();
    install_store_v1(&state, &state.collection("in").sentences());
    let deployed = Deployed::durable(&state, &[&host(0)]);

    let ended = deployed.ask(&["status", "0000000000a1"]);
    assert_eq!(ended["state"], "succeeded");
    assert_eq!(ended["input_documents"], 7);
    let resumed = eventually("the job to end", || {
        let job = deployed.ask(&["status", "0000000000b2"]);
        (job["state"] == "succeeded" || job["state"] == "failed").then_some(job)
    });
    assert_eq!([&resumed["splits"], &resumed["output_documents"]], [2, 4], "{resumed}");
}

/// Fills `state` from the fixture, with its unfinished job reading `input`.
fn install_store_v1(state: &Db, input: &Collection) {
    let fixture = include_str!("store-v1.json").replace("INPUT", &input.uri());
    let mut fixture = json::parse_relaxed(&fixture).unwrap();

    let listed = input.db.run(doc! {"listCollections": 1, "filter": {"name": input.handle.name()}});
    let uuid = &listed["cursor"]["firstBatch"].as_array().unwrap()[0]["info"]["uuid"];
    let mut layout = fixture.remove("layout").unwrap().as_document().unwrap().clone();
    let sources = layout.get_document_mut("plan").unwrap().get_array_mut("sources").unwrap();
    sources[0].as_document_mut().unwrap().get_document_mut("Mongo").unwrap().insert("uuid", uuid);
    let bytes = Binary { subtype: BinarySubtype::Generic, bytes: layout.to_vec().unwrap() };
    let part = doc! {"_id": {"job": "0000000000b2", "epoch": 3, "part": 0}, "bytes": bytes};
    state.collection("shardmill.plans").insert([part]);

    for (name, rows) in fixture {
        let rows = rows.as_array().unwrap().iter();
        state.collection(&name).insert(rows.map(|row| row.as_document().unwrap().clone()));
    }
}

#[test]
fn a_store_of_a_later_version_is_left_alone() {
    let state = Db::standalone();
    let leader = doc! {"_id": "leader", "version": 3};
    let leaders = state.collection("shardmill.leader").insert([leader.clone()]);
    shardmill(&["coordinator", "--listen", "127.0.0.1:0", "--state", &state.uri()])
        .failed(2, &["newer release"]);
    assert_eq!(leaders.rows(), [leader]);
}

#[test]
fn with_no_store_the_client_is_told_that_the_job_was_lost() {
    let db = Db::standalone();
    let deployed = Deployed::on(&[&host(0)], &[]);
    let job = slowly_by_number().from(&db.collection("in").numbered(20_000)).on(&deployed);
    for is_restarted in [true, false] {
        let running = job.start();
        deployed.mapped(1);
        deployed.launcher.find("coordinator").unwrap().kill();
        if is_restarted {
            deployed.launcher.restart("coordinator").unwrap();
        }
        running.wait().failed(1, &["the job was lost"]);
    }
}
