//! Puts together what a worker is told for one attempt. It changes nothing.

use std::time::Duration;

use shardmill_common::{
    attempt_list::AttemptList,
    ids::{AttemptId, TaskId, TaskSetId, WorkerId},
    job::Job,
    plan::{Plan, Routes},
    protocol::{
        ApplyWork, Assignment, Locality, Lookup, MapInput, MapTerms, MapWork, PeerOutputs,
        ReduceWork, RefreshWork, SplitsToRead, Work, WriteWork,
    },
};

use super::{exclusions::Exclusions, retries::Retries, roster::Roster, routing::RouteChooser};
use crate::core::{
    attempt::{Activity, Attempt, AttemptMarks},
    commit::{Commit, PendingWrite},
    graph::{TaskGraph, TaskOrigin, TaskSetKind},
    layout::MapLayout,
    pool::WorkerPool,
    throttle::Throttle,
};

/// A new attempt, as its worker and as the coordinator know it.
pub struct Launch {
    pub assignment: Box<Assignment>,
    pub attempt: Box<Attempt>,
}

/// All that the assignment of one attempt depends on.
pub struct Assigner<'a> {
    pub id: AttemptId,
    pub worker: WorkerId,
    pub job: &'a Job,
    pub plan: &'a Plan,
    pub graph: &'a TaskGraph,
    pub roster: &'a Roster,
    pub exclusions: &'a Exclusions,
    pub retries: &'a Retries,
    pub pool: &'a WorkerPool,
    pub now: Duration,
}

impl Assigner<'_> {
    /// An attempt at the task itself. Every output that it reads must be there.
    pub fn compute(&self, commit: &Commit, throttle: &Throttle) -> Launch {
        let kind = self.graph.definition(self.id.task).kind;
        let stage = self.graph.definition(self.id.task).stage;
        let task = self.graph.task(self.id.task);
        let is_backup = task.running().is_some();
        let mut attempt = Attempt {
            scanned: task.scanned(),
            marks: AttemptMarks { is_repeat: task.was_started() && !is_backup, is_backup },
            ..Attempt::new(self.id, self.worker, kind.activity(), self.now)
        };
        let work = match task.origin() {
            TaskOrigin::Plan(layout) => {
                self.route_to_input(layout, &mut attempt);
                let input = self.splits(layout, throttle);
                match commit.prepared_for_tasks(stage) {
                    Some(prepared) => Work::Apply(ApplyWork {
                        input,
                        split_ids: layout.splits.clone(),
                        read_route: attempt.route.clone(),
                        prepared: prepared.clone(),
                        write_route: self.chooser(commit.routes(stage)).for_writing(self.id.task),
                    }),
                    None => self.map(MapInput::Splits(input), &attempt),
                }
            }
            TaskOrigin::Upstream(upstream) => {
                self.map(MapInput::Results(self.output_of(*upstream)), &attempt)
            }
            TaskOrigin::Index if kind == TaskSetKind::Inspect => Work::Inspect,
            TaskOrigin::Index if kind == TaskSetKind::Refresh => self.refresh(),
            TaskOrigin::Index => self.reduce(commit, &mut attempt),
        };
        self.launch(attempt, work)
    }

    /// An attempt to write the task's result file to staging.
    pub fn write(&self, pending: &PendingWrite) -> Launch {
        let route = self.chooser(&pending.output.routes).for_writing(self.id.task);
        let attempt = Attempt {
            route: route.clone(),
            marks: AttemptMarks { is_repeat: pending.is_replay, is_backup: false },
            ..Attempt::new(self.id, self.worker, Activity::Write, self.now)
        };
        let stage = self.graph.definition(self.id.task).stage;
        let sets = self.graph.sets().iter().filter(|set| set.definition.stage == stage);
        let parts: usize =
            sets.filter(|it| it.definition.is_final).map(|it| it.tasks().len()).sum();
        let work = WriteWork {
            is_only_part: parts == 1,
            results: pending.file.attempt,
            part: pending.part,
            staging: pending.output.staging.clone(),
            route,
            is_replay: pending.is_replay,
        };
        self.launch(attempt, Work::Write(work))
    }

    fn launch(&self, attempt: Attempt, work: Work) -> Launch {
        let definition = self.graph.definition(self.id.task);
        let assignment = Assignment {
            attempt: self.id,
            options: self.job.options.clone(),
            operator: definition.operator.clone(),
            context: self.plan.context.clone(),
            destination: self.job.stages[definition.stage].destination.clone(),
            kind: definition.task_kind.clone(),
            work,
        };
        Launch { assignment: Box::new(assignment), attempt: Box::new(attempt) }
    }

    fn map(&self, input: MapInput, attempt: &Attempt) -> Work {
        let definition = self.graph.definition(self.id.task);
        let terms = MapTerms {
            route: attempt.route.clone(),
            locality: attempt.locality,
            is_scan: attempt.scanned.is_some(),
            shuffle: self.graph.shuffle(self.id.task.set),
        };
        let lookups = definition.lookups.iter().map(|stage| Lookup {
            name: stage.name.clone(),
            outputs: self.all_outputs(&stage.sets),
        });
        let broadcast = self.all_outputs(&definition.inputs);
        Work::Map(MapWork { input, terms, broadcast, lookups: lookups.collect() })
    }

    fn splits(&self, layout: &MapLayout, throttle: &Throttle) -> SplitsToRead {
        let location = &self.plan.locations[layout.location];
        let splits = match layout.scan {
            Some(scan) => vec![location.scans[scan].spec.clone()],
            None => layout.splits.iter().map(|&it| self.plan.splits[it].spec.clone()).collect(),
        };
        SplitsToRead {
            input_id: location.input,
            input: self.job.inputs[location.input].clone(),
            planned: self.plan.inputs[location.input].spec.clone(),
            splits,
            max_batch_documents: throttle.max_batch_documents(),
            sample: self.job.sample_of(location.input),
        }
    }

    fn reduce(&self, commit: &Commit, attempt: &mut Attempt) -> Work {
        let definition = self.graph.definition(self.id.task);
        if self.job.stages[definition.stage].destination.is_read_by_reduce() {
            attempt.route = self.chooser(commit.routes(definition.stage)).for_writing(self.id.task);
        }
        Work::Reduce(ReduceWork {
            partition: self.id.task.index as u32,
            inputs: self.all_outputs(&definition.inputs),
            route: attempt.route.clone(),
        })
    }

    fn refresh(&self) -> Work {
        let Some(baseline) = &self.plan.baseline else {
            unreachable!("attempt {} would refresh with no baseline", self.id);
        };
        let inputs = self.job.inputs.iter().cloned().collect();
        Work::Refresh(RefreshWork { inputs, signature: baseline.signature.clone() })
    }

    /// Sets the attempt's route, and says whether it is local and, if not, why.
    fn route_to_input(&self, layout: &MapLayout, attempt: &mut Attempt) {
        let location = &self.plan.locations[layout.location];
        let chooser = self.chooser(&location.routes);
        attempt.route = chooser.for_reading(self.id.task);
        attempt.locality = if attempt.route != chooser.usual {
            Locality::Rerouted
        } else if self.roster.is_local(self.worker, Some(layout.location)) {
            Locality::Local
        } else if location.hosts.is_empty() {
            Locality::NoHost
        } else if self.roster.has_local_worker(Some(layout.location)) {
            Locality::WorkersBusy
        } else {
            Locality::NoWorker
        };
    }

    fn chooser<'a>(&'a self, routes: &'a Routes) -> RouteChooser<'a> {
        let usual = routes.usual_for(&self.pool.registration(self.worker).host);
        let Self { worker, exclusions, retries, .. } = *self;
        RouteChooser { routes, usual, worker, exclusions, retries }
    }

    /// The exact attempts that the reader is pinned to, by the worker that holds them.
    fn all_outputs(&self, sets: &[TaskSetId]) -> Vec<PeerOutputs> {
        let mut outputs = Vec::new();
        for &id in sets {
            let set = self.graph.set(id);
            assert!(set.is_readable(), "attempt {} would read {id:?}, which is not whole", self.id);
            outputs.extend(
                set.outputs().iter().map(|(&holder, all)| self.held_by(holder, all.clone())),
            );
        }
        outputs
    }

    fn output_of(&self, task: TaskId) -> PeerOutputs {
        let Some(output) = self.graph.task(task).readable_output() else {
            unreachable!("attempt {} would read {task:?}, which has no output", self.id);
        };
        self.held_by(output.worker, AttemptList::new(&[output.attempt]))
    }

    fn held_by(&self, holder: WorkerId, attempts: AttemptList) -> PeerOutputs {
        let url = (holder != self.worker).then(|| self.pool.registration(holder).url());
        PeerOutputs { url, attempts }
    }
}
