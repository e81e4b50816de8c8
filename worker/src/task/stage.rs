//! Copies a sealed file to staging or, if the job has no target, to the coordinator.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use shardmill_common::{Failure, Result, datum, ids::AttemptId, plan::Staging, rpc::Channel};
use shardmill_connectors::mongo::Stager;
use shardmill_proto::{Delivery, workers_client::WorkersClient};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};

use super::{Task, database_stalled, joined};
use crate::shuffle::{BlockReader, Segment};

/// One insert runs while another waits for its write concern.
const INSERTS_AT_ONCE: usize = 2;

pub async fn run(
    task: &Task,
    sealed: AttemptId,
    staging: Option<Staging>,
    router: Option<String>,
    is_replay: bool,
    mut coordinator: WorkersClient<Channel>,
) -> Result<()> {
    let (sender, mut blocks) = mpsc::channel(1);
    let scratch = task.workshop.scratch.clone();
    let reading = tokio::task::spawn_blocking(move || {
        let mut reader = BlockReader::open(Segment::of_output(&scratch, sealed, 0)?)?;
        let mut block = Vec::new();
        while reader.read(&mut block)? {
            sender.blocking_send(std::mem::take(&mut block)).map_err(|_| Failure::stopped())?;
        }
        Ok(())
    });

    if let (Some(output), Some(staging)) = (&task.job.output, staging) {
        let clients = &task.workshop.connectors.clients;
        let stager = Arc::new(Stager::new(clients, output, router.as_deref(), staging, is_replay).await?);
        let (mut inserts, limit) = (VecDeque::new(), task.job.task_timeout.unwrap_or(Duration::MAX));
        let finished = |insert| async move { timeout(limit, joined(insert)).await.map_err(|_| database_stalled())? };
        while let Some(block) = blocks.recv().await {
            let stager = stager.clone();
            inserts.push_back(tokio::spawn(async move {
                stager.insert(&datum::documents(&block).collect::<Result<Vec<_>>>()?).await
            }));
            if let Some(oldest) = (inserts.len() >= INSERTS_AT_ONCE).then(|| inserts.pop_front()).flatten() {
                finished(oldest).await?;
            }
        }
        for insert in inserts {
            finished(insert).await?;
        }
    } else {
        let attempt = task.attempt;
        let delivery = move |block: Vec<u8>| Delivery { attempt: Some(attempt.into()), documents: block.into() };
        coordinator.deliver(ReceiverStream::new(blocks).map(delivery)).await?;
    }
    joined(reading).await
}
