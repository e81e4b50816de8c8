//! Makes a document of each row of a table. A dotted name is a field of an embedded document.

use std::collections::HashSet;

use bson::spec::ElementType;
use csv::ByteRecord;
use indexmap::IndexMap;
use shardmill_common::{
    datum,
    settings::{Key, keys},
    text::shortened,
};

use super::{cells::CellType, dialect::TableSettings, text::utf8};

const MAX_NAME_DEPTH: usize = 100;
const SHOWN_CHARACTERS: usize = 80;

#[derive(Default)]
pub struct TableHeader {
    fields: HeaderFields,
    /// For each column that it names.
    types: Vec<CellType>,
}

impl TableHeader {
    pub fn parse(row: &ByteRecord, settings: &TableSettings) -> Result<Self, String> {
        let (mut names, mut types) = (Vec::new(), Vec::new());
        for cell in row {
            let (name, own_type) = CellType::of_header(utf8(cell)?.trim())?;
            names.push(name);
            types.push(own_type.unwrap_or(CellType::String));
        }
        while names.pop_if(|name| name.is_empty()).is_some() {
            types.pop();
        }
        let column_of = |wanted: &str, setting: &Key| {
            names.iter().position(|name| *name == wanted).ok_or_else(|| {
                let names = shortened(&names.join(", "), 4 * SHOWN_CHARACTERS);
                format!("{} names the column {wanted:?}, but the header has {names}", setting.name)
            })
        };
        for (name, given) in &settings.types {
            types[column_of(name, &keys::COLUMN_TYPES)?] = given.clone();
        }

        let all: HashSet<_> = names.iter().copied().collect();
        let mut fields = HeaderFields::default();
        if let Some(key) = settings.key.as_deref().filter(|key| *key != "_id") {
            fields.add(&["_id"], column_of(key, &keys::KEY_COLUMN)?);
        }
        for (column, &name) in names.iter().enumerate() {
            if !fields.add(&path_of(name, &all), column) {
                return Err(format!(
                    "the first line must be a header whose names differ, but has {:?} twice",
                    shortened(name, SHOWN_CHARACTERS)
                ));
            }
        }
        Ok(Self { fields, types })
    }

    pub fn write_document(&self, row: &ByteRecord, out: &mut Vec<u8>) -> Result<(), String> {
        let width = self.types.len();
        if row.len() < width || row.iter().skip(width).any(|cell| !cell.is_empty()) {
            return Err(format!(
                "the row has {} cells, and the header, which must come first, names {width}; \
                 check shardmill.input.separator, and skip_lines for any lines before the header",
                row.len()
            ));
        }
        self.fields.write_document(row, &self.types, out)
    }
}

/// A name is not cut at its dots if a part would be empty or a column of its own, or if it is prose
/// such as `No. of items`.
fn path_of<'a>(name: &'a str, all: &HashSet<&str>) -> Vec<&'a str> {
    let path: Vec<_> = name.splitn(MAX_NAME_DEPTH, '.').collect();
    let mut outer_names = name.match_indices('.').take(MAX_NAME_DEPTH).map(|(at, _)| &name[..at]);
    let stays_whole =
        path.contains(&"") || name.contains(". ") || outer_names.any(|outer| all.contains(outer));
    if stays_whole { vec![name] } else { path }
}

#[derive(Default)]
struct HeaderFields(IndexMap<String, FieldContent>);

enum FieldContent {
    Column(usize),
    Document(HeaderFields),
}

impl HeaderFields {
    /// Returns false if the path is taken.
    fn add(&mut self, path: &[&str], column: usize) -> bool {
        let Some((&name, rest)) = path.split_first() else { return false };
        let is_new = !self.0.contains_key(name);
        let content = self.0.entry(name.into()).or_insert_with(|| match rest {
            [] => FieldContent::Column(column),
            _ => FieldContent::Document(Self::default()),
        });
        match content {
            FieldContent::Column(_) => is_new,
            FieldContent::Document(inner) => inner.add(rest, column),
        }
    }

    fn write_document(
        &self,
        row: &ByteRecord,
        types: &[CellType],
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        datum::write_document(out, |out| {
            for (name, content) in &self.0 {
                match content {
                    FieldContent::Column(column) => {
                        write_cell(name, utf8(&row[*column])?, &types[*column], out)?;
                    }
                    FieldContent::Document(inner) => {
                        datum::write_header(ElementType::EmbeddedDocument as u8, name, out);
                        inner.write_document(row, types, out)?;
                    }
                }
            }
            Ok(())
        })
    }
}

/// An empty cell is an empty string, and in a column of any other type no field at all.
fn write_cell(name: &str, cell: &str, column: &CellType, out: &mut Vec<u8>) -> Result<(), String> {
    if *column == CellType::String {
        datum::write_field(name, cell.into(), out);
    } else if !cell.trim().is_empty() {
        let value = column.convert(cell).ok_or_else(|| {
            let cell = shortened(cell, SHOWN_CHARACTERS);
            format!("the column {name} has {cell:?}, which is not of its type, {}", column.name())
        })?;
        datum::write_field(name, value.as_raw_bson_ref(), out);
    }
    Ok(())
}
