//! The settings that apply to a job as a whole.

use std::time::Duration;

use bson::Document;
use serde::{Deserialize, Serialize};

use super::{Incremental, commits_by_task, is_sample_random, sample_size};
use crate::{
    Result,
    ids::JobId,
    key::Collation,
    settings::{Settings, keys, values},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobOptions {
    /// Given by the user, so that the job happens once.
    pub name: Option<String>,
    pub title: Option<String>,
    /// Whom the job is for. Nothing checks these.
    pub user: Option<String>,
    pub application: Option<String>,
    /// The client that has submitted it, unless the administrator has.
    pub owner: Option<String>,
    /// Whether it must fail rather than differ from the server's `mapReduce`.
    pub is_strict: bool,
    /// How keys compare text, if the job says.
    pub collation: Option<Document>,
    /// Only workers that have this label run it.
    pub worker_label: Option<String>,
    pub map_attempts: u64,
    pub reduce_attempts: u64,
    pub max_failed_documents: u64,
    /// Whether the records that fail go to an output of their own.
    pub keeps_failed: bool,
    /// Whether tasks write to the target as they go.
    pub commits_by_task: bool,
    pub incremental: Option<Incremental>,
    pub max_slots: Option<u64>,
    pub speculates_maps: bool,
    pub speculates_reduces: bool,
    /// `None` waits for as long as a local worker is alive.
    pub locality_wait: Option<Duration>,
    /// As the job starts with. An operator may change them.
    pub rates: Rates,
    pub readers_per_location: u64,
    pub max_lag: Option<Duration>,
    /// How many documents of each input to try the job on.
    pub sample: Option<u64>,
    pub is_sample_random: bool,
}

/// The most skipped documents that a receipt lists.
pub const MAX_LISTED_SKIPS: u64 = 1000;
const MAX_KEPT_SKIPS: u64 = 1_000_000;

/// Documents a second over the whole job, where 0 is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub input: u64,
    pub output: u64,
}

impl Rates {
    /// Far above what any cluster does, and small enough to store as any kind of number.
    pub const MAX: u64 = 1_000_000_000;
}

impl JobOptions {
    pub fn parse(settings: &Settings) -> Result<Self> {
        let count = |key, least, most| settings.get(key, |it| values::count_in(it, least, most));
        let sample = sample_size(settings)?;
        let has_failed_output = settings.given(&keys::FAILED_OUTPUT).is_some();
        let most_failed = if has_failed_output { MAX_KEPT_SKIPS } else { MAX_LISTED_SKIPS };
        let max_failed =
            settings.optional(&keys::MAX_FAILED, |it| values::count_in(it, 0, most_failed))?;
        Ok(Self {
            // A sample writes nothing, so it must not use up the name.
            name: settings.optional(&keys::ID, values::job_name)?.filter(|_| sample.is_none()),
            title: settings.optional(&keys::TITLE, values::job_name)?,
            user: settings.optional(&keys::USER, values::job_name)?,
            application: settings.optional(&keys::APPLICATION, values::job_name)?,
            owner: settings.optional(&keys::OWNER, values::job_name)?,
            is_strict: settings.get(&keys::STRICT, values::boolean)?,
            collation: settings.optional(&keys::COLLATION, Collation::parse_setting)?.flatten(),
            worker_label: settings.optional(&keys::WORKER_LABEL, values::job_name)?,
            map_attempts: count(&keys::MAP_ATTEMPTS, 1, 1000)?,
            reduce_attempts: count(&keys::REDUCE_ATTEMPTS, 1, 1000)?,
            max_failed_documents: max_failed.unwrap_or(if has_failed_output {
                most_failed
            } else {
                0
            }),
            keeps_failed: has_failed_output && sample.is_none(),
            commits_by_task: commits_by_task(settings)?,
            incremental: Incremental::parse(settings)?,
            max_slots: settings
                .optional(&keys::MAX_SLOTS, |it| values::count_in(it, 1, 1_000_000))?,
            speculates_maps: settings.get(&keys::SPECULATE_MAPS, values::boolean)?,
            speculates_reduces: settings.get(&keys::SPECULATE_REDUCES, values::boolean)?,
            locality_wait: settings.get(&keys::LOCALITY_WAIT, values::duration)?,
            rates: Rates {
                input: count(&keys::INPUT_RATE, 0, Rates::MAX)?,
                output: count(&keys::OUTPUT_RATE, 0, Rates::MAX)?,
            },
            readers_per_location: count(&keys::READERS, 1, 100_000)?,
            max_lag: settings.get(&keys::MAX_LAG, values::duration)?,
            sample,
            is_sample_random: is_sample_random(settings)?,
        })
    }

    /// What users, and the database's logs, know a run of the job by.
    pub fn label(&self, id: JobId) -> String {
        self.name.clone().unwrap_or_else(|| id.to_string())
    }
}
