//! `shardmill.journal`: who is writing to a database, and what they have decided.
//!
//! It has two kinds of entry. A job holds its `claim` for as long as it runs, and its target's
//! `lease` while it checks and publishes. While it publishes several batches at once, the
//! lease has `lanes`. A job that commits by task has a `plan` in place of its claim, and an entry for
//! each of its `splits`. `v1`, `v2` and `v3` have the stored forms.
//!
//! Every change names the holder, so a process that has lost its entry changes nothing. Times are
//! the server's, so the holders' clocks need not agree.

pub mod claim;
pub mod entry;
pub mod lanes;
pub mod lease;
pub mod plan;
pub mod splits;
pub mod v1;
mod v2;
pub mod v3;
pub mod version;
