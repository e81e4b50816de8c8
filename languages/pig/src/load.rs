//! Documents and lines as rows, by the rules of mongo-hadoop's loaders.

use std::rc::Rc;

use bson::{RawBsonRef, RawDocument, spec::BinarySubtype};
use shardmill_common::Result;

use crate::{
    cast::{self, parse_double},
    types::{Field, Schema, Type},
    value::Value,
};

#[derive(Clone)]
pub enum Loader {
    /// Of `{line}`. With no separator, the line is one field.
    Lines { separator: Option<char>, schema: Schema },
    /// The document is one map.
    Whole,
    /// Each column is the field of its name. One that nothing uses has no name, and is left null.
    Fields(Vec<Field>),
}

impl Loader {
    /// `None` for a blank line.
    pub fn row(&self, document: &RawDocument) -> Result<Option<Vec<Value>>> {
        Ok(match self {
            Self::Lines { separator, schema } => {
                let is_blank = |line: &&str| {
                    line.chars().all(|letter| letter.is_whitespace() && Some(letter) != *separator)
                };
                let line = Some(document.get_str("line")?).filter(|line| !is_blank(line));
                line.map(|line| {
                    cast::fields(line.split(|letter| Some(letter) == *separator), schema)
                })
            }
            Self::Whole => Some(vec![untyped(document.into())?]),
            Self::Fields(fields) => Some(by_name(document, fields, typed)?),
        })
    }

    /// Why `document` gave a null in this column, unless it holds none there.
    pub fn mismatch(&self, document: &RawDocument, column: usize) -> Option<Mismatch> {
        match self {
            Self::Lines { separator, schema: Some(_) } => {
                match document
                    .get_str("line")
                    .ok()?
                    .split(|letter| Some(letter) == *separator)
                    .nth(column)
                {
                    Some(text) => (!text.trim().is_empty()).then_some(Mismatch::Type),
                    None => Some(Mismatch::Absent),
                }
            }
            Self::Fields(fields) => {
                let value = document.get(fields[column].name.as_ref()?).ok()??;
                (!matches!(value, RawBsonRef::Null | RawBsonRef::Undefined))
                    .then_some(Mismatch::Type)
            }
            _ => None,
        }
    }

    pub fn warning(&self, column: usize, misfit: Mismatch) -> Option<String> {
        let (field, advice) = match self {
            Self::Lines { schema, .. } => {
                (schema.as_ref()?.get(column)?, "check the separator and the schema")
            }
            Self::Fields(fields) => (fields.get(column)?, "check the schema"),
            Self::Whole => return None,
        };
        let name = field.name.clone().unwrap_or(format!("${column}"));
        Some(match misfit {
            Mismatch::Absent => {
                format!("LOAD gave null for {name} where the line has too few fields; {advice}")
            }
            Mismatch::Type if field.kind == Type::Date => {
                format!(
                    "LOAD gave null for {name} where it is no datetime; load it as a chararray, \
                     and use ToDate"
                )
            }
            Mismatch::Type => {
                format!("LOAD gave null for {name} where it is no {}; {advice}", field.kind)
            }
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    Absent,
    Type,
}

type Convert = fn(RawBsonRef, &Type) -> Result<Value>;

fn by_name(document: &RawDocument, fields: &[Field], convert: Convert) -> Result<Vec<Value>> {
    let column = |field: &Field| match field
        .name
        .as_ref()
        .map(|name| document.get(name))
        .transpose()?
        .flatten()
    {
        Some(value) => convert(value, &field.kind),
        None => Ok(Value::Null),
    };
    fields.iter().map(column).collect()
}

fn untyped(value: RawBsonRef) -> Result<Value> {
    Ok(match value {
        RawBsonRef::Null | RawBsonRef::Undefined => Value::Null,
        RawBsonRef::Boolean(flag) => Value::Boolean(flag),
        RawBsonRef::Int32(number) => Value::Int(number),
        RawBsonRef::Int64(number) => Value::Long(number),
        RawBsonRef::Double(number) => Value::Double(number),
        RawBsonRef::String(text) | RawBsonRef::Symbol(text) => text.into(),
        RawBsonRef::DateTime(date) => Value::Long(date.timestamp_millis()),
        RawBsonRef::ObjectId(id) => id.to_hex().into(),
        RawBsonRef::Binary(binary)
            if binary.subtype == BinarySubtype::Uuid && binary.bytes.len() == 16 =>
        {
            binary
                .bytes
                .try_into()
                .ok()
                .map(|bytes| bson::Uuid::from_bytes(bytes).to_string())
                .into()
        }
        RawBsonRef::Array(array) => {
            Value::Tuple(array.into_iter().map(|item| untyped(item?)).collect::<Result<_>>()?)
        }
        RawBsonRef::Document(document) => entries(document, &Type::Bytes, typed)?,
        other => Value::Bson(Rc::new(other.into())),
    })
}

fn entries(document: &RawDocument, kind: &Type, convert: Convert) -> Result<Value> {
    let entry = |field: bson::error::Result<(&bson::raw::CStr, RawBsonRef)>| {
        let (name, value) = field?;
        Ok((name.as_str().into(), convert(value, kind)?))
    };
    document.iter().map(entry).collect::<Result<_>>().map(Value::Map)
}

/// A tuple takes a subdocument by its names or an array by position, and a bag an array of those or
/// of plain values.
fn complex(value: RawBsonRef, kind: &Type, convert: Convert) -> Result<Value> {
    Ok(match (value, kind) {
        (RawBsonRef::Document(document), Type::Map(kind)) => entries(document, kind, convert)?,
        (RawBsonRef::Document(document), Type::Tuple(Some(fields))) => {
            Value::Tuple(by_name(document, fields, convert)?.into())
        }
        (RawBsonRef::Document(document), Type::Tuple(None)) => Value::Tuple(
            untyped(document.into())?.entries().iter().map(|(_, value)| value.clone()).collect(),
        ),
        (RawBsonRef::Array(_), Type::Tuple(_)) => cast::cast(untyped(value)?, kind),
        (RawBsonRef::Array(array), Type::Bag(schema)) => {
            let tuple = |item: RawBsonRef| match (item, schema.as_deref()) {
                (RawBsonRef::Document(_), Some([only @ Field { kind: Type::Map(_), .. }])) => {
                    convert(item, &only.kind)
                }
                (RawBsonRef::Document(_) | RawBsonRef::Array(_), _) => {
                    convert(item, &Type::Tuple(schema.clone()))
                }
                (_, Some([only])) => convert(item, &only.kind),
                _ => untyped(item),
            };
            Value::bag_of(
                array.into_iter().map(|item| tuple(item?)).collect::<Result<Vec<_>>>()?.into_iter(),
            )
        }
        _ => Value::Null,
    })
}

/// mongo-hadoop parsed a number's text again, so the double 19.0 is no `int`.
fn typed(value: RawBsonRef, kind: &Type) -> Result<Value> {
    let whole = || {
        value.as_i32().map(i64::from).or(value.as_i64()).or_else(|| value.as_str()?.parse().ok())
    };
    let double = || match value {
        RawBsonRef::Decimal128(number) => parse_double(&number.to_string()),
        RawBsonRef::String(text) => parse_double(text),
        _ => value.as_f64().or_else(|| whole().map(|number| number as f64)),
    };
    Ok(match (value, kind) {
        (RawBsonRef::Null | RawBsonRef::Undefined, _) | (_, Type::Null | Type::Bytes) => {
            untyped(value)?
        }
        (RawBsonRef::DateTime(date), Type::Date) => Value::utc(date.timestamp_millis()),
        // As Java's `Date` prints itself.
        (RawBsonRef::DateTime(date), Type::Text) => {
            let date = Value::utc(date.timestamp_millis()).date();
            date.map(|date| date.format("%a %b %d %H:%M:%S UTC %Y").to_string()).into()
        }
        (RawBsonRef::Document(_) | RawBsonRef::Array(_), Type::Text) => {
            Value::Bson(Rc::new(value.into())).to_string().into()
        }
        (_, Type::Text) => cast::cast(untyped(value)?, kind),
        (_, Type::Boolean) => value.as_bool().map(Value::Boolean).into(),
        (_, Type::Int) => whole().and_then(|number| number.try_into().ok()).map(Value::Int).into(),
        (_, Type::Long) => whole().map(Value::Long).into(),
        (_, Type::Float) => double().map(|number| Value::Float(number as f32)).into(),
        (_, Type::Double) => double().map(Value::Double).into(),
        _ => complex(value, kind, typed)?,
    })
}

/// What a JavaScript function has returned. Its numbers are all doubles, so they are cast.
pub fn returned(value: RawBsonRef, kind: &Type) -> Result<Value> {
    match (value, kind) {
        _ if kind.is_complex() => complex(value, kind, returned),
        (RawBsonRef::DateTime(date), _) => {
            Ok(cast::cast(Value::utc(date.timestamp_millis()), kind))
        }
        (RawBsonRef::Double(number), Type::Text) if number.fract() == 0.0 => {
            Ok(number.to_string().into())
        }
        _ => Ok(cast::cast(untyped(value)?, kind)),
    }
}
