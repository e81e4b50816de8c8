//! Merges sorted segments into one stream of keys, each with a stream of values.

use std::{
    cmp::Ordering,
    collections::{BinaryHeap, VecDeque, binary_heap::PeekMut},
    ops::Range,
};

use shardmill_common::Result;

use super::{
    BlockReader, BlockWriter, Segment,
    record::{BLOCK_BYTES, Record},
};
use crate::{runtime::ValueStream, scratch::Scratch};

/// Bounds the files that one task has open.
const MAX_WIDTH: usize = 64;

pub struct Merger {
    runs: BinaryHeap<Run>,
    /// The first run's record has been handed out, and must be stepped past before anything else.
    is_spent: bool,
    /// The encoded key that [`Self::next_key`] last gave.
    current: Vec<u8>,
    /// Keeps the file of earlier passes.
    _passes: Option<BlockWriter>,
}

/// A segment, at one of its records.
struct Run {
    order: usize,
    reader: BlockReader,
    block: Vec<u8>,
    record: Range<usize>,
    encoded: Range<usize>,
}

impl Merger {
    /// If `segments` do not all fit in `memory_bytes` at once, some are first merged to disk.
    pub fn open(
        segments: Vec<Segment>,
        scratch: &Scratch,
        memory_bytes: usize,
        check_stop: impl Fn() -> Result<()>,
    ) -> Result<Self> {
        let mut segments: VecDeque<_> =
            segments.into_iter().filter(|segment| !segment.range.is_empty()).collect();
        let mut passes = None;
        loop {
            let mut bytes = 0;
            let fitting = segments.iter().take(MAX_WIDTH).take_while(|segment| {
                bytes += segment.largest_block;
                bytes <= memory_bytes as u64
            });
            let width = fitting.count().max(2);
            if width >= segments.len() {
                return Ok(Self { _passes: passes, ..Self::over(segments)? });
            }
            let writer = match &mut passes {
                Some(writer) => writer,
                none => none.insert(BlockWriter::new(scratch.new_file()?, BLOCK_BYTES)),
            };
            // The last pass takes no more than it must, since whatever it takes is written again.
            let width = width.min(segments.len() - width + 1);
            let merged = Self::over(segments.drain(..width))?.write_to(writer, &check_stop)?;
            segments.push_back(merged);
        }
    }

    fn over(segments: impl IntoIterator<Item = Segment>) -> Result<Self> {
        let mut runs = BinaryHeap::new();
        for (order, segment) in segments.into_iter().enumerate() {
            let mut run = Run {
                order,
                reader: BlockReader::open(segment)?,
                block: Vec::new(),
                record: 0..0,
                encoded: 0..0,
            };
            if run.advance()? {
                runs.push(run);
            }
        }
        Ok(Self { runs, is_spent: false, current: Vec::new(), _passes: None })
    }

    /// Moves to the next key, past any values that were left unread, and puts it in `key`.
    pub fn next_key(&mut self, key: &mut Vec<u8>) -> Result<Option<KeyValues<'_>>> {
        while KeyValues::of(self).next_chunk()?.is_some() {}
        let Some(record) = self.runs.peek().and_then(Run::record) else { return Ok(None) };
        record.key.as_bytes().clone_into(key);
        record.encoded.clone_into(&mut self.current);
        Ok(Some(KeyValues::of(self)))
    }

    /// The encoded key that comes next, past any values that were left unread.
    pub fn peek(&mut self) -> Result<Option<&[u8]>> {
        while KeyValues::of(self).next_chunk()?.is_some() {}
        Ok(self.runs.peek().and_then(Run::record).map(|record| record.encoded))
    }

    /// Writes everything as one segment.
    pub fn write_to(
        mut self,
        writer: &mut BlockWriter,
        check_stop: impl Fn() -> Result<()>,
    ) -> Result<Segment> {
        while let Some(record) = self.runs.peek().and_then(Run::record) {
            check_stop()?;
            record.write(writer)?;
            self.step()?;
        }
        writer.cut()
    }

    fn step(&mut self) -> Result<()> {
        if let Some(mut run) = self.runs.peek_mut()
            && !run.advance()?
        {
            PeekMut::pop(run);
        }
        Ok(())
    }
}

/// The values of the key that a merger is at.
pub struct KeyValues<'a> {
    merger: &'a mut Merger,
    has_partials: bool,
}

impl<'a> KeyValues<'a> {
    fn of(merger: &'a mut Merger) -> Self {
        Self { merger, has_partials: false }
    }
}

impl ValueStream for KeyValues<'_> {
    fn next_chunk(&mut self) -> Result<Option<&[u8]>> {
        let merger = &mut *self.merger;
        if std::mem::take(&mut merger.is_spent) {
            merger.step()?;
        }
        let record = merger
            .runs
            .peek()
            .and_then(Run::record)
            .filter(|record| record.encoded == merger.current);
        merger.is_spent = record.is_some();
        self.has_partials |= record.is_some_and(|record| record.has_partials);
        Ok(record.map(|record| record.values))
    }

    fn had_partials(&self) -> bool {
        self.has_partials
    }
}

impl Run {
    fn record(&self) -> Option<Record<'_>> {
        Record::take(&mut &self.block[self.record.clone()])
    }

    /// Returns false at the end of the segment.
    fn advance(&mut self) -> Result<bool> {
        let mut start = self.record.end;
        if start == self.block.len() {
            if !self.reader.read(&mut self.block)? {
                return Ok(false);
            }
            start = 0;
        }
        let mut rest = &self.block[start..];
        let record = Record::take(&mut rest)
            .ok_or_else(|| self.reader.segment.unreadable("a record is cut short"))?;
        let encoded_at = start + Record::HEADER_BYTES;
        (self.record, self.encoded) =
            (start..self.block.len() - rest.len(), encoded_at..encoded_at + record.encoded.len());
        Ok(true)
    }
}

/// Reversed, because the heap gives its greatest first.
impl Ord for Run {
    fn cmp(&self, other: &Self) -> Ordering {
        (&other.block[other.encoded.clone()], other.order)
            .cmp(&(&self.block[self.encoded.clone()], self.order))
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Run {}
