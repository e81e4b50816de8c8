//! Objects in S3, or in a store that speaks its protocol. A folder is a prefix.
//!
//! Credentials, the region and any endpoint come from each process's own `AWS_…` variables, or from
//! its machine's role, and never from a job.

mod bucket;
mod transfer;

pub use bucket::{S3Bucket, locate};
