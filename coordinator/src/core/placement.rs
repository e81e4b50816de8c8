//! Which worker gets which task, and by which route it reads.

use std::collections::BTreeMap;

use shardmill_common::{
    ids::{AttemptId, TaskId, WorkerId},
    job::Input,
    plan::{Location, Plan, Route},
    protocol::{Assignment, Counts, PeerOutputs, Registration, Shuffle, ToWorker, Work},
};

use super::{
    Turn,
    pool::Pool,
    run::{Awaited, Phase, Run},
    stage::{Attempt, Locality, Queue, Stage, StageKind, State, Task},
};

/// After this many failures, a task stops relying on one particular server and uses the job's URI.
const FAILURES_BEFORE_REROUTING: u64 = 2;

impl Run {
    /// Notes what a worker that has joined can do for this job.
    pub fn consider_worker(&mut self, id: WorkerId, pool: &Pool) {
        let Some(worker) = pool.get(id).filter(|worker| self.can_use(worker)) else { return };
        self.capable.insert(id);
        let Some(plan) = &self.plan else { return };
        for stage in self.stages.iter_mut().filter(|stage| matches!(stage.kind, StageKind::Map { .. })) {
            for (queue, location) in stage.queues.iter_mut().zip(&plan.locations) {
                if location.places.iter().any(|place| place.host.is(&worker.host)) {
                    queue.local_workers.insert(id);
                }
            }
        }
    }

    fn can_use(&self, worker: &Registration) -> bool {
        !worker.is_draining && worker.lacks(&self.job).is_none()
    }

    /// Gives a worker no more of this job's tasks.
    pub fn pass_over(&mut self, worker: WorkerId) {
        self.capable.remove(&worker);
        for queue in self.stages.iter_mut().flat_map(|stage| &mut stage.queues) {
            queue.local_workers.remove(&worker);
        }
    }

    /// Starts one task, if one is ready and a suitable slot is free.
    pub fn start_a_task(&mut self, turn: &mut Turn) -> bool {
        if !matches!(self.phase, Phase::Working) {
            return false;
        }
        for stage in 0..self.stages.len() {
            if self.is_runnable(&self.stages[stage])
                && let Some((queue, worker)) = self.choose(stage, turn)
                && let Some(index) = self.stages[stage].queues[queue].waiting.pop_front()
            {
                self.start(TaskId { stage, index }, worker, turn);
                return true;
            }
        }
        false
    }

    fn is_runnable(&self, stage: &Stage) -> bool {
        let needs_lease = stage.is_last && self.reads_target();
        stage.inputs.iter().all(|&input| self.stages[input].is_finished())
            && (!needs_lease || self.lease == Awaited::Ready(()))
    }

    /// A queue and the worker for its first task: a local one if possible, else any once the wait is over.
    /// Longer queues go first, which spreads the reading over the shards.
    fn choose(&mut self, stage: usize, turn: &Turn) -> Option<(usize, WorkerId)> {
        let queues = self.stages[stage].queues.iter_mut().enumerate();
        let mut queues: Vec<(usize, &mut Queue)> = queues.filter(|(_, queue)| !queue.waiting.is_empty()).collect();
        queues.sort_by_key(|(_, queue)| std::cmp::Reverse(queue.waiting.len()));
        let local =
            queues.iter().find_map(|(index, queue)| Some((*index, turn.pool.least_busy(&queue.local_workers)?)));
        if local.is_some() {
            return local;
        }
        let worker = turn.pool.least_busy(&self.capable)?;
        let may_leave = |queue: &mut Queue| {
            let waited = turn.now - *queue.refusing_since.get_or_insert(turn.now);
            self.job.locality_wait.is_some_and(|wait| waited >= wait)
        };
        queues
            .into_iter()
            .find_map(|(index, queue)| (queue.local_workers.is_empty() || may_leave(queue)).then_some((index, worker)))
    }

    fn start(&mut self, id: TaskId, worker_id: WorkerId, turn: &mut Turn) {
        let (Some(plan), Some(worker)) = (&self.plan, turn.pool.get(worker_id)) else { return };
        let stage = &self.stages[id.stage];
        let task = &stage.tasks[id.index];
        let (mut route, mut locality) = (Route::Uri, Locality::NoPlace);
        let work = match stage.kind {
            StageKind::Inspect => Work::Inspect,
            StageKind::Map { partitions } => {
                (route, locality) =
                    route_for(task, &plan.locations[task.queue], &stage.queues[task.queue], worker, plan);
                Work::Map {
                    source: plan.source.clone(),
                    splits: task.splits.iter().map(|&split| plan.splits[split].clone()).collect(),
                    route: route.clone(),
                    shuffle: partitions.map(|partitions| Shuffle { partitions, combine: self.combine }),
                }
            }
            StageKind::Reduce => Work::Reduce {
                partition: id.index as u32,
                inputs: self.inputs_of(stage, worker_id, turn.pool),
                combine: self.combine,
                router: self.router_for_output(task, worker),
            },
        };
        let attempt = self.assign(id, worker_id, work, turn);
        let running = Attempt { id: attempt, worker: worker_id, route, locality, progress: Counts::default() };
        self.change(id, State::Running(running), turn);
    }

    /// Has the worker that holds a granted output copy it to staging, unless the grant has been overtaken.
    pub fn start_copy(&mut self, sealed: AttemptId, turn: &mut Turn) {
        let (Some(task), Awaited::Ready(staging)) = (self.task(sealed.task), &self.staging) else { return };
        let &State::Granting(output) = task.state() else { return };
        let Some(worker) = turn.pool.get(output.worker).filter(|_| output.attempt == sealed) else { return };
        let router = self.router_for_output(task, worker);
        let work = Work::Stage { sealed, staging: staging.clone(), router, is_replay: task.consumed.is_some() };
        let copy = self.assign(sealed.task, output.worker, work, turn);
        self.stages[sealed.task.stage].tasks[sealed.task.index].consumed = Some(output.summary.checksum);
        self.change(sealed.task, State::Copying(output, copy), turn);
    }

    fn assign(&mut self, task: TaskId, worker: WorkerId, work: Work, turn: &mut Turn) -> AttemptId {
        self.attempts += 1;
        self.holders.insert(worker);
        let attempt = AttemptId { job: self.id, task, number: self.attempts };
        turn.send(worker, ToWorker::Start(Box::new(Assignment { attempt, job: self.job.clone(), work })));
        attempt
    }

    /// The exact map attempts that a reducer is pinned to, by the worker that holds them.
    fn inputs_of(&self, stage: &Stage, reducer: WorkerId, pool: &Pool) -> Vec<PeerOutputs> {
        let mut by_worker: BTreeMap<WorkerId, Vec<AttemptId>> = BTreeMap::new();
        let maps = stage.inputs.iter().flat_map(|&input| &self.stages[input].tasks);
        for output in maps.filter_map(|task| task.state().output()) {
            by_worker.entry(output.worker).or_default().push(output.attempt);
        }
        let url = |holder| pool.get(holder).filter(|_| holder != reducer).map(Registration::url);
        by_worker.into_iter().map(|(holder, attempts)| PeerOutputs { url: url(holder), attempts }).collect()
    }

    /// The mongos on the worker's host, if the target is certainly in the cluster whose routers are known.
    fn router_for_output(&self, task: &Task, worker: &Registration) -> Option<String> {
        let (Input::Mongo(input), Some(output)) = (&self.job.input, &self.job.output) else { return None };
        let is_usable = input.uri.hosts() == output.uri.hosts() && task.failures == 0;
        router_beside(worker, self.plan.as_ref()?).filter(|_| is_usable)
    }
}

fn router_beside(worker: &Registration, plan: &Plan) -> Option<String> {
    plan.routers.iter().find(|router| router.host.is(&worker.host)).map(|router| router.address.clone())
}

fn route_for(task: &Task, location: &Location, queue: &Queue, worker: &Registration, plan: &Plan) -> (Route, Locality) {
    let place = location.places.iter().find(|place| place.host.is(&worker.host));
    let usual = match (place, router_beside(worker, plan)) {
        (Some(place), _) => place.route.clone(),
        (None, Some(address)) if !matches!(location.remote, Route::Shard { .. }) => {
            Route::Router { address, pin: None }
        }
        (None, _) => location.remote.clone(),
    };
    let route = task.safer_route.clone().or((task.failures >= FAILURES_BEFORE_REROUTING).then_some(Route::Uri));
    match (route, place) {
        (Some(route), _) if route != usual => (route, Locality::Rerouted),
        (_, Some(_)) => (usual, Locality::Local),
        _ if location.places.is_empty() => (usual, Locality::NoPlace),
        _ if queue.local_workers.is_empty() => (usual, Locality::NoWorker),
        _ => (usual, Locality::WorkersBusy),
    }
}
