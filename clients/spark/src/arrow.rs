//! Documents to Arrow, a column at a time.

use std::{collections::HashMap, sync::Arc};

use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, Int32Array, ListArray, MapArray,
    NullArray, PrimitiveArray, RecordBatch, RecordBatchOptions, StringArray, StructArray, types::*,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{Field, Schema};
use bson::{RawBsonRef, RawDocument};
use shardmill_common::{Failure, Result, json};

use crate::{
    cells,
    schema::{Column, Kind, arrow_fields, hive_object_id},
};

/// What mongo-hadoop calls an ObjectId, though BSON's own number for it is 7.
pub const HIVE_OBJECT_ID: i32 = 8;

/// A value, if there is one, and the document that it is in.
type Cell<'a> = (Option<RawBsonRef<'a>>, &'a RawDocument);

pub fn batch(
    documents: &[&RawDocument],
    columns: &[Column],
    allows_misfits: bool,
) -> Result<RecordBatch> {
    let rows: Vec<_> = documents.iter().map(|&document| (Some(document), document)).collect();
    let arrays = Place { path: String::new(), allows_misfits }.columns(&rows, columns)?;
    let options = RecordBatchOptions::new().with_row_count(Some(documents.len()));
    RecordBatch::try_new_with_options(
        Arc::new(Schema::new(arrow_fields(columns))),
        arrays,
        &options,
    )
    .map_err(Failure::internal)
}

/// Where in their documents some values are.
struct Place {
    path: String,
    allows_misfits: bool,
}

impl Place {
    fn within(&self, name: &str) -> Self {
        Self {
            path: if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) },
            ..*self
        }
    }

    /// Converts the values that are not null.
    fn fit<'a, T>(
        &self,
        cells: &[Cell<'a>],
        kind: &Kind,
        convert: impl Fn(RawBsonRef<'a>) -> Option<T>,
    ) -> Result<Vec<Option<T>>> {
        let fit = |&(value, document): &Cell<'a>| {
            let Some(value) = value.filter(|value| *value != RawBsonRef::Null) else {
                return Ok(None);
            };
            let converted = convert(value);
            if converted.is_none() && !self.allows_misfits {
                return Err(Failure::data(format!(
                    "the field {} of {} is {}, which does not fit the type {}; give the column another type, \
                     or set shardmill.spark.misfits to null",
                    self.path,
                    json::identify(document),
                    json::brief(value),
                    kind.word()
                )));
            }
            Ok(converted)
        };
        cells.iter().map(fit).collect()
    }

    fn columns<'a>(
        &self,
        rows: &[(Option<&'a RawDocument>, &'a RawDocument)],
        of: &[Column],
    ) -> Result<Vec<ArrayRef>> {
        let empty = || rows.iter().map(|&(_, document)| (None, document)).collect::<Vec<Cell>>();
        let mut by_name: HashMap<_, _> =
            of.iter().map(|column| (column.path[0].as_str(), empty())).collect();
        for (row, (fields, _)) in rows.iter().enumerate() {
            for field in fields.iter().flat_map(|fields| fields.iter_elements()) {
                let field = field?;
                if let Some(cells) = by_name.get_mut(field.key().as_str()) {
                    cells[row].0.get_or_insert(field.value()?);
                }
            }
        }
        let array = |column: &Column| {
            let (mut place, mut cells) =
                (self.within(&column.path[0]), by_name[column.path[0].as_str()].clone());
            for name in &column.path[1..] {
                let parents =
                    place.fit(&cells, &Kind::Struct(Vec::new()), |value| value.as_document())?;
                for (cell, parent) in cells.iter_mut().zip(parents) {
                    cell.0 = parent.map(|parent| parent.get(name)).transpose()?.flatten();
                }
                place = place.within(name);
            }
            place.array(&cells, &column.kind)
        };
        of.iter().map(array).collect()
    }

    fn numbers<T: ArrowPrimitiveType>(
        &self,
        cells: &[Cell],
        kind: &Kind,
        convert: impl Fn(RawBsonRef) -> Option<T::Native>,
    ) -> Result<ArrayRef> {
        Ok(Arc::new(
            PrimitiveArray::<T>::from_iter(self.fit(cells, kind, convert)?)
                .with_data_type(kind.arrow()),
        ))
    }

    fn array(&self, values: &[Cell], kind: &Kind) -> Result<ArrayRef> {
        let hex = |value: RawBsonRef| value.as_object_id().map(|id| id.to_hex());
        Ok(match kind {
            Kind::Null => Arc::new(NullArray::new(self.fit(values, kind, |_| None::<()>)?.len())),
            Kind::Boolean => {
                Arc::new(BooleanArray::from(self.fit(values, kind, |value| value.as_bool())?))
            }
            Kind::Byte => self
                .numbers::<Int8Type>(values, kind, |value| cells::whole(value)?.try_into().ok())?,
            Kind::Short => self
                .numbers::<Int16Type>(values, kind, |value| cells::whole(value)?.try_into().ok())?,
            Kind::Int => self
                .numbers::<Int32Type>(values, kind, |value| cells::whole(value)?.try_into().ok())?,
            Kind::Long => self.numbers::<Int64Type>(values, kind, cells::whole)?,
            Kind::Float => self.numbers::<Float32Type>(values, kind, |value| {
                cells::double(value)
                    .filter(|it| (*it as f32).is_finite() == it.is_finite())
                    .map(|it| it as f32)
            })?,
            Kind::Double => self.numbers::<Float64Type>(values, kind, cells::double)?,
            Kind::Decimal { precision, scale } => {
                self.numbers::<Decimal128Type>(values, kind, |value| {
                    cells::decimal(value, *precision, *scale)
                })?
            }
            Kind::Timestamp { .. } => {
                self.numbers::<TimestampMicrosecondType>(values, kind, cells::microseconds)?
            }
            Kind::Date => self.numbers::<Date32Type>(values, kind, cells::days)?,
            Kind::String => {
                Arc::new(StringArray::from_iter(self.fit(values, kind, cells::text)?))
            }
            Kind::ObjectId => Arc::new(StringArray::from_iter(self.fit(values, kind, hex)?)),
            Kind::Uuid => Arc::new(StringArray::from_iter(self.fit(values, kind, cells::uuid)?)),
            Kind::Binary => Arc::new(BinaryArray::from_iter(
                self.fit(values, kind, |it| Some(it.as_binary()?.bytes))?,
            )),
            Kind::HiveObjectId => {
                let ids = self.fit(values, kind, hex)?;
                let (nulls, codes) =
                    (presence(&ids), Int32Array::from(vec![HIVE_OBJECT_ID; ids.len()]));
                let parts: Vec<ArrayRef> =
                    vec![Arc::new(StringArray::from_iter(ids)), Arc::new(codes)];
                Arc::new(
                    StructArray::try_new(arrow_fields(&hive_object_id()), parts, nulls)
                        .map_err(Failure::internal)?,
                )
            }
            Kind::Struct(columns) => {
                let documents = self.fit(values, kind, |value| value.as_document())?;
                let rows: Vec<_> =
                    documents.iter().zip(values).map(|(&fields, cell)| (fields, cell.1)).collect();
                let (fields, arrays) = (arrow_fields(columns), self.columns(&rows, columns)?);
                let array = StructArray::try_new_with_length(
                    fields,
                    arrays,
                    presence(&documents),
                    rows.len(),
                );
                Arc::new(array.map_err(Failure::internal)?)
            }
            Kind::Array(element) => {
                let arrays = self.fit(values, kind, |value| {
                    RawDocument::from_bytes(value.as_array()?.as_bytes()).ok()
                })?;
                let (offsets, _, elements) = flatten(&arrays, values)?;
                let (field, elements) =
                    (element.arrow_field("element"), self.array(&elements, element)?);
                Arc::new(
                    ListArray::try_new(field, offsets, elements, presence(&arrays))
                        .map_err(Failure::internal)?,
                )
            }
            Kind::Map(value) => {
                let documents = self.fit(values, kind, |value| value.as_document())?;
                let (offsets, names, elements) = flatten(&documents, values)?;
                let parts = vec![
                    Arc::new(StringArray::from(names)),
                    self.within("*").array(&elements, value)?,
                ];
                let entries = StructArray::try_new(value.arrow_entry(), parts, None)
                    .map_err(Failure::internal)?;
                let field = Arc::new(Field::new_struct("entries", value.arrow_entry(), false));
                let array = MapArray::try_new(field, offsets, entries, presence(&documents), false);
                Arc::new(array.map_err(Failure::internal)?)
            }
        })
    }
}

fn presence<T>(values: &[Option<T>]) -> Option<NullBuffer> {
    Some(values.iter().map(Option::is_some).collect())
}

/// The names and values of all the fields of `documents`, and where each document's begin.
fn flatten<'a>(
    documents: &[Option<&'a RawDocument>],
    of: &[Cell<'a>],
) -> Result<(OffsetBuffer<i32>, Vec<&'a str>, Vec<Cell<'a>>)> {
    let (mut lengths, mut names, mut cells) = (Vec::new(), Vec::new(), Vec::new());
    for (document, &(_, whole)) in documents.iter().zip(of) {
        let before = cells.len();
        for field in document.iter().copied().flatten() {
            let (name, value) = field?;
            names.push(name.as_str());
            cells.push((Some(value), whole));
        }
        lengths.push(cells.len() - before);
    }
    Ok((OffsetBuffer::from_lengths(lengths), names, cells))
}
