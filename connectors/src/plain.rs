//! Results as they are when no store has rules for them: for the client, and for later stages.
//!
//! Sinks build their own encodings from these parts.

use bson::{RawBsonRef, RawDocument, RawDocumentBuf};
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
    job::Shape,
    record::Record,
};

/// Appends the document that `record` becomes. In the shape `fields`, a null value becomes none.
pub fn encode(record: Record, shape: Shape, out: &mut Vec<u8>) -> Result<()> {
    match record {
        Record::Document(document) => out.extend_from_slice(document.as_bytes()),
        Record::Pair(key, value) => match (shape, value.value()?) {
            (Shape::Fields, RawBsonRef::Null) => {}
            (Shape::Fields, RawBsonRef::Document(fields)) => {
                out.extend_from_slice(keyed_fields(key, fields)?.as_bytes());
            }
            _ => write_pair(key, value, out),
        },
    }
    Ok(())
}

/// Appends `{_id: key, value}`.
pub fn write_pair(key: Datum, value: Datum, out: &mut Vec<u8>) {
    datum::write_document(out, |out| {
        key.write_field("_id", out);
        value.write_field("value", out);
    });
}

/// `fields` under `key`. As in mongo-hadoop, an `_id` among them beats the key.
pub fn keyed_fields(key: Datum, fields: &RawDocument) -> Result<RawDocumentBuf> {
    let id = fields.get("_id")?.or(key_as_id(key)?);
    with_id(id, fields)
}

/// As in mongo-hadoop, a null key is no key.
pub fn key_as_id(key: Datum<'_>) -> Result<Option<RawBsonRef<'_>>> {
    Ok(Some(key.value()?).filter(|key| *key != RawBsonRef::Null))
}

/// `id`, if there is one, and then all of `fields` but their own `_id`.
pub fn with_id(id: Option<RawBsonRef>, fields: &RawDocument) -> Result<RawDocumentBuf> {
    let mut document = Vec::new();
    datum::write_document(&mut document, |out| {
        if let Some(id) = id {
            datum::write_field("_id", id, out);
        }
        for field in datum::raw_fields(fields) {
            let (name, bytes) = field?;
            if name != "_id" {
                out.extend_from_slice(bytes);
            }
        }
        Ok::<_, Failure>(())
    })?;
    Ok(RawDocumentBuf::from_bytes(document)?)
}
