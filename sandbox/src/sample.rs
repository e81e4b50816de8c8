//! The sandbox's data, all of it made up from a fixed seed.

use bson::{Bson, DateTime, Document, doc};
use shardmill_common::Result;

use crate::{Servers, Sharded};

const LINES: i32 = 100_000;
const WORDS: &str = "the mill grinds grain to flour and a river turns its wheel while every stone on each shard \
                     sifts words by night so that no sack is lost or counted twice";
const DAY_MS: i64 = 24 * 3600 * 1000;
/// The days from 1990 to 2009, counted from 1970.
const DAYS: std::ops::Range<i64> = 7305..14_610;

/// Loads `demo.lines` (`{x: "some words"}`) and `demo.yields` (`{_id: day, bc10Year}`), each half on either shard.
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
    load_in_halves(servers, cluster, "demo.yields", date(DAYS.start.midpoint(DAYS.end)).into(), yields).await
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
    let (router, (database, collection)) = (&cluster.routers[0], namespace.split_once('.').unwrap_or_default());
    let mut documents = documents.peekable();
    while documents.peek().is_some() {
        let batch: Vec<_> = documents.by_ref().take(BATCH_DOCUMENTS).collect();
        servers.command(router, database, doc! {"insert": collection, "documents": batch, "ordered": false}).await?;
    }
    Ok(())
}
