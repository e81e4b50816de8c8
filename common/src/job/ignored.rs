//! Tells users which of their settings have no effect.

use super::{Input, NARROWING, Output, hadoop::is_single_splitter, is_uri, place};
use crate::{
    settings::{Settings, keys},
    uri::is_in_bucket,
};

/// A warning that lists the settings that have no effect.
pub(super) fn warning(
    settings: &Settings,
    inputs: &[Input],
    output: Option<&Output>,
) -> Option<String> {
    const LISTED: usize = 30;
    let is_in_a_database = |place: &str| is_uri(place) && !is_in_bucket(place);
    let mut idle = vec![keys::COMBINER.name, keys::OUTPUT_VALUE_CLASS.name];
    if !is_single_splitter(settings) {
        idle.push(keys::SPLITTER.name);
    }
    if inputs.iter().all(|input| is_in_a_database(&input.shown)) {
        idle.push(keys::INPUT_DIR.name);
    }
    if output.is_none_or(|output| is_in_a_database(&output.shown)) {
        idle.push(keys::OUTPUT_DIR.name);
    }
    if place::are_listed_in_json(settings) {
        idle.extend(NARROWING.iter().filter(|key| settings.is_changed(key)).map(|key| key.name));
    } else {
        idle.push(keys::MULTI_INPUT.name);
    }

    let mut names = Vec::new();
    for (name, value) in settings.iter() {
        if !value.trim().is_empty() && (keys::is_ignored(name) || idle.contains(&name)) {
            names.push(name);
        }
    }
    if names.is_empty() {
        return None;
    }
    let listed = names[..names.len().min(LISTED)].join(", ");
    let mut warning = format!("ignored, as they have no meaning here: {listed}");
    if names.len() > LISTED {
        warning += &format!(" and {} more", names.len() - LISTED);
    }
    Some(warning)
}
