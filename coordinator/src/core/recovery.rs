//! What a finished, failed or lost attempt means for its job.
//!
//! A map over a live collection, or with a random function, may give other records when it is rerun.
//! So each task remembers the checksum of what others have consumed, and if a rerun's differs, all
//! that was built on the old one is thrown away.

use std::time::Duration;

use shardmill_common::{
    Failure, FailureKind, Result,
    ids::{AttemptId, TaskId, WorkerId},
    job::Combine,
    plan::Route,
    protocol::{Outcome, Summary, ToWorker},
};

use super::{
    Turn,
    run::{Awaited, Ending, Phase, Run},
    stage::{Attempt, Locality, Output, StageKind, State, Task},
};

/// The wait after a task's first failure. It doubles with each further one.
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// Losing a worker is seldom the task's fault, but one that kills every worker it meets must end.
const MAX_LOSSES: u64 = 10;

impl Run {
    /// A report from anything but a task's current attempt is late, and changes nothing.
    pub fn attempt_ended(&mut self, id: AttemptId, outcome: Result<Outcome>, turn: &mut Turn) {
        let Some(task) = self.task(id.task).filter(|_| matches!(self.phase, Phase::Working)) else { return };
        match (task.state().clone(), outcome) {
            (State::Running(attempt), outcome) if attempt.id == id => match outcome {
                Ok(Outcome::Inspected { has_reduce }) => {
                    self.has_reduce = Some(has_reduce);
                    self.accept(&attempt, Summary::default(), turn);
                }
                Ok(Outcome::Wrote(summary)) => self.accept(&attempt, summary, turn),
                Ok(Outcome::Staged) => self.fail(Failure::internal("a task was staged without a grant"), turn),
                Err(failure) => {
                    self.change(id.task, State::Waiting, turn);
                    self.recover(id.task, failure, &attempt.route, turn);
                }
            },
            (State::Copying(output, copy), Ok(_)) if copy == id => {
                drop(self.change(id.task, State::Staged(output, copy), turn))
            }
            (State::Copying(output, copy), Err(failure)) if copy == id => {
                self.change(id.task, State::Done(output), turn);
                self.recover(id.task, failure, &Route::Uri, turn);
            }
            _ => return,
        }
        self.rerun_needed_outputs(turn);
    }

    fn accept(&mut self, attempt: &Attempt, summary: Summary, turn: &mut Turn) {
        let id = attempt.id.task;
        let locality = if summary.chunks_moved && attempt.locality == Locality::Local {
            Locality::ChunkMoved
        } else {
            attempt.locality
        };
        self.change(id, State::Done(Output { attempt: attempt.id, worker: attempt.worker, summary, locality }), turn);
        let stage = &mut self.stages[id.stage];
        let task = &mut stage.tasks[id.index];
        let differs = task.consumed.is_some_and(|consumed| consumed != summary.checksum);
        if !stage.is_last {
            task.consumed = Some(summary.checksum);
        }
        if differs {
            self.redo_consumers_of(id.stage, turn);
        }
    }

    fn recover(&mut self, id: TaskId, failure: Failure, route: &Route, turn: &mut Turn) {
        let stage = &mut self.stages[id.stage];
        let allowed = if stage.kind == StageKind::Reduce { self.job.reduce_attempts } else { self.job.map_attempts };
        let task = &mut stage.tasks[id.index];
        match (&failure.kind, route.safer()) {
            (FailureKind::Unavailable | FailureKind::Stopped, _) => {
                task.failures += 1;
                let failures = task.failures;
                if failures >= allowed {
                    return self.fail(failure.during(format_args!("a task failed {failures} times, last with")), turn);
                }
                stage.rest(id.index, turn.now + (FIRST_REST * (1 << (failures - 1).min(16))).min(LONGEST_REST));
            }
            (FailureKind::Inexact, Some(safer)) => {
                let how = if safer == Route::Primary { "from primaries" } else { "through mongos" };
                task.safer_route = Some(safer);
                self.warn(format!("some splits were read again {how}: {failure}"));
            }
            (FailureKind::LostOutput(lost), _) => {
                let is_current = |task: &Task| matches!(task.state(), State::Done(output) if output.attempt == **lost);
                if self.task(lost.task).is_some_and(is_current) {
                    self.lose_output(lost.task, &failure.message, turn);
                }
            }
            (FailureKind::NotCombinable, _) if self.combine == Combine::Auto => {
                self.warn(format!(
                    "{failure}, so the job ran again without combining; shardmill.combine=never skips the first try"
                ));
                return self.start_again_uncombined(turn);
            }
            _ => return self.fail(failure, turn),
        }
        self.retries += 1;
    }

    pub fn worker_lost(&mut self, worker: WorkerId, turn: &mut Turn) {
        self.pass_over(worker);
        self.holders.remove(&worker);
        for id in self.task_ids() {
            if self.depends_on(id, worker) {
                self.lose_output(id, "its worker was lost", turn);
            }
        }
        self.rerun_needed_outputs(turn);
    }

    /// Whether the loss of `worker` could cost this job any work.
    pub fn needs(&self, worker: WorkerId) -> bool {
        self.holders.contains(&worker) && self.task_ids().into_iter().any(|id| self.depends_on(id, worker))
    }

    fn depends_on(&self, id: TaskId, worker: WorkerId) -> bool {
        let stage = &self.stages[id.stage];
        let is_there = match stage.tasks[id.index].state() {
            State::Running(attempt) => attempt.worker == worker,
            State::Done(_) if stage.kind == StageKind::Inspect => false,
            State::Done(output) | State::Granting(output) | State::Copying(output, _) => output.worker == worker,
            State::Waiting | State::Lost(_) | State::Staged(..) => false,
        };
        is_there && matches!(self.phase, Phase::Working)
    }

    fn lose_output(&mut self, id: TaskId, cause: &str, turn: &mut Turn) {
        let task = &mut self.stages[id.stage].tasks[id.index];
        task.losses += 1;
        if task.losses >= MAX_LOSSES {
            return self.fail(
                Failure::unavailable(format!("a task's work was lost {MAX_LOSSES} times, last because {cause}")),
                turn,
            );
        }
        match task.state().output().copied() {
            Some(output) if !self.stages[id.stage].is_last => drop(self.change(id, State::Lost(output), turn)),
            _ => self.rerun(id, turn),
        }
    }

    /// A lost output is made again only once some task is waiting to read it.
    fn rerun_needed_outputs(&mut self, turn: &mut Turn) {
        for consumer in
            (0..self.stages.len()).rev().filter(|_| matches!(self.phase, Phase::Working)).collect::<Vec<_>>()
        {
            if !self.stages[consumer].has_waiting_task() {
                continue;
            }
            for stage in self.stages[consumer].inputs.clone() {
                for index in self.stages[stage].lost() {
                    self.rerun(TaskId { stage, index }, turn);
                }
            }
        }
    }

    /// Throws away whatever a task has done or is doing.
    fn rerun(&mut self, id: TaskId, turn: &mut Turn) {
        match self.change(id, State::Waiting, turn) {
            State::Waiting => return,
            State::Running(attempt) => turn.send(attempt.worker, ToWorker::Abort(attempt.id)),
            State::Copying(output, copy) => {
                [copy, output.attempt].into_iter().for_each(|id| turn.send(output.worker, ToWorker::Abort(id)))
            }
            State::Done(output) | State::Lost(output) | State::Granting(output) | State::Staged(output, _) => {
                turn.send(output.worker, ToWorker::Abort(output.attempt));
            }
        }
        self.retries += 1;
    }

    fn redo_consumers_of(&mut self, changed: usize, turn: &mut Turn) {
        for id in self.task_ids() {
            if self.stages[id.stage].inputs.contains(&changed) {
                self.rerun(id, turn);
            }
        }
        self.restart_staging(turn);
    }

    /// Empties staging, and stages again every output that is still wanted.
    fn restart_staging(&mut self, turn: &mut Turn) {
        let mut was_used = false;
        for id in self.task_ids().into_iter().filter(|id| self.stages[id.stage].is_last).collect::<Vec<_>>() {
            let task = &mut self.stages[id.stage].tasks[id.index];
            was_used |= task.consumed.take().is_some();
            match *task.state() {
                State::Staged(output, _) if turn.pool.get(output.worker).is_none() => self.rerun(id, turn),
                State::Granting(output) | State::Staged(output, _) => drop(self.change(id, State::Done(output), turn)),
                State::Copying(output, copy) => {
                    turn.send(output.worker, ToWorker::Abort(copy));
                    self.change(id, State::Done(output), turn);
                }
                _ => {}
            }
        }
        if was_used && self.job.output.is_some() {
            self.staging = Awaited::NotAsked;
        }
    }

    fn start_again_uncombined(&mut self, turn: &mut Turn) {
        self.combine = Combine::Never;
        for id in self.task_ids() {
            if self.stages[id.stage].kind != StageKind::Inspect {
                self.rerun(id, turn);
            }
        }
        self.retries += 1;
        self.restart_staging(turn);
    }

    fn fail(&mut self, failure: Failure, turn: &mut Turn) {
        self.end(Ending::Failed(failure), turn);
    }
}
