//! Arrow's rows to documents.

use arrow_array::{Array, ArrayRef, cast::AsArray, types::*};
use bson::{Binary, Bson, DateTime, Document, Uuid, oid::ObjectId, spec::BinarySubtype};

use crate::{
    cells::DAY_MILLISECONDS,
    schema::{Column, Kind},
};

/// `arrays` must have the types of `columns`.
pub fn document(arrays: &[ArrayRef], columns: &[Column], row: usize) -> Result<Document, String> {
    let mut document = Document::new();
    for (array, Column { name, path, kind }) in arrays.iter().zip(columns) {
        let placed = value(array, kind, row).and_then(|value| place(&mut document, path, value));
        placed.map_err(|problem| format!("{name}: {problem}"))?;
    }
    Ok(document)
}

fn place(document: &mut Document, path: &[String], value: Bson) -> Result<(), String> {
    let taken = || "another column is written to the same field".to_owned();
    match path {
        [parent, rest @ ..] if !rest.is_empty() => {
            let parent = document.entry(parent.clone()).or_insert_with(|| Document::new().into());
            place(parent.as_document_mut().ok_or_else(taken)?, rest, value)
        }
        _ => document.insert(path.concat(), value).map_or(Ok(()), |_| Err(taken())),
    }
}

fn value(array: &dyn Array, kind: &Kind, row: usize) -> Result<Bson, String> {
    let text = || array.as_string::<i32>().value(row);
    let wrong = |what| format!("{:?} is not {what}", text());
    Ok(match kind {
        _ if array.is_null(row) => Bson::Null,
        Kind::Null => Bson::Null,
        Kind::Boolean => array.as_boolean().value(row).into(),
        Kind::Byte => i32::from(array.as_primitive::<Int8Type>().value(row)).into(),
        Kind::Short => i32::from(array.as_primitive::<Int16Type>().value(row)).into(),
        Kind::Int => array.as_primitive::<Int32Type>().value(row).into(),
        Kind::Long => array.as_primitive::<Int64Type>().value(row).into(),
        Kind::Float => array.as_primitive::<Float32Type>().value(row).into(),
        Kind::Double => array.as_primitive::<Float64Type>().value(row).into(),
        Kind::Decimal { scale, .. } => {
            let number = format!(
                "{}E{}",
                array.as_primitive::<Decimal128Type>().value(row),
                -i32::from(*scale)
            );
            Bson::Decimal128(
                number.parse().map_err(|_| format!("{number} has more than BSON's 34 digits"))?,
            )
        }
        Kind::String => text().into(),
        Kind::ObjectId => ObjectId::parse_str(text()).map_err(|_| wrong("an ObjectId"))?.into(),
        Kind::Uuid => Uuid::parse_str(text()).map_err(|_| wrong("a UUID"))?.into(),
        Kind::HiveObjectId => value(array.as_struct().column(0), &Kind::ObjectId, row)?,
        Kind::Binary => Binary {
            subtype: BinarySubtype::Generic,
            bytes: array.as_binary::<i32>().value(row).into(),
        }
        .into(),
        Kind::Timestamp { .. } => DateTime::from_millis(
            array.as_primitive::<TimestampMicrosecondType>().value(row).div_euclid(1000),
        )
        .into(),
        Kind::Date => DateTime::from_millis(
            i64::from(array.as_primitive::<Date32Type>().value(row)) * DAY_MILLISECONDS,
        )
        .into(),
        Kind::Struct(columns) => document(array.as_struct().columns(), columns, row)?.into(),
        Kind::Array(element) => {
            let elements = array.as_list::<i32>().value(row);
            Bson::Array(
                (0..elements.len())
                    .map(|at| value(&elements, element, at))
                    .collect::<Result<_, _>>()?,
            )
        }
        Kind::Map(kind) => {
            let entries = array.as_map().value(row);
            let (names, values) = (entries.column(0).as_string::<i32>(), entries.column(1));
            let entry = |at| Ok((names.value(at).to_owned(), value(values, kind, at)?));
            Bson::Document((0..entries.len()).map(entry).collect::<Result<_, String>>()?)
        }
    })
}
