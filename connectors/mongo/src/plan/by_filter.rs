//! Cuts an input into filters: a time series by time, and a narrow query along its own index.

use bson::{Document, doc};
use shardmill_common::Result;

use super::{
    cuts::{Cuts, SizedSplit},
    facts::InputFacts,
    filter::{self, QueryPlan},
    sample::{self, KeySample},
};
use crate::{catalog::uses_operator, connection::number};

/// A filter's own index is used when it matches less than this share of what ranges would scan.
/// Above it, the scan costs little more, and is local.
const NARROW_FILTER: f64 = 0.2;
/// Below this many documents, a second reader gains less than it costs to start.
const WORTH_A_READER: u64 = 1000;

// A time series knows only its compressed size, so its first measurements stand in for a small one.
const MEASURED_DOCUMENTS: i32 = 10_000;
const COUNTED_DOCUMENTS: i32 = 1_000_000;
const LEAST_COMPRESSION: u64 = 4;

pub async fn by_time(facts: &InputFacts<'_>, time_field: &str, split_bytes: u64) -> Result<Cuts> {
    let mean_size = doc! {"$avg": {"$bsonSize": "$$ROOT"}};
    let document_bytes = summarize_first(facts, MEASURED_DOCUMENTS, mean_size).await?.max(1);
    let counted = summarize_first(facts, COUNTED_DOCUMENTS, doc! {"$sum": 1}).await?;
    let bytes = (counted * document_bytes).max(facts.bytes() * LEAST_COMPRESSION);
    let documents = bytes / document_bytes;
    let count = bytes.div_ceil(split_bytes);

    let mut points = Vec::new();
    if count > 1 {
        let size = sample::size_for(count, sample::allowance(documents, facts.sizes.len()));
        let sample = KeySample { key: &doc! {time_field: 1}, filter: None, collation: None, size };
        points = sample.take(facts, documents, bytes).await?;
    }
    let (_, times) = filter::cuts(&points, count as usize).unwrap_or_default();
    Ok(Cuts {
        splits: SizedSplit::matching_each(filter::partition(time_field, &times, true), bytes),
        method: format!("by time, on {time_field}"),
        documents,
        document_bytes,
        ..Cuts::default()
    })
}

/// What an accumulator of `$group` makes of the first `limit` documents.
async fn summarize_first(facts: &InputFacts<'_>, limit: i32, accumulator: Document) -> Result<u64> {
    let command = doc! {
        "aggregate": &facts.collection.name,
        "pipeline": [{"$limit": limit}, {"$group": {"_id": null, "value": accumulator}}],
        "cursor": {},
    };
    Ok(facts.reader.all(command).await?.first().map_or(0, |row| number(row, "value")))
}

/// Cuts along the filter's own index, if that examines far fewer documents than `ranges` would.
pub async fn if_narrow(
    facts: &InputFacts<'_>,
    query_plan: &QueryPlan,
    ranges: &Cuts,
    split_bytes: Option<u64>,
) -> Result<Option<Cuts>> {
    let input = facts.input;
    let Some(split_bytes) = split_bytes else { return Ok(None) };
    let is_left_to_us = !input.is_confined() && input.split_key.is_none();
    let can_be_sampled = uses_operator(&input.query, &["$where"]).is_none();
    let is_indexed = !query_plan.scans_collection && !input.query.is_empty();
    if !is_left_to_us || !can_be_sampled || !is_indexed || ranges.bytes() == 0 {
        return Ok(None);
    }

    let sample = KeySample {
        key: &query_plan.cuttable_key().unwrap_or_default(),
        filter: Some(&input.query),
        collation: facts.chosen_collation(),
        size: sample::allowance(facts.documents(), facts.sizes.len()),
    };
    let points = sample.take(facts, facts.documents(), facts.bytes()).await?;
    let matching_bytes: f64 = points.iter().map(|point| point.bytes).sum();
    if matching_bytes >= NARROW_FILTER * ranges.bytes() as f64 {
        return Ok(None);
    }

    let bytes = matching_bytes as u64;
    let mut cuts =
        Cuts::of_all(facts, "through the filter's own index, since it matches few documents");
    cuts.documents = bytes / cuts.document_bytes.max(1);
    let readers = (cuts.documents / WORTH_A_READER).min(facts.sizes.len().max(2) as u64);
    let count = bytes.div_ceil(split_bytes).max(readers);
    let (field, values) = filter::cuts(&points, count as usize).unwrap_or_default();
    if count > 1 && values.is_empty() {
        let warning = "the input is read as one split: the filter's index cannot be cut";
        cuts.warnings.push(warning.into());
    }
    cuts.splits = SizedSplit::matching_each(filter::partition(&field, &values, false), bytes);
    Ok(Some(cuts))
}
