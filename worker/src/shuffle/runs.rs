//! A map's sorted runs, and the merge that makes them its output.
//!
//! A run is one tableful of groups, in order of partition and key. The last stays in memory, so a
//! map that had one thread and never filled its table writes its output directly.

use std::{cmp::Reverse, collections::BTreeMap, mem};

use shardmill_common::Result;
use shardmill_languages::Watchdog;
use tempfile::TempPath;

use super::{
    block::{BLOCK_BYTES, BlockWriter, Segment},
    merge::Merger,
    partition::Partitioning,
    table::KeyGroup,
};
use crate::scratch::Scratch;

const HEAVY_KEYS: usize = 10;

pub struct SortedRuns {
    partitioning: Partitioning,
    spilled: Vec<SpilledRun>,
    in_memory: Vec<KeyGroup>,
    pub summary: PairSummary,
}

struct SpilledRun {
    partitions: Vec<Segment>,
    _file: TempPath,
}

/// Describes the pairs as they were emitted, before any were combined or dropped.
#[derive(Default)]
pub struct PairSummary {
    /// A sum of hashes, so it depends neither on their order nor on how threads shared them.
    pub checksum: u64,
    pub null_keys: u64,
    /// The keys that were emitted most in some run, as JSON, and how often.
    heavy_keys: BTreeMap<String, u64>,
}

impl SortedRuns {
    pub(super) fn new(partitioning: Partitioning) -> Self {
        let summary = PairSummary::default();
        Self { partitioning, spilled: Vec::new(), in_memory: Vec::new(), summary }
    }

    pub(super) fn partitioning(&self) -> &Partitioning {
        &self.partitioning
    }

    pub(super) fn push(&mut self, run: Vec<KeyGroup>, scratch: &Scratch) -> Result<()> {
        self.spill(scratch)?;
        self.summary.note_heavy_keys(&run)?;
        self.in_memory = run;
        Ok(())
    }

    /// Moves the run that is in memory to disk.
    pub fn spill(&mut self, scratch: &Scratch) -> Result<()> {
        if !self.in_memory.is_empty() {
            let mut file = BlockWriter::create(scratch, BLOCK_BYTES)?;
            let partitions = self.write_from_memory(&mut file)?;
            self.spilled.push(SpilledRun { partitions, _file: file.close() });
        }
        Ok(())
    }

    /// Takes over the runs of another sorter, which had the same options.
    pub fn absorb(&mut self, mut other: Self, scratch: &Scratch) -> Result<()> {
        other.spill(scratch)?;
        self.spilled.extend(other.spilled);
        self.summary.add(other.summary);
        Ok(())
    }

    /// One partition of every run, for a [`Merger`]. They can be read for as long as this lives.
    pub fn segments(&mut self, partition: u32, scratch: &Scratch) -> Result<Vec<Segment>> {
        self.spill(scratch)?;
        Ok(self.spilled.iter().map(|run| run.partitions[partition as usize].clone()).collect())
    }

    /// Writes the map's output. A merge copies records as they are, and so runs no job code.
    pub fn into_output(
        mut self,
        scratch: &Scratch,
        memory_bytes: usize,
        watchdog: &Watchdog,
    ) -> Result<TempPath> {
        let mut output = BlockWriter::create(scratch, BLOCK_BYTES)?;
        if self.spilled.is_empty() {
            let partitions = self.write_from_memory(&mut output)?;
            return output.finish(&partitions);
        }
        let mut partitions = Vec::new();
        for partition in 0..self.partitioning.partitions() {
            let segments = self.segments(partition, scratch)?;
            let merger = Merger::open(segments, scratch, memory_bytes, watchdog)?;
            partitions.push(merger.write_to(&mut output, watchdog)?);
        }
        output.finish(&partitions)
    }

    /// Empties the run that is in memory into one segment for each partition.
    fn write_from_memory(&mut self, file: &mut BlockWriter) -> Result<Vec<Segment>> {
        let mut groups = mem::take(&mut self.in_memory).into_iter().peekable();
        let mut segments = Vec::new();
        for partition in 0..self.partitioning.partitions() {
            let belongs = |group: &KeyGroup| group.partition(&self.partitioning) == partition;
            while let Some(group) = groups.next_if(belongs) {
                group.record()?.write(file)?;
            }
            segments.push(file.end_segment()?);
        }
        Ok(segments)
    }
}

impl PairSummary {
    pub fn forget_keys(&mut self) {
        *self = Self { checksum: self.checksum, ..Self::default() };
    }

    /// The heaviest first.
    pub fn heavy_keys(&self) -> Vec<(String, u64)> {
        let mut keys: Vec<_> = self.heavy_keys.clone().into_iter().collect();
        keys.sort_by_key(|(_, emitted)| Reverse(*emitted));
        keys.truncate(HEAVY_KEYS);
        keys
    }

    fn note_heavy_keys(&mut self, run: &[KeyGroup]) -> Result<()> {
        let mut heaviest: Vec<_> = run.iter().filter(|group| group.emitted() > 1).collect();
        if heaviest.len() > HEAVY_KEYS {
            heaviest.select_nth_unstable_by_key(HEAVY_KEYS, |group| Reverse(group.emitted()));
            heaviest.truncate(HEAVY_KEYS);
        }
        for group in heaviest {
            let key = group.key()?.to_string();
            *self.heavy_keys.entry(key).or_default() += u64::from(group.emitted());
        }
        Ok(())
    }

    fn add(&mut self, other: Self) {
        self.checksum = self.checksum.wrapping_add(other.checksum);
        self.null_keys += other.null_keys;
        for (key, emitted) in other.heavy_keys {
            *self.heavy_keys.entry(key).or_default() += emitted;
        }
    }
}
