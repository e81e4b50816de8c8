//! Merges sorted segments into one cursor over keys, each with a stream of values.

use std::{
    cmp::Ordering,
    collections::{BinaryHeap, VecDeque, binary_heap::PeekMut},
    mem,
    ops::Range,
};

use shardmill_common::Result;
use shardmill_languages::Watchdog;

use super::{
    block::{BLOCK_BYTES, BlockReader, BlockWriter, Segment},
    record::ShuffleRecord,
};
use crate::scratch::Scratch;

/// Bounds the files that one task has open.
const MAX_WIDTH: usize = 64;

#[derive(Default)]
pub struct Merger {
    cursors: BinaryHeap<SegmentCursor>,
    /// The first cursor's record has been handed out, and must be stepped past before all else.
    is_spent: bool,
    /// The encoded key that [`Self::next_key`] last gave.
    current: Vec<u8>,
    had_partials: bool,
    /// Keeps the file of earlier passes.
    _passes: Option<BlockWriter>,
}

impl Merger {
    /// If `segments` do not all fit in `memory_bytes` at once, some are first merged to disk.
    pub fn open(
        segments: Vec<Segment>,
        scratch: &Scratch,
        memory_bytes: usize,
        watchdog: &Watchdog,
    ) -> Result<Self> {
        let mut unmerged = VecDeque::from(segments);
        unmerged.retain(|segment| segment.bytes() > 0);
        // Only neighbours are merged, and in their place, so that a key's values keep their order.
        let mut merged = VecDeque::new();
        let mut passes = None;
        loop {
            let count = merged.len() + unmerged.len();
            let width = how_many_fit(merged.iter().chain(&unmerged), memory_bytes).max(2);
            if width >= count {
                let all = merged.into_iter().chain(unmerged);
                return Ok(Self { _passes: passes, ..Self::over(all)? });
            }
            if unmerged.len() < 2 {
                merged.append(&mut unmerged);
                mem::swap(&mut merged, &mut unmerged);
            }
            let file = match &mut passes {
                Some(file) => file,
                None => passes.insert(BlockWriter::create(scratch, BLOCK_BYTES)?),
            };
            // The last pass takes no more than it must, since whatever it takes is written again.
            let taken = how_many_fit(unmerged.iter(), memory_bytes).min(count - width + 1).max(2);
            merged.push_back(Self::over(unmerged.drain(..taken))?.write_to(file, watchdog)?);
        }
    }

    fn over(segments: impl IntoIterator<Item = Segment>) -> Result<Self> {
        let mut cursors = BinaryHeap::new();
        for (rank, segment) in segments.into_iter().enumerate() {
            let mut cursor = SegmentCursor::open(segment, rank)?;
            if cursor.advance()? {
                cursors.push(cursor);
            }
        }
        Ok(Self { cursors, ..Self::default() })
    }

    /// Moves past any unread values to the next key, which replaces what `key` holds. Returns false
    /// at the end.
    pub fn next_key(&mut self, key: &mut Vec<u8>) -> Result<bool> {
        self.skip_values()?;
        let Some(record) = self.cursors.peek().and_then(SegmentCursor::record) else {
            return Ok(false);
        };
        record.key.as_bytes().clone_into(key);
        record.encoded.clone_into(&mut self.current);
        self.had_partials = false;
        Ok(true)
    }

    /// Moves past any unread values, and gives the encoding of the key that comes next.
    pub fn peek_encoded(&mut self) -> Result<Option<&[u8]>> {
        self.skip_values()?;
        Ok(self.cursors.peek().map(SegmentCursor::encoded))
    }

    /// Some more of the current key's values, back to back, or `None` at their end.
    pub fn next_values(&mut self) -> Result<Option<&[u8]>> {
        if mem::take(&mut self.is_spent) {
            self.step()?;
        }
        match self.cursors.peek().and_then(SegmentCursor::record) {
            Some(record) if record.encoded == self.current => {
                self.is_spent = true;
                self.had_partials |= record.has_partials;
                Ok(Some(record.values))
            }
            _ => Ok(None),
        }
    }

    /// Whether any of the current key's values given so far came out of the combiner.
    pub fn had_partials(&self) -> bool {
        self.had_partials
    }

    /// Writes everything as one segment.
    pub(super) fn write_to(
        mut self,
        file: &mut BlockWriter,
        watchdog: &Watchdog,
    ) -> Result<Segment> {
        while let Some(cursor) = self.cursors.peek() {
            watchdog.beat()?;
            file.append(|out| out.extend_from_slice(cursor.record_bytes()))?;
            self.step()?;
        }
        file.end_segment()
    }

    fn skip_values(&mut self) -> Result<()> {
        while self.next_values()?.is_some() {}
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        if let Some(mut cursor) = self.cursors.peek_mut()
            && !cursor.advance()?
        {
            PeekMut::pop(cursor);
        }
        Ok(())
    }
}

/// How many of the first segments can be open at once.
fn how_many_fit<'a>(segments: impl Iterator<Item = &'a Segment>, memory_bytes: usize) -> usize {
    let mut bytes = 0;
    let fits = |segment: &&Segment| {
        bytes += segment.largest_block;
        bytes <= memory_bytes as u64
    };
    segments.take(MAX_WIDTH).take_while(fits).count()
}

/// A segment, at one of its records.
struct SegmentCursor {
    /// Breaks ties, so that a key's values come in the order of their segments.
    rank: usize,
    reader: BlockReader,
    block: Vec<u8>,
    /// Where the record lies in the block, and where its encoded key does.
    record: Range<usize>,
    encoded: Range<usize>,
}

impl SegmentCursor {
    /// It is then before the first record.
    fn open(segment: Segment, rank: usize) -> Result<Self> {
        let reader = BlockReader::open(segment)?;
        Ok(Self { rank, reader, block: Vec::new(), record: 0..0, encoded: 0..0 })
    }

    fn record_bytes(&self) -> &[u8] {
        &self.block[self.record.clone()]
    }

    fn record(&self) -> Option<ShuffleRecord<'_>> {
        ShuffleRecord::take(&mut self.record_bytes())
    }

    fn encoded(&self) -> &[u8] {
        &self.block[self.encoded.clone()]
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
        let Some(record) = ShuffleRecord::take(&mut rest) else {
            return Err(self.reader.segment().unreadable("a record is cut short"));
        };
        let encoded_at = start + ShuffleRecord::HEADER_BYTES;
        self.encoded = encoded_at..encoded_at + record.encoded.len();
        self.record = start..self.block.len() - rest.len();
        Ok(true)
    }
}

/// Reversed, because the heap gives its greatest first.
impl Ord for SegmentCursor {
    fn cmp(&self, other: &Self) -> Ordering {
        other.encoded().cmp(self.encoded()).then(other.rank.cmp(&self.rank))
    }
}

impl PartialOrd for SegmentCursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SegmentCursor {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SegmentCursor {}
