//! A table's columns: their types, and the fields that they stand for.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};
use bson::Document;
use serde_json::Value;

/// Marks, in the metadata of a column of strings or arrays of them, the BSON type that its text stands for.
pub const BSON_TYPE: &str = "bson";

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    /// From the document, or from the subdocument of the struct that it is in.
    pub path: Vec<String>,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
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
    Array(Box<Kind>),
    /// With strings for keys.
    Map(Box<Kind>),
    Struct(Vec<Column>),
    /// `STRUCT<oid: STRING, bsontype: INT>`, as mongo-hadoop gave an ObjectId to Hive.
    HiveObjectId,
}

/// Each column's name, in lower case, and its field's path, both cut at their dots.
type Mapping = Vec<(Vec<String>, Vec<String>)>;

/// Reads the JSON of a Spark `StructType`.
pub fn columns(schema: &Value, mapping: &Document) -> Result<Vec<Column>, String> {
    let cut = |text: &str| text.split('.').map(String::from).collect::<Vec<_>>();
    let mut entries = Mapping::new();
    for (name, path) in mapping {
        let (names, path) = (cut(&name.to_lowercase()), cut(path.as_str().unwrap_or_default()));
        if path.iter().any(String::is_empty) || (names.len() > 1 && names.len() != path.len()) {
            return Err(format!(
                "mongo.columns.mapping: {name} needs a path, as deep as itself if it has dots"
            ));
        }
        entries.push((names, path));
    }
    let columns = fields(schema, &[], &entries)?;
    match entries.iter().find(|(names, _)| find(&columns, names).is_none()) {
        Some((names, _)) => {
            Err(format!("mongo.columns.mapping: the table has no column {}", names.join(".")))
        }
        None => Ok(columns),
    }
}

/// The column with these names, and its whole path.
pub fn find<'a>(columns: &'a [Column], names: &[String]) -> Option<(&'a Kind, Vec<String>)> {
    let (name, rest) = names.split_first()?;
    let loosely = || columns.iter().find(|column| column.name.to_lowercase() == *name);
    let column = columns.iter().find(|column| column.name == *name).or_else(loosely)?;
    let mut kind = &column.kind;
    while let (Kind::Array(inner) | Kind::Map(inner), false) = (kind, rest.is_empty()) {
        kind = inner;
    }
    match kind {
        _ if rest.is_empty() => Some((kind, column.path.clone())),
        Kind::Struct(inner) => {
            find(inner, rest).map(|(kind, path)| (kind, [column.path.clone(), path].concat()))
        }
        _ => None,
    }
}

fn fields(of: &Value, parents: &[String], mapping: &Mapping) -> Result<Vec<Column>, String> {
    let column = |field: &Value| {
        let name = field["name"].as_str().unwrap_or_default();
        let names = [parents, &[name.to_lowercase()]].concat();
        // Mapping a struct's field maps the struct too.
        let mut paths = mapping.iter().filter(|(mapped, _)| mapped.starts_with(&names)).map(
            |(mapped, path)| {
                if mapped.len() == 1 { &path[..] } else { &path[parents.len()..names.len()] }
            },
        );
        let path = paths.next().map_or_else(|| vec![name.to_owned()], <[_]>::to_vec);
        if paths.any(|other| other != path) {
            return Err(format!("mongo.columns.mapping gives {} two paths", names.join(".")));
        }
        let kind =
            marked(kind(&field["type"], &names, mapping)?, field["metadata"][BSON_TYPE].as_str());
        Ok(Column { name: name.into(), path, kind })
    };
    of["fields"].as_array().into_iter().flatten().map(column).collect()
}

fn marked(kind: Kind, mark: Option<&str>) -> Kind {
    match (kind, mark) {
        (Kind::String, Some("objectId")) => Kind::ObjectId,
        (Kind::String, Some("uuid")) => Kind::Uuid,
        (Kind::Array(element), _) => Kind::Array(Box::new(marked(*element, mark))),
        (kind, _) => kind,
    }
}

fn kind(of: &Value, names: &[String], mapping: &Mapping) -> Result<Kind, String> {
    let inner = |part: &str| kind(&of[part], names, mapping).map(Box::new);
    let word = of.as_str().or(of["type"].as_str()).unwrap_or_default();
    let unsupported = || {
        format!(
            "the column {} has the type {word}, which has no counterpart in BSON",
            names.join(".")
        )
    };
    Ok(match word.split('(').next().unwrap_or_default() {
        "void" => Kind::Null,
        "boolean" => Kind::Boolean,
        "byte" => Kind::Byte,
        "short" => Kind::Short,
        "integer" => Kind::Int,
        "long" => Kind::Long,
        "float" => Kind::Float,
        "double" => Kind::Double,
        "string" | "varchar" | "char" => Kind::String,
        "binary" => Kind::Binary,
        "timestamp" => Kind::Timestamp { has_zone: true },
        "timestamp_ntz" => Kind::Timestamp { has_zone: false },
        "date" => Kind::Date,
        "decimal" => {
            let (precision, scale) =
                word.trim_matches(|it: char| !it.is_numeric()).split_once(',').unwrap_or_default();
            let (precision, scale) =
                precision.parse().ok().zip(scale.parse().ok()).ok_or_else(unsupported)?;
            Kind::Decimal { precision, scale }
        }
        "array" => Kind::Array(inner("elementType")?),
        "map" if of["keyType"] == "string" => Kind::Map(inner("valueType")?),
        "map" => {
            return Err(format!(
                "the column {} is a map, so its keys must be strings",
                names.join(".")
            ));
        }
        "struct" => match fields(of, names, mapping)? {
            columns if columns == hive_object_id() => Kind::HiveObjectId,
            columns => Kind::Struct(columns),
        },
        "udt" => *inner("sqlType")?,
        _ => return Err(unsupported()),
    })
}

pub fn hive_object_id() -> Vec<Column> {
    let column =
        |(name, kind): (&str, Kind)| Column { name: name.into(), path: vec![name.into()], kind };
    [("oid", Kind::String), ("bsontype", Kind::Int)].map(column).into()
}

pub fn arrow_fields(columns: &[Column]) -> Fields {
    columns.iter().map(|column| column.kind.arrow_field(&column.name)).collect()
}

impl Kind {
    pub fn arrow_field(&self, name: &str) -> FieldRef {
        Arc::new(Field::new(name, self.arrow(), true))
    }

    /// The key and the value of a map of this kind.
    pub fn arrow_entry(&self) -> Fields {
        [Arc::new(Field::new("key", DataType::Utf8, false)), self.arrow_field("value")].into()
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
            Self::Map(value) => DataType::Map(
                Arc::new(Field::new_struct("entries", value.arrow_entry(), false)),
                false,
            ),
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
