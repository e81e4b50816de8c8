//! Reads all that a shard owns with one collection scan, which costs the server far less than following an index.
//!
//! A filter keeps out orphans and other shards' chunks. Since `$gte` and `$lt` match only their own
//! type, it covers the middle of each run of chunks, and the two ends are still read by the index.

use std::collections::BTreeMap;

use bson::{Bson, Document, doc};
use mongodb::options::ReadPreference;
use shardmill_common::{
    MIB,
    plan::{Bounds, Chunk, Part, Split},
};

use super::{
    Subject, filter,
    index::Index,
    ranges::{self, Point},
};

/// With fewer on each shard, there is nothing to gain.
const LEAST_DOCUMENTS: u64 = 100_000;
/// A sweep is one task, so this bounds the work that a failure repeats, and how long a slot is held.
const MAX_BYTES: u64 = 4096 * MIB as u64;
/// A scan examines every document, so the ranges must have been going to examine most.
const LEAST_SHARE: f64 = 0.8;
/// Each run of neighbouring chunks is one more clause to test on every document.
const MAX_RUNS: usize = 16;
const MAX_CHUNKS: usize = 256;
/// Following a hashed index costs about five scans.
const MAX_SHARDS_SCANNING_FOR_EACH: usize = 3;

pub async fn is_allowed(subject: &Subject<'_>, scanned_bytes: u64) -> bool {
    let Subject { input, reader, collection, shares, .. } = subject;
    let is_left_to_us =
        input.may_sweep && input.read_chunks && input.split_key.is_none() && !input.is_confined();
    // A scan of a capped collection can lose its place, and a secondary must hold a snapshot for each cursor.
    let is_safe = !collection.is_capped()
        && subject.filter_collation().is_none()
        && reader.preference == ReadPreference::Primary;
    let pays = subject.documents() >= LEAST_DOCUMENTS * shares.len() as u64
        && scanned_bytes as f64 >= LEAST_SHARE * subject.bytes() as f64;
    // A server with `notablescan` refuses even to explain a scan that has a filter.
    let scan = doc! {"find": &collection.name, "filter": {"_id": {"$exists": true}}, "hint": {"$natural": 1}};
    is_left_to_us && is_safe && pays && reader.explain(scan).await.is_ok()
}

pub struct Sweeper<'a> {
    pub subject: &'a Subject<'a>,
    pub index: &'a Index,
    pub points: &'a [Point],
    /// How to read a stretch of the index.
    pub range: &'a dyn Fn(&Bounds) -> Part,
}

impl Sweeper<'_> {
    /// One sweep for each shard that `splits` read, if every one can have it and none would finish long after the rest.
    pub fn sweeps(&self, splits: &[Split]) -> Option<Vec<Split>> {
        let mut by_shard: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for split in splits {
            by_shard.entry(split.shard()).or_default().push(split);
        }
        let sweeps: Vec<_> =
            by_shard.values().map(|splits| self.sweep(splits)).collect::<Option<_>>()?;
        let sizes = || sweeps.iter().map(|sweep| sweep.bytes);
        (sizes().max()? <= MAX_BYTES.min(2 * sizes().min()?)).then_some(sweeps)
    }

    fn sweep(&self, splits: &[&Split]) -> Option<Split> {
        let mut chunks: Vec<_> = splits.iter().flat_map(|split| &split.chunks).collect();
        chunks.dedup();
        let runs = runs(&chunks);
        if runs.len() > MAX_RUNS || chunks.len() > MAX_CHUNKS {
            return None;
        }
        let (mut clauses, mut parts) = (Vec::new(), Vec::new());
        for run in runs {
            let Some((low, high, clause)) = self.middle(&run) else {
                parts.push((self.range)(&run));
                continue;
            };
            clauses.push(clause);
            let (low, high) = (self.index.starting_with([low]), self.index.starting_with([high]));
            let ends = [Bounds { min: run.min, max: low }, Bounds { min: high, max: run.max }];
            parts.extend(
                ends.iter()
                    .filter(|end| self.index.compare(&end.min, &end.max).is_lt())
                    .map(self.range),
            );
        }
        if chunks.is_empty() {
            parts.push(Part::Swept(doc! {}));
        } else if clauses.is_empty() {
            return None;
        } else {
            parts.push(Part::Swept(doc! {"$or": clauses}));
            // The very last key lies in no range.
            let all = splits.iter().flat_map(|split| &split.parts);
            parts.extend(all.filter(|part| matches!(part, Part::Matching(_))).cloned());
        }
        let bytes = splits.iter().map(|split| split.bytes).sum();
        Some(Split { location: 0, bytes, parts, chunks: chunks.into_iter().cloned().collect() })
    }

    /// Two values of the key's first field within `run`, and a filter for the documents from one up to the other.
    fn middle(&self, run: &Bounds) -> Option<(Bson, Bson, Document)> {
        let field = self.index.key.keys().next()?;
        if self.index.starts_hashed() {
            let (low, high) =
                (ranges::hash_of(&run.min).checked_add(1)?, ranges::hash_of(&run.max));
            let hash = doc! {"$toHashedIndexKey": {"$ifNull": [format!("${field}"), null]}};
            let is_within = doc! {"$and": [{"$gte": ["$$hash", low]}, {"$lt": ["$$hash", high]}]};
            let clause = doc! {"$expr": {"$let": {"vars": {"hash": hash}, "in": is_within}}};
            // A mongos cannot route by a hash, so it has every shard scan for each sweep.
            let pays = self.subject.input.direct
                || self.subject.shares.len() <= MAX_SHARDS_SCANNING_FOR_EACH;
            return (pays && low < high).then(|| (low.into(), high.into(), clause));
        }
        let sampled = ranges::within(self.index, self.points, run).iter().map(|point| &point.key);
        let keys = [&run.min].into_iter().chain(sampled).chain([&run.max]);
        let starts_within = |value: &&Bson| {
            self.index.compare(&self.index.starting_with([(*value).clone()]), &run.min).is_ge()
        };
        let values =
            filter::of_the_usual_type(keys.filter_map(|key| key.get(field)).filter(starts_within));
        let (&low, &high) = values.first().zip(values.last()).filter(|(low, high)| low != high)?;
        Some((low.clone(), high.clone(), doc! {field: {"$gte": low, "$lt": high}}))
    }
}

/// Joins the chunks that touch.
fn runs(chunks: &[&Chunk]) -> Vec<Bounds> {
    let runs = chunks.chunk_by(|earlier, later| earlier.bounds.max == later.bounds.min);
    runs.map(|run| Bounds {
        min: run[0].bounds.min.clone(),
        max: run[run.len() - 1].bounds.max.clone(),
    })
    .collect()
}
