//! Writes a task's part of the results to a file, exactly as they will go to staging.
//!
//! What a record becomes is up to the destination's sink. Even ids that it generates are fixed
//! here, so that writing the file to staging twice writes the same documents.

use shardmill_common::{MIB, Result, record::Record};
use shardmill_connectors::ResultEncoder;
use xxhash_rust::xxh3::xxh3_64;

use super::{summary::OutputFile, thread::SlotThread};
use crate::shuffle::BlockWriter;

/// A sink makes one request of each block.
const BLOCK_BYTES: usize = MIB / 2;

pub struct ResultWriter<'a> {
    thread: &'a SlotThread,
    encoder: ResultEncoder,
    file: BlockWriter,
    checksum: u64,
    bytes: u64,
}

impl<'a> ResultWriter<'a> {
    pub fn new(thread: &'a SlotThread) -> Result<Self> {
        Ok(Self {
            thread,
            encoder: thread.task.result_encoder()?,
            file: BlockWriter::create(thread.scratch(), BLOCK_BYTES)?,
            checksum: 0,
            bytes: 0,
        })
    }

    pub fn write(&mut self, record: Record) -> Result<()> {
        self.file.append(|block| {
            let start = block.len();
            if self.encoder.encode(record, block)? {
                let result = &block[start..];
                self.checksum = self.checksum.wrapping_add(xxh3_64(result));
                self.bytes += result.len() as u64;
                self.thread.status.output.add(1);
            }
            Ok(())
        })?
    }

    /// For a document that goes to staging too, but is no result.
    pub fn write_beside_results(
        &mut self,
        encode: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        self.file.append(|block| {
            let start = block.len();
            encode(block)?;
            self.checksum = self.checksum.wrapping_add(xxh3_64(&block[start..]));
            Ok(())
        })?
    }

    pub fn finish(mut self) -> Result<OutputFile> {
        let segment = self.file.end_segment()?;
        let mut output = OutputFile::new(self.file.finish(&[segment])?, self.checksum);
        output.statistics.result_bytes = self.bytes;
        output.statistics.preview = self.encoder.preview().to_vec();
        Ok(output)
    }
}
