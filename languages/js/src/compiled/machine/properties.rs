//! Reading, changing and listing the properties of any value.
//!
//! Nothing that a value inherits can be read here, since all of that is functions.

use super::Machine;
use crate::compiled::{
    program::{Change, PropertyChange},
    values::{Array, GiveUp, List, Object, Outcome, Value, array_index, require},
};

/// Whether `Object.prototype` has it.
fn is_inherited_by_objects(name: &str) -> bool {
    let is_standard = matches!(
        name,
        "constructor"
            | "hasOwnProperty"
            | "isPrototypeOf"
            | "propertyIsEnumerable"
            | "toLocaleString"
            | "toString"
            | "valueOf"
    );
    is_standard || name.starts_with("__") && name.ends_with("__")
}

/// The position in an array or a string that `name` stands for.
#[inline(always)]
fn as_index(name: Value) -> Option<usize> {
    match name {
        Value::Number(number) => {
            let index = number as u32;
            (f64::from(index) == number).then_some(index as usize)
        }
        Value::String(name) => array_index(name),
        _ => None,
    }
}

impl<'a> Machine<'a> {
    /// `object[name]`.
    #[inline(always)]
    pub fn property(&mut self, object: Value<'a>, name: Value<'a>) -> Outcome<Value<'a>> {
        match object {
            Value::Array(array) if let Some(index) = as_index(name) => {
                Ok(array.get(index).unwrap_or(Value::Undefined))
            }
            _ => self.other_property(object, name),
        }
    }

    #[inline(never)]
    fn other_property(&mut self, object: Value<'a>, name: Value<'a>) -> Outcome<Value<'a>> {
        if let Value::String(text) = object
            && let Some(index) = as_index(name)
        {
            let character = self.units(text)?.slice(self.arena, index..index + 1)?;
            return Ok(if character.is_empty() {
                Value::Undefined
            } else {
                Value::String(character)
            });
        }
        let name = self.to_text(name)?;
        // An array's text, for one, can be an index.
        require(matches!(object, Value::Object(_)) || array_index(name).is_none())?;
        self.named_property(object, name)
    }

    /// `name` must not be an index, unless `object` is neither an array nor a string.
    #[inline(always)]
    pub(super) fn named_property(&mut self, object: Value<'a>, name: &str) -> Outcome<Value<'a>> {
        match object {
            Value::Object(object) => self.field(object, name),
            Value::Array(array) if name == "length" => Ok(Value::count(array.len())),
            _ => self.property_of_builtin(object, name),
        }
    }

    #[inline(never)]
    pub(super) fn field(&self, object: Object<'a>, name: &str) -> Outcome<Value<'a>> {
        match object.get(self.arena, name)? {
            Some(value) => Ok(value),
            None => require(!is_inherited_by_objects(name)).map(|()| Value::Undefined),
        }
    }

    #[inline(never)]
    fn property_of_builtin(&mut self, object: Value<'a>, name: &str) -> Outcome<Value<'a>> {
        match (object, name) {
            (Value::String(text), "length") => Ok(Value::count(self.units(text)?.len())),
            (Value::Set(members), "size") => Ok(Value::count(members.len())),
            (Value::ObjectId(_), "str") | (Value::Long(_), "floatApprox") => {
                object.to_primitive(self.arena)
            }
            (Value::Undefined | Value::Null, _) => Err(GiveUp),
            (Value::Opaque(_) | Value::Regex(_) | Value::Set(_) | Value::Callback(_), _) => {
                Err(GiveUp)
            }
            (_, "length") => Ok(Value::Undefined),
            _ => {
                if let Value::Array(array) = object {
                    array.require_plain()?;
                }
                require(!self.surroundings.inherited.contains(name)).map(|()| Value::Undefined)
            }
        }
    }

    #[inline(never)]
    pub(super) fn change_property(&mut self, change: &'a PropertyChange) -> Outcome<Value<'a>> {
        let object = self.evaluate(&change.object)?;
        let name = self.evaluate(&change.name)?;
        // Its text could change while the new value is computed.
        require(!matches!(name, Value::Array(_) | Value::Date(_)))?;
        let (stored, result) = match &change.change {
            Change::Assign(value) => {
                let value = self.evaluate(value)?;
                (value, value)
            }
            Change::Combine(operator, operand) => {
                let old = self.property(object, name)?;
                let operand = self.evaluate(operand)?;
                let value = self.binary(*operator, old, operand)?;
                (value, value)
            }
            Change::Step { by, gives_old } => {
                let old = self.property(object, name)?.to_number(self.arena)?;
                (Value::Number(old + by), Value::Number(if *gives_old { old } else { old + by }))
            }
            Change::Delete => {
                let Value::Object(object) = object else { return Err(GiveUp) };
                object.delete(self.arena, name.to_text(self.arena)?)?;
                return Ok(Value::Bool(true));
            }
        };
        match object {
            Value::Object(object) => object.set(self.arena, name.to_text(self.arena)?, stored)?,
            Value::Array(array) => array.set(self.arena, as_index(name).ok_or(GiveUp)?, stored)?,
            _ => return Err(GiveUp),
        }
        Ok(result)
    }

    pub fn has_own(&self, object: Value<'a>, name: Value<'a>) -> Outcome<bool> {
        match object {
            Value::Object(object) => Ok(object.get(self.arena, self.to_text(name)?)?.is_some()),
            Value::Array(array) => Ok(as_index(name).ok_or(GiveUp)? < array.len()),
            _ => Err(GiveUp),
        }
    }

    /// `name in object`.
    pub(super) fn has_property(&self, object: Value<'a>, name: Value<'a>) -> Outcome<bool> {
        let is_own = self.has_own(object, name)?;
        require(is_own || !is_inherited_by_objects(self.to_text(name)?))?;
        Ok(is_own)
    }

    /// `Object.keys(object)`.
    pub fn own_names(&self, object: Value<'a>) -> Outcome<List<'a, Value<'a>>> {
        let arena = self.arena;
        match object {
            Value::Object(object) => {
                arena.collect(object.entries(arena)?.iter().map(|it| Ok(Value::String(it.name))))
            }
            Value::Array(array) => {
                array.require_plain()?;
                let name = |index| Value::count(index).to_text(arena).map(Value::String);
                arena.collect((0..array.len()).map(name))
            }
            _ => Err(GiveUp),
        }
    }

    /// `Object.assign(target, source)`.
    pub fn copy_properties(&self, source: Value<'a>, target: Object<'a>) -> Outcome<()> {
        if source.is_nullish() {
            return Ok(());
        }
        let Value::Object(source) = source else { return Err(GiveUp) };
        for entry in source.entries(self.arena)? {
            target.set(self.arena, entry.name, entry.value)?;
        }
        Ok(())
    }

    /// What `for...of` goes through.
    pub fn iterable(&self, source: Value<'a>) -> Outcome<Array<'a>> {
        let arena = self.arena;
        let items = match source {
            Value::Array(array) => return Ok(array),
            Value::String(text) => {
                arena.collect(text.split_inclusive(|_| true).map(|it| Ok(Value::String(it))))?
            }
            Value::Set(members) => {
                arena.collect(members.entries(arena)?.iter().map(|entry| Ok(entry.value)))?
            }
            _ => return Err(GiveUp),
        };
        Array::new(arena, items)
    }
}
