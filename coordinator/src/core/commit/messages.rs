//! What the commit protocol says to the rest of its job.

use shardmill_common::{
    Failure,
    ids::{StageId, TaskId},
    plan::PreparedOutput,
};
use shardmill_proto::Receipt;

use crate::core::{
    attempt::{HeldResult, Transition},
    event::StepOutcome,
};

#[derive(Clone, Copy)]
pub enum CommitStart {
    Submitted,
    /// An earlier leader had the job, and may have stored the decision to publish.
    Resumed {
        was_publishing: bool,
    },
    /// A round of an incremental job, which waits to be begun. A refresh commits by itself, so it
    /// has nothing to stage or publish.
    Round {
        is_refresh: bool,
    },
}

#[derive(Debug)]
pub enum CommitPhase {
    /// A round is not due yet.
    Resting,
    /// Asking the outputs about an earlier run, which may have been publishing.
    Recalling {
        was_publishing: bool,
    },
    Planning,
    /// Tasks run, and their results are written to staging.
    Writing,
    Verifying,
    /// It begins when the decision is made, and so before that is stored.
    Publishing,
    Closing(Ending),
    Closed(Ending),
}

#[derive(Clone, Debug)]
pub enum Ending {
    Succeeded,
    PublishedEarlier(Box<Receipt>),
    Failed(Failure),
    PartlyPublished { documents: u64, failure: Failure },
    Cancelled,
}

#[derive(Debug)]
pub enum CommitAction {
    Ask(StepKind),
    /// Store the decision to publish, and then call `publish_was_stored`.
    StorePublish,
    /// Stop all work, store this ending, and then call `ending_was_stored`.
    End(Ending),
    /// This task's result file is needed again, and is gone.
    Recompute(TaskId),
    /// These stages read their outputs under a lease that has been lost since.
    RecomputeStages(Vec<StageId>),
    /// Something that has happened to a write, or to staging.
    Report(Transition),
    Warn(String),
}

/// A [`Step`](crate::core::Step) without its data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepKind {
    Recall,
    Plan,
    Prepare,
    Lease,
    Verify,
    Publish,
    Close,
}

impl StepKind {
    pub(super) fn can_end_with(self, outcome: &StepOutcome) -> bool {
        match outcome {
            StepOutcome::NotPublished | StepOutcome::SomePublished => self == Self::Recall,
            StepOutcome::PublishedEarlier(_) => matches!(self, Self::Recall | Self::Lease),
            StepOutcome::Planned(_) => self == Self::Plan,
            StepOutcome::Prepared(_) => self == Self::Prepare,
            StepOutcome::Leased => self == Self::Lease,
            StepOutcome::Verified | StepOutcome::Surveyed => self == Self::Verify,
            StepOutcome::Published { .. } => self == Self::Publish,
            StepOutcome::PartlyPublished { .. } => matches!(self, Self::Recall | Self::Publish),
            StepOutcome::Failed(_) => self != Self::Close,
            StepOutcome::Closed { .. } => self == Self::Close,
        }
    }
}

/// A result file that may be written now.
pub struct PendingWrite<'a> {
    pub file: HeldResult,
    /// Its place among the files of its stage.
    pub part: usize,
    pub output: &'a PreparedOutput,
    /// Some of the same results may be in staging already.
    pub is_replay: bool,
}
