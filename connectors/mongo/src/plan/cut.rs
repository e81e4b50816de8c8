//! Chooses how to cut an input, and says so where it cannot be cut as the user would expect.

use bson::{Bson, Document, doc};
use shardmill_common::{
    Failure, Result,
    plan::{Bounds, Chunk, MAX_SPLITS, Part, Split},
    settings::keys,
};

use super::{
    Subject,
    clip::clip,
    filter::{self, QueryPlan},
    index::{Index, has_text, is_same_key},
    ranges::{self, Piece},
    sample::{self, Sample},
    sweep::{self, Sweeper},
};
use crate::mongo::{
    catalog::{self, Kind},
    connection::number,
};

/// A filter's own index is used when it matches less than this share of what ranges would scan.
/// Above it, the scan costs little more, and is local.
const NARROW_FILTER: f64 = 0.2;
/// Where the size of documents is unknown, a batch holds as many as if each were this large.
const ASSUMED_DOCUMENT_BYTES: u64 = 1000;

#[derive(Default)]
pub struct Cuts {
    pub splits: Vec<Split>,
    pub sweeps: Vec<Split>,
    pub hint: Option<Bson>,
    pub collation: Option<Document>,
    /// Every split lies within chunks of one shard.
    pub follows_chunks: bool,
    pub documents: u64,
    pub document_bytes: u64,
    pub method: String,
    pub warnings: Vec<String>,
}

pub async fn cut(subject: &Subject<'_>, query_plan: &QueryPlan) -> Result<Cuts> {
    let input = subject.input;
    let split_bytes = input.split_bytes.map(|bytes| bytes.max(subject.bytes() / MAX_SPLITS));
    let obstacle = match &subject.collection.kind {
        _ if input.is_ordered() => Some("sort, skip and limit apply to the whole input".to_owned()),
        Kind::View { .. } => Some("a view cannot be split".to_owned()),
        _ => filter::uses(&input.query, &["$text", "$near", "$nearSphere"])
            .map(|operator| format!("a filter with {operator} cannot be split")),
    };
    let is_plain = subject.collection.kind == Kind::Plain;
    if input.is_confined() && (obstacle.is_some() || !is_plain) {
        let reason = obstacle.as_deref().unwrap_or("a time series has no such index");
        let message = format!("split_key_min and split_key_max cannot be used here: {reason}");
        return Err(Failure::settings(message).advise("put the range in mongo.input.query"));
    }
    if let Some(obstacle) = obstacle {
        return Ok(whole(subject, Some(obstacle)));
    }
    match (split_bytes, &subject.collection.kind) {
        (None, _) if !input.is_confined() => Ok(whole(subject, None)),
        (Some(split_bytes), Kind::TimeSeries { time_field }) => {
            by_time(subject, time_field, split_bytes).await
        }
        _ => by_index(subject, split_bytes, query_plan).await,
    }
}

/// Also has the server check the filter, projection and sort before any task starts.
pub async fn explain_query(subject: &Subject<'_>) -> Result<QueryPlan> {
    let input = subject.input;
    if input.query.is_empty() && input.fields.is_empty() && input.sort.is_empty() {
        return Ok(QueryPlan { scans_collection: true, ..QueryPlan::default() });
    }
    let mut find = doc! {"find": &input.uri.collection, "filter": &input.query, "projection": &input.fields, "sort": &input.sort};
    find.extend(
        subject.chosen_collation().map(|collation| ("collation".to_owned(), collation.into())),
    );
    match subject.reader.explain(find).await {
        Ok(explained) => Ok(QueryPlan::from_explain(&explained)),
        Err(error) if error.is_passing() || error.is_denial() => Err(error.into()),
        Err(error) => {
            Err(Failure::settings(error.failure)
                .during("mongo.input.query, fields, sort or collation"))
        }
    }
}

/// The estimates that hold unless a way of cutting knows better.
fn estimates(subject: &Subject) -> Cuts {
    let document_bytes =
        subject.bytes().checked_div(subject.documents()).unwrap_or(ASSUMED_DOCUMENT_BYTES);
    Cuts { documents: subject.documents(), document_bytes, ..Cuts::default() }
}

fn by_filters(filters: Vec<Document>, bytes: u64) -> Vec<Split> {
    let bytes = bytes / filters.len() as u64;
    filters.into_iter().map(|filter| Split::of(Part::Matching(filter), bytes)).collect()
}

fn whole(subject: &Subject, obstacle: Option<String>) -> Cuts {
    Cuts {
        splits: by_filters(vec![doc! {}], subject.bytes()),
        method: "as one split".into(),
        warnings: obstacle
            .iter()
            .map(|obstacle| format!("the input is read as one split: {obstacle}"))
            .collect(),
        ..estimates(subject)
    }
}

async fn by_time(subject: &Subject<'_>, time_field: &str, split_bytes: u64) -> Result<Cuts> {
    // A time series knows only its compressed size, so its first measurements stand in for a small one.
    const MEASURED: i32 = 10_000;
    const COUNTED: i32 = 1_000_000;
    const LEAST_COMPRESSION: u64 = 4;
    let summarise = async |limit: i32, value: Document| {
        let pipeline = vec![doc! {"$limit": limit}, doc! {"$group": {"_id": null, "value": value}}];
        let rows = subject
            .reader
            .all(doc! {"aggregate": &subject.collection.name, "pipeline": pipeline, "cursor": {}})
            .await;
        rows.map(|rows| rows.first().map_or(0, |row| number(row, "value")))
    };
    let document_bytes = summarise(MEASURED, doc! {"$avg": {"$bsonSize": "$$ROOT"}}).await?.max(1);
    let bytes = (summarise(COUNTED, doc! {"$sum": 1}).await? * document_bytes)
        .max(subject.bytes() * LEAST_COMPRESSION);
    let (documents, count) = (bytes / document_bytes, bytes.div_ceil(split_bytes));

    let size = sample::size_for(count, sample::allowance(documents, subject.shares.len()));
    let sample = Sample { key: &doc! {time_field: 1}, filter: None, collation: None, size };
    let points = if count > 1 { sample.take(subject, documents, bytes).await? } else { Vec::new() };
    let cuts = filter::cuts(&points, count as usize).map(|(_, cuts)| cuts).unwrap_or_default();
    let splits = by_filters(filter::partition(time_field, &cuts, true), bytes);
    Ok(Cuts {
        splits,
        method: format!("by time, on {time_field}"),
        documents,
        document_bytes,
        ..Cuts::default()
    })
}

/// Cuts along the first index that will do: the user's choice, the shard key, or `_id`.
async fn by_index(
    subject: &Subject<'_>,
    split_bytes: Option<u64>,
    query_plan: &QueryPlan,
) -> Result<Cuts> {
    let input = subject.input;
    let by_id = doc! {"_id": 1};
    let wanted = input.split_key.as_ref().or(Some(&by_id).filter(|_| input.is_confined()));
    let sharding = subject
        .sharding
        .as_ref()
        .filter(|_| (input.read_chunks || input.direct) && split_bytes.is_some());
    let shard_key = sharding.map(|sharding| &sharding.key);
    let mut keys: Vec<_> = wanted.into_iter().collect();
    if !input.is_confined() {
        keys.extend(shard_key.into_iter().chain([&by_id]));
    }

    let specifications =
        catalog::indexes(&subject.reader.connection, &subject.collection.name).await?;
    let mut passed_over = Vec::new();
    for key in keys {
        let chunks = sharding
            .filter(|sharding| is_same_key(&sharding.key, key))
            .map(|sharding| &sharding.chunks[..]);
        let is_known_single =
            *key == by_id || shard_key.is_some_and(|shard_key| is_same_key(shard_key, key));
        let attempt = match Index::choose(&specifications, key, chunks.is_some()) {
            None => Err("no index starts with it, or that index is sparse, partial or hidden"),
            Some(index) if !is_known_single && is_multikey(subject, &index).await? => {
                Err("its index is multikey")
            }
            Some(index) => by_ranges(subject, &index, chunks, split_bytes).await?,
        };
        match attempt {
            Ok(by_ranges) => {
                let narrow = by_narrow_filter(subject, query_plan, &by_ranges, split_bytes).await?;
                return Ok(narrow.unwrap_or(Cuts { warnings: passed_over, ..by_ranges }));
            }
            Err(reason) => {
                passed_over.push(format!("the input cannot be cut along {key}: {reason}"))
            }
        }
    }
    if input.is_confined() {
        return Err(
            Failure::settings(passed_over.join("; ")).advise("put the range in mongo.input.query")
        );
    }
    Ok(whole(subject, Some(passed_over.join("; "))))
}

async fn is_multikey(subject: &Subject<'_>, index: &Index) -> Result<bool> {
    let explained = subject
        .reader
        .explain(doc! {"find": &subject.collection.name, "hint": &index.hint})
        .await?;
    Ok(QueryPlan::from_explain(&explained).is_multikey)
}

/// Cuts along `index`, or says why that would change what the job reads.
async fn by_ranges(
    subject: &Subject<'_>,
    index: &Index,
    chunks: Option<&[Chunk]>,
    split_bytes: Option<u64>,
) -> Result<Result<Cuts, &'static str>> {
    let input = subject.input;
    let (window, reaches_last_key) = window(subject, index)?;
    let per_shard = chunks.is_some() && !input.read_chunks;
    let cuttable = !per_shard
        && (index.collation.is_none() || !(has_text(&window.min) || has_text(&window.max)));
    let split_bytes = split_bytes.filter(|_| cuttable).unwrap_or(u64::MAX);
    let simple = doc! {"locale": "simple"};
    let index_collation = index.collation.as_ref().unwrap_or(&simple);

    let (documents, bytes) = (subject.documents(), subject.bytes());
    let size =
        sample::size_for(bytes / split_bytes, sample::allowance(documents, subject.shares.len()));
    let sample = Sample { key: &index.key, filter: None, collation: Some(index_collation), size };
    let needs_sample = !index.starts_hashed() && documents > 0;
    let points =
        if needs_sample { sample.take(subject, documents, bytes).await? } else { Vec::new() };
    let cut = |bounds: &Bounds| match index.starts_hashed() {
        true => ranges::cut_hashes(index, bounds, bytes, split_bytes),
        false => ranges::cut_at_points(
            index,
            bounds,
            ranges::within(index, &points, bounds),
            split_bytes,
        ),
    };
    let is_guarded = chunks.is_some() && subject.only_shard().is_none();
    let range = |bounds: &Bounds| Part::Range {
        bounds: index.padded(bounds),
        guard: if is_guarded { ranges::guard(index, bounds) } else { Document::new() },
    };
    let split = |Piece { bounds, bytes }, chunk: Option<&Chunk>| Split {
        location: 0,
        bytes,
        parts: vec![range(&bounds)],
        chunks: chunk.into_iter().cloned().collect(),
    };

    let stretches: Vec<(Bounds, Option<&Chunk>)> = match chunks {
        Some(chunks) => chunks
            .iter()
            .filter_map(|chunk| Some((index.intersect(&chunk.bounds, &window)?, Some(chunk))))
            .collect(),
        None if cuttable => {
            index.intersect(&window, &window).map(|window| (window, None)).into_iter().collect()
        }
        None => vec![(window, None)],
    };
    let mut splits: Vec<_> = stretches
        .iter()
        .flat_map(|(bounds, chunk)| cut(bounds).into_iter().map(|piece| split(piece, *chunk)))
        .collect();
    if let Some(last) = splits.last_mut().filter(|_| reaches_last_key && !index.has_hashed_field())
    {
        last.parts.push(Part::Matching(index.last()));
    }

    // Bounds with text must be read under the index's collation, which would then apply to the filter too.
    let bounds_have_text = splits.iter().flat_map(|split| &split.parts).any(|part| match part {
        Part::Range { bounds, .. } => has_text(&bounds.min) || has_text(&bounds.max),
        _ => false,
    });
    let needs_collation =
        bounds_have_text && index.collation.as_ref() != subject.filter_collation();
    if needs_collation
        && !(input.query.is_empty()
            && input.fields.values().all(|field| field.as_document().is_none()))
    {
        return Ok(Err("its collation differs from the one that the filter needs"));
    }

    let scanned_bytes: u64 = splits.iter().map(|split| split.bytes).sum();
    let may_sweep = sweep::is_allowed(subject, scanned_bytes).await;
    let sweeps = may_sweep
        .then(|| Sweeper { subject, index, points: &points, range: &range }.sweeps(&splits));
    let estimates = estimates(subject);
    Ok(Ok(Cuts {
        splits: if per_shard { one_per_shard(splits) } else { splits },
        sweeps: sweeps.flatten().unwrap_or_default(),
        hint: Some(index.hint.clone()),
        collation: needs_collation.then(|| index_collation.clone()),
        follows_chunks: chunks.is_some(),
        documents: scanned_bytes / estimates.document_bytes.max(1),
        method: format!(
            "along {} {}",
            if chunks.is_some() { "the chunks of the shard key" } else { "the index" },
            index.key
        ),
        ..estimates
    }))
}

/// The stretch of the index to read, and whether the very last key belongs to it.
fn window(subject: &Subject, index: &Index) -> Result<(Bounds, bool)> {
    let input = subject.input;
    let mut window = match input.is_confined() {
        true => index.whole(),
        false => clip(index, &input.query, subject.filter_collation().is_some()),
    };
    if !input.split_min.is_empty() {
        window.min = index.bound(keys::SPLIT_MIN.name, &input.split_min)?;
    }
    if !input.split_max.is_empty() {
        window.max = index.bound(keys::SPLIT_MAX.name, &input.split_max)?;
    }
    if input.is_confined()
        && index.collation.is_none()
        && index.compare(&window.min, &window.max).is_ge()
    {
        return Err(Failure::settings(
            "mongo.input.split.split_key_min must come before split_key_max",
        ));
    }
    let reaches_last_key = input.split_max.is_empty() && window.max == index.last();
    Ok((window, reaches_last_key))
}

fn one_per_shard(mut splits: Vec<Split>) -> Vec<Split> {
    splits.sort_by(|a, b| a.shard().cmp(&b.shard()));
    splits.dedup_by(|later, earlier| {
        let same_shard = later.shard() == earlier.shard();
        if same_shard {
            earlier.bytes += later.bytes;
            earlier.parts.append(&mut later.parts);
            earlier.chunks.append(&mut later.chunks);
        }
        same_shard
    });
    splits
}

/// Cuts along the filter's own index, if that examines far fewer documents than `by_ranges` would.
async fn by_narrow_filter(
    subject: &Subject<'_>,
    query_plan: &QueryPlan,
    by_ranges: &Cuts,
    split_bytes: Option<u64>,
) -> Result<Option<Cuts>> {
    /// Below this many documents, a second reader gains less than it costs to start.
    const WORTH_A_READER: u64 = 1000;
    let input = subject.input;
    let scanned_bytes: u64 = by_ranges.splits.iter().map(|split| split.bytes).sum();
    let is_free_to_choose = !input.is_confined()
        && input.split_key.is_none()
        && filter::uses(&input.query, &["$where"]).is_none();
    let is_indexed = !query_plan.scans_collection && !input.query.is_empty();
    let Some(split_bytes) =
        split_bytes.filter(|_| is_free_to_choose && is_indexed && scanned_bytes > 0)
    else {
        return Ok(None);
    };

    let key = query_plan.cuttable_key().unwrap_or_default();
    let size = sample::allowance(subject.documents(), subject.shares.len());
    let sample = Sample {
        key: &key,
        filter: Some(&input.query),
        collation: subject.chosen_collation(),
        size,
    };
    let points = sample.take(subject, subject.documents(), subject.bytes()).await?;
    let bytes = points.iter().map(|point| point.bytes).sum::<f64>();
    if bytes >= NARROW_FILTER * scanned_bytes as f64 {
        return Ok(None);
    }
    let documents = bytes as u64 / by_ranges.document_bytes.max(1);
    let readers = (documents / WORTH_A_READER).min(subject.shares.len().max(2) as u64);
    let count = (bytes as u64).div_ceil(split_bytes).max(readers);
    let (field, cuts) = filter::cuts(&points, count as usize).unwrap_or_default();
    let uncut = (count > 1 && cuts.is_empty())
        .then(|| "the input is read as one split: the filter's index cannot be cut".into());
    Ok(Some(Cuts {
        splits: by_filters(filter::partition(&field, &cuts, false), bytes as u64),
        method: "through the filter's own index, since it matches few documents".into(),
        documents,
        warnings: uncut.into_iter().collect(),
        ..estimates(subject)
    }))
}
