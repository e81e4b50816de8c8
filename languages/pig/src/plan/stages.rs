//! Cuts relations into the stages of a pipeline. Row-wise steps join whatever mapper or reducer
//! comes before them. A relation that is used twice is made once.

use bson::{Document, doc};
use shardmill_common::{
    Result,
    job::NARROWING,
    json,
    settings::{Settings, keys},
};

use super::{
    fragment::{End, Fragment, PLAN_VERSION, Start},
    pushdown,
    relations::Node,
    script::LogicalPlan,
    storage::Load,
};
use crate::{
    expression::{Expression, RowStep},
    fault::{Checked, fault},
};

const MAX_STAGES: usize = 200;
const MAX_SIDES: usize = 32;
const ROWS: End = End::Rows { keys: Vec::new(), limit: None };

type Pairs = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct PhysicalPlan {
    pub fragments: Vec<Fragment>,
    stages: Vec<Stage>,
}

struct Stage {
    label: String,
    settings: Pairs,
    from: Option<usize>,
    sides: Vec<Side>,
}

#[derive(Default)]
struct Side {
    settings: Pairs,
    from: Option<usize>,
    /// If it reads a collection.
    pushed: Option<Pushed>,
}

struct Pushed {
    conditions: Vec<Document>,
    projection: Option<Document>,
    limit: Option<u64>,
}

/// Rows that no stage makes yet, so that more steps may still join theirs.
#[derive(Clone)]
struct Flow {
    origin: Origin,
    steps: Vec<RowStep>,
}

#[derive(Clone)]
enum Origin {
    Load(Load),
    Stage(usize, Start),
    /// Each side's flows and key. No flow among them is itself a group.
    Group {
        label: String,
        sides: Vec<(Vec<Flow>, Expression)>,
        reducers: Option<u64>,
    },
}

fn flow(origin: Origin) -> Vec<Flow> {
    vec![Flow { origin, steps: Vec::new() }]
}

fn reducers(count: Option<u64>) -> Pairs {
    count.map(|count| (keys::REDUCERS.name, count.to_string())).into_iter().collect()
}

impl PhysicalPlan {
    pub fn cut(script: &LogicalPlan) -> Checked<Self> {
        let (mut stages, mut uses) = (Self::default(), vec![0; script.relations.len()]);
        script.outputs.iter().for_each(|output| uses[output.relation] += 1);
        for (number, relation) in script.relations.iter().enumerate().rev() {
            let is_used = usize::from(uses[number] > 0);
            relation.node.inputs().into_iter().for_each(|input| uses[input] += is_used);
        }
        let mut flows: Vec<Vec<Flow>> = Vec::new();
        for (number, relation) in script.relations.iter().enumerate() {
            let mut take = |input: usize| {
                if uses[input] > 1 {
                    flows[input].clone()
                } else {
                    std::mem::take(&mut flows[input])
                }
            };
            let mut own =
                if uses[number] > 0 { stages.flows(script, number, &mut take) } else { Vec::new() };
            if uses[number] > 1
                && !matches!(&own[..], [Flow { origin: Origin::Stage(..), steps }] if steps.is_empty())
            {
                own = stages.made(&relation.label, own);
            }
            if own.len().max(relation.node.inputs().len()) > MAX_SIDES
                || stages.stages.len() + script.outputs.len() > MAX_STAGES
            {
                return fault(
                    relation.at,
                    format!(
                        "a script may need at most {MAX_STAGES} stages, of {MAX_SIDES} inputs each"
                    ),
                );
            }
            flows.push(own);
        }
        for output in &script.outputs {
            let (label, end) =
                (&script.relations[output.relation].label, End::Store(output.storer.clone()));
            let number = stages.write(label, flows[output.relation].clone(), end);
            let place = output.place.iter().map(|place| (keys::OUTPUT.name, place.text.clone()));
            stages.stages[number].settings.extend(place.chain(output.settings.clone()));
        }
        Ok(stages)
    }

    fn flows(
        &mut self,
        script: &LogicalPlan,
        number: usize,
        take: &mut dyn FnMut(usize) -> Vec<Flow>,
    ) -> Vec<Flow> {
        let relation = &script.relations[number];
        let (label, label_of) = (&relation.label, |input: usize| &script.relations[input].label);
        match &relation.node {
            Node::Load(load) => flow(Origin::Load(load.clone())),
            Node::Union(inputs) => inputs.iter().flat_map(|&input| take(input)).collect(),
            Node::Step(input, step) => {
                let mut flows = take(*input);
                flows.iter_mut().for_each(|flow| flow.steps.push(step.clone()));
                flows
            }
            Node::Group(keyed) => {
                let side = |(input, key): &(usize, Expression)| {
                    (self.mappable(label_of(*input), take(*input), keyed.len() > 1), key.clone())
                };
                let is_one_group =
                    keyed.iter().all(|(_, key)| matches!(key, Expression::Constant(_)));
                let reducers = is_one_group.then_some(1).or(relation.reducers);
                flow(Origin::Group {
                    label: label.clone(),
                    sides: keyed.iter().map(side).collect(),
                    reducers,
                })
            }
            Node::Join { sides: keyed, kind, is_replicated } => {
                let mut sides = Vec::new();
                for (input, key) in keyed {
                    for flow in self.mappable(label_of(*input), take(*input), true) {
                        sides.push(self.side(flow, End::Joining(key.clone())));
                    }
                }
                if let ([_, second], true) =
                    (&mut sides[..], *is_replicated && ["inner", "left"].contains(kind))
                {
                    second.settings.push(("broadcast", "true".into()));
                }
                let settings =
                    [vec![("join", (*kind).into())], reducers(relation.reducers)].concat();
                let widths = keyed
                    .iter()
                    .map(|(input, _)| script.relations[*input].schema.as_ref().map(|it| it.len()));
                flow(Origin::Stage(
                    self.push(label, settings, None, sides),
                    Start::Joined(widths.collect()),
                ))
            }
            Node::Sort { input, keys, limit } => {
                let end = End::Rows {
                    keys: keys.iter().map(|(key, _)| key.clone()).collect(),
                    limit: limit.filter(|_| keys.is_empty()),
                };
                let rows = self.write(label_of(*input), take(*input), end);
                let order = keys.iter().enumerate().map(|(at, (_, descends))| {
                    (at.to_string(), if *descends { -1 } else { 1 }.into())
                });
                let mut settings = vec![("sort", json::exact(Document::from_iter(order)))];
                settings.extend(
                    limit
                        .map(|limit| ("limit", limit.to_string()))
                        .into_iter()
                        .chain(reducers(relation.reducers)),
                );
                flow(Origin::Stage(self.push(label, settings, Some(rows), Vec::new()), Start::Rows))
            }
        }
    }

    /// Has a stage make the rows.
    fn made(&mut self, label: &str, flows: Vec<Flow>) -> Vec<Flow> {
        flow(Origin::Stage(self.write(label, flows, ROWS), Start::Rows))
    }

    /// The same rows as flows that a mapper can read, and if need be as only one.
    fn mappable(&mut self, label: &str, flows: Vec<Flow>, must_be_one: bool) -> Vec<Flow> {
        if must_be_one && flows.len() > 1 {
            return self.made(label, flows);
        }
        let one = |flow: Flow| {
            if let Origin::Group { .. } = flow.origin {
                self.made(label, vec![flow])
            } else {
                vec![flow]
            }
        };
        flows.into_iter().flat_map(one).collect()
    }

    /// Adds the stage that ends these flows so.
    fn write(&mut self, label: &str, flows: Vec<Flow>, end: End) -> usize {
        let [Flow { origin: Origin::Group { label, sides: keyed, reducers: count }, steps }] =
            &flows[..]
        else {
            let sides = self
                .mappable(label, flows, false)
                .into_iter()
                .map(|flow| self.side(flow, end.clone()))
                .collect();
            return self.push(label, Vec::new(), None, sides);
        };
        let (summed, mut sides) = (pushdown::sums(steps), Vec::new());
        for (number, (flows, key)) in keyed.iter().enumerate() {
            let own = summed
                .as_ref()
                .map(|(_, sums)| sums.iter().filter(|sum| sum.side == number).cloned().collect());
            let end = own.map_or(End::Grouping(key.clone()), |own| End::Summing(key.clone(), own));
            sides.extend(flows.iter().map(|flow| self.side(flow.clone(), end.clone())));
        }
        let (steps, start) = summed
            .map_or((steps.clone(), Start::Bags(keyed.len())), |(steps, sums)| {
                (steps, Start::Sums(sums))
            });
        let mut settings = [self.part(Fragment { start, steps, end }), reducers(*count)].concat();
        settings.extend((keyed.len() > 1).then(|| ("join", "full".into())));
        self.push(label, settings, None, sides)
    }

    fn side(&mut self, Flow { origin, steps }: Flow, end: End) -> Side {
        let mut side = Side::default();
        let start = match origin {
            Origin::Load(Load { place, format, mut loader }) => {
                side.settings.push((keys::INPUT.name, place));
                side.settings.extend(format.map(|format| (keys::INPUT_FORMAT.name, format.into())));
                let (conditions, projection) = (
                    pushdown::conditions(&loader, &steps),
                    pushdown::prune(&mut loader, &steps, &end),
                );
                let limit = if let (End::Rows { limit, .. }, []) = (&end, &steps[..]) {
                    *limit
                } else {
                    None
                };
                side.pushed = format.is_none().then_some(Pushed { conditions, projection, limit });
                Start::Load(loader)
            }
            Origin::Stage(number, start) => {
                side.from = Some(number);
                start
            }
            // `mappable` has left none.
            Origin::Group { .. } => Start::Rows,
        };
        side.settings.extend(self.part(Fragment { start, steps, end }));
        side
    }

    fn part(&mut self, part: Fragment) -> Pairs {
        self.fragments.push(part);
        vec![(keys::PIG_PART.name, format!("{PLAN_VERSION}/{}", self.fragments.len() - 1))]
    }

    fn push(
        &mut self,
        label: &str,
        settings: Pairs,
        from: Option<usize>,
        sides: Vec<Side>,
    ) -> usize {
        self.stages.push(Stage { label: label.replace(':', "_"), settings, from, sides });
        self.stages.len() - 1
    }

    pub fn settings(&self, given: &Settings) -> Result<Settings> {
        let is_narrowing = |name: &str| NARROWING.iter().any(|key| key.name == name);
        let reads_a_collection =
            self.stages.iter().flat_map(|stage| &stage.sides).any(|side| side.pushed.is_some());
        let mut settings = given.filtered(|name| !(reads_a_collection && is_narrowing(name)));
        if given.given(&keys::OUTPUT_MODE).is_none() {
            settings.set(keys::OUTPUT_MODE.name, "insert")?;
        }
        // Stages are ordered by name, and so then are the results of several `DUMP`s.
        let digits = self.stages.len().to_string().len();
        let name = |number: usize| format!("{:0digits$}-{}", number + 1, self.stages[number].label);
        for (number, stage) in self.stages.iter().enumerate() {
            let mut set = |prefix: &str, pairs: &Pairs, from: Option<usize>| {
                let from = from.map(|from| ("from", name(from)));
                pairs.iter().chain(&from).try_for_each(|(key, value)| {
                    settings.set(&format!("stage.{}.{prefix}{key}", name(number)), value)
                })
            };
            let names: Vec<_> = (0..stage.sides.len()).map(|side| format!("s{side}")).collect();
            set(
                "",
                &[stage.settings.clone(), vec![("sides", names.join(","))]].concat(),
                stage.from,
            )?;
            for (side, name) in stage.sides.iter().zip(names) {
                let narrowing =
                    side.pushed.as_ref().map(|pushed| pushed.settings(given)).transpose()?;
                set(
                    &format!("side.{name}."),
                    &[side.settings.clone(), narrowing.unwrap_or_default()].concat(),
                    side.from,
                )?;
            }
        }
        Ok(settings)
    }
}

impl Pushed {
    /// Nothing can go before the user's own projection or limit.
    fn settings(&self, given: &Settings) -> Result<Pairs> {
        let mut pairs: Pairs =
            NARROWING.iter().filter_map(|key| Some((key.name, given.given(key)?.into()))).collect();
        let is_free =
            [keys::FIELDS, keys::SKIP, keys::LIMIT].iter().all(|key| !given.is_changed(key));
        if is_free && given.get(&keys::SHORTCUTS, shardmill_common::settings::values::boolean)? {
            let own =
                Some(given.get(&keys::QUERY, json::parse_relaxed)?).filter(|own| !own.is_empty());
            let all: Vec<_> = own.iter().chain(&self.conditions).collect();
            let query = if let [only] = all[..] {
                only.clone()
            } else {
                doc! {"$and": &all}
            };
            pairs.extend((!all.is_empty()).then(|| (keys::QUERY.name, json::exact(query))));
            pairs.extend(
                self.projection
                    .iter()
                    .map(|projection| (keys::FIELDS.name, json::exact(projection))),
            );
            pairs.extend(self.limit.map(|limit| (keys::LIMIT.name, limit.max(1).to_string())));
        }
        Ok(pairs)
    }
}
