//! A collection as the target of an incremental job.
//!
//! Its state is one collection beside it, whose documents `v1` describes. A `build` stages that
//! along with the results, and renames it once the target has been. Each `session` then changes the
//! state and the target in one transaction.

mod build;
mod session;
mod transaction;
mod v1;

pub use build::{BuildCommitter, BuildStaging};
pub use session::MongoStateSession;
pub use v1::{as_page, encode_page, state_name};
