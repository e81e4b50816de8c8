//! Settings in TOML.

use serde_json::json;
use shardmill_common::{
    Failure, Result,
    settings::{keys, stages},
};
use toml::{Table, Value};

/// The name and the text of each setting.
pub fn pairs(text: &str) -> Result<Vec<(String, String)>> {
    // The parser's own message quotes the line, which may hold a password.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        Failure::settings(format!("line {line}: {}", error.message()))
    })?;
    let mut pairs = Vec::new();
    flatten("", table, &mut pairs);
    Ok(pairs)
}

/// Tables spell dotted keys, except under a key that itself takes a document.
fn flatten(prefix: &str, table: Table, pairs: &mut Vec<(String, String)>) {
    for (name, value) in table {
        let name = format!("{prefix}{name}");
        let (stage, key) = stages::split(&name);
        let is_structure = !stage.is_empty() && stages::STRUCTURE.contains(&key);
        match value {
            Value::Table(table) if keys::find(key).is_none() && !is_structure => {
                // Settings have no order, and the sides of a join do.
                if !stage.is_empty() && key == "side" {
                    let sides: Vec<_> = table.keys().map(String::as_str).collect();
                    pairs.insert(0, (format!("{name}s"), sides.join(",")));
                }
                flatten(&format!("{name}."), table, pairs);
            }
            Value::String(text) => pairs.push((name, text)),
            Value::Datetime(date) => pairs.push((name, date.to_string())),
            other => {
                let list = if key == keys::MONGOS_HOSTS.name {
                    joined(&other, " ")
                } else if key == keys::INPUT.name || is_structure {
                    joined(&other, "\n")
                } else {
                    None
                };
                pairs.push((name, list.unwrap_or_else(|| to_json(other).to_string())));
            }
        }
    }
}

/// `None` unless `value` is an array of strings.
fn joined(value: &Value, separator: &str) -> Option<String> {
    let items: Option<Vec<_>> = value.as_array()?.iter().map(Value::as_str).collect();
    Some(items?.join(separator))
}

/// Extended JSON, in which a date without a time or an offset is in UTC.
fn to_json(value: Value) -> serde_json::Value {
    match value {
        Value::Datetime(date) => {
            let time = if date.time.is_none() { "T00:00:00" } else { "" };
            let offset = if date.offset.is_none() { "Z" } else { "" };
            json!({"$date": format!("{date}{time}{offset}")})
        }
        Value::Float(number) if !number.is_finite() => {
            bson::Bson::Double(number).into_canonical_extjson()
        }
        Value::Array(list) => list.into_iter().map(to_json).collect(),
        Value::Table(table) => {
            table.into_iter().map(|(name, value)| (name, to_json(value))).collect()
        }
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
