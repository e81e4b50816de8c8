//! Everything around the core: workers, the network, operators and each job's stores.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use shardmill_common::{
    Failure, Result,
    ids::{AttemptId, JobId, WorkerId},
    job::Job,
    plan::Plan,
    protocol::{
        Assignment, KeptMap, MapInput, Outcome, PeerOutputs, Registration, ToCoordinator, ToWorker,
        Work, WriteWork,
    },
};
use shardmill_proto::Receipt;

use super::job::{Hold, SimulatedJob, TaskVersion, Versions};
use crate::core::{
    Core, Effect, EndedJob, Event, ThrottleCommand,
    tests::fixture::{documents_read, kept, registration, success},
};

const HOSTS: [&str; 3] = ["a", "b", "c"];

/// A worker's process, which outlasts its connections.
#[derive(Default)]
struct Process {
    host: &'static str,
    slots: u32,
    connection: Option<WorkerId>,
    is_draining: bool,
    /// These go on after they are told to stop.
    running: Vec<Assignment>,
    files: BTreeMap<AttemptId, Versions>,
    maps: BTreeMap<AttemptId, KeptMap>,
    holds: BTreeMap<AttemptId, Option<Hold>>,
}

pub struct World {
    pub random: fastrand::Rng,
    pub core: Core,
    pub now: Duration,
    pub jobs: BTreeMap<JobId, SimulatedJob>,
    /// Whether a rerun of a task gives the same output.
    is_repeatable: bool,
    /// Has each report pass for one of its task's latest attempt, as if attempts had no numbers.
    /// It also lets any attempt advance a split.
    breaks_fencing: bool,
    epoch: u32,
    processes: Vec<Process>,
    connections: u64,
    /// Each with whether it is a write.
    started: Vec<(AttemptId, bool)>,
    /// On their way to the core, in no order.
    events: Vec<Event>,
}

impl World {
    pub fn new(seed: u64, breaks_fencing: bool) -> Self {
        let mut world = Self {
            random: fastrand::Rng::with_seed(seed),
            core: Core::default(),
            now: Duration::ZERO,
            jobs: BTreeMap::new(),
            is_repeatable: seed.is_multiple_of(2),
            breaks_fencing,
            epoch: 0,
            processes: Vec::new(),
            connections: 0,
            started: Vec::new(),
            events: Vec::new(),
        };
        world.processes = HOSTS.map(|_| world.new_process()).into();
        world
    }

    pub fn submit(&mut self, id: JobId, job: Arc<Job>, plan: Plan) {
        self.jobs.insert(id, SimulatedJob::new(job.clone(), plan));
        self.happen(Event::Submitted(id, job));
    }

    pub fn receipt(&self, id: JobId) -> Receipt {
        self.core.receipt(self.now, id).unwrap()
    }

    /// Makes one thing happen.
    pub fn act(&mut self, with_faults: bool) {
        let process = self.random.usize(..self.processes.len());
        let Some(id) = self.random.choice(self.core.running()) else { return };
        match self.random.usize(..if with_faults { 129 } else { 120 }) {
            0..34 => self.deliver_an_event(),
            34..42 => self.report_a_step(id),
            42..80 => self.finish_an_attempt(process, with_faults),
            80..92 => {
                let fails = with_faults && self.random.usize(..40) == 0;
                self.job(id).take_a_step(fails);
            }
            92..100 => self.persist_a_decision(id),
            100..110 => self.connect(process),
            110..118 => self.pass_time(),
            118 => self.throttle(id, ThrottleCommand::Resume),
            119 => self.end_a_long_drain(process),
            120 | 121 => self.cut_off(process),
            122 => self.restart(process),
            123 => self.corrupt_a_file(process),
            124 => self.drain(process),
            125 => self.throttle(id, ThrottleCommand::Pause),
            126 => self.job(id).displace(),
            127 if self.random.usize(..12) == 0 => {
                self.job(id).was_cancelled = true;
                self.happen(Event::Cancel(id));
            }
            127 => {}
            _ => self.crash(),
        }
    }

    fn job(&mut self, id: JobId) -> &mut SimulatedJob {
        self.jobs.get_mut(&id).unwrap()
    }

    fn happen(&mut self, mut event: Event) {
        if let Event::Heard(_, ToCoordinator::Finished(attempt, _)) = &mut event
            && self.breaks_fencing
        {
            *attempt = self.latest_like(*attempt);
        }
        for effect in self.core.handle(self.now, event) {
            match effect {
                Effect::Persist(id, decision) => self.job(id).decisions.push_back(decision),
                Effect::Step(id, step) => self.job(id).steps.push_back(step),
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
        let is_like = |other: &&(AttemptId, bool)| {
            (other.0.job, other.0.task) == (attempt.job, attempt.task) && other.1 == is_write
        };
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

/// The coordinator's driver and its state store.
impl World {
    fn crash(&mut self) {
        self.events.clear();
        for process in &mut self.processes {
            process.connection = None;
        }
        let mut ended = Vec::new();
        let mut resumed = Vec::new();
        for (&id, job) in &mut self.jobs {
            job.lose_coordinator();
            match job.stored_receipt.clone() {
                Some(receipt) => {
                    ended.push(EndedJob { id, fingerprint: String::new(), receipt: *receipt });
                }
                None => resumed.push(Event::Resumed(id, job.saved.clone())),
            }
        }
        self.epoch += 1;
        self.core = Core::new(self.epoch, ended);
        for event in resumed {
            self.happen(event);
        }
    }

    fn persist_a_decision(&mut self, id: JobId) {
        if let Some(decision) = self.job(id).persist_a_decision() {
            self.events.push(Event::Persisted(id, decision));
        }
    }

    fn report_a_step(&mut self, id: JobId) {
        if let Some(outcome) = self.job(id).step_outcomes.pop_front() {
            self.happen(Event::StepEnded(id, outcome));
        }
    }

    fn throttle(&mut self, id: JobId, command: ThrottleCommand) {
        if self.core.objection(id, command).is_none() {
            self.happen(Event::Throttle(id, command));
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
        let registration = Registration {
            is_draining: process.is_draining,
            ..registration(process.host, process.slots)
        };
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

    fn restart(&mut self, process: usize) {
        self.cut_off(process);
        self.processes[process] = self.new_process();
    }

    fn drain(&mut self, process: usize) {
        let process = &mut self.processes[process];
        process.is_draining = true;
        if let Some(worker) = process.connection {
            self.events.push(Event::Heard(worker, ToCoordinator::Draining));
        }
    }

    /// As its service manager would, when the grace period is over.
    fn end_a_long_drain(&mut self, process: usize) {
        if self.processes[process].is_draining {
            self.restart(process);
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
        let successor = matches!(message, ToWorker::Dismiss).then(|| self.new_process());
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
            ToWorker::Dismiss => *process = successor.unwrap(),
        }
    }

    fn finish_an_attempt(&mut self, process: usize, with_faults: bool) {
        let running = &mut self.processes[process].running;
        let Some(index) = self.random.choice(0..running.len()) else { return };
        let assignment = running.swap_remove(index);
        let attempt = assignment.attempt;
        let mut outcome = match &assignment.work {
            Work::Write(write) => self.write(write),
            Work::Apply(apply) => {
                let process = &mut self.processes[process];
                let hold = process.holds.entry(attempt).or_default();
                let job = self.jobs.get_mut(&attempt.job).unwrap();
                let is_done = job.apply_some(attempt, apply, hold, !self.breaks_fencing);
                let gives_up = with_faults && self.random.usize(..30) == 0;
                match is_done {
                    true => success(&assignment.work, 0),
                    false if gives_up => Err(Failure::unavailable("fault")),
                    false => return process.running.push(assignment),
                }
            }
            _ => self.compute(process, &assignment),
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

    fn compute(&mut self, process: usize, assignment: &Assignment) -> Result<Outcome> {
        let Assignment { attempt, ref work, ref destination, .. } = *assignment;
        let mut versions = Versions::new();
        for file in
            &Vec::from_iter(peer_inputs(work).into_iter().flat_map(|peer| peer.attempts.iter()))
        {
            versions.extend(self.read(file)?);
        }
        let number = if self.is_repeatable { 0 } else { attempt.epoch * 1000 + attempt.number };
        let documents = documents_read(work);
        let reads_target = matches!(work, Work::Reduce(_)) && destination.is_read_by_reduce();
        let target = reads_target.then(|| self.job(attempt.job).target);
        versions.insert(TaskVersion { task: attempt.task, number, documents, target });

        let mut checksum = i64::from(target.unwrap_or(0));
        for version in &versions {
            let own = version.number as usize + version.documents.iter().sum::<usize>();
            checksum = checksum.wrapping_mul(1_000_003).wrapping_add(own as i64);
        }
        self.processes[process].files.insert(attempt, versions);
        success(work, checksum)
    }

    fn write(&mut self, write: &WriteWork) -> Result<Outcome> {
        let versions = self.read(&write.results)?;
        self.job(write.results.job).stage(&write.staging, write.results.task, versions)?;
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
        Work::Inspect | Work::Write(_) | Work::Apply(_) | Work::Refresh(_) => Vec::new(),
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
