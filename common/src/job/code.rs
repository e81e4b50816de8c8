//! What a job runs, as far as anything but its language needs to know.

use std::{collections::BTreeMap, time::Duration};

use bson::Document;
use serde::{Deserialize, Serialize};

use super::{Shape, Sort};
use crate::{
    Failure, Result, Spec,
    capability::Requirement,
    settings::{Key, Settings, keys, values},
};

/// What maps a feed or reduces a stage: some code, and the settings for running it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Operator {
    /// With none, documents pass through as they are.
    pub code: Option<Code>,
    /// The settings that are for job code.
    pub parameters: BTreeMap<String, String>,
    pub combine: Combine,
    /// The order in which reduce gets a key's values. Its limit is for each key.
    pub value_order: Option<Sort>,
    /// Whether optimisations that change no result are allowed.
    pub shortcuts: bool,
    pub shape: Shape,
    pub task_timeout: Option<Duration>,
}

impl Operator {
    /// `None` until a worker has loaded the code.
    pub fn has_reduce(&self) -> Option<bool> {
        self.code.as_ref().map_or(Some(false), |code| code.has_reduce)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Code {
    /// The name of the language that reads `spec`.
    pub language: String,
    pub spec: Spec,
    /// A word or two for people, such as `JavaScript`.
    pub label: String,
    /// `None` if only loading it can tell.
    pub has_reduce: Option<bool>,
    /// Whether it takes its input's collation and stored functions, as code in the server would.
    pub inherits_from_input: bool,
    /// Whether it may work in local time, and has been given no zone for that.
    pub assumes_utc: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Combine {
    #[default]
    Auto,
    Always,
    Never,
}

impl Combine {
    pub(super) fn parse(settings: &Settings, sorts_values: bool) -> Result<Self> {
        let words = [("auto", Self::Auto), ("always", Self::Always), ("never", Self::Never)];
        match settings.get(&keys::COMBINE, |text| values::one_of(text, &words))? {
            Self::Always if sorts_values => Err(Failure::settings(
                "sorted values cannot be combined; leave out shardmill.combine or shardmill.reduce.sort",
            )),
            _ if sorts_values => Ok(Self::Never),
            chosen => Ok(chosen),
        }
    }
}

/// Finds a job's code among its settings. The registry of languages implements it.
///
/// Parsing runs no job code and reads no file, and gives the same answer in every process.
pub trait CodeParser {
    /// The settings that hold or name code, in any language.
    fn code_keys(&self) -> Vec<&'static Key>;

    /// `None` if the settings name no code. Code in two languages at once is an error.
    fn parse_code(&self, settings: &Settings, role: CodeRole) -> Result<Option<ParsedCode>>;
}

/// Which of its functions a stage will call. Code that has another must be refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CodeRole {
    MapAndReduce,
    /// The code of a side.
    MapOnly,
    /// The code of a stage that has sides.
    ReduceOnly,
}

impl CodeRole {
    /// The function that the code must not have, and what to tell a user whose code has it.
    pub fn forbidden(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::MapAndReduce => None,
            Self::MapOnly => Some(("reduce", "a side only maps; reduce in a stage of its own")),
            Self::ReduceOnly => {
                Some(("map", "a stage with sides only reduces; map in a side, or in a later stage"))
            }
        }
    }

    /// Refuses settings that name the forbidden function, given the keys that name each.
    pub fn refuse_settings(self, settings: &Settings, map: &[Key], reduce: &[Key]) -> Result<()> {
        let Some((function, why)) = self.forbidden() else { return Ok(()) };
        let keys = if function == "map" { map } else { reduce };
        if keys.iter().any(|key| settings.given(key).is_some()) {
            return Err(Failure::settings(why));
        }
        Ok(())
    }
}

/// Code, with what it means for the rest of its job.
#[derive(Clone, Debug, Default)]
pub struct ParsedCode {
    pub code: Code,
    /// Its part of the job's fingerprint, which is stored. It must be the same in every release.
    pub identity: Document,
    pub requirements: Vec<Requirement>,
    /// For the receipt.
    pub warnings: Vec<String>,
    /// For a job that does not say.
    pub default_reducers: Option<u64>,
    /// For a job that does not say.
    pub default_shape: Option<Shape>,
    /// Whether what map gives is updates, whatever `mongo.output.mode` says.
    pub map_makes_updates: bool,
    /// The same of reduce. `None` leaves it to map, for code that has no reduce.
    pub reduce_makes_updates: Option<bool>,
    /// It reads and writes only whole documents, so it has no lookups and no mode `reduce`.
    pub is_documents_only: bool,
}

impl ParsedCode {
    pub(super) fn makes_updates(&self, reducers: Option<u64>) -> bool {
        match self.reduce_makes_updates {
            Some(makes_updates) if reducers != Some(0) => makes_updates,
            _ => self.map_makes_updates,
        }
    }
}
