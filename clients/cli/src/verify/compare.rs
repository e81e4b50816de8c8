//! Compares two sets of results by key, with their BSON types.

use std::collections::BTreeMap;

use bson::{Bson, Document, RawBson};
use serde::Serialize;
use shardmill_common::{Result, json, key::Order, text::shortened};

/// Sums in another order differ by less than this share of their size.
const ROUNDING: f64 = 1e-9;

#[derive(Default)]
pub struct Comparison {
    pub differences: Vec<Difference>,
    /// How many more results differ only in the last digits of doubles.
    pub rounded: u64,
}

/// Values are canonical Extended JSON, so that types show. `None` is no result at all.
#[derive(Serialize)]
pub struct Difference {
    pub key: String,
    pub map_reduce: Option<String>,
    pub shardmill: Option<String>,
}

pub fn encoded_key(result: &Document, order: &Order) -> Result<Vec<u8>> {
    order.encoded(
        RawBson::try_from(result.get("_id").cloned().unwrap_or(Bson::Null))?.as_raw_bson_ref(),
    )
}

pub fn compare(theirs: &[Document], ours: &[Document], order: &Order) -> Result<Comparison> {
    let mut by_key: BTreeMap<_, [Option<&Document>; 2]> = BTreeMap::new();
    for (side, results) in [theirs, ours].into_iter().enumerate() {
        for result in results {
            by_key.entry(encoded_key(result, order)?).or_default()[side] = Some(result);
        }
    }
    let mut comparison = Comparison::default();
    for results in by_key.into_values() {
        match results.map(|result| result.and_then(|result| result.get("value"))) {
            [Some(theirs), Some(ours)] if agree(theirs, ours, 0.0) => {}
            [Some(theirs), Some(ours)] if agree(theirs, ours, ROUNDING) => comparison.rounded += 1,
            values => {
                let [map_reduce, shardmill] =
                    values.map(|value| value.map(|value| shortened(&json::exact(value), 500)));
                let key = json::brief_owned(
                    results[0].or(results[1]).and_then(|result| result.get("_id")),
                );
                comparison.differences.push(Difference { key, map_reduce, shardmill });
            }
        }
    }
    Ok(comparison)
}

fn agree(a: &Bson, b: &Bson, tolerance: f64) -> bool {
    match (a, b) {
        (Bson::Double(a), Bson::Double(b)) if a.is_finite() && b.is_finite() => {
            (a - b).abs() <= tolerance * a.abs().max(b.abs())
        }
        (Bson::Double(a), Bson::Double(b)) => a == b || (a.is_nan() && b.is_nan()),
        (Bson::Array(a), Bson::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| agree(a, b, tolerance))
        }
        (Bson::Document(a), Bson::Document(b)) => {
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| agree(a, b, tolerance))
        }
        _ => a == b,
    }
}
