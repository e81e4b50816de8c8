//! What `explain` says about reading a collection.

use shardmill_common::{Result, json};
use shardmill_connectors::{ExplainRequest, InputNotes};

use crate::{
    input::MongoInput,
    planned::{CollectionSplit, PlannedCollection},
};

/// With fewer documents, what a mongos costs is lost among the job's other costs.
const WORTH_READING_DIRECTLY: u64 = 100_000;
/// The server's default. Reading the real value would take a login on each shard.
const USUAL_SNAPSHOT_SECONDS: u64 = 300;

pub fn notes(input: &MongoInput, request: ExplainRequest) -> Result<InputNotes> {
    let planned: PlannedCollection = request.plan.inputs[request.input].spec.decode()?;
    let uri = &input.uri;
    let mut notes = InputNotes::default();

    if planned.filter_scans {
        notes.cautions.push(format!(
            "no index serves the filter on {uri}, so every document will be examined"
        ));
    }
    if input.snapshot && request.read_seconds > USUAL_SNAPSHOT_SECONDS {
        notes.cautions.push(format!(
            "reading will take about {} s or more, and a snapshot lasts {USUAL_SNAPSHOT_SECONDS} \
             s unless minSnapshotHistoryWindowInSeconds has been raised",
            request.read_seconds
        ));
    }

    if request.job.is_pipeline() && !(input.query.is_empty() && input.fields.is_empty()) {
        let filter = json::brief_owned(&input.query);
        let fields = json::brief_owned(&input.fields);
        let pushed = format!("reads {uri} with the filter {filter} and the projection {fields}");
        notes.shortcuts.push(pushed);
    }

    if is_worth_reading_directly(input, &planned, request)? {
        notes.suggestions.push(
            "mongo.input.split.read_from_shards=true would take mongos out of the path, and stay \
             exact; with auth on, it needs a user on each shard"
                .into(),
        );
    }
    Ok(notes)
}

fn is_worth_reading_directly(
    input: &MongoInput,
    planned: &PlannedCollection,
    request: ExplainRequest,
) -> Result<bool> {
    let plan = request.plan;
    let is_only_input = plan.inputs.len() == 1;
    let is_large = plan.documents >= WORTH_READING_DIRECTLY;
    if input.direct || !is_only_input || !is_large || planned.placement.is_none() {
        return Ok(false);
    }
    // Either all splits follow chunks, or none does.
    match plan.splits.first() {
        Some(split) => Ok(!split.spec.decode::<CollectionSplit>()?.chunks.is_empty()),
        None => Ok(false),
    }
}
