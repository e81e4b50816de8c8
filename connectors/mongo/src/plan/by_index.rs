//! Cuts an input into ranges of one index.

use bson::{Document, doc};
use shardmill_common::{Failure, Result, settings::keys};

use super::{
    clip::clip,
    cuts::{CutIndex, Cuts, SizedSplit},
    facts::InputFacts,
    index::{Index, Point, has_text},
    ranges::{self},
    sample::{self, KeySample},
};
use crate::planned::{Bounds, Chunk, CollectionSplit, SplitPart};

pub enum IndexCutting {
    Done(Box<Cuts>),
    /// Why cutting along this index would change what the job reads.
    Unfit(&'static str),
}

/// The stretch of the index to read.
struct KeyWindow {
    bounds: Bounds,
    /// Whether the very last key belongs to it, which no range can hold.
    reaches_last_key: bool,
}

/// `chunks` are given if the index is that of the shard key.
pub async fn cut(
    facts: &InputFacts<'_>,
    index: Index,
    chunks: Option<&[Chunk]>,
    split_bytes: Option<u64>,
) -> Result<IndexCutting> {
    let input = facts.input;
    let window = window(facts, &index)?;
    let is_one_per_shard = chunks.is_some() && !input.read_chunks;
    // Only the server can compare text under a collation.
    let is_comparable = index.collation.is_none() || !bounds_have_text(&window.bounds);
    let split_bytes = match split_bytes {
        Some(bytes) if is_comparable && !is_one_per_shard => bytes,
        _ => u64::MAX,
    };
    let index_collation = index.collation.clone().unwrap_or(doc! {"locale": "simple"});
    let along = CutIndex {
        points: sample_keys(facts, &index, &index_collation, split_bytes).await?,
        follows_chunks: chunks.is_some(),
        is_guarded: chunks.is_some() && facts.only_shard().is_none(),
        index,
    };
    let index = &along.index;

    let mut splits = Vec::new();
    if let Some(chunks) = chunks {
        for chunk in chunks {
            if let Some(bounds) = index.intersect(&chunk.bounds, &window.bounds) {
                splits.extend(cut_stretch(facts, &along, &bounds, Some(chunk), split_bytes));
            }
        }
    } else if !is_comparable || index.compare(&window.bounds.min, &window.bounds.max).is_lt() {
        splits = cut_stretch(facts, &along, &window.bounds, None, split_bytes);
    }
    if let Some(last) = splits.last_mut()
        && window.reaches_last_key
        && !index.has_hashed_field()
    {
        last.spec.parts.push(SplitPart::Matching(index.last()));
    }

    // Bounds with text must be read under the index's collation, which then applies to the filter.
    let needs_collation =
        splits.iter().any(has_text_bounds) && index.collation.as_ref() != facts.filter_collation();
    let projection_compares = input.fields.values().any(|field| field.as_document().is_some());
    if needs_collation && (!input.query.is_empty() || projection_compares) {
        return Ok(IndexCutting::Unfit("its collation differs from the one that the filter needs"));
    }

    let what = if chunks.is_some() { "the chunks of the shard key" } else { "the index" };
    let mut cuts = Cuts::of_all(facts, format!("along {what} {}", index.key));
    cuts.splits = if is_one_per_shard { one_per_shard(splits) } else { splits };
    cuts.collation = needs_collation.then_some(index_collation);
    cuts.documents = cuts.bytes() / cuts.document_bytes.max(1);
    cuts.along = Some(along);
    Ok(IndexCutting::Done(Box::new(cuts)))
}

async fn sample_keys(
    facts: &InputFacts<'_>,
    index: &Index,
    collation: &Document,
    split_bytes: u64,
) -> Result<Vec<Point>> {
    if index.starts_hashed() || facts.documents() == 0 {
        return Ok(Vec::new());
    }
    let allowance = sample::allowance(facts.documents(), facts.sizes.len());
    let size = sample::size_for(facts.bytes() / split_bytes, allowance);
    let sample = KeySample { key: &index.key, filter: None, collation: Some(collation), size };
    Ok(sample.take(facts, facts.documents(), facts.bytes()).await?)
}

fn cut_stretch(
    facts: &InputFacts,
    along: &CutIndex,
    bounds: &Bounds,
    chunk: Option<&Chunk>,
    split_bytes: u64,
) -> Vec<SizedSplit> {
    let pieces = if along.index.starts_hashed() {
        ranges::cut_hashes(&along.index, bounds, facts.bytes(), split_bytes)
    } else {
        ranges::cut_at_points(&along.index, bounds, along.points_within(bounds), split_bytes)
    };
    let mut splits = Vec::new();
    for piece in pieces {
        let parts = vec![along.range(&piece.bounds)];
        let chunks = chunk.into_iter().cloned().collect();
        splits.push(SizedSplit { spec: CollectionSplit { parts, chunks }, bytes: piece.bytes });
    }
    splits
}

fn bounds_have_text(bounds: &Bounds) -> bool {
    has_text(&bounds.min) || has_text(&bounds.max)
}

fn has_text_bounds(split: &SizedSplit) -> bool {
    split.spec.parts.iter().any(|part| match part {
        SplitPart::Range { bounds, .. } => bounds_have_text(bounds),
        SplitPart::Matching(_) => false,
    })
}

fn window(facts: &InputFacts, index: &Index) -> Result<KeyWindow> {
    let input = facts.input;
    let mut bounds = if input.is_confined() {
        index.whole()
    } else {
        clip(index, &input.query, facts.filter_collation().is_some())
    };
    if !input.split_min.is_empty() {
        bounds.min = index.bound(keys::SPLIT_MIN.name, &input.split_min)?;
    }
    if !input.split_max.is_empty() {
        bounds.max = index.bound(keys::SPLIT_MAX.name, &input.split_max)?;
    }
    let is_empty = index.collation.is_none() && index.compare(&bounds.min, &bounds.max).is_ge();
    if input.is_confined() && is_empty {
        return Err(Failure::settings(
            "mongo.input.split.split_key_min must come before split_key_max",
        ));
    }
    let reaches_last_key = input.split_max.is_empty() && bounds.max == index.last();
    Ok(KeyWindow { bounds, reaches_last_key })
}

fn one_per_shard(mut splits: Vec<SizedSplit>) -> Vec<SizedSplit> {
    splits.sort_by(|a, b| a.shard().cmp(&b.shard()));
    let mut merged: Vec<SizedSplit> = Vec::new();
    for split in splits {
        match merged.last_mut() {
            Some(earlier) if earlier.shard() == split.shard() => {
                earlier.bytes += split.bytes;
                earlier.spec.parts.extend(split.spec.parts);
                earlier.spec.chunks.extend(split.spec.chunks);
            }
            _ => merged.push(split),
        }
    }
    merged
}
