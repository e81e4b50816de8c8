//! All of a job's task sets, and every change to a task's state.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use shardmill_common::{
    ids::{AttemptId, IdVec, LocationId, StageId, TaskId, TaskSetId, WorkerId},
    job::{Combine, Job},
    protocol::{Locality, Progress, Shuffle, Skipped, Summary},
};

use super::{
    task::{AcceptedOutput, ScheduledTask, TaskOrigin, TaskState},
    task_set::{TaskSet, TaskSetDefinition, TaskSetKind, Timing},
    wiring,
};
use crate::core::{
    attempt::{Attempt, HeldResult, Measurement, Transition},
    layout::Layout,
};

#[derive(Default)]
pub struct TaskGraph {
    /// Each comes after those that it reads.
    sets: IdVec<TaskSetId, TaskSet>,
    is_laid_out: bool,
    /// The stages whose reducers have failed their test.
    uncombined: BTreeSet<StageId>,
    /// The locations that each worker is scanning now. No entry is empty.
    scanning: BTreeMap<WorkerId, BTreeSet<LocationId>>,
    /// How often a task has been sent back to wait, for a reason other than a pause.
    retries: u64,
    backups: u64,
    transitions: VecDeque<Transition>,
}

/// Questions.
impl TaskGraph {
    pub fn is_laid_out(&self) -> bool {
        self.is_laid_out
    }

    pub fn retries(&self) -> u64 {
        self.retries
    }

    pub fn backups(&self) -> u64 {
        self.backups
    }

    pub fn sets(&self) -> &IdVec<TaskSetId, TaskSet> {
        &self.sets
    }

    pub fn set(&self, id: TaskSetId) -> &TaskSet {
        &self.sets[id]
    }

    /// For an id that came from a worker, and so may name nothing.
    pub fn find(&self, id: TaskId) -> Option<&ScheduledTask> {
        self.sets.get(id.set)?.tasks().get(id.index)
    }

    pub fn task(&self, id: TaskId) -> &ScheduledTask {
        &self.sets[id.set].tasks()[id.index]
    }

    /// That of the task's set.
    pub fn definition(&self, id: TaskId) -> &TaskSetDefinition {
        &self.sets[id.set].definition
    }

    pub fn tasks(&self) -> impl Iterator<Item = &ScheduledTask> {
        self.sets.iter().flat_map(TaskSet::tasks)
    }

    pub fn task_ids(&self) -> impl Iterator<Item = TaskId> {
        self.sets.keys().flat_map(|set| self.task_ids_of(set))
    }

    pub fn task_ids_of(&self, set: TaskSetId) -> impl Iterator<Item = TaskId> + use<> {
        (0..self.sets[set].tasks().len()).map(move |index| TaskId { set, index })
    }

    /// Every attempt that is running, backups included.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        let sets = self.sets.iter();
        sets.flat_map(|set| set.running().iter().flat_map(|&index| set.tasks()[index].attempts()))
    }

    /// `None` unless it is running.
    pub fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.find(id.task)?.attempts().find(|attempt| attempt.id == id)
    }

    /// Whether every output that all of a set's tasks need can be read now.
    pub fn has_inputs(&self, set: TaskSetId) -> bool {
        self.sets[set].needs().all(|needed| self.sets[needed].is_readable())
    }

    pub fn has_read_all_splits(&self) -> bool {
        self.sets.iter().filter(|set| set.reads_splits()).all(TaskSet::has_run)
    }

    /// Whether every task that makes no result file has run.
    pub fn has_only_results_left(&self) -> bool {
        self.sets.iter().all(|set| set.definition.is_final || set.has_run())
    }

    /// For each final stage, the tasks that make its result files, in order.
    pub fn result_tasks(&self) -> BTreeMap<StageId, Vec<TaskId>> {
        let mut tasks: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (id, set) in self.sets.iter_enumerated().filter(|(_, set)| set.definition.is_final) {
            tasks.entry(set.definition.stage).or_default().extend(self.task_ids_of(id));
        }
        tasks
    }

    pub fn has_running_scan(&self) -> bool {
        !self.scanning.is_empty()
    }

    pub fn is_scanning_any(&self, worker: WorkerId) -> bool {
        self.scanning.contains_key(&worker)
    }

    pub fn is_scanning(&self, worker: WorkerId, location: LocationId) -> bool {
        self.scanning.get(&worker).is_some_and(|locations| locations.contains(&location))
    }

    pub fn combine(&self, set: TaskSetId) -> Combine {
        let definition = &self.sets[set].definition;
        if definition.may_combine && !self.uncombined.contains(&definition.stage) {
            definition.operator.combine
        } else {
            Combine::Never
        }
    }

    /// How a set's tasks must partition their output, if they must.
    pub fn shuffle(&self, set: TaskSetId) -> Option<Shuffle> {
        match self.sets[set].definition.kind {
            TaskSetKind::MapSplits { partitions } | TaskSetKind::MapResults { partitions } => {
                Some(Shuffle { partitions: partitions?, combine: self.combine(set) })
            }
            TaskSetKind::Inspect | TaskSetKind::Reduce | TaskSetKind::Refresh => None,
        }
    }

    pub fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.tasks().filter_map(ScheduledTask::output).map(|output| &output.summary)
    }

    pub fn skips(&self) -> u64 {
        self.summaries().map(Summary::skips).sum()
    }

    /// Those that are listed.
    pub fn skipped(&self) -> impl Iterator<Item = &Skipped> {
        self.summaries().flat_map(|summary| &summary.skipped)
    }
}

/// Building the graph, and the life of an attempt.
impl TaskGraph {
    /// Adds the tasks that must run before a layout can be chosen.
    pub fn add_inspections(&mut self, job: &Job) {
        assert!(self.sets.is_empty(), "a job was planned twice");
        self.sets = wiring::inspections(job, 1);
    }

    /// Adds the one task of a refresh, which needs no layout.
    pub fn add_refresh(&mut self, job: &Job) {
        assert!(self.sets.is_empty(), "a job was planned twice");
        self.sets = wiring::refresh(job);
        self.is_laid_out = true;
    }

    pub fn lay_out(&mut self, job: &Job, layout: &Layout) {
        assert!(!self.is_laid_out, "a job was laid out twice");
        if self.sets.is_empty() {
            // An earlier leader ran the inspections, but they keep their numbers.
            self.sets = wiring::inspections(job, 0);
        }
        wiring::add_task_sets(job, layout, &mut self.sets);
        self.is_laid_out = true;
    }

    /// The oldest change that has not been acted on.
    pub fn next_transition(&mut self) -> Option<Transition> {
        self.transitions.pop_front()
    }

    /// An attempt at a task that is running already becomes its backup.
    pub fn start(&mut self, attempt: Box<Attempt>) {
        let Attempt { id, worker, activity, scanned, .. } = *attempt;
        if let Some(location) = scanned {
            let is_first = self.scanning.entry(worker).or_default().insert(location);
            assert!(is_first, "{worker:?} was given a second scan of {location:?}");
        }
        self.transitions.push_back(Transition::Started { worker, activity });

        let task = self.task_mut(id.task);
        task.was_started = true;
        if task.running().is_some() {
            assert!(task.backup.is_none(), "attempt {id} is its task's third at once");
            task.backup = Some(attempt);
            task.was_backed_up = true;
            self.backups += 1;
        } else {
            let old = self.set_state(id.task, TaskState::Running(attempt));
            assert!(matches!(old, TaskState::Waiting), "attempt {id} repeats a finished task");
        }
    }

    pub fn note_progress(&mut self, id: AttemptId, progress: Progress) {
        if self.find(id.task).is_some()
            && let TaskState::Running(attempt) = &mut self.task_mut(id.task).state
            && attempt.id == id
        {
            attempt.progress = progress;
        }
    }

    /// Makes the file of a running attempt its task's output, and stops the task's other attempt.
    pub fn finish(&mut self, id: AttemptId, summary: Summary, now: Duration) {
        self.task_mut(id.task).promote(id);
        let Some(attempt) = self.task(id.task).running().filter(|it| it.id == id) else {
            unreachable!("attempt {id} finished without running");
        };
        let timing = Timing { duration: now - attempt.started, task: id.task.index };
        let output = AcceptedOutput {
            attempt: id,
            worker: attempt.worker,
            summary,
            locality: attempt.locality,
        };
        self.sets[id.task.set].note_timing(timing);
        self.accept(output);
    }

    /// Makes a file its task's output.
    pub fn accept(&mut self, mut output: AcceptedOutput) {
        let AcceptedOutput { attempt, worker, .. } = output;
        let id = attempt.task;
        let checksum = output.summary.checksum;
        let documents = output.summary.counts.output;
        let is_final = self.definition(id).is_final;
        if output.summary.data_moved && output.locality == Locality::Local {
            output.locality = Locality::DataMoved;
        }
        if output.summary.was_rerouted && output.locality == Locality::Local {
            output.locality = Locality::Rerouted;
        }

        let task = self.task_mut(id);
        let location = task.location();
        let is_first = !std::mem::replace(&mut task.was_accepted, true);
        if let Some(statistics) = output.summary.statistics.take() {
            let measured =
                Measurement { task: id, worker, location, is_final, is_first, statistics };
            self.transitions.push_back(Transition::Measured(measured));
        }

        match self.replace_state(id, TaskState::Done(output)) {
            TaskState::Running(attempt) => self.end_attempt(attempt, true),
            TaskState::Done(_) => unreachable!("attempt {attempt} replaced a readable output"),
            TaskState::Waiting | TaskState::Lost(_) => {}
        }
        if is_final {
            let file = HeldResult { attempt, worker, checksum, documents };
            self.transitions.push_back(Transition::ResultReady(file));
            return;
        }
        let earlier = self.task_mut(id).exposed_checksum.replace(checksum);
        if earlier.is_some_and(|earlier| earlier != checksum) {
            self.invalidate(Some(id), |_, _| false);
        }
    }

    /// Forgets an attempt that has failed. Returns it if its task has no other, and so waits again.
    pub fn fail(&mut self, id: AttemptId) -> Option<Box<Attempt>> {
        if self.task(id.task).has_as_backup(id) {
            self.drop_backup(id.task);
            return None;
        }
        let TaskState::Running(attempt) = self.replace_state(id.task, TaskState::Waiting) else {
            unreachable!("attempt {id} failed without running");
        };
        self.end_attempt(attempt.clone(), false);
        Some(attempt)
    }

    pub fn count_retry(&mut self) {
        self.retries += 1;
    }

    pub fn back_off(&mut self, id: TaskId, until: Duration) {
        self.sets[id.set].back_off(id.index, until);
    }

    /// Stops a task to free its slot. That counts as no retry.
    pub fn preempt(&mut self, id: AttemptId) {
        if self.task_mut(id.task).demote(id) {
            self.drop_backup(id.task);
        } else {
            self.reset(id.task);
        }
    }

    /// Stops every attempt. Finished work is kept, and nothing counts as a retry.
    pub fn stop_attempts(&mut self) {
        for set in self.sets.keys().collect::<Vec<_>>() {
            for index in self.sets[set].running().clone() {
                self.reset(TaskId { set, index });
            }
        }
    }

    fn task_mut(&mut self, id: TaskId) -> &mut ScheduledTask {
        self.sets[id.set].task_mut(id.index)
    }

    fn set_state(&mut self, id: TaskId, state: TaskState) -> TaskState {
        self.sets[id.set].set_state(id.index, state)
    }

    /// The same for a task that may have a backup, which is stopped.
    fn replace_state(&mut self, id: TaskId, state: TaskState) -> TaskState {
        self.drop_backup(id);
        self.set_state(id, state)
    }

    fn drop_backup(&mut self, id: TaskId) {
        if let Some(backup) = self.task_mut(id).backup.take() {
            self.discard(backup.worker, backup.id);
            self.end_attempt(backup, false);
        }
    }

    fn end_attempt(&mut self, attempt: Box<Attempt>, is_done: bool) {
        if let Some(location) = attempt.scanned {
            let locations = self.scanning.entry(attempt.worker).or_default();
            assert!(locations.remove(&location), "attempt {} was not listed as a scan", attempt.id);
            if locations.is_empty() {
                self.scanning.remove(&attempt.worker);
            }
        }
        self.transitions.push_back(Transition::Ended { attempt, is_done });
    }

    fn discard(&mut self, worker: WorkerId, attempt: AttemptId) {
        self.transitions.push_back(Transition::Discarded { worker, attempt });
    }
}

/// Undoing work.
impl TaskGraph {
    /// Throws away whatever a task has done or is doing.
    pub fn rerun(&mut self, id: TaskId) {
        if !matches!(self.task(id).state, TaskState::Waiting) {
            self.reset(id);
            self.retries += 1;
        }
    }

    /// A task has lost its attempt or its file. A file is made again only once it is needed.
    pub fn lose(&mut self, id: TaskId) {
        match self.task(id).output() {
            Some(output) if !self.definition(id).is_final => {
                self.set_state(id, TaskState::Lost(output.clone()));
            }
            _ => self.rerun(id),
        }
    }

    /// Lets each task that has two attempts go on with the one that `worker` does not run.
    pub fn drop_twins_on(&mut self, worker: WorkerId) {
        let on_worker = self.attempts().filter(|attempt| attempt.worker == worker);
        for id in on_worker.map(|attempt| attempt.id).collect::<Vec<_>>() {
            if self.task_mut(id.task).demote(id) {
                self.drop_backup(id.task);
            }
        }
    }

    /// Has lost outputs made again if a waiting task needs them, and ends back-offs that are over.
    pub fn refresh(&mut self, now: Duration) {
        // Later sets go first, since a task that waits again may itself need a lost output.
        for set in (0..self.sets.len()).rev().map(TaskSetId) {
            self.sets[set].end_back_offs(now);
            for id in self.lost_inputs_of(set) {
                self.rerun(id);
            }
        }
    }

    /// Starts a stage again, with no combining.
    pub fn uncombine(&mut self, stage: StageId) {
        self.uncombined.insert(stage);
        self.invalidate(None, |set, _| {
            set.definition.stage == stage && set.definition.kind != TaskSetKind::Inspect
        });
    }

    /// Has every task that scans `location` read its splits instead. A scan need not hold the
    /// documents of any set of splits, so not even a finished one can be kept.
    pub fn abandon_scans(&mut self, location: LocationId) {
        self.invalidate(None, |_, task| task.scanned() == Some(location));
        for id in self.task_ids().collect::<Vec<_>>() {
            if let TaskOrigin::Plan(layout) = &mut self.task_mut(id).origin
                && layout.location == location
            {
                layout.scan = None;
            }
        }
    }

    /// Makes the results of some final stages again.
    pub fn recompute_results(&mut self, stages: &[StageId]) {
        self.invalidate(None, |set, _| {
            set.definition.is_final && stages.contains(&set.definition.stage)
        });
    }

    /// Reruns each task that `is_invalid`, and all that were built on those or on `changed`.
    fn invalidate(
        &mut self,
        changed: Option<TaskId>,
        is_invalid: impl Fn(&TaskSet, &ScheduledTask) -> bool,
    ) {
        let mut tasks = BTreeSet::from_iter(changed);
        let mut sets = BTreeSet::from_iter(changed.map(|id| id.set));
        for set in self.sets.keys().collect::<Vec<_>>() {
            let is_final = self.sets[set].definition.is_final;
            let has_invalid_input = self.sets[set].needs().any(|needed| sets.contains(&needed));
            for id in self.task_ids_of(set) {
                let task = self.task(id);
                if has_invalid_input
                    || task.upstream().is_some_and(|upstream| tasks.contains(&upstream))
                    || is_invalid(&self.sets[set], task)
                {
                    self.rerun(id);
                    let task = self.task_mut(id);
                    task.exposed_checksum = None;
                    if is_final {
                        task.was_accepted = false;
                    }
                    tasks.insert(id);
                    sets.insert(set);
                }
            }
        }
        self.transitions.push_back(Transition::ResultsInvalidated);
    }

    /// The lost outputs that the waiting tasks of a set need.
    fn lost_inputs_of(&self, id: TaskSetId) -> Vec<TaskId> {
        let waiting = &self.sets[id];
        let mut lost = Vec::new();
        if !waiting.has_waiting_task() || self.sets.iter().all(|set| set.lost().is_empty()) {
            return lost;
        }
        for set in waiting.needs() {
            lost.extend(self.sets[set].lost().iter().map(|&index| TaskId { set, index }));
        }
        for &index in waiting.queue(None).iter().flat_map(|queue| &queue.ready) {
            if let Some(upstream) = waiting.tasks()[index].upstream()
                && self.sets[upstream.set].lost().contains(&upstream.index)
            {
                lost.push(upstream);
            }
        }
        lost
    }

    fn reset(&mut self, id: TaskId) {
        match self.replace_state(id, TaskState::Waiting) {
            TaskState::Waiting => {}
            TaskState::Running(attempt) => {
                self.discard(attempt.worker, attempt.id);
                self.end_attempt(attempt, false);
            }
            TaskState::Done(output) | TaskState::Lost(output) => {
                if self.definition(id).is_final {
                    self.transitions.push_back(Transition::ResultWithdrawn(id));
                }
                self.discard(output.worker, output.attempt);
            }
        }
    }
}
