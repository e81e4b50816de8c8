//! Writing a table as a job writes its target.
//!
//! The driver's process is in the coordinator's place: it holds staging and publishes. Each task
//! keeps its rows in a file, and writes that to staging only once Spark has let it commit.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use shardmill_common::{
    Failure, Result, Spec,
    ids::JobId,
    job::{Job, Mode, Output},
    plan::{Plan, Route, Staging},
    settings::keys,
};
use shardmill_connectors::{JobRun, Publisher, StagedOutput, Unlimited, WriteRequest};
use shardmill_mongo::output::MongoOutput;
use tokio::task::block_in_place;

use crate::{
    ids::IdType,
    jvm,
    rows::RowFile,
    table::{LABEL, SparkTable, parse_job},
};

/// What a task needs to write to staging.
#[derive(Serialize, Deserialize)]
pub struct WriteTicket {
    output: Output,
    staging: Spec,
    ids: IdType,
}

/// Replies with a ticket, waits to be told how many documents the tasks wrote, and publishes them.
/// Hanging up abandons them.
pub async fn publish(table: &SparkTable, overwrites: bool) -> Result<()> {
    let mut columns = table.columns()?;
    let job = writing_job(table, overwrites)?;
    let (output, target) = target_of(&job)?;
    let ids = IdType::of(&target, &columns).await?;
    // Each task does this too. Here it fails before any has started.
    ids.apply_to(&mut columns, output.mode)?;

    let run = JobRun::new(JobId::random());
    let mut publisher =
        Publisher::open(&table.connectors, Arc::new(job), &Plan::default(), &run, &[]).await?;
    let outcome = prepare_and_publish(&mut publisher, output, ids).await;
    let warnings = publisher.close().await;
    outcome?;
    jvm::reply(&json!(warnings))
}

async fn prepare_and_publish(publisher: &mut Publisher, output: Output, ids: IdType) -> Result<()> {
    let prepared = publisher.prepare().await?.pop();
    let Some(Staging::Store(staging)) = prepared.map(|prepared| prepared.staging) else {
        return Err(Failure::internal("a table has no staging"));
    };
    jvm::reply(&jvm::pack(&WriteTicket { output, staging, ids })?.into())?;

    let Some(line) = jvm::read_line()? else { return Ok(()) };
    let documents = line.trim().parse().map_err(Failure::internal)?;
    publisher.lease().await?;
    publisher.verify(&[documents]).await?;
    // A collection does not count parts, and a run with no name leaves no receipt.
    match publisher.publish(&[StagedOutput { parts: 0, documents }], Vec::new()).await? {
        Some(partly) => Err(partly.failure),
        None => Ok(()),
    }
}

/// A job whose output is the table.
fn writing_job(table: &SparkTable, overwrites: bool) -> Result<Job> {
    let mut settings = table.settings.clone();
    settings.set(keys::OUTPUT.name, table.settings.given(&keys::INPUT).unwrap_or_default())?;
    if overwrites {
        if settings.is_changed(&keys::QUERY) {
            return Err(Failure::settings(
                "overwriting would also drop the documents that mongo.input.query leaves out",
            ));
        }
        settings.set(keys::OUTPUT_MODE.name, Mode::Replace.word())?;
    } else if settings.given(&keys::OUTPUT_MODE).is_none() {
        settings.set(keys::OUTPUT_MODE.name, Mode::Insert.word())?;
    }
    parse_job(&settings, &table.connectors)
}

fn target_of(job: &Job) -> Result<(Output, MongoOutput)> {
    let output = job.outputs().next();
    match output.zip(output.and_then(MongoOutput::of)) {
        Some((output, _)) if matches!(output.mode, Mode::Reduce | Mode::Update) => {
            Err(Failure::settings("from Spark, the mode is merge, replace, insert or set"))
        }
        Some((output, target)) => Ok((output.clone(), target)),
        None => {
            Err(Failure::settings("only a collection can be written; Spark writes files by itself"))
        }
    }
}

/// Takes a task's rows, and then a line that says to write them. Replies with their number.
pub async fn write_rows(table: &SparkTable, ticket: WriteTicket) -> Result<()> {
    let WriteTicket { output, staging, ids } = ticket;
    let mut columns = table.columns()?;
    ids.apply_to(&mut columns, output.mode)?;
    let rows = block_in_place(|| RowFile::receive(&table.connectors, &output, &columns))?;
    if jvm::read_line()?.is_none() {
        return Ok(());
    }
    let count = rows.count;
    let request = WriteRequest {
        results: Arc::new(rows),
        part: 0,
        staging,
        route: Route::Default,
        is_replay: false,
        is_only_part: false,
        limiter: Arc::new(Unlimited),
        timeout: None,
    };
    table.connectors.sink(&output, LABEL)?.write(request).await?;
    jvm::reply(&count.into())
}
