//! Everything around the core: workers, the network, the state store and the job's outputs.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use shardmill_common::{
    Failure, FailureKind, Result,
    ids::{AttemptId, TaskId, WorkerId},
    job::Job,
    plan::Plan,
    protocol::{
        Assignment, KeptMap, MapInput, Outcome, PeerOutputs, ToCoordinator, ToWorker, Work,
        WriteWork,
    },
};
use shardmill_proto::Receipt;

use crate::core::{
    Core, Decision, Effect, Event, SavedJob, Step, StepOutcome,
    tests::fixture::{JOB, accepted, documents_read, kept, record, registration, staging, success},
};

const HOSTS: [&str; 3] = ["a", "b", "c"];

/// What one run of a task adds to the outputs that it has read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskVersion {
    pub task: TaskId,
    number: u32,
    pub documents: Vec<usize>,
}

type Versions = BTreeSet<TaskVersion>;

pub struct PublishedVersions {
    /// For each task of a final stage, all that any attempt at it has written.
    pub results: BTreeMap<TaskId, Versions>,
    receipt: Box<Receipt>,
}

/// A worker's process, which outlasts its connections.
#[derive(Default)]
struct Process {
    host: &'static str,
    slots: u32,
    connection: Option<WorkerId>,
    /// These go on after they are told to stop.
    running: Vec<Assignment>,
    files: BTreeMap<AttemptId, Versions>,
    maps: BTreeMap<AttemptId, KeptMap>,
}

pub struct World {
    pub random: fastrand::Rng,
    pub core: Core,
    pub now: Duration,
    pub published: Vec<PublishedVersions>,
    plan: Arc<Plan>,
    /// Whether a rerun of a task gives the same output.
    is_repeatable: bool,
    /// Has each report pass for one of its task's latest attempt, as if attempts had no numbers.
    breaks_fencing: bool,
    epoch: u32,
    processes: Vec<Process>,
    connections: u64,
    /// Each with whether it is a write.
    started: Vec<(AttemptId, bool)>,
    /// On their way to the core, in no order.
    events: Vec<Event>,
    /// The same, but in order.
    step_outcomes: VecDeque<StepOutcome>,
    steps: VecDeque<Step>,
    decisions: VecDeque<Decision>,
    saved: SavedJob,
    has_stored_ending: bool,
    staging_generation: u8,
    staged: BTreeMap<TaskId, Versions>,
}

impl World {
    pub fn new(seed: u64, job: Arc<Job>, plan: Plan, breaks_fencing: bool) -> Self {
        let mut world = Self {
            random: fastrand::Rng::with_seed(seed),
            core: Core::default(),
            now: Duration::ZERO,
            published: Vec::new(),
            plan: Arc::new(plan),
            is_repeatable: seed.is_multiple_of(2),
            breaks_fencing,
            epoch: 0,
            processes: Vec::new(),
            connections: 0,
            started: Vec::new(),
            events: Vec::new(),
            step_outcomes: VecDeque::new(),
            steps: VecDeque::new(),
            decisions: VecDeque::new(),
            saved: accepted(job.clone()),
            has_stored_ending: false,
            staging_generation: 0,
            staged: BTreeMap::new(),
        };
        world.processes = HOSTS.map(|_| world.new_process()).into();
        world.happen(Event::Submitted(JOB, job));
        world
    }

    pub fn receipt(&self) -> Receipt {
        self.core.receipt(self.now, JOB).unwrap()
    }

    /// Makes one thing happen.
    pub fn act(&mut self, with_faults: bool) {
        let process = self.random.usize(..self.processes.len());
        match self.random.usize(..if with_faults { 125 } else { 120 }) {
            0..34 => self.deliver_an_event(),
            34..42 => self.report_a_step(),
            42..80 => self.finish_an_attempt(process, with_faults),
            80..92 => self.take_a_step(),
            92..100 => self.persist_a_decision(),
            100..110 => self.connect(process),
            110..120 => self.pass_time(),
            120 | 121 => self.cut_off(process),
            122 => {
                self.cut_off(process);
                self.processes[process] = self.new_process();
            }
            123 => self.corrupt_a_file(process),
            _ => self.crash(),
        }
    }

    fn happen(&mut self, mut event: Event) {
        if let Event::Heard(_, ToCoordinator::Finished(attempt, _)) = &mut event
            && self.breaks_fencing
        {
            *attempt = self.latest_like(*attempt);
        }
        for effect in self.core.handle(self.now, event) {
            match effect {
                Effect::Persist(_, decision) => self.decisions.push_back(decision),
                Effect::Step(_, step) => self.steps.push_back(step),
                Effect::Send(worker, message) => self.send(worker, message),
                Effect::Disconnect(worker) => {
                    if let Some(process) = self.connected_as(worker) {
                        process.connection = None;
                    }
                }
                Effect::Ended(_) => {}
            }
        }
        self.core.assert_consistent();
    }

    fn latest_like(&self, attempt: AttemptId) -> AttemptId {
        let is_write = self.started.contains(&(attempt, true));
        let is_like =
            |other: &&(AttemptId, bool)| other.0.task == attempt.task && other.1 == is_write;
        self.started.iter().rfind(is_like).unwrap().0
    }

    fn deliver_an_event(&mut self) {
        if let Some(index) = self.random.choice(0..self.events.len()) {
            let event = self.events.swap_remove(index);
            self.happen(event);
        }
    }

    fn pass_time(&mut self) {
        self.now += Duration::from_millis(self.random.u64(..2500));
        let connected: Vec<_> = self.processes.iter().filter_map(|it| it.connection).collect();
        for worker in connected {
            self.happen(Event::Heard(worker, ToCoordinator::Heartbeat(Vec::new())));
        }
        self.happen(Event::Tick);
    }
}

/// The coordinator's driver, its state store and the job's outputs.
impl World {
    fn crash(&mut self) {
        if self.has_stored_ending {
            return;
        }
        self.events.clear();
        self.step_outcomes.clear();
        self.steps.clear();
        self.decisions.clear();
        for process in &mut self.processes {
            process.connection = None;
        }
        self.epoch += 1;
        self.core = Core::new(self.epoch, Vec::new());
        self.happen(Event::Resumed(JOB, self.saved.clone()));
    }

    fn persist_a_decision(&mut self) {
        let Some(decision) = self.decisions.pop_front() else { return };
        record(&mut self.saved, &decision);
        self.has_stored_ending |= matches!(decision, Decision::End(_));
        self.events.push(Event::Persisted(JOB, decision));
    }

    fn take_a_step(&mut self) {
        let Some(step) = self.steps.pop_front() else { return };
        let outcome = match step {
            Step::Recall(_) => match self.published.first() {
                Some(earlier) => StepOutcome::PublishedEarlier(earlier.receipt.clone()),
                None => StepOutcome::NotPublished,
            },
            Step::Plan(_, saved) => StepOutcome::Planned(saved.unwrap_or(self.plan.clone())),
            Step::Prepare => {
                self.staging_generation += 1;
                self.staged.clear();
                let outputs = self.saved.job.final_stages().count();
                StepOutcome::Prepared(vec![staging(self.staging_generation); outputs])
            }
            Step::Lease => StepOutcome::Leased,
            Step::Verify { .. } => StepOutcome::Verified,
            Step::Publish { receipt, .. } => {
                self.published.push(PublishedVersions { results: self.staged.clone(), receipt });
                StepOutcome::Published { warnings: Vec::new() }
            }
            Step::Close => StepOutcome::Closed { warnings: Vec::new() },
        };
        self.step_outcomes.push_back(outcome);
    }

    fn report_a_step(&mut self) {
        if let Some(outcome) = self.step_outcomes.pop_front() {
            self.happen(Event::StepEnded(JOB, outcome));
        }
    }
}

/// Workers.
impl World {
    fn new_process(&mut self) -> Process {
        let host = HOSTS[self.random.usize(..HOSTS.len())];
        Process { host, slots: self.random.u32(1..3), ..Process::default() }
    }

    fn connected_as(&mut self, worker: WorkerId) -> Option<&mut Process> {
        self.processes.iter_mut().find(|process| process.connection == Some(worker))
    }

    fn connect(&mut self, process: usize) {
        let process = &mut self.processes[process];
        if process.connection.is_some() {
            return;
        }
        self.connections += 1;
        let worker = *process.connection.insert(WorkerId(self.connections));
        let registration = registration(process.host, process.slots);
        let maps = process.maps.values().cloned().collect();
        self.happen(Event::Joined(worker, registration, maps));
    }

    /// Some of what the worker said is lost. The core may hear of it, or notice only the silence.
    fn cut_off(&mut self, process: usize) {
        let Some(worker) = self.processes[process].connection.take() else { return };
        self.events.retain(|event| {
            !matches!(event, Event::Heard(from, _) if *from == worker) || self.random.bool()
        });
        if self.random.bool() {
            self.events.push(Event::Left(worker));
        }
    }

    fn corrupt_a_file(&mut self, process: usize) {
        let files = &mut self.processes[process].files;
        if let Some(corrupt) = self.random.choice(files.keys().copied()) {
            files.remove(&corrupt);
        }
    }

    /// A message on a connection that has been cut is lost.
    fn send(&mut self, worker: WorkerId, message: ToWorker) {
        if let ToWorker::Start(assignment) = &message {
            self.started.push((assignment.attempt, matches!(assignment.work, Work::Write(_))));
        }
        let Some(process) = self.connected_as(worker) else { return };
        match message {
            ToWorker::Start(assignment) => {
                if let Some(map) = kept(&assignment, None) {
                    process.maps.insert(map.attempt, map);
                }
                process.running.push(*assignment);
            }
            ToWorker::Abort(attempt) => {
                process.files.remove(&attempt);
                process.maps.remove(&attempt);
            }
            ToWorker::Release(job) => {
                self.events.push(Event::Heard(worker, ToCoordinator::Released(job)));
            }
            ToWorker::Dismiss => {}
        }
    }

    fn finish_an_attempt(&mut self, process: usize, with_faults: bool) {
        let running = &mut self.processes[process].running;
        let Some(index) = self.random.choice(0..running.len()) else { return };
        let assignment = running.swap_remove(index);
        let attempt = assignment.attempt;
        let mut outcome = match &assignment.work {
            Work::Write(write) => self.write(write),
            work => self.compute(process, attempt, work),
        };
        // An attempt that reports a failure may still have written everything.
        if with_faults && self.random.usize(..12) == 0 {
            outcome = Err(Failure::unavailable("fault"));
        }
        let is_scan = matches!(&assignment.work, Work::Map(map) if map.terms.is_scan);
        if with_faults && is_scan && self.random.usize(..5) == 0 {
            outcome = Err(Failure::inexact("data moved", None));
        }

        let process = &mut self.processes[process];
        match (&outcome, process.maps.get_mut(&attempt)) {
            (Ok(Outcome::Computed(summary)), Some(map)) => map.summary = Some(summary.clone()),
            _ => drop(process.maps.remove(&attempt)),
        }
        let Some(worker) = process.connection else { return };
        for _ in 0..self.random.usize(1..3) {
            let report = ToCoordinator::Finished(attempt, outcome.clone());
            self.events.push(Event::Heard(worker, report));
        }
    }

    fn compute(&mut self, process: usize, attempt: AttemptId, work: &Work) -> Result<Outcome> {
        let mut versions = Versions::new();
        for file in peer_inputs(work).into_iter().flat_map(|peer| &peer.attempts) {
            versions.extend(self.read(file)?);
        }
        let number = if self.is_repeatable { 0 } else { attempt.epoch * 1000 + attempt.number };
        let documents = documents_read(work);
        versions.insert(TaskVersion { task: attempt.task, number, documents });

        let mut checksum = 0_i64;
        for version in &versions {
            let own = version.number as usize + version.documents.iter().sum::<usize>();
            checksum = checksum.wrapping_mul(1_000_003).wrapping_add(own as i64);
        }
        self.processes[process].files.insert(attempt, versions);
        success(work, checksum)
    }

    fn write(&mut self, write: &WriteWork) -> Result<Outcome> {
        let versions = self.read(&write.results)?;
        if write.staging != staging(self.staging_generation).staging {
            return Err(Failure::new(FailureKind::Displaced, "staging is gone"));
        }
        self.staged.entry(write.results.task).or_default().extend(versions);
        Ok(Outcome::Written)
    }

    fn read(&self, file: &AttemptId) -> Result<Versions> {
        let found = self.processes.iter().find_map(|process| process.files.get(file));
        found.cloned().ok_or_else(|| Failure::lost_output(file, "gone"))
    }
}

/// The outputs of other tasks that `work` reads.
fn peer_inputs(work: &Work) -> Vec<&PeerOutputs> {
    match work {
        Work::Inspect | Work::Write(_) => Vec::new(),
        Work::Reduce(reduce) => reduce.inputs.iter().collect(),
        Work::Map(map) => {
            let mut inputs: Vec<_> = map.broadcast.iter().collect();
            inputs.extend(map.lookups.iter().flat_map(|lookup| &lookup.outputs));
            if let MapInput::Results(results) = &map.input {
                inputs.push(results);
            }
            inputs
        }
    }
}
