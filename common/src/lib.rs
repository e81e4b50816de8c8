//! The vocabulary that every other part of Shardmill shares: jobs, plans, ids, keys and failures.
//!
//! It has no server, driver or command line, so that everything can depend on it cheaply.

pub mod attempt_list;
pub mod batch;
pub mod capability;
pub mod comparison;
pub mod datum;
pub mod elements;
pub mod failure;
pub mod host;
pub mod ids;
pub mod java_pattern;
pub mod job;
pub mod json;
pub mod key;
pub mod memory;
pub mod plan;
pub mod protocol;
pub mod record;
pub mod redact;
pub mod settings;
pub mod shipped;
mod spec;
pub mod text;
pub mod update;
pub mod uri;

pub use failure::{Diagnosis, Failure, FailureKind, Result};
pub use spec::Spec;

/// The largest document that MongoDB stores.
pub const MAX_DOCUMENT_BYTES: usize = 16 * MIB;
pub const MIB: usize = 1024 * 1024;
