//! `shardmill.journal`: who is writing to a database, and what they have decided.
//!
//! It has two kinds of entry. A job holds its `claim` for as long as it runs, and its target's
//! `lease` while it checks and publishes. `v1` has the stored form of both.
//!
//! Every change names the holder, so a process that has lost its entry changes nothing. Times are
//! the server's, so the holders' clocks need not agree.

pub mod claim;
pub mod entry;
pub mod lease;
pub mod v1;
