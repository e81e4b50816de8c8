//! Times the coordinator's core alone, on a clock of its own, with workers that take a second for
//! each task and send heartbeats meanwhile.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use shardmill_builtin_connectors::{FileAccess, connectors};
use shardmill_common::{
    Failure, Result, Spec,
    capability::Capabilities,
    host::Host,
    ids::{AttemptId, JobId, LocationId, WorkerId},
    job::Job,
    plan::{Location, Plan, PlannedInput, Split},
    protocol::{Outcome, Progress, Registration, Summary, ToCoordinator, ToWorker, Work},
    settings::Settings,
};
use shardmill_coordinator::core::{Core, Effect, Event, Step, StepOutcome};

use crate::meter;

const SPLITS: usize = 1_000_000;
const WORKERS: usize = 1000;
const SLOTS: u32 = 4;
const JOB: JobId = JobId(1);

/// As often as a worker sends one. The core's own ticks come in between.
const HEARTBEAT_EVERY: Duration = Duration::from_millis(250);
const TICK_EVERY: Duration = Duration::from_millis(100);
const TASK_TIME: Duration = Duration::from_secs(1);
const CLOCK_STEP: Duration = Duration::from_millis(50);
/// Far longer than the job needs.
const MAX_CLOCK: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct SimulatedCluster {
    core: Core,
    plan: Arc<Plan>,
    now: Duration,
    /// In the order in which they will end.
    running: VecDeque<RunningAttempt>,
    assignments: usize,
    reducers: usize,
    heartbeats: usize,
}

struct RunningAttempt {
    ends: Duration,
    worker: WorkerId,
    id: AttemptId,
    outcome: Outcome,
}

pub fn measure() -> Result<String> {
    let job = Arc::new(job()?);
    let mut cluster = SimulatedCluster { plan: Arc::new(plan()), ..SimulatedCluster::default() };
    let started = Instant::now();
    for number in 0..WORKERS {
        cluster.tell(Event::Joined(
            WorkerId(number as u64),
            registration(number, &job),
            Vec::new(),
        ));
    }
    cluster.tell(Event::Submitted(JOB, job));
    while !cluster.core.running().is_empty() && cluster.now < MAX_CLOCK {
        cluster.step();
    }
    let seconds = started.elapsed().as_secs_f64();

    let SimulatedCluster { core, now, assignments, reducers, heartbeats, .. } = cluster;
    let local_splits = core.receipt(now, JOB).map(|receipt| receipt.local_splits);
    if local_splits != Some(SPLITS as u64) || !core.running().is_empty() {
        return Err(Failure::data(
            "the scheduler did not finish its job with every split read locally",
        ));
    }
    Ok(format!(
        "{SPLITS} splits and {reducers} reducers over {WORKERS} workers: {assignments} assignments \
         and {heartbeats} heartbeats in {seconds:.1} s, for {:.0} s of the job's time; peak {:.0} MiB",
        now.as_secs_f64(),
        meter::peak_mebibytes(&[std::process::id()])
    ))
}

impl SimulatedCluster {
    fn step(&mut self) {
        self.now += CLOCK_STEP;
        let now = self.now;
        let is_time_for = |every: Duration| now.as_millis().is_multiple_of(every.as_millis());
        while let Some(ended) = self.running.pop_front_if(|attempt| attempt.ends <= now) {
            self.tell(Event::Heard(
                ended.worker,
                ToCoordinator::Finished(ended.id, Ok(ended.outcome)),
            ));
        }
        if is_time_for(HEARTBEAT_EVERY) {
            let mut of_workers = vec![Vec::new(); WORKERS];
            for attempt in &self.running {
                of_workers[attempt.worker.0 as usize].push((attempt.id, Progress::default()));
            }
            for (number, attempts) in of_workers.into_iter().enumerate() {
                self.heartbeats += 1;
                self.tell(Event::Heard(
                    WorkerId(number as u64),
                    ToCoordinator::Heartbeat(attempts),
                ));
            }
        }
        if is_time_for(TICK_EVERY) {
            self.tell(Event::Tick);
        }
    }

    /// Also answers whatever needs no time.
    fn tell(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for effect in self.core.handle(self.now, event) {
                events.extend(self.answer(effect));
            }
        }
    }

    fn answer(&mut self, effect: Effect) -> Option<Event> {
        let step_ended = |outcome| Some(Event::StepEnded(JOB, outcome));
        match effect {
            Effect::Persist(job, decision) => Some(Event::Persisted(job, decision)),
            Effect::Step(_, Step::Plan(..)) => step_ended(StepOutcome::Planned(self.plan.clone())),
            Effect::Step(_, Step::Verify { .. }) => step_ended(StepOutcome::Verified),
            Effect::Step(_, Step::Publish { .. }) => {
                step_ended(StepOutcome::Published { warnings: Vec::new(), writes: None })
            }
            Effect::Step(_, Step::Close) => {
                step_ended(StepOutcome::Closed { warnings: Vec::new() })
            }
            Effect::Send(worker, ToWorker::Start(assignment)) => {
                self.assignments += 1;
                self.reducers += usize::from(matches!(assignment.work, Work::Reduce(_)));
                let outcome = match assignment.work {
                    Work::Write(_) => Outcome::Written,
                    _ => Outcome::Computed(Summary::default()),
                };
                let (ends, id) = (self.now + TASK_TIME, assignment.attempt);
                self.running.push_back(RunningAttempt { ends, worker, id, outcome });
                None
            }
            Effect::Send(worker, ToWorker::Release(job)) => {
                Some(Event::Heard(worker, ToCoordinator::Released(job)))
            }
            _ => None,
        }
    }
}

fn job() -> Result<Job> {
    let mut settings = Settings::default();
    settings.set("mongo.input.uri", "mongodb://host/database.collection")?;
    settings.set("mongo.job.mapper", "map")?;
    settings.set("mongo.job.reducer", "reduce")?;
    let languages = shardmill_builtin_languages::for_parsing();
    Job::parse(&settings, &connectors(FileAccess::default()), &languages)
}

fn host(number: usize) -> Host {
    Host::named(&format!("host{number}"))
}

/// A shard on every worker's host, with splits so large that each is a task.
fn plan() -> Plan {
    let mut plan = Plan::default();
    plan.inputs.push(PlannedInput { spec: Spec::default(), limits_readers: true });
    for number in 0..WORKERS {
        let name = Some(format!("shard{number}"));
        plan.locations.push(Location { name, hosts: vec![host(number)], ..Location::default() });
    }
    for number in 0..SPLITS {
        let location = LocationId(number % WORKERS);
        plan.splits.push(Split { location, bytes: 1 << 30, spec: Spec::default() });
    }
    plan
}

/// A worker that has all that `job` asks for.
fn registration(number: usize, job: &Job) -> Registration {
    let mut capabilities = Capabilities::default();
    for requirement in &job.requirements {
        capabilities.add(&requirement.capability, requirement.value.clone());
    }
    Registration {
        host: host(number),
        address: format!("host{number}:7071"),
        serves_tls: false,
        is_draining: false,
        slots: SLOTS,
        memory_bytes: 0,
        capabilities,
        labels: Vec::new(),
    }
}
