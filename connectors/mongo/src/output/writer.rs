//! Copies a worker's result file to staging.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use bson::RawDocument;
use shardmill_common::{Failure, FailureKind, Result, datum};
use shardmill_connectors::{WriteRequest, run_blocking};
use tokio::{sync::mpsc, task::JoinHandle, time::timeout};

use super::{
    incremental::{BuildStaging, as_page},
    settings::MongoOutput,
    staging::StagingCollection,
    statements,
};
use crate::{
    codes::{DUPLICATE_KEY, UUID_MISMATCH},
    connection::Connection,
    error::{Backoff, DbResult},
};

/// One insert runs while another waits for its write concern.
const INSERTS_AT_ONCE: usize = 2;
/// The server's limit.
const MAX_INSERT_DOCUMENTS: usize = 100_000;

pub async fn write(
    connection: Connection,
    output: &MongoOutput,
    request: WriteRequest,
) -> Result<()> {
    let (staging, state) = if output.is_incremental {
        let BuildStaging { results, state } = request.staging.decode()?;
        (results, Some(state))
    } else {
        (request.staging.decode()?, None)
    };
    let writer = Arc::new(StagingWriter {
        connection,
        staging,
        state,
        target: output.uri.namespace(),
        bypasses_validation: output.bypasses_validation,
        is_replay: request.is_replay,
        has_one_router: request.route.gateway().is_some(),
    });
    let (sender, mut blocks) = mpsc::channel(1);
    let reading = run_blocking(move || {
        let mut send = |block| sender.blocking_send(block).map_err(|_| Failure::stopped());
        request.results.for_each_block(&mut send)
    });

    let mut inserts = VecDeque::new();
    while let Some(block) = blocks.recv().await {
        let block = Arc::new(block);
        let mut waiting = datum::documents(&block).count();
        let mut start = 0;
        while waiting > 0 {
            let admitted = request.limiter.admit(waiting).await?;
            let end = start + bytes_of_first(admitted, &block[start..])?;
            // A task of its own, so that the driver's future is never dropped half-way.
            inserts.push_back(tokio::spawn(writer.clone().insert(block.clone(), start..end)));
            waiting -= admitted;
            start = end;
            if inserts.len() == INSERTS_AT_ONCE
                && let Some(oldest) = inserts.pop_front()
            {
                wait_for(oldest, request.timeout).await?;
            }
        }
    }
    for insert in inserts {
        wait_for(insert, request.timeout).await?;
    }
    reading.await
}

fn bytes_of_first(documents: usize, block: &[u8]) -> Result<usize> {
    datum::documents(block).take(documents).map(|document| Ok(document?.as_bytes().len())).sum()
}

async fn wait_for(insert: JoinHandle<Result<()>>, limit: Option<Duration>) -> Result<()> {
    match timeout(limit.unwrap_or(Duration::MAX), insert).await {
        Ok(joined) => joined.map_err(Failure::internal)?,
        Err(_) => {
            Err(Failure::unavailable("the database did not answer within mapreduce.task.timeout"))
        }
    }
}

struct StagingWriter {
    connection: Connection,
    staging: StagingCollection,
    /// Where the pages among the results go, if the job is incremental.
    state: Option<StagingCollection>,
    /// For messages.
    target: String,
    bypasses_validation: bool,
    /// Some of these documents may be there already, from an earlier copy.
    is_replay: bool,
    /// A failure is then better left to the coordinator, which knows other routers.
    has_one_router: bool,
}

impl StagingWriter {
    async fn insert(self: Arc<Self>, block: Arc<Vec<u8>>, bytes: Range<usize>) -> Result<()> {
        let mut results = datum::documents(&block[bytes]).collect::<Result<Vec<_>>>()?;
        if let Some(state) = &self.state {
            let pages: Vec<_> = results.iter().filter_map(|result| as_page(result)).collect();
            results.retain(|result| as_page(result).is_none());
            self.insert_into(state, &pages).await?;
        }
        self.insert_into(&self.staging, &results).await
    }

    async fn insert_into(&self, staging: &StagingCollection, all: &[&RawDocument]) -> Result<()> {
        for batch in statements::batches(all, MAX_INSERT_DOCUMENTS) {
            self.insert_with_retries(staging, batch).await?;
        }
        Ok(())
    }

    async fn insert_with_retries(
        &self,
        staging: &StagingCollection,
        documents: &[&RawDocument],
    ) -> Result<()> {
        let mut backoff = if self.has_one_router { Backoff::brief() } else { Backoff::default() };
        let mut is_replay = self.is_replay;
        while let Err(error) = self.insert_once(staging, documents, is_replay).await {
            if error.is(&[UUID_MISMATCH]) {
                let name = self.connection.namespace(&staging.name);
                let message = format!("{name} was dropped during the job");
                return Err(Failure::new(FailureKind::Displaced, message));
            }
            backoff.absorb(error).await?;
            is_replay = true;
        }
        Ok(())
    }

    async fn insert_once(
        &self,
        staging: &StagingCollection,
        documents: &[&RawDocument],
        is_replay: bool,
    ) -> DbResult<()> {
        let insert = statements::insert(&staging.name, Some(&staging.uuid), documents);
        let insert = statements::bypassing_validation(insert, self.bypasses_validation);
        let reply = self.connection.write_raw(insert, None).await?;
        for mut error in statements::refusals(&reply, documents, &self.target) {
            if error.is(&[DUPLICATE_KEY]) {
                // A replay cannot tell its own duplicates from real ones. The final count does.
                if is_replay {
                    continue;
                }
                error.failure = error.failure.advise(statements::CAUSE_OF_DUPLICATES);
            }
            return Err(error);
        }
        Ok(())
    }
}
