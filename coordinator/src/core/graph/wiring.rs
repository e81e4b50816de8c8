//! Makes the stages that a layout stands for. A node has a map stage for each feed and then, perhaps, a reduce stage.

use shardmill_common::{
    ids::TaskId,
    job::{Feed, Method, Node, Origin},
    plan::Plan,
    protocol::Duty,
};

use super::{
    layout::{Layout, NodeLayout, Reads},
    stage::{Stage, StageKind, Task},
};

/// Enough to keep most of a sort's partitions within a tenth of their size.
const SAMPLES_PER_PARTITION: usize = 400;

struct Wiring<'a> {
    plan: &'a Plan,
    stages: &'a mut Vec<Stage>,
    /// For each node so far, the stages whose outputs are its results.
    results: Vec<Vec<usize>>,
}

impl Layout {
    pub fn add_stages(&self, nodes: &[Node], stages: &mut Vec<Stage>) {
        let mut wiring = Wiring { plan: &self.plan, stages, results: Vec::new() };
        for (number, layout) in self.nodes.iter().enumerate() {
            let results = wiring.add_node(nodes, number, layout);
            results.iter().for_each(|&stage| wiring.stages[stage].is_last = nodes[number].is_last);
            wiring.results.push(results);
        }
    }
}

impl Wiring<'_> {
    /// Returns the stages that make its results.
    fn add_node(&mut self, nodes: &[Node], number: usize, layout: &NodeLayout) -> Vec<usize> {
        let node = &nodes[number];
        let lookups: Vec<_> = node
            .lookups
            .iter()
            .map(|&it| (nodes[it].name.clone(), self.results[it].clone()))
            .collect();
        let map = |wiring: &mut Self, feed: usize, partitions, duty, inputs: Vec<usize>| {
            let mut stage =
                wiring.map_stage(number, &node.feeds[feed], &layout.reads[feed], partitions);
            (stage.duty, stage.inputs, stage.lookups) = (duty, inputs, lookups.clone());
            stage.may_combine = node.method == Method::Plain;
            wiring.push(stage)
        };
        let (feeds, partitions) = (0..node.feeds.len(), layout.reducers);
        let (maps, duty) = match (&node.method, layout.broadcast) {
            (Method::Join(join), Some(small)) => {
                let sent = map(self, small, Some(1), Duty::Side(small), Vec::new());
                return vec![map(
                    self,
                    1 - small,
                    None,
                    Duty::Probe(1 - small, join.clone()),
                    vec![sent],
                )];
            }
            (Method::Join(join), None) => {
                let sides =
                    feeds.map(|side| map(self, side, partitions, Duty::Side(side), Vec::new()));
                (sides.collect(), Duty::Join(join.clone()))
            }
            (Method::Sort(sort), _) => {
                let tasks: usize = node.feeds.iter().map(|feed| self.upstream_of(feed).len()).sum();
                let mut samples = Vec::new();
                if let Some(partitions @ 2..) = partitions {
                    let keys = (SAMPLES_PER_PARTITION * partitions as usize)
                        .div_ceil(tasks.max(1))
                        .min(10_000);
                    let sample =
                        |feed| map(self, feed, None, Duty::Sample(sort.clone(), keys), Vec::new());
                    samples = feeds.clone().map(sample).collect();
                }
                let maps = feeds.map(|feed| {
                    map(self, feed, partitions, Duty::Sort(sort.clone()), samples.clone())
                });
                (maps.collect(), Duty::Sort(sort.clone()))
            }
            (Method::Plain | Method::Union, _) => (
                feeds.map(|feed| map(self, feed, partitions, Duty::Plain, Vec::new())).collect(),
                Duty::Plain,
            ),
        };
        let Some(partitions) = partitions else { return maps };
        let tasks = (0..partitions).map(|_| Task::default()).collect();
        let mut reduce = Stage::new(StageKind::Reduce, number, node.job.clone(), tasks, 1);
        (reduce.duty, reduce.inputs, reduce.may_combine) =
            (duty, maps, node.method == Method::Plain);
        vec![self.push(reduce)]
    }

    fn map_stage(&self, node: usize, feed: &Feed, reads: &Reads, partitions: Option<u32>) -> Stage {
        let Origin::Inputs(inputs) = &feed.origin else {
            let tasks = self.upstream_of(feed).into_iter().map(Task::after).collect();
            return Stage::new(StageKind::Relay { partitions }, node, feed.job.clone(), tasks, 1);
        };
        let location =
            |splits: &[usize]| splits.first().map_or(0, |&split| self.plan.splits[split].location);
        let tasks =
            reads.maps.iter().map(|splits| Task::new(location(splits), splits.clone())).collect();
        let kind = StageKind::Map { partitions, sweeps: reads.sweeps, first_input: inputs.start };
        Stage::new(kind, node, feed.job.clone(), tasks, self.plan.locations.len())
    }

    /// The tasks whose results a feed is, in order.
    fn upstream_of(&self, feed: &Feed) -> Vec<TaskId> {
        let Origin::Node(node) = feed.origin else { return Vec::new() };
        let tasks = |&stage: &usize| {
            (0..self.stages[stage].tasks.len()).map(move |index| TaskId { stage, index })
        };
        self.results[node].iter().flat_map(tasks).collect()
    }

    fn push(&mut self, stage: Stage) -> usize {
        self.stages.push(stage);
        self.stages.len() - 1
    }
}
