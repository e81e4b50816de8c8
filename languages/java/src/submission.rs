//! Turns what a driver has submitted into the settings of a job.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;
use shardmill_common::{
    Failure, Result,
    settings::{Key, Settings, keys},
    shipped::ShippedFile,
};

use crate::code::HadoopJob;

/// Hadoop's keys that mean the same to Shardmill.
const SHARED_KEYS: [Key; 7] = [
    keys::TITLE,
    keys::TASK_TIMEOUT,
    keys::MAP_ATTEMPTS,
    keys::REDUCE_ATTEMPTS,
    keys::SPECULATE_MAPS,
    keys::SPECULATE_REDUCES,
    keys::VERBOSE,
];

/// `JobRequest.java` writes it.
#[derive(Deserialize)]
pub struct DriverRequest {
    id: String,
    /// From 1, among those of its driver.
    number: u32,
    configuration: BTreeMap<String, String>,
    pub files: Vec<DriversFile>,
    reducers: u32,
    pub writes_documents: bool,
    /// Those that its formats have chosen.
    settings: BTreeMap<String, String>,
    /// Those of an input format that reads for itself.
    splits: Option<serde_json::Value>,
}

#[derive(Deserialize)]
pub struct DriversFile {
    pub name: String,
    pub path: PathBuf,
}

impl DriverRequest {
    /// `files` are its own, once the coordinator has them.
    pub fn into_settings(self, files: Vec<ShippedFile>) -> Result<Settings> {
        let mut settings = Settings::default();
        let shared = self.configuration.iter().filter(|(name, _)| self.is_shared(name));
        for (name, value) in shared.chain(&self.settings) {
            settings.set(name, value)?;
        }
        settings.set(keys::REDUCERS.name, self.reducers.to_string())?;
        // A scan is shared among threads, but job code takes each mapper for a task of its own.
        settings.set(keys::SHORTCUTS.name, "false")?;
        settings.number_the_id(self.number);
        if let Some(splits) = &self.splits {
            settings.set(keys::INPUT.name, self.describe_input())?;
            settings.set(keys::JAVA_SPLITS.name, splits.to_string())?;
        }

        let mode = settings.given(&keys::OUTPUT_MODE).unwrap_or_default();
        let job = HadoopJob {
            makes_updates: mode.trim().eq_ignore_ascii_case("update"),
            id: self.id,
            configuration: self.configuration,
            files,
            reducers: self.reducers,
            reads_documents: self.splits.is_none(),
            writes_documents: self.writes_documents,
        };
        settings
            .set(keys::JAVA_JOB.name, serde_json::to_string(&job).map_err(Failure::internal)?)?;
        Ok(settings)
    }

    /// Job code may have keys of its own under `mongo.`, so only those that Shardmill knows count.
    fn is_shared(&self, name: &str) -> bool {
        let is_known = keys::find(name).is_some() && !name.starts_with("mongo.job.");
        match name.split('.').next().unwrap_or_default() {
            _ if SHARED_KEYS.iter().any(|key| key.name == name) => true,
            "shardmill" | "cassandra" => true,
            "mongo" if name.starts_with("mongo.output.") => is_known && self.writes_documents,
            "mongo" | "bson" => is_known && self.splits.is_none(),
            _ => false,
        }
    }

    /// Its first path, for receipts.
    fn describe_input(&self) -> &str {
        let paths = self.configuration.get(keys::INPUT_DIR.name);
        let first = paths.and_then(|paths| paths.split(',').next());
        first.map_or("the job's own splits", |path| path.trim_start_matches("file:"))
    }
}
