//! Cuts a table into rows and cells.

use std::io::{self, Read, Take};

use csv::{ByteRecord, ErrorKind, ReaderBuilder, WriterBuilder};
use shardmill_common::{MIB, job::Format, json::MAX_TEXT_BYTES};

use crate::batcher::ReadError;

pub struct TableRows<R> {
    reader: csv::Reader<Take<StrictQuotes<R>>>,
    /// The latest row, and its offset.
    pub row: ByteRecord,
    pub start: u64,
}

impl<R: Read> TableRows<R> {
    pub fn new(content: R, format: Format) -> Self {
        let separator = format.separator().unwrap_or(b',');
        let content = StrictQuotes { content, separator, state: CellState::Start };
        let reader = ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(separator)
            .from_reader(content.take(0));
        Self { reader, row: ByteRecord::new(), start: 0 }
    }

    /// The offset after the latest row.
    pub fn end(&self) -> u64 {
        self.reader.position().byte()
    }

    /// The latest row as a file would have it.
    pub fn text(&self) -> Result<Vec<u8>, ReadError> {
        let mut text = Vec::new();
        let separator = self.reader.get_ref().get_ref().separator;
        let mut writer = WriterBuilder::new().delimiter(separator).from_writer(&mut text);
        writer.write_byte_record(&self.row).map_err(read_error)?;
        drop(writer);
        text.pop();
        Ok(text)
    }

    /// Moves to the next row that is not blank, and returns whether there is one.
    pub fn next(&mut self) -> Result<bool, ReadError> {
        loop {
            self.start = self.end();
            self.reader.get_mut().set_limit(MAX_TEXT_BYTES as u64);
            let is_row = self.reader.read_byte_record(&mut self.row).map_err(read_error)?;
            if self.reader.get_ref().limit() == 0 {
                let limit = MAX_TEXT_BYTES / MIB;
                return Err(format!("the row does not end within {limit} MiB").into());
            }
            if !is_row || !is_blank(&self.row) {
                return Ok(is_row);
            }
        }
    }
}

/// A spreadsheet saves a blank line as separators. One empty cell was in quotes, and so is meant.
fn is_blank(row: &ByteRecord) -> bool {
    let text = row.as_slice();
    let is_one_empty_cell = row.len() <= 1 && text.is_empty();
    text.trim_ascii().is_empty() && !is_one_empty_cell
}

fn read_error(error: csv::Error) -> ReadError {
    match error.into_kind() {
        ErrorKind::Io(error) => match error.downcast::<StrayQuote>() {
            Ok(stray) => ReadError::Malformed(stray.to_string()),
            Err(error) => error.into(),
        },
        other => ReadError::Malformed(format!("{other:?}")),
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a cell starts with a quote and does not end with one; double the quotes inside a cell, or is \
     the file cut short?"
)]
struct StrayQuote;

/// Refuses quotes that the `csv` crate would make the best of, and so lose rows or characters.
struct StrictQuotes<R> {
    content: R,
    separator: u8,
    state: CellState,
}

#[derive(Clone, Copy, PartialEq)]
enum CellState {
    Start,
    Bare,
    Quoted,
    AfterQuote,
    Stray,
}

impl CellState {
    fn after(self, byte: u8, separator: u8) -> Self {
        match (self, byte) {
            (Self::Quoted, b'"') => Self::AfterQuote,
            (Self::Quoted, _) | (Self::Start | Self::AfterQuote, b'"') => Self::Quoted,
            _ if [separator, b'\r', b'\n'].contains(&byte) => Self::Start,
            (Self::AfterQuote, _) => Self::Stray,
            _ => Self::Bare,
        }
    }
}

impl<R: Read> Read for StrictQuotes<R> {
    /// Gives all that comes before a fault first, so that the error belongs to the right row.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = if self.state == CellState::Stray { 0 } else { self.content.read(buffer)? };
        let mut sound_bytes = 0;
        for &byte in &buffer[..length] {
            self.state = self.state.after(byte, self.separator);
            if self.state == CellState::Stray {
                break;
            }
            sound_bytes += 1;
        }
        if sound_bytes == 0 && matches!(self.state, CellState::Quoted | CellState::Stray) {
            return Err(io::Error::other(StrayQuote));
        }
        Ok(sound_bytes)
    }
}
