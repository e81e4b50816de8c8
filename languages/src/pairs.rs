//! What map has emitted, until the task takes it.

use bson::RawBsonRef;
use bytesize::ByteSize;
use shardmill_common::datum::{self, Datum};

/// For code that [chooses partitions](crate::CodeInfo): the bytes of a binary key that goes to
/// `partition`, and is sorted there by the first 12 bytes of `order`.
pub fn partition_key(partition: u32, order: &[u8]) -> Vec<u8> {
    let mut key = [&partition.to_be_bytes(), order].concat();
    // Binary data is sorted by its length first.
    key.resize(16, 0);
    key
}

/// Keys and values in turn. Those of the document being mapped can be rolled back.
#[derive(Default)]
pub struct Pairs {
    bytes: Vec<u8>,
    count: u64,
    /// The length and the count after the last whole document.
    committed_bytes: usize,
    committed_count: u64,
    limit_bytes: usize,
}

impl Pairs {
    /// Small enough to stay in the processor's cache until the pairs are grouped.
    const FULL_BYTES: usize = 64 * 1024;

    /// One document may take the buffer past full, up to `limit_bytes`.
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, ..Self::default() }
    }

    /// Adds the key and the value that `write` appends, or neither if it fails.
    #[inline]
    pub fn push<E>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<(), E> {
        let length = self.bytes.len();
        let written = write(&mut self.bytes);
        match written {
            Ok(()) => self.count += 1,
            Err(_) => self.bytes.truncate(length),
        }
        written
    }

    #[inline]
    pub fn add(&mut self, key: Datum, value: Datum) {
        self.bytes.extend_from_slice(key.as_bytes());
        self.bytes.extend_from_slice(value.as_bytes());
        self.count += 1;
    }

    #[inline]
    pub fn add_values(&mut self, key: RawBsonRef, value: RawBsonRef) {
        datum::write(key, &mut self.bytes);
        datum::write(value, &mut self.bytes);
        self.count += 1;
    }

    /// Keeps what was emitted for a document that has succeeded.
    #[inline]
    pub fn commit(&mut self) {
        self.committed_bytes = self.bytes.len();
        self.committed_count = self.count;
    }

    /// Forgets what was emitted for a document that then failed.
    pub fn roll_back(&mut self) {
        self.bytes.truncate(self.committed_bytes);
        self.count = self.committed_count;
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.count = 0;
        self.commit();
    }

    /// Says so if one document has emitted more than there is memory for.
    #[inline]
    pub fn overflow(&self) -> Option<String> {
        if self.bytes.len() <= self.limit_bytes {
            return None;
        }
        let limit = ByteSize(self.limit_bytes as u64);
        Some(format!("one document emitted more than {limit}; raise the worker's --memory"))
    }

    /// Whether it is time to hand them to the task.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= Self::FULL_BYTES
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Datum<'_>, Datum<'_>)> {
        let mut data = Datum::all(&self.bytes);
        std::iter::from_fn(move || data.next().zip(data.next()))
    }
}
