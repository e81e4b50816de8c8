//! Gathers the documents that a format reads into batches.

use std::{
    io::{self, ErrorKind},
    mem,
};

use bson::{RawArrayBuf, RawDocument, RawDocumentBuf, raw::CStr};
use shardmill_common::{
    MAX_DOCUMENT_BYTES, MIB,
    batch::{Batch, MalformedRecord},
};
use tokio::sync::mpsc;

use crate::split::FileSplit;

const BATCH_BYTES: usize = MIB / 4;
/// A dump may hold documents a little over the limit, as an oplog's are.
const MAX_RECORD_BYTES: usize = MAX_DOCUMENT_BYTES + 64 * 1024;

/// Why reading a split stopped.
pub enum ReadError {
    Io(io::Error),
    Malformed(String),
    Stopped,
}

impl ReadError {
    pub fn malformed(problem: impl Into<String>) -> Self {
        Self::Malformed(problem.into())
    }

    /// For planning, which has no record to point at.
    pub fn into_io(self) -> io::Error {
        match self {
            Self::Io(error) => error,
            Self::Malformed(problem) => io::Error::other(problem),
            Self::Stopped => ErrorKind::Interrupted.into(),
        }
    }
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidData | ErrorKind::InvalidInput | ErrorKind::UnexpectedEof => {
                Self::Malformed(format!("the compressed data is corrupt or cut short: {error}"))
            }
            _ => Self::Io(error),
        }
    }
}

impl From<String> for ReadError {
    fn from(problem: String) -> Self {
        Self::Malformed(problem)
    }
}

/// Takes the documents of one split.
pub struct FileBatcher<'a> {
    batch: RawArrayBuf,
    batches: &'a mpsc::Sender<Batch>,
    /// The split, if its malformed records are passed on.
    tolerated: Option<&'a FileSplit>,
    /// The only top-level fields to pass on, if not all.
    pub kept_fields: Option<&'a [String]>,
    /// Where the record being read starts, in what the format was given. It is for messages.
    pub offset: u64,
}

impl<'a> FileBatcher<'a> {
    pub fn new(batches: &'a mpsc::Sender<Batch>, tolerated: Option<&'a FileSplit>) -> Self {
        Self { batch: RawArrayBuf::new(), batches, tolerated, kept_fields: None, offset: 0 }
    }

    pub fn keeps_malformed(&self) -> bool {
        self.tolerated.is_some()
    }

    /// For a malformed record whose end is known. It fails unless such records are passed on.
    pub fn reject(&mut self, bytes: &[u8], problem: String) -> Result<(), ReadError> {
        let Some(FileSplit { file, start, .. }) = self.tolerated else {
            return Err(problem.into());
        };
        // Counting lines up to each would read the file again and again.
        let place = format!("{}, byte {}", file.path.display(), start + self.offset);
        self.flush()?;
        let record = MalformedRecord { place, problem, bytes: bytes.into() };
        let alone = Batch::from(RawArrayBuf::new()).after_malformed(vec![record]);
        self.batches.blocking_send(alone).map_err(|_| ReadError::Stopped)
    }

    pub fn push(&mut self, document: &RawDocument) -> Result<(), ReadError> {
        if document.as_bytes().len() > MAX_RECORD_BYTES {
            return Err(ReadError::malformed("the record is larger than BSON's limit of 16 MiB"));
        }
        match self.kept_fields {
            Some(kept) => {
                let fields = document.iter().flatten();
                let is_kept = |(name, _): &(&CStr, _)| kept.iter().any(|it| it == name.as_str());
                self.batch.push(fields.filter(is_kept).collect::<RawDocumentBuf>());
            }
            None => self.batch.push(document),
        }
        if self.batch.as_bytes().len() >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), ReadError> {
        let batch = mem::take(&mut self.batch);
        self.batches.blocking_send(batch.into()).map_err(|_| ReadError::Stopped)
    }
}
