//! Reducers that plain Rust can stand in for.

use bson::RawBsonRef;
use shardmill_common::datum::Datum;

/// What a reducer is known to do, so that the sorter can do it in place as values are emitted.
#[derive(Clone, Debug, PartialEq)]
pub enum Fold {
    /// Adds up numbers.
    Sum,
    /// Adds up these fields of documents.
    SumFields(Vec<String>),
}

impl Fold {
    /// Adds `value` to the datum that `total` holds. If that cannot be done exactly and in place,
    /// it changes nothing and returns false, and the value is left for the reducer.
    #[inline]
    pub fn add(&self, value: Datum, total: &mut [u8]) -> bool {
        match self {
            Self::Sum => value.add_to(total).is_some(),
            Self::SumFields(_) => value.add_fields_to(total).is_some(),
        }
    }

    /// Whether all that the reducer adds up in `value` is numbers.
    pub(crate) fn is_term(&self, value: Datum) -> bool {
        match (self, value.value()) {
            (Self::Sum, Ok(value)) => is_number(value),
            (Self::SumFields(names), Ok(RawBsonRef::Document(term))) => {
                let has_number = |name| matches!(term.get(name), Ok(Some(it)) if is_number(it));
                names.iter().all(has_number)
            }
            _ => false,
        }
    }
}

fn is_number(value: RawBsonRef) -> bool {
    matches!(value, RawBsonRef::Double(_) | RawBsonRef::Int32(_) | RawBsonRef::Int64(_))
}
