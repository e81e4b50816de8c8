//! All that the web page shows of one job, beyond its receipt. The page reads these as JSON.

use serde::Serialize;
use shardmill_common::{job::Job, plan::Location, protocol::TaskKind};
use shardmill_proto::StageOutline;

use super::{
    history::{BarState, FlowEnd, History, TimelineBar},
    outline::outline,
    view::JobView,
};
use crate::core::graph::{TaskSet, TaskSetKind, Timing};

const SHOWN_HEAVY_KEYS: usize = 10;

#[derive(Clone, Serialize)]
pub struct JobDetail {
    #[serde(rename = "stages")]
    task_sets: Vec<TaskSetCounts>,
    /// Empty unless the job is a pipeline.
    graph: Vec<StageOutline>,
    bars: Vec<TimelineBar>,
    #[serde(rename = "sources")]
    locations: Vec<ShownLocation>,
    /// Each worker's id and host.
    workers: Vec<(u64, String)>,
    /// From, to, and bytes.
    flows: Vec<(FlowEnd, FlowEnd, u64)>,
    heavy_keys: Vec<(String, u64)>,
    /// What each finished reducer of the latest such set took in, smallest first.
    reducer_bytes: Vec<u64>,
    preview: Vec<String>,
    settings: Vec<(String, String)>,
}

#[derive(Clone, Serialize)]
struct TaskSetCounts {
    #[serde(rename = "node")]
    stage: String,
    name: &'static str,
    tasks: usize,
    running: usize,
    done: usize,
    /// Of its latest attempts.
    median_seconds: Option<f64>,
    longest_seconds: Option<f64>,
}

#[derive(Clone, Serialize)]
struct ShownLocation {
    name: String,
    hosts: Vec<String>,
}

pub fn detail(view: &JobView) -> JobDetail {
    let history = history_so_far(view);
    let sets = view.graph.sets().iter().filter(|set| set.definition.kind != TaskSetKind::Inspect);
    JobDetail {
        task_sets: sets.map(|set| counts(view.job, set)).collect(),
        graph: outline(view.job),
        locations: view.plan().locations.iter().map(|it| show_location(view.job, it)).collect(),
        workers: history.hosts.iter().map(|(id, host)| (id.0, host.clone())).collect(),
        flows: history.flows.iter().map(|(&(from, to), &bytes)| (from, to, bytes)).collect(),
        heavy_keys: history.heaviest_keys(SHOWN_HEAVY_KEYS),
        reducer_bytes: reducer_bytes(&history),
        settings: view.job.shown_settings.clone(),
        bars: history.bars,
        preview: history.preview,
    }
}

/// The history, with the attempts that have not ended.
fn history_so_far(view: &JobView) -> History {
    let mut history = view.history.clone();
    let state = if view.commit.needs_workers() { BarState::Running } else { BarState::Unfinished };
    for attempt in view.graph.attempts().chain(view.commit.writes()) {
        history.add_bar(attempt, state, view.now);
        let location = view.graph.task(attempt.id.task).location();
        history.add_reading(location, attempt.worker, attempt.progress.read_bytes);
    }
    history
}

fn reducer_bytes(history: &History) -> Vec<u64> {
    let latest_set = history.fetched_bytes.keys().next_back().map(|task| task.set);
    let of_latest = history.fetched_bytes.iter().filter(|(task, _)| Some(task.set) == latest_set);
    let mut sizes: Vec<_> = of_latest.map(|(_, bytes)| *bytes).collect();
    sizes.sort_unstable();
    sizes
}

fn show_location(job: &Job, location: &Location) -> ShownLocation {
    ShownLocation {
        name: location.name.as_ref().unwrap_or(&job.inputs[location.input].shown).clone(),
        hosts: location.hosts.iter().map(|host| host.name.clone()).collect(),
    }
}

fn counts(job: &Job, set: &TaskSet) -> TaskSetCounts {
    let timings = set.timings();
    let seconds = |timing: &Timing| timing.duration.as_secs_f64();
    TaskSetCounts {
        stage: job.stages[set.definition.stage].name.clone(),
        name: match set.definition.task_kind {
            TaskKind::Sample { .. } => "sample",
            _ => set.definition.kind.activity().word(),
        },
        tasks: set.tasks().len(),
        running: set.running().len(),
        done: set.finished(),
        median_seconds: timings.get(timings.len() / 2).map(seconds),
        longest_seconds: timings.last().map(seconds),
    }
}
