//! Casts. As in Pig, a value that cannot be converted becomes null.

use bson::RawBson;

use crate::{
    date_text,
    types::{Schema, Type},
    value::Value,
};

/// Whether a script may ask for it.
pub fn is_allowed(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (Type::Null | Type::Bytes, _) | (_, Type::Bytes) => true,
        (Type::Tuple(_), Type::Tuple(_))
        | (Type::Bag(_), Type::Bag(_))
        | (Type::Map(_), Type::Map(_)) => true,
        // An array that was loaded with no type is a tuple.
        (Type::Tuple(None), Type::Bag(_)) => true,
        _ => !from.is_complex() && !to.is_complex(),
    }
}

pub fn cast(value: Value, to: &Type) -> Value {
    match (value, to) {
        (Value::Null, _) => Value::Null,
        (value, Type::Null | Type::Bytes) | (value @ Value::Text(_), Type::Text) => value,
        (value, Type::Text) => value.to_string().into(),
        (Value::Text(text), _) => parse(&text, to),
        (Value::Bson(number), _) if matches!(*number, RawBson::Decimal128(_)) => {
            parse(&Value::Bson(number).to_string(), to)
        }
        (Value::Tuple(fields), Type::Tuple(schema)) => {
            Value::Tuple(schema.as_ref().map_or(fields.clone(), |_| row(&fields, schema).into()))
        }
        (bag @ Value::Bag(_), Type::Bag(None)) => bag,
        (Value::Tuple(items) | Value::Bag(items), Type::Bag(schema)) => {
            let tuples = Value::bag_of(items.iter().cloned());
            Value::Bag(
                tuples
                    .items()
                    .iter()
                    .map(|tuple| Value::Tuple(row(tuple.items(), schema).into()))
                    .collect(),
            )
        }
        (map @ Value::Map(_), Type::Map(kind)) if kind.is_unknown() => map,
        (Value::Map(entries), Type::Map(kind)) => Value::Map(
            entries.iter().map(|(name, value)| (name.clone(), cast(value.clone(), kind))).collect(),
        ),
        (Value::Boolean(flag), _) => number(flag.into(), u8::from(flag).into(), to),
        (value, _) => match (value.long(), value.double()) {
            (Some(whole), _) if *to == Type::Int => Value::Int(whole as i32),
            (Some(whole), _) => number(whole, whole as f64, to),
            (_, Some(double)) => number(double as i64, double, to),
            _ => Value::Null,
        },
    }
}

/// Cut or padded to the schema's length.
pub fn row(values: &[Value], schema: &Schema) -> Vec<Value> {
    let Some(fields) = schema else { return values.into() };
    fields
        .iter()
        .enumerate()
        .map(|(at, field)| cast(values.get(at).cloned().unwrap_or_default(), &field.kind))
        .collect()
}

fn number(whole: i64, double: f64, to: &Type) -> Value {
    match to {
        Type::Boolean => Value::Boolean(double != 0.0),
        Type::Int => Value::Int(double as i32),
        Type::Long => Value::Long(whole),
        Type::Float => Value::Float(double as f32),
        Type::Double => Value::Double(double),
        Type::Date => Value::utc(whole),
        _ => Value::Null,
    }
}

/// Java's spellings, where Rust would also take `inf` and `nan`.
pub fn parse_double(text: &str) -> Option<f64> {
    let digits = text.trim().strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text.trim());
    let is_word = ["NaN", "Infinity"].contains(&digits.trim_start_matches(['+', '-']));
    digits.parse().ok().filter(|_| is_word || digits.contains(|it: char| it.is_ascii_digit()))
}

pub fn parse(text: &str, to: &Type) -> Value {
    let trimmed = text.trim();
    let whole = || {
        let by_double = || {
            parse_double(trimmed)
                .filter(|it| it.is_nan() || it.abs() < i64::MAX as f64)
                .map(|it| it as i64)
        };
        let digits = trimmed.strip_suffix(['l', 'L']).filter(|_| *to == Type::Long);
        digits.unwrap_or(trimmed).parse::<i64>().ok().or_else(by_double)
    };
    let parsed = match to {
        Type::Null | Type::Bytes | Type::Text => Some(text.into()),
        Type::Boolean => trimmed.to_ascii_lowercase().parse().ok().map(Value::Boolean),
        Type::Int => whole().and_then(|number| number.try_into().ok()).map(Value::Int),
        Type::Long => whole().map(Value::Long),
        Type::Float => parse_double(trimmed).map(|number| Value::Float(number as f32)),
        Type::Double => parse_double(trimmed).map(Value::Double),
        Type::Date => date_text::parse_iso(trimmed).map(Value::from),
        Type::Tuple(schema) => pieces(trimmed, '(', ')').map(|pieces| tuple(pieces, schema)),
        Type::Bag(schema) => pieces(trimmed, '{', '}').and_then(|pieces| {
            let tuples = pieces.into_iter().map(|piece| parse(piece, &Type::Tuple(schema.clone())));
            tuples
                .map(|tuple| (!tuple.is_null()).then_some(tuple))
                .collect::<Option<_>>()
                .map(Value::Bag)
        }),
        Type::Map(kind) => pieces(trimmed, '[', ']').and_then(|pieces| {
            let entry = |piece: &str| {
                piece.split_once('#').map(|(name, value)| (name.into(), field(value, kind)))
            };
            pieces.into_iter().map(entry).collect::<Option<_>>().map(Value::Map)
        }),
    };
    parsed.into()
}

fn field(text: &str, kind: &Type) -> Value {
    if text.is_empty() { Value::Null } else { parse(text, kind) }
}

/// Inside a tuple, Pig reads an empty `chararray` as the empty text.
fn tuple(pieces: Vec<&str>, schema: &Schema) -> Value {
    let given = pieces.len().max(1);
    let mut values = fields(pieces.into_iter(), schema);
    for (value, field) in values.iter_mut().zip(schema.as_deref().unwrap_or_default()).take(given) {
        if value.is_null() && field.kind == Type::Text {
            *value = "".into();
        }
    }
    Value::Tuple(values.into())
}

/// The fields of a line or a tuple, of which an empty one is null.
pub fn fields<'a>(mut pieces: impl Iterator<Item = &'a str>, schema: &Schema) -> Vec<Value> {
    match schema {
        Some(fields) => {
            fields.iter().map(|it| field(pieces.next().unwrap_or_default(), &it.kind)).collect()
        }
        None => pieces.map(|piece| field(piece, &Type::Bytes)).collect(),
    }
}

/// What lies between the commas inside the outermost brackets.
fn pieces(text: &str, open: char, close: char) -> Option<Vec<&str>> {
    let inside = text.strip_prefix(open)?.strip_suffix(close)?;
    let mut depth = 0_i64;
    let pieces = inside.split(|letter| {
        depth += i64::from("([{".contains(letter)) - i64::from(")]}".contains(letter));
        letter == ',' && depth == 0
    });
    Some(if inside.is_empty() { Vec::new() } else { pieces.collect() })
}
