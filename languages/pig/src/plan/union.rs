//! Checks `UNION`, and brings its inputs to one schema where they can have one.

use std::rc::Rc;

use super::{
    logical::{LogicalPlan, Node, generate},
    terms::Typed,
};
use crate::{
    expression::Expression,
    fault::{Checked, fault},
    types::{self, Field, Schema},
    value::Value,
};

impl LogicalPlan<'_> {
    pub fn union(
        &mut self,
        label: &str,
        at: usize,
        inputs: Vec<usize>,
        by_name: bool,
    ) -> Checked<usize> {
        let schemas: Option<Vec<Rc<[Field]>>> = inputs.iter().map(|&it| self.schema(it)).collect();
        let are_named = |fields: &Rc<[Field]>| fields.iter().all(|field| field.name.is_some());
        let schemas = match schemas {
            Some(all) if by_name && all.iter().all(are_named) => all,
            _ if by_name => return fault(at, "UNION ONSCHEMA needs a name for every field"),
            Some(all) if all.iter().all(|fields| fields.len() == all[0].len()) => all,
            _ => return self.add(label, at, Node::Union(inputs), None),
        };

        let mut merged = Vec::new();
        let mut columns = Vec::new();
        for fields in &schemas {
            columns.push(merge(&mut merged, fields, by_name, at)?);
        }
        let schema: Schema = Some(merged[..].into());
        let mut aligned = Vec::new();
        for (number, input) in inputs.into_iter().enumerate() {
            let values = align(&merged, &schemas[number], &columns[number]);
            aligned.push(self.add(
                label,
                at,
                Node::Step(input, generate(values)),
                schema.clone(),
            )?);
        }
        self.add(label, at, Node::Union(aligned), schema)
    }
}

/// Widens `merged` to hold `fields`, and returns the column that each of them goes to.
fn merge(
    merged: &mut Vec<Field>,
    fields: &[Field],
    by_name: bool,
    at: usize,
) -> Checked<Vec<usize>> {
    let mut columns = Vec::new();
    for (position, field) in fields.iter().enumerate() {
        let column = if by_name { named_like(merged, field) } else { position };
        if column == merged.len() {
            merged.push(field.clone());
        }
        let common = types::common_fields(&merged[column..=column], &fields[position..=position]);
        let Some(common) = common else {
            let both = format!("{} and {}", merged[column].kind, field.kind);
            return fault(at, format!("{both} cannot share a column; cast one"));
        };
        merged[column] = common[0].clone();
        columns.push(column);
    }
    Ok(columns)
}

/// The column of `merged` that has the name of `field`, or else the one after its last.
fn named_like(merged: &[Field], field: &Field) -> usize {
    if let Ok(Some(column)) = types::position(merged, field.name.as_deref().unwrap_or_default()) {
        return column;
    }
    let is_short_form = |other: &Field| other.name.as_deref() == field.short_name();
    merged.iter().position(is_short_form).unwrap_or(merged.len())
}

/// A value for each column of `merged`, from a row whose `fields` go to `columns`.
fn align(merged: &[Field], fields: &[Field], columns: &[usize]) -> Vec<Expression> {
    let mut values = Vec::new();
    for (column, wanted) in merged.iter().enumerate() {
        values.push(match columns.iter().position(|it| *it == column) {
            Some(position) => {
                let own = Typed::new(Expression::Column(position), fields[position].kind.clone());
                own.cast(&wanted.kind).expression
            }
            None => Expression::Constant(Value::Null),
        });
    }
    values
}
