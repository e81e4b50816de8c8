//! Turns what a map emits into its output file: combined where possible, partitioned and sorted.

use std::{cmp::Reverse, collections::BTreeMap, path::Path};

use bson::RawBsonRef;
use shardmill_common::{Result, datum::Datum, key::Order};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    BlockWriter, Merger, Segment,
    record::BLOCK_BYTES,
    table::{Group, Table},
};
use crate::{
    runtime::{NoFunctions, Pairs, Runtime, Terms, combiner::Combiner},
    scratch::Scratch,
};

/// A key's values are combined whenever this many, or this much, have gathered.
const COMBINE_AT_COUNT: u32 = 1024;
const COMBINE_AT_BYTES: usize = 256 * 1024;
/// Fewer values than this cost less to shuffle than to combine and test.
const WORTH_COMBINING: u32 = 16;
const HEAVY_KEYS: usize = 10;

/// Given keys with their values, it returns for each the partial results that stand for them.
pub type BulkCombiner<'a> = &'a dyn Fn(&[(Datum, &[u8])]) -> Result<Vec<Vec<u8>>>;

pub struct Sorter<'a> {
    scratch: &'a Scratch,
    order: Order,
    partitions: u32,
    memory_bytes: usize,
    combiner: Option<Combiner>,
    /// Ends every encoded key, so that a key's values come side by side. Partitions ignore it.
    pub side: Option<u8>,
    /// In place of hashing: the encoded keys at which the partitions after the first begin.
    pub cuts: Option<Vec<Vec<u8>>>,
    /// Values beyond the first so many are not wanted.
    pub limit: Option<u64>,
    /// For job code that is costly to call, in place of `combiner`.
    pub bulk_combiner: Option<BulkCombiner<'a>>,
    /// How many of the pairs so far had null as their key.
    pub null_keys: u64,
    table: Table,
    /// The file of spills, and each spill's partitions in it.
    spills: Option<(BlockWriter, Vec<Vec<Segment>>)>,
    checksum: u64,
    /// The keys that were emitted most before some spill, and how often.
    heavy_keys: BTreeMap<String, u64>,
}

impl<'a> Sorter<'a> {
    pub fn new(
        scratch: &'a Scratch,
        order: Order,
        partitions: u32,
        memory_bytes: usize,
        combiner: Option<Combiner>,
    ) -> Self {
        let table = Table::new(combiner.and_then(|combiner| combiner.adds));
        Self {
            scratch,
            order,
            partitions,
            memory_bytes,
            combiner,
            side: None,
            cuts: None,
            limit: None,
            bulk_combiner: None,
            null_keys: 0,
            table,
            spills: None,
            checksum: 0,
            heavy_keys: BTreeMap::new(),
        }
    }

    /// Before the first pair, and where there is no `combiner` to say so.
    pub fn add_up(&mut self, terms: Terms) {
        self.table = Table::new(Some(terms));
    }

    pub fn add(&mut self, pairs: &Pairs, runtime: &mut dyn Runtime) -> Result<()> {
        let mut encoded = Vec::new();
        for (key, value) in pairs.iter() {
            encoded.clear();
            let decoded = key.value()?;
            self.null_keys += u64::from(matches!(decoded, RawBsonRef::Null));
            self.order.encode(decoded, &mut encoded)?;
            let hash = xxh3_64(&encoded);
            encoded.extend(self.side);
            self.insert(hash, &encoded, (key, value), runtime)?;
        }
        Ok(())
    }

    /// Adds a value that sorts by `encoded`, which need have nothing to do with its key.
    pub fn add_encoded(&mut self, encoded: &[u8], key: Datum, value: Datum) -> Result<()> {
        self.insert(xxh3_64(encoded), encoded, (key, value), &mut NoFunctions)
    }

    #[inline]
    fn insert(
        &mut self,
        hash: u64,
        encoded: &[u8],
        pair: (Datum, Datum),
        runtime: &mut dyn Runtime,
    ) -> Result<()> {
        self.checksum = self.checksum.wrapping_add(xxh3_64_with_seed(pair.1.as_bytes(), hash));
        self.table.add(hash, encoded, pair, |group| {
            let is_due =
                group.fresh_count >= COMBINE_AT_COUNT || group.fresh().len() >= COMBINE_AT_BYTES;
            if is_due { combine(self.combiner, group, runtime) } else { Ok(()) }
        })?;
        if self.table.size() > self.memory_bytes { self.spill(runtime) } else { Ok(()) }
    }

    /// Writes the output to `path`. Returns a checksum of the pairs that does not depend on their order,
    /// and the heaviest keys.
    pub fn finish(
        mut self,
        runtime: &mut dyn Runtime,
        path: &Path,
        check_stop: impl Fn() -> Result<()>,
    ) -> Result<(i64, Vec<(String, u64)>)> {
        let mut output = BlockWriter::new(self.scratch.new_file()?, BLOCK_BYTES);
        if self.spills.is_some() {
            self.spill(runtime)?;
        }
        let partitions = match &self.spills {
            None => self.write_table(&mut output, runtime)?,
            Some((_, spills)) => {
                let merge = |partition: usize| {
                    let segments = spills.iter().map(|spill| spill[partition].clone()).collect();
                    Merger::open(segments, self.scratch, self.memory_bytes, &check_stop)?
                        .write_to(&mut output, &check_stop)
                };
                (0..self.partitions as usize).map(merge).collect::<Result<_>>()?
            }
        };
        output.finish(&partitions, path)?;
        let mut heavy_keys: Vec<_> = self.heavy_keys.into_iter().collect();
        heavy_keys.sort_by_key(|(_, emitted)| Reverse(*emitted));
        heavy_keys.truncate(HEAVY_KEYS);
        Ok((self.checksum as i64, heavy_keys))
    }

    fn spill(&mut self, runtime: &mut dyn Runtime) -> Result<()> {
        let (mut file, mut spills) = match self.spills.take() {
            Some(earlier) => earlier,
            None => (BlockWriter::new(self.scratch.new_file()?, BLOCK_BYTES), Vec::new()),
        };
        spills.push(self.write_table(&mut file, runtime)?);
        self.spills = Some((file, spills));
        Ok(())
    }

    /// Empties the table into one segment for each partition.
    fn write_table(
        &mut self,
        writer: &mut BlockWriter,
        runtime: &mut dyn Runtime,
    ) -> Result<Vec<Segment>> {
        let count = self.partitions;
        // The table uses a hash's lowest and highest bits, so partitions use those between.
        let partition_of = |group: &Group| match &self.cuts {
            Some(cuts) => cuts.partition_point(|cut| &cut[..] <= group.encoded()) as u32,
            None => ((u64::from((group.hash >> 24) as u32) * u64::from(count)) >> 32) as u32,
        };
        let mut groups = self.table.take_sorted(partition_of);
        if let Some(mut left) = self.limit {
            groups.retain_mut(|group| group.keep_first(&mut left));
        }
        if let Some(combine_all) = self.bulk_combiner {
            let mut due: Vec<_> =
                groups.iter_mut().filter(|group| group.fresh_count >= WORTH_COMBINING).collect();
            let given = due.iter().map(|group| Ok((group.record()?.key, group.fresh())));
            let partials = combine_all(&given.collect::<Result<Vec<_>>>()?)?;
            due.iter_mut()
                .zip(partials)
                .for_each(|(group, partials)| group.replace_fresh(&partials));
        }
        let mut heaviest: Vec<_> = groups.iter().filter(|group| group.emitted > 1).collect();
        if heaviest.len() > HEAVY_KEYS {
            heaviest.select_nth_unstable_by_key(HEAVY_KEYS, |group| Reverse(group.emitted));
        }
        for group in heaviest.into_iter().take(HEAVY_KEYS) {
            *self.heavy_keys.entry(group.record()?.key.to_string()).or_default() +=
                u64::from(group.emitted);
        }
        let mut groups = groups.into_iter().peekable();
        let write_partition = |partition| {
            while let Some(mut group) = groups.next_if(|group| partition_of(group) == partition) {
                combine(self.combiner, &mut group, runtime)?;
                group.record()?.write(writer)?;
            }
            writer.cut()
        };
        (0..count).map(write_partition).collect()
    }
}

fn combine(combiner: Option<Combiner>, group: &mut Group, runtime: &mut dyn Runtime) -> Result<()> {
    let Some(combiner) = combiner.filter(|_| group.fresh_count >= WORTH_COMBINING) else {
        return Ok(());
    };
    // Every key is tested, since a reducer may treat keys differently, but only the first time.
    let partial =
        combiner.combine(runtime, group.record()?.key, group.fresh(), !group.has_partials())?;
    group.replace_fresh(&partial);
    Ok(())
}
