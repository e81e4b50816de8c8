//! A table's columns: their types, and the fields that they stand for.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};

#[derive(Clone, Debug, PartialEq)]
pub struct SparkColumn {
    pub name: String,
    /// From the document, or from the subdocument of the struct that it is in.
    pub path: Vec<String>,
    pub kind: SparkType,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SparkType {
    Null,
    Boolean,
    Byte,
    Short,
    Int,
    Long,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: i8,
    },
    String,
    /// Strings that are written back as the type that they were read from.
    ObjectId,
    Uuid,
    Binary,
    Timestamp {
        has_zone: bool,
    },
    Date,
    Array(Box<SparkType>),
    /// With strings for keys.
    Map(Box<SparkType>),
    Struct(Vec<SparkColumn>),
    /// `STRUCT<oid: STRING, bsontype: INT>`, as mongo-hadoop gave an ObjectId to Hive.
    HiveObjectId,
}

/// A column at any depth of structs.
pub struct NestedColumn<'a> {
    pub kind: &'a SparkType,
    /// From the document.
    pub path: Vec<String>,
}

/// Follows `names` down from `columns`. Each may be as its column has it, or in lower case.
pub fn find<'a>(columns: &'a [SparkColumn], names: &[String]) -> Option<NestedColumn<'a>> {
    let (name, rest) = names.split_first()?;
    let loosely = || columns.iter().find(|column| column.name.to_lowercase() == *name);
    let column = columns.iter().find(|column| column.name == *name).or_else(loosely)?;
    if rest.is_empty() {
        return Some(NestedColumn { kind: &column.kind, path: column.path.clone() });
    }
    let mut kind = &column.kind;
    while let SparkType::Array(inner) | SparkType::Map(inner) = kind {
        kind = inner;
    }
    let SparkType::Struct(fields) = kind else { return None };
    let inner = find(fields, rest)?;
    Some(NestedColumn { kind: inner.kind, path: [column.path.clone(), inner.path].concat() })
}

/// The fields of [`SparkType::HiveObjectId`].
pub fn hive_object_id() -> Vec<SparkColumn> {
    let column =
        |name: &str, kind| SparkColumn { name: name.into(), path: vec![name.into()], kind };
    vec![column("oid", SparkType::String), column("bsontype", SparkType::Int)]
}

pub fn arrow_fields(columns: &[SparkColumn]) -> Fields {
    columns.iter().map(|column| column.kind.arrow_field(&column.name)).collect()
}

impl SparkType {
    pub fn arrow_field(&self, name: &str) -> FieldRef {
        Arc::new(Field::new(name, self.arrow(), true))
    }

    /// The key and the value of a map of this kind.
    pub fn arrow_entry(&self) -> Fields {
        [Arc::new(Field::new("key", DataType::Utf8, false)), self.arrow_field("value")].into()
    }

    /// The field that holds the entries of a map of this kind.
    pub fn arrow_entries(&self) -> FieldRef {
        Arc::new(Field::new_struct("entries", self.arrow_entry(), false))
    }

    pub fn arrow(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Byte => DataType::Int8,
            Self::Short => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale),
            Self::String | Self::ObjectId | Self::Uuid => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Timestamp { has_zone } => {
                DataType::Timestamp(TimeUnit::Microsecond, has_zone.then(|| "UTC".into()))
            }
            Self::Date => DataType::Date32,
            Self::Array(element) => DataType::List(element.arrow_field("element")),
            Self::Map(value) => DataType::Map(value.arrow_entries(), false),
            Self::Struct(columns) => DataType::Struct(arrow_fields(columns)),
            Self::HiveObjectId => DataType::Struct(arrow_fields(&hive_object_id())),
        }
    }

    /// For messages.
    pub fn word(&self) -> String {
        match self {
            Self::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
            Self::Timestamp { .. } => "timestamp".into(),
            Self::ObjectId | Self::HiveObjectId => "ObjectId".into(),
            Self::Array(_) => "array".into(),
            Self::Map(_) => "map".into(),
            Self::Struct(_) => "struct".into(),
            plain => format!("{plain:?}").to_lowercase(),
        }
    }
}
