//! Chooses how a plan becomes tasks: which splits go together, how many reducers there are, and what is broadcast.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use shardmill_common::{
    MIB,
    job::{Code, Job, MAX_REDUCERS, Method, Node, Origin, Sort},
    plan::{Plan, Split},
};

/// Several tasks for each slot let fast workers make up for slow ones. More would combine less.
const TASKS_PER_SLOT: u64 = 4;
/// Bounds the work that one failure repeats.
const MAX_TASK_BYTES: u64 = 256 * MIB as u64;
/// Bounds the size of an assignment.
const MAX_TASK_SPLITS: usize = 256;
const INPUT_BYTES_PER_REDUCER: u64 = 512 * MIB as u64;

/// All that a job's tasks are derived from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    pub plan: Arc<Plan>,
    pub nodes: Vec<NodeLayout>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeLayout {
    /// One for each feed. That of an earlier node is empty, since it has a task for each of that node's.
    pub reads: Vec<Reads>,
    /// `None` if it only maps.
    pub reducers: Option<u32>,
    /// The side of a join that goes whole to every map task of the other.
    pub broadcast: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reads {
    /// The splits of each map task.
    pub maps: Vec<Vec<usize>>,
    /// Whether each map task reads the sweep of its location, in place of those splits.
    pub sweeps: bool,
}

/// What a feed or a node gives. Nothing is known of what code makes of its input, so the bytes are those read.
#[derive(Clone, Copy)]
struct Size {
    bytes: u64,
    tasks: u64,
}

impl Layout {
    /// `reduces` says, for each node, whether its tasks must bring each key's values together.
    pub fn choose(
        plan: Arc<Plan>,
        job: &Job,
        nodes: &[Node],
        reduces: &[bool],
        slots: u64,
    ) -> Self {
        let (mut layouts, mut sizes) = (Vec::new(), Vec::<Size>::new());
        for (node, &reduces) in nodes.iter().zip(reduces) {
            let (reads, feeds): (Vec<_>, Vec<_>) = (node.feeds.iter())
                .map(|feed| match &feed.origin {
                    Origin::Node(earlier) => (Reads::default(), sizes[*earlier]),
                    Origin::Inputs(inputs) => {
                        let reads = Reads::choose(&plan, inputs, reduces, job, slots);
                        let bytes = reads
                            .maps
                            .iter()
                            .flatten()
                            .map(|&split| plan.splits[split].bytes)
                            .sum();
                        let size = Size { bytes, tasks: reads.maps.len() as u64 };
                        (reads, size)
                    }
                })
                .unzip();
            let (bytes, maps) = feeds.iter().fold((0, 0), |(bytes, maps), it| {
                (it.bytes.saturating_add(bytes), maps + it.tasks)
            });
            let by_size =
                if job.sample.is_some() { 1 } else { bytes.div_ceil(INPUT_BYTES_PER_REDUCER) };
            let reducers = match node.method {
                Method::Sort(Sort { limit: Some(_), .. }) => 1,
                _ => {
                    node.job.reducers.unwrap_or(slots.min(maps).max(by_size)).clamp(1, MAX_REDUCERS)
                }
            };
            let broadcast = broadcast_side(node, &feeds);
            let reducers = (reduces && broadcast.is_none()).then_some(reducers as u32);
            let tasks =
                broadcast.map_or(reducers.map_or(maps, u64::from), |small| feeds[1 - small].tasks);
            sizes.push(Size { bytes, tasks });
            layouts.push(NodeLayout { reads, reducers, broadcast });
        }
        Self { plan, nodes: layouts }
    }
}

/// A side that is wrongly taken for small costs time, but no more memory.
fn broadcast_side(node: &Node, sizes: &[Size]) -> Option<usize> {
    let (Method::Join(join), Code::Copy) = (&node.method, &node.job.code) else { return None };
    let possible = || (0..sizes.len()).filter(|&side| join.can_broadcast(side));
    let pays = |&side: &usize| {
        let (small, large) = (sizes[side], sizes[1 - side]);
        join.sides[side].is_broadcast.is_none()
            && small.bytes.saturating_mul(large.tasks) < large.bytes / 2
    };
    possible()
        .find(|&side| join.sides[side].is_broadcast == Some(true))
        .or_else(|| possible().find(pays))
}

impl Reads {
    fn choose(plan: &Plan, inputs: &Range<usize>, reduces: bool, job: &Job, slots: u64) -> Self {
        let input_of = |split: &Split| plan.locations[split.location].input;
        let splits: Vec<_> = (0..plan.splits.len())
            .filter(|&it| inputs.contains(&input_of(&plan.splits[it])))
            .collect();
        let having = |is_so: &dyn Fn(&Split) -> bool| -> Vec<_> {
            splits.iter().copied().filter(|&split| is_so(&plan.splits[split])).collect()
        };
        let sweeps: Vec<_> =
            plan.sweeps.iter().filter(|sweep| inputs.contains(&input_of(sweep))).collect();
        // A sweep feeds one slot, so it must leave none idle. A job that only maps writes while later tasks read.
        if reduces && slots <= sweeps.len() as u64 {
            let maps = sweeps
                .iter()
                .map(|sweep| having(&|split| split.location == sweep.location))
                .collect();
            return Self { maps, sweeps: true };
        }
        let maps = if job.sample.is_some() {
            // Each task stops at the sample's size, so each input gets only one.
            let first = |input| {
                having(&|split| input_of(split) == input)
                    .into_iter()
                    .take(MAX_TASK_SPLITS)
                    .collect()
            };
            inputs.clone().map(first).filter(|splits: &Vec<_>| !splits.is_empty()).collect()
        } else {
            let locations =
                plan.locations.iter().filter(|location| inputs.contains(&location.input)).count();
            map_tasks(plan, &splits, slots.max(locations as u64))
        };
        Self { maps, sweeps: false }
    }
}

/// Groups neighbouring splits of one location into tasks of about equal size.
fn map_tasks(plan: &Plan, splits: &[usize], slots: u64) -> Vec<Vec<usize>> {
    let bytes: u64 = splits.iter().map(|&split| plan.splits[split].bytes).sum();
    let task_bytes = (bytes / (slots * TASKS_PER_SLOT).max(1)).clamp(1, MAX_TASK_BYTES);
    let mut tasks: Vec<Vec<usize>> = Vec::new();
    // For each location: the task being filled, and its size so far.
    let mut filling: Vec<Option<(usize, u64)>> = vec![None; plan.locations.len()];
    for &index in splits {
        let split = &plan.splits[index];
        match &mut filling[split.location] {
            Some((task, size))
                if *size + split.bytes / 2 < task_bytes && tasks[*task].len() < MAX_TASK_SPLITS =>
            {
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
