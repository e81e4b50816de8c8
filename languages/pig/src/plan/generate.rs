//! Checks a `FOREACH`: its block, what it generates, and the schema of that.

use std::collections::HashSet;

use super::{
    logical::check_size,
    terms::{Names, Typed},
};
use crate::{
    cast,
    expression::{Expression, Form, Item, Operation, RowStep},
    fault::{Checked, at, fault},
    syntax::{Generated, Kind, Name, Nested, Term},
    types::{Field, Schema, Type},
};

/// Making a row recurses once for each.
const MAX_FLATTENED: usize = 64;

impl Names<'_> {
    pub fn foreach(
        &self,
        block: &[(Name, Nested)],
        generated: &[Generated],
    ) -> Checked<(RowStep, Schema)> {
        let mut locals = Vec::new();
        let mut fields = Vec::new();
        for (alias, nested) in block {
            let typed = Names { locals: &fields, ..*self }.nested(nested)?;
            locals.push(typed.expression);
            fields.push(Field::named(&alias.text, typed.field.kind));
        }
        let names = Names { locals: &fields, ..*self };
        let mut items = Vec::new();
        let mut columns = Some(Vec::new());
        for Generated { term, is_flattened, fields: given } in generated {
            let values = names.several(term)?;
            let is_range = matches!(term.kind, Kind::Range(..));
            let spread: Vec<_> = match given {
                Some(given) if is_range && self.schema.is_some() && given.len() != values.len() => {
                    return fault(
                        term.at,
                        format!("this is {} fields, and AS names {}", values.len(), given.len()),
                    );
                }
                Some(given) if is_range && self.schema.is_some() => {
                    given.chunks(1).map(Some).collect()
                }
                _ => vec![given.as_deref(); values.len()],
            };
            for (mut value, given) in values.into_iter().zip(spread) {
                // `FLATTEN(bag.x)` gives `bag::x`.
                if let (true, Kind::Fields, Type::Bag(_)) = (is_flattened, &term.kind, value.kind())
                {
                    value.field.name = if let Kind::Name(bag) = &term.operands[0].kind {
                        Some(bag.clone())
                    } else {
                        None
                    };
                }
                let is_flattened = *is_flattened
                    || (is_range && !matches!(value.expression, Expression::Column(_)));
                let (item, made) = if is_flattened {
                    flattened(value, given, term.at)?
                } else {
                    column(value, given, term.at)?
                };
                items.push(item);
                columns =
                    columns.zip(made).map(|(mut columns, made)| (columns.extend(made), columns).1);
            }
            if items.iter().filter(|item| matches!(item.form, Form::Flattened(_))).count()
                > MAX_FLATTENED
            {
                return fault(
                    term.at,
                    format!("one GENERATE may flatten at most {MAX_FLATTENED} values"),
                );
            }
            if is_range {
                check_size(&Type::Tuple(columns.clone().map(Into::into)), term.at)?;
            }
        }
        let mut seen = HashSet::new();
        let named = generated.iter().flat_map(|it| {
            it.fields.iter().flatten().filter_map(|field| Some((it.term.at, field.name.as_ref()?)))
        });
        if let Some((place, name)) = named.into_iter().find(|(_, name)| !seen.insert(*name)) {
            return fault(place, format!("two fields are named {name}"));
        }
        Ok((RowStep::Generate { locals, items }, columns.map(Into::into)))
    }

    pub fn sort_keys(&self, keys: &[(Term, bool)]) -> Checked<Vec<(Expression, bool)>> {
        let of_term = |(term, descends): &(Term, bool)| {
            Ok(self.several(term)?.into_iter().map(|key| (key.expression, *descends)).collect())
        };
        Ok(keys.iter().map(of_term).collect::<Checked<Vec<Vec<_>>>>()?.concat())
    }

    fn nested(&self, nested: &Nested) -> Checked<Typed> {
        let (Nested::Value(term)
        | Nested::Filter(term, _)
        | Nested::Distinct(term)
        | Nested::Order(term, _)
        | Nested::Limit(term, _)
        | Nested::Foreach(term, _)) = nested;
        let bag = match (self.check(term)?, nested) {
            (value, Nested::Value(_)) => return Ok(value),
            (value, _) => value.expect(&Type::Bag(None), term.at)?,
        };
        let schema = if let Type::Bag(schema) = bag.kind() { schema.clone() } else { None };
        let inner = Names { schema: &schema, locals: &[], outer: Some(self), ..*self };
        let same = bag.kind().clone();
        let (step, kind) = match nested {
            Nested::Filter(_, condition) => {
                (RowStep::Filter(inner.condition(condition)?.expression), same)
            }
            Nested::Order(_, keys) => (RowStep::Order(inner.sort_keys(keys)?), same),
            Nested::Foreach(_, items) => {
                inner.foreach(&[], items).map(|(step, schema)| (step, Type::Bag(schema)))?
            }
            Nested::Limit(_, count) => {
                let count = self.check(count)?.expect(&Type::Long, count.at)?;
                return Typed::apply(Operation::Limit, vec![bag, count], same).map_err(at(term.at));
            }
            _ => return Typed::apply(Operation::Distinct, vec![bag], same).map_err(at(term.at)),
        };
        check_size(&kind, term.at)?;
        Ok(Typed::new(Expression::Nested(Box::new(bag.expression), Box::new(step)), kind))
    }
}

/// A field under the name, and with any type, that `AS` gives it.
fn renamed(own: &Field, given: &Field, place: usize) -> Checked<Field> {
    let inner = |own: &Schema, given: &Schema| -> Checked<Schema> {
        match (own, given) {
            (Some(own), Some(given)) if own.len() == given.len() => {
                Ok(Some(all_renamed(own, given, place)?.into()))
            }
            _ => Ok(given.clone().or(own.clone())),
        }
    };
    let kind = match (&own.kind, &given.kind) {
        (own, Type::Bytes) => own.clone(),
        (Type::Tuple(own), Type::Tuple(given)) => Type::Tuple(inner(own, given)?),
        (Type::Bag(own), Type::Bag(given)) => Type::Bag(inner(own, given)?),
        (own, given) if cast::is_allowed(own, given) => given.clone(),
        (own, given) => return fault(place, format!("{own} cannot be cast to {given}")),
    };
    Ok(Field { name: given.name.clone().or(own.name.clone()), kind })
}

pub fn all_renamed(own: &[Field], given: &[Field], place: usize) -> Checked<Vec<Field>> {
    own.iter().zip(given).map(|(own, given)| renamed(own, given, place)).collect()
}

fn column(
    value: Typed,
    given: Option<&[Field]>,
    place: usize,
) -> Checked<(Item, Option<Vec<Field>>)> {
    let field = match given {
        None => value.field.clone(),
        Some([given]) => renamed(&value.field, given, place)?,
        Some(several) => {
            renamed(&value.field, &Field::unnamed(Type::Tuple(Some(several.into()))), place)?
        }
    };
    Ok((
        Item { expression: value.cast(&field.kind).expression, form: Form::Column },
        Some(vec![field]),
    ))
}

fn flattened(
    value: Typed,
    given: Option<&[Field]>,
    place: usize,
) -> Checked<(Item, Option<Vec<Field>>)> {
    let own: Schema = match value.kind() {
        Type::Tuple(schema) | Type::Bag(schema) => schema.clone(),
        Type::Map(kind) => {
            Some([Field::named("key", Type::Text), Field::named("value", Type::clone(kind))].into())
        }
        Type::Bytes if given.is_some_and(|given| given.len() > 1) => None,
        Type::Bytes => {
            let field = given
                .and_then(<[_]>::first)
                .map_or(Ok(value.field.clone()), |it| renamed(&value.field, it, place))?;
            let expression =
                Expression::of(Operation::OneColumn(field.kind.clone()), [value.expression]);
            return Ok((Item { expression, form: Form::Flattened(Some(1)) }, Some(vec![field])));
        }
        _ => return column(value, given, place),
    };
    let own = own.map(|fields| {
        fields.iter().map(|field| field.within(value.field.name.as_deref())).collect::<Vec<_>>()
    });
    let fields = match (&own, given) {
        (Some(own), Some(given)) if own.len() != given.len() => {
            return fault(
                place,
                format!("this flattens to {} fields, and AS names {}", own.len(), given.len()),
            );
        }
        (Some(own), Some(given)) => Some(all_renamed(own, given, place)?),
        (_, given) => given.map(Vec::from).or(own.clone()),
    };
    let kinds = |fields: &Option<Vec<Field>>| {
        fields.as_ref().map(|all| all.iter().map(|it| it.kind.clone()).collect::<Vec<_>>())
    };
    let schema: Schema = fields.clone().map(Into::into);
    let value = match (value.kind().clone(), &fields) {
        _ if kinds(&own) == kinds(&fields) => value,
        (Type::Bag(_), _) => value.cast(&Type::Bag(schema)),
        (Type::Map(_), Some(fields)) => value.cast(&Type::Map(fields[1].kind.clone().into())),
        _ => value.cast(&Type::Tuple(schema)),
    };
    Ok((
        Item { expression: value.expression, form: Form::Flattened(fields.as_ref().map(Vec::len)) },
        fields,
    ))
}
