//! Writes one task's results as a file of the output folder.

use std::{
    borrow::Cow,
    collections::HashMap,
    fs::Permissions,
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use bson::{Bson, RawBsonRef, RawDocument};
use flate2::{Compression, write::GzEncoder};
use shardmill_common::{
    Failure, Result,
    job::{FolderOutput, Format},
    json,
};

use super::{FileAccess, folder::PARTS};

/// What a spreadsheet can hold.
const MAX_COLUMNS: usize = 16_384;

/// Calls its argument with each result. It may be called more than once.
type Results<'a> = &'a dyn Fn(&mut dyn FnMut(&RawDocument) -> Result<()>) -> Result<()>;

/// The part appears whole or not at all. No folder is created, so a worker that wakes after the job leaves nothing.
pub fn write_part(
    access: &FileAccess,
    output: &FolderOutput,
    staging: &Path,
    stem: &str,
    results: Results,
) -> Result<()> {
    let staging = access
        .resolve(staging)
        .map_err(|failure| failure.advise("every worker must see the output's folder"))?;
    let failed = |error: io::Error| {
        Failure::unavailable(format!("cannot write in {}: {error}", staging.display()))
    };
    let file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(&staging)
        .map_err(failed)?;
    let write_to = |content: &mut dyn Write| {
        let mut buffered = BufWriter::new(content);
        write(output.format, results, &mut |bytes| buffered.write_all(bytes).map_err(failed))?;
        buffered.flush().map_err(failed)
    };
    if output.is_gzipped {
        let mut compressed = GzEncoder::new(file.as_file(), Compression::fast());
        write_to(&mut compressed)?;
        compressed.finish().map_err(failed)?;
    } else {
        write_to(&mut file.as_file())?;
    }
    file.as_file().sync_all().map_err(failed)?;
    let name = format!(
        "{stem}.{}{}",
        output.format.extension(),
        if output.is_gzipped { ".gz" } else { "" }
    );
    file.persist(staging.join(PARTS).join(name)).map(drop).map_err(|error| failed(error.error))
}

pub(super) fn write(
    format: Format,
    results: Results,
    put: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    match format {
        Format::Bson => results(&mut |result| put(result.as_bytes())),
        Format::Json => results(&mut |result| put((json::line(result)? + "\n").as_bytes())),
        Format::JsonArray => {
            let mut lead = "";
            put(b"[")?;
            results(&mut |result| {
                put([std::mem::replace(&mut lead, ",\n"), &json::line(result)?].concat().as_bytes())
            })?;
            put(b"]\n")
        }
        Format::Text => results(&mut |result| put(line(result)?.as_bytes())),
        Format::Csv | Format::Tsv => table(format.separator().unwrap_or(b','), results, put),
    }
}

/// The values of a result, separated by tabs.
fn line(result: &RawDocument) -> Result<String> {
    let values = result.iter().map(|field| plain(field?.1)).collect::<Result<Vec<_>>>()?;
    let ambiguous = if values.len() == 1 { &['\n', '\r'][..] } else { &['\n', '\r', '\t'] };
    if values.iter().any(|value| value.contains(ambiguous)) {
        let result = json::identify(result);
        return Err(Failure::data(format!(
            "{result} has a line break or a tab, which text cannot hold; write json"
        )));
    }
    Ok(values.join("\t") + "\n")
}

/// The columns are known only once every result has been seen, so it reads them twice.
fn table(separator: u8, results: Results, put: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (mut names, mut columns) = (Vec::new(), HashMap::new());
    results(&mut |result| {
        each_cell(result, "", &mut |name, _| {
            columns
                .entry(name)
                .or_insert_with_key(|name| (names.len(), names.push(as_text(name).into_owned())).0);
            match names.len() {
                ..=MAX_COLUMNS => Ok(()),
                _ => Err(Failure::data(format!(
                    "the results have over {MAX_COLUMNS} fields; write json instead"
                ))),
            }
        })
    })?;
    let mut put_row = |cells: &[String]| {
        let mut row = csv::WriterBuilder::new()
            .delimiter(separator)
            .buffer_capacity(256)
            .from_writer(Vec::new());
        row.write_record(cells).map_err(Failure::internal)?;
        put(&row.into_inner().map_err(Failure::internal)?)
    };
    if !names.is_empty() {
        put_row(&names)?;
    }
    results(&mut |result| {
        let mut cells = vec![String::new(); names.len()];
        each_cell(result, "", &mut |name, value| {
            let cell = &mut cells
                [*columns.get(&name).ok_or_else(|| Failure::internal("a sealed file changed"))?];
            if !cell.is_empty() {
                let result = json::identify(result);
                return Err(Failure::data(format!(
                    "{result} has two values for the column {name}; write json"
                )));
            }
            *cell = as_text(&plain(value)?).into_owned();
            Ok(())
        })?;
        put_row(&cells)
    })
}

fn each_cell(
    document: &RawDocument,
    prefix: &str,
    visit: &mut dyn FnMut(String, RawBsonRef) -> Result<()>,
) -> Result<()> {
    document.iter().try_for_each(|field| match field? {
        (name, RawBsonRef::Document(inner)) if !inner.is_empty() => {
            each_cell(inner, &format!("{prefix}{name}."), visit)
        }
        (name, value) => visit(format!("{prefix}{name}"), value),
    })
}

/// Keeps a spreadsheet from taking a cell for a formula.
fn as_text(cell: &str) -> Cow<'_, str> {
    let is_formula =
        cell.starts_with(['=', '+', '-', '@', '\t', '\r']) && cell.parse::<f64>().is_err();
    if is_formula { format!("'{cell}").into() } else { cell.into() }
}

fn plain(value: RawBsonRef) -> Result<String> {
    Ok(match value {
        RawBsonRef::String(text) => text.into(),
        RawBsonRef::Null | RawBsonRef::Undefined => String::new(),
        RawBsonRef::Double(number) if number.fract() == 0.0 && number.abs() < 1e16 => {
            number.to_string()
        }
        RawBsonRef::Double(number) => format!("{number:?}"),
        RawBsonRef::Decimal128(number) => number.to_string(),
        RawBsonRef::ObjectId(id) => id.to_hex(),
        RawBsonRef::DateTime(date) => {
            date.try_to_rfc3339_string().unwrap_or_else(|_| json::exact(date))
        }
        other => Bson::try_from(other)?.into_relaxed_extjson().to_string(),
    })
}
