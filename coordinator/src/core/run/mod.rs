//! One job's way from submission to its receipt.
//!
//! A [`Run`] owns the job's parts and passes messages between them. Each method hands an event to
//! the part that it concerns, and then [settles](Run::settle): it carries out what that part has
//! asked for, and whatever that leads to, until no part has anything left to say.

mod incremental;
mod slots;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use shardmill_common::{
    Failure, Result,
    ids::{AttemptId, IdVec, JobId, StageId, WorkerId},
    job::Job,
    protocol::{KeptMap, Outcome, Progress, Summary, ToWorker},
};
use shardmill_proto::{Admission, Receipt};

use super::{
    attempt::{Activity, Attempt, Transition},
    commit::{Commit, CommitAction, CommitPhase, CommitStart, Ending, StepKind},
    context::EventContext,
    event::{Decision, Effect, SavedJob, Step, StepOutcome, WrittenOutput},
    graph::TaskGraph,
    layout::{self, Layout},
    pool::WorkerPool,
    report::{self, EarlierRounds, History, JobDetail, JobView},
    rounds::{RoundKind, Rounds},
    schedule::{self, Launch, Remedy, Scheduler},
    throttle::{Throttle, ThrottleCommand, ThrottleSettings, Traffic},
    warnings::Warnings,
};

/// How long a job that has ended waits to hear that workers have deleted its files.
const RELEASE_WAIT: Duration = Duration::from_secs(2);
/// Workers look for a new leader every second. Tasks wait this long after the first one has come
/// back, for the maps that the others have kept.
const RETURN_WAIT: Duration = Duration::from_secs(3);
/// How long a job waits, among workers that lack what an operator must grant, for one that has it.
const GRANT_WAIT: Duration = Duration::from_secs(5);
/// Each of an operator's commands is a decision to store, and their queue needs a bound.
const MAX_UNPERSISTED: u32 = 16;

pub struct Run {
    id: JobId,
    job: Arc<Job>,
    submitted: Duration,
    graph: TaskGraph,
    scheduler: Scheduler,
    commit: Commit,
    throttle: Throttle,
    history: History,
    warnings: Warnings,
    /// Only an incremental job has any. Its graph, commit and history are those of the present one.
    rounds: Option<Rounds>,
    earlier_rounds: EarlierRounds,
    last_build: Option<JobDetail>,
    /// For each stage. It may be unknown until a worker has loaded the code.
    has_reduce: IdVec<StageId, Option<bool>>,
    /// The live workers that may have the job's files.
    holders: BTreeSet<WorkerId>,
    slots_held: u64,
    /// Since when it has had a task ready, and started none.
    waiting_since: Option<Duration>,
    last_slots_given_up: u32,
    /// No task starts while a decision is on its way to the state store, or before `not_before`.
    unpersisted: u32,
    not_before: Duration,
    /// When a job that has ended stops waiting for its `holders`.
    release_deadline: Duration,
}

impl Run {
    pub fn submit(id: JobId, job: Arc<Job>, context: &mut EventContext) -> Self {
        let mut run = Self::new(id, job, context.now, CommitStart::Submitted);
        run.begin(context);
        run
    }

    pub fn resume(id: JobId, saved: SavedJob, context: &mut EventContext) -> Self {
        let start = CommitStart::Resumed { was_publishing: saved.was_publishing };
        let mut run = Self::new(id, saved.job, saved.submitted.min(context.now), start);
        run.warnings.add("the coordinator changed during the job".into());
        if let Some(settings) = saved.throttle {
            run.throttle = Throttle::new(settings);
        }
        if let Some(layout) = saved.layout {
            assert_eq!(layout.check(&run.job), Ok(()), "job {id} was resumed");
            run.use_layout(&layout);
            run.scheduler.set_plan(layout.plan, context.pool);
            run.history.observe_resumed_layout();
            run.not_before = Duration::MAX;
        }
        for stage in saved.uncombined {
            run.graph.uncombine(stage);
        }
        for location in saved.abandoned_scans {
            run.graph.abandon_scans(location);
        }
        run.begin(context);
        run
    }

    fn new(id: JobId, job: Arc<Job>, submitted: Duration, start: CommitStart) -> Self {
        let rounds = job.options.incremental.map(Rounds::new);
        let start = if rounds.is_some() { CommitStart::Round { is_refresh: true } } else { start };
        Self {
            id,
            submitted,
            graph: TaskGraph::default(),
            scheduler: Scheduler::new(id, job.clone()),
            commit: Commit::new(&job, start),
            throttle: Throttle::new(ThrottleSettings {
                is_paused: false,
                rates: job.options.rates,
            }),
            history: History::new(submitted),
            warnings: Warnings::default(),
            rounds,
            earlier_rounds: EarlierRounds::default(),
            last_build: None,
            has_reduce: job.stages.iter().map(|stage| stage.reduce.has_reduce()).collect(),
            holders: BTreeSet::new(),
            slots_held: 0,
            waiting_since: None,
            last_slots_given_up: 0,
            unpersisted: 0,
            not_before: Duration::ZERO,
            release_deadline: Duration::MAX,
            job,
        }
    }

    fn begin(&mut self, context: &mut EventContext) {
        for (worker, _) in context.pool.iter() {
            self.worker_joined(worker, context);
        }
        self.settle(context);
    }

    // Questions.

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn submitted(&self) -> Duration {
        self.submitted
    }

    pub fn slots_held(&self) -> u64 {
        self.slots_held
    }

    /// An incremental job can always be cancelled, though a build may first finish.
    pub fn is_publishing(&self) -> bool {
        self.commit.is_publishing() && self.rounds.is_none()
    }

    pub fn has_ended(&self, now: Duration) -> bool {
        self.is_closed_and_released(now) && !self.has_next_round()
    }

    fn is_closed_and_released(&self, now: Duration) -> bool {
        matches!(self.commit.phase(), CommitPhase::Closed(_))
            && (self.holders.is_empty() || now >= self.release_deadline)
    }

    /// Whether the loss of `worker` could cost this job any work.
    pub fn needs(&self, worker: WorkerId) -> bool {
        let is_there = |task| schedule::depends_on(&self.graph, &self.commit, task, worker);
        self.holders.contains(&worker)
            && self.commit.needs_workers()
            && self.graph.task_ids().any(is_there)
    }

    /// Why a command cannot be followed, if it cannot.
    pub fn objection(&self, command: ThrottleCommand) -> Option<&'static str> {
        let is_publishing = self.commit.is_publishing() || self.commit.was_all_written();
        let is_publishing = is_publishing && !self.commit.has_ending();
        if self.commit.has_ending() && !self.has_next_round() {
            Some("has ended")
        } else if self.unpersisted >= MAX_UNPERSISTED {
            Some("is waiting for the state store; try again")
        } else if is_publishing && matches!(command, ThrottleCommand::Pause) {
            Some("is publishing, and cannot be paused; lower its output rate instead")
        } else {
            None
        }
    }

    pub fn receipt(&self, now: Duration, pool: &WorkerPool) -> Receipt {
        let view = self.view(now);
        match self.commit.phase() {
            CommitPhase::Closed(ending) if self.has_ended(now) => {
                report::final_receipt(&view, ending)
            }
            _ => report::running_receipt(&view, pool),
        }
    }

    /// A refresh has little to show, so it shows the build before it.
    pub fn detail(&self, now: Duration) -> JobDetail {
        match (&self.last_build, self.round()) {
            (Some(build), Some(RoundKind::Refresh)) => build.clone(),
            _ => report::detail(&self.view(now)),
        }
    }

    pub fn view(&self, now: Duration) -> JobView<'_> {
        JobView {
            id: self.id,
            job: &self.job,
            graph: &self.graph,
            scheduler: &self.scheduler,
            commit: &self.commit,
            throttle: &self.throttle,
            history: &self.history,
            warnings: &self.warnings,
            rounds: self.rounds.as_ref(),
            earlier_rounds: &self.earlier_rounds,
            slots_held: self.slots_held,
            now,
        }
    }

    // Events from operators and the driver.

    pub fn cancel(&mut self, context: &mut EventContext) {
        if let Some(rounds) = &mut self.rounds {
            rounds.is_cancelled = true;
        }
        self.commit.cancel();
        self.settle(context);
    }

    pub fn throttle(&mut self, command: ThrottleCommand, context: &mut EventContext) {
        if self.objection(command).is_some() {
            return;
        }
        self.throttle.apply(command);
        self.persist(Decision::Throttle(self.throttle.settings()), context);
        if self.throttle.is_paused() {
            // An attempt that merely waited would keep its cursor and its slot.
            self.graph.stop_attempts();
            self.commit.stop_writes();
            self.settle(context);
        }
    }

    pub fn admit(&mut self, now: Duration, traffic: Traffic, wanted: u64) -> Admission {
        self.throttle.admit(now, traffic, wanted)
    }

    pub fn note_lag(&mut self, server: Option<String>) {
        if let Some(server) = &server {
            self.warnings.add(format!(
                "writes were slowed while {server} lagged by more than shardmill.output.max_lag"
            ));
        }
        self.throttle.set_lagging(server);
    }

    pub fn persisted(&mut self, decision: &Decision, context: &mut EventContext) {
        assert!(self.unpersisted > 0, "job {} stored a decision that it never made", self.id);
        self.unpersisted -= 1;
        self.act_on_stored(decision);
        self.settle(context);
    }

    pub fn step_ended(&mut self, outcome: StepOutcome, context: &mut EventContext) {
        match &outcome {
            StepOutcome::Planned(plan) if !self.commit.has_ending() => {
                self.warnings.extend(&plan.warnings);
                if !self.graph.is_laid_out() {
                    self.scheduler.set_plan(plan.clone(), context.pool);
                    match self.round() {
                        Some(RoundKind::Refresh) => self.graph.add_refresh(&self.job),
                        Some(RoundKind::Build) | None => self.graph.add_inspections(&self.job),
                    }
                }
            }
            StepOutcome::Published { warnings, writes } => {
                self.warnings.extend(warnings);
                self.history.writes = *writes;
            }
            StepOutcome::Closed { warnings } => self.warnings.extend(warnings),
            _ => {}
        }
        self.commit.step_ended(outcome);
        self.settle(context);
    }

    pub fn tick(&mut self, context: &EventContext) {
        self.scheduler.end_exclusions(context);
    }

    // Events from workers.

    pub fn worker_joined(&mut self, worker: WorkerId, context: &EventContext) {
        self.not_before = self.not_before.min(context.now + RETURN_WAIT);
        self.scheduler.consider_worker(worker, context.pool);
    }

    /// Returns whether the map is of use.
    pub fn adopt(&mut self, worker: WorkerId, kept: KeptMap, context: &mut EventContext) -> bool {
        let would_run_while_paused = self.throttle.is_paused() && kept.summary.is_none();
        let has_skipped = kept.summary.as_ref().is_some_and(|it| !it.skipped.is_empty());
        // The last coordinator has the records that it has skipped.
        if would_run_while_paused
            || self.job.options.keeps_failed
            || self.rounds.is_some()
            || !schedule::adopt(&mut self.graph, &self.commit, worker, kept, context.now)
        {
            return false;
        }
        self.add_holder(worker, context);
        if has_skipped {
            self.limit_skips();
        }
        self.settle(context);
        true
    }

    pub fn worker_draining(&mut self, worker: WorkerId) {
        self.scheduler.pass_over(worker);
    }

    pub fn worker_lost(&mut self, worker: WorkerId, context: &mut EventContext) {
        self.scheduler.pass_over(worker);
        if !(self.holders.remove(&worker) && self.commit.needs_workers()) {
            return;
        }
        self.commit.worker_lost(worker);
        let Self { scheduler, graph, commit, warnings, .. } = self;
        let mut recovery = scheduler.recovery(graph, commit, warnings, context);
        if let Err(failure) = recovery.lose_work_of(worker, "its worker was lost") {
            self.commit.fail(failure);
        }
        self.settle(context);
    }

    pub fn released_by(&mut self, worker: WorkerId) {
        if self.commit.has_ending() {
            self.holders.remove(&worker);
        }
    }

    pub fn note_progress(&mut self, attempt: AttemptId, progress: Progress) {
        self.graph.note_progress(attempt, progress);
    }

    /// A report of an attempt that is not running is late, and changes nothing.
    pub fn attempt_ended(
        &mut self,
        id: AttemptId,
        report: Result<Outcome>,
        context: &mut EventContext,
    ) {
        let activity = match self.graph.attempt(id) {
            _ if !self.commit.needs_workers() => return,
            Some(attempt) => attempt.activity,
            None if self.commit.is_running(id) => Activity::Write,
            None => return,
        };
        match (activity, report) {
            (Activity::Inspect, Ok(Outcome::Inspected { has_reduce })) => {
                self.has_reduce[self.graph.definition(id.task).stage] = Some(has_reduce);
                self.graph.finish(id, Summary::default(), context.now);
            }
            (Activity::Map | Activity::Reduce, Ok(Outcome::Computed(summary))) => {
                let has_skipped = !summary.skipped.is_empty();
                self.last_slots_given_up = 0;
                self.graph.finish(id, summary, context.now);
                if has_skipped {
                    self.limit_skips();
                }
            }
            (Activity::Refresh, Ok(Outcome::Refreshed { summary, state_bytes })) => {
                self.last_slots_given_up = 0;
                self.graph.finish(id, summary, context.now);
                self.refreshed(state_bytes);
            }
            (Activity::Refresh, Ok(Outcome::NeedsBuild { cause })) => {
                self.graph.finish(id, Summary::default(), context.now);
                self.ask_for_build(cause.as_deref());
            }
            (Activity::Write, Ok(Outcome::Written)) => {
                self.commit.write_ended(id, true);
            }
            (_, Ok(_)) => {
                let problem = format!("attempt {id} reported other work than it was given");
                self.commit.fail(Failure::internal(problem));
            }
            (Activity::Write, Err(failure)) => {
                let attempt = self.commit.write_ended(id, false);
                self.recover(&attempt, failure, context);
            }
            (_, Err(failure)) => {
                if let Some(attempt) = self.graph.fail(id) {
                    self.recover(&attempt, failure, context);
                }
            }
        }
        self.settle(context);
    }

    fn recover(&mut self, attempt: &Attempt, failure: Failure, context: &mut EventContext) {
        let Self { scheduler, graph, commit, warnings, .. } = self;
        let mut recovery = scheduler.recovery(graph, commit, warnings, context);
        match recovery.attempt_failed(attempt, failure) {
            Ok(Remedy::Retry) => {}
            Ok(Remedy::Persist(decision)) => self.persist(decision, context),
            Ok(Remedy::Displace(failure)) => self.commit.displace(failure),
            Err(failure) => self.commit.fail(failure),
        }
    }

    fn limit_skips(&mut self) {
        let allowed = self.job.options.max_failed_documents;
        if self.graph.skips() > allowed
            && let Some(example) = self.graph.skipped().take(allowed as usize + 1).last()
        {
            self.commit.fail(example.beyond(allowed));
        }
    }

    // Getting on.

    /// Does whatever the job's state now calls for, but for taking slots. Calling it again changes
    /// nothing.
    pub fn advance(&mut self, context: &mut EventContext) {
        self.advance_rounds(context);
        if !self.commit.is_writing() || self.throttle.is_paused() {
            self.waiting_since = None;
            return;
        }
        if !self.graph.is_laid_out()
            && let Err(failure) = self.lay_out(context)
        {
            self.commit.fail(failure);
        }
        self.graph.refresh(context.now);
        self.commit.advance(self.graph.has_only_results_left());
        self.settle(context);
        while let Some(pending) = self.commit.next_write() {
            let Launch { assignment, attempt } =
                self.scheduler.launch_write(&pending, &self.graph, context);
            context.send(attempt.worker, ToWorker::Start(assignment));
            self.commit.write_started(attempt);
            self.settle(context);
        }
        self.history.observe_phases(&self.graph, &self.commit, context.now);
        let wants_a_slot = self.may_start_tasks(context.now)
            && Scheduler::has_ready_task(&self.graph, &self.commit);
        self.waiting_since = wants_a_slot.then(|| self.waiting_since.unwrap_or(context.now));
    }

    /// Chooses the layout, once it is known which stages reduce and which workers there are.
    fn lay_out(&mut self, context: &mut EventContext) -> Result<()> {
        let workers = self.scheduler.registrations(context.pool);
        if let Some(has_reduce) = self.has_reduce.iter().copied().collect() {
            layout::check_reduces(&self.job, &has_reduce)?;
            if workers.iter().any(|worker| worker.slots > 0) {
                let plan = self.scheduler.plan().clone();
                let layout = layout::choose_layout(&self.job, plan, &has_reduce, &workers);
                self.use_layout(&layout);
                self.persist(Decision::LayOut(layout), context);
                return Ok(());
            }
        }
        if context.now < self.submitted + GRANT_WAIT {
            return Ok(());
        }
        context.pool.check_grants(&self.job)
    }

    fn use_layout(&mut self, layout: &Layout) {
        self.graph.lay_out(&self.job, layout);
        self.commit.expect_parts(&self.graph.result_tasks());
    }

    // Passing messages.

    /// The graph goes first, so that the commit protocol never acts on an outdated list of files.
    fn settle(&mut self, context: &mut EventContext) {
        loop {
            if let Some(transition) = self.graph.next_transition() {
                self.observe(&transition, context);
                match transition {
                    Transition::ResultReady(file) => self.commit.file_ready(file),
                    Transition::ResultWithdrawn(task) => self.commit.file_withdrawn(task),
                    Transition::ResultsInvalidated => self.commit.invalidate(),
                    _ => {}
                }
            } else if let Some(action) = self.commit.next_action() {
                self.carry_out(action, context);
            } else {
                return;
            }
        }
    }

    /// Keeps slots, workers and the history in step with a transition.
    fn observe(&mut self, transition: &Transition, context: &mut EventContext) {
        self.history.observe(transition, context.now);
        match *transition {
            Transition::Started { worker, activity } if activity.takes_slot() => {
                self.add_holder(worker, context);
                context.pool.take_slot(worker);
                self.slots_held += 1;
            }
            Transition::Ended { ref attempt, .. } if attempt.activity.takes_slot() => {
                assert!(self.slots_held > 0, "attempt {} ended without a slot", attempt.id);
                context.pool.release_slot(attempt.worker);
                self.slots_held -= 1;
            }
            Transition::Discarded { worker, attempt } => {
                context.send(worker, ToWorker::Abort(attempt));
            }
            _ => {}
        }
    }

    fn carry_out(&mut self, action: CommitAction, context: &mut EventContext) {
        match action {
            CommitAction::Ask(kind) => {
                let step = self.step(kind, context.now);
                context.effects.push(Effect::Step(self.id, step));
            }
            CommitAction::StorePublish => self.persist(Decision::Publish, context),
            CommitAction::End(ending) => self.end(&ending, context),
            CommitAction::Recompute(task) => self.graph.rerun(task),
            CommitAction::RecomputeStages(stages) => self.graph.recompute_results(&stages),
            CommitAction::Report(transition) => self.observe(&transition, context),
            CommitAction::Warn(warning) => self.warnings.add(warning),
        }
    }

    fn step(&self, kind: StepKind, now: Duration) -> Step {
        match kind {
            StepKind::Recall => Step::Recall(self.job.clone()),
            StepKind::Plan if self.round() == Some(RoundKind::Refresh) => {
                Step::PlanRefresh(self.job.clone())
            }
            StepKind::Plan if self.graph.is_laid_out() => {
                Step::Plan(self.job.clone(), Some(self.scheduler.plan().clone()))
            }
            StepKind::Plan => Step::Plan(self.job.clone(), None),
            StepKind::Prepare => Step::Prepare,
            StepKind::Lease => Step::Lease,
            StepKind::Verify => {
                let outputs = self.commit.written_outputs();
                let documents = outputs.iter().map(|output| output.documents).collect();
                let accepted = self.graph.tasks().filter_map(|task| task.output());
                let attempts =
                    accepted.filter(|it| it.summary.skips() > 0).map(|it| it.attempt).collect();
                Step::Verify {
                    documents,
                    failed: WrittenOutput { attempts, documents: self.graph.skips() },
                }
            }
            StepKind::Publish => Step::Publish {
                receipt: Box::new(report::final_receipt(&self.view(now), &Ending::Succeeded)),
                outputs: self.commit.written_outputs(),
            },
            StepKind::Close => Step::Close,
        }
    }

    fn end(&mut self, ending: &Ending, context: &mut EventContext) {
        self.graph.stop_attempts();
        self.settle(context);
        let goes_on = self.end_round(ending, context.now);
        // A refresh leaves no file, and the next one can use what its language has kept.
        if goes_on && self.round() == Some(RoundKind::Refresh) {
            self.release_deadline = context.now;
        } else {
            for &worker in &self.holders {
                context.send(worker, ToWorker::Release(self.id));
            }
            self.release_deadline = context.now + RELEASE_WAIT;
        }
        if goes_on {
            return self.commit.ending_was_stored();
        }
        let receipt = report::final_receipt(&self.view(context.now), ending);
        self.persist(Decision::End(Box::new(receipt)), context);
    }

    fn persist(&mut self, decision: Decision, context: &mut EventContext) {
        let is_of_a_round = !matches!(decision, Decision::Throttle(_) | Decision::End(_));
        if self.rounds.is_some() && is_of_a_round {
            // The next leader starts with a round of its own.
            return self.act_on_stored(&decision);
        }
        self.unpersisted += 1;
        context.effects.push(Effect::Persist(self.id, decision));
    }

    fn act_on_stored(&mut self, decision: &Decision) {
        match decision {
            Decision::Publish => self.commit.publish_was_stored(),
            Decision::End(_) => self.commit.ending_was_stored(),
            _ => {}
        }
    }

    fn add_holder(&mut self, worker: WorkerId, context: &EventContext) {
        self.holders.insert(worker);
        self.history.meet(worker, context.pool.registration(worker));
    }
}
