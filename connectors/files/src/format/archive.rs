//! Several collections in one stream, as `mongodump --archive` writes them.
//!
//! ```text
//! archive = mark | header | a description of each collection | end | block*
//! block   = { db, collection, EOF, CRC } | document* | end
//! ```
//!
//! The blocks of the collections may alternate. Each one's last has `EOF`, and a checksum.

use std::io::{BufRead, Read};

use bson::{RawDocument, RawDocumentBuf};
use crc::{CRC_64_XZ, Crc, Table};
use shardmill_common::datum;

use super::dump;
use crate::{
    batcher::{FileBatcher, ReadError},
    dump_folder,
};

pub const MARK: [u8; 4] = 0x8199_e26d_u32.to_le_bytes();
const END: [u8; 4] = [0xff; 4];
const MAX_COLLECTIONS: usize = 100_000;
static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_XZ);

/// Reads up to the first block. Returns the one collection that is `chosen`, or is there at all.
pub fn choose(content: &mut impl Read, chosen: Option<&str>) -> Result<String, ReadError> {
    if dump::read_start(content)? != MARK {
        return Err(ReadError::malformed("this is not an archive of mongodump"));
    }
    let mut collections = Vec::new();
    next_header(content)?;
    while let Some(description) = next_header(content)? {
        if collections.len() == MAX_COLLECTIONS {
            return Err(format!("an archive may have at most {MAX_COLLECTIONS} collections").into());
        }
        let kind = description.get_str("type").unwrap_or_default().to_owned();
        collections.push((namespace(&description), kind));
    }
    let all = dump_folder::listing(collections.iter().map(|(name, _)| name));
    collections.retain(|(name, kind)| match chosen {
        Some(chosen) => dump_folder::is_chosen(name, chosen),
        // The oplog has no database.
        None => kind != "view" && !name.starts_with('.') && !name.contains(".system."),
    });
    let problem = match (&collections[..], chosen) {
        ([(name, kind)], _) if kind == "view" => {
            format!("{name} is a view, so it holds no documents")
        }
        ([(name, kind)], _) if kind == "timeseries" => {
            format!("{name} is a time series, which holds packed buckets; restore it first")
        }
        ([(name, _)], _) => return Ok(name.clone()),
        ([], Some(chosen)) => format!("it has no collection {chosen}, but has {all}"),
        ([], None) => "it has no collection".into(),
        _ => format!("it has several collections; set shardmill.input.collection to one of {all}"),
    };
    Err(problem.into())
}

pub fn read(
    content: impl BufRead,
    chosen: Option<&str>,
    out: &mut FileBatcher,
) -> Result<(), ReadError> {
    let mut content = content.take(u64::MAX);
    let collection = choose(&mut content, chosen)?;
    let mut checksum = CHECKSUM.digest();
    let mut bytes = Vec::new();
    loop {
        if content.fill_buf()?.is_empty() {
            return Err(format!(
                "the archive ends before {collection} does, so it has been cut short"
            )
            .into());
        }
        let header =
            next_header(&mut content)?.ok_or_else(|| "a block has no header".to_owned())?;
        let is_wanted = namespace(&header) == collection;
        if is_wanted && header.get_bool("EOF").unwrap_or(false) {
            if header.get_i64("CRC").is_ok_and(|stored| stored as u64 != checksum.finalize()) {
                return Err(format!(
                    "the checksum of {collection} is wrong, so the archive is corrupt"
                )
                .into());
            }
            return Ok(());
        }
        loop {
            out.offset = u64::MAX - content.limit();
            if !next_document(&mut content, &mut bytes)? {
                break;
            }
            if is_wanted {
                checksum.update(&bytes);
                dump::push(&bytes, out)?;
            }
        }
    }
}

/// Returns false at the end of a block.
fn next_document(content: &mut impl Read, bytes: &mut Vec<u8>) -> Result<bool, ReadError> {
    match dump::read_start(content)? {
        END => Ok(false),
        start => dump::read_rest(content, start, bytes).map(|()| true),
    }
}

fn next_header(content: &mut impl Read) -> Result<Option<RawDocumentBuf>, ReadError> {
    let mut bytes = Vec::new();
    let is_there = next_document(content, &mut bytes)?;
    Ok(if is_there { Some(datum::checked(&bytes)?.to_owned()) } else { None })
}

fn namespace(header: &RawDocument) -> String {
    ["db", "collection"].map(|name| header.get_str(name).unwrap_or_default()).join(".")
}
