//! The stores and the languages that this coordinator's jobs may use.

use shardmill_common::{Result, job::Job, settings::Settings};
use shardmill_connectors::Connectors;
use shardmill_languages::Languages;

#[derive(Clone)]
pub struct Registries {
    pub connectors: Connectors,
    /// Only for parsing and explaining, since the coordinator runs no job code.
    pub languages: Languages,
}

impl Registries {
    pub fn parse(&self, settings: &Settings) -> Result<Job> {
        Job::parse(settings, &self.connectors, &self.languages)
    }
}
