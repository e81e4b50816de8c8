//! A total order. Every map cuts the same samples into the same ranges, one for each reducer.

use std::{collections::BinaryHeap, sync::atomic::Ordering::Relaxed};

use bson::{Binary, RawBsonRef, RawDocument, rawdoc, spec::BinarySubtype};
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
    ids::TaskId,
    job::Sort,
    key::Order,
    protocol::Summary,
};
use xxhash_rust::xxh3::xxh3_64;

use super::{Reading, Task, reading::each_document, seal::Sealer};
use crate::{
    runtime::{NoFunctions, ValueStream},
    shuffle::{BLOCK_BYTES, BlockWriter, Fetched, Segment},
};

/// A prefix of a key cuts as well as the key.
const SAMPLE_BYTES: usize = 256;
/// Ends a key. It must sort between the bytes that can follow a NUL in text, whether those are inverted or not.
const END: u8 = 0x80;

fn sort_key(sort: &Sort, order: &Order, document: &RawDocument, out: &mut Vec<u8>) -> Result<()> {
    out.clear();
    for (path, descends) in &sort.fields {
        let start = out.len();
        order.encode(datum::at_path(document, path)?, out)?;
        if *descends {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
    out.push(END);
    Ok(())
}

fn each_keyed(
    task: &Task,
    sort: &Sort,
    reading: Reading,
    mut visit: impl FnMut(&[u8], &RawDocument) -> Result<()>,
) -> Result<()> {
    let (order, mut key) = (task.key_order()?, Vec::new());
    let scanning = reading.for_each_batch(task, |batch| {
        batch.documents()?.try_for_each(|document| {
            let document = document?;
            sort_key(sort, &order, document, &mut key)?;
            if sort.fields.is_empty() {
                // A limit alone keeps whatever order the earlier stage gave.
                let TaskId { stage, index } = task.attempt.task;
                key.extend([stage, index].into_iter().flat_map(usize::to_be_bytes));
            }
            task.progress.input.fetch_add(1, Relaxed);
            visit(&key, document)
        })
    });
    scanning.map(drop)
}

/// Keeps the keys of the documents with the least hashes, so that a rerun keeps the same ones.
pub fn sample(task: &Task, sort: &Sort, count: usize, reading: Reading) -> Result<Summary> {
    let mut kept = BinaryHeap::new();
    each_keyed(task, sort, reading, |key, document| {
        let hash = xxh3_64(document.as_bytes());
        if kept.len() < count || kept.peek().is_some_and(|(greatest, _)| hash < *greatest) {
            kept.push((hash, key[..key.len().min(SAMPLE_BYTES)].to_vec()));
            (kept.len() > count).then(|| kept.pop());
        }
        Ok(())
    })?;
    let weight = task.progress.counts().input as f64 / kept.len().max(1) as f64;
    let (mut file, mut checksum) =
        (BlockWriter::new(task.workshop.scratch.new_file()?, BLOCK_BYTES), 0_u64);
    for (_, bytes) in kept {
        let sample =
            rawdoc! {"key": Binary { subtype: BinarySubtype::Generic, bytes }, "weight": weight};
        checksum = checksum.wrapping_add(xxh3_64(sample.as_bytes()));
        file.append(|out| out.extend_from_slice(sample.as_bytes()))?;
    }
    let segment = file.cut()?;
    file.finish(&[segment], &task.workshop.scratch.output_of(task.attempt))?;
    Ok(task.progress.summary(checksum as i64))
}

/// The keys that cut the samples into `partitions` of equal weight. The samples' own order does not matter.
fn cuts(mut samples: Vec<(Vec<u8>, f64)>, partitions: u32) -> Vec<Vec<u8>> {
    samples.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let share = samples.iter().map(|(_, weight)| weight).sum::<f64>() / f64::from(partitions);
    let (mut cuts, mut before) = (Vec::new(), 0.0);
    for (key, weight) in samples {
        if cuts.len() + 1 < partitions as usize && before >= share * (cuts.len() + 1) as f64 {
            cuts.push(key);
        }
        before += weight;
    }
    cuts
}

pub fn map(
    task: &Task,
    sort: &Sort,
    reading: Reading,
    sampled: &Fetched,
    partitions: u32,
) -> Result<Summary> {
    let mut samples = Vec::new();
    each_document(sampled, |sample| {
        samples.push((sample.get_binary("key")?.bytes.to_vec(), sample.get_f64("weight")?));
        Ok(())
    })?;
    let (mut sorter, mut data) = (task.sorter(partitions, None)?, Vec::new());
    (sorter.cuts, sorter.limit) = (Some(cuts(samples, partitions)), sort.limit);
    each_keyed(task, sort, reading, |key, document| {
        let shown = sort
            .fields
            .first()
            .map_or(Ok(RawBsonRef::Null), |(path, _)| datum::at_path(document, path))?;
        data.clear();
        datum::write(shown, &mut data);
        let length = data.len();
        datum::write(document.into(), &mut data);
        sorter.add_encoded(key, Datum::first(&data)?, Datum::first(&data[length..])?)
    })?;
    Ok(task.progress.summary(task.finish_sorting(sorter, &mut NoFunctions)?))
}

pub fn reduce(task: &Task, sort: &Sort, segments: Vec<Segment>) -> Result<Summary> {
    let (mut merger, mut sealer) = (task.merger(segments)?, Sealer::new(task)?);
    let (mut key, mut left) = (Vec::new(), sort.limit.unwrap_or(u64::MAX));
    while left > 0
        && let Some(mut values) = merger.next_key(&mut key)?
    {
        while let Some(chunk) = values.next_chunk()? {
            task.progress.pulse.beat()?;
            for value in Datum::all(chunk).take(left as usize) {
                sealer.add_document(
                    value
                        .value()?
                        .as_document()
                        .ok_or_else(|| Failure::internal("a sort lost a document"))?,
                )?;
                left -= 1;
            }
        }
    }
    Ok(task.progress.summary(sealer.finish()?))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn keys_sort_as_their_fields_do_in_either_direction(rows: [[u8; 2]; 2], descends: [bool; 2]) {
            let text = |seed: u8| ["", "\0", "a", "a\0", "a\0b", "ab"][usize::from(seed) % 6];
            let sort = Sort { fields: vec![("x".into(), descends[0]), ("y".into(), descends[1])], limit: None };
            let [a, b] = rows.map(|[x, y]| {
                let mut key = Vec::new();
                sort_key(&sort, &Order::default(), &rawdoc! {"x": text(x), "y": text(y)}, &mut key).unwrap();
                key
            });
            let by = |field: usize| {
                let order = text(rows[0][field]).cmp(text(rows[1][field]));
                if descends[field] { order.reverse() } else { order }
            };
            prop_assert_eq!(a.cmp(&b), by(0).then(by(1)));
        }
    }

    #[test]
    fn cuts_follow_weight_rather_than_count() {
        let samples =
            (0..8).map(|key| (vec![key], if key < 2 { 3.0 } else { 1.0 })).rev().collect();
        assert_eq!(cuts(samples, 4), [[1], [2], [5]]);
    }
}
