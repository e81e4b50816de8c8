//! BSON documents back to back, as `mongodump` writes them.

use std::io::{BufRead, BufReader, ErrorKind, Read, Seek};

use shardmill_common::datum;

use super::spacing::SpacedCuts;
use crate::batcher::{FileBatcher, ReadError};

/// A document starts with its length, which counts these bytes too.
const LENGTH_BYTES: usize = 4;

pub fn cuts(mut file: BufReader<impl Read + Seek>, step: u64) -> Vec<u64> {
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
    while read_next(&mut content, &mut bytes)? {
        push(&bytes, out)?;
        out.offset += bytes.len() as u64;
    }
    Ok(())
}

/// Makes `bytes` the next document. Returns false if there is none.
pub fn read_next(content: &mut impl BufRead, bytes: &mut Vec<u8>) -> Result<bool, ReadError> {
    if content.fill_buf()?.is_empty() {
        return Ok(false);
    }
    let start = read_start(content)?;
    read_rest(content, start, bytes).map(|()| true)
}

pub fn read_start(content: &mut impl Read) -> Result<[u8; LENGTH_BYTES], ReadError> {
    let mut start = [0; LENGTH_BYTES];
    match content.read_exact(&mut start) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(cut_short()),
        outcome => Ok(outcome.map(|()| start)?),
    }
}

/// Makes `bytes` the document that begins with `start`.
pub fn read_rest(
    content: &mut impl Read,
    start: [u8; LENGTH_BYTES],
    bytes: &mut Vec<u8>,
) -> Result<(), ReadError> {
    let length = datum::document_length(start)?;
    bytes.clear();
    start.chain(content).take(length as u64).read_to_end(bytes)?;
    if bytes.len() < length { Err(cut_short()) } else { Ok(()) }
}

pub fn push(bytes: &[u8], out: &mut FileBatcher) -> Result<(), ReadError> {
    match datum::checked(bytes) {
        Ok(document) => out.push(document),
        Err(problem) => out.reject(bytes, format!("the document is malformed: {problem}")),
    }
}

fn cut_short() -> ReadError {
    ReadError::malformed("the file ends inside a document, so it has been cut short")
}
