//! The writes of one refresh, to the state and to the target.

use std::collections::HashSet;

use bson::{Binary, RawArrayBuf, RawDocument, RawDocumentBuf, doc, raw::cstr, rawdoc};
use mongodb::ClientSession;
use shardmill_common::{Failure, Result, datum, key};
use shardmill_connectors::incremental::{CommitEnd, Refresh};

use super::v1::{self, CHECKPOINT, CheckpointV1};
use crate::{
    connection::Connection,
    error::DbResult,
    output::{
        definition::{TargetDefinition, TargetSharding},
        settings::MongoOutput,
        statements,
    },
};

const MAX_STATEMENTS: usize = 10_000;

pub struct RefreshTransaction<'a> {
    pub connection: &'a Connection,
    pub output: &'a MongoOutput,
    pub definition: &'a TargetDefinition,
    /// The name of the state's collection.
    pub state: &'a str,
    pub last: &'a CheckpointV1,
    pub next: &'a CheckpointV1,
    pub refresh: &'a Refresh,
}

/// What the target's documents undergo, in this order.
#[derive(Default)]
struct TargetWrites<'a> {
    /// Each is `{_id}`.
    deleted: Vec<RawDocumentBuf>,
    replaced: Vec<&'a RawDocument>,
    inserted: Vec<&'a RawDocument>,
}

impl RefreshTransaction<'_> {
    pub async fn run(&self, session: &mut ClientSession) -> DbResult<CommitEnd> {
        self.connection.begin(session).await?;
        let outcome = self.write_and_commit(session).await;
        self.connection.abort(session).await;
        outcome
    }

    async fn write_and_commit(&self, session: &mut ClientSession) -> DbResult<CommitEnd> {
        let unchanged = doc! {"_id": CHECKPOINT, "revision": self.last.revision};
        let replace = doc! {"q": unchanged, "u": self.next.to_document()?};
        let update = doc! {"update": self.state, "updates": [replace]};
        if self.connection.write_counted(update.try_into()?, Some(session)).await? == 0 {
            return Ok(CommitEnd::Overtaken);
        }
        self.write_pages(session).await?;
        self.write_results(session).await?;
        self.connection.commit(session).await?;
        Ok(CommitEnd::Committed)
    }

    async fn write_pages(&self, session: &mut ClientSession) -> DbResult<()> {
        let removed = self.refresh.removed_pages.iter().map(|&id| rawdoc! {"_id": id as i64});
        self.delete(self.state, None, &Vec::from_iter(removed), session).await?;

        let pages = self.refresh.written_pages.iter().map(|(id, data)| v1::page(*id, data));
        let pages = pages.collect::<Result<Vec<_>>>()?;
        for batch in statements::batches(&borrowed(&pages), MAX_STATEMENTS) {
            let update = statements::update(self.state, None, batch, upserts(batch)?);
            self.connection.write_counted(update, Some(session)).await?;
        }
        Ok(())
    }

    async fn write_results(&self, session: &mut ClientSession) -> DbResult<()> {
        let TargetWrites { deleted, replaced, inserted } = self.target_writes()?;
        let (target, uuid) = (self.output.uri.collection.as_str(), Some(&self.last.target));
        if self.delete(target, uuid, &deleted, session).await? != deleted.len() as u64 {
            return Err(Failure::outdated("several of its documents had the same _id").into());
        }
        for batch in statements::batches(&replaced, MAX_STATEMENTS) {
            let update = statements::update(target, uuid, batch, upserts(batch)?);
            self.write_to_target(update, batch, session).await?;
        }
        if self.may_span_shards() && self.repeats_an_id(&inserted, session).await? {
            return Err(Failure::outdated("two results would have had the same _id").into());
        }
        for batch in statements::batches(&inserted, MAX_STATEMENTS) {
            self.write_to_target(statements::insert(target, uuid, batch), batch, session).await?;
        }
        Ok(())
    }

    /// Whether two results with one `_id` might go to different shards, where no index would notice.
    fn may_span_shards(&self) -> bool {
        !self.definition.routing_fields().is_empty()
            || matches!(self.definition.sharding, TargetSharding::Hidden)
    }

    /// If it is so, the transaction must not commit.
    async fn repeats_an_id(
        &self,
        results: &[&RawDocument],
        session: &mut ClientSession,
    ) -> DbResult<bool> {
        let mut distinct = HashSet::new();
        let mut ids = Vec::new();
        for result in results {
            let id = statements::id_of(result)?;
            distinct.insert(key::encoded(id)?);
            ids.push(rawdoc! {"_id": bson::RawBson::from(id)});
        }
        let target = &self.output.uri.collection;
        Ok(distinct.len() < ids.len()
            || self.delete(target, Some(&self.last.target), &ids, session).await? > 0)
    }

    fn target_writes(&self) -> Result<TargetWrites<'_>> {
        let Refresh { old_results, new_results, .. } = self.refresh;
        // As bytes, since a replacement cannot turn an `_id` of 1 into one of 1.0.
        let mut old: HashSet<_> =
            old_results.iter().map(|id| datum::of(id.as_raw_bson_ref())).collect();
        // Otherwise a replacement might have to change shards, or wait for another's unique value.
        let can_replace = self.definition.unique_indexes().is_empty() && !self.may_span_shards();
        let mut writes = TargetWrites::default();
        for result in new_results {
            if can_replace && old.remove(&datum::of(statements::id_of(result)?)) {
                writes.replaced.push(result);
            } else {
                writes.inserted.push(result);
            }
        }
        for id in old_results.iter().filter(|id| old.contains(&datum::of(id.as_raw_bson_ref()))) {
            writes.deleted.push(rawdoc! {"_id": id.clone()});
        }
        Ok(writes)
    }

    /// Deletes the documents that have the `_id` of one of `keys`. Returns their number.
    async fn delete(
        &self,
        collection: &str,
        uuid: Option<&Binary>,
        keys: &[RawDocumentBuf],
        session: &mut ClientSession,
    ) -> DbResult<u64> {
        let mut deleted = 0;
        for batch in statements::batches(&borrowed(keys), MAX_STATEMENTS) {
            let statement = doc! {"q": statements::with_ids_of(batch)?, "limit": 0};
            let mut delete = doc! {"delete": collection, "deletes": [statement]};
            delete.extend(uuid.map(|uuid| ("collectionUUID".to_owned(), uuid.clone().into())));
            deleted += self.connection.write_counted(delete.try_into()?, Some(session)).await?;
        }
        Ok(deleted)
    }

    async fn write_to_target(
        &self,
        command: RawDocumentBuf,
        results: &[&RawDocument],
        session: &mut ClientSession,
    ) -> DbResult<()> {
        let command = statements::bypassing_validation(command, self.output.bypasses_validation);
        let reply = self.connection.write_raw(command, Some(session)).await?;
        statements::check_reply(&reply, results, &self.output.uri.namespace())
    }
}

fn upserts(documents: &[&RawDocument]) -> Result<RawArrayBuf> {
    let mut upserts = RawArrayBuf::new();
    for &document in documents {
        let mut upsert = rawdoc! {"q": statements::selector(document, &[])?, "upsert": true};
        upsert.append(cstr!("u"), document);
        upserts.push(upsert);
    }
    Ok(upserts)
}

fn borrowed(documents: &[RawDocumentBuf]) -> Vec<&RawDocument> {
    documents.iter().map(AsRef::as_ref).collect()
}
