//! A stage that puts documents in a total order.
//!
//! A first set of maps gives samples of the sort keys. Each map of the second set cuts those same
//! samples into the same ranges, one for each reducer. A reducer then writes its range in order.

use std::collections::BinaryHeap;

use bson::{Binary, RawBsonRef, RawDocument, rawdoc, spec::BinarySubtype};
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
    job::Sort,
    record::Record,
};
use shardmill_languages::ReduceContext;
use xxhash_rust::xxh3::xxh3_64;

use super::{sort_keys::SortKeys, summary::OutputFile, thread::SlotThread};
use crate::shuffle::{
    BLOCK_BYTES, BlockWriter, Partitioning, Segment, SortedRuns, Sorter, SorterOptions, ValueLimit,
    each_document,
};

/// A prefix of a key cuts as well as the key.
const SAMPLE_BYTES: usize = 256;

/// Keeps the keys of the documents with the least hashes, so that a rerun keeps the same ones.
pub struct Sampler<'a> {
    thread: &'a SlotThread,
    keys: SortKeys<'a>,
    wanted: usize,
    documents: u64,
    kept: BinaryHeap<HashedKey>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HashedKey {
    document_hash: u64,
    key: Vec<u8>,
}

impl<'a> Sampler<'a> {
    pub fn new(thread: &'a SlotThread, sort: &'a Sort, wanted: usize) -> Result<Self> {
        let keys = SortKeys::new(thread, sort)?;
        Ok(Self { thread, keys, wanted, documents: 0, kept: BinaryHeap::new() })
    }

    pub fn add(&mut self, document: &RawDocument) -> Result<()> {
        self.documents += 1;
        let document_hash = xxh3_64(document.as_bytes());
        if self.kept.len() == self.wanted {
            if self.kept.peek().is_none_or(|greatest| greatest.document_hash <= document_hash) {
                return Ok(());
            }
            self.kept.pop();
        }
        let key = self.keys.key_of(document.into())?;
        self.kept.push(HashedKey { document_hash, key: key[..key.len().min(SAMPLE_BYTES)].into() });
        Ok(())
    }

    pub fn finish(self) -> Result<OutputFile> {
        let weight = self.documents as f64 / self.kept.len().max(1) as f64;
        let mut file = BlockWriter::create(self.thread.scratch(), BLOCK_BYTES)?;
        let mut checksum = 0_u64;
        for kept in self.kept {
            let key = Binary { subtype: BinarySubtype::Generic, bytes: kept.key };
            let sample = rawdoc! {"key": key, "weight": weight};
            checksum = checksum.wrapping_add(xxh3_64(sample.as_bytes()));
            file.append(|out| out.extend_from_slice(sample.as_bytes()))?;
        }
        let segment = file.end_segment()?;
        Ok(OutputFile::new(file.finish(&[segment])?, checksum))
    }
}

struct SortKeySample {
    key: Vec<u8>,
    /// How many documents it stands for.
    weight: f64,
}

fn read_samples(segments: &[Segment]) -> Result<Vec<SortKeySample>> {
    let mut samples = Vec::new();
    each_document(segments, |sample| {
        let key = sample.get_binary("key")?.bytes.to_vec();
        samples.push(SortKeySample { key, weight: sample.get_f64("weight")? });
        Ok(())
    })?;
    Ok(samples)
}

/// The keys that cut the samples into `partitions` of equal weight, whatever order they come in.
fn cuts(mut samples: Vec<SortKeySample>, partitions: u32) -> Vec<Vec<u8>> {
    samples.sort_by(|a, b| a.key.cmp(&b.key).then(a.weight.total_cmp(&b.weight)));
    let total_weight: f64 = samples.iter().map(|sample| sample.weight).sum();
    let share = total_weight / f64::from(partitions);
    let mut cuts = Vec::new();
    let mut weight_before = 0.0;
    for sample in samples {
        let next_partition = cuts.len() + 1;
        if next_partition < partitions as usize && weight_before >= share * next_partition as f64 {
            cuts.push(sample.key);
        }
        weight_before += sample.weight;
    }
    cuts
}

/// Shuffles whole documents by their sort keys.
pub struct DocumentSorter<'a> {
    keys: SortKeys<'a>,
    sorter: Sorter<'a>,
    /// A buffer for the pair being added.
    pair: Vec<u8>,
}

impl<'a> DocumentSorter<'a> {
    pub fn new(
        thread: &'a SlotThread,
        sort: &'a Sort,
        samples: &[Segment],
        partitions: u32,
    ) -> Result<Self> {
        let cuts = cuts(read_samples(samples)?, partitions);
        let options =
            SorterOptions { limit: sort.limit.map(ValueLimit::InAll), ..thread.sorter_options()? };
        Ok(Self {
            keys: SortKeys::new(thread, sort)?,
            sorter: Sorter::new(
                thread.scratch(),
                Partitioning::Range { partitions, cuts },
                options,
            ),
            pair: Vec::new(),
        })
    }

    pub fn add(&mut self, document: &RawDocument) -> Result<()> {
        // The pair's key is only for people, who may see it among the heavy keys.
        let shown = match self.keys.sort.fields.first() {
            Some(field) => datum::at_path(document, &field.path)?,
            None => RawBsonRef::Null,
        };
        self.pair.clear();
        datum::write(shown, &mut self.pair);
        let value_at = self.pair.len();
        datum::write(document.into(), &mut self.pair);
        let key = Datum::first(&self.pair)?;
        let value = Datum::first(&self.pair[value_at..])?;
        self.sorter.add_encoded(self.keys.key_of(document.into())?, key, value)
    }

    pub fn finish(self) -> Result<SortedRuns> {
        self.sorter.finish(None)
    }
}

/// A sort's reduce: writes the documents as they come, up to the limit.
pub fn write_in_order(sort: &Sort, task: &mut dyn ReduceContext) -> Result<()> {
    let mut left = sort.limit.unwrap_or(u64::MAX);
    let mut key = Vec::new();
    let mut values = Vec::new();
    while left > 0 && task.next_key(&mut key)? {
        while left > 0
            && let Some(chunk) = task.next_values(0)?
        {
            chunk.clone_into(&mut values);
            for value in Datum::all(&values).take(left as usize) {
                let Some(document) = value.value()?.as_document() else {
                    return Err(Failure::internal("a sort lost a document"));
                };
                task.write(Record::Document(document), None)?;
                left -= 1;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_follow_weight_rather_than_count() {
        let sample =
            |key| SortKeySample { key: vec![key], weight: if key < 2 { 3.0 } else { 1.0 } };
        assert_eq!(cuts((0..8).rev().map(sample).collect(), 4), [[1], [2], [5]]);
    }
}
