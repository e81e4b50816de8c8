//! Where a stage's results go, and in what form.

use serde::{Deserialize, Serialize};

use super::Incremental;
use crate::{
    Failure, Result, Spec,
    capability::Requirement,
    settings::{Settings, keys, values},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Destination {
    LaterStages,
    Client,
    Store(Output),
}

impl Destination {
    pub fn output(&self) -> Option<&Output> {
        match self {
            Self::Store(output) => Some(output),
            Self::LaterStages | Self::Client => None,
        }
    }

    /// Whether reduce tasks read what it holds already, so that it must not change meanwhile.
    pub fn is_read_by_reduce(&self) -> bool {
        self.output().is_some_and(|output| output.mode == Mode::Reduce)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    /// The name of the connector that reads `spec`.
    pub connector: String,
    pub spec: Spec,
    /// For people, so without logins or options.
    pub shown: String,
    pub mode: Mode,
}

/// An output, with what it means for the rest of its job.
#[derive(Clone, Debug)]
pub struct ParsedOutput {
    pub output: Output,
    /// Its part of the job's fingerprint, which is stored. It must be the same in every release.
    /// The first word names the place, and no two outputs of a job may share it.
    pub identity: Vec<String>,
    pub requirements: Vec<Requirement>,
}

/// What happens to the records that a target holds already.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Merge,
    Replace,
    Insert,
    Reduce,
    Set,
    Update,
}

impl Mode {
    const ALL: [Self; 6] =
        [Self::Merge, Self::Replace, Self::Insert, Self::Reduce, Self::Set, Self::Update];

    pub fn word(self) -> &'static str {
        match self {
            Self::Merge => "merge",
            Self::Replace => "replace",
            Self::Insert => "insert",
            Self::Reduce => "reduce",
            Self::Set => "set",
            Self::Update => "update",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct OutputMode {
    pub mode: Mode,
    /// The job or its code chose it. A job whose output is its input must.
    pub is_named: bool,
    /// Every result is sure to be `{_id, value}`.
    pub is_key_and_value: bool,
}

impl OutputMode {
    pub fn parse(settings: &Settings, makes_updates: bool, is_key_and_value: bool) -> Result<Self> {
        let words = Mode::ALL.map(|mode| (mode.word(), mode));
        let mode = settings.get(&keys::OUTPUT_MODE, |text| values::one_of(text, &words))?;
        let is_named = settings.given(&keys::OUTPUT_MODE).is_some();
        if !makes_updates {
            let is_incremental = Incremental::parse(settings)?.is_some();
            let mode = if is_incremental && !is_named { Mode::Replace } else { mode };
            return Ok(Self { mode, is_named, is_key_and_value });
        }
        if is_named && mode != Mode::Update {
            return Err(Failure::settings(
                "the job makes updates, so mongo.output.mode must be update, or not set",
            ));
        }
        Ok(Self { mode: Mode::Update, is_named: true, is_key_and_value: false })
    }
}

/// A sample does not, since it writes nothing.
pub fn commits_by_task(settings: &Settings) -> Result<bool> {
    let words = [("job", false), ("task", true)];
    let is_asked_for = settings.get(&keys::COMMIT, |text| values::one_of(text, &words))?;
    Ok(is_asked_for && super::sample_size(settings)?.is_none())
}

/// `reason` says what the job has that it must not.
pub fn cannot_commit_by_task(reason: impl std::fmt::Display) -> Failure {
    Failure::settings(reason).during("shardmill.output.commit=task cannot be used")
}

/// What becomes of a key and its value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    /// `{_id: key, value}`.
    #[default]
    Value,
    /// `{_id: key}` with the value's fields, if it has any.
    Fields,
}

impl Shape {
    pub(super) fn parse(settings: &Settings, default: Option<Self>) -> Result<Self> {
        if let Some(shape) = default.filter(|_| settings.given(&keys::OUTPUT_SHAPE).is_none()) {
            return Ok(shape);
        }
        let words = [("value", Self::Value), ("fields", Self::Fields)];
        settings.get(&keys::OUTPUT_SHAPE, |text| values::one_of(text, &words))
    }
}
