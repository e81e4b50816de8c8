//! One order for doubles, longs and decimals.
//!
//! A number is its nearest double, then a byte that says whether it lies below, on or above that
//! double. Only a number that is not on it adds its exact digits, so the usual case is nine bytes.

use std::cmp::Ordering;

const BELOW: u8 = 0;
const ON: u8 = 1;
const ABOVE: u8 = 2;

/// A decimal's precision. MongoDB rounds a double to this many digits to compare it with a decimal.
const DIGITS: usize = 34;

pub fn encode_double(double: f64, out: &mut Vec<u8>) {
    out.extend_from_slice(&ordered_bits(double).to_be_bytes());
    out.push(ON);
}

pub fn encode_long(long: i64, out: &mut Vec<u8>) {
    let nearest = long as f64;
    match i128::from(long).cmp(&(nearest as i128)) {
        Ordering::Equal => encode_double(nearest, out),
        side => encode_beside(nearest, side, &Magnitude::of_integer(long.unsigned_abs()), out),
    }
}

/// Encodes a number written in decimal, such as `-1.10E+5`, `Infinity` or `NaN`.
pub fn encode_decimal(text: &str, out: &mut Vec<u8>) {
    let nearest = text.parse().unwrap_or(f64::NAN);
    let Some(exact) = Magnitude::parse(text) else {
        return encode_double(nearest, out);
    };
    let magnitude_order = match Magnitude::parse(&format!("{nearest:.*e}", DIGITS - 1)) {
        Some(of_nearest) => exact.cmp(&of_nearest),
        None if nearest == 0.0 => Ordering::Greater,
        None => Ordering::Less,
    };
    match magnitude_order {
        Ordering::Equal => encode_double(nearest, out),
        order if text.starts_with('-') => encode_beside(nearest, order.reverse(), &exact, out),
        order => encode_beside(nearest, order, &exact, out),
    }
}

/// Encodes a number that lies to one `side` of its `nearest` double, which has its sign.
fn encode_beside(nearest: f64, side: Ordering, exact: &Magnitude, out: &mut Vec<u8>) {
    let negative = nearest.is_sign_negative();
    out.extend_from_slice(&ordered_bits(nearest).to_be_bytes());
    out.push(if side.is_lt() { BELOW } else { ABOVE });
    let exponent = (exact.exponent ^ i32::MIN).to_be_bytes();
    let flip = if negative { u8::MAX } else { 0 };
    out.extend(exponent.map(|byte| byte ^ flip));
    out.extend(exact.digits.map(|byte| byte ^ flip));
}

/// NaN sorts below every other number, and the two zeros are one.
fn ordered_bits(double: f64) -> u64 {
    let bits = (double + 0.0).to_bits();
    if double.is_nan() {
        0
    } else if double < 0.0 {
        !bits
    } else {
        bits | (1 << 63)
    }
}

/// The size of a finite number other than zero: `0.digits` times ten to the `exponent`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Magnitude {
    exponent: i32,
    digits: [u8; DIGITS],
}

impl Magnitude {
    /// `integer` must not be zero.
    fn of_integer(mut integer: u64) -> Self {
        let length = integer.ilog10() as usize + 1;
        let mut digits = [b'0'; DIGITS];
        for digit in digits[..length].iter_mut().rev() {
            *digit += (integer % 10) as u8;
            integer /= 10;
        }
        Self { exponent: length as i32, digits }
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start_matches('-');
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let written = format!("{whole}{fraction}");
        let significant = written.trim_start_matches('0');
        if !significant.starts_with(|first: char| first.is_ascii_digit()) {
            return None;
        }
        let mut digits = [b'0'; DIGITS];
        for (slot, digit) in digits.iter_mut().zip(significant.bytes()) {
            *slot = digit;
        }
        let exponent =
            exponent.parse::<i32>().ok()? + significant.len() as i32 - fraction.len() as i32;
        Some(Self { exponent, digits })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_is_encoded_as_the_same_decimal_is() {
        let mut random = fastrand::Rng::with_seed(1);
        let longs = (0..20_000).map(|_| random.i64(..) >> random.u32(..16));
        for long in longs.chain([i64::MIN, i64::MIN + 1, 0, i64::MAX]) {
            let mut as_long = Vec::new();
            encode_long(long, &mut as_long);
            let mut as_decimal = Vec::new();
            encode_decimal(&long.to_string(), &mut as_decimal);
            assert_eq!(as_long, as_decimal, "{long}");
        }
    }
}
