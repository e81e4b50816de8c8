//! Expressions.
//!
//! [`Machine::compute`] is the innermost step of every job. The larger cases are kept out of line,
//! so that it needs little stack and few registers.

use std::cell::Cell;

use smallvec::SmallVec;

use super::{Machine, operators::of_numbers};
use crate::compiled::{
    program::{Callee, Element, Expression, LogicalOperator, MethodCall, Property},
    values::{Array, Field, GiveUp, Object, Outcome, RegexObject, Value, require},
};

/// QuickJS refuses a call with many more.
const MAX_ARGUMENTS: usize = 60_000;

impl<'a> Machine<'a> {
    /// Half of all expressions are leaves, which need no call.
    #[inline(always)]
    pub(super) fn evaluate(&mut self, expression: &'a Expression) -> Outcome<Value<'a>> {
        match expression {
            Expression::Variable(slot) => Ok(self.slots[*slot]),
            Expression::Number(number) => Ok(Value::Number(*number)),
            _ => self.compute(expression),
        }
    }

    /// For an expression whose value is not wanted.
    #[inline(always)]
    pub(super) fn perform(&mut self, expression: &'a Expression) -> Outcome<()> {
        match expression {
            Expression::Emit(pair) => self.emit_pair(pair),
            Expression::Step { slot, by, .. }
                if let Value::Number(number) = &mut self.slots[*slot] =>
            {
                *number += by;
                Ok(())
            }
            _ => self.compute(expression).map(drop),
        }
    }

    #[inline(always)]
    pub(super) fn test(&mut self, expression: &'a Expression) -> Outcome<bool> {
        if let Expression::Binary(operator, operands) = expression
            && let Some((left, right)) = self.ready_numbers(operands)
        {
            return Ok(of_numbers(*operator, left, right)?.is_truthy());
        }
        Ok(self.compute(expression)?.is_truthy())
    }

    /// Its value, if that is a number which takes no work to find. The counters and bounds of loops
    /// are such, and need then never be a [`Value`] in memory.
    #[inline(always)]
    fn ready_number(&self, expression: &Expression) -> Option<f64> {
        match expression {
            Expression::Number(number) => Some(*number),
            Expression::Variable(slot) if let Value::Number(number) = self.slots[*slot] => {
                Some(number)
            }
            Expression::Field(object, name) if name == "length" => {
                Some(self.ready_array(object)?.len() as f64)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn ready_numbers(&self, [left, right]: &[Expression; 2]) -> Option<(f64, f64)> {
        Some((self.ready_number(left)?, self.ready_number(right)?))
    }

    #[inline(always)]
    fn ready_array(&self, expression: &Expression) -> Option<Array<'a>> {
        match expression {
            Expression::Variable(slot) if let Value::Array(array) = self.slots[*slot] => {
                Some(array)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn evaluate_both(&mut self, both: &'a [Expression; 2]) -> Outcome<(Value<'a>, Value<'a>)> {
        Ok((self.evaluate(&both[0])?, self.evaluate(&both[1])?))
    }

    fn compute(&mut self, expression: &'a Expression) -> Outcome<Value<'a>> {
        match expression {
            Expression::Undefined => Ok(Value::Undefined),
            Expression::Null => Ok(Value::Null),
            Expression::Bool(flag) => Ok(Value::Bool(*flag)),
            Expression::Number(number) => Ok(Value::Number(*number)),
            Expression::String(text) => Ok(Value::String(text)),
            Expression::Regex(position) => self.new_regex(*position),
            Expression::Callback(callee) => Ok(Value::Callback(*callee)),
            Expression::Variable(slot) => Ok(self.slots[*slot]),
            // Otherwise it may be the global object, or a primitive in a box.
            Expression::This(slot) => {
                Some(self.slots[*slot]).filter(|this| !this.is_primitive()).ok_or(GiveUp)
            }
            Expression::Array(elements) => self.new_array(elements),
            Expression::Object(properties) => self.new_object(properties),
            Expression::Record(fields) => self.new_record(fields),
            Expression::Field(object, name) => {
                if let Expression::This(slot) | Expression::Variable(slot) = **object
                    && let Value::Object(object) = self.slots[slot]
                {
                    return self.field(object, name);
                }
                let object = self.evaluate(object)?;
                self.named_property(object, name)
            }
            Expression::Index(operands) => {
                if let Some(array) = self.ready_array(&operands[0])
                    && let Some(index) = self.ready_number(&operands[1])
                {
                    return self.property(Value::Array(array), Value::Number(index));
                }
                let (object, name) = self.evaluate_both(operands)?;
                self.property(object, name)
            }
            Expression::Unary(operator, operand) => {
                let operand = self.evaluate(operand)?;
                self.unary(*operator, operand)
            }
            Expression::Binary(operator, operands) => {
                if let Some((left, right)) = self.ready_numbers(operands) {
                    return of_numbers(*operator, left, right);
                }
                let (left, right) = self.evaluate_both(operands)?;
                self.binary(*operator, left, right)
            }
            Expression::Logical(operator, operands) => {
                let left = self.evaluate(&operands[0])?;
                let is_settled = match operator {
                    LogicalOperator::And => !left.is_truthy(),
                    LogicalOperator::Or => left.is_truthy(),
                    LogicalOperator::Coalesce => !left.is_nullish(),
                };
                if is_settled { Ok(left) } else { self.compute(&operands[1]) }
            }
            Expression::Conditional(parts) => {
                let [test, then, otherwise] = &**parts;
                let branch = if self.test(test)? { then } else { otherwise };
                self.compute(branch)
            }
            Expression::Sequence(parts) => {
                parts.iter().try_fold(Value::Undefined, |_, part| self.compute(part))
            }
            Expression::SetVariable(slot, value) => {
                let value = self.evaluate(value)?;
                self.slots[*slot] = value;
                Ok(value)
            }
            Expression::Step { slot, by, gives_old } => {
                let old = self.slots[*slot].to_number(self.arena)?;
                self.slots[*slot] = Value::Number(old + by);
                Ok(Value::Number(if *gives_old { old } else { old + by }))
            }
            Expression::SetProperty(change) => self.change_property(change),
            Expression::Emit(pair) => self.emit_pair(pair).map(|()| Value::Undefined),
            Expression::Call(callee, arguments) => self.call_function(*callee, arguments),
            Expression::CallMethod(call) => self.call_method(call),
        }
    }

    #[inline(never)]
    fn emit_pair(&mut self, [key, value]: &'a [Expression; 2]) -> Outcome<()> {
        // Values are looked at where they lie. Moving one that was just written stalls the processor.
        let Ok(key) = &self.compute(key) else { return Err(GiveUp) };
        let Ok(value) = &self.evaluate(value) else { return Err(GiveUp) };
        self.emit(key, value)
    }

    #[inline(never)]
    fn call_function(&mut self, callee: Callee, arguments: &'a [Element]) -> Outcome<Value<'a>> {
        let mut values = SmallVec::new();
        self.gather_arguments(arguments, &mut values)?;
        self.call(callee, Value::Undefined, &values)
    }

    #[inline(never)]
    fn call_method(&mut self, call: &'a MethodCall) -> Outcome<Value<'a>> {
        let receiver = self.evaluate(&call.receiver)?;
        let mut values = SmallVec::new();
        self.gather_arguments(&call.arguments, &mut values)?;
        call.method.call(self, receiver, values[..].into())
    }

    #[inline]
    fn gather_arguments(
        &mut self,
        arguments: &'a [Element],
        values: &mut SmallVec<[Value<'a>; 4]>,
    ) -> Outcome<()> {
        for argument in arguments {
            match argument {
                Element::One(expression) => values.push(self.evaluate(expression)?),
                Element::Spread(expression) => {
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
    fn new_regex(&self, position: usize) -> Outcome<Value<'a>> {
        let regex = &self.surroundings.regexes[position];
        Ok(Value::Regex(self.arena.keep(RegexObject { regex, last_index: Cell::new(0) })?))
    }

    #[inline(never)]
    fn new_array(&mut self, elements: &'a [Element]) -> Outcome<Value<'a>> {
        let arena = self.arena;
        let mut items = arena.list(elements.len())?;
        for element in elements {
            match element {
                Element::One(expression) => arena.push(&mut items, self.evaluate(expression)?)?,
                Element::Spread(expression) => {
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
    fn new_record(&mut self, record: &'a [(String, Expression)]) -> Outcome<Value<'a>> {
        let mut fields = self.arena.list(record.len())?;
        for (name, value) in record {
            fields.push(Field::new(name, self.evaluate(value)?));
        }
        Ok(Value::Object(Object::of(self.arena, fields)?))
    }

    #[inline(never)]
    fn new_object(&mut self, properties: &'a [Property]) -> Outcome<Value<'a>> {
        let object = Object::new(self.arena)?;
        for property in properties {
            match property {
                Property::One { name, value } => {
                    let name = self.evaluate(name)?.to_text(self.arena)?;
                    object.set(self.arena, name, self.evaluate(value)?)?;
                }
                Property::Spread(source) => {
                    let source = self.evaluate(source)?;
                    self.copy_properties(source, object)?;
                }
            }
        }
        Ok(Value::Object(object))
    }
}
