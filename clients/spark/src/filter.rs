//! Spark's filters and columns as a MongoDB filter and projection.
//!
//! Spark applies its filters again, so ours may match too much. They must never match too little.

use bson::{Bson, DateTime, Document, Uuid, doc, oid::ObjectId};
use serde::Deserialize;
use serde_json::Value;

use crate::types::{self, SparkColumn, SparkType};

#[derive(Deserialize)]
#[serde(tag = "is", rename_all = "lowercase")]
pub enum SparkFilter {
    And {
        of: Vec<SparkFilter>,
    },
    Or {
        of: Vec<SparkFilter>,
    },
    /// Times and dates are in microseconds since 1970.
    Test {
        column: Vec<String>,
        test: ColumnTest,
        values: Vec<Value>,
    },
    Other,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ColumnTest {
    In,
    Lt,
    Lte,
    Gt,
    Gte,
    Prefix,
    Null,
    Present,
}

/// `None` if a name would mean something else to the server. It keeps `_id`, by which errors name a
/// document.
pub fn projection(columns: &[SparkColumn]) -> Option<Document> {
    let id = ["_id".to_owned()];
    let mut paths: Vec<&[String]> = columns.iter().map(|column| &column.path[..]).collect();
    paths.push(&id);
    let mut projection = Document::new();
    for path in &paths {
        // The server refuses a path that lies within another.
        let is_within =
            paths.iter().any(|other| other.len() < path.len() && path.starts_with(other));
        if !is_within {
            projection.insert(dotted(path)?, 1);
        }
    }
    Some(projection)
}

/// Its methods give `None` for what the server cannot check.
pub struct FilterPushdown<'a> {
    pub columns: &'a [SparkColumn],
    pub allows_mismatches: bool,
    /// Whether the server orders text by its bytes, as Spark does.
    pub orders_bytes: bool,
}

impl FilterPushdown<'_> {
    /// The conditions that the server can check, of those that must all hold.
    pub fn conditions(&self, filters: &[SparkFilter]) -> Vec<Document> {
        filters.iter().filter_map(|filter| self.condition(filter)).collect()
    }

    fn condition(&self, filter: &SparkFilter) -> Option<Document> {
        match filter {
            SparkFilter::And { of } => {
                let all = self.conditions(of);
                if all.is_empty() { None } else { Some(doc! {"$and": all}) }
            }
            SparkFilter::Or { of } => {
                let any: Option<Vec<_>> = of.iter().map(|filter| self.condition(filter)).collect();
                Some(doc! {"$or": any?})
            }
            SparkFilter::Test { column, test, values } => {
                let column = types::find(self.columns, column)?;
                self.test(&dotted(&column.path)?, column.kind, *test, values)
            }
            SparkFilter::Other => None,
        }
    }

    fn test(
        &self,
        field: &str,
        kind: &SparkType,
        test: ColumnTest,
        values: &[Value],
    ) -> Option<Document> {
        let operator = match test {
            ColumnTest::Present => return Some(doc! {field: {"$exists": true}}),
            // Spark then sees a value of the wrong type as null too.
            ColumnTest::Null if self.allows_mismatches => return None,
            ColumnTest::Null => return Some(doc! {field: {"$eq": Bson::Null}}),
            ColumnTest::In => return Some(doc! {field: {"$in": equal_to_any(values, kind)?}}),
            // The bound is rounded down to milliseconds.
            ColumnTest::Lt if matches!(kind, SparkType::Timestamp { .. }) => "$lte",
            ColumnTest::Lt => "$lt",
            ColumnTest::Lte => "$lte",
            ColumnTest::Gt => "$gt",
            ColumnTest::Gte | ColumnTest::Prefix => "$gte",
        };
        let bound = values.first()?;
        let mut range = doc! {operator: literal(bound, kind)?};
        match (kind, test) {
            (SparkType::String, _) if self.orders_bytes => {
                if test == ColumnTest::Prefix
                    && let Some(end) = bound.as_str().and_then(after_prefix)
                {
                    range.insert("$lt", end);
                }
                // Other types are text to Spark too.
                Some(doc! {"$or": [
                    {field: range},
                    {field: {"$not": {"$type": "string"}}},
                    {field: {"$type": "array"}},
                ]})
            }
            (SparkType::String, _) | (_, ColumnTest::Prefix) => None,
            // To Spark, NaN is the greatest number.
            (SparkType::Double, ColumnTest::Gt | ColumnTest::Gte) => {
                Some(doc! {"$or": [{field: range}, {field: f64::NAN}]})
            }
            _ => Some(doc! {field: range}),
        }
    }
}

/// `None` if a name in it would mean something else to the server.
fn dotted(path: &[String]) -> Option<String> {
    let is_plain = |name: &String| !name.is_empty() && !name.contains(['.', '$', '\0']);
    path.iter().all(is_plain).then(|| path.join("."))
}

/// Some text that sorts after all that starts with `prefix`.
fn after_prefix(prefix: &str) -> Option<String> {
    let mut end = prefix.to_owned();
    let last = end.pop()?;
    end.push(char::from_u32(u32::from(last) + 1)?);
    Some(end)
}

/// The BSON value that reads as exactly `value` in a column of this kind.
fn literal(value: &Value, kind: &SparkType) -> Option<Bson> {
    Some(match kind {
        SparkType::Boolean => value.as_bool()?.into(),
        SparkType::Byte | SparkType::Short | SparkType::Int | SparkType::Long => {
            value.as_i64()?.into()
        }
        SparkType::Double => value.as_f64()?.into(),
        SparkType::Timestamp { .. } | SparkType::Date => {
            DateTime::from_millis(value.as_i64()?.div_euclid(1000)).into()
        }
        SparkType::String => value.as_str()?.into(),
        SparkType::ObjectId => match ObjectId::parse_str(value.as_str()?) {
            Ok(id) if *value == id.to_hex() => id.into(),
            _ => return None,
        },
        SparkType::Uuid => match Uuid::parse_str(value.as_str()?) {
            Ok(id) if *value == id.to_string() => id.into(),
            _ => return None,
        },
        _ => return None,
    })
}

/// Every BSON value that reads as one of `values`.
fn equal_to_any(values: &[Value], kind: &SparkType) -> Option<Vec<Bson>> {
    let mut equal = Vec::new();
    for value in values.iter().filter(|value| !value.is_null()) {
        equal.push(literal(value, kind)?);
        if *kind == SparkType::String {
            equal.extend(others_with_text(value)?);
        }
    }
    Some(equal)
}

/// The values that are not strings, but read as `text`. `None` if they cannot be listed.
fn others_with_text(text: &Value) -> Option<Vec<Bson>> {
    let ids = [SparkType::ObjectId, SparkType::Uuid];
    let mut others: Vec<_> = ids.iter().filter_map(|kind| literal(text, kind)).collect();
    let Ok(parsed) = serde_json::from_str::<Value>(text.as_str()?) else { return Some(others) };
    if parsed.is_array() || parsed.is_object() {
        return None;
    }
    let scalars = [SparkType::Long, SparkType::Double, SparkType::Boolean];
    if let Some(scalar) = scalars.iter().find_map(|kind| literal(&parsed, kind)) {
        others.push(scalar);
    }
    Some(others)
}
