//! The framing of MongoDB's messages. Every number is little-endian.
//!
//! ```text
//! header         length | id | id of the request that it answers | opcode
//! OP_MSG         header | flags | section* | checksum?
//! section        0 | body     or     1 | length | name | document*
//! OP_QUERY       header | flags | namespace | skip | limit | body
//! OP_REPLY       header | flags | cursor id | offset | count | body
//! OP_COMPRESSED  header | opcode | length within | compressor | bytes
//! ```

mod compression;
mod parts;
#[cfg(test)]
mod tests;

use bson::{Document, RawDocument, RawDocumentBuf};
use shardmill_common::datum;

use self::parts::{CUT_SHORT, HEADER_BYTES, NOT_BSON, Unread, header};
pub use self::{
    compression::Compressed,
    parts::{Malformed, checked_length},
};

const OP_REPLY: u32 = 1;
const OP_QUERY: u32 = 2004;
const OP_MSG: u32 = 2013;

const HAS_CHECKSUM: u32 = 1;
const MORE_TO_COME: u32 = 2;
/// A reader must know each of the low sixteen flags that is set.
const UNKNOWN_REQUIRED_FLAGS: u32 = 0xFFFF & !(HAS_CHECKSUM | MORE_TO_COME);
/// Servers set it on every OP_REPLY.
const AWAIT_CAPABLE: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessageForm {
    Message {
        flags: u32,
    },
    /// Drivers still begin with one.
    Query,
    Reply {
        flags: u32,
    },
}

/// All of a message but its documents.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WireEnvelope {
    pub id: u32,
    pub answers: u32,
    pub form: MessageForm,
}

pub struct WireMessage<'a> {
    pub envelope: WireEnvelope,
    /// Only its length has been checked.
    pub body: &'a RawDocument,
    /// Whether some of the command's fields are outside `body`.
    pub has_sequences: bool,
}

impl WireEnvelope {
    /// For a request of the proxy's own. No client can foresee its id, and so forge its answer.
    pub fn request() -> Self {
        Self { id: fastrand::u32(..), answers: 0, form: MessageForm::Message { flags: 0 } }
    }

    /// For the answer to this request. `None` if its sender wants none.
    pub fn reply(self) -> Option<Self> {
        let form = match self.form {
            MessageForm::Message { flags } if flags & MORE_TO_COME != 0 => return None,
            MessageForm::Message { flags } => MessageForm::Message { flags: flags & HAS_CHECKSUM },
            MessageForm::Query | MessageForm::Reply { .. } => {
                MessageForm::Reply { flags: AWAIT_CAPABLE }
            }
        };
        Some(Self { id: fastrand::u32(..), answers: self.id, form })
    }

    pub fn encode(self, body: &RawDocument) -> Vec<u8> {
        let (opcode, fields) = match self.form {
            MessageForm::Message { flags } => (OP_MSG, [&flags.to_le_bytes()[..], &[0]].concat()),
            MessageForm::Query => (
                OP_QUERY,
                [&[0; 4][..], b"admin.$cmd\0", &[0; 4], &(-1_i32).to_le_bytes()].concat(),
            ),
            MessageForm::Reply { flags } => {
                (OP_REPLY, [&flags.to_le_bytes()[..], &[0; 12], &1_u32.to_le_bytes()].concat())
            }
        };
        let has_checksum =
            matches!(self.form, MessageForm::Message { flags } if flags & HAS_CHECKSUM != 0);
        let checksum_bytes = if has_checksum { size_of::<u32>() } else { 0 };
        let length = HEADER_BYTES + fields.len() + body.as_bytes().len() + checksum_bytes;
        let mut message = header(length, self.id, self.answers, opcode);
        message.extend_from_slice(&fields);
        message.extend_from_slice(body.as_bytes());
        if has_checksum {
            message.extend(crc32c::crc32c(&message).to_le_bytes());
        }
        message
    }
}

impl<'a> WireMessage<'a> {
    /// `message` is whole, and not [`Compressed`].
    pub fn parse(message: &'a [u8]) -> Result<Self, Malformed> {
        let mut rest = Unread(message);
        let [id, answers, opcode] = rest.header()?;
        let flags = rest.number()?;
        let (form, body, has_sequences) = match opcode {
            OP_MSG => {
                if flags & UNKNOWN_REQUIRED_FLAGS != 0 {
                    return Err(Malformed("it has an unknown flag"));
                }
                if flags & HAS_CHECKSUM != 0 {
                    rest = without_checksum(rest, message)?;
                }
                let (body, has_sequences) = sections(rest)?;
                (MessageForm::Message { flags }, body, has_sequences)
            }
            OP_QUERY => (MessageForm::Query, query(rest)?, false),
            OP_REPLY => {
                rest.take(16)?;
                (MessageForm::Reply { flags }, rest.document()?, false)
            }
            _ => return Err(Malformed("its opcode is not one that MongoDB 6.0 takes")),
        };
        Ok(Self { envelope: WireEnvelope { id, answers, form }, body, has_sequences })
    }

    /// A command is named by its first field.
    pub fn command_name(&self) -> Result<&'a str, Malformed> {
        match self.body.iter_elements().next() {
            None => Ok(""),
            Some(Ok(field)) => Ok(field.key().as_str()),
            Some(Err(_)) => Err(NOT_BSON),
        }
    }
}

/// Any text that is not UTF-8 gets replacement characters.
pub fn decoded(body: &RawDocument) -> Result<Document, Malformed> {
    let body = datum::checked(body.as_bytes()).map_err(|_| NOT_BSON)?;
    let bson::Utf8Lossy(document) = body.try_into().map_err(|_| NOT_BSON)?;
    Ok(document)
}

pub fn encoded(document: &Document) -> Result<RawDocumentBuf, Malformed> {
    document.try_into().map_err(|_| NOT_BSON)
}

fn without_checksum<'a>(rest: Unread<'a>, message: &[u8]) -> Result<Unread<'a>, Malformed> {
    let (sections, checksum) = rest.0.split_last_chunk().ok_or(CUT_SHORT)?;
    let covered = &message[..message.len() - checksum.len()];
    if crc32c::crc32c(covered) != u32::from_le_bytes(*checksum) {
        return Err(Malformed("its checksum is wrong"));
    }
    Ok(Unread(sections))
}

/// The body, and whether there is any other section.
fn sections(mut rest: Unread<'_>) -> Result<(&RawDocument, bool), Malformed> {
    let mut body = None;
    let mut has_sequences = false;
    while let Ok(kind) = rest.byte() {
        match kind {
            0 if body.is_some() => return Err(Malformed("it has two bodies")),
            0 => body = Some(rest.document()?),
            1 => {
                rest.sized()?;
                has_sequences = true;
            }
            _ => return Err(Malformed("it has an unknown kind of section")),
        }
    }
    Ok((body.ok_or(Malformed("it has no body"))?, has_sequences))
}

/// As on the server, the command may be wrapped in a first field of one of two names.
fn query(mut rest: Unread<'_>) -> Result<&RawDocument, Malformed> {
    let namespace_bytes = rest.0.iter().position(|&byte| byte == 0).ok_or(CUT_SHORT)?;
    rest.take(namespace_bytes + 1 + 2 * size_of::<u32>())?;
    let query = rest.document()?;
    match query.iter_elements().next().transpose().map_err(|_| NOT_BSON)? {
        Some(first) if matches!(first.key().as_str(), "$query" | "query") => {
            first.value().ok().and_then(|value| value.as_document()).ok_or(NOT_BSON)
        }
        _ => Ok(query),
    }
}
