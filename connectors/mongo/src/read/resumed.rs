//! Reads a split in order of `_id`, from any document on.
//!
//! No write changes an `_id`, so "the parts before this one, and this one up to that `_id`" always
//! means the same documents.

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc, rawdoc};
use shardmill_common::{Failure, Result, key::Order};
use shardmill_connectors::by_task::{MarkedRecord, ResumedRead};
use tokio::sync::mpsc;

use super::{dropped_during_the_job, find::FindBuilder, reader};
use crate::{
    clients::Clients,
    codes::{NAMESPACE_NOT_FOUND, SNAPSHOT_GONE, UUID_MISMATCH},
    error::DbResult,
    input::MongoInput,
    planned::{CollectionSplit, PlannedCollection},
    reader::Reader,
    route::MongoRoute,
};

/// It is stored, as a split's position.
#[derive(serde::Deserialize)]
struct PartAndId {
    part: usize,
    id: Bson,
}

pub async fn read_on(
    clients: &Clients,
    input: &MongoInput,
    request: ResumedRead,
    out: &mpsc::Sender<Vec<MarkedRecord>>,
) -> Result<()> {
    let planned: &PlannedCollection = &request.read.planned.decode()?;
    let route = &MongoRoute::decode(&request.read.route)?;
    let connection = clients.for_reading_by(input, route).await?;
    let mut reader = reader(&connection, input, planned, route)?;
    // What has been committed cannot be read again, so there can be no check afterwards.
    if let Some(time) = planned.cluster_time.as_ref().filter(|_| planned.sharded) {
        reader.snapshot_after(time)?;
    }
    let finds = match &request.only_keys {
        Some(keys) => FindBuilder::of_only(input, planned, keys),
        None => FindBuilder::new(input, planned, request.read.fields.as_deref()),
    };
    let after = request.after.map(|it| bson::deserialize_from_slice(it.as_bytes())).transpose()?;
    let order = Order::new(planned.collation.as_ref().or(planned.own_collation.as_ref()))?;
    let read = OrderedRead { reader, order, batch_documents: planned.batch_documents, out };

    let [split] = &request.read.splits[..] else {
        return Err(Failure::internal("several splits were to be read from one position"));
    };
    for (number, part) in split.decode::<CollectionSplit>()?.parts.iter().enumerate() {
        let mut find = finds.for_part(part, false);
        match &after {
            Some(PartAndId { part, .. }) if number < *part => continue,
            Some(PartAndId { part, id }) if number == *part => {
                // A plain `$gt` would match only values of the same type.
                let is_later = doc! {"$expr": {"$gt": ["$_id", {"$literal": id}]}};
                let filter = find.remove("filter");
                find.insert("filter", doc! {"$and": [filter, is_later]});
            }
            _ => {}
        }
        read.send(find, number).await.map_err(|error| match error {
            _ if error.is(&SNAPSHOT_GONE) => Failure::unavailable(error.failure),
            _ if error.is(&[UUID_MISMATCH, NAMESPACE_NOT_FOUND]) => dropped_during_the_job(planned),
            _ => error.failure.during(format_args!("reading {}", planned.namespace)),
        })?;
    }
    Ok(())
}

struct OrderedRead<'a> {
    reader: Reader,
    /// That by which the server sorts.
    order: Order,
    batch_documents: u32,
    out: &'a mpsc::Sender<Vec<MarkedRecord>>,
}

impl OrderedRead<'_> {
    async fn send(&self, mut find: Document, part: usize) -> DbResult<()> {
        find.extend(
            doc! {"sort": {"_id": 1}, "allowDiskUse": true, "batchSize": self.batch_documents},
        );
        let mut cursor = self.reader.open(find, Some(self.batch_documents)).await?;
        // Each document waits for the next, which may have an equal `_id`: on another shard, or
        // under the filter's collation.
        let mut waiting: Option<(Vec<u8>, MarkedRecord)> = None;
        while let Some(batch) = cursor.next().await? {
            let mut records = Vec::new();
            for document in batch.documents()? {
                let (key, record) = self.mark(document?, part)?;
                if let Some((earlier_key, mut earlier)) = waiting.take() {
                    earlier.position.take_if(|_| earlier_key == key);
                    records.push(earlier);
                }
                waiting = Some((key, record));
            }
            self.out.send(records).await.map_err(|_| Failure::stopped())?;
        }
        let last = Vec::from_iter(waiting.map(|(_, record)| record));
        Ok(self.out.send(last).await.map_err(|_| Failure::stopped())?)
    }

    fn mark(&self, document: &RawDocument, part: usize) -> Result<(Vec<u8>, MarkedRecord)> {
        let id = document.get("_id")?.ok_or_else(|| Failure::data("a document has no _id"))?;
        let position: RawDocumentBuf = rawdoc! {"part": part as i64, "id": bson::RawBson::from(id)};
        let record = MarkedRecord { content: Ok(document.to_owned()), position: Some(position) };
        Ok((self.order.encoded(id)?, record))
    }
}
