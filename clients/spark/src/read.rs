//! Reading a table: the driver plans a partition for each split, and executors read their rows.

use std::io::{self, Seek, Write};

use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, Schema};
use bson::{Bson, Document, RawDocument, doc};
use serde_json::json;
use shardmill_common::{
    Failure, FailureKind, MIB, Result, Spec,
    batch::Batch,
    datum,
    host::Host,
    job::Job,
    plan::{Plan, Route},
};
use shardmill_mongo::{MongoInput, MongoInputSpec, planned::PlannedCollection};
use tempfile::SpooledTempFile;

use crate::{
    arrow,
    filter::{self, FilterPushdown, SparkFilter},
    jvm,
    partition::SparkPartition,
    table::{LABEL, SparkTable},
    types::{SparkColumn, arrow_fields},
};

const BATCH_ROWS: usize = 4096;
/// Beyond this, a partition waits on disk until it is known to be complete.
const HELD_BYTES: usize = 32 * MIB;
const MAX_TRIES: usize = 4;

/// Replies with a description, and then with each partition.
pub async fn plan(table: &SparkTable, names: &[String], filters: &[SparkFilter]) -> Result<()> {
    let wanted = table.columns_named(names)?;
    let mut pushdown = FilterPushdown {
        columns: &table.columns()?,
        allows_mismatches: table.allows_mismatches()?,
        orders_bytes: true,
    };
    let mut job = narrowed(&table.job, &wanted, &pushdown.conditions(filters))?;
    let mut plan = table.connectors.plan(&job, LABEL).await?;
    if has_collation(&plan) {
        pushdown.orders_bytes = false;
        job = narrowed(&table.job, &wanted, &pushdown.conditions(filters))?;
        plan = table.connectors.plan(&job, LABEL).await?;
    }

    jvm::reply(&json!({
        "description": describe(&job),
        "partitions": plan.splits.len(),
        "warnings": plan.warnings,
    }))?;
    for split in &plan.splits {
        let hosts = spellings(&plan.locations[split.location].hosts);
        let partition = jvm::pack(&SparkPartition::new(&job, &plan, split))?;
        jvm::reply(&json!({"hosts": hosts, "partition": partition}))?;
    }
    Ok(())
}

/// The job, made to read no more than it must. A filter cannot go before a limit or a projection.
fn narrowed(job: &Job, columns: &[SparkColumn], conditions: &[Document]) -> Result<Job> {
    let mut job = job.clone();
    for input in &mut job.inputs {
        let Some(mut collection) = MongoInput::of(input) else { continue };
        if !collection.fields.is_empty() {
            continue;
        }
        collection.fields = filter::projection(columns).unwrap_or_default();
        if !conditions.is_empty() && collection.skip == 0 && collection.limit == 0 {
            let mut all = conditions.to_vec();
            if !collection.query.is_empty() {
                all.insert(0, collection.query);
            }
            collection.query = doc! {"$and": all};
        }
        input.spec = Spec::new(&MongoInputSpec::Collection(Box::new(collection)))?;
    }
    Ok(job)
}

fn has_collation(plan: &Plan) -> bool {
    let collections = PlannedCollection::all_in(plan);
    collections.iter().any(|input| input.collation.is_some() || input.own_collation.is_some())
}

fn describe(job: &Job) -> String {
    let inputs = job.describe_inputs();
    let Some(collection) = job.inputs.iter().find_map(MongoInput::of) else { return inputs };
    let filter = Bson::from(collection.query).into_relaxed_extjson();
    let projection = Bson::from(collection.fields).into_relaxed_extjson();
    format!("{inputs}, filter: {filter}, projection: {projection}")
}

/// Spark knows an executor by a name or by an address, and compares them as text.
fn spellings(hosts: &[Host]) -> Vec<String> {
    let mut spellings = Vec::new();
    for host in hosts {
        spellings.push(host.name.clone());
        let addresses = host.addresses.iter().map(ToString::to_string);
        spellings.extend(addresses.filter(|address| *address != host.name));
    }
    spellings
}

/// Spark cannot take rows back, so it gets none until the read is known to be exact.
pub async fn send_rows(
    table: &SparkTable,
    names: &[String],
    partition: &SparkPartition,
    host: &str,
) -> Result<()> {
    let columns = table.columns_named(names)?;
    let mut route = partition.routes.usual_for(&Host::resolve(host).await);
    let mut tries = 1;
    let mut rows = loop {
        match read_rows(table, partition, route, &columns).await {
            Ok(rows) => break rows,
            Err(failure) => route = next_route(failure, tries)?,
        }
        tries += 1;
    };
    rows.rewind()?;
    let mut stdout = io::stdout();
    io::copy(&mut rows, &mut stdout).map_err(Failure::unavailable)?;
    stdout.flush().map_err(Failure::unavailable)
}

/// Gives the failure back if no other try would help.
fn next_route(failure: Failure, tries: usize) -> Result<Route> {
    match failure.kind {
        FailureKind::Inexact(Some(safer)) => Ok(safer.route),
        FailureKind::Unavailable | FailureKind::Unreachable if tries < MAX_TRIES => {
            Ok(Route::Default)
        }
        _ => Err(failure),
    }
}

/// The whole partition, as an Arrow stream.
async fn read_rows(
    table: &SparkTable,
    partition: &SparkPartition,
    route: Route,
    columns: &[SparkColumn],
) -> Result<SpooledTempFile> {
    let allows_mismatches = table.allows_mismatches()?;
    let schema = Schema::new(arrow_fields(columns));
    let mut stream =
        StreamWriter::try_new(SpooledTempFile::new(HELD_BYTES), &schema).map_err(unwritable)?;
    let append = |batch: Batch| {
        let mut mended = Vec::new();
        for document in batch.documents()? {
            mended.push(datum::with_valid_text(document?)?);
        }
        let documents: Vec<&RawDocument> = mended.iter().map(AsRef::as_ref).collect();
        for documents in documents.chunks(BATCH_ROWS) {
            let rows = arrow::batch(documents, columns, allows_mismatches)?;
            stream.write(&rows).map_err(unwritable)?;
        }
        Ok(true)
    };
    partition.open(&table.connectors, route, None)?.for_each_batch(append).await?;
    stream.into_inner().map_err(unwritable)
}

fn unwritable(error: ArrowError) -> Failure {
    Failure::new(FailureKind::Disk, format!("a temporary file failed: {error}"))
}
