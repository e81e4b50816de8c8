//! `Math`, and numbers to and from text.

use std::f64::consts;

use super::{Arguments, Builtin};
use crate::compiled::{
    machine::Machine,
    values::{GiveUp, JsValue, OrGiveUp, is_space, parse_decimal, require, to_int32},
};

const MAX_SAFE_INTEGER: f64 = ((1_u64 << 53) - 1) as f64;

pub fn constant(path: &str) -> Option<f64> {
    Some(match path {
        "NaN" | "Number.NaN" => f64::NAN,
        "Infinity" | "Number.POSITIVE_INFINITY" => f64::INFINITY,
        "Number.NEGATIVE_INFINITY" => f64::NEG_INFINITY,
        "Number.MAX_VALUE" => f64::MAX,
        "Number.MIN_VALUE" => 0_f64.next_up(),
        "Number.EPSILON" => f64::EPSILON,
        "Number.MAX_SAFE_INTEGER" => MAX_SAFE_INTEGER,
        "Number.MIN_SAFE_INTEGER" => -MAX_SAFE_INTEGER,
        "Math.PI" => consts::PI,
        "Math.E" => consts::E,
        "Math.LN2" => consts::LN_2,
        "Math.LN10" => consts::LN_10,
        "Math.SQRT2" => consts::SQRT_2,
        _ => return None,
    })
}

pub fn function(path: &str) -> Option<Builtin> {
    Some(match path {
        "Math.abs" => |m, a| of_one(m, a, f64::abs),
        "Math.floor" => |m, a| of_one(m, a, f64::floor),
        "Math.ceil" => |m, a| of_one(m, a, f64::ceil),
        "Math.trunc" => |m, a| of_one(m, a, f64::trunc),
        "Math.round" => |m, a| of_one(m, a, round),
        "Math.sign" => |m, a| of_one(m, a, |x| if x == 0.0 { x } else { x.signum() }),
        "Math.sqrt" => |m, a| of_one(m, a, f64::sqrt),
        // Both tiers call the C library for these.
        "Math.exp" => |m, a| of_one(m, a, f64::exp),
        "Math.log" => |m, a| of_one(m, a, f64::ln),
        "Math.log2" => |m, a| of_one(m, a, f64::log2),
        "Math.log10" => |m, a| of_one(m, a, f64::log10),
        "Math.sin" => |m, a| of_one(m, a, f64::sin),
        "Math.cos" => |m, a| of_one(m, a, f64::cos),
        "Math.tan" => |m, a| of_one(m, a, f64::tan),
        "Math.asin" => |m, a| of_one(m, a, f64::asin),
        "Math.acos" => |m, a| of_one(m, a, f64::acos),
        "Math.atan" => |m, a| of_one(m, a, f64::atan),
        "Math.atan2" => |m, a| Ok(JsValue::Number(a.number(m, 0)?.atan2(a.number(m, 1)?))),
        "Math.pow" => |m, a| Ok(JsValue::Number(power(a.number(m, 0)?, a.number(m, 1)?))),
        "Math.min" => |m, a| extreme(m, a, f64::INFINITY, |x, best| x.total_cmp(&best).is_lt()),
        "Math.max" => |m, a| extreme(m, a, f64::NEG_INFINITY, |x, best| x.total_cmp(&best).is_gt()),
        "Math.random" => |_, _| Ok(JsValue::Number(fastrand::f64())),
        "Number" => {
            |m, a| if a.0.is_empty() { Ok(JsValue::Number(0.0)) } else { of_one(m, a, |x| x) }
        }
        "parseInt" | "Number.parseInt" => parse_int,
        "parseFloat" | "Number.parseFloat" => parse_float,
        "isNaN" => |m, a| Ok(JsValue::Bool(a.number(m, 0)?.is_nan())),
        "isFinite" => |m, a| Ok(JsValue::Bool(a.number(m, 0)?.is_finite())),
        "Number.isNaN" => |_, a| Ok(is_number_that(a, f64::is_nan)),
        "Number.isFinite" => |_, a| Ok(is_number_that(a, f64::is_finite)),
        "Number.isInteger" => |_, a| Ok(is_number_that(a, |x| x.fract() == 0.0)),
        "NumberInt" | "new NumberInt" => |m, a| {
            require(a.0.len() <= 1)?;
            Ok(JsValue::Int(m.arena.keep(to_int32(a.number(m, 0)?).to_le_bytes())?))
        },
        "NumberLong" | "new NumberLong" => new_long,
        _ => return None,
    })
}

#[inline]
fn of_one<'a>(
    machine: &Machine<'a>,
    arguments: Arguments<'_, 'a>,
    compute: impl Fn(f64) -> f64,
) -> OrGiveUp<JsValue<'a>> {
    Ok(JsValue::Number(compute(arguments.number(machine, 0)?)))
}

fn is_number_that<'a>(arguments: Arguments, holds: fn(f64) -> bool) -> JsValue<'a> {
    JsValue::Bool(matches!(arguments.at(0), JsValue::Number(number) if holds(number)))
}

/// A half goes up, whatever its sign.
fn round(number: f64) -> f64 {
    let floor = number.floor();
    (if number - floor >= 0.5 { floor + 1.0 } else { floor }).copysign(number)
}

pub fn power(base: f64, exponent: f64) -> f64 {
    if base.abs() == 1.0 && !exponent.is_finite() { f64::NAN } else { base.powf(exponent) }
}

#[inline]
fn extreme<'a>(
    machine: &Machine<'a>,
    arguments: Arguments<'_, 'a>,
    mut best: f64,
    is_better: impl Fn(f64, f64) -> bool,
) -> OrGiveUp<JsValue<'a>> {
    for argument in arguments.0 {
        let number = argument.to_number(machine.arena)?;
        if number.is_nan() || (!best.is_nan() && is_better(number, best)) {
            best = number;
        }
    }
    Ok(JsValue::Number(best))
}

fn parse_int<'a>(machine: &mut Machine<'a>, arguments: Arguments<'_, 'a>) -> OrGiveUp<JsValue<'a>> {
    let text = arguments.text(machine, 0)?.trim_start_matches(is_space);
    let radix = match to_int32(arguments.number(machine, 1)?) {
        0 => 10,
        radix @ 2..=36 => radix as u32,
        _ => return Ok(JsValue::Number(f64::NAN)),
    };
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    require(!matches!(unsigned.as_bytes(), [b'0', b'x' | b'X', ..]))?;
    let digits = unsigned.split(|it: char| !it.is_digit(radix)).next().unwrap_or_default();
    if digits.is_empty() {
        return Ok(JsValue::Number(f64::NAN));
    }
    let magnitude = u64::from_str_radix(digits, radix).map_err(|_| GiveUp)? as f64;
    require(magnitude <= MAX_SAFE_INTEGER)?;
    Ok(JsValue::Number(if text.starts_with('-') { -magnitude } else { magnitude }))
}

fn parse_float<'a>(
    machine: &mut Machine<'a>,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<JsValue<'a>> {
    // The text of any other number is read back as that number.
    if let JsValue::Number(number) = arguments.at(0)
        && number != 0.0
    {
        return Ok(JsValue::Number(number));
    }
    let text = arguments.text(machine, 0)?.trim_start_matches(is_space);
    require(!text.trim_start_matches(['+', '-']).starts_with('I'))?;
    let length = text.bytes().take_while(|it| it.is_ascii_digit() || b"+-.eE".contains(it)).count();
    for end in (1..=length).rev() {
        let number = parse_decimal(&text[..end])?;
        if !number.is_nan() {
            return Ok(JsValue::Number(number));
        }
    }
    Ok(JsValue::Number(f64::NAN))
}

fn new_long<'a>(machine: &mut Machine<'a>, arguments: Arguments<'_, 'a>) -> OrGiveUp<JsValue<'a>> {
    let long = match *arguments.0 {
        [] => 0,
        [JsValue::Number(it)] if it.fract() == 0.0 && it.abs() <= MAX_SAFE_INTEGER => it as i64,
        [JsValue::String(digits)] => digits.parse().map_err(|_| GiveUp)?,
        [JsValue::Long(bytes)] => i64::from_le_bytes(*bytes),
        _ => return Err(GiveUp),
    };
    Ok(JsValue::Long(machine.arena.keep(long.to_le_bytes())?))
}

pub fn to_fixed<'a>(
    machine: &mut Machine<'a>,
    number: JsValue<'a>,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<JsValue<'a>> {
    /// From here on, JavaScript writes an exponent.
    const MAX_NUMBER: f64 = 1e21;
    /// Below this, the step to the next double is far smaller than the last digit shown.
    const MAX_SHOWN: f64 = 1e14;
    let JsValue::Number(number) = number else { return Err(GiveUp) };
    let digits = arguments.integer(machine, 0, 0)?;
    require((0..=20).contains(&digits) && number.abs() < MAX_NUMBER)?;
    // Rust rounds a half to the even digit, and JavaScript away from zero.
    let mut magnitude = number.abs();
    if (magnitude * f64::from(1 << digits)).fract() == 0.5 {
        require(magnitude * 10_f64.powi(digits as i32) < MAX_SHOWN)?;
        magnitude = magnitude.next_up();
    }
    let sign = if number < 0.0 { "-" } else { "" };
    machine.new_string(&format!("{sign}{magnitude:.*}", digits as usize))
}
