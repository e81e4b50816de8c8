use std::collections::BTreeMap;

use bson::RawBsonRef;
use proptest::{prelude::*, test_runner::RngSeed};
use shardmill_common::{
    FailureKind, Result,
    datum::{self, Datum},
    ids::{AttemptId, JobId, TaskId},
};

use super::*;
use crate::{
    Functions,
    runtime::{Pairs, ValueStream},
    scratch::Scratch,
};

const ATTEMPT: AttemptId =
    AttemptId { job: JobId(1), task: TaskId { stage: 0, index: 0 }, epoch: 0, number: 1 };

/// Writes one map output, without combining, and returns its checksum.
fn write(
    scratch: &Scratch,
    emitted: &[(i32, String)],
    partitions: u32,
    memory_bytes: usize,
) -> i64 {
    let mut runtime = Functions::builtin().load("wordcount", None, &BTreeMap::new()).unwrap();
    let (mut sorter, mut pairs) = (
        Sorter::new(scratch, Default::default(), partitions, memory_bytes, None),
        Pairs::default(),
    );
    for (key, value) in emitted {
        let write = |out: &mut Vec<u8>| {
            [RawBsonRef::Int32(*key), value.as_str().into()]
                .into_iter()
                .for_each(|it| datum::write(it, out));
            Result::<_>::Ok(())
        };
        pairs.push(write).unwrap();
    }
    sorter.add(&pairs, &mut runtime).unwrap();
    sorter.finish(&mut runtime, &scratch.output_of(ATTEMPT), || Ok(())).unwrap().0
}

fn read(scratch: &Scratch, partition: u32) -> Result<Vec<(i32, Vec<String>)>> {
    let mut merger = Merger::open(
        vec![Segment::of_output(scratch, ATTEMPT, partition)?],
        scratch,
        0,
        || Ok(()),
    )?;
    let (mut groups, mut key) = (Vec::new(), Vec::new());
    while let Some(mut stream) = merger.next_key(&mut key)? {
        let mut values = Vec::new();
        while let Some(chunk) = stream.next_chunk()? {
            values.extend(
                Datum::all(chunk).map(|value| value.value().unwrap().as_str().unwrap().to_owned()),
            );
        }
        values.sort();
        groups.push((Datum::first(&key)?.value()?.as_i32().unwrap(), values));
    }
    Ok(groups)
}

#[test]
fn any_damage_to_a_file_is_blamed_on_the_attempt_that_wrote_it() {
    let scratch = Scratch::create(None).unwrap();
    write(&scratch, &[(1, "one".into()), (2, "two".into())], 1, usize::MAX);
    let sound = std::fs::read(scratch.output_of(ATTEMPT)).unwrap();
    for position in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[position] ^= 0x10;
        for damaged in [&flipped[..], &sound[..position]] {
            std::fs::write(scratch.output_of(ATTEMPT), damaged).unwrap();
            assert_eq!(
                read(&scratch, 0).unwrap_err().kind,
                FailureKind::LostOutput(ATTEMPT.into()),
                "byte {position}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 40, ..ProptestConfig::default() })]

    #[test]
    fn every_value_reaches_one_reducer_in_key_order_whatever_the_memory(
        sizes in prop::collection::vec((-20..20, prop_oneof![9 => 0..30_usize, 1 => 30_000..90_000_usize]), 0..200),
        partitions in 1..5_u32,
        memory_bytes in prop_oneof![Just(0), 0..300_000_usize, Just(usize::MAX)],
    ) {
        let scratch = Scratch::create(None).unwrap();
        let mut emitted: Vec<_> = sizes.into_iter().map(|(key, size)| (key, "v".repeat(size))).collect();
        let checksum = write(&scratch, &emitted, partitions, memory_bytes);

        let by_partition: Vec<_> = (0..partitions).map(|partition| read(&scratch, partition).unwrap()).collect();
        prop_assert!(by_partition.iter().all(|groups| groups.is_sorted()));
        let mut groups = by_partition.concat();
        groups.sort();
        emitted.sort();
        let by_key = emitted.chunk_by(|a, b| a.0 == b.0);
        let expected: Vec<_> = by_key.map(|pairs| (pairs[0].0, pairs.iter().map(|pair| pair.1.clone()).collect())).collect();
        prop_assert!(groups == expected);
        prop_assert_eq!(write(&scratch, &emitted, 1, usize::MAX), checksum);
        prop_assert_eq!(std::fs::read_dir(scratch.output_of(ATTEMPT).parent().unwrap()).unwrap().count(), 1);
    }
}
