//! Takes results apart into columns, and writes those a row group at a time.

use std::{io::Write, mem, ops::Range, sync::Arc};

use bson::{RawBsonRef, RawDocument};
use indexmap::IndexMap;
use parquet::{
    basic::{Compression, LogicalType, Repetition},
    errors::ParquetError,
    file::{metadata::KeyValue, properties::WriterProperties, writer::SerializedFileWriter},
    schema::types::{SchemaDescriptor, Type},
};
use shardmill_common::{Failure, MIB, Result, datum, json};
use smallvec::{SmallVec, smallvec};

use super::{
    column_type::{ColumnType, index_of},
    documents::{BSON_TYPES_KEY, BsonTypesV1},
    leaf::{LeafColumn, LeafType, Levels},
};

/// Of results as BSON, and of their levels. The columns in memory take about as much.
const ROW_GROUP_BYTES: usize = 24 * MIB;

pub struct ParquetWriter<W: Write + Send> {
    file: SerializedFileWriter<W>,
    root: SchemaField,
    columns: Vec<LeafColumn>,
    waiting_bytes: usize,
}

struct SchemaField {
    content: FieldContents,
    /// The columns that it is, or has under it.
    columns: Range<usize>,
}

enum FieldContents {
    Leaf,
    /// With the level at which its elements repeat.
    List(Box<SchemaField>, i16),
    Struct {
        fields: IndexMap<String, SchemaField>,
        are_chosen: bool,
    },
}

/// A value that its column cannot hold.
struct Misfit {
    /// From the inside out.
    path: Vec<String>,
    problem: String,
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(of_results: &ColumnType, out: W) -> Result<Self> {
        let (mut fields, are_chosen) = match of_results.clone() {
            ColumnType::Struct { fields, are_chosen } => (fields, are_chosen),
            _ => (IndexMap::new(), false),
        };
        // Parquet has no file without a column.
        if fields.is_empty() {
            fields.insert("_id".into(), ColumnType::Unknown);
        }
        let mut columns = Vec::new();
        let (root, schema) =
            lay_out("schema", &ColumnType::Struct { fields, are_chosen }, 0, &mut columns)
                .map_err(unwritten)?;
        let schema = Type::group_type_builder("schema").with_fields(schema.get_fields().into());
        let schema = Arc::new(schema.build().map_err(unwritten)?);

        let described = SchemaDescriptor::new(schema.clone());
        let paths_of = |leaf| {
            let of_leaf =
                described.columns().iter().zip(&columns).filter(|(_, it)| it.leaf == leaf);
            of_leaf.map(|(column, _)| column.path().parts().to_vec()).collect()
        };
        let types = BsonTypesV1 {
            object_ids: paths_of(LeafType::ObjectId),
            json: paths_of(LeafType::Json),
        };
        let types = KeyValue::new(BSON_TYPES_KEY.into(), serde_json::to_string(&types).ok());
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_key_value_metadata(Some(vec![types]));
        let file =
            SerializedFileWriter::new(out, schema, properties.build().into()).map_err(unwritten)?;
        Ok(Self { file, root, columns, waiting_bytes: 0 })
    }

    pub fn write(&mut self, result: &RawDocument) -> Result<()> {
        // The row itself is always there, so it has no level.
        let levels = Levels { definition: -1, repetition: 0 };
        self.root.push(result.into(), levels, &mut self.columns).map_err(|mut misfit| {
            misfit.path.reverse();
            let (result, path) = (json::identify(result), misfit.path.join("."));
            Failure::data(format!("{result} does not fit the Parquet schema: its field {path} {}", misfit.problem))
                .advise("give the field a type in shardmill.output.schema, where json and text take any value")
        })?;
        self.waiting_bytes += result.as_bytes().len() + size_of::<Levels>() * self.columns.len();
        if self.waiting_bytes >= ROW_GROUP_BYTES {
            self.end_row_group().map_err(unwritten)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        if self.waiting_bytes > 0 {
            self.end_row_group().map_err(unwritten)?;
        }
        self.file.close().map(drop).map_err(unwritten)
    }

    fn end_row_group(&mut self) -> Result<(), ParquetError> {
        self.waiting_bytes = 0;
        let mut group = self.file.next_row_group()?;
        for column in &mut self.columns {
            if let Some(mut out) = group.next_column()? {
                column.drain_into(&mut out)?;
                out.close()?;
            }
        }
        group.close().map(drop)
    }
}

/// Adds the field's columns. `lists` is the number of those that it lies in.
fn lay_out(
    name: &str,
    column_type: &ColumnType,
    lists: i16,
    columns: &mut Vec<LeafColumn>,
) -> Result<(SchemaField, Type), ParquetError> {
    let first = columns.len();
    let group = |name| Type::group_type_builder(name).with_repetition(Repetition::OPTIONAL);
    let mut leaf = |leaf: LeafType| {
        columns.push(LeafColumn::new(leaf));
        leaf.to_parquet(name).map(|schema| (FieldContents::Leaf, schema))
    };
    let (content, schema) = match column_type {
        ColumnType::Unknown => leaf(LeafType::String)?,
        ColumnType::Inferred(own) | ColumnType::Given(own) => leaf(*own)?,
        // Parquet has no struct without a field.
        ColumnType::Struct { fields, .. } if fields.is_empty() => leaf(LeafType::Json)?,
        ColumnType::Struct { fields: types, are_chosen } => {
            let (mut fields, mut schemas) = (IndexMap::new(), Vec::new());
            for (name, column_type) in types {
                let (field, schema) = lay_out(name, column_type, lists, columns)?;
                fields.insert(name.clone(), field);
                schemas.push(Arc::new(schema));
            }
            (
                FieldContents::Struct { fields, are_chosen: *are_chosen },
                group(name).with_fields(schemas).build()?,
            )
        }
        ColumnType::List(element) => {
            let (element, schema) = lay_out("element", element, lists + 1, columns)?;
            let repeated = group("list")
                .with_repetition(Repetition::REPEATED)
                .with_fields(vec![schema.into()]);
            let list = group(name).with_logical_type(Some(LogicalType::List));
            (
                FieldContents::List(element.into(), lists + 1),
                list.with_fields(vec![repeated.build()?.into()]).build()?,
            )
        }
    };
    Ok((SchemaField { content, columns: first..columns.len() }, schema))
}

impl SchemaField {
    /// `levels` are those of what holds it.
    fn push(
        &self,
        value: RawBsonRef,
        levels: Levels,
        columns: &mut [LeafColumn],
    ) -> Result<(), Misfit> {
        let present = Levels { definition: levels.definition + 1, ..levels };
        match (&self.content, value) {
            (_, RawBsonRef::Null | RawBsonRef::Undefined) => self.push_null(levels, columns),
            (FieldContents::Leaf, _) => {
                let column = &mut columns[self.columns.start];
                column
                    .push(value, present)
                    .ok_or_else(|| Misfit::of(value, &column.leaf.name()))?;
            }
            (FieldContents::List(..), RawBsonRef::Array(values)) if values.is_empty() => {
                self.push_null(present, columns);
            }
            (FieldContents::List(element, repeated), RawBsonRef::Array(values)) => {
                let mut levels = Levels { definition: present.definition + 1, ..levels };
                for value in values.into_iter().flatten() {
                    element.push(value, levels, columns)?;
                    levels.repetition = *repeated;
                }
            }
            (FieldContents::Struct { fields, are_chosen }, RawBsonRef::Document(document)) => {
                let mut is_seen: SmallVec<[bool; 32]> = smallvec![false; fields.len()];
                for (position, (name, value)) in datum::fields(document).flatten().enumerate() {
                    let pushed = match index_of(fields, name, position) {
                        None if *are_chosen => continue,
                        None => Err(Misfit::new("is in no column")),
                        Some(index) if mem::replace(&mut is_seen[index], true) => {
                            Err(Misfit::new("is there twice"))
                        }
                        Some(index) => fields[index].push(value, present, columns),
                    };
                    pushed.map_err(|misfit| misfit.inside(name))?;
                }
                for (field, _) in fields.values().zip(is_seen).filter(|(_, is_seen)| !is_seen) {
                    field.push_null(present, columns);
                }
            }
            (FieldContents::List(..), _) => return Err(Misfit::of(value, "list")),
            (FieldContents::Struct { .. }, _) => return Err(Misfit::of(value, "struct")),
        }
        Ok(())
    }

    fn push_null(&self, levels: Levels, columns: &mut [LeafColumn]) {
        columns[self.columns.clone()].iter_mut().for_each(|column| column.push_null(levels));
    }
}

impl Misfit {
    fn new(problem: &str) -> Self {
        Self { path: Vec::new(), problem: problem.into() }
    }

    fn of(value: RawBsonRef, column_type: &str) -> Self {
        Self::new(&format!("is {}, and the column's type is {column_type}", json::brief(value)))
    }

    fn inside(mut self, name: &str) -> Self {
        self.path.push(name.into());
        self
    }
}

fn unwritten(error: ParquetError) -> Failure {
    match error {
        ParquetError::External(cause) => Failure::unavailable(cause).during("cannot write Parquet"),
        other => Failure::internal(other),
    }
}
