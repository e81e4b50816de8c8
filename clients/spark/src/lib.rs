//! The Rust side of the data source for Spark, whose JVM side is in `python/shardmill/spark/java`.
//!
//! The JVM starts `shardmill spark` for each step and writes a [`Request`] to it, as one line of JSON. Replies are
//! lines of JSON too, and rows go either way as an Arrow stream. A failure is told on standard error.

mod arrow;
mod cells;
mod documents;
mod filter;
mod ids;
mod infer;
mod read;
mod schema;
#[cfg(test)]
mod tests;
mod write;

use std::{collections::BTreeMap, io::Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use shardmill_common::{
    Failure, Result,
    job::{Code, Job},
    json,
    settings::{Settings, keys, values},
};
use shardmill_connectors::{Connectors, FileAccess};

use crate::{filter::Filter, schema::Column};

/// A table's one URI, for reading and for writing.
const URI: &str = "mongo.uri";

#[derive(Deserialize)]
struct Request {
    settings: BTreeMap<String, String>,
    /// The table's, as Spark writes it.
    #[serde(default)]
    schema: Value,
    #[serde(flatten)]
    step: Step,
}

#[derive(Deserialize)]
#[serde(tag = "step", rename_all = "lowercase")]
enum Step {
    Infer,
    Plan {
        columns: Vec<String>,
        filters: Vec<Filter>,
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
    Stage {
        ticket: String,
    },
}

/// Answers the request on standard input.
pub async fn serve() -> Result<()> {
    let line = read_line()?.unwrap_or_default();
    let request: Request = serde_json::from_str(&line).map_err(Failure::internal)?;
    let table = Table::new(request.settings, request.schema)?;
    match request.step {
        Step::Infer => reply(&read::infer(&table).await?),
        Step::Plan { columns, filters } => read::plan(&table, &columns, &filters).await,
        Step::Read { columns, partition, host } => {
            read::partition(&table, &columns, &partition, &host).await
        }
        Step::Publish { overwrites } => write::publish(&table, overwrites).await,
        Step::Stage { ticket } => write::stage(&table, &ticket).await,
    }
}

struct Table {
    settings: Settings,
    schema: Value,
    /// One that would copy the table.
    job: Job,
    connectors: Connectors,
}

impl Table {
    fn new(mut options: BTreeMap<String, String>, schema: Value) -> Result<Self> {
        let uri = options
            .remove(URI)
            .ok_or_else(|| Failure::settings(format!("the table needs the option {URI}")))?;
        let mut settings = Settings::from_pairs(options)?;
        let paced = [
            keys::INPUT_RATE,
            keys::OUTPUT_RATE,
            keys::SAMPLE,
            keys::ID,
            keys::INPUT,
            keys::OUTPUT,
        ];
        if let Some(key) = paced.iter().find(|key| settings.is_changed(key)) {
            return Err(Failure::settings(format!(
                "{} is for Shardmill's own jobs, not for Spark",
                key.name
            )));
        }
        settings.set(keys::INPUT.name, uri)?;
        let job = Job::parse(&settings)?;
        if !matches!(job.code, Code::Copy) {
            return Err(Failure::settings("a table has no job code"));
        }
        let connectors = Connectors { files: FileAccess::Any, ..Connectors::default() };
        Ok(Self { connectors: connectors.for_job("shardmill spark"), settings, schema, job })
    }

    fn columns(&self) -> Result<Vec<Column>> {
        let mapping = self.settings.get(&keys::SPARK_MAPPING, json::parse_relaxed)?;
        schema::columns(&self.schema, &mapping).map_err(Failure::settings)
    }

    fn allows_misfits(&self) -> Result<bool> {
        self.settings.get(&keys::SPARK_MISFITS, |text| {
            values::one_of(text, &[("error", false), ("null", true)])
        })
    }
}

/// `None` once the JVM has hung up.
fn read_line() -> Result<Option<String>> {
    tokio::task::block_in_place(|| std::io::stdin().lines().next())
        .transpose()
        .map_err(Failure::unavailable)
}

fn reply(value: &Value) -> Result<()> {
    writeln!(std::io::stdout(), "{value}").map_err(Failure::unavailable)
}

/// For what the JVM only carries from one step to another.
fn pack(value: &impl Serialize) -> Result<String> {
    Ok(BASE64_STANDARD.encode(bson::serialize_to_vec(value).map_err(Failure::internal)?))
}

fn unpack<T: DeserializeOwned>(text: &str) -> Result<T> {
    bson::deserialize_from_slice(&BASE64_STANDARD.decode(text).map_err(Failure::internal)?)
        .map_err(Failure::internal)
}
