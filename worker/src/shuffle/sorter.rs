//! Turns what one thread of a map emits into sorted runs, combined where that is allowed.
//!
//! The sorter holds no job code. If it has a [`Combiner`], each call that may need the reducer is
//! lent it, since a runtime cannot be entered while it is mapping a document.

use std::{mem, ops::Range};

use shardmill_common::{Result, datum::Datum, key::Order};
use shardmill_languages::{Combiner, Reducer};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    partition::Partitioning,
    runs::SortedRuns,
    table::{EncodedPair, KeyGroup, KeyTable},
};
use crate::scratch::Scratch;

/// Enough to hide the cost of a call to another process, and few enough that their partial results
/// add little to a full table.
const GROUPS_COMBINED_AT_ONCE: usize = 1024;
/// A large table is mostly out of the processor's cache, and so many of its misses can overlap.
const KEYS_FETCHED_AT_ONCE: usize = 32;

pub struct SorterOptions {
    pub order: Order,
    /// The table is spilled when it takes more.
    pub memory_bytes: usize,
    pub combiner: Option<Combiner>,
    /// In a join. It ends every encoded key, so that a key's values come side by side. Hashes, and
    /// so partitions, ignore it.
    pub side: Option<u8>,
    pub limit: Option<ValueLimit>,
}

/// Values beyond the first so many, in their order, are not wanted.
#[derive(Clone, Copy)]
pub enum ValueLimit {
    InAll(u64),
    /// For values that are [ranked](Sorter::add_ranked).
    OfEachKey(u64),
}

impl SorterOptions {
    /// Those of a sorter that only groups and sorts.
    pub fn new(order: Order, memory_bytes: usize) -> Self {
        Self { order, memory_bytes, combiner: None, side: None, limit: None }
    }
}

pub struct Sorter<'a> {
    scratch: &'a Scratch,
    options: SorterOptions,
    table: KeyTable,
    runs: SortedRuns,
    /// A buffer for the keys being added.
    encoded: Vec<u8>,
}

/// A pair whose key has been encoded into a part of the sorter's buffer.
struct HashedPair<'a> {
    hash: u64,
    encoded: Range<usize>,
    key: Datum<'a>,
    value: Datum<'a>,
}

impl<'a> Sorter<'a> {
    pub fn new(scratch: &'a Scratch, partitioning: Partitioning, options: SorterOptions) -> Self {
        let table = KeyTable::new(options.combiner.as_ref().and_then(Combiner::sum).cloned());
        Self { scratch, options, table, runs: SortedRuns::new(partitioning), encoded: Vec::new() }
    }

    /// Adds keys with their values.
    pub fn add<'p>(
        &mut self,
        pairs: impl IntoIterator<Item = (Datum<'p>, Datum<'p>)>,
        mut reducer: Option<&mut dyn Reducer>,
    ) -> Result<()> {
        let mut pairs = pairs.into_iter().peekable();
        let mut encoded = mem::take(&mut self.encoded);
        let mut hashed = Vec::with_capacity(KEYS_FETCHED_AT_ONCE);
        while pairs.peek().is_some() {
            encoded.clear();
            for (key, value) in pairs.by_ref().take(KEYS_FETCHED_AT_ONCE) {
                let start = encoded.len();
                self.runs.summary.null_keys += u64::from(key.is_null());
                self.options.order.encode_datum(key, &mut encoded)?;
                encoded.extend(self.options.side);
                hashed.push(HashedPair { hash: 0, encoded: start..encoded.len(), key, value });
            }
            // Hashing bytes just after they were written one by one would stall the processor.
            let side_bytes = usize::from(self.options.side.is_some());
            for pair in &mut hashed {
                pair.hash = xxh3_64(&encoded[pair.encoded.start..pair.encoded.end - side_bytes]);
            }
            for pair in &hashed {
                self.table.prefetch(pair.hash);
            }
            for HashedPair { hash, encoded: range, key, value } in hashed.drain(..) {
                let pair = EncodedPair { hash, encoded: &encoded[range], key, value };
                self.insert(pair, reducer.as_deref_mut())?;
            }
        }
        self.encoded = encoded;
        Ok(())
    }

    /// Adds a value that sorts by `encoded`, which need have nothing to do with its key.
    pub fn add_encoded(&mut self, encoded: &[u8], key: Datum, value: Datum) -> Result<()> {
        self.insert(EncodedPair { hash: xxh3_64(encoded), encoded, key, value }, None)
    }

    /// Adds a value that goes where its key does, and sorts by `rank` among that key's others.
    pub fn add_ranked(&mut self, key: Datum, rank: &[u8], value: Datum) -> Result<()> {
        self.runs.summary.null_keys += u64::from(key.is_null());
        let mut encoded = self.options.order.as_prefix(key)?;
        let of_key = xxh3_64(&encoded);
        encoded.extend_from_slice(rank);
        let hash = Partitioning::hash_beside(of_key, xxh3_64(&encoded));
        self.insert(EncodedPair { hash, encoded: &encoded, key, value }, None)
    }

    pub fn finish(mut self, reducer: Option<&mut dyn Reducer>) -> Result<SortedRuns> {
        self.end_run(reducer)?;
        Ok(self.runs)
    }

    #[inline]
    fn insert(&mut self, pair: EncodedPair, mut reducer: Option<&mut dyn Reducer>) -> Result<()> {
        let summary = &mut self.runs.summary;
        let pair_hash = xxh3_64_with_seed(pair.value.as_bytes(), pair.hash);
        summary.checksum = summary.checksum.wrapping_add(pair_hash);

        self.table.add(pair, |group| {
            if let Some(combiner) = &self.options.combiner
                && combiner.is_due(group.fresh_count(), group.fresh().len())
                && let Some(reducer) = reducer.as_deref_mut()
            {
                combine(combiner, reducer, &mut [group])?;
            }
            Ok(())
        })?;
        if self.table.bytes() > self.options.memory_bytes {
            self.end_run(reducer)?;
            self.runs.spill(self.scratch)?;
        }
        Ok(())
    }

    /// Empties the table into a new run.
    fn end_run(&mut self, reducer: Option<&mut dyn Reducer>) -> Result<()> {
        let mut groups = self.table.take_sorted(self.runs.partitioning());
        if let Some(limit) = self.options.limit {
            keep_first_values(&mut groups, limit, &self.options.order)?;
        }
        if let Some(combiner) = &self.options.combiner
            && let Some(reducer) = reducer
        {
            let mut worthwhile: Vec<_> = groups
                .iter_mut()
                .filter(|group| combiner.is_worthwhile(group.fresh_count()))
                .collect();
            for groups in worthwhile.chunks_mut(GROUPS_COMBINED_AT_ONCE) {
                combine(combiner, reducer, groups)?;
            }
        }
        self.runs.push(groups, self.scratch)
    }
}

fn combine(
    combiner: &Combiner,
    reducer: &mut dyn Reducer,
    groups: &mut [&mut KeyGroup],
) -> Result<()> {
    let fresh: Vec<_> = groups.iter().map(|group| group.to_combine()).collect::<Result<_>>()?;
    let partials = combiner.shrink(reducer, &fresh)?;
    for (group, partials) in groups.iter_mut().zip(partials) {
        group.settle_fresh(partials.as_deref());
    }
    Ok(())
}

fn keep_first_values(groups: &mut Vec<KeyGroup>, limit: ValueLimit, order: &Order) -> Result<()> {
    let (ValueLimit::InAll(mut left) | ValueLimit::OfEachKey(mut left)) = limit;
    let mut prefix: Option<Vec<u8>> = None;
    for group in groups.iter_mut() {
        if let ValueLimit::OfEachKey(most) = limit
            && prefix.as_ref().is_none_or(|prefix| !group.encoded().starts_with(prefix))
        {
            prefix = Some(order.as_prefix(group.key()?)?);
            left = most;
        }
        let kept = left.min(group.fresh_count().into());
        group.truncate_fresh(kept as u32);
        left -= kept;
    }
    groups.retain(|group| group.fresh_count() > 0);
    Ok(())
}
