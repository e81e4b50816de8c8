//! Writing one output.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bson::{RawArrayBuf, RawDocument, RawDocumentBuf};
use shardmill_common::{
    Failure, Result, Spec,
    batch::Batch,
    ids::TaskId,
    job::{Shape, cannot_be_incremental},
    plan::{Plan, Route},
    record::Record,
};
use tokio::sync::mpsc;

use crate::{
    commit::{Claim, Committer, JobRun},
    plain,
    rate::RateLimiter,
    stateful_sink::StatefulSink,
    task_sink::TaskSink,
};

/// An output that workers write to staging, and that the coordinator then publishes.
///
/// A task first encodes all its records into a result file on its worker. That fixes everything
/// about them, generated ids included, so writing the file to staging can be repeated after a
/// failure. Nothing here touches the target: only a [`Committer`] does.
#[async_trait]
pub trait Sink: Send + Sync {
    /// What messages call the target.
    fn name(&self) -> String;

    /// Appends to `out` the one BSON document that `record` becomes, or nothing if it becomes none.
    ///
    /// It is called for every result, so it must be cheap. It refuses a record that the target
    /// could never take.
    fn encode(&self, record: Record, shape: Shape, _id: RecordId, out: &mut Vec<u8>) -> Result<()> {
        plain::encode(record, shape, out)
    }

    /// An encoded result as its user would know it.
    fn preview(&self, result: &RawDocument) -> Result<RawDocumentBuf> {
        Ok(result.to_owned())
    }

    /// Writes one result file to staging. Writing it again, even at the same time, must leave
    /// staging as if it had been written once. It must not recreate staging that has been dropped.
    async fn write(&self, request: WriteRequest) -> Result<()>;

    /// For mode `reduce`: sends the `{_id, value}` that the target holds for any of `keys`.
    async fn stored_values(
        &self,
        _keys: RawArrayBuf,
        _route: &Route,
        _batches: mpsc::Sender<Batch>,
    ) -> Result<()> {
        Err(Failure::settings(format!("mode reduce cannot read what {} holds", self.name())))
    }

    /// Waits until no other run of the job is alive. Only a job that may run again asks for this.
    async fn claim(&self, run: &JobRun) -> Result<Box<dyn Claim>>;

    /// Checks all that can be known about the target before any work is done. It writes nothing,
    /// and rides out a cut connection. `plan` may have no inputs.
    async fn open(&self, run: &JobRun, plan: &Plan) -> Result<Box<dyn Committer>>;

    /// `None` if it cannot be the output of a job that commits by task.
    fn by_task(&self) -> Option<&dyn TaskSink> {
        None
    }

    /// `None` if it cannot be the output of an incremental job.
    fn stateful(&self) -> Option<&dyn StatefulSink> {
        None
    }

    /// Lines that show what some [`plain`] results of a sample would do. It must change nothing.
    async fn preview_changes(&self, _results: &[&RawDocument]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// `None` if the target has no replicas whose lag can be seen.
    async fn lag_probe(&self) -> Option<Box<dyn LagProbe>> {
        None
    }
}

impl dyn Sink {
    /// [`Sink::stateful`], with the refusal for a sink that is not.
    pub fn as_stateful(&self) -> Result<&dyn StatefulSink> {
        self.stateful().ok_or_else(|| cannot_be_incremental("its target is not a collection"))
    }
}

/// A result's place among all those of its job. It is the same when its task is run again.
#[derive(Clone, Copy, Debug)]
pub struct RecordId {
    pub task: TaskId,
    /// How many results the task has given before it.
    pub ordinal: u64,
}

pub struct WriteRequest {
    pub results: Arc<dyn ResultFile>,
    /// The file's place among those of its output, from 0.
    pub part: usize,
    pub is_only_part: bool,
    /// As [`Committer::prepare`] gave it.
    pub staging: Spec,
    pub route: Route,
    /// Some of the same results may be in staging already.
    pub is_replay: bool,
    pub limiter: Arc<dyn RateLimiter>,
    /// How long to wait for any one answer from a server.
    pub timeout: Option<Duration>,
}

/// The documents that [`Sink::encode`] made for one task. They can be read any number of times.
pub trait ResultFile: Send + Sync {
    /// Gives `visit` each block in order: whole documents, end to end, about a network request's
    /// worth. It blocks, and fails as `Stopped` once the task has been told to stop.
    fn for_each_block(&self, visit: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<()>;
}

/// Measures how far a target's replicas are behind, so that a job can wait for them.
#[async_trait]
pub trait LagProbe: Send + Sync {
    /// The same for probes that watch the same servers.
    fn deployment(&self) -> &str;

    /// The replica that is furthest behind, if any answers.
    async fn worst(&self) -> Option<Lag>;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lag {
    pub behind: Duration,
    pub member: String,
}
