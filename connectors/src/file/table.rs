//! CSV and TSV with a header. Every cell is a string, and a dotted name is a field of an embedded document.

use std::{
    collections::HashMap,
    io::{Chain, Read, Take},
};

use bson::RawDocument;
use csv::{ByteRecord, ReaderBuilder};
use shardmill_common::{MIB, datum, job::Format, json::MAX_TEXT_BYTES, text::shortened};

use super::{Fault, Sink, text::utf8};

/// A line added after the last. The `csv` crate would close a quote that is open at the end, which this shows.
const END: &[u8] = b"\n\xff\xff\xff\n";
const MAX_NAME_DEPTH: usize = 100;

pub fn cuts(file: impl Read, step: u64, format: Format) -> Vec<u64> {
    let (mut rows, mut cuts) = (Rows::new(file, format), Vec::new());
    while let Ok(true) = rows.next() {
        let end = rows.reader.position().byte();
        cuts.extend((end - cuts.last().unwrap_or(&0) >= step).then_some(end));
    }
    cuts
}

/// `beginning` is the start of the file, unless `content` is.
pub fn read(beginning: Option<impl Read>, content: impl Read, format: Format, sink: &mut Sink) -> Result<(), Fault> {
    let mut rows = Rows::new(content, format);
    let (header, width) = match beginning {
        Some(beginning) => Rows::new(beginning, format).header()?,
        None => rows.header()?,
    };
    let mut bytes = Vec::new();
    while rows.next().inspect_err(|_| sink.offset = rows.start)? {
        sink.offset = rows.start;
        if rows.row.len() != width {
            return Err(format!("the row has {} cells, and the header has {width}", rows.row.len()).into());
        }
        bytes.clear();
        header.write(&rows.row, &mut bytes)?;
        sink.push(RawDocument::from_bytes(&bytes).map_err(|error| error.to_string())?)?;
    }
    Ok(())
}

struct Rows<R> {
    reader: csv::Reader<Take<Chain<R, &'static [u8]>>>,
    /// The latest row, and its offset.
    row: ByteRecord,
    start: u64,
}

impl<R: Read> Rows<R> {
    fn new(content: R, format: Format) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(format.separator().unwrap_or(b','));
        Self { reader: builder.from_reader(content.chain(END).take(0)), row: ByteRecord::new(), start: 0 }
    }

    /// Moves to the next row that is not blank, if there is one.
    fn next(&mut self) -> Result<bool, Fault> {
        loop {
            self.start = self.reader.position().byte();
            self.reader.get_mut().set_limit(MAX_TEXT_BYTES as u64);
            let is_row = self.reader.read_byte_record(&mut self.row).map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => Fault::from(error),
                other => Fault::Malformed(format!("{other:?}")),
            })?;
            let cells = self.row.as_slice();
            if self.reader.get_ref().limit() == 0 {
                return Err(format!("the row does not end within {} MiB", MAX_TEXT_BYTES / MIB).into());
            }
            if cells.ends_with(END) {
                return Err(Fault::Malformed("a quote is never closed, or the file has been cut short".into()));
            }
            let is_blank = self.row.len() == 1 && !cells.is_empty() && cells.trim_ascii().is_empty();
            if !is_row || !(is_blank || cells == END.trim_ascii()) {
                return Ok(is_row);
            }
        }
    }

    /// The fields that the first row names, and how many cells it has.
    fn header(&mut self) -> Result<(Fields, usize), Fault> {
        let mut fields = Fields::default();
        if !self.next()? {
            return Ok((fields, 0));
        }
        let first = utf8(&self.row[0])?;
        if first.to_lowercase().starts_with("sep=") || (self.row.len() == 1 && first.contains([';', '\t', ',', '|'])) {
            let first = shortened(first, 80);
            return Err(format!("the header is {first:?}; the separator must be a comma in CSV, a tab in TSV").into());
        }
        for (column, name) in self.row.iter().enumerate() {
            let name = utf8(name)?.trim();
            let path: Vec<_> = name.splitn(MAX_NAME_DEPTH, '.').collect();
            let path = if path.contains(&"") { vec![name] } else { path };
            if !fields.add(&path, column) {
                return Err(format!("the header names {:?} twice, or as both a cell and a document", name).into());
            }
        }
        Ok((fields, self.row.len()))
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
            let field = if rest.is_empty() { Field::Column(column) } else { Field::Document(Self::default()) };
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
                Field::Column(column) => utf8(&row[*column]).map(|cell| datum::write_field(name, cell.into(), out)),
                Field::Document(inner) => {
                    datum::write_header(bson::spec::ElementType::EmbeddedDocument as u8, name, out);
                    inner.write(row, out)
                }
            })
        })
    }
}
