//! Rows as documents, lines and updates, by the rules of mongo-hadoop's storers.

use bson::{Bson, Document, RawArrayBuf, RawBson, RawDocumentBuf, raw::CString, rawdoc};
use shardmill_common::{Failure, Result};

use crate::{
    codec,
    types::{self, Field, Schema, Type},
    value::{Value, joined},
};

#[derive(Clone)]
pub enum Storer {
    Lines(char),
    /// With no schema, a row of one map is the document, and in any other the fields are numbered.
    Documents {
        schema: Schema,
        spreads: Spreads,
        id: Option<String>,
    },
    Updates {
        fields: Vec<Field>,
        query: Document,
        update: Box<Document>,
        unwrapped: Option<String>,
        options: RawDocumentBuf,
    },
    /// Of `(((key column, value), …), (value to bind, …))`, for a table.
    BoundValues(Type),
    /// Of a key and then pairs of a column's name and its value, perhaps in bags, for a table.
    Cells(Type),
}

/// Which columns give their own fields to the document.
#[derive(Clone, Copy, PartialEq)]
pub enum Spreads {
    Nothing,
    Maps,
    MapsAndTuples,
}

fn name(text: &str) -> Result<CString> {
    CString::try_from(text)
        .map_err(|_| Failure::job_code(format!("{text:?} cannot be the name of a field")))
}

fn label(field: &Field, position: usize) -> String {
    field.name.clone().unwrap_or_else(|| format!("${position}"))
}

/// A tuple whose one field is named `unwrapped` is written as that field.
pub fn to_bson(value: &Value, kind: &Type, unwrapped: Option<&str>) -> Result<RawBson> {
    let array = |items: &[Value], kind: &Type| {
        items
            .iter()
            .map(|item| to_bson(item, kind, unwrapped))
            .collect::<Result<RawArrayBuf>>()
            .map(Into::into)
    };
    let mut document = RawDocumentBuf::new();
    match (value, kind) {
        (Value::Tuple(values), Type::Tuple(Some(fields))) => match (&values[..], &fields[..]) {
            ([value], [only]) if unwrapped.is_some() && only.short_name() == unwrapped => {
                return to_bson(value, &only.kind, unwrapped);
            }
            _ if fields.iter().any(|field| field.name.is_none()) => {
                let items = values
                    .iter()
                    .zip(fields.iter())
                    .map(|(value, field)| to_bson(value, &field.kind, unwrapped));
                return items.collect::<Result<RawArrayBuf>>().map(Into::into);
            }
            _ => {
                for (position, (value, field)) in values.iter().zip(fields.iter()).enumerate() {
                    document.append(
                        name(&label(field, position))?,
                        to_bson(value, &field.kind, unwrapped)?,
                    );
                }
            }
        },
        (Value::Bag(tuples), Type::Bag(schema)) => {
            return array(tuples, &Type::Tuple(schema.clone()));
        }
        (Value::Tuple(items) | Value::Bag(items), _) => return array(items, &Type::Bytes),
        (Value::Map(entries), _) => {
            let kind = if let Type::Map(kind) = kind { kind } else { &Type::Bytes };
            for (key, value) in entries.iter() {
                document.append(name(key)?, to_bson(value, kind, unwrapped)?);
            }
        }
        _ => return Ok(codec::scalar(value).map_or(RawBson::Null, Into::into)),
    }
    Ok(document.into())
}

impl Storer {
    pub fn document(&self, row: &[Value]) -> Result<RawDocumentBuf> {
        match self {
            Self::Lines(separator) => {
                Ok(rawdoc! {"line": joined(row, separator.encode_utf8(&mut [0; 4]))})
            }
            Self::Documents { schema, spreads, id } => match (schema, row) {
                (Some(fields), _) => document(row, fields, *spreads, id.as_deref()),
                (None, [Value::Map(_)]) => {
                    document(row, &[Field::unnamed(Type::Bytes)], Spreads::Maps, id.as_deref())
                }
                (None, [_]) if *spreads == Spreads::MapsAndTuples => {
                    document(row, &[Field::named("value", Type::Bytes)], Spreads::Nothing, None)
                }
                (None, _) => document(
                    row,
                    &vec![Field::unnamed(Type::Bytes); row.len()],
                    Spreads::Nothing,
                    None,
                ),
            },
            Self::BoundValues(kind) => match row {
                [Value::Tuple(key), Value::Tuple(values)] => {
                    let kinds = parts(parts(kind).nth(1).unwrap_or(&Type::Bytes));
                    let values =
                        values.iter().zip(kinds).map(|(value, kind)| cell_value(value, kind));
                    let id =
                        with_cells(RawDocumentBuf::new(), key.iter().zip(parts(&Type::Bytes)))?;
                    Ok(rawdoc! {"_id": id, "value": values.collect::<Result<RawArrayBuf>>()?})
                }
                _ => Err(Failure::job_code(
                    "with an output_query, a row is (((key column, value), …), (value, …))",
                )),
            },
            Self::Cells(kind) => {
                let key = to_bson(row.first().unwrap_or(&Value::Null), &Type::Bytes, None)?;
                with_cells(rawdoc! {"_id": key}, row.iter().zip(parts(kind)).skip(1))
            }
            Self::Updates { fields, query, update, unwrapped, options } => {
                let column = |name: &str| {
                    let at = types::required_position(Some(&fields[..]), name)
                        .map_err(Failure::job_code)?;
                    to_bson(
                        row.get(at).unwrap_or(&Value::Null),
                        &fields[at].kind,
                        unwrapped.as_deref(),
                    )
                };
                let query = filled(query, true, &column)?;
                let update = filled(update, false, &column)?;
                Ok(rawdoc! {"_id": query, "modifiers": update, "options": options.clone()})
            }
        }
    }
}

/// The types of a tuple's fields, without end.
fn parts(kind: &Type) -> impl Iterator<Item = &Type> {
    let known = if let Type::Tuple(Some(fields)) = kind { &fields[..] } else { &[] };
    known.iter().map(|field| &field.kind).chain(std::iter::repeat(&Type::Bytes))
}

/// Adds a field for each pair of a name and a value, and for each in a bag.
fn with_cells<'a>(
    mut document: RawDocumentBuf,
    cells: impl Iterator<Item = (&'a Value, &'a Type)>,
) -> Result<RawDocumentBuf> {
    for (cell, kind) in cells {
        let kind = parts(kind).nth(1).unwrap_or(&Type::Bytes);
        let pairs = if let Value::Bag(pairs) = cell { pairs } else { std::slice::from_ref(cell) };
        for pair in pairs {
            let [Value::Text(column), value] = pair.items() else {
                return Err(Failure::job_code(format!(
                    "{pair} is not a column's name and a value"
                )));
            };
            document.append(name(column)?, cell_value(value, kind)?);
        }
    }
    Ok(document)
}

/// A script makes a collection as a tuple that starts with the word for its kind. One that was
/// loaded has no such word, and no schema.
fn cell_value(value: &Value, kind: &Type) -> Result<RawBson> {
    let items = match (value, value.items()) {
        _ if *kind == Type::Tuple(None) => return to_bson(value, kind, None),
        (Value::Tuple(_), [Value::Text(kind), items @ ..])
            if ["list", "set"].contains(&&**kind) =>
        {
            items
                .iter()
                .map(|item| to_bson(item, &Type::Bytes, None))
                .collect::<Result<RawArrayBuf>>()
        }
        (Value::Tuple(_), [Value::Text(kind), entries @ ..]) if &**kind == "map" => {
            let pair = Type::Tuple(Some(["k", "v"].map(|it| Field::named(it, Type::Bytes)).into()));
            entries.iter().map(|entry| to_bson(entry, &pair, None)).collect()
        }
        _ => return to_bson(value, &Type::Bytes, None),
    };
    items.map(Into::into)
}

fn document(
    row: &[Value],
    fields: &[Field],
    spreads: Spreads,
    id: Option<&str>,
) -> Result<RawDocumentBuf> {
    let mut all: Vec<(String, RawBson)> = Vec::new();
    for (position, (value, field)) in row.iter().zip(fields).enumerate() {
        let is_spread = match value {
            Value::Map(_) => spreads != Spreads::Nothing,
            _ => spreads == Spreads::MapsAndTuples && matches!(value, Value::Tuple(_)),
        };
        match to_bson(value, &field.kind, None)? {
            RawBson::Document(inner) if is_spread => {
                for field in &inner {
                    let (name, value) = field?;
                    all.push((name.as_str().into(), value.into()));
                }
            }
            value => all.push((label(field, position), value)),
        }
    }
    let mut document = RawDocumentBuf::new();
    let mut seen = std::collections::HashSet::new();
    let may_repeat = spreads != Spreads::Nothing || id.is_some();
    for (label, value) in &all {
        let label = if Some(&**label) == id { "_id" } else { label };
        if may_repeat && !seen.insert(label) {
            return Err(Failure::job_code(format!(
                "the row would give its document two fields named {label}"
            )));
        }
        document.append(name(label)?, value.as_raw_bson_ref());
    }
    Ok(document)
}

/// A template with each `"$column"` replaced.
fn filled(
    template: &Document,
    is_query: bool,
    column: &dyn Fn(&str) -> Result<RawBson>,
) -> Result<RawDocumentBuf> {
    let mut document = RawDocumentBuf::new();
    for (key, value) in template {
        let is_operator = key.starts_with('$');
        let value = match (filled_value(value, is_query && is_operator, column)?, value) {
            // A column's value is data, and never an operator or a pattern.
            (data @ (RawBson::Document(_) | RawBson::RegularExpression(_)), Bson::String(_))
                if is_query && !is_operator =>
            {
                rawdoc! {"$eq": data}.into()
            }
            (value, _) => value,
        };
        document.append(name(key)?, value);
    }
    Ok(document)
}

fn filled_value(
    template: &Bson,
    is_query: bool,
    column: &dyn Fn(&str) -> Result<RawBson>,
) -> Result<RawBson> {
    Ok(match template {
        Bson::String(text) if text.starts_with('$') => column(&text[1..])?,
        Bson::Document(inner) => filled(inner, is_query, column)?.into(),
        Bson::Array(items) => {
            let item = |item| match (filled_value(item, is_query, column)?, item) {
                (RawBson::Document(_) | RawBson::RegularExpression(_), Bson::String(column))
                    if is_query =>
                {
                    Err(Failure::job_code(format!(
                        "{column} holds a document or a pattern, which a query's array would take \
                         for a condition"
                    )))
                }
                (value, _) => Ok(value),
            };
            items.iter().map(item).collect::<Result<RawArrayBuf>>()?.into()
        }
        other => RawBson::try_from(other.clone())?,
    })
}
