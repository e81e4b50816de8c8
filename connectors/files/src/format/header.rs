//! Makes a document of each row of a table. A dotted name is a field of an embedded document.

use std::collections::{HashMap, HashSet};

use bson::spec::ElementType;
use csv::ByteRecord;
use shardmill_common::{datum, text::shortened};

use super::text::utf8;

const MAX_NAME_DEPTH: usize = 100;
const SHOWN_CHARACTERS: usize = 80;

#[derive(Default)]
pub struct TableHeader {
    fields: HeaderFields,
    /// How many columns it names.
    width: usize,
}

impl TableHeader {
    pub fn parse(row: &ByteRecord) -> Result<Self, String> {
        refuse_other_separator(row)?;
        let names = row.iter().map(|name| utf8(name).map(str::trim));
        let mut names = names.collect::<Result<Vec<_>, _>>()?;
        while names.last() == Some(&"") {
            names.pop();
        }
        let all: HashSet<_> = names.iter().copied().collect();
        let mut fields = HeaderFields::default();
        for (column, &name) in names.iter().enumerate() {
            if !fields.add(&path_of(name, &all), column) {
                return Err(format!(
                    "the first line must be a header whose names differ, but has {:?} twice",
                    shortened(name, SHOWN_CHARACTERS)
                ));
            }
        }
        Ok(Self { fields, width: names.len() })
    }

    pub fn write_document(&self, row: &ByteRecord, out: &mut Vec<u8>) -> Result<(), String> {
        let width = self.width;
        if row.len() < width || row.iter().skip(width).any(|cell| !cell.is_empty()) {
            return Err(format!(
                "the row has {} cells, and the header, which must come first, names {width}",
                row.len()
            ));
        }
        self.fields.write_document(row, out)
    }
}

fn refuse_other_separator(header: &ByteRecord) -> Result<(), String> {
    let first = utf8(&header[0])?;
    let is_unseparated = header.len() == 1 && first.contains([';', '\t', ',', '|']);
    if is_unseparated || first.to_lowercase().starts_with("sep=") {
        return Err(format!(
            "the header is {:?}; the separator must be a comma in CSV, a tab in TSV",
            shortened(first, SHOWN_CHARACTERS)
        ));
    }
    Ok(())
}

/// A name is not cut at its dots if a part would be empty, or would be a column of its own.
fn path_of<'a>(name: &'a str, all: &HashSet<&str>) -> Vec<&'a str> {
    let path: Vec<_> = name.splitn(MAX_NAME_DEPTH, '.').collect();
    let mut outer_names = name.match_indices('.').take(MAX_NAME_DEPTH).map(|(at, _)| &name[..at]);
    let stays_whole = path.contains(&"") || outer_names.any(|outer| all.contains(outer));
    if stays_whole { vec![name] } else { path }
}

#[derive(Default)]
struct HeaderFields {
    in_order: Vec<HeaderField>,
    by_name: HashMap<String, usize>,
}

struct HeaderField {
    name: String,
    content: FieldContent,
}

enum FieldContent {
    Column(usize),
    Document(HeaderFields),
}

impl HeaderFields {
    /// Returns false if the path is taken.
    fn add(&mut self, path: &[&str], column: usize) -> bool {
        let Some((&name, rest)) = path.split_first() else { return false };
        let position = *self.by_name.entry(name.into()).or_insert(self.in_order.len());
        let is_new = position == self.in_order.len();
        if is_new {
            let content = match rest {
                [] => FieldContent::Column(column),
                _ => FieldContent::Document(Self::default()),
            };
            self.in_order.push(HeaderField { name: name.into(), content });
        }
        match &mut self.in_order[position].content {
            FieldContent::Column(_) => is_new,
            FieldContent::Document(inner) => inner.add(rest, column),
        }
    }

    fn write_document(&self, row: &ByteRecord, out: &mut Vec<u8>) -> Result<(), String> {
        datum::write_document(out, |out| {
            for HeaderField { name, content } in &self.in_order {
                match content {
                    FieldContent::Column(column) => {
                        datum::write_field(name, utf8(&row[*column])?.into(), out);
                    }
                    FieldContent::Document(inner) => {
                        datum::write_header(ElementType::EmbeddedDocument as u8, name, out);
                        inner.write_document(row, out)?;
                    }
                }
            }
            Ok(())
        })
    }
}
