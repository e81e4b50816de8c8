//! The arithmetic under `decimal.js`: IEEE 754's on 34 digits, as the server's `$add` has.

use bson::RawBson;
use dec::{Context, Decimal128, Rounding};
use rquickjs::{Class, Ctx, Exception, Result, Value};

use crate::realm::{self, BsonScalar};

const ROUNDINGS: [(&str, Rounding); 6] = [
    ("half-even", Rounding::HalfEven),
    ("half-up", Rounding::HalfUp),
    ("down", Rounding::Down),
    ("up", Rounding::Up),
    ("floor", Rounding::Floor),
    ("ceiling", Rounding::Ceiling),
];

const COERCED: &str = "a NumberDecimal was used with +, Array.sum or another operator, which \
                       takes it for text, as on the server; for exact arithmetic, use a.add(b), \
                       a.compare(b) or NumberDecimal.sum(values)";

/// To round, `right` has the exponent that `left` is to get.
pub fn calculate<'js>(
    ctx: Ctx<'js>,
    operation: String,
    left: Class<'js, BsonScalar>,
    right: Class<'js, BsonScalar>,
    rounding: String,
) -> Result<Value<'js>> {
    let Some((_, rounding)) = ROUNDINGS.into_iter().find(|(name, _)| *name == rounding) else {
        let names = ROUNDINGS.map(|(name, _)| name).join(", ");
        return Err(Exception::throw_range(&ctx, &format!("the rounding must be one of {names}")));
    };
    let (Some(left), Some(right)) = (operand(&left), operand(&right)) else {
        return Err(Exception::throw_type(&ctx, &format!("{operation} needs a NumberDecimal")));
    };
    let mut context = Context::<Decimal128>::default();
    context.set_rounding(rounding);
    let result = match operation.as_str() {
        "add" => context.add(left, right),
        "subtract" => context.sub(left, right),
        "multiply" => context.mul(left, right),
        "divide" => context.div(left, right),
        _ => context.quantize(left, right),
    };
    let is_lost = left.is_finite() && right.is_finite() && !result.is_finite();
    match result.to_string().parse() {
        Ok(decimal) if !is_lost => realm::wrap(&ctx, bson::RawBsonRef::Decimal128(decimal)),
        _ => {
            let problem =
                format!("{operation} of {left} and {right} has no result that a decimal can hold");
            Err(Exception::throw_range(&ctx, &problem))
        }
    }
}

/// The two libraries lay out their bits differently, so a number crosses as text.
fn operand(scalar: &Class<BsonScalar>) -> Option<Decimal128> {
    match scalar.borrow().value {
        RawBson::Decimal128(number) => number.to_string().parse().ok(),
        _ => None,
    }
}

/// For a script that has taken a decimal for a number.
pub fn warning(ctx: &Ctx) -> Option<String> {
    let was_coerced: bool = realm::helper(ctx, "wasDecimalCoerced").ok()?.call(()).ok()?;
    was_coerced.then(|| COERCED.into())
}
