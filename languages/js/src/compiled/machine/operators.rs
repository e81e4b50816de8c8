//! Unary and binary operators.

use std::cmp::Ordering;

use super::Machine;
use crate::compiled::{
    library::power,
    program::{BinaryOperator, UnaryOperator},
    values::{GiveUp, JsValue, OrGiveUp, compare_text, to_int32},
};

impl<'a> Machine<'a> {
    pub(super) fn unary(
        &self,
        operator: UnaryOperator,
        operand: JsValue<'a>,
    ) -> OrGiveUp<JsValue<'a>> {
        let number = || operand.to_number(self.arena);
        Ok(match operator {
            UnaryOperator::LogicalNot => JsValue::Bool(!operand.is_truthy()),
            UnaryOperator::Typeof => JsValue::String(operand.type_name()),
            UnaryOperator::UnaryPlus => JsValue::Number(number()?),
            UnaryOperator::UnaryNegation => JsValue::Number(-number()?),
            UnaryOperator::BitwiseNot => JsValue::Number((!to_int32(number()?)).into()),
            UnaryOperator::Void => JsValue::Undefined,
            UnaryOperator::Delete => return Err(GiveUp),
        })
    }

    #[inline(always)]
    pub fn binary(
        &mut self,
        operator: BinaryOperator,
        left: JsValue<'a>,
        right: JsValue<'a>,
    ) -> OrGiveUp<JsValue<'a>> {
        match (left, right) {
            (JsValue::Number(left), JsValue::Number(right)) => of_numbers(operator, left, right),
            _ => self.of_any_types(operator, left, right),
        }
    }

    #[inline(never)]
    fn of_any_types(
        &mut self,
        operator: BinaryOperator,
        left: JsValue<'a>,
        right: JsValue<'a>,
    ) -> OrGiveUp<JsValue<'a>> {
        let arena = self.arena;
        Ok(JsValue::Bool(match operator {
            BinaryOperator::StrictEquality => left.is_same(right)?,
            BinaryOperator::StrictInequality => !left.is_same(right)?,
            BinaryOperator::Equality => self.is_loosely_equal(left, right)?,
            BinaryOperator::Inequality => !self.is_loosely_equal(left, right)?,
            BinaryOperator::LessThan => self.compare(left, right)?.is_some_and(Ordering::is_lt),
            BinaryOperator::LessEqualThan => {
                self.compare(left, right)?.is_some_and(Ordering::is_le)
            }
            BinaryOperator::GreaterThan => self.compare(left, right)?.is_some_and(Ordering::is_gt),
            BinaryOperator::GreaterEqualThan => {
                self.compare(left, right)?.is_some_and(Ordering::is_ge)
            }
            BinaryOperator::In => self.has_property(right, left)?,
            BinaryOperator::Addition => return self.add(left, right),
            _ => return of_numbers(operator, left.to_number(arena)?, right.to_number(arena)?),
        }))
    }

    fn add(&self, left: JsValue<'a>, right: JsValue<'a>) -> OrGiveUp<JsValue<'a>> {
        let arena = self.arena;
        match (self.to_operand(left)?, self.to_operand(right)?) {
            (left @ JsValue::String(_), right) | (left, right @ JsValue::String(_)) => Ok(
                JsValue::String(arena.concatenate(&[left.to_text(arena)?, right.to_text(arena)?])?),
            ),
            (left, right) => Ok(JsValue::Number(left.to_number(arena)? + right.to_number(arena)?)),
        }
    }

    /// The primitive that `+` and `==` see.
    fn to_operand(&self, value: JsValue<'a>) -> OrGiveUp<JsValue<'a>> {
        match value {
            JsValue::Date(_) => self.to_text(value).map(JsValue::String),
            _ => value.to_primitive(self.arena),
        }
    }

    /// `==`.
    pub fn is_loosely_equal(&self, left: JsValue<'a>, right: JsValue<'a>) -> OrGiveUp<bool> {
        if left.is_nullish() || right.is_nullish() {
            return Ok(left.is_nullish() && right.is_nullish());
        }
        if !left.is_primitive() && !right.is_primitive() {
            return left.is_same(right);
        }
        Ok(match (self.to_operand(left)?, self.to_operand(right)?) {
            (JsValue::String(left), JsValue::String(right)) => left == right,
            (left, right) => left.to_number(self.arena)? == right.to_number(self.arena)?,
        })
    }

    fn compare(&self, left: JsValue<'a>, right: JsValue<'a>) -> OrGiveUp<Option<Ordering>> {
        let arena = self.arena;
        Ok(match (left.to_primitive(arena)?, right.to_primitive(arena)?) {
            (JsValue::String(left), JsValue::String(right)) => Some(compare_text(left, right)),
            (left, right) => left.to_number(arena)?.partial_cmp(&right.to_number(arena)?),
        })
    }
}

#[inline(always)]
pub fn of_numbers<'a>(operator: BinaryOperator, left: f64, right: f64) -> OrGiveUp<JsValue<'a>> {
    let bits = |combine: fn(i32, i32) -> i32| combine(to_int32(left), to_int32(right)).into();
    Ok(JsValue::Number(match operator {
        BinaryOperator::Equality | BinaryOperator::StrictEquality => {
            return Ok(JsValue::Bool(left == right));
        }
        BinaryOperator::Inequality | BinaryOperator::StrictInequality => {
            return Ok(JsValue::Bool(left != right));
        }
        BinaryOperator::LessThan => return Ok(JsValue::Bool(left < right)),
        BinaryOperator::LessEqualThan => return Ok(JsValue::Bool(left <= right)),
        BinaryOperator::GreaterThan => return Ok(JsValue::Bool(left > right)),
        BinaryOperator::GreaterEqualThan => return Ok(JsValue::Bool(left >= right)),
        BinaryOperator::In | BinaryOperator::Instanceof => return Err(GiveUp),
        BinaryOperator::Addition => left + right,
        BinaryOperator::Subtraction => left - right,
        BinaryOperator::Multiplication => left * right,
        BinaryOperator::Division => left / right,
        BinaryOperator::Remainder => remainder(left, right),
        BinaryOperator::Exponential => power(left, right),
        BinaryOperator::BitwiseOR => bits(|a, b| a | b),
        BinaryOperator::BitwiseXOR => bits(|a, b| a ^ b),
        BinaryOperator::BitwiseAnd => bits(|a, b| a & b),
        BinaryOperator::ShiftLeft => bits(|a, b| a.wrapping_shl(b as u32)),
        BinaryOperator::ShiftRight => bits(|a, b| a.wrapping_shr(b as u32)),
        BinaryOperator::ShiftRightZeroFill => {
            (to_int32(left) as u32).wrapping_shr(to_int32(right) as u32).into()
        }
    }))
}

/// The remainder of doubles takes a loop over their bits.
fn remainder(left: f64, right: f64) -> f64 {
    let as_positive =
        |number: f64| Some(number as u32).filter(|it| *it > 0 && f64::from(*it) == number);
    match (as_positive(left), as_positive(right)) {
        (Some(left), Some(right)) => (left % right).into(),
        _ => left % right,
    }
}
