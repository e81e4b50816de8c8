//! From BSON's values to CQL's. It refuses all that the server would, and all that would change
//! the value, so that a result that has passed can be written.

use std::collections::HashSet;

use bson::{RawBinaryRef, RawBsonRef, RawDocument, spec::BinarySubtype};
use scylla::{
    cluster::metadata::{CollectionType, ColumnType, NativeType, UserDefinedType},
    value::{CqlDate, CqlDuration, CqlTime, CqlTimestamp, CqlValue, CqlVarint},
};
use shardmill_common::{Failure, Result, datum, json};
use uuid::Uuid;

use super::{
    canonical::canonical,
    numbers::{self, DAY_MS, EPOCH_DAY},
};

const DAY_NANOSECONDS: i64 = DAY_MS * 1_000_000;

pub fn from_bson(value: RawBsonRef, kind: &ColumnType) -> Result<Option<CqlValue>> {
    match value {
        RawBsonRef::Null | RawBsonRef::Undefined => Ok(None),
        value => present(value, kind).map(Some),
    }
}

fn present(value: RawBsonRef, kind: &ColumnType) -> Result<CqlValue> {
    match kind {
        ColumnType::Native(native) => {
            scalar(value, native).ok_or_else(|| misfit(value, wanted(native)))
        }
        ColumnType::Collection { typ: CollectionType::List(item), .. } => {
            Ok(CqlValue::List(each(&items(value)?, item)?))
        }
        ColumnType::Collection { typ: CollectionType::Set(item), .. } => {
            Ok(CqlValue::Set(each(&items(value)?, item)?))
        }
        ColumnType::Collection { typ: CollectionType::Map(key_kind, value_kind), .. } => {
            map(value, key_kind, value_kind)
        }
        ColumnType::Vector { typ: item, dimensions } => {
            Ok(CqlValue::Vector(each(&exactly(value, usize::from(*dimensions))?, item)?))
        }
        ColumnType::Tuple(_) if is_empty_binary(value) => Ok(CqlValue::Empty),
        ColumnType::Tuple(kinds) => {
            let parts = exactly(value, kinds.len())?.into_iter().zip(kinds);
            let parts = parts.map(|(part, kind)| from_bson(part, kind));
            Ok(CqlValue::Tuple(parts.collect::<Result<_>>()?))
        }
        ColumnType::UserDefinedType { definition, .. } => user_type(value, definition),
        _ => Err(Failure::data(format!("a value of the type {kind:?} cannot be written"))),
    }
}

fn scalar(value: RawBsonRef, kind: &NativeType) -> Option<CqlValue> {
    if is_empty_binary(value) && may_be_empty(kind) {
        return Some(CqlValue::Empty);
    }
    Some(match kind {
        NativeType::Text => CqlValue::Text(text(value)?),
        NativeType::Ascii => CqlValue::Ascii(text(value).filter(|text| text.is_ascii())?),
        NativeType::Inet => CqlValue::Inet(value.as_str()?.parse().ok()?),
        NativeType::Boolean => CqlValue::Boolean(value.as_bool()?),
        NativeType::TinyInt => CqlValue::TinyInt(numbers::whole(value)?),
        NativeType::SmallInt => CqlValue::SmallInt(numbers::whole(value)?),
        NativeType::Int => CqlValue::Int(numbers::whole(value)?),
        NativeType::BigInt => CqlValue::BigInt(numbers::whole(value)?),
        NativeType::Float => CqlValue::Float(numbers::float(value)?),
        NativeType::Double => CqlValue::Double(numbers::double(value)?),
        NativeType::Varint => {
            let bytes = numbers::varint(value)?.to_signed_bytes_be();
            CqlValue::Varint(CqlVarint::from_signed_bytes_be(bytes))
        }
        NativeType::Decimal => CqlValue::Decimal(numbers::to_decimal(&numbers::decimal(value)?)?),
        NativeType::Timestamp => CqlValue::Timestamp(CqlTimestamp(milliseconds(value)?)),
        NativeType::Date => {
            let midnight = milliseconds(value).filter(|time| time % DAY_MS == 0)?;
            CqlValue::Date(CqlDate((midnight / DAY_MS + EPOCH_DAY).try_into().ok()?))
        }
        NativeType::Time => {
            let time = numbers::whole(value).filter(|it| (0..DAY_NANOSECONDS).contains(it))?;
            CqlValue::Time(CqlTime(time))
        }
        NativeType::Duration => CqlValue::Duration(duration(value.as_document()?)?),
        NativeType::Uuid => CqlValue::Uuid(uuid(value)?),
        NativeType::Timeuuid => {
            CqlValue::Timeuuid(uuid(value).filter(|id| id.get_version_num() == 1)?.into())
        }
        NativeType::Blob => CqlValue::Blob(value.as_binary()?.bytes.into()),
        _ => return None,
    })
}

/// Completes "… is not".
fn wanted(kind: &NativeType) -> &'static str {
    match kind {
        NativeType::Text => "a string",
        NativeType::Ascii => "a string in ASCII",
        NativeType::Inet => "an IP address",
        NativeType::Boolean => "true or false",
        NativeType::TinyInt => "a whole number of 8 bits",
        NativeType::SmallInt => "a whole number of 16 bits",
        NativeType::Int => "a whole number of 32 bits",
        NativeType::BigInt => "a whole number of 64 bits",
        NativeType::Float => "a number in the range of a float",
        NativeType::Double => "a number that a double holds exactly",
        NativeType::Varint => "a whole number",
        NativeType::Decimal => "a finite number",
        NativeType::Timestamp => "a date",
        NativeType::Date => "a date at midnight UTC",
        NativeType::Time => "the nanoseconds of a time of day",
        NativeType::Duration => "{months, days, nanoseconds} of one sign",
        NativeType::Uuid => "a UUID",
        NativeType::Timeuuid => "a UUID of version 1",
        NativeType::Blob => "binary data",
        _ => "of a type that can be written",
    }
}

fn misfit(value: RawBsonRef, wanted: &str) -> Failure {
    Failure::data(format!("{} is not {wanted}", json::brief(value)))
}

fn is_empty_binary(value: RawBsonRef) -> bool {
    value.as_binary().is_some_and(|binary| binary.bytes.is_empty())
}

/// For text and blobs, to be empty is an ordinary value. The server refuses it for the rest.
fn may_be_empty(kind: &NativeType) -> bool {
    use NativeType::*;
    !matches!(kind, Text | Ascii | Blob | TinyInt | SmallInt | Date | Time | Duration | Counter)
}

fn text(value: RawBsonRef) -> Option<String> {
    match value {
        RawBsonRef::String(text) | RawBsonRef::Symbol(text) => Some(text.into()),
        RawBsonRef::ObjectId(id) => Some(id.to_hex()),
        _ => None,
    }
}

fn milliseconds(value: RawBsonRef) -> Option<i64> {
    match value {
        RawBsonRef::DateTime(date) => Some(date.timestamp_millis()),
        RawBsonRef::String(text) => json::parse_date(text).ok(),
        number => numbers::whole(number),
    }
}

fn uuid(value: RawBsonRef) -> Option<Uuid> {
    match value {
        RawBsonRef::Binary(RawBinaryRef { subtype: BinarySubtype::Uuid, bytes }) => {
            Uuid::from_slice(bytes).ok()
        }
        other => other.as_str()?.parse().ok(),
    }
}

fn duration(parts: &RawDocument) -> Option<CqlDuration> {
    let mut duration = CqlDuration { months: 0, days: 0, nanoseconds: 0 };
    for part in datum::fields(parts) {
        match part.ok()? {
            ("months", number) => duration.months = numbers::whole(number)?,
            ("days", number) => duration.days = numbers::whole(number)?,
            ("nanoseconds", number) => duration.nanoseconds = numbers::whole(number)?,
            _ => return None,
        }
    }
    let parts = [duration.months.into(), duration.days.into(), duration.nanoseconds];
    let has_one_sign = parts.iter().all(|&it| it >= 0) || parts.iter().all(|&it| it <= 0);
    has_one_sign.then_some(duration)
}

fn items(value: RawBsonRef<'_>) -> Result<Vec<RawBsonRef<'_>>> {
    let array = value.as_array().ok_or_else(|| misfit(value, "an array"))?;
    Ok(array.into_iter().collect::<Result<_, _>>()?)
}

fn exactly(value: RawBsonRef<'_>, count: usize) -> Result<Vec<RawBsonRef<'_>>> {
    let items = items(value)?;
    if items.len() == count {
        Ok(items)
    } else {
        Err(misfit(value, &format!("an array of {count}")))
    }
}

fn each(items: &[RawBsonRef], kind: &ColumnType) -> Result<Vec<CqlValue>> {
    items.iter().map(|&item| element(item, kind)).collect()
}

/// The server takes an empty number for a null when it is in a collection, and then fails.
fn element(value: RawBsonRef, kind: &ColumnType) -> Result<CqlValue> {
    match present(value, kind)? {
        CqlValue::Empty => {
            Err(Failure::data("a collection cannot hold an empty value of this type"))
        }
        element => Ok(element),
    }
}

fn map(value: RawBsonRef, key_kind: &ColumnType, value_kind: &ColumnType) -> Result<CqlValue> {
    let not_a_map = || misfit(value, "a document, or an array of {k, v}");
    let mut pairs = Vec::new();
    match value {
        RawBsonRef::Document(fields) => {
            for field in datum::fields(fields) {
                let (name, value) = field?;
                pairs.push((RawBsonRef::String(name), value));
            }
        }
        RawBsonRef::Array(entries) => {
            for entry in entries {
                let entry = entry?.as_document().filter(|it| it.iter().count() == 2);
                let entry = entry.ok_or_else(not_a_map)?;
                pairs.push(entry.get("k")?.zip(entry.get("v")?).ok_or_else(not_a_map)?);
            }
        }
        _ => return Err(not_a_map()),
    }

    let mut seen = HashSet::new();
    let mut entries = Vec::new();
    for (key, value) in pairs {
        let converted = element(key, key_kind)?;
        // The driver's values cannot be hashed.
        if !seen.insert(format!("{:?}", canonical(converted.clone(), true))) {
            return Err(Failure::data(format!("the map has the key {} twice", json::brief(key))));
        }
        entries.push((converted, element(value, value_kind)?));
    }
    Ok(CqlValue::Map(entries))
}

fn user_type(value: RawBsonRef, definition: &UserDefinedType) -> Result<CqlValue> {
    let document = value.as_document().ok_or_else(|| misfit(value, "a document"))?;
    let known = &definition.field_types;
    let mut fields: Vec<_> = known.iter().map(|(name, _)| (name.to_string(), None)).collect();
    for field in datum::fields(document) {
        let (name, value) = field?;
        let find = |name: &str| known.iter().position(|(own, _)| own == name);
        let Some(at) = find(name).or_else(|| find(&name.to_lowercase())) else {
            return Err(Failure::data(format!(
                "the type {} has no field {name:?}",
                definition.name
            )));
        };
        if fields[at].1.is_some() {
            return Err(Failure::data(format!("the field {} is given twice", fields[at].0)));
        }
        fields[at].1 = from_bson(value, &known[at].1).map_err(|failure| failure.during(name))?;
    }
    Ok(CqlValue::UserDefinedType {
        keyspace: definition.keyspace.to_string(),
        name: definition.name.to_string(),
        fields,
    })
}
