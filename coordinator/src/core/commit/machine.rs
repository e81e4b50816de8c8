//! The state machine. Its methods change its own state and queue [`CommitAction`]s.

use std::collections::{BTreeMap, VecDeque};

use shardmill_common::{
    Failure, FailureKind, Spec,
    ids::{AttemptId, StageId, TaskId, WorkerId},
    job::Job,
    plan::{PreparedOutput, Routes, Staging},
};

use super::{
    ledger::{Ledger, PartState},
    messages::{CommitAction, CommitPhase, CommitStart, Ending, PendingWrite, StepKind},
};
use crate::core::{
    attempt::{Attempt, HeldResult, Transition},
    event::{StepOutcome, WrittenOutput},
};

/// Something that keeps taking a job's staging is no accident.
const MAX_DISPLACEMENTS: u32 = 3;

pub struct Commit {
    phase: CommitPhase,
    /// Each final stage's staging and routes. The staging is current only while `has_staging`.
    outputs: BTreeMap<StageId, PreparedOutput>,
    /// The final stages whose reduce tasks read their output.
    reading_stages: Vec<StageId>,
    /// Without one, all results go to the client, which takes no preparing and no lease.
    has_store: bool,
    /// Tasks write to the output themselves. Its staging is then only a record of their progress.
    is_by_task: bool,
    /// They may have done so under the last leader.
    is_resumed: bool,
    has_staging: bool,
    has_lease: bool,
    /// Empty until `are_parts_known`.
    ledger: Ledger,
    are_parts_known: bool,
    /// Everything has been in staging, at least for a moment.
    was_all_written: bool,
    /// An earlier run has published some of the outputs.
    is_completing: bool,
    displacements: u32,
    /// The steps that have been asked for and have not ended, oldest first. No kind is here twice.
    steps: VecDeque<StepKind>,
    actions: VecDeque<CommitAction>,
}

/// Questions.
impl Commit {
    pub fn phase(&self) -> &CommitPhase {
        &self.phase
    }

    /// Whether tasks may run.
    pub fn is_writing(&self) -> bool {
        matches!(self.phase, CommitPhase::Writing)
    }

    /// Whether the decision to publish has been made, after which there is no way back.
    pub fn is_publishing(&self) -> bool {
        matches!(
            self.phase,
            CommitPhase::Publishing | CommitPhase::Recalling { was_publishing: true }
        )
    }

    pub fn has_ending(&self) -> bool {
        matches!(self.phase, CommitPhase::Closing(_) | CommitPhase::Closed(_))
    }

    /// Whether what workers do or hold can still matter.
    pub fn needs_workers(&self) -> bool {
        !self.has_ending() && !matches!(self.phase, CommitPhase::Publishing)
    }

    pub fn was_all_written(&self) -> bool {
        self.was_all_written
    }

    pub fn awaits_lease(&self) -> bool {
        self.steps.contains(&StepKind::Lease)
    }

    /// Whether the tasks that make the results of a final stage may run.
    pub fn may_compute(&self, stage: StageId) -> bool {
        if self.is_by_task {
            return self.has_staging;
        }
        self.has_lease || !self.reading_stages.contains(&stage)
    }

    /// Whether tasks may have changed the output, however the job ends.
    pub fn may_have_applied(&self) -> bool {
        self.is_by_task && (self.has_staging || self.is_resumed)
    }

    /// What a final stage's tasks need in order to write to its output, if they do so themselves.
    pub fn prepared_for_tasks(&self, stage: StageId) -> Option<&Spec> {
        match &self.outputs.get(&stage)?.staging {
            Staging::Store(prepared) if self.is_by_task => Some(prepared),
            _ => None,
        }
    }

    /// The ways to a final stage's output.
    pub fn routes(&self, stage: StageId) -> &Routes {
        &self.outputs[&stage].routes
    }

    /// Whether a task's result is safe without its file.
    pub fn is_written(&self, task: TaskId) -> bool {
        self.ledger.get(task).is_some_and(|part| matches!(part.state, PartState::Written { .. }))
    }

    /// The checksum of the version of a task's result that staging may hold some of.
    pub fn exposed_checksum(&self, task: TaskId) -> Option<i64> {
        self.ledger.get(task)?.exposed_checksum
    }

    /// The writes that are running.
    pub fn writes(&self) -> impl Iterator<Item = &Attempt> {
        self.ledger.writes()
    }

    pub fn is_running(&self, write: AttemptId) -> bool {
        let state = self.ledger.get(write.task).map(|part| &part.state);
        matches!(state, Some(PartState::Writing(_, attempt)) if attempt.id == write)
    }

    pub fn next_write(&self) -> Option<PendingWrite<'_>> {
        let part = self.ledger.first_ready().filter(|_| self.is_writing() && self.has_staging)?;
        let PartState::Ready(file) = part.state else {
            unreachable!("a part that is listed as ready is {:?}", part.state);
        };
        Some(PendingWrite {
            file,
            part: part.number,
            output: &self.outputs[&part.stage],
            is_replay: part.exposed_checksum.is_some(),
        })
    }

    /// What is to be verified or published, for each final stage.
    pub fn written_outputs(&self) -> Vec<WrittenOutput> {
        self.outputs.keys().map(|&stage| self.ledger.written_output(stage)).collect()
    }
}

/// The steps of the protocol.
impl Commit {
    pub fn new(job: &Job, start: CommitStart) -> Self {
        let mut outputs = BTreeMap::new();
        let mut reading_stages = Vec::new();
        for (id, stage) in job.stages.iter_enumerated().filter(|(_, stage)| stage.is_final()) {
            let routes = Routes::default();
            outputs.insert(id, PreparedOutput { staging: Staging::Coordinator, routes });
            if stage.destination.is_read_by_reduce() {
                reading_stages.push(id);
            }
        }
        let is_refresh = matches!(start, CommitStart::Round { is_refresh: true });
        let has_store = job.destinations().flatten().next().is_some() && !is_refresh;
        let mut commit = Self {
            phase: CommitPhase::Planning,
            outputs,
            reading_stages,
            has_store,
            is_resumed: matches!(start, CommitStart::Resumed { .. }),
            is_by_task: job.options.commits_by_task,
            has_staging: !has_store,
            has_lease: !has_store,
            ledger: Ledger::default(),
            are_parts_known: false,
            was_all_written: false,
            is_completing: false,
            displacements: 0,
            steps: VecDeque::new(),
            actions: VecDeque::new(),
        };
        match start {
            CommitStart::Resumed { was_publishing } if has_store => commit.recall(was_publishing),
            CommitStart::Submitted if has_store && job.options.name.is_some() => {
                commit.recall(false);
            }
            CommitStart::Round { .. } => commit.phase = CommitPhase::Resting,
            _ => commit.plan(),
        }
        commit
    }

    /// The oldest action that has not been carried out.
    pub fn next_action(&mut self) -> Option<CommitAction> {
        self.actions.pop_front()
    }

    /// Asks for whichever steps are due. Calling it again changes nothing.
    ///
    /// `is_upstream_done` says that only the tasks that make results have yet to run.
    pub fn advance(&mut self, is_upstream_done: bool) {
        if !self.is_writing() {
            return;
        }
        // By task, preparing touches the target, so it waits until the job is known to be map-only.
        let may_prepare = self.are_parts_known || !self.is_by_task;
        if may_prepare && !self.has_staging && !self.steps.contains(&StepKind::Prepare) {
            self.ask(StepKind::Prepare);
        }
        if !self.are_parts_known {
            return;
        }
        let is_all_written = self.ledger.is_all_written();
        let is_read_next = is_upstream_done && !self.reading_stages.is_empty();
        if !self.has_lease && !self.awaits_lease() && (is_all_written || is_read_next) {
            self.ask(StepKind::Lease);
        }
        if is_all_written && self.has_staging {
            self.was_all_written = true;
            // The answer to an earlier `Verify` must not be taken for this one's.
            if self.has_lease && self.steps.is_empty() {
                self.phase = CommitPhase::Verifying;
                self.ask(StepKind::Verify);
            }
        }
    }

    pub fn step_ended(&mut self, outcome: StepOutcome) {
        let step = self.steps.pop_front();
        assert!(step.is_some_and(|it| it.can_end_with(&outcome)), "{step:?} ended as {outcome:?}");
        if let CommitPhase::Closing(ending) = &mut self.phase {
            match outcome {
                // The ending came too late to stop the step, and must say what the outputs hold.
                StepOutcome::PublishedEarlier(it) => *ending = Ending::PublishedEarlier(it),
                StepOutcome::Closed { .. } => self.phase = CommitPhase::Closed(ending.clone()),
                _ => {}
            }
            return;
        }
        match outcome {
            StepOutcome::NotPublished => self.plan(),
            StepOutcome::SomePublished => {
                self.is_completing = true;
                self.warn(
                    "an earlier run of this job published some of its outputs, and those are kept",
                );
                self.plan();
            }
            StepOutcome::PublishedEarlier(receipt) => self.end(Ending::PublishedEarlier(receipt)),
            StepOutcome::Planned(_) => self.phase = CommitPhase::Writing,
            StepOutcome::Prepared(outputs) => {
                assert_eq!(outputs.len(), self.outputs.len(), "other outputs were prepared");
                self.outputs = self.outputs.keys().copied().zip(outputs).collect();
                self.has_staging = true;
            }
            StepOutcome::Leased => self.has_lease = true,
            // What it counted has been thrown away since.
            StepOutcome::Verified if self.is_writing() => {}
            StepOutcome::Verified => {
                self.phase = CommitPhase::Publishing;
                self.actions.push_back(CommitAction::StorePublish);
            }
            StepOutcome::Surveyed => self.invalidate(),
            StepOutcome::Published { .. } => self.end(Ending::Succeeded),
            StepOutcome::PartlyPublished { documents, failure } => {
                self.end(Ending::PartlyPublished { documents, failure });
            }
            StepOutcome::Failed(failure) => match (&failure.kind, &self.phase) {
                (FailureKind::Displaced, CommitPhase::Writing | CommitPhase::Verifying) => {
                    self.displace(failure);
                }
                _ => self.end_in_failure(failure),
            },
            StepOutcome::Closed { .. } => unreachable!("a job was closed with no ending"),
        }
    }

    pub fn publish_was_stored(&mut self) {
        let phase = &self.phase;
        assert!(matches!(phase, CommitPhase::Publishing), "publishing began while {phase:?}");
        self.ask(StepKind::Publish);
    }

    /// Closing may erase the outputs' record of the job, which the next leader needs until now.
    pub fn ending_was_stored(&mut self) {
        assert!(self.has_ending(), "an ending was stored while {:?}", self.phase);
        self.ask(StepKind::Close);
    }

    /// Ends a refresh, whose task has done all that there was to do.
    pub fn end_refresh(&mut self) {
        self.end(Ending::Succeeded);
    }

    pub fn cancel(&mut self) {
        if !self.is_publishing() {
            self.end(Ending::Cancelled);
        }
    }

    /// Ends the job, because its results cannot be computed.
    pub fn fail(&mut self, failure: Failure) {
        let is_publishing = matches!(self.phase, CommitPhase::Publishing);
        assert!(!is_publishing, "a job failed after deciding to publish: {failure}");
        self.end_in_failure(failure);
    }

    /// Staging or the lease is gone. Without the lease, an output may have changed since reduce
    /// tasks read it.
    pub fn displace(&mut self, failure: Failure) {
        self.displacements += 1;
        if self.displacements > MAX_DISPLACEMENTS || self.is_by_task {
            return self.fail(failure);
        }
        self.warn(&format!("the result was staged again: {failure}"));
        self.invalidate();
        self.has_staging = !self.has_store;
        self.has_lease = !self.has_store;
        self.actions.push_back(CommitAction::RecomputeStages(self.reading_stages.clone()));
    }

    fn recall(&mut self, was_publishing: bool) {
        self.phase = CommitPhase::Recalling { was_publishing };
        self.ask(StepKind::Recall);
    }

    /// Only a round has to be told to.
    pub fn plan(&mut self) {
        self.phase = CommitPhase::Planning;
        self.ask(StepKind::Plan);
    }

    fn end_in_failure(&mut self, failure: Failure) {
        // The cause may be that another run has finished the job, which this would find out.
        let is_under_way = matches!(self.phase, CommitPhase::Writing | CommitPhase::Verifying);
        if self.is_by_task && is_under_way && !self.awaits_lease() {
            self.ask(StepKind::Lease);
        }
        let ending = if matches!(self.phase, CommitPhase::Recalling { was_publishing: true }) {
            let doubt = "the last coordinator may have published some or all of the result";
            Ending::PartlyPublished { documents: 0, failure: failure.during(doubt) }
        } else if self.is_completing {
            Ending::PartlyPublished { documents: 0, failure }
        } else {
            Ending::Failed(failure)
        };
        self.end(ending);
    }

    /// The first ending stands.
    fn end(&mut self, ending: Ending) {
        if !self.has_ending() {
            self.phase = CommitPhase::Closing(ending.clone());
            self.actions.push_back(CommitAction::End(ending));
        }
    }

    fn ask(&mut self, step: StepKind) {
        assert!(!self.steps.contains(&step), "{step:?} was asked for twice at once");
        self.steps.push_back(step);
        self.actions.push_back(CommitAction::Ask(step));
    }

    fn warn(&mut self, warning: &str) {
        self.actions.push_back(CommitAction::Warn(warning.into()));
    }
}

/// Result files and their writes.
impl Commit {
    /// Says which tasks make the parts of each final stage, in order.
    pub fn expect_parts(&mut self, tasks: &BTreeMap<StageId, Vec<TaskId>>) {
        assert!(tasks.keys().eq(self.outputs.keys()), "the parts are not the final stages'");
        for (&stage, tasks) in tasks {
            self.ledger.add_stage(stage, tasks);
        }
        self.are_parts_known = true;
    }

    pub fn file_ready(&mut self, file: HeldResult) {
        let task = file.attempt.task;
        let state = if self.is_by_task {
            PartState::Written { file, by: file.attempt, is_file_lost: true }
        } else {
            PartState::Ready(file)
        };
        let old = self.ledger.set_state(task, state);
        assert!(matches!(old, PartState::Missing), "{task:?} has two result files");
        if self.exposed_checksum(task).is_some_and(|checksum| checksum != file.checksum) {
            self.invalidate();
            self.report(Transition::ResultsInvalidated);
        }
    }

    /// The task will run again.
    pub fn file_withdrawn(&mut self, task: TaskId) {
        if let PartState::Writing(_, attempt) = self.ledger.set_state(task, PartState::Missing) {
            self.abort(attempt);
        }
        self.doubt_verification();
    }

    /// The files that it had not written yet must be withdrawn too.
    pub fn worker_lost(&mut self, worker: WorkerId) {
        self.ledger.lose_written_files(worker);
    }

    /// Records the attempt that carries out [`Self::next_write`].
    pub fn write_started(&mut self, attempt: Box<Attempt>) {
        let Some(PendingWrite { file, .. }) = self.next_write() else {
            unreachable!("write {} started with nothing to write", attempt.id);
        };
        assert_eq!(attempt.id.task, file.attempt.task, "a write started out of turn");
        self.report(Transition::Started { worker: attempt.worker, activity: attempt.activity });
        self.ledger.set_state(attempt.id.task, PartState::Writing(file, attempt));
    }

    /// Returns the attempt, which must have been running. If it failed, its file is written again.
    pub fn write_ended(&mut self, id: AttemptId, is_done: bool) -> Box<Attempt> {
        let (file, attempt) = match self.ledger.set_state(id.task, PartState::Missing) {
            PartState::Writing(file, attempt) if attempt.id == id => (file, attempt),
            other => unreachable!("write {id} ended while its part was {other:?}"),
        };
        if is_done {
            self.ledger
                .set_state(id.task, PartState::Written { file, by: id, is_file_lost: false });
        } else {
            self.ledger.set_state(id.task, PartState::Ready(file));
        }
        self.report(Transition::Ended { attempt: attempt.clone(), is_done });
        attempt
    }

    /// Stops every write. Their files will be written again.
    pub fn stop_writes(&mut self) {
        for id in self.writes().map(|attempt| attempt.id).collect::<Vec<_>>() {
            let attempt = self.write_ended(id, false);
            self.report(Transition::Discarded { worker: attempt.worker, attempt: id });
        }
    }

    /// Has staging replaced if it may hold anything, and every part written again.
    pub fn invalidate(&mut self) {
        assert!(!self.is_by_task, "results that had committed were to be written again");
        self.stop_writes();
        for task in self.ledger.tasks() {
            match self.ledger.get(task).map(|part| &part.state) {
                Some(&PartState::Written { file, is_file_lost: false, .. }) => {
                    self.ledger.set_state(task, PartState::Ready(file));
                }
                Some(PartState::Written { is_file_lost: true, .. }) => {
                    self.ledger.set_state(task, PartState::Missing);
                    self.actions.push_back(CommitAction::Recompute(task));
                }
                _ => {}
            }
        }
        // The client's results need no new staging, since they are chosen by their writes' ids.
        if self.ledger.forget_exposure() && self.has_store {
            self.has_staging = false;
        }
        self.doubt_verification();
    }

    /// Staging has changed, so it must be counted again.
    fn doubt_verification(&mut self) {
        let is_publishing = matches!(self.phase, CommitPhase::Publishing);
        assert!(!is_publishing, "results changed after the decision to publish them");
        if matches!(self.phase, CommitPhase::Verifying) {
            self.phase = CommitPhase::Writing;
        }
    }

    fn abort(&mut self, attempt: Box<Attempt>) {
        self.report(Transition::Discarded { worker: attempt.worker, attempt: attempt.id });
        self.report(Transition::Ended { attempt, is_done: false });
    }

    fn report(&mut self, transition: Transition) {
        self.actions.push_back(CommitAction::Report(transition));
    }

    #[cfg(test)]
    pub fn assert_consistent(&self) {
        self.ledger.assert_consistent();
        assert!(self.actions.is_empty(), "an action was not carried out");
        assert!(self.has_staging || self.writes().next().is_none(), "a write has no staging");
        if matches!(self.phase, CommitPhase::Verifying | CommitPhase::Publishing) {
            assert!(self.has_staging && self.has_lease && self.ledger.is_all_written());
        }
    }

    /// The file that stands for a task's result, if one does.
    #[cfg(test)]
    pub fn file(&self, task: TaskId) -> Option<HeldResult> {
        match self.ledger.get(task)?.state {
            PartState::Missing => None,
            PartState::Ready(file) | PartState::Writing(file, _) => Some(file),
            PartState::Written { file, .. } => Some(file),
        }
    }
}
