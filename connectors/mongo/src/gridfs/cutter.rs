//! Cuts the chunks of a GridFS file into records, wherever the chunks happen to end.

use encoding_rs::{Decoder, DecoderResult, UTF_8};
use fancy_regex::Regex;
use shardmill_common::{MAX_DOCUMENT_BYTES, java_pattern};

use crate::input::GridFsRecords;

pub const TOO_LONG: &str =
    "a record is larger than BSON's limit of 16 MiB; set a delimiter, or unset whole_file";
/// How far a delimiter may reach, or look, on either side.
const REACH_BYTES: usize = 64 * 1024;

/// The bytes of a split: from after the first line break in its range, up to the first one beyond
/// it.
pub struct SplitWindow {
    pub start: u64,
    end: Option<u64>,
    has_begun: bool,
    is_past: bool,
}

impl SplitWindow {
    pub fn new(start: u64, end: u64, length: u64) -> Self {
        Self { start, end: (end < length).then_some(end), has_begun: start == 0, is_past: false }
    }

    pub fn has_records(&self) -> bool {
        self.has_begun
    }

    pub fn is_past(&self) -> bool {
        self.is_past
    }

    /// What belongs to the split of the chunk at `offset`.
    pub fn part_of<'a>(&mut self, offset: u64, chunk: &'a [u8]) -> &'a [u8] {
        if self.is_past {
            return &[];
        }
        let first_break = |from: u64| {
            let from = (from.saturating_sub(offset) as usize).min(chunk.len());
            chunk[from..].iter().position(|&byte| byte == b'\n').map(|at| from + at)
        };
        let end = self.end.and_then(first_break);
        let start = if self.has_begun {
            Some(0)
        } else {
            first_break(self.start).filter(|&at| Some(at) != end).map(|at| at + 1)
        };
        self.has_begun = start.is_some();
        self.is_past = end.is_some();
        match start {
            Some(start) => &chunk[start..end.unwrap_or(chunk.len())],
            None => &[],
        }
    }
}

pub struct Cutter {
    /// `None` leaves the bytes as they are.
    decoder: Option<Decoder>,
    delimiter: Option<Regex>,
    whole_file: bool,
    bytes: Vec<u8>,
    /// The record so far starts at `start`. What is before it is there for a delimiter to look
    /// behind at.
    text: String,
    start: usize,
    /// No delimiter starts between `start` and here.
    searched: usize,
    is_empty: bool,
}

impl Cutter {
    pub fn new(
        records: &GridFsRecords,
        whole_file: bool,
        is_at_start: bool,
    ) -> Result<Self, String> {
        let delimiter = match records {
            GridFsRecords::Lines => Some(Regex::new(r"\r?\n")),
            GridFsRecords::Delimited(pattern) => {
                Some(Regex::new(&java_pattern::translated(pattern)))
            }
            GridFsRecords::Text | GridFsRecords::Bytes => None,
        };
        let decoder = if is_at_start {
            UTF_8.new_decoder_with_bom_removal()
        } else {
            UTF_8.new_decoder_without_bom_handling()
        };
        Ok(Self {
            decoder: (*records != GridFsRecords::Bytes).then_some(decoder),
            delimiter: delimiter.transpose().map_err(bad_pattern)?,
            whole_file,
            bytes: Vec::new(),
            text: String::new(),
            start: 0,
            searched: 0,
            is_empty: is_at_start,
        })
    }

    /// Returns the records that are certain to be complete.
    pub fn push(&mut self, chunk: &[u8]) -> Result<Vec<Vec<u8>>, String> {
        self.is_empty &= chunk.is_empty();
        self.decode(chunk, false)?;
        let records = match self.delimiter {
            // Searching after every small chunk would go over the same text many times.
            Some(_) if self.text.len() - self.searched >= 2 * REACH_BYTES => {
                self.cut(REACH_BYTES)?
            }
            None if !self.whole_file => vec![self.take_rest()],
            _ => Vec::new(),
        };
        if self.bytes.len() + self.text.len() - self.start > MAX_DOCUMENT_BYTES + 2 * REACH_BYTES {
            return Err(TOO_LONG.into());
        }
        Ok(records)
    }

    /// Returns the last records. `is_at_break` says that a line break follows, and not the end of
    /// the file.
    pub fn finish(mut self, is_at_break: bool) -> Result<Vec<Vec<u8>>, String> {
        self.decode(if is_at_break { b"\n" } else { b"" }, true)?;
        self.is_empty &= !is_at_break;
        let mut records = self.cut(0)?;
        let has_last =
            if self.delimiter.is_some() { !is_at_break && !self.is_empty } else { self.whole_file };
        if has_last {
            records.push(self.take_rest());
        }
        Ok(records)
    }

    fn decode(&mut self, chunk: &[u8], is_last: bool) -> Result<(), String> {
        let Some(decoder) = &mut self.decoder else {
            self.bytes.extend_from_slice(chunk);
            return Ok(());
        };
        let most_bytes = decoder.max_utf8_buffer_length_without_replacement(chunk.len());
        self.text.reserve(most_bytes.unwrap_or(chunk.len()));
        match decoder.decode_to_string_without_replacement(chunk, &mut self.text, is_last) {
            (DecoderResult::InputEmpty, _) => Ok(()),
            _ => Err("this is not UTF-8 text; set mongo.gridfs.read_binary, or select other files"
                .into()),
        }
    }

    fn take_rest(&mut self) -> Vec<u8> {
        let text = std::mem::take(&mut self.text).split_off(self.start);
        if self.decoder.is_some() { text.into() } else { std::mem::take(&mut self.bytes) }
    }

    /// Cuts at every delimiter that has `margin` bytes after it, since more text could change a
    /// nearer one.
    fn cut(&mut self, margin: usize) -> Result<Vec<Vec<u8>>, String> {
        let Some(delimiter) = &self.delimiter else { return Ok(Vec::new()) };
        let limit = self.text.floor_char_boundary(self.text.len() - margin);
        let mut records = Vec::new();
        let mut from = self.searched;
        self.searched = loop {
            let found = if from <= self.text.len() {
                delimiter.find_from_pos(&self.text, from).map_err(bad_pattern)?
            } else {
                None
            };
            match found {
                None => break limit.max(self.start),
                Some(found) if found.end() > limit => {
                    break found.start().min(limit).max(self.start);
                }
                // A delimiter of no width would match again where it has just cut.
                Some(found) if found.end() == self.start => {
                    let next_letter = self.text[self.start..].chars().next();
                    from = self.start + next_letter.map_or(1, char::len_utf8);
                }
                Some(found) => {
                    records.push(self.text[self.start..found.start()].into());
                    self.start = found.end();
                    from = found.end();
                }
            }
        };
        let forgotten = self.text.floor_char_boundary(self.start.saturating_sub(REACH_BYTES));
        self.text.drain(..forgotten);
        self.start -= forgotten;
        self.searched -= forgotten;
        Ok(records)
    }
}

fn bad_pattern(error: fancy_regex::Error) -> String {
    format!("mongo.gridfs.delimiter.pattern: {error}")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn records(text: &str, kind: &GridFsRecords, chunk_bytes: usize, step: usize) -> Vec<String> {
        let length = text.len() as u64;
        let mut all = Vec::new();
        for start in (0..length).step_by(step) {
            let mut window = SplitWindow::new(start, length.min(start + step as u64), length);
            let mut cutter = Cutter::new(kind, false, start == 0).unwrap();
            let chunks = text.as_bytes().chunks(chunk_bytes).enumerate();
            for (number, chunk) in chunks.skip(start as usize / chunk_bytes) {
                let part = window.part_of((number * chunk_bytes) as u64, chunk);
                all.extend(cutter.push(part).unwrap());
            }
            if window.has_records() {
                all.extend(cutter.finish(window.is_past()).unwrap());
            }
        }
        all.into_iter().map(|record| String::from_utf8(record).unwrap()).collect()
    }

    #[test]
    fn a_delimiter_may_look_behind_or_span_chunks() {
        let text = "Who? Né! ".repeat(30_000);
        let sentences =
            records(&text, &GridFsRecords::Delimited("(?<=[.?!])".into()), 1001, text.len());
        assert!(sentences == text.split_inclusive(['?', '!']).collect::<Vec<_>>());
        let words = records(&text, &GridFsRecords::Delimited(r"[?!]\s+".into()), 1001, text.len());
        assert!(words == text.replace('?', "!").split("! ").collect::<Vec<_>>());
    }

    #[test]
    fn a_delimiter_is_read_as_java_would() {
        let cut = |pattern: &str| {
            records("fé a.\\b", &GridFsRecords::Delimited(pattern.into()), 3, 99).join("|")
        };
        assert_eq!(
            [r"\h", r"\W+", r"\Q.\\E", r"[\s\\]"].map(cut),
            [r"fé|a.\b", "f|a|b", "fé a|b", "fé|a.|b"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 100,
            ..ProptestConfig::default()
        })]

        #[test]
        fn lines_are_the_same_at_any_chunk_and_split_size(
            text in "(a|é|😀|\n|\r\n){1,30}",
            chunk in 1..9_usize,
            step in 1..40_usize,
        ) {
            let lines: Vec<_> = text.split('\n').map(|line| line.trim_end_matches('\r')).collect();
            prop_assert_eq!(records(&text, &GridFsRecords::Lines, chunk, step), lines);
            prop_assert_eq!(records(&text, &GridFsRecords::Text, chunk, text.len()).concat(), text);
        }
    }
}
