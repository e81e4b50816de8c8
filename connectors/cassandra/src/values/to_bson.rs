//! From CQL's values to BSON's.

use bson::{
    Binary, DateTime, RawArrayBuf, RawBson, RawBsonRef, RawDocumentBuf, raw::CStr, rawdoc,
    spec::BinarySubtype,
};
use scylla::{
    cluster::metadata::{CollectionType, ColumnType, NativeType},
    deserialize::{FrameSlice, value::DeserializeValue},
    value::{CqlDuration, CqlValue},
};
use shardmill_common::{Failure, Result};

use super::numbers::{self, DAY_MS, EPOCH_DAY};
use crate::error;

/// A cell of a page. The most common types need no copy.
pub enum ReadCell<'a> {
    Borrowed(RawBsonRef<'a>),
    Converted(RawBson),
}

impl<'a> ReadCell<'a> {
    #[inline]
    pub fn new(bytes: Option<FrameSlice<'a>>, kind: &ColumnType) -> Result<Self> {
        if let Some(value) = bytes.and_then(|bytes| borrowed(bytes.as_slice(), kind)) {
            return Ok(Self::Borrowed(value));
        }
        to_bson(Option::deserialize(kind, bytes).map_err(error::of_reply)?, kind)
            .map(Self::Converted)
    }

    pub fn value(&self) -> RawBsonRef<'_> {
        match self {
            Self::Borrowed(value) => *value,
            Self::Converted(value) => value.as_raw_bson_ref(),
        }
    }
}

fn borrowed<'a>(bytes: &'a [u8], kind: &ColumnType) -> Option<RawBsonRef<'a>> {
    let ColumnType::Native(native) = kind else { return None };
    Some(match native {
        NativeType::Text => str::from_utf8(bytes).ok()?.into(),
        NativeType::Int => i32::from_be_bytes(bytes.try_into().ok()?).into(),
        NativeType::BigInt => i64::from_be_bytes(bytes.try_into().ok()?).into(),
        NativeType::Double => f64::from_be_bytes(bytes.try_into().ok()?).into(),
        _ => return None,
    })
}

pub fn to_bson(value: Option<CqlValue>, kind: &ColumnType) -> Result<RawBson> {
    let Some(value) = value else { return Ok(RawBson::Null) };
    Ok(match (value, kind) {
        (CqlValue::Ascii(text) | CqlValue::Text(text), _) => text.into(),
        (CqlValue::Inet(address), _) => address.to_string().into(),
        (CqlValue::Boolean(flag), _) => flag.into(),
        (CqlValue::TinyInt(number), _) => i32::from(number).into(),
        (CqlValue::SmallInt(number), _) => i32::from(number).into(),
        (CqlValue::Int(number), _) => number.into(),
        (CqlValue::BigInt(number), _) => number.into(),
        (CqlValue::Counter(counter), _) => counter.0.into(),
        (CqlValue::Time(time), _) => time.0.into(),
        (CqlValue::Float(number), _) => f64::from(number).into(),
        (CqlValue::Double(number), _) => number.into(),
        (CqlValue::Varint(number), _) => numbers::exact_bson(&numbers::of_varint(&number)),
        (CqlValue::Decimal(number), _) => numbers::exact_bson(&numbers::of_decimal(&number)),
        (CqlValue::Timestamp(time), _) => DateTime::from_millis(time.0).into(),
        (CqlValue::Date(day), _) => {
            DateTime::from_millis((i64::from(day.0) - EPOCH_DAY) * DAY_MS).into()
        }
        (CqlValue::Duration(CqlDuration { months, days, nanoseconds }), _) => {
            rawdoc! {"months": months, "days": days, "nanoseconds": nanoseconds}.into()
        }
        (CqlValue::Uuid(id), _) => binary(BinarySubtype::Uuid, id.into()),
        (CqlValue::Timeuuid(id), _) => binary(BinarySubtype::Uuid, id.as_bytes().into()),
        (CqlValue::Blob(bytes), _) => binary(BinarySubtype::Generic, bytes),
        // Even a number can be stored as no bytes at all, which is not null.
        (CqlValue::Empty, _) => binary(BinarySubtype::Generic, Vec::new()),
        (
            CqlValue::List(items) | CqlValue::Set(items) | CqlValue::Vector(items),
            ColumnType::Vector { typ: item_kind, .. }
            | ColumnType::Collection {
                typ: CollectionType::List(item_kind) | CollectionType::Set(item_kind),
                ..
            },
        ) => array(items.into_iter().map(|item| to_bson(Some(item), item_kind)))?,
        (CqlValue::Tuple(items), ColumnType::Tuple(kinds)) => {
            array(items.into_iter().zip(kinds).map(|(item, kind)| to_bson(item, kind)))?
        }
        (
            CqlValue::Map(entries),
            ColumnType::Collection { typ: CollectionType::Map(key_kind, value_kind), .. },
        ) => map(entries, key_kind, value_kind)?,
        (
            CqlValue::UserDefinedType { fields, .. },
            ColumnType::UserDefinedType { definition, .. },
        ) => {
            let mut document = RawDocumentBuf::new();
            for ((name, value), (_, kind)) in fields.into_iter().zip(&definition.field_types) {
                document.append(field_name(&name)?, to_bson(value, kind)?);
            }
            document.into()
        }
        _ => return Err(Failure::data(format!("a value of the type {kind:?} cannot be read"))),
    })
}

pub fn field_name(name: &str) -> Result<&CStr> {
    name.try_into().map_err(|_| Failure::data(format!("{name:?} cannot be the name of a field")))
}

fn binary(subtype: BinarySubtype, bytes: Vec<u8>) -> RawBson {
    Binary { subtype, bytes }.into()
}

fn array(items: impl Iterator<Item = Result<RawBson>>) -> Result<RawBson> {
    Ok(items.collect::<Result<RawArrayBuf>>()?.into())
}

/// A document if the keys can be names of fields, and otherwise an array of `{k, v}`.
fn map(
    entries: Vec<(CqlValue, CqlValue)>,
    key_kind: &ColumnType,
    value_kind: &ColumnType,
) -> Result<RawBson> {
    let has_text_keys =
        matches!(key_kind, ColumnType::Native(NativeType::Text | NativeType::Ascii));
    let name_of = |key: &CqlValue| key.as_text().or(key.as_ascii()).cloned().unwrap_or_default();
    if has_text_keys && entries.iter().all(|(key, _)| !name_of(key).contains('\0')) {
        let mut document = RawDocumentBuf::new();
        for (key, value) in entries {
            document.append(field_name(&name_of(&key))?, to_bson(Some(value), value_kind)?);
        }
        return Ok(document.into());
    }
    array(entries.into_iter().map(|(key, value)| {
        let key = to_bson(Some(key), key_kind)?;
        let value = to_bson(Some(value), value_kind)?;
        Ok(rawdoc! {"k": key, "v": value}.into())
    }))
}
