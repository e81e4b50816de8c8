//! Files as an input, cut between records, and a folder of them as a target.
//!
//! A format has `cuts`, which finds where splits may start, and `read`. If `cuts` meets something
//! malformed, it cuts no further, and leaves the complaint to `read`.

mod access;
mod dump;
mod folder;
mod json;
mod list;
mod part;
mod table;
#[cfg(test)]
mod tests;
mod text;

use std::{
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom},
};

pub use access::FileAccess;
use bson::{RawArrayBuf, RawDocument};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
pub use folder::Folder;
use list::Found;
pub use part::write_part;
use shardmill_common::{
    Failure, MIB, Result,
    job::{FileInput, Format},
    plan::{DataFile, Location, MAX_SPLITS, Part, Plan, Source, Split},
    text::count,
};
use tokio::sync::mpsc;

use crate::Batch;

const BATCH_BYTES: usize = MIB / 4;
const BUFFER_BYTES: usize = 64 * 1024;

/// Why reading stopped.
enum Fault {
    Io(io::Error),
    Malformed(String),
    Stopped,
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            _ if error.get_ref().is_some_and(|inner| inner.is::<table::StrayQuote>()) => {
                Self::Malformed(error.to_string())
            }
            ErrorKind::InvalidData | ErrorKind::InvalidInput | ErrorKind::UnexpectedEof => {
                Self::Malformed(format!("the compressed data is corrupt or cut short: {error}"))
            }
            _ => Self::Io(error),
        }
    }
}

impl From<String> for Fault {
    fn from(problem: String) -> Self {
        Self::Malformed(problem)
    }
}

/// Takes the documents of one split.
struct Sink<'a> {
    batch: RawArrayBuf,
    batches: &'a mpsc::Sender<Batch>,
    /// Where the record being read starts, in what the format's reader was given.
    offset: u64,
}

impl Sink<'_> {
    fn push(&mut self, document: &RawDocument) -> Result<(), Fault> {
        if document.as_bytes().len() > shardmill_common::MAX_DOCUMENT_BYTES + BUFFER_BYTES {
            return Err(Fault::Malformed(
                "the record is larger than BSON's limit of 16 MiB".into(),
            ));
        }
        self.batch.push(document);
        if self.batch.as_bytes().len() >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), Fault> {
        self.batches
            .blocking_send(std::mem::take(&mut self.batch).into())
            .map_err(|_| Fault::Stopped)
    }
}

pub fn plan(access: &FileAccess, input: &FileInput) -> Result<Plan> {
    let unreadable = |found: &Found, error| {
        Failure::settings(format!("cannot read {}: {error}", found.name.display()))
    };
    let found = list::list(access, input)?;
    let describe = |found| describe(found, input.format).map_err(|error| unreadable(found, error));
    let files = found.iter().map(describe).collect::<Result<Vec<_>>>()?;
    let bytes: u64 = files.iter().map(|file| file.bytes).sum();
    let step = input.split_bytes.unwrap_or(u64::MAX).max(bytes / MAX_SPLITS);

    let (mut splits, mut formats) = (Vec::new(), Vec::new());
    for (file, found) in files.iter().zip(&found) {
        let cuts = cuts(file, step).map_err(|error| unreadable(found, error))?;
        let bounds = [0].iter().chain(&cuts).zip(cuts.iter().chain([&file.bytes]));
        splits.extend(bounds.map(|(&start, &end)| {
            Split::of(Part::File { file: file.clone(), start, end }, end - start)
        }));
        formats.extend(Some(file.format.extension()).filter(|format| !formats.contains(format)));
    }
    Ok(Plan {
        sources: vec![Source::Files],
        splits,
        locations: vec![Location::nowhere("a file belongs to no host")],
        method: format!(
            "between the records of {}, read as {}",
            count(files.len() as u64, "file"),
            formats.join(" or ")
        ),
        ..Plan::default()
    })
}

fn describe(Found { name, path }: &Found, format: Option<Format>) -> io::Result<DataFile> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if Format::is_otherwise_compressed(name) {
        return Err(io::Error::other(
            "gzip is the only compression that can be read; decompress it first",
        ));
    }
    let (suggested, is_gzipped) = Format::of_name(name);
    let (format, bytes, modified) = (format.or(suggested), metadata.len(), metadata.modified()?);
    let mut file = DataFile {
        path: path.clone(),
        format: format.unwrap_or(Format::Text),
        is_gzipped,
        bytes,
        modified,
    };
    if matches!(format, None | Some(Format::Json | Format::JsonArray)) {
        let first = open(&file, 0, bytes)?
            .bytes()
            .map_while(Result::ok)
            .find(|byte| !byte.is_ascii_whitespace());
        file.format = match first {
            Some(b'[') => Format::JsonArray,
            Some(b'{') => Format::Json,
            _ => format.map_or(Format::Text, |_| Format::Json),
        };
    }
    Ok(file)
}

/// Where the splits after the first start, about `step` bytes apart.
fn cuts(file: &DataFile, step: u64) -> io::Result<Vec<u64>> {
    let mut raw = BufReader::with_capacity(BUFFER_BYTES, File::open(&file.path)?);
    if file.is_gzipped || file.bytes <= step {
        return Ok(Vec::new());
    }
    let mut cuts = match (file.format, encoding_rs::Encoding::for_bom(raw.fill_buf()?)) {
        (Format::Bson, _) => dump::cuts(raw, step),
        // Only the start of a file in UTF-16 tells its byte order.
        (_, Some((encoding, _))) if !encoding.is_ascii_compatible() => Vec::new(),
        (Format::Text, _) => text::cuts(raw, step, file.bytes)?,
        (Format::Json, _) => json::cuts_between_lines(raw, step)?,
        (Format::JsonArray, mark) => {
            json::cuts_in_array(raw, step, mark.map_or(0, |(_, length)| length))
        }
        (Format::Csv | Format::Tsv, mark) => {
            table::cuts(raw, step, mark.map_or(0, |(_, length)| length), file.format)
        }
    };
    cuts.retain(|&cut| cut < file.bytes);
    Ok(cuts)
}

/// Part of a file, decompressed and, if it is text, as UTF-8.
fn open(file: &DataFile, start: u64, end: u64) -> io::Result<BufReader<Box<dyn Read>>> {
    let mut raw = File::open(&file.path)?;
    raw.seek(SeekFrom::Start(start))?;
    let mut content: Box<dyn Read> = Box::new(raw.take(end - start));
    if file.is_gzipped {
        content = Box::new(MultiGzDecoder::new(content));
    }
    if file.format != Format::Bson && start == 0 {
        content = Box::new(
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(content),
        );
    }
    Ok(BufReader::with_capacity(BUFFER_BYTES, content))
}

pub fn scan(access: &FileAccess, splits: &[Split], batches: &mpsc::Sender<Batch>) -> Result<()> {
    for part in splits.iter().flat_map(|split| &split.parts) {
        let Part::File { file, start, end } = part else {
            return Err(Failure::internal("a file was planned as a collection"));
        };
        let (path, mut sink) =
            (file.path.display(), Sink { batch: RawArrayBuf::new(), batches, offset: 0 });
        access.resolve(&file.path)?;
        let read = read(file, *start, *end, &mut sink).and_then(|()| sink.flush());
        // A changed file explains a parse error too, so it is reported first.
        let now =
            file.path.metadata().and_then(|metadata| Ok((metadata.len(), metadata.modified()?)));
        if now.ok() != Some((file.bytes, file.modified)) {
            return Err(Failure::data(format!(
                "{path} changed during the job, or differs between hosts; run the job again"
            )));
        }
        read.map_err(|fault| match fault {
            Fault::Stopped => Failure::stopped(),
            Fault::Io(error) => Failure::unavailable(format!("cannot read {path}: {error}")),
            Fault::Malformed(problem) => {
                Failure::data(format!("{path}, {}: {problem}", position(file, *start, sink.offset)))
            }
        })?;
    }
    Ok(())
}

fn read(file: &DataFile, start: u64, end: u64, sink: &mut Sink) -> Result<(), Fault> {
    let content = open(file, start, end)?;
    match file.format {
        Format::Bson => dump::read(content, sink),
        Format::Text => text::read(content, sink),
        Format::Json => json::read(content, (false, false), sink),
        Format::JsonArray => json::read(content, (start > 0, end < file.bytes), sink),
        Format::Csv | Format::Tsv => {
            let beginning = (start > 0).then(|| open(file, 0, start)).transpose()?;
            table::read(beginning, content, file.format, sink)
        }
    }
}

/// Where a user would look for the record at `offset` in the split from `start`.
fn position(file: &DataFile, start: u64, offset: u64) -> String {
    if file.format == Format::Bson {
        return format!(
            "byte {}{}",
            start + offset,
            if file.is_gzipped { " once decompressed" } else { "" }
        );
    }
    let bytes = |start, end| {
        open(file, start, end).into_iter().flat_map(|content| content.bytes().map_while(Result::ok))
    };
    let in_split = bytes(start, file.bytes)
        .zip(0..)
        .take_while(|&(byte, at)| at < offset || b"\r\n".contains(&byte));
    let before = bytes(0, start).chain(in_split.map(|(byte, _)| byte));
    format!("line {}", 1 + before.filter(|&byte| byte == b'\n').count())
}
