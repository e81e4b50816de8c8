//! The file format of map outputs, spills and result files. Integers are little-endian.
//!
//! ```text
//! block   = stored length: u32 | full length: u32 | xxh3 of the stored bytes: u64 | LZ4 bytes
//! segment = block*                one partition; a block holds whole items
//! entry   = start: u64 | end: u64 | largest full length: u64 | xxh3 of those three: u64
//! output  = segment* | entry*     the last entry is the first partition's
//! ```
//!
//! With its index in its footer, an output appears whole by one rename.

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    mem,
    ops::Range,
    path::{Path, PathBuf},
};

use bson::RawDocument;
use shardmill_common::{Failure, Result, datum, ids::AttemptId};
use tempfile::{NamedTempFile, TempPath};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::scratch::Scratch;

/// The usual size of a block. A merge holds one of each of its segments.
pub const BLOCK_BYTES: usize = 64 * 1024;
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
        let segment = Self::from_index(&scratch.output_of(attempt), partition)
            .map_err(|error| Failure::lost_output(&attempt, error))?;
        Ok(Self { origin: Some(attempt), ..segment })
    }

    fn from_index(path: &Path, partition: u32) -> io::Result<Self> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::End(-(ENTRY_BYTES as i64) * (i64::from(partition) + 1)))?;
        let mut words = [[0; 8]; ENTRY_BYTES / 8];
        file.read_exact(words.as_flattened_mut())?;
        let [start, end, largest_block, _checksum] = words.map(u64::from_le_bytes);
        let segment = Self { path: path.into(), range: start..end, largest_block, origin: None };
        if segment.index_entry(partition) != words.as_flattened() {
            return Err(io::Error::other("its index is corrupt"));
        }
        Ok(segment)
    }

    fn index_entry(&self, partition: u32) -> Vec<u8> {
        let words = [self.range.start, self.range.end, self.largest_block];
        let mut entry = words.map(u64::to_le_bytes).concat();
        let checksum = xxh3_64_with_seed(&entry, partition.into());
        entry.extend(checksum.to_le_bytes());
        entry
    }

    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The file, ready to give exactly this segment's bytes.
    pub fn open(&self) -> Result<io::Take<File>> {
        let mut file = File::open(&self.path).map_err(|error| self.unreadable(error))?;
        file.seek(SeekFrom::Start(self.range.start)).map_err(|error| self.unreadable(error))?;
        Ok(file.take(self.bytes()))
    }

    pub fn unreadable(&self, cause: impl Display) -> Failure {
        match &self.origin {
            Some(attempt) => Failure::lost_output(attempt, cause),
            None => io::Error::other(cause.to_string()).into(),
        }
    }
}

/// Calls `visit` for each document of segments whose items are documents, as a result file's are.
pub fn each_document(
    segments: &[Segment],
    mut visit: impl FnMut(&RawDocument) -> Result<()>,
) -> Result<()> {
    let mut block = Vec::new();
    for segment in segments {
        let mut reader = BlockReader::open(segment.clone())?;
        while reader.read(&mut block)? {
            for document in datum::documents(&block) {
                visit(document?)?;
            }
        }
    }
    Ok(())
}

/// Writes segments, one after another, to a new file that is deleted with it.
pub struct BlockWriter {
    file: NamedTempFile,
    block: Vec<u8>,
    block_bytes: usize,
    /// Of the segment being written.
    range: Range<u64>,
    largest_block: u64,
}

impl BlockWriter {
    pub fn create(scratch: &Scratch, block_bytes: usize) -> Result<Self> {
        let file = scratch.new_file()?;
        Ok(Self { file, block: Vec::new(), block_bytes, range: 0..0, largest_block: 0 })
    }

    /// Adds the one item that `write` appends.
    pub fn append<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> Result<T> {
        let written = write(&mut self.block);
        if self.block.len() >= self.block_bytes {
            self.flush()?;
        }
        Ok(written)
    }

    /// Ends a segment and starts the next. It can be read for as long as the file lasts.
    pub fn end_segment(&mut self) -> Result<Segment> {
        self.flush()?;
        let next = self.range.end..self.range.end;
        Ok(Segment {
            path: self.file.path().into(),
            range: mem::replace(&mut self.range, next),
            largest_block: mem::take(&mut self.largest_block),
            origin: None,
        })
    }

    /// Closes a file whose segments are known, and so needs no index.
    pub fn close(self) -> TempPath {
        self.file.into_temp_path()
    }

    /// Writes the index of `partitions`, which makes the file an output.
    pub fn finish(mut self, partitions: &[Segment]) -> Result<TempPath> {
        let mut footer = Vec::new();
        for (partition, segment) in partitions.iter().enumerate().rev() {
            footer.extend(segment.index_entry(partition as u32));
        }
        self.file.write_all(&footer)?;
        Ok(self.close())
    }

    fn flush(&mut self) -> Result<()> {
        if self.block.is_empty() {
            return Ok(());
        }
        let stored = lz4_flex::compress(&self.block);
        let mut bytes = Vec::with_capacity(HEADER_BYTES + stored.len());
        bytes.extend((stored.len() as u32).to_le_bytes());
        bytes.extend((self.block.len() as u32).to_le_bytes());
        bytes.extend(xxh3_64(&stored).to_le_bytes());
        bytes.extend_from_slice(&stored);
        self.file.write_all(&bytes)?;

        self.range.end += bytes.len() as u64;
        self.largest_block = self.largest_block.max(self.block.len() as u64);
        self.block.clear();
        Ok(())
    }
}

pub struct BlockReader {
    segment: Segment,
    file: BufReader<io::Take<File>>,
    remaining_bytes: u64,
}

impl BlockReader {
    pub fn open(segment: Segment) -> Result<Self> {
        let file = BufReader::new(segment.open()?);
        Ok(Self { file, remaining_bytes: segment.bytes(), segment })
    }

    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// Replaces `block` with the next one. Returns false at the end of the segment.
    pub fn read(&mut self, block: &mut Vec<u8>) -> Result<bool> {
        if self.remaining_bytes == 0 {
            return Ok(false);
        }
        self.read_block(block).map_err(|error| self.segment.unreadable(error))?;
        Ok(true)
    }

    fn read_block(&mut self, block: &mut Vec<u8>) -> io::Result<()> {
        let corrupt = || io::Error::other("a block is corrupt");
        let stored_length = u32::from_le_bytes(self.read_array()?) as usize;
        let length = u32::from_le_bytes(self.read_array()?) as usize;
        let checksum = u64::from_le_bytes(self.read_array()?);

        // Checked before allocating, since a corrupt length could ask for gigabytes.
        let bytes = (HEADER_BYTES + stored_length) as u64;
        if bytes > self.remaining_bytes
            || length as u64 > self.segment.largest_block
            || stored_length > lz4_flex::block::get_maximum_output_size(length)
        {
            return Err(corrupt());
        }
        self.remaining_bytes -= bytes;

        let mut stored = vec![0; stored_length];
        self.file.read_exact(&mut stored)?;
        block.resize(length, 0);
        let is_sound = xxh3_64(&stored) == checksum
            && lz4_flex::decompress_into(&stored, block).is_ok_and(|got| got == length);
        if is_sound { Ok(()) } else { Err(corrupt()) }
    }

    fn read_array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}
