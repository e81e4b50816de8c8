//! The coordinator's decisions, as a plain state machine: an event and the time go in, effects come out.
//!
//! It has no sockets, clock or driver, so tests can run it through any order of events.
//!
//! | File | Decides |
//! |---|---|
//! | `run` | a job's way from submission to its receipt |
//! | `layout` | how splits become tasks, and how many reducers there are |
//! | `wiring` | which stages there are, and what each reads |
//! | `placement` | which worker gets which task |
//! | `assignment` | what it is told, and by which route it reads |
//! | `speculation` | which slow task gets a second copy |
//! | `suspects` | which workers and routes to avoid |
//! | `adoption` | which maps to take over from a worker that comes back |
//! | `recovery` | what a finished, failed or lost attempt means |
//! | `brakes` | how fast a job may read and write, and whether it may at all |
//! | `receipt` | what users are told |
//! | `chronicle`, `detail`, `overview` | what the web page shows |

mod adoption;
mod assignment;
#[path = "throttle.rs"]
mod brakes;
#[path = "history.rs"]
mod chronicle;
mod detail;
mod event;
mod layout;
mod overview;
mod placement;
mod pool;
mod receipt;
mod recovery;
mod run;
mod speculation;
#[path = "task_set.rs"]
mod stage;
#[path = "exclusions.rs"]
mod suspects;
#[cfg(test)]
mod tests;
mod wiring;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

pub use brakes::{Brakes, Order};
pub use detail::Detail;
pub use event::{Decision, Effect, Event, Saved, Step, StepOutcome};
pub use layout::Layout;
use overview::Totals;
use pool::Pool;
use run::Run;
use shardmill_common::{
    Failure,
    host::Host,
    ids::{JobId, WorkerId},
    protocol::{Registration, ToCoordinator, ToWorker},
};
use shardmill_proto::{Admission, Receipt};

/// A worker sends a heartbeat every second, so this much silence is no accident.
const SILENCE_LIMIT: Duration = Duration::from_secs(8);
const MAX_RUNNING_JOBS: usize = 1000;
pub const KEPT_RECEIPTS: usize = 1000;
const KEPT_DETAILS: usize = 50;

#[derive(Default)]
pub struct Core {
    /// This leader's term, or 0 with no store.
    epoch: u32,
    pool: Pool,
    runs: BTreeMap<JobId, Run>,
    /// Oldest first.
    history: VecDeque<Ended>,
    details: VecDeque<(JobId, Detail)>,
    /// The hosts on which each shard could be read, when a job last planned to.
    shards: BTreeMap<String, Vec<Host>>,
    pub totals: Totals,
}

pub struct Ended {
    pub id: JobId,
    pub fingerprint: String,
    pub receipt: Receipt,
}

/// What a job needs in order to act on one event.
struct Turn<'a> {
    now: Duration,
    epoch: u32,
    pool: &'a mut Pool,
    effects: Vec<Effect>,
}

impl Turn<'_> {
    fn send(&mut self, worker: WorkerId, message: ToWorker) {
        if self.pool.get(worker).is_some() {
            self.effects.push(Effect::Send(worker, message));
        }
    }
}

impl Core {
    pub fn new(epoch: u32, history: Vec<Ended>) -> Self {
        Self { epoch, history: history.into(), ..Self::default() }
    }

    /// `now` is the time since 1970, and never goes back.
    pub fn handle(&mut self, now: Duration, event: Event) -> Vec<Effect> {
        let turn = &mut Turn { now, epoch: self.epoch, pool: &mut self.pool, effects: Vec::new() };
        let runs = &mut self.runs;
        let is_tick = matches!(event, Event::Tick);
        match event {
            Event::Submitted(id, job) => drop(runs.insert(id, Run::new(id, job, turn))),
            Event::Resumed(id, saved) => drop(runs.insert(id, Run::resume(id, saved, turn))),
            Event::Cancel(id) => with_run(runs, id, |run| run.cancel(turn)),
            Event::Persisted(id, decision) => with_run(runs, id, |run| run.act_on(&decision, turn)),
            Event::Ordered(id, order) => with_run(runs, id, |run| run.follow(order, turn)),
            Event::Lag(id, member) => with_run(runs, id, |run| run.note_lag(member)),
            Event::StepEnded(id, outcome) => {
                if let StepOutcome::Planned(plan) = &outcome {
                    self.shards.extend(plan.locations.iter().filter_map(|location| {
                        Some((
                            location.shard.clone()?,
                            location.places.iter().map(|place| place.host.clone()).collect(),
                        ))
                    }));
                }
                with_run(runs, id, |run| run.step_ended(outcome, turn));
            }
            Event::Joined(worker, registration, kept) => {
                turn.pool.add(worker, registration, now);
                runs.values_mut().for_each(|run| run.worker_joined(worker, turn));
                for map in kept {
                    let attempt = map.attempt;
                    if !runs.get_mut(&attempt.job).is_some_and(|run| run.adopt(worker, map, turn)) {
                        turn.send(worker, ToWorker::Abort(attempt));
                    }
                }
            }
            Event::Left(worker) => lose(worker, runs, turn),
            Event::Heard(worker, message) => hear(worker, message, runs, turn),
            Event::Tick => {
                for worker in turn.pool.silent_since(now.saturating_sub(SILENCE_LIMIT)) {
                    lose(worker, runs, turn);
                }
                runs.values_mut().for_each(|run| run.give_second_chances(turn));
                for worker in turn.pool.draining() {
                    if !runs.values().any(|run| run.needs(worker)) {
                        turn.send(worker, ToWorker::Dismiss);
                        lose(worker, runs, turn);
                    }
                }
            }
        }
        runs.values_mut().for_each(|run| run.advance(turn));
        fill_slots(runs, turn);
        if is_tick && turn.pool.has_free_slot() {
            runs.values_mut().for_each(|run| run.speculate(turn));
        }

        for (id, run) in runs.extract_if(.., |_, run| run.has_ended(now)) {
            let receipt = run.receipt(now, turn.pool);
            self.totals.add(&receipt);
            self.history.push_back(Ended { id, fingerprint: run.job.fingerprint(), receipt });
            self.details.push_back((id, run.detail(now)));
            turn.effects.push(Effect::Ended(id));
        }
        self.history.drain(..self.history.len().saturating_sub(KEPT_RECEIPTS));
        self.details.drain(..self.details.len().saturating_sub(KEPT_DETAILS));
        std::mem::take(&mut turn.effects)
    }

    pub fn check_room(&self) -> Result<(), Failure> {
        if self.runs.len() >= MAX_RUNNING_JOBS {
            return Err(Failure::unavailable(format!(
                "{MAX_RUNNING_JOBS} jobs are running already; submit this one later"
            )));
        }
        Ok(())
    }

    /// The latest job that users know by this id or name, and its fingerprint.
    pub fn find(&self, name: &str) -> Option<(JobId, String)> {
        let is_named = |run: &&Run| run.job.label(run.id) == name;
        let ended = || self.history.iter().rfind(|ended| ended.receipt.job_id == name);
        let running = self.runs.values().find(is_named).map(|run| (run.id, run.job.fingerprint()));
        running.or_else(|| ended().map(|ended| (ended.id, ended.fingerprint.clone())))
    }

    pub fn running(&self) -> Vec<JobId> {
        self.runs.keys().copied().collect()
    }

    /// Whether a job has decided to publish, after which it cannot be cancelled.
    pub fn is_publishing(&self, job: JobId) -> bool {
        self.runs.get(&job).is_some_and(Run::is_publishing)
    }

    pub fn receipt(&self, now: Duration, job: JobId) -> Option<Receipt> {
        let ended = || {
            self.history.iter().rfind(|ended| ended.id == job).map(|ended| ended.receipt.clone())
        };
        self.runs.get(&job).map(|run| run.receipt(now, &self.pool)).or_else(ended)
    }

    pub fn detail(&self, now: Duration, job: JobId) -> Option<Detail> {
        let ended =
            || self.details.iter().find(|(id, _)| *id == job).map(|(_, detail)| detail.clone());
        self.runs.get(&job).map(|run| run.detail(now)).or_else(ended)
    }

    /// Why a job cannot follow an order, if it cannot.
    pub fn objection(&self, job: JobId, order: Order) -> Option<&'static str> {
        self.runs.get(&job).map_or(Some("has ended"), |run| run.objection(order))
    }

    /// `None` if there is no such job.
    pub fn admit(
        &mut self,
        now: Duration,
        job: JobId,
        is_output: bool,
        wanted: u64,
    ) -> Option<Admission> {
        Some(self.runs.get_mut(&job)?.admit(now, is_output, wanted))
    }

    /// The `latest` jobs that have ended, then those that have not.
    pub fn receipts(&self, now: Duration, latest: usize) -> Vec<Receipt> {
        let mut running: Vec<_> = self.runs.values().collect();
        running.sort_by_key(|run| run.submitted);
        let ended = self
            .history
            .iter()
            .skip(self.history.len().saturating_sub(latest))
            .map(|ended| ended.receipt.clone());
        ended.chain(running.into_iter().map(|run| run.receipt(now, &self.pool))).collect()
    }

    pub fn registrations(&self) -> Vec<Registration> {
        self.pool.iter().map(|(_, worker)| worker.registration.clone()).collect()
    }
}

/// An event about a job that has ended is late, and changes nothing.
fn with_run(runs: &mut BTreeMap<JobId, Run>, job: JobId, act: impl FnOnce(&mut Run)) {
    if let Some(run) = runs.get_mut(&job) {
        act(run);
    }
}

fn hear(
    worker: WorkerId,
    message: ToCoordinator,
    runs: &mut BTreeMap<JobId, Run>,
    turn: &mut Turn,
) {
    if !turn.pool.heard_from(worker, turn.now) {
        return;
    }
    match message {
        ToCoordinator::Register(..) | ToCoordinator::Said(..) => {}
        ToCoordinator::Heartbeat(attempts) => {
            for (attempt, pace) in attempts {
                with_run(runs, attempt.job, |run| run.note_pace(attempt, pace));
            }
        }
        ToCoordinator::Finished(attempt, outcome) => {
            with_run(runs, attempt.job, |run| run.attempt_ended(attempt, outcome, turn))
        }
        ToCoordinator::Usage(usage) => turn.pool.note_usage(worker, usage),
        ToCoordinator::Draining => {
            turn.pool.drain(worker);
            runs.values_mut().for_each(|run| run.pass_over(worker));
        }
        ToCoordinator::Released(job) => with_run(runs, job, |run| run.released_by(worker)),
    }
}

/// The one way in which a worker leaves, whether its stream broke or it fell silent.
fn lose(worker: WorkerId, runs: &mut BTreeMap<JobId, Run>, turn: &mut Turn) {
    if turn.pool.remove(worker) {
        turn.effects.push(Effect::Disconnect(worker));
        runs.values_mut().for_each(|run| run.worker_lost(worker, turn));
    }
}

/// Gives each free slot to the job that holds the fewest, so a small job never waits behind a large one.
fn fill_slots(runs: &mut BTreeMap<JobId, Run>, turn: &mut Turn) {
    let mut wanting: Vec<_> = runs.values_mut().collect();
    while turn.pool.has_free_slot() {
        let neediest =
            wanting.iter().enumerate().min_by_key(|(_, run)| (run.slots_held, run.submitted));
        let Some((position, _)) = neediest else { break };
        if !wanting[position].start_a_task(turn) {
            wanting.swap_remove(position);
        }
    }
}
