//! Compressed messages. They pass through as they are, but their commands must still be seen.

use std::io::Read;

use super::parts::{HEADER_BYTES, MAX_WIRE_BYTES, Malformed, Unread, header};

const OP_COMPRESSED: u32 = 2012;

pub struct Compressed<'a> {
    /// That of the message within.
    header: Vec<u8>,
    /// Of that message, as this one claims.
    pub length: usize,
    compressor: u8,
    bytes: &'a [u8],
}

impl<'a> Compressed<'a> {
    /// `None` if the message is not compressed.
    pub fn parse(message: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let mut rest = Unread(message);
        let [id, answers, OP_COMPRESSED] = rest.header()? else { return Ok(None) };
        let opcode = rest.number()?;
        let length = HEADER_BYTES + rest.number()? as usize;
        if length > MAX_WIRE_BYTES {
            return Err(Malformed("it expands to over 48 MB"));
        }
        let compressor = rest.byte()?;
        Ok(Some(Self {
            header: header(length, id, answers, opcode),
            length,
            compressor,
            bytes: rest.0,
        }))
    }

    /// The whole message within.
    pub fn expand(&self) -> Result<Vec<u8>, Malformed> {
        let mut message = vec![0; self.length];
        let (header, content) = message.split_at_mut(HEADER_BYTES);
        header.copy_from_slice(&self.header);
        let written = match self.compressor {
            0 => fill(content, self.bytes),
            1 => snap::raw::Decoder::new().decompress(self.bytes, content).ok(),
            2 => fill(content, flate2::bufread::ZlibDecoder::new(self.bytes)),
            3 => zstd::bulk::decompress_to_buffer(self.bytes, content).ok(),
            _ => return Err(Malformed("its compressor is unknown")),
        };
        if written != Some(content.len()) {
            return Err(Malformed("it does not expand to the length that it states"));
        }
        Ok(message)
    }
}

/// `None` unless `source` has exactly as many bytes.
fn fill(content: &mut [u8], mut source: impl Read) -> Option<usize> {
    source.read_exact(content).ok()?;
    (source.read(&mut [0]).ok()? == 0).then_some(content.len())
}
