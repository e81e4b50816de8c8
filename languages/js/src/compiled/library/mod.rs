//! The built-in functions and methods that compiled code can call.
//!
//! Each does what QuickJS or the preludes do for its usual arguments, and gives up on others.

mod arrays;
mod dates;
mod json;
mod numbers;
mod objects;
mod patterns;
mod sort;
mod strings;

use std::ops::Range;

pub use numbers::{constant, power};

use super::{
    machine::Machine,
    program::Callee,
    values::{Array, GiveUp, JsDate, JsValue, OrGiveUp},
};

pub type Builtin = for<'a> fn(&mut Machine<'a>, Arguments<'_, 'a>) -> OrGiveUp<JsValue<'a>>;

type ArrayMethod =
    for<'a> fn(&mut Machine<'a>, Array<'a>, Arguments<'_, 'a>) -> OrGiveUp<JsValue<'a>>;
type StringMethod =
    for<'a> fn(&mut Machine<'a>, &'a str, Arguments<'_, 'a>) -> OrGiveUp<JsValue<'a>>;
type DateMethod =
    for<'a> fn(&mut Machine<'a>, &'a JsDate, Arguments<'_, 'a>) -> OrGiveUp<JsValue<'a>>;
type OtherMethod =
    for<'a> fn(&mut Machine<'a>, JsValue<'a>, Arguments<'_, 'a>) -> OrGiveUp<JsValue<'a>>;

/// `path` is as a script writes it: `parseInt`, `Math.floor`, `new Date` or `instanceof Date`.
pub fn function(path: &str) -> Option<Builtin> {
    [numbers::function, arrays::function, dates::function, objects::function]
        .into_iter()
        .find_map(|find| find(path))
}

/// Which argument of a function or a method may be a function, which it then calls.
pub fn callback_position(name: &str) -> Option<usize> {
    match name {
        "forEach" | "map" | "flatMap" | "filter" | "reduce" | "some" | "every" | "find"
        | "findIndex" | "sort" => Some(0),
        "replace" | "replaceAll" | "Array.from" => Some(1),
        _ => None,
    }
}

/// Whether a function or a method changes the first object that it is given.
pub fn changes_its_object(name: &str) -> bool {
    let is_listed = matches!(
        name,
        "push" | "pop" | "shift" | "unshift" | "splice" | "reverse" | "sort" | "fill" | "add"
    );
    is_listed || name.starts_with("set") || name == "Object.assign"
}

/// Gives its argument, if that is an array.
pub const ONLY_AN_ARRAY: Builtin = |_, arguments| arguments.array(0).map(JsValue::Array);

/// The methods of one name, for each kind of value that has one.
#[derive(Clone, Copy)]
pub struct JsMethod {
    of_array: Option<ArrayMethod>,
    of_string: Option<StringMethod>,
    of_date: Option<DateMethod>,
    of_other: Option<OtherMethod>,
}

impl JsMethod {
    pub fn named(name: &str) -> Option<Self> {
        let method = Self {
            of_array: arrays::method(name),
            of_string: strings::method(name),
            of_date: dates::method(name),
            of_other: objects::method(name),
        };
        let Self { of_array, of_string, of_date, of_other } = method;
        (of_array.is_some() || of_string.is_some() || of_date.is_some() || of_other.is_some())
            .then_some(method)
    }

    #[inline]
    pub fn call<'a>(
        &self,
        machine: &mut Machine<'a>,
        receiver: JsValue<'a>,
        arguments: Arguments<'_, 'a>,
    ) -> OrGiveUp<JsValue<'a>> {
        match receiver {
            JsValue::Array(array) if let Some(it) = self.of_array => it(machine, array, arguments),
            JsValue::String(text) if let Some(it) = self.of_string => it(machine, text, arguments),
            JsValue::Date(date) if let Some(it) = self.of_date => it(machine, date, arguments),
            _ => self.of_other.ok_or(GiveUp)?(machine, receiver, arguments),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Arguments<'s, 'a>(&'s [JsValue<'a>]);

impl<'s, 'a> From<&'s [JsValue<'a>]> for Arguments<'s, 'a> {
    fn from(values: &'s [JsValue<'a>]) -> Self {
        Self(values)
    }
}

impl<'a> Arguments<'_, 'a> {
    #[inline]
    fn at(self, position: usize) -> JsValue<'a> {
        self.0.get(position).copied().unwrap_or(JsValue::Undefined)
    }

    /// `None` if it is missing or undefined.
    fn given(self, position: usize) -> Option<JsValue<'a>> {
        Some(self.at(position)).filter(|value| !matches!(value, JsValue::Undefined))
    }

    fn number(self, machine: &Machine<'a>, position: usize) -> OrGiveUp<f64> {
        self.at(position).to_number(machine.arena)
    }

    fn text(self, machine: &Machine<'a>, position: usize) -> OrGiveUp<&'a str> {
        machine.to_text(self.at(position))
    }

    fn array(self, position: usize) -> OrGiveUp<Array<'a>> {
        if let JsValue::Array(array) = self.at(position) { Ok(array) } else { Err(GiveUp) }
    }

    fn callback(self, position: usize) -> OrGiveUp<Callee> {
        if let JsValue::Callback(callee) = self.at(position) { Ok(callee) } else { Err(GiveUp) }
    }

    /// Its whole part, which is 0 for NaN, or else `default`.
    fn integer(self, machine: &Machine<'a>, position: usize, default: i64) -> OrGiveUp<i64> {
        self.given(position).map_or(Ok(default), |it| Ok(it.to_number(machine.arena)? as i64))
    }

    /// The first two, as `slice` takes them. The range never runs backwards.
    fn slice_range(self, machine: &Machine<'a>, length: usize) -> OrGiveUp<Range<usize>> {
        let start = from_either_end(self.integer(machine, 0, 0)?, length);
        let end = from_either_end(self.integer(machine, 1, i64::MAX)?, length);
        Ok(start..end.max(start))
    }
}

/// A negative position counts from the end.
fn from_either_end(position: i64, length: usize) -> usize {
    clamp(if position < 0 { position + length as i64 } else { position }, length)
}

fn clamp(position: i64, length: usize) -> usize {
    position.clamp(0, length as i64) as usize
}
