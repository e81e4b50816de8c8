//! Applies one batch of results to a target that exists, as the mode says.

use std::collections::HashSet;

use bson::{Bson, Document, RawArrayBuf, RawDocument, RawDocumentBuf, rawdoc};
use futures_util::TryStreamExt;
use mongodb::{ClientSession, options::FindOptions};
use shardmill_common::{Result, datum, job::Mode, key};

use super::{decision::PublishDecision, statements, updates};
use crate::{
    connection::{Connection, number},
    error::{DUPLICATE_KEY, DbError, DbResult},
};

/// What the server made of a batch. With no transaction, it keeps the rest of one that it refuses
/// in part.
pub struct BatchOutcome {
    /// How many of the results the target now has.
    pub applied: u64,
    pub refusal: Option<DbError>,
}

/// Returns how many of the results the target will have on commit.
pub async fn in_transaction(
    connection: &Connection,
    decision: &PublishDecision,
    results: &[&RawDocument],
    session: &mut ClientSession,
) -> DbResult<u64> {
    let upserts = !matches!(decision.mode, Mode::Insert | Mode::Set | Mode::Update);
    if upserts && !decision.routing_fields.is_empty() {
        delete_from_other_shards(connection, decision, results, session).await?;
    }
    let reply = connection.write_raw(command(decision, results)?, Some(session)).await?;
    if decision.mode == Mode::Update {
        return match updates::first_refused(&reply, results) {
            Some(refused) => Err(refused.error),
            None => Ok(results.len() as u64),
        };
    }
    statements::check_reply(&reply, results, &connection.namespace(&decision.target))?;
    Ok(number(&reply, "n"))
}

/// For a standalone server, in any mode but `update`. In a replay, the target may have some of the
/// results already.
pub async fn directly(
    connection: &Connection,
    decision: &PublishDecision,
    results: &[&RawDocument],
    is_replay: bool,
) -> DbResult<BatchOutcome> {
    let reply = connection.write_raw(command(decision, results)?, None).await?;
    let may_meet_its_own = is_replay && decision.mode == Mode::Insert;
    let mut outcome = BatchOutcome { applied: number(&reply, "n"), refusal: None };
    for error in statements::refusals(&reply, results, &connection.namespace(&decision.target)) {
        if may_meet_its_own && is_duplicate_id(&error) {
            outcome.applied += 1;
        } else if outcome.refusal.is_none() {
            outcome.refusal = Some(error);
        }
    }
    Ok(outcome)
}

fn is_duplicate_id(error: &DbError) -> bool {
    error.is(&[DUPLICATE_KEY]) && error.failure.message.contains("index: _id_ ")
}

fn command(decision: &PublishDecision, results: &[&RawDocument]) -> Result<RawDocumentBuf> {
    let target = &decision.target;
    let uuid = decision.target_uuid.as_ref();
    let command = match decision.mode {
        Mode::Insert => statements::insert(target, uuid, results),
        Mode::Set => statements::set_fields(target, uuid, results)?,
        Mode::Update => updates::command(decision, results, decision.is_ordered)?,
        Mode::Merge | Mode::Reduce | Mode::Replace => {
            let mut upserts = RawArrayBuf::new();
            for result in results {
                upserts.push(upsert(result, decision)?);
            }
            statements::update(target, uuid, results, upserts)
        }
    };
    Ok(statements::bypassing_validation(command, decision.bypasses_validation))
}

fn upsert(result: &RawDocument, decision: &PublishDecision) -> Result<RawDocumentBuf> {
    let filter = statements::selector(result, &decision.routing_fields)?;
    let has_dollar_field =
        result.iter_elements().flatten().any(|field| field.key().as_str().starts_with('$'));
    if !has_dollar_field && !decision.is_collated {
        return Ok(rawdoc! {"q": filter, "u": result.to_owned(), "upsert": true});
    }
    // A plain replacement cannot hold such a field, nor change `_id` to one that collates the same.
    let mut literal = Vec::new();
    datum::write_document(&mut literal, |out| datum::write_field("$literal", result.into(), out));
    let literal = RawDocumentBuf::from_bytes(literal)?;
    let replacement = rawdoc! {"$mergeObjects": [{"_id": "$_id"}, literal, {"_id": "$_id"}]};
    Ok(rawdoc! {"q": filter, "u": [{"$replaceWith": replacement}], "upsert": true})
}

/// `_id` is unique only within a shard, so an upsert under a new shard key would leave the old
/// document too.
async fn delete_from_other_shards(
    connection: &Connection,
    decision: &PublishDecision,
    results: &[&RawDocument],
    session: &mut ClientSession,
) -> DbResult<()> {
    let mut upserted = HashSet::new();
    for result in results {
        let selector = statements::selector(result, &decision.routing_fields)?;
        upserted.insert(key::encoded((&selector).into())?);
    }
    let mut deletes = RawArrayBuf::new();
    for stored in stored_shard_keys(connection, decision, results, session).await? {
        let selector = statements::selector(&stored, &decision.routing_fields)?;
        if !upserted.contains(&key::encoded((&selector).into())?) {
            deletes.push(rawdoc! {"q": selector, "limit": 1});
        }
    }
    if deletes.is_empty() {
        return Ok(());
    }
    let delete = rawdoc! {"delete": decision.target.as_str(), "deletes": deletes, "ordered": false};
    let reply = connection.write_raw(delete, Some(session)).await?;
    statements::check_reply(&reply, &[], &decision.target)
}

/// The `_id` and shard key of each document of the target that has the `_id` of a result.
async fn stored_shard_keys(
    connection: &Connection,
    decision: &PublishDecision,
    results: &[&RawDocument],
    session: &mut ClientSession,
) -> DbResult<Vec<RawDocumentBuf>> {
    let projection: Document =
        decision.routing_fields.iter().map(|field| (field.clone(), Bson::Int32(1))).collect();
    let comment = connection.comment.clone().map(Bson::String);
    let options = FindOptions::builder().projection(projection).comment(comment).build();
    let collection = connection.database.collection::<RawDocumentBuf>(&decision.target);
    let find = collection.find(statements::with_ids_of(results)?).with_options(options);
    let mut cursor = connection.classed(find.session(&mut *session).await)?;
    connection.classed(cursor.stream(session).try_collect().await)
}
