//! Reads the stores that released binaries wrote. `tests/released` also runs their jobs.

use std::collections::BTreeMap;

use bson::{Binary, Bson, Document, doc, spec::BinarySubtype};
use shardmill_common::{
    Result,
    host::Host,
    ids::{LocationId, SplitId, StageId},
    job::Rates,
    json,
};
use shardmill_mongo::{planned::PlannedCollection, route::MongoRoute};
use shardmill_proto::receipt::{Published, State};

use super::{
    restore::{self, RestoredJob},
    v2::LayoutV2,
};
use crate::{
    core::{Layout, SavedJob},
    registries::Registries,
};

const VERSION_1: &str = include_str!("../../../tests/released/store-v1.json");

#[derive(Clone)]
struct StoredJob {
    document: Document,
    /// Empty if it has none.
    layout: Vec<u8>,
}

impl StoredJob {
    fn restore(&self) -> Result<RestoredJob> {
        let registries = Registries {
            teams: crate::Teams::default(),
            connectors: shardmill_builtin_connectors::connectors(Default::default()),
            languages: shardmill_builtin_languages::for_parsing(),
        };
        restore::unfinished_job(&self.document, &self.layout, &registries)
    }

    fn saved(&self) -> SavedJob {
        self.restore().unwrap().saved
    }

    fn layout(&self) -> Layout {
        self.saved().layout.unwrap()
    }

    fn with(&self, fields: Document) -> Self {
        let mut changed = self.clone();
        changed.document.extend(fields);
        changed
    }
}

fn rows(fixture: &str, collection: &str) -> Vec<Document> {
    let mut store = json::parse_relaxed(fixture).unwrap();
    let rows = store.get_mut(collection).unwrap();
    encode_shown_bytes(rows);
    rows.as_array().unwrap().iter().map(|row| row.as_document().unwrap().clone()).collect()
}

/// A fixture shows each layout and each spec as the document that its bytes hold.
fn encode_shown_bytes(value: &mut Bson) {
    match value {
        Bson::Array(items) => {
            for item in items {
                encode_shown_bytes(item);
            }
        }
        Bson::Document(document) => {
            for (name, field) in document.iter_mut() {
                encode_shown_bytes(field);
                if let ("bytes" | "spec", Bson::Document(shown)) = (name.as_str(), &field) {
                    let bytes = shown.to_vec().unwrap();
                    *field = Binary { subtype: BinarySubtype::Generic, bytes }.into();
                }
            }
        }
        _ => {}
    }
}

/// By the names that their user gave them.
fn unfinished_jobs(fixture: &str) -> BTreeMap<String, StoredJob> {
    let plans = rows(fixture, "shardmill.plans");
    let mut jobs = BTreeMap::new();
    for document in rows(fixture, "shardmill.jobs") {
        let Some(name) = restore::name_of(&document).map(str::to_owned) else { continue };
        let plan = plans.iter().find(|plan| plan["_id"]["job"] == document["_id"]);
        let layout = plan.map(|plan| plan.get_binary_generic("bytes").unwrap().clone());
        jobs.insert(name, StoredJob { document, layout: layout.unwrap_or_default() });
    }
    jobs
}

fn encode(layout: &Layout) -> Vec<u8> {
    bson::serialize_to_vec(&LayoutV2::from(layout)).unwrap()
}

#[test]
fn version_1_keeps_its_receipts() {
    let mut states = Vec::new();
    for document in rows(VERSION_1, "shardmill.jobs") {
        if document.contains_key("ended") {
            let ended = restore::ended_job(&document).unwrap();
            assert_eq!(ended.fingerprint, document.get_str("fingerprint").unwrap());
            states.push((ended.receipt.state(), ended.receipt.input_documents));
        }
    }
    assert_eq!(states, [(State::Succeeded, 2000), (State::Failed, 0), (State::Cancelled, 0)]);
}

#[test]
fn version_1_keeps_its_decisions() {
    let jobs = unfinished_jobs(VERSION_1);
    assert!(jobs["accepted"].saved().layout.is_none());
    assert_eq!(jobs["uncombined"].saved().uncombined, [StageId(0)]);
    assert!(jobs["publishing"].saved().was_publishing && !jobs["direct"].saved().was_publishing);

    let paused = jobs["paused"].saved().throttle.unwrap();
    assert!(paused.is_paused && paused.rates == Rates { input: 50_000, output: 7000 });
    let limited = jobs["limited"].saved().throttle.unwrap();
    assert!(!limited.is_paused && limited.rates == Rates { input: 90_000, output: 8000 });

    let stages = jobs["pipeline"].layout().stages;
    let chosen: Vec<_> = stages.iter().map(|stage| (stage.reducers, stage.broadcast)).collect();
    assert_eq!(chosen, [(None, Some(1)), (Some(2), None), (Some(2), None)]);
}

#[test]
fn a_task_of_version_1_reads_its_splits_in_place_of_its_sweep() {
    let layout = unfinished_jobs(VERSION_1)["sweeps"].layout();
    let maps = &layout.stages[StageId(0)].feeds[0].maps;
    let tasks: Vec<_> = maps.iter().map(|map| (map.location, &map.splits[..], map.scan)).collect();
    assert_eq!(
        tasks,
        [(LocationId(0), &[SplitId(0)][..], None), (LocationId(1), &[SplitId(1)][..], None)]
    );
    assert!(layout.plan.locations.iter().all(|location| location.scans.is_empty()));
}

#[test]
fn workers_take_the_routes_that_version_1_gave_them() {
    let jobs = unfinished_jobs(VERSION_1);
    let route_to_first_shard = |job: &str, host: &str| {
        let routes = jobs[job].layout().plan.locations[LocationId(0)].routes.clone();
        MongoRoute::decode(&routes.usual_for(&Host::named(host))).unwrap()
    };
    let mongos = |address: &str| MongoRoute::Mongos { address: address.into(), pin: None };
    let shard = |replica_set: Option<&str>| MongoRoute::Shard {
        replica_set: replica_set.map(str::to_owned),
        addresses: vec!["127.0.0.21:23879".into()],
    };
    assert_eq!(route_to_first_shard("through_mongos", "127.0.0.21"), mongos("127.0.0.21:25114"));
    assert_eq!(route_to_first_shard("through_mongos", "127.0.0.22"), mongos("127.0.0.22:24923"));
    assert_eq!(route_to_first_shard("through_mongos", "elsewhere"), mongos("127.0.0.21:25114"));
    assert_eq!(route_to_first_shard("direct", "127.0.0.21"), shard(None));
    assert_eq!(route_to_first_shard("direct", "127.0.0.22"), shard(Some("shard0")));

    let inputs = PlannedCollection::all_in(&jobs["pipeline"].layout().plan);
    let named: Vec<_> = inputs.iter().map(|it| (it.namespace.as_str(), it.routers.len())).collect();
    assert_eq!(named, [("fixture.small", 2), ("fixture.words", 2)]);
}

#[test]
fn a_job_that_is_rewritten_as_version_2_is_restored_the_same() {
    let jobs = unfinished_jobs(VERSION_1);
    assert_eq!(jobs.len(), 14);
    for (name, job) in jobs {
        let old = job.restore().unwrap();
        let rewritten = StoredJob {
            document: bson::serialize_to_document(&old.stored).unwrap(),
            layout: old.saved.layout.as_ref().map(encode).unwrap_or_default(),
        };
        let new = rewritten.restore().unwrap();
        assert!(old.is_outdated && !new.is_outdated, "{name}");
        assert_eq!(old.saved.job.released_fingerprint, old.stored.fingerprint, "{name}");
        assert_eq!(format!("{:?}", old.saved), format!("{:?}", new.saved), "{name}");
        // Specs print as their sizes alone.
        assert_eq!(new.saved.layout.as_ref().map(encode).unwrap_or_default(), rewritten.layout);
    }
}

#[test]
fn a_job_that_the_core_could_not_trust_is_refused() {
    let jobs = unfinished_jobs(VERSION_1);
    let job = &jobs["direct"];
    let with_layout = |layout: &[u8]| StoredJob { layout: layout.into(), ..job.clone() };
    let too_fast = doc! {"is_paused": false, "rates": {"input": i64::MAX, "output": 0}};
    let damaged = [
        (job.with(doc! {"version": 3}), "unknown version 3"),
        (job.with(doc! {"_id": "1"}), "not a job id"),
        (job.with(doc! {"settings": 7}), "malformed"),
        (job.with(doc! {"settings": []}), "mongo.input.uri"),
        (job.with(doc! {"uncombined": [1]}), "a stage that it does not have"),
        (job.with(doc! {"brakes": too_fast}), "a rate over"),
        (with_layout(&[]), "its layout"),
        (with_layout(&job.layout[..job.layout.len() / 2]), "its layout"),
        (with_layout(&jobs["files"].layout), "another kind of input"),
        (with_layout(&jobs["pipeline"].layout), "different numbers of inputs"),
    ];
    for (job, expected) in damaged {
        let failure = job.restore().err().expect(expected);
        assert!(failure.message.contains(expected), "{failure}");
    }
}

#[test]
fn the_receipt_of_an_unreadable_job_says_what_to_do_and_shows_no_login() {
    let jobs = unfinished_jobs(VERSION_1);
    let receipt_with = |name: &str, fields| {
        let job = jobs[name].with(fields);
        restore::receipt_of_unreadable(&job.document, &job.restore().err().unwrap())
    };

    let receipt = receipt_with("direct", doc! {"settings": "mongodb://user:secret@host/a.b"});
    assert_eq!(receipt.job_id, jobs["direct"].document.get_str("_id").unwrap());
    assert_eq!((receipt.state(), receipt.published()), (State::Failed, Published::None));
    assert!(receipt.error().ends_with("submit it again") && !receipt.error().contains("secret"));

    let receipt = receipt_with("publishing", doc! {"uncombined": [9]});
    assert_eq!((receipt.job_id.as_str(), receipt.published()), ("publishing", Published::Partial));
    assert!(receipt.error().ends_with("submit it again with --id publishing"));
}
