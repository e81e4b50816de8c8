//! What a job's steps are given by the term that they run in.

use std::sync::Arc;

use shardmill_common::ids::JobId;
use shardmill_connectors::Connectors;
use shardmill_proto::Admission;
use tokio_util::sync::CancellationToken;

use crate::{core::Event, logs::JobLogs, results::ResultSpools};

/// The way back to the core that asked for the steps. Neither method waits for anything but a lock.
pub trait CoreLink: Send + Sync {
    /// It does nothing once the term has ended.
    fn report(&self, event: Event);

    /// How many of `wanted` documents the job may write. `None` once the job or the term has ended.
    fn admit_output(&self, job: JobId, wanted: u64) -> Option<Admission>;
}

#[derive(Clone)]
pub struct StepContext {
    pub core: Arc<dyn CoreLink>,
    pub connectors: Connectors,
    pub results: ResultSpools,
    pub logs: JobLogs,
    /// The term's number, or 0 with no state store.
    pub epoch: u32,
    /// Cancelled when the term ends.
    pub retired: CancellationToken,
}
