//! Makes staging fit to take the place of a target, in mode `replace`.

use bson::{Document, doc};
use shardmill_common::{Failure, MIB};

use super::{
    definition::{TargetDefinition, TargetSharding},
    indexes::{self, EXPIRY},
    target::Target,
};
use crate::{
    cluster::Sharding,
    codes::{COMMAND_FAILED, ErrorClass},
    connection::{Connection, number},
    error::{DbResult, retrying},
    plan,
};

/// Moving even an empty chunk takes a tenth of a second. Beyond this many, the balancer does
/// better.
const MAX_COPIED_RANGES: usize = 64;

/// Warnings about what a replacement cannot keep.
pub async fn losses(target: &Target, definition: &TargetDefinition) -> Vec<String> {
    let namespace = target.namespace();
    let mut losses = Vec::new();
    if let TargetSharding::Moved = definition.sharding {
        losses.push(format!(
            "{namespace} was placed by moveCollection, and its replacement will be on the \
             database's primary shard; move it again afterwards, or use mongo.output.mode=merge"
        ));
    }
    // A deployment that has no search refuses the stage.
    let list = doc! {
        "aggregate": target.collection(),
        "pipeline": [{"$listSearchIndexes": {}}],
        "cursor": {},
    };
    if target.connection.ask_all(list).await.is_ok_and(|found| !found.is_empty()) {
        losses.push(format!(
            "the search indexes of {namespace} are lost when it is replaced; create them again \
             afterwards, or use mongo.output.mode=merge"
        ));
    }
    losses
}

/// Gives empty staging what is best there before the results. Returns any warnings.
pub async fn begin(target: &Target, name: &str, model: &TargetDefinition) -> DbResult<Vec<String>> {
    let connection = &target.connection;
    // A unique index refuses a result early. The others are cheaper to build at the end.
    let mut early = model.unique_indexes();
    early.retain(|index| !index.contains_key(EXPIRY));
    indexes::build(connection, name, &indexes::as_listed(early)).await?;
    // Without these, `shardCollection` would make an index of its own, under another name.
    let mut of_shard_key = model.shard_key_indexes();
    if target.may_modify_collections {
        of_shard_key = indexes::without_expiry(of_shard_key);
        if model.collection.options.contains_key(EXPIRY) {
            connection.write(doc! {"collMod": name, EXPIRY: "off"}).await?;
        }
    }
    indexes::build(connection, name, &indexes::as_listed(of_shard_key)).await?;

    let TargetSharding::Sharded { sharding, entry, .. } = &model.sharding else {
        return Ok(Vec::new());
    };
    let admin = connection.on("admin");
    let namespace = connection.namespace(name);
    shard_like(&admin, &namespace, sharding).await?;
    let mut warnings = Vec::new();
    if let Err(error) = copy_balancing(&admin, &namespace, entry).await {
        let loss = "the target loses its own settings for the balancer, such as a chunk size";
        warnings.push(format!("{loss}; set them again afterwards: {}", error.failure));
    }
    // MongoDB spreads an empty hashed collection by itself.
    let is_hashed = sharding.key.values().next().is_some_and(plan::is_hashed);
    if !is_hashed && let Err(error) = copy_ranges(&admin, &namespace, sharding).await {
        let loss = "the target keeps its shard key, but the balancer must spread its chunks again";
        warnings.push(format!("{loss}: {}", error.failure));
    }
    Ok(warnings)
}

/// Gives staging the rest, once its results have been counted and may begin to expire.
pub async fn finish(target: &Target, name: &str, model: &TargetDefinition) -> DbResult<()> {
    let connection = &target.connection;
    if target.may_modify_collections {
        if let Some(seconds) = model.collection.options.get(EXPIRY) {
            connection.write(doc! {"collMod": name, EXPIRY: seconds}).await?;
        }
        for index in model.shard_key_indexes() {
            if let Some(seconds) = index.get(EXPIRY) {
                let change = doc! {"name": index.get("name"), EXPIRY: seconds};
                connection.write(doc! {"collMod": name, "index": change}).await?;
            }
        }
    }
    indexes::build(connection, name, &indexes::as_listed(model.indexes.clone())).await
}

async fn shard_like(admin: &Connection, namespace: &str, model: &Sharding) -> DbResult<()> {
    let shard = doc! {
        "shardCollection": namespace,
        "key": &model.key,
        "unique": model.unique,
        "collation": {"locale": "simple"},
    };
    let Err(mut error) = admin.write(shard).await else { return Ok(()) };
    if error.is_denial() {
        let advice = "replacing a sharded collection needs the action enableSharding";
        error.failure = error.failure.advise(advice);
    }
    Err(error)
}

/// `entry` is the target's, in `config.collections`.
async fn copy_balancing(admin: &Connection, namespace: &str, entry: &Document) -> DbResult<()> {
    let mut configure = doc! {"configureCollectionBalancing": namespace};
    if entry.contains_key("maxChunkSizeBytes") {
        configure.insert("chunkSize", (number(entry, "maxChunkSizeBytes") / MIB as u64) as i32);
    }
    if let Ok(false) = entry.get_bool("enableAutoMerge") {
        configure.insert("enableAutoMerger", false);
    }
    if configure.len() > 1 {
        admin.ask(configure).await?;
    }
    if let Ok(true) = entry.get_bool("noBalance") {
        // As the shell's `sh.disableBalancing` does it.
        let disable = doc! {"q": {"_id": namespace}, "u": {"$set": {"noBalance": true}}};
        admin.on("config").write(doc! {"update": "collections", "updates": [disable]}).await?;
    }
    Ok(())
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
        retrying(|| try_to_migrate(admin, &migrate)).await?;
    }
    Ok(())
}

/// A shard takes part in one migration at a time, and a busy one may abandon it.
async fn try_to_migrate(admin: &Connection, command: &Document) -> DbResult<()> {
    let Err(mut error) = admin.write(command.clone()).await else { return Ok(()) };
    if error.is(&[COMMAND_FAILED]) {
        error.class = ErrorClass::Transient;
    }
    Err(error)
}
