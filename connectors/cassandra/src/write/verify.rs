//! Checks that staging is whole, and that no two of its mutations write the same cell.
//!
//! At one timestamp the server would keep the larger value of each cell, and so make one row of two.

use std::collections::HashMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use shardmill_common::{Failure, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    mutation::{Mutation, MutationScope},
    staging::{BUCKETS, BucketReader, StagingArea},
    target::TargetTable,
};

/// The keys of one bucket must fit in memory. This many make about 200 MiB.
const MAX_MUTATIONS: u64 = 1_000_000_000;
const MAX_BUCKETS_AT_ONCE: u64 = 16;

pub async fn verify(target: &TargetTable, staging: &StagingArea, results: u64) -> Result<()> {
    let seals = staging.seals(results).await?;
    if seals.mutations > MAX_MUTATIONS {
        return Err(Failure::data("one job can write at most a billion rows to a table")
            .advise("divide the input among several jobs"));
    }
    let at_once = (MAX_MUTATIONS / seals.mutations.max(1)).min(MAX_BUCKETS_AT_ONCE);
    let checks =
        stream::iter(0..BUCKETS).map(|bucket| check(target, staging.bucket(bucket, &seals)));
    let counts: Vec<u64> = checks.buffer_unordered(at_once as usize).try_collect().await?;
    staging.check_count("writes", counts.iter().sum(), seals.mutations)
}

/// Returns how many mutations the bucket has.
async fn check(target: &TargetTable, mut bucket: BucketReader<'_>) -> Result<u64> {
    let mut contents = HashMap::new();
    let mut count = 0;
    while let Some(blocks) = bucket.next().await? {
        for mutation in Mutation::all_in(&blocks)? {
            let content = xxh3_64(mutation.cells);
            match (contents.insert(mutation.identity, content), mutation.scope) {
                (None, _) => {}
                (Some(earlier), MutationScope::StaticCell) if earlier == content => {}
                (Some(_), _) => return Err(clash(target, mutation)?),
            }
            count += 1;
        }
    }
    Ok(count)
}

fn clash(target: &TargetTable, mutation: Mutation) -> Result<Failure> {
    let (table, cells) = (&target.schema.table, target.describe(mutation)?);
    Ok(Failure::data(match mutation.scope {
        MutationScope::Row => {
            format!("two results have the primary key {cells} of {table}; reduce them to one")
        }
        MutationScope::StaticCell => format!(
            "two results give a static column of {table} different values, of which one is {cells}"
        ),
    }))
}
