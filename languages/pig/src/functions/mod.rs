//! The built-in functions.

mod aggregate;
mod collections;
mod dates;
mod math;
mod mongo;
mod text;
mod tutorial;

pub use aggregate::{Accumulator, Aggregate};

use crate::{
    date_text,
    types::{Field, Type},
    value::Value,
};

type Evaluated = Result<Value, String>;

pub struct Function {
    pub name: &'static str,
    /// A letter for each parameter: `s` chararray, `i` int, `l` long, `d` double, `n` any number,
    /// `t` datetime, `r` a regular expression, `f` a date's format, `z` a zone, `b` bag, `m`
    /// map, `a` anything. Those after `|` may be left out, and `*` repeats the last.
    pub parameters: &'static str,
    pub result: Gives,
    /// Otherwise a null argument gives null.
    takes_null: bool,
    body: fn(&[Value]) -> Evaluated,
}

pub enum Gives {
    /// A type, as a script would write it.
    Always(&'static str),
    ByArguments(fn(&[Field]) -> Type),
}

const fn function(
    name: &'static str,
    parameters: &'static str,
    result: &'static str,
    body: fn(&[Value]) -> Evaluated,
) -> Function {
    Function { name, parameters, result: Gives::Always(result), takes_null: false, body }
}

impl Function {
    const fn taking_null(mut self) -> Self {
        self.takes_null = true;
        self
    }

    const fn giving(mut self, result: fn(&[Field]) -> Type) -> Self {
        self.result = Gives::ByArguments(result);
        self
    }

    pub fn call(&self, arguments: &[Value]) -> Evaluated {
        if !self.takes_null && arguments.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        (self.body)(arguments).map_err(|problem| format!("{}: {problem}", self.name))
    }
}

pub fn all() -> impl Iterator<Item = &'static Function> {
    [text::ALL, math::ALL, dates::ALL, collections::ALL, mongo::ALL, tutorial::ALL]
        .into_iter()
        .flatten()
}

pub fn find(name: &str) -> Option<&'static Function> {
    all().find(|function| function.name.eq_ignore_ascii_case(name))
}

/// Of constant text, for a parameter with this letter.
pub fn check_text(letter: char, text: &str) -> Result<(), String> {
    match letter {
        'r' => text::with_pattern(text, false, |_| Ok(Value::Null)).map(drop),
        'f' => date_text::strftime(text, |_| String::new()).map(drop),
        'z' => date_text::parse_zone(text).map(drop),
        _ => Ok(()),
    }
}

fn long(value: &Value) -> i64 {
    value.long().unwrap_or_default()
}

fn double(value: &Value) -> f64 {
    value.double().unwrap_or_default()
}
