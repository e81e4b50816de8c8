//! Collection scans that start and end at record ids.
//!
//! A server numbers a collection's records as it inserts them, and a scan meets them in that order.
//! `$_startAt` has a scan begin after a given id, and `$_requestResumeToken` has each reply say
//! which id it reached. Both are internal to MongoDB, and mongos refuses them. A server that lacks
//! them fails [`cut`], and is read by index ranges.

use bson::{Document, doc, oid::ObjectId};
use shardmill_common::{
    Failure,
    batch::{Batch, HoldsDocuments},
};
use tokio::sync::mpsc;

use crate::{
    clients::Clients, connection::Connection, error::DbResult, input::MongoInput,
    planned::RecordRange, reader::Reader, route::MongoRoute,
};

/// No record has this id, or a lower one.
const BEFORE_FIRST: i64 = 0;
/// Bounds the size of a plan and the time to make it, where deletions have left ids sparse.
const MAX_RANGES: usize = 10_000;

/// Cuts the input on one member into ranges that each hold at most `span` of its present records.
pub async fn cut(
    clients: &Clients,
    input: &MongoInput,
    member: &MongoRoute,
    span: u64,
) -> DbResult<Vec<RecordRange>> {
    let connection = clients.for_reading_by(input, member).await?;
    let process = process_id(&connection).await?;
    let first_after = async |after| {
        let mut find = doc! {"find": &input.uri.collection, "hint": {"$natural": 1}};
        start_after(&mut find, after);
        first_record(&connection, find).await
    };
    let mut next = first_after(BEFORE_FIRST).await?;
    if let Some(oldest) = next
        && first_after(oldest).await? == Some(oldest)
    {
        return Err(Failure::refused("$_startAt includes the record that it names").into());
    }

    let mut ranges = Vec::new();
    let mut after = BEFORE_FIRST;
    while let Some(first) = next {
        if ranges.len() == MAX_RANGES {
            return Err(Failure::refused("the record ids are too sparse").into());
        }
        let last = first.saturating_add_unsigned(span.saturating_sub(1));
        next = first_after(last).await?;
        let end = next.is_some().then_some(last);
        ranges.push(RecordRange { member: member.clone(), process, after, last: end });
        after = last;
    }
    Ok(ranges)
}

async fn first_record(connection: &Connection, mut find: Document) -> DbResult<Option<i64>> {
    find.extend(doc! {"projection": {"_id": 1}, "showRecordId": true});
    find.extend(doc! {"batchSize": 1, "singleBatch": true});
    match Reader::primary(connection).all(find).await?.first() {
        Some(document) => Ok(Some(document.get_i64("$recordId")?)),
        None => Ok(None),
    }
}

fn start_after(find: &mut Document, record_id: i64) {
    find.insert("$_requestResumeToken", true);
    if record_id != BEFORE_FIRST {
        find.insert("$_startAt", doc! {"$recordId": record_id});
    }
}

async fn process_id(connection: &Connection) -> DbResult<ObjectId> {
    let hello = connection.ask(doc! {"hello": 1}).await?;
    Ok(hello.get_document("topologyVersion")?.get_object_id("processId")?)
}

/// Sends what `find`, a scan in stored order, gives within `range`.
pub async fn read(
    reader: &Reader,
    mut find: Document,
    range: &RecordRange,
    batch_documents: u32,
    batches: &mpsc::Sender<Batch>,
) -> DbResult<()> {
    match range.last {
        Some(last) => read_up_to(reader, find, range.after, last, batch_documents, batches).await?,
        None => {
            start_after(&mut find, range.after);
            reader.send_all(find, batch_documents, batches).await?;
        }
    }
    if process_id(&reader.connection).await? != range.process {
        return Err(Failure::inexact("a server was restarted during a scan", None).into());
    }
    Ok(())
}

/// A scan cannot be told where to stop, and only the last id of each batch is known. So a batch is
/// sent only if it ends within the range. Otherwise its start is read again, in smaller batches.
async fn read_up_to(
    reader: &Reader,
    mut find: Document,
    mut after: i64,
    last: i64,
    mut batch_documents: u32,
    batches: &mpsc::Sender<Batch>,
) -> DbResult<()> {
    let ids_after = |id: i64| u32::try_from(last - id).unwrap_or(u32::MAX);
    while after < last {
        batch_documents = batch_documents.min(ids_after(after));
        start_after(&mut find, after);
        let mut cursor = reader.open_scan(&find, batch_documents, batches).await?;
        while batch_documents <= ids_after(after) {
            let Some(reply) = cursor.next_reply().await? else { return Ok(()) };
            if reply.array()?.is_empty() {
                continue;
            }
            match reply.last_record_id() {
                Some(reached) if after < reached && reached <= last => {
                    batches.send(Batch::new(reply)).await.map_err(|_| Failure::stopped())?;
                    after = reached;
                }
                Some(reached) if reached > last && batch_documents == 1 => return Ok(()),
                _ if batch_documents == 1 => {
                    return Err(Failure::inexact("a scan did not say where it was", None).into());
                }
                _ => {
                    batch_documents /= 2;
                    break;
                }
            }
        }
    }
    Ok(())
}
