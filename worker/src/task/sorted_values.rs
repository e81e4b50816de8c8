//! Brings each key's values to reduce in order, with no need to hold them.
//!
//! The shuffle sorts by the key and then by the value's own sort key, but partitions by the key
//! alone. A reducer takes neighbours that start with the same key for one group.

use bson::RawBsonRef;
use shardmill_common::{Result, datum::Datum, job::Sort, key::Order};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    sort_keys::{SortKeys, field_of},
    thread::SlotThread,
};
use crate::shuffle::{
    BLOCK_BYTES, Merger, Partitioning, Segment, SortedRuns, Sorter, SorterOptions, ValueLimit,
};

pub struct ValueSorter<'a> {
    keys: SortKeys<'a>,
    sorter: Sorter<'a>,
    /// A buffer for the rank of the value being added.
    rank: Vec<u8>,
}

impl<'a> ValueSorter<'a> {
    pub fn new(thread: &'a SlotThread, sort: &'a Sort, partitions: u32) -> Result<Self> {
        let limit = sort.limit.map(ValueLimit::OfEachKey);
        let options = SorterOptions { limit, ..thread.sorter_options()? };
        let sorter = Sorter::new(thread.scratch(), Partitioning::Hash { partitions }, options);
        Ok(Self { keys: SortKeys::new(thread, sort)?, sorter, rank: Vec::new() })
    }

    pub fn add(&mut self, key: Datum, value: Datum) -> Result<()> {
        self.keys.key_of(value.value()?)?.clone_into(&mut self.rank);
        // Ties then fall the same way in every run, however the input is split.
        self.rank.extend(xxh3_64(value.as_bytes()).to_be_bytes());
        self.sorter.add_ranked(key, &self.rank, value)
    }

    pub fn finish(self) -> Result<SortedRuns> {
        self.sorter.finish(None)
    }
}

/// Reads what [`ValueSorter`]s have written.
pub struct SortedValues {
    merger: Merger,
    order: Order,
    limit: u64,
    /// The start of the encodings that belong to the current key.
    prefix: Option<Vec<u8>>,
    /// How many more of its values are wanted.
    left: u64,
    values: Vec<u8>,
    /// A buffer for the key, which every value repeats.
    repeated_key: Vec<u8>,
    /// The sort's paths that no value has had so far. `None` until there has been a value.
    unseen: Option<Vec<String>>,
    sort: Sort,
}

impl SortedValues {
    pub fn open(thread: &SlotThread, sort: &Sort, segments: Vec<Segment>) -> Result<Self> {
        Ok(Self {
            merger: thread.merger(segments)?,
            order: thread.task.key_order()?,
            limit: sort.limit.unwrap_or(u64::MAX),
            prefix: None,
            left: 0,
            values: Vec::new(),
            repeated_key: Vec::new(),
            unseen: None,
            sort: sort.clone(),
        })
    }

    pub fn next_key(&mut self, key: &mut Vec<u8>) -> Result<bool> {
        while self.next_rank()? {}
        if !self.merger.next_key(key)? {
            return Ok(false);
        }
        self.prefix = Some(self.order.as_prefix(Datum::first(key)?)?);
        self.left = self.limit;
        Ok(true)
    }

    pub fn next_values(&mut self) -> Result<Option<&[u8]>> {
        self.values.clear();
        while self.left > 0 && self.values.len() < BLOCK_BYTES {
            if let Some(equals) = self.merger.next_values()? {
                for value in Datum::all(equals).take(self.left as usize) {
                    self.values.extend_from_slice(value.as_bytes());
                    self.left -= 1;
                }
            } else if !self.next_rank()? {
                break;
            }
        }
        self.note_fields()?;
        Ok(Some(&self.values[..]).filter(|values| !values.is_empty()))
    }

    /// For each field to sort by that may have been misspelt.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.unseen.iter().flatten().map(|path| {
            format!("no value that a reduce task got has the field {path}, so they were not sorted by it; check shardmill.reduce.sort")
        })
    }

    fn note_fields(&mut self) -> Result<()> {
        for value in Datum::all(&self.values) {
            let paths = || self.sort.fields.iter().map(|field| field.path.clone()).collect();
            let unseen = self.unseen.get_or_insert_with(paths);
            if unseen.is_empty() {
                break;
            }
            let value = value.value()?;
            unseen.retain(|path| !path.is_empty() && field_of(value, path) == Ok(RawBsonRef::Null));
        }
        Ok(())
    }

    /// Moves on to the next of the current key's values that differs, if there is one.
    fn next_rank(&mut self) -> Result<bool> {
        match (self.merger.peek_encoded()?, &self.prefix) {
            (Some(next), Some(prefix)) if next.starts_with(prefix) => {
                self.merger.next_key(&mut self.repeated_key)
            }
            _ => Ok(false),
        }
    }
}
