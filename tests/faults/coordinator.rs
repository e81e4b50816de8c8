use crate::support::*;

#[test]
fn a_new_leader_finishes_the_job_without_mapping_anything_again() {
    let (db, state) = (Db::sharded(), Db::replica_set());
    let deployed = Deployed::durable(&state, &CLUSTER.hosts());
    let (source, target) = (db.collection("in").in_halves(8000), db.collection("out").zeros(8000));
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
    let logs =
        deployed.mill.workers.iter().map(|worker| std::fs::read_to_string(&worker.log).unwrap());
    assert_eq!(logs.collect::<String>().matches("mapped").count(), 800);
}

#[test]
fn a_standby_finishes_the_publishing_of_a_leader_that_is_killed_or_frozen() {
    for fault in ["KILL", "STOP"] {
        let (db, state) = (Db::replica_set(), Db::replica_set());
        let deployed = Deployed::durable(&state, &[&host(0)]);
        let (source, target) =
            (db.collection("in").numbered(2000), db.collection("out").zeros(2000));
        let job = by_number().set("mongo.output.batch.size=4").from(&source).to(&target, "reduce");
        let running = job.on(&deployed).start();
        target.await_publishing();
        signal(deployed.mill.coordinator.id, fault);
        assert_eq!(running.wait().succeeded().json()["published"], "all");
        assert_each_once(&target.rows(), 0..2000);

        if fault == "STOP" {
            target.handle.update_many(doc! {}, doc! {"$set": {"value": 5}}).run().unwrap();
            signal(deployed.mill.coordinator.id, "CONT");
            let log = || std::fs::read_to_string(&deployed.mill.coordinator.log).unwrap();
            eventually("it to step down", || log().contains("standing by").then_some(()));
            assert_eq!(target.count(doc! {"value": 5}), 2000);
        }
    }
}

#[test]
fn the_store_keeps_receipts_and_forgets_settings() {
    let (db, state) = (Db::standalone(), Db::standalone());
    let deployed = Deployed::durable(&state, &[&host(0)]);
    let input = format!("{}?appName=secret", db.collection("in").sentences().uri());
    let receipt = summing(WORDS).flag("--input", &input).on(&deployed).run().json();
    let stored = state.collection("shardmill.jobs").rows();
    assert!(stored.len() == 1 && !stored[0].contains_key("settings"), "{stored:?}");
    assert_eq!(state.collection("shardmill.plans").count(doc! {}), 0);

    deployed.launcher.restart("coordinator").unwrap();
    let recalled = deployed.ask(&["status", receipt["job_id"].as_str().unwrap()]);
    assert_eq!(
        (&recalled["state"], &recalled["emitted"]),
        (&receipt["state"], &receipt["emitted"])
    );
}

/// The fixture holds a job that has ended and one that was laid out. It must never be changed.
#[test]
fn a_store_of_version_1_opens_whole() {
    let state = Db::standalone();
    let input = state.collection("in").sentences();
    let fixture = include_str!("store-v1.json").replace("INPUT", &input.uri());
    let mut fixture = shardmill_common::json::parse_relaxed(&fixture).unwrap();
    let mut layout = fixture.remove("layout").unwrap().as_document().unwrap().clone();
    let uuid = state
        .handle
        .list_collections()
        .filter(doc! {"name": "in"})
        .run()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .info
        .uuid;
    let source = &mut layout.get_document_mut("plan").unwrap().get_array_mut("sources").unwrap()[0];
    source.as_document_mut().unwrap().get_document_mut("Mongo").unwrap().insert("uuid", uuid);
    let bytes = bson::Binary {
        subtype: bson::spec::BinarySubtype::Generic,
        bytes: layout.to_vec().unwrap(),
    };
    state
        .collection("shardmill.plans")
        .insert([doc! {"_id": {"job": "0000000000b2", "epoch": 3, "part": 0}, "bytes": bytes}]);
    for (name, rows) in fixture {
        state
            .collection(&name)
            .insert(rows.as_array().unwrap().iter().map(|row| row.as_document().unwrap().clone()));
    }

    let deployed = Deployed::durable(&state, &[&host(0)]);
    let (ended, resumed) =
        (deployed.ask(&["status", "0000000000a1"]), || deployed.ask(&["status", "0000000000b2"]));
    assert_eq!(
        (ended["state"].as_str(), ended["input_documents"].as_u64()),
        (Some("succeeded"), Some(7))
    );
    let resumed = eventually("the job to end", || {
        Some(resumed()).filter(|job| job["state"] == "succeeded" || job["state"] == "failed")
    });
    assert_eq!(
        (resumed["splits"].as_u64(), resumed["output_documents"].as_u64()),
        (Some(2), Some(4)),
        "{resumed}"
    );
}

#[test]
fn a_store_of_a_later_version_is_left_alone() {
    let (state, leader) = (Db::standalone(), doc! {"_id": "leader", "version": 2});
    let leaders = state.collection("shardmill.leader").insert([leader.clone()]);
    let uri = format!("{}/{}", state.server, state.handle.name());
    shardmill(&["coordinator", "--listen", "127.0.0.1:0", "--state", &uri])
        .failed(2, &["newer release"]);
    assert_eq!(leaders.rows(), [leader]);
}

#[test]
fn with_no_store_the_client_is_told_that_the_job_was_lost() {
    let (db, deployed) = (Db::standalone(), Deployed::on(&[&host(0)], &[]));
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
