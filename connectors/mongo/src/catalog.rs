//! What a database says about one collection. All of it needs only the `read` role.

use bson::{Binary, Bson, Document, doc};
use shardmill_common::Failure;

use crate::{
    connection::{Connection, number},
    error::DbResult,
    reader::Reader,
};

/// MongoDB's own limit on views of views.
const MAX_VIEW_DEPTH: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub struct CollectionInfo {
    pub name: String,
    pub kind: CollectionKind,
    /// As given to `create`.
    pub options: Document,
    pub uuid: Option<Binary>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CollectionKind {
    Plain,
    View { on: String },
    TimeSeries { time_field: String },
}

impl CollectionInfo {
    /// The default collation, unless it is the simple one.
    pub fn collation(&self) -> Option<&Document> {
        self.options.get_document("collation").ok()
    }

    pub fn is_clustered(&self) -> bool {
        self.options.contains_key("clusteredIndex")
    }

    pub fn is_capped(&self) -> bool {
        self.options.get_bool("capped").unwrap_or(false)
    }
}

pub async fn describe(connection: &Connection, name: &str) -> DbResult<Option<CollectionInfo>> {
    let listed = connection.ask_all(doc! {"listCollections": 1, "filter": {"name": name}}).await?;
    let Some(entry) = listed.first() else { return Ok(None) };
    let options = entry.get_document("options")?.clone();
    let kind = match entry.get_str("type")? {
        "view" => CollectionKind::View { on: options.get_str("viewOn")?.into() },
        "timeseries" => CollectionKind::TimeSeries {
            time_field: options.get_document("timeseries")?.get_str("timeField")?.into(),
        },
        _ => CollectionKind::Plain,
    };
    let uuid = entry.get_document("info")?.get("uuid").and_then(as_binary);
    Ok(Some(CollectionInfo { name: name.into(), kind, options, uuid }))
}

pub fn as_binary(value: &Bson) -> Option<Binary> {
    if let Bson::Binary(binary) = value { Some(binary.clone()) } else { None }
}

/// Like [`describe`], for an input: a misspelt name must not pass for an empty collection.
pub async fn describe_input(connection: &Connection, name: &str) -> DbResult<CollectionInfo> {
    if let Some(collection) = describe(connection, name).await? {
        return Ok(collection);
    }
    let namespace = connection.namespace(name);
    let message = format!("the collection {namespace} does not exist on {}", connection.server);
    Err(Failure::settings(message).advise("check mongo.input.uri").into())
}

/// Where the documents of a collection, a view or a time series come from.
pub struct Storage {
    pub collection: CollectionInfo,
    /// A view on the way there also reads other collections.
    pub reads_others: bool,
}

pub async fn storage_of(connection: &Connection, collection: &CollectionInfo) -> DbResult<Storage> {
    let mut storage = Storage { collection: collection.clone(), reads_others: false };
    for _ in 0..MAX_VIEW_DEPTH {
        let current = &storage.collection;
        let under = match &current.kind {
            _ if current.uuid.is_some() => break,
            CollectionKind::Plain => break,
            CollectionKind::View { on } => on.clone(),
            CollectionKind::TimeSeries { .. } => format!("system.buckets.{}", current.name),
        };
        let joins = ["$graphLookup", "$lookup", "$unionWith"];
        storage.reads_others |= uses_operator(&current.options, &joins).is_some();
        storage.collection = describe_input(connection, &under).await?;
    }
    Ok(storage)
}

/// For a connection to a mongos. `name` may be that of the buckets of a time series.
pub async fn is_sharded(connection: &Connection, name: &str) -> DbResult<bool> {
    let name = name.trim_start_matches("system.buckets.");
    Ok(connection.ask(doc! {"collStats": name}).await?.get_bool("sharded").unwrap_or(false))
}

/// The first of `operators` that a filter or a pipeline uses, at any depth.
pub fn uses_operator<'a>(query: &Document, operators: &[&'a str]) -> Option<&'a str> {
    for (name, value) in query {
        if let Some(operator) = operators.iter().find(|operator| *operator == name) {
            return Some(operator);
        }
        let elements = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let mut nested = elements.iter().filter_map(Bson::as_document);
        if let Some(operator) = nested.find_map(|nested| uses_operator(nested, operators)) {
            return Some(operator);
        }
    }
    None
}

/// Index specifications, as `createIndexes` takes them.
pub async fn indexes(connection: &Connection, name: &str) -> DbResult<Vec<Document>> {
    connection.ask_all(doc! {"listIndexes": name}).await
}

/// How much of a collection one shard, or the only server, holds.
#[derive(Clone, Debug)]
pub struct ShardSize {
    pub shard: Option<String>,
    pub documents: u64,
    pub bytes: u64,
}

pub async fn sizes(reader: &Reader, name: &str) -> DbResult<Vec<ShardSize>> {
    let statistics = doc! {
        "aggregate": name,
        "pipeline": [
            {"$collStats": {"storageStats": {}}},
            {"$project": {
                "shard": 1,
                "count": "$storageStats.count",
                "size": "$storageStats.size",
            }},
        ],
        "cursor": {},
    };
    let size = |row: &Document| ShardSize {
        shard: row.get_str("shard").ok().map(Into::into),
        documents: number(row, "count"),
        bytes: number(row, "size"),
    };
    Ok(reader.all(statistics).await?.iter().map(size).collect())
}
