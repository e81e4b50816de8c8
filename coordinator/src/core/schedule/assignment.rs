//! What a worker is told to do for a task, and by which route it reaches MongoDB.

use std::collections::BTreeMap;

use shardmill_common::{
    ids::{AttemptId, TaskId, WorkerId},
    plan::{Plan, Route, Source},
    protocol::{
        Assignment, Locality, MapTerms, Pace, PeerOutputs, Registration, Role, Shuffle, ToWorker,
        Work,
    },
};

use super::{
    Turn,
    pool::Pool,
    run::{Awaited, Run},
    stage::{Attempt, Marks, Stage, StageKind, State, Task},
};

/// After this many failures, a task stops relying on one particular server and uses the job's URI.
const FAILURES_BEFORE_REROUTING: u64 = 2;
const BATCHES_A_SECOND: u64 = 20;
/// A task keeps its batch size, and must still get on if its rate is lifted.
const LEAST_BATCH: u64 = 100;

impl Run {
    /// Has a worker start a new attempt at a task. The caller records it.
    pub fn launch(
        &mut self,
        id: TaskId,
        worker: WorkerId,
        turn: &mut Turn,
    ) -> Option<Box<Attempt>> {
        let (plan, stage) = (self.plan.as_ref()?, &self.stages[id.stage]);
        let task = &stage.tasks[id.index];
        let (work, route, locality) = match stage.kind {
            StageKind::Inspect => (Work::Inspect, Route::Uri, Locality::NoPlace),
            StageKind::Map { sweeps, first_input, .. } => {
                let (route, locality) =
                    self.route_to_input(stage, task, worker, turn.pool.get(worker)?, plan);
                let splits = match sweeps {
                    true => plan
                        .sweeps
                        .iter()
                        .filter(|sweep| sweep.location == task.queue)
                        .cloned()
                        .collect(),
                    false => task.splits.iter().map(|&split| plan.splits[split].clone()).collect(),
                };
                let terms =
                    MapTerms { route: route.clone(), locality, shuffle: self.shuffle_of(stage) };
                let input = plan.locations[task.queue].input;
                let mut source = plan.sources[input].clone();
                if let (Source::Mongo(source), rate @ 1..) = (&mut source, self.brakes.rates.input)
                {
                    // A reader is a few batches ahead of the rate, so they must be small beside it.
                    source.batch_documents = source
                        .batch_documents
                        .min((rate / BATCHES_A_SECOND).max(LEAST_BATCH) as u32);
                }
                (Work::Map { input: input - first_input, source, splits, terms }, route, locality)
            }
            StageKind::Relay { .. } => {
                let input = self.outputs_of(task.upstream.into_iter(), worker, turn.pool).pop()?;
                (
                    Work::Relay { input, shuffle: self.shuffle_of(stage) },
                    Route::Uri,
                    Locality::NoPlace,
                )
            }
            StageKind::Reduce => {
                let (route, inputs) = (
                    self.route_to_output(id, worker),
                    self.all_outputs_of(&stage.inputs, worker, turn.pool),
                );
                let (partition, router) = (id.index as u32, route.router().map(Into::into));
                (
                    Work::Reduce { partition, inputs, combine: self.combine_of(stage), router },
                    route,
                    Locality::NoPlace,
                )
            }
        };
        Some(self.assign(id, worker, work, (route, locality), turn))
    }

    /// Has the worker that holds a task's sealed output copy it to staging. No other attempt's output goes there.
    pub fn start_copy(&mut self, id: TaskId, turn: &mut Turn) {
        let (Some(task), Awaited::Ready(staging)) = (self.task(id), &self.staging) else { return };
        let State::Done(output) = task.state().clone() else { return };
        let route = self.route_to_output(id, output.worker);
        let node = self.stages[id.stage].node;
        let depot =
            staging[self.nodes[..node].iter().filter(|earlier| earlier.is_last).count()].clone();
        let siblings = self.stages[..id.stage]
            .iter()
            .filter(|earlier| earlier.is_last && earlier.node == node);
        let part = siblings.map(|sibling| sibling.tasks.len()).sum::<usize>() + id.index;
        let (sealed, router) = (output.attempt, route.router().map(Into::into));
        let work = Work::Stage { sealed, part, depot, router, is_replay: task.consumed.is_some() };
        let copy = self.assign(id, output.worker, work, (route, Locality::NoPlace), turn);
        self.stages[id.stage].tasks[id.index].consumed = Some(output.summary.checksum);
        self.change(id, State::Copying(output, copy), turn);
    }

    pub fn shuffle_of(&self, stage: &Stage) -> Option<Shuffle> {
        let (StageKind::Map { partitions, .. } | StageKind::Relay { partitions }) = stage.kind
        else {
            return None;
        };
        partitions.map(|partitions| Shuffle { partitions, combine: self.combine_of(stage) })
    }

    fn assign(
        &mut self,
        task: TaskId,
        worker: WorkerId,
        work: Work,
        (route, locality): (Route, Locality),
        turn: &mut Turn,
    ) -> Box<Attempt> {
        self.attempts += 1;
        self.holders.insert(worker);
        turn.pool.get(worker).into_iter().for_each(|known| self.chronicle.meet(worker, known));
        let known = self.task_mut(task);
        let marks = match (&work, known.state()) {
            (Work::Stage { is_replay, .. }, _) => Marks { is_repeat: *is_replay, is_backup: false },
            (_, State::Running(_)) => Marks { is_repeat: false, is_backup: true },
            _ => Marks {
                is_repeat: std::mem::replace(&mut known.was_started, true),
                is_backup: false,
            },
        };
        let id = AttemptId { job: self.id, task, epoch: turn.epoch, number: self.attempts };
        let stage = &self.stages[task.stage];
        let mut role = Role { duty: stage.duty.clone(), ..Role::default() };
        if matches!(work, Work::Map { .. } | Work::Relay { .. }) {
            let outputs = |stages| self.all_outputs_of(stages, worker, turn.pool);
            role.broadcast = outputs(&stage.inputs);
            role.lookups = stage
                .lookups
                .iter()
                .map(|(name, stages)| (name.clone(), outputs(stages)))
                .collect();
        }
        let (job, inherited) = (
            stage.job.clone(),
            self.plan.as_ref().map(|plan| plan.inherited.clone()).unwrap_or_default(),
        );
        turn.send(
            worker,
            ToWorker::Start(Box::new(Assignment { attempt: id, job, inherited, work, role })),
        );
        Box::new(Attempt {
            id,
            worker,
            route,
            locality,
            started: turn.now,
            pace: Pace::default(),
            marks,
        })
    }

    fn all_outputs_of(&self, stages: &[usize], reader: WorkerId, pool: &Pool) -> Vec<PeerOutputs> {
        self.outputs_of(stages.iter().flat_map(|&stage| self.tasks_of(stage)), reader, pool)
    }

    /// The exact attempts that a reader is pinned to, by the worker that holds them.
    fn outputs_of(
        &self,
        tasks: impl Iterator<Item = TaskId>,
        reader: WorkerId,
        pool: &Pool,
    ) -> Vec<PeerOutputs> {
        let mut by_worker: BTreeMap<WorkerId, Vec<AttemptId>> = BTreeMap::new();
        for output in tasks.filter_map(|task| self.task(task)?.state().output()) {
            by_worker.entry(output.worker).or_default().push(output.attempt);
        }
        let url = |holder| pool.get(holder).filter(|_| holder != reader).map(Registration::url);
        by_worker
            .into_iter()
            .map(|(holder, attempts)| PeerOutputs { url: url(holder), attempts })
            .collect()
    }

    fn route_to_input(
        &self,
        stage: &Stage,
        task: &Task,
        id: WorkerId,
        worker: &Registration,
        plan: &Plan,
    ) -> (Route, Locality) {
        let location = &plan.locations[task.queue];
        let place = location.places.iter().find(|place| place.host.is(&worker.host));
        let input = self.job.inputs[location.input].collection();
        let shares_routers = input.is_some_and(|input| self.job.is_at_home(input.uri.hosts()));
        let usual = match (place, self.route_beside(id).filter(|_| shares_routers)) {
            (Some(place), _) => place.route.clone(),
            (None, Some(beside)) if !matches!(location.remote, Route::Shard { .. }) => beside,
            (None, _) => location.remote.clone(),
        };
        let route = match task.safer_route.as_deref() {
            Some(Route::Primary) => Route::Primary,
            Some(safer) => self.reachable(safer.clone(), id, shares_routers),
            None if task.failures >= FAILURES_BEFORE_REROUTING => {
                self.reachable(Route::Uri, id, shares_routers)
            }
            None => self.reachable(usual.clone(), id, shares_routers),
        };
        let locality = match place {
            _ if route != usual => Locality::Rerouted,
            Some(_) => Locality::Local,
            None if location.places.is_empty() => Locality::NoPlace,
            None if stage.queues[task.queue].local_workers == 0 => Locality::NoWorker,
            None => Locality::WorkersBusy,
        };
        (route, locality)
    }

    /// Through the mongos on the worker's host, if the target is certainly in the cluster whose routers are known.
    fn route_to_output(&self, id: TaskId, worker: WorkerId) -> Route {
        let (stage, task) = (&self.stages[id.stage], &self.stages[id.stage].tasks[id.index]);
        let shares_routers =
            stage.job.target().is_some_and(|target| self.job.is_at_home(target.uri.hosts()));
        let beside = self.route_beside(worker).filter(|_| shares_routers && task.failures == 0);
        self.reachable(beside.unwrap_or(Route::Uri), worker, shares_routers)
    }

    fn route_beside(&self, worker: WorkerId) -> Option<Route> {
        self.capable.get(&worker)?.clone().map(|address| Route::Router { address, pin: None })
    }

    /// `wanted`, unless the worker could not reach it lately. Then the job's URI, or any known router.
    fn reachable(&self, wanted: Route, worker: WorkerId, may_use_routers: bool) -> Route {
        let routers = self.plan.iter().flat_map(|plan| &plan.routers).filter(|_| may_use_routers);
        let routers =
            routers.map(|router| Route::Router { address: router.address.clone(), pin: None });
        let mut routes = [wanted, Route::Uri].into_iter().chain(routers);
        routes.find(|route| !self.suspects.is_closed(worker, route)).unwrap_or(Route::Uri)
    }
}
