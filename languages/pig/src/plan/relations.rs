//! Checks each relational operator, and works out its schema.

use std::rc::Rc;

use super::{
    logical::{LogicalPlan, Node, everything},
    terms::{Typed, unify},
};
use crate::{
    expression::{Expression, Form, Item, Operation, RowStep},
    fault::{Checked, fault},
    functions::Aggregate,
    rank::Numbering,
    syntax::{Keyed, RelationInput, RelationSyntax, RelationalOperator, Term},
    types::{Field, Schema, Type},
    value::Value,
};

const LESS: Operation = Operation::Compare([true, false, false]);
const GREATER: Operation = Operation::Compare([false, false, true]);

/// The sides of a `GROUP` or a `JOIN`.
struct KeyedSides {
    /// Each one's relation and key.
    sides: Vec<(usize, Expression)>,
    aliases: Vec<String>,
    key_type: Type,
}

impl LogicalPlan<'_> {
    /// Adds the relations that `syntax` needs, and returns the one that it stands for.
    pub fn relation(&mut self, syntax: &RelationSyntax, label: &str) -> Checked<usize> {
        let first_added = self.relations.len();
        let relation = self.operator(&syntax.operator, label, syntax.at)?;
        for added in &mut self.relations[first_added..] {
            added.reducers = added.reducers.or(syntax.parallel);
        }
        Ok(relation)
    }

    /// `label` is for a relation that is written in place.
    pub fn input(&mut self, input: &RelationInput, label: &str) -> Checked<usize> {
        match input {
            RelationInput::Alias(alias) => self.find(alias),
            RelationInput::Inline(syntax) => self.relation(syntax, label),
        }
    }

    fn operator(
        &mut self,
        operator: &RelationalOperator,
        label: &str,
        at: usize,
    ) -> Checked<usize> {
        match operator {
            RelationalOperator::Alias(alias) => self.find(alias),
            RelationalOperator::Load { place, using, schema } => {
                self.load(label, place, using.as_ref(), schema)
            }
            RelationalOperator::Filter(input, condition) => {
                let input = self.input(input, label)?;
                self.step(label, at, input, |names| {
                    let filter = RowStep::Filter(names.condition(condition)?.expression);
                    Ok((filter, names.schema.clone()))
                })
            }
            RelationalOperator::Sample(input, share) => {
                let input = self.input(input, label)?;
                self.sample(label, at, input, share)
            }
            RelationalOperator::Foreach { input, block, items, .. } => {
                let input = self.input(input, label)?;
                self.step(label, at, input, |names| names.foreach(block, items))
            }
            RelationalOperator::Group(sides) => self.group(label, at, sides),
            RelationalOperator::Join { sides, kind, is_replicated } => {
                self.join(label, at, sides, kind, *is_replicated)
            }
            RelationalOperator::Distinct(input) => {
                let input = self.input(input, label)?;
                self.distinct(label, at, input)
            }
            RelationalOperator::Order(input, keys) => {
                let input = self.input(input, label)?;
                let keys = self.names(input).sort_keys(keys)?;
                self.add(label, at, Node::Sort { input, keys, limit: None }, self.schema(input))
            }
            RelationalOperator::Rank { input, keys, is_dense } => {
                let name = match input {
                    RelationInput::Alias(alias) => format!("rank_{}", alias.text),
                    RelationInput::Inline(_) => "rank".into(),
                };
                let input = self.input(input, label)?;
                let keys = self.names(input).sort_keys(keys)?;
                let numbering = if *is_dense { Numbering::Dense } else { Numbering::Shared };
                self.rank(label, at, input, keys, numbering, &name)
            }
            RelationalOperator::Limit(input, count) => {
                let input = self.input(input, label)?;
                self.limit(label, at, input, count)
            }
            RelationalOperator::Union { inputs, by_name } => {
                let inputs = inputs.iter().map(|input| self.input(input, label));
                let inputs = inputs.collect::<Checked<_>>()?;
                self.union(label, at, inputs, *by_name)
            }
        }
    }

    fn sample(&mut self, label: &str, at: usize, input: usize, share: &Term) -> Checked<usize> {
        let names = self.names(input);
        let random = names.call("RANDOM", Vec::new(), at)?;
        let share = names.check(share)?.expect(&Type::Double, share.at)?;
        let filter = RowStep::Filter(Expression::of(LESS, [random.expression, share.expression]));
        self.add(label, at, Node::Step(input, filter), self.schema(input))
    }

    /// Groups by the whole row, and keeps the keys.
    fn distinct(&mut self, label: &str, at: usize, input: usize) -> Checked<usize> {
        let groups = self.add(label, at, Node::Group(vec![(input, Expression::Row)]), None)?;
        let key = Item { expression: Expression::Column(0), form: Form::Flattened(None) };
        let keys = RowStep::Generate { locals: Vec::new(), items: vec![key] };
        self.add(label, at, Node::Step(groups, keys), self.schema(input))
    }

    /// Sorts the rows into one part, so that one task can number them. With no keys they keep their order.
    fn rank(
        &mut self,
        label: &str,
        at: usize,
        input: usize,
        mut keys: Vec<(Expression, bool)>,
        mut numbering: Numbering,
        name: &str,
    ) -> Checked<usize> {
        let ranked_by: Vec<_> = keys.iter().map(|(key, _)| key.clone()).collect();
        if keys.is_empty() {
            keys.push((Expression::of(Operation::Number(Numbering::Position), []), false));
            numbering = Numbering::Unique;
        }
        let sorted =
            self.add(label, at, Node::Sort { input, keys, limit: None }, self.schema(input))?;
        self.relations[sorted].reducers = Some(1);
        let rank = Expression::of(Operation::Number(numbering), ranked_by);
        let items = vec![
            Item { expression: rank, form: Form::Column },
            Item { expression: Expression::Row, form: Form::Flattened(None) },
        ];
        let with_rank =
            |fields: Rc<[Field]>| [&[Field::named(name, Type::Long)], &fields[..]].concat().into();
        let step = Node::Step(sorted, RowStep::Generate { locals: Vec::new(), items });
        self.add(label, at, step, self.schema(input).map(with_rank))
    }

    /// A limit is a sort that keeps only its first rows. After a sort, it takes that one's place.
    fn limit(&mut self, label: &str, at: usize, input: usize, count: &Term) -> Checked<usize> {
        let count = self.names(input).check(count)?.expect(&Type::Long, count.at)?;
        let Expression::Constant(Value::Long(count @ 0..)) = count.expression else {
            return fault(at, "LIMIT takes a constant that is not negative");
        };
        let count = count as u64;
        let sort = match &self.relations[input].node {
            Node::Sort { input, keys, limit } => {
                let limit = limit.map_or(count, |earlier| earlier.min(count));
                Node::Sort { input: *input, keys: keys.clone(), limit: Some(limit) }
            }
            _ => Node::Sort { input, keys: Vec::new(), limit: Some(count) },
        };
        self.add(label, at, sort, self.schema(input))
    }

    fn keyed_sides(&mut self, at: usize, keyed: &[Keyed]) -> Checked<KeyedSides> {
        let mut inputs = Vec::new();
        let mut aliases = Vec::new();
        let mut keys = Vec::new();
        for (position, side) in keyed.iter().enumerate() {
            let alias = match &side.input {
                RelationInput::Alias(alias) => alias.text.clone(),
                RelationInput::Inline(_) => format!("input{position}"),
            };
            let input = self.input(&side.input, &alias)?;
            let mut parts = self.names(input).all(&side.keys)?;
            keys.push(match parts.len() {
                0 => Typed::constant(everything()),
                1 => parts.remove(0),
                _ => self.names(input).call("TOTUPLE", parts, at)?,
            });
            inputs.push(input);
            aliases.push(alias);
        }

        let width = |key: &Typed| match key.kind() {
            Type::Tuple(Some(fields)) => Some(fields.len()),
            _ => None,
        };
        if keys.iter().any(|key| width(key) != width(&keys[0])) {
            return fault(at, "every side needs the same number of keys");
        }
        let (keys, key_type) = unify(keys, at)?;
        let keys = keys.into_iter().map(|key| key.expression);
        Ok(KeyedSides { sides: inputs.into_iter().zip(keys).collect(), aliases, key_type })
    }

    fn group(&mut self, label: &str, at: usize, keyed: &[Keyed]) -> Checked<usize> {
        let KeyedSides { sides, aliases, key_type } = self.keyed_sides(at, keyed)?;
        let mut fields = vec![Field::named("group", key_type)];
        for ((input, _), alias) in sides.iter().zip(&aliases) {
            fields.push(Field::named(alias, Type::Bag(self.schema(*input))));
        }
        let schema: Schema = Some(fields.into());

        let mut groups = self.add(label, at, Node::Group(sides), schema.clone())?;
        for (side, _) in keyed.iter().enumerate().filter(|(_, side)| side.is_inner) {
            let bag = Expression::Column(side + 1);
            let size = Expression::of(Operation::Aggregate(Aggregate::SIZE), [bag]);
            let has_rows = Expression::of(GREATER, [size, Expression::Constant(Value::Long(0))]);
            let filter = Node::Step(groups, RowStep::Filter(has_rows));
            groups = self.add(label, at, filter, schema.clone())?;
        }
        Ok(groups)
    }

    fn join(
        &mut self,
        label: &str,
        at: usize,
        keyed: &[Keyed],
        kind: &'static str,
        is_replicated: bool,
    ) -> Checked<usize> {
        let KeyedSides { sides, aliases, .. } = self.keyed_sides(at, keyed)?;
        if sides.len() < 2 || (kind != "inner" && sides.len() > 2) {
            return fault(at, "a join takes two or more relations, and an outer one exactly two");
        }
        let mut fields = Vec::new();
        let mut are_all_known = true;
        for (position, ((input, _), alias)) in sides.iter().zip(&aliases).enumerate() {
            let is_padded = matches!((position, kind), (0, "right") | (1, "left") | (_, "full"));
            match self.schema(*input) {
                Some(own) => fields.extend(own.iter().map(|field| field.within(Some(alias)))),
                None if is_padded => {
                    let reason = format!("this join may put nulls for {alias}");
                    return fault(at, format!("{reason}, so that needs a schema"));
                }
                None => are_all_known = false,
            }
        }
        let schema = are_all_known.then(|| fields.into());
        self.add(label, at, Node::Join { sides, kind, is_replicated }, schema)
    }
}
