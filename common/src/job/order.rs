//! The order of a stage's results, or of each key's values.

use bson::{Bson, bson};
use serde::{Deserialize, Serialize};

use crate::{
    Failure, Result, json,
    settings::{Key, Settings, keys, values},
};

/// The settings that order a key's values.
pub(super) const VALUE_ORDER: [Key; 2] = [keys::VALUE_SORT, keys::VALUE_LIMIT];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sort {
    pub fields: Vec<SortField>,
    pub limit: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortField {
    /// Dotted, through subdocuments. If it is empty, it stands for the whole value.
    pub path: String,
    pub descends: bool,
}

impl Sort {
    /// `None` if the job does not sort each key's values.
    pub(super) fn of_values(settings: &Settings) -> Result<Option<Self>> {
        let fields = settings.optional(&keys::VALUE_SORT, |text| match text {
            "1" | "-1" => Ok(vec![SortField { path: String::new(), descends: text == "-1" }]),
            _ => sort_fields(text),
        })?;
        let limit = settings
            .optional(&keys::VALUE_LIMIT, |text| values::count_in(text, 1, i64::MAX as u64))?;
        match fields.filter(|fields| !fields.is_empty()) {
            None if limit.is_some() => Err(Failure::settings(
                "shardmill.reduce.limit needs a shardmill.reduce.sort, to say which values come first",
            )),
            fields => Ok(fields.map(|fields| Self { fields, limit })),
        }
    }

    /// Its part of a fingerprint, which is frozen.
    pub(super) fn identity(&self) -> Bson {
        let fields: Vec<_> = self.fields.iter().map(|it| bson!([&it.path, it.descends])).collect();
        bson!({"fields": fields, "limit": self.limit.map(|limit| limit as i64)})
    }
}

pub(super) fn sort_fields(text: &str) -> Result<Vec<SortField>, String> {
    let mut fields = Vec::new();
    for (path, direction) in json::parse_relaxed(text)? {
        let descends = match direction.to_string().as_str() {
            "1" => false,
            "-1" => true,
            _ => {
                return Err(format!(
                    "the direction of {path} must be 1 or -1, and a dotted path needs quotes"
                ));
            }
        };
        fields.push(SortField { path, descends });
    }
    Ok(fields)
}
