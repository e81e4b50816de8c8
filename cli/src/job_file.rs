//! Gathers a job's settings from its files and flags.

use std::{fs::File, io::Read, path::Path};

use encoding_rs_io::DecodeReaderBytesBuilder;
use shardmill_common::{
    Failure, MIB, Result,
    job::is_uri,
    settings::{Settings, keys},
    text,
};
use toml::{Table, Value};

use crate::args::JobArgs;

/// A job's settings travel in one gRPC request, which may hold 4 MiB.
const MAX_FILE_BYTES: u64 = 3 * MIB as u64;

/// Later sources override earlier ones: `-conf` files, the job's file, `-D`, and then the other flags.
pub fn settings(args: &JobArgs) -> Result<Settings> {
    let mut settings = Settings::default();
    for path in args.conf.iter().chain(&args.job) {
        match path
            .extension()
            .map(|extension| extension.to_ascii_lowercase())
            .as_ref()
            .and_then(|extension| extension.to_str())
        {
            Some("js") => set(&mut settings, keys::SCRIPT_FILE.name, &path.to_string_lossy(), Path::new(""))?,
            Some("toml") => read_toml(&mut settings, path).map_err(|failure| failure.during(path.display()))?,
            _ => {
                return Err(Failure::settings(format!(
                    "{}: a job is a .js or .toml file; name data with --input",
                    text::without_login(&path.to_string_lossy())
                )));
            }
        }
    }
    for definition in &args.define {
        let (name, value) = definition
            .split_once('=')
            .ok_or_else(|| Failure::settings("-D takes key=value, with no space around the ="))?;
        set(&mut settings, name, value, Path::new(""))?;
    }
    for (key, place) in [(keys::INPUT, &args.input), (keys::OUTPUT, &args.output), (keys::ID, &args.id)] {
        place.iter().try_for_each(|place| set(&mut settings, key.name, place, Path::new("")))?;
    }
    Ok(settings)
}

/// Sets one key, where a path in its value is relative to `folder`.
fn set(settings: &mut Settings, name: &str, value: &str, folder: &Path) -> Result<()> {
    let (name, path) = (name.trim(), folder.join(value.trim()));
    let is_blank = value.trim().is_empty();
    if name == keys::SCRIPT_FILE.name && !is_blank {
        settings.set(keys::SCRIPT.name, read_text(&path).map_err(|failure| failure.during(path.display()))?)?;
        settings.set(name, path.to_string_lossy())
    } else if name == keys::INPUT.name && !is_blank && !is_uri(value) {
        settings.set(name, std::path::absolute(&path).unwrap_or(path).to_string_lossy())
    } else {
        settings.set(name, value)
    }
}

fn read_text(path: &Path) -> Result<String> {
    let file = File::open(path).map_err(Failure::settings)?.take(MAX_FILE_BYTES + 1);
    let mut text = String::new();
    let read =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file).read_to_string(&mut text);
    if path.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_BYTES) || text.len() as u64 > MAX_FILE_BYTES {
        return Err(Failure::settings(format!("a job's file may hold at most {} MiB", MAX_FILE_BYTES / MIB as u64)));
    }
    read.map(|_| text).map_err(Failure::settings)
}

fn read_toml(settings: &mut Settings, path: &Path) -> Result<()> {
    let text = read_text(path)?;
    // The parser's own message quotes the line, which may hold a password.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let line =
            error.span().and_then(|span| text.get(..span.start)).map_or(0, |before| before.matches('\n').count()) + 1;
        Failure::settings(format!("line {line}: {}", error.message()))
    })?;
    let mut pairs = Vec::new();
    flatten("", table, &mut pairs);
    pairs.iter().try_for_each(|(name, value)| set(settings, name, value, path.parent().unwrap_or(Path::new(""))))
}

/// Tables spell dotted keys, except under a key that itself takes a document.
fn flatten(prefix: &str, table: Table, pairs: &mut Vec<(String, String)>) {
    for (name, value) in table {
        let name = format!("{prefix}{name}");
        match value {
            Value::Table(table) if keys::find(&name).is_none() => flatten(&format!("{name}."), table, pairs),
            Value::String(text) => pairs.push((name, text)),
            Value::Array(list) if name == keys::MONGOS_HOSTS.name && list.iter().all(Value::is_str) => {
                pairs.push((name, list.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")));
            }
            Value::Datetime(date) => pairs.push((name, date.to_string())),
            other => pairs.push((name, to_json(other).to_string())),
        }
    }
}

/// Extended JSON, in which a date without a time or an offset is in UTC.
fn to_json(value: Value) -> serde_json::Value {
    use serde_json::json;
    match value {
        Value::Datetime(date) => {
            let time = if date.time.is_none() { "T00:00:00" } else { "" };
            json!({"$date": format!("{date}{time}{}", if date.offset.is_none() { "Z" } else { "" })})
        }
        Value::Float(number) if !number.is_finite() => bson::Bson::Double(number).into_canonical_extjson(),
        Value::Array(list) => list.into_iter().map(to_json).collect(),
        Value::Table(table) => table.into_iter().map(|(name, value)| (name, to_json(value))).collect(),
        scalar => json!(scalar),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_spell_keys_and_a_query_stays_a_document() {
        let toml = r#"
            "mongo.output.mode" = "replace"
            [mongo.input]
            split_size = 0.5
            mongos_hosts = ["a:1", "b:2"]
            query = { n = 1, at = { "$gte" = 2020-02-29 } }
        "#;
        let mut pairs = Vec::new();
        flatten("", toml.parse().unwrap(), &mut pairs);
        let expected = [
            ("mongo.output.mode", "replace"),
            ("mongo.input.split_size", "0.5"),
            ("mongo.input.mongos_hosts", "a:1 b:2"),
            ("mongo.input.query", r#"{"n":1,"at":{"$gte":{"$date":"2020-02-29T00:00:00Z"}}}"#),
        ];
        assert_eq!(pairs, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
}
