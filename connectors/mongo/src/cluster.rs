//! What the `config` database says about a sharded cluster.

use bson::{Binary, Bson, Document, doc};
use shardmill_common::{
    Failure,
    job::MongoInput,
    key,
    plan::{Bounds, Chunk, Placement, Route},
};

use super::{
    catalog::as_binary,
    clients::{Clients, Login},
    connection::Connection,
    error::DbResult,
    reader::Reader,
};

pub struct Cluster {
    config: Reader,
    pub shards: Vec<Shard>,
}

#[derive(Clone, Debug)]
pub struct Shard {
    pub name: String,
    pub replica_set: Option<String>,
    pub members: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Sharding {
    pub key: Document,
    pub unique: bool,
    /// In key order, covering every key.
    pub chunks: Vec<Chunk>,
    /// Absent before MongoDB 7.0, which does not record when a chunk arrived.
    pub placement: Option<Placement>,
}

impl Cluster {
    /// `None` if the login may not read `config`.
    pub async fn open(mongos: &Connection) -> DbResult<Option<Self>> {
        // A snapshot, so that a split or merge under a long cursor cannot tear the list of chunks.
        let config =
            Reader { concern: doc! {"level": "snapshot"}, ..Reader::primary(&mongos.on("config")) };
        let shards = match config.all(doc! {"find": "shards", "sort": {"_id": 1}}).await {
            Err(error) if error.is_denial() => return Ok(None),
            listed => listed?.iter().map(parse_shard).collect::<DbResult<_>>()?,
        };
        Ok(Some(Self { config, shards }))
    }

    /// Opens it with `mongo.auth.uri`'s login or, if that is absent or refused, with the input's.
    pub async fn open_for(
        clients: &Clients,
        input: &MongoInput,
        route: &Route,
    ) -> DbResult<Option<Self>> {
        for login in input.auth.iter().map(Login::Of).chain([Login::Own]) {
            if let Some(cluster) =
                Self::open(&clients.connect(&input.uri, login, route).await?).await?
            {
                return Ok(Some(cluster));
            }
        }
        Ok(None)
    }

    /// The routers that have been seen lately, as `host:port`.
    pub async fn known_routers(&self) -> DbResult<Vec<String>> {
        let recent =
            self.config.all(doc! {"find": "mongos", "sort": {"ping": -1}, "limit": 1000}).await?;
        Ok(recent.iter().filter_map(|router| router.get_str("_id").ok().map(Into::into)).collect())
    }

    async fn entry(&self, namespace: &str) -> DbResult<Option<Document>> {
        Ok(self.config.all(doc! {"find": "collections", "filter": {"_id": namespace}}).await?.pop())
    }

    /// `None` if the collection is unsharded, which one that `moveCollection` placed still is.
    pub async fn sharding(
        &self,
        namespace: &str,
        uuid: Option<&Binary>,
    ) -> DbResult<Option<Sharding>> {
        let entry = self
            .entry(namespace)
            .await?
            .filter(|entry| !entry.get_bool("unsplittable").unwrap_or(false));
        let Some(entry) = entry else { return Ok(None) };
        let registered =
            entry.get("uuid").and_then(as_binary).filter(|registered| Some(registered) == uuid);
        let Some(uuid) = registered else {
            return Err(Failure::unavailable(format!(
                "{namespace} is being replaced; run the job again"
            ))
            .into());
        };
        let rows = self
            .config
            .all(doc! {"find": "chunks", "filter": {"uuid": uuid}, "sort": {"min": 1}})
            .await?;
        let chunks = rows.iter().map(parse_chunk).collect::<DbResult<Vec<_>>>()?;
        if !covers_every_key(&chunks) {
            return Err(Failure::refused(format!(
                "config.chunks does not cover every key of {namespace}"
            ))
            .into());
        }
        let arrivals: Option<Vec<_>> =
            rows.iter().map(|row| row.get_timestamp("onCurrentShardSince").ok()).collect();
        let newest_arrival = arrivals.and_then(|arrivals| arrivals.into_iter().max());
        let generation = entry.get_timestamp("timestamp")?;
        Ok(Some(Sharding {
            key: entry.get_document("key")?.clone(),
            unique: entry.get_bool("unique").unwrap_or(false),
            chunks,
            placement: newest_arrival
                .map(|newest_arrival| Placement { generation, newest_arrival }),
        }))
    }

    /// Whether `chunks` have been on `shard` ever since `placement` was read.
    ///
    /// Splits and merges change a chunk's version and history, so neither of those would serve.
    pub async fn stayed(
        &self,
        namespace: &str,
        placement: &Placement,
        shard: &str,
        chunks: &[&Bounds],
    ) -> DbResult<bool> {
        let entry = self.entry(namespace).await?.unwrap_or_default();
        if entry.get_timestamp("timestamp").ok() != Some(placement.generation) {
            return Ok(false);
        }
        let overlapping =
            |bounds: &&Bounds| doc! {"min": {"$lt": &bounds.max}, "max": {"$gt": &bounds.min}};
        let filter = doc! {"uuid": entry.get("uuid"), "$and": [
            {"$or": chunks.iter().map(overlapping).collect::<Vec<_>>()},
            {"$or": [{"shard": {"$ne": shard}}, {"onCurrentShardSince": {"$gt": placement.newest_arrival}}]},
        ]};
        Ok(self.config.all(doc! {"find": "chunks", "filter": filter, "limit": 1}).await?.is_empty())
    }

    pub async fn has_zones(&self, namespace: &str) -> DbResult<bool> {
        Ok(!self
            .config
            .all(doc! {"find": "tags", "filter": {"ns": namespace}, "limit": 1})
            .await?
            .is_empty())
    }
}

/// `host` is `set/host:port,host:port`.
fn parse_shard(row: &Document) -> DbResult<Shard> {
    let host = row.get_str("host")?;
    let (replica_set, members) =
        host.split_once('/').map_or((None, host), |(set, members)| (Some(set.into()), members));
    Ok(Shard {
        name: row.get_str("_id")?.into(),
        replica_set,
        members: members.split(',').map(Into::into).collect(),
    })
}

fn parse_chunk(row: &Document) -> DbResult<Chunk> {
    let bounds =
        Bounds { min: row.get_document("min")?.clone(), max: row.get_document("max")?.clone() };
    Ok(Chunk { bounds, shard: row.get_str("shard")?.into() })
}

fn covers_every_key(chunks: &[Chunk]) -> bool {
    let (Some(first), Some(last)) = (chunks.first(), chunks.last()) else { return false };
    let meet = |pair: &[Chunk]| {
        key::encoded_tuple(&pair[0].bounds.max) == key::encoded_tuple(&pair[1].bounds.min)
    };
    first.bounds.min.values().all(|value| *value == Bson::MinKey)
        && last.bounds.max.values().all(|value| *value == Bson::MaxKey)
        && chunks.windows(2).all(meet)
}
