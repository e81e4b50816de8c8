//! Cuts a table into rows and cells.

use std::{
    collections::VecDeque,
    io::{self, Read, Take},
};

use csv::{ByteRecord, ErrorKind, ReaderBuilder, WriterBuilder};
use shardmill_common::{MIB, json::MAX_TEXT_BYTES};

use super::dialect::Dialect;
use crate::batcher::ReadError;

pub struct TableRows<R> {
    reader: csv::Reader<Take<StrictQuotes<R>>>,
    /// The latest row, and its offset.
    pub row: ByteRecord,
    pub start: u64,
    /// The offset after it.
    pub end: u64,
    /// How many bytes before that the reader was not given.
    passed_over: u64,
}

impl<R: Read> TableRows<R> {
    /// `content` starts at the offset `start`.
    pub fn new(content: R, dialect: Dialect, start: u64) -> Self {
        let separator = dialect.separator;
        let (state, dropped) = (CellState::Start, VecDeque::new());
        let content = StrictQuotes { content, dialect, state, given: 0, dropped };
        let reader = ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(separator)
            .from_reader(content.take(0));
        Self { reader, row: ByteRecord::new(), start, end: start, passed_over: start }
    }

    /// The latest row as a file would have it.
    pub fn text(&self) -> Result<Vec<u8>, ReadError> {
        let mut text = Vec::new();
        let separator = self.reader.get_ref().get_ref().dialect.separator;
        let mut writer = WriterBuilder::new().delimiter(separator).from_writer(&mut text);
        writer.write_byte_record(&self.row).map_err(read_error)?;
        drop(writer);
        text.pop();
        Ok(text)
    }

    /// Moves to the next row that is not blank, and returns whether there is one.
    pub fn next(&mut self) -> Result<bool, ReadError> {
        loop {
            self.start = self.end;
            self.reader.get_mut().set_limit(MAX_TEXT_BYTES as u64);
            let is_row = self.reader.read_byte_record(&mut self.row).map_err(read_error)?;
            self.note_end();
            if self.reader.get_ref().limit() == 0 {
                let limit = MAX_TEXT_BYTES / MIB;
                return Err(format!("the row does not end within {limit} MiB").into());
            }
            if !is_row || !is_blank(&self.row) {
                return Ok(is_row);
            }
        }
    }

    fn note_end(&mut self) {
        let position = self.reader.position().byte();
        let dropped = &mut self.reader.get_mut().get_mut().dropped;
        while let Some((_, spaces)) = dropped.pop_front_if(|(at, _)| *at < position) {
            self.passed_over += spaces;
        }
        self.end = position + self.passed_over;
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
/// It also drops a dialect's spaces, since a quote may follow them.
struct StrictQuotes<R> {
    content: R,
    dialect: Dialect,
    state: CellState,
    /// How many bytes it has passed on.
    given: u64,
    /// Where among those it has dropped spaces, and how many.
    dropped: VecDeque<(u64, u64)>,
}

#[derive(Clone, Copy, PartialEq)]
enum CellState {
    Start,
    AfterSeparator,
    Bare,
    Quoted,
    AfterQuote,
    Stray,
}

impl CellState {
    fn after(self, byte: u8, separator: u8) -> Self {
        match (self, byte) {
            (Self::Quoted, b'"') => Self::AfterQuote,
            (Self::Quoted, _) | (Self::Start | Self::AfterSeparator | Self::AfterQuote, b'"') => {
                Self::Quoted
            }
            _ if byte == separator => Self::AfterSeparator,
            (_, b'\r' | b'\n') => Self::Start,
            (Self::AfterQuote, _) => Self::Stray,
            _ => Self::Bare,
        }
    }
}

impl<R> StrictQuotes<R> {
    /// Moves what is to be passed on to the front of `bytes`, and returns its length.
    fn sift(&mut self, bytes: &mut [u8]) -> usize {
        let mut kept = 0;
        for at in 0..bytes.len() {
            let byte = bytes[at];
            if byte == b' ' && self.dialect.has_spaces && self.state == CellState::AfterSeparator {
                let position = self.given + kept as u64;
                match self.dropped.back_mut().filter(|(last, _)| *last == position) {
                    Some((_, spaces)) => *spaces += 1,
                    None => self.dropped.push_back((position, 1)),
                }
                continue;
            }
            self.state = self.state.after(byte, self.dialect.separator);
            if self.state == CellState::Stray {
                break;
            }
            bytes[kept] = byte;
            kept += 1;
        }
        self.given += kept as u64;
        kept
    }
}

impl<R: Read> Read for StrictQuotes<R> {
    /// Gives all that comes before a fault first, so that the error belongs to the right row.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length =
                if self.state == CellState::Stray { 0 } else { self.content.read(buffer)? };
            let kept = self.sift(&mut buffer[..length]);
            if length == 0 && matches!(self.state, CellState::Quoted | CellState::Stray) {
                return Err(io::Error::other(StrayQuote));
            }
            if kept > 0 || length == 0 {
                return Ok(kept);
            }
        }
    }
}
