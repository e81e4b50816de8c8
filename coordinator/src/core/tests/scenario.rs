//! Runs one job through events that a test chooses.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use shardmill_common::{
    Result,
    ids::{JobId, WorkerId},
    plan::Plan,
    protocol::{Assignment, KeptMap, MapTerms, Outcome, ToCoordinator, ToWorker, Work},
};
use shardmill_proto::Receipt;

use super::fixture::{JOB, accepted, job, kept, plan, record, registration, staging, success};
use crate::core::{Core, Decision, Effect, Event, SavedJob, Step, StepOutcome};

/// Answers steps and persists decisions at once, and leaves attempts for the test to end.
#[derive(Default)]
pub struct Scenario {
    pub core: Core,
    epoch: u32,
    now: Duration,
    plan: Plan,
    slots: u32,
    /// The host of each worker, by its id.
    hosts: Vec<&'static str>,
    running: Vec<(WorkerId, Assignment)>,
    /// The maps whose outputs workers hold.
    finished: Vec<(WorkerId, KeptMap)>,
    saved: Option<SavedJob>,
    published: Option<Box<Receipt>>,
    pub steps: Vec<&'static str>,
    /// While this is set, decisions are stored but the core does not hear of it.
    pub withholds_persisted: bool,
}

impl Scenario {
    /// A worker with one slot on each of `hosts`, and a job with two reducers over `locations`.
    pub fn new(hosts: &[&'static str], locations: &[(&str, usize)], settings: &str) -> Self {
        Self::with_plan(hosts, 1, plan(locations), settings)
    }

    pub fn with_plan(hosts: &[&'static str], slots: u32, plan: Plan, settings: &str) -> Self {
        let mut scenario = Self { plan, slots, ..Self::default() };
        for host in hosts {
            scenario.join(host);
        }
        let job = job(&format!("mapreduce.job.reduces=2 {settings}"));
        scenario.saved = Some(accepted(job.clone()));
        scenario.happen(Event::Submitted(JOB, job));
        scenario
    }

    pub fn happen(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for effect in self.core.handle(self.now, event) {
                events.extend(self.answer(effect));
            }
        }
    }

    pub fn attempts_of(&self, job: JobId) -> usize {
        self.running.iter().filter(|(_, it)| it.attempt.job == job).count()
    }

    pub fn hear(&mut self, host: &str, message: ToCoordinator) {
        self.happen(Event::Heard(self.worker(host), message));
    }

    fn answer(&mut self, effect: Effect) -> Option<Event> {
        match effect {
            Effect::Persist(job, decision) => {
                record(self.saved.as_mut()?, &decision);
                if !self.withholds_persisted {
                    return Some(Event::Persisted(job, decision));
                }
            }
            Effect::Step(job, step) => return Some(Event::StepEnded(job, self.take_step(step))),
            Effect::Send(worker, ToWorker::Start(assignment)) => {
                self.running.push((worker, *assignment));
            }
            Effect::Send(_, ToWorker::Abort(attempt)) => {
                self.running.retain(|(_, other)| other.attempt != attempt);
                self.finished.retain(|(_, map)| map.attempt != attempt);
            }
            Effect::Send(worker, ToWorker::Release(job)) => {
                self.running.retain(|(_, other)| other.attempt.job != job);
                return Some(Event::Heard(worker, ToCoordinator::Released(job)));
            }
            Effect::Disconnect(worker) => self.running.retain(|(other, _)| *other != worker),
            Effect::Send(_, ToWorker::Dismiss) | Effect::Ended(_) => {}
        }
        None
    }

    fn take_step(&mut self, step: Step) -> StepOutcome {
        let (name, outcome) = match step {
            Step::Recall(_) => match self.published.clone() {
                Some(receipt) => ("recall", StepOutcome::PublishedEarlier(receipt)),
                None => ("recall", StepOutcome::NotPublished),
            },
            Step::Plan(..) => ("plan", StepOutcome::Planned(Arc::new(self.plan.clone()))),
            Step::PlanRefresh(_) => {
                let plan = Plan { baseline: Some(Default::default()), ..Plan::default() };
                ("plan a refresh", StepOutcome::Planned(Arc::new(plan)))
            }
            Step::Prepare => ("prepare", StepOutcome::Prepared(vec![staging(0)])),
            Step::Lease => ("lease", StepOutcome::Leased),
            Step::Verify { .. } => ("verify", StepOutcome::Verified),
            Step::Publish { receipt, .. } => {
                self.published = Some(receipt);
                ("publish", StepOutcome::Published { warnings: Vec::new(), writes: None })
            }
            Step::Close => ("close", StepOutcome::Closed { warnings: Vec::new() }),
        };
        self.steps.push(name);
        outcome
    }

    /// Lets the core hear of a decision that was withheld.
    pub fn confirm(&mut self, decision: Decision) {
        self.happen(Event::Persisted(JOB, decision));
    }

    pub fn join(&mut self, host: &'static str) {
        self.hosts.push(host);
        self.happen(Event::Joined(self.worker(host), registration(host, self.slots), Vec::new()));
    }

    /// A new coordinator starts from the store, and the workers on `returning` offer it their maps.
    pub fn restart(&mut self, returning: &[&'static str]) {
        self.epoch += 1;
        self.core = Core::new(self.epoch, Vec::new());
        self.withholds_persisted = false;
        self.running.retain(|(_, assignment)| matches!(assignment.work, Work::Map(_)));
        self.steps.clear();
        self.happen(Event::Resumed(JOB, self.saved.clone().unwrap()));
        for host in returning {
            self.come_back(host);
        }
    }

    pub fn come_back(&mut self, host: &str) {
        let worker = self.worker(host);
        let mut maps = Vec::new();
        for (_, assignment) in self.running.iter().filter(|(holder, _)| *holder == worker) {
            maps.extend(kept(assignment, None));
        }
        for (_, map) in self.finished.iter().filter(|(holder, _)| *holder == worker) {
            maps.push(map.clone());
        }
        self.happen(Event::Joined(worker, registration(host, self.slots), maps));
    }

    pub fn worker(&self, host: &str) -> WorkerId {
        WorkerId(self.hosts.iter().rposition(|other| *other == host).unwrap() as u64)
    }

    /// Lets time pass, with heartbeats from every worker but the `silent` ones.
    pub fn pass(&mut self, milliseconds: u64, silent: &[&str]) {
        self.now += Duration::from_millis(milliseconds);
        for host in self.hosts.clone().into_iter().filter(|host| !silent.contains(host)) {
            self.hear(host, ToCoordinator::Heartbeat(Vec::new()));
        }
        self.happen(Event::Tick);
    }

    /// Such as `a: map 0`, in order.
    pub fn doing(&self) -> Vec<String> {
        let describe = |(worker, assignment): &(WorkerId, Assignment)| {
            let verb = match &assignment.work {
                Work::Apply(_) => "apply",
                Work::Inspect => "inspect",
                Work::Map(map) if map.terms.is_scan => "scan",
                Work::Map(_) => "map",
                Work::Reduce(_) => "reduce",
                Work::Refresh(_) => "refresh",
                Work::Write(_) => "write",
            };
            format!("{}: {verb} {}", self.hosts[worker.0 as usize], assignment.attempt.task.index)
        };
        self.running.iter().map(describe).collect()
    }

    fn position(&self, doing: &str) -> usize {
        let all = self.doing();
        let position = all.iter().position(|other| other == doing);
        position.unwrap_or_else(|| panic!("no {doing:?} in {all:?}"))
    }

    pub fn assignment(&self, doing: &str) -> Assignment {
        self.running[self.position(doing)].1.clone()
    }

    pub fn terms(&self, doing: &str) -> MapTerms {
        let Work::Map(map) = self.assignment(doing).work else { panic!("{doing} is no map") };
        map.terms
    }

    pub fn end(&mut self, doing: &str, outcome: Result<Outcome>) {
        let (worker, ended) = self.running.remove(self.position(doing));
        if let Ok(Outcome::Computed(summary)) = &outcome
            && let Some(map) = kept(&ended, Some(summary.clone()))
        {
            self.finished.push((worker, map));
        }
        self.happen(Event::Heard(worker, ToCoordinator::Finished(ended.attempt, outcome)));
    }

    pub fn finish(&mut self, all: &[&str]) {
        for doing in all {
            self.end(doing, success(&self.assignment(doing).work, 0));
        }
    }

    pub fn finish_the_rest(&mut self) -> Receipt {
        while let Some(doing) = self.doing().first() {
            self.finish(&[doing]);
        }
        self.receipt()
    }

    pub fn receipt(&self) -> Receipt {
        self.core.receipt(self.now, JOB).unwrap()
    }
}
