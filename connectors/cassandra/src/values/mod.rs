//! CQL's values as BSON, and back. Whatever is read can be written to a column of the same type,
//! and is then the same value.

mod canonical;
mod from_bson;
mod numbers;
#[cfg(test)]
mod tests;
mod to_bson;

pub use canonical::canonical;
pub use from_bson::from_bson;
pub use to_bson::{ReadCell, field_name, to_bson};
