//! Copies a sealed file to staging or, if the job has no target, to the coordinator.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bson::RawDocument;
use shardmill_common::{Failure, Result, datum, ids::AttemptId, job::Output, protocol::Depot};
use shardmill_connectors::{mongo::Stager, write_part};
use shardmill_proto::Delivery;
use tokio::{
    sync::mpsc,
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};

use super::{Task, brake::Brake, database_stalled, joined};
use crate::shuffle::{BlockReader, Segment};

/// One insert runs while another waits for its write concern.
const INSERTS_AT_ONCE: usize = 2;

pub async fn run(
    task: &Task,
    sealed: AttemptId,
    part: usize,
    depot: Depot,
    router: Option<String>,
    is_replay: bool,
) -> Result<()> {
    match (task.job.output.clone(), depot) {
        (Some(Output::Collection(output)), Depot::Collection(staging)) => {
            let clients = &task.connectors().clients;
            let stager =
                Stager::new(clients, &output, router.as_deref(), staging, is_replay).await?;
            let (blocks, reading) = read_ahead(task, sealed);
            insert(task, Arc::new(stager), blocks).await?;
            joined(reading).await
        }
        (Some(Output::Folder(output)), Depot::Folder(staging)) => {
            let (task, stem) = (task.clone(), format!("part-{part:05}"));
            joined(spawn_blocking(move || {
                let results = |visit: &mut dyn FnMut(&RawDocument) -> Result<()>| {
                    each_block(&task, sealed, |block| {
                        datum::documents(&block).try_for_each(|result| visit(result?))
                    })
                };
                write_part(&task.workshop.connectors.files, &output, &staging, &stem, &results)
            }))
            .await
        }
        (_, Depot::Nowhere) => Ok(()),
        (None, Depot::Coordinator) => {
            let (attempt, (blocks, reading)) = (task.attempt, read_ahead(task, sealed));
            let delivery = move |block: Vec<u8>| Delivery {
                attempt: Some(attempt.into()),
                documents: block.into(),
            };
            task.coordinator.clone().deliver(ReceiverStream::new(blocks).map(delivery)).await?;
            joined(reading).await
        }
        _ => Err(Failure::internal("results were to be staged for another kind of target")),
    }
}

fn each_block(
    task: &Task,
    sealed: AttemptId,
    mut take: impl FnMut(Vec<u8>) -> Result<()>,
) -> Result<()> {
    let (mut reader, mut block) =
        (BlockReader::open(Segment::of_output(&task.workshop.scratch, sealed, 0)?)?, Vec::new());
    while reader.read(&mut block)? {
        if task.progress.stop.is_cancelled() {
            return Err(Failure::stopped());
        }
        take(std::mem::take(&mut block))?;
    }
    Ok(())
}

fn read_ahead(task: &Task, sealed: AttemptId) -> (mpsc::Receiver<Vec<u8>>, JoinHandle<Result<()>>) {
    let (task, (sender, blocks)) = (task.clone(), mpsc::channel(1));
    let send = move |block| sender.blocking_send(block).map_err(|_| Failure::stopped());
    (blocks, spawn_blocking(move || each_block(&task, sealed, send)))
}

async fn insert(
    task: &Task,
    stager: Arc<Stager>,
    mut blocks: mpsc::Receiver<Vec<u8>>,
) -> Result<()> {
    let (mut inserts, limit) = (VecDeque::new(), task.job.task_timeout.unwrap_or(Duration::MAX));
    let finished = |insert| async move {
        timeout(limit, joined(insert)).await.map_err(|_| database_stalled())?
    };
    let mut brake = Brake::new(task, true);
    while let Some(block) = blocks.recv().await {
        let (mut rest, block, mut start) = (datum::documents(&block).count(), Arc::new(block), 0);
        while rest > 0 {
            let (admitted, stager, block) =
                (brake.admit(rest).await?, stager.clone(), block.clone());
            let from = start;
            start += datum::documents(&block[from..])
                .take(admitted)
                .flatten()
                .map(|it| it.as_bytes().len())
                .sum::<usize>();
            rest -= admitted;
            task.workshop.tally.staged_documents.fetch_add(admitted as u64, Relaxed);
            inserts.push_back(tokio::spawn(async move {
                stager
                    .insert(
                        &datum::documents(&block[from..])
                            .take(admitted)
                            .collect::<Result<Vec<_>>>()?,
                    )
                    .await
            }));
            if let Some(oldest) =
                (inserts.len() >= INSERTS_AT_ONCE).then(|| inserts.pop_front()).flatten()
            {
                finished(oldest).await?;
            }
        }
    }
    for insert in inserts {
        finished(insert).await?;
    }
    Ok(())
}
