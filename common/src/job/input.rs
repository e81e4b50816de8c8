//! What a job reads.

use bson::Bson;
use serde::{Deserialize, Serialize};

use super::hadoop;
use crate::{
    Failure, Result, Spec,
    capability::Requirement,
    settings::{Key, Settings, keys, values},
};

/// The settings that choose what is read of a collection.
pub const NARROWING: [Key; 7] = [
    keys::QUERY,
    keys::FIELDS,
    keys::SORT,
    keys::SKIP,
    keys::LIMIT,
    keys::SPLIT_MIN,
    keys::SPLIT_MAX,
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Input {
    /// The name of the connector that reads `spec`.
    pub connector: String,
    pub spec: Spec,
    /// For people, so without logins or options.
    pub shown: String,
}

/// An input, with what it means for the rest of its job.
#[derive(Clone, Debug)]
pub struct ParsedInput {
    pub input: Input,
    /// Its part of the job's fingerprint, which is stored. It must be the same in every release.
    pub identity: Bson,
    pub requirements: Vec<Requirement>,
}

/// Cuts Hadoop's list of paths at its commas, other than those in a glob's braces.
pub fn one_path_a_line(list: &str) -> String {
    let mut is_in_braces = false;
    let separate = |letter| {
        is_in_braces = letter == '{' || (is_in_braces && letter != '}');
        if letter == ',' && !is_in_braces { '\n' } else { letter }
    };
    list.chars().map(separate).collect()
}

/// The size that splits should aim for. `None` asks for the input as one split.
pub fn split_bytes(settings: &Settings) -> Result<Option<u64>> {
    let is_split = settings.get(&keys::CREATE_SPLITS, values::boolean)?;
    let bytes = settings.get(&keys::SPLIT_SIZE, values::megabytes)?;
    Ok((is_split && !hadoop::is_single_splitter(settings)).then_some(bytes))
}

/// How many documents of each input the job is to be tried on, if it is only a trial.
pub fn sample_size(settings: &Settings) -> Result<Option<u64>> {
    settings.optional(&keys::SAMPLE, |text| values::count_in(text, 1, 1_000_000))
}

pub fn is_sample_random(settings: &Settings) -> Result<bool> {
    Ok(settings.get(&keys::RANDOM_SAMPLE, values::boolean)? && sample_size(settings)?.is_some())
}

/// For an input that cannot apply `keys`, since ignoring one would map documents that the user
/// meant to leave out. `input` completes "the input is …".
pub fn refuse_narrowing<'a>(
    settings: &Settings,
    keys: impl IntoIterator<Item = &'a Key>,
    input: &str,
) -> Result<()> {
    match keys.into_iter().find(|key| settings.is_changed(key)) {
        Some(key) => Err(Failure::settings(format!(
            "{} applies only to a collection, and the input is {input}",
            key.name
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use crate::uri::places;

    #[test]
    fn a_list_is_cut_before_each_uri_and_at_each_line() {
        let first = "mongodb://a:1,b:2/x.y";
        let second = "MongoDB+srv://c/mongodb.z";
        for separator in ["", ",", " ", ", ", "\r\n  "] {
            assert_eq!(places(&format!(" {first}{separator}{second},")), [first, second]);
        }
        assert_eq!(places("my data, 1.csv\nfile:///b"), ["my data, 1.csv", "/b"]);
    }
}
