//! The collection beside the target that takes the results until all of them are there.
//!
//! It is made to refuse whatever the target would, and to be ready to take the target's place.

use bson::{Binary, Document, doc};
use serde::{Deserialize, Serialize};
use shardmill_common::{Failure, job::Mode, settings::keys};

use super::{definition::TargetDefinition, indexes, replacement, target::Target};
use crate::{catalog, codes::NAMESPACE_NOT_FOUND, connection::Connection, error::DbResult};

const PREFIX: &str = "shardmill.staging.";
const VALIDATION_OPTIONS: [&str; 3] = ["validator", "validationLevel", "validationAction"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagingCollection {
    pub name: String,
    /// Every write names it, so a worker that wakes after the job can recreate nothing.
    pub uuid: Binary,
}

pub struct CreatedStaging {
    pub collection: StagingCollection,
    /// They say in what it could not be made like the target.
    pub warnings: Vec<String>,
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

/// Where the unique indexes that the target is yet to get are tried out on its documents.
pub fn key_copy_name(staging: &str) -> String {
    format!("{staging}.keys")
}

/// Where the state of an incremental job waits while it is built.
pub fn state_name(staging: &str) -> String {
    format!("{staging}.state")
}

pub fn is_staging(name: &str) -> bool {
    name.starts_with(PREFIX)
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
    try_wanted_indexes(target, definition, &trial_name(&name)).await?;
    // Updates are not the target's documents, so none of its rules applies to them.
    let model = definition.filter(|_| mode != Mode::Update);
    let collection = create_like(connection, &name, model, mode, collation).await?;
    let mut warnings = Vec::new();
    match (model, mode) {
        (Some(model), Mode::Replace) => warnings = replacement::begin(target, &name, model).await?,
        (Some(model), Mode::Merge | Mode::Insert | Mode::Reduce) => {
            add_unique_indexes(connection, &name, model, &target.output.indexes).await?;
        }
        _ => {}
    }
    Ok(CreatedStaging { collection, warnings })
}

/// Has the server judge the indexes that the job asks for, beside those that the target has.
async fn try_wanted_indexes(
    target: &Target,
    definition: Option<&TargetDefinition>,
    trial: &str,
) -> DbResult<()> {
    let Target { connection, output, .. } = target;
    if output.indexes.is_empty() {
        return Ok(());
    }
    create_like(connection, trial, definition, Mode::Set, None).await?;
    let existing = definition.map(|definition| definition.indexes.clone()).unwrap_or_default();
    let verdict = match indexes::build(connection, trial, &indexes::as_listed(existing)).await {
        Ok(()) => indexes::build(connection, trial, &output.indexes).await,
        failed => failed,
    };
    discard(connection, trial).await?;
    verdict.map_err(|error| error.during(keys::INDEXES.name))
}

/// Gives a collection the unique indexes that the target has, and those of `wanted` that it lacks.
pub async fn add_unique_indexes(
    connection: &Connection,
    name: &str,
    model: &TargetDefinition,
    wanted: &[Document],
) -> DbResult<()> {
    let mut unique = indexes::as_listed(model.unique_indexes());
    unique.extend(model.lacking(wanted).into_iter().filter(indexes::is_unique));
    indexes::build(connection, name, &indexes::without_expiry(unique)).await
}

/// Creates a collection with those of the options of `model` that matter to `mode`.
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
    // A cluster takes as long to drop a collection that is not there as one that is.
    if catalog::describe(connection, name).await?.is_some() {
        discard(connection, name).await?;
    }
    connection.write(create).await?;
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

pub async fn discard(connection: &Connection, name: &str) -> DbResult<()> {
    match connection.write(doc! {"drop": name}).await {
        Err(error) if !error.is(&[NAMESPACE_NOT_FOUND]) => Err(error),
        _ => Ok(()),
    }
}
