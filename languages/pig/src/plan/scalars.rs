//! `total.n`, where `total` is a relation of one row. That row is joined onto the end of every row
//! of the step's input.

use std::cell::RefCell;

use super::{
    logical::{LogicalPlan, Node, everything, generate},
    terms::{Names, Scalars, Typed},
};
use crate::{
    expression::{Expression, Operation, RowStep},
    fault::{Checked, fault},
    syntax::{Kind, Term},
    types::{Field, Schema, Type},
};

impl Names<'_> {
    /// `None` unless the term names a relation and no field.
    pub fn scalar(&self, term: &Term) -> Checked<Option<Typed>> {
        let Kind::Name(name) = &term.kind else { return Ok(None) };
        let Some(scalars) = self.scalars else { return Ok(None) };
        let Some(&relation) = self.script.aliases.get(name) else { return Ok(None) };
        if !matches!(self.named(name), Ok(None)) {
            return Ok(None);
        }
        if relation == scalars.input {
            let advice = format!("name its own fields without \"{name}.\"");
            return fault(term.at, format!("{name} is a relation; {advice}"));
        }

        let mut used = scalars.used.borrow_mut();
        let position = used.iter().position(|it| *it == relation).unwrap_or(used.len());
        if position == used.len() {
            used.push(relation);
        }
        let mut expression = Expression::Column(position);
        for _ in std::iter::successors(Some(self), |names| names.outer) {
            expression = Expression::Outer(Box::new(expression));
        }
        Ok(Some(Typed::new(expression, Type::Tuple(self.script.schema(relation)))))
    }
}

impl LogicalPlan<'_> {
    /// Adds the step that `check` makes for the rows of `input`.
    pub fn step(
        &mut self,
        label: &str,
        at: usize,
        input: usize,
        check: impl FnOnce(Names) -> Checked<(RowStep, Schema)>,
    ) -> Checked<usize> {
        let scalars = Scalars { input, used: RefCell::default() };
        let (mut step, schema) = check(Names { scalars: Some(&scalars), ..self.names(input) })?;
        let used = scalars.used.into_inner();
        let mut widened = input;
        for &relation in &used {
            let row = self.only_row(relation, at)?;
            let sides = [widened, row].map(|side| (side, Expression::Constant(everything())));
            let join = Node::Join { sides: sides.into(), kind: "left", is_replicated: true };
            widened = self.add(label, at, join, None)?;
        }
        if !used.is_empty() {
            step = RowStep::Beside(used.len(), Box::new(step));
        }
        self.add(label, at, Node::Step(widened, step), schema)
    }

    /// Adds a relation whose one field is the row of `relation`. It fails if there are several.
    fn only_row(&mut self, relation: usize, at: usize) -> Checked<usize> {
        let name = self.relations[relation].label.clone();
        let group = Node::Group(vec![(relation, Expression::Constant(everything()))]);
        let group = self.add(&name, at, group, None)?;
        let only = Expression::of(Operation::Only(name.clone()), [Expression::Column(1)]);
        let schema = Some([Field::unnamed(Type::Bytes)].into());
        self.add(&name, at, Node::Step(group, generate([only])), schema)
    }
}
