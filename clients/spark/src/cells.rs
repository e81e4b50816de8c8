//! Which BSON values fit which of Spark's types. Only `float` rounds; anything else that would is a misfit.

use std::borrow::Cow;

use bson::{Bson, RawBsonRef, Uuid, spec::BinarySubtype};

pub const DAY_MILLISECONDS: i64 = 86_400_000;

pub fn whole(value: RawBsonRef) -> Option<i64> {
    match value {
        RawBsonRef::Int32(number) => Some(number.into()),
        RawBsonRef::Int64(number) => Some(number),
        RawBsonRef::Double(number) if number.fract() == 0.0 => i64::try_from(number as i128).ok(),
        _ => None,
    }
}

pub fn double(value: RawBsonRef) -> Option<f64> {
    value.as_f64().or_else(|| {
        whole(value).filter(|&number| number as f64 as i128 == number.into()).map(|it| it as f64)
    })
}

/// The number times ten to the power of `scale`. A double counts as the shortest digits that stand for it.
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
    (milliseconds % DAY_MILLISECONDS == 0)
        .then(|| (milliseconds / DAY_MILLISECONDS).try_into().ok())?
}

pub fn uuid(value: RawBsonRef) -> Option<String> {
    let binary = value.as_binary().filter(|binary| binary.subtype == BinarySubtype::Uuid)?;
    Some(Uuid::from_bytes(binary.bytes.try_into().ok()?).to_string())
}

/// As in Hive, anything is a string. What has no text of its own is relaxed Extended JSON.
pub fn text(value: RawBsonRef<'_>) -> Option<Cow<'_, str>> {
    match value {
        RawBsonRef::String(text) => Some(text.into()),
        RawBsonRef::ObjectId(id) => Some(id.to_hex().into()),
        _ => uuid(value)
            .or_else(|| Some(Bson::try_from(value).ok()?.into_relaxed_extjson().to_string()))
            .map(Cow::from),
    }
}
