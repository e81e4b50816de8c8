//! The collection beside the target that takes the results until all of them are there.
//!
//! It is made to refuse whatever the target would, and to be ready to take the target's place.

use bson::{Binary, Document, doc};
use serde::{Deserialize, Serialize};
use shardmill_common::{Failure, job::Mode};

use super::{
    definition::{TargetDefinition, TargetSharding},
    target::Target,
};
use crate::{
    catalog,
    cluster::Sharding,
    connection::Connection,
    error::{DbResult, NAMESPACE_NOT_FOUND, retrying},
};

const PREFIX: &str = "shardmill.staging.";
/// Moving even an empty chunk takes a tenth of a second. Beyond this many, the balancer does
/// better.
const MAX_COPIED_RANGES: usize = 64;
const VALIDATION_OPTIONS: [&str; 3] = ["validator", "validationLevel", "validationAction"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagingCollection {
    pub name: String,
    /// Every write names it, so a worker that wakes after the job can recreate nothing.
    pub uuid: Binary,
}

pub struct CreatedStaging {
    pub collection: StagingCollection,
    /// Says if its chunks could not be laid out as the target's are.
    pub warning: Option<String>,
}

/// Other releases read the holder from this name, so its form is as fixed as the journal's.
pub fn name(target: &Target) -> String {
    match target.run.output {
        0 => format!("{PREFIX}{}", target.holder()),
        output => format!("{PREFIX}{}.{output}", target.holder()),
    }
}

/// Where the changes of modes `set` and `update` are tried out.
pub fn trial_name(staging: &str) -> String {
    format!("{staging}.trial")
}

/// Whose staging, or trial of it, a collection is.
pub fn holder(name: &str) -> &str {
    name.trim_start_matches(PREFIX).split('.').next().unwrap_or_default()
}

/// The names of the staging and trial collections of all jobs.
pub async fn list(connection: &Connection) -> DbResult<Vec<String>> {
    let filter = doc! {"name": {"$gt": PREFIX, "$lt": format!("{PREFIX}~")}};
    let list = doc! {"listCollections": 1, "filter": filter, "nameOnly": true};
    let listed = connection.ask_all(list).await?;
    Ok(listed.iter().filter_map(|entry| entry.get_str("name").ok()).map(Into::into).collect())
}

/// Creates the run's staging afresh. `collation` is for a target that does not exist yet.
pub async fn create(
    target: &Target,
    definition: Option<&TargetDefinition>,
    collation: Option<&Document>,
) -> DbResult<CreatedStaging> {
    let connection = &target.connection;
    let mode = target.output.mode;
    let name = name(target);
    // Updates are not the target's documents, so none of its rules applies to them.
    let model = definition.filter(|_| mode != Mode::Update);
    let collection = create_like(connection, &name, model, mode, collation).await?;
    let warning = match model.map(|model| &model.sharding) {
        Some(TargetSharding::Sharded { sharding, .. }) if mode == Mode::Replace => {
            shard_like(connection, &name, sharding).await?
        }
        _ => None,
    };
    Ok(CreatedStaging { collection, warning })
}

/// Creates a collection with those of the options and indexes of `model` that matter to `mode`.
pub async fn create_like(
    connection: &Connection,
    name: &str,
    model: Option<&TargetDefinition>,
    mode: Mode,
    collation: Option<&Document>,
) -> DbResult<StagingCollection> {
    let mut create = doc! {"create": name};
    for (option, value) in model.iter().flat_map(|model| &model.collection.options) {
        if matters_to(mode, option) {
            create.insert(option, value);
        }
    }
    if let Some(collation) = collation {
        create.insert("collation", collation);
    }
    discard(connection, name).await?;
    connection.write(create).await?;
    if let Some(model) = model
        && mode != Mode::Set
    {
        // The other indexes are cheaper to build once the documents are there.
        add_indexes(connection, name, &model.unique_indexes()).await?;
    }
    match catalog::describe(connection, name).await?.and_then(|created| created.uuid) {
        Some(uuid) => Ok(StagingCollection { name: name.into(), uuid }),
        None => Err(Failure::unavailable(format!("{name} vanished as it was created")).into()),
    }
}

fn matters_to(mode: Mode, option: &str) -> bool {
    match mode {
        Mode::Replace => true,
        // Staging then holds changes rather than documents, so the validator does not apply.
        Mode::Set => option == "collation",
        _ => option == "collation" || VALIDATION_OPTIONS.contains(&option),
    }
}

/// `indexes` are as `listIndexes` gives them.
pub async fn add_indexes(
    connection: &Connection,
    name: &str,
    indexes: &[Document],
) -> DbResult<()> {
    if indexes.is_empty() {
        return Ok(());
    }
    let mut indexes = indexes.to_vec();
    for index in &mut indexes {
        // One that lists no collation has the simple one, but a new one would inherit another.
        index.entry("collation").or_insert_with(|| doc! {"locale": "simple"}.into());
    }
    connection.write(doc! {"createIndexes": name, "indexes": indexes}).await?;
    Ok(())
}

pub async fn discard(connection: &Connection, name: &str) -> DbResult<()> {
    match connection.write(doc! {"drop": name}).await {
        Err(error) if !error.is(&[NAMESPACE_NOT_FOUND]) => Err(error),
        _ => Ok(()),
    }
}

/// Returns a warning if the collection has the key of `model`, but not its ranges.
async fn shard_like(
    connection: &Connection,
    name: &str,
    model: &Sharding,
) -> DbResult<Option<String>> {
    let admin = connection.on("admin");
    let namespace = connection.namespace(name);
    let shard = doc! {
        "shardCollection": &namespace,
        "key": &model.key,
        "unique": model.unique,
        "collation": {"locale": "simple"},
    };
    if let Err(mut error) = admin.write(shard).await {
        if error.is_denial() {
            let advice = "replacing a sharded collection needs the action enableSharding";
            error.failure = error.failure.advise(advice);
        }
        return Err(error);
    }
    if model.key.values().next().is_some_and(|kind| kind.as_str() == Some("hashed")) {
        // MongoDB spreads an empty hashed collection by itself.
        return Ok(None);
    }
    let Err(error) = copy_ranges(&admin, &namespace, model).await else { return Ok(None) };
    Ok(Some(format!(
        "the target keeps its shard key, but the balancer must spread its chunks again: {}",
        error.failure
    )))
}

/// Gives each shard the ranges that it has in `model`, with neighbouring chunks as one.
async fn copy_ranges(admin: &Connection, namespace: &str, model: &Sharding) -> DbResult<()> {
    let ranges: Vec<_> = model.chunks.chunk_by(|one, next| one.shard == next.shard).collect();
    if ranges.len() > MAX_COPIED_RANGES {
        let problem = format!("it has more than {MAX_COPIED_RANGES} ranges");
        return Err(Failure::refused(problem).into());
    }
    for chunks in ranges.iter().skip(1) {
        // It takes no write concern.
        admin.ask(doc! {"split": namespace, "middle": &chunks[0].bounds.min}).await?;
    }
    for chunks in ranges {
        let first = &chunks[0];
        let last = &chunks[chunks.len() - 1];
        let migrate = doc! {
            "moveChunk": namespace,
            "bounds": [&first.bounds.min, &last.bounds.max],
            "to": &first.shard,
        };
        // A shard takes part in one migration at a time, and the balancer may be using it.
        retrying(|| admin.write(migrate.clone())).await?;
    }
    Ok(())
}
