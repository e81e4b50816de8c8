//! The narrowest schema that all of a sample fits.

use std::collections::HashMap;

use bson::{RawBsonRef, RawDocument};
use serde_json::{Value, json};

use crate::{cells, schema::BSON_TYPE};

/// A subdocument with more names than this uses them as data.
const MAX_FIELDS: usize = 1000;
/// Arrow's readers refuse deep schemas.
const MAX_DEPTH: usize = 20;
const DECIMAL: &str = "decimal(38,18)";

#[derive(Default)]
pub struct Fields {
    /// In the order first seen.
    shapes: Vec<(String, Shape)>,
    positions: HashMap<String, usize>,
}

#[derive(Default)]
enum Shape {
    /// Only nulls so far.
    #[default]
    Unknown,
    /// The types that every value so far fits, narrowest first. With none left, it is a string.
    Scalar(Vec<&'static str>),
    Array(Box<Shape>),
    Struct(Fields),
}

impl Fields {
    pub fn add(&mut self, document: &RawDocument, depth: usize) {
        for (name, value) in document.iter().flatten() {
            let position = *self.positions.entry(name.as_str().into()).or_insert(self.shapes.len());
            if position == self.shapes.len() {
                self.shapes.push((name.as_str().into(), Shape::Unknown));
            }
            self.shapes[position].1.add(value, depth);
        }
    }

    /// As Spark writes a `StructType`.
    pub fn to_json(&self) -> Value {
        let field = |(name, shape): &(String, Shape)| {
            let mut element = shape;
            while let Shape::Array(inner) = element {
                element = inner;
            }
            let metadata = match element {
                Shape::Scalar(types) if matches!(types[..], ["objectId" | "uuid", ..]) => {
                    json!({BSON_TYPE: types[0]})
                }
                _ => json!({}),
            };
            json!({"name": name, "type": shape.to_json(), "nullable": true, "metadata": metadata})
        };
        json!({"type": "struct", "fields": self.shapes.iter().map(field).collect::<Vec<_>>()})
    }
}

impl Shape {
    fn add(&mut self, value: RawBsonRef, depth: usize) {
        match (&mut *self, value) {
            (_, RawBsonRef::Null) => return,
            (Self::Unknown, RawBsonRef::Document(_)) if depth < MAX_DEPTH => {
                *self = Self::Struct(Fields::default())
            }
            (Self::Unknown, RawBsonRef::Array(_)) if depth < MAX_DEPTH => {
                *self = Self::Array(Box::default())
            }
            (Self::Unknown, _) => *self = Self::Scalar(types_for(value)),
            _ => {}
        }
        match (&mut *self, value) {
            (Self::Struct(fields), RawBsonRef::Document(document))
                if fields.shapes.len() <= MAX_FIELDS =>
            {
                fields.add(document, depth + 1)
            }
            (Self::Array(element), RawBsonRef::Array(array)) => {
                array.into_iter().flatten().for_each(|value| element.add(value, depth + 1))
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
            Self::Struct(fields) if (1..=MAX_FIELDS).contains(&fields.shapes.len()) => {
                fields.to_json()
            }
            Self::Struct(fields) if fields.shapes.is_empty() => {
                json!({"type": "map", "keyType": "string", "valueType": "string", "valueContainsNull": true})
            }
            Self::Array(element) => {
                json!({"type": "array", "elementType": element.to_json(), "containsNull": true})
            }
            Self::Scalar(types) => {
                (*types.iter().find(|it| !["objectId", "uuid"].contains(it)).unwrap_or(&"string"))
                    .into()
            }
            Self::Unknown | Self::Struct(_) => "string".into(),
        }
    }
}

/// Every whole number is a long, since the sample may have missed the large ones.
fn types_for(value: RawBsonRef) -> Vec<&'static str> {
    let fits = [
        ("boolean", value.as_bool().is_some()),
        ("long", matches!(value, RawBsonRef::Int32(_) | RawBsonRef::Int64(_))),
        ("double", cells::double(value).is_some()),
        (DECIMAL, cells::decimal(value, 38, 18).is_some()),
        ("timestamp", cells::microseconds(value).is_some()),
        ("objectId", value.as_object_id().is_some()),
        ("uuid", cells::uuid(value).is_some()),
        ("binary", value.as_binary().is_some() && cells::uuid(value).is_none()),
    ];
    fits.into_iter().filter_map(|(kind, fits)| fits.then_some(kind)).collect()
}
