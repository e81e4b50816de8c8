//! The file format of map outputs, spills and sealed results. Integers are little-endian.
//!
//! ```text
//! block   = stored length: u32 | full length: u32 | xxh3 of the stored bytes: u64 | LZ4 bytes
//! segment = block*                                       one partition; a block holds whole items
//! entry   = start: u64 | end: u64 | largest full length: u64 | xxh3 of those three: u64
//! output  = segment* | entry*                            the last entry is the first partition's
//! ```
//!
//! With its index in its footer, an output appears whole by one rename.

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use shardmill_common::{Failure, Result, ids::AttemptId};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::scratch::Scratch;

const HEADER_BYTES: usize = 16;
const ENTRY_BYTES: usize = 32;

/// A stretch of whole blocks in a file.
#[derive(Clone, Debug)]
pub struct Segment {
    pub path: PathBuf,
    pub range: Range<u64>,
    /// The size of its largest block, once decompressed.
    pub largest_block: u64,
    /// The attempt to rerun if it cannot be read. `None` is the attempt that is reading it.
    pub origin: Option<AttemptId>,
}

impl Segment {
    /// One partition of an output on this worker.
    pub fn of_output(scratch: &Scratch, attempt: AttemptId, partition: u32) -> Result<Self> {
        let path = scratch.output_of(attempt);
        let [start, end, largest_block] =
            read_entry(&path, partition).map_err(|error| Failure::lost_output(&attempt, error))?;
        Ok(Self { path, range: start..end, largest_block, origin: Some(attempt) })
    }

    /// The file, ready to give exactly this segment's bytes.
    pub fn open(&self) -> Result<io::Take<File>> {
        let mut file = File::open(&self.path).map_err(|error| self.unreadable(error))?;
        file.seek(SeekFrom::Start(self.range.start)).map_err(|error| self.unreadable(error))?;
        Ok(file.take(self.range.end - self.range.start))
    }

    pub fn unreadable(&self, cause: impl Display) -> Failure {
        match &self.origin {
            Some(attempt) => Failure::lost_output(attempt, cause),
            None => io::Error::other(cause.to_string()).into(),
        }
    }
}

fn read_entry(path: &Path, partition: u32) -> io::Result<[u64; 3]> {
    let (mut file, mut entry) = (File::open(path)?, [0; ENTRY_BYTES]);
    file.seek(SeekFrom::End(-(ENTRY_BYTES as i64) * (i64::from(partition) + 1)))?;
    file.read_exact(&mut entry)?;
    let [start, end, largest, checksum] =
        std::array::from_fn(|word| u64::from_le_bytes(entry.as_chunks().0[word]));
    if checksum != xxh3_64_with_seed(&entry[..ENTRY_BYTES - 8], partition.into()) {
        return Err(io::Error::other("its index is corrupt"));
    }
    Ok([start, end, largest])
}

pub struct BlockWriter {
    file: NamedTempFile,
    block: Vec<u8>,
    block_bytes: usize,
    /// The segment being written.
    range: Range<u64>,
    largest_block: u64,
}

impl BlockWriter {
    pub fn new(file: NamedTempFile, block_bytes: usize) -> Self {
        Self { file, block: Vec::new(), block_bytes, range: 0..0, largest_block: 0 }
    }

    /// Adds the one item that `write` appends.
    pub fn append<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> Result<T> {
        let written = write(&mut self.block);
        if self.block.len() >= self.block_bytes {
            self.flush()?;
        }
        Ok(written)
    }

    /// Ends a segment and starts the next. It can be read for as long as this writer lives.
    pub fn cut(&mut self) -> Result<Segment> {
        self.flush()?;
        let next = self.range.end..self.range.end;
        let (range, largest_block) =
            (std::mem::replace(&mut self.range, next), std::mem::take(&mut self.largest_block));
        Ok(Segment { path: self.file.path().into(), range, largest_block, origin: None })
    }

    /// Writes the index of `partitions`, and gives the file its lasting name.
    pub fn finish(mut self, partitions: &[Segment], path: &Path) -> Result<()> {
        let mut footer = Vec::new();
        for (partition, Segment { range, largest_block, .. }) in partitions.iter().enumerate().rev()
        {
            let entry = [range.start, range.end, *largest_block].map(u64::to_le_bytes).concat();
            footer.extend(
                entry.iter().chain(&xxh3_64_with_seed(&entry, partition as u64).to_le_bytes()),
            );
        }
        self.file.write_all(&footer)?;
        self.file.persist(path).map_err(|error| error.error)?;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.block.is_empty() {
            return Ok(());
        }
        let stored = lz4_flex::compress(&self.block);
        let lengths = [stored.len() as u32, self.block.len() as u32].map(u32::to_le_bytes).concat();
        self.file.write_all(&[&lengths[..], &xxh3_64(&stored).to_le_bytes(), &stored].concat())?;
        self.range.end += (HEADER_BYTES + stored.len()) as u64;
        self.largest_block = self.largest_block.max(self.block.len() as u64);
        self.block.clear();
        Ok(())
    }
}

pub struct BlockReader {
    pub segment: Segment,
    file: BufReader<io::Take<File>>,
    remaining: u64,
}

impl BlockReader {
    pub fn open(segment: Segment) -> Result<Self> {
        Ok(Self {
            file: BufReader::new(segment.open()?),
            remaining: segment.range.end - segment.range.start,
            segment,
        })
    }

    /// Replaces `block` with the next one. Returns false at the end of the segment.
    pub fn read(&mut self, block: &mut Vec<u8>) -> Result<bool> {
        if self.remaining == 0 {
            return Ok(false);
        }
        self.read_block(block).map(|()| true).map_err(|error| self.segment.unreadable(error))
    }

    fn read_block(&mut self, block: &mut Vec<u8>) -> io::Result<()> {
        let corrupt = || io::Error::other("a block is corrupt");
        let mut header = [0; HEADER_BYTES];
        self.file.read_exact(&mut header)?;
        let header = u128::from_le_bytes(header);
        let (stored_length, length, checksum) =
            (header as u32 as usize, (header >> 32) as u32 as usize, (header >> 64) as u64);
        // Checked before allocating, since a corrupt length could ask for gigabytes.
        self.remaining = self
            .remaining
            .checked_sub((HEADER_BYTES + stored_length) as u64)
            .ok_or_else(corrupt)?;
        if length as u64 > self.segment.largest_block
            || stored_length > lz4_flex::block::get_maximum_output_size(length)
        {
            return Err(corrupt());
        }
        let mut stored = vec![0; stored_length];
        self.file.read_exact(&mut stored)?;
        block.resize(length, 0);
        let is_sound = xxh3_64(&stored) == checksum
            && lz4_flex::decompress_into(&stored, block).is_ok_and(|got| got == length);
        if is_sound { Ok(()) } else { Err(corrupt()) }
    }
}
