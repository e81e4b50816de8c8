//! Pig Latin. Only the functions of registered jars and Python files need a JVM.
//!
//! A script is parsed (`syntax`), checked into relations with typed expressions, and cut into the
//! stages of a pipeline (`plan`). What one mapper or reducer runs is a *fragment*. A worker
//! compiles the script again, and gives the fragment to an `executor`.

mod allowance;
mod cast;
mod codec;
mod date_text;
mod executor;
mod expression;
mod fault;
mod functions;
mod language;
mod load;
mod plan;
mod program;
mod rank;
mod runtime;
mod store;
mod surroundings;
mod syntax;
#[cfg(test)]
mod tests;
mod types;
mod value;

pub use functions::PIG_PACKAGE;
pub use language::Pig;
pub use program::Program;
pub use surroundings::Needed;
pub use syntax::substitute;
