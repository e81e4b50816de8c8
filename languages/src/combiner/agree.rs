//! Whether two results are the same but for rounding.

use bson::RawBsonRef;

use crate::reducer::Equality;

/// Doubles agree if they differ by this share of their size.
const TOLERANCE: f64 = 1e-9;
/// A sum near zero keeps the rounding errors of its terms, so it may also differ by this share of
/// those.
const CANCELLATION: f64 = 1e-13;

/// `terms` are the values at the same place in the reducer's inputs.
pub fn agree(equality: Equality, a: RawBsonRef, b: RawBsonRef, terms: &[RawBsonRef]) -> bool {
    use RawBsonRef::{Array, Document, Double, Int32, Int64};
    match (a, b) {
        (Document(_), Document(_)) | (Array(_), Array(_)) => fields_agree(equality, a, b, terms),
        (Double(_), _) | (_, Double(_)) => match (number(equality, a), number(equality, b)) {
            (Some(a), Some(b)) => {
                let terms = terms.iter().filter_map(|term| number(equality, *term));
                doubles_agree(a, b, terms.map(f64::abs).sum())
            }
            _ => false,
        },
        (Int32(short), Int64(long)) | (Int64(long), Int32(short)) => {
            equality == Equality::ByValue && i64::from(short) == long
        }
        _ => a == b,
    }
}

/// The value of anything that can be compared with a double.
fn number(equality: Equality, value: RawBsonRef) -> Option<f64> {
    match (value, equality) {
        (RawBsonRef::Double(number), _) => Some(number),
        (RawBsonRef::Int32(number), Equality::ByValue) => Some(number.into()),
        (RawBsonRef::Int64(number), Equality::ByValue) => Some(number as f64),
        _ => None,
    }
}

fn doubles_agree(a: f64, b: f64, size_of_terms: f64) -> bool {
    let allowed = (TOLERANCE * a.abs().max(b.abs())).max(CANCELLATION * size_of_terms);
    a == b || (a.is_nan() && b.is_nan()) || (allowed.is_finite() && (a - b).abs() <= allowed)
}

fn fields_agree(equality: Equality, a: RawBsonRef, b: RawBsonRef, terms: &[RawBsonRef]) -> bool {
    let mut ours = fields(a);
    let mut theirs = fields(b);
    if ours.len() != theirs.len() {
        return false;
    }
    if equality == Equality::ByValue {
        ours.sort_by_key(|(name, _)| *name);
        theirs.sort_by_key(|(name, _)| *name);
    }
    ours.into_iter().zip(theirs).all(|((name, a), (other_name, b))| {
        // Finding the terms is slow, and they seldom matter.
        name == other_name
            && (agree(equality, a, b, &[]) || agree(equality, a, b, &field_of_each(terms, name)))
    })
}

fn field_of_each<'a>(values: &[RawBsonRef<'a>], name: &str) -> Vec<RawBsonRef<'a>> {
    let all_fields = values.iter().flat_map(|value| fields(*value));
    all_fields.filter(|(own_name, _)| *own_name == name).map(|(_, value)| value).collect()
}

/// The names and values in a document or an array.
fn fields(value: RawBsonRef<'_>) -> Vec<(&str, RawBsonRef<'_>)> {
    let elements = match value {
        RawBsonRef::Document(document) => document.iter_elements(),
        RawBsonRef::Array(array) => array.iter_elements(),
        _ => return Vec::new(),
    };
    let readable = elements.flatten();
    readable.filter_map(|element| Some((element.key().as_str(), element.value().ok()?))).collect()
}

#[cfg(test)]
mod tests {
    use bson::{RawBson, rawbson};

    use super::*;

    fn verdicts(a: RawBson, b: RawBson) -> [bool; 2] {
        [Equality::Exact, Equality::ByValue]
            .map(|equality| agree(equality, a.as_raw_bson_ref(), b.as_raw_bson_ref(), &[]))
    }

    #[test]
    fn only_equality_by_value_overlooks_types_of_numbers_and_order_of_fields() {
        assert_eq!(verdicts(rawbson!(0.3), rawbson!(0.1 + 0.2)), [true, true]);
        assert_eq!(verdicts(rawbson!(1), rawbson!(1.0)), [false, true]);
        assert_eq!(verdicts(rawbson!(1), rawbson!(1_i64)), [false, true]);
        assert_eq!(verdicts(rawbson!({"a": 1, "b": 2}), rawbson!({"b": 2, "a": 1})), [false, true]);
        assert_eq!(verdicts(rawbson!([1, 2]), rawbson!([2, 1])), [false, false]);
        assert_eq!(verdicts(rawbson!({"a": 1}), rawbson!({"b": 1})), [false, false]);
        assert_eq!(verdicts(rawbson!(1.0), rawbson!(true)), [false, false]);
    }
}
