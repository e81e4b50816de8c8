//! Arrow's rows to documents.

use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType,
    cast::AsArray,
    types::{
        Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
        Int64Type, TimestampMicrosecondType,
    },
};
use bson::{Binary, Bson, DateTime, Document, Uuid, oid::ObjectId, spec::BinarySubtype};

use crate::{
    cells::DAY_MILLISECONDS,
    types::{SparkColumn, SparkType},
};

/// `arrays` must have the types of `columns`. An error starts with the column's name.
pub fn document(
    arrays: &[ArrayRef],
    columns: &[SparkColumn],
    row: usize,
) -> Result<Document, String> {
    let mut document = Document::new();
    for (array, SparkColumn { name, path, kind }) in arrays.iter().zip(columns) {
        let in_column = |problem| format!("{name}: {problem}");
        let value = value(array, kind, row).map_err(in_column)?;
        insert_at(&mut document, path, value).map_err(in_column)?;
    }
    Ok(document)
}

fn insert_at(mut document: &mut Document, path: &[String], value: Bson) -> Result<(), String> {
    let taken = || "another column is written to the same field".to_owned();
    let Some((name, parents)) = path.split_last() else { return Ok(()) };
    for parent in parents {
        let inner = document.entry(parent.clone()).or_insert_with(|| Document::new().into());
        document = inner.as_document_mut().ok_or_else(taken)?;
    }
    match document.insert(name, value) {
        Some(_) => Err(taken()),
        None => Ok(()),
    }
}

fn value(array: &dyn Array, kind: &SparkType, row: usize) -> Result<Bson, String> {
    let text = || array.as_string::<i32>().value(row);
    let is_not = |what| format!("{:?} is not {what}", text());
    Ok(match kind {
        _ if array.is_null(row) => Bson::Null,
        SparkType::Null => Bson::Null,
        SparkType::Boolean => array.as_boolean().value(row).into(),
        SparkType::Byte => i32::from(number::<Int8Type>(array, row)).into(),
        SparkType::Short => i32::from(number::<Int16Type>(array, row)).into(),
        SparkType::Int => number::<Int32Type>(array, row).into(),
        SparkType::Long => number::<Int64Type>(array, row).into(),
        SparkType::Float => number::<Float32Type>(array, row).into(),
        SparkType::Double => number::<Float64Type>(array, row).into(),
        SparkType::Decimal { scale, .. } => decimal(number::<Decimal128Type>(array, row), *scale)?,
        SparkType::String => text().into(),
        SparkType::ObjectId => {
            ObjectId::parse_str(text()).map_err(|_| is_not("an ObjectId"))?.into()
        }
        SparkType::Uuid => Uuid::parse_str(text()).map_err(|_| is_not("a UUID"))?.into(),
        SparkType::HiveObjectId => value(array.as_struct().column(0), &SparkType::ObjectId, row)?,
        SparkType::Binary => {
            let bytes = array.as_binary::<i32>().value(row).into();
            Binary { subtype: BinarySubtype::Generic, bytes }.into()
        }
        SparkType::Timestamp { .. } => {
            let microseconds = number::<TimestampMicrosecondType>(array, row);
            DateTime::from_millis(microseconds.div_euclid(1000)).into()
        }
        SparkType::Date => {
            let days = number::<Date32Type>(array, row);
            DateTime::from_millis(i64::from(days) * DAY_MILLISECONDS).into()
        }
        SparkType::Struct(columns) => document(array.as_struct().columns(), columns, row)?.into(),
        SparkType::Array(kind) => {
            let elements = array.as_list::<i32>().value(row);
            let elements = (0..elements.len()).map(|at| value(&elements, kind, at));
            Bson::Array(elements.collect::<Result<_, _>>()?)
        }
        SparkType::Map(kind) => {
            let entries = array.as_map().value(row);
            let names = entries.column(0).as_string::<i32>();
            let mut fields = Document::new();
            for at in 0..entries.len() {
                fields.insert(names.value(at), value(entries.column(1), kind, at)?);
            }
            fields.into()
        }
    })
}

fn number<T: ArrowPrimitiveType>(array: &dyn Array, row: usize) -> T::Native {
    array.as_primitive::<T>().value(row)
}

fn decimal(digits: i128, scale: i8) -> Result<Bson, String> {
    let number = format!("{digits}E{}", -i32::from(scale));
    match number.parse() {
        Ok(decimal) => Ok(Bson::Decimal128(decimal)),
        Err(_) => Err(format!("{number} has more than BSON's 34 digits")),
    }
}
