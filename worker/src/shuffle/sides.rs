//! A join's merged input, a key at a time, with each side's values kept apart.
//!
//! They are gathered before any is used, since a join must know which sides have the key, and may
//! go through a side many times.

use std::mem;

use bson::RawBsonRef;
use shardmill_common::{Result, datum::Datum};
use tempfile::TempPath;

use super::{
    block::{BLOCK_BYTES, BlockReader, BlockWriter},
    merge::Merger,
};
use crate::scratch::Scratch;

pub struct Sides<'a> {
    merger: Merger,
    scratch: &'a Scratch,
    memory_bytes_per_side: usize,
    key: Vec<u8>,
    spools: Vec<Spool>,
}

impl<'a> Sides<'a> {
    pub fn new(merger: Merger, count: usize, scratch: &'a Scratch, memory_bytes: usize) -> Self {
        Self {
            merger,
            scratch,
            memory_bytes_per_side: memory_bytes / count.max(1),
            key: Vec::new(),
            spools: (0..count).map(|_| Spool::default()).collect(),
        }
    }

    /// Returns false at the end. Null equals nothing, so each side's null key comes alone.
    pub fn next_key(&mut self) -> Result<bool> {
        for spool in &mut self.spools {
            spool.clear();
        }
        let mut current: Option<Vec<u8>> = None;
        while let Some([encoded @ .., side]) = self.merger.peek_encoded()? {
            match &current {
                None => current = Some(encoded.into()),
                Some(current) if current == encoded => {}
                Some(_) => break,
            }
            let spool = &mut self.spools[usize::from(*side)];
            self.merger.next_key(&mut self.key)?;
            spool.fill(&mut self.merger, self.scratch, self.memory_bytes_per_side)?;
            if self.key()?.value()? == RawBsonRef::Null {
                break;
            }
        }
        Ok(current.is_some())
    }

    pub fn key(&self) -> Result<Datum<'_>> {
        Datum::first(&self.key)
    }

    /// The key's values on each side.
    pub fn spools(&self) -> &[Spool] {
        &self.spools
    }

    /// Some more of the key's values on one side, back to back, or `None` at their end.
    pub fn next_values(&mut self, side: usize) -> Result<Option<&[u8]>> {
        match self.spools.get_mut(side) {
            Some(spool) => spool.next_values(),
            None => Ok(None),
        }
    }
}

/// One side's values for one key: in memory, or on disk if they are many.
#[derive(Default)]
pub struct Spool {
    /// All the values or, if they have spilled, the block of them that was read last.
    held: Vec<u8>,
    /// Whether [`Self::next_values`] has given values that have not spilled.
    is_spent: bool,
    spilled: Option<SpilledValues>,
}

struct SpilledValues {
    reader: BlockReader,
    _file: TempPath,
}

impl Spool {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.spilled.is_none()
    }

    /// Goes through all the values from the first. It can be called any number of times.
    pub fn for_each(&self, visit: &mut dyn FnMut(Datum) -> Result<()>) -> Result<()> {
        let mut visit_all = |values: &[u8]| -> Result<()> {
            for value in Datum::all(values) {
                visit(value)?;
            }
            Ok(())
        };
        let Some(spilled) = &self.spilled else { return visit_all(&self.held) };
        let mut reader = BlockReader::open(spilled.reader.segment().clone())?;
        let mut block = Vec::new();
        while reader.read(&mut block)? {
            visit_all(&block)?;
        }
        Ok(())
    }

    fn next_values(&mut self) -> Result<Option<&[u8]>> {
        let has_more = match &mut self.spilled {
            Some(spilled) => spilled.reader.read(&mut self.held)?,
            None => !mem::replace(&mut self.is_spent, true) && !self.held.is_empty(),
        };
        Ok(if has_more { Some(&self.held) } else { None })
    }

    fn clear(&mut self) {
        self.held.clear();
        self.is_spent = false;
        self.spilled = None;
    }

    /// Takes the values of the key that `merger` is at.
    fn fill(&mut self, merger: &mut Merger, scratch: &Scratch, memory_bytes: usize) -> Result<()> {
        while self.held.len() <= memory_bytes {
            let Some(values) = merger.next_values()? else { return Ok(()) };
            self.held.extend_from_slice(values);
        }
        let mut file = BlockWriter::create(scratch, BLOCK_BYTES)?;
        write_values(&mem::take(&mut self.held), &mut file)?;
        while let Some(values) = merger.next_values()? {
            write_values(values, &mut file)?;
        }
        let reader = BlockReader::open(file.end_segment()?)?;
        self.spilled = Some(SpilledValues { reader, _file: file.close() });
        Ok(())
    }
}

/// One by one, so that blocks stay small.
fn write_values(values: &[u8], file: &mut BlockWriter) -> Result<()> {
    for value in Datum::all(values) {
        file.append(|out| out.extend_from_slice(value.as_bytes()))?;
    }
    Ok(())
}
