//! What every part of an attempt needs to know: its assignment, its worker and its status.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use shardmill_common::{
    Failure, Result,
    ids::AttemptId,
    job::{Destination, Input, JobOptions, Operator, cannot_be_incremental},
    key::Order,
    plan::CodeContext,
    protocol::{PeerOutputs, TaskKind},
};
use shardmill_connectors::{ResultEncoder, Sink, Source};
use shardmill_languages::{CodeInfo, Runtime};
use shardmill_proto::workers_client::WorkersClient;
use shardmill_rpc::Channel;

use super::status::AttemptStatus;
use crate::{context::WorkerContext, shuffle::Fetched};

pub struct TaskContext {
    pub attempt: AttemptId,
    pub options: Arc<JobOptions>,
    pub operator: Arc<Operator>,
    pub code_context: Arc<CodeContext>,
    pub destination: Destination,
    pub kind: TaskKind,
    pub coordinator: WorkersClient<Channel>,
    pub worker: Arc<WorkerContext>,
    pub status: AttemptStatus,
}

impl TaskContext {
    pub fn job_label(&self) -> String {
        self.options.label(self.attempt.job)
    }

    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.status.stop.run_until_cancelled(work).await.ok_or_else(Failure::stopped)
    }

    pub(super) fn key_order(&self) -> Result<Order> {
        Order::new(self.code_context.collation.as_ref())
    }

    /// The only top-level fields to read, if not all. A document that fails is kept whole.
    pub(super) fn wanted_fields(&self, runtime: &dyn Runtime) -> Option<Vec<String>> {
        runtime.fields().filter(|_| !self.options.keeps_failed).map(Vec::from)
    }

    pub(super) fn source(&self, input: &Input) -> Result<Arc<dyn Source>> {
        self.worker.connectors.source(input, &self.job_label())
    }

    pub(super) fn sink(&self) -> Result<Arc<dyn Sink>> {
        let Some(output) = self.destination.output() else {
            return Err(Failure::internal("a stage that has no output was asked for it"));
        };
        self.worker.connectors.sink(output, &self.job_label())
    }

    pub(super) fn result_encoder(&self) -> Result<ResultEncoder> {
        self.worker.connectors.encoder(&self.destination, self.operator.shape, self.attempt.task)
    }

    /// Refuses what only loading the code has shown.
    pub(super) fn check_code(&self, code: CodeInfo) -> Result<()> {
        if code.gives_rows && self.options.incremental.is_some() {
            return Err(cannot_be_incremental(
                "its reduce gives rows, and not one value for a key",
            ));
        }
        if code.gives_rows && self.destination.is_read_by_reduce() {
            return Err(Failure::settings(
                "mongo.output.mode=reduce needs a reduce that gives one value for a key, and not rows",
            ));
        }
        Ok(())
    }

    /// For an incremental job, whose tasks shuffle whether it reduces or not.
    pub(super) fn reduces(&self, runtime: &dyn Runtime) -> bool {
        runtime.describe().has_reduce && self.kind != TaskKind::Incremental { ignores_reduce: true }
    }

    /// Brings one partition of other attempts' outputs to this worker. A result file has only one.
    pub(super) async fn fetch(&self, partition: u32, outputs: &[PeerOutputs]) -> Result<Fetched> {
        let fetched = self
            .unless_stopped(self.worker.peers.fetch(partition, outputs, self.operator.task_timeout))
            .await??;
        for (url, bytes) in &fetched.bytes {
            if url.is_some() {
                self.worker.counters.fetched_bytes.fetch_add(*bytes, Relaxed);
            }
        }
        Ok(fetched)
    }
}
