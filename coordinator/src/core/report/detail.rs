//! All that the web page shows of one job, beyond its receipt.

use std::time::Duration;

use serde::Serialize;
use shardmill_common::{plan::Location, protocol::Duty};
use shardmill_proto::StageOutline;

use super::{
    chronicle::{Bar, Node},
    run::Run,
    stage::{Stage, StageKind, State},
};

#[derive(Clone, Serialize)]
pub struct Detail {
    stages: Vec<StageCounts>,
    /// Empty unless the job is a pipeline.
    graph: Vec<StageOutline>,
    pub bars: Vec<Bar>,
    sources: Vec<Source>,
    /// Each worker's id and host.
    workers: Vec<(u64, String)>,
    flows: Vec<(Node, Node, u64)>,
    pub heavy_keys: Vec<(String, u64)>,
    /// What each finished reducer of the latest such stage took in, smallest first.
    reducer_bytes: Vec<u64>,
    preview: Vec<String>,
    settings: Vec<(String, String)>,
}

#[derive(Clone, Serialize)]
struct StageCounts {
    /// The pipeline's stage that it is part of.
    node: String,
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
            Self::Map { .. } | Self::Relay { .. } => "map",
            Self::Reduce => "reduce",
        }
    }
}

impl Run {
    pub fn detail(&self, now: Duration) -> Detail {
        let mut chronicle = self.chronicle.clone();
        for (stage, task) in
            self.stages.iter().flat_map(|stage| stage.tasks.iter().map(move |task| (stage, task)))
        {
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
                chronicle.add_flow(
                    Node::Source(task.queue),
                    Node::Worker(attempt.worker.0),
                    attempt.pace.read_bytes,
                );
            }
        }
        let source = |location: &Location| Source {
            name: location
                .shard
                .clone()
                .unwrap_or_else(|| self.job.inputs[location.input].to_string()),
            hosts: location.places.iter().map(|place| place.host.name.clone()).collect(),
        };
        let latest = chronicle.reducer_bytes.keys().last().map(|task| task.stage);
        let mut reducer_bytes: Vec<_> = chronicle
            .reducer_bytes
            .iter()
            .filter(|(task, _)| Some(task.stage) == latest)
            .map(|(_, bytes)| *bytes)
            .collect();
        reducer_bytes.sort_unstable();
        Detail {
            stages: self
                .stages
                .iter()
                .filter(|stage| stage.kind != StageKind::Inspect)
                .map(|stage| counts(stage, &self.nodes[stage.node].name))
                .collect(),
            graph: self.job.outline(),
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

fn counts(stage: &Stage, node: &str) -> StageCounts {
    let mut durations: Vec<_> = stage.durations.iter().copied().collect();
    durations.sort_unstable();
    StageCounts {
        node: node.into(),
        name: if matches!(stage.duty, Duty::Sample(..)) { "sample" } else { stage.kind.word() },
        tasks: stage.tasks.len(),
        running: stage.running().len(),
        done: stage.tasks.iter().filter(|task| task.state().output().is_some()).count(),
        median_seconds: durations.get(durations.len() / 2).map(Duration::as_secs_f64),
        longest_seconds: durations.last().map(Duration::as_secs_f64),
    }
}
