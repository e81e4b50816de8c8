//! A harness for tests that read as stories.

use super::*;

/// Answers steps and persists decisions at once, and leaves attempts for the test to end.
#[derive(Default)]
pub struct Story {
    pub core: Core,
    now: Duration,
    plan: Option<Plan>,
    hosts: Vec<&'static str>,
    running: Vec<(WorkerId, Assignment)>,
    /// The maps whose outputs workers hold.
    finished: Vec<(WorkerId, KeptMap)>,
    saved: Option<Saved>,
    published: Option<Box<Receipt>>,
    pub steps: Vec<String>,
    /// While this is `Some`, decisions wait in it.
    pub unpersisted: Option<Vec<Decision>>,
}

impl Story {
    /// A worker with one slot on each of `hosts`, and a job with two reducers over `shards`.
    pub fn new(
        hosts: &[&'static str],
        shards: &[(&str, usize)],
        settings: &[(&str, &str)],
    ) -> Self {
        let mut story = Self { plan: Some(plan(shards)), ..Self::default() };
        hosts.iter().for_each(|host| story.join(host));
        let job = job(&[&[("mapreduce.job.reduces", "2")], settings].concat());
        story.saved = Some(accepted(job.clone()));
        story.happen(Event::Submitted(JOB, job));
        story
    }

    pub fn happen(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for effect in self.core.handle(self.now, event) {
                events.extend(self.answer(effect));
            }
        }
    }

    fn answer(&mut self, effect: Effect) -> Option<Event> {
        match effect {
            Effect::Persist(job, decision) => {
                record(self.saved.as_mut()?, &decision);
                match &mut self.unpersisted {
                    Some(held) => held.push(decision),
                    None => return Some(Event::Persisted(job, decision)),
                }
            }
            Effect::Step(job, step) => {
                let (name, outcome) = match step {
                    Step::Recall(_) => (
                        "recall",
                        self.published
                            .clone()
                            .map_or(StepOutcome::NotPublished, StepOutcome::PublishedEarlier),
                    ),
                    Step::Plan(..) => {
                        ("plan", StepOutcome::Planned(Arc::new(self.plan.clone().unwrap())))
                    }
                    Step::Prepare => ("prepare", StepOutcome::Prepared(vec![staging(0)])),
                    Step::Lease => ("lease", StepOutcome::Leased),
                    Step::Verify { .. } => ("verify", StepOutcome::Verified),
                    Step::Publish { receipt, .. } => {
                        self.published = Some(receipt);
                        ("publish", StepOutcome::Published { warnings: Vec::new() })
                    }
                    Step::Close => ("close", StepOutcome::Closed { warnings: Vec::new() }),
                };
                self.steps.push(name.into());
                return Some(Event::StepEnded(job, outcome));
            }
            Effect::Send(worker, ToWorker::Start(assignment)) => {
                self.running.push((worker, *assignment))
            }
            Effect::Send(_, ToWorker::Abort(attempt)) => {
                self.running.retain(|(_, other)| other.attempt != attempt)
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

    pub fn join(&mut self, host: &'static str) {
        self.hosts.push(host);
        self.happen(Event::Joined(self.worker(host), registration(host, 1), Vec::new()));
    }

    /// A new coordinator starts from the store, and the workers on `returning` offer it their maps.
    pub fn restart(&mut self, returning: &[&'static str]) {
        (self.core, self.unpersisted) = (Core::new(self.core.epoch + 1, Vec::new()), None);
        self.running.retain(|(_, assignment)| matches!(assignment.work, Work::Map { .. }));
        self.steps.clear();
        self.happen(Event::Resumed(JOB, self.saved.clone().unwrap()));
        returning.iter().for_each(|host| self.come_back(host));
    }

    pub fn come_back(&mut self, host: &str) {
        let worker = self.worker(host);
        let running = self
            .running
            .iter()
            .filter_map(|(holder, assignment)| Some((*holder, kept(assignment, None)?)));
        let maps = running.chain(self.finished.clone()).filter(|(holder, _)| *holder == worker);
        self.happen(Event::Joined(
            worker,
            registration(host, 1),
            maps.map(|(_, map)| map).collect(),
        ));
    }

    pub fn worker(&self, host: &str) -> WorkerId {
        WorkerId(self.hosts.iter().rposition(|other| *other == host).unwrap() as u64)
    }

    /// Lets time pass, with heartbeats from every worker but the `silent` ones.
    pub fn pass(&mut self, milliseconds: u64, silent: &[&str]) {
        self.now += Duration::from_millis(milliseconds);
        for host in self.hosts.clone().into_iter().filter(|host| !silent.contains(host)) {
            self.happen(Event::Heard(self.worker(host), ToCoordinator::Heartbeat(Vec::new())));
        }
        self.happen(Event::Tick);
    }

    /// Such as `a: map 0`, in order.
    pub fn doing(&self) -> Vec<String> {
        let describe = |(worker, Assignment { attempt, work, .. }): &(WorkerId, Assignment)| {
            let verb = match work {
                Work::Inspect => "inspect",
                Work::Map { .. } => "map",
                Work::Relay { .. } => "relay",
                Work::Reduce { .. } => "reduce",
                Work::Stage { .. } => "stage",
            };
            format!("{}: {verb} {}", self.hosts[worker.0 as usize], attempt.task.index)
        };
        self.running.iter().map(describe).collect()
    }

    pub fn assignment(&self, doing: &str) -> Assignment {
        let position = self.doing().iter().position(|other| other == doing);
        self.running[position.unwrap_or_else(|| panic!("no {doing:?} in {:?}", self.doing()))]
            .1
            .clone()
    }

    pub fn end(&mut self, doing: &str, outcome: Result<Outcome>) {
        let attempt = self.assignment(doing).attempt;
        let (worker, ended) =
            self.running.extract_if(.., |(_, other)| other.attempt == attempt).next().unwrap();
        if let Ok(Outcome::Wrote(summary)) = &outcome {
            self.finished.extend(kept(&ended, Some(summary.clone())).map(|map| (worker, map)));
        }
        self.happen(Event::Heard(worker, ToCoordinator::Finished(attempt, outcome)));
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

    pub fn route(&self, doing: &str) -> Route {
        let Work::Map { terms, .. } = self.assignment(doing).work else {
            panic!("{doing} is no map")
        };
        terms.route
    }

    pub fn receipt(&self) -> Receipt {
        self.core.receipt(self.now, JOB).unwrap()
    }
}
