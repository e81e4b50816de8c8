//! The settings of a job that keeps its target up to date.

use std::{fmt::Display, time::Duration};

use serde::{Deserialize, Serialize};

use super::sample_size;
use crate::{
    Failure, Result,
    settings::{Settings, keys, values},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Incremental {
    /// It ends once the target is as new as the job.
    Refresh,
    /// It starts one refresh after another, at least `interval` apart.
    Follow { interval: Duration },
}

impl Incremental {
    /// `None` for an ordinary job. A sample is one, since it writes nothing.
    pub fn parse(settings: &Settings) -> Result<Option<Self>> {
        let interval = settings.get(&keys::FOLLOW_INTERVAL, |text| {
            values::duration(text)?.ok_or_else(|| "expected a time, such as 500ms or 1m".to_owned())
        })?;
        let words = [
            ("off", None),
            ("refresh", Some(Self::Refresh)),
            ("follow", Some(Self::Follow { interval })),
        ];
        let chosen = settings.get(&keys::INCREMENTAL, |text| values::one_of(text, &words))?;
        Ok(if sample_size(settings)?.is_some() { None } else { chosen })
    }
}

/// `reason` says what the job has that it must not.
pub fn cannot_be_incremental(reason: impl Display) -> Failure {
    Failure::settings(reason).during("the job cannot be incremental")
}
