//! Records as staging holds them.
//!
//! ```text
//! merge, replace, insert, reduce   the target's document, always with an _id
//! set                              { _id, value: the fields to set }
//! update                           { _id: its place in the order, update: a statement, as binary }
//! ```
//!
//! A statement is binary because a stored document cannot be relied on to keep a query's operators.

use bson::{RawBson, RawBsonRef, RawDocument, RawDocumentBuf, oid::ObjectId, rawdoc};
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
    ids::{TaskId, TaskSetId},
    job::{Mode, Shape},
    json,
    record::Record,
    update::Update,
};
use shardmill_connectors::{RecordId, plain};

use super::{set, settings::MongoOutput};
use crate::codes::{INVALID_ID, MERGE_ON_ARRAY, MERGE_ON_NULL};

/// Appends the document that `record` becomes in `mode`, if it becomes one.
pub fn encode(
    record: Record,
    mode: Mode,
    shape: Shape,
    id: RecordId,
    out: &mut Vec<u8>,
) -> Result<()> {
    match (record, mode) {
        (Record::Pair(key, value), Mode::Update) => encode_update_of_key(key, value, id, out),
        (Record::Pair(key, value), _) => encode_pair(key, value, mode, shape, out),
        (Record::Document(update), Mode::Update) => {
            let query = update.get("_id")?.unwrap_or(RawBsonRef::Null);
            write_update(Update::parse(query, update)?, id, out);
            Ok(())
        }
        (Record::Document(fields), Mode::Set) => encode_fields_to_set(fields, out),
        (Record::Document(document), _) => encode_document(document, out),
    }
}

/// The same for a record that has been through [`plain::encode`].
pub fn encode_plain(result: &RawDocument, output: &MongoOutput) -> Result<Option<RawDocumentBuf>> {
    let mut pair = Vec::new();
    let is_pair = output.is_key_and_value || output.mode == Mode::Update;
    if let (Some(key), Some(value), true) = (result.get("_id")?, result.get("value")?, is_pair) {
        datum::write(key, &mut pair);
        datum::write(value, &mut pair);
    }
    let record = match Vec::from_iter(Datum::all(&pair))[..] {
        [key, value] => Record::Pair(key, value),
        _ => Record::Document(result),
    };
    let mut out = Vec::new();
    let id = RecordId { task: TaskId { set: TaskSetId(0), index: 0 }, ordinal: 0 };
    encode(record, output.mode, Shape::Value, id, &mut out)?;
    Ok(RawDocumentBuf::from_bytes(out).ok())
}

/// Refuses a key that MongoDB cannot store as an `_id`.
pub fn check_id(key: RawBsonRef) -> Result<()> {
    let rule = match key {
        RawBsonRef::Array(_) => "an array; wrap it in a document, as in {key: [1, 2]}",
        RawBsonRef::RegularExpression(_) => "a regular expression",
        RawBsonRef::Undefined => "undefined",
        _ => return Ok(()),
    };
    let key = json::brief(key);
    let problem = format!("the key {key} cannot be stored: an _id cannot be {rule}");
    Err(Failure::data(problem).with_code(INVALID_ID))
}

/// Refuses a key that the server's `mapReduce` cannot merge into a target.
pub fn check_merge_key(key: RawBsonRef) -> Result<()> {
    let (kind, code) = match key {
        RawBsonRef::Null => ("null", MERGE_ON_NULL),
        RawBsonRef::Array(_) => ("an array", MERGE_ON_ARRAY),
        _ => return Ok(()),
    };
    Err(Failure::data(format!("mapReduce cannot merge a key that is {kind}")).with_code(code))
}

/// The statement of the `update` command that a result of mode `update` holds.
pub fn update_statement(result: &RawDocument) -> Result<&RawDocument> {
    Ok(RawDocument::from_bytes(result.get_binary("update")?.bytes)?)
}

fn encode_pair(
    key: Datum,
    value: Datum,
    mode: Mode,
    shape: Shape,
    out: &mut Vec<u8>,
) -> Result<()> {
    match value.value()? {
        RawBsonRef::Null if shape == Shape::Fields => Ok(()),
        RawBsonRef::Document(fields) if shape == Shape::Fields && mode != Mode::Set => {
            encode_document(&plain::keyed_fields(key, fields)?, out)
        }
        other if mode == Mode::Set && other.as_document().is_none() => {
            Err(needs_fields(mode, key, value))
        }
        other => {
            if let (Mode::Set, Some(fields)) = (mode, other.as_document()) {
                set::unset_names(fields)?;
            }
            check_id(key.value()?)?;
            plain::write_pair(key, value, out);
            Ok(())
        }
    }
}

fn encode_document(document: &RawDocument, out: &mut Vec<u8>) -> Result<()> {
    let bytes = document.as_bytes();
    if let Some(id) = document.get("_id")? {
        check_id(id)?;
        out.extend_from_slice(bytes);
        return Ok(());
    }
    let fields = &bytes[size_of::<i32>()..bytes.len() - 1];
    datum::write_document(out, |out| {
        datum::write_field("_id", ObjectId::new().into(), out);
        out.extend_from_slice(fields);
    });
    Ok(())
}

fn encode_fields_to_set(fields: &RawDocument, out: &mut Vec<u8>) -> Result<()> {
    let Some(id) = fields.get("_id")? else {
        let result = json::identify(fields);
        return Err(Failure::data(format!("mode set needs an _id, and {result} has none")));
    };
    check_id(id)?;
    set::unset_names(fields)?;
    datum::write_document(out, |out| {
        datum::write_field("_id", id, out);
        datum::write_field("value", fields.into(), out);
    });
    Ok(())
}

/// An update with no query of its own is to the document that has the key as its `_id`.
fn encode_update_of_key(key: Datum, value: Datum, id: RecordId, out: &mut Vec<u8>) -> Result<()> {
    let update = match value.value()? {
        RawBsonRef::Null => return Ok(()),
        RawBsonRef::Document(update) => update,
        _ => return Err(needs_fields(Mode::Update, key, value)),
    };
    let by_id = rawdoc! {"_id": {"$eq": RawBson::from(key.value()?)}};
    let query = update.get("query")?.unwrap_or(RawBsonRef::Document(&by_id));
    write_update(Update::parse(query, update)?, id, out);
    Ok(())
}

fn write_update(update: Update, id: RecordId, out: &mut Vec<u8>) {
    let statement = update.into_statement();
    datum::write_document(out, |out| {
        datum::write_field("_id", place_in_order(id).into(), out);
        datum::write_field("update", datum::binary(statement.as_bytes()), out);
    });
}

/// Publishing goes by `_id`, so with this as theirs, each task's updates keep their order.
fn place_in_order(RecordId { task, ordinal }: RecordId) -> i64 {
    const TASK_SET_SHIFT: u32 = 52;
    const TASK_SHIFT: u32 = 32;
    ((task.set.0 as i64) << TASK_SET_SHIFT) + ((task.index as i64) << TASK_SHIFT) + ordinal as i64
}

fn needs_fields(mode: Mode, key: Datum, value: Datum) -> Failure {
    Failure::data(format!(
        "mode {} needs a document of fields, but the key {key} has the value {value}",
        mode.word()
    ))
}

#[cfg(test)]
mod tests {
    use bson::rawbson;

    use super::*;

    fn id(index: usize, ordinal: u64) -> RecordId {
        RecordId { task: TaskId { set: TaskSetId(1), index }, ordinal }
    }

    fn encoded(record: Record, mode: Mode, shape: Shape) -> Result<Option<RawDocumentBuf>> {
        let mut out = Vec::new();
        encode(record, mode, shape, id(0, 0), &mut out)?;
        Ok(RawDocumentBuf::from_bytes(out).ok())
    }

    fn pair(
        key: RawBson,
        value: RawBson,
        mode: Mode,
        shape: Shape,
    ) -> Result<Option<RawDocumentBuf>> {
        let [key, value] = [key, value].map(|value| {
            let mut bytes = Vec::new();
            datum::write(value.as_raw_bson_ref(), &mut bytes);
            bytes
        });
        encoded(Record::Pair(Datum::first(&key)?, Datum::first(&value)?), mode, shape)
    }

    #[test]
    fn the_mode_and_the_shape_decide_what_a_pair_becomes() {
        let nested = Some(rawdoc! {"_id": "k", "value": {"n": 1}});
        for (value, mode, shape, expected) in [
            (rawbson!({"n": 1}), Mode::Merge, Shape::Value, nested.clone()),
            (rawbson!({"n": 1}), Mode::Set, Shape::Fields, nested),
            (rawbson!({"n": 1}), Mode::Merge, Shape::Fields, Some(rawdoc! {"_id": "k", "n": 1})),
            (rawbson!({"_id": 7}), Mode::Merge, Shape::Fields, Some(rawdoc! {"_id": 7})),
            (RawBson::Null, Mode::Merge, Shape::Fields, None),
            (RawBson::Null, Mode::Update, Shape::Value, None),
        ] {
            assert_eq!(pair("k".into(), value, mode, shape), Ok(expected), "{mode:?} {shape:?}");
        }
    }

    #[test]
    fn what_the_target_could_never_take_is_refused() {
        for (key, mode, problem) in [
            (rawbson!([1]), Mode::Merge, "an _id cannot be an array"),
            (rawbson!(1), Mode::Set, "mode set needs a document of fields"),
            (rawbson!(1), Mode::Update, "mode update needs a document of fields"),
        ] {
            let failure = pair(key, 2.into(), mode, Shape::Value).unwrap_err();
            assert!(failure.message.contains(problem), "{failure}");
        }
    }

    #[test]
    fn a_document_gets_an_id_unless_it_is_to_be_set() {
        let document = rawdoc! {"n": 1};
        let record = Record::Document(&document);
        let result = encoded(record, Mode::Insert, Shape::Value).unwrap().unwrap();
        assert_eq!(result, rawdoc! {"_id": result.get_object_id("_id").unwrap(), "n": 1});
        assert!(encoded(record, Mode::Set, Shape::Value).unwrap_err().message.contains("has none"));
    }

    #[test]
    fn an_update_is_to_its_key_and_keeps_its_place() {
        let update = rawbson!({"modifiers": {"$inc": {"n": 1}}});
        let result = pair("k".into(), update, Mode::Update, Shape::Value).unwrap().unwrap();
        let query = update_statement(&result).unwrap().get_document("q").unwrap();
        assert_eq!(query.to_owned(), rawdoc! {"_id": {"$eq": "k"}});
        assert!([id(0, 0), id(0, 1_000_000), id(1, 0)].map(place_in_order).is_sorted());
    }
}
