//! One job's way from submission to its receipt.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use shardmill_common::{
    Failure, FailureKind,
    ids::{AttemptId, JobId, TaskId, WorkerId},
    job::{Code, Combine, Job, Method, Mode, Node},
    plan::Plan,
    protocol::{Counts, Depot, Pace, ToWorker},
};
use shardmill_proto::Receipt;

use super::{
    Decision, Effect, Layout, Saved, Step, StepOutcome, Turn,
    brakes::{Brakes, Pacer},
    chronicle::Chronicle,
    stage::{Stage, StageKind, State, Task},
    suspects::Suspects,
};

/// How long a job that has ended waits to hear that workers have deleted its files.
const RELEASE_WAIT: Duration = Duration::from_secs(2);
/// Workers look for a new leader every second. Tasks wait this long after the first one, for the others' outputs.
const RETURN_WAIT: Duration = Duration::from_secs(3);
/// How long a job waits, among workers that cannot run its programs or its Python, for one that can.
const CONSENT_WAIT: Duration = Duration::from_secs(5);

pub struct Run {
    pub id: JobId,
    pub job: Arc<Job>,
    pub submitted: Duration,
    pub phase: Phase,
    pub plan: Option<Arc<Plan>>,
    pub nodes: Vec<Node>,
    /// For each node. It is unknown for a script until a worker has loaded it.
    pub has_reduce: Vec<Option<bool>>,
    /// The nodes whose reducers have failed their test.
    pub uncombined: BTreeSet<usize>,
    pub stages: Vec<Stage>,
    pub is_laid_out: bool,
    /// An earlier run has published some of the outputs.
    is_completing: bool,
    /// One for each last node.
    pub staging: Awaited<Vec<Depot>>,
    pub lease: Awaited<()>,
    /// The last stage's tasks that may have an output to stage.
    sealed: Vec<TaskId>,
    /// The live workers that can run this job, each with the mongos on its host.
    pub capable: BTreeMap<WorkerId, Option<String>>,
    /// The live workers that may have its files.
    pub holders: BTreeSet<WorkerId>,
    pub suspects: Suspects,
    pub brakes: Brakes,
    /// For reading, and for writing.
    pub pacers: [Pacer; 2],
    /// The secondary that writes are slowed for.
    pub lagging: Option<String>,
    pub chronicle: Chronicle,
    /// No task starts before this time, or while a decision is on its way to the store.
    pub not_before: Duration,
    pub unpersisted: u32,
    pub slots_held: u64,
    pub attempts: u32,
    pub retries: u64,
    pub speculative: u64,
    pub displacements: u32,
    pub warnings: Vec<String>,
    /// When each phase of the receipt began.
    pub timeline: Vec<(&'static str, Duration)>,
}

pub enum Phase {
    /// Asking the journal about an earlier run, which may have been publishing.
    Recalling {
        was_publishing: bool,
    },
    Planning,
    Working,
    Verifying,
    Publishing,
    Closing {
        ending: Ending,
        since: Duration,
        is_closed: bool,
    },
}

pub enum Ending {
    Succeeded,
    PublishedEarlier(Box<Receipt>),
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

impl<T> Awaited<T> {
    /// Has it asked for again, unless an answer is on its way.
    pub fn forget(&mut self) {
        if matches!(self, Self::Ready(_)) {
            *self = Self::NotAsked;
        }
    }
}

impl Run {
    pub fn new(id: JobId, job: Arc<Job>, turn: &mut Turn) -> Self {
        let mut run = Self::blank(id, job, turn.now);
        run.begin(run.job.name.is_some(), false, turn);
        run
    }

    pub fn resume(id: JobId, saved: Saved, turn: &mut Turn) -> Self {
        let Saved { job, submitted, layout, uncombined, was_publishing, brakes } = saved;
        let mut run = Self::blank(id, job, submitted.min(turn.now));
        run.warn("the coordinator changed during the job".into());
        run.brakes = brakes.unwrap_or(run.brakes);
        run.uncombined.extend(uncombined);
        if let Some(layout) = layout {
            // Stages keep their numbers, since workers' attempts name them.
            run.add_inspections(0);
            layout.add_stages(&run.nodes, &mut run.stages);
            run.is_laid_out = true;
            (run.plan, run.not_before) = (Some(layout.plan), Duration::MAX);
            run.enter("map", run.submitted);
        }
        run.begin(true, was_publishing, turn);
        run
    }

    fn blank(id: JobId, job: Arc<Job>, submitted: Duration) -> Self {
        let (has_target, nodes) = (job.outputs().next().is_some(), job.nodes());
        let to_client = job.lasts().map(|_| Depot::Coordinator).collect();
        Self {
            id,
            submitted,
            phase: Phase::Planning,
            plan: None,
            has_reduce: nodes.iter().map(|node| node.job.code.has_reduce()).collect(),
            nodes,
            uncombined: BTreeSet::new(),
            is_laid_out: false,
            is_completing: false,
            stages: Vec::new(),
            staging: if has_target { Awaited::NotAsked } else { Awaited::Ready(to_client) },
            lease: if has_target { Awaited::NotAsked } else { Awaited::Ready(()) },
            sealed: Vec::new(),
            capable: BTreeMap::new(),
            holders: BTreeSet::new(),
            suspects: Suspects::default(),
            brakes: Brakes { is_paused: false, rates: job.rates },
            pacers: Default::default(),
            lagging: None,
            chronicle: Chronicle::default(),
            not_before: Duration::ZERO,
            unpersisted: 0,
            slots_held: 0,
            attempts: 0,
            retries: 0,
            speculative: 0,
            displacements: 0,
            warnings: Vec::new(),
            timeline: vec![("plan", submitted)],
            job,
        }
    }

    fn begin(&mut self, may_have_run: bool, was_publishing: bool, turn: &mut Turn) {
        turn.pool.iter().for_each(|(worker, _)| self.worker_joined(worker, turn));
        if may_have_run && self.job.outputs().next().is_some() {
            self.phase = Phase::Recalling { was_publishing };
            self.ask(Step::Recall(self.job.clone()), turn);
        } else {
            self.ask(Step::Plan(self.job.clone(), self.plan.clone()), turn);
        }
    }

    /// Adds a stage, of so many tasks, for each node whose code must be loaded to learn whether it reduces.
    fn add_inspections(&mut self, tasks: usize) {
        for (number, node) in
            self.nodes.iter().enumerate().filter(|(_, node)| node.job.code.has_reduce().is_none())
        {
            let tasks = (0..tasks).map(|_| Task::default()).collect();
            self.stages.push(Stage::new(StageKind::Inspect, number, node.job.clone(), tasks, 1));
        }
    }

    pub fn worker_joined(&mut self, worker: WorkerId, turn: &Turn) {
        self.not_before = self.not_before.min(turn.now + RETURN_WAIT);
        self.consider_worker(worker, turn.pool);
    }

    pub fn persist(&mut self, decision: Decision, turn: &mut Turn) {
        self.unpersisted += 1;
        turn.effects.push(Effect::Persist(self.id, decision));
    }

    pub fn act_on(&mut self, decision: &Decision, turn: &mut Turn) {
        self.unpersisted -= 1;
        match (decision, &self.phase) {
            (Decision::Publish, Phase::Publishing) => {
                let copy = |task: &Task| {
                    if let State::Staged(_, copy) = task.state() { Some(*copy) } else { None }
                };
                let copies = self.outputs().map(|tasks| tasks.filter_map(copy).collect());
                let staged = copies.zip(self.documents_by_output()).collect();
                let receipt = Box::new(self.final_receipt(&Ending::Succeeded, turn.now));
                self.ask(Step::Publish { receipt, staged }, turn);
            }
            // Closing forgets that the job has published, which the next leader must not find out too late.
            (Decision::End(_), _) => self.ask(Step::Close, turn),
            _ => {}
        }
    }

    pub fn step_ended(&mut self, outcome: StepOutcome, turn: &mut Turn) {
        match (outcome, &mut self.phase) {
            (StepOutcome::Closed { warnings }, Phase::Closing { is_closed, .. }) => {
                *is_closed = true;
                self.warnings.extend(warnings);
            }
            // A cancel came too late to stop the step, and the receipt must say what the target holds.
            (StepOutcome::PublishedEarlier(receipt), Phase::Closing { ending, .. }) => {
                *ending = Ending::PublishedEarlier(receipt);
            }
            (_, Phase::Closing { .. }) | (StepOutcome::Closed { .. }, _) => {}
            (outcome @ (StepOutcome::NotPublished | StepOutcome::SomePublished), _) => {
                if matches!(outcome, StepOutcome::SomePublished) {
                    self.is_completing = true;
                    self.warn("an earlier run of this job published some of its outputs, and those are kept".into());
                }
                self.phase = Phase::Planning;
                self.ask(Step::Plan(self.job.clone(), self.plan.clone()), turn);
            }
            (StepOutcome::PublishedEarlier(receipt), _) => {
                self.end(Ending::PublishedEarlier(receipt), turn)
            }
            (StepOutcome::Planned(plan), _) => {
                self.warnings.extend_from_slice(&plan.warnings);
                (self.plan, self.phase) = (Some(plan), Phase::Working);
                if !self.is_laid_out {
                    self.add_inspections(1);
                }
            }
            (StepOutcome::Prepared(staging), _) => self.staging = Awaited::Ready(staging),
            (StepOutcome::Leased, _) => self.lease = Awaited::Ready(()),
            (StepOutcome::Verified, _) => {
                self.phase = Phase::Publishing;
                self.persist(Decision::Publish, turn);
            }
            (StepOutcome::Published { warnings }, _) => {
                self.warnings.extend(warnings);
                self.end(Ending::Succeeded, turn);
            }
            (StepOutcome::PartlyPublished { documents, failure }, _) => {
                self.end(Ending::PartlyPublished { documents, failure }, turn)
            }
            (StepOutcome::Failed(failure), Phase::Working | Phase::Verifying)
                if failure.kind == FailureKind::Displaced =>
            {
                self.lease = Awaited::NotAsked;
                self.displaced(failure, turn);
            }
            (StepOutcome::Failed(failure), _) => self.end(Ending::Failed(failure), turn),
        }
    }

    /// Does whatever the job's state now calls for. Calling it again changes nothing.
    pub fn advance(&mut self, turn: &mut Turn) {
        if !matches!(self.phase, Phase::Working) || self.brakes.is_paused {
            return;
        }
        if self.staging == Awaited::NotAsked {
            self.staging = Awaited::Asked;
            self.ask(Step::Prepare, turn);
        }
        if !self.is_laid_out {
            self.lay_out(turn);
        }
        self.rerun_needed_outputs(turn);
        self.stages.iter_mut().for_each(|stage| stage.wake(turn.now));
        if !self.is_laid_out {
            return;
        }
        let is_mapped = self.stages.iter().filter(|stage| !stage.is_last).all(Stage::has_run);
        let is_staged = self.stages.iter().filter(|stage| stage.is_last).all(Stage::is_finished);
        if self.stages.iter().filter(|stage| stage.reads_splits()).all(Stage::has_run)
            && self.later_stages().next().is_some()
        {
            self.enter("reduce", turn.now);
        }

        // Mode `reduce` reads the target while reducing, so nothing else may write to it from then on.
        if self.lease == Awaited::NotAsked && (is_staged || (is_mapped && self.reads_target())) {
            self.lease = Awaited::Asked;
            self.ask(Step::Lease, turn);
        }
        if !matches!(self.staging, Awaited::Ready(_)) {
            return;
        }
        std::mem::take(&mut self.sealed).into_iter().for_each(|task| self.start_copy(task, turn));
        if is_staged {
            self.enter("publish", turn.now);
            if self.lease == Awaited::Ready(()) {
                self.phase = Phase::Verifying;
                self.ask(Step::Verify { documents: self.documents_by_output() }, turn);
            }
        }
    }

    /// Makes the map and reduce stages, once it is known what they run and how many slots there are.
    fn lay_out(&mut self, turn: &mut Turn) {
        let (Some(plan), Some(has_reduce)) =
            (&self.plan, self.has_reduce.iter().copied().collect::<Option<Vec<_>>>())
        else {
            return self.refuse_if_nobody_consents(turn);
        };
        let reduces =
            self.nodes.iter().zip(has_reduce).map(|(node, has_reduce)| reduces(node, has_reduce));
        let reduces = match reduces.collect::<Result<Vec<_>, _>>() {
            Ok(reduces) => reduces,
            Err(failure) => return self.end(Ending::Failed(failure), turn),
        };
        let workers: Vec<_> = self.capable.keys().copied().collect();
        let slots = workers
            .iter()
            .filter_map(|id| turn.pool.get(*id))
            .map(|worker| u64::from(worker.slots))
            .sum();
        if slots == 0 {
            return self.refuse_if_nobody_consents(turn);
        }
        let layout = Layout::choose(plan.clone(), &self.job, &self.nodes, &reduces, slots);
        layout.add_stages(&self.nodes, &mut self.stages);
        self.is_laid_out = true;
        self.persist(Decision::LayOut(layout), turn);
        workers.into_iter().for_each(|worker| self.consider_worker(worker, turn.pool));
        self.enter("map", turn.now);
    }

    fn refuse_if_nobody_consents(&mut self, turn: &mut Turn) {
        let meant = turn
            .pool
            .iter()
            .map(|(_, worker)| &worker.registration)
            .filter(|it| it.is_meant_for(&self.job));
        // It is the least only if every one of them lacks something.
        let lacking = || {
            meant
                .map(|it| self.job.parts().find_map(|part| it.lacks_to_execute(&part.code)))
                .min()
                .flatten()
        };
        if let Some(lacking) = (turn.now >= self.submitted + CONSENT_WAIT).then(lacking).flatten() {
            let failure = Failure::settings(format!(
                "the job's code needs a worker with {lacking}, and there is none"
            ));
            self.end(Ending::Failed(failure), turn);
        }
    }

    pub fn cancel(&mut self, turn: &mut Turn) {
        if !self.is_publishing() {
            self.end(Ending::Cancelled, turn);
        }
    }

    /// Stops all work and cleans up. The first ending stands.
    pub fn end(&mut self, ending: Ending, turn: &mut Turn) {
        let ending = match (ending, &self.phase) {
            (_, Phase::Closing { .. }) => return,
            (Ending::Failed(failure), Phase::Recalling { was_publishing: true }) => {
                let failure = failure
                    .during("the last coordinator may have published some or all of the result");
                Ending::PartlyPublished { documents: 0, failure }
            }
            (Ending::Failed(failure), _) if self.is_completing => {
                Ending::PartlyPublished { documents: 0, failure }
            }
            (ending, _) => ending,
        };
        for stage in 0..self.stages.len() {
            for index in self.stages[stage].running().clone() {
                self.change(TaskId { stage, index }, State::Waiting, turn);
            }
        }
        self.holders.iter().for_each(|worker| turn.send(*worker, ToWorker::Release(self.id)));
        self.persist(Decision::End(Box::new(self.final_receipt(&ending, turn.now))), turn);
        self.phase = Phase::Closing { ending, since: turn.now, is_closed: false };
    }

    pub fn released_by(&mut self, worker: WorkerId) {
        if matches!(self.phase, Phase::Closing { .. }) {
            self.holders.remove(&worker);
        }
    }

    pub fn has_ended(&self, now: Duration) -> bool {
        matches!(self.phase, Phase::Closing { since, is_closed: true, .. } if self.holders.is_empty() || now >= since + RELEASE_WAIT)
    }

    pub fn is_publishing(&self) -> bool {
        matches!(self.phase, Phase::Publishing | Phase::Recalling { was_publishing: true })
    }

    /// Whether what workers do or hold can still matter.
    pub fn needs_workers(&self) -> bool {
        !matches!(self.phase, Phase::Publishing | Phase::Closing { .. })
    }

    pub fn reads_target(&self) -> bool {
        self.job.lasts().any(|last| last.mode() == Some(Mode::Reduce))
    }

    pub fn combine_of(&self, stage: &Stage) -> Combine {
        if stage.may_combine && !self.uncombined.contains(&stage.node) {
            stage.job.combine
        } else {
            Combine::Never
        }
    }

    /// The stages that work on what others have made.
    pub fn later_stages(&self) -> impl Iterator<Item = &Stage> {
        self.stages
            .iter()
            .filter(|stage| matches!(stage.kind, StageKind::Relay { .. } | StageKind::Reduce))
    }

    /// The tasks that make each output, in order.
    fn outputs(&self) -> impl Iterator<Item = impl Iterator<Item = &Task>> {
        let makers =
            |node| self.stages.iter().filter(move |stage| stage.is_last && stage.node == node);
        (0..self.nodes.len())
            .filter(|&node| self.nodes[node].is_last)
            .map(move |node| makers(node).flat_map(|it| &it.tasks))
    }

    fn documents_by_output(&self) -> Vec<u64> {
        self.outputs().map(|tasks| tasks.map(|task| task.counts().output).sum()).collect()
    }

    /// Changes a task's state, and takes or frees slots to match. Returns the old state.
    pub fn change(&mut self, task: TaskId, state: State, turn: &mut Turn) -> State {
        self.drop_backup(task, turn);
        if let State::Running(attempt) = &state {
            self.hold_slot(attempt.worker, 1, turn);
        }
        if self.stages[task.stage].is_last && matches!(state, State::Done(_)) {
            self.sealed.push(task);
        }
        let stage = &mut self.stages[task.stage];
        let old = stage.set(task.index, state);
        let ended = match (&old, stage.tasks[task.index].state()) {
            (State::Running(attempt), new) => {
                Some((attempt, stage.kind.word(), matches!(new, State::Done(_))))
            }
            (State::Copying(_, copy), new) => {
                Some((copy, "stage", matches!(new, State::Staged(..))))
            }
            _ => None,
        };
        if let Some((attempt, work, is_done)) = ended {
            self.chronicle.add_bar(
                attempt,
                work,
                if is_done { "done" } else { "unfinished" },
                self.submitted,
                turn.now,
            );
        }
        if let State::Running(attempt) = &old {
            self.hold_slot(attempt.worker, -1, turn);
        }
        old
    }

    pub fn hold_slot(&mut self, worker: WorkerId, change: i32, turn: &mut Turn) {
        turn.pool.change_busy_slots(worker, change);
        self.slots_held = self.slots_held.saturating_add_signed(change.into());
    }

    pub fn note_pace(&mut self, attempt: AttemptId, pace: Pace) {
        if self.task(attempt.task).is_some() {
            self.task_mut(attempt.task).note_pace(attempt, pace);
        }
    }

    pub fn counts(&self) -> Counts {
        let of_stage = |stage: &Stage| {
            let Counts { input, emitted, output } = stage.tasks.iter().map(Task::counts).sum();
            Counts {
                input: input * u64::from(stage.reads_splits()),
                emitted,
                output: output * u64::from(stage.is_last),
            }
        };
        self.stages.iter().map(of_stage).sum()
    }

    pub fn task(&self, task: TaskId) -> Option<&Task> {
        self.stages.get(task.stage)?.tasks.get(task.index)
    }

    /// For a task that is known to exist.
    pub fn task_mut(&mut self, task: TaskId) -> &mut Task {
        &mut self.stages[task.stage].tasks[task.index]
    }

    pub fn task_ids(&self) -> Vec<TaskId> {
        (0..self.stages.len()).flat_map(|stage| self.tasks_of(stage)).collect()
    }

    pub fn tasks_of(&self, stage: usize) -> impl Iterator<Item = TaskId> + use<> {
        (0..self.stages[stage].tasks.len()).map(move |index| TaskId { stage, index })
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

/// Whether a node's tasks must bring each key's values together.
fn reduces(node: &Node, has_reduce: bool) -> Result<bool, Failure> {
    let reduces = match node.method {
        Method::Plain => has_reduce && node.job.reducers != Some(0),
        Method::Union => has_reduce,
        Method::Join(_) | Method::Sort(_) => true,
    };
    let problem = match (&node.method, &node.job.code) {
        (Method::Join(_), _) if node.job.mode() == Some(Mode::Reduce) => {
            "mongo.output.mode=reduce cannot use a join's reducer, which takes sides; reduce in a later stage".into()
        }
        _ if node.job.mode() == Some(Mode::Reduce) && !(reduces && has_reduce) => {
            "mongo.output.mode=reduce needs a job that reduces; use merge".into()
        }
        (Method::Plain, _) | (_, Code::Copy) => return Ok(reduces),
        _ if has_reduce => return Ok(reduces),
        _ => format!("stage {}: it has sides, which do the mapping, so its own code must reduce", node.name),
    };
    Err(Failure::settings(problem))
}
