//! Moves work towards the data: filters and projections into MongoDB, and aggregates into the
//! mappers.
//!
//! Pig applies its filters again, so what is pushed may match too much. It must never match too
//! little.

use std::collections::BTreeSet;

use bson::{Bson, Document, doc};

use super::fragment::{End, Sum};
use crate::{
    codec,
    expression::{Expression, Operation, RowStep},
    load::Loader,
    types::{Field, Type},
    value::Value,
};

/// The expressions that see rows as they come, and whether the rows then go on whole.
fn on_first_rows(steps: &mut [RowStep]) -> (Vec<&mut Expression>, bool) {
    let remade_at = steps.iter().position(|step| matches!(step, RowStep::Generate { .. }));
    let seeing = steps.iter_mut().take(remade_at.map_or(usize::MAX, |at| at + 1));
    (seeing.flat_map(RowStep::expressions).collect(), remade_at.is_none())
}

/// Rewrites a reducer's steps to take sums in place of bags, if they use their bags for nothing
/// else.
pub fn sums(steps: &[RowStep]) -> Option<(Vec<RowStep>, Vec<Sum>)> {
    let mut steps = steps.to_vec();
    let mut sums = Vec::new();
    let (expressions, mut needs_bags) = on_first_rows(&mut steps);
    let mut replace = |expression: &mut Expression| {
        let of_a_bag = |operand: &Expression| match operand {
            Expression::Column(bag @ 1..) => Some((bag - 1, 0)),
            Expression::Apply(Operation::Project(columns), of) => match of[..] {
                [Expression::Column(bag @ 1..)] => Some((bag - 1, *columns.first()?)),
                _ => None,
            },
            _ => None,
        };
        if let Expression::Apply(Operation::Aggregate(aggregate), operands) = expression
            && let Some((side, column)) = of_a_bag(&operands[0])
        {
            sums.push(Sum { aggregate: *aggregate, side, column });
            *expression = Expression::Column(sums.len());
            return false;
        }
        needs_bags |= matches!(expression, Expression::Column(1..) | Expression::Row);
        true
    };
    for expression in expressions {
        expression.walk(0, &mut replace);
    }
    (!needs_bags).then_some((steps, sums))
}

/// The columns that are used of a loader's rows, and the keys that are looked up in them. `None` is
/// all.
fn used(steps: &[RowStep], end: &End) -> Option<BTreeSet<(usize, Option<String>)>> {
    let mut steps = steps.to_vec();
    let mut end = end.clone();
    let mut used = BTreeSet::new();
    let mut is_all = false;
    let (mut expressions, reach_the_end) = on_first_rows(&mut steps);
    match &mut end {
        End::Summing(key, sums) if reach_the_end => {
            used.extend(
                sums.iter()
                    .filter(|sum| sum.aggregate != crate::functions::Aggregate::SIZE)
                    .map(|sum| (sum.column, None)),
            );
            expressions.push(key);
        }
        _ if reach_the_end => return None,
        _ => {}
    }
    let mut note = |expression: &mut Expression| {
        match expression {
            Expression::Apply(Operation::Key(key), of)
                if let [Expression::Column(column)] = of[..] =>
            {
                used.insert((column, Some(key.clone())));
                return false;
            }
            Expression::Column(column) => drop(used.insert((*column, None))),
            Expression::Row => is_all = true,
            _ => {}
        }
        true
    };
    for expression in expressions {
        expression.walk(0, &mut note);
    }
    (!is_all).then_some(used)
}

fn is_plain(name: &str) -> bool {
    !name.is_empty() && !name.contains(['.', '$', '\0'])
}

/// Has the loader pass over the fields that nothing uses, and returns a projection of the others.
pub fn prune(loader: &mut Loader, steps: &[RowStep], end: &End) -> Option<Document> {
    let used = used(steps, end);
    let names: Vec<String> = match loader {
        Loader::Lines { .. } => return None,
        Loader::Whole => used?.into_iter().map(|(_, key)| key).collect::<Option<_>>()?,
        Loader::Fields(fields) => {
            let is_used = |column| {
                used.as_ref().is_none_or(|used| used.iter().any(|(own, _)| *own == column))
            };
            for (_, field) in fields.iter_mut().enumerate().filter(|(column, _)| !is_used(*column))
            {
                field.name = None;
            }
            fields.iter().filter_map(|field| field.name.clone()).collect()
        }
    };
    // `_id` stays, since errors name a document by it.
    names
        .into_iter()
        .chain(["_id".into()])
        .map(|name| is_plain(&name).then(|| (name, 1.into())))
        .collect()
}

/// What MongoDB can check of the filters that come straight after a loader.
pub fn conditions(loader: &Loader, steps: &[RowStep]) -> Vec<Document> {
    let filters = steps.iter().map_while(|step| {
        if let RowStep::Filter(condition) = step { Some(condition) } else { None }
    });
    filters.filter_map(|filter| condition(loader, filter)).collect()
}

/// The field that an expression is, and the type that it is compared as.
fn field(loader: &Loader, expression: &Expression) -> Option<(String, Type)> {
    let found = match (expression, loader) {
        (Expression::Column(column), Loader::Fields(fields)) => fields.get(*column)?.clone(),
        (Expression::Apply(Operation::Key(key), of), Loader::Whole)
            if matches!(of[..], [Expression::Column(0)]) =>
        {
            Field::named(key, Type::Bytes)
        }
        // A cast to a narrower number or from text changes what is equal, unless it is to text.
        (Expression::Apply(Operation::Cast(to), of), _) => match (field(loader, &of[0])?, to) {
            ((name, Type::Bytes), Type::Text) | ((name, Type::Int), Type::Long | Type::Double) => {
                Field::named(&name, to.clone())
            }
            _ => return None,
        },
        _ => return None,
    };
    Some((found.name.filter(|name| is_plain(name))?, found.kind))
}

fn condition(loader: &Loader, expression: &Expression) -> Option<Document> {
    let Expression::Apply(operation, operands) = expression else { return None };
    let each = || operands.iter().map(|operand| condition(loader, operand));
    let constant = |operand: &Expression| {
        if let Expression::Constant(value) = operand { Some(value.clone()) } else { None }
    };
    match (operation, &operands[..]) {
        (Operation::And, _) => Some(each().flatten().collect::<Vec<_>>())
            .filter(|all| !all.is_empty())
            .map(|all| doc! {"$and": all}),
        (Operation::Or, [_, ..]) => Some(doc! {"$or": each().collect::<Option<Vec<_>>>()?}),
        (Operation::Not, [Expression::Apply(Operation::IsNull, of)]) => {
            Some(doc! {field(loader, &of[0])?.0: {"$exists": true}})
        }
        (Operation::In, [subject, choices @ ..]) => compared(
            field(loader, subject)?,
            "$in",
            &choices.iter().map(constant).collect::<Option<Vec<_>>>()?,
        ),
        (Operation::Compare([less, equal, greater]), [a, b]) => {
            let (subject, value, holds) = match constant(b) {
                Some(value) => (a, value, [*less, *equal, *greater]),
                None => (b, constant(a)?, [*greater, *equal, *less]),
            };
            let operator = match holds {
                [false, true, false] => "$in",
                [true, equal, false] => {
                    if equal {
                        "$lte"
                    } else {
                        "$lt"
                    }
                }
                [false, equal, true] => {
                    if equal {
                        "$gte"
                    } else {
                        "$gt"
                    }
                }
                _ => return None,
            };
            compared(field(loader, subject)?, operator, &[value])
        }
        _ => None,
    }
}

fn compared((name, kind): (String, Type), operator: &str, values: &[Value]) -> Option<Document> {
    /// A long beyond this may round to the double that it is compared with.
    const EXACT: f64 = 9e15;
    let is_fit = |value: &Value| match (&kind, value) {
        (Type::Text, Value::Text(text)) => operator == "$in" && is_only_text(text),
        (Type::Double, Value::Double(number)) => number.abs() < EXACT,
        _ => matches!(
            (&kind, value),
            (Type::Int | Type::Long, Value::Int(_) | Value::Long(_))
                | (Type::Boolean, Value::Boolean(_))
                | (Type::Date, Value::Date(..))
        ),
    };
    let values = values
        .iter()
        .map(|value| Bson::try_from(codec::scalar(value).filter(|_| is_fit(value))?).ok());
    let values = values.collect::<Option<Vec<_>>>()?;
    let operand = if operator == "$in" { values.into() } else { values.first()?.clone() };
    let test = doc! {&name: {operator: operand}};
    let parsed = |types: &[&str]| doc! {&name: {"$type": types}};
    Some(match kind {
        // A loader parses text and decimals as numbers, and to Pig NaN is the greatest of them.
        Type::Int | Type::Long => doc! {"$or": [test, parsed(&["string"])]},
        Type::Double => doc! {"$or": [test, parsed(&["string", "decimal"]), {&name: f64::NAN}]},
        // Binary is read as text too.
        Type::Text => doc! {"$or": [test, parsed(&["binData"])]},
        _ => test,
    })
}

/// Whether no number, id, date or document is written this way.
fn is_only_text(text: &str) -> bool {
    let is_hex =
        text.len() >= 24 && text.chars().all(|letter| letter.is_ascii_hexdigit() || letter == '-');
    let is_word = ["true", "false", "NaN", "Infinity"].contains(&text);
    // As in "Mon Jan 06 00:00:00 UTC 2020".
    let is_date = text.contains(" UTC ");
    !(is_hex
        || is_date
        || is_word
        || text.starts_with(|first: char| first.is_ascii_digit() || "+-([{".contains(first)))
}
