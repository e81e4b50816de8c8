//! Feeds events to the core, and carries out its effects.
//!
//! One mutex guards the core. An event is handled under it, and so are the effects that follow,
//! which keeps them in order. No effect waits: each only puts its work in a queue, and whatever
//! empties that queue reports back with another event.

use std::{
    collections::{HashMap, VecDeque},
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use shardmill_common::{
    ids::{JobId, WorkerId},
    protocol::{KeptMap, Registration, ToWorker},
};
use shardmill_connectors::Connectors;
use shardmill_proto::{Admission, Receipt};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    core::{Core, Decision, Effect, Event, Step, ThrottleCommand, Traffic},
    logs::JobLogs,
    results::ResultSpools,
    steps::{CoreLink, StepContext, StepQueue},
    store::{JobStore, LoadedJobs},
};

pub const TICK: Duration = Duration::from_millis(100);
/// A worker that falls this many messages behind is as good as gone.
const OUTBOX_MESSAGES: usize = 16_384;

/// One term of leadership. Clones share it.
#[derive(Clone)]
pub struct Driver {
    state: Arc<Mutex<DriverState>>,
    clock: SteadyClock,
    connectors: Connectors,
    /// With none, jobs end with this process.
    pub store: Option<JobStore>,
    pub results: ResultSpools,
    pub logs: JobLogs,
    /// Held from looking a job's name up until the job is in the core.
    pub submitting: Arc<tokio::sync::Mutex<()>>,
    /// Changes whenever a job ends.
    pub endings: watch::Sender<()>,
    /// Cancelled when the term ends.
    pub retired: CancellationToken,
}

#[derive(Default)]
struct DriverState {
    core: Core,
    outboxes: HashMap<WorkerId, mpsc::Sender<ToWorker>>,
    steps: HashMap<JobId, StepQueue>,
    /// The core bounds the decisions that each job has waiting.
    unpersisted: Option<mpsc::UnboundedSender<PendingDecision>>,
    workers_joined: u64,
}

struct PendingDecision {
    job: JobId,
    decision: Decision,
}

/// A worker that has just registered.
pub struct AttachedWorker {
    pub id: WorkerId,
    /// They are not encoded yet, since that would hold up the core. They end when it has to leave.
    pub messages: mpsc::Receiver<ToWorker>,
}

impl Driver {
    pub fn start(connectors: Connectors, store: Option<JobStore>, jobs: LoadedJobs) -> Self {
        let core = Core::new(store.as_ref().map_or(0, JobStore::epoch), jobs.ended);
        let driver = Self {
            state: Arc::new(Mutex::new(DriverState { core, ..DriverState::default() })),
            clock: SteadyClock::start(),
            connectors,
            store: store.clone(),
            results: ResultSpools::default(),
            logs: JobLogs::default(),
            submitting: Arc::default(),
            endings: watch::Sender::new(()),
            retired: CancellationToken::new(),
        };
        if let Some(store) = store {
            let (unpersisted, decisions) = mpsc::unbounded_channel();
            driver.with_state(|state| state.unpersisted = Some(unpersisted));
            tokio::spawn(driver.clone().persist(store, decisions));
        }
        for (id, saved) in jobs.unfinished {
            driver.dispatch(Event::Resumed(id, saved));
        }
        tokio::spawn(driver.clone().keep_time());
        driver
    }

    /// Ends the term. Workers are cut off, and jobs are left as they are for the next leader.
    pub fn retire(&self) {
        self.with_state(|state| {
            self.retired.cancel();
            *state = DriverState::default();
        });
    }

    pub fn dispatch(&self, event: Event) {
        self.with_state(|state| self.handle(state, event));
    }

    /// Looks at the core, and at the time.
    pub fn view<T>(&self, look: impl FnOnce(&Core, Duration) -> T) -> T {
        self.with_state(|state| look(&state.core, self.clock.now()))
    }

    /// `None` if there is no such job.
    pub fn receipt(&self, job: JobId) -> Option<Receipt> {
        let mut receipt = self.view(|core, now| core.receipt(now, job))?;
        self.logs.annotate(job, &mut receipt);
        Some(receipt)
    }

    /// The error says why the job cannot obey.
    pub fn throttle(&self, job: JobId, command: ThrottleCommand) -> Result<(), &'static str> {
        self.with_state(|state| {
            if let Some(objection) = state.core.objection(job, command) {
                return Err(objection);
            }
            self.handle(state, Event::Throttle(job, command));
            Ok(())
        })
    }

    /// How many of `wanted` documents the job may read or write. `None` if there is no such job.
    pub fn admit(&self, job: JobId, traffic: Traffic, wanted: u64) -> Option<Admission> {
        self.with_state(|state| state.core.admit(self.clock.now(), job, traffic, wanted))
    }

    pub fn attach(&self, registration: Registration, kept: Vec<KeptMap>) -> AttachedWorker {
        let (outbox, messages) = mpsc::channel(OUTBOX_MESSAGES);
        self.with_state(|state| {
            state.workers_joined += 1;
            let id = WorkerId(state.workers_joined);
            if !self.retired.is_cancelled() {
                state.outboxes.insert(id, outbox);
            }
            let Registration { host, slots, .. } = &registration;
            info!(worker = id.0, host = host.name, slots, "worker joined");
            self.handle(state, Event::Joined(id, registration, kept));
            AttachedWorker { id, messages }
        })
    }

    async fn keep_time(self) {
        while self.retired.run_until_cancelled(tokio::time::sleep(TICK)).await.is_some() {
            self.dispatch(Event::Tick);
            self.results.discard_old();
        }
    }

    async fn persist(self, store: JobStore, mut queue: mpsc::UnboundedReceiver<PendingDecision>) {
        while let Some(PendingDecision { job, decision }) = queue.recv().await {
            if let Err(failure) = store.persist(job, &decision).await {
                warn!(%job, %failure, "a decision was not stored, so this term ends");
                return self.retire();
            }
            self.dispatch(Event::Persisted(job, decision));
        }
    }

    /// Handles `event`, and every event that follows from it at once.
    fn handle(&self, state: &mut DriverState, event: Event) {
        if self.retired.is_cancelled() {
            return;
        }
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for effect in state.core.handle(self.clock.now(), event) {
                if let Some(next) = self.carry_out(state, effect) {
                    events.push_back(next);
                }
            }
        }
    }

    /// Returns the event that follows at once, if one does.
    fn carry_out(&self, state: &mut DriverState, effect: Effect) -> Option<Event> {
        match effect {
            Effect::Persist(job, decision) => {
                // With no store, the core's own memory is all there is.
                let Some(queue) = &state.unpersisted else {
                    return Some(Event::Persisted(job, decision));
                };
                queue.send(PendingDecision { job, decision }).ok();
            }
            Effect::Step(job, step) => {
                let start = || StepQueue::start(job, self.step_context());
                let is_last = matches!(step, Step::Close);
                state.steps.entry(job).or_insert_with(start).push(step);
                if is_last {
                    state.steps.remove(&job);
                }
            }
            Effect::Send(worker, message) => {
                if state.outboxes.get(&worker)?.try_send(message).is_err() {
                    return Some(Event::Left(worker));
                }
            }
            Effect::Disconnect(worker) => {
                info!(worker = worker.0, "worker left");
                state.outboxes.remove(&worker);
            }
            Effect::Ended(job) => {
                let receipt = state.core.receipt(self.clock.now(), job)?;
                let Receipt { seconds, error, .. } = &receipt;
                info!(%job, state = receipt.state().word(), seconds, error, "job ended");
                self.endings.send_replace(());
            }
        }
        None
    }

    fn step_context(&self) -> StepContext {
        StepContext {
            core: Arc::new(self.clone()),
            connectors: self.connectors.clone(),
            results: self.results.clone(),
            logs: self.logs.clone(),
            epoch: self.store.as_ref().map_or(0, JobStore::epoch),
            retired: self.retired.clone(),
        }
    }

    /// The only way to the core. A panic there is a broken invariant, after which no decision could
    /// be trusted, so it stops the process. What is stored stays good for the next leader.
    fn with_state<T>(&self, act: impl FnOnce(&mut DriverState) -> T) -> T {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        match panic::catch_unwind(AssertUnwindSafe(|| act(&mut state))) {
            Ok(answer) => answer,
            Err(_) => stop_process(),
        }
    }
}

impl CoreLink for Driver {
    fn report(&self, event: Event) {
        self.dispatch(event);
    }

    fn admit_output(&self, job: JobId, wanted: u64) -> Option<Admission> {
        self.admit(job, Traffic::Output, wanted)
    }
}

fn stop_process() -> ! {
    // Not through the log, which may be turned off. The panic has printed what was broken.
    eprintln!(
        "error: the coordinator's state is inconsistent, so it stops; this is a fault in \
         Shardmill, please report it with the lines above"
    );
    std::process::abort()
}

/// The time since 1970, which does not go back when the system's clock does.
#[derive(Clone, Copy)]
struct SteadyClock {
    started: Instant,
    started_since_1970: Duration,
}

impl SteadyClock {
    fn start() -> Self {
        let started_since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { started: Instant::now(), started_since_1970 }
    }

    fn now(&self) -> Duration {
        self.started_since_1970 + self.started.elapsed()
    }
}

#[cfg(test)]
mod tests {
    use std::{env, os::unix::process::ExitStatusExt, process::Command};

    use super::*;

    /// It runs itself again, as the process that is to stop.
    #[tokio::test]
    async fn a_panic_in_the_core_stops_the_process() {
        const IS_CHILD: &str = "SHARDMILL_TEST_BREAKS_THE_CORE";
        const SIGABRT: i32 = 6;
        if env::var_os(IS_CHILD).is_some() {
            let driver = Driver::start(Connectors::default(), None, LoadedJobs::default());
            driver.view(|core, _| assert!(!core.running().is_empty(), "a broken invariant"));
            return;
        }

        let folder = tempfile::tempdir().unwrap();
        let child = Command::new(env::current_exe().unwrap())
            .args(["a_panic_in_the_core_stops_the_process", "--nocapture"])
            .env(IS_CHILD, "1")
            .current_dir(&folder)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&child.stderr);
        assert_eq!(child.status.signal(), Some(SIGABRT), "{said}");
        assert!(said.contains("a broken invariant") && said.contains("so it stops"), "{said}");
    }
}
