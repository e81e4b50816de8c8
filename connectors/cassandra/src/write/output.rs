//! What a job's settings ask of the table that it writes.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result,
    job::Mode,
    settings::{Settings, keys, values},
    uri::is_reserved_table,
};

use crate::{
    cql,
    endpoint::TablePlace,
    settings::{self, OUTPUT_KEYS, ReplicaLevel},
};

#[derive(Clone, Serialize, Deserialize)]
pub struct TableOutput {
    pub place: TablePlace,
    pub level: ReplicaLevel,
    /// The columns that a result's value gives in order, if it does not name them.
    pub assigned: Option<Vec<String>>,
    pub skips_nulls: bool,
    /// How long to wait for another run of the job.
    pub claim_wait: Option<Duration>,
}

impl TableOutput {
    pub fn parse(place: &str, mode: Mode, settings: &Settings) -> Result<Self> {
        let place = TablePlace::parse(place, &OUTPUT_KEYS, settings)?;
        let table = &place.table;
        if is_reserved_table(&table.keyspace, &table.name) {
            return Err(Failure::settings(format!(
                "{table} cannot be written, since it belongs to Cassandra or to Shardmill"
            )));
        }
        if let Some(reason) = why_refused(mode) {
            let word = mode.word();
            return Err(Failure::settings(format!(
                "a table cannot be written in mode {word}: {reason}"
            ))
            .advise("use merge, which sets the columns that each result names"));
        }
        if settings.given(&keys::INDEXES).is_some() {
            return Err(Failure::settings(format!(
                "{} applies only to a collection",
                keys::INDEXES.name
            )));
        }
        Ok(Self {
            level: settings.get(&settings::WRITE_LEVEL, ReplicaLevel::parse)?,
            assigned: settings
                .optional(&settings::UPDATE, |text| cql::parse_update(text, table))?,
            skips_nulls: settings.get(&settings::SKIP_NULLS, values::boolean)?,
            claim_wait: settings.get(&keys::LEASE_WAIT, values::duration)?,
            place,
        })
    }

    pub fn identity(&self) -> Vec<String> {
        let mut identity = vec![format!("cassandra:{}", self.place.table)];
        identity.extend(self.assigned.iter().flatten().map(|column| cql::quoted(column)));
        identity.extend(self.skips_nulls.then(|| "skip_nulls".into()));
        identity
    }
}

fn why_refused(mode: Mode) -> Option<&'static str> {
    match mode {
        Mode::Merge => None,
        Mode::Replace => Some("Cassandra cannot put one table in the place of another"),
        Mode::Insert | Mode::Set => Some("a write cannot depend on whether its row exists"),
        Mode::Reduce | Mode::Update => Some("a write that depends on its row cannot be repeated"),
    }
}
