//! Everything that can happen to the core, and everything that it can ask for.
//!
//! The driver turns messages, timers and finished work into [`Event`]s, and carries out the
//! [`Effect`]s that come back, in order. Two kinds of effect are answered by a later event: each
//! [`Decision`] once it is stored, and each [`Step`] with its [`StepOutcome`].

use std::{sync::Arc, time::Duration};

use shardmill_common::{
    Failure,
    ids::{AttemptId, JobId, LocationId, StageId, WorkerId},
    job::Job,
    plan::{Plan, PreparedOutput},
    protocol::{KeptMap, Registration, ToCoordinator, ToWorker, WriteCounts},
};
use shardmill_proto::Receipt;

use super::{
    layout::Layout,
    throttle::{ThrottleCommand, ThrottleSettings},
};

#[derive(Debug)]
pub enum Event {
    /// The state store has this new job.
    Submitted(JobId, Arc<Job>),
    /// An earlier leader left this job unfinished.
    Resumed(JobId, SavedJob),
    Cancel(JobId),
    Throttle(JobId, ThrottleCommand),
    /// The server that is too far behind for the job to write at full speed, if one is.
    Lag(JobId, Option<String>),
    /// The state store has the decision of an earlier [`Effect::Persist`].
    Persisted(JobId, Decision),
    StepEnded(JobId, StepOutcome),
    /// A worker has registered, under an id that has not been used before.
    Joined(WorkerId, Registration, Vec<KeptMap>),
    Heard(WorkerId, ToCoordinator),
    Left(WorkerId),
    /// Time has passed.
    Tick,
}

#[derive(Debug)]
pub enum Effect {
    /// Nothing is done on the strength of a decision until it comes back as [`Event::Persisted`].
    /// A job's decisions must be stored in the order asked for.
    Persist(JobId, Decision),
    /// A job's steps must run one at a time, in the order asked for.
    Step(JobId, Step),
    Send(WorkerId, ToWorker),
    Disconnect(WorkerId),
    /// The job's receipt is final.
    Ended(JobId),
}

/// What the next leader must know. Which results are in staging is not among it, since that leader
/// has them written afresh.
#[derive(Clone, Debug)]
pub enum Decision {
    LayOut(Layout),
    /// This stage has values on which its reducer cannot be combined, so none of its combined
    /// output may be used.
    Uncombine(StageId),
    /// A scan of this location was inexact, so all of its tasks read their splits.
    AbandonScans(LocationId),
    Throttle(ThrottleSettings),
    /// The job can no longer be cancelled.
    Publish,
    End(Box<Receipt>),
}

/// A job, and the decisions that were persisted for it.
#[derive(Clone, Debug)]
pub struct SavedJob {
    pub job: Arc<Job>,
    pub submitted: Duration,
    /// It must be one that [fits](Layout::check) the job.
    pub layout: Option<Layout>,
    pub uncombined: Vec<StageId>,
    pub abandoned_scans: Vec<LocationId>,
    pub was_publishing: bool,
    pub throttle: Option<ThrottleSettings>,
}

/// Work on a job's inputs or outputs that the coordinator does itself.
///
/// Lists have an entry for each of the job's final stages, in order.
#[derive(Debug)]
pub enum Step {
    /// Find out whether an earlier run of this job has published, and finish that if it had begun.
    Recall(Arc<Job>),
    /// Plan the inputs, unless there is a plan already, and check the outputs.
    Plan(Arc<Job>, Option<Arc<Plan>>),
    /// Find out what a refresh must know. It ends as `Planned`.
    PlanRefresh(Arc<Job>),
    /// Create staging, in place of any that the job had.
    Prepare,
    /// Keep other jobs from writing to the outputs.
    Lease,
    /// Check that staging holds so many documents. `failed` has the attempts that skipped records,
    /// which are staged first if the job keeps them.
    Verify { documents: Vec<u64>, failed: WrittenOutput },
    /// `receipt` is what a repeat of the job will be told.
    Publish { receipt: Box<Receipt>, outputs: Vec<WrittenOutput> },
    /// Give up waiting for anything, and clean up. It is always the last step of a job or a round.
    Close,
}

/// What is in staging for one final stage.
#[derive(Clone, Debug, Default)]
pub struct WrittenOutput {
    /// The attempts that wrote its parts, in order.
    pub attempts: Vec<AttemptId>,
    pub documents: u64,
}

#[derive(Debug)]
pub enum StepOutcome {
    NotPublished,
    /// An earlier run published some of a pipeline's outputs, and this one makes the others.
    SomePublished,
    /// It may answer [`Step::Recall`] or [`Step::Lease`].
    PublishedEarlier(Box<Receipt>),
    Planned(Arc<Plan>),
    /// With an entry for each final stage, in order.
    Prepared(Vec<PreparedOutput>),
    Leased,
    Verified,
    /// It answers [`Step::Verify`]. An output now knows how to write its results, so all must be
    /// written again.
    Surveyed,
    Published {
        warnings: Vec<String>,
        writes: Option<WriteCounts>,
    },
    /// Publishing began, and cannot be finished now. It may answer [`Step::Recall`] too.
    PartlyPublished {
        documents: u64,
        failure: Failure,
    },
    /// It may answer any step but [`Step::Close`].
    Failed(Failure),
    Closed {
        warnings: Vec<String>,
    },
}
