//! Applies several batches at once, each in the transaction of a lane, and commits them in order.
//!
//! The server's work on a batch is most of the cost, and one session gets one of its threads. Since
//! commits keep their order, what has been published is still all the results up to some offset.

use futures_util::future::join_all;
use shardmill_common::{job::Mode, protocol::WriteCounts};
use tokio::sync::{Mutex, watch};

use super::{
    apply::Applier,
    decision::PublishDecision,
    journal::{
        lanes::{self, Lane},
        lease::TargetLease,
    },
    staged::StagedResults,
};
use crate::error::{DbError, DbResult};

/// Enough to keep a shard busy while one batch commits and another is read, and few enough to leave
/// it room for the application.
const LANES: usize = 4;

/// Updates may touch the same documents, so they must be applied in turn.
pub fn is_worthwhile(decision: &PublishDecision, offset: u64) -> bool {
    let batches_left = (decision.documents - offset) / decision.rules.batch_documents as u64;
    decision.rules.mode != Mode::Update && batches_left >= 2 * LANES as u64
}

/// What the lanes have done.
#[derive(Clone, Copy, Default)]
pub struct LaneProgress {
    /// The end of the last batch that is known to have committed.
    pub offset: u64,
    /// What those batches did.
    pub writes: WriteCounts,
    has_failed: bool,
}

/// Copies `results`, which start at the lease's `offset`.
///
/// An error may only mean that two batches were in each other's way.
pub async fn copy(
    lease: &TargetLease,
    applier: &Applier,
    results: StagedResults<'_>,
    offset: u64,
) -> (LaneProgress, Option<DbError>) {
    let start = LaneProgress { offset, ..LaneProgress::default() };
    let lanes = match lanes::open(lease, LANES, offset).await {
        Ok(lanes) => lanes,
        Err(error) => return (start, Some(error)),
    };
    let copy = ParallelCopy {
        lease,
        applier,
        results: Mutex::new(results),
        progress: watch::Sender::new(start),
    };
    let outcomes = join_all(lanes.into_iter().map(|lane| copy.run(lane))).await;
    let progress = *copy.progress.borrow();
    let closed = lanes::close(lease, LANES).await;
    (progress, outcomes.into_iter().chain([closed]).find_map(Result::err))
}

struct ParallelCopy<'c, 'r> {
    lease: &'c TargetLease,
    applier: &'c Applier,
    results: Mutex<StagedResults<'r>>,
    progress: watch::Sender<LaneProgress>,
}

impl ParallelCopy<'_, '_> {
    async fn run(&self, mut lane: Lane) -> DbResult<()> {
        let outcome = self.take_batches(&mut lane).await;
        if outcome.is_err() {
            self.progress.send_modify(|progress| progress.has_failed = true);
        }
        self.applier.connection.abort(&mut lane.session).await;
        outcome
    }

    async fn take_batches(&self, lane: &mut Lane) -> DbResult<()> {
        let connection = &self.applier.connection;
        loop {
            let mut results = self.results.lock().await;
            if self.progress.borrow().has_failed {
                return Ok(());
            }
            let Some(batch) = results.next().await? else { return Ok(()) };
            drop(results);

            connection.begin(&mut lane.session).await?;
            lane.advance(self.lease, batch.end()).await?;
            let writes = self.applier.in_transaction(&batch.results(), &mut lane.session).await?;
            if !self.wait_until_published(batch.offset).await {
                return Ok(());
            }
            connection.commit(&mut lane.session).await?;
            self.progress.send_modify(|progress| {
                progress.offset = batch.end();
                progress.writes = progress.writes + writes;
            });
        }
    }

    /// Returns false if that will not happen. The lanes that are ahead each have a time limit.
    async fn wait_until_published(&self, offset: u64) -> bool {
        let mut progress = self.progress.subscribe();
        let settled = progress.wait_for(|it| it.has_failed || it.offset == offset).await;
        settled.is_ok_and(|it| !it.has_failed)
    }
}
