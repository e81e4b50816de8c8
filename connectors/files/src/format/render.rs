//! Writes results in any format.

use std::{collections::HashMap, mem};

use bson::{RawBsonRef, RawDocument};
use shardmill_common::{Failure, Result, datum, job::Format, json};
use shardmill_connectors::ResultFile;

/// What a spreadsheet can hold.
const MAX_COLUMNS: usize = 16_384;

/// Takes the next bytes of a file.
type PutBytes<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

pub fn render(format: Format, results: &dyn ResultFile, put: PutBytes) -> Result<()> {
    match format {
        Format::Bson => results.for_each_block(&mut |block| put(&block)),
        Format::Json => each_result(results, |result| put((json::line(result)? + "\n").as_bytes())),
        Format::JsonArray => json_array(results, put),
        Format::Text => each_result(results, |result| put(text_line(result)?.as_bytes())),
        Format::Csv | Format::Tsv => table(format.separator().unwrap_or(b','), results, put),
    }
}

fn each_result(
    results: &dyn ResultFile,
    mut visit: impl FnMut(&RawDocument) -> Result<()>,
) -> Result<()> {
    results.for_each_block(&mut |block| {
        for result in datum::documents(&block) {
            visit(&datum::with_valid_text(result?)?)?;
        }
        Ok(())
    })
}

fn json_array(results: &dyn ResultFile, put: PutBytes) -> Result<()> {
    put(b"[")?;
    let mut is_first = true;
    each_result(results, |result| {
        if !mem::take(&mut is_first) {
            put(b",\n")?;
        }
        put(json::line(result)?.as_bytes())
    })?;
    put(b"]\n")
}

/// The values of a result, separated by tabs.
fn text_line(result: &RawDocument) -> Result<String> {
    let mut values = Vec::new();
    for field in result {
        let (_, value) = field?;
        values.push(plain_text(value)?);
    }
    let ambiguous: &[char] = if values.len() == 1 { &['\n', '\r'] } else { &['\n', '\r', '\t'] };
    if values.iter().any(|value| value.contains(ambiguous)) {
        return Err(Failure::data(format!(
            "{} has a line break or a tab, which text cannot hold; write json",
            json::identify(result)
        )));
    }
    Ok(values.join("\t") + "\n")
}

/// The columns are known only once every result has been seen, so it reads them twice.
fn table(separator: u8, results: &dyn ResultFile, put: PutBytes) -> Result<()> {
    let mut columns = TableColumns::default();
    each_result(results, |result| each_cell(result, "", &mut |name, _| columns.add(name)))?;
    if !columns.header.is_empty() {
        put(&table_line(&columns.header, separator)?)?;
    }
    each_result(results, |result| put(&table_line(&columns.cells_of(result)?, separator)?))
}

#[derive(Default)]
struct TableColumns {
    header: Vec<String>,
    positions: HashMap<String, usize>,
}

impl TableColumns {
    fn add(&mut self, name: String) -> Result<()> {
        if self.positions.contains_key(&name) {
            return Ok(());
        }
        if self.header.len() == MAX_COLUMNS {
            return Err(Failure::data(format!(
                "the results have over {MAX_COLUMNS} fields; write json instead"
            )));
        }
        self.positions.insert(name.clone(), self.header.len());
        self.header.push(not_a_formula(name));
        Ok(())
    }

    fn cells_of(&self, result: &RawDocument) -> Result<Vec<String>> {
        let mut cells = vec![String::new(); self.header.len()];
        each_cell(result, "", &mut |name, value| {
            let Some(&position) = self.positions.get(&name) else {
                return Err(Failure::internal("a result file changed"));
            };
            if !cells[position].is_empty() {
                return Err(Failure::data(format!(
                    "{} has two values for the column {name}; write json",
                    json::identify(result)
                )));
            }
            cells[position] = not_a_formula(plain_text(value)?);
            Ok(())
        })?;
        Ok(cells)
    }
}

/// The fields of an embedded document are cells of their own, with dotted names.
fn each_cell(
    document: &RawDocument,
    prefix: &str,
    visit: &mut dyn FnMut(String, RawBsonRef) -> Result<()>,
) -> Result<()> {
    for field in document {
        match field? {
            (name, RawBsonRef::Document(inner)) if !inner.is_empty() => {
                each_cell(inner, &format!("{prefix}{name}."), visit)?;
            }
            (name, value) => visit(format!("{prefix}{name}"), value)?,
        }
    }
    Ok(())
}

fn table_line(cells: &[String], separator: u8) -> Result<Vec<u8>> {
    let mut line =
        csv::WriterBuilder::new().delimiter(separator).buffer_capacity(256).from_writer(Vec::new());
    line.write_record(cells).map_err(Failure::internal)?;
    line.into_inner().map_err(Failure::internal)
}

/// Keeps a spreadsheet from taking a cell for a formula.
fn not_a_formula(cell: String) -> String {
    let is_formula =
        cell.starts_with(['=', '+', '-', '@', '\t', '\r']) && cell.parse::<f64>().is_err();
    if is_formula { format!("'{cell}") } else { cell }
}

fn plain_text(value: RawBsonRef) -> Result<String> {
    Ok(match value {
        RawBsonRef::String(text) => text.into(),
        RawBsonRef::Null | RawBsonRef::Undefined => String::new(),
        RawBsonRef::Double(number) if number.fract() == 0.0 && number.abs() < 1e16 => {
            number.to_string()
        }
        RawBsonRef::Double(number) => format!("{number:?}"),
        RawBsonRef::Decimal128(number) => number.to_string(),
        RawBsonRef::ObjectId(id) => id.to_hex(),
        RawBsonRef::DateTime(date) => json::iso_date(date).unwrap_or_else(|| json::exact(date)),
        other => json::relaxed(other)?,
    })
}
