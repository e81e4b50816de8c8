//! The same events in collections that differ only in their shard key and their chunks.

use bson::{Bson, Document, doc};
use shardmill_common::{Failure, Result};
use shardmill_sandbox::sample;

use crate::{
    data, results,
    testbed::{DATABASE, Testbed},
};

#[derive(Clone, Copy)]
pub enum KeyKind {
    Ranged,
    Hashed,
}

impl KeyKind {
    pub const ALL: [Self; 2] = [Self::Ranged, Self::Hashed];

    pub fn word(self) -> &'static str {
        match self {
            Self::Ranged => "ranged",
            Self::Hashed => "hashed",
        }
    }

    fn pattern(self) -> Document {
        match self {
            Self::Ranged => doc! {"_id": 1},
            Self::Hashed => doc! {"_id": "hashed"},
        }
    }
}

/// Equal chunks by `_id`, which the shards own in turn.
#[derive(Clone, Copy)]
pub struct ChunkLayout {
    pub key: KeyKind,
    pub chunks: i32,
}

impl ChunkLayout {
    pub fn collection(self) -> String {
        format!("{}_{}", self.key.word(), self.chunks)
    }

    /// Each chunk is first given to a zone that has one shard. Sharding the empty collection then
    /// makes every chunk in its place, and none has to move.
    pub async fn load(self, testbed: &Testbed<'_>, documents: i32) -> Result<()> {
        let namespace = format!("{DATABASE}.{}", self.collection());
        eprintln!("loading {documents} documents into {}", self.collection());
        let shards = &testbed.cluster.shards;
        for shard in shards {
            testbed
                .admin_command(doc! {"addShardToZone": &shard.name, "zone": &shard.name})
                .await?;
        }
        for (chunk, shard) in (0..self.chunks).zip(shards.iter().cycle()) {
            let assign = doc! {
                "updateZoneKeyRange": &namespace,
                "min": {"_id": self.lower_bound(chunk, documents)},
                "max": {"_id": self.lower_bound(chunk + 1, documents)},
                "zone": &shard.name,
            };
            testbed.admin_command(assign).await?;
        }
        let shard = doc! {"shardCollection": &namespace, "key": self.key.pattern()};
        testbed.admin_command(shard).await?;
        self.check_chunks(testbed).await?;
        sample::insert(&testbed.servers, &testbed.cluster, &namespace, data::events(documents))
            .await
    }

    fn lower_bound(self, chunk: i32, documents: i32) -> Bson {
        let share = f64::from(chunk) / f64::from(self.chunks);
        match self.key {
            _ if chunk == 0 => Bson::MinKey,
            _ if chunk == self.chunks => Bson::MaxKey,
            KeyKind::Ranged => Bson::Int32((share * f64::from(documents)) as i32),
            KeyKind::Hashed => Bson::Int64(((2.0 * share - 1.0) * i64::MAX as f64) as i64),
        }
    }

    /// How zones become chunks is the server's choice, and it has changed between releases.
    async fn check_chunks(self, testbed: &Testbed<'_>) -> Result<()> {
        let command = doc! {"collStats": self.collection()};
        let stats = testbed.servers.command(&testbed.cluster.routers[0], DATABASE, command).await?;
        let made = stats.get("nchunks").and_then(results::number).unwrap_or(0.0);
        if made == f64::from(self.chunks) {
            return Ok(());
        }
        Err(Failure::data(format!("MongoDB gave {} {made} chunks", self.collection())))
    }
}
