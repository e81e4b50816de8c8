//! Chooses how to cut an input, and says so where it cannot be cut as the user would expect.

use bson::{Document, doc};
use shardmill_common::{Failure, Result, job::cannot_commit_by_task, plan::MAX_SPLITS};

use super::{
    by_filter,
    by_index::{self, IndexCutting},
    cuts::{Cuts, SizedSplit},
    facts::InputFacts,
    filter::QueryPlan,
    index::{Index, is_same_key},
};
use crate::catalog::{self, CollectionKind};

const USE_THE_QUERY: &str = "put the range in mongo.input.query";

pub async fn cut(facts: &InputFacts<'_>, query_plan: &QueryPlan) -> Result<Cuts> {
    let input = facts.input;
    let split_bytes = input.split_bytes.map(|bytes| bytes.max(facts.bytes() / MAX_SPLITS));
    let obstacle = obstacle(facts);
    let is_plain = facts.collection.kind == CollectionKind::Plain;
    if input.commits_by_task && !is_plain {
        return Err(cannot_commit_by_task("a view or a time series has no _id to go on from"));
    }
    if input.is_confined() && (obstacle.is_some() || !is_plain) {
        let reason = obstacle.as_deref().unwrap_or("a time series has no such index");
        let message = format!("split_key_min and split_key_max cannot be used here: {reason}");
        return Err(Failure::settings(message).advise(USE_THE_QUERY));
    }
    if obstacle.is_some() {
        return Ok(whole(facts, obstacle));
    }
    match (split_bytes, &facts.collection.kind) {
        (None, _) if !input.is_confined() => Ok(whole(facts, None)),
        (Some(split_bytes), CollectionKind::TimeSeries { time_field }) => {
            by_filter::by_time(facts, time_field, split_bytes).await
        }
        _ => along_some_index(facts, split_bytes, query_plan).await,
    }
}

/// Why the input cannot be cut at all.
fn obstacle(facts: &InputFacts) -> Option<String> {
    if facts.input.is_ordered() {
        return Some("sort, skip and limit apply to the whole input".into());
    }
    if matches!(facts.collection.kind, CollectionKind::View { .. }) {
        return Some("a view cannot be split".into());
    }
    let operator = facts.input.operator_with_own_index()?;
    Some(format!("a filter with {operator} cannot be split"))
}

fn whole(facts: &InputFacts, obstacle: Option<String>) -> Cuts {
    let mut cuts = Cuts::of_all(facts, "as one split");
    cuts.splits = SizedSplit::matching_each(vec![doc! {}], facts.bytes());
    if let Some(obstacle) = obstacle {
        cuts.warnings.push(format!("the input is read as one split: {obstacle}"));
    }
    cuts
}

/// Cuts along the first index that will do: the user's choice, the shard key, or `_id`.
async fn along_some_index(
    facts: &InputFacts<'_>,
    split_bytes: Option<u64>,
    query_plan: &QueryPlan,
) -> Result<Cuts> {
    let input = facts.input;
    let may_follow_chunks = (input.read_chunks || input.direct) && split_bytes.is_some();
    let sharding = facts.sharding.as_ref().filter(|_| may_follow_chunks);
    let by_id = doc! {"_id": 1};
    let keys: Vec<&Document> = if input.is_confined() {
        vec![input.split_key.as_ref().unwrap_or(&by_id)]
    } else {
        let shard_key = sharding.map(|sharding| &sharding.key);
        [input.split_key.as_ref(), shard_key, Some(&by_id)].into_iter().flatten().collect()
    };

    let specifications = catalog::indexes(&facts.reader.connection, &facts.collection.name).await?;
    let mut passed_over = Vec::new();
    for key in keys {
        let sharded_on_it = sharding.filter(|sharding| is_same_key(&sharding.key, key));
        let chunks = sharded_on_it.map(|sharding| &sharding.chunks[..]);
        let cannot_hold_arrays = *key == by_id || chunks.is_some();
        let reason = match Index::choose(&specifications, key, chunks.is_some()) {
            _ if input.commits_by_task && !cannot_hold_arrays => {
                "a job that commits by task is cut only along _id or the shard key"
            }
            None => "no index starts with it, or that index is sparse, partial or hidden",
            Some(index) if !cannot_hold_arrays && is_multikey(facts, &index).await? => {
                "its index is multikey"
            }
            Some(index) => match by_index::cut(facts, index, chunks, split_bytes).await? {
                IndexCutting::Unfit(reason) => reason,
                IndexCutting::Done(ranges) if input.commits_by_task => {
                    return Ok(Cuts { warnings: passed_over, ..*ranges });
                }
                IndexCutting::Done(ranges) => {
                    let narrow = by_filter::if_narrow(facts, query_plan, &ranges, split_bytes);
                    return Ok(narrow.await?.unwrap_or(Cuts { warnings: passed_over, ..*ranges }));
                }
            },
        };
        passed_over.push(format!("the input cannot be cut along {key}: {reason}"));
    }
    if input.is_confined() {
        return Err(Failure::settings(passed_over.join("; ")).advise(USE_THE_QUERY));
    }
    Ok(whole(facts, Some(passed_over.join("; "))))
}

async fn is_multikey(facts: &InputFacts<'_>, index: &Index) -> Result<bool> {
    let find = doc! {"find": &facts.collection.name, "hint": &index.hint};
    Ok(QueryPlan::from_explain(&facts.reader.explain(find).await?).is_multikey)
}
