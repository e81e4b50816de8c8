use shardmill_common::FailureKind;
use shardmill_proto::receipt::State;

use super::*;

const JOB: JobId = JobId(1);

/// Answers steps and persists decisions at once, and leaves attempts for the test to end.
#[derive(Default)]
struct Story {
    core: Core,
    now: Duration,
    plan: Option<Plan>,
    hosts: Vec<&'static str>,
    running: Vec<(WorkerId, Assignment)>,
    steps: Vec<String>,
    /// While this is `Some`, decisions wait in it.
    unpersisted: Option<Vec<Decision>>,
}

impl Story {
    /// A worker with one slot on each of `hosts`, and a job with two reducers over `shards`.
    fn new(hosts: &[&'static str], shards: &[(&str, usize)], settings: &[(&str, &str)]) -> Self {
        let mut story = Self { plan: Some(plan(shards)), ..Self::default() };
        hosts.iter().for_each(|host| story.join(host));
        story.happen(Event::Submitted(JOB, job(&[&[("mapreduce.job.reduces", "2")], settings].concat())));
        story
    }

    fn happen(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for effect in self.core.handle(self.now, event) {
                events.extend(self.answer(effect));
            }
        }
    }

    fn answer(&mut self, effect: Effect) -> Option<Event> {
        match effect {
            Effect::Persist(decision) => match &mut self.unpersisted {
                Some(held) => held.push(decision),
                None => return Some(Event::Persisted(decision)),
            },
            Effect::Step(job, step) => {
                let (name, outcome) = match step {
                    Step::Plan(_) => ("plan", StepOutcome::Planned(Box::new(self.plan.clone().unwrap()))),
                    Step::Prepare => ("prepare", StepOutcome::Prepared(staging(0))),
                    Step::Lease => ("lease", StepOutcome::Leased),
                    Step::Verify { .. } => ("verify", StepOutcome::Verified),
                    Step::Publish { documents, .. } => ("publish", StepOutcome::Published { documents }),
                    Step::Close => ("close", StepOutcome::Closed { warnings: Vec::new() }),
                };
                self.steps.push(name.into());
                return Some(Event::StepEnded(job, outcome));
            }
            Effect::Send(worker, ToWorker::Start(assignment)) => self.running.push((worker, *assignment)),
            Effect::Send(_, ToWorker::Abort(attempt)) => self.running.retain(|(_, other)| other.attempt != attempt),
            Effect::Send(worker, ToWorker::Release(job)) => {
                self.running.retain(|(_, other)| other.attempt.job != job);
                return Some(Event::Heard(worker, ToCoordinator::Released(job)));
            }
            Effect::Disconnect(worker) => self.running.retain(|(other, _)| *other != worker),
            Effect::Send(_, ToWorker::Dismiss) | Effect::Ended(_) => {}
        }
        None
    }

    fn join(&mut self, host: &'static str) {
        self.hosts.push(host);
        self.happen(Event::Joined(self.worker(host), registration(host, 1)));
    }

    fn worker(&self, host: &str) -> WorkerId {
        WorkerId(self.hosts.iter().rposition(|other| *other == host).unwrap() as u64)
    }

    /// Lets time pass, with heartbeats from every worker but the `silent` ones.
    fn pass(&mut self, milliseconds: u64, silent: &[&str]) {
        self.now += Duration::from_millis(milliseconds);
        for host in self.hosts.clone().into_iter().filter(|host| !silent.contains(host)) {
            self.happen(Event::Heard(self.worker(host), ToCoordinator::Heartbeat(Vec::new())));
        }
        self.happen(Event::Tick);
    }

    /// Such as `a: map 0`, in order.
    fn doing(&self) -> Vec<String> {
        let describe = |(worker, Assignment { attempt, work, .. }): &(WorkerId, Assignment)| {
            let verb = match work {
                Work::Inspect => "inspect",
                Work::Map { .. } => "map",
                Work::Reduce { .. } => "reduce",
                Work::Stage { .. } => "stage",
            };
            format!("{}: {verb} {}", self.hosts[worker.0 as usize], attempt.task.index)
        };
        self.running.iter().map(describe).collect()
    }

    fn assignment(&self, doing: &str) -> Assignment {
        let position = self.doing().iter().position(|other| other == doing);
        self.running[position.unwrap_or_else(|| panic!("no {doing:?} in {:?}", self.doing()))].1.clone()
    }

    fn end(&mut self, doing: &str, outcome: Result<Outcome>) {
        let attempt = self.assignment(doing).attempt;
        let (worker, _) = self.running.extract_if(.., |(_, other)| other.attempt == attempt).next().unwrap();
        self.happen(Event::Heard(worker, ToCoordinator::Finished(attempt, outcome)));
    }

    fn finish(&mut self, all: &[&str]) {
        for doing in all {
            self.end(doing, success(&self.assignment(doing).work, 0));
        }
    }

    fn finish_the_rest(&mut self) -> Receipt {
        while let Some(doing) = self.doing().first() {
            self.finish(&[doing]);
        }
        self.receipt()
    }

    fn route(&self, doing: &str) -> Route {
        let Work::Map { route, .. } = self.assignment(doing).work else { panic!("{doing} is no map") };
        route
    }

    fn receipt(&self) -> Receipt {
        self.core.receipt(self.now, JOB).unwrap()
    }
}

#[test]
fn each_shard_is_mapped_on_its_own_host_through_its_own_mongos() {
    let mut story = Story::new(&["a", "b"], &[("a", 2), ("b", 1)], &[]);
    assert_eq!(story.doing(), ["a: map 0", "b: map 2"]);
    assert_eq!([story.route("a: map 0"), story.route("b: map 2")], [through("a"), through("b")]);

    let receipt = story.finish_the_rest();
    assert_eq!((receipt.state(), receipt.input_documents, receipt.local_splits), (State::Succeeded, 30, 3));
    assert_eq!(story.steps, ["plan", "prepare", "lease", "verify", "publish", "close"]);
}

#[test]
fn a_free_slot_elsewhere_is_used_once_the_wait_is_over_whatever_starts_locally_meanwhile() {
    let mut story = Story::new(&["a", "b"], &[("a", 4), ("b", 1)], &[]);
    story.pass(5000, &[]);
    story.finish(&["b: map 4"]);
    story.pass(2900, &[]);
    story.finish(&["a: map 0"]);
    assert_eq!(story.doing(), ["a: map 1"]);

    story.pass(100, &[]);
    assert_eq!(story.route("b: map 2"), through("b"));
    assert!(story.finish_the_rest().not_local[0].contains("were busy"));
}

#[test]
fn an_unlimited_wait_lasts_only_while_a_local_worker_is_alive() {
    let mut story = Story::new(&["a", "b"], &[("a", 2)], &[("shardmill.locality.wait", "unlimited")]);
    story.pass(3_600_000, &[]);
    assert_eq!(story.doing(), ["a: map 0"]);

    story.pass(9000, &["a"]);
    assert_eq!(
        story.finish_the_rest().not_local,
        ["2 splits of shard-a: no worker that could take the job was running on a"]
    );
}

#[test]
fn a_job_says_what_kind_of_worker_it_waits_for() {
    let mut story = Story::new(&[], &[("a", 1)], &[("mongo.job.mapper", "special")]);
    assert!(story.receipt().waiting().contains("none is connected"));
    story.join("a");
    assert!(story.receipt().waiting().contains(r#"the native mapper "special""#));
    assert_eq!(story.receipt().state(), State::Queued);
}

#[test]
fn a_passing_failure_is_retried_after_a_rest_and_only_so_often() {
    let mut story = Story::new(&["a"], &[("a", 1)], &[]);
    for expected in [through("a"), through("a"), Route::Uri, Route::Uri] {
        assert_eq!(story.route("a: map 0"), expected);
        story.end("a: map 0", Err(Failure::unavailable("no primary")));
        assert!(story.doing().is_empty());
        story.pass(4000, &[]);
    }
    assert_eq!(story.receipt().error(), "a task failed 4 times, last with: no primary");
}

#[test]
fn an_exception_is_not_retried_and_nothing_is_published() {
    let mut story = Story::new(&["a", "b"], &[("a", 1), ("b", 1)], &[]);
    story.end("a: map 0", Err(Failure::job_code("no price")));
    assert_eq!((story.receipt().error(), story.receipt().retries), ("no price", 0));
    assert_eq!(story.steps, ["plan", "prepare", "close"]);
    assert!(story.core.workers().iter().all(|worker| worker.busy_slots == 0));
}

#[test]
fn a_late_report_from_a_lost_worker_changes_nothing() {
    let mut story = Story::new(&["a", "b"], &[("a", 1), ("b", 1)], &[]);
    let Assignment { attempt, work, .. } = story.assignment("b: map 1");
    story.pass(9000, &["b"]);
    for worker in ["b", "a"] {
        story.happen(Event::Heard(story.worker(worker), ToCoordinator::Finished(attempt, success(&work, 0))));
    }
    assert_eq!(story.receipt().input_documents, 0);
    let receipt = story.finish_the_rest();
    assert_eq!((receipt.input_documents, receipt.retries), (20, 1));
}

#[test]
fn a_draining_worker_finishes_its_task_and_stays_while_its_output_is_needed() {
    let mut story = Story::new(&["a", "b"], &[("a", 1), ("b", 2)], &[]);
    story.happen(Event::Heard(story.worker("b"), ToCoordinator::Draining));
    story.finish(&["b: map 1", "a: map 0", "a: map 2", "a: reduce 0"]);
    story.pass(100, &[]);
    assert_eq!(story.core.workers().len(), 2);

    assert_eq!(story.finish_the_rest().retries, 0);
    story.pass(100, &[]);
    assert_eq!(story.core.workers().len(), 1);
}

/// One reducer is staged, when the worker with the other reducer and one map's output is lost.
fn lose_a_worker_while_reducing() -> Story {
    let mut story = Story::new(&["a", "b"], &[("a", 1), ("b", 1)], &[]);
    story.finish(&["a: map 0", "b: map 1", "a: reduce 0", "a: stage 0"]);
    story.happen(Event::Left(story.worker("b")));
    assert_eq!(story.doing(), ["a: map 1"]);
    story
}

#[test]
fn only_lost_work_is_redone() {
    let mut story = lose_a_worker_while_reducing();
    story.finish(&["a: map 1", "a: reduce 1", "a: stage 1"]);
    assert_eq!(story.receipt().state(), State::Succeeded);
}

#[test]
fn a_rerun_that_differs_undoes_everything_built_on_the_first_run() {
    let mut story = lose_a_worker_while_reducing();
    story.end("a: map 1", success(&story.assignment("a: map 1").work, 7));
    story.finish(&["a: reduce 1", "a: reduce 0", "a: stage 1", "a: stage 0"]);
    assert_eq!(story.steps[..3], ["plan", "prepare", "prepare"]);
    assert_eq!(story.receipt().output_documents, 2);
}

#[test]
fn nothing_is_staged_or_published_until_the_decision_is_persisted() {
    let mut story = Story::new(&["a"], &[("a", 1)], &[("mapreduce.job.reduces", "0")]);
    story.unpersisted = Some(Vec::new());
    story.finish(&["a: map 0"]);
    assert!(story.doing().is_empty());

    let grant = story.unpersisted.as_mut().unwrap().remove(0);
    story.happen(Event::Persisted(grant));
    story.finish(&["a: stage 0"]);
    story.happen(Event::Cancel(JOB));
    assert_eq!(story.steps.last().unwrap(), "verify");

    story.happen(Event::Persisted(Decision::Publish(JOB)));
    assert_eq!(story.receipt().state(), State::Succeeded);
}

#[test]
fn a_reducer_that_fails_its_test_restarts_the_job_uncombined() {
    let mut story = Story::new(&["a"], &[("a", 2)], &[]);
    story.finish(&["a: map 0"]);
    story.end("a: map 1", Err(Failure::new(FailureKind::NotCombinable, "it differs")));
    for doing in ["a: map 1", "a: map 0"] {
        let Work::Map { shuffle: Some(shuffle), .. } = story.assignment(doing).work else { panic!("no shuffle") };
        assert_eq!(shuffle.combine, shardmill_common::job::Combine::Never);
        story.finish(&[doing]);
    }
    let receipt = story.finish_the_rest();
    assert_eq!((receipt.input_documents, receipt.warnings.len()), (20, 1));
}

#[test]
fn mode_reduce_takes_the_lease_before_reducing() {
    let mut story = Story::new(&["a"], &[("a", 1)], &[("mongo.output.mode", "reduce")]);
    assert_eq!(story.steps, ["plan", "prepare"]);
    story.finish(&["a: map 0"]);
    assert_eq!((story.steps.last().unwrap().as_str(), story.doing()), ("lease", vec!["a: reduce 0".into()]));
}

#[test]
fn a_small_job_behind_a_large_one_gets_the_next_free_slot() {
    let mut story = Story::new(&["a", "b"], &[("a", 50), ("b", 50)], &[]);
    story.happen(Event::Submitted(JobId(2), job(&[])));
    story.finish(&["a: map 0"]);
    assert_eq!(story.assignment("a: map 0").attempt.job, JobId(2));
}
