//! Feeds events to the core, and carries out its effects.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use shardmill_common::{
    Result,
    ids::{JobId, WorkerId},
    job::Job,
    protocol::{self, Registration},
};
use shardmill_connectors::Connectors;
use shardmill_proto::Frame;
use tokio::sync::{mpsc, watch};
use tonic::Status;
use tracing::{error, info};

use crate::{
    core::{Core, Effect, Event},
    results::Results,
    steps::Steps,
};

pub const TICK: Duration = Duration::from_millis(100);
/// A worker that falls this many messages behind is as good as gone.
const OUTBOX_MESSAGES: usize = 16_384;

type Outbox = mpsc::Sender<Result<Frame, Status>>;

#[derive(Clone)]
pub struct Driver {
    state: Arc<Mutex<State>>,
    started: Instant,
    pub connectors: Connectors,
    pub results: Results,
    /// Changes whenever a job ends.
    pub endings: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    core: Core,
    outboxes: HashMap<WorkerId, Outbox>,
    steps: HashMap<JobId, Steps>,
    registrations: u64,
}

impl Driver {
    pub fn new(connectors: Connectors) -> Self {
        Self {
            state: Arc::default(),
            started: Instant::now(),
            connectors,
            results: Results::default(),
            endings: watch::Sender::new(()),
        }
    }

    /// Looks at the core as it is now.
    pub fn view<T>(&self, look: impl FnOnce(&Core, Duration) -> T) -> T {
        look(&self.lock().core, self.started.elapsed())
    }

    pub fn submit(&self, job: Job) -> Result<JobId> {
        let (id, mut state) = (JobId::random(), self.lock());
        state.core.check_room()?;
        info!(job = %id, input = %job.input, "job submitted");
        self.run(&mut state, Event::Submitted(id, Arc::new(job)));
        Ok(id)
    }

    /// Registers a worker, and returns the stream of messages for it.
    pub fn attach(&self, registration: Registration) -> (WorkerId, mpsc::Receiver<Result<Frame, Status>>) {
        let (outbox, messages) = mpsc::channel(OUTBOX_MESSAGES);
        let mut state = self.lock();
        state.registrations += 1;
        let id = WorkerId(state.registrations);
        state.outboxes.insert(id, outbox);
        info!(worker = id.0, host = registration.host.name, slots = registration.slots, "worker joined");
        self.run(&mut state, Event::Joined(id, registration));
        (id, messages)
    }

    pub fn dispatch(&self, event: Event) {
        self.run(&mut self.lock(), event);
    }

    fn run(&self, state: &mut State, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for effect in state.core.handle(self.started.elapsed(), event) {
                events.extend(self.carry_out(state, effect));
            }
        }
    }

    /// Never waits. Returns the event that follows at once, if one does.
    fn carry_out(&self, state: &mut State, effect: Effect) -> Option<Event> {
        match effect {
            // The store is this process's memory, where the core already holds the decision.
            Effect::Persist(decision) => return Some(Event::Persisted(decision)),
            Effect::Step(job, step) => {
                state.steps.entry(job).or_insert_with(|| Steps::start(job, self.clone())).push(step)
            }
            Effect::Send(worker, message) => {
                let frame =
                    protocol::to_frame(&message).inspect_err(|failure| error!(%failure, "cannot encode a message"));
                if state.outboxes.get(&worker)?.try_send(frame.map_err(Status::from)).is_err() {
                    return Some(Event::Left(worker));
                }
            }
            Effect::Disconnect(worker) => {
                info!(worker = worker.0, "worker left");
                state.outboxes.remove(&worker);
            }
            Effect::Ended(job) => {
                state.steps.remove(&job);
                let receipt = state.core.receipt(self.started.elapsed(), job)?;
                info!(%job, state = receipt.state().word(), seconds = receipt.seconds, error = receipt.error, "job ended");
                self.endings.send_replace(());
            }
        }
        None
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
