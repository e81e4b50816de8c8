//! What `explain` says about reading a collection.

use shardmill_common::{MIB, Result, json, plan::Location, settings::keys};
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

    if let Some(scans) = describe_scans(input, request) {
        notes.shortcuts.push(scans);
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

fn describe_scans(input: &MongoInput, request: ExplainRequest) -> Option<String> {
    let locations = request.plan.locations.iter();
    let own: Vec<&Location> = locations.filter(|it| it.input == request.input).collect();
    let scanned: Vec<_> = own.iter().filter(|location| !location.scans.is_empty()).collect();
    let count = match scanned.iter().map(|location| location.scans.len()).sum() {
        0_usize => return None,
        1 => "1 collection scan".to_owned(),
        several => format!("{several} collection scans"),
    };
    let mut subject = input.uri.namespace();
    if scanned.len() < own.len() {
        let shards: Vec<_> = scanned.iter().filter_map(|it| it.name.as_deref()).collect();
        subject += &format!(" on {}", shards.join(", "));
    }
    let max_mib = (input.max_scan_bytes? as f64 / MIB as f64 * 100.0).round() / 100.0;
    Some(format!(
        "reads {subject} in stored order, by {count} of at most {max_mib} MiB ({}), if the job \
         reduces and that leaves no worker idle",
        keys::SCAN_SIZE.name
    ))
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
