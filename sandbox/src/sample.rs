//! The sandbox's data, all of it made up from a fixed seed.

use bson::{Binary, Bson, DateTime, Document, doc, oid::ObjectId, spec::BinarySubtype};
use shardmill_common::Result;

use crate::{Servers, Sharded};

const LINES: i32 = 100_000;
const WORDS: &str = "the mill grinds grain to flour and a river turns its wheel while every stone on each shard \
                     sifts words by night so that no sack is lost or counted twice";
const DAY_MS: i64 = 24 * 3600 * 1000;
/// The days from 1990 to 2009, counted from 1970.
const DAYS: std::ops::Range<i64> = 7305..14_610;

/// Loads `demo.lines` (`{x: "some words"}`) and `demo.yields` (`{_id: day, bc10Year}`), each half on either shard,
/// and the [`small_collections`].
pub async fn load(servers: &Servers<'_>, cluster: &Sharded) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<_> = WORDS.split_whitespace().collect();
    let mut word = || words[random.usize(..words.len()).min(random.usize(..words.len()))];
    let mut sentence = || [(); 12].map(|()| word()).join(" ");
    let lines = (0..LINES).map(|number| doc! {"_id": number, "x": sentence()});
    load_in_halves(servers, cluster, "demo.lines", (LINES / 2).into(), lines).await?;

    let date = |day: i64| DateTime::from_millis(day * DAY_MS);
    let trend = |day: i64| 8.5 - 5.0 * (day - DAYS.start) as f64 / (DAYS.end - DAYS.start) as f64;
    let yields = DAYS
        .map(|day| doc! {"_id": date(day), "bc10Year": (100.0 * (trend(day) + random.f64() - 0.5)).round() / 100.0});
    load_in_halves(
        servers,
        cluster,
        "demo.yields",
        date(DAYS.start.midpoint(DAYS.end)).into(),
        yields,
    )
    .await?;

    for (name, documents) in small_collections() {
        insert(servers, cluster, &format!("demo.{name}"), documents.into_iter()).await?;
    }
    Ok(())
}

/// What the Enron, sensors and Shakespeare examples read, by collection.
pub fn small_collections() -> [(&'static str, Vec<Document>); 5] {
    let random = &mut fastrand::Rng::with_seed(2);
    let ([devices, logs], [files, chunks]) = (sensors(random), plays(random));
    [
        ("messages", messages(random)),
        ("devices", devices),
        ("logs", logs),
        ("fs.files", files),
        ("fs.chunks", chunks),
    ]
}

fn pick<'a>(random: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn messages(random: &mut fastrand::Rng) -> Vec<Document> {
    let desk = |random: &mut fastrand::Rng| {
        format!("{}@example.com", pick(random, &["audit", "legal", "press", "sales"]))
    };
    let message = |_| {
        let mut headers = doc! {"From": desk(random)};
        let recipients: Vec<_> = (0..random.usize(..4)).map(|_| desk(random)).collect();
        if !recipients.is_empty() {
            headers.insert("To", recipients.join(pick(random, &[", ", ",\r\n\t", ", , "])));
        }
        doc! {"headers": headers}
    };
    (0..2000).map(message).collect()
}

fn sensors(random: &mut fastrand::Rng) -> [Vec<Document>; 2] {
    let id = |number: u8| ObjectId::from_bytes([number; 12]);
    let device = |number| {
        let (owner, kind) = (
            pick(random, &["north", "south", "west"]),
            pick(random, &["temp", "humidity", "sound"]),
        );
        doc! {"_id": id(number), "name": format!("sensor {number}"), "type": kind, "owner": owner}
    };
    let devices = (0..100).map(device).collect();
    let log = |minute: i64| doc! {"d_id": id(random.u8(..100)), "v": random.f64(), "timestamp": DateTime::from_millis(minute * 60_000)};
    [devices, (0..10_000).map(log).collect()]
}

/// A GridFS bucket of made-up dialogue.
fn plays(random: &mut fastrand::Rng) -> [Vec<Document>; 2] {
    const CHUNK_BYTES: usize = 10 * 1024;
    let (mut files, mut chunks) = (Vec::new(), Vec::new());
    for (name, id) in ["comedy.txt", "history.txt", "tragedy.txt"].into_iter().zip(0..) {
        let sentence = |_| {
            let cry = pick(
                random,
                &[
                    "Away",
                    "Peace",
                    "Good morrow",
                    "The wheel turns on and on",
                    "I grind for thee all night",
                ],
            );
            [cry, pick(random, &["!", "?", "."]), pick(random, &[" ", "\n"])].concat()
        };
        let text: String = (0..2000).map(sentence).collect();
        files.push(doc! {"_id": id, "filename": name, "length": text.len() as i64, "chunkSize": CHUNK_BYTES as i32});
        chunks.extend(text.as_bytes().chunks(CHUNK_BYTES).zip(0..).map(|(bytes, n)| {
            doc! {"files_id": id, "n": n, "data": Binary { subtype: BinarySubtype::Generic, bytes: bytes.into() }}
        }));
    }
    [files, chunks]
}

/// Shards a new collection by `_id`, with the documents from `middle` on going to the second shard.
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
        doc! {"moveChunk": namespace, "find": {"_id": &middle}, "to": "shard1"},
    ] {
        servers.command(&cluster.routers[0], "admin", command).await?;
    }
    insert(servers, cluster, namespace, documents).await
}

pub async fn insert(
    servers: &Servers<'_>,
    cluster: &Sharded,
    namespace: &str,
    documents: impl Iterator<Item = Document>,
) -> Result<()> {
    const BATCH_DOCUMENTS: usize = 10_000;
    let (router, (database, collection)) =
        (&cluster.routers[0], namespace.split_once('.').unwrap_or_default());
    let mut documents = documents.peekable();
    while documents.peek().is_some() {
        let batch: Vec<_> = documents.by_ref().take(BATCH_DOCUMENTS).collect();
        servers
            .command(
                router,
                database,
                doc! {"insert": collection, "documents": batch, "ordered": false},
            )
            .await?;
    }
    Ok(())
}
