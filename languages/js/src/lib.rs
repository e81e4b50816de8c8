//! JavaScript as written for `mapReduce`, on QuickJS. A script has no files and no network.
//!
//! `language` finds a script among a job's settings, and `runtime` runs it. `study` learns what it
//! can from the syntax tree, and `compiled` runs most calls without QuickJS. Values cross between
//! BSON and QuickJS in `decode` and `encode`; a document is decoded only as far as it is read
//! (`document`, `hooks`). `command` and `shell` serve clients, which make a job of a `mapReduce`
//! command or of a script for the MongoDB shell, and `differences` tells them when not to.

mod analysis;
mod command;
mod compiled;
mod decimal;
mod decode;
mod differences;
mod document;
mod emit;
mod encode;
mod engine;
mod exception;
mod functions;
mod globals;
mod hooks;
mod language;
mod library;
mod limits;
mod properties;
mod raw;
mod realm;
mod rows;
mod runtime;
mod script;
mod shared_state;
mod shell;
mod study;
#[cfg(test)]
mod tests;
mod zone;

pub use command::script_of_functions;
pub use differences::possible_difference;
pub use engine::check_syntax;
pub use exception::JS_INTERPRETER_FAILURE;
pub use language::JavaScript;
pub use library::UdfLibrary;
pub use script::{NAME, Script};
pub use shell::{ShellCall, run_as_shell};
