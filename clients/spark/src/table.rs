//! A table, as its options describe it.

use std::collections::BTreeMap;

use serde_json::Value;
use shardmill_builtin_connectors::FileAccess;
use shardmill_common::{
    Failure, Result,
    job::Job,
    json,
    settings::{Key, Settings, keys, values},
};
use shardmill_connectors::Connectors;

use crate::{schema, types::SparkColumn};

/// Marks reads and writes in the database's logs.
pub const LABEL: &str = "shardmill spark";
/// A table's one URI, for reading and for writing.
const URI: &str = "mongo.uri";
const ONLY_FOR_JOBS: [Key; 6] =
    [keys::INPUT_RATE, keys::OUTPUT_RATE, keys::SAMPLE, keys::ID, keys::INPUT, keys::OUTPUT];

pub struct SparkTable {
    /// With the table's URI as the input.
    pub settings: Settings,
    /// One that would copy the table.
    pub job: Job,
    pub connectors: Connectors,
    schema: Value,
}

impl SparkTable {
    pub fn new(mut options: BTreeMap<String, String>, schema: Value) -> Result<Self> {
        let Some(uri) = options.remove(URI) else {
            return Err(Failure::settings(format!("the table needs the option {URI}")));
        };
        let mut settings = Settings::from_pairs(options)?;
        if let Some(key) = ONLY_FOR_JOBS.iter().find(|key| settings.is_changed(key)) {
            let name = key.name;
            return Err(Failure::settings(format!(
                "{name} is for Shardmill's own jobs, not for Spark"
            )));
        }
        settings.set(keys::INPUT.name, uri)?;
        let connectors = shardmill_builtin_connectors::connectors(FileAccess::Any);
        let job = parse_job(&settings, &connectors)?;
        Ok(Self { settings, job, connectors, schema })
    }

    pub fn columns(&self) -> Result<Vec<SparkColumn>> {
        let mapping = self.settings.get(&keys::SPARK_MAPPING, json::parse_relaxed)?;
        schema::columns(&self.schema, &mapping).map_err(Failure::settings)
    }

    /// The columns that have these names, in their order.
    pub fn columns_named(&self, names: &[String]) -> Result<Vec<SparkColumn>> {
        let columns = self.columns()?;
        let find = |name: &String| columns.iter().find(|column| column.name == *name);
        Ok(names.iter().filter_map(find).cloned().collect())
    }

    /// Whether a value that does not fit its column's type reads as null, rather than failing.
    pub fn allows_mismatches(&self) -> Result<bool> {
        let words = [("error", false), ("null", true)];
        self.settings.get(&keys::SPARK_MISFITS, |text| values::one_of(text, &words))
    }
}

pub fn parse_job(settings: &Settings, connectors: &Connectors) -> Result<Job> {
    let job = Job::parse(settings, connectors, &shardmill_builtin_languages::for_parsing())?;
    if job.operators().any(|operator| operator.code.is_some()) {
        return Err(Failure::settings("a table has no job code"));
    }
    Ok(job)
}
