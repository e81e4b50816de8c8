//! A column that holds no others: its types, and its values until a row group is written.

use bson::{Bson, RawBsonRef, spec::BinarySubtype};
use bytes::Bytes;
use parquet::{
    basic::{LogicalType, Repetition, TimeUnit, Type as PhysicalType},
    data_type::{
        BoolType, ByteArray, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, Int32Type,
        Int64Type,
    },
    errors::ParquetError,
    file::writer::SerializedColumnWriter,
    schema::types::Type,
};
use serde::{Deserialize, Serialize};
use shardmill_common::json;

/// What 16 bytes hold, and the most that other readers take.
pub const MAX_PRECISION: u8 = 38;
const FIXED_BYTES: i32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LeafType {
    Boolean,
    Int32,
    Int64,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Date,
    /// As a string of hexadecimal digits.
    ObjectId,
    Binary,
    Uuid,
    /// Any value, as a string of canonical Extended JSON.
    Json,
    /// Any value, as a table's cell would have it.
    Text,
}

const NAMES: [(&str, LeafType); 14] = [
    ("boolean", LeafType::Boolean),
    ("int32", LeafType::Int32),
    ("int64", LeafType::Int64),
    ("double", LeafType::Double),
    ("string", LeafType::String),
    ("date", LeafType::Date),
    ("objectId", LeafType::ObjectId),
    ("binary", LeafType::Binary),
    ("uuid", LeafType::Uuid),
    ("json", LeafType::Json),
    ("text", LeafType::Text),
    ("bool", LeafType::Boolean),
    ("int", LeafType::Int32),
    ("long", LeafType::Int64),
];

impl LeafType {
    pub fn parse(name: &str) -> Result<Self, String> {
        let decimal = || {
            let name = name.to_lowercase().replace(' ', "");
            let (precision, scale) =
                name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
            let is_valid = (1..=MAX_PRECISION).contains(&precision) && scale <= precision;
            is_valid.then_some(Self::Decimal { precision, scale })
        };
        let named = NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        named.map(|&(_, leaf)| leaf).or_else(decimal).ok_or_else(|| {
            let names = NAMES.map(|(name, _)| name).join(", ");
            format!("{name:?} is no type; use one of {names}, or one like decimal(10,2)")
        })
    }

    pub fn name(self) -> String {
        match (self, NAMES.iter().find(|(_, leaf)| *leaf == self)) {
            (Self::Decimal { precision, scale }, _) => format!("decimal({precision},{scale})"),
            (_, named) => named.map(|(name, _)| *name).unwrap_or_default().into(),
        }
    }

    pub fn to_parquet(self, name: &str) -> Result<Type, ParquetError> {
        let (physical, logical) = match self {
            Self::Boolean => (PhysicalType::BOOLEAN, None),
            Self::Int32 => (PhysicalType::INT32, None),
            Self::Int64 => (PhysicalType::INT64, None),
            Self::Double => (PhysicalType::DOUBLE, None),
            Self::Date => {
                (PhysicalType::INT64, Some(LogicalType::timestamp(true, TimeUnit::MILLIS)))
            }
            Self::Decimal { precision, scale } => {
                let decimal = LogicalType::decimal(scale.into(), precision.into());
                (PhysicalType::FIXED_LEN_BYTE_ARRAY, Some(decimal))
            }
            Self::Uuid => (PhysicalType::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)),
            Self::Binary => (PhysicalType::BYTE_ARRAY, None),
            Self::String | Self::ObjectId | Self::Json | Self::Text => {
                (PhysicalType::BYTE_ARRAY, Some(LogicalType::String))
            }
        };
        let mut column = Type::primitive_type_builder(name, physical).with_logical_type(logical);
        if physical == PhysicalType::FIXED_LEN_BYTE_ARRAY {
            column = column.with_length(FIXED_BYTES);
        }
        if let Self::Decimal { precision, scale } = self {
            column = column.with_precision(precision.into()).with_scale(scale.into());
        }
        column.with_repetition(Repetition::OPTIONAL).build()
    }
}

/// Where a value, or the lack of one, stands in its row. Parquet's documentation has the terms.
#[derive(Clone, Copy, Default)]
pub struct Levels {
    pub definition: i16,
    pub repetition: i16,
}

pub struct LeafColumn {
    pub leaf: LeafType,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    /// The values, back to back. Numbers are little-endian, and decimals big-endian.
    bytes: Vec<u8>,
    /// Where each ends, unless they are numbers.
    ends: Vec<usize>,
}

impl LeafColumn {
    pub fn new(leaf: LeafType) -> Self {
        Self { leaf, definitions: vec![], repetitions: vec![], bytes: vec![], ends: vec![] }
    }

    pub fn push_null(&mut self, levels: Levels) {
        self.definitions.push(levels.definition);
        self.repetitions.push(levels.repetition);
    }

    /// `None` if the column cannot hold the value exactly.
    pub fn push(&mut self, value: RawBsonRef, levels: Levels) -> Option<()> {
        use {LeafType as Leaf, RawBsonRef as Value};
        match (self.leaf, value) {
            (Leaf::Boolean, Value::Boolean(truth)) => self.bytes.push(truth.into()),
            (Leaf::Int32, _) => self.bytes.extend(i32::try_from(whole(value)?).ok()?.to_le_bytes()),
            (Leaf::Int64, _) => self.bytes.extend(whole(value)?.to_le_bytes()),
            (Leaf::Double, Value::Double(number)) => self.bytes.extend(number.to_le_bytes()),
            (Leaf::Double, _) => {
                let long = whole(value).filter(|&it| it as f64 as i128 == it.into())?;
                self.bytes.extend((long as f64).to_le_bytes());
            }
            (Leaf::Date, Value::DateTime(date)) => {
                self.bytes.extend(date.timestamp_millis().to_le_bytes())
            }
            (Leaf::Decimal { precision, scale }, _) => {
                self.push_bytes(&scaled(value, precision, scale)?.to_be_bytes());
            }
            (Leaf::String, Value::String(text)) => self.push_bytes(text.as_bytes()),
            (Leaf::ObjectId, Value::ObjectId(id)) => self.push_bytes(id.to_hex().as_bytes()),
            (Leaf::Binary, Value::Binary(it)) if it.subtype == BinarySubtype::Generic => {
                self.push_bytes(it.bytes)
            }
            (Leaf::Uuid, Value::Binary(it))
                if it.subtype == BinarySubtype::Uuid && it.bytes.len() == FIXED_BYTES as usize =>
            {
                self.push_bytes(it.bytes);
            }
            (Leaf::Json, _) => self.push_bytes(json::exact(Bson::try_from(value).ok()?).as_bytes()),
            (Leaf::Text, _) => self.push_bytes(json::plain_text(value).ok()?.as_bytes()),
            _ => return None,
        }
        self.push_null(levels);
        Some(())
    }

    fn push_bytes(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.ends.push(self.bytes.len());
    }

    /// Writes all that it holds, and is then empty.
    pub fn drain_into(&mut self, out: &mut SerializedColumnWriter) -> Result<(), ParquetError> {
        let mut held = std::mem::replace(self, Self::new(self.leaf));
        let bytes = Bytes::from(std::mem::take(&mut held.bytes));
        let starts = [0].into_iter().chain(held.ends.iter().copied());
        let arrays =
            starts.zip(&held.ends).map(|(start, &end)| ByteArray::from(bytes.slice(start..end)));
        let (fours, eights) =
            (bytes.as_chunks().0.iter().copied(), bytes.as_chunks().0.iter().copied());
        match self.leaf {
            LeafType::Boolean => held.write::<BoolType>(bytes.iter().map(|&it| it == 1), out),
            LeafType::Int32 => held.write::<Int32Type>(fours.map(i32::from_le_bytes), out),
            LeafType::Int64 | LeafType::Date => {
                held.write::<Int64Type>(eights.map(i64::from_le_bytes), out)
            }
            LeafType::Double => held.write::<DoubleType>(eights.map(f64::from_le_bytes), out),
            LeafType::Decimal { .. } | LeafType::Uuid => {
                held.write::<FixedLenByteArrayType>(arrays.map(Into::into), out)
            }
            _ => held.write::<ByteArrayType>(arrays, out),
        }
    }

    fn write<T: DataType>(
        &self,
        values: impl Iterator<Item = T::T>,
        out: &mut SerializedColumnWriter,
    ) -> Result<(), ParquetError> {
        let values: Vec<_> = values.collect();
        out.typed::<T>()
            .write_batch(&values, Some(&self.definitions), Some(&self.repetitions))
            .map(drop)
    }
}

fn whole(value: RawBsonRef) -> Option<i64> {
    match value {
        RawBsonRef::Int32(number) => Some(number.into()),
        RawBsonRef::Int64(number) => Some(number),
        RawBsonRef::Double(number) if number.fract() == 0.0 => (number as i128).try_into().ok(),
        _ => None,
    }
}

/// A number as so many units of the last decimal place. A double counts as it would be printed.
fn scaled(value: RawBsonRef, precision: u8, scale: u8) -> Option<i128> {
    let (digits, exponent) = match value {
        RawBsonRef::Decimal128(number) => decimal_parts(&number.to_string())?,
        RawBsonRef::Double(number) => decimal_parts(&format!("{number:E}"))?,
        _ => (whole(value)?.into(), 0),
    };
    let shift = exponent + i32::from(scale);
    let power = 10_i128.checked_pow(shift.unsigned_abs());
    let units = match shift {
        _ if digits == 0 => 0,
        0.. => digits.checked_mul(power?)?,
        _ => power.filter(|power| digits % power == 0).map(|power| digits / power)?,
    };
    (units.abs() < 10_i128.pow(precision.into())).then_some(units)
}

/// The digits of a number such as `-1.10E+5`, and the power of ten by which to multiply them.
pub fn decimal_parts(text: &str) -> Option<(i128, i32)> {
    let (number, exponent) = text.split_once('E').unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = [whole, fraction].concat().parse().ok()?;
    Some((digits, exponent.parse::<i32>().ok()? - fraction.len() as i32))
}
