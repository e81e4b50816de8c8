//! Makes the staging collection refuse whatever the target would, and ready to take its place.

use bson::{Document, doc};
use shardmill_common::{Failure, job::Mode, plan::Staging};

use super::Author;
use super::definition::{Definition, Layout};
use crate::mongo::{
    catalog,
    cluster::Sharding,
    connection::Connection,
    error::{DbResult, NAMESPACE_NOT_FOUND, retrying},
};

/// Moving even an empty chunk takes a tenth of a second. Beyond this many, the balancer does better.
const MAX_COPIED_RANGES: usize = 64;
const VALIDATION_OPTIONS: [&str; 3] = ["validator", "validationLevel", "validationAction"];

pub const PREFIX: &str = "shardmill.staging.";

pub fn name(author: &Author) -> String {
    let number = if author.output == 0 { String::new() } else { format!(".{}", author.output) };
    format!("{PREFIX}{}{number}", author.holder())
}

/// Whose staging, or trial of it, a collection is.
pub fn holder(name: &str) -> &str {
    name.trim_start_matches(PREFIX).split('.').next().unwrap_or_default()
}

/// Where the updates of modes `set` and `update` are tried out.
pub fn trial_name(staging: &str) -> String {
    format!("{staging}.trial")
}

/// Creates staging afresh. The warning says if its chunks could not be laid out as the target's are.
pub async fn create(
    connection: &Connection,
    name: &str,
    target: Option<&Definition>,
    mode: Mode,
    collation: Option<&Document>,
) -> DbResult<(Staging, Option<String>)> {
    let staging =
        create_like(connection, name, target.filter(|_| mode != Mode::Update), mode, collation)
            .await?;
    let warning = match target.map(|target| &target.layout) {
        Some(Layout::Sharded { sharding, .. }) if mode == Mode::Replace => {
            shard_like(connection, name, sharding).await?
        }
        _ => None,
    };
    Ok((staging, warning))
}

/// Creates a collection with those of the target's options and indexes that matter to `mode`.
pub async fn create_like(
    connection: &Connection,
    name: &str,
    target: Option<&Definition>,
    mode: Mode,
    collation: Option<&Document>,
) -> DbResult<Staging> {
    // In mode `set`, staging holds changes rather than documents, so the target's rules do not apply to it.
    let is_kept = |option: &str| match mode {
        Mode::Replace => true,
        Mode::Set => option == "collation",
        _ => option == "collation" || VALIDATION_OPTIONS.contains(&option),
    };
    let mut create = doc! {"create": name};
    let options = target.iter().flat_map(|target| target.collection.options.clone());
    create.extend(options.filter(|(option, _)| is_kept(option)));
    create.extend(collation.map(|collation| ("collation".to_owned(), collation.into())));
    discard(connection, name).await?;
    connection.write(create).await?;
    if let Some(target) = target.filter(|_| mode != Mode::Set) {
        // The other indexes are cheaper to build once the documents are there.
        add_indexes(connection, name, target.unique_indexes()).await?;
    }
    let uuid = catalog::describe(connection, name).await?.and_then(|created| created.uuid);
    let uuid =
        uuid.ok_or_else(|| Failure::unavailable(format!("{name} vanished as it was created")))?;
    Ok(Staging { collection: name.into(), uuid })
}

pub async fn add_indexes(
    connection: &Connection,
    name: &str,
    indexes: impl Iterator<Item = &Document>,
) -> DbResult<()> {
    // An index that lists no collation has the simple one, but a new one would inherit the collection's.
    let explicit = |index: &Document| {
        let mut index = index.clone();
        index.entry("collation").or_insert_with(|| doc! {"locale": "simple"}.into());
        index
    };
    let indexes: Vec<_> = indexes.map(explicit).collect();
    if !indexes.is_empty() {
        connection.write(doc! {"createIndexes": name, "indexes": indexes}).await?;
    }
    Ok(())
}

async fn shard_like(
    connection: &Connection,
    name: &str,
    target: &Sharding,
) -> DbResult<Option<String>> {
    let (admin, namespace) = (connection.on("admin"), connection.namespace(name));
    let shard = doc! {"shardCollection": &namespace, "key": &target.key, "unique": target.unique, "collation": {"locale": "simple"}};
    admin.write(shard).await.map_err(|mut error| {
        if error.is_denial() {
            error.failure = error
                .failure
                .advise("replacing a sharded collection needs the action enableSharding");
        }
        error
    })?;
    if target.key.values().next().is_some_and(|kind| kind.as_str() == Some("hashed")) {
        // MongoDB spreads an empty hashed collection by itself.
        return Ok(None);
    }
    let mut ranges: Vec<_> = target.chunks.iter().collect();
    ranges.dedup_by_key(|chunk| &chunk.shard);
    let copy_layout = async {
        if ranges.len() > MAX_COPIED_RANGES {
            return Err(
                Failure::refused(format!("it has more than {MAX_COPIED_RANGES} ranges")).into()
            );
        }
        for chunk in ranges.iter().skip(1) {
            // It takes no write concern.
            admin.ask(doc! {"split": &namespace, "middle": &chunk.bounds.min}).await?;
        }
        let ends = ranges
            .iter()
            .skip(1)
            .map(|next| &next.bounds.min)
            .chain(target.chunks.last().map(|last| &last.bounds.max));
        for (chunk, end) in ranges.iter().zip(ends) {
            // A shard takes part in one migration at a time, and the balancer may be using it.
            let migrate = doc! {"moveChunk": &namespace, "bounds": [&chunk.bounds.min, end], "to": &chunk.shard};
            retrying(|| admin.write(migrate.clone())).await?;
        }
        DbResult::Ok(())
    };
    Ok(copy_layout.await.err().map(|error| {
        format!(
            "the target keeps its shard key, but the balancer must spread its chunks again: {}",
            error.failure
        )
    }))
}

pub async fn discard(connection: &Connection, name: &str) -> DbResult<()> {
    match connection.write(doc! {"drop": name}).await {
        Err(error) if !error.is(&[NAMESPACE_NOT_FOUND]) => Err(error),
        _ => Ok(()),
    }
}
