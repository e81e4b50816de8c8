//! Refuses a target that a job could not write, before the job does any work.

use bson::Document;
use shardmill_common::{Failure, Result, job::Mode, key::Collation};

use super::{definition::TargetDefinition, indexes, settings::MongoOutput};
use crate::{
    catalog::CollectionKind,
    codes::{ILLEGAL_OPERATION, NOT_ON_A_VIEW},
    planned::PlannedCollection,
};

const RESERVED_DATABASES: [&str; 3] = ["admin", "config", "local"];
const RESERVED_PREFIXES: [&str; 2] = ["system.", "shardmill."];

/// `definition` is `None` if the target does not exist. `key_collation` is the job's.
pub fn check(
    output: &MongoOutput,
    definition: Option<&TargetDefinition>,
    inputs: &[PlannedCollection],
    key_collation: Option<&Document>,
) -> Result<()> {
    let uri = &output.uri;
    let is_reserved = RESERVED_DATABASES.contains(&uri.database.as_str())
        || RESERVED_PREFIXES.iter().any(|prefix| uri.collection.starts_with(prefix));
    let obstacle = match definition {
        _ if is_reserved => Some("that name belongs to MongoDB or to Shardmill"),
        None if output.mode == Mode::Set => Some("it does not exist, and mode set inserts nothing"),
        None => None,
        Some(definition) => obstacle_of_kind(definition)
            .or_else(|| obstacle_to_mode(output, definition, inputs, key_collation)),
    };
    let obstacle = obstacle
        .map(String::from)
        .or_else(|| obstacle_of_shard_key(output, definition?.shard_key()?));
    let obstacle = definition
        .and_then(|it| obstacle_to_map_reduce(output, it))
        .or(obstacle.map(Failure::settings));
    match obstacle {
        Some(obstacle) => Err(obstacle.during(format_args!("cannot write to {}", uri.namespace()))),
        None => Ok(()),
    }
}

/// What the server's `mapReduce` would refuse, if the job is strict.
fn obstacle_to_map_reduce(output: &MongoOutput, definition: &TargetDefinition) -> Option<Failure> {
    if !output.is_strict {
        return None;
    }
    if matches!(definition.collection.kind, CollectionKind::View { .. }) {
        return Some(Failure::settings("it is a view").with_code(NOT_ON_A_VIEW));
    }
    let replaces_sharded = output.mode == Mode::Replace && definition.shard_key().is_some();
    let problem = "mapReduce does not replace a sharded collection";
    replaces_sharded.then(|| Failure::settings(problem).with_code(ILLEGAL_OPERATION))
}

fn obstacle_of_kind(definition: &TargetDefinition) -> Option<&'static str> {
    match definition.collection.kind {
        CollectionKind::View { .. } => Some("it is a view; write to a collection"),
        CollectionKind::TimeSeries { .. } => {
            Some("a time series cannot be written all at once; write to an ordinary collection")
        }
        CollectionKind::Plain if definition.collection.is_capped() => {
            Some("a capped collection would drop results; write to an ordinary collection")
        }
        CollectionKind::Plain => None,
    }
}

fn obstacle_of_shard_key(output: &MongoOutput, key: &Document) -> Option<String> {
    let is_in_result = |field: &&String| matches!(field.split('.').next(), Some("_id" | "value"));
    if output.is_key_and_value
        && !matches!(output.mode, Mode::Set | Mode::Update)
        && let Some(field) = key.keys().find(|field| !is_in_result(field))
    {
        return Some(format!(
            "its shard key field {field} is missing from results of the form {{_id, value}}; give \
             it in the value, with shardmill.output.shape=fields"
        ));
    }
    let mut unique = output.indexes.iter().filter(|index| indexes::is_unique(index));
    let unfit = unique.find(|index| !indexes::starts_with(index, key))?;
    let name = unfit.get_str("name").unwrap_or_default();
    Some(format!("the unique index {name} does not start with its shard key, {key}"))
}

fn obstacle_to_mode(
    output: &MongoOutput,
    definition: &TargetDefinition,
    inputs: &[PlannedCollection],
    key_collation: Option<&Document>,
) -> Option<&'static str> {
    let is_an_input = inputs.iter().any(|input| input.uuid == definition.collection.uuid);
    if is_an_input && !output.is_mode_named {
        return Some(
            "it is also the input, so say what should happen to it in mongo.output.mode; `set` \
             changes fields in place",
        );
    }
    let meaning = |collation: Option<&Document>| Collation::parse(collation?).ok()?;
    let of_keys = meaning(key_collation);
    let of_target = meaning(definition.collection.collation());
    match output.mode {
        Mode::Reduce if of_keys.is_some() && of_keys != of_target => Some(
            "mode reduce needs it to have the collation that the job's keys have; see \
             mongo.input.collation",
        ),
        Mode::Replace => definition.obstacle_to_replacing(),
        _ => None,
    }
}
