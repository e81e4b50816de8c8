//! The Rust side of the data source for Spark. Its JVM side is in the Python package, under
//! `shardmill/spark/java`.
//!
//! The JVM starts `shardmill spark` for each step, and writes a request to it as one line of JSON.
//! Replies are lines of JSON too, and rows go either way as an Arrow stream. A failure is told on
//! standard error.

mod arrow;
mod cells;
mod documents;
mod filter;
mod ids;
mod infer;
mod jvm;
mod mapping;
mod partition;
mod read;
mod rows;
mod sample;
mod schema;
mod table;
#[cfg(test)]
mod tests;
mod types;
mod write;

use std::collections::BTreeMap;

use futures_util::{FutureExt, future::LocalBoxFuture};
use serde::Deserialize;
use serde_json::Value;
use shardmill_common::{Failure, Result};

use crate::{filter::SparkFilter, table::SparkTable};

#[derive(Deserialize)]
struct SparkRequest {
    settings: BTreeMap<String, String>,
    /// The table's, as Spark writes it.
    #[serde(default)]
    schema: Value,
    #[serde(flatten)]
    step: SparkStep,
}

#[derive(Deserialize)]
#[serde(tag = "step", rename_all = "lowercase")]
enum SparkStep {
    Infer,
    Plan {
        columns: Vec<String>,
        filters: Vec<SparkFilter>,
    },
    /// `host` is the executor's.
    Read {
        columns: Vec<String>,
        partition: String,
        host: String,
    },
    Publish {
        overwrites: bool,
    },
    #[serde(rename = "stage")]
    Write {
        ticket: String,
    },
}

/// Answers the request on standard input.
pub fn serve() -> LocalBoxFuture<'static, Result<()>> {
    // Boxed, so that the caller's crate does not compile it again.
    answer().boxed_local()
}

async fn answer() -> Result<()> {
    let line = jvm::read_line()?.unwrap_or_default();
    let request: SparkRequest = serde_json::from_str(&line).map_err(Failure::internal)?;
    let table = SparkTable::new(request.settings, request.schema)?;
    match request.step {
        SparkStep::Infer => jvm::reply(&sample::infer_schema(&table).await?),
        SparkStep::Plan { columns, filters } => read::plan(&table, &columns, &filters).await,
        SparkStep::Read { columns, partition, host } => {
            read::send_rows(&table, &columns, &jvm::unpack(&partition)?, &host).await
        }
        SparkStep::Publish { overwrites } => write::publish(&table, overwrites).await,
        SparkStep::Write { ticket } => write::write_rows(&table, jvm::unpack(&ticket)?).await,
    }
}
