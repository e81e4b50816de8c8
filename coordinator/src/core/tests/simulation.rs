//! Runs the core among workers that fail, vanish, are cut off, answer late and repeat themselves, and
//! crashes it, in a seeded order.
//!
//! A task's output is its own version and all those that it read, and half the seeds give every rerun a new version.
//! So a result is right only if it holds exactly one version of every task.

use std::collections::BTreeSet;

use shardmill_common::ids::TaskId;
use shardmill_proto::receipt::State;

use super::*;

const SEEDS: u64 = 1000;
const HOSTS: [&str; 3] = ["a", "b", "c"];
const SPLITS: [(&str, usize); 2] = [("a", 3), ("b", 2)];
const MAPS: usize = 5;
const REDUCERS: usize = 3;
const FAULTY_STEPS: usize = 250;
const CALM_STEPS: usize = 5000;

/// A stage that is shuffled again, one that looks it up, and a sort, each with an output.
const PIPELINE: &str = "
    first.mapper=map first.reducer=reduce
    again.from=first again.mapper=map again.reducer=reduce again.output=mongodb://seed/db.a
    looks.from=first looks.lookup=first looks.mapper=map looks.output=mongodb://seed/db.b
    sorts.from=first sorts.sort={n:1} sorts.output=mongodb://seed/db.c";

type Versions = BTreeSet<(TaskId, u32)>;
/// For each last task, all that any copy of it has staged.
type Results = BTreeMap<TaskId, Versions>;

#[derive(Clone, Copy, Default)]
struct Shape {
    is_pipeline: bool,
    outputs: usize,
    tasks: usize,
    last_tasks: usize,
}

const PLAIN: Shape =
    Shape { is_pipeline: false, outputs: 1, tasks: MAPS + REDUCERS, last_tasks: REDUCERS };
const STAGED: Shape =
    Shape { is_pipeline: true, outputs: 3, tasks: MAPS + 7 * REDUCERS, last_tasks: 3 * REDUCERS };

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

#[derive(Default)]
struct World {
    random: fastrand::Rng,
    shape: Shape,
    is_repeatable: bool,
    /// Has every report pass for one of its task's latest attempt, as it would if attempts had no numbers.
    breaks_fencing: bool,
    core: Core,
    now: Duration,
    processes: Vec<Process>,
    connections: u64,
    started: Vec<AttemptId>,
    /// On their way to the core, in no order.
    events: Vec<Event>,
    steps: VecDeque<Step>,
    decisions: VecDeque<Decision>,
    saved: Option<Saved>,
    stored_receipt: Option<Box<Receipt>>,
    generation: u8,
    staged: Results,
    published: Vec<(Results, Box<Receipt>)>,
}

impl World {
    fn happen(&mut self, mut event: Event) {
        if let Event::Heard(_, ToCoordinator::Finished(attempt, _)) = &mut event
            && self.breaks_fencing
        {
            *attempt = *self.started.iter().rfind(|latest| latest.task == attempt.task).unwrap();
        }
        for effect in self.core.handle(self.now, event) {
            match effect {
                Effect::Persist(_, decision) => self.decisions.push_back(decision),
                Effect::Step(_, step) => self.steps.push_back(step),
                Effect::Send(worker, message) => self.deliver(worker, message),
                Effect::Disconnect(worker) => {
                    self.on(worker).into_iter().for_each(|process| process.connection = None)
                }
                Effect::Ended(_) => {}
            }
        }
    }

    fn on(&mut self, worker: WorkerId) -> Option<&mut Process> {
        self.processes.iter_mut().find(|process| process.connection == Some(worker))
    }

    /// A message on a connection that has been cut is lost.
    fn deliver(&mut self, worker: WorkerId, message: ToWorker) {
        if let ToWorker::Start(assignment) = &message {
            self.started.push(assignment.attempt);
        }
        let Some(process) = self.on(worker) else { return };
        match message {
            ToWorker::Start(assignment) => {
                process.maps.extend(kept(&assignment, None).map(|map| (map.attempt, map)));
                process.running.push(*assignment);
            }
            ToWorker::Abort(attempt) => {
                drop((process.files.remove(&attempt), process.maps.remove(&attempt)))
            }
            ToWorker::Release(job) => {
                self.events.push(Event::Heard(worker, ToCoordinator::Released(job)))
            }
            ToWorker::Dismiss => {}
        }
    }

    fn new_process(&mut self) -> Process {
        Process {
            host: HOSTS[self.random.usize(..HOSTS.len())],
            slots: self.random.u32(1..3),
            ..Process::default()
        }
    }

    fn act(&mut self, with_faults: bool) {
        let process = self.random.usize(..self.processes.len());
        match self.random.usize(..if with_faults { 125 } else { 120 }) {
            0..40 if !self.events.is_empty() => {
                let event = self.events.swap_remove(self.random.usize(..self.events.len()));
                self.happen(event);
            }
            40..80 => self.finish_an_attempt(process, with_faults),
            80..92 => self.take_a_step(),
            92..100 => self.persist_a_decision(),
            100..110 => self.connect(process),
            110..120 => self.pass_time(),
            120 | 121 => self.cut_off(process),
            122 => {
                self.cut_off(process);
                self.processes[process] = self.new_process();
            }
            123 => {
                let files = &mut self.processes[process].files;
                self.random
                    .choice(files.keys().copied())
                    .and_then(|corrupt| files.remove(&corrupt));
            }
            124 => self.crash(),
            _ => {}
        }
    }

    fn connect(&mut self, process: usize) {
        let Process { host, slots, connection: connection @ None, maps, .. } =
            &mut self.processes[process]
        else {
            return;
        };
        self.connections += 1;
        let worker = *connection.insert(WorkerId(self.connections));
        let joined =
            Event::Joined(worker, registration(host, *slots), maps.values().cloned().collect());
        self.happen(joined);
    }

    /// The core may hear of it, or notice only the silence.
    fn cut_off(&mut self, process: usize) {
        let Some(worker) = self.processes[process].connection.take() else { return };
        self.events.retain(|event| {
            !matches!(event, Event::Heard(from, _) if *from == worker) || self.random.bool()
        });
        self.events.extend(self.random.bool().then_some(Event::Left(worker)));
    }

    fn crash(&mut self) {
        if self.stored_receipt.is_none() {
            (self.events, self.steps, self.decisions) = Default::default();
            self.processes.iter_mut().for_each(|process| process.connection = None);
            self.core = Core::new(self.core.epoch + 1, Vec::new());
            self.happen(Event::Resumed(JOB, self.saved.clone().unwrap()));
        }
    }

    fn pass_time(&mut self) {
        self.now += Duration::from_millis(self.random.u64(..2500));
        for worker in
            self.processes.iter().filter_map(|process| process.connection).collect::<Vec<_>>()
        {
            self.happen(Event::Heard(worker, ToCoordinator::Heartbeat(Vec::new())));
        }
        self.happen(Event::Tick);
    }

    fn persist_a_decision(&mut self) {
        let Some(decision) = self.decisions.pop_front() else { return };
        record(self.saved.as_mut().unwrap(), &decision);
        if let Decision::End(receipt) = &decision {
            self.stored_receipt = Some(receipt.clone());
        }
        self.events.push(Event::Persisted(JOB, decision));
    }

    fn finish_an_attempt(&mut self, process: usize, with_faults: bool) {
        let running = &mut self.processes[process].running;
        let Some(assignment) =
            self.random.choice(0..running.len()).map(|index| running.swap_remove(index))
        else {
            return;
        };
        let (attempt, mut outcome) = (assignment.attempt, self.work(process, &assignment));
        // A copy that reports a failure may still have written everything.
        if with_faults && self.random.usize(..12) == 0 {
            outcome = Err(Failure::unavailable("fault"));
        }
        let Process { maps, connection, .. } = &mut self.processes[process];
        match (&outcome, maps.get_mut(&attempt)) {
            (Ok(Outcome::Wrote(summary)), Some(map)) => map.summary = Some(summary.clone()),
            _ => drop(maps.remove(&attempt)),
        }
        for worker in connection.iter().cycle().take(self.random.usize(1..3)) {
            self.events
                .push(Event::Heard(*worker, ToCoordinator::Finished(attempt, outcome.clone())));
        }
    }

    fn work(
        &mut self,
        process: usize,
        Assignment { attempt, work, role, .. }: &Assignment,
    ) -> Result<Outcome> {
        let read = |file: &AttemptId| {
            let found = self.processes.iter().find_map(|process| process.files.get(file));
            found.cloned().ok_or_else(|| Failure::lost_output(file, "gone"))
        };
        let own = match work {
            Work::Inspect | Work::Map { .. } => &[],
            Work::Relay { input, .. } => std::slice::from_ref(input),
            Work::Reduce { inputs, .. } => inputs,
            Work::Stage { sealed, depot: named, .. } => {
                let versions = read(sealed)?;
                if *named != staging(self.generation) {
                    return Err(Failure::new(
                        shardmill_common::FailureKind::Displaced,
                        "staging is gone",
                    ));
                }
                self.staged.entry(attempt.task).or_default().extend(versions);
                return Ok(Outcome::Staged);
            }
        };
        let peers = own
            .iter()
            .chain(&role.broadcast)
            .chain(role.lookups.iter().flat_map(|(_, peers)| peers));
        let inputs = peers.flat_map(|peer| &peer.attempts).map(read).collect::<Result<Vec<_>>>()?;
        let version = if self.is_repeatable { 0 } else { attempt.epoch * 1000 + attempt.number };
        let versions: Versions =
            inputs.into_iter().flatten().chain([(attempt.task, version)]).collect();
        let checksum = versions
            .iter()
            .fold(0_i64, |sum, it| sum.wrapping_mul(1_000_003).wrapping_add(it.1.into()));
        self.processes[process].files.insert(*attempt, versions);
        success(work, checksum)
    }

    fn take_a_step(&mut self) {
        let Some(step) = self.steps.pop_front() else { return };
        let outcome = match step {
            Step::Recall(_) => match self.published.first() {
                Some((_, receipt)) => StepOutcome::PublishedEarlier(receipt.clone()),
                None => StepOutcome::NotPublished,
            },
            Step::Plan(_, saved) => {
                StepOutcome::Planned(saved.unwrap_or_else(|| Arc::new(plan(&SPLITS))))
            }
            Step::Prepare => {
                self.generation += 1;
                self.staged.clear();
                StepOutcome::Prepared(vec![staging(self.generation); self.shape.outputs])
            }
            Step::Lease => StepOutcome::Leased,
            Step::Verify { .. } => StepOutcome::Verified,
            Step::Publish { receipt, .. } => {
                self.published.push((self.staged.clone(), receipt));
                StepOutcome::Published { warnings: Vec::new() }
            }
            Step::Close => StepOutcome::Closed { warnings: Vec::new() },
        };
        self.events.push(Event::StepEnded(JOB, outcome));
    }

    fn judge(&self) -> Result<(), String> {
        let receipt = self.core.receipt(self.now, JOB).unwrap();
        let [(results, _)] = &self.published[..] else {
            return Err(format!("published {} times: {receipt:?}", self.published.len()));
        };
        let versions: Versions = results.values().flatten().copied().collect();
        let tasks: BTreeSet<_> = versions.iter().map(|(task, _)| task).collect();
        if (results.len(), tasks.len(), versions.len())
            != (self.shape.last_tasks, self.shape.tasks, self.shape.tasks)
        {
            return Err(format!("a wrong result: {results:?}"));
        }
        let told = (receipt.state(), receipt.input_documents, receipt.output_documents);
        if told != (State::Succeeded, 10 * MAPS as u64, self.shape.last_tasks as u64) {
            return Err(format!("a wrong receipt: {receipt:?}"));
        }
        let is_idle = self.core.workers(Duration::ZERO).iter().all(|worker| worker.busy_slots == 0);
        if is_idle { Ok(()) } else { Err("a slot was never freed".into()) }
    }
}

fn pipeline(settings: &[(&str, &str)]) -> Arc<Job> {
    let mut all = Settings::default();
    settings.iter().for_each(|(name, value)| all.set(name, *value).unwrap());
    all.set("mongo.input.uri", "mongodb://seed/db.in").unwrap();
    for (name, value) in PIPELINE.split_whitespace().filter_map(|pair| pair.split_once('=')) {
        all.set(&format!("stage.{name}"), value).unwrap();
    }
    Arc::new(Job::parse(&all).unwrap())
}

fn simulate(shape: Shape, seed: u64, breaks_fencing: bool) -> Result<(), String> {
    let (random, is_repeatable) = (fastrand::Rng::with_seed(seed), seed.is_multiple_of(2));
    let mut world = World { random, shape, is_repeatable, breaks_fencing, ..World::default() };
    world.processes = HOSTS.map(|_| world.new_process()).into();
    let limits = [
        ("mapreduce.job.reduces", &*REDUCERS.to_string()),
        ("mapreduce.map.maxattempts", "20"),
        ("mapreduce.reduce.maxattempts", "20"),
    ];
    let job = if shape.is_pipeline { pipeline(&limits) } else { job(&limits) };
    world.saved = Some(accepted(job.clone()));
    world.happen(Event::Submitted(JOB, job));
    // Faults begin at different times, so that they fall in every phase.
    let calm_start = world.random.usize(..FAULTY_STEPS * shape.outputs);
    for step in 0..CALM_STEPS * shape.outputs {
        world.act((calm_start..calm_start + FAULTY_STEPS).contains(&step));
        if world.core.runs.is_empty() {
            break;
        }
    }
    world.judge()
}

/// `SHARDMILL_SEED=n` replays one seed.
#[test]
fn every_job_ends_with_each_split_counted_once() {
    let one = std::env::var("SHARDMILL_SEED").map(|seed| seed.parse().unwrap());
    for seed in one.map_or(0..SEEDS, |seed| seed..seed + 1) {
        assert_eq!(simulate(PLAIN, seed, false), Ok(()), "seed {seed}");
        assert_eq!(simulate(STAGED, seed, false), Ok(()), "seed {seed}, as a pipeline");
    }
}

#[test]
fn without_fencing_the_simulation_finds_a_wrong_result() {
    assert!((0..SEEDS).any(|seed| {
        simulate(PLAIN, seed, true).is_err_and(|fault| fault.starts_with("a wrong result"))
    }));
}
