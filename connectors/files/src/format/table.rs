//! CSV and TSV with a header. A cell is a string, unless its column has a type.

use std::io::{BufRead, Read};

use bson::RawDocument;

use super::{
    dialect::{Dialect, TableSettings, skip_lines},
    header::TableHeader,
    rows::TableRows,
    spacing::SpacedCuts,
};
use crate::batcher::{FileBatcher, ReadError};

pub fn cuts(mut file: impl BufRead, step: u64, mark_bytes: usize, dialect: Dialect) -> Vec<u64> {
    file.consume(mark_bytes);
    let mut spaced = SpacedCuts::new(step);
    if let Ok(mut rows) = from_header(file, dialect) {
        while let Ok(true) = rows.next() {
            spaced.offer(mark_bytes as u64 + rows.end);
        }
    }
    spaced.cuts
}

/// `beginning` is the start of the file, unless `content` is.
pub fn read<R: BufRead>(
    beginning: Option<R>,
    content: R,
    dialect: Dialect,
    settings: &TableSettings,
    out: &mut FileBatcher,
) -> Result<(), ReadError> {
    let (header, mut rows) = match beginning {
        Some(beginning) => {
            let header = read_header(&mut from_header(beginning, dialect)?, settings)?;
            (header, TableRows::new(content, dialect, 0))
        }
        None => {
            let mut rows = from_header(content, dialect)?;
            out.offset = rows.start;
            (read_header(&mut rows, settings)?, rows)
        }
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

fn from_header<R: BufRead>(mut file: R, dialect: Dialect) -> Result<TableRows<R>, ReadError> {
    let skipped_bytes = skip_lines(&mut file, dialect.skipped_lines)?;
    Ok(TableRows::new(file, dialect, skipped_bytes))
}

fn read_header(
    rows: &mut TableRows<impl Read>,
    settings: &TableSettings,
) -> Result<TableHeader, ReadError> {
    Ok(if rows.next()? { TableHeader::parse(&rows.row, settings)? } else { TableHeader::default() })
}
