//! Reads one split, and says where in its file anything is wrong.

use std::{io::Read, ops::Range};

use shardmill_common::{Failure, Result, batch::Batch, job::Format};
use tokio::sync::mpsc;

use crate::{
    access::FileAccess,
    batcher::{FileBatcher, ReadError},
    format::{
        archive,
        dialect::Dialect,
        dump,
        json::{self, ArrayCuts},
        parquet, table, text,
    },
    input::FileInput,
    split::{DataFile, FileSplit},
};

/// The reader wants only the top-level `fields`, if it names any.
pub fn read(
    access: &FileAccess,
    input: &FileInput,
    split: &FileSplit,
    fields: Option<&[String]>,
    batches: &mpsc::Sender<Batch>,
) -> Result<()> {
    access.resolve(&split.file.path)?;
    let path = split.file.path.display();
    let unreadable = |error| Failure::unavailable(format!("cannot read {path}: {error}"));
    let mut batcher = FileBatcher::new(batches, input.keeps_malformed.then_some(split));
    batcher.kept_fields = input.fields.as_deref();
    let outcome = parse(input, split, input.fields.as_deref().or(fields), &mut batcher);
    // A changed file explains a parse error too, so it is reported first.
    if !split.file.is_unchanged().map_err(unreadable)? {
        return Err(Failure::data(format!(
            "{path} changed during the job, or differs between hosts; run the job again"
        )));
    }
    outcome.map_err(|error| match error {
        ReadError::Stopped => Failure::stopped(),
        ReadError::Io(error) => unreadable(error),
        ReadError::Malformed(problem) => {
            Failure::data(format!("{path}, {}: {problem}", position(split, batcher.offset)))
        }
    })
}

fn parse(
    input: &FileInput,
    split: &FileSplit,
    fields: Option<&[String]>,
    out: &mut FileBatcher,
) -> Result<(), ReadError> {
    let FileSplit { ref file, start, end } = *split;
    let content = file.open(start..end)?;
    match file.format {
        Format::Bson => dump::read(content, out)?,
        Format::Archive => archive::read(content, input.collection.as_deref(), out)?,
        Format::Parquet => parquet::read(split, fields, out)?,
        Format::Text => text::read(content, out)?,
        Format::Json if out.keeps_malformed() => json::read_past_malformed(content, out)?,
        Format::Json => json::read(content, ArrayCuts::default(), out)?,
        Format::JsonArray => {
            json::read(content, ArrayCuts { at_start: start > 0, at_end: end < file.bytes }, out)?;
        }
        Format::Csv | Format::Tsv => {
            let beginning = if start > 0 { Some(file.open(0..start)?) } else { None };
            let dialect = Dialect::of(file, &input.table)?;
            table::read(beginning, content, dialect, &input.table, out)?;
        }
    }
    out.flush()
}

/// Where a user would look for the record at `offset` in the split.
fn position(split: &FileSplit, offset: u64) -> String {
    let file = &split.file;
    if file.format == Format::Parquet {
        return format!("row group {}", split.start + offset);
    }
    if !file.format.is_text() {
        let after = if file.is_gzipped { " once decompressed" } else { "" };
        return format!("byte {}{after}", split.start + offset);
    }
    let mut line = 1 + bytes_of(file, 0..split.start).filter(|&byte| byte == b'\n').count();
    for (byte, at) in bytes_of(file, split.start..file.bytes).zip(0..) {
        // Blank lines may lie between the offset and the record.
        if at >= offset && !b"\r\n".contains(&byte) {
            break;
        }
        if byte == b'\n' {
            line += 1;
        }
    }
    format!("line {line}")
}

/// As many as can be read.
fn bytes_of(file: &DataFile, range: Range<u64>) -> impl Iterator<Item = u8> {
    file.open(range).into_iter().flat_map(|content| content.bytes().map_while(Result::ok))
}
