//! One try at a task, and the changes that a job's parts report about such tries.

use std::time::Duration;

use serde::Serialize;
use shardmill_common::{
    ids::{AttemptId, LocationId, TaskId, WorkerId},
    plan::Route,
    protocol::{Locality, Progress, Statistics},
};

#[derive(Clone, Debug)]
pub struct Attempt {
    pub id: AttemptId,
    pub worker: WorkerId,
    pub activity: Activity,
    pub route: Route,
    pub locality: Locality,
    /// The location, if it reads one of that location's scans.
    pub scanned: Option<LocationId>,
    pub started: Duration,
    pub progress: Progress,
    pub marks: AttemptMarks,
}

impl Attempt {
    /// One that reads no split and takes the default route.
    pub fn new(id: AttemptId, worker: WorkerId, activity: Activity, started: Duration) -> Self {
        Self {
            id,
            worker,
            activity,
            route: Route::Default,
            locality: Locality::NoHost,
            scanned: None,
            started,
            progress: Progress::default(),
            marks: AttemptMarks::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Inspect,
    Map,
    Reduce,
    Refresh,
    /// Writes a task's result file to staging.
    Write,
}

impl Activity {
    /// A write mostly waits for its store, so it runs beside the tasks that compute.
    pub fn takes_slot(self) -> bool {
        self != Self::Write
    }

    /// What the web page calls it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Inspect => "inspect",
            Self::Map => "map",
            Self::Reduce => "reduce",
            Self::Refresh => "refresh",
            Self::Write => "stage",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct AttemptMarks {
    pub is_repeat: bool,
    /// It runs beside a slow attempt at the same task.
    pub is_backup: bool,
}

/// The output of a task of a final stage, on the worker that made it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HeldResult {
    pub attempt: AttemptId,
    pub worker: WorkerId,
    pub checksum: i64,
    pub documents: u64,
}

/// A change in one part of a job that others need to hear of. A part only changes its own state
/// and lists these. Slots, messages to workers and the job's history all follow from them.
#[derive(Debug)]
pub enum Transition {
    Started {
        worker: WorkerId,
        activity: Activity,
    },
    Ended {
        attempt: Box<Attempt>,
        is_done: bool,
    },
    /// The worker should stop this attempt, and delete its file.
    Discarded {
        worker: WorkerId,
        attempt: AttemptId,
    },
    Measured(Measurement),
    ResultReady(HeldResult),
    /// The task will run again, so its result file must not be used.
    ResultWithdrawn(TaskId),
    /// Results that were made before now may not fit with those made from now on.
    ResultsInvalidated,
}

/// What an accepted attempt saw that only people need to know.
#[derive(Debug)]
pub struct Measurement {
    pub task: TaskId,
    pub worker: WorkerId,
    pub location: Option<LocationId>,
    pub is_final: bool,
    /// No other attempt at its task has been counted.
    pub is_first: bool,
    pub statistics: Box<Statistics>,
}
