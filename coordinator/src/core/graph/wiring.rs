//! Makes the task sets that a job and its layout stand for.
//!
//! First come the inspections, in the order of their stages. Then each stage has a set of maps for
//! each feed and, if it reduces, a set of reduces. A sort samples its feeds before that.
//!
//! Workers name their kept maps by these numbers, even to a leader of another release. So the
//! order must never change.

use std::sync::Arc;

use shardmill_common::{
    ids::{IdVec, StageId, TaskId, TaskSetId},
    job::{Job, Join, Method, Operator, Origin, Sort, Stage},
    protocol::TaskKind,
};

use super::{
    task::TaskOrigin,
    task_set::{LookedUpStage, TaskSet, TaskSetDefinition, TaskSetKind},
};
use crate::core::layout::{Layout, StageLayout};

/// Enough to keep most of a sort's partitions within a tenth of their size.
const SAMPLES_PER_PARTITION: usize = 400;
/// Every map task of a sort reads all the samples, so they must stay small.
const MAX_SAMPLES_PER_TASK: usize = 10_000;

/// A set, of so many tasks, for each stage whose code must be loaded to learn whether it reduces.
pub fn inspections(job: &Job, tasks: usize) -> IdVec<TaskSetId, TaskSet> {
    let mut sets = IdVec::new();
    for (id, stage) in job.stages.iter_enumerated() {
        if stage.reduce.has_reduce().is_none() {
            let definition = definition(id, TaskSetKind::Inspect, &stage.reduce);
            sets.push(TaskSet::new(definition, indexed(tasks)));
        }
    }
    sets
}

pub fn refresh(job: &Job) -> IdVec<TaskSetId, TaskSet> {
    let of_stage = |(id, stage): (StageId, &Stage)| {
        let definition = definition(id, TaskSetKind::Refresh, &stage.reduce);
        TaskSet::new(TaskSetDefinition { task_kind: incremental(stage), ..definition }, indexed(1))
    };
    job.stages.iter_enumerated().map(of_stage).collect()
}

fn incremental(stage: &Stage) -> TaskKind {
    TaskKind::Incremental { ignores_reduce: stage.ignores_reduce() }
}

pub fn add_task_sets(job: &Job, layout: &Layout, sets: &mut IdVec<TaskSetId, TaskSet>) {
    let mut results = IdVec::new();
    for (id, stage) in job.stages.iter_enumerated() {
        let layout = &layout.stages[id];
        let own = StageWiring { job, id, stage, layout, results: &results, sets }.add_all();
        for &set in &own {
            sets[set].definition.is_final = stage.is_final();
        }
        results.push(own);
    }
}

fn definition(stage: StageId, kind: TaskSetKind, operator: &Arc<Operator>) -> TaskSetDefinition {
    TaskSetDefinition {
        stage,
        kind,
        task_kind: TaskKind::Plain,
        operator: operator.clone(),
        may_combine: false,
        inputs: Vec::new(),
        lookups: Vec::new(),
        is_final: false,
    }
}

fn indexed(tasks: usize) -> Vec<TaskOrigin> {
    (0..tasks).map(|_| TaskOrigin::Index).collect()
}

/// Adds the sets of one stage. Its methods return the sets that they have added.
struct StageWiring<'a> {
    job: &'a Job,
    id: StageId,
    stage: &'a Stage,
    layout: &'a StageLayout,
    /// For each earlier stage, the sets whose outputs are its results.
    results: &'a IdVec<StageId, Vec<TaskSetId>>,
    sets: &'a mut IdVec<TaskSetId, TaskSet>,
}

impl StageWiring<'_> {
    /// Returns only the sets that make the stage's results.
    fn add_all(mut self) -> Vec<TaskSetId> {
        let partitions = self.layout.reducers;
        match (&self.stage.method, self.layout.broadcast) {
            (Method::Join(join), Some(small)) => vec![self.add_broadcast_join(join, small)],
            (Method::Join(join), None) => {
                let maps = self.add_maps(partitions, |side| TaskKind::JoinSide { side }, &[]);
                self.add_reduce(maps, TaskKind::Join(join.clone()))
            }
            (Method::Sort(sort), _) => {
                let samples = self.add_samples(sort);
                let maps = self.add_maps(partitions, |_| TaskKind::Sort(sort.clone()), &samples);
                self.add_reduce(maps, TaskKind::Sort(sort.clone()))
            }
            (Method::Plain | Method::Union, _) => {
                let is_incremental = self.job.options.incremental.is_some();
                let kind = if is_incremental { incremental(self.stage) } else { TaskKind::Plain };
                let maps = self.add_maps(partitions, |_| kind.clone(), &[]);
                self.add_reduce(maps, kind)
            }
        }
    }

    fn add_broadcast_join(&mut self, join: &Join, small: usize) -> TaskSetId {
        let sent = self.add_map(small, Some(1), TaskKind::JoinSide { side: small }, &[]);
        let large = 1 - small;
        self.add_map(large, None, TaskKind::Probe { side: large, join: join.clone() }, &[sent])
    }

    /// A sort with one partition needs no samples to cut it by.
    fn add_samples(&mut self, sort: &Sort) -> Vec<TaskSetId> {
        let Some(partitions @ 2..) = self.layout.reducers else { return Vec::new() };
        let tasks: usize = (0..self.stage.feeds.len()).map(|it| self.upstream_of(it).len()).sum();
        let wanted = SAMPLES_PER_PARTITION * partitions as usize;
        let keys = wanted.div_ceil(tasks.max(1)).min(MAX_SAMPLES_PER_TASK);
        self.add_maps(None, |_| TaskKind::Sample { sort: sort.clone(), keys }, &[])
    }

    /// A set for each feed.
    fn add_maps(
        &mut self,
        partitions: Option<u32>,
        kind_of_feed: impl Fn(usize) -> TaskKind,
        inputs: &[TaskSetId],
    ) -> Vec<TaskSetId> {
        let feeds = 0..self.stage.feeds.len();
        feeds.map(|feed| self.add_map(feed, partitions, kind_of_feed(feed), inputs)).collect()
    }

    fn add_map(
        &mut self,
        feed: usize,
        partitions: Option<u32>,
        task_kind: TaskKind,
        inputs: &[TaskSetId],
    ) -> TaskSetId {
        let (kind, origins) = match self.stage.feeds[feed].origin {
            Origin::Inputs(_) => {
                let maps = self.layout.feeds[feed].maps.iter().cloned();
                (TaskSetKind::MapSplits { partitions }, maps.map(TaskOrigin::Plan).collect())
            }
            Origin::Stage(_) => {
                let tasks = self.upstream_of(feed).into_iter();
                (TaskSetKind::MapResults { partitions }, tasks.map(TaskOrigin::Upstream).collect())
            }
        };
        let look_up = |&stage: &StageId| LookedUpStage {
            name: self.job.stages[stage].name.clone(),
            sets: self.results[stage].clone(),
        };
        let definition = TaskSetDefinition {
            task_kind,
            may_combine: self.stage.method == Method::Plain,
            inputs: inputs.to_vec(),
            lookups: self.stage.lookups.iter().map(look_up).collect(),
            ..definition(self.id, kind, &self.stage.feeds[feed].map)
        };
        self.sets.push_and_get_key(TaskSet::new(definition, origins))
    }

    /// Returns `maps` if the stage does not reduce.
    fn add_reduce(&mut self, maps: Vec<TaskSetId>, task_kind: TaskKind) -> Vec<TaskSetId> {
        let Some(partitions) = self.layout.reducers else { return maps };
        let definition = TaskSetDefinition {
            task_kind,
            may_combine: self.stage.method == Method::Plain,
            inputs: maps,
            ..definition(self.id, TaskSetKind::Reduce, &self.stage.reduce)
        };
        vec![self.sets.push_and_get_key(TaskSet::new(definition, indexed(partitions as usize)))]
    }

    /// The tasks whose results a feed is, in order.
    fn upstream_of(&self, feed: usize) -> Vec<TaskId> {
        let Origin::Stage(stage) = self.stage.feeds[feed].origin else { return Vec::new() };
        let mut tasks = Vec::new();
        for &set in &self.results[stage] {
            tasks.extend((0..self.sets[set].tasks().len()).map(|index| TaskId { set, index }));
        }
        tasks
    }
}
