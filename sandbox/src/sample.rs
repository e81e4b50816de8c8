//! The sandbox's data, all of it made up from a fixed seed.

use bson::{Binary, Bson, DateTime, Document, doc, oid::ObjectId, spec::BinarySubtype};
use fastrand::Rng;
use shardmill_common::Result;

use crate::mongo::{Servers, Sharded};

const LINES: i32 = 100_000;
const WORDS: &str = "the mill grinds grain to flour and a river turns its wheel while every stone \
                     on each shard sifts words by night so that no sack is lost or counted twice";
const DAY_MS: i64 = 24 * 3600 * 1000;
/// The days from 1990 to 2009, counted from 1970.
const DAYS: std::ops::Range<i64> = 7305..14_610;
const DEVICES: u8 = 100;
const CRIES: [&str; 5] =
    ["Away", "Peace", "Good morrow", "The wheel turns on and on", "I grind for thee all night"];
const GRIDFS_CHUNK_BYTES: usize = 10 * 1024;
const INSERT_DOCUMENTS: usize = 10_000;

/// Loads `demo.lines` and `demo.yields`, each half on either shard, and the [`small_collections`].
pub async fn load(servers: &Servers<'_>, cluster: &Sharded) -> Result<()> {
    let mut random = Rng::with_seed(1);
    let middle_line = (LINES / 2).into();
    load_in_halves(servers, cluster, "demo.lines", middle_line, lines(&mut random)).await?;
    let middle_day = date(DAYS.start.midpoint(DAYS.end)).into();
    load_in_halves(servers, cluster, "demo.yields", middle_day, yields(&mut random)).await?;
    for (name, documents) in small_collections() {
        insert(servers, cluster, &format!("demo.{name}"), documents.into_iter()).await?;
    }
    Ok(())
}

/// What the Enron, sensors and Shakespeare examples read, by collection.
pub fn small_collections() -> [(&'static str, Vec<Document>); 5] {
    let random = &mut Rng::with_seed(2);
    let devices = devices(random);
    let logs = logs(random);
    let Bucket { files, chunks } = plays(random);
    [
        ("messages", messages(random)),
        ("devices", devices),
        ("logs", logs),
        ("fs.files", files),
        ("fs.chunks", chunks),
    ]
}

/// `{x: "some words"}`, in which the earlier of [`WORDS`] are the more common.
pub(crate) fn lines(random: &mut Rng) -> impl Iterator<Item = Document> {
    let words: Vec<_> = WORDS.split_whitespace().collect();
    let mut word = move || words[random.usize(..words.len()).min(random.usize(..words.len()))];
    (0..LINES).map(move |number| {
        let line: Vec<_> = (0..12).map(|_| word()).collect();
        doc! {"_id": number, "x": line.join(" ")}
    })
}

/// `{_id: day, bc10Year}`, falling from about 8.5 to about 3.5.
fn yields(random: &mut Rng) -> impl Iterator<Item = Document> {
    DAYS.map(|day| {
        let trend = 8.5 - 5.0 * (day - DAYS.start) as f64 / (DAYS.end - DAYS.start) as f64;
        let rate = trend + random.f64() - 0.5;
        doc! {"_id": date(day), "bc10Year": (100.0 * rate).round() / 100.0}
    })
}

fn date(day: i64) -> DateTime {
    DateTime::from_millis(day * DAY_MS)
}

fn messages(random: &mut Rng) -> Vec<Document> {
    let mut messages = Vec::new();
    for _ in 0..2000 {
        let mut headers = doc! {"From": email_address(random)};
        let recipients: Vec<_> = (0..random.usize(..4)).map(|_| email_address(random)).collect();
        if !recipients.is_empty() {
            headers.insert("To", recipients.join(pick(random, &[", ", ",\r\n\t", ", , "])));
        }
        messages.push(doc! {"headers": headers});
    }
    messages
}

fn email_address(random: &mut Rng) -> String {
    format!("{}@example.com", pick(random, &["audit", "legal", "press", "sales"]))
}

fn devices(random: &mut Rng) -> Vec<Document> {
    let device = |number| {
        let owner = pick(random, &["north", "south", "west"]);
        let kind = pick(random, &["temp", "humidity", "sound"]);
        let name = format!("sensor {number}");
        doc! {"_id": device_id(number), "name": name, "type": kind, "owner": owner}
    };
    (0..DEVICES).map(device).collect()
}

/// One reading a minute, from any of the devices.
fn logs(random: &mut Rng) -> Vec<Document> {
    let reading = |minute: i64| {
        doc! {
            "d_id": device_id(random.u8(..DEVICES)),
            "v": random.f64(),
            "timestamp": DateTime::from_millis(minute * 60_000),
        }
    };
    (0..10_000).map(reading).collect()
}

fn device_id(number: u8) -> ObjectId {
    ObjectId::from_bytes([number; 12])
}

/// The two collections of GridFS.
#[derive(Default)]
struct Bucket {
    files: Vec<Document>,
    chunks: Vec<Document>,
}

/// Three files of made-up dialogue.
fn plays(random: &mut Rng) -> Bucket {
    let mut bucket = Bucket::default();
    for (id, name) in (0..).zip(["comedy.txt", "history.txt", "tragedy.txt"]) {
        let mut text = String::new();
        for _ in 0..2000 {
            text += pick(random, &CRIES);
            text += pick(random, &["!", "?", "."]);
            text += pick(random, &[" ", "\n"]);
        }
        bucket.files.push(doc! {
            "_id": id,
            "filename": name,
            "length": text.len() as i64,
            "chunkSize": GRIDFS_CHUNK_BYTES as i32,
        });
        for (n, bytes) in (0..).zip(text.as_bytes().chunks(GRIDFS_CHUNK_BYTES)) {
            let data = Binary { subtype: BinarySubtype::Generic, bytes: bytes.into() };
            bucket.chunks.push(doc! {"files_id": id, "n": n, "data": data});
        }
    }
    bucket
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Shards a new collection by `_id`, and fills it. The second shard gets those from `middle` on.
pub async fn load_in_halves(
    servers: &Servers<'_>,
    cluster: &Sharded,
    namespace: &str,
    middle: Bson,
    documents: impl Iterator<Item = Document>,
) -> Result<()> {
    let (database, _) = namespace.split_once('.').unwrap_or_default();
    for command in [
        doc! {"enableSharding": database, "primaryShard": "shard0"},
        doc! {"shardCollection": namespace, "key": {"_id": 1}},
        doc! {"split": namespace, "middle": {"_id": &middle}},
    ] {
        servers.command(&cluster.routers[0], "admin", command).await?;
    }
    let migrate = doc! {"moveChunk": namespace, "find": {"_id": &middle}, "to": "shard1"};
    servers.migrate(cluster, migrate).await?;
    insert(servers, cluster, namespace, documents).await
}

/// Inserts through the first mongos, in any order.
pub async fn insert(
    servers: &Servers<'_>,
    cluster: &Sharded,
    namespace: &str,
    documents: impl Iterator<Item = Document>,
) -> Result<()> {
    let (database, collection) = namespace.split_once('.').unwrap_or_default();
    let mut documents = documents.peekable();
    while documents.peek().is_some() {
        let batch: Vec<_> = documents.by_ref().take(INSERT_DOCUMENTS).collect();
        let command = doc! {"insert": collection, "documents": batch, "ordered": false};
        servers.command(&cluster.routers[0], database, command).await?;
    }
    Ok(())
}
