//! A stretch of a file, as a plan describes it.
//!
//! The coordinator stores plans, and a later release may take one up. So the names and types of
//! these fields, and the names of [`Format`]'s variants, must stay readable.

use std::{
    io::{self, BufReader, Read, Seek, SeekFrom},
    ops::Range,
    path::PathBuf,
    time::SystemTime,
};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};
use shardmill_common::job::Format;

use crate::storage::{self, FileContent, FileVersion};

pub const BUFFER_BYTES: usize = 64 * 1024;

/// The spec of a split: whole records, from the byte `start` up to `end`. In Parquet, those count
/// row groups. It is stored.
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// The name of the one that the job has given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
}

impl DataFile {
    /// Its bytes as they are stored.
    pub(crate) fn open_raw(&self) -> io::Result<Box<dyn FileContent>> {
        storage::of(&self.path)?.open(&self.path, &self.version())
    }

    /// Part of the file, decompressed and, if it is text, as UTF-8.
    pub(crate) fn open(&self, bytes: Range<u64>) -> io::Result<BufReader<Box<dyn Read>>> {
        let mut file = self.open_raw()?;
        file.seek(SeekFrom::Start(bytes.start))?;
        let mut content: Box<dyn Read> = Box::new(file.take(bytes.end - bytes.start));
        if self.is_gzipped {
            content = Box::new(MultiGzDecoder::new(content));
        }
        if self.format.is_text() && (bytes.start == 0 || self.encoding.is_some()) {
            let mut decoder = DecodeReaderBytesBuilder::new();
            decoder.encoding(self.encoding()).bom_sniffing(bytes.start == 0).bom_override(true);
            content = Box::new(decoder.utf8_passthru(true).strip_bom(true).build(content));
        }
        Ok(BufReader::with_capacity(BUFFER_BYTES, content))
    }

    /// As much of its start as can be read, up to a buffer's worth.
    pub(crate) fn beginning(&self) -> io::Result<Vec<u8>> {
        let mut beginning = Vec::new();
        match self.open(0..self.bytes)?.take(BUFFER_BYTES as u64).read_to_end(&mut beginning) {
            // Reading its records will say where it is corrupt.
            Err(error) if !self.is_gzipped => Err(error),
            _ => Ok(beginning),
        }
    }

    pub(crate) fn encoding(&self) -> Option<&'static Encoding> {
        Encoding::for_label(self.encoding.as_ref()?.as_bytes())
    }

    pub(crate) fn is_unchanged(&self) -> io::Result<bool> {
        match storage::of(&self.path)?.version(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            now => Ok(now?.is(&self.version())),
        }
    }

    fn version(&self) -> FileVersion {
        FileVersion { bytes: self.bytes, modified: self.modified, tag: self.tag.clone() }
    }
}
