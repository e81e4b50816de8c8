//! Reading, changing and listing the properties of any value.
//!
//! Nothing that a value inherits can be read here, since all of that is functions.

use super::Machine;
use crate::compiled::{
    program::{Change, PropertyChange},
    values::{Array, GiveUp, JsValue, List, Object, OrGiveUp, array_index, require},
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
fn as_index(name: JsValue) -> Option<usize> {
    match name {
        JsValue::Number(number) => {
            let index = number as u32;
            (f64::from(index) == number).then_some(index as usize)
        }
        JsValue::String(name) => array_index(name),
        _ => None,
    }
}

impl<'a> Machine<'a> {
    /// `object[name]`.
    #[inline(always)]
    pub fn property(&mut self, object: JsValue<'a>, name: JsValue<'a>) -> OrGiveUp<JsValue<'a>> {
        match object {
            JsValue::Array(array) if let Some(index) = as_index(name) => {
                Ok(array.get(index).unwrap_or(JsValue::Undefined))
            }
            _ => self.other_property(object, name),
        }
    }

    #[inline(never)]
    fn other_property(&mut self, object: JsValue<'a>, name: JsValue<'a>) -> OrGiveUp<JsValue<'a>> {
        if let JsValue::String(text) = object
            && let Some(index) = as_index(name)
        {
            let character = self.units(text)?.slice(self.arena, index..index + 1)?;
            return Ok(if character.is_empty() {
                JsValue::Undefined
            } else {
                JsValue::String(character)
            });
        }
        let name = self.to_text(name)?;
        // An array's text, for one, can be an index.
        require(matches!(object, JsValue::Object(_)) || array_index(name).is_none())?;
        self.named_property(object, name)
    }

    /// `name` must not be an index, unless `object` is neither an array nor a string.
    #[inline(always)]
    pub(super) fn named_property(
        &mut self,
        object: JsValue<'a>,
        name: &str,
    ) -> OrGiveUp<JsValue<'a>> {
        match object {
            JsValue::Object(object) => self.field(object, name),
            JsValue::Array(array) if name == "length" => Ok(JsValue::count(array.len())),
            _ => self.property_of_builtin(object, name),
        }
    }

    #[inline(never)]
    pub(super) fn field(&self, object: Object<'a>, name: &str) -> OrGiveUp<JsValue<'a>> {
        match object.get(self.arena, name)? {
            Some(value) => Ok(value),
            None => require(!is_inherited_by_objects(name)).map(|()| JsValue::Undefined),
        }
    }

    #[inline(never)]
    fn property_of_builtin(&mut self, object: JsValue<'a>, name: &str) -> OrGiveUp<JsValue<'a>> {
        match (object, name) {
            (JsValue::String(text), "length") => Ok(JsValue::count(self.units(text)?.len())),
            (JsValue::Set(members), "size") => Ok(JsValue::count(members.len())),
            (JsValue::ObjectId(_), "str") | (JsValue::Long(_), "floatApprox") => {
                object.to_primitive(self.arena)
            }
            (JsValue::Undefined | JsValue::Null, _) => Err(GiveUp),
            (
                JsValue::Opaque(_) | JsValue::Regex(_) | JsValue::Set(_) | JsValue::Callback(_),
                _,
            ) => Err(GiveUp),
            (_, "length") => Ok(JsValue::Undefined),
            _ => {
                if let JsValue::Array(array) = object {
                    array.require_plain()?;
                }
                require(!self.surroundings.inherited.contains(name)).map(|()| JsValue::Undefined)
            }
        }
    }

    #[inline(never)]
    pub(super) fn change_property(&mut self, change: &'a PropertyChange) -> OrGiveUp<JsValue<'a>> {
        let object = self.evaluate(&change.object)?;
        let name = self.evaluate(&change.name)?;
        // Its text could change while the new value is computed.
        require(!matches!(name, JsValue::Array(_) | JsValue::Date(_)))?;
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
                (
                    JsValue::Number(old + by),
                    JsValue::Number(if *gives_old { old } else { old + by }),
                )
            }
            Change::Delete => {
                let JsValue::Object(object) = object else { return Err(GiveUp) };
                object.delete(self.arena, name.to_text(self.arena)?)?;
                return Ok(JsValue::Bool(true));
            }
        };
        match object {
            JsValue::Object(object) => object.set(self.arena, name.to_text(self.arena)?, stored)?,
            JsValue::Array(array) => {
                array.set(self.arena, as_index(name).ok_or(GiveUp)?, stored)?
            }
            _ => return Err(GiveUp),
        }
        Ok(result)
    }

    pub fn has_own(&self, object: JsValue<'a>, name: JsValue<'a>) -> OrGiveUp<bool> {
        match object {
            JsValue::Object(object) => Ok(object.get(self.arena, self.to_text(name)?)?.is_some()),
            JsValue::Array(array) => Ok(as_index(name).ok_or(GiveUp)? < array.len()),
            _ => Err(GiveUp),
        }
    }

    /// `name in object`.
    pub(super) fn has_property(&self, object: JsValue<'a>, name: JsValue<'a>) -> OrGiveUp<bool> {
        let is_own = self.has_own(object, name)?;
        require(is_own || !is_inherited_by_objects(self.to_text(name)?))?;
        Ok(is_own)
    }

    /// `Object.keys(object)`.
    pub fn own_names(&self, object: JsValue<'a>) -> OrGiveUp<List<'a, JsValue<'a>>> {
        let arena = self.arena;
        match object {
            JsValue::Object(object) => {
                arena.collect(object.entries(arena)?.iter().map(|it| Ok(JsValue::String(it.name))))
            }
            JsValue::Array(array) => {
                array.require_plain()?;
                let name = |index| JsValue::count(index).to_text(arena).map(JsValue::String);
                arena.collect((0..array.len()).map(name))
            }
            _ => Err(GiveUp),
        }
    }

    /// `Object.assign(target, source)`.
    pub fn copy_properties(&self, source: JsValue<'a>, target: Object<'a>) -> OrGiveUp<()> {
        if source.is_nullish() {
            return Ok(());
        }
        let JsValue::Object(source) = source else { return Err(GiveUp) };
        for entry in source.entries(self.arena)? {
            target.set(self.arena, entry.name, entry.value)?;
        }
        Ok(())
    }

    /// What `for...of` goes through.
    pub fn iterable(&self, source: JsValue<'a>) -> OrGiveUp<Array<'a>> {
        let arena = self.arena;
        let items = match source {
            JsValue::Array(array) => return Ok(array),
            JsValue::String(text) => {
                arena.collect(text.split_inclusive(|_| true).map(|it| Ok(JsValue::String(it))))?
            }
            JsValue::Set(members) => {
                arena.collect(members.entries(arena)?.iter().map(|entry| Ok(entry.value)))?
            }
            _ => return Err(GiveUp),
        };
        Array::new(arena, items)
    }
}
