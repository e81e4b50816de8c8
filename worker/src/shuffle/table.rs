//! A map's pairs, grouped by encoded key, with an account of the memory that they take.

use hashbrown::HashTable;
use shardmill_common::{Result, datum::Datum};
use smallvec::SmallVec;

use super::record::Record;
use crate::runtime::Terms;

/// Roughly what the allocator adds to each buffer.
const ALLOCATION_OVERHEAD: usize = 24;
/// Room for a word and its count, which then need no allocation, and one cache miss fewer.
const INLINE_BYTES: usize = 56;

#[derive(Default)]
pub struct Table {
    groups: HashTable<Group>,
    group_bytes: usize,
    /// What is added to its key's value, rather than kept beside it.
    adds: Option<Terms>,
}

pub struct Group {
    pub hash: u64,
    /// The encoded key, the key, the combiner's partial results and then the fresh values.
    bytes: SmallVec<[u8; INLINE_BYTES]>,
    key_at: u32,
    values_at: u32,
    fresh_at: u32,
    pub fresh_count: u32,
    /// How many values it has been given, as far as that fits.
    pub emitted: u32,
    has_sum: bool,
}

impl Group {
    pub fn encoded(&self) -> &[u8] {
        &self.bytes[..self.key_at as usize]
    }

    pub fn has_partials(&self) -> bool {
        self.has_sum || self.fresh_at > self.values_at
    }

    pub fn record(&self) -> Result<Record<'_>> {
        let (key, values) = (
            Datum::first(&self.bytes[self.key_at as usize..])?,
            &self.bytes[self.values_at as usize..],
        );
        Ok(Record { encoded: self.encoded(), key, has_partials: self.has_partials(), values })
    }

    /// The values that have not been through the combiner.
    pub fn fresh(&self) -> &[u8] {
        &self.bytes[self.fresh_at as usize..]
    }

    /// Puts one partial result in place of the fresh values. Partials are not combined again here,
    /// since a reducer that gathers its values would then take quadratic time.
    pub fn replace_fresh(&mut self, partial: &[u8]) {
        self.bytes.truncate(self.fresh_at as usize);
        self.bytes.extend_from_slice(partial);
        (self.fresh_at, self.fresh_count) = (self.bytes.len() as u32, 0);
    }

    /// Drops the values beyond those `left`, which it counts down. Returns whether it still has any.
    pub fn keep_first(&mut self, left: &mut u64) -> bool {
        let kept = Datum::all(self.fresh()).take(*left as usize).inspect(|_| *left -= 1);
        let bytes: usize = kept.map(|value| value.as_bytes().len()).sum();
        self.bytes.truncate(self.fresh_at as usize + bytes);
        bytes > 0
    }

    fn size(&self) -> usize {
        if self.bytes.spilled() { self.bytes.capacity() + ALLOCATION_OVERHEAD } else { 0 }
    }
}

impl Table {
    pub fn new(adds: Option<Terms>) -> Self {
        Self { adds, ..Self::default() }
    }

    /// Adds a value, and then lets `tend` change its group.
    pub fn add(
        &mut self,
        hash: u64,
        encoded: &[u8],
        (key, value): (Datum, Datum),
        tend: impl FnOnce(&mut Group) -> Result<()>,
    ) -> Result<()> {
        let entry = self.groups.entry(
            hash,
            |group| group.hash == hash && group.encoded() == encoded,
            |group| group.hash,
        );
        let entry = entry.or_insert_with(|| {
            let values_at = encoded.len() + key.as_bytes().len();
            let mut bytes = SmallVec::with_capacity(values_at + value.as_bytes().len());
            bytes.extend_from_slice(encoded);
            bytes.extend_from_slice(key.as_bytes());
            let group = Group {
                hash,
                bytes,
                key_at: encoded.len() as u32,
                values_at: values_at as u32,
                fresh_at: values_at as u32,
                fresh_count: 0,
                emitted: 0,
                has_sum: false,
            };
            self.group_bytes += group.size();
            group
        });
        let group = entry.into_mut();
        group.emitted = group.emitted.saturating_add(1);
        let added = self.adds.filter(|_| group.fresh_count == 1).and_then(|terms| match terms {
            Terms::Numbers => value.add_to(&mut group.bytes[group.fresh_at as usize..]),
            Terms::Fields => value.add_fields_to(&mut group.bytes[group.fresh_at as usize..]),
        });
        if added.is_some() {
            group.has_sum = true;
            return Ok(());
        }
        self.group_bytes -= group.size();
        group.bytes.extend_from_slice(value.as_bytes());
        group.fresh_count += 1;
        tend(group)?;
        self.group_bytes += group.size();
        Ok(())
    }

    /// Counts the index at the size of its next doubling, during which both the old and the new exist.
    pub fn size(&self) -> usize {
        self.group_bytes + 3 * self.groups.len() * size_of::<Group>()
    }

    /// Empties the table, in order of `partition` and then of key.
    pub fn take_sorted(&mut self, partition: impl Fn(&Group) -> u32) -> Vec<Group> {
        // The first bytes of the keys settle most comparisons, without a visit to each group's buffer.
        let place = |group: &Group| {
            let mut prefix = [0; 12];
            prefix.iter_mut().zip(group.encoded()).for_each(|(slot, byte)| *slot = *byte);
            prefix
                .into_iter()
                .fold(u128::from(partition(group)), |place, byte| place << 8 | u128::from(byte))
        };
        let groups = std::mem::replace(self, Self::new(self.adds)).groups;
        let mut placed: Vec<_> = groups.into_iter().map(|group| (place(&group), group)).collect();
        placed.sort_unstable_by(|(a_place, a), (b_place, b)| {
            a_place.cmp(b_place).then_with(|| a.encoded().cmp(b.encoded()))
        });
        placed.into_iter().map(|(_, group)| group).collect()
    }
}
