//! Which BSON values fit which of Spark's types. Only `float` rounds: for any other type, a value
//! that would have to be rounded does not fit.

use std::borrow::Cow;

use bson::{RawBsonRef, Uuid, spec::BinarySubtype};
use shardmill_common::json;

pub const DAY_MILLISECONDS: i64 = 86_400_000;

pub fn whole(value: RawBsonRef) -> Option<i64> {
    match value {
        RawBsonRef::Int32(number) => Some(number.into()),
        RawBsonRef::Int64(number) => Some(number),
        RawBsonRef::Double(number) if number.fract() == 0.0 => i64::try_from(number as i128).ok(),
        _ => None,
    }
}

/// A whole number that fits a narrower type.
pub fn narrow<T: TryFrom<i64>>(value: RawBsonRef) -> Option<T> {
    whole(value)?.try_into().ok()
}

pub fn double(value: RawBsonRef) -> Option<f64> {
    if let RawBsonRef::Double(number) = value {
        return Some(number);
    }
    let number = whole(value)?;
    let converted = number as f64;
    (converted as i128 == i128::from(number)).then_some(converted)
}

/// It may round, but not overflow.
pub fn float(value: RawBsonRef) -> Option<f32> {
    let number = double(value)?;
    let rounded = number as f32;
    (rounded.is_finite() == number.is_finite()).then_some(rounded)
}

/// The number times ten to the power of `scale`. A double counts as the shortest digits that stand
/// for it.
pub fn decimal(value: RawBsonRef, precision: u8, scale: i8) -> Option<i128> {
    let text = match value {
        RawBsonRef::Decimal128(number) => number.to_string(),
        RawBsonRef::Double(number) => format!("{number:E}"),
        other => whole(other)?.to_string(),
    };
    let (digits, exponent) = text.split_once('E').unwrap_or((&text, "0"));
    let (units, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let digits: i128 = [units, fraction].concat().parse().ok()?;
    let shift = exponent.parse::<i32>().ok()? - fraction.len() as i32 + i32::from(scale);
    let scaled = match 10_i128.checked_pow(shift.unsigned_abs()) {
        _ if digits == 0 => 0,
        Some(factor) if shift >= 0 => digits.checked_mul(factor)?,
        Some(factor) if digits % factor == 0 => digits / factor,
        _ => return None,
    };
    (scaled.unsigned_abs() < 10_u128.checked_pow(precision.into())?).then_some(scaled)
}

pub fn microseconds(value: RawBsonRef) -> Option<i64> {
    value.as_datetime()?.timestamp_millis().checked_mul(1000)
}

/// Of a date at midnight, UTC.
pub fn days(value: RawBsonRef) -> Option<i32> {
    let milliseconds = value.as_datetime()?.timestamp_millis();
    if milliseconds % DAY_MILLISECONDS != 0 {
        return None;
    }
    (milliseconds / DAY_MILLISECONDS).try_into().ok()
}

pub fn object_id(value: RawBsonRef) -> Option<String> {
    Some(value.as_object_id()?.to_hex())
}

pub fn uuid(value: RawBsonRef) -> Option<String> {
    let binary = value.as_binary().filter(|binary| binary.subtype == BinarySubtype::Uuid)?;
    Some(Uuid::from_bytes(binary.bytes.try_into().ok()?).to_string())
}

/// As in Hive, anything is a string. What has no text of its own is relaxed Extended JSON.
pub fn text(value: RawBsonRef<'_>) -> Option<Cow<'_, str>> {
    if let RawBsonRef::String(text) = value {
        return Some(text.into());
    }
    if let Some(id) = object_id(value).or_else(|| uuid(value)) {
        return Some(id.into());
    }
    Some(json::relaxed(value).ok()?.into())
}
