//! Applies one batch of results to a target that exists, as the mode says.

use std::collections::HashSet;

use bson::{
    Bson, Document, RawArrayBuf, RawBson, RawDocument, RawDocumentBuf, doc, raw::cstr, rawbson,
    rawdoc,
};
use futures_util::TryStreamExt;
use mongodb::{ClientSession, options::FindOptions};
use shardmill_common::{Failure, Result, datum, job::Mode, json, key, protocol::WriteCounts};

use super::{rules::WriteRules, set, statements, unchanged::UnchangedFilter, updates};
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
    pub writes: WriteCounts,
    pub refusal: Option<DbError>,
}

/// Applies batches in transactions.
pub struct Applier {
    pub connection: Connection,
    pub rules: WriteRules,
    unchanged: UnchangedFilter,
}

impl Applier {
    pub fn new(connection: &Connection, rules: &WriteRules) -> Self {
        Self {
            connection: connection.clone(),
            rules: rules.clone(),
            unchanged: UnchangedFilter::default(),
        }
    }

    pub async fn in_transaction(
        &self,
        results: &[&RawDocument],
        session: &mut ClientSession,
    ) -> DbResult<WriteCounts> {
        let Self { connection, rules, .. } = self;
        delete_from_other_shards(connection, rules, results, Some(session)).await?;
        let converted = self.with_stored_types(results, Some(session)).await?;
        let changed = &self.without_unchanged(&converted_or(&converted, results), session).await?;
        let same = (results.len() - changed.len()) as u64;
        let unwritten = WriteCounts { results: same, matched: same, ..WriteCounts::default() };
        if changed.is_empty() {
            return Ok(unwritten);
        }
        let reply = connection.write_raw(command(rules, changed)?, Some(session)).await?;
        if rules.mode != Mode::Update {
            statements::check_reply(&reply, changed, &connection.namespace(&rules.target))?;
        } else if let Some(refused) = updates::first_refused(&reply, changed) {
            return Err(refused.error);
        }
        Ok(unwritten + counts_in(&reply, rules.mode, changed.len()))
    }

    /// Empty unless the job keeps number types.
    pub async fn with_stored_types(
        &self,
        results: &[&RawDocument],
        transaction: Option<&mut ClientSession>,
    ) -> DbResult<Vec<RawDocumentBuf>> {
        if !self.rules.keeps_number_types {
            return Ok(Vec::new());
        }
        like_stored(&self.connection, &self.rules.target, results, transaction).await
    }

    /// For results that no check of staging has seen. The server would take a missing field of the
    /// shard key for null.
    pub fn check_routable(&self, results: &[&RawDocument]) -> Result<()> {
        if matches!(self.rules.mode, Mode::Set | Mode::Update) {
            return Ok(());
        }
        for field in &self.rules.routing_fields {
            if let Some(result) = results.iter().find(|it| statements::at_path(it, field).is_none())
            {
                let key = json::brief(statements::id_of(result)?);
                let refusal =
                    statements::cannot_take(&self.connection.namespace(&self.rules.target), &key);
                return Err(Failure::data(format!("its shard key field {field} is missing"))
                    .during(refusal));
            }
        }
        Ok(())
    }

    async fn without_unchanged<'r>(
        &self,
        results: &[&'r RawDocument],
        session: &mut ClientSession,
    ) -> DbResult<Vec<&'r RawDocument>> {
        if !matches!(self.rules.mode, Mode::Merge | Mode::Reduce) || !self.unchanged.is_due() {
            return Ok(results.to_vec());
        }
        // A larger document cannot be the same, and a batch of such might not fit in memory.
        let largest = results.iter().map(|result| result.as_bytes().len()).max().unwrap_or(0);
        let mut filter = statements::with_ids_of(results)?;
        filter.insert("$expr", doc! {"$lte": [{"$bsonSize": "$$ROOT"}, largest as i64]});
        let stored = find(&self.connection, &self.rules.target, filter, None, session).await?;
        Ok(self.unchanged.changed(results, &stored))
    }
}

/// What the reply to a write of so many results says of them.
pub fn counts_in(reply: &Document, mode: Mode, results: usize) -> WriteCounts {
    let written = number(reply, "n");
    let upserted = reply.get_array("upserted").map_or(0, Vec::len) as u64;
    let inserted = if mode == Mode::Insert { written } else { upserted };
    WriteCounts {
        results: results as u64,
        matched: written.saturating_sub(inserted),
        modified: number(reply, "nModified"),
        inserted,
        retried: 0,
    }
}

/// The results of mode `set`, with the number types that their documents have in `collection`.
pub async fn like_stored(
    connection: &Connection,
    collection: &str,
    results: &[&RawDocument],
    transaction: Option<&mut ClientSession>,
) -> DbResult<Vec<RawDocumentBuf>> {
    let session = match transaction {
        Some(session) => session,
        None => &mut connection.session().await?,
    };
    let projection = Some(set::projection(results)?);
    let stored =
        find(connection, collection, statements::with_ids_of(results)?, projection, session)
            .await?;
    Ok(set::with_stored_types(results, &stored)?)
}

pub fn converted_or<'r>(
    converted: &'r [RawDocumentBuf],
    results: &[&'r RawDocument],
) -> Vec<&'r RawDocument> {
    if converted.is_empty() {
        results.to_vec()
    } else {
        converted.iter().map(AsRef::as_ref).collect()
    }
}

/// With no transaction, in any mode but `update`. In a replay, the target may have some of the
/// results already.
pub async fn directly(
    applier: &Applier,
    results: &[&RawDocument],
    is_replay: bool,
) -> DbResult<BatchOutcome> {
    let Applier { connection, rules, .. } = applier;
    let converted = applier.with_stored_types(results, None).await?;
    let results = &converted_or(&converted, results);
    delete_from_other_shards(connection, rules, results, None).await?;
    let mut reply = connection.write_raw(command(rules, results)?, None).await?;
    if matches!(rules.mode, Mode::Merge | Mode::Reduce) {
        // To the server, even another type of number is a change of the shard key.
        let refused = write_errors(&reply).filter(|it| it.error.is(&[ILLEGAL_OPERATION]));
        let in_the_way: Vec<_> = refused.filter_map(|it| results.get(it.index).copied()).collect();
        if !in_the_way.is_empty() {
            delete(connection, rules, &in_the_way, None).await?;
            reply = connection.write_raw(command(rules, results)?, None).await?;
        }
    }
    let may_meet_its_own = is_replay && rules.mode == Mode::Insert;
    let mut outcome = BatchOutcome {
        applied: number(&reply, "n"),
        writes: counts_in(&reply, rules.mode, results.len()),
        refusal: None,
    };
    for error in statements::refusals(&reply, results, &connection.namespace(&rules.target)) {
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

fn command(rules: &WriteRules, results: &[&RawDocument]) -> Result<RawDocumentBuf> {
    let target = &rules.target;
    let uuid = rules.target_uuid.as_ref();
    let command = match rules.mode {
        Mode::Insert => statements::insert(target, uuid, results),
        Mode::Set => set::command(target, uuid, results)?,
        Mode::Update => updates::command(rules, results, rules.is_ordered)?,
        Mode::Merge | Mode::Reduce | Mode::Replace => {
            let mut upserts = RawArrayBuf::new();
            for result in results {
                upserts.push(upsert(result, rules)?);
            }
            statements::update(target, uuid, results, upserts)
        }
    };
    Ok(statements::bypassing_validation(command, rules.bypasses_validation))
}

fn upsert(result: &RawDocument, rules: &WriteRules) -> Result<RawDocumentBuf> {
    let filter = statements::selector(result, &rules.routing_fields)?;
    let mut statement = rawdoc! {"q": filter, "upsert": true};
    let is_routed = !rules.routing_fields.is_empty();
    if rules.is_collated && is_routed {
        // Only so can mongos route by text. A document that differs in its spelling is gone by now.
        statement.append(cstr!("collation"), rawdoc! {"locale": "simple"});
    }
    statement.append(cstr!("u"), replacement(result, rules.is_collated && !is_routed)?);
    Ok(statement)
}

/// The update that makes a document `result`. `may_respell_id` says that their `_id`s may be equal
/// only under a collation.
pub fn replacement(result: &RawDocument, may_respell_id: bool) -> Result<RawBson> {
    let has_dollar_field =
        result.iter_elements().flatten().any(|field| field.key().as_str().starts_with('$'));
    if !has_dollar_field && !may_respell_id {
        return Ok(result.to_owned().into());
    }
    // A plain replacement cannot hold such a field, nor change `_id` to one that collates the same.
    let mut literal = Vec::new();
    datum::write_document(&mut literal, |out| datum::write_field("$literal", result.into(), out));
    let literal = RawDocumentBuf::from_bytes(literal)?;
    let replacement = rawdoc! {"$mergeObjects": [{"_id": "$_id"}, literal, {"_id": "$_id"}]};
    Ok(rawbson!([{"$replaceWith": replacement}]))
}

/// `_id` is unique only within a shard, so an upsert under a new shard key would leave the old
/// document too.
async fn delete_from_other_shards(
    connection: &Connection,
    rules: &WriteRules,
    results: &[&RawDocument],
    mut transaction: Option<&mut ClientSession>,
) -> DbResult<()> {
    if !matches!(rules.mode, Mode::Merge | Mode::Reduce) || rules.routing_fields.is_empty() {
        return Ok(());
    }
    let stored = match transaction.as_deref_mut() {
        Some(session) => stored_shard_keys(connection, rules, results, session).await?,
        None => {
            let session = &mut connection.session().await?;
            stored_shard_keys(connection, rules, results, session).await?
        }
    };
    let mut upserted = HashSet::new();
    for result in results {
        let selector = statements::selector(result, &rules.routing_fields)?;
        upserted.insert(key::encoded((&selector).into())?);
    }
    let mut elsewhere: Vec<&RawDocument> = Vec::new();
    for stored in &stored {
        let selector = statements::selector(stored, &rules.routing_fields)?;
        if !upserted.contains(&key::encoded((&selector).into())?) {
            elsewhere.push(stored);
        }
    }
    if elsewhere.is_empty() {
        return Ok(());
    }
    delete(connection, rules, &elsewhere, transaction).await
}

/// Deletes what the target has under the `_id` and shard key of each of `documents`.
async fn delete(
    connection: &Connection,
    rules: &WriteRules,
    documents: &[&RawDocument],
    transaction: Option<&mut ClientSession>,
) -> DbResult<()> {
    let mut deletes = RawArrayBuf::new();
    for document in documents {
        let selector = statements::selector(document, &rules.routing_fields)?;
        deletes.push(rawdoc! {"q": selector, "limit": 1});
    }
    let delete = rawdoc! {"delete": rules.target.as_str(), "deletes": deletes, "ordered": false};
    let reply = connection.write_raw(delete, transaction).await?;
    statements::check_reply(&reply, &[], &rules.target)
}

/// The `_id` and shard key of each document of the target that has the `_id` of a result.
async fn stored_shard_keys(
    connection: &Connection,
    rules: &WriteRules,
    results: &[&RawDocument],
    session: &mut ClientSession,
) -> DbResult<Vec<RawDocumentBuf>> {
    let projection: Document =
        rules.routing_fields.iter().map(|field| (field.clone(), Bson::Int32(1))).collect();
    find(connection, &rules.target, statements::with_ids_of(results)?, Some(projection), session)
        .await
}

async fn find(
    connection: &Connection,
    collection: &str,
    filter: Document,
    projection: Option<Document>,
    session: &mut ClientSession,
) -> DbResult<Vec<RawDocumentBuf>> {
    let comment = connection.comment.clone().map(Bson::String);
    let options = FindOptions::builder().projection(projection).comment(comment);
    let options = options.batch_size(i32::MAX as u32).build();
    let collection = connection.database.collection::<RawDocumentBuf>(collection);
    let find = collection.find(filter).with_options(options);
    let mut cursor = connection.answer(find.session(&mut *session)).await?;
    connection.answer(cursor.stream(session).try_collect()).await
}
