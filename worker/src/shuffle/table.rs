//! A map's pairs, grouped by encoded key, with an account of the memory that they take.

use std::{hint::black_box, mem};

use hashbrown::HashTable;
use shardmill_common::{Result, datum::Datum};
use shardmill_languages::{Fold, ReduceCall};
use smallvec::SmallVec;

use super::{partition::Partitioning, record::ShuffleRecord};

/// Roughly what the allocator adds to each buffer.
const ALLOCATION_OVERHEAD: usize = 24;
/// Room for a word and its count, which then need no allocation, and one cache miss fewer.
const INLINE_BYTES: usize = 56;

pub struct KeyTable {
    groups: HashTable<KeyGroup>,
    /// What the groups have allocated.
    group_bytes: usize,
    /// How a value is added to its key's, rather than kept beside it.
    fold: Option<Fold>,
}

/// A pair, with the bytes by which it is grouped and sorted.
#[derive(Clone, Copy)]
pub struct EncodedPair<'a> {
    pub hash: u64,
    pub encoded: &'a [u8],
    pub key: Datum<'a>,
    pub value: Datum<'a>,
}

impl KeyTable {
    pub fn new(fold: Option<Fold>) -> Self {
        Self { groups: HashTable::new(), group_bytes: 0, fold }
    }

    /// Brings the group with this hash into the processor's cache, if there is one.
    #[inline]
    pub fn prefetch(&self, hash: u64) {
        // These two fields lie at opposite ends of a group.
        black_box(self.groups.find(hash, |group| group.hash == hash).map(|group| group.emitted));
    }

    /// Adds a value. If its group has grown by it, `shrink` may then change the group.
    #[inline]
    pub fn add(
        &mut self,
        pair: EncodedPair,
        shrink: impl FnOnce(&mut KeyGroup) -> Result<()>,
    ) -> Result<()> {
        let is_own = |group: &KeyGroup| group.hash == pair.hash && group.encoded() == pair.encoded;
        let entry = self.groups.entry(pair.hash, is_own, |group| group.hash).or_insert_with(|| {
            let group = KeyGroup::empty_for(pair);
            self.group_bytes += group.allocated_bytes();
            group
        });
        let group = entry.into_mut();
        group.emitted = group.emitted.saturating_add(1);
        if let Some(fold) = &self.fold
            && group.fold_in(fold, pair.value)
        {
            return Ok(());
        }
        self.group_bytes -= group.allocated_bytes();
        group.push(pair.value);
        shrink(group)?;
        self.group_bytes += group.allocated_bytes();
        Ok(())
    }

    /// Counts the index as at its next doubling, during which both the old and the new exist.
    pub fn bytes(&self) -> usize {
        self.group_bytes + 3 * self.groups.len() * size_of::<KeyGroup>()
    }

    /// Empties the table, in order of partition and then of key.
    pub fn take_sorted(&mut self, partitioning: &Partitioning) -> Vec<KeyGroup> {
        self.group_bytes = 0;
        let groups = mem::take(&mut self.groups).into_iter();
        let mut prefixed: Vec<_> =
            groups.map(|group| (group.sort_prefix(partitioning), group)).collect();
        prefixed.sort_unstable_by(|(a_prefix, a), (b_prefix, b)| {
            a_prefix.cmp(b_prefix).then_with(|| a.encoded().cmp(b.encoded()))
        });
        prefixed.into_iter().map(|(_, group)| group).collect()
    }
}

/// One key and its values. Those that have not been through the combiner are *fresh*.
pub struct KeyGroup {
    hash: u64,
    /// The encoded key, the key, what the combiner has left and then the fresh values.
    bytes: SmallVec<[u8; INLINE_BYTES]>,
    key_at: u32,
    values_at: u32,
    fresh_at: u32,
    fresh_count: u32,
    emitted: u32,
    has_partials: bool,
}

impl KeyGroup {
    fn empty_for(pair: EncodedPair) -> Self {
        let values_at = pair.encoded.len() + pair.key.as_bytes().len();
        let mut bytes = SmallVec::with_capacity(values_at + pair.value.as_bytes().len());
        bytes.extend_from_slice(pair.encoded);
        bytes.extend_from_slice(pair.key.as_bytes());
        Self {
            hash: pair.hash,
            bytes,
            key_at: pair.encoded.len() as u32,
            values_at: values_at as u32,
            fresh_at: values_at as u32,
            fresh_count: 0,
            emitted: 0,
            has_partials: false,
        }
    }

    pub fn key(&self) -> Result<Datum<'_>> {
        Datum::first(&self.bytes[self.key_at as usize..])
    }

    pub fn partition(&self, partitioning: &Partitioning) -> u32 {
        partitioning.partition_of(self.hash, self.encoded())
    }

    /// How many values it has been given, as far as that fits.
    pub fn emitted(&self) -> u32 {
        self.emitted
    }

    pub fn fresh_count(&self) -> u32 {
        self.fresh_count
    }

    pub fn fresh(&self) -> &[u8] {
        &self.bytes[self.fresh_at as usize..]
    }

    /// The fresh values, as the combiner takes them.
    pub fn to_combine(&self) -> Result<ReduceCall<'_>> {
        Ok(ReduceCall { key: self.key()?, values: self.fresh() })
    }

    /// Puts any partial results in place of the fresh values. Either way, those are not combined
    /// again here, since a reducer that collects its values would then take quadratic time.
    pub fn settle_fresh(&mut self, partials: Option<&[u8]>) {
        if let Some(partials) = partials {
            self.bytes.truncate(self.fresh_at as usize);
            self.bytes.extend_from_slice(partials);
            self.has_partials = true;
        }
        self.fresh_at = self.bytes.len() as u32;
        self.fresh_count = 0;
    }

    /// Drops the fresh values after the first `count`.
    pub fn truncate_fresh(&mut self, count: u32) {
        let kept = Datum::all(self.fresh()).take(count as usize);
        let kept_bytes: usize = kept.map(|value| value.as_bytes().len()).sum();
        self.bytes.truncate(self.fresh_at as usize + kept_bytes);
        self.fresh_count = self.fresh_count.min(count);
    }

    pub fn record(&self) -> Result<ShuffleRecord<'_>> {
        Ok(ShuffleRecord {
            encoded: self.encoded(),
            key: self.key()?,
            has_partials: self.has_partials,
            values: &self.bytes[self.values_at as usize..],
        })
    }

    pub fn encoded(&self) -> &[u8] {
        &self.bytes[..self.key_at as usize]
    }

    /// Adds `value` to the only fresh value, and returns whether that was possible.
    #[inline]
    fn fold_in(&mut self, fold: &Fold, value: Datum) -> bool {
        let total = &mut self.bytes[self.fresh_at as usize..];
        // A value that can be added to a term is one too.
        let may_add = self.fresh_count == 1 && (self.has_partials || fold.takes_all(total));
        let is_added = may_add && fold.add(value, total);
        self.has_partials |= is_added;
        is_added
    }

    #[inline]
    fn push(&mut self, value: Datum) {
        self.bytes.extend_from_slice(value.as_bytes());
        self.fresh_count += 1;
    }

    fn allocated_bytes(&self) -> usize {
        if self.bytes.spilled() { self.bytes.capacity() + ALLOCATION_OVERHEAD } else { 0 }
    }

    /// The partition and the first bytes of the key. They settle most comparisons, without a visit
    /// to the group's buffer.
    fn sort_prefix(&self, partitioning: &Partitioning) -> u128 {
        let mut prefix = [0; size_of::<u128>()];
        let (partition, key) = prefix.split_at_mut(size_of::<u32>());
        partition.copy_from_slice(&self.partition(partitioning).to_be_bytes());
        let length = key.len().min(self.encoded().len());
        key[..length].copy_from_slice(&self.encoded()[..length]);
        u128::from_be_bytes(prefix)
    }
}
