//! The keys of a pipeline: `stage.NAME.KEY`, and `stage.NAME.side.SIDE.KEY`.

use super::{Key, keys};

pub const PREFIX: &str = "stage.";

/// The keys that say how a stage is connected, and that no other job has.
pub const STRUCTURE: [&str; 8] =
    ["from", "lookup", "sides", "join", "key", "broadcast", "sort", "limit"];

const SHORT_NAMES: [(&str, Key); 10] = [
    ("input", keys::INPUT),
    ("query", keys::QUERY),
    ("fields", keys::FIELDS),
    ("script", keys::SCRIPT),
    ("script_file", keys::SCRIPT_FILE),
    ("mapper", keys::MAPPER),
    ("reducer", keys::REDUCER),
    ("reducers", keys::REDUCERS),
    ("output", keys::OUTPUT),
    ("mode", keys::OUTPUT_MODE),
];

pub struct StageKey<'a> {
    pub stage: &'a str,
    pub side: Option<&'a str>,
    /// By its full and current name.
    pub key: &'a str,
    /// All that comes before the key.
    pub prefix: &'a str,
}

pub fn parse(name: &str) -> Option<StageKey<'_>> {
    let (stage, rest) = name.strip_prefix(PREFIX)?.split_once('.')?;
    let (side, key) = match rest.strip_prefix("side.").and_then(|rest| rest.split_once('.')) {
        Some((side, key)) => (Some(side), key),
        None => (None, rest),
    };
    let full = SHORT_NAMES.iter().find(|(short, _)| *short == key).map(|(_, full)| full.name);
    Some(StageKey {
        stage,
        side,
        key: full.unwrap_or(keys::current_name(key)),
        prefix: &name[..name.len() - key.len()],
    })
}

/// What comes before the key in `name`, if it is a stage's, and the key.
pub fn split(name: &str) -> (&str, &str) {
    parse(name).map_or(("", name), |parsed| (parsed.prefix, parsed.key))
}

/// Every word that a stage takes as a key with no dot in it.
pub fn short_names() -> impl Iterator<Item = &'static str> {
    STRUCTURE.into_iter().chain(SHORT_NAMES.iter().map(|(short, _)| *short))
}
