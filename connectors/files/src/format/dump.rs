//! BSON documents back to back, as `mongodump` writes them.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
};

use shardmill_common::datum;

use super::{Fault, Sink};

const ARCHIVE_MARK: [u8; 4] = 0x8199_e26d_u32.to_le_bytes();

pub fn cuts(mut file: BufReader<File>, step: u64) -> Vec<u64> {
    let (mut cuts, mut offset, mut start) = (Vec::new(), 0, [0; 4]);
    while file.read_exact(&mut start).is_ok()
        && let Ok(length) = datum::document_length(start)
        && file.seek_relative(length as i64 - 4).is_ok()
    {
        cuts.extend((offset - cuts.last().unwrap_or(&0) >= step).then_some(offset));
        offset += length as u64;
    }
    cuts
}

pub fn read(mut content: impl BufRead, sink: &mut Sink) -> Result<(), Fault> {
    let cut_short =
        || Fault::Malformed("the file ends inside a document, so it has been cut short".into());
    let mut bytes = Vec::new();
    while !content.fill_buf()?.is_empty() {
        bytes.clear();
        content.by_ref().take(4).read_to_end(&mut bytes)?;
        let length = match *bytes.first_chunk().ok_or_else(cut_short)? {
            ARCHIVE_MARK => Err("this is an archive; run mongodump without --archive".into()),
            start => datum::document_length(start),
        }?;
        if content.by_ref().take(length as u64 - 4).read_to_end(&mut bytes)? + 4 < length {
            return Err(cut_short());
        }
        sink.push(
            datum::checked(&bytes)
                .map_err(|problem| format!("the document is malformed: {problem}"))?,
        )?;
        sink.offset += length as u64;
    }
    Ok(())
}
