//! The vocabulary that Shardmill's coordinator, workers and connectors share.

pub mod datum;
pub mod failure;
pub mod host;
pub mod ids;
pub mod java_pattern;
pub mod job;
pub mod json;
pub mod key;
pub mod plan;
#[path = "../../rpc/src/process.rs"]
pub mod process;
pub mod protocol;
#[path = "../../rpc/src/lib.rs"]
pub mod rpc;
#[path = "../../languages/js/src/script/mod.rs"]
pub mod script;
pub mod settings;
pub mod text;
pub mod update;
pub mod uri;

pub use failure::{Failure, FailureKind, Result};

/// The largest document that MongoDB stores.
pub const MAX_DOCUMENT_BYTES: usize = 16 * MIB;
pub const MIB: usize = 1024 * 1024;
