//! The coordinator's state in MongoDB: who leads, and what has been decided about each job.
//!
//! ```text
//! shardmill.leader  { _id: "leader", version, holder, epoch, expires }
//! shardmill.jobs    { _id: id, version, epoch, submitted, fingerprint,
//!                     settings, layout: {epoch, parts}, throttle,         until it ends
//!                     uncombined, abandoned_scans, publishing,
//!                     ended, receipt }                                    from then on
//! shardmill.plans   { _id: {job, epoch, part}, bytes }                    a layout, in parts
//! ```
//!
//! A new leader first gives every unfinished job its own epoch, and every decision names the epoch,
//! so a deposed leader can decide nothing.
//!
//! No live type is stored. Each version of the format is a module of frozen structs: [`v2`] is
//! written, and [`v1`] is only read. A leader raises the store to its own version as it takes the
//! lease, which keeps older releases out, and then rewrites each unfinished job. It never changes a
//! store of a later version.

mod database;
mod jobs;
mod lease;
mod restore;
#[cfg(test)]
mod tests;
mod upgrade;
mod v1;
mod v2;

pub use jobs::{JobStore, LoadedJobs};
pub use lease::{LeaderElection, LeaderLease};
