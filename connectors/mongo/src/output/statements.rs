//! Write commands over raw documents.

use bson::{
    Binary, Document, RawArrayBuf, RawBsonRef, RawDocument, RawDocumentBuf, Timestamp, raw::cstr,
    rawdoc, spec::ElementType,
};
use shardmill_common::{Failure, MIB, Result, json};

use crate::mongo::{connection::write_errors, error::DbError};

/// A batch is sent once it holds this much. One document may be larger, and then goes alone.
const BATCH_BYTES: usize = 4 * MIB;

/// Divides documents into batches that each fit a command.
pub fn batches<'a, 'd>(
    mut documents: &'a [&'d RawDocument],
    most: usize,
) -> impl Iterator<Item = &'a [&'d RawDocument]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = documents.iter().take(most).take_while(|document| {
            bytes += document.as_bytes().len();
            bytes <= BATCH_BYTES
        });
        let (batch, rest) = documents.split_at_checked(fitting.count().max(1))?;
        documents = rest;
        Some(batch)
    })
}

pub fn insert(
    collection: &str,
    uuid: Option<&Binary>,
    documents: &[&RawDocument],
) -> RawDocumentBuf {
    let mut command = write("insert", collection, uuid, documents);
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
    let mut command = write("update", collection, uuid, documents);
    command.append(cstr!("updates"), statements);
    command
}

fn write(
    verb: &str,
    collection: &str,
    uuid: Option<&Binary>,
    documents: &[&RawDocument],
) -> RawDocumentBuf {
    // Through mongos, an ordered write costs fifty times as much.
    let mut command = match verb {
        "insert" => rawdoc! {"insert": collection, "ordered": false},
        _ => rawdoc! {"update": collection, "ordered": false},
    };
    if let Some(uuid) = uuid {
        command.append(cstr!("collectionUUID"), uuid.as_raw_binary());
    }
    // The server would overwrite it with the current time. Older servers lack the option, so it is sent only if needed.
    if documents.iter().any(|document| has_empty_timestamp(document)) {
        command.append(cstr!("bypassEmptyTsReplacement"), true);
    }
    command
}

pub fn bypassing_validation(mut command: RawDocumentBuf, is_wanted: bool) -> RawDocumentBuf {
    if is_wanted {
        command.append(cstr!("bypassDocumentValidation"), true);
    }
    command
}

fn has_empty_timestamp(document: &RawDocument) -> bool {
    let mut timestamps = document
        .iter_elements()
        .flatten()
        .filter(|field| field.element_type() == ElementType::Timestamp);
    timestamps.any(|field| {
        field.value().ok() == Some(RawBsonRef::Timestamp(Timestamp { time: 0, increment: 0 }))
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

/// The value at a dotted path through embedded documents.
pub fn at_path<'a>(document: &'a RawDocument, path: &str) -> Option<RawBsonRef<'a>> {
    path.split('.').try_fold(RawBsonRef::Document(document), |value, name| {
        value.as_document()?.get(name).ok()?
    })
}

/// The write errors of `reply`, each naming the one of `documents` that was refused.
pub fn refusals<'a>(
    reply: &'a Document,
    documents: &'a [&RawDocument],
    target: &'a str,
) -> impl Iterator<Item = DbError> {
    write_errors(reply).map(move |(index, mut error)| {
        if let Some(id) = documents.get(index).and_then(|document| id_of(document).ok()) {
            error.failure = error.failure.during(format_args!(
                "{target} cannot take the result with key {}",
                json::brief(id)
            ));
        }
        error
    })
}
