//! Write commands over raw documents, and what their replies say.

use bson::{
    Binary, Document, RawArrayBuf, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, Timestamp,
    raw::{CString, RawElement, cstr},
    rawdoc,
    spec::ElementType,
};
use shardmill_common::{Failure, MIB, Result, json};

use crate::{
    connection::{WriteError, write_errors},
    error::{DbError, DbResult},
};

pub const CAUSE_OF_DUPLICATES: &str =
    "two results have the same _id, or the same value in a unique index";

/// A batch is sent once it holds this much. One document may be larger, and then goes alone.
const BATCH_BYTES: usize = 4 * MIB;

/// Divides documents into batches that each fit a command, and have at most `most` of them.
pub fn batches<'a, 'd>(
    documents: &'a [&'d RawDocument],
    most: usize,
) -> Vec<&'a [&'d RawDocument]> {
    let mut batches = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (position, document) in documents.iter().enumerate() {
        let size = document.as_bytes().len();
        let is_full = position - start == most || bytes + size > BATCH_BYTES;
        if is_full && position > start {
            batches.push(&documents[start..position]);
            start = position;
            bytes = 0;
        }
        bytes += size;
    }
    if start < documents.len() {
        batches.push(&documents[start..]);
    }
    batches
}

pub fn insert(
    collection: &str,
    uuid: Option<&Binary>,
    documents: &[&RawDocument],
) -> RawDocumentBuf {
    let mut command = with_options(rawdoc! {"insert": collection}, uuid, documents);
    command.append(cstr!("documents"), documents.iter().copied().collect::<RawArrayBuf>());
    command
}

/// `statements` are those of the `update` command, and `documents` what they were made from.
pub fn update(
    collection: &str,
    uuid: Option<&Binary>,
    documents: &[&RawDocument],
    statements: RawArrayBuf,
) -> RawDocumentBuf {
    let mut command = with_options(rawdoc! {"update": collection}, uuid, documents);
    command.append(cstr!("updates"), statements);
    command
}

pub fn bypassing_validation(mut command: RawDocumentBuf, is_wanted: bool) -> RawDocumentBuf {
    if is_wanted {
        command.append(cstr!("bypassDocumentValidation"), true);
    }
    command
}

fn with_options(
    mut command: RawDocumentBuf,
    uuid: Option<&Binary>,
    documents: &[&RawDocument],
) -> RawDocumentBuf {
    // Through mongos, an ordered write costs fifty times as much.
    command.append(cstr!("ordered"), false);
    if let Some(uuid) = uuid {
        command.append(cstr!("collectionUUID"), uuid.as_raw_binary());
    }
    // The server would overwrite it with the current time. Older servers lack the option, so it is
    // sent only if needed.
    if documents.iter().any(|document| has_empty_timestamp(document)) {
        command.append(cstr!("bypassEmptyTsReplacement"), true);
    }
    command
}

fn has_empty_timestamp(document: &RawDocument) -> bool {
    let empty = RawBsonRef::Timestamp(Timestamp { time: 0, increment: 0 });
    document.iter_elements().flatten().any(|field| {
        field.element_type() == ElementType::Timestamp && field.value().ok() == Some(empty)
    })
}

pub fn id_of(document: &RawDocument) -> Result<RawBsonRef<'_>> {
    document.get("_id")?.ok_or_else(|| Failure::internal("a result has no _id"))
}

/// The filter for the documents that have the `_id` of one of `documents`.
pub fn with_ids_of(documents: &[&RawDocument]) -> Result<Document> {
    let ids = documents.iter().map(|document| id_of(document)).collect::<Result<RawArrayBuf>>()?;
    Ok(rawdoc! {"_id": {"$in": ids}}.try_into()?)
}

/// The filter for the one document with this `_id` and shard key.
pub fn selector(document: &RawDocument, routing_fields: &[String]) -> Result<RawDocumentBuf> {
    let mut filter = rawdoc! {"_id": equal_to(id_of(document)?)};
    for field in routing_fields.iter().filter(|field| root(field) != "_id") {
        let value = at_path(document, field).unwrap_or(RawBsonRef::Null);
        filter.append(CString::try_from(field.as_str())?, equal_to(value));
    }
    Ok(filter)
}

/// `$eq` keeps a value that looks like a query a value. It also keeps the server from its quick way
/// to an `_id`, which doubles the cost of an update, so other values stand bare.
fn equal_to(value: RawBsonRef) -> RawBson {
    let is_operator = |field: RawElement| field.key().as_str().starts_with('$');
    let looks_like_a_query = match value {
        RawBsonRef::Document(fields) => fields.iter_elements().flatten().any(is_operator),
        _ => value.element_type() == ElementType::RegularExpression,
    };
    if looks_like_a_query { rawdoc! {"$eq": RawBson::from(value)}.into() } else { value.into() }
}

/// The top-level field that a dotted path starts with.
pub fn root(path: &str) -> &str {
    path.split('.').next().unwrap_or(path)
}

/// The value at a dotted path through embedded documents.
pub fn at_path<'a>(document: &'a RawDocument, path: &str) -> Option<RawBsonRef<'a>> {
    let mut value = RawBsonRef::Document(document);
    for name in path.split('.') {
        value = value.as_document()?.get(name).ok()??;
    }
    Some(value)
}

/// The write errors of `reply`, each naming the one of `documents` that was refused.
pub fn refusals<'a>(
    reply: &'a Document,
    documents: &'a [&RawDocument],
    target: &'a str,
) -> impl Iterator<Item = DbError> {
    write_errors(reply).map(move |WriteError { index, mut error }| {
        if let Some(Ok(id)) = documents.get(index).map(|document| id_of(document)) {
            error.failure = error.failure.during(cannot_take(target, &json::brief(id)));
        }
        error
    })
}

/// Fails with the first of the [`refusals`], if there is one.
pub fn check_reply(reply: &Document, documents: &[&RawDocument], target: &str) -> DbResult<()> {
    match refusals(reply, documents, target).next() {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// The start of every message about a result that is refused.
pub fn cannot_take(target: &str, key: &str) -> String {
    format!("{target} cannot take the result with key {key}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_ends_at_its_count_or_its_size_and_is_never_empty() {
        let small = rawdoc! {};
        let large = rawdoc! {"text": "x".repeat(BATCH_BYTES)};
        let documents = [&large, &small, &small, &small, &large, &large].map(AsRef::as_ref);
        let sizes: Vec<_> = batches(&documents, 2).iter().map(|batch| batch.len()).collect();
        assert_eq!(sizes, [1, 2, 1, 1, 1]);
        assert!(batches(&[], 2).is_empty());
    }
}
