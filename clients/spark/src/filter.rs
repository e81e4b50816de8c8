//! Spark's filters and columns as a MongoDB filter and projection.
//!
//! Spark applies its filters again, so ours may match too much. They must never match too little.

use bson::{Bson, DateTime, Document, Uuid, doc, oid::ObjectId};
use serde::Deserialize;
use serde_json::Value;

use crate::schema::{self, Column, Kind};

#[derive(Deserialize)]
#[serde(tag = "is", rename_all = "lowercase")]
pub enum Filter {
    And {
        of: Vec<Filter>,
    },
    Or {
        of: Vec<Filter>,
    },
    /// Times and dates are in microseconds since 1970.
    Test {
        column: Vec<String>,
        test: Test,
        values: Vec<Value>,
    },
    Other,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Test {
    In,
    Lt,
    Lte,
    Gt,
    Gte,
    Prefix,
    Null,
    Present,
}

#[derive(Clone, Copy)]
pub struct Pushdown<'a> {
    pub columns: &'a [Column],
    pub allows_misfits: bool,
    /// Whether the server orders text by its bytes, as Spark does.
    pub orders_bytes: bool,
}

/// `None` if a name in it would mean something else to the server.
fn dotted(path: &[String]) -> Option<String> {
    let is_plain = |name: &String| !name.is_empty() && !name.contains(['.', '$', '\0']);
    path.iter().all(is_plain).then(|| path.join("."))
}

/// It keeps `_id`, by which errors name a document.
pub fn projection(columns: &[Column]) -> Option<Document> {
    let id = ["_id".to_owned()];
    let paths = || columns.iter().map(|column| &column.path[..]).chain([&id[..]]);
    // The server refuses a path that lies within another.
    let outermost = paths()
        .filter(|path| !paths().any(|other| other.len() < path.len() && path.starts_with(other)));
    outermost.map(|path| Some((dotted(path)?, 1.into()))).collect()
}

impl Pushdown<'_> {
    /// The conditions that the server can check, of those that must all hold.
    pub fn all(self, filters: &[Filter]) -> Vec<Document> {
        filters.iter().filter_map(|filter| self.one(filter)).collect()
    }

    fn one(self, filter: &Filter) -> Option<Document> {
        match filter {
            Filter::And { of } => {
                Some(self.all(of)).filter(|all| !all.is_empty()).map(|all| doc! {"$and": all})
            }
            Filter::Or { of } => {
                Some(doc! {"$or": of.iter().map(|it| self.one(it)).collect::<Option<Vec<_>>>()?})
            }
            Filter::Test { column, test, values } => {
                let (kind, path) = schema::find(self.columns, column)?;
                self.test(&dotted(&path)?, kind, *test, values)
            }
            Filter::Other => None,
        }
    }

    fn test(self, field: &str, kind: &Kind, test: Test, values: &[Value]) -> Option<Document> {
        let is_rounded = matches!(kind, Kind::Timestamp { .. });
        let operator = match test {
            Test::Present => return Some(doc! {field: {"$exists": true}}),
            Test::Null => return (!self.allows_misfits).then(|| doc! {field: {"$eq": Bson::Null}}),
            Test::In => {
                let equal = values
                    .iter()
                    .filter(|value| !value.is_null())
                    .map(|value| equal_to(value, kind));
                return Some(doc! {field: {"$in": equal.collect::<Option<Vec<_>>>()?.concat()}});
            }
            Test::Lt if !is_rounded => "$lt",
            Test::Lt | Test::Lte => "$lte",
            Test::Gt => "$gt",
            Test::Gte | Test::Prefix => "$gte",
        };
        let mut condition = doc! {operator: literal(values.first()?, kind)?};
        match (kind, test) {
            (Kind::String, _) if self.orders_bytes => {
                if let (Test::Prefix, Some(prefix)) = (test, values.first()?.as_str()) {
                    condition.extend(after(prefix).map(|end| ("$lt".to_owned(), end.into())));
                }
                // Other types are text to Spark too.
                Some(
                    doc! {"$or": [{field: condition}, {field: {"$not": {"$type": "string"}}}, {field: {"$type": "array"}}]},
                )
            }
            (Kind::String, _) | (_, Test::Prefix) => None,
            // To Spark, NaN is the greatest number.
            (Kind::Double, Test::Gt | Test::Gte) => {
                Some(doc! {"$or": [{field: condition}, {field: f64::NAN}]})
            }
            _ => Some(doc! {field: condition}),
        }
    }
}

/// Some text that sorts after all that starts with `prefix`.
fn after(prefix: &str) -> Option<String> {
    let mut end = prefix.to_owned();
    let next = char::from_u32(u32::from(end.pop()?) + 1)?;
    Some(format!("{end}{next}"))
}

fn literal(value: &Value, kind: &Kind) -> Option<Bson> {
    match kind {
        Kind::Boolean => value.as_bool().map(Into::into),
        Kind::Byte | Kind::Short | Kind::Int | Kind::Long => value.as_i64().map(Into::into),
        Kind::Double => value.as_f64().map(Into::into),
        Kind::Timestamp { .. } | Kind::Date => {
            Some(DateTime::from_millis(value.as_i64()?.div_euclid(1000)).into())
        }
        Kind::String => value.as_str().map(Into::into),
        Kind::ObjectId => ObjectId::parse_str(value.as_str()?)
            .ok()
            .filter(|id| *value == id.to_hex())
            .map(Into::into),
        Kind::Uuid => Uuid::parse_str(value.as_str()?)
            .ok()
            .filter(|id| *value == id.to_string())
            .map(Into::into),
        _ => None,
    }
}

/// Every value that reads as this one.
fn equal_to(value: &Value, kind: &Kind) -> Option<Vec<Bson>> {
    let mut equal = vec![literal(value, kind)?];
    if *kind == Kind::String {
        equal.extend([Kind::ObjectId, Kind::Uuid].iter().filter_map(|kind| literal(value, kind)));
        match serde_json::from_str::<Value>(value.as_str()?) {
            Ok(Value::Array(_) | Value::Object(_)) => return None,
            Ok(scalar) => equal.extend(
                [Kind::Long, Kind::Double, Kind::Boolean]
                    .iter()
                    .find_map(|it| literal(&scalar, it)),
            ),
            Err(_) => {}
        }
    }
    Some(equal)
}
