//! Times the coordinator's core alone, with workers that finish every task at once.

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
    ids::{JobId, LocationId, WorkerId},
    job::Job,
    plan::{Location, Plan, PlannedInput, Split},
    protocol::{Outcome, Registration, Summary, ToCoordinator, ToWorker, Work},
    settings::Settings,
};
use shardmill_coordinator::core::{Core, Effect, Event, Step, StepOutcome};

use crate::meter;

const SPLITS: usize = 1_000_000;
const WORKERS: usize = 1000;
const SLOTS: u32 = 4;
const JOB: JobId = JobId(1);

pub fn measure() -> Result<String> {
    let job = Arc::new(job()?);
    let plan = Arc::new(plan());
    let mut events = VecDeque::new();
    for number in 0..WORKERS {
        let worker = WorkerId(number as u64);
        events.push_back(Event::Joined(worker, registration(number, &job), Vec::new()));
    }
    events.push_back(Event::Submitted(JOB, job));
    let mut core = Core::default();
    let mut assignments = 0;

    let started = Instant::now();
    while let Some(event) = events.pop_front() {
        for effect in core.handle(Duration::ZERO, event) {
            assignments += usize::from(matches!(effect, Effect::Send(_, ToWorker::Start(_))));
            events.extend(answer(effect, &plan));
        }
    }
    let seconds = started.elapsed().as_secs_f64();
    let local_splits = core.receipt(Duration::ZERO, JOB).map(|receipt| receipt.local_splits);
    if local_splits != Some(SPLITS as u64) || !core.running().is_empty() {
        return Err(Failure::data(
            "the scheduler did not finish its job with every split read locally",
        ));
    }
    Ok(format!(
        "{SPLITS} splits over {WORKERS} workers: {assignments} assignments in {seconds:.1} s, \
         {:.0} a second, peak {:.0} MiB",
        assignments as f64 / seconds,
        meter::peak_mebibytes(&[std::process::id()])
    ))
}

fn answer(effect: Effect, plan: &Arc<Plan>) -> Option<Event> {
    let step_ended = |outcome| Some(Event::StepEnded(JOB, outcome));
    match effect {
        Effect::Persist(job, decision) => Some(Event::Persisted(job, decision)),
        Effect::Step(_, Step::Plan(..)) => step_ended(StepOutcome::Planned(plan.clone())),
        Effect::Step(_, Step::Verify { .. }) => step_ended(StepOutcome::Verified),
        Effect::Step(_, Step::Publish { .. }) => {
            step_ended(StepOutcome::Published { warnings: Vec::new() })
        }
        Effect::Step(_, Step::Close) => step_ended(StepOutcome::Closed { warnings: Vec::new() }),
        Effect::Send(worker, ToWorker::Start(assignment)) => {
            let outcome = match assignment.work {
                Work::Write(_) => Outcome::Written,
                _ => Outcome::Computed(Summary::default()),
            };
            Some(Event::Heard(worker, ToCoordinator::Finished(assignment.attempt, Ok(outcome))))
        }
        Effect::Send(worker, ToWorker::Release(job)) => {
            Some(Event::Heard(worker, ToCoordinator::Released(job)))
        }
        _ => None,
    }
}

fn job() -> Result<Job> {
    let mut settings = Settings::default();
    settings.set("mongo.input.uri", "mongodb://host/database.collection")?;
    settings.set("mongo.job.mapper", "map")?;
    settings.set("mongo.job.reducer", "reduce")?;
    settings.set("mapreduce.job.reduces", "4")?;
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
