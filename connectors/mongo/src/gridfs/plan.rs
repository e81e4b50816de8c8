//! Lists the files of a bucket, and cuts those that are made of lines.

use bson::{Bson, Document, doc};
use shardmill_common::{
    Failure, Result, Spec,
    ids::LocationId,
    plan::{Location, MAX_SPLITS, Plan, PlannedInput, Split},
};

use super::cutter::Cutter;
use crate::{
    catalog,
    clients::Clients,
    connection::number,
    input::{GridFsInput, GridFsRecords},
    planned::GridFsSplit,
    reader::Reader,
};

pub async fn plan(clients: &Clients, input: &GridFsInput) -> Result<Plan> {
    let GridFsInput { bucket, records, whole_file } = input;
    // Refuses a bad delimiter before any task starts.
    Cutter::new(records, *whole_file, true).map_err(Failure::settings)?;
    let connection = clients.for_reading(bucket).await?;
    catalog::describe_input(&connection, &input.files()).await?;

    // Only a line break can be recognised without having read all that comes before it.
    let is_cuttable = *records == GridFsRecords::Lines && !whole_file;
    let split_bytes = bucket.split_bytes.filter(|_| is_cuttable).unwrap_or(u64::MAX);
    let find = doc! {
        "find": input.files(),
        "filter": &bucket.query,
        "projection": {"length": 1},
        "sort": &bucket.sort,
        "skip": bucket.skip as i64,
        "limit": bucket.limit as i64,
    };
    let mut plan = Plan { method: "between the records of GridFS files".into(), ..Plan::default() };
    plan.inputs.push(PlannedInput::default());
    plan.locations.push(Location::nowhere("the chunks of a GridFS file may lie on any shard"));

    let reader = Reader::preferred(&connection).await?.safe_from_migrations(&input.files()).await?;
    let mut cursor = reader.open(find, None).await?;
    while let Some(batch) = cursor.next().await? {
        for file in batch.documents()? {
            add_splits(&mut plan, &file?.try_into()?, split_bytes)?;
        }
    }
    Ok(plan)
}

fn add_splits(plan: &mut Plan, file: &Document, split_bytes: u64) -> Result<()> {
    let id = file.get("_id").unwrap_or(&Bson::Null);
    let length = number(file, "length");
    if plan.splits.len() as u64 + length / split_bytes >= MAX_SPLITS {
        return Err(Failure::settings(format!("the bucket makes over {MAX_SPLITS} splits"))
            .advise("raise mongo.input.split_size, or select fewer files with mongo.input.query"));
    }
    for start in (0..length.max(1)).step_by(split_bytes as usize) {
        let end = start.saturating_add(split_bytes).min(length);
        let spec = Spec::new(&GridFsSplit { id: id.clone(), length, start, end })?;
        plan.splits.push(Split { location: LocationId(0), bytes: end - start, spec });
    }
    Ok(())
}
