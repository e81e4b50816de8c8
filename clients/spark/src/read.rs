//! Reading a table: its schema, a partition for each split, and a partition's rows.

use std::io::{Seek, Write};

use arrow_ipc::writer::StreamWriter;
use arrow_schema::Schema;
use bson::{Bson, Document, doc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shardmill_common::{
    Failure, FailureKind, MIB, Result,
    host::Host,
    job::{Input, Job},
    plan::{Location, Plan, Route, Source, Split},
    settings::{keys, values},
};
use shardmill_connectors::{Batch, mongo};
use tempfile::SpooledTempFile;
use tokio::sync::mpsc;

use crate::{
    Table, arrow,
    filter::{self, Filter, Pushdown},
    infer::Fields,
    pack, reply,
    schema::{Column, arrow_fields},
    unpack,
};

const BATCH_ROWS: usize = 4096;
/// Beyond this, a partition waits on disk until it is known to be complete.
const HELD_BYTES: usize = 32 * MIB;
const SAMPLED_SPLITS: usize = 8;
const TRIES: usize = 4;

#[derive(Serialize, Deserialize)]
struct Partition {
    input: Input,
    source: Source,
    split: Split,
    location: Location,
}

impl Partition {
    fn of(job: &Job, plan: &Plan, split: &Split) -> Self {
        let location = plan.locations[split.location].clone();
        let (input, source) =
            (job.inputs[location.input].clone(), plan.sources[location.input].clone());
        Self { input, source, split: split.clone(), location }
    }

    /// Gives `take` batches for as long as it says that it wants more.
    async fn scan(
        &self,
        table: &Table,
        route: &Route,
        mut take: impl FnMut(Batch) -> Result<bool>,
    ) -> Result<()> {
        let (sender, mut batches) = mpsc::channel(1);
        let (connectors, route) = (table.connectors.clone(), route.clone());
        let (input, source, splits) =
            (self.input.clone(), self.source.clone(), vec![self.split.clone()]);
        let reading =
            tokio::spawn(
                async move { connectors.scan(&input, &source, splits, &route, sender).await },
            );
        let mut wants_more = Ok(true);
        while wants_more == Ok(true)
            && let Some(batch) = batches.recv().await
        {
            wants_more = take(batch);
        }
        // The scan then closes its cursor.
        drop(batches);
        let scanned = reading.await.map_err(Failure::internal)?;
        if wants_more? { scanned.map(drop) } else { Ok(()) }
    }
}

async fn plan_for(table: &Table, job: &Job) -> Result<Plan> {
    mongo::again_if_cut(|| table.connectors.plan(job)).await
}

/// Samples the start of splits that are spread over every shard.
pub async fn infer(table: &Table) -> Result<Value> {
    if table.settings.is_changed(&keys::SPARK_MAPPING) {
        return Err(Failure::settings(
            "mongo.columns.mapping needs a schema that lists the columns",
        ));
    }
    let wanted =
        table.settings.get(&keys::SPARK_SAMPLE, |text| values::count_in(text, 1, 10_000_000))?
            as usize;
    let (plan, mut fields, mut is_empty) =
        (plan_for(table, &table.job).await?, Fields::default(), true);
    for location in 0..plan.locations.len() {
        let mut splits: Vec<_> =
            plan.splits.iter().filter(|split| split.location == location).collect();
        let spread = splits.len().min(SAMPLED_SPLITS);
        let chosen: Vec<_> =
            (0..spread).rev().map(|nth| nth * (splits.len() - 1) / (spread - 1).max(1)).collect();
        let chosen: Vec<_> = chosen.into_iter().map(|position| splits.remove(position)).collect();
        let (share, mut left) = (wanted.div_ceil(spread.max(1)), wanted);
        // The other splits make up for those that have less than their share.
        for split in chosen.into_iter().rev().chain(splits) {
            let (mut partition, mut room) =
                (Partition::of(&table.job, &plan, split), share.min(left));
            if let Source::Mongo(source) = &mut partition.source {
                source.batch_documents = source.batch_documents.min(room as u32);
            }
            let take = |batch: Batch| {
                for document in batch.documents()?.take(room) {
                    fields.add(document?, 0);
                    (room, left, is_empty) = (room - 1, left - 1, false);
                }
                Ok(room > 0)
            };
            partition.scan(table, &Route::Uri, take).await?;
            if left == 0 {
                break;
            }
        }
    }
    if is_empty {
        fields.add(&bson::rawdoc! {"_id": ""}, 0);
    }
    Ok(fields.to_json())
}

fn named(table: &Table, names: &[String]) -> Result<Vec<Column>> {
    let columns = table.columns()?;
    Ok(names
        .iter()
        .filter_map(|name| columns.iter().find(|column| column.name == *name))
        .cloned()
        .collect())
}

/// The table's job, made to read no more than it must. A filter cannot go before a limit or a projection.
fn narrowed(table: &Table, columns: &[Column], conditions: &[Document]) -> Job {
    let mut job = table.job.clone();
    for input in &mut job.inputs {
        let Input::Mongo(input) = input else { continue };
        if !input.fields.is_empty() {
            continue;
        }
        input.fields = filter::projection(columns).unwrap_or_default();
        if !conditions.is_empty() && input.skip == 0 && input.limit == 0 {
            let own = Some(&input.query).filter(|own| !own.is_empty());
            input.query = doc! {"$and": own.into_iter().chain(conditions).collect::<Vec<_>>()};
        }
    }
    job
}

/// Replies with a description, and then with each partition.
pub async fn plan(table: &Table, names: &[String], filters: &[Filter]) -> Result<()> {
    let (all, columns) = (table.columns()?, named(table, names)?);
    let pushdown =
        Pushdown { columns: &all, allows_misfits: table.allows_misfits()?, orders_bytes: true };
    let mut job = narrowed(table, &columns, &pushdown.all(filters));
    let mut plan = plan_for(table, &job).await?;
    let is_collated = |source: &Source| matches!(source, Source::Mongo(it) if it.collation.is_some() || it.own_collation.is_some());
    if plan.sources.iter().any(is_collated) {
        job = narrowed(table, &columns, &Pushdown { orders_bytes: false, ..pushdown }.all(filters));
        plan = plan_for(table, &job).await?;
    }
    let mut description = job.describe_inputs();
    if let Some(input) = job.inputs.iter().find_map(Input::collection) {
        let [filter, projection] =
            [&input.query, &input.fields].map(|it| Bson::from(it).into_relaxed_extjson());
        description += &format!(", filter: {filter}, projection: {projection}");
    }
    reply(
        &json!({"description": description, "partitions": plan.splits.len(), "warnings": plan.warnings}),
    )?;
    plan.splits.iter().try_for_each(|split| {
        let partition = Partition::of(&job, &plan, split);
        // Spark knows an executor by a name or by an address, and compares them as text.
        let spellings = |host: &Host| {
            let addresses = host
                .addresses
                .iter()
                .map(ToString::to_string)
                .filter(|address| *address != host.name);
            [host.name.clone()].into_iter().chain(addresses).collect::<Vec<_>>()
        };
        let hosts: Vec<_> =
            partition.location.places.iter().flat_map(|place| spellings(&place.host)).collect();
        reply(&json!({"hosts": hosts, "partition": pack(&partition)?}))
    })
}

/// Spark cannot take rows back, so it gets none until the read is known to be exact.
pub async fn partition(table: &Table, names: &[String], packed: &str, host: &str) -> Result<()> {
    let (partition, columns, host) =
        (unpack::<Partition>(packed)?, named(table, names)?, Host::resolve(host).await);
    let place = partition.location.places.iter().find(|place| place.host.is(&host));
    let mut route = place.map_or(&partition.location.remote, |place| &place.route).clone();
    let mut tries = 1;
    let mut rows = loop {
        let failure = match rows(table, &partition, &route, &columns).await {
            Ok(rows) => break rows,
            Err(failure) => failure,
        };
        route = match (&failure.kind, route.safer()) {
            (FailureKind::Inexact, Some(safer)) => safer,
            (FailureKind::Unavailable | FailureKind::Unreachable, _) if tries < TRIES => Route::Uri,
            _ => return Err(failure),
        };
        tries += 1;
    };
    rows.rewind()?;
    let mut stdout = std::io::stdout();
    std::io::copy(&mut rows, &mut stdout).and_then(|_| stdout.flush()).map_err(Failure::unavailable)
}

async fn rows(
    table: &Table,
    partition: &Partition,
    route: &Route,
    columns: &[Column],
) -> Result<SpooledTempFile> {
    let unwritable =
        |error| Failure::new(FailureKind::Disk, format!("a temporary file failed: {error}"));
    let (schema, allows_misfits) = (Schema::new(arrow_fields(columns)), table.allows_misfits()?);
    let mut writer =
        StreamWriter::try_new(SpooledTempFile::new(HELD_BYTES), &schema).map_err(unwritable)?;
    let take = |batch: Batch| {
        for documents in batch.documents()?.collect::<Result<Vec<_>>>()?.chunks(BATCH_ROWS) {
            writer.write(&arrow::batch(documents, columns, allows_misfits)?).map_err(unwritable)?;
        }
        Ok(true)
    };
    partition.scan(table, route, take).await?;
    writer.into_inner().map_err(unwritable)
}
