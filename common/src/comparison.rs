//! Compares two sets of results by key, with their BSON types.

use std::collections::BTreeMap;

use bson::{Bson, Document, RawBson};
use serde::Serialize;

use crate::{Result, json, key::Order, text::shortened};

/// Sums in another order differ by less than this share of their size.
const ROUNDING: f64 = 1e-9;
const MAX_SHOWN_LETTERS: usize = 500;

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

/// The two results for one key.
#[derive(Default)]
struct Counterparts<'a> {
    map_reduce: Option<&'a Document>,
    shardmill: Option<&'a Document>,
}

pub fn key_of(result: &Document) -> Result<RawBson> {
    Ok(RawBson::try_from(result.get("_id").cloned().unwrap_or(Bson::Null))?)
}

/// The same bytes for keys that are equal in `order`.
pub fn encoded_key(result: &Document, order: &Order) -> Result<Vec<u8>> {
    order.encoded(key_of(result)?.as_raw_bson_ref())
}

pub fn compare(
    map_reduce: &[Document],
    shardmill: &[Document],
    order: &Order,
) -> Result<Comparison> {
    let mut by_key: BTreeMap<_, Counterparts> = BTreeMap::new();
    for result in map_reduce {
        by_key.entry(encoded_key(result, order)?).or_default().map_reduce = Some(result);
    }
    for result in shardmill {
        by_key.entry(encoded_key(result, order)?).or_default().shardmill = Some(result);
    }

    let mut comparison = Comparison::default();
    for Counterparts { map_reduce, shardmill } in by_key.into_values() {
        let theirs = map_reduce.and_then(|result| result.get("value"));
        let ours = shardmill.and_then(|result| result.get("value"));
        match theirs.zip(ours) {
            Some((theirs, ours)) if agree(theirs, ours, 0.0) => {}
            Some((theirs, ours)) if agree(theirs, ours, ROUNDING) => comparison.rounded += 1,
            _ => {
                let key = map_reduce.or(shardmill).and_then(|result| result.get("_id"));
                comparison.differences.push(Difference {
                    key: json::brief_owned(key),
                    map_reduce: theirs.map(shown),
                    shardmill: ours.map(shown),
                });
            }
        }
    }
    Ok(comparison)
}

fn shown(value: &Bson) -> String {
    shortened(&json::exact(value), MAX_SHOWN_LETTERS)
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
