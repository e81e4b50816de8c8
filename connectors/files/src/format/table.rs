//! CSV and TSV with a header. Every cell is a string.

use std::io::{BufRead, Read};

use bson::RawDocument;
use shardmill_common::job::Format;

use super::{header::TableHeader, rows::TableRows, spacing::SpacedCuts};
use crate::batcher::{FileBatcher, ReadError};

pub fn cuts(mut file: impl BufRead, step: u64, mark_bytes: usize, format: Format) -> Vec<u64> {
    file.consume(mark_bytes);
    let mut rows = TableRows::new(file, format);
    let mut spaced = SpacedCuts::new(step);
    while let Ok(true) = rows.next() {
        spaced.offer(mark_bytes as u64 + rows.end());
    }
    spaced.cuts
}

/// `beginning` is the start of the file, unless `content` is.
pub fn read(
    beginning: Option<impl Read>,
    content: impl Read,
    format: Format,
    out: &mut FileBatcher,
) -> Result<(), ReadError> {
    let mut rows = TableRows::new(content, format);
    let header = match beginning {
        Some(beginning) => read_header(&mut TableRows::new(beginning, format))?,
        None => read_header(&mut rows)?,
    };
    let mut bytes = Vec::new();
    while rows.next().inspect_err(|_| out.offset = rows.start)? {
        out.offset = rows.start;
        bytes.clear();
        match header.write_document(&rows.row, &mut bytes) {
            Ok(()) => {
                out.push(RawDocument::from_bytes(&bytes).map_err(|error| error.to_string())?)?
            }
            Err(problem) => out.reject(&rows.text()?, problem)?,
        }
    }
    Ok(())
}

fn read_header(rows: &mut TableRows<impl Read>) -> Result<TableHeader, ReadError> {
    if rows.next()? { Ok(TableHeader::parse(&rows.row)?) } else { Ok(TableHeader::default()) }
}
