//! Parses Pig Latin into the types of `tree`.

mod expressions;
mod macros;
mod parameters;
mod parser;
mod statements;
mod tokens;
mod tree;

pub use parameters::substitute;
use parser::Parser;
pub use tree::*;

use crate::{
    fault::Checked,
    types::{Field, Type},
};

pub fn parse(text: &str) -> Checked<Vec<Statement>> {
    Parser::new(text)?.script()
}

/// A list of fields in a string, such as a loader takes, with or without its brackets.
pub fn parse_fields(text: &str) -> Result<Vec<Field>, String> {
    let inner =
        text.trim().strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(text);
    let parsed =
        Parser::new(inner).and_then(|mut parser| parser.whole(|parser| parser.list(Parser::field)));
    parsed.map_err(|fault| format!("in the schema {text:?}: {}", fault.message))
}

pub fn parse_type(text: &str) -> Checked<Type> {
    Parser::new(text)?.whole(Parser::kind)
}
