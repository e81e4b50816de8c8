//! What a job can see and change outside itself while it acts on one event.

use std::time::Duration;

use shardmill_common::{ids::WorkerId, protocol::ToWorker};

use super::{event::Effect, pool::WorkerPool};

pub struct EventContext<'a> {
    pub now: Duration,
    /// This leader's term.
    pub epoch: u32,
    pub pool: &'a mut WorkerPool,
    pub effects: Vec<Effect>,
}

impl EventContext<'_> {
    /// A message for a worker that has left is dropped.
    pub fn send(&mut self, worker: WorkerId, message: ToWorker) {
        if self.pool.get(worker).is_some() {
            self.effects.push(Effect::Send(worker, message));
        }
    }
}
