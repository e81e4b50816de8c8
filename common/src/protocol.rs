//! What the coordinator and a worker say to each other on the worker's stream.

use std::{iter::Sum, ops::Add, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use shardmill_proto::Frame;

use crate::{
    Failure, Result,
    host::Host,
    ids::{AttemptId, JobId},
    job::{Code, Combine, Job, Join, Sort},
    plan::{Inherited, Route, Source, Split, Staging},
};

/// Raise this whenever a message here, or the format of shuffle files, changes.
pub const VERSION: u32 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToCoordinator {
    /// The first message, with the maps that the worker has kept from an earlier connection.
    Register(Registration, Vec<KeptMap>),
    /// Sent at least once a second, however busy the worker is.
    Heartbeat(Vec<(AttemptId, Pace)>),
    Finished(AttemptId, Result<Outcome>),
    /// What job code has said since the last such message. It comes before the attempt's `Finished`.
    Said(JobId, Remarks),
    /// The job's attempts have stopped and its files are gone.
    Released(JobId),
    Usage(Usage),
    /// The worker is about to stop, and wants no new tasks.
    Draining,
}

/// What a worker takes of its host.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// 0 where the system does not say.
    pub resident_bytes: u64,
    pub disk_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Remarks {
    /// From `print`, or a program's standard error.
    pub lines: Vec<String>,
    /// Lines that came too fast to be kept.
    pub dropped: u64,
    /// The latest that a program has set.
    pub status: Option<String>,
    /// The document that map failed on, as JSON.
    pub culprit: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToWorker {
    Start(Box<Assignment>),
    /// Stop the attempt, and delete its file if it has made one.
    Abort(AttemptId),
    /// Stop the job's attempts and delete its files.
    Release(JobId),
    /// Nothing needs this draining worker any more.
    Dismiss,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    pub host: Host,
    /// Where peers fetch its files.
    pub address: String,
    pub serves_tls: bool,
    pub is_draining: bool,
    pub slots: u32,
    pub memory_bytes: u64,
    pub mappers: Vec<String>,
    pub reducers: Vec<String>,
    pub reaches_files: bool,
    pub runs_programs: bool,
    /// The version of its interpreter, if it has one and may use it.
    pub python: Option<String>,
    pub labels: Vec<String>,
}

impl Registration {
    pub fn url(&self) -> String {
        format!("{}://{}", if self.serves_tls { "https" } else { "http" }, self.address)
    }

    /// What this worker lacks to run `job`, if anything.
    pub fn lacks(&self, job: &Job) -> Option<String> {
        if !self.is_meant_for(job) {
            return job.worker_label.as_ref().map(|label| format!("--label {label}"));
        }
        job.parts().find_map(|part| self.lacks_for_part(part))
    }

    fn lacks_for_part(&self, job: &Job) -> Option<String> {
        if let Code::Native { mapper, reducer } = &job.code {
            let missing = |role, name, known: &[String]| {
                (!known.contains(name))
                    .then(|| format!("the native {role} {name:?} (known: {})", known.join(", ")))
            };
            let lacking = missing("mapper", mapper, &self.mappers)
                .or_else(|| missing("reducer", reducer.as_ref()?, &self.reducers));
            if lacking.is_some() {
                return lacking;
            }
        }
        self.lacks_to_execute(&job.code)
            .or_else(|| (job.uses_files() && !self.reaches_files).then(|| "a --file-root".into()))
    }

    pub fn is_meant_for(&self, job: &Job) -> bool {
        job.worker_label.as_ref().is_none_or(|label| self.labels.contains(label))
    }

    /// What it lacks to run `code` outside its own process.
    pub fn lacks_to_execute(&self, code: &Code) -> Option<String> {
        match code {
            _ if code.executes() && !self.runs_programs => Some("--allow-exec".into()),
            Code::Python(python) => match (python.version(), self.python.as_deref()) {
                (_, None) => Some("a --python".into()),
                (Some(needed), Some(own)) if needed != own => Some(format!(
                    "Python {needed} as its --python ({} has Python {own})",
                    self.host.name
                )),
                _ => None,
            },
            _ => None,
        }
    }
}

/// A map that went on, or whose output was kept, while its worker had no coordinator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptMap {
    pub attempt: AttemptId,
    pub terms: MapTerms,
    /// `None` while it runs.
    pub summary: Option<Summary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub job: Arc<Job>,
    pub inherited: Arc<Inherited>,
    pub work: Work,
    pub role: Role,
}

/// A task's part in a pipeline.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Role {
    pub duty: Duty,
    /// What a map needs all of for its duty: the other side of a join, or a sort's samples.
    pub broadcast: Vec<PeerOutputs>,
    /// The results of other stages that job code may look up, by their names.
    pub lookups: Vec<(String, Vec<PeerOutputs>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Duty {
    #[default]
    Plain,
    /// A map whose pairs are marked as those of one side of a join.
    Side(usize),
    /// The same, but it then joins them with the side that is broadcast.
    Probe(usize, Join),
    /// A reduce that brings the sides together.
    Join(Join),
    /// A map that gives only this many of its documents' sort keys.
    Sample(Sort, usize),
    /// The map or the reduce of a sort.
    Sort(Sort),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// Loads the script and reports which functions it defines, since the coordinator runs no job code.
    Inspect,
    /// Reads and maps splits.
    Map { input: usize, source: Source, splits: Vec<Split>, terms: MapTerms },
    /// Maps what one task of an earlier stage has sealed.
    Relay { input: PeerOutputs, shuffle: Option<Shuffle> },
    /// Reduces one partition of the map outputs to a sealed part of the result.
    Reduce { partition: u32, inputs: Vec<PeerOutputs>, combine: Combine, router: Option<String> },
    /// Copies a sealed file to where results wait until all are there. It takes no slot.
    /// `part` is its place among the files of its output.
    Stage { sealed: AttemptId, part: usize, depot: Depot, router: Option<String>, is_replay: bool },
}

/// Where results are staged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Depot {
    Coordinator,
    Collection(Staging),
    Folder(PathBuf),
    /// An earlier run has published this output.
    Nowhere,
}

/// How one attempt at a map reads and writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MapTerms {
    pub route: Route,
    pub locality: Locality,
    /// With none, its output is a sealed part of the result.
    pub shuffle: Option<Shuffle>,
}

/// Whether splits are read on their own host and, if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Locality {
    Local,
    NoPlace,
    NoWorker,
    WorkersBusy,
    Rerouted,
    ChunkMoved,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shuffle {
    pub partitions: u32,
    pub combine: Combine,
}

/// The map outputs that one worker holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerOutputs {
    /// `None` is the worker that gets this message.
    pub url: Option<String>,
    pub attempts: Vec<AttemptId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Inspected { has_reduce: bool },
    Wrote(Summary),
    Staged,
}

/// Describes the file that an attempt left on its worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub counts: Counts,
    /// Independent of order, so that it shows whether a rerun gave the same records.
    pub checksum: i64,
    /// A chunk that it read may have left its shard, so the read was not certainly local.
    pub chunks_moved: bool,
    /// How many of a map's pairs had null as their key.
    pub null_keys: u64,
    pub skipped: Vec<Skipped>,
    /// What its programs counted, as `group.name` and amount.
    pub counters: Vec<(String, i64)>,
    /// Each with the number of documents that it is about.
    pub warnings: Vec<(String, i64)>,
    pub insight: Option<Box<Insight>>,
}

/// What an attempt saw that only people need to know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Insight {
    pub read_bytes: u64,
    /// From each of a reducer's [`PeerOutputs`], by its `url`.
    pub fetched_bytes: Vec<(Option<String>, u64)>,
    pub sealed_bytes: u64,
    /// The keys that a map emitted most, as JSON, and how often.
    pub heavy_keys: Vec<(String, u64)>,
    /// Its first results, as JSON.
    pub preview: Vec<String>,
}

/// A document that map failed on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub id: String,
    pub error: String,
}

impl Skipped {
    /// The failure of a job that has skipped `allowed` documents already.
    pub fn beyond(&self, allowed: u64) -> Failure {
        Failure::job_code(&self.error)
            .advise(format_args!("that is more than shardmill.max_failed_documents, {allowed}"))
    }
}

/// How a running attempt is getting on.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pace {
    pub counts: Counts,
    pub read_bytes: u64,
    /// It has spent most of its time waiting for documents, so a second reader of its server would not help.
    pub waits_on_database: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub input: u64,
    pub emitted: u64,
    pub output: u64,
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input + other.input,
            emitted: self.emitted + other.emitted,
            output: self.output + other.output,
        }
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

/// BSON's top level must be a document, and a message may be a bare name.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    message: T,
}

pub fn to_frame(message: &impl Serialize) -> Result<Frame> {
    let bytes = bson::serialize_to_vec(&Envelope { message }).map_err(Failure::internal)?;
    Ok(Frame { protocol_version: VERSION, message: bytes.into() })
}

pub fn from_frame<T: DeserializeOwned>(frame: &Frame) -> Result<T> {
    if frame.protocol_version != VERSION {
        return Err(Failure::settings(format!(
            "protocol version {} met version {VERSION}; run one release of Shardmill on the coordinator and all workers",
            frame.protocol_version
        )));
    }
    let envelope: Envelope<T> =
        bson::deserialize_from_slice(&frame.message).map_err(Failure::internal)?;
    Ok(envelope.message)
}
