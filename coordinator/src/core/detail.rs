//! All that the web page shows of one job, beyond its receipt.

use std::time::Duration;

use serde::Serialize;
use shardmill_common::plan::Location;

use super::{
    chronicle::{Bar, Node},
    run::Run,
    stage::{Stage, StageKind, State},
};

#[derive(Clone, Serialize)]
pub struct Detail {
    stages: Vec<StageCounts>,
    pub bars: Vec<Bar>,
    sources: Vec<Source>,
    /// Each worker's id and host.
    workers: Vec<(u64, String)>,
    flows: Vec<(Node, Node, u64)>,
    pub heavy_keys: Vec<(String, u64)>,
    /// What each finished reducer took in, smallest first.
    reducer_bytes: Vec<u64>,
    preview: Vec<String>,
    settings: Vec<(String, String)>,
}

#[derive(Clone, Serialize)]
struct StageCounts {
    name: &'static str,
    tasks: usize,
    running: usize,
    done: usize,
    /// Of its latest attempts.
    median_seconds: Option<f64>,
    longest_seconds: Option<f64>,
}

#[derive(Clone, Serialize)]
struct Source {
    name: String,
    hosts: Vec<String>,
}

impl StageKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Inspect => "inspect",
            Self::Map { .. } => "map",
            Self::Reduce => "reduce",
        }
    }
}

impl Run {
    pub fn detail(&self, now: Duration) -> Detail {
        let mut chronicle = self.chronicle.clone();
        for (stage, task) in self.stages.iter().flat_map(|stage| stage.tasks.iter().map(move |task| (stage, task))) {
            let (work, attempt) = match task.state() {
                State::Running(attempt) => (stage.kind.word(), attempt),
                State::Copying(_, copy) => ("stage", copy),
                _ => continue,
            };
            for attempt in [attempt].into_iter().chain(&task.backup) {
                chronicle.add_bar(
                    attempt,
                    work,
                    if self.needs_workers() { "running" } else { "unfinished" },
                    self.submitted,
                    now,
                );
                chronicle.add_flow(Node::Source(task.queue), Node::Worker(attempt.worker.0), attempt.pace.read_bytes);
            }
        }
        let source = |location: &Location| Source {
            name: location.shard.clone().unwrap_or_else(|| self.job.inputs[location.input].to_string()),
            hosts: location.places.iter().map(|place| place.host.name.clone()).collect(),
        };
        let mut reducer_bytes: Vec<_> = chronicle.reducer_bytes.values().copied().collect();
        reducer_bytes.sort_unstable();
        Detail {
            stages: self.stages.iter().filter(|stage| stage.kind != StageKind::Inspect).map(counts).collect(),
            sources: self.plan.iter().flat_map(|plan| &plan.locations).map(source).collect(),
            workers: chronicle.hosts.iter().map(|(id, host)| (id.0, host.clone())).collect(),
            flows: chronicle.flows.iter().map(|(&(from, to), &bytes)| (from, to, bytes)).collect(),
            heavy_keys: chronicle.heaviest(10),
            reducer_bytes,
            settings: self.job.shown.clone(),
            bars: chronicle.bars,
            preview: chronicle.preview,
        }
    }
}

fn counts(stage: &Stage) -> StageCounts {
    let mut durations: Vec<_> = stage.durations.iter().copied().collect();
    durations.sort_unstable();
    StageCounts {
        name: stage.kind.word(),
        tasks: stage.tasks.len(),
        running: stage.running().len(),
        done: stage.tasks.iter().filter(|task| task.state().output().is_some()).count(),
        median_seconds: durations.get(durations.len() / 2).map(Duration::as_secs_f64),
        longest_seconds: durations.last().map(Duration::as_secs_f64),
    }
}
