//! Runs one pass of a map on its task's own slot and, for a scan, on slots that it borrows.
//!
//! Each thread has its own runtime, sorter and watchdog, and all take batches from one queue. A
//! thread on a borrowed slot ends at the first batch boundary after a task has asked for a slot.
//! The first thread to fail ends all the others, and its failure is the pass's.

use std::sync::Arc;

use futures_util::{StreamExt, stream::FuturesUnordered};
use shardmill_common::Result;
use tokio::{sync::SemaphorePermit, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::{
    borrowing::{Borrowing, LOOK_EVERY, ScanLoad},
    context::TaskContext,
    map_loop::{MapPass, MapShare, SlotTenure, map_share},
    thread::SlotThread,
};

/// Gives the share of every thread, the one on the task's own slot first. With no `borrowing` that
/// is the only one, and it gets the batches in order.
pub async fn map_on_slots(
    task: &Arc<TaskContext>,
    pass: &Arc<MapPass>,
    mut borrowing: Option<Borrowing>,
) -> Result<Vec<MapShare>> {
    let slots = &task.worker.slots;
    let stop = task.status.stop.child_token();
    let mut newest = SlotThread::new(task);
    let mut running = FuturesUnordered::new();
    running.push(run_thread(newest.clone(), pass.clone(), None, &stop));

    let mut shares = Vec::new();
    loop {
        tokio::select! {
            ended = running.next() => match ended {
                None => return Ok(shares),
                Some((SlotTenure::Own, Ok(share))) => shares.insert(0, share),
                Some((SlotTenure::Borrowed, Ok(share))) => {
                    shares.push(share);
                    if let Some(borrowing) = &mut borrowing {
                        borrowing.note_recall();
                    }
                }
                Some((_, Err(failure))) => {
                    stop.cancel();
                    while running.next().await.is_some() {}
                    return Err(failure);
                }
            },
            () = sleep(LOOK_EVERY), if borrowing.is_some() => {
                let load = ScanLoad {
                    has_backlog: pass.batches.has_backlog(),
                    is_loading: !newest.status.has_had_documents(),
                    busy_slots: slots.busy(),
                };
                if let Some(borrowing) = &mut borrowing
                    && borrowing.should_borrow(load)
                    && let Some(loan) = slots.lend()
                {
                    debug!(threads = running.len() + 1, "the scan borrows a slot");
                    newest = SlotThread::new(task);
                    running.push(run_thread(newest.clone(), pass.clone(), Some(loan), &stop));
                }
            }
        }
    }
}

/// A `loan` goes back as soon as the thread has ended, or has been abandoned.
async fn run_thread(
    thread: SlotThread,
    pass: Arc<MapPass>,
    loan: Option<SemaphorePermit<'_>>,
    stop: &CancellationToken,
) -> (SlotTenure, Result<MapShare>) {
    let tenure = if loan.is_some() { SlotTenure::Borrowed } else { SlotTenure::Own };
    (tenure, thread.run(stop, move |thread| map_share(thread, &pass, tenure)).await)
}
