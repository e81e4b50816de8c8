//! Extended JSON as `mongoexport` writes it: documents one after another or in an array, and pretty
//! or not. Documents may also be in the shell's notation.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use bson::RawDocumentBuf;
use shardmill_common::{
    MIB,
    json::{self, MAX_TEXT_BYTES},
    text::shortened,
};

use super::spacing::SpacedCuts;
use crate::batcher::{FileBatcher, ReadError};

/// Which ends of a split lie between two elements of an array.
#[derive(Clone, Copy, Default)]
pub struct ArrayCuts {
    pub at_start: bool,
    pub at_end: bool,
}

pub fn cuts_between_lines(
    mut file: BufReader<impl Read + Seek>,
    step: u64,
) -> io::Result<Vec<u64>> {
    let mut cuts = Vec::new();
    let mut last = 0;
    while let Some(cut) = next_document(&mut file, last + step - 1)? {
        cuts.push(cut);
        last = cut;
    }
    Ok(cuts)
}

/// No string holds a line break, so `}`, a line break and `{` can only lie between two documents.
fn next_document(file: &mut BufReader<impl Read + Seek>, from: u64) -> io::Result<Option<u64>> {
    file.seek(SeekFrom::Start(from))?;
    let mut has_closed = false;
    let mut has_broken = false;
    for (byte, offset) in file.bytes().zip(from..) {
        match byte? {
            b'{' if has_closed && has_broken => return Ok(Some(offset)),
            b'\n' => has_broken = true,
            b' ' | b'\t' | b'\r' => {}
            other => {
                has_closed = other == b'}';
                has_broken = false;
            }
        }
    }
    Ok(None)
}

/// Nothing tells the elements of an array apart but reading it from the start.
pub fn cuts_in_array(
    mut file: BufReader<impl Read + Seek>,
    step: u64,
    mark_bytes: usize,
) -> Vec<u64> {
    file.consume(mark_bytes);
    let mut documents = JsonDocuments::new(file, ArrayState::Outside, mark_bytes as u64);
    let mut spaced = SpacedCuts::new(step);
    while let Ok(Some(before)) = documents.next() {
        if before == ArrayState::AfterComma {
            spaced.offer(documents.start);
        }
    }
    spaced.cuts
}

pub fn read(
    content: impl BufRead,
    cuts: ArrayCuts,
    out: &mut FileBatcher,
) -> Result<(), ReadError> {
    let state_at = |is_cut| if is_cut { ArrayState::AfterComma } else { ArrayState::Outside };
    let mut documents = JsonDocuments::new(content, state_at(cuts.at_start), 0);
    while documents.next().inspect_err(|_| out.offset = documents.start)?.is_some() {
        out.offset = documents.start;
        push(&documents.text, out)?;
    }
    if documents.state != state_at(cuts.at_end) {
        let problem = "the array has no closing ], so the file has been cut short";
        return Err(ReadError::malformed(problem));
    }
    Ok(())
}

/// Reads documents that are in no array, and goes on past those that are broken.
///
/// Braces cannot be trusted then. So a record runs up to the next line that starts with `{`, unless
/// a value is due there. One that does not parse as documents is rejected whole.
pub fn read_past_malformed(
    mut content: impl BufRead,
    out: &mut FileBatcher,
) -> Result<(), ReadError> {
    let mut record = Vec::new();
    loop {
        let next = content.fill_buf()?.first().copied();
        let is_value_due =
            || record.trim_ascii_end().last().is_some_and(|last| b"[,:".contains(last));
        if next.is_none() || (next == Some(b'{') && !is_value_due()) {
            push_all_or_reject(&record, out)?;
            out.offset += record.len() as u64;
            record.clear();
        }
        if content.by_ref().take(MAX_TEXT_BYTES as u64).read_until(b'\n', &mut record)? == 0 {
            return Ok(());
        }
        if record.len() >= MAX_TEXT_BYTES {
            let limit = MAX_TEXT_BYTES / MIB;
            return Err(format!("no line starts a document within {limit} MiB").into());
        }
    }
}

/// What follows the last whole document is rejected as one record.
fn push_all_or_reject(text: &[u8], out: &mut FileBatcher) -> Result<(), ReadError> {
    let start = out.offset;
    let mut documents = JsonDocuments::new(text, ArrayState::Outside, 0);
    let problem = loop {
        match documents.next() {
            Ok(None) => break None,
            Ok(Some(_)) => match parse(&documents.text) {
                Ok(document) => out.push(&document)?,
                Err(error) => break Some(error),
            },
            Err(ReadError::Malformed(problem)) => break Some(problem),
            Err(other) => return Err(other),
        }
    };
    if let Some(problem) = problem {
        out.offset += documents.start;
        out.reject(text[documents.start as usize..].trim_ascii_end(), problem)?;
        out.offset = start;
    }
    Ok(())
}

fn push(text: &[u8], out: &mut FileBatcher) -> Result<(), ReadError> {
    match parse(text) {
        Ok(document) => out.push(&document),
        Err(problem) => out.reject(text, problem),
    }
}

fn parse(text: &[u8]) -> Result<RawDocumentBuf, String> {
    json::read_document(text).or_else(|error| {
        let relaxed = str::from_utf8(text).ok().filter(|_| !error.is_data());
        let document = relaxed.and_then(|text| json::parse_relaxed(text).ok());
        document.and_then(|it| it.try_into().ok()).ok_or_else(|| not_json(text, &error))
    })
}

/// The parser counts lines from the document's start, so this shows the text there instead.
fn not_json(text: &[u8], error: &serde_json::Error) -> String {
    let mut lines = text.split(|&byte| byte == b'\n');
    let line = lines.nth(error.line().saturating_sub(1)).unwrap_or_default();
    let from_there = &line[error.column().saturating_sub(1).min(line.len())..];
    let near = shortened(&String::from_utf8_lossy(from_there), 20);
    let message = error.to_string();
    let problem = message.split(" at line").next().unwrap_or_default();
    if error.is_data() {
        return problem.into();
    }
    format!("the document that starts here is not valid JSON in UTF-8: {problem}, at {near:?}")
}

/// Where a reader stands between documents.
#[derive(Clone, Copy, PartialEq)]
enum ArrayState {
    Outside,
    AfterBracket,
    AfterElement,
    AfterComma,
}

impl ArrayState {
    /// The state after `byte` or, if that opens a document, after the document.
    fn after(self, byte: u8) -> Result<Self, String> {
        Ok(match (self, byte) {
            (_, b' ' | b'\t' | b'\r' | b'\n') | (Self::Outside, b'{') => self,
            (Self::Outside, b'[') => Self::AfterBracket,
            (Self::AfterBracket | Self::AfterComma, b'{') => Self::AfterElement,
            (Self::AfterBracket | Self::AfterElement, b']') => Self::Outside,
            (Self::AfterElement, b',') => Self::AfterComma,
            (Self::AfterComma, b']') => {
                return Err("the array has a comma after its last element".into());
            }
            (Self::AfterElement, _) => return Err(unexpected(byte, "a comma or ]")),
            _ => return Err(unexpected(byte, "a JSON document in braces")),
        })
    }
}

fn unexpected(byte: u8, expected: &str) -> String {
    format!("expected {expected}, found \"{}\"", byte.escape_ascii())
}

/// Finds where each document begins and ends, without parsing it.
struct JsonDocuments<R> {
    content: R,
    state: ArrayState,
    offset: u64,
    /// The offset and the text of the latest document.
    start: u64,
    text: Vec<u8>,
}

impl<R: BufRead> JsonDocuments<R> {
    fn new(content: R, state: ArrayState, offset: u64) -> Self {
        Self { content, state, offset, start: offset, text: Vec::new() }
    }

    /// Moves to the next document, if there is one, and returns the state before it.
    fn next(&mut self) -> Result<Option<ArrayState>, ReadError> {
        loop {
            self.start = self.offset;
            let Some(&byte) = self.content.fill_buf()?.first() else { return Ok(None) };
            let before = self.state;
            self.state = before.after(byte)?;
            if byte == b'{' {
                self.take_document()?;
                return Ok(Some(before));
            }
            self.content.consume(1);
            self.offset += 1;
        }
    }

    fn take_document(&mut self) -> Result<(), ReadError> {
        let mut braces = BraceCounter::default();
        self.text.clear();
        loop {
            let buffer = self.content.fill_buf()?;
            if buffer.is_empty() {
                let problem = "the document never closes: it lacks a }, or has been cut short";
                return Err(ReadError::malformed(problem));
            }
            let last = buffer.iter().position(|&byte| braces.ends_at(byte));
            let length = last.map_or(buffer.len(), |last| last + 1);
            self.text.extend_from_slice(&buffer[..length]);
            self.content.consume(length);
            self.offset += length as u64;
            if self.text.len() > MAX_TEXT_BYTES {
                let limit = MAX_TEXT_BYTES / MIB;
                return Err(format!("the document does not close within {limit} MiB").into());
            }
            if last.is_some() {
                return Ok(());
            }
        }
    }
}

/// Follows one document from its opening brace.
#[derive(Default)]
struct BraceCounter {
    depth: u64,
    /// That of the string which it is in.
    quote: Option<u8>,
    is_escaped: bool,
}

impl BraceCounter {
    /// Takes the next byte. A line break in a string ends the document too, so that the parser
    /// complains near the fault.
    fn ends_at(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' | b'\'' if self.quote.is_none() => self.quote = Some(byte),
            _ if self.quote == Some(byte) => self.quote = None,
            b'\\' => self.is_escaped = true,
            b'\n' if self.quote.is_some() => return true,
            b'{' if self.quote.is_none() => self.depth += 1,
            b'}' if self.quote.is_none() => self.depth -= 1,
            _ => {}
        }
        self.depth == 0
    }
}
