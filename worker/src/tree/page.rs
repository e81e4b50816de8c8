//! One page of a tree. Its bytes are stored, as version 1 of an incremental job's state.
//!
//! ```text
//! page  = length: u32 | LZ4(is leaf: u8 | entry*)
//! entry = key length: u32 | value length: u32 | key | value | child: u64, unless in a leaf
//! ```
//!
//! Numbers are little-endian. In an inner page, an entry has its child's first key, and as its
//! value the child's summary, or nothing.

use bytes::{Buf, BufMut, Bytes};
use shardmill_common::{Failure, Result};
use shardmill_connectors::incremental::PageId;

/// A change rewrites a page at each level, so they are small. This is before compression.
const PAGE_BYTES: usize = 4096;
/// LZ4 cannot make anything smaller by more than this.
const MAX_COMPRESSION: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct TreeEntry {
    pub key: Bytes,
    pub value: Bytes,
    /// It has no meaning in a leaf.
    pub(super) child: PageId,
}

impl TreeEntry {
    pub fn new(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        Self { key: key.into(), value: value.into(), child: 0 }
    }

    fn bytes(&self) -> usize {
        2 * size_of::<u32>() + self.key.len() + self.value.len()
    }
}

/// Lets a reader do without the pages under an entry.
pub trait Summariser {
    /// A value that stands for the values of all of a page's `entries`, or else nothing. It must
    /// give one only if any prefix that is scanned for has all of their keys, or none.
    fn summarise(&mut self, entries: &[TreeEntry]) -> Result<Vec<u8>>;
}

pub struct NoSummaries;

impl Summariser for NoSummaries {
    fn summarise(&mut self, _: &[TreeEntry]) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Page {
    pub is_leaf: bool,
    /// In order of key. Only a root may have none.
    pub entries: Vec<TreeEntry>,
    /// Of the entries.
    bytes: usize,
}

impl Page {
    pub fn new(is_leaf: bool, entries: Vec<TreeEntry>) -> Self {
        Self { is_leaf, bytes: entries.iter().map(TreeEntry::bytes).sum(), entries }
    }

    pub fn push(&mut self, entry: TreeEntry) {
        self.bytes += entry.bytes();
        self.entries.push(entry);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// An inner page needs two entries, however long, or a tree would never end in one root.
    pub fn is_full(&self) -> bool {
        self.bytes >= PAGE_BYTES && (self.is_leaf || self.entries.len() >= 2)
    }

    /// Itself, unless it has grown to twice the size of a full page.
    pub fn split(self) -> Vec<Self> {
        if self.bytes < 2 * PAGE_BYTES {
            return vec![self];
        }
        let mut pieces: Vec<Self> = Vec::new();
        for entry in self.entries {
            match pieces.last_mut().filter(|piece| !piece.is_full()) {
                Some(piece) => piece.push(entry),
                None => pieces.push(Self::new(self.is_leaf, vec![entry])),
            }
        }
        pieces
    }

    /// Its entry in its parent.
    pub fn link(&self, id: PageId, summariser: &mut dyn Summariser) -> Result<TreeEntry> {
        let first = self.entries.first().ok_or_else(|| Failure::internal("a page is empty"))?;
        let summary = summariser.summarise(&self.entries)?;
        Ok(TreeEntry { key: first.key.clone(), value: summary.into(), child: id })
    }

    /// The position of the child under which `key` belongs.
    pub fn child_for(&self, key: &[u8]) -> usize {
        self.entries.partition_point(|entry| *entry.key <= *key).saturating_sub(1)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut plain = Vec::with_capacity(1 + self.bytes);
        plain.put_u8(self.is_leaf.into());
        for entry in &self.entries {
            plain.put_u32_le(entry.key.len() as u32);
            plain.put_u32_le(entry.value.len() as u32);
            plain.put_slice(&entry.key);
            plain.put_slice(&entry.value);
            if !self.is_leaf {
                plain.put_u64_le(entry.child);
            }
        }
        lz4_flex::compress_prepend_size(&plain)
    }

    pub fn decode(stored: &[u8]) -> Result<Self> {
        Self::try_to_decode(stored).ok_or_else(Failure::damaged_state)
    }

    fn try_to_decode(stored: &[u8]) -> Option<Self> {
        let (length, compressed) = lz4_flex::block::uncompressed_size(stored).ok()?;
        if length > MAX_COMPRESSION * stored.len() {
            return None;
        }
        let mut rest = Bytes::from(lz4_flex::decompress(compressed, length).ok()?);
        let mut page = Self::new(rest.try_get_u8().ok()? == 1, Vec::new());
        while !rest.is_empty() {
            let key_bytes = rest.try_get_u32_le().ok()? as usize;
            let value_bytes = rest.try_get_u32_le().ok()? as usize;
            if key_bytes + value_bytes > rest.len() {
                return None;
            }
            let (key, value) = (rest.split_to(key_bytes), rest.split_to(value_bytes));
            let child = if page.is_leaf { 0 } else { rest.try_get_u64_le().ok()? };
            page.push(TreeEntry { key, value, child });
        }
        (page.is_leaf || !page.entries.is_empty()).then_some(page)
    }
}
