//! Second copies of slow tasks, in slots that nothing else wants.

use std::time::Duration;

use shardmill_common::{
    ids::{TaskId, WorkerId},
    protocol::ToWorker,
};

use super::{
    Turn,
    run::Run,
    stage::{Attempt, Stage, StageKind, State},
};

/// A straggler has run for this many times the median of its stage.
const SLOWNESS: u32 = 3;
/// Below this, a copy could save little, and the differences are mostly chance.
const SHORTEST_STRAGGLER: Duration = Duration::from_secs(5);
const KEPT_DURATIONS: usize = 1000;

impl Stage {
    pub fn note_duration(&mut self, duration: Duration) {
        self.durations.push_front(duration);
        self.durations.truncate(KEPT_DURATIONS);
    }

    /// How long a task may run before it counts as slow. That is known once half of them are done.
    fn patience(&self) -> Option<Duration> {
        if self.has_waiting_task() || 2 * self.running().len() > self.tasks.len() {
            return None;
        }
        let mut durations: Vec<_> = self.durations.iter().copied().collect();
        durations.sort_unstable();
        durations
            .get(durations.len() / 2)
            .map(|median| (*median * SLOWNESS).max(SHORTEST_STRAGGLER))
    }
}

impl Run {
    pub fn speculate(&mut self, turn: &mut Turn) {
        for number in 0..self.stages.len() {
            let stage = &self.stages[number];
            let is_allowed = match stage.kind {
                StageKind::Inspect => false,
                StageKind::Map { .. } => self.job.speculates_maps && self.brakes.rates.input == 0,
                StageKind::Relay { .. } => self.job.speculates_maps,
                StageKind::Reduce => self.job.speculates_reduces,
            };
            let is_possible = is_allowed && self.may_start_tasks(turn) && self.is_runnable(stage);
            let Some(patience) = is_possible.then(|| stage.patience()).flatten() else { continue };
            for index in stage.running().clone() {
                self.back_up_if_slow(TaskId { stage: number, index }, patience, turn);
            }
        }
    }

    fn back_up_if_slow(&mut self, id: TaskId, patience: Duration, turn: &mut Turn) {
        let (stage, task) = (&self.stages[id.stage], &self.stages[id.stage].tasks[id.index]);
        if let State::Running(slow) = task.state()
            && !task.was_speculated
            && (task.upstream.is_none() || self.holder_for(task).is_some())
            // Each of the queue's running tasks may get a copy.
            && stage.queues[task.queue].running <= self.most_at_once(stage) / 2
            && turn.now - slow.started > patience
            && let Some(worker) = self.free_worker(turn.pool, |worker| self.could_overtake(slow, worker, turn))
            && let Some(backup) = self.launch(id, worker, turn)
        {
            self.hold_slot(worker, 1, turn);
            self.speculative += 1;
            let task = &mut self.stages[id.stage].tasks[id.index];
            (task.backup, task.was_speculated) = (Some(backup), true);
        }
    }

    /// An attempt that waits on its server is copied only to the host of another member of its shard.
    fn could_overtake(&self, slow: &Attempt, worker: WorkerId, turn: &Turn) -> bool {
        let stage = &self.stages[slow.id.task.stage];
        let queue = stage.tasks[slow.id.task.index].queue;
        let is_local = stage.is_local(worker, queue);
        if slow.pace.waits_on_database {
            let hosts = turn.pool.get(worker).zip(turn.pool.get(slow.worker));
            return is_local
                && stage.is_local(slow.worker, queue)
                && hosts.is_some_and(|(a, b)| !a.host.is(&b.host));
        }
        let must_stay = self.job.locality_wait.is_none() && stage.queues[queue].local_workers > 0;
        worker != slow.worker && (is_local || !must_stay)
    }

    pub fn drop_backup(&mut self, id: TaskId, turn: &mut Turn) {
        if let Some(backup) = self.stages[id.stage].tasks[id.index].backup.take() {
            self.hold_slot(backup.worker, -1, turn);
            self.chronicle.add_bar(
                &backup,
                self.stages[id.stage].kind.word(),
                "unfinished",
                self.submitted,
                turn.now,
            );
            turn.send(backup.worker, ToWorker::Abort(backup.id));
        }
    }

    /// Lets a task that has two attempts go on with the one that `worker` does not run.
    pub fn drop_twin_on(&mut self, worker: WorkerId, id: TaskId, turn: &mut Turn) {
        let task = &mut self.stages[id.stage].tasks[id.index];
        if matches!(task.state(), State::Running(running) if running.worker == worker) {
            task.swap_attempts();
        }
        if task.backup.as_ref().is_some_and(|backup| backup.worker == worker) {
            self.drop_backup(id, turn);
        }
    }
}
