//! Chooses the documents from which a table's schema is inferred.

use bson::rawdoc;
use serde_json::Value;
use shardmill_common::{
    Failure, Result,
    batch::Batch,
    datum,
    plan::{Route, Split},
    settings::{keys, values},
};

use crate::{
    infer::InferredFields,
    partition::SparkPartition,
    table::{LABEL, SparkTable},
};

/// Of each location.
const SAMPLED_SPLITS: usize = 8;

/// Samples the start of splits that are spread over every shard.
pub async fn infer_schema(table: &SparkTable) -> Result<Value> {
    let settings = &table.settings;
    if settings.is_changed(&keys::SPARK_MAPPING) {
        return Err(Failure::settings(
            "mongo.columns.mapping needs a schema that lists the columns",
        ));
    }
    let wanted = settings.get(&keys::SPARK_SAMPLE, |text| values::count_in(text, 1, 10_000_000))?;
    let wanted = wanted as usize;
    let plan = table.connectors.plan(&table.job, LABEL).await?;

    let mut fields = InferredFields::default();
    let mut is_empty = true;
    for location in plan.locations.keys() {
        let splits: Vec<_> = plan.splits.iter().filter(|it| it.location == location).collect();
        let share = wanted.div_ceil(splits.len().clamp(1, SAMPLED_SPLITS));
        let mut left = wanted;
        for split in spread_first(&splits) {
            let partition = SparkPartition::new(&table.job, &plan, split);
            left -= sample(table, &partition, share.min(left), &mut fields).await?;
            if left == 0 {
                break;
            }
        }
        is_empty &= left == wanted;
    }
    if is_empty {
        fields.add(&rawdoc! {"_id": ""}, 0);
    }
    Ok(fields.to_json())
}

/// Evenly spaced splits, and then the others, which make up for any that have less than their
/// share.
fn spread_first<'a>(splits: &[&'a Split]) -> Vec<&'a Split> {
    let spread = splits.len().min(SAMPLED_SPLITS);
    let spaced: Vec<_> =
        (0..spread).map(|nth| nth * (splits.len() - 1) / (spread - 1).max(1)).collect();
    let others = (0..splits.len()).filter(|position| !spaced.contains(position));
    spaced.iter().copied().chain(others).map(|position| splits[position]).collect()
}

/// Adds at most the first `wanted` documents of `partition`, and returns how many it added.
async fn sample(
    table: &SparkTable,
    partition: &SparkPartition,
    wanted: usize,
    fields: &mut InferredFields,
) -> Result<usize> {
    let mut added = 0;
    let add = |batch: Batch| {
        for document in batch.documents()?.take(wanted - added) {
            fields.add(&datum::with_valid_text(document?)?, 0);
            added += 1;
        }
        Ok(added < wanted)
    };
    let reader = partition.open(&table.connectors, Route::Default, Some(wanted as u32))?;
    reader.for_each_batch(add).await?;
    Ok(added)
}
