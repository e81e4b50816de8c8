//! Documents to Arrow, a column at a time.

use std::{collections::HashMap, sync::Arc};

use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, Int32Array, ListArray, MapArray,
    NullArray, PrimitiveArray, RecordBatch, RecordBatchOptions, StringArray, StructArray,
    types::{
        Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
        Int64Type, TimestampMicrosecondType,
    },
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::Schema;
use bson::{RawBsonRef, RawDocument};
use shardmill_common::{Failure, Result, json};

use crate::{
    cells,
    types::{SparkColumn, SparkType, arrow_fields, hive_object_id},
};

/// What mongo-hadoop calls an ObjectId, though BSON's own number for it is 7.
const HIVE_OBJECT_ID: i32 = 8;

pub fn batch(
    documents: &[&RawDocument],
    columns: &[SparkColumn],
    allows_mismatches: bool,
) -> Result<RecordBatch> {
    let rows = ColumnValues {
        path: String::new(),
        values: documents.iter().map(|&document| Some(document.into())).collect(),
        owners: documents,
        allows_mismatches,
    };
    let arrays = rows.fields_to_arrays(&rows.documents()?, columns)?;
    let schema = Arc::new(Schema::new(arrow_fields(columns)));
    let options = RecordBatchOptions::new().with_row_count(Some(documents.len()));
    RecordBatch::try_new_with_options(schema, arrays, &options).map_err(Failure::internal)
}

/// What some documents have at one path. It becomes one Arrow array.
struct ColumnValues<'a> {
    path: String,
    values: Vec<Option<RawBsonRef<'a>>>,
    /// For each value, the whole document that it is in, which an error names.
    owners: &'a [&'a RawDocument],
    allows_mismatches: bool,
}

impl<'a> ColumnValues<'a> {
    fn to_array(&self, kind: &SparkType) -> Result<ArrayRef> {
        match kind {
            SparkType::Null => {
                let nothing = self.convert(kind, |_| None::<()>)?;
                Ok(Arc::new(NullArray::new(nothing.len())))
            }
            SparkType::Boolean => {
                Ok(Arc::new(BooleanArray::from(self.convert(kind, RawBsonRef::as_bool)?)))
            }
            SparkType::Byte => self.numbers::<Int8Type>(kind, cells::narrow),
            SparkType::Short => self.numbers::<Int16Type>(kind, cells::narrow),
            SparkType::Int => self.numbers::<Int32Type>(kind, cells::narrow),
            SparkType::Long => self.numbers::<Int64Type>(kind, cells::whole),
            SparkType::Float => self.numbers::<Float32Type>(kind, cells::float),
            SparkType::Double => self.numbers::<Float64Type>(kind, cells::double),
            &SparkType::Decimal { precision, scale } => {
                self.numbers::<Decimal128Type>(kind, |it| cells::decimal(it, precision, scale))
            }
            SparkType::Timestamp { .. } => {
                self.numbers::<TimestampMicrosecondType>(kind, cells::microseconds)
            }
            SparkType::Date => self.numbers::<Date32Type>(kind, cells::days),
            SparkType::String => self.strings(kind, cells::text),
            SparkType::ObjectId => self.strings(kind, cells::object_id),
            SparkType::Uuid => self.strings(kind, cells::uuid),
            SparkType::Binary => {
                let bytes = self.convert(kind, |value| Some(value.as_binary()?.bytes))?;
                Ok(Arc::new(BinaryArray::from(bytes)))
            }
            SparkType::HiveObjectId => self.hive_object_ids(),
            SparkType::Struct(columns) => self.structs(columns),
            SparkType::Array(element) => self.lists(kind, element),
            SparkType::Map(value) => self.maps(kind, value),
        }
    }

    /// Converts the values that are not null. `convert` gives `None` for one that does not fit.
    fn convert<T>(
        &self,
        kind: &SparkType,
        convert: impl Fn(RawBsonRef<'a>) -> Option<T>,
    ) -> Result<Vec<Option<T>>> {
        let mut converted = Vec::with_capacity(self.values.len());
        for (&value, owner) in self.values.iter().zip(self.owners) {
            converted.push(match value {
                None | Some(RawBsonRef::Null) => None,
                Some(value) => match convert(value) {
                    None if !self.allows_mismatches => {
                        return Err(self.mismatch(value, owner, kind));
                    }
                    fitted => fitted,
                },
            });
        }
        Ok(converted)
    }

    fn mismatch(&self, value: RawBsonRef, owner: &RawDocument, kind: &SparkType) -> Failure {
        Failure::data(format!(
            "the field {} of {} is {}, which does not fit the type {}; give the column another \
             type, or set shardmill.spark.misfits to null",
            self.path,
            json::identify(owner),
            json::brief(value),
            kind.word()
        ))
    }

    fn numbers<T: ArrowPrimitiveType>(
        &self,
        kind: &SparkType,
        convert: impl Fn(RawBsonRef) -> Option<T::Native>,
    ) -> Result<ArrayRef> {
        let numbers = PrimitiveArray::<T>::from_iter(self.convert(kind, convert)?);
        Ok(Arc::new(numbers.with_data_type(kind.arrow())))
    }

    fn strings<T: AsRef<str>>(
        &self,
        kind: &SparkType,
        convert: impl Fn(RawBsonRef<'a>) -> Option<T>,
    ) -> Result<ArrayRef> {
        Ok(Arc::new(StringArray::from_iter(self.convert(kind, convert)?)))
    }

    fn hive_object_ids(&self) -> Result<ArrayRef> {
        let ids = self.convert(&SparkType::HiveObjectId, cells::object_id)?;
        let nulls = presence(&ids);
        let codes = Int32Array::from(vec![HIVE_OBJECT_ID; ids.len()]);
        let parts: Vec<ArrayRef> = vec![Arc::new(StringArray::from(ids)), Arc::new(codes)];
        let structs = StructArray::try_new(arrow_fields(&hive_object_id()), parts, nulls);
        Ok(Arc::new(structs.map_err(Failure::internal)?))
    }

    fn structs(&self, columns: &[SparkColumn]) -> Result<ArrayRef> {
        let documents = self.documents()?;
        let arrays = self.fields_to_arrays(&documents, columns)?;
        let nulls = presence(&documents);
        let structs =
            StructArray::try_new_with_length(arrow_fields(columns), arrays, nulls, documents.len());
        Ok(Arc::new(structs.map_err(Failure::internal)?))
    }

    fn lists(&self, kind: &SparkType, element: &SparkType) -> Result<ArrayRef> {
        // An array is stored as a document, with positions for names.
        let as_document =
            |value: RawBsonRef<'a>| RawDocument::from_bytes(value.as_array()?.as_bytes()).ok();
        let arrays = self.convert(kind, as_document)?;
        let flat = FlatFields::of(&arrays, self.owners)?;
        let path = self.path.clone();
        let elements = ColumnValues { path, values: flat.values, owners: &flat.owners, ..*self };
        let lists = ListArray::try_new(
            element.arrow_field("element"),
            OffsetBuffer::from_lengths(flat.lengths),
            elements.to_array(element)?,
            presence(&arrays),
        );
        Ok(Arc::new(lists.map_err(Failure::internal)?))
    }

    fn maps(&self, kind: &SparkType, value: &SparkType) -> Result<ArrayRef> {
        let documents = self.convert(kind, RawBsonRef::as_document)?;
        let flat = FlatFields::of(&documents, self.owners)?;
        let values = ColumnValues { owners: &flat.owners, ..self.within("*", flat.values) };
        let parts = vec![Arc::new(StringArray::from(flat.names)), values.to_array(value)?];
        let entries = StructArray::try_new(value.arrow_entry(), parts, None);
        let maps = MapArray::try_new(
            value.arrow_entries(),
            OffsetBuffer::from_lengths(flat.lengths),
            entries.map_err(Failure::internal)?,
            presence(&documents),
            false,
        );
        Ok(Arc::new(maps.map_err(Failure::internal)?))
    }

    fn documents(&self) -> Result<Vec<Option<&'a RawDocument>>> {
        self.convert(&SparkType::Struct(Vec::new()), RawBsonRef::as_document)
    }

    /// An array for each of `columns`, given these values as `documents`. It goes through each
    /// document once, however many columns there are.
    fn fields_to_arrays(
        &self,
        documents: &[Option<&'a RawDocument>],
        columns: &[SparkColumn],
    ) -> Result<Vec<ArrayRef>> {
        let mut by_name = HashMap::new();
        for column in columns {
            by_name.insert(column.path[0].as_str(), vec![None; documents.len()]);
        }
        for (row, document) in documents.iter().enumerate() {
            let Some(document) = document else { continue };
            for field in document.iter_elements() {
                let field = field?;
                if let Some(values) = by_name.get_mut(field.key().as_str()) {
                    values[row].get_or_insert(field.value()?);
                }
            }
        }

        let mut arrays = Vec::new();
        for column in columns {
            let outermost = column.path[0].as_str();
            let mut values = self.within(outermost, by_name[outermost].clone());
            for name in &column.path[1..] {
                values = values.field(name)?;
            }
            arrays.push(values.to_array(&column.kind)?);
        }
        Ok(arrays)
    }

    /// The field `name` of each of these values.
    fn field(&self, name: &str) -> Result<Self> {
        let mut values = Vec::new();
        for document in self.documents()? {
            values.push(match document {
                Some(document) => document.get(name)?,
                None => None,
            });
        }
        Ok(self.within(name, values))
    }

    fn within(&self, name: &str, values: Vec<Option<RawBsonRef<'a>>>) -> Self {
        let path = if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) };
        Self { path, values, ..*self }
    }
}

fn presence<T>(values: &[Option<T>]) -> Option<NullBuffer> {
    Some(values.iter().map(Option::is_some).collect())
}

/// All the fields of some documents, one after another.
#[derive(Default)]
struct FlatFields<'a> {
    names: Vec<&'a str>,
    values: Vec<Option<RawBsonRef<'a>>>,
    owners: Vec<&'a RawDocument>,
    /// How many each document has.
    lengths: Vec<usize>,
}

impl<'a> FlatFields<'a> {
    fn of(documents: &[Option<&'a RawDocument>], owners: &[&'a RawDocument]) -> Result<Self> {
        let mut flat = Self::default();
        for (document, owner) in documents.iter().zip(owners) {
            let before = flat.values.len();
            for field in document.iter().copied().flatten() {
                let (name, value) = field?;
                flat.names.push(name.as_str());
                flat.values.push(Some(value));
                flat.owners.push(owner);
            }
            flat.lengths.push(flat.values.len() - before);
        }
        Ok(flat)
    }
}
