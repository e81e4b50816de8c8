//! Extended JSON, as users write it and as they read it.
//!
//! Parsing accepts every spelling that MongoDB's shell and tools have used. Its errors are plain
//! text, since only the caller knows whether a setting or a file was at fault.

mod date;
mod read;
mod shell;
mod write;

use bson::{Bson, Document, RawBsonRef, RawDocument};
pub use date::milliseconds as parse_date;
pub use read::read_document;
use serde_json::{Map, Value, json};
pub use write::{iso_date, plain_text, relaxed};

use crate::{MAX_DOCUMENT_BYTES, Result, text};

/// JSON can be several times the size of its BSON.
pub const MAX_TEXT_BYTES: usize = 4 * MAX_DOCUMENT_BYTES;

/// Turns a JSON object into BSON. The error says why it is not an Extended JSON document.
pub fn to_document(value: Value) -> Result<Document, String> {
    only_a_document(to_bson(value)?)
}

fn only_a_document(value: Bson) -> Result<Document, String> {
    match value {
        Bson::Document(document) => Ok(document),
        other => Err(format!("expected a document in braces, found {}", brief_owned(other))),
    }
}

fn to_bson(mut value: Value) -> Result<Bson, String> {
    modernise(&mut value)?;
    Bson::try_from(value)
        .map_err(|error| format!("not valid Extended JSON: {}", error.message.unwrap_or_default()))
}

/// Rewrites the forms that older tools wrote, and that the `bson` crate does not read.
fn modernise(value: &mut Value) -> Result<(), String> {
    match value {
        Value::Array(elements) => {
            for element in elements {
                modernise(element)?;
            }
        }
        Value::Object(fields) => {
            if let Some(Value::String(text)) = fields.get("$date") {
                fields["$date"] = date::milliseconds(text)?.into();
            } else if let Some(modern) = legacy_binary(fields).or_else(|| legacy_regex(fields)) {
                *value = modern;
            } else {
                for (name, field) in fields {
                    // There, `$regex` is an operator, and a regular expression would be refused.
                    let is_operator = name == "$elemMatch" && field["$regex"].is_string();
                    if !is_operator {
                        modernise(field)?;
                    }
                }
            }
        }
        _ => {}
    }
    Ok(())
}

fn legacy_binary(fields: &Map<String, Value>) -> Option<Value> {
    if fields.len() != 2 {
        return None;
    }
    let base64 = fields.get("$binary")?.as_str()?;
    let subtype = fields.get("$type")?.as_str()?;
    Some(json!({"$binary": {"base64": base64, "subType": format!("{subtype:0>2}")}}))
}

fn legacy_regex(fields: &Map<String, Value>) -> Option<Value> {
    if fields.len() != 2 {
        return None;
    }
    let pattern = fields.get("$regex")?.as_str()?;
    let options = fields.get("$options")?.as_str()?;
    Some(json!({"$regularExpression": {"pattern": pattern, "options": options}}))
}

/// Parses a setting that must be a document. See [`parse_value`].
pub fn parse_relaxed(source: &str) -> Result<Document, String> {
    only_a_document(parse_value(source)?)
}

/// Parses JSON in which names need no quotes, strings may have single ones, and values may be
/// spelt as in the shell.
pub fn parse_value(source: &str) -> Result<Bson, String> {
    let source = shell::to_json5(source)?;
    let value = json5::from_str(&source).map_err(|error| format!("not valid JSON: {error}"))?;
    to_bson(value)
}

/// Text that [`parse_value`] turns into the same value, with the same types.
pub fn exact(value: impl Into<Bson>) -> String {
    value.into().into_canonical_extjson().to_string()
}

/// One line of relaxed Extended JSON.
pub fn line(document: &RawDocument) -> Result<String> {
    relaxed(document.into())
}

/// A value short enough for a message.
pub fn brief(value: RawBsonRef) -> String {
    text::shortened(&relaxed(value).unwrap_or_else(|failure| failure.message), 200)
}

pub fn brief_owned(value: impl Into<Bson>) -> String {
    text::shortened(&value.into().into_relaxed_extjson().to_string(), 200)
}

/// How a message refers to a document.
pub fn identify(document: &RawDocument) -> String {
    match document.get("_id") {
        Ok(Some(id)) => format!("the document with _id {}", brief(id)),
        _ => format!("the document {}", brief(document.into())),
    }
}

impl std::fmt::Display for crate::datum::Datum<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.value().map_or_else(|failure| failure.message, brief))
    }
}

#[cfg(test)]
mod tests {
    use bson::doc;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn settings_may_be_relaxed_and_keep_their_order() {
        let parsed =
            parse_relaxed("{z: 'x', _id: {$gt: {$date: 631238400000}}, n: 9007199254740993}")
                .unwrap();
        let after = bson::DateTime::from_millis(631_238_400_000);
        assert_eq!(parsed, doc! {"z": "x", "_id": {"$gt": after}, "n": 9_007_199_254_740_993_i64});
        assert_eq!(parsed.keys().collect::<Vec<_>>(), ["z", "_id", "n"]);
    }

    #[test]
    fn values_may_be_spelt_as_in_the_shell() {
        for (shell, extended) in [
            ("ObjectId ( '5f0000000000000000000001' )", "{$oid: '5f0000000000000000000001'}"),
            ("ISODate('1970-01-02')", "{$date: 86400000}"),
            ("new Date('1970-01-02 01:00+0100')", "new Date(86400000)"),
            ("{$date: '19700101T230000.000-01'}", "{$date: 86400000}"),
            (
                "[NumberLong(5), NumberInt('5'), -Infinity]",
                "[{$numberLong: '5'}, 5, {$numberDouble: '-Infinity'}]",
            ),
            (
                "[NumberDecimal('0.10'), MinKey, MaxKey()]",
                "[{$numberDecimal: '0.10'}, {$minKey: 1}, {$maxKey: 1}]",
            ),
            ("{$in: [{$regex: '^a', $options: 'mi'}]}", "{$in: [/^a/im]}"),
            ("Timestamp(1, 2)", "{$timestamp: {t: 1, i: 2}}"),
            ("BinData(0, 'YQ==')", "{$binary: {base64: 'YQ==', subType: '00'}}"),
            ("{$binary: 'YQ==', $type: '0'}", "BinData(0, 'YQ==')"),
            (
                r"/^a[/]\/'{/mi /* / */",
                r#"{$regularExpression: {pattern: "^a[/]\\/'{", options: 'im'}}"#,
            ),
            (
                "{MinKey: 'ISODate(1) /a/', Date : 1} // x",
                r#"{"MinKey": "ISODate(1) /a/", "Date": 1}"#,
            ),
        ] {
            assert_eq!(parse_value(shell).unwrap(), parse_value(extended).unwrap(), "{shell}");
        }
        for wrong in [
            "ISODate('02/03/2020')",
            "ISODate('2020-02-30')",
            "ObjectId()",
            "ISODate()",
            "/a",
            "f(1)",
        ] {
            assert!(parse_value(wrong).is_err(), "{wrong}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn text_in_a_string_stays_text_and_nothing_panics(
            text in r#"(ISODate\(|NaN|[/*'"\\\[\]{}():,é1 \n]){0,12}"#,
        ) {
            let document = doc! {"text": &text};
            prop_assert_eq!(parse_relaxed(&exact(&document)), Ok(document));
            parse_value(&text).ok();
            date::milliseconds(&text).ok();
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(parse_relaxed(&"[".repeat(100_000)).unwrap_err().contains("levels deep"));
    }
}
