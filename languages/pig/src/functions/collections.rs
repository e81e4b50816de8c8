//! Functions of tuples, bags and maps.

use super::definition::{Evaluated, Function, function, long};
use crate::{
    allowance::check_length,
    types::{Field, Type},
    value::{Value, distinct, joined},
};

pub const ALL: &[Function] = &[
    function("SIZE", "a", "long", |it| Ok(Value::Long(size(&it[0]) as i64))),
    function("IsEmpty", "a", "boolean", |it| Ok(Value::Boolean(size(&it[0]) == 0))),
    function("TOTUPLE", "|a*", "", |all| Ok(Value::Tuple(all.into())))
        .taking_null()
        .giving(|all| Type::Tuple(Some(all.into()))),
    function("TOBAG", "|a*", "", |all| Ok(Value::bag_of(all.iter().cloned())))
        .taking_null()
        .giving(bag_of),
    function("TOMAP", "|a*", "", to_map)
        .taking_null()
        .giving(|all| Type::Map(same(all.iter().skip(1).step_by(2)).into())),
    function("KEYSET", "m", "{(key:chararray)}", |it| {
        Ok(Value::bag_of(it[0].entries().iter().map(|it| Value::Text(it.0.clone()))))
    }),
    function("VALUELIST", "m", "{(value)}", |it| Ok(Value::Bag(values_of(&it[0]).into()))),
    function("VALUESET", "m", "{(value)}", |it| Ok(Value::Bag(distinct(values_of(&it[0])).into()))),
    function("BagToTuple", "b", "()", |it| Ok(Value::Tuple(fields(&it[0]).into()))),
    function("BagToString", "b|s", "chararray", bag_to_string),
    function("SUBTRACT", "bb", "", |it| Ok(Value::Bag(without(&it[0], &it[1]).into())))
        .taking_null()
        .giving(|it| it[0].kind.clone()),
    function("DIFF", "aa", "", difference).giving(|it| match &it[0].kind {
        Type::Bag(_) => it[0].kind.clone(),
        _ => bag_of(it),
    }),
    function("TOP", "iib", "", top).giving(|it| it[2].kind.clone()),
];

fn values_of(map: &Value) -> Vec<Value> {
    map.entries().iter().map(|(_, value)| Value::Tuple([value.clone()].into())).collect()
}

fn size(value: &Value) -> usize {
    match value {
        Value::Text(text) => text.encode_utf16().count(),
        Value::Tuple(items) | Value::Bag(items) => items.len(),
        Value::Map(entries) => entries.len(),
        _ => 1,
    }
}

/// The type of them all, if they have one.
fn same<'a>(mut fields: impl Iterator<Item = &'a Field>) -> Type {
    let first = fields.next().map_or(Type::Bytes, |field| field.kind.clone());
    if fields.all(|field| field.kind == first) { first } else { Type::Bytes }
}

fn bag_of(arguments: &[Field]) -> Type {
    match same(arguments.iter()) {
        Type::Tuple(schema) => Type::Bag(schema),
        _ if arguments.iter().any(|field| matches!(field.kind, Type::Tuple(_))) => Type::Bag(None),
        kind => Type::Bag(Some([Field::unnamed(kind)].into())),
    }
}

fn to_map(arguments: &[Value]) -> Evaluated {
    let flat = if let [bag @ Value::Bag(_)] = arguments { fields(bag) } else { arguments.into() };
    let (pairs, []) = flat.as_chunks() else {
        return Err("it takes keys and values, in turn".into());
    };
    let mut seen = std::collections::HashSet::new();
    // A later value replaces an earlier one.
    let entries = pairs.iter().rev().map(|[key, value]| (key.to_string().into(), value.clone()));
    let entries: Vec<(std::rc::Rc<str>, _)> = entries.collect();
    let kept: Vec<_> = entries.into_iter().filter(|(key, _)| seen.insert(key.clone())).collect();
    Ok(Value::Map(kept.into_iter().rev().collect()))
}

fn fields(bag: &Value) -> Vec<Value> {
    bag.items().iter().flat_map(Value::items).cloned().collect()
}

fn bag_to_string(arguments: &[Value]) -> Evaluated {
    let mut fields = fields(&arguments[0]);
    let separator = arguments.get(1).map_or("_", Value::text);
    check_length(fields.len().saturating_mul(separator.len()))?;
    fields.iter_mut().filter(|field| field.is_null()).for_each(|field| *field = "null".into());
    Ok(joined(&fields, separator).into())
}

/// As sets. A null bag counts as an empty one.
fn without(bag: &Value, other: &Value) -> Vec<Value> {
    let other = distinct(other.items().to_vec());
    let mut tuples = distinct(bag.items().to_vec());
    tuples.retain(|tuple| other.binary_search_by(|it| it.compare(tuple)).is_err());
    tuples
}

/// What is no bag counts as a bag of itself.
fn difference(arguments: &[Value]) -> Evaluated {
    let [first, second] = [&arguments[0], &arguments[1]].map(|it| match it {
        Value::Bag(_) => it.clone(),
        other => Value::bag_of([other.clone()].into_iter()),
    });
    Ok(Value::Bag([without(&first, &second), without(&second, &first)].concat().into()))
}

fn top(arguments: &[Value]) -> Evaluated {
    let mut tuples = arguments[2].items().to_vec();
    let key = |tuple: &Value| tuple.field(long(&arguments[1]) as usize);
    tuples.sort_by(|a, b| key(b).compare(&key(a)));
    tuples.truncate(long(&arguments[0]).max(0) as usize);
    Ok(Value::Bag(tuples.into()))
}
