//! What a finished, failed or lost attempt means for its job.
//!
//! A map over a live collection, or with a random function, may give other records when it is rerun.
//! So each task remembers the checksum of what others have consumed, and if a rerun's differs, all
//! that was built on the old one is thrown away.

use std::{collections::BTreeSet, time::Duration};

use shardmill_common::{
    Failure, FailureKind, Result,
    ids::{AttemptId, TaskId, WorkerId},
    job::{Combine, Mode},
    plan::Route,
    protocol::{Locality, Outcome, Summary, ToWorker},
};

use super::{
    Decision, Turn,
    run::{Awaited, Ending, Phase, Run},
    stage::{Attempt, Output, Stage, StageKind, State, Task},
};

/// The wait after a task's first failure. It doubles with each further one.
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// Losing a worker, a disk or a router is seldom the task's fault, but one that meets nothing else must end.
const MAX_LOSSES: u64 = 10;
/// Something that keeps dropping a job's staging collection is no accident.
const MAX_DISPLACEMENTS: u32 = 3;

impl Run {
    /// A report from anything but a task's current attempts is late, and changes nothing.
    pub fn attempt_ended(&mut self, id: AttemptId, outcome: Result<Outcome>, turn: &mut Turn) {
        let Some(task) = self.task(id.task).filter(|_| self.needs_workers()) else { return };
        if task.backup.as_ref().is_some_and(|backup| backup.id == id) {
            if outcome.is_err() {
                return self.drop_backup(id.task, turn);
            }
            self.task_mut(id.task).swap_attempts();
        }
        match (self.task_mut(id.task).state().clone(), outcome) {
            (State::Running(attempt), outcome) if attempt.id == id => match outcome {
                Ok(Outcome::Inspected { has_reduce }) => {
                    self.has_reduce[self.stages[id.task.stage].node] = Some(has_reduce);
                    self.accept(&attempt, Summary::default(), turn);
                }
                Ok(Outcome::Wrote(summary)) => {
                    self.stages[id.task.stage].note_duration(turn.now - attempt.started);
                    self.accept(&attempt, summary, turn);
                }
                Ok(Outcome::Staged) => {
                    self.fail(Failure::internal("a task was staged without a grant"), turn)
                }
                Err(failure) => {
                    self.change(id.task, State::Waiting, turn);
                    self.recover(&attempt, failure, turn);
                }
            },
            (State::Copying(output, copy), Ok(_)) if copy.id == id => {
                self.change(id.task, State::Staged(output, id), turn);
            }
            (State::Copying(output, copy), Err(failure)) if copy.id == id => {
                self.change(id.task, State::Done(output), turn);
                self.recover(&copy, failure, turn);
            }
            _ => {}
        }
    }

    pub fn accept(&mut self, attempt: &Attempt, mut summary: Summary, turn: &mut Turn) {
        if let Some(insight) =
            summary.insight.as_mut().filter(|_| !self.stages[attempt.id.task.stage].is_last)
        {
            (insight.sealed_bytes, insight.preview) = (0, Vec::new());
        }
        let task = self.task_mut(attempt.id.task);
        let (location, is_first) = (task.queue, !std::mem::replace(&mut task.was_accepted, true));
        summary
            .insight
            .take()
            .into_iter()
            .for_each(|it| self.chronicle.absorb(attempt, location, *it, is_first));
        let (id, checksum, has_skipped) =
            (attempt.id.task, summary.checksum, !summary.skipped.is_empty());
        let has_moved = summary.chunks_moved && attempt.locality == Locality::Local;
        let locality = if has_moved { Locality::ChunkMoved } else { attempt.locality };
        self.change(
            id,
            State::Done(Output { attempt: attempt.id, worker: attempt.worker, summary, locality }),
            turn,
        );
        let differs = self.task_mut(id).consumed.is_some_and(|consumed| consumed != checksum);
        if !self.stages[id.stage].is_last {
            self.task_mut(id).consumed = Some(checksum);
        }
        if differs {
            self.rerun_from(Some(id), |_| false, turn);
        }
        let allowed = self.job.max_failed_documents;
        if let Some(one_too_many) =
            has_skipped.then(|| self.skipped().nth(allowed as usize)).flatten()
        {
            self.fail(one_too_many.beyond(allowed), turn);
        }
    }

    fn recover(&mut self, attempt: &Attempt, failure: Failure, turn: &mut Turn) {
        let (id, worker) = (attempt.id.task, attempt.worker);
        match (&failure.kind, attempt.route.safer()) {
            (FailureKind::Disk, _) if self.set_aside(worker, &failure, turn) => {
                self.count_loss(id, &failure.message, turn)
            }
            (FailureKind::Unreachable, _) if !self.suspects.is_closed(worker, &attempt.route) => {
                self.suspects.close(worker, &attempt.route, turn.now);
                self.count_loss(id, &failure.message, turn);
            }
            (
                FailureKind::Unavailable
                | FailureKind::Unreachable
                | FailureKind::Disk
                | FailureKind::Stopped
                | FailureKind::Program,
                _,
            ) => {
                self.count_failure(id, worker, failure, turn);
            }
            (FailureKind::Inexact, Some(safer)) => {
                let how = if safer == Route::Primary { "from primaries" } else { "through mongos" };
                self.task_mut(id).safer_route = Some(Box::new(safer));
                self.warn(format!("some splits were read again {how}: {failure}"));
            }
            (FailureKind::LostOutput(lost), _) => self.output_unreadable(**lost, &failure, turn),
            (FailureKind::Displaced, _) => self.displaced(failure, turn),
            (FailureKind::NotCombinable, _)
                if self.combine_of(&self.stages[id.stage]) == Combine::Auto =>
            {
                self.warn(format!(
                    "{failure}, so the job ran again without combining; shardmill.combine=never skips the first try"
                ));
                self.start_again_uncombined(self.stages[id.stage].node, turn);
            }
            _ => {
                let stage = &self.nodes[self.stages[id.stage].node].name;
                return self.fail(
                    if stage.is_empty() {
                        failure
                    } else {
                        failure.during(format_args!("stage {stage}"))
                    },
                    turn,
                );
            }
        }
        self.retries += 1;
    }

    fn count_failure(&mut self, id: TaskId, worker: WorkerId, failure: Failure, turn: &mut Turn) {
        let is_reduce = self.stages[id.stage].kind == StageKind::Reduce;
        let allowed = if is_reduce { self.job.reduce_attempts } else { self.job.map_attempts };
        self.task_mut(id).failures += 1;
        let failures = self.task_mut(id).failures;
        if failures >= allowed {
            return self.fail(
                failure.during(format_args!("a task failed {failures} times, last with")),
                turn,
            );
        }
        // An election fails all of a worker's tasks once, which says nothing about the worker.
        if failures > 1 {
            self.strike(worker, &failure, turn);
        }
        if self.suspects.is_aside(worker) {
            // A sealed file is copied only by its own worker, so it has to be made again elsewhere.
            self.rerun(id, turn);
        }
        self.stages[id.stage].rest(
            id.index,
            turn.now + (FIRST_REST * (1 << (failures - 1).min(16))).min(LONGEST_REST),
        );
    }

    fn count_loss(&mut self, id: TaskId, cause: &str, turn: &mut Turn) {
        self.task_mut(id).losses += 1;
        if self.task_mut(id).losses >= MAX_LOSSES {
            self.fail(
                Failure::unavailable(format!(
                    "a task's work was lost {MAX_LOSSES} times, last because {cause}"
                )),
                turn,
            );
        }
    }

    fn output_unreadable(&mut self, lost: AttemptId, failure: &Failure, turn: &mut Turn) {
        let holder = match self.task(lost.task).map(Task::state) {
            Some(State::Done(output)) if output.attempt == lost => output.worker,
            _ => return,
        };
        if self.suspects.is_aside(holder) {
            // Finding its other outputs unreadable one by one would restart the reducers for each.
            return self.lose_work_of(holder, &failure.message, turn);
        }
        self.strike(holder, failure, turn);
        self.lose_output(lost.task, &failure.message, turn);
    }

    pub fn worker_lost(&mut self, worker: WorkerId, turn: &mut Turn) {
        self.pass_over(worker);
        if self.holders.remove(&worker) {
            self.lose_work_of(worker, "its worker was lost", turn);
        }
    }

    fn lose_work_of(&mut self, worker: WorkerId, cause: &str, turn: &mut Turn) {
        for id in self.task_ids() {
            self.drop_twin_on(worker, id, turn);
            if self.depends_on(id, worker) {
                self.lose_output(id, cause, turn);
            }
        }
    }

    /// Whether the loss of `worker` could cost this job any work.
    pub fn needs(&self, worker: WorkerId) -> bool {
        self.holders.contains(&worker)
            && self.task_ids().into_iter().any(|id| self.depends_on(id, worker))
    }

    fn depends_on(&self, id: TaskId, worker: WorkerId) -> bool {
        let stage = &self.stages[id.stage];
        let is_there = match stage.tasks[id.index].state() {
            State::Running(attempt) => attempt.worker == worker,
            State::Done(_) if stage.kind == StageKind::Inspect => false,
            State::Done(output) | State::Copying(output, _) => output.worker == worker,
            State::Waiting | State::Lost(_) | State::Staged(..) => false,
        };
        is_there && self.needs_workers()
    }

    fn lose_output(&mut self, id: TaskId, cause: &str, turn: &mut Turn) {
        match self.task_mut(id).state().output().cloned() {
            Some(output) if !self.stages[id.stage].is_last => {
                drop(self.change(id, State::Lost(output), turn))
            }
            _ => self.rerun(id, turn),
        }
        self.count_loss(id, cause, turn);
    }

    /// A lost output is made again only once some task is waiting to read it.
    pub fn rerun_needed_outputs(&mut self, turn: &mut Turn) {
        for consumer in (0..self.stages.len()).rev() {
            let stage = &self.stages[consumer];
            if !stage.has_waiting_task() {
                continue;
            }
            let lost = |stage: usize| {
                self.stages[stage].lost().iter().map(move |&index| TaskId { stage, index })
            };
            let mut needed: Vec<_> = stage.needs().flat_map(lost).collect();
            if matches!(stage.kind, StageKind::Relay { .. })
                && self.stages.iter().any(|it| !it.lost().is_empty())
            {
                let upstream =
                    stage.queues[0].waiting.iter().filter_map(|&index| stage.tasks[index].upstream);
                needed
                    .extend(upstream.filter(|id| self.stages[id.stage].lost().contains(&id.index)));
            }
            for id in needed {
                self.rerun(id, turn);
            }
        }
    }

    /// Throws away whatever a task has done or is doing.
    fn rerun(&mut self, id: TaskId, turn: &mut Turn) {
        if matches!(self.task_mut(id).state(), State::Waiting) {
            return;
        }
        let old = self.change(id, State::Waiting, turn);
        if let State::Running(attempt) | State::Copying(_, attempt) = &old {
            turn.send(attempt.worker, ToWorker::Abort(attempt.id));
        }
        if let Some(output) = old.output() {
            turn.send(output.worker, ToWorker::Abort(output.attempt));
        }
        self.retries += 1;
    }

    /// Reruns the tasks that `is_spoilt`, and all that were built on those or on the one that has `changed`.
    fn rerun_from(
        &mut self,
        changed: Option<TaskId>,
        is_spoilt: impl Fn(&Stage) -> bool,
        turn: &mut Turn,
    ) {
        self.chronicle.preview.clear();
        let mut tasks: BTreeSet<_> = changed.into_iter().collect();
        let mut stages: BTreeSet<_> = changed.iter().map(|id| id.stage).collect();
        for number in 0..self.stages.len() {
            let stage = &self.stages[number];
            let (is_last, is_all) =
                (stage.is_last, is_spoilt(stage) || stage.needs().any(|it| stages.contains(&it)));
            for id in self.tasks_of(number) {
                let task = self.task_mut(id);
                if is_all || task.upstream.is_some_and(|upstream| tasks.contains(&upstream)) {
                    // What staging has seen is forgotten below, once it has been asked whether that was anything.
                    task.consumed = task.consumed.filter(|_| is_last);
                    task.was_accepted &= !is_last;
                    self.rerun(id, turn);
                    tasks.insert(id);
                    stages.insert(number);
                }
            }
        }
        self.restart_staging(turn);
    }

    fn start_again_uncombined(&mut self, node: usize, turn: &mut Turn) {
        self.uncombined.insert(node);
        self.persist(Decision::Uncombine(node), turn);
        self.rerun_from(None, |stage| stage.node == node && stage.kind != StageKind::Inspect, turn);
    }

    /// Staging or the lease is gone. Without the lease, the target may have changed since mode `reduce` read it.
    pub fn displaced(&mut self, failure: Failure, turn: &mut Turn) {
        self.displacements += 1;
        if self.displacements > MAX_DISPLACEMENTS {
            return self.fail(failure, turn);
        }
        self.warn(format!("the result was staged again: {failure}"));
        self.rerun_from(
            None,
            |stage| stage.is_last && stage.job.mode() == Some(Mode::Reduce),
            turn,
        );
        self.phase = Phase::Working;
        self.staging.forget();
        self.lease.forget();
    }

    /// Empties staging, and stages again every output that is still wanted.
    fn restart_staging(&mut self, turn: &mut Turn) {
        let mut was_used = false;
        for id in self
            .task_ids()
            .into_iter()
            .filter(|id| self.stages[id.stage].is_last)
            .collect::<Vec<_>>()
        {
            was_used |= self.task_mut(id).consumed.take().is_some();
            match self.task_mut(id).state().clone() {
                State::Staged(output, _) if turn.pool.get(output.worker).is_none() => {
                    self.rerun(id, turn)
                }
                State::Staged(output, _) => drop(self.change(id, State::Done(output), turn)),
                State::Copying(output, copy) => {
                    turn.send(output.worker, ToWorker::Abort(copy.id));
                    self.change(id, State::Done(output), turn);
                }
                _ => {}
            }
        }
        if was_used && self.job.outputs().next().is_some() {
            self.staging = Awaited::NotAsked;
        }
    }

    fn fail(&mut self, failure: Failure, turn: &mut Turn) {
        self.end(Ending::Failed(failure), turn);
    }
}
