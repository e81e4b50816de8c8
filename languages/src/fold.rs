//! Reducers whose result does not depend on how their values are grouped.

use bson::{RawBsonRef, RawDocument};
use shardmill_common::{
    datum::{self, Datum},
    elements::elements,
};

/// An operation on numbers that is associative and commutative.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FoldOperation {
    Sum,
    Min,
    Max,
}

/// All that a reducer does, as long as each of its values is a [term](Self::is_term).
#[derive(Clone, Debug, PartialEq)]
pub enum Fold {
    Numbers(FoldOperation),
    /// Of documents, field by field.
    Fields(Vec<(String, FoldOperation)>),
    /// Adds up documents by the names of their fields, whatever those are.
    SumsByName,
}

impl Fold {
    /// Whether [`add`](Self::add) can stand in for the reducer.
    pub fn is_sum(&self) -> bool {
        match self {
            Self::Numbers(operation) => *operation == FoldOperation::Sum,
            Self::Fields(fields) => {
                fields.iter().all(|(_, operation)| *operation == FoldOperation::Sum)
            }
            Self::SumsByName => false,
        }
    }

    /// For a sum: adds `value` to the term that `total` holds. If that cannot be done exactly and
    /// in place, it changes nothing and returns false, and the value is left for the reducer.
    #[inline]
    pub fn add(&self, value: Datum, total: &mut [u8]) -> bool {
        match self {
            Self::Numbers(_) => value.add_to(total).is_some(),
            Self::Fields(_) => value.add_fields_to(total).is_some(),
            Self::SumsByName => false,
        }
    }

    /// Whether `value` has numbers in just the places that the fold takes them from.
    pub fn is_term(&self, value: Datum) -> bool {
        match (self, value.value()) {
            (Self::Numbers(operation), Ok(value)) => operation.takes(value),
            (Self::Fields(fields), Ok(RawBsonRef::Document(term))) => has_just(term, fields),
            // A total that is NaN would count as missing, and start again from 0.
            (Self::SumsByName, Ok(RawBsonRef::Document(term))) => term
                .iter()
                .all(|field| field.is_ok_and(|(_, it)| as_number(it).is_some_and(f64::is_finite))),
            _ => false,
        }
    }

    /// `values` lie back to back.
    pub fn takes_all(&self, values: &[u8]) -> bool {
        Datum::all(values).all(|value| self.is_term(value))
    }
}

impl FoldOperation {
    /// What a comparison makes of NaN depends on where that stands.
    fn takes(self, value: RawBsonRef) -> bool {
        as_number(value).is_some_and(|number| self == Self::Sum || !number.is_nan())
    }
}

fn has_just(term: &RawDocument, fields: &[(String, FoldOperation)]) -> bool {
    let has = |(name, operation): &(String, FoldOperation)| {
        datum::find_simple(term, name.as_bytes()).is_some_and(|(_, value)| operation.takes(value))
    };
    elements(term.as_bytes()).count() == fields.len() && fields.iter().all(has)
}

fn as_number(value: RawBsonRef) -> Option<f64> {
    match value {
        RawBsonRef::Double(number) => Some(number),
        RawBsonRef::Int32(number) => Some(number.into()),
        RawBsonRef::Int64(number) => Some(number as f64),
        _ => None,
    }
}
