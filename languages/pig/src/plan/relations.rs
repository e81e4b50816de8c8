//! Checks each relational operator, and works out its schema.

use std::rc::Rc;

use super::{
    LogicalPlan,
    script::everything,
    storage::Load,
    terms::{Names, Typed, check_size, unify},
};
use crate::{
    expression::{Expression, Form, Item, Operation, RowStep},
    fault::{Checked, fault},
    functions::Aggregate,
    syntax::{self, Input, Keyed, Operator},
    types::{self, Field, Schema, Type},
    value::Value,
};

pub struct Relation {
    pub label: String,
    pub at: usize,
    pub node: Node,
    pub schema: Schema,
    pub reducers: Option<u64>,
}

pub enum Node {
    Load(Load),
    Step(usize, RowStep),
    /// Each side's relation and key. Its rows are the key, and a bag for each side.
    Group(Vec<(usize, Expression)>),
    Join {
        sides: Vec<(usize, Expression)>,
        kind: &'static str,
        is_replicated: bool,
    },
    Sort {
        input: usize,
        keys: Vec<(Expression, bool)>,
        limit: Option<u64>,
    },
    Union(Vec<usize>),
}

impl Node {
    pub fn inputs(&self) -> Vec<usize> {
        match self {
            Self::Load(_) => Vec::new(),
            Self::Step(input, _) | Self::Sort { input, .. } => vec![*input],
            Self::Group(sides) | Self::Join { sides, .. } => {
                sides.iter().map(|(input, _)| *input).collect()
            }
            Self::Union(inputs) => inputs.clone(),
        }
    }
}

/// Makes rows of these values.
pub fn generate(values: impl Iterator<Item = Expression>) -> RowStep {
    RowStep::Generate {
        locals: Vec::new(),
        items: values.map(|expression| Item { expression, form: Form::Column }).collect(),
    }
}

/// Each side's relation and key, its alias, and the key's type.
type Sides = (Vec<(usize, Expression)>, Vec<String>, Type);

impl LogicalPlan {
    pub fn names(&self, relation: usize) -> Names<'_> {
        Names {
            script: self,
            schema: &self.relations[relation].schema,
            locals: &[],
            outer: None,
            scalars: None,
        }
    }

    pub fn add(&mut self, label: &str, at: usize, node: Node, schema: Schema) -> Checked<usize> {
        check_size(&Type::Tuple(schema.clone()), at)?;
        self.relations.push(Relation { label: label.into(), at, node, schema, reducers: None });
        Ok(self.relations.len() - 1)
    }

    pub fn relation(&mut self, relation: &syntax::Relation, label: &str) -> Checked<usize> {
        let (at, first) = (relation.at, self.relations.len());
        let input =
            |script: &mut Self, input: &Input| script.input(input, label).map(|(number, _)| number);
        let like = |script: &mut Self, input: usize, node| {
            script.add(label, at, node, script.relations[input].schema.clone())
        };
        let number = match &relation.operator {
            Operator::Alias(alias) => self.find(alias)?,
            Operator::Load { place, using, schema } => {
                self.load(label, place, using.as_ref(), schema)?
            }
            Operator::Filter(from, condition) => {
                let from = input(self, from)?;
                self.step(label, at, from, |names| {
                    Ok((
                        RowStep::Filter(names.condition(condition)?.expression),
                        names.schema.clone(),
                    ))
                })?
            }
            Operator::Sample(from, share) => {
                let from = input(self, from)?;
                let (names, less) = (self.names(from), Operation::Compare([true, false, false]));
                let operands = [
                    names.call("RANDOM", Vec::new(), at)?,
                    names.check(share)?.expect(&Type::Double, share.at)?,
                ];
                like(
                    self,
                    from,
                    Node::Step(
                        from,
                        RowStep::Filter(Expression::of(less, operands.map(|it| it.expression))),
                    ),
                )?
            }
            Operator::Foreach { input: from, block, items, .. } => {
                let from = input(self, from)?;
                self.step(label, at, from, |names| names.foreach(block, items))?
            }
            Operator::Group(sides) => self.group(label, at, sides)?,
            Operator::Join { sides, kind, is_replicated } => {
                self.join(label, at, sides, kind, *is_replicated)?
            }
            Operator::Distinct(from) => {
                let from = input(self, from)?;
                let groups =
                    self.add(label, at, Node::Group(vec![(from, Expression::Row)]), None)?;
                let items =
                    vec![Item { expression: Expression::Column(0), form: Form::Flattened(None) }];
                like(
                    self,
                    from,
                    Node::Step(groups, RowStep::Generate { locals: Vec::new(), items }),
                )?
            }
            Operator::Order(from, keys) => {
                let from = input(self, from)?;
                like(
                    self,
                    from,
                    Node::Sort {
                        input: from,
                        keys: self.names(from).sort_keys(keys)?,
                        limit: None,
                    },
                )?
            }
            Operator::Limit(from, count) => {
                let from = input(self, from)?;
                let count = self.names(from).check(count)?.expect(&Type::Long, count.at)?;
                let Expression::Constant(Value::Long(count @ 0..)) = count.expression else {
                    return fault(at, "LIMIT takes a constant that is not negative");
                };
                // After a sort, it is one that keeps only the first rows.
                let (input, keys, limit) = match &self.relations[from].node {
                    Node::Sort { input, keys, limit } => {
                        (*input, keys.clone(), limit.unwrap_or(u64::MAX).min(count as u64))
                    }
                    _ => (from, Vec::new(), count as u64),
                };
                like(self, from, Node::Sort { input, keys, limit: Some(limit) })?
            }
            Operator::Union { inputs, by_name } => {
                let inputs = inputs.iter().map(|from| input(self, from)).collect::<Checked<_>>()?;
                self.union(label, at, inputs, *by_name)?
            }
        };
        self.relations[first..]
            .iter_mut()
            .for_each(|made| made.reducers = made.reducers.or(relation.parallel));
        Ok(number)
    }

    fn sides(&mut self, at: usize, keyed: &[Keyed]) -> Checked<Sides> {
        let (mut inputs, mut aliases, mut keys) = (Vec::new(), Vec::new(), Vec::new());
        for (position, side) in keyed.iter().enumerate() {
            let (input, alias) = self.input(&side.input, &format!("input{position}"))?;
            let mut parts = self.names(input).all(&side.keys)?;
            keys.push(match parts.len() {
                0 => Typed::constant(everything()),
                1 => parts.remove(0),
                _ => self.names(input).call("TOTUPLE", parts, at)?,
            });
            inputs.push(input);
            aliases.push(alias);
        }
        let width = |key: &Typed| {
            if let Type::Tuple(Some(fields)) = key.kind() { Some(fields.len()) } else { None }
        };
        if keys.iter().any(|key| width(key) != width(&keys[0])) {
            return fault(at, "every side needs the same number of keys");
        }
        let (keys, kind) = unify(keys, at)?;
        Ok((
            inputs.into_iter().zip(keys.into_iter().map(|key| key.expression)).collect(),
            aliases,
            kind,
        ))
    }

    fn group(&mut self, label: &str, at: usize, keyed: &[Keyed]) -> Checked<usize> {
        let (sides, aliases, key) = self.sides(at, keyed)?;
        let bags = sides.iter().zip(&aliases).map(|((input, _), alias)| {
            Field::named(alias, Type::Bag(self.relations[*input].schema.clone()))
        });
        let schema: Schema = Some([Field::named("group", key)].into_iter().chain(bags).collect());
        let mut number = self.add(label, at, Node::Group(sides), schema.clone())?;
        for (side, _) in keyed.iter().enumerate().filter(|(_, side)| side.is_inner) {
            let size = Expression::of(
                Operation::Aggregate(Aggregate::SIZE),
                [Expression::Column(side + 1)],
            );
            let has_rows = Expression::of(
                Operation::Compare([false, false, true]),
                [size, Expression::Constant(Value::Long(0))],
            );
            number =
                self.add(label, at, Node::Step(number, RowStep::Filter(has_rows)), schema.clone())?;
        }
        Ok(number)
    }

    fn join(
        &mut self,
        label: &str,
        at: usize,
        keyed: &[Keyed],
        kind: &'static str,
        is_replicated: bool,
    ) -> Checked<usize> {
        let (sides, aliases, _) = self.sides(at, keyed)?;
        let of_side = |((input, _), alias): (&(usize, _), &String)| {
            Some(
                self.relations[*input]
                    .schema
                    .as_ref()?
                    .iter()
                    .map(|field| field.within(Some(alias)))
                    .collect(),
            )
        };
        let schema: Option<Vec<Vec<_>>> = sides.iter().zip(&aliases).map(of_side).collect();
        if sides.len() < 2 || (kind != "inner" && sides.len() > 2) {
            return fault(at, "a join takes two or more relations, and an outer one exactly two");
        }
        let is_padded = [["right", "full"].contains(&kind), ["left", "full"].contains(&kind)];
        if let Some(side) =
            (0..2).find(|&side| is_padded[side] && self.relations[sides[side].0].schema.is_none())
        {
            return fault(
                at,
                format!("this join may put nulls for {}, so that needs a schema", aliases[side]),
            );
        }
        self.add(
            label,
            at,
            Node::Join { sides, kind, is_replicated },
            schema.map(|sides| sides.concat().into()),
        )
    }

    fn union(
        &mut self,
        label: &str,
        at: usize,
        inputs: Vec<usize>,
        by_name: bool,
    ) -> Checked<usize> {
        let schemas: Option<Vec<Rc<[Field]>>> =
            inputs.iter().map(|&input| self.relations[input].schema.clone()).collect();
        let schemas = match schemas {
            Some(all)
                if by_name
                    && all.iter().all(|fields| fields.iter().all(|field| field.name.is_some())) =>
            {
                all
            }
            _ if by_name => return fault(at, "UNION ONSCHEMA needs a name for every field"),
            Some(all) if all.iter().all(|fields| fields.len() == all[0].len()) => all,
            _ => return self.add(label, at, Node::Union(inputs), None),
        };
        let (mut merged, mut places) = (Vec::<Field>::new(), Vec::new());
        for fields in &schemas {
            let mut own = Vec::new();
            for (position, field) in fields.iter().enumerate() {
                let name = field.name.as_deref().unwrap_or_default();
                let is_short_form = |other: &Field| other.name.as_deref() == field.short_name();
                let found = || {
                    types::position(&merged, name)
                        .ok()
                        .flatten()
                        .or_else(|| merged.iter().position(is_short_form))
                };
                let place = if by_name { found().unwrap_or(merged.len()) } else { position };
                merged.extend((place == merged.len()).then(|| field.clone()));
                let Some(common) =
                    types::common_fields(&merged[place..=place], std::slice::from_ref(field))
                else {
                    return fault(
                        at,
                        format!(
                            "{} and {} cannot share a column; cast one",
                            merged[place].kind, field.kind
                        ),
                    );
                };
                merged[place] = common[0].clone();
                own.push(place);
            }
            places.push(own);
        }
        let (schema, mut aligned): (Schema, _) = (Some(merged[..].into()), Vec::new());
        for ((input, fields), own) in inputs.into_iter().zip(&schemas).zip(places) {
            let value =
                |(place, wanted): (usize, &Field)| match own.iter().position(|it| *it == place) {
                    Some(at) => {
                        Typed::new(Expression::Column(at), fields[at].kind.clone())
                            .cast(&wanted.kind)
                            .expression
                    }
                    None => Expression::Constant(Value::Null),
                };
            aligned.push(self.add(
                label,
                at,
                Node::Step(input, generate(merged.iter().enumerate().map(value))),
                schema.clone(),
            )?);
        }
        self.add(label, at, Node::Union(aligned), schema)
    }
}
