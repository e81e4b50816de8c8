//! Cuts relations into the stages of a pipeline. Row-wise steps join whatever mapper or reducer
//! comes before them. A relation that is used twice is made once.

use bson::Document;
use shardmill_common::{
    Result, json,
    settings::{Settings, keys},
};

use super::{
    fragment::{End, Fragment, PLAN_VERSION, Start},
    logical::{Load, LoadKind, LogicalPlan, Node, Relation, Store},
    pushdown,
    settings::{self, PlannedSide, PlannedStage, Pushed, SettingList},
    storage::overlap,
    tables,
};
use crate::{
    expression::{Expression, RowStep},
    fault::{Checked, fault},
};

const MAX_STAGES: usize = 200;
const MAX_SIDES: usize = 32;
const ROWS: End = End::Rows { keys: Vec::new(), limit: None };

#[derive(Default)]
pub struct PhysicalPlan {
    pub fragments: Vec<Fragment>,
    /// Those of the job that is being cut.
    stages: Vec<PlannedStage>,
    jobs: Vec<Vec<PlannedStage>>,
}

/// Rows that no stage makes yet, so that more steps may still join theirs.
#[derive(Clone)]
struct Flow {
    origin: FlowOrigin,
    steps: Vec<RowStep>,
}

#[derive(Clone)]
enum FlowOrigin {
    Load(Load),
    Stage(usize, Start),
    Group(PendingGroup),
}

/// A `GROUP` whose stage is added once it is known what its reducer must do.
#[derive(Clone)]
struct PendingGroup {
    label: String,
    /// Each side's flows and key. No flow among them is itself a group.
    sides: Vec<(Vec<Flow>, Expression)>,
    reducers: Option<u64>,
}

/// The flows of the relations that have been cut so far. A union has several.
struct CutRelations<'a> {
    script: &'a LogicalPlan<'a>,
    uses: Vec<usize>,
    flows: Vec<Vec<Flow>>,
}

impl<'a> CutRelations<'a> {
    fn new(script: &'a LogicalPlan, outputs: &[Store]) -> Self {
        let mut uses = vec![0; script.relations.len()];
        for output in outputs {
            uses[output.relation] += 1;
        }
        for (number, relation) in script.relations.iter().enumerate().rev() {
            if uses[number] > 0 {
                for input in relation.node.inputs() {
                    uses[input] += 1;
                }
            }
        }
        Self { script, uses, flows: Vec::new() }
    }

    /// A later job makes its relations afresh, so what they loaded must still be there.
    fn refuse_overwritten(&self, earlier: &[Store]) -> Checked<()> {
        for (relation, _) in
            self.script.relations.iter().zip(&self.uses).filter(|(_, uses)| **uses > 0)
        {
            let Node::Load(load) = &relation.node else { continue };
            let mut stored = earlier.iter().flat_map(|output| &output.place);
            if stored.any(|place| place.at > relation.at && overlap(&load.place, &place.text)) {
                return fault(
                    relation.at,
                    "the script stores over what this loads, and needs its rows again after that; LOAD it anew",
                );
            }
        }
        Ok(())
    }

    fn label(&self, relation: usize) -> &'a str {
        &self.script.relations[relation].label
    }

    fn take(&mut self, relation: usize) -> Vec<Flow> {
        let flows = &mut self.flows[relation];
        if self.uses[relation] > 1 { flows.clone() } else { std::mem::take(flows) }
    }
}

impl PhysicalPlan {
    pub fn cut(script: &LogicalPlan) -> Checked<Self> {
        let mut plan = Self::default();
        let mut start = 0;
        for &end in script.later_jobs.iter().chain(&[script.outputs.len()]) {
            let outputs = &script.outputs[start..end];
            let cut = CutRelations::new(script, outputs);
            cut.refuse_overwritten(&script.outputs[..start])?;
            plan.cut_job(cut, outputs)?;
            start = end;
        }
        plan.jobs.retain(|stages| !stages.is_empty());
        Ok(plan)
    }

    fn cut_job(&mut self, mut cut: CutRelations, outputs: &[Store]) -> Checked<()> {
        let (plan, script) = (self, cut.script);
        for (number, relation) in script.relations.iter().enumerate() {
            let mut flows = Vec::new();
            if cut.uses[number] > 0 {
                flows = plan.flows(relation, &mut cut);
            }
            if cut.uses[number] > 1 && !is_made(&flows) {
                flows = plan.make(&relation.label, flows);
            }
            let sides = flows.len().max(relation.node.inputs().len());
            if sides > MAX_SIDES || plan.stages.len() + outputs.len() > MAX_STAGES {
                let limits = format!("{MAX_STAGES} stages, of {MAX_SIDES} inputs each");
                return fault(relation.at, format!("a script may need at most {limits}"));
            }
            cut.flows.push(flows);
        }
        for output in outputs {
            let end = End::Store(output.storer.clone());
            let stage = plan.end(cut.label(output.relation), cut.take(output.relation), end);
            let settings = &mut plan.stages[stage].settings;
            if let Some(place) = &output.place {
                settings.push((keys::OUTPUT.name, place.text.clone()));
            }
            settings.extend(output.settings.clone());
        }
        plan.jobs.push(std::mem::take(&mut plan.stages));
        Ok(())
    }

    /// For each job.
    pub fn settings(&self, given: &Settings) -> Result<Vec<Settings>> {
        self.jobs.iter().map(|stages| settings::pipeline(stages, given)).collect()
    }

    fn flows(&mut self, relation: &Relation, cut: &mut CutRelations) -> Vec<Flow> {
        match &relation.node {
            Node::Load(load) => flow(FlowOrigin::Load(load.clone())),
            Node::Union(inputs) => inputs.iter().flat_map(|&input| cut.take(input)).collect(),
            Node::Step(input, step) => {
                let mut flows = cut.take(*input);
                for flow in &mut flows {
                    flow.steps.push(step.clone());
                }
                flows
            }
            Node::Group(keyed) => {
                let mut sides = Vec::new();
                for (input, key) in keyed {
                    let flows = self.mappable(cut.label(*input), cut.take(*input), keyed.len() > 1);
                    sides.push((flows, key.clone()));
                }
                let is_one_group =
                    keyed.iter().all(|(_, key)| matches!(key, Expression::Constant(_)));
                let reducers = if is_one_group { Some(1) } else { relation.reducers };
                let label = relation.label.clone();
                flow(FlowOrigin::Group(PendingGroup { label, sides, reducers }))
            }
            Node::Join { sides: keyed, kind, is_replicated } => {
                let mut sides = Vec::new();
                let mut widths = Vec::new();
                for (input, key) in keyed {
                    for flow in self.mappable(cut.label(*input), cut.take(*input), true) {
                        sides.push(self.side(flow, End::Joining(key.clone())));
                    }
                    widths.push(cut.script.schema(*input).map(|fields| fields.len()));
                }
                if let [_, second] = &mut sides[..]
                    && *is_replicated
                    && ["inner", "left"].contains(kind)
                {
                    second.settings.push(("broadcast", "true".into()));
                }
                let mut settings = vec![("join", (*kind).into())];
                settings.extend(reducers(relation.reducers));
                let stage = self.add_stage(&relation.label, settings, None, sides);
                flow(FlowOrigin::Stage(stage, Start::Joined(widths)))
            }
            Node::Sort { input, keys, limit } => {
                let end = End::Rows {
                    keys: keys.iter().map(|(key, _)| key.clone()).collect(),
                    limit: limit.filter(|_| keys.is_empty()),
                };
                let rows = self.end(cut.label(*input), cut.take(*input), end);
                let mut order = Document::new();
                for (position, (_, descends)) in keys.iter().enumerate() {
                    order.insert(position.to_string(), if *descends { -1 } else { 1 });
                }
                let mut settings = vec![("sort", json::exact(order))];
                settings.extend(limit.map(|limit| ("limit", limit.to_string())));
                settings.extend(reducers(relation.reducers));
                let stage = self.add_stage(&relation.label, settings, Some(rows), Vec::new());
                flow(FlowOrigin::Stage(stage, Start::Rows))
            }
        }
    }

    /// Has a stage make the rows.
    fn make(&mut self, label: &str, flows: Vec<Flow>) -> Vec<Flow> {
        flow(FlowOrigin::Stage(self.end(label, flows, ROWS), Start::Rows))
    }

    /// The same rows as flows that a mapper can read, and if need be as only one.
    fn mappable(&mut self, label: &str, flows: Vec<Flow>, must_be_one: bool) -> Vec<Flow> {
        if must_be_one && flows.len() > 1 {
            return self.make(label, flows);
        }
        let mut mappable = Vec::new();
        for flow in flows {
            match flow.origin {
                FlowOrigin::Group(_) => mappable.extend(self.make(label, vec![flow])),
                _ => mappable.push(flow),
            }
        }
        mappable
    }

    /// Adds the stage that does `end` to the rows of `flows`, and returns its number.
    fn end(&mut self, label: &str, flows: Vec<Flow>, end: End) -> usize {
        if let [Flow { origin: FlowOrigin::Group(group), steps }] = &flows[..] {
            return self.end_group(group, steps, end);
        }
        let mut sides = Vec::new();
        for flow in self.mappable(label, flows, false) {
            sides.push(self.side(flow, end.clone()));
        }
        self.add_stage(label, Vec::new(), None, sides)
    }

    /// If `steps` only sum the groups' bags, the mappers sum too, and no bag is ever made.
    fn end_group(&mut self, group: &PendingGroup, steps: &[RowStep], end: End) -> usize {
        let summed = pushdown::sums(steps);
        let mut sides = Vec::new();
        for (number, (flows, key)) in group.sides.iter().enumerate() {
            let side_end = match &summed {
                Some((_, sums)) => {
                    let own = sums.iter().filter(|sum| sum.side == number);
                    End::Summing(key.clone(), own.cloned().collect())
                }
                None => End::Grouping(key.clone()),
            };
            for flow in flows {
                sides.push(self.side(flow.clone(), side_end.clone()));
            }
        }
        let reduce = match summed {
            Some((steps, sums)) => Fragment { start: Start::Sums(sums), steps, end },
            None => Fragment { start: Start::Bags(group.sides.len()), steps: steps.to_vec(), end },
        };
        let mut settings = vec![self.add_fragment(reduce)];
        settings.extend(reducers(group.reducers));
        if group.sides.len() > 1 {
            settings.push(("join", "full".into()));
        }
        self.add_stage(&group.label, settings, None, sides)
    }

    fn side(&mut self, Flow { origin, steps }: Flow, end: End) -> PlannedSide {
        let mut side = PlannedSide::default();
        let start = match origin {
            FlowOrigin::Load(Load { place, kind, mut loader }) => {
                side.settings.push((keys::INPUT.name, place));
                let conditions = pushdown::conditions(&loader, &steps);
                let projection = pushdown::prune(&mut loader, &steps, &end);
                let limit = match end {
                    End::Rows { limit, .. } if steps.is_empty() => limit,
                    _ => None,
                };
                match kind {
                    LoadKind::Collection => {
                        side.pushed = Some(Pushed { conditions, projection, limit })
                    }
                    LoadKind::Files(format) => {
                        side.settings.push((keys::INPUT_FORMAT.name, format.into()))
                    }
                    LoadKind::Table(settings) => {
                        side.settings.extend(tables::narrowed(settings, &loader))
                    }
                }
                Start::Load(loader)
            }
            FlowOrigin::Stage(number, start) => {
                side.from = Some(number);
                start
            }
            FlowOrigin::Group(_) => unreachable!("a group was not made mappable"),
        };
        side.settings.push(self.add_fragment(Fragment { start, steps, end }));
        side
    }

    /// Returns the setting that has a mapper or a reducer run it.
    fn add_fragment(&mut self, fragment: Fragment) -> (&'static str, String) {
        self.fragments.push(fragment);
        (keys::PIG_PART.name, format!("{PLAN_VERSION}/{}", self.fragments.len() - 1))
    }

    fn add_stage(
        &mut self,
        label: &str,
        settings: SettingList,
        from: Option<usize>,
        sides: Vec<PlannedSide>,
    ) -> usize {
        self.stages.push(PlannedStage { label: label.replace(':', "_"), settings, from, sides });
        self.stages.len() - 1
    }
}

fn flow(origin: FlowOrigin) -> Vec<Flow> {
    vec![Flow { origin, steps: Vec::new() }]
}

/// Whether a stage makes just these rows already.
fn is_made(flows: &[Flow]) -> bool {
    matches!(flows, [Flow { origin: FlowOrigin::Stage(..), steps }] if steps.is_empty())
}

fn reducers(count: Option<u64>) -> Option<(&'static str, String)> {
    count.map(|count| (keys::REDUCERS.name, count.to_string()))
}
