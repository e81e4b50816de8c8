//! Names for jobs, tasks, attempts and workers.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use shardmill_proto as proto;

use crate::{Failure, Result};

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

impl FromStr for JobId {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self> {
        u64::from_str_radix(text, 16).map(Self).map_err(|_| {
            Failure::settings(format!("{text:?} is not a job id; `shardmill jobs` lists them"))
        })
    }
}

/// A task's place in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId {
    pub stage: usize,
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
            self.job, self.task.stage, self.task.index, self.epoch, self.number
        )
    }
}

impl From<AttemptId> for proto::Attempt {
    fn from(AttemptId { job, task, epoch, number }: AttemptId) -> Self {
        Self {
            job_id: job.to_string(),
            stage: task.stage as u32,
            task: task.index as u32,
            epoch,
            number,
        }
    }
}

impl TryFrom<&proto::Attempt> for AttemptId {
    type Error = Failure;

    fn try_from(attempt: &proto::Attempt) -> Result<Self> {
        let task = TaskId { stage: attempt.stage as usize, index: attempt.task as usize };
        Ok(Self {
            job: attempt.job_id.parse()?,
            task,
            epoch: attempt.epoch,
            number: attempt.number,
        })
    }
}

/// One incarnation of a worker: a process that registers again gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u64);
