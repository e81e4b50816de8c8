//! Which worker gets which task.

use std::cmp::Reverse;

use shardmill_common::{
    ids::{TaskId, WorkerId},
    job::Mode,
    protocol::Registration,
};

use super::{
    Turn,
    pool::Pool,
    run::{Awaited, Phase, Run},
    stage::{Queue, Stage, StageKind, State, Task},
};

/// A relay looks at no more of its waiting tasks than this for one whose input is ready.
const LOOKAHEAD: usize = 256;

impl Run {
    /// Notes what a worker can do for this job.
    pub fn consider_worker(&mut self, id: WorkerId, pool: &Pool) {
        let is_usable =
            |worker: &&Registration| !worker.is_draining && worker.lacks(&self.job).is_none();
        let Some(worker) = pool.get(id).filter(is_usable).filter(|_| !self.suspects.is_aside(id))
        else {
            return;
        };
        let mut routers = self.plan.iter().flat_map(|plan| &plan.routers);
        self.capable.insert(
            id,
            routers.find(|router| router.host.is(&worker.host)).map(|it| it.address.clone()),
        );
        let Some(plan) = &self.plan else { return };
        for stage in
            self.stages.iter_mut().filter(|stage| matches!(stage.kind, StageKind::Map { .. }))
        {
            let is_local = |&queue: &usize| {
                plan.locations[queue].places.iter().any(|place| place.host.is(&worker.host))
            };
            stage.set_local_queues(id, (0..plan.locations.len()).filter(is_local).collect());
        }
    }

    /// Gives a worker no more of this job's tasks.
    pub fn pass_over(&mut self, worker: WorkerId) {
        self.capable.remove(&worker);
        self.stages.iter_mut().for_each(|stage| stage.set_local_queues(worker, Vec::new()));
    }

    pub fn may_start_tasks(&self, turn: &Turn) -> bool {
        matches!(self.phase, Phase::Working)
            && self.unpersisted == 0
            && !self.brakes.is_paused
            && turn.now >= self.not_before
    }

    /// Starts one task, if one is ready and a suitable slot is free.
    pub fn start_a_task(&mut self, turn: &mut Turn) -> bool {
        if !self.may_start_tasks(turn) {
            return false;
        }
        for stage in 0..self.stages.len() {
            if self.stages[stage].has_waiting_task()
                && self.is_runnable(&self.stages[stage])
                && let Some((index, worker)) = self.choose_task(stage, turn)
                && let Some(attempt) = self.launch(TaskId { stage, index }, worker, turn)
            {
                self.change(attempt.id.task, State::Running(attempt), turn);
                return true;
            }
        }
        false
    }

    pub fn is_runnable(&self, stage: &Stage) -> bool {
        let needs_lease = stage.is_last && stage.job.mode() == Some(Mode::Reduce);
        stage.needs().all(|input| self.stages[input].is_finished())
            && (!needs_lease || self.lease == Awaited::Ready(()))
    }

    /// How many tasks of one of a stage's queues may run at once.
    pub fn most_at_once(&self, stage: &Stage) -> usize {
        let reads_a_database = self.job.inputs.iter().any(|input| input.uri().is_some());
        if reads_a_database && matches!(stage.kind, StageKind::Map { .. }) {
            self.job.readers_per_shard as usize
        } else {
            usize::MAX
        }
    }

    /// The least busy of the workers that could start one of this job's tasks now, and are `suitable`.
    pub fn free_worker(
        &self,
        pool: &Pool,
        suitable: impl Fn(WorkerId) -> bool,
    ) -> Option<WorkerId> {
        pool.least_busy_first()
            .find(|&worker| self.capable.contains_key(&worker) && suitable(worker))
    }

    /// The worker that has what a relay task reads, if any has.
    pub fn holder_for(&self, task: &Task) -> Option<WorkerId> {
        if let State::Done(output) = self.task(task.upstream?)?.state() {
            Some(output.worker)
        } else {
            None
        }
    }

    fn choose_task(&mut self, stage: usize, turn: &Turn) -> Option<(usize, WorkerId)> {
        if matches!(self.stages[stage].kind, StageKind::Relay { .. }) {
            return self.choose_relay(stage, turn);
        }
        let (queue, worker) = self.choose(stage, turn)?;
        Some((*self.stages[stage].queues[queue].waiting.first()?, worker))
    }

    /// A task on the worker that has its input if possible, else on any once the wait is over.
    fn choose_relay(&mut self, number: usize, turn: &Turn) -> Option<(usize, WorkerId)> {
        let stage = &self.stages[number];
        let waiting = stage.queues[0].waiting.iter().take(LOOKAHEAD);
        let ready: Vec<_> = waiting
            .filter_map(|&index| Some((index, self.holder_for(&stage.tasks[index])?)))
            .collect();
        let is_capable = |holder| self.capable.contains_key(holder);
        if let Some(&local) =
            ready.iter().find(|(_, holder)| is_capable(holder) && turn.pool.is_free(*holder))
        {
            return Some(local);
        }
        let (&(index, holder), worker) =
            ready.first().zip(self.free_worker(turn.pool, |_| true))?;
        let is_stranded = !is_capable(&holder);
        let waited =
            turn.now - *self.stages[number].queues[0].refusing_since.get_or_insert(turn.now);
        (is_stranded || self.job.locality_wait.is_some_and(|wait| waited >= wait))
            .then_some((index, worker))
    }

    /// A queue and the worker for its first task: a local one if possible, else any once the wait is over.
    /// Longer queues go first, which spreads the reading over the shards.
    fn choose(&mut self, stage: usize, turn: &Turn) -> Option<(usize, WorkerId)> {
        let Stage { queues, local_queues, .. } = &self.stages[stage];
        let most = self.most_at_once(&self.stages[stage]);
        let has_work = |queue: &Queue| !queue.waiting.is_empty() && queue.running < most;
        let local = turn.pool.least_busy_first().find_map(|worker| {
            let open = local_queues.get(&worker)?.iter().filter(|&&queue| has_work(&queues[queue]));
            Some((*open.min_by_key(|&&queue| Reverse(queues[queue].waiting.len()))?, worker))
        });
        if local.is_some() {
            return local;
        }
        let worker = self.free_worker(turn.pool, |_| true)?;
        let may_leave = |queue: &mut Queue| {
            let waited = turn.now - *queue.refusing_since.get_or_insert(turn.now);
            self.job.locality_wait.is_some_and(|wait| waited >= wait)
        };
        let open = self.stages[stage].queues.iter_mut().enumerate().filter_map(|(index, queue)| {
            let is_open = has_work(queue) && (queue.local_workers == 0 || may_leave(queue));
            is_open.then_some((Reverse(queue.waiting.len()), index))
        });
        open.min().map(|(_, queue)| (queue, worker))
    }
}
