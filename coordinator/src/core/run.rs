//! One job's way from submission to its receipt.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use shardmill_common::{
    Failure,
    ids::{AttemptId, JobId, TaskId, WorkerId},
    job::{Code, Combine, Job, Mode},
    plan::{Plan, Staging},
    protocol::{Counts, ToWorker},
};

use super::{
    Decision, Effect, Step, StepOutcome, Turn, layout,
    stage::{Stage, StageKind, State, Task},
};

/// How long a job that has ended waits to hear that workers have deleted its files.
const RELEASE_WAIT: Duration = Duration::from_secs(2);

pub struct Run {
    pub id: JobId,
    pub job: Arc<Job>,
    pub submitted: Duration,
    pub phase: Phase,
    pub plan: Option<Plan>,
    /// Unknown for a script until a worker has loaded it.
    pub has_reduce: Option<bool>,
    pub combine: Combine,
    pub stages: Vec<Stage>,
    /// `Ready(None)` for a job whose results go to the client.
    pub staging: Awaited<Option<Staging>>,
    pub lease: Awaited<()>,
    /// The last stage's tasks that may have an output to grant.
    pub sealed: Vec<TaskId>,
    /// The live workers that can run this job.
    pub capable: BTreeSet<WorkerId>,
    /// The live workers that may have its files.
    pub holders: BTreeSet<WorkerId>,
    pub slots_held: u64,
    pub attempts: u32,
    pub retries: u64,
    pub warnings: Vec<String>,
    /// When each phase of the receipt began.
    pub timeline: Vec<(&'static str, Duration)>,
}

pub enum Phase {
    Planning,
    Working,
    Verifying,
    Publishing,
    Closing { ending: Ending, since: Duration, is_closed: bool },
}

pub enum Ending {
    Succeeded { documents: u64 },
    Failed(Failure),
    PartlyPublished { documents: u64, failure: Failure },
    Cancelled,
}

#[derive(PartialEq)]
pub enum Awaited<T> {
    NotAsked,
    Asked,
    Ready(T),
}

impl Run {
    pub fn new(id: JobId, job: Arc<Job>, turn: &mut Turn) -> Self {
        turn.effects.push(Effect::Persist(Decision::Accept(id)));
        let has_target = job.output.is_some();
        let mut run = Self {
            id,
            submitted: turn.now,
            phase: Phase::Planning,
            plan: None,
            has_reduce: match &job.code {
                Code::Copy => Some(false),
                Code::Native { reducer, .. } => Some(reducer.is_some()),
                Code::JavaScript { .. } => None,
            },
            combine: job.combine,
            stages: Vec::new(),
            staging: if has_target { Awaited::NotAsked } else { Awaited::Ready(None) },
            lease: if has_target { Awaited::NotAsked } else { Awaited::Ready(()) },
            sealed: Vec::new(),
            capable: BTreeSet::new(),
            holders: BTreeSet::new(),
            slots_held: 0,
            attempts: 0,
            retries: 0,
            warnings: Vec::new(),
            timeline: vec![("plan", turn.now)],
            job,
        };
        turn.pool.iter().for_each(|(worker, _)| run.consider_worker(worker, turn.pool));
        run
    }

    pub fn act_on(&mut self, decision: Decision, turn: &mut Turn) {
        match (decision, &self.phase) {
            (Decision::Accept(_), Phase::Planning) => self.ask(Step::Plan(self.job.clone()), turn),
            (Decision::Grant(attempt), Phase::Working) => self.start_copy(attempt, turn),
            (Decision::Publish(_), Phase::Publishing) => {
                let copy = |task: &Task| if let State::Staged(_, copy) = task.state() { Some(*copy) } else { None };
                let copies = self.stages.iter().flat_map(|stage| &stage.tasks).filter_map(copy).collect();
                self.ask(Step::Publish { documents: self.counts().output, copies }, turn);
            }
            _ => {}
        }
    }

    pub fn step_ended(&mut self, outcome: StepOutcome, turn: &mut Turn) {
        match (outcome, &mut self.phase) {
            (StepOutcome::Closed { warnings }, Phase::Closing { is_closed, .. }) => {
                *is_closed = true;
                self.warnings.extend(warnings);
            }
            (_, Phase::Closing { .. }) | (StepOutcome::Closed { .. }, _) => {}
            (StepOutcome::Planned(mut plan), _) => {
                self.warnings.append(&mut plan.warnings);
                (self.plan, self.phase) = (Some(*plan), Phase::Working);
                if self.has_reduce.is_none() {
                    self.stages.push(Stage::new(StageKind::Inspect, Vec::new(), false, vec![Task::default()], 1));
                }
            }
            (StepOutcome::Prepared(staging), _) => self.staging = Awaited::Ready(Some(staging)),
            (StepOutcome::Leased, _) => self.lease = Awaited::Ready(()),
            (StepOutcome::Verified, _) => {
                self.phase = Phase::Publishing;
                turn.effects.push(Effect::Persist(Decision::Publish(self.id)));
            }
            (StepOutcome::Published { documents }, _) => self.end(Ending::Succeeded { documents }, turn),
            (StepOutcome::PartlyPublished { documents, failure }, _) => {
                self.end(Ending::PartlyPublished { documents, failure }, turn)
            }
            (StepOutcome::Failed(failure), _) => self.end(Ending::Failed(failure), turn),
        }
    }

    /// Does whatever the job's state now calls for. Calling it again changes nothing.
    pub fn advance(&mut self, turn: &mut Turn) {
        if !matches!(self.phase, Phase::Working) {
            return;
        }
        if self.staging == Awaited::NotAsked {
            self.staging = Awaited::Asked;
            self.ask(Step::Prepare, turn);
        }
        if !self.stages.last().is_some_and(|stage| stage.is_last) {
            self.lay_out(turn);
        }
        let Some((last, earlier)) = self.stages.split_last().filter(|(last, _)| last.is_last) else { return };
        let (is_mapped, is_staged) = (earlier.iter().all(Stage::is_finished), last.is_finished());
        if is_mapped && last.kind == StageKind::Reduce {
            self.enter("reduce", turn.now);
        }
        self.stages.iter_mut().for_each(|stage| stage.wake(turn.now));

        // Mode `reduce` reads the target while reducing, so nothing else may write to it from then on.
        if self.lease == Awaited::NotAsked && (is_staged || (is_mapped && self.reads_target())) {
            self.lease = Awaited::Asked;
            self.ask(Step::Lease, turn);
        }
        if !matches!(self.staging, Awaited::Ready(_)) {
            return;
        }
        self.grant_sealed_outputs(turn);
        if is_staged {
            self.enter("publish", turn.now);
            if self.lease == Awaited::Ready(()) {
                self.phase = Phase::Verifying;
                self.ask(Step::Verify { documents: self.counts().output }, turn);
            }
        }
    }

    /// Makes the map and reduce stages, once it is known what they run and how many slots there are.
    fn lay_out(&mut self, turn: &mut Turn) {
        let (Some(plan), Some(has_reduce)) = (&self.plan, self.has_reduce) else { return };
        let reduces = has_reduce && self.job.reducers != Some(0);
        if self.reads_target() && !reduces {
            let failure = Failure::settings("mongo.output.mode=reduce needs a job that reduces; use merge");
            return self.end(Ending::Failed(failure), turn);
        }
        let slots = self.capable.iter().filter_map(|id| turn.pool.get(*id)).map(|worker| u64::from(worker.slots)).sum();
        if slots > 0 {
            self.stages.extend(layout::stages(plan, self.stages.len(), reduces, self.job.reducers, slots));
            self.capable.clone().into_iter().for_each(|worker| self.consider_worker(worker, turn.pool));
            self.enter("map", turn.now);
        }
    }

    fn grant_sealed_outputs(&mut self, turn: &mut Turn) {
        for TaskId { stage, index } in std::mem::take(&mut self.sealed) {
            let stage = &mut self.stages[stage];
            if let &State::Done(output) = stage.tasks[index].state() {
                stage.set(index, State::Granting(output));
                turn.effects.push(Effect::Persist(Decision::Grant(output.attempt)));
            }
        }
    }

    pub fn cancel(&mut self, turn: &mut Turn) {
        if !self.is_publishing() {
            self.end(Ending::Cancelled, turn);
        }
    }

    /// Stops all work and cleans up. The first ending stands.
    pub fn end(&mut self, ending: Ending, turn: &mut Turn) {
        if matches!(self.phase, Phase::Closing { .. }) {
            return;
        }
        for task in self.task_ids() {
            if matches!(self.task(task).map(Task::state), Some(State::Running(_))) {
                self.change(task, State::Waiting, turn);
            }
        }
        self.holders.iter().for_each(|worker| turn.send(*worker, ToWorker::Release(self.id)));
        self.ask(Step::Close, turn);
        self.phase = Phase::Closing { ending, since: turn.now, is_closed: false };
    }

    pub fn released_by(&mut self, worker: WorkerId) {
        self.holders.remove(&worker);
    }

    pub fn has_ended(&self, now: Duration) -> bool {
        matches!(self.phase, Phase::Closing { since, is_closed: true, .. } if self.holders.is_empty() || now >= since + RELEASE_WAIT)
    }

    pub fn is_publishing(&self) -> bool {
        matches!(self.phase, Phase::Publishing)
    }

    pub fn reads_target(&self) -> bool {
        self.job.mode() == Some(Mode::Reduce)
    }

    /// Changes a task's state, and takes or frees a slot to match. Returns the old state.
    pub fn change(&mut self, task: TaskId, state: State, turn: &mut Turn) -> State {
        if let State::Running(attempt) = &state {
            turn.pool.change_free_slots(attempt.worker, -1);
            self.slots_held += 1;
        }
        let stage = &mut self.stages[task.stage];
        if stage.is_last && matches!(state, State::Done(_)) {
            self.sealed.push(task);
        }
        let old = stage.set(task.index, state);
        if let State::Running(attempt) = &old {
            turn.pool.change_free_slots(attempt.worker, 1);
            self.slots_held -= 1;
        }
        old
    }

    pub fn note_progress(&mut self, attempt: AttemptId, counts: Counts) {
        let TaskId { stage, index } = attempt.task;
        if let Some(task) = self.stages.get_mut(stage).and_then(|stage| stage.tasks.get_mut(index)) {
            task.note_progress(attempt, counts);
        }
    }

    pub fn counts(&self) -> Counts {
        self.stages.iter().flat_map(|stage| &stage.tasks).map(Task::counts).sum()
    }

    pub fn task(&self, task: TaskId) -> Option<&Task> {
        self.stages.get(task.stage)?.tasks.get(task.index)
    }

    pub fn task_ids(&self) -> Vec<TaskId> {
        let of_stage =
            |(stage, tasks): (usize, &Stage)| (0..tasks.tasks.len()).map(move |index| TaskId { stage, index });
        self.stages.iter().enumerate().flat_map(of_stage).collect()
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn ask(&self, step: Step, turn: &mut Turn) {
        turn.effects.push(Effect::Step(self.id, step));
    }

    fn enter(&mut self, phase: &'static str, now: Duration) {
        if self.timeline.iter().all(|(entered, _)| *entered != phase) {
            self.timeline.push((phase, now));
        }
    }
}
