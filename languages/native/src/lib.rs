//! Job code in Rust, which is compiled into a worker and chosen by name.
//!
//! `functions` holds a worker's mappers and reducers, and `arguments` what they are given.
//! `builtin` has those that every worker has, and `classes` the Java classes that they stand for.

mod arguments;
mod builtin;
mod classes;
mod functions;
mod language;
mod rows;
mod runtime;

pub use arguments::{Emitter, JobError, Values};
pub use functions::NativeFunctions;
pub use language::{MAPPER_CAPABILITY, REDUCER_CAPABILITY};
pub use rows::RowEmitter;
