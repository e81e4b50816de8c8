//! What a built-in function is, and helpers for writing one.

use crate::{
    types::{Field, Type},
    value::Value,
};

pub type Evaluated = Result<Value, String>;

pub struct Function {
    pub name: &'static str,
    /// A letter for each parameter: `s` chararray, `i` int, `l` long, `d` double, `n` any number,
    /// `t` datetime, `r` a regular expression, `f` a format to write a date in, `p` one to parse it
    /// by, `z` a zone, `b` bag, `m` map, `a` anything. Those after `|` may be left out, and `*`
    /// repeats the last.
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

pub(super) const fn function(
    name: &'static str,
    parameters: &'static str,
    result: &'static str,
    body: fn(&[Value]) -> Evaluated,
) -> Function {
    Function { name, parameters, result: Gives::Always(result), takes_null: false, body }
}

impl Function {
    pub(super) const fn taking_null(mut self) -> Self {
        self.takes_null = true;
        self
    }

    pub(super) const fn giving(mut self, result: fn(&[Field]) -> Type) -> Self {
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

pub(super) fn long(value: &Value) -> i64 {
    value.long().unwrap_or_default()
}

pub(super) fn double(value: &Value) -> f64 {
    value.double().unwrap_or_default()
}
