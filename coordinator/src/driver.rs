//! Feeds events to the core, and carries out its effects.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use shardmill_common::{
    Failure, Result,
    ids::{JobId, WorkerId},
    job::Job,
    protocol::{self, KeptMap, Registration},
    settings::Settings,
};
use shardmill_connectors::Connectors;
use shardmill_proto::{Admission, Frame, receipt};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tracing::{error, info, warn};

use crate::{
    core::{Core, Decision, Effect, Ended, Event, Order, Saved},
    logs::Logs,
    results::Results,
    steps::Steps,
    store::Store,
};

pub const TICK: Duration = Duration::from_millis(100);
/// A worker that falls this many messages behind is as good as gone.
const OUTBOX_MESSAGES: usize = 16_384;

type Outbox = mpsc::Sender<Result<Frame, Status>>;

/// One term of leadership.
#[derive(Clone)]
pub struct Driver {
    state: Arc<Mutex<State>>,
    /// When it started, by a clock that never goes back and by the calendar.
    started: (Instant, Duration),
    /// With the term's epoch.
    pub store: Option<(Store, u32)>,
    /// Held from looking a name up until its job is in the core.
    admission: Arc<tokio::sync::Mutex<()>>,
    pub connectors: Connectors,
    pub results: Results,
    pub logs: Logs,
    /// Changes whenever a job ends.
    pub endings: watch::Sender<()>,
    pub retired: CancellationToken,
    is_embedded: bool,
}

#[derive(Default)]
struct State {
    core: Core,
    outboxes: HashMap<WorkerId, Outbox>,
    steps: HashMap<JobId, Steps>,
    /// The core bounds the decisions that each job has waiting.
    unpersisted: Option<mpsc::UnboundedSender<(JobId, Decision)>>,
    registrations: u64,
}

impl Driver {
    pub fn start(
        connectors: Connectors,
        store: Option<(Store, u32)>,
        running: Vec<(JobId, Saved)>,
        history: Vec<Ended>,
        is_embedded: bool,
    ) -> Self {
        let core = Core::new(store.as_ref().map_or(0, |(_, epoch)| *epoch), history);
        let driver = Self {
            state: Arc::new(Mutex::new(State { core, ..State::default() })),
            started: (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            store: store.clone(),
            admission: Arc::default(),
            connectors,
            results: Results::default(),
            logs: Logs::default(),
            endings: watch::Sender::new(()),
            retired: CancellationToken::new(),
            is_embedded,
        };
        if let Some((store, epoch)) = store {
            let (unpersisted, decisions) = mpsc::unbounded_channel();
            driver.lock().unpersisted = Some(unpersisted);
            tokio::spawn(driver.clone().persist(store, epoch, decisions));
        }
        running.into_iter().for_each(|(id, saved)| driver.dispatch(Event::Resumed(id, saved)));
        tokio::spawn(driver.clone().keep_time());
        driver
    }

    /// Ends the term. Workers are cut off, and jobs are left as they are for the next leader.
    pub fn retire(&self) {
        let mut state = self.lock();
        self.retired.cancel();
        *state = State::default();
    }

    async fn keep_time(self) {
        while self.retired.run_until_cancelled(tokio::time::sleep(TICK)).await.is_some() {
            self.dispatch(Event::Tick);
            self.results.discard_old();
        }
    }

    async fn persist(
        self,
        store: Store,
        epoch: u32,
        mut decisions: mpsc::UnboundedReceiver<(JobId, Decision)>,
    ) {
        while let Some((job, decision)) = decisions.recv().await {
            if let Err(failure) = store.persist(epoch, job, &decision).await {
                warn!(%job, %failure, "a decision was not stored, so this term ends");
                return self.retire();
            }
            self.dispatch(Event::Persisted(job, decision));
        }
    }

    fn now(&self) -> Duration {
        self.started.1 + self.started.0.elapsed()
    }

    /// Looks at the core as it is now.
    pub fn view<T>(&self, look: impl FnOnce(&Core, Duration) -> T) -> T {
        look(&self.lock().core, self.now())
    }

    /// The error says why the job cannot follow it.
    pub fn order(&self, job: JobId, order: Order) -> Result<(), &'static str> {
        let mut state = self.lock();
        state.core.objection(job, order).map_or(Ok(()), Err)?;
        self.run(&mut state, Event::Ordered(job, order));
        Ok(())
    }

    /// `None` if there is no such job.
    pub fn admit(&self, job: JobId, is_output: bool, documents: u64) -> Option<Admission> {
        let mut state = self.lock();
        state.core.admit(self.now(), job, is_output, documents)
    }

    /// Starts a job, unless it is a repeat of one that is running or has its result. Returns the id that users know it by.
    pub async fn submit(self, settings: Settings) -> Result<String> {
        let (id, job) = (JobId::random(), self.job_of(&settings)?);
        let _turn = self.admission.lock().await;
        if let Some(name) = &job.name
            && let Some((earlier, fingerprint)) = self.view(|core, _| core.find(name))
            && self.stands(earlier)
        {
            return job.check_repeats(&fingerprint).map(|()| name.clone());
        }
        self.view(|core, _| core.check_room())?;
        if let Some((store, epoch)) = &self.store {
            // The store may have the job all the same, and only a new term would find it.
            store.accept(*epoch, id, &job, settings).await.inspect_err(|_| self.retire())?;
        }
        info!(job = %id, name = job.name, input = job.describe_inputs(), "job submitted");
        let known_as = job.label(id);
        self.dispatch(Event::Submitted(id, Arc::new(job)));
        Ok(known_as)
    }

    /// Refuses a job that would wait for ever, for a worker that cannot come.
    pub fn job_of(&self, settings: &Settings) -> Result<Job> {
        let job = Job::parse(settings)?;
        if self.is_embedded
            && let Some(lacking) =
                self.view(|core, _| core.registrations()).iter().find_map(|it| it.lacks(&job))
        {
            let advice = "check the name, or submit to a coordinator whose workers have it";
            return Err(Failure::settings(format!("this binary lacks {lacking}")).advise(advice));
        }
        Ok(job)
    }

    /// Whether a job makes a repeat of it needless.
    fn stands(&self, job: JobId) -> bool {
        self.view(|core, now| core.receipt(now, job)).is_some_and(|receipt| match receipt.state() {
            receipt::State::Succeeded => {
                !receipt.has_results || self.results.published(job).is_some()
            }
            state => !state.has_ended(),
        })
    }

    /// Registers a worker, and returns the stream of messages for it.
    pub fn attach(
        &self,
        registration: Registration,
        kept: Vec<KeptMap>,
    ) -> (WorkerId, mpsc::Receiver<Result<Frame, Status>>) {
        let (outbox, messages) = mpsc::channel(OUTBOX_MESSAGES);
        let mut state = self.lock();
        state.registrations += 1;
        let id = WorkerId(state.registrations);
        state.outboxes.extend((!self.retired.is_cancelled()).then_some((id, outbox)));
        info!(
            worker = id.0,
            host = registration.host.name,
            slots = registration.slots,
            "worker joined"
        );
        self.run(&mut state, Event::Joined(id, registration, kept));
        (id, messages)
    }

    pub fn dispatch(&self, event: Event) {
        self.run(&mut self.lock(), event);
    }

    fn run(&self, state: &mut State, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front().filter(|_| !self.retired.is_cancelled()) {
            for effect in state.core.handle(self.now(), event) {
                events.extend(self.carry_out(state, effect));
            }
        }
    }

    /// Never waits. Returns the event that follows at once, if one does.
    fn carry_out(&self, state: &mut State, effect: Effect) -> Option<Event> {
        match effect {
            Effect::Persist(job, decision) => match &state.unpersisted {
                Some(queue) => drop(queue.send((job, decision))),
                // With no store, the core's own memory is all there is.
                None => return Some(Event::Persisted(job, decision)),
            },
            Effect::Step(job, step) => {
                state.steps.entry(job).or_insert_with(|| Steps::start(job, self.clone())).push(step)
            }
            Effect::Send(worker, message) => {
                let frame = protocol::to_frame(&message)
                    .inspect_err(|failure| error!(%failure, "cannot encode a message"));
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
                let receipt = state.core.receipt(self.now(), job)?;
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
