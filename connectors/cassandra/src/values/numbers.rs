//! Numbers of any size, and days.

use bigdecimal::{BigDecimal, ToPrimitive, num_bigint::BigInt};
use bson::{RawBson, RawBsonRef};
use scylla::value::{CqlDecimal, CqlVarint};

pub const DAY_MS: i64 = 24 * 3600 * 1000;
/// What CQL stores for 1 January 1970.
pub const EPOCH_DAY: i64 = 1 << 31;

const DECIMAL128_DIGITS: u64 = 34;
const DECIMAL128_SCALES: std::ops::RangeInclusive<i64> = -6111..=6176;
/// A few characters could otherwise ask for a whole number of any size.
const MAX_WRITTEN_ZEROS: u64 = 10_000;

pub fn of_varint(varint: &CqlVarint) -> BigDecimal {
    BigInt::from_signed_bytes_be(varint.as_signed_bytes_be_slice()).into()
}

pub fn of_decimal(decimal: &CqlDecimal) -> BigDecimal {
    let (bytes, scale) = decimal.as_signed_be_bytes_slice_and_exponent();
    BigDecimal::new(BigInt::from_signed_bytes_be(bytes), scale.into())
}

pub fn to_decimal(number: &BigDecimal) -> Option<CqlDecimal> {
    let (digits, scale) = number.as_bigint_and_scale();
    let bytes = digits.to_signed_bytes_be();
    Some(CqlDecimal::from_signed_be_bytes_and_exponent(bytes, scale.try_into().ok()?))
}

/// The same for all decimals that compare as equal.
pub fn normalized(decimal: &CqlDecimal) -> CqlDecimal {
    to_decimal(&of_decimal(decimal).normalized()).unwrap_or_else(|| decimal.clone())
}

/// A decimal128 if that keeps the digits and the scale, and otherwise text that does.
pub fn exact_bson(number: &BigDecimal) -> RawBson {
    let (digits, scale) = number.as_bigint_and_scale();
    let scientific = format!("{digits}E{}", -scale);
    if number.digits() <= DECIMAL128_DIGITS
        && DECIMAL128_SCALES.contains(&scale)
        && let Ok(decimal) = scientific.parse()
    {
        return RawBson::Decimal128(decimal);
    }
    let is_plain = (0..=number.digits() as i64).contains(&scale);
    RawBson::String(if is_plain { number.to_plain_string() } else { scientific })
}

/// A double counts as its shortest decimal, as people would write it.
pub fn decimal(value: RawBsonRef) -> Option<BigDecimal> {
    match value {
        RawBsonRef::Int32(number) => Some(number.into()),
        RawBsonRef::Int64(number) => Some(number.into()),
        RawBsonRef::Double(number) => number.to_string().parse().ok(),
        RawBsonRef::Decimal128(number) => number.to_string().parse().ok(),
        RawBsonRef::String(text) => text.parse().ok(),
        _ => None,
    }
}

pub fn varint(value: RawBsonRef) -> Option<BigInt> {
    let number = match value {
        RawBsonRef::Double(number) => number.try_into().ok()?,
        other => decimal(other)?,
    };
    let is_modest = number.fractional_digit_count().unsigned_abs() <= MAX_WRITTEN_ZEROS;
    (is_modest && number.is_integer()).then(|| number.with_scale(0).into_bigint_and_scale().0)
}

pub fn whole<T: TryFrom<i64>>(value: RawBsonRef) -> Option<T> {
    let number = match value {
        RawBsonRef::Int32(number) => number.into(),
        RawBsonRef::Int64(number) => number,
        RawBsonRef::Double(number) if number.fract() == 0.0 => number.to_i64()?,
        RawBsonRef::Decimal128(_) => varint(value)?.to_i64()?,
        _ => return None,
    };
    number.try_into().ok()
}

/// Only of a number that it holds without loss.
pub fn double(value: RawBsonRef) -> Option<f64> {
    match value {
        RawBsonRef::Double(number) => Some(number),
        RawBsonRef::Int32(number) => Some(number.into()),
        RawBsonRef::Int64(number) => {
            Some(number as f64).filter(|double| double.to_i64() == Some(number))
        }
        RawBsonRef::Decimal128(number) => {
            let double = number.to_string().parse().ok()?;
            (decimal(RawBsonRef::Double(double))? == decimal(value)?).then_some(double)
        }
        _ => None,
    }
}

/// The nearest, unless the number is too large for any.
pub fn float(value: RawBsonRef) -> Option<f32> {
    let double = double(value)?;
    Some(double as f32).filter(|float| float.is_finite() == double.is_finite())
}
