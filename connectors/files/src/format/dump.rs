//! BSON documents back to back, as `mongodump` writes them.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
};

use shardmill_common::datum;

use super::spacing::SpacedCuts;
use crate::batcher::{FileBatcher, ReadError};

/// A document starts with its length, which counts these bytes too.
const LENGTH_BYTES: usize = 4;
const ARCHIVE_MARK: [u8; LENGTH_BYTES] = 0x8199_e26d_u32.to_le_bytes();

pub fn cuts(mut file: BufReader<File>, step: u64) -> Vec<u64> {
    let mut spaced = SpacedCuts::new(step);
    let mut offset = 0;
    let mut start = [0; LENGTH_BYTES];
    while file.read_exact(&mut start).is_ok()
        && let Ok(length) = datum::document_length(start)
        && file.seek_relative((length - LENGTH_BYTES) as i64).is_ok()
    {
        spaced.offer(offset);
        offset += length as u64;
    }
    spaced.cuts
}

pub fn read(mut content: impl BufRead, out: &mut FileBatcher) -> Result<(), ReadError> {
    let mut bytes = Vec::new();
    while !content.fill_buf()?.is_empty() {
        bytes.clear();
        content.by_ref().take(LENGTH_BYTES as u64).read_to_end(&mut bytes)?;
        let start = *bytes.first_chunk().ok_or_else(cut_short)?;
        if start == ARCHIVE_MARK {
            return Err(ReadError::malformed(
                "this is an archive; run mongodump without --archive",
            ));
        }
        let length = datum::document_length(start)?;
        content.by_ref().take((length - LENGTH_BYTES) as u64).read_to_end(&mut bytes)?;
        if bytes.len() < length {
            return Err(cut_short());
        }
        match datum::checked(&bytes) {
            Ok(document) => out.push(document)?,
            Err(problem) => out.reject(&bytes, format!("the document is malformed: {problem}"))?,
        }
        out.offset += length as u64;
    }
    Ok(())
}

fn cut_short() -> ReadError {
    ReadError::malformed("the file ends inside a document, so it has been cut short")
}
