//! Chooses a layout, from sizes alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use shardmill_common::{
    Failure, MIB, Result,
    host::Host,
    ids::{IdVec, InputId, LocationId, SplitId, StageId},
    job::{Job, MAX_REDUCERS, Method, Origin, Sort, Stage, cannot_commit_by_task},
    plan::Plan,
    protocol::Registration,
};

use super::{
    scans::{self, SplitsByLocation},
    shape::{FeedLayout, Layout, MapLayout, StageLayout},
};

/// Several tasks for each slot let fast workers make up for slow ones. More would combine less.
const TASKS_PER_SLOT: u64 = 4;
/// Bounds the work that one failure repeats.
const MAX_TASK_BYTES: u64 = 256 * MIB as u64;
/// Bounds the size of an assignment.
const MAX_TASK_SPLITS: usize = 256;
const INPUT_BYTES_PER_REDUCER: u64 = 512 * MIB as u64;

/// `has_reduce` says whether each stage's code has a reduce.
pub fn choose_layout(
    job: &Job,
    plan: Arc<Plan>,
    has_reduce: &IdVec<StageId, bool>,
    workers: &[&Registration],
) -> Layout {
    let stages = LayoutChooser::new(job, &plan, workers).lay_out(has_reduce);
    Layout { plan, stages }
}

/// Fails if a stage needs a reduce, and its code has none.
pub fn check_reduces(job: &Job, has_reduce: &IdVec<StageId, bool>) -> Result<()> {
    for (stage, &has_reduce) in job.stages.iter().zip(has_reduce) {
        check_reduce(stage, has_reduce)?;
        if job.options.commits_by_task && shuffles(stage, has_reduce) {
            return Err(cannot_commit_by_task("it is for a map-only job, and this one reduces"));
        }
    }
    Ok(())
}

/// The locations that a job would scan if it started now, among these workers. Code that has not
/// been loaded is taken to reduce.
pub fn likely_scans(job: &Job, plan: &Plan, workers: &[Registration]) -> BTreeSet<LocationId> {
    let is_usable = |worker: &&Registration| !worker.is_draining && worker.lacks(job).is_none();
    let workers: Vec<_> = workers.iter().filter(is_usable).collect();
    let has_reduce = job.stages.iter().map(|it| it.reduce.has_reduce().unwrap_or(true)).collect();
    let stages = LayoutChooser::new(job, plan, &workers).lay_out(&has_reduce);
    let maps = stages.iter().flat_map(|stage| &stage.feeds).flat_map(|feed| &feed.maps);
    maps.filter(|map| map.scan.is_some()).map(|map| map.location).collect()
}

/// What a feed or a stage gives. Nothing is known of what code makes of its input, so the bytes
/// are those that were read.
#[derive(Clone, Copy, Default)]
struct Volume {
    bytes: u64,
    tasks: u64,
}

struct LayoutChooser<'a> {
    job: &'a Job,
    plan: &'a Plan,
    hosts: Vec<&'a Host>,
    slots: u64,
    /// What each stage so far gives.
    results: IdVec<StageId, Volume>,
}

impl<'a> LayoutChooser<'a> {
    fn new(job: &'a Job, plan: &'a Plan, workers: &[&'a Registration]) -> Self {
        Self {
            job,
            plan,
            hosts: workers.iter().map(|worker| &worker.host).collect(),
            slots: workers.iter().map(|worker| u64::from(worker.slots)).sum(),
            results: IdVec::new(),
        }
    }

    fn lay_out(mut self, has_reduce: &IdVec<StageId, bool>) -> IdVec<StageId, StageLayout> {
        let mut layouts = IdVec::new();
        for (stage, &has_reduce) in self.job.stages.iter().zip(has_reduce) {
            // The state of an incremental job is sorted, whether the job reduces or not.
            let shuffles = shuffles(stage, has_reduce) || self.job.options.incremental.is_some();
            layouts.push(self.lay_out_stage(stage, shuffles));
        }
        layouts
    }

    fn lay_out_stage(&mut self, stage: &Stage, shuffles: bool) -> StageLayout {
        let mut feeds = Vec::new();
        let mut volumes = Vec::new();
        for feed in &stage.feeds {
            match &feed.origin {
                Origin::Stage(earlier) => {
                    volumes.push(self.results[*earlier]);
                    feeds.push(FeedLayout::default());
                }
                Origin::Inputs(inputs) => {
                    let maps = self.split_tasks(inputs);
                    let sizes = maps.iter().map(|map| map.bytes(self.plan));
                    let bytes = sizes.fold(0, u64::saturating_add);
                    volumes.push(Volume { bytes, tasks: maps.len() as u64 });
                    feeds.push(FeedLayout { maps });
                }
            }
        }
        let mapped = Volume {
            bytes: volumes.iter().map(|volume| volume.bytes).fold(0, u64::saturating_add),
            tasks: volumes.iter().map(|volume| volume.tasks).sum(),
        };

        let broadcast = broadcast_side(stage, &volumes);
        if !shuffles || broadcast.is_some() {
            // Such a stage is bound by writing, which overlaps with reading only if tasks are
            // small.
            let tasks = broadcast.map_or(mapped.tasks, |small| volumes[1 - small].tasks);
            self.results.push(Volume { tasks, ..mapped });
            return StageLayout { feeds, reducers: None, broadcast };
        }

        // Reducers are counted before scans replace tasks, since a few scans can fill many slots.
        let reducers = self.reducers(stage, mapped);
        if self.job.options.sample.is_none() {
            self.use_scans(&mut feeds);
        }
        self.results.push(Volume { tasks: reducers, ..mapped });
        StageLayout { feeds, reducers: Some(reducers as u32), broadcast: None }
    }

    /// One for each slot, unless the input is too small to have that many tasks, or so large that
    /// it needs more.
    fn reducers(&self, stage: &Stage, mapped: Volume) -> u64 {
        if matches!(stage.method, Method::Sort(Sort { limit: Some(_), .. })) {
            return 1;
        }
        let by_size = match self.job.options.sample {
            Some(_) => 1,
            None => mapped.bytes.div_ceil(INPUT_BYTES_PER_REDUCER),
        };
        let by_slots = self.slots.min(mapped.tasks);
        stage
            .reducers
            .filter(|&chosen| chosen > 0)
            .unwrap_or(by_slots.max(by_size))
            .clamp(1, MAX_REDUCERS)
    }

    /// Replaces the tasks of each location that is better scanned.
    fn use_scans(&self, feeds: &mut [FeedLayout]) {
        let mut splits = SplitsByLocation::new();
        for map in feeds.iter().flat_map(|feed| &feed.maps) {
            splits.entry(map.location).or_default().extend(&map.splits);
        }
        let may_read_remotely = self.job.options.locality_wait.is_some();
        let scanned = scans::choose_scanned(self.plan, &splits, &self.hosts, may_read_remotely);
        for feed in feeds {
            let replaced = feed.maps.extract_if(.., |map| scanned.contains(&map.location));
            let locations: BTreeSet<_> = replaced.map(|map| map.location).collect();
            for location in locations {
                feed.maps.extend(scans::scan_tasks(self.plan, location, &splits[&location]));
            }
        }
    }

    fn split_tasks(&self, inputs: &[InputId]) -> Vec<MapLayout> {
        let plan = self.plan;
        let inputs: BTreeSet<_> = inputs.iter().collect();
        let is_read = |location: LocationId| inputs.contains(&plan.locations[location].input);
        let splits: Vec<_> =
            plan.splits.keys().filter(|&split| is_read(plan.splits[split].location)).collect();
        if inputs.iter().any(|&&input| self.job.sample_of(input).is_some()) {
            return sample_tasks(plan, &splits);
        }
        let locations = plan.locations.keys().filter(|&location| is_read(location)).count();
        even_tasks(plan, &splits, self.slots.max(locations as u64))
    }
}

/// Groups neighbouring splits of one location into tasks of about equal size.
fn even_tasks(plan: &Plan, splits: &[SplitId], slots: u64) -> Vec<MapLayout> {
    #[derive(Clone)]
    struct OpenTask {
        index: usize,
        bytes: u64,
    }

    let bytes = splits.iter().map(|&split| plan.splits[split].bytes).fold(0, u64::saturating_add);
    let task_bytes = (bytes / (slots * TASKS_PER_SLOT).max(1)).clamp(1, MAX_TASK_BYTES);
    let mut tasks: Vec<MapLayout> = Vec::new();
    let mut open: IdVec<LocationId, Option<OpenTask>> = vec![None; plan.locations.len()].into();
    for &id in splits {
        let split = &plan.splits[id];
        if let Some(task) = &mut open[split.location]
            && task.bytes.saturating_add(split.bytes / 2) < task_bytes
            && tasks[task.index].splits.len() < MAX_TASK_SPLITS
        {
            tasks[task.index].splits.push(id);
            task.bytes += split.bytes;
        } else {
            open[split.location] = Some(OpenTask { index: tasks.len(), bytes: split.bytes });
            tasks.push(MapLayout { location: split.location, splits: vec![id], scan: None });
        }
    }
    tasks
}

/// Each task stops at the sample's size, so each input gets only one. It is placed by its first
/// split, and is the only kind of task whose splits may be of several locations.
fn sample_tasks(plan: &Plan, splits: &[SplitId]) -> Vec<MapLayout> {
    let mut tasks = BTreeMap::new();
    for &split in splits {
        let location = plan.splits[split].location;
        let empty = MapLayout { location, splits: Vec::new(), scan: None };
        let task = tasks.entry(plan.locations[location].input).or_insert(empty);
        if task.splits.len() < MAX_TASK_SPLITS {
            task.splits.push(split);
        }
    }
    tasks.into_values().collect()
}

/// A side that is wrongly taken for small costs time, but no more memory.
fn broadcast_side(stage: &Stage, volumes: &[Volume]) -> Option<usize> {
    let Method::Join(join) = &stage.method else { return None };
    if stage.reduce.code.is_some() {
        return None;
    }
    let possible = || (0..volumes.len()).filter(|&side| join.can_broadcast(side));
    let is_asked_for = |&side: &usize| join.sides[side].is_broadcast == Some(true);
    let pays = |&side: &usize| {
        let large = volumes[1 - side];
        let sent_bytes = volumes[side].bytes.saturating_mul(large.tasks);
        join.sides[side].is_broadcast.is_none() && sent_bytes < large.bytes / 2
    };
    possible().find(is_asked_for).or_else(|| possible().find(pays))
}

/// Whether a stage's tasks must bring each key's values together.
fn shuffles(stage: &Stage, has_reduce: bool) -> bool {
    match stage.method {
        Method::Plain => has_reduce && !stage.ignores_reduce(),
        Method::Union => has_reduce,
        Method::Join(_) | Method::Sort(_) => true,
    }
}

fn check_reduce(stage: &Stage, has_reduce: bool) -> Result<()> {
    if stage.destination.is_read_by_reduce() {
        if matches!(stage.method, Method::Join(_)) {
            return Err(Failure::settings(
                "mongo.output.mode=reduce cannot use a join's reducer, which takes sides; reduce \
                 in a later stage",
            ));
        }
        if !(has_reduce && shuffles(stage, has_reduce)) {
            return Err(Failure::settings(
                "mongo.output.mode=reduce needs a job that reduces; use merge",
            ));
        }
    }
    if stage.reduce.value_order.is_some() {
        let groups_values = matches!(stage.method, Method::Plain | Method::Union);
        if !(groups_values && shuffles(stage, has_reduce)) || stage.destination.is_read_by_reduce()
        {
            let which =
                if stage.name.is_empty() { "the job" } else { &format!("stage {}", stage.name) };
            return Err(Failure::settings(format!(
                "{which} has a shardmill.reduce.sort, so it must have a reduce, be no join, and \
                 have another mode than reduce"
            )));
        }
    }
    if stage.method != Method::Plain && stage.reduce.code.is_some() && !has_reduce {
        return Err(Failure::settings(format!(
            "stage {}: it has sides, which do the mapping, so its own code must reduce",
            stage.name
        )));
    }
    Ok(())
}
