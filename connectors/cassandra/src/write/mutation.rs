//! A checked write, as version 1 of the journal stages it. The layout is frozen.
//!
//! ```text
//! mutation = scope (1 byte: 0 a row, 1 a static cell) | identity (16) | length of the cells (4) | cells
//! cell     = length (4, where -1 is null and -2 unset) | the value, as CQL's protocol has it
//! ```
//!
//! Numbers are big-endian. A block is mutations end to end. There is a cell for each column of the
//! mutation's scope, in the order that the job's entry lists them.

use scylla::serialize::{
    SerializationError,
    row::{RowSerializationContext, SerializeRow},
    writers::RowWriter,
};
use shardmill_common::{Failure, Result};

use crate::schema::ColumnRole;

const NULL: i32 = -1;
const UNSET: i32 = -2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MutationScope {
    Row = 0,
    /// Each row of a partition repeats its static values, so they are written apart from the rows.
    StaticCell = 1,
}

impl MutationScope {
    pub fn has(self, role: ColumnRole) -> bool {
        match self {
            Self::Row => role != ColumnRole::Static,
            Self::StaticCell => matches!(role, ColumnRole::Partition | ColumnRole::Static),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mutation<'a> {
    pub scope: MutationScope,
    /// A hash of what it writes to: a row's primary key, or a partition's key and a column.
    pub identity: u128,
    pub cells: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StagedCell<'a> {
    Unset,
    Null,
    Bytes(&'a [u8]),
}

impl StagedCell<'_> {
    pub fn append_to(self, cells: &mut Vec<u8>) {
        let (length, bytes) = match self {
            Self::Unset => (UNSET, &[][..]),
            Self::Null => (NULL, &[][..]),
            Self::Bytes(bytes) => (bytes.len() as i32, bytes),
        };
        cells.extend(length.to_be_bytes());
        cells.extend(bytes);
    }
}

impl<'a> Mutation<'a> {
    pub fn append_to(self, block: &mut Vec<u8>) {
        block.push(self.scope as u8);
        block.extend(self.identity.to_be_bytes());
        block.extend((self.cells.len() as u32).to_be_bytes());
        block.extend(self.cells);
    }

    pub fn all_in(mut block: &'a [u8]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        while !block.is_empty() {
            all.push(
                Self::take(&mut block).ok_or_else(|| Failure::data("a staged block is damaged"))?,
            );
        }
        Ok(all)
    }

    fn take(block: &mut &'a [u8]) -> Option<Self> {
        let scope = match take_array(block)? {
            [0] => MutationScope::Row,
            [1] => MutationScope::StaticCell,
            _ => return None,
        };
        let identity = u128::from_be_bytes(take_array(block)?);
        let length = u32::from_be_bytes(take_array(block)?) as usize;
        Some(Self { scope, identity, cells: block.split_off(..length)? })
    }

    pub fn each_cell(self) -> impl Iterator<Item = StagedCell<'a>> {
        let mut rest = self.cells;
        std::iter::from_fn(move || match i32::from_be_bytes(take_array(&mut rest)?) {
            UNSET => Some(StagedCell::Unset),
            NULL => Some(StagedCell::Null),
            length => rest.split_off(..usize::try_from(length).ok()?).map(StagedCell::Bytes),
        })
    }
}

fn take_array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Its cells are the values of its scope's `INSERT`.
impl SerializeRow for Mutation<'_> {
    fn serialize(
        &self,
        _context: &RowSerializationContext,
        row: &mut RowWriter,
    ) -> Result<(), SerializationError> {
        for cell in self.each_cell() {
            let writer = row.make_cell_writer();
            match cell {
                StagedCell::Unset => writer.set_unset(),
                StagedCell::Null => writer.set_null(),
                StagedCell::Bytes(bytes) => {
                    writer.set_value(bytes).map_err(SerializationError::new)?
                }
            };
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_as_it_was() {
        let stored = b"\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x07\0\0\0\x0e\
                       \0\0\0\x02hi\xff\xff\xff\xfe\xff\xff\xff\xff";
        let expected = [StagedCell::Bytes(b"hi"), StagedCell::Unset, StagedCell::Null];
        let mut cells = Vec::new();
        expected.iter().for_each(|cell| cell.append_to(&mut cells));
        let mutation = Mutation { scope: MutationScope::StaticCell, identity: 7, cells: &cells };

        let mut block = Vec::new();
        mutation.append_to(&mut block);
        assert_eq!(block, stored);
        assert_eq!(Mutation::all_in(stored).unwrap(), [mutation]);
        assert!(mutation.each_cell().eq(expected));
        assert!((1..stored.len()).all(|end| Mutation::all_in(&stored[..end]).is_err()));
    }
}
