//! What one job has learnt of its workers, which it lends to the functions that choose.

use std::sync::Arc;

use shardmill_common::{
    ids::{AttemptId, JobId, TaskId, TaskSetId, WorkerId},
    job::Job,
    plan::Plan,
    protocol::Registration,
};

use super::{
    assignment::{Assigner, Launch},
    exclusions::Exclusions,
    placement::{Placement, Placer, Refusals},
    recovery::Recovery,
    retries::Retries,
    roster::Roster,
    speculation,
};
use crate::core::{
    commit::{Commit, PendingWrite},
    context::EventContext,
    graph::{TaskGraph, TaskSetKind},
    pool::WorkerPool,
    throttle::Throttle,
    warnings::Warnings,
};

pub struct Scheduler {
    id: JobId,
    job: Arc<Job>,
    /// Empty until the job has been planned.
    plan: Arc<Plan>,
    roster: Roster,
    refusals: Refusals,
    exclusions: Exclusions,
    retries: Retries,
    /// How many attempts this leader has started.
    attempts: u32,
}

impl Scheduler {
    pub fn new(id: JobId, job: Arc<Job>) -> Self {
        Self {
            id,
            job,
            plan: Arc::default(),
            roster: Roster::default(),
            refusals: Refusals::new(),
            exclusions: Exclusions::default(),
            retries: Retries::default(),
            attempts: 0,
        }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn set_plan(&mut self, plan: Arc<Plan>, pool: &WorkerPool) {
        self.plan = plan;
        for worker in self.workers().collect::<Vec<_>>() {
            self.consider_worker(worker, pool);
        }
    }

    /// Forgets the last round's plan and tasks. Attempts go on with new numbers.
    pub fn start_over(&mut self, pool: &WorkerPool) {
        self.refusals.clear();
        self.retries = Retries::default();
        self.set_plan(Arc::default(), pool);
    }

    /// The workers that may be given the job's tasks.
    pub fn workers(&self) -> impl Iterator<Item = WorkerId> {
        self.roster.workers()
    }

    pub fn registrations<'a>(&self, pool: &'a WorkerPool) -> Vec<&'a Registration> {
        self.workers().map(|worker| pool.registration(worker)).collect()
    }

    /// Lets a worker have the job's tasks, if it is alive and can run them.
    pub fn consider_worker(&mut self, id: WorkerId, pool: &WorkerPool) {
        if let Some(worker) = pool.get(id)
            && !worker.is_draining
            && worker.lacks(&self.job).is_none()
            && !self.exclusions.is_excluded(id)
        {
            self.roster.add(id, &worker.host, &self.plan);
        }
    }

    /// Gives a worker no more of the job's tasks.
    pub fn pass_over(&mut self, worker: WorkerId) {
        self.roster.remove(worker);
    }

    /// Tries again whatever has been excluded for long enough, and any worker if there is no other.
    pub fn end_exclusions(&mut self, context: &EventContext) {
        let mut workers = self.exclusions.expire(context.now);
        if self.roster.is_empty() {
            workers.extend(self.exclusions.readmit_all());
        }
        for worker in workers {
            self.consider_worker(worker, context.pool);
        }
    }

    /// A waiting task and a free slot for it, if there are such. Earlier sets go first.
    pub fn place(
        &mut self,
        graph: &TaskGraph,
        commit: &Commit,
        context: &EventContext,
    ) -> Option<Placement> {
        for id in ready_sets(graph, commit) {
            let choice = self.placer(graph, context).place(id);
            for queue in choice.first_refusals {
                self.refusals.insert(queue, context.now);
            }
            if choice.placement.is_some() {
                return choice.placement;
            }
        }
        None
    }

    pub fn has_ready_task(graph: &TaskGraph, commit: &Commit) -> bool {
        ready_sets(graph, commit).next().is_some()
    }

    /// Whether [`place`](Self::place) would find anything. It changes nothing.
    pub fn could_place(&self, graph: &TaskGraph, commit: &Commit, context: &EventContext) -> bool {
        ready_sets(graph, commit)
            .any(|set| self.placer(graph, context).place(set).placement.is_some())
    }

    /// The running tasks that are slow, and of a kind that may be backed up.
    pub fn stragglers(
        &self,
        graph: &TaskGraph,
        commit: &Commit,
        throttle: &Throttle,
        context: &EventContext,
    ) -> Vec<TaskId> {
        let options = &self.job.options;
        // Under a rate, a backup would only take documents from the attempt that it races.
        let has_input_rate = throttle.settings().rates.input > 0;
        let mut stragglers = Vec::new();
        for (id, set) in graph.sets().iter_enumerated() {
            let is_allowed = match set.definition.kind {
                TaskSetKind::Inspect | TaskSetKind::Refresh => false,
                // A second copy would only take each split from the first.
                _ if options.commits_by_task => false,
                TaskSetKind::MapSplits { .. } => options.speculates_maps && !has_input_rate,
                TaskSetKind::MapResults { .. } => options.speculates_maps,
                TaskSetKind::Reduce => options.speculates_reduces,
            };
            if is_allowed && may_run(graph, commit, id) {
                stragglers.extend(speculation::stragglers(&self.placer(graph, context), id));
            }
        }
        stragglers
    }

    pub fn place_backup(
        &self,
        task: TaskId,
        graph: &TaskGraph,
        context: &EventContext,
    ) -> Option<Placement> {
        let worker = speculation::place_backup(&self.placer(graph, context), task)?;
        Some(Placement { task, worker })
    }

    pub fn launch(
        &mut self,
        placement: Placement,
        graph: &TaskGraph,
        commit: &Commit,
        throttle: &Throttle,
        context: &EventContext,
    ) -> Launch {
        self.next_assigner(placement, graph, context).compute(commit, throttle)
    }

    pub fn launch_write(
        &mut self,
        pending: &PendingWrite,
        graph: &TaskGraph,
        context: &EventContext,
    ) -> Launch {
        let placement = Placement { task: pending.file.attempt.task, worker: pending.file.worker };
        self.next_assigner(placement, graph, context).write(pending)
    }

    pub fn recovery<'a>(
        &'a mut self,
        graph: &'a mut TaskGraph,
        commit: &'a Commit,
        warnings: &'a mut Warnings,
        context: &'a EventContext,
    ) -> Recovery<'a> {
        Recovery {
            job: &self.job,
            plan: &self.plan,
            graph,
            commit,
            roster: &mut self.roster,
            exclusions: &mut self.exclusions,
            retries: &mut self.retries,
            warnings,
            pool: context.pool,
            now: context.now,
        }
    }

    fn placer<'a>(&'a self, graph: &'a TaskGraph, context: &'a EventContext) -> Placer<'a> {
        Placer {
            options: &self.job.options,
            plan: &self.plan,
            graph,
            roster: &self.roster,
            refusals: &self.refusals,
            pool: context.pool,
            now: context.now,
        }
    }

    /// Numbers a new attempt.
    fn next_assigner<'a>(
        &'a mut self,
        Placement { task, worker }: Placement,
        graph: &'a TaskGraph,
        context: &'a EventContext,
    ) -> Assigner<'a> {
        self.attempts += 1;
        Assigner {
            id: AttemptId { job: self.id, task, epoch: context.epoch, number: self.attempts },
            worker,
            job: &self.job,
            plan: &self.plan,
            graph,
            roster: &self.roster,
            exclusions: &self.exclusions,
            retries: &self.retries,
            pool: context.pool,
            now: context.now,
        }
    }
}

fn ready_sets(graph: &TaskGraph, commit: &Commit) -> impl Iterator<Item = TaskSetId> {
    graph
        .sets()
        .keys()
        .filter(|&set| graph.set(set).has_waiting_task() && may_run(graph, commit, set))
}

fn may_run(graph: &TaskGraph, commit: &Commit, set: TaskSetId) -> bool {
    let definition = &graph.set(set).definition;
    graph.has_inputs(set) && (!definition.is_final || commit.may_compute(definition.stage))
}
