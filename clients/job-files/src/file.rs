//! Reads one of a job's text files.

use std::{
    fs::File,
    io::{ErrorKind, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use shardmill_common::{Failure, MIB, Result};

/// A job's settings travel in one gRPC request, which may hold 4 MiB.
pub const MAX_FILE_BYTES: usize = 3 * MIB;

/// Takes UTF-8, or UTF-16 with a byte-order mark. A failure does not name the file.
pub fn read_text(path: &Path) -> Result<String> {
    let file = File::open(path).map_err(Failure::settings)?;
    let stored_bytes = file.metadata().map_or(0, |metadata| metadata.len());
    let mut decoder = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(file.take(MAX_FILE_BYTES as u64 + 1));
    let mut text = String::new();
    let outcome = decoder.read_to_string(&mut text);

    // Size comes first, since a file that was cut short may end within a character.
    if stored_bytes > MAX_FILE_BYTES as u64 || text.len() > MAX_FILE_BYTES {
        let most = MAX_FILE_BYTES / MIB;
        return Err(Failure::settings(format!("a job's file may hold at most {most} MiB")));
    }
    match outcome {
        Ok(_) => Ok(text),
        Err(error) if error.kind() == ErrorKind::InvalidData => Err(Failure::settings(
            "it is not UTF-8, or UTF-16 with a byte-order mark; save it as one of those",
        )),
        Err(error) => Err(Failure::settings(error)),
    }
}
