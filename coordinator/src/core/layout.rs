//! Turns a plan into stages of tasks.

use shardmill_common::{
    MIB,
    job::MAX_REDUCERS,
    plan::{Plan, Split},
};

use super::stage::{Stage, StageKind, Task};

/// Several tasks for each slot let fast workers make up for slow ones. More would combine less.
const TASKS_PER_SLOT: u64 = 4;
/// Bounds the work that one failure repeats.
const MAX_TASK_BYTES: u64 = 256 * MIB as u64;
/// Bounds the size of an assignment.
const MAX_TASK_SPLITS: usize = 256;
const INPUT_BYTES_PER_REDUCER: u64 = 512 * MIB as u64;

/// The map stage and, if the job reduces, the reduce stage. The first will be stage number `first`.
pub fn stages(plan: &Plan, first: usize, reduces: bool, reducers: Option<u64>, slots: u64) -> Vec<Stage> {
    let bytes: u64 = plan.splits.iter().map(|split| split.bytes).sum();
    let maps = map_tasks(&plan.splits, plan.locations.len(), slots.max(plan.locations.len() as u64));
    if !reduces {
        return vec![Stage::new(StageKind::Map { partitions: None }, Vec::new(), true, maps, plan.locations.len())];
    }
    let by_size = bytes.div_ceil(INPUT_BYTES_PER_REDUCER);
    let reducers = reducers.unwrap_or(slots.min(maps.len() as u64).max(by_size)).clamp(1, MAX_REDUCERS);
    vec![
        Stage::new(StageKind::Map { partitions: Some(reducers as u32) }, Vec::new(), false, maps, plan.locations.len()),
        Stage::new(StageKind::Reduce, vec![first], true, (0..reducers).map(|_| Task::default()).collect(), 1),
    ]
}

/// Groups neighbouring splits of one location into tasks of about equal size.
fn map_tasks(splits: &[Split], locations: usize, slots: u64) -> Vec<Task> {
    let bytes: u64 = splits.iter().map(|split| split.bytes).sum();
    let task_bytes = (bytes / (slots * TASKS_PER_SLOT).max(1)).clamp(1, MAX_TASK_BYTES);
    let mut tasks: Vec<Task> = Vec::new();
    // For each location: the task being filled, and its size so far.
    let mut filling: Vec<Option<(usize, u64)>> = vec![None; locations];
    for (index, split) in splits.iter().enumerate() {
        match &mut filling[split.location] {
            Some((task, size))
                if *size + split.bytes / 2 < task_bytes && tasks[*task].splits.len() < MAX_TASK_SPLITS =>
            {
                tasks[*task].splits.push(index);
                *size += split.bytes;
            }
            full => {
                *full = Some((tasks.len(), split.bytes));
                tasks.push(Task::new(split.location, vec![index]));
            }
        }
    }
    tasks
}
