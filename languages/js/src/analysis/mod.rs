//! What can be told from a script's text, without running it.

mod fields;
mod sums;
mod tokens;

pub use fields::likely_fields;
pub use sums::{has_sum, summed_fields};
pub use tokens::{mentions, starts_as_function};
