//! CSV and TSV with a header. Every cell is a string, and a dotted name is a field of an embedded document.

use std::{
    collections::{HashMap, HashSet},
    io::{self, BufRead, Read, Take},
};

use bson::RawDocument;
use csv::{ByteRecord, ReaderBuilder};
use shardmill_common::{MIB, datum, job::Format, json::MAX_TEXT_BYTES, text::shortened};

use super::{Fault, Sink, text::utf8};

const MAX_NAME_DEPTH: usize = 100;

pub fn cuts(mut file: impl BufRead, step: u64, mark_bytes: usize, format: Format) -> Vec<u64> {
    file.consume(mark_bytes);
    let (mut rows, mut cuts) = (Rows::new(file, format), Vec::new());
    while let Ok(true) = rows.next() {
        let end = mark_bytes as u64 + rows.reader.position().byte();
        cuts.extend((end - cuts.last().unwrap_or(&0) >= step).then_some(end));
    }
    cuts
}

/// `beginning` is the start of the file, unless `content` is.
pub fn read(
    beginning: Option<impl Read>,
    content: impl Read,
    format: Format,
    sink: &mut Sink,
) -> Result<(), Fault> {
    let mut rows = Rows::new(content, format);
    let (header, width) = match beginning {
        Some(beginning) => Rows::new(beginning, format).header()?,
        None => rows.header()?,
    };
    let mut bytes = Vec::new();
    while rows.next().inspect_err(|_| sink.offset = rows.start)? {
        sink.offset = rows.start;
        if rows.row.len() < width || rows.row.iter().skip(width).any(|cell| !cell.is_empty()) {
            let cells = rows.row.len();
            return Err(format!(
                "the row has {cells} cells, and the header, which must come first, names {width}"
            )
            .into());
        }
        bytes.clear();
        header.write(&rows.row, &mut bytes)?;
        sink.push(RawDocument::from_bytes(&bytes).map_err(|error| error.to_string())?)?;
    }
    Ok(())
}

struct Rows<R> {
    reader: csv::Reader<Take<StrictQuotes<R>>>,
    /// The latest row, and its offset.
    row: ByteRecord,
    start: u64,
}

impl<R: Read> Rows<R> {
    fn new(content: R, format: Format) -> Self {
        let (mut builder, separator) = (ReaderBuilder::new(), format.separator().unwrap_or(b','));
        builder.has_headers(false).flexible(true).delimiter(separator);
        let content = StrictQuotes { content, separator, place: Place::CellStart };
        Self { reader: builder.from_reader(content.take(0)), row: ByteRecord::new(), start: 0 }
    }

    /// Moves to the next row that is not blank, if there is one.
    fn next(&mut self) -> Result<bool, Fault> {
        loop {
            self.start = self.reader.position().byte();
            self.reader.get_mut().set_limit(MAX_TEXT_BYTES as u64);
            let is_row =
                self.reader.read_byte_record(&mut self.row).map_err(|error| {
                    match error.into_kind() {
                        csv::ErrorKind::Io(error) => Fault::from(error),
                        other => Fault::Malformed(format!("{other:?}")),
                    }
                })?;
            let cells = self.row.as_slice();
            if self.reader.get_ref().limit() == 0 {
                return Err(
                    format!("the row does not end within {} MiB", MAX_TEXT_BYTES / MIB).into()
                );
            }
            // A spreadsheet saves a blank line as separators. One cell that is empty was in quotes, and so is meant.
            let is_blank =
                cells.trim_ascii().is_empty() && (self.row.len() > 1 || !cells.is_empty());
            if !is_row || !is_blank {
                return Ok(is_row);
            }
        }
    }

    /// The fields that the first row names, and how many there are.
    fn header(&mut self) -> Result<(Fields, usize), Fault> {
        let mut fields = Fields::default();
        if !self.next()? {
            return Ok((fields, 0));
        }
        let first = utf8(&self.row[0])?;
        if first.to_lowercase().starts_with("sep=")
            || (self.row.len() == 1 && first.contains([';', '\t', ',', '|']))
        {
            let first = shortened(first, 80);
            return Err(format!(
                "the header is {first:?}; the separator must be a comma in CSV, a tab in TSV"
            )
            .into());
        }
        let mut names =
            self.row.iter().map(|name| utf8(name).map(str::trim)).collect::<Result<Vec<_>, _>>()?;
        names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        let all: HashSet<_> = names.iter().copied().collect();
        for (column, &name) in names.iter().enumerate() {
            let path: Vec<_> = name.splitn(MAX_NAME_DEPTH, '.').collect();
            let mut outer = name.match_indices('.').take(MAX_NAME_DEPTH).map(|(at, _)| &name[..at]);
            let stays_flat = path.contains(&"") || outer.any(|outer| all.contains(outer));
            if !fields.add(if stays_flat { std::slice::from_ref(&name) } else { &path }, column) {
                let name = shortened(name, 80);
                return Err(format!(
                    "the first line must be a header whose names differ, but has {name:?} twice"
                )
                .into());
            }
        }
        Ok((fields, names.len()))
    }
}

/// Refuses quotes that the `csv` crate would make the best of, and so lose rows or characters.
struct StrictQuotes<R> {
    content: R,
    separator: u8,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    CellStart,
    Bare,
    Quoted,
    AfterQuote,
    Stray,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a cell starts with a quote and does not end with one; double the quotes inside a cell, or is the file cut short?"
)]
pub struct StrayQuote;

impl<R: Read> Read for StrictQuotes<R> {
    /// Gives all that comes before a fault first, so that the error belongs to the right row.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        use Place::*;
        let length = if self.place == Stray { 0 } else { self.content.read(buffer)? };
        let sound = buffer[..length].iter().take_while(|&&byte| {
            self.place = match (self.place, byte) {
                (Quoted, b'"') => AfterQuote,
                (Quoted, _) | (CellStart | AfterQuote, b'"') => Quoted,
                _ if [self.separator, b'\r', b'\n'].contains(&byte) => CellStart,
                (AfterQuote, _) => Stray,
                _ => Bare,
            };
            self.place != Stray
        });
        match sound.count() {
            0 if matches!(self.place, Quoted | Stray) => Err(io::Error::other(StrayQuote)),
            sound => Ok(sound),
        }
    }
}

#[derive(Default)]
struct Fields {
    in_order: Vec<(String, Field)>,
    by_name: HashMap<String, usize>,
}

enum Field {
    Column(usize),
    Document(Fields),
}

impl Fields {
    /// Returns false if the path is taken.
    fn add(&mut self, path: &[&str], column: usize) -> bool {
        let Some((&name, rest)) = path.split_first() else { return false };
        let position = *self.by_name.entry(name.into()).or_insert(self.in_order.len());
        let is_new = position == self.in_order.len();
        if is_new {
            let field = if rest.is_empty() {
                Field::Column(column)
            } else {
                Field::Document(Self::default())
            };
            self.in_order.push((name.into(), field));
        }
        match &mut self.in_order[position].1 {
            Field::Column(_) => is_new,
            Field::Document(inner) => inner.add(rest, column),
        }
    }

    fn write(&self, row: &ByteRecord, out: &mut Vec<u8>) -> Result<(), String> {
        datum::write_document(out, |out| {
            self.in_order.iter().try_for_each(|(name, field)| match field {
                Field::Column(column) => {
                    utf8(&row[*column]).map(|cell| datum::write_field(name, cell.into(), out))
                }
                Field::Document(inner) => {
                    datum::write_header(bson::spec::ElementType::EmbeddedDocument as u8, name, out);
                    inner.write(row, out)
                }
            })
        })
    }
}
