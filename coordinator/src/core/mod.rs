//! The coordinator's decisions, as a plain state machine: an event and the time go in, effects come out.
//!
//! It has no sockets, clock or driver, so tests can run it through any order of events.
//!
//! | File | Decides |
//! |---|---|
//! | `run` | a job's way from submission to its receipt |
//! | `layout` | how splits become tasks, and how many reducers there are |
//! | `placement` | which worker gets which task, and by which route it reads |
//! | `recovery` | what a finished, failed or lost attempt means |
//! | `receipt` | what users are told |

mod event;
mod layout;
mod placement;
mod pool;
mod receipt;
mod recovery;
mod run;
mod stage;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

pub use event::{Decision, Effect, Event, Step, StepOutcome};
use pool::Pool;
use run::Run;
use shardmill_common::{
    Failure,
    ids::{JobId, WorkerId},
    protocol::{Registration, ToCoordinator, ToWorker},
};
use shardmill_proto::{Receipt, WorkerStatus};

/// A worker sends a heartbeat every second, so this much silence is no accident.
const SILENCE_LIMIT: Duration = Duration::from_secs(8);
const MAX_RUNNING_JOBS: usize = 1000;
const KEPT_RECEIPTS: usize = 1000;

#[derive(Default)]
pub struct Core {
    pool: Pool,
    runs: BTreeMap<JobId, Run>,
    /// The receipts of jobs that have ended, oldest first.
    history: VecDeque<(JobId, Receipt)>,
}

/// What a job needs in order to act on one event.
struct Turn<'a> {
    now: Duration,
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
    /// `now` is the time since any fixed moment, and never goes back.
    pub fn handle(&mut self, now: Duration, event: Event) -> Vec<Effect> {
        let turn = &mut Turn { now, pool: &mut self.pool, effects: Vec::new() };
        let runs = &mut self.runs;
        match event {
            Event::Submitted(id, job) => drop(runs.insert(id, Run::new(id, job, turn))),
            Event::Cancel(id) => with_run(runs, id, |run| run.cancel(turn)),
            Event::Persisted(decision) => with_run(runs, decision.job(), |run| run.act_on(decision, turn)),
            Event::StepEnded(id, outcome) => with_run(runs, id, |run| run.step_ended(outcome, turn)),
            Event::Joined(worker, registration) => {
                turn.pool.add(worker, registration, now);
                runs.values_mut().for_each(|run| run.consider_worker(worker, turn.pool));
            }
            Event::Left(worker) => lose(worker, runs, turn),
            Event::Heard(worker, message) => hear(worker, message, runs, turn),
            Event::Tick => {
                for worker in turn.pool.silent_since(now.saturating_sub(SILENCE_LIMIT)) {
                    lose(worker, runs, turn);
                }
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

        for (id, run) in runs.extract_if(.., |_, run| run.has_ended(now)) {
            self.history.push_back((id, run.receipt(now, turn.pool)));
            turn.effects.push(Effect::Ended(id));
        }
        self.history.drain(..self.history.len().saturating_sub(KEPT_RECEIPTS));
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

    /// Whether a job has decided to publish, after which it cannot be cancelled.
    pub fn is_publishing(&self, job: JobId) -> bool {
        self.runs.get(&job).is_some_and(Run::is_publishing)
    }

    pub fn receipt(&self, now: Duration, job: JobId) -> Option<Receipt> {
        let ended = || self.history.iter().rfind(|(id, _)| *id == job).map(|(_, receipt)| receipt.clone());
        self.runs.get(&job).map(|run| run.receipt(now, &self.pool)).or_else(ended)
    }

    /// The jobs that have ended, then those that have not.
    pub fn receipts(&self, now: Duration) -> Vec<Receipt> {
        let mut running: Vec<_> = self.runs.values().collect();
        running.sort_by_key(|run| run.submitted);
        let ended = self.history.iter().map(|(_, receipt)| receipt.clone());
        ended.chain(running.into_iter().map(|run| run.receipt(now, &self.pool))).collect()
    }

    pub fn workers(&self) -> Vec<WorkerStatus> {
        self.pool.iter().map(|(id, worker)| worker.status(id)).collect()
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

fn hear(worker: WorkerId, message: ToCoordinator, runs: &mut BTreeMap<JobId, Run>, turn: &mut Turn) {
    if !turn.pool.heard_from(worker, turn.now) {
        return;
    }
    match message {
        ToCoordinator::Register(_) => {}
        ToCoordinator::Heartbeat(attempts) => {
            for (attempt, counts) in attempts {
                with_run(runs, attempt.job, |run| run.note_progress(attempt, counts));
            }
        }
        ToCoordinator::Finished(attempt, outcome) => {
            with_run(runs, attempt.job, |run| run.attempt_ended(attempt, outcome, turn))
        }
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
        let neediest = wanting.iter().enumerate().min_by_key(|(_, run)| (run.slots_held, run.submitted));
        let Some((position, _)) = neediest else { break };
        if !wanting[position].start_a_task(turn) {
            wanting.swap_remove(position);
        }
    }
}
