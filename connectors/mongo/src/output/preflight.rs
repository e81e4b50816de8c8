//! Refuses a target that a job could not write, before the job does any work.

use bson::Document;
use shardmill_common::{
    Failure, Result,
    job::{Mode, cannot_be_incremental},
    key::Collation,
    plan::{Plan, Routes},
    uri::is_reserved,
};
use shardmill_connectors::JobRun;

use super::{
    definition::TargetDefinition, indexes, settings::MongoOutput, statements::root, target::Target,
};
use crate::{
    catalog::CollectionKind,
    clients::Clients,
    codes::{ILLEGAL_OPERATION, NOT_ON_A_VIEW},
    planned::PlannedCollection,
    route::write_routes,
};

/// A target that the job could write, as far as can be known.
pub struct CheckedTarget {
    pub target: Target,
    /// `None` if it does not exist.
    pub definition: Option<TargetDefinition>,
    pub routes: Routes,
    pub is_an_input: bool,
}

impl CheckedTarget {
    pub async fn open(
        clients: &Clients,
        output: &MongoOutput,
        run: &JobRun,
        plan: &Plan,
    ) -> Result<Self> {
        let inputs = PlannedCollection::all_in(plan);
        // Planning has found the routers, if an input is certainly in the target's cluster.
        let in_same_cluster = inputs.iter().find(|input| input.hosts == output.uri.hosts());
        let routers = in_same_cluster.map_or(&[][..], |input| &input.routers);
        let target = Target::connect(clients, output, run, routers).await?;
        let definition = target.read_definition().await?;
        let is_it = |input: &PlannedCollection| {
            definition.as_ref().is_some_and(|it| input.uuid == it.collection.uuid)
        };
        let is_an_input = inputs.iter().any(is_it);
        check(output, definition.as_ref(), is_an_input, plan.context.collation.as_ref())?;
        Ok(Self { target, definition, routes: write_routes(routers)?, is_an_input })
    }
}

/// `key_collation` is the job's.
fn check(
    output: &MongoOutput,
    definition: Option<&TargetDefinition>,
    is_an_input: bool,
    key_collation: Option<&Document>,
) -> Result<()> {
    let uri = &output.uri;
    if output.is_incremental && is_an_input {
        return Err(cannot_be_incremental("its target is also its input"));
    }
    let obstacle = match definition {
        _ if is_reserved(&uri.database, &uri.collection) => {
            Some("that name belongs to MongoDB or to Shardmill")
        }
        None if output.mode == Mode::Set => Some("it does not exist, and mode set inserts nothing"),
        None => None,
        Some(definition) => obstacle_of_kind(definition)
            .or_else(|| obstacle_to_mode(output, definition, is_an_input, key_collation)),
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
    let is_in_result = |field: &&String| matches!(root(field), "_id" | "value");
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
    is_an_input: bool,
    key_collation: Option<&Document>,
) -> Option<&'static str> {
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
