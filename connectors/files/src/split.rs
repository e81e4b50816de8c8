//! A stretch of a file, as a plan describes it.
//!
//! The coordinator stores plans, and a later release may take one up. So the names and types of
//! these fields, and the names of [`Format`]'s variants, must stay readable.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    ops::Range,
    path::PathBuf,
    time::SystemTime,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};
use shardmill_common::job::Format;

pub const BUFFER_BYTES: usize = 64 * 1024;

/// The spec of a split: whole records, from the byte `start` up to `end`. It is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileSplit {
    pub file: DataFile,
    pub start: u64,
    pub end: u64,
}

/// A file as it was at planning. It is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub path: PathBuf,
    pub format: Format,
    pub is_gzipped: bool,
    pub bytes: u64,
    pub modified: SystemTime,
}

impl DataFile {
    /// Part of the file, decompressed and, if it is text, as UTF-8.
    pub(crate) fn open(&self, bytes: Range<u64>) -> io::Result<BufReader<Box<dyn Read>>> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(bytes.start))?;
        let mut content: Box<dyn Read> = Box::new(file.take(bytes.end - bytes.start));
        if self.is_gzipped {
            content = Box::new(MultiGzDecoder::new(content));
        }
        if self.format != Format::Bson && bytes.start == 0 {
            let mut decoder = DecodeReaderBytesBuilder::new();
            content = Box::new(decoder.utf8_passthru(true).strip_bom(true).build(content));
        }
        Ok(BufReader::with_capacity(BUFFER_BYTES, content))
    }

    pub(crate) fn is_unchanged(&self) -> bool {
        self.path
            .metadata()
            .is_ok_and(|now| now.len() == self.bytes && now.modified().ok() == Some(self.modified))
    }
}
