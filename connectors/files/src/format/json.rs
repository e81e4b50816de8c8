//! Extended JSON as `mongoexport` writes it: documents one after another or in an array, pretty or not.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
};

use shardmill_common::{
    MIB,
    json::{self, MAX_TEXT_BYTES},
    text::shortened,
};

use super::{Fault, Sink};

/// No string holds a line break, so `}`, a line break and `{` can only lie between two documents.
pub fn cuts_between_lines(mut file: BufReader<File>, step: u64) -> io::Result<Vec<u64>> {
    let mut cuts = Vec::new();
    'cutting: loop {
        let from = file.seek(SeekFrom::Start(cuts.last().unwrap_or(&0) + step - 1))?;
        let (mut has_closed, mut has_broken) = (false, false);
        for (byte, offset) in file.by_ref().bytes().zip(from..) {
            match byte? {
                b'{' if has_closed && has_broken => {
                    cuts.push(offset);
                    continue 'cutting;
                }
                b'\n' => has_broken = true,
                b' ' | b'\t' | b'\r' => {}
                other => (has_closed, has_broken) = (other == b'}', false),
            }
        }
        return Ok(cuts);
    }
}

/// Nothing tells the elements of an array apart but reading it from the start.
pub fn cuts_in_array(mut file: BufReader<File>, step: u64, mark_bytes: usize) -> Vec<u64> {
    file.consume(mark_bytes);
    let mut documents = Documents::new(file, false, mark_bytes as u64);
    let mut cuts = Vec::new();
    while let Ok(Some(place)) = documents.next() {
        let is_due =
            place == Place::AfterComma && documents.start - cuts.last().unwrap_or(&0) >= step;
        cuts.extend(is_due.then_some(documents.start));
    }
    cuts
}

/// The pair says whether the split starts, and whether it ends, between two elements of an array.
pub fn read(
    content: impl BufRead,
    (starts_inside, ends_inside): (bool, bool),
    sink: &mut Sink,
) -> Result<(), Fault> {
    let mut documents = Documents::new(content, starts_inside, 0);
    while documents.next().inspect_err(|_| sink.offset = documents.start)?.is_some() {
        sink.offset = documents.start;
        let value = serde_json::from_slice(&documents.text).map_err(|error| {
            let line = documents
                .text
                .split(|&byte| byte == b'\n')
                .nth(error.line().saturating_sub(1))
                .unwrap_or_default();
            let from_there = &line[error.column().saturating_sub(1).min(line.len())..];
            let (problem, near) =
                (error.to_string(), shortened(&String::from_utf8_lossy(from_there), 20));
            let problem = problem.split(" at line").next().unwrap_or_default();
            format!(
                "the document that starts here is not valid JSON in UTF-8: {problem}, at {near:?}"
            )
        })?;
        sink.push(&json::to_raw_document(value)?)?;
    }
    if documents.place != if ends_inside { Place::AfterComma } else { Place::Outside } {
        return Err(Fault::Malformed(
            "the array has no closing ], so the file has been cut short".into(),
        ));
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Outside,
    AfterBracket,
    AfterElement,
    AfterComma,
}

/// Finds where each document begins and ends, without parsing it.
struct Documents<R> {
    content: R,
    place: Place,
    offset: u64,
    /// The offset and the text of the latest document.
    start: u64,
    text: Vec<u8>,
}

impl<R: BufRead> Documents<R> {
    fn new(content: R, starts_inside: bool, offset: u64) -> Self {
        let place = if starts_inside { Place::AfterComma } else { Place::Outside };
        Self { content, place, offset, start: offset, text: Vec::new() }
    }

    /// Moves to the next document, and says where it stood.
    fn next(&mut self) -> Result<Option<Place>, Fault> {
        use Place::*;
        loop {
            self.start = self.offset;
            let Some(&byte) = self.content.fill_buf()?.first() else { return Ok(None) };
            self.place = match (self.place, byte) {
                (place, b' ' | b'\t' | b'\r' | b'\n') => place,
                (Outside, b'[') => AfterBracket,
                (AfterBracket | AfterElement, b']') => Outside,
                (AfterElement, b',') => AfterComma,
                (place @ (Outside | AfterBracket | AfterComma), b'{') => {
                    self.place = if place == Outside { Outside } else { AfterElement };
                    return self.take_document().map(|()| Some(place));
                }
                (AfterComma, b']') => {
                    return Err(Fault::Malformed(
                        "the array has a comma after its last element".into(),
                    ));
                }
                (place, other) => {
                    let expected = if place == AfterElement {
                        "a comma or ]"
                    } else {
                        "a JSON document in braces"
                    };
                    return Err(format!(
                        "expected {expected}, found \"{}\"",
                        [other].escape_ascii()
                    )
                    .into());
                }
            };
            self.content.consume(1);
            self.offset += 1;
        }
    }

    fn take_document(&mut self) -> Result<(), Fault> {
        let (mut depth, mut is_in_string, mut is_escaped) = (0_u64, false, false);
        self.text.clear();
        loop {
            let buffer = self.content.fill_buf()?;
            // It stops at a line break in a string too, so that the parser complains near the fault.
            let end = buffer.iter().position(|&byte| {
                match (is_in_string, byte) {
                    _ if std::mem::take(&mut is_escaped) => {}
                    (_, b'"') => is_in_string = !is_in_string,
                    (true, b'\\') => is_escaped = true,
                    (true, b'\n') => return true,
                    (false, b'{') => depth += 1,
                    (false, b'}') => depth -= 1,
                    _ => {}
                }
                depth == 0
            });
            let length = end.map_or(buffer.len(), |end| end + 1);
            self.text.extend_from_slice(&buffer[..length]);
            self.content.consume(length);
            self.offset += length as u64;
            if self.text.len() > MAX_TEXT_BYTES {
                return Err(format!(
                    "the document does not close within {} MiB",
                    MAX_TEXT_BYTES / MIB
                )
                .into());
            }
            if length == 0 {
                return Err(Fault::Malformed(
                    "the document never closes: it lacks a }, or has been cut short".into(),
                ));
            }
            if end.is_some() {
                return Ok(());
            }
        }
    }
}
