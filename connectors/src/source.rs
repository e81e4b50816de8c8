//! Reading one input.

use async_trait::async_trait;
use bson::{Document, RawDocumentBuf};
use shardmill_common::{
    Result, Spec,
    batch::{Batch, MalformedRecord},
    ids::InputId,
    job::{Job, cannot_be_incremental, cannot_commit_by_task},
    plan::{Plan, Route},
};
use tokio::sync::mpsc;

use crate::watched_source::WatchedSource;

/// An input that the coordinator cuts into splits, and that workers read.
///
/// A document that does not change during the job must be in exactly one split, however often and
/// by whichever route each split is read. A source that cannot show this of a read fails it as
/// [`Inexact`](shardmill_common::FailureKind::Inexact).
///
/// Planning and reading happen in different processes, so a source keeps no state between calls.
#[async_trait]
pub trait Source: Send + Sync {
    /// A plan with this as its only input. It writes nothing, and rides out a cut connection.
    async fn plan(&self) -> Result<Plan>;

    /// Sends the documents of some splits to `batches`. They are all there only if it returns `Ok`.
    ///
    /// It fails as `Stopped` soon after the receiver is dropped.
    async fn read(&self, request: ReadRequest, batches: mpsc::Sender<Batch>)
    -> Result<ReadOutcome>;

    /// `None` if it cannot be the input of a job that commits by task.
    fn resumable(&self) -> Option<&dyn ResumableSource> {
        None
    }

    /// `None` if it cannot be the input of an incremental job.
    fn watched(&self) -> Option<&dyn WatchedSource> {
        None
    }

    /// Whether [`ReadRequest::fields`] would make a read cheaper.
    fn can_narrow_fields(&self) -> bool {
        false
    }

    /// How the input compares text, given the spec that its plan had for it.
    fn collation(&self, _planned: &Spec) -> Result<InputCollation> {
        Ok(InputCollation::Unknown)
    }

    /// The time zone in which the store runs code, in words, if that is known not to be UTC.
    async fn time_zone(&self) -> Option<String> {
        None
    }

    /// The functions and values that the store keeps for job code, by name. `None` if it is of a
    /// kind that keeps none.
    async fn stored_code(&self, _warnings: &mut Vec<String>) -> Result<Option<Document>> {
        Ok(None)
    }

    /// What `explain` should say of this input, beyond what any plan shows.
    fn explain(&self, _request: ExplainRequest) -> Result<InputNotes> {
        Ok(InputNotes::default())
    }
}

/// An input whose splits can be read from the middle.
#[async_trait]
pub trait ResumableSource: Send + Sync {
    /// Sends the records of one split that come after `request.after`, in an order that no write of
    /// the job can change. It fails as `Stopped` soon after the receiver is dropped.
    async fn read_on(
        &self,
        request: ResumedRead,
        out: mpsc::Sender<Vec<MarkedRecord>>,
    ) -> Result<()>;
}

pub struct ResumedRead {
    /// It has one split.
    pub read: ReadRequest,
    /// The position of an earlier [`MarkedRecord`]. `None` is the start.
    pub after: Option<RawDocumentBuf>,
    /// Asks for only these top-level fields, whatever the input's own projection.
    pub only_keys: Option<Vec<String>>,
}

pub struct MarkedRecord {
    pub content: Result<RawDocumentBuf, MalformedRecord>,
    /// `None` if a read could not go on between this record and the next. It is stored.
    pub position: Option<RawDocumentBuf>,
}

impl dyn Source {
    /// [`Source::resumable`], with the refusal for a source that is not.
    pub fn as_resumable(&self) -> Result<&dyn ResumableSource> {
        self.resumable()
            .ok_or_else(|| cannot_commit_by_task("an input cannot be read from the middle"))
    }

    /// [`Source::watched`], with the refusal for a source that is not.
    pub fn as_watched(&self) -> Result<&dyn WatchedSource> {
        self.watched().ok_or_else(|| {
            cannot_be_incremental("an input is not a collection; files and GridFS tell no changes")
        })
    }
}

#[derive(Clone, Debug)]
pub struct ReadRequest {
    /// The spec of the plan's [`PlannedInput`](shardmill_common::plan::PlannedInput).
    pub planned: Spec,
    /// The specs of some splits of one location, or of one scan.
    pub splits: Vec<Spec>,
    pub route: Route,
    /// The only top-level fields that the reader wants. A source may send others too.
    pub fields: Option<Vec<String>>,
    /// Asks for batches no larger than this. A source may send larger ones.
    pub max_batch_documents: Option<u32>,
}

/// What is known once a read has ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOutcome {
    /// Some of the data may have left its location. The read is still exact, but perhaps not
    /// local.
    pub data_moved: bool,
    /// The source passed over the route that it was given, for some of the read.
    pub was_rerouted: bool,
}

/// How an input compares text when a job does not say.
#[derive(Clone, Debug)]
pub enum InputCollation {
    /// The store has no such notion, so the job's other inputs decide.
    Unknown,
    /// By its bytes.
    Simple,
    Custom(Document),
}

impl InputCollation {
    pub fn of(custom: Option<Document>) -> Self {
        custom.map_or(Self::Simple, Self::Custom)
    }
}

#[derive(Clone, Copy)]
pub struct ExplainRequest<'a> {
    pub job: &'a Job,
    /// The plan of the whole job.
    pub plan: &'a Plan,
    /// Which of the job's inputs the source is.
    pub input: InputId,
    /// About how long reading all of the job's inputs will take, at the least.
    pub read_seconds: u64,
}

/// Sentences for `explain`.
#[derive(Clone, Debug, Default)]
pub struct InputNotes {
    /// What would make the job slow, or fail late.
    pub cautions: Vec<String>,
    /// The optimisations that reading will use.
    pub shortcuts: Vec<String>,
    /// Settings that would make the job faster.
    pub suggestions: Vec<String>,
}
