//! The narrowest schema that all of a sample fits.

use std::collections::HashMap;

use bson::{RawBsonRef, RawDocument};
use serde_json::{Value, json};

use crate::{cells, schema::BSON_TYPE};

/// A subdocument with more names than this uses them as data.
const MAX_FIELDS: usize = 1000;
/// Arrow's readers refuse deep schemas.
const MAX_DEPTH: usize = 20;
/// The BSON types that Spark has as strings with a mark.
const MARKS: [&str; 2] = ["objectId", "uuid"];

#[derive(Default)]
pub struct InferredFields {
    /// In the order first seen.
    fields: Vec<InferredField>,
    positions: HashMap<String, usize>,
}

struct InferredField {
    name: String,
    kind: InferredType,
}

enum InferredType {
    /// Only nulls so far.
    Unknown,
    /// The types that every value so far fits, narrowest first. With none left, it is a string.
    Scalar(Vec<&'static str>),
    Array(Box<InferredType>),
    Struct(InferredFields),
}

impl InferredFields {
    pub fn add(&mut self, document: &RawDocument, depth: usize) {
        for (name, value) in document.iter().flatten() {
            let name = name.as_str();
            let position = *self.positions.entry(name.into()).or_insert(self.fields.len());
            if position == self.fields.len() {
                self.fields.push(InferredField { name: name.into(), kind: InferredType::Unknown });
            }
            self.fields[position].kind.add(value, depth);
        }
    }

    /// As Spark writes a `StructType`.
    pub fn to_json(&self) -> Value {
        let mut fields = Vec::new();
        for InferredField { name, kind } in &self.fields {
            fields.push(json!({
                "name": name,
                "type": kind.to_json(),
                "nullable": true,
                "metadata": kind.metadata(),
            }));
        }
        json!({"type": "struct", "fields": fields})
    }

    fn has_too_many(&self) -> bool {
        self.fields.len() > MAX_FIELDS
    }
}

impl InferredType {
    fn add(&mut self, value: RawBsonRef, depth: usize) {
        if value == RawBsonRef::Null {
            return;
        }
        if matches!(self, Self::Unknown) {
            *self = match value {
                RawBsonRef::Document(_) if depth < MAX_DEPTH => {
                    Self::Struct(InferredFields::default())
                }
                RawBsonRef::Array(_) if depth < MAX_DEPTH => Self::Array(Box::new(Self::Unknown)),
                _ => Self::Scalar(types_for(value)),
            };
        }
        match (&mut *self, value) {
            (Self::Struct(fields), RawBsonRef::Document(document)) if !fields.has_too_many() => {
                fields.add(document, depth + 1);
            }
            (Self::Array(element), RawBsonRef::Array(array)) => {
                for value in array.into_iter().flatten() {
                    element.add(value, depth + 1);
                }
            }
            (Self::Scalar(types), _) => {
                let fitting = types_for(value);
                types.retain(|kind| fitting.contains(kind));
            }
            _ => *self = Self::Scalar(Vec::new()),
        }
    }

    fn to_json(&self) -> Value {
        match self {
            Self::Struct(fields) if fields.fields.is_empty() => json!({
                "type": "map",
                "keyType": "string",
                "valueType": "string",
                "valueContainsNull": true,
            }),
            Self::Struct(fields) if !fields.has_too_many() => fields.to_json(),
            Self::Array(element) => {
                json!({"type": "array", "elementType": element.to_json(), "containsNull": true})
            }
            Self::Scalar(types) => {
                let narrowest = types.iter().copied().find(|kind| !MARKS.contains(kind));
                narrowest.unwrap_or("string").into()
            }
            Self::Unknown | Self::Struct(_) => "string".into(),
        }
    }

    fn metadata(&self) -> Value {
        match self {
            Self::Array(element) => element.metadata(),
            Self::Scalar(types) if types.first().is_some_and(|kind| MARKS.contains(kind)) => {
                json!({BSON_TYPE: types[0]})
            }
            _ => json!({}),
        }
    }
}

/// Every whole number is a long, since the sample may have missed the large ones.
fn types_for(value: RawBsonRef) -> Vec<&'static str> {
    let fits = [
        ("boolean", value.as_bool().is_some()),
        ("long", matches!(value, RawBsonRef::Int32(_) | RawBsonRef::Int64(_))),
        ("double", cells::double(value).is_some()),
        ("decimal(38,18)", cells::decimal(value, 38, 18).is_some()),
        ("timestamp", cells::microseconds(value).is_some()),
        ("objectId", value.as_object_id().is_some()),
        ("uuid", cells::uuid(value).is_some()),
        ("binary", value.as_binary().is_some() && cells::uuid(value).is_none()),
    ];
    fits.into_iter().filter_map(|(kind, fits)| fits.then_some(kind)).collect()
}
