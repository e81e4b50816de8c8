//! Turns a plan into stages of tasks.

use std::sync::Arc;

use shardmill_common::{
    MIB,
    job::{Job, MAX_REDUCERS},
    plan::{Plan, Split},
};

use super::{
    Layout,
    stage::{Stage, StageKind, Task},
};

/// Several tasks for each slot let fast workers make up for slow ones. More would combine less.
const TASKS_PER_SLOT: u64 = 4;
/// Bounds the work that one failure repeats.
const MAX_TASK_BYTES: u64 = 256 * MIB as u64;
/// Bounds the size of an assignment.
const MAX_TASK_SPLITS: usize = 256;
const INPUT_BYTES_PER_REDUCER: u64 = 512 * MIB as u64;

impl Layout {
    pub fn choose(plan: Arc<Plan>, reduces: bool, job: &Job, slots: u64) -> Self {
        let bytes: u64 = plan.splits.iter().map(|split| split.bytes).sum();
        // A sweep feeds one slot, so it must leave none idle. A job that only maps writes while later tasks read.
        let sweeps = reduces && slots <= plan.sweeps.len() as u64;
        let splits = &plan.splits;
        let maps = if sweeps {
            let at = |location| (0..splits.len()).filter(|&split| splits[split].location == location).collect();
            plan.sweeps.iter().map(|sweep| at(sweep.location)).collect()
        } else if job.sample.is_some() {
            // Each task stops at the sample's size, so each input gets only one.
            let plan = &plan;
            let of =
                |input| (0..splits.len()).filter(move |&split| plan.locations[splits[split].location].input == input);
            (0..plan.sources.len())
                .map(|input| of(input).take(MAX_TASK_SPLITS).collect())
                .filter(|it: &Vec<_>| !it.is_empty())
                .collect()
        } else {
            map_tasks(&plan.splits, plan.locations.len(), slots.max(plan.locations.len() as u64))
        };
        let by_size = if job.sample.is_some() { 1 } else { bytes.div_ceil(INPUT_BYTES_PER_REDUCER) };
        let reducers = job.reducers.unwrap_or(slots.min(maps.len() as u64).max(by_size)).clamp(1, MAX_REDUCERS);
        Self { plan, maps, sweeps, reducers: reduces.then_some(reducers as u32) }
    }

    /// The map stage and, if the job reduces, the reduce stage. The first will be stage number `first`.
    pub fn stages(&self, first: usize) -> Vec<Stage> {
        let Self { plan, maps, sweeps, reducers } = self;
        let location = |splits: &[usize]| splits.first().map_or(0, |&split| plan.splits[split].location);
        let maps = maps.iter().map(|splits| Task::new(location(splits), splits.clone())).collect();
        let kind = StageKind::Map { partitions: *reducers, sweeps: *sweeps };
        let map = Stage::new(kind, Vec::new(), reducers.is_none(), maps, plan.locations.len());
        let reduce =
            |count| Stage::new(StageKind::Reduce, vec![first], true, (0..count).map(|_| Task::default()).collect(), 1);
        [map].into_iter().chain(reducers.map(reduce)).collect()
    }
}

/// Groups neighbouring splits of one location into tasks of about equal size.
fn map_tasks(splits: &[Split], locations: usize, slots: u64) -> Vec<Vec<usize>> {
    let bytes: u64 = splits.iter().map(|split| split.bytes).sum();
    let task_bytes = (bytes / (slots * TASKS_PER_SLOT).max(1)).clamp(1, MAX_TASK_BYTES);
    let mut tasks: Vec<Vec<usize>> = Vec::new();
    // For each location: the task being filled, and its size so far.
    let mut filling: Vec<Option<(usize, u64)>> = vec![None; locations];
    for (index, split) in splits.iter().enumerate() {
        match &mut filling[split.location] {
            Some((task, size)) if *size + split.bytes / 2 < task_bytes && tasks[*task].len() < MAX_TASK_SPLITS => {
                tasks[*task].push(index);
                *size += split.bytes;
            }
            full => {
                *full = Some((tasks.len(), split.bytes));
                tasks.push(vec![index]);
            }
        }
    }
    tasks
}
