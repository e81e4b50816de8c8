//! Making one output's results visible, once.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use shardmill_common::{Failure, Result, Spec, ids::JobId, plan::Routes, protocol::WriteCounts};
use tokio_util::sync::CancellationToken;

use crate::rate::{RateLimiter, Unlimited};

/// Takes one target from before its job starts until it has the job's results.
///
/// The steps come in the order below, and any may be the last before [`close`](Self::close). If
/// staging is lost, they start again from `prepare`. Only `publish` may change the target's
/// records.
#[async_trait]
pub trait Committer: Send {
    /// What messages call the target. Leases are taken in order of it.
    fn name(&self) -> String;

    /// What publishing will do, in words.
    fn describe(&self) -> String;

    /// The folder that the target is, if it is one. No other output may lie in it.
    fn folder(&self) -> Option<&Path> {
        None
    }

    /// The warnings that have come up since the last call.
    fn take_warnings(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// The ways in which workers can reach staging, and the target's stored values.
    fn routes(&self) -> Routes {
        Routes::default()
    }

    /// Makes empty staging, in place of any that this run has made before, and describes it.
    async fn prepare(&mut self) -> Result<Spec>;

    /// Waits until no other job is publishing to the target, and keeps the others waiting from then
    /// on. Returns what another run of this job has published meanwhile.
    async fn lease(&mut self) -> Result<Option<Published>>;

    /// Checks that staging holds exactly `documents` results, and that the target can take them
    /// all.
    async fn verify(&mut self, documents: u64) -> Result<()>;

    /// Whether `verify` has found only surveys of the result files. It has then worked out from those
    /// how to write them, and the steps start again from `prepare`.
    fn has_only_surveyed(&self) -> bool {
        false
    }

    /// Moves the results to the target, and leaves `record` for later runs if the job may have any.
    ///
    /// After an `Err` the target is untouched. `Some` means that it stopped part-way.
    async fn publish(
        &mut self,
        staged: StagedOutput,
        record: &Published,
    ) -> Result<Option<PartlyPublished>>;

    /// What `publish` did to the target's records, if that is known of all the results.
    fn writes(&self) -> Option<WriteCounts> {
        None
    }

    /// Cleans up after a job that has ended, well or badly. Returns any warnings.
    async fn close(self: Box<Self>) -> Vec<String>;

    /// Leaves the job to the next coordinator, which prepares afresh.
    async fn hand_over(self: Box<Self>);
}

/// Keeps other runs of a job from its target. One that is only dropped runs out by itself.
#[async_trait]
pub trait Claim: Send {
    /// Finishes any publishing that an earlier run began, and says what the target has of the job.
    async fn recall(&mut self) -> Result<Recalled>;

    async fn release(self: Box<Self>);
}

/// One run of a job. A job runs again when it is submitted under the same name, or when another
/// coordinator takes it over.
#[derive(Clone)]
pub struct JobRun {
    pub job: JobId,
    /// The term of its coordinator, or 0 if that has no state database and so no successor.
    pub term: u32,
    pub name: Option<String>,
    /// The client that has submitted it. Each has names of its own.
    pub owner: Option<String>,
    /// Which of the job's final stages the output is of. [`Publisher`](crate::Publisher) sets it.
    pub output: usize,
    /// Ends its waits for other jobs.
    pub stop: CancellationToken,
    /// Paces publishing.
    pub limiter: Arc<dyn RateLimiter>,
}

impl JobRun {
    /// The only run of a job with no name, which nothing stops or paces.
    pub fn new(job: JobId) -> Self {
        Self {
            job,
            term: 0,
            name: None,
            owner: None,
            output: 0,
            stop: CancellationToken::new(),
            limiter: Arc::new(Unlimited),
        }
    }

    /// The same for every run of the job.
    pub fn label(&self) -> String {
        match &self.owner {
            Some(owner) => format!("{owner}/{}", self.id()),
            None => self.id(),
        }
    }

    /// What its owner knows it by.
    pub fn id(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.job.to_string())
    }

    pub fn may_run_again(&self) -> bool {
        self.name.is_some() || self.term > 0
    }

    pub(crate) fn for_output(&self, output: usize) -> Self {
        Self { output, ..self.clone() }
    }
}

/// What workers have written to one output's staging.
#[derive(Clone, Copy, Debug, Default)]
pub struct StagedOutput {
    /// The number of result files.
    pub parts: usize,
    pub documents: u64,
}

/// What a job that has published leaves for a later run of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Published {
    pub fingerprint: String,
    /// An encoded `shardmill.v1.Receipt`.
    pub receipt: Vec<u8>,
}

/// Publishing that stopped part-way. The failure says how to finish it.
#[derive(Debug)]
pub struct PartlyPublished {
    /// How many of the results are known to have been published.
    pub documents: u64,
    pub failure: Failure,
}

/// What earlier runs of a job have done to one target.
#[derive(Debug)]
pub enum Recalled {
    /// None has published, and none can now.
    Nothing,
    Published(Published),
    Partly(PartlyPublished),
}
