//! Reads splits, and makes sure that what was read is all there was.

use bson::{Document, doc};
use mongodb::options::ReadPreference;
use shardmill_common::{
    Failure, FailureKind, Result,
    job::MongoInput,
    plan::{MongoSource, Part, Route, Split},
};
use tokio::sync::mpsc;

use super::{
    catalog,
    clients::{Clients, Login},
    cluster::Cluster,
    connection::Connection,
    error::{Backoff, DbError, DbResult, NAMESPACE_NOT_FOUND, SNAPSHOT_GONE, UUID_MISMATCH},
    reader::Reader,
};
use crate::{Batch, Scanned};

pub async fn scan(
    clients: &Clients,
    input: &MongoInput,
    source: &MongoSource,
    splits: &[Split],
    route: &Route,
    batches: &mpsc::Sender<Batch>,
) -> Result<Scanned> {
    let connection = clients.connect(&input.uri, Login::for_reading(input, route), route).await?;
    let reader = reader(connection, input, source, route)?;
    let is_direct = matches!(route, Route::Shard { .. });
    let reading = async {
        for part in splits.iter().flat_map(|split| &split.parts) {
            let find = find_command(input, source, part, is_direct)?;
            read(&reader, &find, source.batch_documents, batches).await?;
        }
        // A `find` on a view cannot name the UUID of the collection under it.
        if !source.names_uuid {
            let stored = catalog::describe(&reader.connection, &source.stored_in).await?;
            if stored.and_then(|stored| stored.uuid) != source.uuid {
                return Err(DbError::from_server(UUID_MISMATCH, "the collection changed"));
            }
        }
        Ok(())
    };
    let mut reading = std::pin::pin!(reading);
    let read = tokio::select! {
        read = &mut reading => read,
        () = batches.closed() => {
            reader.abandoned.cancel();
            reading.await
        }
    };
    read.map_err(|error| explain_failure(error, input, is_direct))?;

    let stayed =
        chunks_stayed(clients, input, source, splits, if is_direct { &Route::Uri } else { route })
            .await;
    match stayed {
        Ok(false) if is_direct => {
            Err(Failure::new(FailureKind::Inexact, "a chunk moved during a direct read"))
        }
        Err(error) if is_direct => Err(error.into()),
        stayed => Ok(Scanned { chunks_moved: !stayed.unwrap_or(false) }),
    }
}

/// Sends one cursor's documents. Until the first has gone, a failure can be retried here without counting any twice.
async fn read(
    reader: &Reader,
    find: &Document,
    batch_documents: u32,
    batches: &mpsc::Sender<Batch>,
) -> DbResult<()> {
    let mut backoff = Backoff::brief();
    let mut cursor = loop {
        match reader.open(find.clone(), Some(batch_documents)).await {
            Ok(cursor) => break cursor,
            Err(_) if batches.is_closed() => return Err(Failure::stopped().into()),
            Err(error) => backoff.absorb(error).await?,
        }
    };
    while let Some(batch) = cursor.next().await? {
        batches.send(batch).await.map_err(|_| Failure::stopped())?;
    }
    Ok(())
}

fn reader(
    connection: Connection,
    input: &MongoInput,
    source: &MongoSource,
    route: &Route,
) -> DbResult<Reader> {
    let preference = match route {
        Route::Primary => ReadPreference::Primary,
        Route::Router { pin: Some(pin), .. } => bson::deserialize_from_document(pin.clone())?,
        _ => connection.read_preference.clone(),
    };
    let mut concern = connection
        .read_level
        .iter()
        .map(|level| ("level".to_owned(), level.into()))
        .collect::<Document>();
    let is_mongos = source.behind_mongos && !matches!(route, Route::Shard { .. });
    if let Some(time) = &source.cluster_time {
        let time = time.get_timestamp("clusterTime")?;
        let is_primary = preference == ReadPreference::Primary;
        if input.snapshot {
            concern = doc! {"level": "snapshot", "atClusterTime": time};
        } else if is_mongos && source.sharded && !is_primary {
            // A secondary deletes a migrated range under an open cursor, unless that reads a snapshot.
            concern = doc! {"level": "snapshot", "afterClusterTime": time};
        } else if !(is_mongos && is_primary) {
            concern.insert("afterClusterTime", time);
        }
    }
    let cluster_time =
        source.cluster_time.clone().map(bson::deserialize_from_document).transpose()?;
    Ok(Reader { preference, is_mongos, concern, cluster_time, ..Reader::primary(&connection) })
}

fn find_command(
    input: &MongoInput,
    source: &MongoSource,
    part: &Part,
    is_direct: bool,
) -> Result<Document> {
    let mut find = doc! {"find": &input.uri.collection, "batchSize": source.batch_documents};
    let narrowing = match part {
        Part::Range { bounds, guard } => {
            find.extend(doc! {"min": &bounds.min, "max": &bounds.max, "hint": &source.hint});
            Some(guard).filter(|_| !is_direct)
        }
        Part::Matching(filter) => Some(filter),
        Part::Swept(filter) => {
            find.insert("hint", doc! {"$natural": 1});
            Some(filter)
        }
        Part::File { .. } | Part::GridFile { .. } => {
            return Err(Failure::internal("a collection was planned as a file"));
        }
    };
    let filter = match narrowing.filter(|narrowing| !narrowing.is_empty()) {
        Some(narrowing) => doc! {"$and": [&input.query, narrowing]},
        None => input.query.clone(),
    };
    find.extend(doc! {"filter": filter, "projection": &input.fields});
    if input.is_ordered() {
        find.extend(doc! {"sort": &input.sort, "skip": input.skip as i64, "allowDiskUse": true});
    }
    if input.limit > 0 {
        find.insert("limit", input.limit as i64);
    }
    if let Some(collation) = &source.collation {
        find.insert("collation", collation);
    }
    if input.no_timeout {
        find.insert("noCursorTimeout", true);
    }
    if source.names_uuid {
        find.insert("collectionUUID", &source.uuid);
    }
    Ok(find)
}

async fn chunks_stayed(
    clients: &Clients,
    input: &MongoInput,
    source: &MongoSource,
    splits: &[Split],
    route: &Route,
) -> DbResult<bool> {
    let mut chunks: Vec<_> = splits.iter().flat_map(|split| &split.chunks).collect();
    chunks.dedup();
    let (Some(placement), Some(first)) = (&source.placement, chunks.first()) else {
        return Ok(true);
    };
    let Some(cluster) = Cluster::open_for(clients, input, route).await? else { return Ok(false) };
    let bounds: Vec<_> = chunks.iter().map(|chunk| &chunk.bounds).collect();
    cluster.stayed(&input.uri.namespace(), placement, &first.shard, &bounds).await
}

fn explain_failure(error: DbError, input: &MongoInput, is_direct: bool) -> Failure {
    let namespace = input.uri.namespace();
    let is_gone = error.is(&[UUID_MISMATCH, NAMESPACE_NOT_FOUND]);
    if error.is(&SNAPSHOT_GONE) && input.snapshot {
        return Failure::data(format!(
            "the snapshot of {namespace} is no longer available: {}; raise minSnapshotHistoryWindowInSeconds \
             on every member to outlast the map phase, or use mongo.input.consistency=live",
            error.failure
        ));
    }
    if error.is(&SNAPSHOT_GONE) {
        return Failure::new(
            FailureKind::Inexact,
            "a secondary could not hold a snapshot for the whole of a split",
        );
    }
    if is_direct && (is_gone || error.is_denial()) {
        return Failure::new(FailureKind::Inexact, "a shard refused a direct read");
    }
    if is_gone {
        return Failure::data(format!(
            "{namespace} was dropped, renamed or moved during the job; run the job again"
        ));
    }
    error.failure.during(format_args!("reading {namespace}"))
}
