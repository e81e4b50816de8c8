//! Reading a table.
//!
//! A split is a range of tokens, and the splits tile the ring. Any node can answer for any range,
//! so what is known of replicas decides only where a split is best read, and never what it holds.

mod description;
mod input;
mod plan;
mod query;
mod ring;
mod source;
mod topology;

pub use description::describe;
pub use input::TableInput;
pub use source::TableSource;
pub use topology::{check_level, ranges};
