//! Extended JSON, as users write it and as they read it.

use bson::{Bson, Document, RawBsonRef, RawDocument, Utf8Lossy};
use serde_json::Value;

use crate::{Result, text};

/// Turns a JSON object into BSON. The error says why it is not an Extended JSON document.
pub fn to_document(value: Value) -> Result<Document, String> {
    match Bson::try_from(value)
        .map_err(|error| format!("not valid Extended JSON: {}", error.message.unwrap_or_default()))?
    {
        Bson::Document(document) => Ok(document),
        other => Err(format!("expected a document in braces, found {}", brief_owned(other))),
    }
}

/// Parses a setting, where names need no quotes and strings may have single ones.
pub fn parse_relaxed(source: &str) -> Result<Document, String> {
    // The parser recurses, so depth is bounded before it runs. This is MongoDB's own limit.
    const MAX_DEPTH: i32 = 100;
    let mut depths = source.bytes().scan(0, |depth, byte| {
        *depth = (*depth + i32::from(b"{[".contains(&byte)) - i32::from(b"}]".contains(&byte))).max(0);
        Some(*depth)
    });
    if depths.any(|depth| depth > MAX_DEPTH) {
        return Err(format!("nested more than {MAX_DEPTH} levels deep"));
    }
    to_document(json5::from_str(source).map_err(|error| format!("not valid JSON: {error}"))?)
}

/// One line of relaxed Extended JSON.
pub fn line(document: &RawDocument) -> Result<String> {
    let Utf8Lossy(document) = Utf8Lossy::<Document>::try_from(document)?;
    Ok(Bson::Document(document).into_relaxed_extjson().to_string())
}

/// A value short enough for a message.
pub fn brief(value: RawBsonRef) -> String {
    Bson::try_from(value).map_or_else(|error| error.to_string(), brief_owned)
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

#[cfg(test)]
mod tests {
    use bson::{DateTime, doc};

    use super::*;

    #[test]
    fn settings_may_be_relaxed_and_keep_their_order() {
        let parsed = parse_relaxed("{z: 'x', _id: {$gt: {$date: 631238400000}}, n: 9007199254740993}").unwrap();
        let after = DateTime::from_millis(631_238_400_000);
        assert_eq!(parsed, doc! {"z": "x", "_id": {"$gt": after}, "n": 9_007_199_254_740_993_i64});
        assert_eq!(parsed.keys().collect::<Vec<_>>(), ["z", "_id", "n"]);
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(parse_relaxed(&"[".repeat(100_000)).unwrap_err().contains("levels deep"));
    }
}
