//! How a job takes slots, and gives them up to others.

use std::time::Duration;

use shardmill_common::{
    ids::{AttemptId, WorkerId},
    protocol::ToWorker,
};

use super::Run;
use crate::core::{
    attempt::Attempt,
    context::EventContext,
    preemption::{self, SlotShare},
    schedule::{Launch, Placement},
};

impl Run {
    pub fn share(&self, now: Duration) -> SlotShare {
        let rates = self.throttle.settings().rates;
        SlotShare {
            slots: self.slots_held,
            has_rate: rates.input > 0 || (rates.output > 0 && self.job.options.commits_by_task),
            waited: self.waiting_since.map_or(Duration::ZERO, |since| now - since),
            last_slots_given_up: self.last_slots_given_up,
        }
    }

    /// Those that hold slots.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.graph.attempts()
    }

    /// Whether it would start a task if `worker` had one more free slot.
    pub fn could_use_a_slot_of(&self, worker: WorkerId, context: &mut EventContext) -> bool {
        context.pool.release_slot(worker);
        let could = self.scheduler.could_place(&self.graph, &self.commit, context);
        context.pool.take_slot(worker);
        could
    }

    /// Stops one of its attempts, so that another job can have the slot.
    pub fn give_way(&mut self, attempt: AttemptId, context: &mut EventContext) {
        self.last_slots_given_up += u32::from(self.slots_held == 1);
        self.not_before = context.now + preemption::STANDS_BACK_FOR;
        self.graph.preempt(attempt);
        self.settle(context);
    }

    /// Starts one task, if one is ready and a suitable slot is free.
    pub fn start_a_task(&mut self, context: &mut EventContext) -> bool {
        if !self.may_start_tasks(context.now) {
            return false;
        }
        let Some(placement) = self.scheduler.place(&self.graph, &self.commit, context) else {
            return false;
        };
        self.start(placement, context);
        true
    }

    pub fn back_up_stragglers(&mut self, context: &mut EventContext) {
        if !self.may_start_tasks(context.now) {
            return;
        }
        for task in self.scheduler.stragglers(&self.graph, &self.commit, &self.throttle, context) {
            if self.may_start_tasks(context.now)
                && let Some(placement) = self.scheduler.place_backup(task, &self.graph, context)
            {
                self.start(placement, context);
            }
        }
    }

    pub(super) fn may_start_tasks(&self, now: Duration) -> bool {
        self.commit.is_writing()
            && !self.throttle.is_paused()
            && self.unpersisted == 0
            && now >= self.not_before
            && self.job.options.max_slots.is_none_or(|most| self.slots_held < most)
    }

    fn start(&mut self, placement: Placement, context: &mut EventContext) {
        let Launch { assignment, attempt } =
            self.scheduler.launch(placement, &self.graph, &self.commit, &self.throttle, context);
        context.send(placement.worker, ToWorker::Start(assignment));
        self.graph.start(attempt);
        self.waiting_since = None;
        self.settle(context);
    }
}
