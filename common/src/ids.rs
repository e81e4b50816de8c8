//! Names for jobs, for the parts of a job and of its plan, and for tasks, attempts and workers.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
/// A list that only one kind of id can index.
pub use typed_index_collections::TiVec as IdVec;

/// Declares ids that are positions in an [`IdVec`].
macro_rules! position_ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub usize);

        impl From<usize> for $name {
            fn from(position: usize) -> Self {
                Self(position)
            }
        }

        impl From<$name> for usize {
            fn from(id: $name) -> Self {
                id.0
            }
        }
    )*};
}

position_ids! {
    /// One of a job's inputs.
    InputId,
    /// A stage of a job's graph.
    StageId,
    /// A location of a job's plan.
    LocationId,
    /// A split of a job's plan.
    SplitId,
    /// The tasks that do the same step of a stage, such as the maps of one feed, or the reduces.
    TaskSetId,
}

/// Twelve hex digits, so it is safe in the name of a file or a collection.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

impl JobId {
    pub fn random() -> Self {
        // The first 48 bits of a version 4 UUID are all random.
        Self(uuid::Uuid::new_v4().as_u64_pair().0 >> 16)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

impl fmt::Debug for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a job id; `shardmill jobs` lists them")]
pub struct InvalidJobId(String);

impl FromStr for JobId {
    type Err = InvalidJobId;

    fn from_str(text: &str) -> Result<Self, InvalidJobId> {
        u64::from_str_radix(text, 16).map(Self).map_err(|_| InvalidJobId(text.into()))
    }
}

/// A task's place in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId {
    pub set: TaskSetId,
    pub index: usize,
}

/// One try at a task. Numbers are never reused within a job, even when a stage starts again,
/// so a late report can never be taken for a current one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: JobId,
    pub task: TaskId,
    /// The term of the coordinator that started it, since each counts from 1.
    pub epoch: u32,
    pub number: u32,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}-{}-{}-{}-{}",
            self.job, self.task.set.0, self.task.index, self.epoch, self.number
        )
    }
}

/// One incarnation of a worker: a process that registers again gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u64);
