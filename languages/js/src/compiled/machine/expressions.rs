//! Expressions.
//!
//! [`Machine::compute`] is the innermost step of every job. The larger cases are kept out of line,
//! so that it needs little stack and few registers.

use std::cell::Cell;

use smallvec::SmallVec;

use super::{Machine, operators::of_numbers};
use crate::compiled::{
    program::{Callee, Expr, ListItem, LiteralProperty, LogicalOperator, MethodCall},
    values::{Array, GiveUp, JsValue, Object, ObjectField, OrGiveUp, RegexObject, require},
};

/// QuickJS refuses a call with many more.
const MAX_ARGUMENTS: usize = 60_000;

impl<'a> Machine<'a> {
    /// Half of all expressions are leaves, which need no call.
    #[inline(always)]
    pub(super) fn evaluate(&mut self, expression: &'a Expr) -> OrGiveUp<JsValue<'a>> {
        match expression {
            Expr::Variable(slot) => Ok(self.slots[*slot]),
            Expr::Number(number) => Ok(JsValue::Number(*number)),
            _ => self.compute(expression),
        }
    }

    /// For an expression whose value is not wanted.
    #[inline(always)]
    pub(super) fn perform(&mut self, expression: &'a Expr) -> OrGiveUp<()> {
        match expression {
            Expr::Emit(pair) => self.emit_pair(pair),
            Expr::Step { slot, by, .. } if let JsValue::Number(number) = &mut self.slots[*slot] => {
                *number += by;
                Ok(())
            }
            _ => self.compute(expression).map(drop),
        }
    }

    #[inline(always)]
    pub(super) fn test(&mut self, expression: &'a Expr) -> OrGiveUp<bool> {
        if let Expr::Binary(operator, operands) = expression
            && let Some((left, right)) = self.ready_numbers(operands)
        {
            return Ok(of_numbers(*operator, left, right)?.is_truthy());
        }
        Ok(self.compute(expression)?.is_truthy())
    }

    /// Its value, if that is a number which takes no work to find. The counters and bounds of loops
    /// are such, and need then never be a [`JsValue`] in memory.
    #[inline(always)]
    fn ready_number(&self, expression: &Expr) -> Option<f64> {
        match expression {
            Expr::Number(number) => Some(*number),
            Expr::Variable(slot) if let JsValue::Number(number) = self.slots[*slot] => Some(number),
            Expr::Field(object, name) if name == "length" => {
                Some(self.ready_array(object)?.len() as f64)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn ready_numbers(&self, [left, right]: &[Expr; 2]) -> Option<(f64, f64)> {
        Some((self.ready_number(left)?, self.ready_number(right)?))
    }

    #[inline(always)]
    fn ready_array(&self, expression: &Expr) -> Option<Array<'a>> {
        match expression {
            Expr::Variable(slot) if let JsValue::Array(array) = self.slots[*slot] => Some(array),
            _ => None,
        }
    }

    #[inline(always)]
    fn evaluate_both(&mut self, both: &'a [Expr; 2]) -> OrGiveUp<(JsValue<'a>, JsValue<'a>)> {
        Ok((self.evaluate(&both[0])?, self.evaluate(&both[1])?))
    }

    fn compute(&mut self, expression: &'a Expr) -> OrGiveUp<JsValue<'a>> {
        match expression {
            Expr::Undefined => Ok(JsValue::Undefined),
            Expr::Null => Ok(JsValue::Null),
            Expr::Bool(flag) => Ok(JsValue::Bool(*flag)),
            Expr::Number(number) => Ok(JsValue::Number(*number)),
            Expr::String(text) => Ok(JsValue::String(text)),
            Expr::Regex(position) => self.new_regex(*position),
            Expr::Callback(callee) => Ok(JsValue::Callback(*callee)),
            Expr::Variable(slot) => Ok(self.slots[*slot]),
            // Otherwise it may be the global object, or a primitive in a box.
            Expr::This(slot) => {
                Some(self.slots[*slot]).filter(|this| !this.is_primitive()).ok_or(GiveUp)
            }
            Expr::Array(elements) => self.new_array(elements),
            Expr::Object(properties) => self.new_object(properties),
            Expr::Record(fields) => self.new_record(fields),
            Expr::Field(object, name) => {
                if let Expr::This(slot) | Expr::Variable(slot) = **object
                    && let JsValue::Object(object) = self.slots[slot]
                {
                    return self.field(object, name);
                }
                let object = self.evaluate(object)?;
                self.named_property(object, name)
            }
            Expr::Index(operands) => {
                if let Some(array) = self.ready_array(&operands[0])
                    && let Some(index) = self.ready_number(&operands[1])
                {
                    return self.property(JsValue::Array(array), JsValue::Number(index));
                }
                let (object, name) = self.evaluate_both(operands)?;
                self.property(object, name)
            }
            Expr::Unary(operator, operand) => {
                let operand = self.evaluate(operand)?;
                self.unary(*operator, operand)
            }
            Expr::Binary(operator, operands) => {
                if let Some((left, right)) = self.ready_numbers(operands) {
                    return of_numbers(*operator, left, right);
                }
                let (left, right) = self.evaluate_both(operands)?;
                self.binary(*operator, left, right)
            }
            Expr::Logical(operator, operands) => {
                let left = self.evaluate(&operands[0])?;
                let is_settled = match operator {
                    LogicalOperator::And => !left.is_truthy(),
                    LogicalOperator::Or => left.is_truthy(),
                    LogicalOperator::Coalesce => !left.is_nullish(),
                };
                if is_settled { Ok(left) } else { self.compute(&operands[1]) }
            }
            Expr::Conditional(parts) => {
                let [test, then, otherwise] = &**parts;
                let branch = if self.test(test)? { then } else { otherwise };
                self.compute(branch)
            }
            Expr::Sequence(parts) => {
                parts.iter().try_fold(JsValue::Undefined, |_, part| self.compute(part))
            }
            Expr::SetVariable(slot, value) => {
                let value = self.evaluate(value)?;
                self.slots[*slot] = value;
                Ok(value)
            }
            Expr::Step { slot, by, gives_old } => {
                let old = self.slots[*slot].to_number(self.arena)?;
                self.slots[*slot] = JsValue::Number(old + by);
                Ok(JsValue::Number(if *gives_old { old } else { old + by }))
            }
            Expr::SetProperty(change) => self.change_property(change),
            Expr::Emit(pair) => self.emit_pair(pair).map(|()| JsValue::Undefined),
            Expr::Call(callee, arguments) => self.call_function(*callee, arguments),
            Expr::CallMethod(call) => self.call_method(call),
        }
    }

    #[inline(never)]
    fn emit_pair(&mut self, [key, value]: &'a [Expr; 2]) -> OrGiveUp<()> {
        // Values are looked at where they lie. Moving one that was just written stalls the processor.
        let Ok(key) = &self.compute(key) else { return Err(GiveUp) };
        let Ok(value) = &self.evaluate(value) else { return Err(GiveUp) };
        self.emit(key, value)
    }

    #[inline(never)]
    fn call_function(
        &mut self,
        callee: Callee,
        arguments: &'a [ListItem],
    ) -> OrGiveUp<JsValue<'a>> {
        let mut values = SmallVec::new();
        self.gather_arguments(arguments, &mut values)?;
        self.call(callee, JsValue::Undefined, &values)
    }

    #[inline(never)]
    fn call_method(&mut self, call: &'a MethodCall) -> OrGiveUp<JsValue<'a>> {
        let receiver = self.evaluate(&call.receiver)?;
        let mut values = SmallVec::new();
        self.gather_arguments(&call.arguments, &mut values)?;
        call.method.call(self, receiver, values[..].into())
    }

    #[inline]
    fn gather_arguments(
        &mut self,
        arguments: &'a [ListItem],
        values: &mut SmallVec<[JsValue<'a>; 4]>,
    ) -> OrGiveUp<()> {
        for argument in arguments {
            match argument {
                ListItem::One(expression) => values.push(self.evaluate(expression)?),
                ListItem::Spread(expression) => {
                    let source = self.evaluate(expression)?;
                    let spread = self.iterable(source)?;
                    require(values.len() + spread.len() <= MAX_ARGUMENTS)?;
                    values.extend(spread.iter());
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn new_regex(&self, position: usize) -> OrGiveUp<JsValue<'a>> {
        let regex = &self.surroundings.regexes[position];
        Ok(JsValue::Regex(self.arena.keep(RegexObject { regex, last_index: Cell::new(0) })?))
    }

    #[inline(never)]
    fn new_array(&mut self, elements: &'a [ListItem]) -> OrGiveUp<JsValue<'a>> {
        let arena = self.arena;
        let mut items = arena.list(elements.len())?;
        for element in elements {
            match element {
                ListItem::One(expression) => arena.push(&mut items, self.evaluate(expression)?)?,
                ListItem::Spread(expression) => {
                    let source = self.evaluate(expression)?;
                    for item in self.iterable(source)?.iter() {
                        arena.push(&mut items, item)?;
                    }
                }
            }
        }
        Array::of(arena, items)
    }

    #[inline(never)]
    fn new_record(&mut self, record: &'a [(String, Expr)]) -> OrGiveUp<JsValue<'a>> {
        let mut fields = self.arena.list(record.len())?;
        for (name, value) in record {
            fields.push(ObjectField::new(name, self.evaluate(value)?));
        }
        Ok(JsValue::Object(Object::of(self.arena, fields)?))
    }

    #[inline(never)]
    fn new_object(&mut self, properties: &'a [LiteralProperty]) -> OrGiveUp<JsValue<'a>> {
        let object = Object::new(self.arena)?;
        for property in properties {
            match property {
                LiteralProperty::One { name, value } => {
                    let name = self.evaluate(name)?.to_text(self.arena)?;
                    object.set(self.arena, name, self.evaluate(value)?)?;
                }
                LiteralProperty::Spread(source) => {
                    let source = self.evaluate(source)?;
                    self.copy_properties(source, object)?;
                }
            }
        }
        Ok(JsValue::Object(object))
    }
}
