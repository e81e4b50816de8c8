//! Runs the core against workers that fail, vanish, answer late and repeat themselves, in a seeded order.
//!
//! A map's output is a version number, and half the seeds give every rerun a new one. A reducer's
//! output is the versions that it read. So a result is right only if every reducer read the same ones.

use std::collections::{BTreeSet, HashMap};

use shardmill_proto::receipt::State;

use super::*;

const SEEDS: u64 = 1000;
const JOB: JobId = JobId(1);
const HOSTS: [&str; 3] = ["a", "b", "c"];
const FAULTY_STEPS: usize = 150;
const CALM_STEPS: usize = 5000;

#[derive(Default)]
struct World {
    random: fastrand::Rng,
    is_repeatable: bool,
    core: Core,
    now: Duration,
    alive: BTreeSet<WorkerId>,
    joined: u64,
    /// On their way to the core, in no order.
    events: Vec<Event>,
    steps: VecDeque<Step>,
    /// These go on after their worker is lost or told to stop.
    running: Vec<(WorkerId, Assignment)>,
    files: HashMap<AttemptId, (WorkerId, Vec<i64>)>,
    generation: u8,
    /// Everything that reached the current staging, by reducer.
    staged: BTreeMap<usize, BTreeSet<Vec<i64>>>,
    publications: usize,
}

impl World {
    fn happen(&mut self, event: Event) {
        for effect in self.core.handle(self.now, event) {
            match effect {
                Effect::Persist(decision) => self.events.push(Event::Persisted(decision)),
                Effect::Step(_, step) => self.steps.push_back(step),
                Effect::Send(worker, ToWorker::Start(assignment)) => self.running.push((worker, *assignment)),
                Effect::Send(_, ToWorker::Abort(attempt)) => drop(self.files.remove(&attempt)),
                Effect::Send(worker, ToWorker::Release(job)) => {
                    self.events.push(Event::Heard(worker, ToCoordinator::Released(job)))
                }
                Effect::Disconnect(worker) => drop(self.alive.remove(&worker)),
                Effect::Send(_, ToWorker::Dismiss) | Effect::Ended(_) => {}
            }
        }
    }

    fn join(&mut self) {
        self.joined += 1;
        self.alive.insert(WorkerId(self.joined));
        let registration = registration(HOSTS[self.random.usize(..HOSTS.len())], self.random.u32(1..3));
        self.happen(Event::Joined(WorkerId(self.joined), registration));
    }

    fn act(&mut self, with_faults: bool) {
        match self.random.usize(..if with_faults { 42 } else { 40 }) {
            0..16 if !self.events.is_empty() => {
                let event = self.events.swap_remove(self.random.usize(..self.events.len()));
                self.happen(event);
            }
            16..30 if !self.running.is_empty() => {
                let (worker, assignment) = self.running.swap_remove(self.random.usize(..self.running.len()));
                let fails = with_faults && self.random.usize(..12) == 0;
                // A copy that reports a failure may still have written everything.
                let outcome = self
                    .work(worker, &assignment)
                    .and_then(|done| if fails { Err(Failure::unavailable("fault")) } else { Ok(done) });
                let report = || Event::Heard(worker, ToCoordinator::Finished(assignment.attempt, outcome.clone()));
                self.events.extend(std::iter::repeat_with(report).take(self.random.usize(1..3)));
            }
            30..36 => self.take_a_step(),
            36..40 => {
                self.now += Duration::from_millis(self.random.u64(..1500));
                for worker in self.alive.clone() {
                    self.happen(Event::Heard(worker, ToCoordinator::Heartbeat(Vec::new())));
                }
                self.happen(Event::Tick);
            }
            40 => {
                let victim = self.random.choice(self.alive.clone()).unwrap();
                self.alive.remove(&victim);
                self.events.extend(self.random.bool().then_some(Event::Left(victim)));
                self.join();
            }
            41 => {
                let corrupted =
                    self.files.keys().min_by_key(|file| file.number.wrapping_mul(0x9E37_79B9) ^ self.joined as u32);
                corrupted.copied().and_then(|file| self.files.remove(&file));
            }
            _ => {}
        }
    }

    fn work(&mut self, worker: WorkerId, Assignment { attempt, work, .. }: &Assignment) -> Result<Outcome> {
        let read = |file: &AttemptId| {
            let found = self.files.get(file).filter(|(holder, _)| *holder == worker || self.alive.contains(holder));
            found.map(|(_, versions)| versions.clone()).ok_or_else(|| Failure::lost_output(file, "gone"))
        };
        let versions = match work {
            Work::Inspect => Vec::new(),
            Work::Map { .. } if self.is_repeatable => vec![attempt.task.index as i64],
            Work::Map { .. } => vec![1000 + i64::from(attempt.number)],
            Work::Reduce { inputs, .. } => {
                let mut maps: Vec<_> = inputs.iter().flat_map(|peer| &peer.attempts).collect();
                maps.sort();
                maps.into_iter().map(read).collect::<Result<Vec<_>>>()?.concat()
            }
            Work::Stage { sealed, staging: named, .. } => {
                let versions = read(sealed)?;
                if *named != Some(staging(self.generation)) {
                    return Err(Failure::data("staging is gone"));
                }
                self.staged.entry(attempt.task.index).or_default().insert(versions);
                return Ok(Outcome::Staged);
            }
        };
        let checksum = versions.iter().fold(0_i64, |sum, version| sum.wrapping_mul(1_000_003) + version);
        self.files.insert(*attempt, (worker, versions));
        success(work, checksum)
    }

    fn take_a_step(&mut self) {
        let outcome = match self.steps.pop_front() {
            None => return,
            Some(Step::Plan(_)) => StepOutcome::Planned(Box::new(plan(&[("a", 3), ("b", 2)]))),
            Some(Step::Prepare) => {
                self.generation += 1;
                self.staged.clear();
                StepOutcome::Prepared(staging(self.generation))
            }
            Some(Step::Lease) => StepOutcome::Leased,
            Some(Step::Verify { .. }) => StepOutcome::Verified,
            Some(Step::Publish { documents, .. }) => {
                self.publications += 1;
                StepOutcome::Published { documents }
            }
            Some(Step::Close) => StepOutcome::Closed { warnings: Vec::new() },
        };
        self.events.push(Event::StepEnded(JOB, outcome));
    }
}

fn simulate(seed: u64) {
    let mut world =
        World { random: fastrand::Rng::with_seed(seed), is_repeatable: seed.is_multiple_of(2), ..World::default() };
    (0..3).for_each(|_| world.join());
    let settings =
        [("mapreduce.job.reduces", "3"), ("mapreduce.map.maxattempts", "20"), ("mapreduce.reduce.maxattempts", "20")];
    world.happen(Event::Submitted(JOB, job(&settings)));
    for step in 0..FAULTY_STEPS + CALM_STEPS {
        world.act(step < FAULTY_STEPS);
        if world.core.runs.is_empty() {
            break;
        }
    }

    let receipt = world.core.receipt(world.now, JOB).unwrap();
    assert_eq!((receipt.state(), world.publications), (State::Succeeded, 1), "seed {seed}: {receipt:?}");
    assert_eq!((receipt.input_documents, receipt.output_documents), (50, 3), "seed {seed}");
    let distinct: BTreeSet<_> = world.staged.values().flatten().collect();
    assert_eq!((world.staged.len(), distinct.len()), (3, 1), "seed {seed}: {:?}", world.staged);
    assert!(distinct.iter().all(|versions| versions.len() == 5), "seed {seed}");
    assert!(world.core.workers().iter().all(|worker| worker.busy_slots == 0), "seed {seed}");
}

/// `SHARDMILL_SEED=n` replays one seed.
#[test]
fn every_job_ends_with_each_split_counted_once() {
    match std::env::var("SHARDMILL_SEED") {
        Ok(seed) => simulate(seed.parse().unwrap()),
        Err(_) => (0..SEEDS).for_each(simulate),
    }
}
