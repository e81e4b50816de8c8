//! Reads the JSON of a Spark `StructType`.

use bson::Document;
use serde_json::Value;

use crate::{
    mapping::ColumnMapping,
    types::{SparkColumn, SparkType, hive_object_id},
};

/// Marks, in the metadata of a column of strings or of arrays of them, the BSON type that its text
/// stands for.
pub const BSON_TYPE: &str = "bson";

pub fn columns(schema: &Value, mapping: &Document) -> Result<Vec<SparkColumn>, String> {
    let mapping = ColumnMapping::parse(mapping)?;
    let columns = parse_struct(schema, &[], &mapping)?;
    mapping.check_is_used(&columns)?;
    Ok(columns)
}

/// `parents` are the names, in lower case, that lead to the struct.
fn parse_struct(
    json: &Value,
    parents: &[String],
    mapping: &ColumnMapping,
) -> Result<Vec<SparkColumn>, String> {
    let mut columns = Vec::new();
    for field in json["fields"].as_array().into_iter().flatten() {
        let name = field["name"].as_str().unwrap_or_default();
        let names = [parents, &[name.to_lowercase()]].concat();
        let path = match mapping.path_of(&names)? {
            Some(path) => path.to_vec(),
            None => vec![name.to_owned()],
        };
        let kind = parse_type(&field["type"], &names, mapping)?;
        let kind = marked(kind, field["metadata"][BSON_TYPE].as_str());
        columns.push(SparkColumn { name: name.into(), path, kind });
    }
    Ok(columns)
}

fn marked(kind: SparkType, mark: Option<&str>) -> SparkType {
    match (kind, mark) {
        (SparkType::String, Some("objectId")) => SparkType::ObjectId,
        (SparkType::String, Some("uuid")) => SparkType::Uuid,
        (SparkType::Array(element), _) => SparkType::Array(Box::new(marked(*element, mark))),
        (kind, _) => kind,
    }
}

fn parse_type(
    json: &Value,
    names: &[String],
    mapping: &ColumnMapping,
) -> Result<SparkType, String> {
    let inner = |part: &str| parse_type(&json[part], names, mapping);
    let column = names.join(".");
    let word = json.as_str().or(json["type"].as_str()).unwrap_or_default();
    let unsupported =
        || format!("the column {column} has the type {word}, which has no counterpart in BSON");
    let (name, arguments) = word.split_once('(').unwrap_or((word, ""));
    Ok(match name {
        "void" => SparkType::Null,
        "boolean" => SparkType::Boolean,
        "byte" => SparkType::Byte,
        "short" => SparkType::Short,
        "integer" => SparkType::Int,
        "long" => SparkType::Long,
        "float" => SparkType::Float,
        "double" => SparkType::Double,
        "string" | "varchar" | "char" => SparkType::String,
        "binary" => SparkType::Binary,
        "timestamp" => SparkType::Timestamp { has_zone: true },
        "timestamp_ntz" => SparkType::Timestamp { has_zone: false },
        "date" => SparkType::Date,
        "decimal" => parse_decimal(arguments).ok_or_else(unsupported)?,
        "array" => SparkType::Array(Box::new(inner("elementType")?)),
        "map" if json["keyType"] == "string" => SparkType::Map(Box::new(inner("valueType")?)),
        "map" => return Err(format!("the column {column} is a map, so its keys must be strings")),
        "struct" => match parse_struct(json, names, mapping)? {
            columns if columns == hive_object_id() => SparkType::HiveObjectId,
            columns => SparkType::Struct(columns),
        },
        "udt" => inner("sqlType")?,
        _ => return Err(unsupported()),
    })
}

/// `arguments` is what follows `decimal(`.
fn parse_decimal(arguments: &str) -> Option<SparkType> {
    let (precision, scale) = arguments.strip_suffix(')')?.split_once(',')?;
    Some(SparkType::Decimal { precision: precision.parse().ok()?, scale: scale.parse().ok()? })
}
