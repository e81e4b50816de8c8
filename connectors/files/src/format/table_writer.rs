//! Writes results as the rows of a table.

use std::{collections::HashMap, io::Write};

use bson::{RawBsonRef, RawDocument};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use shardmill_common::{Failure, Result, datum, json};

/// What a spreadsheet can hold.
const MAX_COLUMNS: usize = 16_384;

/// The names of columns, in the order in which they were met.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ColumnNames(IndexSet<String>);

impl ColumnNames {
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        other.0.iter().try_for_each(|name| self.add(name))
    }

    pub fn to_vec(&self) -> Vec<String> {
        self.0.iter().cloned().collect()
    }

    fn add(&mut self, name: &str) -> Result<()> {
        if self.0.contains(name) {
            return Ok(());
        }
        if self.0.len() == MAX_COLUMNS {
            return Err(Failure::data(format!(
                "the results have over {MAX_COLUMNS} fields; choose some in \
                 shardmill.output.columns, or write json"
            )));
        }
        self.0.insert(name.into());
        Ok(())
    }

    pub fn add_all_of(&mut self, result: &RawDocument) -> Result<()> {
        each_field(
            result,
            &mut String::new(),
            false,
            &mut |name, value| match is_flattened(value) {
                true => Ok(()),
                false => self.add(name),
            },
        )
    }
}

pub struct TableWriter<'a, W: Write> {
    rows: csv::Writer<W>,
    positions: HashMap<&'a str, usize>,
    /// The job has named the columns. Other fields are then left out, and a document may be a cell.
    are_chosen: bool,
    escapes_formulas: bool,
}

impl<'a, W: Write> TableWriter<'a, W> {
    /// It writes the header.
    pub fn new(
        rows: csv::Writer<W>,
        columns: &'a [String],
        are_chosen: bool,
        escapes_formulas: bool,
    ) -> Result<Self> {
        let positions = columns.iter().map(String::as_str).zip(0..).collect();
        let mut table = Self { rows, positions, are_chosen, escapes_formulas };
        table.write_row(columns.to_vec())?;
        Ok(table)
    }

    pub fn write(&mut self, result: &RawDocument) -> Result<()> {
        let mut cells = vec![String::new(); self.positions.len()];
        each_field(result, &mut String::new(), self.are_chosen, &mut |name, value| {
            if self.are_chosen
                && value.as_array().is_some()
                && let Some(column) = self.positions.keys().find(|it| names_a_field_of(it, name))
            {
                return Err(Failure::data(format!(
                    "{} has an array in {name}, so the column {column} must name a position, as in {name}.0",
                    json::identify(result)
                )));
            }
            let problem = match self.positions.get(name) {
                _ if is_flattened(value) && !self.are_chosen => return Ok(()),
                None if self.are_chosen => return Ok(()),
                None => "was computed again, and now has a value",
                Some(&position) if !cells[position].is_empty() => "has two values",
                Some(&position) => {
                    return json::plain_text(value).map(|text| cells[position] = text);
                }
            };
            let result = json::identify(result);
            Err(Failure::data(format!("{result} {problem} for the column {name}; write json")))
        })?;
        self.write_row(cells)
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.rows.flush()?)
    }

    fn write_row(&mut self, mut cells: Vec<String>) -> Result<()> {
        if cells.is_empty() {
            return Ok(());
        }
        for cell in cells.iter_mut().filter(|cell| self.escapes_formulas && is_formula(cell)) {
            cell.insert(0, '\'');
        }
        Ok(self.rows.write_record(&cells).map_err(std::io::Error::from)?)
    }
}

/// The fields of an embedded document are cells of their own.
fn is_flattened(value: RawBsonRef) -> bool {
    value.as_document().is_some_and(|inner| !inner.is_empty())
}

/// Whether the column goes on from `parent` with a name, rather than with a number.
fn names_a_field_of(column: &str, parent: &str) -> bool {
    let rest = column.strip_prefix(parent).and_then(|rest| rest.strip_prefix('.'));
    rest.and_then(|rest| rest.split('.').next()).is_some_and(|next| next.parse::<u32>().is_err())
}

/// At any depth, each with its dotted name.
fn each_field(
    document: &RawDocument,
    path: &mut String,
    enters_arrays: bool,
    visit: &mut dyn FnMut(&str, RawBsonRef) -> Result<()>,
) -> Result<()> {
    let prefix_bytes = path.len();
    for field in datum::fields(document) {
        let (name, value) = field?;
        path.push_str(name);
        visit(path, value)?;
        if let Some(inner) = datum::as_container(value)
            && (enters_arrays || value.as_document().is_some())
        {
            path.push('.');
            each_field(inner, path, enters_arrays, visit)?;
        }
        path.truncate(prefix_bytes);
    }
    Ok(())
}

/// To a spreadsheet.
fn is_formula(cell: &str) -> bool {
    cell.starts_with(['=', '+', '-', '@', '\t', '\r']) && cell.parse::<f64>().is_err()
}
