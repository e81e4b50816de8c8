//! Times the coordinator's core alone, with workers that finish every task at once.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use shardmill_common::{
    Failure, Result,
    host::Host,
    ids::{JobId, WorkerId},
    job::Job,
    plan::{Location, Place, Plan, Route, Source, Split},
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
    let settings = [
        ("mongo.input.uri", "mongodb://host/database.collection"),
        ("mongo.job.mapper", "map"),
        ("mongo.job.reducer", "reduce"),
        ("mapreduce.job.reduces", "4"),
    ];
    let job = Job::parse(&Settings::from_pairs(
        settings.map(|(name, value)| (name.into(), value.into())),
    )?)?;
    let joined = |number| Event::Joined(WorkerId(number as u64), registration(number), Vec::new());
    let mut events: VecDeque<_> =
        (0..WORKERS).map(joined).chain([Event::Submitted(JOB, Arc::new(job))]).collect();
    let (mut core, plan, mut assignments) = (Core::default(), Arc::new(plan()), 0);

    let started = Instant::now();
    while let Some(event) = events.pop_front() {
        for effect in core.handle(Duration::ZERO, event) {
            assignments += usize::from(matches!(effect, Effect::Send(_, ToWorker::Start(_))));
            events.extend(answer(effect, &plan));
        }
    }
    let seconds = started.elapsed().as_secs_f64();
    if core
        .receipt(Duration::ZERO, JOB)
        .is_none_or(|receipt| receipt.local_splits != SPLITS as u64 || !core.running().is_empty())
    {
        return Err(Failure::data(
            "the scheduler did not finish its job with every split read locally",
        ));
    }
    Ok(format!(
        "{SPLITS} splits over {WORKERS} workers: {assignments} assignments in {seconds:.1} s, {:.0} a second, peak {:.0} MiB",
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
            let is_copy = matches!(assignment.work, Work::Stage { .. });
            let outcome =
                if is_copy { Outcome::Staged } else { Outcome::Wrote(Summary::default()) };
            Some(Event::Heard(worker, ToCoordinator::Finished(assignment.attempt, Ok(outcome))))
        }
        Effect::Send(worker, ToWorker::Release(job)) => {
            Some(Event::Heard(worker, ToCoordinator::Released(job)))
        }
        _ => None,
    }
}

fn host(number: usize) -> Host {
    Host::named(&format!("host{number}"))
}

/// A shard on every worker's host, with splits so large that each is a task.
fn plan() -> Plan {
    let location = |number| Location {
        input: 0,
        shard: Some(format!("shard{number}")),
        places: vec![Place {
            host: host(number),
            route: Route::Router { address: format!("host{number}:27017"), pin: None },
        }],
        obstacle: None,
        remote: Route::Uri,
    };
    let split = |number| Split {
        location: number % WORKERS,
        bytes: 1 << 30,
        parts: Vec::new(),
        chunks: Vec::new(),
    };
    Plan {
        sweeps: Vec::new(),
        sources: vec![Source::Files],
        inherited: Default::default(),
        splits: (0..SPLITS).map(split).collect(),
        locations: (0..WORKERS).map(location).collect(),
        routers: Vec::new(),
        documents: 0,
        method: String::new(),
        warnings: Vec::new(),
    }
}

fn registration(number: usize) -> Registration {
    Registration {
        host: host(number),
        address: format!("host{number}:7071"),
        serves_tls: false,
        is_draining: false,
        slots: SLOTS,
        memory_bytes: 0,
        mappers: vec!["map".into()],
        reducers: vec!["reduce".into()],
        reaches_files: false,
        runs_programs: false,
        python: None,
        labels: Vec::new(),
    }
}
