//! One attempt at a task. Its I/O runs on tokio, and its job code on a thread of its own.

mod brake;
mod fold;
mod join;
mod map;
mod pig;
mod progress;
mod python;
mod reading;
mod reduce;
mod seal;
mod skips;
mod sort;
mod stage;
mod streaming;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

pub use progress::Progress;
use reading::Reading;
use shardmill_common::{
    Failure, FailureKind, MIB, Result,
    ids::AttemptId,
    job::{Code, Job},
    key::Order,
    plan::Inherited,
    protocol::{Duty, Outcome, PeerOutputs, Role, Shuffle, Work},
    rpc::Channel,
};
use shardmill_connectors::{Batch, Connectors};
use shardmill_proto::workers_client::WorkersClient;
use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc, oneshot},
    task::JoinHandle,
};

use crate::{
    Functions,
    budget::Budget,
    metrics::Tally,
    runtime::{self, Runtime, combiner::Combiner, python::Pool},
    scratch::Scratch,
    shuffle::{Fetched, Merger, Peers, Segment, Sorter},
};

/// Well above what JavaScript may use, so that runaway recursion is an exception and not a crash.
const STACK_BYTES: usize = 16 * MIB;
/// How long a thread that has been told to halt may take, before its slot is given to another.
const HALT_WAIT: Duration = Duration::from_millis(1500);

/// What all of a worker's tasks share.
pub struct Workshop {
    pub connectors: Connectors,
    pub functions: Functions,
    pub allow_exec: bool,
    pub python: Option<Pool>,
    pub tally: Tally,
    pub scratch: Arc<Scratch>,
    pub peers: Peers,
    pub budget: Budget,
    /// The coordinator counts slots too, but frees one as soon as it has told its attempt to stop.
    pub slots: Semaphore,
    /// Bounds the copies to staging, which take no slot.
    pub copies: Semaphore,
}

#[derive(Clone)]
pub struct Task {
    pub attempt: AttemptId,
    pub job: Arc<Job>,
    pub inherited: Arc<Inherited>,
    pub role: Arc<Role>,
    pub coordinator: WorkersClient<Channel>,
    pub workshop: Arc<Workshop>,
    pub progress: Arc<Progress>,
}

impl Task {
    pub async fn run(self, work: Work) -> Result<Outcome> {
        let workshop = self.workshop.clone();
        let room =
            if matches!(work, Work::Stage { .. }) { &workshop.copies } else { &workshop.slots };
        let _permit = self.unless_stopped(room.acquire()).await?;
        match work {
            Work::Inspect => {
                self.compute(|task| Ok(Outcome::Inspected { has_reduce: task.has_reduce()? })).await
            }
            Work::Map { input, source, splits, terms } => {
                let input = self
                    .job
                    .inputs
                    .get(input)
                    .ok_or_else(|| Failure::internal("a task names no input"))?;
                let reading =
                    Reading::Splits { input: input.clone(), source, splits, route: terms.route };
                self.map(reading, terms.shuffle).await
            }
            Work::Relay { input, shuffle } => {
                let sealed = self.fetch(0, &[input]).await?;
                self.map(Reading::Sealed(Arc::new(sealed)), shuffle).await
            }
            Work::Reduce { partition, inputs, combine, router } => {
                let fetched = self.fetch(partition, &inputs).await?;
                self.progress.note(|insight| insight.fetched_bytes.clone_from(&fetched.bytes));
                self.compute(move |task| {
                    reduce::run(task, fetched, combine, router).map(Outcome::Wrote)
                })
                .await
            }
            Work::Stage { sealed, part, depot, router, is_replay } => {
                let copying = stage::run(&self, sealed, part, depot, router, is_replay);
                self.unless_stopped(copying).await?.map(|()| Outcome::Staged)
            }
        }
    }

    async fn map(self, reading: Reading, shuffle: Option<Shuffle>) -> Result<Outcome> {
        let mut given = map::Given {
            broadcast: self.fetch(0, &self.role.broadcast).await?,
            lookups: Vec::new(),
        };
        for (name, outputs) in &self.role.lookups {
            given.lookups.push((name.clone(), self.fetch(0, outputs).await?));
        }
        self.compute(move |task| map::run(task, reading, &given, shuffle).map(Outcome::Wrote)).await
    }

    async fn fetch(&self, partition: u32, outputs: &[PeerOutputs]) -> Result<Fetched> {
        let Workshop { peers, scratch, tally, .. } = &*self.workshop;
        let fetched = self.unless_stopped(peers.fetch(scratch, partition, outputs)).await??;
        let from_others =
            fetched.bytes.iter().filter(|(url, _)| url.is_some()).map(|(_, bytes)| bytes);
        tally.fetched_bytes.fetch_add(from_others.sum(), Relaxed);
        Ok(fetched)
    }

    fn has_reduce(&self) -> Result<bool> {
        match &self.job.code {
            Code::Python(code) => python::has_reduce(self, code),
            _ => Ok(self.load_runtime()?.abilities().has_reduce),
        }
    }

    async fn compute(
        self,
        work: impl FnOnce(&Self) -> Result<Outcome> + Send + 'static,
    ) -> Result<Outcome> {
        // A Python task does this once it has taken its job's process.
        if let Some(pool) =
            self.workshop.python.as_ref().filter(|_| !matches!(self.job.code, Code::Python(_)))
        {
            pool.shrink_to(self.workshop.slots.available_permits());
        }
        let ((sender, mut outcome), Self { progress, job, .. }) =
            (oneshot::channel(), self.clone());
        let (tokio, span) = (Handle::current(), tracing::Span::current());
        let thread = std::thread::Builder::new().name("slot".into()).stack_size(STACK_BYTES).spawn(
            move || {
                let _contexts = (tokio.enter(), span.enter());
                let result = work(&self);
                self.progress.end_subject();
                if sender.send(result).is_err() {
                    std::fs::remove_file(self.workshop.scratch.output_of(self.attempt)).ok();
                }
            },
        );
        thread.map_err(|error| Failure::unavailable(format!("cannot start a thread: {error}")))?;
        tokio::select! {
            outcome = &mut outcome => return outcome.map_err(|_| Failure::internal("a task panicked"))?,
            () = progress.stop.cancelled() => {}
            () = progress.stalled(job.task_timeout) => {}
        }
        progress.pulse.halt();
        match tokio::time::timeout(HALT_WAIT, outcome).await {
            Ok(Ok(Err(failure))) if failure.kind == FailureKind::Stopped => Err(database_stalled()),
            Ok(outcome) => outcome.map_err(|_| Failure::internal("a task panicked"))?,
            Err(_) => {
                tracing::warn!(
                    "job code does not return; its thread is left running, until it does or the worker stops"
                );
                Err(progress.stuck())
            }
        }
    }

    fn load_runtime(&self) -> Result<Box<dyn Runtime>> {
        runtime::load(
            &self.job,
            &self.inherited,
            &self.workshop.functions,
            self.workshop.budget,
            &self.progress.pulse,
        )
    }

    fn connectors(&self) -> Connectors {
        self.workshop.connectors.for_job(&self.job.label(self.attempt.job))
    }

    /// Writes a map's output for the shuffle, and returns its checksum.
    fn finish_sorting(&self, sorter: Sorter, runtime: &mut dyn Runtime) -> Result<i64> {
        let output = self.workshop.scratch.output_of(self.attempt);
        self.progress.null_keys.store(sorter.null_keys, Relaxed);
        let (checksum, heavy_keys) =
            sorter.finish(runtime, &output, || self.progress.pulse.beat())?;
        // A combiner's output is sorted second, and says less about the keys.
        self.progress.note(|insight| {
            if insight.heavy_keys.is_empty() {
                insight.heavy_keys = heavy_keys;
            }
        });
        Ok(checksum)
    }

    fn key_order(&self) -> Result<Order> {
        Order::new(self.inherited.collation.as_ref())
    }

    fn sorter(&self, partitions: u32, combiner: Option<Combiner>) -> Result<Sorter<'_>> {
        let Workshop { scratch, budget, .. } = &*self.workshop;
        let mut sorter =
            Sorter::new(scratch, self.key_order()?, partitions, budget.sort_bytes(), combiner);
        if let Duty::Side(side) | Duty::Probe(side, _) = self.role.duty {
            sorter.side = Some(side as u8);
        }
        Ok(sorter)
    }

    fn merger(&self, segments: Vec<Segment>) -> Result<Merger> {
        Merger::open(segments, &self.workshop.scratch, self.workshop.budget.sort_bytes(), || {
            self.progress.pulse.beat()
        })
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.progress.stop.run_until_cancelled(work).await.ok_or_else(Failure::stopped)
    }

    /// On a compute thread: starts `read` on tokio, and gives each of its batches to `take` while it reads ahead.
    fn for_each_batch<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        read: impl FnOnce(mpsc::Sender<Batch>) -> F,
        mut take: impl FnMut(Batch) -> Result<()>,
    ) -> Result<T> {
        let (sender, mut batches) = mpsc::channel(1);
        let (tokio, reading) = (Handle::current(), tokio::spawn(read(sender)));
        let pulse = &self.progress.pulse;
        while let Some(batch) = self
            .progress
            .waiting_for_database(|| tokio.block_on(pulse.unless_halted(batches.recv())))?
        {
            take(batch)?;
        }
        tokio.block_on(pulse.unless_halted(joined(reading)))?
    }
}

fn database_stalled() -> Failure {
    Failure::unavailable("the database did not answer within mapreduce.task.timeout")
}

/// Database work runs as a task of its own, because the driver's futures must not be dropped half-way.
async fn joined<T>(work: JoinHandle<Result<T>>) -> Result<T> {
    work.await.map_err(Failure::internal)?
}
