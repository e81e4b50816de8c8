//! The compiled tier: runs the usual constructs on the usual types, directly over BSON.
//!
//! `lower` makes a [`JsProgram`] of the syntax tree. Once QuickJS has run the top of the script,
//! `link` checks that the program is what the script came to, and copies the constants that it
//! reads. `machine` then runs one call at a time, with `library` for what is built in.
//!
//! A call either gives exactly what QuickJS would, or gives up and leaves no trace. It is then made
//! again in QuickJS, which so produces every error.

mod checks;
mod code;
mod library;
mod link;
mod lower;
mod machine;
mod program;
mod regex;
#[cfg(test)]
mod tests;
mod values;

pub use checks::{is_as_written, note_builtins};
pub use code::CompiledCode;
pub use link::Linker;
pub use lower::{Lowered, Refusal, lower};
pub use program::JsProgram;
