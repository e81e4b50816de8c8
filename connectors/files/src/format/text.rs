//! Lines of text, each as `{line}`.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use bson::rawdoc;
use shardmill_common::json::MAX_TEXT_BYTES;

use crate::batcher::{FileBatcher, ReadError};

pub fn cuts(mut file: BufReader<impl Read + Seek>, step: u64, bytes: u64) -> io::Result<Vec<u64>> {
    let mut cuts = Vec::new();
    let mut cut = 0;
    while cut + step < bytes {
        let from = file.seek(SeekFrom::Start(cut + step - 1))?;
        cut = from + file.skip_until(b'\n')? as u64;
        cuts.push(cut);
    }
    Ok(cuts)
}

pub fn read(mut content: impl BufRead, out: &mut FileBatcher) -> Result<(), ReadError> {
    let mut bytes = Vec::new();
    while content.by_ref().take(MAX_TEXT_BYTES as u64).read_until(b'\n', &mut bytes)? > 0 {
        if bytes.len() == MAX_TEXT_BYTES {
            return Err(ReadError::malformed("the line is longer than BSON's limit of 16 MiB"));
        }
        match utf8(&bytes) {
            Ok(line) => push_lines(line, out)?,
            Err(problem) => out.reject(&bytes, problem)?,
        }
        out.offset += bytes.len() as u64;
        bytes.clear();
    }
    Ok(())
}

fn push_lines(line: &str, out: &mut FileBatcher) -> Result<(), ReadError> {
    let line = line.strip_suffix('\n').unwrap_or(line);
    // As in Hadoop, a lone CR ends a line too.
    let mut lines = line.strip_suffix('\r').unwrap_or(line).split('\r');
    lines.try_for_each(|line| out.push(&rawdoc! {"line": line}))
}

/// Whether a file's `beginning` is no text in any encoding. If its name says that it is, a stray
/// byte is left for the record that has it to complain of.
pub fn is_binary(beginning: &[u8], is_named_as_text: bool) -> bool {
    let is_control = |byte: &&u8| matches!(byte, 0..=8 | 14..=25 | 28..=31);
    let controls = beginning.iter().filter(is_control).count();
    let is_utf8 = beginning.utf8_chunks().nth(1).is_none();
    (controls > 0 && !is_named_as_text && (!is_utf8 || beginning.contains(&0)))
        || (controls > 1 + beginning.len() / 50 && !is_utf8)
}

pub fn utf8(bytes: &[u8]) -> Result<&str, String> {
    let problem = match std::str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => return Ok(text),
        Ok(_) => "a NUL character is no part of text",
        Err(_) => "this is not UTF-8",
    };
    Err(format!("{problem}; save the file as UTF-8, or set shardmill.input.encoding"))
}
