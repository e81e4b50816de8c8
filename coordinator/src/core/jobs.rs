//! All jobs and all workers: hands each event to the jobs that it concerns, and shares out slots.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use shardmill_common::{
    Failure, Result,
    ids::{AttemptId, JobId, WorkerId},
    job::Deployments,
    protocol::{KeptMap, Registration, ToCoordinator, ToWorker},
};
use shardmill_proto::{Admission, Receipt};

use super::{
    context::EventContext,
    event::{Effect, Event, StepOutcome},
    pool::WorkerPool,
    report::{JobDetail, JobTotals, KnownShards, UnservedShard, WorkerView},
    run::Run,
    throttle::{ThrottleCommand, Traffic},
};

/// A worker sends four heartbeats a second, so this much silence is no accident.
const SILENCE_LIMIT: Duration = Duration::from_secs(8);
const MAX_RUNNING_JOBS: usize = 1000;
pub const KEPT_RECEIPTS: usize = 1000;
const KEPT_DETAILS: usize = 50;

/// The state of one term of leadership.
#[derive(Default)]
pub struct Core {
    /// This leader's term, or 0 with no state store.
    epoch: u32,
    /// The time of the latest event.
    now: Duration,
    pool: WorkerPool,
    runs: Runs,
    /// Oldest first.
    ended: VecDeque<EndedJob>,
    details: VecDeque<(JobId, JobDetail)>,
    shards: KnownShards,
    totals: JobTotals,
}

pub struct EndedJob {
    pub id: JobId,
    pub fingerprint: String,
    pub receipt: Receipt,
}

/// A job that is running or has ended.
pub struct KnownJob {
    pub id: JobId,
    pub fingerprint: String,
    owner: Option<String>,
    /// In seconds since 1970.
    submitted: f64,
    deployments: Deployments,
}

impl Core {
    /// `ended` is oldest first.
    pub fn new(epoch: u32, ended: Vec<EndedJob>) -> Self {
        Self { epoch, ended: ended.into(), ..Self::default() }
    }

    /// `now` is the time since 1970, and must never go back.
    ///
    /// # Panics
    ///
    /// If an invariant is broken. The core must not be used after that.
    pub fn handle(&mut self, now: Duration, event: Event) -> Vec<Effect> {
        assert!(now >= self.now, "time went back from {:?} to {now:?}", self.now);
        self.now = now;
        if let Event::StepEnded(_, StepOutcome::Planned(plan)) = &event {
            self.shards.learn(plan);
        }

        let is_tick = matches!(event, Event::Tick);
        let mut context =
            EventContext { now, epoch: self.epoch, pool: &mut self.pool, effects: Vec::new() };
        self.runs.deliver(event, &mut context);
        self.runs.advance(&mut context);
        if is_tick {
            self.runs.relieve_starved(&mut context);
            self.runs.back_up_stragglers(&mut context);
        }
        let mut effects = context.effects;
        self.retire_ended_jobs(&mut effects);
        effects
    }

    fn retire_ended_jobs(&mut self, effects: &mut Vec<Effect>) {
        for (id, run) in self.runs.0.extract_if(.., |_, run| run.has_ended(self.now)) {
            assert_eq!(run.slots_held(), 0, "job {id} ended and kept slots");
            let receipt = run.receipt(self.now, &self.pool);
            self.totals.add(&receipt);
            self.ended.push_back(EndedJob {
                id,
                fingerprint: run.job().fingerprint.clone(),
                receipt,
            });
            self.details.push_back((id, run.detail(self.now)));
            effects.push(Effect::Ended(id));
        }
        self.ended.drain(..self.ended.len().saturating_sub(KEPT_RECEIPTS));
        self.details.drain(..self.details.len().saturating_sub(KEPT_DETAILS));
    }

    /// How many of `wanted` documents a job may read or write, and when. `None` if it has ended.
    pub fn admit(
        &mut self,
        now: Duration,
        job: JobId,
        traffic: Traffic,
        wanted: u64,
    ) -> Option<Admission> {
        Some(self.runs.0.get_mut(&job)?.admit(now, traffic, wanted))
    }

    /// Fails if no further job should be submitted now.
    pub fn check_room(&self) -> Result<()> {
        if self.runs.0.len() >= MAX_RUNNING_JOBS {
            return Err(Failure::unavailable(format!(
                "{MAX_RUNNING_JOBS} jobs are running already; submit this one later"
            )));
        }
        Ok(())
    }

    /// The job of `owner` with this id, or else its latest with this name.
    ///
    /// One name may be used on several deployments. It then stands for the first of those, and the
    /// jobs on the others are found by their ids.
    pub fn find(&self, name: &str, owner: Option<&str>) -> Option<KnownJob> {
        let own = self.known_as(name).filter(|known| known.owner.as_deref() == owner);
        let first = own.min_by(|a, b| a.submitted.total_cmp(&b.submitted))?;
        self.find_on(name, owner, &first.deployments)
    }

    /// The same, if only one owner has such a job.
    pub fn find_of_anyone(&self, name: &str) -> Option<KnownJob> {
        let mut owners: BTreeSet<_> = self.known_as(name).map(|known| known.owner).collect();
        let only = owners.pop_first().filter(|_| owners.is_empty())?;
        self.find(name, only.as_deref())
    }

    /// The latest job of `owner` that has this name on these deployments.
    pub fn find_on(
        &self,
        name: &str,
        owner: Option<&str>,
        deployments: &Deployments,
    ) -> Option<KnownJob> {
        self.known_as(name)
            .filter(|it| it.owner.as_deref() == owner && it.deployments == *deployments)
            .last()
    }

    /// Those that have ended first, and oldest first.
    fn known_as(&self, name: &str) -> impl Iterator<Item = KnownJob> {
        let id = name.parse::<JobId>().ok();
        let ended =
            self.ended.iter().filter(move |it| it.receipt.job_id == name || Some(it.id) == id);
        let ended = ended.map(|EndedJob { id, fingerprint, receipt }| KnownJob {
            id: *id,
            fingerprint: fingerprint.clone(),
            owner: receipt.owner.clone(),
            submitted: receipt.submitted_at,
            deployments: Deployments::in_list(receipt.output.as_ref().unwrap_or(&receipt.input)),
        });
        let is_it =
            move |(own, run): &(&JobId, &Run)| run.job().label(**own) == name || Some(**own) == id;
        let running = self.runs.0.iter().filter(is_it).map(|(id, run)| KnownJob {
            id: *id,
            fingerprint: run.job().fingerprint.clone(),
            owner: run.job().options.owner.clone(),
            submitted: run.submitted().as_secs_f64(),
            deployments: Deployments::of(run.job()),
        });
        ended.chain(running)
    }

    pub fn running(&self) -> Vec<JobId> {
        self.runs.0.keys().copied().collect()
    }

    /// Whether a job has decided to publish, after which it cannot be cancelled.
    pub fn is_publishing(&self, job: JobId) -> bool {
        self.runs.0.get(&job).is_some_and(Run::is_publishing)
    }

    /// Why a job cannot follow a command, if it cannot. It completes "the job …".
    pub fn objection(&self, job: JobId, command: ThrottleCommand) -> Option<&'static str> {
        self.runs.0.get(&job).map_or(Some("has ended"), |run| run.objection(command))
    }

    pub fn receipt(&self, now: Duration, job: JobId) -> Option<Receipt> {
        match self.runs.0.get(&job) {
            Some(run) => Some(run.receipt(now.max(self.now), &self.pool)),
            None => Some(self.ended.iter().rfind(|ended| ended.id == job)?.receipt.clone()),
        }
    }

    /// The `latest` jobs that have ended, then those that have not.
    pub fn receipts(&self, now: Duration, latest: usize) -> Vec<Receipt> {
        let ended = self.ended.iter().skip(self.ended.len().saturating_sub(latest));
        let mut receipts: Vec<_> = ended.map(|ended| ended.receipt.clone()).collect();
        let mut running: Vec<_> = self.runs.0.values().collect();
        running.sort_by_key(|run| run.submitted());
        receipts.extend(running.iter().map(|run| run.receipt(now.max(self.now), &self.pool)));
        receipts
    }

    pub fn detail(&self, now: Duration, job: JobId) -> Option<JobDetail> {
        match self.runs.0.get(&job) {
            Some(run) => Some(run.detail(now.max(self.now))),
            None => self.details.iter().find(|(id, _)| *id == job).map(|(_, it)| it.clone()),
        }
    }

    pub fn totals(&self) -> &JobTotals {
        &self.totals
    }

    pub fn registrations(&self) -> Vec<Registration> {
        self.pool.registrations().cloned().collect()
    }

    pub fn workers(&self, now: Duration) -> Vec<WorkerView> {
        self.shards.workers(&self.pool, now)
    }

    pub fn unserved_shards(&self) -> Vec<UnservedShard> {
        self.shards.unserved(&self.pool)
    }

    /// Checks all that is too slow to assert at each event.
    #[cfg(test)]
    pub(super) fn assert_consistent(&self) {
        let views: Vec<_> = self.runs.0.values().map(|run| run.view(self.now)).collect();
        super::invariants::check(&views, &self.pool);
    }
}

/// The jobs that have not ended.
#[derive(Default)]
struct Runs(BTreeMap<JobId, Run>);

impl Runs {
    fn deliver(&mut self, event: Event, context: &mut EventContext) {
        match event {
            Event::Submitted(id, job) => self.add(id, Run::submit(id, job, context)),
            Event::Resumed(id, saved) => self.add(id, Run::resume(id, saved, context)),
            Event::Cancel(id) => self.with(id, |run| run.cancel(context)),
            Event::Throttle(id, command) => self.with(id, |run| run.throttle(command, context)),
            Event::Lag(id, server) => self.with(id, |run| run.note_lag(server)),
            Event::Persisted(id, decision) => {
                self.with(id, |run| run.persisted(&decision, context))
            }
            Event::StepEnded(id, outcome) => self.with(id, |run| run.step_ended(outcome, context)),
            Event::Joined(worker, registration, kept) => {
                context.pool.add(worker, registration, context.now);
                self.welcome(worker, kept, context);
            }
            Event::Heard(worker, message) => self.hear(worker, message, context),
            Event::Left(worker) => self.lose(worker, context),
            Event::Tick => self.tick(context),
        }
    }

    fn add(&mut self, id: JobId, run: Run) {
        assert!(self.0.insert(id, run).is_none(), "job {id} was started twice");
    }

    /// An event about a job that has ended is late, and changes nothing.
    fn with(&mut self, id: JobId, act: impl FnOnce(&mut Run)) {
        if let Some(run) = self.0.get_mut(&id) {
            act(run);
        }
    }

    fn welcome(&mut self, worker: WorkerId, kept: Vec<KeptMap>, context: &mut EventContext) {
        for run in self.0.values_mut() {
            run.worker_joined(worker, context);
        }
        for map in kept {
            let attempt = map.attempt;
            let run = self.0.get_mut(&attempt.job);
            if !run.is_some_and(|run| run.adopt(worker, map, context)) {
                context.send(worker, ToWorker::Abort(attempt));
            }
        }
    }

    fn hear(&mut self, worker: WorkerId, message: ToCoordinator, context: &mut EventContext) {
        if !context.pool.heard_from(worker, context.now) {
            return;
        }
        match message {
            ToCoordinator::Register(..) | ToCoordinator::Logged(..) => {}
            ToCoordinator::Heartbeat(attempts) => {
                for (attempt, progress) in attempts {
                    self.with(attempt.job, |run| run.note_progress(attempt, progress));
                }
            }
            ToCoordinator::Finished(attempt, report) => {
                self.with(attempt.job, |run| run.attempt_ended(attempt, report, context));
            }
            ToCoordinator::Usage(usage) => context.pool.note_usage(worker, usage),
            ToCoordinator::Draining => {
                context.pool.drain(worker);
                for run in self.0.values_mut() {
                    run.worker_draining(worker);
                }
            }
            ToCoordinator::Released(job) => self.with(job, |run| run.released_by(worker)),
        }
    }

    fn tick(&mut self, context: &mut EventContext) {
        for worker in context.pool.silent_since(context.now.saturating_sub(SILENCE_LIMIT)) {
            self.lose(worker, context);
        }
        for run in self.0.values_mut() {
            run.tick(context);
        }
        for worker in context.pool.draining() {
            if !self.0.values().any(|run| run.needs(worker)) {
                context.send(worker, ToWorker::Dismiss);
                self.lose(worker, context);
            }
        }
    }

    /// The one way in which a worker leaves, whether its stream broke or it fell silent.
    fn lose(&mut self, worker: WorkerId, context: &mut EventContext) {
        if context.pool.remove(worker) {
            context.effects.push(Effect::Disconnect(worker));
            for run in self.0.values_mut() {
                run.worker_lost(worker, context);
            }
        }
    }

    /// Each free slot goes to the job that holds the fewest, so a small job never waits behind a
    /// large one.
    fn advance(&mut self, context: &mut EventContext) {
        for run in self.0.values_mut() {
            run.advance(context);
        }
        let mut wanting: Vec<_> = self.0.values_mut().collect();
        while context.pool.has_free_slot() {
            let need = |&index: &usize| (wanting[index].slots_held(), wanting[index].submitted());
            let Some(neediest) = (0..wanting.len()).min_by_key(need) else { break };
            if !wanting[neediest].start_a_task(context) {
                wanting.swap_remove(neediest);
            }
        }
    }

    /// Frees a slot for each job that has waited too long while others hold more than their share.
    fn relieve_starved(&mut self, context: &mut EventContext) {
        let starved = self.0.iter().filter(|(_, run)| run.share(context.now).is_starved());
        let mut starved: Vec<_> =
            starved.map(|(&id, run)| (run.slots_held(), run.submitted(), id)).collect();
        starved.sort_unstable();
        for (_, _, id) in starved {
            if let Some(attempt) = self.attempt_to_stop_for(&self.0[&id], context) {
                self.with(attempt.job, |run| run.give_way(attempt, context));
                self.with(id, |run| {
                    run.start_a_task(context);
                });
            }
        }
    }

    /// The youngest attempt of the job that holds the most, on a worker that `starved` can use.
    fn attempt_to_stop_for(&self, starved: &Run, context: &mut EventContext) -> Option<AttemptId> {
        let now = context.now;
        let mut candidates = Vec::new();
        for run in
            self.0.values().filter(|run| run.share(now).must_give_way_to(&starved.share(now)))
        {
            candidates.extend(run.attempts().map(|attempt| (run.slots_held(), attempt)));
        }
        candidates.sort_by_key(|(slots, attempt)| Reverse((*slots, attempt.started)));
        let mut tried = BTreeSet::new();
        let mut on_distinct_workers =
            candidates.into_iter().filter(|(_, attempt)| tried.insert(attempt.worker));
        let (_, attempt) =
            on_distinct_workers.find(|(_, it)| starved.could_use_a_slot_of(it.worker, context))?;
        Some(attempt.id)
    }

    fn back_up_stragglers(&mut self, context: &mut EventContext) {
        for run in self.0.values_mut() {
            if context.pool.has_free_slot() {
                run.back_up_stragglers(context);
            }
        }
    }
}
