//! A worker with one source and one language, both made for tests, that runs one map at a time.

use std::{
    net::{Ipv4Addr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use async_trait::async_trait;
use bson::{RawArrayBuf, RawBsonRef, RawDocument, rawdoc};
use shardmill_common::{
    Failure, Result, Spec,
    batch::Batch,
    datum::{self, Datum},
    ids::{AttemptId, JobId, TaskId, TaskSetId},
    job::{
        Code, CodeRole, Combine, Destination, Input, JobOptions, Operator, Output, OutputMode,
        ParsedCode, ParsedInput, ParsedOutput,
    },
    plan::{Plan, Route},
    protocol::{
        Locality, MapInput, MapTerms, MapWork, Outcome, Shuffle, SplitsToRead, Summary, TaskKind,
        Work,
    },
    settings::{Key, Settings},
};
use shardmill_connectors::{Connector, Connectors, ReadOutcome, ReadRequest, Sink, Source};
use shardmill_languages::{
    CodeInfo, CodeReport, Language, Languages, MapContext, Pairs, Runtime, TaskEnvironment,
    Watchdog,
};
use shardmill_proto::workers_client::WorkersClient;
use shardmill_rpc::Trust;
use tokio::sync::mpsc;

use crate::{
    budget::MemoryBudget,
    context::WorkerContext,
    scratch::Scratch,
    shuffle::{Merger, Peers, Segment},
    slots::Slots,
    task::{context::TaskContext, status::AttemptStatus},
    writes::WriteLimits,
};

const NAME: &str = "test";
const BATCH_DOCUMENTS: i32 = 10;
const PARTITIONS: u32 = 3;

/// Documents `{_id: n}` from 0, in batches.
#[derive(Clone, Default)]
pub struct CountingSource {
    /// It reads until it has sent at least this many.
    pub end: Arc<AtomicI32>,
    pub sent: Arc<AtomicI32>,
}

#[async_trait]
impl Source for CountingSource {
    async fn plan(&self) -> Result<Plan> {
        Ok(Plan::default())
    }

    async fn read(&self, _: ReadRequest, batches: mpsc::Sender<Batch>) -> Result<ReadOutcome> {
        let mut next = 0;
        while next < self.end.load(SeqCst) {
            let ids = next..next + BATCH_DOCUMENTS;
            let batch: RawArrayBuf = ids.map(|id| rawdoc! {"_id": id}).collect();
            batches.send(batch.into()).await.map_err(|_| Failure::stopped())?;
            next += BATCH_DOCUMENTS;
        }
        self.sent.store(next, SeqCst);
        Ok(ReadOutcome::default())
    }

    fn can_narrow_fields(&self) -> bool {
        true
    }
}

impl Connector for CountingSource {
    fn name(&self) -> &'static str {
        NAME
    }

    fn parse_input(&self, _: &str, _: &Settings) -> Result<Option<ParsedInput>> {
        Ok(None)
    }

    fn parse_output(&self, _: &str, _: OutputMode, _: &Settings) -> Result<Option<ParsedOutput>> {
        Ok(None)
    }

    fn source(&self, _: &Input, _: &str) -> Result<Box<dyn Source>> {
        Ok(Box::new(self.clone()))
    }

    fn sink(&self, _: &Output, _: &str) -> Result<Box<dyn Sink>> {
        Err(Failure::settings("it can only be read"))
    }
}

/// One call of the test's job code.
pub struct MapCall<'a> {
    /// Runtimes are numbered as they are loaded, from 0.
    pub runtime: usize,
    pub id: i32,
    pub watchdog: &'a Watchdog,
    loaded: &'a AtomicUsize,
}

impl MapCall<'_> {
    /// Blocks until so many runtimes have been loaded, which only borrowed slots can bring about.
    pub fn wait_for_runtimes(&self, count: usize) {
        let deadline = Instant::now() + Duration::from_secs(20);
        while self.loaded.load(SeqCst) < count && self.watchdog.beat().is_ok() {
            assert!(Instant::now() < deadline, "the scan did not borrow enough slots");
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

type Hook = Arc<dyn Fn(&MapCall) -> Result<()> + Send + Sync>;

/// Calls a hook for each document, and then emits `_id % 7` and `_id`.
#[derive(Clone)]
struct HookLanguage {
    hook: Hook,
    loaded: Arc<AtomicUsize>,
}

impl Language for HookLanguage {
    fn name(&self) -> &'static str {
        NAME
    }

    fn keys(&self) -> &'static [Key] {
        &[]
    }

    fn parse(&self, _: &Settings, _: CodeRole) -> Result<Option<ParsedCode>> {
        Ok(None)
    }

    fn runs_in_worker(&self) -> bool {
        false
    }

    fn load(&self, _: &Code, _: &Operator, given: TaskEnvironment) -> Result<Box<dyn Runtime>> {
        Ok(Box::new(HookRuntime {
            language: self.clone(),
            number: self.loaded.fetch_add(1, SeqCst),
            environment: given,
            mapped: 0,
        }))
    }
}

struct HookRuntime {
    language: HookLanguage,
    number: usize,
    environment: TaskEnvironment,
    mapped: i64,
}

impl HookRuntime {
    fn map_one(&mut self, document: &RawDocument, task: &mut dyn MapContext) -> Result<()> {
        let id = document.get_i32("_id")?;
        let call = MapCall {
            runtime: self.number,
            id,
            watchdog: &self.environment.watchdog,
            loaded: &self.language.loaded,
        };
        if let Err(failure) = (self.language.hook)(&call) {
            return task.skip(document, failure);
        }
        self.mapped += 1;
        let mut pairs = Pairs::default();
        pairs.push(|out| -> Result<()> {
            datum::write(RawBsonRef::Int32(id % 7), out);
            datum::write(RawBsonRef::Int32(id), out);
            Ok(())
        })?;
        task.write_pairs(&pairs, None)
    }
}

impl Runtime for HookRuntime {
    fn describe(&self) -> CodeInfo {
        CodeInfo::default()
    }

    fn map(&mut self, task: &mut dyn MapContext) -> Result<()> {
        while let Some(batch) = task.next_batch()? {
            for document in batch.documents()? {
                task.count_documents(1)?;
                self.map_one(document?, task)?;
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> CodeReport {
        CodeReport { counters: vec![("test.mapped".into(), self.mapped)], ..CodeReport::default() }
    }
}

#[derive(Clone, Copy)]
pub struct MapSetup {
    pub slots: u32,
    pub documents: i32,
    pub is_scan: bool,
    pub max_failed_documents: u64,
    pub task_timeout: Option<Duration>,
}

pub struct TestMap {
    pub task: Arc<TaskContext>,
    pub source: CountingSource,
    loaded: Arc<AtomicUsize>,
    is_scan: bool,
}

impl TestMap {
    pub fn new(
        setup: MapSetup,
        hook: impl Fn(&MapCall) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let source = CountingSource::default();
        source.end.store(setup.documents, SeqCst);
        let language = HookLanguage { hook: Arc::new(hook), loaded: Arc::default() };
        let scratch = Arc::new(Scratch::create(None).unwrap());
        let worker = WorkerContext {
            name: "here".into(),
            connectors: Connectors::default().with(source.clone()),
            languages: Languages::default().with(language.clone()),
            files: Default::default(),
            peers: Peers::new(Trust::default(), scratch.clone()),
            scratch,
            budget: MemoryBudget::new(Some(setup.slots), None, 1).unwrap(),
            cores: 1,
            slots: Slots::new(setup.slots as usize),
            writes: WriteLimits::new(1),
            running_writes: Default::default(),
            counters: Default::default(),
        };
        let task = TaskContext {
            attempt: AttemptId {
                job: JobId(1),
                task: TaskId { set: TaskSetId(0), index: 0 },
                epoch: 0,
                number: 1,
            },
            options: Arc::new(JobOptions {
                max_failed_documents: setup.max_failed_documents,
                ..JobOptions::default()
            }),
            operator: Arc::new(Operator {
                code: Some(Code { language: NAME.into(), ..Code::default() }),
                shortcuts: true,
                task_timeout: setup.task_timeout,
                ..Operator::default()
            }),
            code_context: Arc::default(),
            destination: Destination::Client,
            kind: TaskKind::Plain,
            coordinator: WorkersClient::new(Trust::default().channel(&no_coordinator()).unwrap()),
            worker: Arc::new(worker),
            status: AttemptStatus::new(),
        };
        Self { task: Arc::new(task), source, loaded: language.loaded, is_scan: setup.is_scan }
    }

    pub async fn run(&self) -> Result<Summary> {
        let work = MapWork {
            input: MapInput::Splits(SplitsToRead {
                input_id: Default::default(),
                input: Input { connector: NAME.into(), ..Input::default() },
                planned: Spec::default(),
                splits: vec![Spec::default()],
                max_batch_documents: None,
                sample: None,
            }),
            terms: MapTerms {
                route: Route::Default,
                locality: Locality::Local,
                is_scan: self.is_scan,
                shuffle: Some(Shuffle { partitions: PARTITIONS, combine: Combine::Never }),
            },
            broadcast: Vec::new(),
            lookups: Vec::new(),
        };
        match crate::task::run(&self.task, Work::Map(work)).await? {
            Outcome::Computed(summary) => Ok(summary),
            other => panic!("a map gave {other:?}"),
        }
    }

    pub fn runtimes(&self) -> usize {
        self.loaded.load(SeqCst)
    }

    /// The values in the attempt's output, sorted.
    pub fn shuffled_ids(&self) -> Vec<i32> {
        let scratch = &self.task.worker.scratch;
        let mut ids = Vec::new();
        for partition in 0..PARTITIONS {
            let segment = Segment::of_output(scratch, self.task.attempt, partition).unwrap();
            let mut merger = Merger::open(vec![segment], scratch, 0, &Watchdog::default()).unwrap();
            while merger.next_key(&mut Vec::new()).unwrap() {
                while let Some(values) = merger.next_values().unwrap() {
                    ids.extend(Datum::all(values).map(|id| id.value().unwrap().as_i32().unwrap()));
                }
            }
        }
        ids.sort();
        ids
    }
}

/// An address that hangs up at once. A task with no rate does without its coordinator.
fn no_coordinator() -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || while listener.accept().is_ok() {});
    address.to_string()
}
