//! Checks a run's results, and picks the typical run.

use std::collections::BTreeMap;

use bson::{Bson, Document};
use shardmill_common::{Failure, Result};

/// Sums in another order differ by less than this share of their size.
const ROUNDING: f64 = 1e-9;

/// Fails unless `results` has the keys of `answer` and, but for rounding, its numbers.
pub fn check(results: &[Document], answer: &[Document], what: &str) -> Result<()> {
    if agree(results, answer) {
        Ok(())
    } else {
        Err(Failure::data(format!("{what} gave a wrong result")))
    }
}

fn agree(results: &[Document], answer: &[Document]) -> bool {
    let Some(found) = by_key(results) else { return false };
    let Some(expected) = by_key(answer) else { return false };
    let is_close =
        |(found, expected): (&f64, &f64)| (found - expected).abs() <= ROUNDING * expected.abs();
    !answer.is_empty()
        && results.len() == answer.len()
        && found.keys().eq(expected.keys())
        && found.values().zip(expected.values()).all(is_close)
}

/// Keys are compared as text, since engines give a year different types.
fn by_key(results: &[Document]) -> Option<BTreeMap<String, f64>> {
    let mut values = BTreeMap::new();
    for result in results {
        let key = match result.get("_id")? {
            Bson::String(text) => text.clone(),
            other => other.to_string(),
        };
        values.insert(key, number(result.get("value")?)?);
    }
    Some(values)
}

pub fn number(value: &Bson) -> Option<f64> {
    match *value {
        Bson::Double(number) => Some(number),
        Bson::Int32(number) => Some(number.into()),
        Bson::Int64(number) => Some(number as f64),
        _ => None,
    }
}

/// The run whose time is the median. There must be one.
pub fn median<T: Copy>(runs: &[T], seconds: impl Fn(&T) -> f64) -> T {
    let mut runs = runs.to_vec();
    runs.sort_by(|a, b| seconds(a).total_cmp(&seconds(b)));
    runs[runs.len() / 2]
}
