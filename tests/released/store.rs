//! A coordinator takes over the state store of any release so far, and finishes its jobs.

use serde_json::Value;

use super::fixture::{DOCUMENTS, FixtureSite, StoreFixture};
use crate::support::*;

const VERSION_1: StoreFixture = StoreFixture {
    json: include_str!("store-v1.json"),
    routers: ["127.0.0.21:25114", "127.0.0.22:24923"],
    shards: ["127.0.0.21:23879", "127.0.0.22:20780"],
    replica_set: "127.0.0.21:60415",
};

/// The jobs that were laid out, and the splits of their plans. Planning again would give others.
const LAID_OUT_IN_VERSION_1: [(&str, u64); 13] = [
    ("through_mongos", 4),
    ("direct", 4),
    ("sweeps", 2),
    ("direct_sweeps", 2),
    ("replica_set", 3),
    ("ordered", 1),
    ("files", 3),
    ("gridfs", 3),
    ("pipeline", 5),
    ("uncombined", 4),
    ("publishing", 4),
    ("limited", 4),
    ("paused", 4),
];

fn final_receipt(deployed: &Deployed, job: &str) -> Value {
    eventually(job, || {
        let receipt = deployed.ask(&["status", job]);
        let state = receipt["state"].as_str().unwrap();
        ["succeeded", "failed", "cancelled"].contains(&state).then_some(receipt)
    })
}

/// That it ended well by its stored plan, and did nothing twice.
#[track_caller]
fn assert_finishes(site: &FixtureSite, deployed: &Deployed, job: &str, splits: u64) {
    let receipt = final_receipt(deployed, job);
    assert_eq!(receipt["state"], "succeeded", "{receipt}");
    assert_eq!(receipt["splits"], splits, "{receipt}");
    assert_eq!(receipt["retries"], 0, "{receipt}");
    site.assert_counted_by(job);
}

fn assert_keeps_receipts(deployed: &Deployed) {
    for state in ["succeeded", "failed", "cancelled"] {
        assert_eq!(deployed.ask(&["status", state])["state"], state);
    }
    assert_eq!(deployed.ask(&["status", "succeeded"])["input_documents"], DOCUMENTS);
    assert_mentions(&deployed.ask(&["status", "failed"]).to_string(), &["no such word"]);
}

fn assert_keeps_throttles(deployed: &Deployed) {
    let paused = deployed.ask(&["status", "paused"]);
    assert_eq!(paused["state"], "paused");
    assert_eq!([&paused["input_rate"], &paused["output_rate"]], [50_000, 7000]);
    let limited = deployed.ask(&["status", "limited"]);
    assert_eq!([&limited["input_rate"], &limited["output_rate"]], [90_000, 8000]);
}

/// The lease of a fixture's leader ends at a time of the machine that wrote it.
fn expire_lease(site: &FixtureSite) {
    let expire = doc! {"$set": {"expires": bson::DateTime::from_millis(0)}};
    site.state.collection("shardmill.leader").handle.update_one(doc! {}, expire).run().unwrap();
}

#[test]
fn a_store_of_version_1_is_upgraded_and_its_jobs_are_finished() {
    let site = FixtureSite::new();
    site.install(&VERSION_1);
    expire_lease(&site);
    let mut deployed = site.start_coordinator();
    assert_keeps_receipts(&deployed);
    assert_eq!(site.state.collection("shardmill.leader").count(doc! {"version": 2}), 1);
    let outdated = doc! {"ended": null, "version": {"$ne": 2}};
    assert_eq!(site.state.collection("shardmill.jobs").count(outdated), 0);

    // The next leader reads what this one has rewritten.
    deployed.launcher.restart("coordinator").unwrap();
    site.add_workers(&mut deployed);
    assert_keeps_throttles(&deployed);
    deployed.ask(&["resume", "paused"]);
    for (job, splits) in LAID_OUT_IN_VERSION_1 {
        assert_finishes(&site, &deployed, job, splits);
    }
    assert_finishes(&site, &deployed, "accepted", 2);
    assert_eq!(site.state.collection("shardmill.plans").count(doc! {}), 0);
}

#[test]
fn a_leader_of_version_1_keeps_its_store_while_it_lives() {
    let state = Db::standalone();
    let leader = doc! {
        "_id": "leader",
        "version": 1,
        "holder": "0000000000ff",
        "epoch": 3,
        "expires": bson::DateTime::parse_rfc3339_str("2200-01-01T00:00:00Z").unwrap(),
    };
    let leaders = state.collection("shardmill.leader").insert([leader.clone()]);
    let arguments = ["coordinator", "--listen", "127.0.0.1:0", "--state", &state.uri()];
    let standby = Running::start(BINARY, &arguments);
    eventually("it to stand by", || standby.stderr().contains("standing by").then_some(()));
    assert_eq!(leaders.rows(), [leader]);
}

#[test]
fn an_unreadable_job_fails_alone() {
    let site = FixtureSite::new();
    site.install(&VERSION_1);
    expire_lease(&site);
    let jobs = site.state.collection("shardmill.jobs");
    let named = |name: &str| doc! {"settings": ["shardmill.id", name]};
    let damage = |filter, fields| {
        jobs.handle.update_one(filter, doc! {"$set": fields}).run().unwrap();
    };
    damage(named("direct"), doc! {"layout.epoch": 0});
    damage(named("publishing"), doc! {"uncombined": "all"});
    damage(doc! {"ended": {"$ne": null}}, doc! {"receipt": "none"});
    jobs.handle.insert_one(doc! {"_id": 7, "epoch": 1}).run().unwrap();

    let mut deployed = site.start_coordinator();
    site.add_workers(&mut deployed);
    assert_finishes(&site, &deployed, "through_mongos", 4);
    for (job, published) in [("direct", "none"), ("publishing", "partial")] {
        let receipt = deployed.ask(&["status", job]);
        assert_eq!([&receipt["state"], &receipt["published"]], ["failed", published]);
        assert_mentions(&receipt.to_string(), &["cannot be resumed", "submit it again"]);
        assert_eq!(jobs.count(named(job)), 0, "its settings were kept");
    }
}
