//! A connector that Shardmill has never heard of: it reads a count, and writes to a list.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicI32, Ordering::SeqCst},
    },
};

use async_trait::async_trait;
use bson::{Document, RawArrayBuf, rawdoc};
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result, Spec,
    batch::Batch,
    datum,
    ids::LocationId,
    job::{Input, Output, OutputMode, ParsedInput, ParsedOutput},
    plan::{Location, Plan, PlannedInput, Scan, Split},
    settings::Settings,
};
use shardmill_connectors::{
    Claim, Committer, Connector, JobRun, PartlyPublished, Published, ReadOutcome, ReadRequest,
    Sink, Source, StagedOutput, WriteRequest,
};
use tokio::sync::mpsc;

const NAME: &str = "memory";
/// The numbers below 100, in four splits.
pub const HUNDRED: &str = "memory://hundred";
/// One scan, which counts on until [`Contents::is_complete`] is set.
pub const OPEN_ENDED: &str = "memory://open-ended";
pub const LIST: &str = "memory://list";
const BATCH: i32 = 25;

#[derive(Clone, Default)]
pub struct Memory(pub Arc<Contents>);

#[derive(Default)]
pub struct Contents {
    pub is_complete: AtomicBool,
    /// How many numbers the open-ended scan has sent.
    pub counted: AtomicI32,
    pub list: Mutex<Vec<Document>>,
    staging: Mutex<BTreeMap<usize, Vec<Document>>>,
}

#[derive(Serialize, Deserialize)]
struct Numbers {
    /// `None` for the open-ended scan.
    first: Option<i32>,
}

impl Connector for Memory {
    fn name(&self) -> &'static str {
        NAME
    }

    fn parse_input(&self, place: &str, _: &Settings) -> Result<Option<ParsedInput>> {
        if ![HUNDRED, OPEN_ENDED].contains(&place) {
            return Ok(None);
        }
        let input = Input { connector: NAME.into(), spec: Spec::default(), shown: place.into() };
        Ok(Some(ParsedInput { input, identity: place.into(), requirements: Vec::new() }))
    }

    fn parse_output(
        &self,
        place: &str,
        mode: OutputMode,
        _: &Settings,
    ) -> Result<Option<ParsedOutput>> {
        if place != LIST {
            return Ok(None);
        }
        let output = Output {
            connector: NAME.into(),
            spec: Spec::default(),
            shown: place.into(),
            mode: mode.mode,
        };
        Ok(Some(ParsedOutput { output, identity: vec![place.into()], requirements: Vec::new() }))
    }

    fn source(&self, input: &Input, _: &str) -> Result<Box<dyn Source>> {
        Ok(Box::new(Counter { memory: self.clone(), is_open_ended: input.shown == OPEN_ENDED }))
    }

    fn sink(&self, _: &Output, _: &str) -> Result<Box<dyn Sink>> {
        Ok(Box::new(self.clone()))
    }
}

struct Counter {
    memory: Memory,
    is_open_ended: bool,
}

#[async_trait]
impl Source for Counter {
    async fn plan(&self) -> Result<Plan> {
        let mut plan = Plan { method: "by counting".into(), ..Plan::default() };
        let mut location = Location::nowhere("memory is on no host");
        for first in (0..100).step_by(BATCH as usize) {
            let spec = Spec::new(&Numbers { first: Some(first) })?;
            plan.splits.push(Split { location: LocationId(0), bytes: 1000, spec });
        }
        if self.is_open_ended {
            location.scans.push(Scan { bytes: 4000, spec: Spec::new(&Numbers { first: None })? });
        }
        plan.locations.push(location);
        plan.inputs.push(PlannedInput::default());
        Ok(plan)
    }

    async fn read(
        &self,
        request: ReadRequest,
        batches: mpsc::Sender<Batch>,
    ) -> Result<ReadOutcome> {
        let contents = &self.memory.0;
        for split in request.splits {
            if let Some(first) = split.decode::<Numbers>()?.first {
                send(first, &batches).await?;
                continue;
            }
            while !contents.is_complete.load(SeqCst) {
                send(contents.counted.fetch_add(BATCH, SeqCst), &batches).await?;
            }
        }
        Ok(ReadOutcome::default())
    }
}

async fn send(first: i32, batches: &mpsc::Sender<Batch>) -> Result<()> {
    let documents: RawArrayBuf = (first..first + BATCH).map(|n| rawdoc! {"n": n}).collect();
    batches.send(documents.into()).await.map_err(|_| Failure::stopped())
}

#[async_trait]
impl Sink for Memory {
    fn name(&self) -> String {
        LIST.into()
    }

    async fn write(&self, request: WriteRequest) -> Result<()> {
        let mut documents = Vec::new();
        request.results.for_each_block(&mut |block| {
            for document in datum::documents(&block) {
                documents.push(document?.try_into()?);
            }
            Ok(())
        })?;
        self.0.staging.lock().unwrap().insert(request.part, documents);
        Ok(())
    }

    async fn claim(&self, _: &JobRun) -> Result<Box<dyn Claim>> {
        Err(Failure::settings("a list remembers no job, so the job can have no id"))
    }

    async fn open(&self, _: &JobRun, _: &Plan) -> Result<Box<dyn Committer>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Committer for Memory {
    fn name(&self) -> String {
        LIST.into()
    }

    fn describe(&self) -> String {
        "the list is replaced".into()
    }

    async fn prepare(&mut self) -> Result<Spec> {
        self.0.staging.lock().unwrap().clear();
        Ok(Spec::default())
    }

    async fn lease(&mut self) -> Result<Option<Published>> {
        Ok(None)
    }

    async fn verify(&mut self, documents: u64) -> Result<()> {
        let staged: usize = self.0.staging.lock().unwrap().values().map(Vec::len).sum();
        if staged as u64 != documents {
            return Err(Failure::data(format!("staging has {staged} of {documents} results")));
        }
        Ok(())
    }

    async fn publish(&mut self, _: StagedOutput, _: &Published) -> Result<Option<PartlyPublished>> {
        let staging = std::mem::take(&mut *self.0.staging.lock().unwrap());
        *self.0.list.lock().unwrap() = staging.into_values().flatten().collect();
        Ok(None)
    }

    async fn close(self: Box<Self>) -> Vec<String> {
        Vec::new()
    }

    async fn hand_over(self: Box<Self>) {}
}
