//! The type of a column, as a job gives it or as its results show it.
//!
//! Where values have no type in common, the first one's stands. Writing then names the first result
//! that does not fit it.

use std::mem;

use bson::{Bson, RawBsonRef, spec::BinarySubtype};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use shardmill_common::{Failure, Result, datum};

use super::leaf::{LeafType, MAX_PRECISION, decimal_parts};

const MAX_COLUMNS: usize = 10_000;
/// Other readers refuse much deeper schemas, so what lies deeper is written as JSON.
const MAX_DEPTH: usize = 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ColumnType {
    /// No value has been seen.
    #[default]
    Unknown,
    Inferred(LeafType),
    Given(LeafType),
    List(Box<Self>),
    Struct {
        #[serde(with = "indexmap::map::serde_seq")]
        fields: IndexMap<String, Self>,
        /// The job has chosen them, so any other is left out.
        are_chosen: bool,
    },
}

impl ColumnType {
    /// Takes a type's name, `[type]` for a list, or `{field: type}`, where a field may be a
    /// dotted path.
    pub fn parse(given: &Bson) -> Result<Self, String> {
        match given {
            Bson::String(name) => LeafType::parse(name).map(Self::Given),
            Bson::Array(only) if only.len() == 1 => Ok(Self::List(Self::parse(&only[0])?.into())),
            Bson::Document(fields) => {
                let mut all = Self::Struct { fields: IndexMap::new(), are_chosen: false };
                for (path, field) in fields {
                    let inside = |inner, name: &str| Self::Struct {
                        fields: [(name.into(), inner)].into(),
                        are_chosen: false,
                    };
                    all.merge(path.rsplit('.').fold(Self::parse(field)?, inside));
                }
                Ok(all)
            }
            other => {
                Err(format!("expected a type's name, [type] or {{field: type}}, found {other}"))
            }
        }
    }

    /// That of a whole result, before any has been seen. `columns` are dotted paths.
    pub fn start(given: &Self, columns: Option<&[String]>) -> Self {
        let Some(columns) = columns else { return given.clone() };
        let mut chosen = Self::Unknown;
        for path in columns {
            let (mut column, mut given) = (&mut chosen, Some(given));
            for name in path.split('.') {
                given = given.and_then(|it| it.field(name));
                column = column.choose(name);
            }
            *column = given.cloned().unwrap_or_default();
        }
        chosen
    }

    /// Widens it to hold `value` too, if it can be.
    pub fn observe(&mut self, value: RawBsonRef, depth: usize) -> Result<()> {
        match (&mut *self, value) {
            (_, RawBsonRef::Null | RawBsonRef::Undefined) | (Self::Given(_), _) => {}
            (Self::Inferred(leaf), _) => *leaf = widened(*leaf, leaf_type_of(value)),
            (Self::Unknown, _) => {
                *self = match value {
                    _ if depth == MAX_DEPTH => Self::Given(LeafType::Json),
                    RawBsonRef::Array(_) => Self::List(Box::default()),
                    RawBsonRef::Document(_) => {
                        Self::Struct { fields: IndexMap::new(), are_chosen: false }
                    }
                    _ => Self::Inferred(leaf_type_of(value)),
                };
                self.observe(value, depth)?;
            }
            (Self::List(element), RawBsonRef::Array(values)) => {
                values.into_iter().try_for_each(|value| element.observe(value?, depth + 1))?;
            }
            (Self::Struct { fields, are_chosen }, RawBsonRef::Document(document)) => {
                for (position, field) in datum::fields(document).enumerate() {
                    let (name, value) = field?;
                    let index = match index_of(fields, name, position) {
                        Some(index) => index,
                        None if *are_chosen => continue,
                        None if fields.len() == MAX_COLUMNS => return Err(too_many_columns()),
                        None => fields.insert_full(name.into(), Self::Unknown).0,
                    };
                    fields[index].observe(value, depth + 1)?;
                }
            }
            (Self::List(_) | Self::Struct { .. }, _) => {}
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        match (self, other) {
            (unknown @ Self::Unknown, other) => *unknown = other,
            (Self::Inferred(leaf), Self::Inferred(other)) => *leaf = widened(*leaf, other),
            (Self::List(element), Self::List(other)) => element.merge(*other),
            (Self::Struct { fields, .. }, Self::Struct { fields: others, .. }) => {
                others
                    .into_iter()
                    .for_each(|(name, other)| fields.entry(name).or_default().merge(other));
            }
            _ => {}
        }
    }

    pub fn check_size(&self) -> Result<()> {
        if self.leaves() > MAX_COLUMNS { Err(too_many_columns()) } else { Ok(()) }
    }

    fn leaves(&self) -> usize {
        match self {
            Self::List(element) => element.leaves(),
            Self::Struct { fields, .. } => fields.values().map(Self::leaves).sum(),
            _ => 1,
        }
    }

    fn field(&self, name: &str) -> Option<&Self> {
        if let Self::Struct { fields, .. } = self { fields.get(name) } else { None }
    }

    /// Makes it a struct of chosen fields, and gives the one of this name.
    fn choose(&mut self, name: &str) -> &mut Self {
        let fields = match mem::take(self) {
            Self::Struct { fields, .. } => fields,
            _ => IndexMap::new(),
        };
        *self = Self::Struct { fields, are_chosen: true };
        match self {
            Self::Struct { fields, .. } => fields.entry(name.into()).or_default(),
            other => other,
        }
    }
}

/// Most documents have their fields in one order, so the `likely` place is tried before hashing.
pub fn index_of<T>(fields: &IndexMap<String, T>, name: &str, likely: usize) -> Option<usize> {
    match fields.get_index(likely) {
        Some((found, _)) if found == name => Some(likely),
        _ => fields.get_index_of(name),
    }
}

fn leaf_type_of(value: RawBsonRef) -> LeafType {
    match value {
        RawBsonRef::Boolean(_) => LeafType::Boolean,
        RawBsonRef::Int32(_) => LeafType::Int32,
        RawBsonRef::Int64(_) => LeafType::Int64,
        RawBsonRef::Double(_) => LeafType::Double,
        RawBsonRef::Decimal128(number) => {
            let exponent = decimal_parts(&number.to_string()).map_or(0, |(_, exponent)| exponent);
            let scale = exponent.saturating_neg().clamp(0, MAX_PRECISION.into()) as u8;
            LeafType::Decimal { precision: MAX_PRECISION, scale }
        }
        RawBsonRef::String(_) => LeafType::String,
        RawBsonRef::DateTime(_) => LeafType::Date,
        RawBsonRef::ObjectId(_) => LeafType::ObjectId,
        RawBsonRef::Binary(binary) if binary.subtype == BinarySubtype::Generic => LeafType::Binary,
        RawBsonRef::Binary(binary) if binary.subtype == BinarySubtype::Uuid => LeafType::Uuid,
        _ => LeafType::Json,
    }
}

fn widened(one: LeafType, other: LeafType) -> LeafType {
    use LeafType::{Decimal, Double, Int32, Int64};
    match (one, other) {
        (Decimal { scale, .. }, Decimal { scale: larger, .. }) if larger > scale => other,
        (Int32, Int64) | (Int32 | Int64, Double) | (Int32 | Int64 | Double, Decimal { .. }) => {
            other
        }
        _ => one,
    }
}

fn too_many_columns() -> Failure {
    Failure::data(format!(
        "the results have over {MAX_COLUMNS} fields; give a field whose names vary the type json in \
         shardmill.output.schema, or choose some in shardmill.output.columns"
    ))
}
