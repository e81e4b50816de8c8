//! A worker's task slots, each of which stands for one thread of job code and its share of memory.
//!
//! A task waits for one slot and keeps it until it ends. A scan may also borrow slots that are
//! idle. Tasks come first: nothing is lent while one waits, and each that waits recalls one loan.
//!
//! The coordinator counts slots too, but knows nothing of loans, and frees a slot as soon as it has
//! told its attempt to stop.

use shardmill_common::{Failure, Result};
use tokio::sync::{Semaphore, SemaphorePermit, watch};

pub struct Slots {
    total: usize,
    free: Semaphore,
    demand: watch::Sender<SlotDemand>,
}

#[derive(Clone, Copy, Default)]
struct SlotDemand {
    waiting_tasks: usize,
    /// How many of those a borrower has promised its slot to.
    promised: usize,
}

impl SlotDemand {
    fn is_unmet(&self) -> bool {
        self.waiting_tasks > self.promised
    }

    /// Returns whether another promise was needed.
    fn promise(&mut self) -> bool {
        let is_needed = self.is_unmet();
        if is_needed {
            self.promised += 1;
        }
        is_needed
    }
}

impl Slots {
    pub fn new(total: usize) -> Self {
        Self { total, free: Semaphore::new(total), demand: watch::Sender::default() }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn free(&self) -> usize {
        self.free.available_permits()
    }

    /// Those that are lent count too.
    pub fn busy(&self) -> usize {
        self.total - self.free()
    }

    /// Waits for a task's own slot. Tasks get theirs in the order in which they asked.
    pub async fn acquire(&self) -> Result<SemaphorePermit<'_>> {
        if let Ok(slot) = self.free.try_acquire() {
            return Ok(slot);
        }
        let _waiting = WaitingTask::new(&self.demand);
        self.free.acquire().await.map_err(Failure::internal)
    }

    /// `None` if no slot is idle. The borrower must listen for a [`recall`](Self::recall).
    pub fn lend(&self) -> Option<SemaphorePermit<'_>> {
        self.free.try_acquire().ok()
    }

    /// Returns once a task needs a slot that no other borrower has promised it. The caller must
    /// then give its own back.
    ///
    /// Borrowers listen only between batches, so the first that is able to answers.
    pub async fn recall(&self) {
        let mut demand = self.demand.subscribe();
        while !self.demand.send_if_modified(SlotDemand::promise) {
            demand.wait_for(SlotDemand::is_unmet).await.ok();
        }
    }
}

/// Counts a task as waiting for as long as it lives, since the wait may be cancelled.
struct WaitingTask<'a>(&'a watch::Sender<SlotDemand>);

impl<'a> WaitingTask<'a> {
    fn new(demand: &'a watch::Sender<SlotDemand>) -> Self {
        demand.send_modify(|demand| demand.waiting_tasks += 1);
        Self(demand)
    }
}

impl Drop for WaitingTask<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|demand| {
            demand.waiting_tasks -= 1;
            demand.promised = demand.promised.saturating_sub(1);
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn is_recalling(slots: &Slots) -> bool {
        slots.recall().now_or_never().is_some()
    }

    #[test]
    fn a_waiting_task_recalls_one_loan_and_gets_its_slot() {
        let slots = Slots::new(2);
        let _kept = slots.lend().unwrap();
        let recalled = slots.lend().unwrap();
        assert!(slots.lend().is_none());
        assert!(!is_recalling(&slots));

        let mut task = Box::pin(slots.acquire());
        assert!(task.as_mut().now_or_never().is_none());
        assert!(is_recalling(&slots));
        assert!(!is_recalling(&slots), "one task recalled two loans");

        drop(recalled);
        assert!(slots.lend().is_none(), "the slot was lent again before the task could take it");
        let _slot = task.now_or_never().unwrap().unwrap();
        assert!(!is_recalling(&slots));
        assert_eq!(slots.busy(), 2);
    }

    #[test]
    fn a_task_that_stops_waiting_recalls_nothing() {
        let slots = Slots::new(1);
        let _loan = slots.lend().unwrap();
        assert!(slots.acquire().now_or_never().is_none());
        assert!(!is_recalling(&slots));
    }
}
