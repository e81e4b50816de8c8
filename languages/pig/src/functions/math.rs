//! Functions of numbers.

use super::definition::{Evaluated, Function, double, function, long};
use crate::{
    cast::cast,
    types::{Field, Type},
    value::Value,
};

macro_rules! of_a_double {
    ($name:literal, $method:ident) => {
        function($name, "d", "double", |it| Ok(Value::Double(double(&it[0]).$method())))
    };
}

pub const ALL: &[Function] = &[
    of_a_double!("ACOS", acos),
    of_a_double!("ASIN", asin),
    of_a_double!("ATAN", atan),
    of_a_double!("CBRT", cbrt),
    of_a_double!("CEIL", ceil),
    of_a_double!("COS", cos),
    of_a_double!("COSH", cosh),
    of_a_double!("EXP", exp),
    of_a_double!("FLOOR", floor),
    of_a_double!("LOG", ln),
    of_a_double!("LOG10", log10),
    of_a_double!("SIN", sin),
    of_a_double!("SINH", sinh),
    of_a_double!("SQRT", sqrt),
    of_a_double!("TAN", tan),
    of_a_double!("TANH", tanh),
    function("POW", "dd", "double", |it| Ok(Value::Double(double(&it[0]).powf(double(&it[1]))))),
    function("RANDOM", "", "double", |_| Ok(Value::Double(fastrand::f64()))),
    function("ABS", "n", "", absolute).giving(|it| it[0].kind.clone()),
    function("ROUND", "n", "", round)
        .giving(|it| if it[0].kind == Type::Float { Type::Int } else { Type::Long }),
    function("ROUND_TO", "ni|i", "", round_to).giving(fraction_like),
];

fn fraction_like(arguments: &[Field]) -> Type {
    if arguments[0].kind == Type::Float { Type::Float } else { Type::Double }
}

fn absolute(arguments: &[Value]) -> Evaluated {
    Ok(match &arguments[0] {
        Value::Int(number) => Value::Int(number.wrapping_abs()),
        Value::Long(number) => Value::Long(number.wrapping_abs()),
        Value::Float(number) => Value::Float(number.abs()),
        other => Value::Double(double(other).abs()),
    })
}

/// A half goes up, as in Java.
fn round(arguments: &[Value]) -> Evaluated {
    let number = double(&arguments[0]);
    let rounded = number.floor() + f64::from(u8::from(number - number.floor() >= 0.5));
    Ok(match &arguments[0] {
        Value::Float(_) => Value::Int(rounded as i32),
        other => Value::Long(other.long().unwrap_or(rounded as i64)),
    })
}

/// By the number of one of Java's `RoundingMode`s, of which the default takes a half to the even side.
fn rounding(mode: Option<i64>) -> Result<fn(f64) -> f64, String> {
    Ok(match mode {
        Some(0) => |it| it.abs().ceil().copysign(it),
        Some(1) => f64::trunc,
        Some(2) => f64::ceil,
        Some(3) => f64::floor,
        Some(4) => f64::round,
        Some(5) => |it| (it.abs() - 0.5).ceil().copysign(it),
        Some(6) | None => f64::round_ties_even,
        Some(other) => return Err(format!("the mode {other} is not one from 0 to 6")),
    })
}

/// Of the number's shortest decimal digits.
fn round_to(arguments: &[Value]) -> Evaluated {
    let round = rounding(arguments.get(2).map(long))?;
    let digits = long(&arguments[1]).clamp(-300, 300);
    let is_float = matches!(arguments[0], Value::Float(_));
    let shifted = |text: String, by: i64| {
        let (mantissa, exponent) = text.split_once('E').unwrap_or((&text, "0"));
        format!("{mantissa}E{}", exponent.parse::<i64>().ok()? + by)
            .parse::<f64>()
            .ok()
            .filter(|it| it.is_finite())
    };
    let rounded = shifted(arguments[0].to_string(), digits)
        .and_then(|it| shifted((round(it) + 0.0).to_string(), -digits));
    Ok(cast(
        Value::Double(rounded.unwrap_or(double(&arguments[0]))),
        if is_float { &Type::Float } else { &Type::Double },
    ))
}
