//! What a failed attempt, a lost file or a lost worker means for a job.
//!
//! Every method fails if the job must. Each way of trying again has a bound, so a job that cannot
//! succeed ends.

use std::time::Duration;

use shardmill_common::{
    Failure, FailureKind, Result,
    ids::{AttemptId, LocationId, TaskId, WorkerId},
    job::{Combine, Job},
    plan::Plan,
};

use super::{exclusions::Exclusions, retries::Retries, roster::Roster};
use crate::core::{
    attempt::Attempt,
    commit::Commit,
    event::Decision,
    graph::{TaskGraph, TaskSetKind, TaskState},
    pool::WorkerPool,
    warnings::Warnings,
};

/// What is left to do about a failure, once the graph has been changed.
pub enum Remedy {
    /// Nothing: the work will be tried again.
    Retry,
    /// The work will be done in another way, which the next leader must know of.
    Persist(Decision),
    /// Staging or the lease is gone.
    Displace(Failure),
}

pub struct Recovery<'a> {
    pub job: &'a Job,
    pub plan: &'a Plan,
    pub graph: &'a mut TaskGraph,
    pub commit: &'a Commit,
    pub roster: &'a mut Roster,
    pub exclusions: &'a mut Exclusions,
    pub retries: &'a mut Retries,
    pub warnings: &'a mut Warnings,
    pub pool: &'a WorkerPool,
    pub now: Duration,
}

impl Recovery<'_> {
    /// This is the one place that says what each kind of failure leads to.
    pub fn attempt_failed(&mut self, attempt: &Attempt, failure: Failure) -> Result<Remedy> {
        let Attempt { id: AttemptId { task, .. }, worker, .. } = *attempt;
        let retried = match (&failure.kind, attempt.scanned) {
            (FailureKind::Disk, _) if self.exclude(worker, &failure) => {
                self.retries.count_loss(task, &failure.message)
            }
            (FailureKind::Unreachable, _) if !self.exclusions.is_closed(worker, &attempt.route) => {
                self.exclusions.close(worker, &attempt.route, self.now);
                self.retries.count_loss(task, &failure.message)
            }
            (
                FailureKind::Unavailable
                | FailureKind::Unreachable
                | FailureKind::Disk
                | FailureKind::Stopped
                | FailureKind::Program,
                _,
            ) => self.retry_later(task, worker, &failure),
            (FailureKind::LostOutput(lost), _) => self.output_unreadable(**lost, &failure),
            (FailureKind::Inexact(_), Some(location)) => {
                return Ok(self.abandon_scans(location, &failure));
            }
            (FailureKind::Inexact(Some(safer)), None)
                if self.retries.may_take_safer_route(task) =>
            {
                self.retries.take_safer_route(task, safer.route.clone());
                let how = &safer.description;
                self.warnings.add(format!("some splits were read again {how}: {failure}"));
                Ok(())
            }
            (FailureKind::NotCombinable, _) if self.graph.combine(task.set) == Combine::Auto => {
                return Ok(self.uncombine(task, &failure));
            }
            (FailureKind::Displaced, _) => {
                self.graph.count_retry();
                return Ok(Remedy::Displace(failure));
            }
            (
                FailureKind::Settings
                | FailureKind::JobCode
                | FailureKind::Memory
                | FailureKind::Data
                | FailureKind::Outdated
                | FailureKind::Refused
                | FailureKind::NotCombinable
                | FailureKind::Inexact(_)
                | FailureKind::Internal,
                _,
            ) => return Err(self.with_stage(task, failure)),
        };
        self.graph.count_retry();
        retried.map(|()| Remedy::Retry)
    }

    /// Takes a worker's attempts and files for lost. `cause` completes "because …".
    pub fn lose_work_of(&mut self, worker: WorkerId, cause: &str) -> Result<()> {
        self.graph.drop_twins_on(worker);
        let is_lost = |&task: &TaskId| depends_on(self.graph, self.commit, task, worker);
        for task in self.graph.task_ids().filter(is_lost).collect::<Vec<_>>() {
            self.graph.lose(task);
            self.retries.count_loss(task, cause)?;
        }
        Ok(())
    }

    fn retry_later(&mut self, task: TaskId, worker: WorkerId, failure: &Failure) -> Result<()> {
        let allowed = match self.graph.definition(task).kind {
            TaskSetKind::Reduce => self.job.options.reduce_attempts,
            _ => self.job.options.map_attempts,
        };
        let wait = self.retries.count_failure(task, allowed, failure)?;
        // An election fails all of a worker's tasks once, which says nothing about the worker.
        if self.retries.failures(task) > 1 {
            self.strike(worker, failure);
        }
        if self.exclusions.is_excluded(worker) {
            // A result file is written only by its own worker, so it must be made again elsewhere.
            self.graph.rerun(task);
        }
        self.graph.back_off(task, self.now + wait);
        Ok(())
    }

    /// A report about an output that has been replaced since, or is not needed, changes nothing.
    fn output_unreadable(&mut self, lost: AttemptId, failure: &Failure) -> Result<()> {
        let holder = match self.graph.find(lost.task).and_then(|task| task.readable_output()) {
            Some(it) if it.attempt == lost && !self.commit.is_written(lost.task) => it.worker,
            _ => return Ok(()),
        };
        if self.exclusions.is_excluded(holder) {
            // Finding its other outputs unreadable one by one would restart the reducers for each.
            return self.lose_work_of(holder, &failure.message);
        }
        self.strike(holder, failure);
        self.graph.lose(lost.task);
        self.retries.count_loss(lost.task, &failure.message)
    }

    fn abandon_scans(&mut self, id: LocationId, failure: &Failure) -> Remedy {
        let location = &self.plan.locations[id];
        let name = location.name.as_ref().unwrap_or(&self.job.inputs[location.input].shown);
        self.warnings.add(format!(
            "the scan of {name} was given up, and its splits were read instead: {failure}"
        ));
        self.graph.abandon_scans(id);
        self.graph.count_retry();
        Remedy::Persist(Decision::AbandonScans(id))
    }

    fn uncombine(&mut self, task: TaskId, failure: &Failure) -> Remedy {
        self.warnings.add(format!(
            "{failure}, so the job ran again without combining; shardmill.combine=never skips the \
             first try"
        ));
        let stage = self.graph.definition(task).stage;
        self.graph.uncombine(stage);
        self.graph.count_retry();
        Remedy::Persist(Decision::Uncombine(stage))
    }

    fn strike(&mut self, worker: WorkerId, failure: &Failure) {
        if self.exclusions.strike(worker) {
            self.exclude(worker, failure);
        }
    }

    /// Returns whether the job now does without `worker`. It never does without its last one.
    fn exclude(&mut self, worker: WorkerId, failure: &Failure) -> bool {
        if self.roster.workers().len() > 1 && self.roster.contains(worker) {
            let host = &self.pool.registration(worker).host.name;
            let warning = format!("the worker on {host} was set aside for a while");
            self.warnings.add_with_first_cause(&warning, &failure.message);
            self.exclusions.exclude(worker, self.now);
            self.roster.remove(worker);
        }
        self.exclusions.is_excluded(worker)
    }

    fn with_stage(&self, task: TaskId, failure: Failure) -> Failure {
        let name = &self.job.stages[self.graph.definition(task).stage].name;
        if name.is_empty() { failure } else { failure.during(format_args!("stage {name}")) }
    }
}

/// Whether the loss of `worker` would cost a task its attempt, or a file that may be needed.
pub fn depends_on(graph: &TaskGraph, commit: &Commit, task: TaskId, worker: WorkerId) -> bool {
    match graph.task(task).state() {
        TaskState::Running(attempt) => attempt.worker == worker,
        TaskState::Done(output) => {
            output.worker == worker
                && graph.definition(task).kind.leaves_a_file()
                && !commit.is_written(task)
        }
        TaskState::Waiting | TaskState::Lost(_) => false,
    }
}
