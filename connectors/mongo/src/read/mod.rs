//! Reads splits and scans, and makes sure that what was read is all there was.

mod find;
mod hash;
mod ownership;
mod placement;
mod portion;
mod resumed;

use std::pin::pin;

use bson::{Document, doc};
use mongodb::options::ReadPreference;
use shardmill_common::{Failure, FailureKind, Result, batch::Batch};
use shardmill_connectors::{ReadOutcome, ReadRequest};
use tokio::sync::mpsc;

pub use self::{
    find::{FindBuilder, projection_for},
    resumed::read_on,
};
use self::{
    ownership::OwnershipFilter,
    placement::{Movement, PlacementCheck},
    portion::Portion,
};
use crate::{
    catalog,
    clients::Clients,
    codes::{NAMESPACE_NOT_FOUND, SNAPSHOT_GONE, STALE_VERSION, UUID_MISMATCH},
    connection::Connection,
    error::{DbError, DbResult, retrying_briefly},
    input::MongoInput,
    planned::{
        CollectionScan, PlannedCollection, RecordRange, ScanExtent, ShardVersion, SplitPart,
    },
    reader::Reader,
    record_ids,
    route::MongoRoute,
};

const CHUNK_MOVED: &str = "a chunk moved during a direct read";

/// What keeps a read exact while chunks migrate.
#[derive(Clone, Copy, PartialEq)]
enum Safeguard {
    /// It is checked afterwards that no migration can have harmed it.
    Check,
    /// Each cursor has a snapshot, since its member may delete a range under it.
    Snapshots,
}

struct CollectionRead<'a> {
    placement: &'a PlacementCheck<'a>,
    input: &'a MongoInput,
    planned: &'a PlannedCollection,
    route: &'a MongoRoute,
    reader: Reader,
    finds: FindBuilder<'a>,
    batch_documents: u32,
    batches: &'a mpsc::Sender<Batch>,
}

pub async fn read(
    clients: &Clients,
    input: &MongoInput,
    request: ReadRequest,
    batches: &mpsc::Sender<Batch>,
) -> Result<ReadOutcome> {
    let planned: &PlannedCollection = &request.planned.decode()?;
    let portion = Portion::decode(&request.splits)?;
    let route = &match portion.records() {
        Some(records) => records.member.clone(),
        None => MongoRoute::decode(&request.route)?,
    };
    let connection = clients.for_reading_by(input, route).await?;
    let placement = PlacementCheck { clients, input, planned, route, portion: &portion };
    let mut reader = reader(&connection, input, planned, route)?;
    let safeguard = choose_safeguard(&placement, &reader).await?;
    if let (Safeguard::Snapshots, false, Some(time)) =
        (safeguard, input.snapshot, &planned.cluster_time)
    {
        reader.snapshot_after(time)?;
    }
    let read = CollectionRead {
        placement: &placement,
        input,
        planned,
        route,
        reader,
        finds: FindBuilder::new(input, planned, request.fields.as_deref()),
        batch_documents: planned
            .batch_documents
            .min(request.max_batch_documents.unwrap_or(u32::MAX)),
        batches,
    };

    let mut sending = pin!(read.send(&portion));
    let sent = tokio::select! {
        sent = &mut sending => sent,
        () = batches.closed() => {
            read.reader.abandoned.cancel();
            sending.await
        }
    };
    sent.map_err(|error| read.explain_failure(error, &portion))?;

    let movement = retrying_briefly(|| placement.movement()).await;
    if safeguard == Safeguard::Snapshots {
        return Ok(ReadOutcome {
            data_moved: !matches!(movement, Ok(Movement::None)),
            was_rerouted: false,
        });
    }
    match movement? {
        Movement::None => Ok(ReadOutcome { data_moved: false, was_rerouted: false }),
        _ if route.is_direct() => Err(route.inexact(CHUNK_MOVED)),
        Movement::UnderSamePrimaries => Ok(ReadOutcome { data_moved: true, was_rerouted: false }),
        // The next try finds the same before it reads.
        Movement::Unprotected | Movement::Unknown => Err(route.inexact_without_snapshots(
            "a chunk moved while they were read, and a shard may have changed its primary",
        )),
    }
}

async fn choose_safeguard(placement: &PlacementCheck<'_>, reader: &Reader) -> DbResult<Safeguard> {
    let PlacementCheck { input, planned, .. } = placement;
    if !reader.is_mongos {
        return Ok(Safeguard::Check);
    }
    let may_migrate = planned.sharded || planned.reads_others;
    if input.snapshot || (may_migrate && reader.preference != ReadPreference::Primary) {
        return Ok(Safeguard::Snapshots);
    }
    let movement = retrying_briefly(|| placement.movement()).await?;
    Ok(if movement.spares_live_cursors() { Safeguard::Check } else { Safeguard::Snapshots })
}

impl CollectionRead<'_> {
    async fn send(&self, portion: &Portion) -> DbResult<()> {
        if let Some(documents) = self.input.random_sample {
            let cursor = self.reader.open(self.finds.at_random(documents), None).await?;
            return cursor.send_to(self.batches).await;
        }
        match portion {
            Portion::Splits(splits) => {
                for split in splits {
                    self.send_parts(&split.parts).await?;
                }
            }
            Portion::Scan(scan) => self.send_scan(scan).await?,
        }
        // A `find` on a view cannot name the UUID of the collection under it.
        if !self.planned.names_uuid {
            let stored =
                catalog::describe(&self.reader.connection, &self.planned.stored_in).await?;
            if stored.and_then(|stored| stored.uuid) != self.planned.uuid {
                return Err(DbError::from_server(UUID_MISMATCH, "the collection changed"));
            }
        }
        Ok(())
    }

    async fn send_parts(&self, parts: &[SplitPart]) -> DbResult<()> {
        for part in parts {
            self.send_found(self.finds.for_part(part, self.route.is_direct())).await?;
        }
        Ok(())
    }

    async fn send_scan(&self, scan: &CollectionScan) -> DbResult<()> {
        let records = scan.extent.records();
        match (&scan.extent, &scan.shard_version, self.route.is_direct()) {
            (ScanExtent::Keys { filter, rest }, _, false) => {
                self.send_found(self.finds.in_stored_order(filter)).await?;
                self.send_parts(rest).await
            }
            (ScanExtent::Records(_), _, false) => {
                self.scan_into(self.batches, self.finds.in_stored_order(&doc! {}), records).await
            }
            (ScanExtent::Shard { .. }, Some(version), true) if self.input.fields.is_empty() => {
                self.send_owned(version, records).await
            }
            // The job's own projection may hide the shard key, so the shard must find the orphans.
            (ScanExtent::Shard { .. }, Some(version), true) => {
                let mut find = self.finds.in_stored_order(&doc! {});
                find.insert("shardVersion", version.to_argument());
                self.scan_into(self.batches, find, records).await
            }
            _ => Err(Failure::inexact("a shard could not be read directly", None).into()),
        }
    }

    /// Scans a shard, and passes on only the documents that it owns.
    async fn send_owned(
        &self,
        version: &ShardVersion,
        records: Option<&RecordRange>,
    ) -> DbResult<()> {
        let mut ownership = self.ownership(version).await?;
        let find = self.finds.also_reading(ownership.fields()).in_stored_order(&doc! {});
        let (sender, mut unfiltered) = mpsc::channel(1);
        let scanning = async move { self.scan_into(&sender, find, records).await };
        let filtering = async move {
            while let Some(batch) = unfiltered.recv().await {
                self.batches.send(ownership.apply(batch)?).await.map_err(|_| Failure::stopped())?;
            }
            Ok::<_, Failure>(())
        };
        // When filtering fails, the scan stops for want of a receiver.
        let (scanned, filtered) = tokio::join!(scanning, filtering);
        filtered?;
        scanned
    }

    async fn ownership(&self, version: &ShardVersion) -> DbResult<OwnershipFilter> {
        let moved = || self.route.inexact(CHUNK_MOVED);
        let cluster = self.placement.cluster().await?;
        let PlannedCollection { namespace, uuid, .. } = self.planned;
        let sharding = cluster.ok_or_else(moved)?.sharding(namespace, uuid.as_ref()).await?;
        let sharding = sharding.ok_or_else(moved)?;
        if !sharding.versions.get(&version.shard).is_some_and(|now| now.owns_as(version)) {
            return Err(moved().into());
        }
        Ok(OwnershipFilter::new(&sharding, &version.shard)?)
    }

    async fn scan_into(
        &self,
        batches: &mpsc::Sender<Batch>,
        find: Document,
        records: Option<&RecordRange>,
    ) -> DbResult<()> {
        match records {
            Some(range) => {
                record_ids::read(&self.reader, find, range, self.batch_documents, batches).await
            }
            None => self.reader.send_all(find, self.batch_documents, batches).await,
        }
    }

    async fn send_found(&self, find: Document) -> DbResult<()> {
        self.reader.send_all(find, self.batch_documents, self.batches).await
    }

    fn explain_failure(&self, error: DbError, portion: &Portion) -> Failure {
        let namespace = &self.planned.namespace;
        let is_direct = self.route.is_direct();
        let is_gone = error.is(&[UUID_MISMATCH, NAMESPACE_NOT_FOUND]);
        if error.is(&SNAPSHOT_GONE) && self.input.snapshot {
            return Failure::data(format!(
                "the snapshot of {namespace} is no longer available: {}; raise \
                 minSnapshotHistoryWindowInSeconds on every member to outlast the map phase, or \
                 use mongo.input.consistency=live",
                error.failure
            ));
        }
        if error.is(&SNAPSHOT_GONE) && self.reader.preference == ReadPreference::Primary {
            return Failure::unavailable(format!(
                "{namespace} had to be read at a snapshot, because a migration could have taken \
                 documents from under a cursor, and the snapshot ended: {}; grant the login \
                 {{role: \"read\", db: \"config\"}} if it lacks that, and otherwise run the job \
                 again or raise minSnapshotHistoryWindowInSeconds",
                error.failure
            ));
        }
        if error.is(&SNAPSHOT_GONE) {
            let problem = "a secondary could not hold a snapshot for the whole of a split";
            return self.route.inexact(problem);
        }
        if is_direct && error.is(&STALE_VERSION) {
            return self.route.inexact(CHUNK_MOVED);
        }
        if is_direct && (is_gone || error.is_denial()) {
            return self.route.inexact("a shard refused a direct read");
        }
        if is_gone {
            return dropped_during_the_job(self.planned);
        }
        match error.failure.kind {
            // No other server has the same record ids.
            FailureKind::Unreachable if portion.records().is_some() => {
                Failure::inexact("the server that was being scanned went away", None)
            }
            FailureKind::Inexact(_) => error.failure,
            _ => error.failure.during(format_args!("reading {namespace}")),
        }
    }
}

fn dropped_during_the_job(planned: &PlannedCollection) -> Failure {
    let namespace = &planned.namespace;
    Failure::data(format!(
        "{namespace} was dropped, renamed or moved during the job; run the job again"
    ))
}

fn reader(
    connection: &Connection,
    input: &MongoInput,
    planned: &PlannedCollection,
    route: &MongoRoute,
) -> DbResult<Reader> {
    let mut reader = Reader::primary(connection);
    reader.is_mongos = planned.behind_mongos && !route.is_direct();
    reader.preference = match route {
        MongoRoute::Primary => ReadPreference::Primary,
        MongoRoute::Mongos { pin: Some(pin), .. } => bson::deserialize_from_document(pin.clone())?,
        _ => connection.read_preference.clone(),
    };
    reader.concern = doc! {"level": &connection.read_level};
    let Some(time) = &planned.cluster_time else { return Ok(reader) };
    if input.snapshot {
        reader.concern = doc! {"level": "snapshot"};
        reader.read_at("atClusterTime", time)?;
    } else if input.is_incremental {
        // No event tells of a write that is rolled back.
        reader.concern = doc! {"level": "majority"};
        reader.read_at("afterClusterTime", time)?;
    } else if !reader.is_mongos || reader.preference != ReadPreference::Primary {
        reader.read_at("afterClusterTime", time)?;
    }
    Ok(reader)
}
