//! The interface to the stores that jobs read and write. It names none of them.
//!
//! A [`Connector`] stands for one kind of store. It says which places are its own, and opens a
//! [`Source`] for each input and a [`Sink`] for each output. [`Connectors`] is the registry through
//! which the coordinator, the workers and the clients reach them all.
//!
//! ```text
//! coordinator   Source::plan                                 Committer::verify, publish
//!                    |                                                  ^
//! workers       Source::read -> job code -> Sink::encode -> Sink::write to staging
//! ```
//!
//! A [`Publisher`] takes all of a job's outputs through the steps of their [`Committer`]s. A job
//! may instead have its tasks write to the target themselves: see [`by_task`]. One that
//! keeps its target up to date also needs what is in [`incremental`].
//!
//! A connector's futures may hold a driver's, which must not be dropped half-way. So callers run
//! each to its end, on a task of its own if they may have to stop waiting for it.

mod blocking;
pub mod by_task;
mod certificates;
mod claims;
mod commit;
mod connector;
mod encoder;
pub mod incremental;
pub mod plain;
mod planning;
mod publish;
mod rate;
mod registry;
mod replication;
mod sink;
mod source;
mod stateful_sink;
mod task_sink;
mod watched_source;

pub use blocking::run_blocking;
pub use certificates::CertificateRoot;
pub use claims::{Claims, EarlierRuns};
pub use commit::{Claim, Committer, JobRun, PartlyPublished, Published, Recalled, StagedOutput};
pub use connector::Connector;
pub use encoder::ResultEncoder;
pub use publish::Publisher;
pub use rate::{RateLimiter, Unlimited};
pub use registry::Connectors;
pub use replication::ReplicationWatch;
pub use sink::{Lag, LagProbe, RecordId, ResultFile, Sink, WriteRequest};
pub use source::{ExplainRequest, InputCollation, InputNotes, ReadOutcome, ReadRequest, Source};
