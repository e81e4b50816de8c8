//! Cuts stretches of an index to the split size. The cuts need only be in order: wherever they
//! fall, the pieces hold each document once, so a poor estimate costs balance and nothing else.

use bson::{Bson, Document, doc};

use super::{
    filter,
    index::{Index, Point},
};
use crate::planned::Bounds;

pub struct Piece {
    pub bounds: Bounds,
    pub bytes: u64,
}

/// The points within `bounds`, of points in index order.
pub fn within<'a>(index: &Index, points: &'a [Point], bounds: &Bounds) -> &'a [Point] {
    let before = |bound| points.partition_point(|point| index.compare(&point.key, bound).is_lt());
    points.get(before(&bounds.min)..before(&bounds.max)).unwrap_or_default()
}

/// Cuts at some of `points`, which lie within `bounds`, in order and without repeats.
pub fn cut_at_points(
    index: &Index,
    bounds: &Bounds,
    points: &[Point],
    split_bytes: u64,
) -> Vec<Piece> {
    let total: f64 = points.iter().map(|point| point.bytes).sum();
    let share = total / (total / split_bytes as f64).ceil().max(1.0);
    let mut pieces = Vec::new();
    let mut min = bounds.min.clone();
    let mut bytes = 0.0;
    let mut passed = 0.0;
    let mut next_cut = share;
    for point in points {
        if passed >= next_cut && index.compare(&point.key, &bounds.min).is_gt() {
            let bounds = Bounds { min, max: point.key.clone() };
            pieces.push(Piece { bounds, bytes: bytes as u64 });
            min = point.key.clone();
            bytes = 0.0;
            next_cut = (next_cut + share).max(passed + share / 2.0);
        }
        bytes += point.bytes;
        passed += point.bytes;
    }
    pieces.push(Piece { bounds: Bounds { min, max: bounds.max.clone() }, bytes: bytes as u64 });
    pieces
}

/// The hash at which a bound of a hashed index lies.
pub fn hash_of(key: &Document) -> i64 {
    match key.values().next() {
        Some(Bson::Int64(hash)) => *hash,
        Some(Bson::Int32(hash)) => i64::from(*hash),
        Some(Bson::MaxKey) => i64::MAX,
        _ => i64::MIN,
    }
}

/// Cuts an index whose first field is hashed. Hashes are spread evenly, so this needs no sample.
pub fn cut_hashes(
    index: &Index,
    bounds: &Bounds,
    collection_bytes: u64,
    split_bytes: u64,
) -> Vec<Piece> {
    let low = i128::from(hash_of(&bounds.min));
    let width = (i128::from(hash_of(&bounds.max)) - low).max(1);
    let bytes = (collection_bytes as f64 * width as f64 / u64::MAX as f64) as u64;
    let count = i128::from(bytes.div_ceil(split_bytes)).clamp(1, width);
    let mut edges = vec![bounds.min.clone()];
    for step in 1..count {
        let cut = index.starting_with([Bson::Int64((low + width * step / count) as i64)]);
        if index.compare(&bounds.min, &cut).is_lt() && index.compare(&cut, &bounds.max).is_lt() {
            edges.push(cut);
        }
    }
    edges.push(bounds.max.clone());
    let piece = |pair: &[Document]| Piece {
        bounds: Bounds { min: pair[0].clone(), max: pair[1].clone() },
        bytes: bytes / count as u64,
    };
    edges.windows(2).map(piece).collect()
}

/// A filter that exactly the documents in `bounds` pass, if one that the index serves can say so.
pub fn exact_filter(index: &Index, bounds: &Bounds) -> Option<Document> {
    let field = index.leading_field()?;
    let min = bounds.min.get(field)?;
    let max = bounds.max.get(field)?;
    let is_exact = index.key.len() == 1 && filter::of_the_usual_type([min, max]).len() == 2;
    is_exact.then(|| doc! {field: {"$gte": min, "$lt": max}})
}

/// A filter that every document in `bounds` passes, and that lets mongos ask only their shard.
///
/// A plain `$gte` drops the keys of every type but its own. So between bounds of two types it uses
/// `$expr`, which is slower, but compares across types as an index does.
pub fn guard(index: &Index, bounds: &Bounds) -> Document {
    let Some(field) = index.leading_field() else { return doc! {} };
    let (Some(min), Some(max)) = (bounds.min.get(field), bounds.max.get(field)) else {
        return doc! {};
    };
    let below = if index.key.len() == 1 { "$lt" } else { "$lte" };
    if filter::of_the_usual_type([min, max]).len() == 2 {
        return doc! {field: {"$gte": min, below: max}};
    }
    let path = format!("${field}");
    let mut clauses = Vec::new();
    // `$expr` puts a missing field below null, while the index stores it as null.
    if !matches!(min, Bson::MinKey | Bson::Undefined | Bson::Null) {
        clauses.push(doc! {"$gte": [&path, {"$literal": min}]});
    }
    if *max != Bson::MaxKey {
        clauses.push(doc! {below: [&path, {"$literal": max}]});
    }
    if clauses.is_empty() {
        doc! {}
    } else {
        doc! {"$expr": {"$and": clauses}}
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::{super::index::tests::index, *};

    fn assert_tiles(index: &Index, bounds: &Bounds, pieces: &[Piece]) {
        assert_eq!(
            (&pieces[0].bounds.min, &pieces[pieces.len() - 1].bounds.max),
            (&bounds.min, &bounds.max)
        );
        assert!(pieces.windows(2).all(|pair| pair[0].bounds.max == pair[1].bounds.min));
        assert!(
            pieces.iter().all(|piece| index.compare(&piece.bounds.min, &piece.bounds.max).is_lt())
        );
    }

    #[test]
    fn even_data_gives_even_pieces() {
        let by_a = index(doc! {"a": 1});
        let points: Vec<_> = (0..100).map(|a| Point { key: doc! {"a": a}, bytes: 10.0 }).collect();
        let sizes: Vec<_> = cut_at_points(&by_a, &by_a.whole(), &points, 300)
            .iter()
            .map(|piece| piece.bytes)
            .collect();
        assert_eq!(sizes, [250; 4]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn sampled_cuts_tile_their_range(
            sampled in prop::collection::btree_map(0..50, 1.0..500.0, 0..40),
            (low, high) in (0..25, 25..50),
            split_bytes in 1..2000_u64,
        ) {
            let by_a = index(doc! {"a": 1});
            let point = |(a, bytes)| Point { key: doc! {"a": a}, bytes };
            let points: Vec<_> = sampled.into_iter().map(point).collect();
            let bounds = Bounds { min: doc! {"a": low}, max: doc! {"a": high} };
            let points = within(&by_a, &points, &bounds);
            assert_tiles(&by_a, &bounds, &cut_at_points(&by_a, &bounds, points, split_bytes));
        }

        #[test]
        fn hashed_cuts_tile_their_range(low: i64, shift in 0..63, bytes in 0..1_000_000_u64) {
            prop_assume!(low < i64::MAX);
            let hashed = index(doc! {"a": "hashed", "b": 1});
            let high = low.saturating_add(1_i64 << shift);
            let narrow = Bounds { min: doc! {"a": low, "b": 5}, max: doc! {"a": high, "b": 5} };
            for bounds in [narrow, hashed.whole()] {
                assert_tiles(&hashed, &bounds, &cut_hashes(&hashed, &bounds, bytes, 50_000));
            }
        }
    }
}
