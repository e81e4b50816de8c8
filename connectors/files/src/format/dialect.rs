//! How one table is written: where its header is, and what lies between its cells.

use std::io::{self, BufRead, Read};

use csv::{ByteRecord, ReaderBuilder};
use csv_nose::{Quote, Sniffer};
use serde::{Deserialize, Serialize};
use shardmill_common::text::shortened;

use super::cells::CellType;
use crate::{
    batcher::ReadError,
    split::{BUFFER_BYTES, DataFile},
};

/// The sniffer knows others too, such as a space, but those are far more often part of the text.
const SEPARATORS: &[u8] = b",;\t|";

/// What a job says of its tables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableSettings {
    pub separator: Option<u8>,
    pub skipped_lines: u64,
    pub types: Vec<(String, CellType)>,
    pub key: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub separator: u8,
    /// Spaces after a separator are no part of a cell.
    pub has_spaces: bool,
    /// Before the header.
    pub skipped_lines: u64,
}

impl Dialect {
    pub fn of(file: &DataFile, settings: &TableSettings) -> Result<Self, ReadError> {
        let declared = declared_separator(&file.beginning()?);
        let mut content = file.open(0..file.bytes)?;
        let skipped_lines = settings.skipped_lines + u64::from(declared.is_some());
        skip_lines(&mut content, skipped_lines)?;
        let mut sample = Vec::new();
        content.take(BUFFER_BYTES as u64).read_to_end(&mut sample)?;

        let separator = match settings.separator.or(declared) {
            Some(separator) => separator,
            None => detect(&sample, file.format.separator().unwrap_or(b','))?,
        };
        let header = first_rows(&sample, separator).next().unwrap_or_default();
        let later: Vec<_> = header.iter().skip(1).filter(|name| !name.is_empty()).collect();
        let has_spaces = !later.is_empty() && later.iter().all(|name| name.starts_with(b" "));
        Ok(Self { separator, has_spaces, skipped_lines })
    }
}

/// Returns their bytes. A line ends with LF, CRLF or CR.
pub fn skip_lines(content: &mut impl BufRead, lines: u64) -> io::Result<u64> {
    let mut bytes = 0;
    let mut left = lines;
    while left > 0
        && let Some(&byte) = content.fill_buf()?.first()
    {
        content.consume(1);
        bytes += 1;
        let ends_line =
            byte == b'\n' || (byte == b'\r' && content.fill_buf()?.first() != Some(&b'\n'));
        left -= u64::from(ends_line);
    }
    Ok(bytes)
}

/// Excel's first line `sep=;`.
fn declared_separator(beginning: &[u8]) -> Option<u8> {
    let line = beginning.split(|byte| b"\r\n".contains(byte)).next()?;
    let line = line.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(line);
    let (word, rest) = line.split_at_checked("sep=".len())?;
    let (&separator, padding) = rest.split_first()?;
    let is_declared =
        word.eq_ignore_ascii_case(b"sep=") && padding.iter().all(|it| *it == separator);
    is_declared.then_some(separator)
}

/// The sniffer is asked only if the separator that the file's name suggests makes no table of it.
fn detect(sample: &[u8], usual: u8) -> Result<u8, String> {
    let Some(header) = first_rows(sample, usual).next() else { return Ok(usual) };
    let is_in_header =
        |separator: &u8| *separator != usual && header.as_slice().contains(separator);
    let others: Vec<_> = SEPARATORS.iter().copied().filter(is_in_header).collect();
    if others.is_empty() {
        return Ok(usual);
    }
    let unclear = || {
        let first_line = sample.trim_ascii_start().split(|byte| b"\r\n".contains(byte)).next();
        format!(
            "the header is {:?}, and its separator is not clear; set shardmill.input.separator",
            shortened(&String::from_utf8_lossy(first_line.unwrap_or_default()), 80)
        )
    };
    if let Some(width) = table_width(sample, usual) {
        // As with semicolons between cells that have decimal commas.
        let has_rival = others.iter().any(|&other| table_width(sample, other) >= Some(width));
        return if has_rival { Err(unclear()) } else { Ok(usual) };
    }
    let sniffed = Sniffer::new().quote(Quote::Some(b'"')).sniff_bytes(sample);
    match sniffed.map(|found| found.dialect.delimiter) {
        Ok(separator) if others.contains(&separator) => Ok(separator),
        _ if header.len() > 1 => Ok(usual),
        _ => Err(unclear()),
    }
}

/// How many cells the header and the first row have, if both have the same number and several.
fn table_width(sample: &[u8], separator: u8) -> Option<usize> {
    let mut widths = first_rows(sample, separator).take(2).map(|row| row.len());
    widths.next().filter(|&width| width > 1 && widths.all(|other| other == width))
}

/// Those that have any text.
fn first_rows(sample: &[u8], separator: u8) -> impl Iterator<Item = ByteRecord> {
    let mut reader = ReaderBuilder::new();
    let reader = reader.has_headers(false).flexible(true).delimiter(separator).from_reader(sample);
    let rows = reader.into_byte_records().map_while(Result::ok);
    rows.filter(|row| !row.as_slice().trim_ascii().is_empty())
}
