use std::{collections::BTreeMap, fs};

use bson::RawBsonRef;
use proptest::{prelude::*, test_runner::RngSeed};
use shardmill_common::{
    FailureKind, Result,
    datum::{self, Datum},
    ids::{AttemptId, JobId, TaskId, TaskSetId},
    key::Order,
};
use shardmill_languages::Watchdog;

use super::*;
use crate::scratch::Scratch;

const ATTEMPT: AttemptId =
    AttemptId { job: JobId(1), task: TaskId { set: TaskSetId(0), index: 0 }, epoch: 0, number: 1 };

type Pair = (i32, String);

fn sort(scratch: &Scratch, pairs: &[Pair], partitions: u32, memory_bytes: usize) -> SortedRuns {
    let options = SorterOptions::new(Order::default(), memory_bytes);
    let mut sorter = Sorter::new(scratch, Partitioning::Hash { partitions }, options);
    for (key, value) in pairs {
        let mut data = Vec::new();
        datum::write(RawBsonRef::Int32(*key), &mut data);
        datum::write(RawBsonRef::String(value), &mut data);
        let data: Vec<_> = Datum::all(&data).collect();
        sorter.add([(data[0], data[1])], None).unwrap();
    }
    sorter.finish(None).unwrap()
}

/// Writes one map output of what each of its threads emitted, and returns its checksum.
fn write(scratch: &Scratch, shares: &[&[Pair]], partitions: u32, memory_bytes: usize) -> u64 {
    let mut runs = sort(scratch, shares[0], partitions, memory_bytes);
    for share in &shares[1..] {
        runs.absorb(sort(scratch, share, partitions, memory_bytes), scratch).unwrap();
    }
    let checksum = runs.summary.checksum;
    let output = runs.into_output(scratch, memory_bytes, &Watchdog::default()).unwrap();
    output.persist(scratch.output_of(ATTEMPT)).unwrap();
    checksum
}

fn read(scratch: &Scratch, partition: u32) -> Result<Vec<(i32, Vec<String>)>> {
    let segment = Segment::of_output(scratch, ATTEMPT, partition)?;
    let mut merger = Merger::open(vec![segment], scratch, 0, &Watchdog::default())?;
    let mut groups = Vec::new();
    let mut key = Vec::new();
    while merger.next_key(&mut key)? {
        let mut values = Vec::new();
        while let Some(chunk) = merger.next_values()? {
            for value in Datum::all(chunk) {
                values.push(value.value()?.as_str().unwrap().to_owned());
            }
        }
        values.sort();
        groups.push((Datum::first(&key)?.value()?.as_i32().unwrap(), values));
    }
    Ok(groups)
}

#[test]
fn any_damage_to_a_file_is_blamed_on_the_attempt_that_wrote_it() {
    let scratch = Scratch::create(None).unwrap();
    write(&scratch, &[&[(1, "one".into()), (2, "two".into())]], 1, usize::MAX);
    let sound = fs::read(scratch.output_of(ATTEMPT)).unwrap();
    for position in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[position] ^= 0x10;
        for damaged in [&flipped[..], &sound[..position]] {
            fs::write(scratch.output_of(ATTEMPT), damaged).unwrap();
            let failure = read(&scratch, 0).unwrap_err();
            assert_eq!(failure.kind, FailureKind::LostOutput(ATTEMPT.into()), "byte {position}");
        }
    }
}

/// Few keys, and now and then a value that is about as large as a block.
fn pairs() -> impl Strategy<Value = Vec<Pair>> {
    let length = prop_oneof![9 => 0..30_usize, 1 => 30_000..90_000_usize];
    let value = length.prop_map(|length| "v".repeat(length));
    prop::collection::vec((-20..20, value), 0..200)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 40,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_value_reaches_one_reducer_in_key_order_whatever_the_memory_and_threads(
        mut emitted in pairs(),
        partitions in 1..5_u32,
        memory_bytes in prop_oneof![Just(0), 0..300_000_usize, Just(usize::MAX)],
        threads in prop_oneof![Just(1), 2..5_usize],
    ) {
        let scratch = Scratch::create(None).unwrap();
        let start = |thread| emitted.len() * thread / threads;
        let shares: Vec<_> = (0..threads).map(|it| &emitted[start(it)..start(it + 1)]).collect();
        let checksum = write(&scratch, &shares, partitions, memory_bytes);

        let mut groups = Vec::new();
        for partition in 0..partitions {
            let own = read(&scratch, partition).unwrap();
            prop_assert!(own.is_sorted());
            groups.extend(own);
        }
        groups.sort();
        emitted.sort();
        let mut expected: BTreeMap<i32, Vec<String>> = BTreeMap::new();
        for (key, value) in &emitted {
            expected.entry(*key).or_default().push(value.clone());
        }
        prop_assert!(groups == Vec::from_iter(expected));
        prop_assert_eq!(write(&scratch, &[&emitted], 1, usize::MAX), checksum);
        let output = scratch.output_of(ATTEMPT);
        prop_assert_eq!(fs::read_dir(output.parent().unwrap()).unwrap().count(), 1);
    }
}
