//! Makes documents of the rows that Arrow has read. A null field is left out.

use std::ops::Range;

use arrow_array::{Array, ArrowPrimitiveType, StructArray, cast::AsArray, types::*};
use arrow_schema::{DataType, TimeUnit};
use bson::{
    Binary, DateTime, Decimal128, RawBson, RawBsonRef,
    spec::{BinarySubtype, ElementType},
};
use chrono::NaiveTime;
use parquet::{basic::LogicalType, schema::types::ColumnDescPtr};
use serde::{Deserialize, Serialize};
use shardmill_common::{datum, json};

/// Among a file's own metadata. Another version gets another key.
pub const BSON_TYPES_KEY: &str = "shardmill.types.1";
const DAY_MS: i64 = 86_400_000;

/// The paths of the columns whose strings stand for other values. It is frozen.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BsonTypesV1 {
    pub object_ids: Vec<Vec<String>>,
    pub json: Vec<Vec<String>>,
}

/// What Arrow's type does not tell of a field, and the same for the fields under it.
pub enum Conversion {
    Nested(Vec<Self>),
    Plain,
    ObjectId,
    Json,
    Uuid,
}

impl Conversion {
    /// It takes those of `columns` that the type has.
    pub fn new(
        data_type: &DataType,
        columns: &mut dyn Iterator<Item = ColumnDescPtr>,
        types: &BsonTypesV1,
    ) -> Self {
        match data_type {
            DataType::Struct(fields) => Self::Nested(
                fields.iter().map(|it| Self::new(it.data_type(), columns, types)).collect(),
            ),
            DataType::List(inner) | DataType::Map(inner, _) => {
                Self::new(inner.data_type(), columns, types)
            }
            _ => match columns.next() {
                Some(it) if types.object_ids.iter().any(|path| path == it.path().parts()) => {
                    Self::ObjectId
                }
                Some(it) if types.json.iter().any(|path| path == it.path().parts()) => Self::Json,
                Some(it) if it.logical_type_ref() == Some(&LogicalType::Uuid) => Self::Uuid,
                _ => Self::Plain,
            },
        }
    }

    pub fn write_document(
        &self,
        rows: &StructArray,
        row: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        datum::write_document(out, |out| {
            for (position, (field, values)) in rows.fields().iter().zip(rows.columns()).enumerate()
            {
                if !is_null(values, row) {
                    self.inner(position).write_field(field.name(), values, row, out)?;
                }
            }
            Ok(())
        })
    }

    fn write_field(
        &self,
        name: &str,
        values: &dyn Array,
        row: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        if name.contains('\0') {
            return Err(format!("the name {name:?} has a NUL character, which no field may"));
        }
        match (values.data_type(), self) {
            _ if is_null(values, row) => datum::write_field(name, RawBsonRef::Null, out),
            (DataType::Struct(_), _) => {
                datum::write_header(ElementType::EmbeddedDocument as u8, name, out);
                self.write_document(values.as_struct(), row, out)?;
            }
            (DataType::List(_), _) => {
                let list = values.as_list::<i32>();
                self.write_array(name, list.values(), span(list.value_offsets(), row), out)?;
            }
            (DataType::Map(..), _) => {
                let map = values.as_map();
                let entries = span(map.value_offsets(), row);
                // Other keys than text cannot be names, so those entries become `{key, value}`.
                let Some(keys) = map.keys().as_string_opt::<i32>() else {
                    return self.write_array(name, map.entries(), entries, out);
                };
                datum::write_header(ElementType::EmbeddedDocument as u8, name, out);
                datum::write_document(out, |out| {
                    entries.into_iter().try_for_each(|it| {
                        self.inner(1).write_field(keys.value(it), map.values(), it, out)
                    })
                })?;
            }
            (DataType::Utf8, _) => {
                let text = values.as_string::<i32>().value(row);
                let restored = self.restore(text);
                datum::write_field(
                    name,
                    restored.as_ref().map_or(text.into(), RawBson::as_raw_bson_ref),
                    out,
                );
            }
            (data_type, _) => {
                let value = self.scalar(values, row);
                let value = value.ok_or_else(|| {
                    format!("the column {name} has a {data_type} that BSON cannot hold")
                })?;
                datum::write_field(name, value.as_raw_bson_ref(), out);
            }
        }
        Ok(())
    }

    fn write_array(
        &self,
        name: &str,
        values: &dyn Array,
        rows: Range<usize>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        datum::write_header(ElementType::Array as u8, name, out);
        datum::write_document(out, |out| {
            rows.enumerate()
                .try_for_each(|(index, row)| self.write_field(&index.to_string(), values, row, out))
        })
    }

    fn inner(&self, position: usize) -> &Self {
        match self {
            Self::Nested(fields) => fields.get(position).unwrap_or(&Self::Plain),
            _ => &Self::Plain,
        }
    }

    /// Another program may have changed a column and kept the note on it, so text may stay text.
    fn restore(&self, text: &str) -> Option<RawBson> {
        match self {
            Self::ObjectId => text.parse().ok().map(RawBson::ObjectId),
            Self::Json => json::parse_value(text).ok()?.try_into().ok(),
            _ => None,
        }
    }

    fn scalar(&self, values: &dyn Array, row: usize) -> Option<RawBson> {
        let binary = |bytes: &[u8]| {
            let subtype = if matches!(self, Self::Uuid) {
                BinarySubtype::Uuid
            } else {
                BinarySubtype::Generic
            };
            RawBson::Binary(Binary { subtype, bytes: bytes.into() })
        };
        let date = |milliseconds| RawBson::DateTime(DateTime::from_millis(milliseconds));
        Some(match values.data_type() {
            DataType::Boolean => values.as_boolean().value(row).into(),
            DataType::Int8 => i32::from(at::<Int8Type>(values, row)).into(),
            DataType::Int16 => i32::from(at::<Int16Type>(values, row)).into(),
            DataType::Int32 => at::<Int32Type>(values, row).into(),
            DataType::Int64 => at::<Int64Type>(values, row).into(),
            DataType::UInt8 => i32::from(at::<UInt8Type>(values, row)).into(),
            DataType::UInt16 => i32::from(at::<UInt16Type>(values, row)).into(),
            DataType::UInt32 => i64::from(at::<UInt32Type>(values, row)).into(),
            DataType::UInt64 => {
                let number = at::<UInt64Type>(values, row);
                i64::try_from(number).ok().map(RawBson::Int64).or_else(|| decimal(number, 0))?
            }
            DataType::Float16 => at::<Float16Type>(values, row).to_f64().into(),
            DataType::Float32 => f64::from(at::<Float32Type>(values, row)).into(),
            DataType::Float64 => at::<Float64Type>(values, row).into(),
            DataType::Decimal128(_, scale) => decimal(at::<Decimal128Type>(values, row), *scale)?,
            DataType::Decimal256(_, scale) => decimal(at::<Decimal256Type>(values, row), *scale)?,
            DataType::Date32 => date(i64::from(at::<Date32Type>(values, row)) * DAY_MS),
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                date(at::<TimestampMillisecondType>(values, row))
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                date(at::<TimestampMicrosecondType>(values, row).div_euclid(1000))
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                date(at::<TimestampNanosecondType>(values, row).div_euclid(1_000_000))
            }
            DataType::Time32(TimeUnit::Millisecond) => {
                time(values.as_primitive::<Time32MillisecondType>().value_as_time(row))?
            }
            DataType::Time64(TimeUnit::Microsecond) => {
                time(values.as_primitive::<Time64MicrosecondType>().value_as_time(row))?
            }
            DataType::Time64(TimeUnit::Nanosecond) => {
                time(values.as_primitive::<Time64NanosecondType>().value_as_time(row))?
            }
            DataType::Binary => binary(values.as_binary::<i32>().value(row)),
            DataType::FixedSizeBinary(_) => binary(values.as_fixed_size_binary().value(row)),
            _ => return None,
        })
    }
}

fn is_null(values: &dyn Array, row: usize) -> bool {
    values.is_null(row) || *values.data_type() == DataType::Null
}

fn at<T: ArrowPrimitiveType>(values: &dyn Array, row: usize) -> T::Native {
    values.as_primitive::<T>().value(row)
}

fn span(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

/// `None` if it has more digits than a BSON decimal.
fn decimal(units: impl std::fmt::Display, scale: i8) -> Option<RawBson> {
    format!("{units}E{}", -i32::from(scale)).parse::<Decimal128>().ok().map(RawBson::Decimal128)
}

/// BSON has no time of day.
fn time(time: Option<NaiveTime>) -> Option<RawBson> {
    Some(time?.to_string().into())
}
