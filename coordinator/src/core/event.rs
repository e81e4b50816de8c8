//! Everything that can happen to the coordinator, and everything that it can ask for.

use std::sync::Arc;

use shardmill_common::{
    Failure,
    ids::{AttemptId, JobId, WorkerId},
    job::Job,
    plan::{Plan, Staging},
    protocol::{Registration, ToCoordinator, ToWorker},
};

#[derive(Debug)]
pub enum Event {
    Submitted(JobId, Arc<Job>),
    Cancel(JobId),
    /// The store has the decision of an earlier [`Effect::Persist`].
    Persisted(Decision),
    StepEnded(JobId, StepOutcome),
    Joined(WorkerId, Registration),
    Heard(WorkerId, ToCoordinator),
    Left(WorkerId),
    /// Time has passed.
    Tick,
}

#[derive(Debug)]
pub enum Effect {
    /// Nothing is done on the strength of a decision until it comes back as [`Event::Persisted`].
    Persist(Decision),
    /// A job's steps run one at a time, in the order asked for.
    Step(JobId, Step),
    Send(WorkerId, ToWorker),
    Disconnect(WorkerId),
    /// The job's receipt is final.
    Ended(JobId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Accept(JobId),
    /// This attempt's output, and no other of its task, goes to staging.
    Grant(AttemptId),
    /// The job can no longer be cancelled.
    Publish(JobId),
}

impl Decision {
    pub fn job(self) -> JobId {
        match self {
            Self::Accept(job) | Self::Publish(job) | Self::Grant(AttemptId { job, .. }) => job,
        }
    }
}

/// Work on a job's input or target that the coordinator does itself.
#[derive(Debug)]
pub enum Step {
    Plan(Arc<Job>),
    /// Create staging, in place of any that the job had.
    Prepare,
    Lease,
    Verify {
        documents: u64,
    },
    /// `copies` are the attempts that staged the result, in order.
    Publish {
        documents: u64,
        copies: Vec<AttemptId>,
    },
    /// Give up waiting for anything, and clean up. It is always a job's last step.
    Close,
}

#[derive(Debug)]
pub enum StepOutcome {
    Planned(Box<Plan>),
    Prepared(Staging),
    Leased,
    Verified,
    Published {
        documents: u64,
    },
    /// Publishing began, and cannot be finished now.
    PartlyPublished {
        documents: u64,
        failure: Failure,
    },
    Failed(Failure),
    Closed {
        warnings: Vec<String>,
    },
}
