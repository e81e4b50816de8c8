//! What a sample's results would make of the target's documents. Nothing is changed.

use bson::{Bson, Document, RawDocument, doc};
use shardmill_common::{Result, job::Mode, json};

use super::{encode::update_statement, set, settings::MongoOutput, statements};
use crate::{connection::Connection, error::DbResult, reader::Reader};

/// `result` is as [`encode`](super::encode) made it. Returns the lines to show.
pub async fn describe(
    connection: &Connection,
    output: &MongoOutput,
    result: &RawDocument,
) -> Result<Vec<String>> {
    let target = &output.uri.collection;
    let filter: Document = match output.mode {
        Mode::Update => update_statement(result)?.get_document("q")?.try_into()?,
        _ => statements::selector(result, &[])?.try_into()?,
    };
    let find = doc! {"find": target, "filter": &filter, "limit": 1};
    let before = Reader::primary(connection).all(find).await?.pop();
    let after = match (output.mode, &before) {
        (Mode::Update, _) => try_update(connection, target, update_statement(result)?)
            .await
            .map_err(|it| it.failure.message),
        (Mode::Set, None) => Ok(None),
        (Mode::Set, Some(before)) => {
            after_set(before, result, output.keeps_number_types)?.map(Some)
        }
        (Mode::Insert, Some(_)) => Err("the target has that _id already".into()),
        _ => Ok(Some(result.try_into()?)),
    };
    let after = match after {
        Ok(after) => shown(after)?,
        Err(problem) => format!("(not known: {problem})"),
    };
    Ok(vec![format!("before: {}", shown(before)?), format!("after:  {after}")])
}

fn shown(document: Option<Document>) -> Result<String> {
    match document {
        Some(document) => json::line(&bson::RawDocumentBuf::try_from(document)?),
        None => Ok("(no document)".into()),
    }
}

/// Only the server knows what its operators do, so it applies them in a transaction that is aborted.
async fn try_update(
    connection: &Connection,
    target: &str,
    statement: &RawDocument,
) -> DbResult<Option<Document>> {
    let statement = Document::try_from(statement)?;
    let update = doc! {
        "findAndModify": target,
        "query": statement.get("q"),
        "update": statement.get("u"),
        "upsert": statement.get("upsert"),
        "new": true,
    };
    let session = &mut connection.session().await?;
    connection.begin(session).await?;
    let reply = connection.write_raw(update.try_into()?, Some(session)).await;
    connection.abort(session).await;
    Ok(reply?.get_document("value").ok().cloned())
}

fn after_set(
    before: &Document,
    result: &RawDocument,
    keeps_number_types: bool,
) -> Result<Result<Document, String>> {
    let stored = if keeps_number_types { vec![before.try_into()?] } else { Vec::new() };
    let mut after = Bson::Document(before.clone());
    for result in set::with_stored_types(&[result], &stored)? {
        let modifiers = Document::try_from(set::modifiers(&result)?)?;
        let sets =
            modifiers.get_document("$set").into_iter().flatten().map(|(path, it)| (path, Some(it)));
        let unsets =
            modifiers.get_document("$unset").into_iter().flatten().map(|(path, _)| (path, None));
        for (path, value) in sets.chain(unsets) {
            if !change(&mut after, path, value) {
                return Ok(Err(format!("{path} leads through a value that has no such field")));
            }
        }
    }
    Ok(Ok(after.as_document().cloned().unwrap_or_default()))
}

/// Sets the value at a dotted path, or unsets it. Returns whether it could.
fn change(parent: &mut Bson, path: &str, value: Option<&Bson>) -> bool {
    let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
    let child = match (parent, rest, value) {
        (Bson::Document(fields), None, None) => {
            fields.remove(name);
            return true;
        }
        (Bson::Document(fields), _, None) => fields.get_mut(name),
        (Bson::Document(fields), _, Some(_)) => {
            Some(fields.entry(name).or_insert_with(|| doc! {}.into()))
        }
        (Bson::Array(elements), ..) => {
            name.parse().ok().and_then(|index: usize| elements.get_mut(index))
        }
        _ => None,
    };
    match (child, rest) {
        (None, _) => value.is_none(),
        (Some(child), Some(rest)) => change(child, rest, value),
        (Some(child), None) => {
            *child = value.cloned().unwrap_or(Bson::Null);
            true
        }
    }
}
