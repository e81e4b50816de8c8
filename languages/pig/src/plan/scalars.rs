//! `total.n`, where `total` is a relation of one row. That row is joined onto the end of every row
//! of the step's input.

use std::cell::RefCell;

use super::{
    LogicalPlan,
    relations::{Node, generate},
    script::everything,
    terms::{Names, Typed},
};
use crate::{
    expression::{Expression, Operation, RowStep},
    fault::{Checked, fault},
    syntax::{Kind, Term},
    types::{Field, Schema, Type},
};

/// The relations that one step uses as values.
pub struct Scalars {
    input: usize,
    used: RefCell<Vec<usize>>,
}

impl Names<'_> {
    /// `None` unless the term names a relation and no field.
    pub fn scalar(&self, term: &Term) -> Checked<Option<Typed>> {
        let (Kind::Name(name), Some(scalars)) = (&term.kind, self.scalars) else { return Ok(None) };
        let (Ok(None), Some(&relation)) = (self.named(name), self.script.aliases.get(name)) else {
            return Ok(None);
        };
        if relation == scalars.input {
            return fault(
                term.at,
                format!("{name} is a relation; name its own fields without \"{name}.\""),
            );
        }
        let mut used = scalars.used.borrow_mut();
        let position = used.iter().position(|it| *it == relation).unwrap_or_else(|| {
            used.push(relation);
            used.len() - 1
        });
        let levels = std::iter::successors(Some(self), |names| names.outer);
        let expression = levels
            .fold(Expression::Column(position), |inner, _| Expression::Outer(Box::new(inner)));
        Ok(Some(Typed::new(
            expression,
            Type::Tuple(self.script.relations[relation].schema.clone()),
        )))
    }
}

impl LogicalPlan {
    /// Adds the step that `check` makes for the rows of `input`.
    pub fn step(
        &mut self,
        label: &str,
        at: usize,
        input: usize,
        check: impl FnOnce(Names) -> Checked<(RowStep, Schema)>,
    ) -> Checked<usize> {
        let scalars = Scalars { input, used: RefCell::default() };
        let (step, schema) = check(Names { scalars: Some(&scalars), ..self.names(input) })?;
        let (used, mut widened) = (scalars.used.into_inner(), input);
        for &relation in &used {
            let (name, all) =
                (self.relations[relation].label.clone(), || Expression::Constant(everything()));
            let group = self.add(&name, at, Node::Group(vec![(relation, all())]), None)?;
            let only = generate(
                [Expression::of(Operation::Only(name.clone()), [Expression::Column(1)])]
                    .into_iter(),
            );
            let row = self.add(
                &name,
                at,
                Node::Step(group, only),
                Some([Field::unnamed(Type::Bytes)].into()),
            )?;
            let join = Node::Join {
                sides: vec![(widened, all()), (row, all())],
                kind: "left",
                is_replicated: true,
            };
            widened = self.add(label, at, join, None)?;
        }
        let step = if used.is_empty() { step } else { RowStep::Beside(used.len(), Box::new(step)) };
        self.add(label, at, Node::Step(widened, step), schema)
    }
}
