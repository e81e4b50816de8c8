//! One split of a table, with all that an executor needs to read it.

use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result, Spec,
    batch::Batch,
    job::{Input, Job},
    plan::{Plan, Route, Routes, Split},
};
use shardmill_connectors::{Connectors, ReadOutcome, ReadRequest};
use tokio::{sync::mpsc, task::JoinHandle};

use crate::table::LABEL;

#[derive(Serialize, Deserialize)]
pub struct SparkPartition {
    input: Input,
    planned: Spec,
    split: Spec,
    pub routes: Routes,
}

impl SparkPartition {
    pub fn new(job: &Job, plan: &Plan, split: &Split) -> Self {
        let location = &plan.locations[split.location];
        Self {
            input: job.inputs[location.input].clone(),
            planned: plan.inputs[location.input].spec.clone(),
            split: split.spec.clone(),
            routes: location.routes.clone(),
        }
    }

    pub fn open(
        &self,
        connectors: &Connectors,
        route: Route,
        max_batch_documents: Option<u32>,
    ) -> Result<PartitionReader> {
        let source = connectors.source(&self.input, LABEL)?;
        let request = ReadRequest {
            planned: self.planned.clone(),
            splits: vec![self.split.clone()],
            route,
            fields: None,
            max_batch_documents,
        };
        let (sender, batches) = mpsc::channel(1);
        let reading = tokio::spawn(async move { source.read(request, sender).await });
        Ok(PartitionReader { batches, reading })
    }
}

pub struct PartitionReader {
    batches: mpsc::Receiver<Batch>,
    reading: JoinHandle<Result<ReadOutcome>>,
}

impl PartitionReader {
    /// Gives `take` batches for as long as it returns that it wants more. If it takes them all,
    /// they are the whole partition only if this returns `Ok`.
    pub async fn for_each_batch(
        mut self,
        mut take: impl FnMut(Batch) -> Result<bool>,
    ) -> Result<()> {
        let mut wants_more = Ok(true);
        while wants_more == Ok(true)
            && let Some(batch) = self.batches.recv().await
        {
            wants_more = take(batch);
        }
        // The source then closes its cursor.
        drop(self.batches);
        let outcome = self.reading.await.map_err(Failure::internal)?;
        if wants_more? {
            outcome?;
        }
        Ok(())
    }
}
