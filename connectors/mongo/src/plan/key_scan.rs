//! A collection scan of one shard's chunks through mongos, which only a filter can confine to them.
//!
//! The filter covers the middle of each run of neighbouring chunks, and the ends are read by the
//! index. There are two reasons. `$gte` and `$lt` match only their own type, while a chunk may hold
//! keys of several. And a bound on a chunk's edge makes mongos have the neighbour scan too.

use bson::{Bson, Document, doc};

use super::{
    cost,
    cuts::{CutIndex, SizedSplit},
    filter,
    neighbours::{just_above, just_below},
    ranges,
};
use crate::planned::{Bounds, Chunk, SplitPart};

pub struct KeyScan {
    /// Each matches the same documents.
    pub filters: Vec<KeyFilter>,
    /// What they leave out.
    pub rest: Vec<SplitPart>,
    /// An estimate of what `rest` reads.
    pub rest_bytes: f64,
}

pub struct KeyFilter {
    pub filter: Document,
    /// For each document that it examines.
    pub cost: f64,
    /// Mongos cannot route by it, and so has every shard scan.
    pub is_broadcast: bool,
}

/// The values of the key's first field from `low` up to, but not including, `high`.
struct FieldRange {
    low: Bson,
    high: Bson,
}

/// A scan of the chunks that `splits` were cut from. `None` if no filter can cover any of them.
pub fn plan(along: &CutIndex, splits: &[&SizedSplit]) -> Option<KeyScan> {
    let index = &along.index;
    let field = index.key.keys().next()?;
    let mut chunks: Vec<_> = splits.iter().flat_map(|split| &split.spec.chunks).collect();
    chunks.dedup();

    let mut middles = Vec::new();
    let mut ends = Vec::new();
    for run in runs(&chunks) {
        let middle = if index.starts_hashed() {
            middle_of_hashes(along, &run)
        } else {
            middle_of_values(along, field, &run)
        };
        let Some(middle) = middle else {
            ends.push(run);
            continue;
        };
        ends.push(Bounds { min: run.min, max: index.starting_with([middle.low.clone()]) });
        ends.push(Bounds { min: index.starting_with([middle.high.clone()]), max: run.max });
        middles.push(middle);
    }
    if middles.is_empty() {
        return None;
    }
    ends.retain(|end| index.compare(&end.min, &end.max).is_lt());

    let mut rest = parts_for(along, &ends);
    // The very last key lies in no range.
    let parts = splits.iter().flat_map(|split| &split.spec.parts);
    rest.extend(parts.filter(|part| matches!(part, SplitPart::Matching(_))).cloned());
    let points_at_ends = ends.iter().flat_map(|end| along.points_within(end));
    let rest_bytes = points_at_ends.map(|point| point.bytes).sum();

    let path = format!("${field}");
    let filters = if index.starts_hashed() {
        let hash = doc! {"$toHashedIndexKey": {"$ifNull": [path, null]}};
        vec![searching_filter(hash.into(), cost::HASH, &middles)]
    } else {
        vec![routed_filter(field, &middles), searching_filter(path.into(), 0.0, &middles)]
    };
    Some(KeyScan { filters, rest, rest_bytes })
}

/// Joins the chunks that touch.
fn runs(chunks: &[&Chunk]) -> Vec<Bounds> {
    let mut runs: Vec<Bounds> = Vec::new();
    for Chunk { bounds, .. } in chunks {
        match runs.last_mut() {
            Some(run) if run.max == bounds.min => run.max.clone_from(&bounds.max),
            _ => runs.push(bounds.clone()),
        }
    }
    runs
}

fn middle_of_hashes(along: &CutIndex, run: &Bounds) -> Option<FieldRange> {
    let mut low = ranges::hash_of(&run.min);
    if !starts_within(along, run, &low.into()) {
        low = low.checked_add(1)?;
    }
    let high = ranges::hash_of(&run.max);
    (low < high).then(|| FieldRange { low: low.into(), high: high.into() })
}

/// The widest range between known values of one type that lies within `run`, clear of its end.
fn middle_of_values(along: &CutIndex, field: &str, run: &Bounds) -> Option<FieldRange> {
    let first = run.min.get(field)?;
    let last = run.max.get(field)?;
    let mut known = vec![first.clone()];
    known.extend(just_above(first));
    known.extend(along.points_within(run).iter().filter_map(|it| it.key.get(field).cloned()));
    known.extend(just_below(last));

    let index = &along.index;
    let order = |a: &Bson, b: &Bson| {
        index.compare(&index.starting_with([a.clone()]), &index.starting_with([b.clone()]))
    };
    known.retain(|value| starts_within(along, run, value) && order(value, last).is_lt());
    known.sort_by(order);
    let alike = filter::of_the_usual_type(&known);
    let low = *alike.first()?;
    let high = *alike.last()?;
    order(low, high).is_lt().then(|| FieldRange { low: low.clone(), high: high.clone() })
}

/// Whether every key that starts with `value` comes at or after the start of `run`.
fn starts_within(along: &CutIndex, run: &Bounds, value: &Bson) -> bool {
    along.index.compare(&along.index.starting_with([value.clone()]), &run.min).is_ge()
}

/// The ends that a filter can express exactly share one cursor, however many chunks there are.
fn parts_for(along: &CutIndex, ends: &[Bounds]) -> Vec<SplitPart> {
    let mut parts = Vec::new();
    let mut filters = Vec::new();
    for end in ends {
        match ranges::exact_filter(&along.index, end) {
            Some(filter) => filters.push(filter),
            None => parts.push(along.range(end)),
        }
    }
    if !filters.is_empty() {
        parts.push(SplitPart::Matching(doc! {"$or": filters}));
    }
    parts
}

/// Mongos routes by a flat `$or`, which a shard tests clause by clause.
fn routed_filter(field: &str, ranges: &[FieldRange]) -> KeyFilter {
    let clause = |range: &FieldRange| doc! {field: {"$gte": &range.low, "$lt": &range.high}};
    KeyFilter {
        filter: doc! {"$or": ranges.iter().map(clause).collect::<Vec<_>>()},
        cost: cost::COMPARISON * (1.0 + ranges.len() as f64) / 2.0,
        is_broadcast: false,
    }
}

/// Looks for the value of the expression `key`, which has a cost of its own, among `ranges`.
fn searching_filter(key: Bson, key_cost: f64, ranges: &[FieldRange]) -> KeyFilter {
    KeyFilter {
        filter: doc! {"$expr": {"$let": {"vars": {"key": key}, "in": binary_search(ranges)}}},
        cost: key_cost + cost::COMPARISON * (1.0 + (ranges.len() as f64).log2()),
        is_broadcast: true,
    }
}

/// An expression for whether `$$key` lies in any of `ranges`, which are in order.
fn binary_search(ranges: &[FieldRange]) -> Bson {
    let compare = |operator: &str, bound: &Bson| doc! {operator: ["$$key", {"$literal": bound}]};
    match ranges {
        [] => false.into(),
        [FieldRange { low, high }] => {
            doc! {"$and": [compare("$gte", low), compare("$lt", high)]}.into()
        }
        _ => {
            let (lower, upper) = ranges.split_at(ranges.len() / 2);
            let is_lower = compare("$lt", &upper[0].low);
            doc! {"$cond": [is_lower, binary_search(lower), binary_search(upper)]}.into()
        }
    }
}
