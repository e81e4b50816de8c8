//! CQL's values as BSON, and back. Whatever is read can be written to a column of the same type,
//! and is then the same value.

mod from_bson;
mod numbers;
#[cfg(test)]
mod tests;
mod to_bson;

pub use from_bson::from_bson;
pub use numbers::normalized;
pub use to_bson::{field_name, to_bson};
