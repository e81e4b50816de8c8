//! Cuts an input's files into splits, between their records.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::Encoding;
use indexmap::IndexSet;
use shardmill_common::{
    Failure, Result, Spec,
    ids::{IdVec, LocationId},
    job::Format,
    plan::{Location, MAX_SPLITS, Plan, PlannedInput, Split},
    text::count,
};

use crate::{
    access::FileAccess,
    batcher::ReadError,
    dump_choice, dump_folder,
    format::{archive, dialect::Dialect, dump, json, parquet, table, text},
    input::FileInput,
    list::{self, FoundFile},
    split::{BUFFER_BYTES, DataFile, FileSplit},
    storage,
};

const GZIP_MARK: [u8; 3] = [0x1f, 0x8b, 8];

pub fn plan(access: &FileAccess, input: &FileInput) -> Result<Plan> {
    let mut found = list::list(access, input)?;
    let warnings = dump_choice::choose(&mut found, input)?;
    let mut files = Vec::new();
    for found in &found {
        files.push(describe(found, input).map_err(|error| unreadable(found, error))?);
    }
    let total_bytes: u64 = files.iter().map(|file| file.bytes).sum();
    let step = input.split_bytes.unwrap_or(u64::MAX).max(total_bytes / MAX_SPLITS);

    let mut splits = IdVec::new();
    for (file, found) in files.iter().zip(&found) {
        let mut start = 0;
        for (end, bytes) in ends(file, input, step).map_err(|error| unreadable(found, error))? {
            let spec = Spec::new(&FileSplit { file: file.clone(), start, end })?;
            splits.push(Split { location: LocationId(0), bytes, spec });
            start = end;
        }
    }
    Ok(Plan {
        inputs: vec![PlannedInput::default()].into(),
        locations: vec![Location::nowhere("a file belongs to no host")].into(),
        splits,
        method: method(&files),
        warnings,
        ..Plan::default()
    })
}

fn method(files: &[DataFile]) -> String {
    let formats: IndexSet<_> = files.iter().map(|file| file.format.extension()).collect();
    let files = count(files.len() as u64, "file");
    format!("between the records of {files}, read as {}", Vec::from_iter(formats).join(" or "))
}

fn unreadable(found: &FoundFile, error: io::Error) -> Failure {
    Failure::settings(format!("cannot read {}: {error}", found.name.display()))
}

/// The file's format is the one that the job names, else what its name suggests, else what it looks
/// like.
fn describe(found: &FoundFile, input: &FileInput) -> io::Result<DataFile> {
    let version = match &found.version {
        Some(version) => version.clone(),
        None => storage::of(&found.path)?.version(&found.path)?,
    };
    if Format::is_otherwise_compressed(&found.name) {
        return Err(io::Error::other(
            "gzip is the only compression that can be read; decompress it first",
        ));
    }
    let (suggested, is_gzipped) = Format::of_name(&found.name);
    let format = input.format.or(suggested);
    if let (None, Some(extension)) = (format, Format::foreign_extension(&found.name)) {
        return Err(io::Error::other(format!("Shardmill reads no .{extension} files")));
    }
    if dump_folder::holds_time_series(&found.name) {
        return Err(io::Error::other(
            "it is the dump of a time series, which holds packed buckets in place of documents; \
             restore it, or export it with mongoexport",
        ));
    }
    let mut file = DataFile {
        path: found.path.clone(),
        format: format.unwrap_or(Format::Text),
        is_gzipped,
        bytes: version.bytes,
        modified: version.modified,
        tag: version.tag,
        encoding: input.encoding.clone(),
    };
    // A document of half a megabyte may start as gzip does.
    if format != Some(Format::Bson) {
        let mut start = Vec::new();
        file.open_raw()?.take(GZIP_MARK.len() as u64).read_to_end(&mut start)?;
        file.is_gzipped |= start == GZIP_MARK;
    }
    file.format = by_content(&file, format)?;
    if file.format == Format::Archive {
        archive::choose(&mut file.open(0..file.bytes)?, input.collection.as_deref())
            .map_err(ReadError::into_io)?;
    }
    Ok(file)
}

fn by_content(file: &DataFile, format: Option<Format>) -> io::Result<Format> {
    let stored = DataFile { format: Format::Bson, ..file.clone() }.beginning()?;
    if stored.starts_with(&archive::MARK) {
        return Ok(Format::Archive);
    }
    if format.is_none() && stored.starts_with(parquet::MARK) {
        return Ok(Format::Parquet);
    }
    if file.format.is_text() && text::is_binary(&file.beginning()?, format.is_some()) {
        return Err(io::Error::other(
            "it is in a binary format that Shardmill does not know; if it is BSON or Parquet, name \
             that in mongo.job.input.format",
        ));
    }
    if !matches!(format, None | Some(Format::Json | Format::JsonArray)) {
        return Ok(file.format);
    }
    let mut bytes = file.open(0..file.bytes)?.bytes().map_while(Result::ok);
    Ok(match bytes.find(|byte| !byte.is_ascii_whitespace()) {
        Some(b'[') => Format::JsonArray,
        Some(b'{') => Format::Json,
        _ if format.is_some() => Format::Json,
        _ => Format::Text,
    })
}

/// Where each of a file's splits ends, and its size, which is about `step` bytes.
fn ends(file: &DataFile, input: &FileInput, step: u64) -> io::Result<Vec<(u64, u64)>> {
    if file.format == Format::Parquet {
        return parquet::ends(file, step).map_err(ReadError::into_io);
    }
    let mut ends = cuts(file, input, step)?;
    ends.retain(|&cut| cut < file.bytes);
    ends.push(file.bytes);
    let starts = [0].into_iter().chain(ends.iter().copied());
    Ok(ends.iter().zip(starts).map(|(&end, start)| (end, end - start)).collect())
}

fn cuts(file: &DataFile, input: &FileInput, step: u64) -> io::Result<Vec<u64>> {
    if file.is_gzipped || file.bytes <= step {
        return Ok(Vec::new());
    }
    let mut content = BufReader::with_capacity(BUFFER_BYTES, file.open_raw()?);
    let marked = Encoding::for_bom(content.fill_buf()?);
    let mark_bytes = marked.map_or(0, |(_, bytes)| bytes);
    // Otherwise a byte of a character might be taken for a line's end, or only the start be read right.
    let can_be_cut = match (marked, file.encoding()) {
        (Some((encoding, _)), given) => encoding == encoding_rs::UTF_8 && given.is_none(),
        (None, given) => given.is_none_or(Encoding::is_single_byte),
    };
    Ok(match file.format {
        Format::Bson => dump::cuts(content, step),
        Format::Archive | Format::Parquet => Vec::new(),
        _ if !can_be_cut => Vec::new(),
        Format::Text => text::cuts(content, step, file.bytes)?,
        Format::Json => json::cuts_between_lines(content, step)?,
        Format::JsonArray => json::cuts_in_array(content, step, mark_bytes),
        Format::Csv | Format::Tsv => match Dialect::of(file, &input.table) {
            Ok(dialect) => table::cuts(content, step, mark_bytes, dialect),
            Err(_) => Vec::new(),
        },
    })
}
