//! Hadoop's text on a pipe: a line for each record, with a tab between its key and its value.

use bson::{RawBsonRef, RawDocument, RawDocumentBuf, rawdoc};
use shardmill_common::{Failure, Result, json, settings::Settings};

/// Parts of the names of Hadoop's settings that cut, group or order lines in another way.
const OTHER_CUTS: [&str; 7] = [
    ".field.separator",
    ".key.fields",
    "keypartitioner.",
    "keycomparator.",
    ".key.partitioner.",
    ".key.comparator.",
    "mongo.job.partitioner",
];

/// Ignoring such a setting would group other lines than the job means to.
pub fn refuse_other_cuts(settings: &Settings) -> Result<()> {
    for (name, value) in settings.iter() {
        if OTHER_CUTS.iter().any(|part| name.contains(part)) && !["", "\t", "1"].contains(&value) {
            return Err(Failure::settings(format!(
                "{name} is not supported: with -io text, a key is the text before the first tab, \
                 and keys are in the order of their bytes"
            )));
        }
    }
    Ok(())
}

/// A line of a text file is given as it was, and a document that is no pair as JSON.
pub fn line(document: &RawDocument) -> Result<String> {
    let fields = document.iter().take(3).map(|field| field.map(|(name, it)| (name.as_str(), it)));
    let (key, value) = match fields.collect::<Result<Vec<_>, _>>()?[..] {
        [("line", RawBsonRef::String(line))] => (None, line.into()),
        [("_id", key), ("value", value)] => (Some(key), json::plain_text(value)?),
        _ => (document.get("_id")?, json::line(document)?),
    };
    let key = key.map(json::plain_text).transpose()?;
    if value.contains(['\n', '\r'])
        || key.as_ref().is_some_and(|it| it.contains(['\t', '\n', '\r']))
    {
        return Err(Failure::data(format!(
            "{} has a line break, or a tab in its key, which text cannot hold; use -io json",
            json::identify(document)
        )));
    }
    Ok(match key {
        Some(key) => format!("{key}\t{value}\n"),
        None => value + "\n",
    })
}

/// A line with no tab is a key with an empty value.
pub fn document(line: &[u8]) -> Result<RawDocumentBuf, String> {
    let line = str::from_utf8(line).map_err(|_| "it is not UTF-8")?.trim_end_matches(['\r', '\n']);
    let (key, value) = line.split_once('\t').unwrap_or((line, ""));
    Ok(rawdoc! {"_id": key, "value": value})
}
