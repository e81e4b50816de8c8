//! Cuts an input's files into splits, between their records.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
};

use encoding_rs::Encoding;
use shardmill_common::{
    Failure, Result, Spec,
    ids::{IdVec, LocationId},
    job::Format,
    plan::{Location, MAX_SPLITS, Plan, PlannedInput, Split},
    text::count,
};

use crate::{
    access::FileAccess,
    dump_folder,
    format::{dump, json, table, text},
    list::{self, FoundFile},
    settings::FileInput,
    split::{BUFFER_BYTES, DataFile, FileSplit},
};

pub fn plan(access: &FileAccess, input: &FileInput) -> Result<Plan> {
    let mut found = list::list(access, input)?;
    let mut warnings = Vec::new();
    if found.len() > 1 {
        for oplog in found.extract_if(.., |file| dump_folder::is_oplog(&file.name)) {
            let name = oplog.name.display();
            warnings.push(format!("{name} was not read: it holds changes, and not documents"));
        }
    }
    let mut files = Vec::new();
    for found in &found {
        files.push(describe(found, input.format).map_err(|error| unreadable(found, error))?);
    }
    let total_bytes: u64 = files.iter().map(|file| file.bytes).sum();
    let step = input.split_bytes.unwrap_or(u64::MAX).max(total_bytes / MAX_SPLITS);

    let mut splits = IdVec::new();
    for (file, found) in files.iter().zip(&found) {
        let mut ends = cuts(file, step).map_err(|error| unreadable(found, error))?;
        ends.push(file.bytes);
        let mut start = 0;
        for end in ends {
            let spec = Spec::new(&FileSplit { file: file.clone(), start, end })?;
            splits.push(Split { location: LocationId(0), bytes: end - start, spec });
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
    let mut formats = Vec::new();
    for file in files {
        if !formats.contains(&file.format.extension()) {
            formats.push(file.format.extension());
        }
    }
    let files = count(files.len() as u64, "file");
    format!("between the records of {files}, read as {}", formats.join(" or "))
}

fn unreadable(found: &FoundFile, error: io::Error) -> Failure {
    Failure::settings(format!("cannot read {}: {error}", found.name.display()))
}

/// The file's format is the `named` one, else what its name suggests, else what it looks like.
fn describe(found: &FoundFile, named: Option<Format>) -> io::Result<DataFile> {
    let metadata = found.path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if Format::is_otherwise_compressed(&found.name) {
        return Err(io::Error::other(
            "gzip is the only compression that can be read; decompress it first",
        ));
    }
    let (suggested, is_gzipped) = Format::of_name(&found.name);
    let format = named.or(suggested);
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
        bytes: metadata.len(),
        modified: metadata.modified()?,
    };
    if matches!(format, None | Some(Format::Json | Format::JsonArray)) {
        file.format = match first_visible_byte(&file)? {
            Some(b'[') => Format::JsonArray,
            Some(b'{') => Format::Json,
            _ if format.is_some() => Format::Json,
            _ => Format::Text,
        };
    }
    Ok(file)
}

fn first_visible_byte(file: &DataFile) -> io::Result<Option<u8>> {
    let mut bytes = file.open(0..file.bytes)?.bytes().map_while(Result::ok);
    Ok(bytes.find(|byte| !byte.is_ascii_whitespace()))
}

/// Where the splits after the first start, about `step` bytes apart.
fn cuts(file: &DataFile, step: u64) -> io::Result<Vec<u64>> {
    let mut content = BufReader::with_capacity(BUFFER_BYTES, File::open(&file.path)?);
    if file.is_gzipped || file.bytes <= step {
        return Ok(Vec::new());
    }
    let (encoding, mark_bytes) =
        Encoding::for_bom(content.fill_buf()?).unwrap_or((encoding_rs::UTF_8, 0));
    let mut cuts = match file.format {
        Format::Bson => dump::cuts(content, step),
        // Only the start of a file in UTF-16 tells its byte order.
        _ if !encoding.is_ascii_compatible() => Vec::new(),
        Format::Text => text::cuts(content, step, file.bytes)?,
        Format::Json => json::cuts_between_lines(content, step)?,
        Format::JsonArray => json::cuts_in_array(content, step, mark_bytes),
        Format::Csv | Format::Tsv => table::cuts(content, step, mark_bytes, file.format),
    };
    cuts.retain(|&cut| cut < file.bytes);
    Ok(cuts)
}
