//! Writing a table.
//!
//! Cassandra has no rename, and no transaction across partitions. So a job's results are first made
//! certain, and then written in a way that can be repeated.
//!
//! 1. Workers turn each result into mutations, which checks it against the table (`assignment` and
//!    `encoder`), and store those in the journal table (`staging`).
//! 2. The coordinator checks that all are there, and that no two write one cell (`verify`).
//! 3. It stores its decision and the job's timestamp, by compare-and-set (`journal`).
//! 4. It writes every mutation with that timestamp (`publish`). If it fails or dies, a later run of
//!    the job writes the same mutations again, which changes nothing that was written already.

mod assignment;
mod claim;
mod committer;
mod encoder;
mod journal;
mod mutation;
mod output;
mod publish;
mod sink;
mod staging;
mod target;
mod verify;

pub use output::TableOutput;
pub use sink::TableSink;
