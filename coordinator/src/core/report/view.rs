//! A job's parts, lent for reading.

use std::time::Duration;

use shardmill_common::{ids::JobId, job::Job, plan::Plan};

use super::{earlier_rounds::EarlierRounds, history::History};
use crate::core::{
    commit::Commit,
    graph::TaskGraph,
    rounds::{RoundKind, Rounds},
    schedule::Scheduler,
    throttle::Throttle,
    warnings::Warnings,
};

pub struct JobView<'a> {
    pub id: JobId,
    pub job: &'a Job,
    pub graph: &'a TaskGraph,
    pub scheduler: &'a Scheduler,
    pub commit: &'a Commit,
    pub throttle: &'a Throttle,
    pub history: &'a History,
    pub warnings: &'a Warnings,
    pub rounds: Option<&'a Rounds>,
    pub earlier_rounds: &'a EarlierRounds,
    pub slots_held: u64,
    pub now: Duration,
}

impl JobView<'_> {
    pub fn is_refreshing(&self) -> bool {
        self.rounds.is_some_and(|rounds| rounds.present == RoundKind::Refresh)
    }

    /// Empty until the job has been planned.
    pub fn plan(&self) -> &Plan {
        self.scheduler.plan()
    }
}
