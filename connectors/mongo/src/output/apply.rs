//! Applies one batch of results to a target that exists, as the mode says.

use std::collections::HashSet;

use bson::{
    Bson, Document, RawArrayBuf, RawDocument, RawDocumentBuf, doc, raw::cstr, rawbson, rawdoc,
};
use futures_util::TryStreamExt;
use mongodb::{ClientSession, options::FindOptions};
use shardmill_common::{Result, datum, job::Mode, key};

use super::{decision::PublishDecision, statements, unchanged::UnchangedFilter, updates};
use crate::{
    codes::{DUPLICATE_KEY, ILLEGAL_OPERATION},
    connection::{Connection, number, write_errors},
    error::{DbError, DbResult},
};

/// What the server made of a batch. With no transaction, it keeps the rest of one that it refuses
/// in part.
pub struct BatchOutcome {
    /// How many of the results the target now has.
    pub applied: u64,
    pub refusal: Option<DbError>,
}

/// Applies the batches of one decision.
pub struct Applier<'a> {
    pub connection: &'a Connection,
    decision: &'a PublishDecision,
    unchanged: UnchangedFilter,
}

impl<'a> Applier<'a> {
    pub fn new(connection: &'a Connection, decision: &'a PublishDecision) -> Self {
        Self { connection, decision, unchanged: UnchangedFilter::default() }
    }

    /// Returns how many of the results found no document, in mode `set`.
    pub async fn in_transaction(
        &self,
        results: &[&RawDocument],
        session: &mut ClientSession,
    ) -> DbResult<u64> {
        let Self { connection, decision, .. } = *self;
        delete_from_other_shards(connection, decision, results, Some(session)).await?;
        let results = &self.without_unchanged(results, session).await?;
        if results.is_empty() {
            return Ok(0);
        }
        let reply = connection.write_raw(command(decision, results)?, Some(session)).await?;
        if decision.mode == Mode::Update {
            return updates::first_refused(&reply, results)
                .map_or(Ok(0), |refused| Err(refused.error));
        }
        statements::check_reply(&reply, results, &connection.namespace(&decision.target))?;
        Ok((results.len() as u64).saturating_sub(number(&reply, "n")))
    }

    async fn without_unchanged<'r>(
        &self,
        results: &[&'r RawDocument],
        session: &mut ClientSession,
    ) -> DbResult<Vec<&'r RawDocument>> {
        if !matches!(self.decision.mode, Mode::Merge | Mode::Reduce) || !self.unchanged.is_due() {
            return Ok(results.to_vec());
        }
        // A larger document cannot be the same, and a batch of such might not fit in memory.
        let largest = results.iter().map(|result| result.as_bytes().len()).max().unwrap_or(0);
        let mut filter = statements::with_ids_of(results)?;
        filter.insert("$expr", doc! {"$lte": [{"$bsonSize": "$$ROOT"}, largest as i64]});
        let stored = find(self.connection, self.decision, filter, None, session).await?;
        Ok(self.unchanged.changed(results, &stored))
    }
}

/// With no transaction, in any mode but `update`. In a replay, the target may have some of the
/// results already.
pub async fn directly(
    connection: &Connection,
    decision: &PublishDecision,
    results: &[&RawDocument],
    is_replay: bool,
) -> DbResult<BatchOutcome> {
    delete_from_other_shards(connection, decision, results, None).await?;
    let mut reply = connection.write_raw(command(decision, results)?, None).await?;
    if matches!(decision.mode, Mode::Merge | Mode::Reduce) {
        // To the server, even another type of number is a change of the shard key.
        let refused = write_errors(&reply).filter(|it| it.error.is(&[ILLEGAL_OPERATION]));
        let in_the_way: Vec<_> = refused.filter_map(|it| results.get(it.index).copied()).collect();
        if !in_the_way.is_empty() {
            delete(connection, decision, &in_the_way, None).await?;
            reply = connection.write_raw(command(decision, results)?, None).await?;
        }
    }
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
    let mut statement = rawdoc! {"q": filter, "upsert": true};
    let is_routed = !decision.routing_fields.is_empty();
    if decision.is_collated && is_routed {
        // Only so can mongos route by text. A document that differs in its spelling is gone by now.
        statement.append(cstr!("collation"), rawdoc! {"locale": "simple"});
    }
    if !has_dollar_field && (!decision.is_collated || is_routed) {
        statement.append(cstr!("u"), result);
        return Ok(statement);
    }
    // A plain replacement cannot hold such a field, nor change `_id` to one that collates the same.
    let mut literal = Vec::new();
    datum::write_document(&mut literal, |out| datum::write_field("$literal", result.into(), out));
    let literal = RawDocumentBuf::from_bytes(literal)?;
    let replacement = rawdoc! {"$mergeObjects": [{"_id": "$_id"}, literal, {"_id": "$_id"}]};
    statement.append(cstr!("u"), rawbson!([{"$replaceWith": replacement}]));
    Ok(statement)
}

/// `_id` is unique only within a shard, so an upsert under a new shard key would leave the old
/// document too.
async fn delete_from_other_shards(
    connection: &Connection,
    decision: &PublishDecision,
    results: &[&RawDocument],
    mut transaction: Option<&mut ClientSession>,
) -> DbResult<()> {
    if !matches!(decision.mode, Mode::Merge | Mode::Reduce) || decision.routing_fields.is_empty() {
        return Ok(());
    }
    let stored = match transaction.as_deref_mut() {
        Some(session) => stored_shard_keys(connection, decision, results, session).await?,
        None => {
            let session = &mut connection.session().await?;
            stored_shard_keys(connection, decision, results, session).await?
        }
    };
    let mut upserted = HashSet::new();
    for result in results {
        let selector = statements::selector(result, &decision.routing_fields)?;
        upserted.insert(key::encoded((&selector).into())?);
    }
    let mut elsewhere: Vec<&RawDocument> = Vec::new();
    for stored in &stored {
        let selector = statements::selector(stored, &decision.routing_fields)?;
        if !upserted.contains(&key::encoded((&selector).into())?) {
            elsewhere.push(stored);
        }
    }
    if elsewhere.is_empty() {
        return Ok(());
    }
    delete(connection, decision, &elsewhere, transaction).await
}

/// Deletes what the target has under the `_id` and shard key of each of `documents`.
async fn delete(
    connection: &Connection,
    decision: &PublishDecision,
    documents: &[&RawDocument],
    transaction: Option<&mut ClientSession>,
) -> DbResult<()> {
    let mut deletes = RawArrayBuf::new();
    for document in documents {
        let selector = statements::selector(document, &decision.routing_fields)?;
        deletes.push(rawdoc! {"q": selector, "limit": 1});
    }
    let delete = rawdoc! {"delete": decision.target.as_str(), "deletes": deletes, "ordered": false};
    let reply = connection.write_raw(delete, transaction).await?;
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
    find(connection, decision, statements::with_ids_of(results)?, Some(projection), session).await
}

async fn find(
    connection: &Connection,
    decision: &PublishDecision,
    filter: Document,
    projection: Option<Document>,
    session: &mut ClientSession,
) -> DbResult<Vec<RawDocumentBuf>> {
    let comment = connection.comment.clone().map(Bson::String);
    let options = FindOptions::builder().projection(projection).comment(comment);
    let options = options.batch_size(decision.batch_documents as u32 + 1).build();
    let collection = connection.database.collection::<RawDocumentBuf>(&decision.target);
    let find = collection.find(filter).with_options(options);
    let mut cursor = connection.answer(find.session(&mut *session)).await?;
    connection.answer(cursor.stream(session).try_collect()).await
}
