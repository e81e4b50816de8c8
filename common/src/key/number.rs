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
    let is_exact = long as f64 as i128 == i128::from(long);
    if is_exact {
        encode_double(long as f64, out);
    } else {
        encode_decimal(&long.to_string(), out);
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
    if magnitude_order.is_eq() {
        return encode_double(nearest, out);
    }
    let negative = text.starts_with('-');
    out.extend_from_slice(&ordered_bits(nearest).to_be_bytes());
    out.push(if magnitude_order.is_lt() == negative { ABOVE } else { BELOW });
    let exponent = (exact.exponent ^ i32::MIN).to_be_bytes();
    for byte in exponent.into_iter().chain(exact.digits) {
        out.push(if negative { !byte } else { byte });
    }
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
