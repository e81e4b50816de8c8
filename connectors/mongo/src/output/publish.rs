//! Carries out a decision: by one rename, or in batches that each advance the journal.

use std::collections::HashSet;

use bson::{
    Binary, RawArrayBuf, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, doc, raw::CString,
    rawdoc,
};
use futures_util::TryStreamExt;
use mongodb::{ClientSession, options::FindOptions};
use shardmill_common::{Failure, Result, datum, job::Mode, key};

use super::{
    claim,
    lease::{Decision, Lease},
    staging,
    statements::{self, at_path, id_of},
    updates,
};
use crate::mongo::{
    catalog,
    connection::{Connection, Deployment, number},
    error::{Backoff, DUPLICATE_KEY, DbResult, NAMESPACE_EXISTS, retrying},
    reader::Reader,
};

/// Publishes what is left of `decision`. Returns how many results of mode `set` found no document.
pub async fn roll_forward(
    connection: &Connection,
    deployment: &Deployment,
    lease: &mut Lease,
    decision: &Decision,
    was_interrupted: bool,
) -> DbResult<u64> {
    let mut unmatched = 0;
    let is_missing = decision.target_uuid.is_none();
    let is_rename = decision.mode == Mode::Replace || (is_missing && decision.mode != Mode::Update);
    if is_rename {
        retrying(|| rename(connection, decision)).await?;
        lease.written = decision.documents;
    } else {
        if is_missing {
            let created = retrying(|| connection.write(doc! {"create": &decision.target})).await;
            created
                .map(drop)
                .or_else(|error| if error.is(&[NAMESPACE_EXISTS]) { Ok(()) } else { Err(error) })?;
        }
        let mut batches = Batches {
            connection,
            lease,
            decision,
            has_transactions: *deployment != Deployment::Standalone,
            unmatched: 0,
            is_in_doubt: was_interrupted,
            doubtful_until: 0,
        };
        let mut backoff = Backoff::default();
        loop {
            let written_before = batches.lease.written;
            // A transaction that is too large for the cache or its time limit fails as if by chance.
            let size = (decision.batch_documents >> backoff.failures).max(1);
            let Err(error) = batches.publish_rest(size).await else { break };
            if batches.lease.written > written_before {
                backoff.failures = backoff.failures.min(1);
            }
            backoff.absorb(error).await?;
            batches.is_in_doubt = true;
        }
        unmatched = batches.unmatched;
    }
    retrying(|| claim::record(connection, decision)).await?;
    retrying(|| lease.finish()).await?;
    if !is_rename {
        // If this fails, a later job does it.
        retrying(|| staging::discard(connection, &decision.staging.collection)).await.ok();
    }
    Ok(unmatched)
}

async fn rename(connection: &Connection, decision: &Decision) -> DbResult<()> {
    let mut rename = doc! {
        "renameCollection": connection.namespace(&decision.staging.collection),
        "to": connection.namespace(&decision.target),
        "collectionUUID": &decision.staging.uuid,
    };
    if let Some(uuid) = &decision.target_uuid {
        rename.insert("dropTarget", uuid);
    }
    let Err(error) = connection.on("admin").write(rename).await else { return Ok(()) };
    // A rename keeps the UUID, so this shows that an earlier try went through.
    let target = catalog::describe(connection, &decision.target).await?;
    if target.and_then(|target| target.uuid).as_ref() == Some(&decision.staging.uuid) {
        Ok(())
    } else {
        Err(error)
    }
}

struct Batches<'a> {
    connection: &'a Connection,
    lease: &'a mut Lease,
    decision: &'a Decision,
    has_transactions: bool,
    unmatched: u64,
    /// Without transactions, the batch after the journal's offset may have been written already.
    is_in_doubt: bool,
    doubtful_until: u64,
}

impl Batches<'_> {
    async fn publish_rest(&mut self, size: usize) -> DbResult<()> {
        let Decision { staging, documents: total, .. } = self.decision;
        let mut offset = self.lease.offset().await?;
        if offset == *total {
            return Ok(());
        }
        if self.is_in_doubt {
            self.doubtful_until = offset + self.decision.batch_documents as u64;
        }
        let find = doc! {
            "find": &staging.collection, "collectionUUID": &staging.uuid,
            "sort": {"_id": 1}, "skip": offset as i64, "batchSize": size as i64,
        };
        let reader = Reader::primary(self.connection);
        let mut cursor = reader.open(find, Some(size as u32)).await?;
        while let Some(batch) = cursor.next().await? {
            let documents = batch.documents()?.collect::<Result<Vec<_>>>()?;
            for mut rest in statements::batches(&documents, size) {
                while !rest.is_empty() {
                    let admitted;
                    (admitted, rest) = rest.split_at(self.lease.brake.admit(rest.len()).await);
                    self.publish_batch(admitted, offset).await?;
                    offset += admitted.len() as u64;
                    self.lease.written = offset;
                }
            }
        }
        if offset != *total {
            return Err(Failure::data(format!(
                "{} holds {offset} results where {total} were staged",
                staging.collection
            ))
            .into());
        }
        Ok(())
    }

    async fn publish_batch(&mut self, documents: &[&RawDocument], offset: u64) -> DbResult<()> {
        let (connection, end) = (self.connection, offset + documents.len() as u64);
        if !self.has_transactions && self.decision.mode == Mode::Update {
            return self.update_at_most_once(documents, offset).await;
        }
        let is_replay = !self.has_transactions && offset < self.doubtful_until;
        let mut write =
            Write { connection, decision: self.decision, transaction: None, is_replay, applied: 0 };
        if !self.has_transactions {
            // The other modes' writes can be repeated, so a crash between these two steps is harmless.
            let outcome = write.apply(documents).await;
            self.lease.written = offset + write.applied;
            outcome?;
            self.lease.advance(offset, end, None).await?;
        } else {
            let mut session = connection.session().await?;
            connection.classed(
                session.start_transaction().write_concern(connection.write_concern.clone()).await,
            )?;
            self.lease.advance(offset, end, Some(&mut session)).await?;
            write.transaction = Some(&mut session);
            write.apply(documents).await?;
            let applied = write.applied;
            connection.classed(session.commit_transaction().await)?;
            self.unmatched += (documents.len() as u64).saturating_sub(applied);
            return Ok(());
        }
        self.unmatched += (documents.len() as u64).saturating_sub(write.applied);
        Ok(())
    }

    async fn update_at_most_once(
        &mut self,
        documents: &[&RawDocument],
        offset: u64,
    ) -> DbResult<()> {
        // In order, so that a refusal says how many were applied.
        let command = updates::command(self.decision, documents, true)?;
        let command = statements::bypassing_validation(command, self.decision.bypasses_validation);
        self.lease.announce(offset, offset + documents.len() as u64).await?;
        let refusal = updates::refusal(&self.connection.write_raw(command, None).await?, documents);
        self.lease.written =
            offset + refusal.as_ref().map_or(documents.len(), |refusal| refusal.index) as u64;
        if refusal.as_ref().is_none_or(|refusal| !refusal.is_multi && !refusal.error.is_passing()) {
            self.lease.advance(offset, self.lease.written, None).await?;
        }
        refusal.map_or(Ok(()), |refusal| Err(refusal.error))
    }
}

/// One batch of results, applied to the target.
struct Write<'a> {
    connection: &'a Connection,
    decision: &'a Decision,
    transaction: Option<&'a mut ClientSession>,
    is_replay: bool,
    applied: u64,
}

impl Write<'_> {
    async fn apply(&mut self, documents: &[&RawDocument]) -> DbResult<()> {
        let Decision { target, target_uuid, mode, routing_fields, .. } = self.decision;
        let uuid = target_uuid.as_ref();
        let command = match mode {
            Mode::Insert => statements::insert(target, uuid, documents),
            Mode::Set => set_fields(target, uuid, documents)?,
            Mode::Update => updates::command(self.decision, documents, self.decision.is_ordered)?,
            _ => {
                if !routing_fields.is_empty() {
                    self.delete_from_other_shards(documents).await?;
                }
                let upserts = documents
                    .iter()
                    .map(|document| upsert(document, self.decision))
                    .collect::<Result<Vec<_>>>()?;
                statements::update(target, uuid, documents, upserts.iter().collect())
            }
        };
        // A repeated insert meets its own documents.
        let may_repeat = *mode == Mode::Insert && self.is_replay;
        let command = statements::bypassing_validation(command, self.decision.bypasses_validation);
        let reply = self.connection.write_raw(command, self.transaction.as_deref_mut()).await?;
        if *mode == Mode::Update {
            self.applied = documents.len() as u64;
            return updates::refusal(&reply, documents)
                .map_or(Ok(()), |refusal| Err(refusal.error));
        }
        let namespace = self.connection.namespace(target);
        let is_repeat = |error: &crate::mongo::error::DbError| {
            may_repeat
                && error.is(&[DUPLICATE_KEY])
                && error.failure.message.contains("index: _id_ ")
        };
        let (repeats, refusals): (Vec<_>, Vec<_>) =
            statements::refusals(&reply, documents, &namespace).partition(is_repeat);
        self.applied = number(&reply, "n") + repeats.len() as u64;
        refusals.into_iter().next().map_or(Ok(()), Err)
    }

    /// `_id` is unique only within a shard, so an upsert under a new shard key would leave the old document too.
    async fn delete_from_other_shards(&mut self, documents: &[&RawDocument]) -> DbResult<()> {
        let (connection, Decision { target, routing_fields, .. }) =
            (self.connection, self.decision);
        let session = self
            .transaction
            .as_deref_mut()
            .ok_or_else(|| Failure::internal("a sharded write has no transaction"))?;
        let address =
            |document: &RawDocument| key::encoded((&filter(document, routing_fields)?).into());
        let wanted =
            documents.iter().map(|document| address(document)).collect::<Result<HashSet<_>>>()?;
        let projection: bson::Document =
            routing_fields.iter().map(|field| (field.clone(), 1.into())).collect();
        let collection = connection.database.collection::<RawDocumentBuf>(target);
        let options = FindOptions::builder()
            .projection(projection)
            .comment(connection.comment.clone().map(Into::into));
        let finding = collection
            .find(statements::with_ids_of(documents)?)
            .with_options(options.build())
            .session(&mut *session);
        let stored: Vec<_> = connection
            .classed(connection.classed(finding.await)?.stream(session).try_collect().await)?;

        let mut deletes = RawArrayBuf::new();
        for document in &stored {
            if !wanted.contains(&address(document)?) {
                deletes.push(rawdoc! {"q": filter(document, routing_fields)?, "limit": 1});
            }
        }
        if !deletes.is_empty() {
            let delete = rawdoc! {"delete": target.as_str(), "deletes": deletes, "ordered": false};
            let reply = connection.write_raw(delete, Some(session)).await?;
            statements::refusals(&reply, &[], target).next().map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

/// Selects the document with this `_id` and shard key. `$eq` keeps a key that looks like a query a key.
fn filter(document: &RawDocument, routing_fields: &[String]) -> Result<RawDocumentBuf> {
    let mut filter = rawdoc! {"_id": {"$eq": RawBson::from(id_of(document)?)}};
    for field in routing_fields.iter().filter(|field| !field.starts_with("_id.")) {
        let value = at_path(document, field).unwrap_or(RawBsonRef::Null);
        filter.append(CString::try_from(field.as_str())?, rawdoc! {"$eq": RawBson::from(value)});
    }
    Ok(filter)
}

fn upsert(document: &RawDocument, decision: &Decision) -> Result<RawDocumentBuf> {
    let filter = filter(document, &decision.routing_fields)?;
    let has_dollar_field =
        document.iter_elements().flatten().any(|field| field.key().as_str().starts_with('$'));
    // A plain replacement cannot hold such a field, nor change `_id` to another that only collates the same.
    if has_dollar_field || decision.is_collated {
        let mut literal = Vec::new();
        datum::write_document(&mut literal, |out| {
            datum::write_field("$literal", document.into(), out)
        });
        let literal = RawDocumentBuf::from_bytes(literal)?;
        let replace = rawdoc! {"$replaceWith": {"$mergeObjects": [{"_id": "$_id"}, literal, {"_id": "$_id"}]}};
        return Ok(rawdoc! {"q": filter, "u": [replace], "upsert": true});
    }
    Ok(rawdoc! {"q": filter, "u": document.to_owned(), "upsert": true})
}

/// The update for results of the form `{_id, value: {field: ...}}`.
pub fn set_fields(
    collection: &str,
    uuid: Option<&Binary>,
    documents: &[&RawDocument],
) -> Result<RawDocumentBuf> {
    let mut updates = RawArrayBuf::new();
    for document in documents {
        updates.push(rawdoc! {"q": filter(document, &[])?, "u": {"$set": document.get_document("value")?.to_owned()}});
    }
    Ok(statements::update(collection, uuid, documents, updates))
}
