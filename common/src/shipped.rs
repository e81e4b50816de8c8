//! Files that are too large to travel in a job's settings, such as jars.
//!
//! A client gives each to the coordinator, and each worker fetches it from there once.

use serde::{Deserialize, Serialize};

/// The most that one file may have.
pub const MAX_FILE_BYTES: u64 = 2 << 30;
/// The most that the coordinator, or a worker, keeps of all jobs' files.
pub const MAX_KEPT_BYTES: u64 = 8 << 30;
/// The coordinator holds each open.
pub const MAX_KEPT_FILES: usize = 500;
pub const CHUNK_BYTES: usize = crate::MIB;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShippedFile {
    /// Its path in the working folder of job code.
    pub name: String,
    /// The SHA-256 of its content, in hexadecimal.
    pub hash: String,
}
