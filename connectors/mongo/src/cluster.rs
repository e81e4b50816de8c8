//! What the `config` database says about a sharded cluster.

use std::collections::BTreeMap;

use bson::{Binary, Bson, Document, doc};
use shardmill_common::{Failure, key};

use crate::{
    catalog::as_binary,
    clients::{Clients, Login},
    connection::Connection,
    error::DbResult,
    input::MongoInput,
    planned::{Bounds, Chunk, ChunkPlacement, ConfigLogin, ShardVersion},
    reader::Reader,
    route::MongoRoute,
};

/// Containers that come and go leave their entries in `config.mongos`.
const MAX_KNOWN_ROUTERS: i32 = 1000;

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
    pub placement: Option<ChunkPlacement>,
    /// For each shard that owns a chunk, as of the same moment as `chunks`.
    pub versions: BTreeMap<String, ShardVersion>,
}

impl Cluster {
    /// `None` if the login may not read `config`.
    pub async fn open(mongos: &Connection) -> DbResult<Option<Self>> {
        // A snapshot, so that a split or merge under a long cursor cannot tear the chunks' list.
        let config =
            Reader { concern: doc! {"level": "snapshot"}, ..Reader::primary(&mongos.on("config")) };
        let shards = match config.all(doc! {"find": "shards", "sort": {"_id": 1}}).await {
            Err(error) if error.is_denial() => return Ok(None),
            listed => listed?.iter().map(parse_shard).collect::<DbResult<_>>()?,
        };
        Ok(Some(Self { config, shards }))
    }

    /// Opens it with `mongo.auth.uri`'s login or, if that is absent or refused, with the input's.
    pub async fn find_login(
        clients: &Clients,
        input: &MongoInput,
    ) -> DbResult<Option<(Self, ConfigLogin)>> {
        for login in input.auth.iter().map(|_| ConfigLogin::AuthUri).chain([ConfigLogin::Input]) {
            if let Some(cluster) = Self::open_as(clients, input, login, &MongoRoute::Uri).await? {
                return Ok(Some((cluster, login)));
            }
        }
        Ok(None)
    }

    pub async fn open_as(
        clients: &Clients,
        input: &MongoInput,
        login: ConfigLogin,
        route: &MongoRoute,
    ) -> DbResult<Option<Self>> {
        let login = match (login, &input.auth) {
            (ConfigLogin::AuthUri, Some(auth)) => Login::Of(auth),
            _ => Login::Own,
        };
        Self::open(&clients.connect(&input.uri, login, route).await?).await
    }

    /// The routers that have been seen lately, as `host:port`.
    pub async fn known_routers(&self) -> DbResult<Vec<String>> {
        let find = doc! {"find": "mongos", "sort": {"ping": -1}, "limit": MAX_KNOWN_ROUTERS};
        let recent = self.config.all(find).await?;
        Ok(recent.iter().filter_map(|router| router.get_str("_id").ok().map(Into::into)).collect())
    }

    async fn first(&self, mut find: Document) -> DbResult<Option<Document>> {
        find.insert("limit", 1);
        Ok(self.config.all(find).await?.pop())
    }

    /// What `config.collections` has on it.
    pub async fn entry(&self, namespace: &str) -> DbResult<Option<Document>> {
        self.first(doc! {"find": "collections", "filter": {"_id": namespace}}).await
    }

    /// `None` if the collection is unsharded, which one that `moveCollection` placed still is.
    pub async fn sharding(
        &self,
        namespace: &str,
        uuid: Option<&Binary>,
    ) -> DbResult<Option<Sharding>> {
        let Some(entry) = self.entry(namespace).await? else { return Ok(None) };
        if entry.get_bool("unsplittable").unwrap_or(false) {
            return Ok(None);
        }
        let registered = entry.get("uuid").and_then(as_binary);
        if uuid.is_none() || registered.as_ref() != uuid {
            let message = format!("{namespace} is being replaced; run the job again");
            return Err(Failure::unavailable(message).into());
        }

        let find = doc! {"find": "chunks", "filter": {"uuid": registered}, "sort": {"min": 1}};
        let rows = self.config.all(find).await?;
        let chunks = rows.iter().map(parse_chunk).collect::<DbResult<Vec<_>>>()?;
        if !covers_every_key(&chunks) {
            let message = format!("config.chunks does not cover every key of {namespace}");
            return Err(Failure::refused(message).into());
        }
        Ok(Some(Sharding {
            key: entry.get_document("key")?.clone(),
            unique: entry.get_bool("unique").unwrap_or(false),
            chunks,
            placement: parse_placement(&entry, &rows)?,
            versions: parse_versions(&entry, &rows)?,
        }))
    }

    /// Whether `chunks`, all of one shard, have been there ever since `placement` was read.
    ///
    /// Splits and merges change a chunk's version and history, so neither of those would serve.
    pub async fn chunks_stayed(
        &self,
        namespace: &str,
        placement: &ChunkPlacement,
        chunks: &[&Chunk],
    ) -> DbResult<bool> {
        let Some(Chunk { shard, .. }) = chunks.first() else { return Ok(true) };
        let entry = self.entry(namespace).await?.unwrap_or_default();
        if entry.get_timestamp("timestamp").ok() != Some(placement.generation) {
            return Ok(false);
        }
        let mut overlaps = Vec::new();
        for Chunk { bounds, .. } in chunks {
            overlaps.push(doc! {"min": {"$lt": &bounds.max}, "max": {"$gt": &bounds.min}});
        }
        let moved = vec![
            doc! {"shard": {"$ne": shard}},
            doc! {"onCurrentShardSince": {"$gt": placement.newest_arrival}},
        ];
        let filter = doc! {"uuid": entry.get("uuid"), "$and": [{"$or": overlaps}, {"$or": moved}]};
        Ok(self.first(doc! {"find": "chunks", "filter": filter}).await?.is_none())
    }

    /// Whether no chunk has reached or left a shard since it had `version`.
    ///
    /// The request is as small for any number of chunks. Its price is that a split or a merge on
    /// that shard may be taken for a move.
    pub async fn shard_stayed(&self, namespace: &str, version: &ShardVersion) -> DbResult<bool> {
        self.is_still_newest(namespace, version, doc! {"shard": &version.shard}).await
    }

    /// Whether no chunk at all has moved since `newest` was the highest of the shards' versions.
    pub async fn all_stayed(&self, namespace: &str, newest: &ShardVersion) -> DbResult<bool> {
        self.is_still_newest(namespace, newest, doc! {}).await
    }

    async fn is_still_newest(
        &self,
        namespace: &str,
        version: &ShardVersion,
        mut among: Document,
    ) -> DbResult<bool> {
        let entry = self.entry(namespace).await?.unwrap_or_default();
        if entry.get_timestamp("timestamp").ok() != Some(version.generation) {
            return Ok(false);
        }
        among.insert("uuid", entry.get("uuid"));
        let find = doc! {"find": "chunks", "filter": among, "sort": {"lastmod": -1}};
        let Some(newest) = self.first(find).await? else { return Ok(false) };
        Ok(newest.get_timestamp("lastmod")?.time == version.newest_chunk.time)
    }

    pub async fn has_zones(&self, namespace: &str) -> DbResult<bool> {
        Ok(self.first(doc! {"find": "tags", "filter": {"ns": namespace}}).await?.is_some())
    }
}

/// `host` is `set/host:port,host:port`.
fn parse_shard(row: &Document) -> DbResult<Shard> {
    let host = row.get_str("host")?;
    let (replica_set, members) = match host.split_once('/') {
        Some((set, members)) => (Some(set.into()), members),
        None => (None, host),
    };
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

fn parse_placement(entry: &Document, chunks: &[Document]) -> DbResult<Option<ChunkPlacement>> {
    let generation = entry.get_timestamp("timestamp")?;
    let mut newest = None;
    for chunk in chunks {
        let Ok(arrival) = chunk.get_timestamp("onCurrentShardSince") else { return Ok(None) };
        newest = newest.max(Some(arrival));
    }
    Ok(newest.map(|newest_arrival| ChunkPlacement { generation, newest_arrival }))
}

fn parse_versions(
    entry: &Document,
    chunks: &[Document],
) -> DbResult<BTreeMap<String, ShardVersion>> {
    let epoch = entry.get_object_id("lastmodEpoch")?;
    let generation = entry.get_timestamp("timestamp")?;
    let mut versions = BTreeMap::new();
    for chunk in chunks {
        let shard = chunk.get_str("shard")?.to_owned();
        let newest_chunk = chunk.get_timestamp("lastmod")?;
        let first_seen = ShardVersion { shard: shard.clone(), epoch, generation, newest_chunk };
        let version = versions.entry(shard).or_insert(first_seen);
        version.newest_chunk = version.newest_chunk.max(newest_chunk);
    }
    Ok(versions)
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
