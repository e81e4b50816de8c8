//! A join's merged stream, a key at a time. Each side's values can be read again and again, from disk if they are many.

use bson::RawBsonRef;
use shardmill_common::{Result, datum::Datum};

use super::{BLOCK_BYTES, BlockReader, BlockWriter, Merger, Segment};
use crate::{runtime::ValueStream, scratch::Scratch};

pub struct Sides<'a> {
    merger: Merger,
    scratch: &'a Scratch,
    /// For each side.
    memory_bytes: usize,
    key: Vec<u8>,
    pub values: Vec<Spool>,
}

#[derive(Default)]
pub struct Spool {
    spilled: Option<(BlockWriter, Segment)>,
    /// The values, unless they have spilled.
    held: Vec<u8>,
}

impl Spool {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.spilled.is_none()
    }

    /// The values back to back, if they fit in memory.
    pub fn in_memory(&self) -> Option<&[u8]> {
        self.spilled.is_none().then_some(&self.held)
    }

    pub fn each(&self, visit: &mut dyn FnMut(Datum) -> Result<()>) -> Result<()> {
        let Some((_, segment)) = &self.spilled else {
            return Datum::all(&self.held).try_for_each(visit);
        };
        let (mut reader, mut block) = (BlockReader::open(segment.clone())?, Vec::new());
        while reader.read(&mut block)? {
            Datum::all(&block).try_for_each(&mut *visit)?;
        }
        Ok(())
    }

    fn fill(
        &mut self,
        values: &mut dyn ValueStream,
        scratch: &Scratch,
        memory_bytes: usize,
    ) -> Result<()> {
        while self.held.len() <= memory_bytes {
            let Some(chunk) = values.next_chunk()? else { return Ok(()) };
            self.held.extend_from_slice(chunk);
        }
        let mut file = BlockWriter::new(scratch.new_file()?, BLOCK_BYTES);
        let mut write = |chunk: &[u8]| {
            Datum::all(chunk).try_for_each(|it| file.append(|out| out.extend(it.as_bytes())))
        };
        write(&std::mem::take(&mut self.held))?;
        while let Some(chunk) = values.next_chunk()? {
            write(chunk)?;
        }
        let segment = file.cut()?;
        self.spilled = Some((file, segment));
        Ok(())
    }
}

impl<'a> Sides<'a> {
    pub fn new(merger: Merger, count: usize, scratch: &'a Scratch, memory_bytes: usize) -> Self {
        let values = (0..count).map(|_| Spool::default()).collect();
        Self { merger, scratch, memory_bytes: memory_bytes / count.max(1), key: Vec::new(), values }
    }

    pub fn key(&self) -> Result<Datum<'_>> {
        Datum::first(&self.key)
    }

    /// Returns false at the end. Null equals nothing, so each side's null key comes alone.
    pub fn advance(&mut self) -> Result<bool> {
        for spool in &mut self.values {
            spool.spilled = None;
            spool.held.clear();
        }
        let mut current: Option<Vec<u8>> = None;
        while let Some((&side, encoded)) = self.merger.peek()?.and_then(<[u8]>::split_last) {
            if current.get_or_insert_with(|| encoded.into()) != encoded {
                break;
            }
            if let Some(mut values) = self.merger.next_key(&mut self.key)? {
                self.values[usize::from(side)].fill(
                    &mut values,
                    self.scratch,
                    self.memory_bytes,
                )?;
            }
            if self.key()?.value()? == RawBsonRef::Null {
                break;
            }
        }
        Ok(current.is_some())
    }
}
