//! A collection as the target of a job that commits by task.
//!
//! The `committer` puts the job's plan in the journal, and records its end. In between, each task's
//! `writer` applies batches in transactions that advance the journal too. `in_place` has what is
//! added when the target is the input.

mod committer;
mod in_place;
mod writer;

use async_trait::async_trait;
use shardmill_common::{Result, job::Job, plan::Plan};
use shardmill_connectors::{
    Claim, Committer, JobRun, Recalled,
    by_task::{BegunPlan, TaskSink, TaskWriter, WriterRequest},
};

use self::{committer::ByTaskCommitter, writer::BatchWriter};
use super::{
    journal::plan::{self, JobEntry},
    recall::MongoClaim,
    sink::MongoSink,
};
use crate::error::again_if_cut;

#[async_trait]
impl TaskSink for MongoSink {
    async fn claim(&self, run: &JobRun) -> Result<Box<dyn Claim>> {
        let refusal = match MongoClaim::take(self.target(run).await?).await {
            Ok(claim) => return Ok(Box::new(claim)),
            Err(refusal) => refusal,
        };
        match plan::read(&self.target(run).await?).await? {
            JobEntry::Begun(_) => Ok(Box::new(SharedClaim)),
            _ => Err(refusal),
        }
    }

    async fn begun(&self, run: &JobRun) -> Result<Option<BegunPlan>> {
        let target = self.target(run).await?;
        match plan::read(&target).await? {
            JobEntry::Begun(stored) => Ok(Some(plan::load(&target.connection, &stored).await?)),
            JobEntry::Published(_) | JobEntry::Other => Ok(None),
        }
    }

    async fn open(&self, run: &JobRun, job: &Job, plan: &Plan) -> Result<Box<dyn Committer>> {
        let open = || ByTaskCommitter::open(&self.clients, &self.output, run, job, plan);
        Ok(Box::new(again_if_cut(open).await?))
    }

    async fn writer(&self, request: WriterRequest) -> Result<Box<dyn TaskWriter>> {
        let connection = self.connect(&request.route).await?;
        Ok(Box::new(BatchWriter::open(connection, request).await?))
    }
}

/// Runs of a job that has begun need not keep each other out, since each split has one holder.
struct SharedClaim;

#[async_trait]
impl Claim for SharedClaim {
    async fn recall(&mut self) -> Result<Recalled> {
        Ok(Recalled::Nothing)
    }

    async fn release(self: Box<Self>) {}
}
