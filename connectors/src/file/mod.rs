//! JSON-lines files: one Extended JSON document a line, cut into splits at line ends.

mod access;

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    path::Path,
};

pub use access::FileAccess;
use bson::{RawArrayBuf, RawDocumentBuf};
use encoding_rs_io::DecodeReaderBytesBuilder;
use shardmill_common::{
    Failure, MAX_DOCUMENT_BYTES, MIB, Result, json,
    plan::{FileSource, Location, MAX_SPLITS, Part, Plan, Source, Split},
};
use tokio::sync::mpsc;

use crate::Batch;

/// JSON can be several times the size of its BSON.
const MAX_LINE_BYTES: usize = 4 * MAX_DOCUMENT_BYTES;
const BATCH_BYTES: usize = MIB / 4;

pub fn plan(path: &Path, split_bytes: Option<u64>) -> Result<Plan> {
    let unreadable = |error| Failure::settings(format!("cannot read {}: {error}", path.display()));
    let source = describe(path).map_err(unreadable)?;
    let step = split_bytes.unwrap_or(source.bytes).max(source.bytes / MAX_SPLITS).max(1);
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    // In UTF-16 a byte 10 need not end a line, and only the start of the file tells its byte order.
    let mark = encoding_rs::Encoding::for_bom(file.fill_buf().map_err(unreadable)?);
    let step = if mark.is_some_and(|(encoding, _)| !encoding.is_ascii_compatible()) { source.bytes } else { step };

    let mut splits = Vec::new();
    let mut start = 0;
    while start < source.bytes || splits.is_empty() {
        let end = line_end(&mut file, start + step).map_err(unreadable)?.min(source.bytes);
        splits.push(Split {
            location: 0,
            bytes: end - start,
            parts: vec![Part::Lines { start, end }],
            chunks: Vec::new(),
        });
        start = end;
    }
    Ok(Plan {
        sweeps: Vec::new(),
        source: Source::File(source),
        splits,
        locations: vec![Location::nowhere("a file belongs to no host")],
        routers: Vec::new(),
        documents: 0,
        method: "at line ends".into(),
        warnings: Vec::new(),
    })
}

fn describe(path: &Path) -> io::Result<FileSource> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(FileSource { path: path.into(), bytes: metadata.len(), modified: metadata.modified()? })
}

/// Where the line that holds the byte before `offset` ends.
fn line_end(file: &mut BufReader<File>, offset: u64) -> io::Result<u64> {
    let from = file.seek(SeekFrom::Start(offset.saturating_sub(1)))?;
    Ok(offset.max(from + file.skip_until(b'\n')? as u64))
}

pub fn scan(source: &FileSource, splits: &[Split], batches: &mpsc::Sender<Batch>) -> Result<()> {
    let scanned = splits.iter().flat_map(|split| &split.parts).try_for_each(|part| match *part {
        Part::Lines { start, end } => scan_lines(&source.path, start, end, batches),
        _ => Err(Failure::internal("a file was planned as a collection")),
    });
    // A changed file explains a parse error too, so it is reported first.
    if describe(&source.path).ok().as_ref() != Some(source) {
        let path = source.path.display();
        return Err(Failure::data(format!(
            "{path} changed during the job, or differs between hosts; run the job again"
        )));
    }
    scanned
}

fn scan_lines(path: &Path, start: u64, end: u64, batches: &mpsc::Sender<Batch>) -> Result<()> {
    let unreadable = |error| Failure::unavailable(format!("cannot read {}: {error}", path.display()));
    let send = |batch: RawArrayBuf| batches.blocking_send(batch.into()).map_err(|_| Failure::stopped());
    let mut file = File::open(path).map_err(unreadable)?;
    file.seek(SeekFrom::Start(start)).map_err(unreadable)?;
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file.take(end - start));
    let mut text = BufReader::new(text);

    let (mut line, mut batch) = (Vec::new(), RawArrayBuf::new());
    for index in 0.. {
        line.clear();
        if (&mut text).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).map_err(unreadable)? == 0 {
            break;
        }
        if let Err(problem) = parse_line(&line, &mut batch) {
            let number = lines_before(path, start).map_err(unreadable)? + index + 1;
            return Err(Failure::data(format!("{}, line {number}: {problem}", path.display())));
        }
        if batch.as_bytes().len() >= BATCH_BYTES {
            send(std::mem::take(&mut batch))?;
        }
    }
    send(batch)
}

fn parse_line(line: &[u8], batch: &mut RawArrayBuf) -> Result<(), String> {
    const FORM: &str = "the input must be UTF-8 with one whole JSON document on each line";
    if line.len() > MAX_LINE_BYTES {
        return Err(format!("the line is longer than {} MiB; {FORM}", MAX_LINE_BYTES / MIB));
    }
    for value in serde_json::Deserializer::from_slice(line.trim_ascii_end()).into_iter() {
        let value =
            value.map_err(|error| format!("{}; {FORM}", error.to_string().replace("line 1 column", "column")))?;
        let document = RawDocumentBuf::try_from(json::to_document(value)?).map_err(|error| error.to_string())?;
        if document.as_bytes().len() > MAX_DOCUMENT_BYTES {
            return Err("the document is larger than BSON's limit of 16 MiB".into());
        }
        batch.push(&document);
    }
    Ok(())
}

fn lines_before(path: &Path, offset: u64) -> io::Result<u64> {
    let mut text = BufReader::new(File::open(path)?.take(offset));
    let mut lines = 0;
    while text.skip_until(b'\n')? > 0 {
        lines += 1;
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use bson::{DateTime, Document, doc};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn read(content: &[u8], split_bytes: u64) -> Result<Vec<Document>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        let Plan { source: Source::File(source), splits, .. } = plan(file.path(), Some(split_bytes))? else {
            panic!("a file was planned as a collection");
        };
        let (sender, mut receiver) = mpsc::channel(splits.len());
        scan(&source, &splits, &sender)?;
        let batches: Vec<Batch> = std::iter::from_fn(|| receiver.try_recv().ok()).collect();
        let documents = batches.iter().flat_map(|batch| batch.documents().unwrap());
        Ok(documents.map(|document| document.unwrap().try_into().unwrap()).collect())
    }

    #[test]
    fn every_spelling_of_a_date_is_the_same_date() {
        let lines = r#"{"at": {"$date": 631238400000}}
            {"at": {"$date": {"$numberLong": "631238400000"}}}
            {"at": {"$date": "1990-01-02T01:00:00+01:00"}}"#;
        assert_eq!(read(lines.as_bytes(), 9).unwrap(), vec![doc! {"at": DateTime::from_millis(631_238_400_000)}; 3]);
    }

    #[test]
    fn utf16_reads_as_utf8_does() {
        let content: Vec<u8> =
            "\u{feff}{\"x\": \"Ċ\"}\r\n{\"x\": 2}\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(&content, 4).unwrap(), [doc! {"x": "Ċ"}, doc! {"x": 2}]);
    }

    #[test]
    fn an_error_gives_its_line_in_the_whole_file() {
        for bad in [&b"{\"n\": "[..], b"[1]", b"{\"x\": \"\xe9\"}", b"{\"_id\": {\"$oid\": \"z\"}}"] {
            let failure = read(&[b"{}\n\n{}\n", bad, b"\n{}\n"].concat(), 2).unwrap_err();
            assert!(failure.message.contains("line 4: "), "{failure}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_split_size_reads_each_line_once(
            mark in "\u{feff}?",
            endings in prop::collection::vec(" ?(\r?\n){1,3}", 0..20),
            last_ending in "\n?",
            split_bytes in 1..80_u64,
        ) {
            let lines: String = endings.iter().enumerate().map(|(n, ending)| format!("{{\"n\": {n}}}{ending}")).collect();
            let content = format!("{mark}{}{last_ending}", lines.trim_end());
            let expected: Vec<_> = (0..endings.len() as i32).map(|n| doc! {"n": n}).collect();
            prop_assert_eq!(read(content.as_bytes(), split_bytes).unwrap(), expected);
        }
    }
}
