//! Finds the URIs and paths among a job's settings, and has connectors say what they mean.

use bson::Bson;

use super::{
    OutputMode, ParsedInput, ParsedOutput,
    hadoop::{self, StoreKind},
    one_path_a_line, places,
};
use crate::{
    Failure, Result, json,
    settings::{Key, Settings, keys, values},
};

/// Each is planned, and kept in the plan.
const MAX_INPUTS: usize = 1000;

/// The job's own settings that also apply to each input of a list in JSON.
const SHARED_BY_LISTED: [Key; 11] = [
    keys::COMMIT,
    keys::INCREMENTAL,
    keys::FAILED_OUTPUT,
    keys::RANDOM_SAMPLE,
    keys::TASK_TIMEOUT,
    keys::SPLIT_SIZE,
    keys::SCAN_SIZE,
    keys::CONSISTENCY,
    keys::COLLATION,
    keys::SHORTCUTS,
    keys::SAMPLE,
];

/// Settings that connectors declare.
#[derive(Default)]
pub struct PlaceKeys {
    pub all: Vec<&'static Key>,
    /// Those of them that choose what is read.
    pub narrowing: Vec<&'static Key>,
}

/// Says what a URI or a path means. The registry of connectors implements it.
///
/// Parsing connects to nothing and reads no file, and gives the same answer in every process.
pub trait PlaceParser {
    /// The settings that a connector declares beyond the common table.
    fn place_keys(&self, _connector: &str) -> PlaceKeys {
        PlaceKeys::default()
    }

    /// Sets the job's input or output, if it has none and a connector's own settings name one.
    fn add_implied_places(&self, _settings: &mut Settings) -> Result<()> {
        Ok(())
    }

    /// `settings` are those that apply to this input. If they ask for a sample, the input
    /// should be planned as few splits.
    fn parse_input(&self, place: &str, settings: &Settings) -> Result<ParsedInput>;

    /// `place` is the whole of the setting, which may list one store at several addresses.
    fn parse_output(
        &self,
        place: &str,
        mode: OutputMode,
        settings: &Settings,
    ) -> Result<ParsedOutput>;
}

pub(super) fn are_listed_in_json(settings: &Settings) -> bool {
    settings.given(&keys::INPUT).is_none() && settings.given(&keys::MULTI_INPUT).is_some()
}

/// `place_keys` apply to each input of a list too.
pub(super) fn parse_inputs(
    settings: &Settings,
    parser: &dyn PlaceParser,
    place_keys: &[&Key],
) -> Result<Vec<ParsedInput>> {
    let inputs = if are_listed_in_json(settings) {
        parse_json_list(settings, parser, place_keys)
            .map_err(|failure| failure.during(keys::MULTI_INPUT.name))?
    } else {
        parse_places(settings, parser)?
    };
    if inputs.is_empty() || inputs.len() > MAX_INPUTS {
        let count = inputs.len();
        return Err(Failure::settings(format!(
            "a job needs 1 to {MAX_INPUTS} inputs, not {count}"
        )));
    }
    Ok(inputs)
}

fn parse_json_list(
    job: &Settings,
    parser: &dyn PlaceParser,
    place_keys: &[&Key],
) -> Result<Vec<ParsedInput>> {
    let expected =
        || Failure::settings("expected an array of documents, each with a mongo.input.uri");
    let text = job.given(&keys::MULTI_INPUT).unwrap_or_default();
    let list = json::parse_value(text).map_err(Failure::settings)?;
    let shared = job.filtered(|name| {
        SHARED_BY_LISTED.iter().chain(place_keys.iter().copied()).any(|key| key.name == name)
    });
    let mut inputs = Vec::new();
    for element in list.as_array().ok_or_else(expected)?.iter().take(MAX_INPUTS + 1) {
        let mut own = shared.clone();
        for (name, value) in element.as_document().ok_or_else(expected)? {
            match value {
                Bson::Null => {}
                Bson::String(text) => own.set(name, text)?,
                Bson::Document(_) => own.set(name, json::exact(value))?,
                scalar => own.set(name, scalar.to_string())?,
            }
        }
        inputs.extend(parse_places(&own, parser)?);
    }
    Ok(inputs)
}

fn parse_places(settings: &Settings, parser: &dyn PlaceParser) -> Result<Vec<ParsedInput>> {
    let kind = settings.optional(&keys::INPUT_FORMAT, hadoop::store_kind)?;
    let list = match (settings.given(&keys::INPUT_DIR), settings.given(&keys::INPUT), kind) {
        (Some(paths), _, Some(StoreKind::Files(_))) | (Some(paths), None, None) => {
            one_path_a_line(paths)
        }
        _ => settings.get(&keys::INPUT, values::text)?,
    };
    let places = places(&list).into_iter().take(MAX_INPUTS + 1);
    places.map(|place| parser.parse_input(place, settings)).collect()
}

/// `None` if the settings name no output.
pub(super) fn parse_output(
    settings: &Settings,
    mode: OutputMode,
    parser: &dyn PlaceParser,
) -> Result<Option<ParsedOutput>> {
    let kind = settings.optional(&keys::OUTPUT_FORMAT, hadoop::store_kind)?;
    let place = match (settings.given(&keys::OUTPUT_DIR), settings.given(&keys::OUTPUT), kind) {
        (Some(path), _, Some(StoreKind::Files(_))) | (Some(path), None, None) => path,
        (_, Some(place), _) => place,
        (_, None, _) => return Ok(None),
    };
    if kind == Some(StoreKind::GridFs) {
        return Err(Failure::settings("mongo.job.output.format: GridFS can only be read"));
    }
    parser.parse_output(place, mode, settings).map(Some)
}
