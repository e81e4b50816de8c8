//! Turns results into mutations, and refuses any that the table would not take.

use bson::{RawBsonRef, RawDocument};
use scylla::{
    cluster::metadata::ColumnType,
    serialize::{value::SerializeValue, writers::CellWriter},
    value::CqlValue,
};
use shardmill_common::{Failure, Result, json};
use xxhash_rust::xxh3::xxh3_128;

use super::{
    assignment::{ColumnAssigner, unwrapped},
    mutation::{Mutation, MutationScope, StagedCell},
    output::TableOutput,
    target::TargetTable,
};
use crate::{
    schema::ColumnRole,
    values::{canonical, from_bson},
};

/// The most that a partition's key may have, and a row's clustering values.
const MAX_KEY_BYTES: usize = u16::MAX as usize;
/// What the server adds to each part of a partition key that has several.
const KEY_PART_BYTES: usize = 3;

pub struct MutationEncoder<'a> {
    target: &'a TargetTable,
    assigner: ColumnAssigner<'a>,
    skips_nulls: bool,
    /// For each column, the cells of its last static mutation. A copy has them again in every row.
    last_static: Vec<Vec<u8>>,
}

/// What a result does to one column.
enum ColumnWrite {
    Unset,
    Null,
    Set { value: CqlValue, bytes: Vec<u8> },
}

impl ColumnWrite {
    fn cell(&self) -> StagedCell<'_> {
        match self {
            Self::Unset => StagedCell::Unset,
            Self::Null => StagedCell::Null,
            Self::Set { bytes, .. } => StagedCell::Bytes(bytes),
        }
    }

    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Set { bytes, .. } => Some(bytes),
            Self::Unset | Self::Null => None,
        }
    }
}

impl<'a> MutationEncoder<'a> {
    pub fn new(target: &'a TargetTable, output: &TableOutput) -> Result<Self> {
        Ok(Self {
            target,
            assigner: ColumnAssigner::new(&target.schema, output.assigned.as_deref())?,
            skips_nulls: output.skips_nulls,
            last_static: vec![Vec::new(); target.kinds.len()],
        })
    }

    /// Gives `emit` the mutations of one document of a result file.
    pub fn encode(
        &mut self,
        result: &RawDocument,
        mut emit: impl FnMut(Mutation) -> Result<()>,
    ) -> Result<()> {
        let target = self.target;
        let misfit = |failure: Failure| {
            let result = json::identify(unwrapped(result));
            failure.during(format_args!("{result} does not fit {}", target.schema.table))
        };
        let writes = self.writes(result).map_err(misfit)?;
        let partition = self.key(&writes, ColumnRole::Partition).map_err(misfit)?;

        if !self.is_static_only(&writes) {
            let clustering = self.key(&writes, ColumnRole::Clustering).map_err(misfit)?;
            let identity = xxh3_128(&[&[0][..], &partition, &clustering].concat());
            let cells = self.cells(MutationScope::Row, &writes, |_| true);
            emit(Mutation { scope: MutationScope::Row, identity, cells: &cells })?;
        }
        for column in self.columns(ColumnRole::Static) {
            let is_written =
                |other: usize| other == column || target.schema.columns[other].role.is_key();
            let cells = self.cells(MutationScope::StaticCell, &writes, is_written);
            if writes[column].cell() != StagedCell::Unset && cells != self.last_static[column] {
                let identity = xxh3_128(&[&[1][..], &partition, &column.to_be_bytes()].concat());
                emit(Mutation { scope: MutationScope::StaticCell, identity, cells: &cells })?;
                self.last_static[column] = cells;
            }
        }
        Ok(())
    }

    fn columns(&self, role: ColumnRole) -> impl Iterator<Item = usize> + use<'a> {
        let columns = &self.target.schema.columns;
        (0..columns.len()).filter(move |&column| columns[column].role == role)
    }

    fn writes(&self, result: &RawDocument) -> Result<Vec<ColumnWrite>> {
        let columns = self.target.schema.columns.iter().zip(&self.target.kinds);
        let mut writes = Vec::new();
        for (value, (column, kind)) in self.assigner.assign(result)?.into_iter().zip(columns) {
            let max_bytes = self.target.max_bytes[writes.len()];
            let in_column = |failure: Failure| {
                failure.during(format_args!("the column {} ({})", column.name, column.type_name))
            };
            let write = self.write(value, kind).map_err(in_column)?;
            if write.bytes().is_some_and(|bytes| bytes.len() > max_bytes) {
                return Err(in_column(Failure::data(format!(
                    "its index takes at most {max_bytes} bytes"
                ))));
            }
            writes.push(write);
        }
        Ok(writes)
    }

    fn write(&self, value: Option<RawBsonRef>, kind: &ColumnType) -> Result<ColumnWrite> {
        let Some(value) = value else { return Ok(ColumnWrite::Unset) };
        Ok(match from_bson(value, kind)? {
            Some(value) => ColumnWrite::Set { bytes: serialized(&value, kind)?, value },
            None if self.skips_nulls => ColumnWrite::Unset,
            None => ColumnWrite::Null,
        })
    }

    /// Whether a result is how a partition reads that has static values and no row.
    fn is_static_only(&self, writes: &[ColumnWrite]) -> bool {
        let has_any = |role| self.columns(role).any(|column| writes[column].bytes().is_some());
        has_any(ColumnRole::Static)
            && !has_any(ColumnRole::Clustering)
            && !has_any(ColumnRole::Regular)
    }

    /// Checks a part of the primary key. Two give the same bytes if they are one to the server.
    fn key(&self, writes: &[ColumnWrite], role: ColumnRole) -> Result<Vec<u8>> {
        let is_composite = role == ColumnRole::Partition && self.columns(role).count() > 1;
        let mut key = Vec::new();
        let mut stored_bytes = 0;
        for column in self.columns(role) {
            let name = &self.target.schema.columns[column].name;
            let ColumnWrite::Set { value, bytes } = &writes[column] else {
                return Err(Failure::data(format!(
                    "it has no value for {name}, of the primary key"
                )));
            };
            if bytes.is_empty() && role == ColumnRole::Partition && !is_composite {
                return Err(Failure::data(format!("the partition key, {name}, may not be empty")));
            }
            stored_bytes += bytes.len() + if is_composite { KEY_PART_BYTES } else { 0 };
            if stored_bytes > MAX_KEY_BYTES {
                return Err(Failure::data(format!(
                    "{name} makes its key over {MAX_KEY_BYTES} bytes"
                )));
            }
            // Partitions are told apart by their bytes, and rows by their values.
            let canonical = canonical(value.clone(), role == ColumnRole::Clustering);
            StagedCell::Bytes(&serialized(&canonical, &self.target.kinds[column])?)
                .append_to(&mut key);
        }
        Ok(key)
    }

    fn cells(
        &self,
        scope: MutationScope,
        writes: &[ColumnWrite],
        is_written: impl Fn(usize) -> bool,
    ) -> Vec<u8> {
        let mut cells = Vec::new();
        for (number, column) in self.target.schema.columns.iter().enumerate() {
            if scope.has(column.role) {
                let cell =
                    if is_written(number) { writes[number].cell() } else { StagedCell::Unset };
                cell.append_to(&mut cells);
            }
        }
        cells
    }
}

fn serialized(value: &CqlValue, kind: &ColumnType) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    value.serialize(kind, CellWriter::new_without_size(&mut bytes)).map_err(Failure::data)?;
    Ok(bytes)
}
