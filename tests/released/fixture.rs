//! Moves a stored state to the tests' own servers.
//!
//! A fixture's jobs all count the same 2000 words, read in different ways, into a collection named
//! after the job. The data is made again here. Then what no two clusters share, such as addresses
//! and UUIDs, is replaced in the fixture's settings and plans.

use std::{
    fs::File,
    time::{Duration, SystemTime},
};

use bson::{Binary, spec::BinarySubtype};
use shardmill_common::json;

use crate::support::*;

pub const DOCUMENTS: i32 = 2000;
const VOCABULARY: [&str; 4] = ["mill", "and", "stone", "wheel"];
/// When the fixtures' file was last changed, since 1970.
const MODIFIED: Duration = Duration::from_secs(1_767_225_600);

/// The collections of a state store, and the addresses of the servers that its jobs used.
pub struct StoreFixture {
    /// It shows each layout and each spec as the document that its bytes hold.
    pub json: &'static str,
    pub routers: [&'static str; 2],
    pub shards: [&'static str; 2],
    pub replica_set: &'static str,
}

/// The fixtures' inputs, and a database for a state store.
pub struct FixtureSite {
    pub sharded: Db,
    /// It has the same name as `sharded`.
    replica_set: Db,
    files: Files,
    pub state: Db,
}

impl FixtureSite {
    pub fn new() -> Self {
        let sharded = Db::sharded();
        let mut replica_set = Db::replica_set();
        replica_set.handle = replica_set.client.database(sharded.handle.name());
        let site = Self { sharded, replica_set, files: Files::new(), state: Db::standalone() };
        site.make_collections();
        site.make_files();
        site
    }

    fn make_collections(&self) {
        let spaced_by =
            |step: i32| (0..DOCUMENTS).map(move |n| doc! {"_id": n * step, "x": word(n)});
        // `large` had every `_id` in its range, which made it worth scanning.
        for (name, step) in [("small", 1), ("large", 105)] {
            let middle = doc! {"_id": step * DOCUMENTS / 2};
            self.sharded.collection(name).shard(doc! {"_id": 1}, &[middle]).insert(spaced_by(step));
        }
        self.replica_set.collection("small").insert(spaced_by(1));
        self.sharded.collection("words").insert(VOCABULARY.map(|word| doc! {"_id": word}));
    }

    fn make_files(&self) {
        let words: Vec<_> = (0..DOCUMENTS).map(word).collect();
        let lines: Vec<_> = words.iter().map(|word| format!("{{\"x\":\"{word}\"}}\n")).collect();
        let file = File::open(self.files.write("words.json", lines.concat())).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + MODIFIED).unwrap();

        let text = words.join("\n");
        let length = text.len() as i32;
        let file = doc! {"_id": 1, "filename": "words.txt", "length": length, "chunkSize": length};
        let chunk = doc! {"files_id": 1, "n": 0, "data": binary(text.into_bytes())};
        self.sharded.collection("fs.files").insert([file]);
        self.sharded.collection("fs.chunks").insert([chunk]);
    }

    pub fn install(&self, fixture: &StoreFixture) {
        let store = json::parse_relaxed(&self.rename_places(fixture)).unwrap();
        for (collection, mut rows) in store {
            self.adapt(&mut rows, &mut None);
            let rows = rows.as_array().unwrap().iter();
            self.state.collection(&collection).insert(rows.flat_map(Bson::as_document).cloned());
        }
    }

    /// A coordinator on the store, with no workers yet.
    pub fn start_coordinator(&self) -> Deployed {
        Deployed::with(&["--state", &self.state.uri(), "--file-root", &self.files.path("")])
    }

    pub fn add_workers(&self, deployed: &mut Deployed) {
        for host in CLUSTER.hosts() {
            deployed.add_worker(host, &["--file-root", &self.files.path("")]);
        }
    }

    #[track_caller]
    pub fn assert_counted_by(&self, job: &str) {
        let expected = VOCABULARY.map(|word| (word, DOCUMENTS / 4));
        assert_totals(&self.sharded.collection(job).rows(), &expected);
    }

    fn rename_places(&self, fixture: &StoreFixture) -> String {
        let database = format!("{}.", self.sharded.handle.name());
        let folder = self.files.path("");
        let replacements = [
            (fixture.routers[0], CLUSTER.routers[0].as_str()),
            (fixture.routers[1], &CLUSTER.routers[1]),
            (fixture.shards[0], &CLUSTER.shards[0].members[0]),
            (fixture.shards[1], &CLUSTER.shards[1].members[0]),
            (fixture.replica_set, self.replica_set.server.trim_start_matches("mongodb://")),
            ("/tmp/fixture/", &folder),
            ("fixture.", &database),
        ];
        // In two passes, since a new address may happen to be another of the old ones.
        let mut text = fixture.json.to_owned();
        for (number, (old, _)) in replacements.iter().enumerate() {
            text = text.replace(old, &format!("<{number}>"));
        }
        for (number, (_, new)) in replacements.iter().enumerate() {
            text = text.replace(&format!("<{number}>"), new);
        }
        text
    }

    /// Makes plans fit this site's collections, and turns what is shown as documents into bytes.
    /// `input` is the collection that was planned last.
    fn adapt<'a>(&'a self, value: &mut Bson, input: &mut Option<Collection<'a>>) {
        match value {
            Bson::Array(items) => {
                for item in items {
                    self.adapt(item, input);
                }
            }
            Bson::Document(document) => {
                if let Ok(name) = document.get_str("stored_in") {
                    let is_sharded = document.get_bool("behind_mongos").unwrap();
                    let db = if is_sharded { &self.sharded } else { &self.replica_set };
                    replan(document, input.insert(db.collection(name)));
                }
                for (name, field) in document.iter_mut() {
                    self.adapt(field, input);
                    if let ("bytes" | "spec", Bson::Document(shown)) = (name.as_str(), &field) {
                        *field = binary(shown.to_vec().unwrap()).into();
                    }
                }
            }
            _ => {}
        }
    }
}

fn word(number: i32) -> &'static str {
    VOCABULARY[number as usize % VOCABULARY.len()]
}

fn binary(bytes: Vec<u8>) -> Binary {
    Binary { subtype: BinarySubtype::Generic, bytes }
}

/// Replaces what planning took from the collection and from its cluster's clock.
fn replan(planned: &mut Document, collection: &Collection) {
    let list = doc! {"listCollections": 1, "filter": {"name": collection.handle.name()}};
    let listed = collection.db.run(list);
    planned.insert("uuid", &listed["cursor"]["firstBatch"].as_array().unwrap()[0]["info"]["uuid"]);
    planned.insert("cluster_time", &listed["$clusterTime"]);
    if let Ok(placement) = planned.get_document_mut("placement") {
        placement.insert("generation", &collection.sharding()["timestamp"]);
        placement.insert("newest_arrival", &listed["$clusterTime"]["clusterTime"]);
    }
}
