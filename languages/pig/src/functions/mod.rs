//! The built-in functions.

mod aggregate;
mod collections;
mod dates;
mod definition;
mod math;
mod mongo;
mod text;
mod tutorial;

pub use aggregate::{Accumulator, Aggregate};
pub use definition::{Function, Gives};

use crate::{date_text, value::Value};

/// Pig's built-in functions that are not ours, and are run from Pig's own jar.
pub const IN_JAVA: [&str; 12] = [
    "ARITY",
    "COR",
    "COV",
    "INVERSEMAP",
    "InvokeForDouble",
    "InvokeForFloat",
    "InvokeForInt",
    "InvokeForLong",
    "InvokeForString",
    "PluckTuple",
    "REGEX_SEARCH",
    "SPRINTF",
];
pub const PIG_PACKAGE: &str = "org.apache.pig.builtin.";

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
        'f' => date_text::format_joda(Default::default(), text).map(drop),
        'p' => date_text::parsing_format(text, "UTC").map(drop),
        'z' => date_text::parse_zone(text).map(drop),
        _ => Ok(()),
    }
}
