//! What every kind of message is made of.

use bson::RawDocument;

pub const HEADER_BYTES: usize = 16;
/// The server's limit.
pub const MAX_WIRE_BYTES: usize = 48_000_000;

/// What is wrong with a message.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

pub const CUT_SHORT: Malformed = Malformed("a part of it reaches beyond its end");
pub const NOT_BSON: Malformed = Malformed("its command is not BSON");

/// The length of the whole message, which is its first four bytes.
pub fn checked_length(prefix: [u8; 4]) -> Result<usize, Malformed> {
    match u32::from_le_bytes(prefix) as usize {
        ..HEADER_BYTES => Err(Malformed("it is shorter than a header")),
        length @ ..=MAX_WIRE_BYTES => Ok(length),
        _ => Err(Malformed("it is over 48 MB long, or is not MongoDB's protocol without TLS")),
    }
}

pub fn header(length: usize, id: u32, answers: u32, opcode: u32) -> Vec<u8> {
    [length as u32, id, answers, opcode].into_iter().flat_map(u32::to_le_bytes).collect()
}

/// The part of a message that is still to be parsed.
pub struct Unread<'a>(pub &'a [u8]);

impl<'a> Unread<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(CUT_SHORT)
    }

    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(CUT_SHORT)
    }

    pub fn number(&mut self) -> Result<u32, Malformed> {
        let (number, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(u32::from_le_bytes(*number))
    }

    /// The id, the id that it answers, and the opcode.
    pub fn header(&mut self) -> Result<[u32; 3], Malformed> {
        self.number()?;
        Ok([self.number()?, self.number()?, self.number()?])
    }

    /// Something that begins with its own length.
    pub fn sized(&mut self) -> Result<&'a [u8], Malformed> {
        let length = Unread(self.0).number()? as usize;
        if length < size_of::<u32>() { Err(CUT_SHORT) } else { self.take(length) }
    }

    pub fn document(&mut self) -> Result<&'a RawDocument, Malformed> {
        RawDocument::from_bytes(self.sized()?).map_err(|_| NOT_BSON)
    }
}
