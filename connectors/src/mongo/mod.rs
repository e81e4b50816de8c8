//! MongoDB as an input and as a target.

mod catalog;
mod clients;
mod cluster;
mod connection;
mod error;
mod locality;
mod output;
mod plan;
mod reader;
mod scan;

pub use clients::Clients;
pub use output::{Partial, Stager, Target, check_id, stored_values};
pub(crate) use plan::plan;
pub(crate) use scan::scan;
