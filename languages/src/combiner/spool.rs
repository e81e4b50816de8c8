//! One key's values, kept so that they can be read more than once, however many they are.

use std::{fs::File, io::Write, mem, os::unix::fs::FileExt};

use shardmill_common::{Result, datum};
use tempfile::TempDir;

use crate::{environment::NewFolder, reducer::ValueStream};

const BLOCK_BYTES: usize = 256 * 1024;

pub struct ValueSpool {
    /// The values that follow those of `file`, back to back.
    tail: Vec<u8>,
    /// What `tail` may hold until there is a file.
    memory_bytes: usize,
    file: Option<SpoolFile>,
    new_folder: NewFolder,
}

struct SpoolFile {
    file: File,
    block_lengths: Vec<usize>,
    _folder: TempDir,
}

impl ValueSpool {
    pub fn new(memory_bytes: usize, new_folder: NewFolder) -> Self {
        Self { tail: Vec::new(), memory_bytes, file: None, new_folder }
    }

    pub fn push(&mut self, values: &[u8]) -> Result<()> {
        self.tail.extend_from_slice(values);
        if self.tail.len() <= if self.file.is_some() { BLOCK_BYTES } else { self.memory_bytes } {
            return Ok(());
        }
        let spilled = match &mut self.file {
            Some(spilled) => spilled,
            None => {
                let folder = (self.new_folder)()?;
                let file = tempfile::tempfile_in(&folder)?;
                self.file.insert(SpoolFile { file, block_lengths: Vec::new(), _folder: folder })
            }
        };
        let values = mem::take(&mut self.tail);
        spilled.file.write_all(&values)?;
        spilled.block_lengths.extend(datum::runs(&values, BLOCK_BYTES).iter().map(|it| it.len()));
        Ok(())
    }

    /// All the values, if they are in memory.
    pub fn take_if_small(&mut self) -> Option<Vec<u8>> {
        self.file.is_none().then(|| mem::take(&mut self.tail))
    }

    pub fn read(&self) -> SpoolReader<'_> {
        SpoolReader { spool: self, blocks_read: 0, offset: 0, block: Vec::new() }
    }
}

pub struct SpoolReader<'a> {
    spool: &'a ValueSpool,
    /// The tail counts as the last.
    blocks_read: usize,
    offset: u64,
    block: Vec<u8>,
}

impl ValueStream for SpoolReader<'_> {
    fn next_chunk(&mut self) -> Result<Option<&[u8]>> {
        let number = self.blocks_read;
        self.blocks_read += 1;
        let spilled = self.spool.file.as_ref();
        let lengths = spilled.map_or(&[][..], |spilled| &spilled.block_lengths);
        let (Some(spilled), Some(&length)) = (spilled, lengths.get(number)) else {
            return Ok((number == lengths.len()).then_some(&self.spool.tail));
        };
        self.block.resize(length, 0);
        spilled.file.read_exact_at(&mut self.block, self.offset)?;
        self.offset += length as u64;
        Ok(Some(&self.block))
    }
}
