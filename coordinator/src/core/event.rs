//! Everything that can happen to the coordinator, and everything that it can ask for.

use std::{sync::Arc, time::Duration};

use shardmill_common::{
    Failure,
    ids::{AttemptId, JobId, WorkerId},
    job::Job,
    plan::Plan,
    protocol::{Depot, KeptMap, Registration, ToCoordinator, ToWorker},
};
use shardmill_proto::Receipt;

use super::{Brakes, Layout, Order};

#[derive(Debug)]
pub enum Event {
    /// The store has this new job.
    Submitted(JobId, Arc<Job>),
    /// An earlier leader left this job unfinished.
    Resumed(JobId, Saved),
    Cancel(JobId),
    Ordered(JobId, Order),
    /// The member that is too far behind for the job to write at full speed, if one is.
    Lag(JobId, Option<String>),
    /// The store has the decision of an earlier [`Effect::Persist`].
    Persisted(JobId, Decision),
    StepEnded(JobId, StepOutcome),
    Joined(WorkerId, Registration, Vec<KeptMap>),
    Heard(WorkerId, ToCoordinator),
    Left(WorkerId),
    /// Time has passed.
    Tick,
}

#[derive(Debug)]
pub enum Effect {
    /// Nothing is done on the strength of a decision until it comes back as [`Event::Persisted`].
    Persist(JobId, Decision),
    /// A job's steps run one at a time, in the order asked for.
    Step(JobId, Step),
    Send(WorkerId, ToWorker),
    Disconnect(WorkerId),
    /// The job's receipt is final.
    Ended(JobId),
}

/// What the next leader must know. Which attempt was granted is not among it, since that leader stages afresh.
#[derive(Clone, Debug)]
pub enum Decision {
    LayOut(Layout),
    /// This node's reducer failed its test, so none of its combined output may be used.
    Uncombine(usize),
    Brakes(Brakes),
    /// The job can no longer be cancelled.
    Publish,
    End(Box<Receipt>),
}

/// A job, and the decisions that were persisted for it.
#[derive(Clone, Debug)]
pub struct Saved {
    pub job: Arc<Job>,
    pub submitted: Duration,
    pub layout: Option<Layout>,
    pub uncombined: Vec<usize>,
    pub was_publishing: bool,
    pub brakes: Option<Brakes>,
}

/// Work on a job's input or target that the coordinator does itself.
#[derive(Debug)]
pub enum Step {
    /// Find out whether an earlier run of this job has published, and finish that if it had begun.
    Recall(Arc<Job>),
    /// Plan the input, unless there is a plan already, and check the target.
    Plan(Arc<Job>, Option<Arc<Plan>>),
    /// Create staging, in place of any that the job had.
    Prepare,
    Lease,
    /// With a count for each output.
    Verify {
        documents: Vec<u64>,
    },
    /// `receipt` is what a repeat of the job will be told.
    /// For each output, `staged` has the attempts that staged it, in order, and the count of its documents.
    Publish {
        receipt: Box<Receipt>,
        staged: Vec<(Vec<AttemptId>, u64)>,
    },
    /// Give up waiting for anything, and clean up. It is always a job's last step.
    Close,
}

#[derive(Debug)]
pub enum StepOutcome {
    NotPublished,
    /// An earlier run published some of a pipeline's outputs, and this one makes the others.
    SomePublished,
    PublishedEarlier(Box<Receipt>),
    Planned(Arc<Plan>),
    Prepared(Vec<Depot>),
    Leased,
    Verified,
    Published {
        warnings: Vec<String>,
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
