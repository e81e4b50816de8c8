//! A collection's change stream, from a stored position up to a cluster time.
//!
//! An empty batch proves nothing, so the stream is read until its resume token has passed that
//! time. Through mongos, the token is as old as the oplog of the idlest shard or of the config
//! server. A read with `afterClusterTime` makes such a server write a no-op, which moves it on.

use std::time::{Duration, Instant};

use bson::{Binary, Document, RawBson, RawDocumentBuf, Timestamp, doc};
use mongodb::{
    ClientSession,
    change_stream::{event::ResumeToken, session::SessionChangeStream},
    options::ReadConcern,
};
use serde::{Deserialize, Serialize};
use shardmill_common::{Failure, plan::Position};
use shardmill_connectors::incremental::Changes;

use crate::{
    codes::HISTORY_LOST,
    connection::{Connection, Deployment},
    error::DbResult,
    reader::Reader,
};

/// How long a server may wait for an event before it answers with its resume token.
const AWAIT_EVENTS: Duration = Duration::from_millis(10);
/// A token that stands still is moved on after this, and then after twice as long each time.
const FIRST_PATIENCE: Duration = Duration::from_millis(50);
const LONGEST_PATIENCE: Duration = Duration::from_secs(2);
/// Documents with long ids must not make a batch of changes large.
const MAX_BATCH_BYTES: usize = 2 << 20;
/// The kinds of event that are about one document.
const WRITES: [&str; 4] = ["insert", "update", "replace", "delete"];

/// The stored form of a [`Position`]. It is frozen.
#[derive(Serialize, Deserialize)]
struct StreamPositionV1 {
    /// The first cluster time whose events may not all have been read.
    time: Timestamp,
    /// The last event that was read, if reading stopped early. A transaction's share one time.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<ResumeToken>,
}

/// The changes that one collection had when this was made.
#[derive(Clone)]
pub struct CollectionHistory {
    connection: Connection,
    collection: String,
    is_sharded_cluster: bool,
    until: Timestamp,
    /// It reads the stream of the whole database, which a rename does not end.
    outlasts_renames: bool,
}

impl CollectionHistory {
    pub async fn until_now(
        connection: &Connection,
        deployment: &Deployment,
        collection: &str,
    ) -> DbResult<Self> {
        let is_sharded_cluster = *deployment == Deployment::Sharded;
        // This has a mongos hear from every shard that has a part, and so of every earlier write.
        let count = doc! {"count": collection, "readConcern": {"level": "local"}};
        let reply = connection.ask(count).await?;
        // A replica set's clock may be ahead of its oplog, which nothing would then move on.
        let until = match is_sharded_cluster {
            true => cluster_time_of(&reply)?,
            false => reply.get_timestamp("operationTime")?,
        };
        Ok(Self {
            connection: connection.clone(),
            collection: collection.into(),
            is_sharded_cluster,
            until,
            outlasts_renames: false,
        })
    }

    /// The position after its last change.
    pub fn end(&self) -> DbResult<Position> {
        let time = Timestamp { increment: self.until.increment + 1, ..self.until };
        Ok(bson::serialize_to_document(&StreamPositionV1 { time, token: None })?)
    }

    /// Its end or, if the collection with this UUID has been written to since `earlier`, the
    /// position just before that. The collection may have had another name then.
    pub async fn before_any_write(self, uuid: &Binary, earlier: &Position) -> DbResult<Position> {
        let writes = doc! {"collectionUUID": uuid, "operationType": {"$in": &WRITES[..]}};
        let found = Self { outlasts_renames: true, ..self }.changes(earlier, writes, 1).await?;
        let position: StreamPositionV1 = bson::deserialize_from_document(found.position)?;
        Ok(bson::serialize_to_document(&StreamPositionV1 { token: None, ..position })?)
    }

    /// Reads what a majority has, and nothing older than the last change.
    pub fn reader(&self) -> Reader {
        // The client has heard of this time from the server, and sends the proof by itself.
        let concern = doc! {"level": "majority", "afterClusterTime": self.until};
        Reader { concern, ..Reader::primary(&self.connection) }
    }

    /// The first changes after a position that match `filter`, and no more than `most`.
    pub async fn changes(
        &self,
        after: &Position,
        filter: Document,
        most: usize,
    ) -> DbResult<Changes> {
        let start: StreamPositionV1 = bson::deserialize_from_document(after.clone())?;
        if start.time > self.until {
            return Ok(Changes { ids: Vec::new(), position: after.clone(), are_all: true });
        }
        match self.read(start, filter, most).await {
            Err(error) if error.is(&HISTORY_LOST) => {
                let cause = format!(
                    "the oplog no longer reaches back to the last refresh, so the changes of {} \
                     are not known",
                    self.namespace()
                );
                Err(Failure::outdated(cause).into())
            }
            outcome => outcome,
        }
    }

    /// Opens a stream, and closes it again.
    pub async fn open_at_the_present(&self) -> DbResult<()> {
        let time = self.move_on().await?;
        self.open(StreamPositionV1 { time, token: None }, doc! {}, time).await.map(drop)
    }

    async fn read(
        &self,
        start: StreamPositionV1,
        filter: Document,
        most: usize,
    ) -> DbResult<Changes> {
        let connection = &self.connection;
        let (mut events, mut session) = self.open(start, filter, self.move_on().await?).await?;
        let mut changes = Changes { ids: Vec::new(), position: self.end()?, are_all: true };
        let mut bytes = 0;
        let mut stall = Stall::new();
        loop {
            let event = connection.answer(events.next_if_any(&mut session)).await?;
            let token = events.resume_token();
            let Some(event) = event else {
                let time = token.as_ref().and_then(time_of);
                // Through mongos, the events of the token's own time may still be held back.
                if time > Some(self.until) || (time == Some(self.until) && !self.is_sharded_cluster)
                {
                    return Ok(changes);
                }
                self.wait_out(&mut stall, time).await?;
                continue;
            };
            let time = event.get_timestamp("clusterTime")?;
            if time > self.until {
                return Ok(changes);
            }
            changes.ids.push(self.changed_id(&event)?);
            bytes += event.as_bytes().len();
            if changes.ids.len() >= most || bytes >= MAX_BATCH_BYTES {
                let position = bson::serialize_to_document(&StreamPositionV1 { time, token })?;
                return Ok(Changes { position, are_all: false, ..changes });
            }
        }
    }

    /// Opening waits until a majority of every shard has reached `time`.
    async fn open(
        &self,
        start: StreamPositionV1,
        filter: Document,
        time: Timestamp,
    ) -> DbResult<(SessionChangeStream<RawDocumentBuf>, ClientSession)> {
        let connection = &self.connection;
        let starting = connection.database.client().start_session().causal_consistency(true);
        let mut session = connection.answer(starting).await?;
        session.advance_operation_time(time);

        let collection = connection.database.collection::<Document>(&self.collection);
        let wanted = doc! {"operationType": 1, "clusterTime": 1, "documentKey._id": 1};
        let watch = match self.outlasts_renames {
            true => connection.database.watch().show_expanded_events(true),
            false => collection.watch(),
        };
        // It has no comment, which the driver would put into the stage, where the server refuses it.
        let watch = watch
            .pipeline([doc! {"$match": filter}, doc! {"$project": wanted}])
            .read_concern(ReadConcern::majority())
            .max_await_time(AWAIT_EVENTS);
        let watch = match start.token {
            Some(token) => watch.resume_after(token),
            None => watch.start_at_operation_time(start.time),
        };
        let events = connection.answer(watch.session(&mut session)).await?;
        Ok((events.with_type(), session))
    }

    /// Has the config server and the collection's shards write past `until`, without waiting for
    /// a majority. Returns the cluster's time after that.
    async fn move_on(&self) -> DbResult<Timestamp> {
        let mut time = self.until;
        // A server that is at `until` writes only once the others have made the time later.
        for _ in 0..if self.is_sharded_cluster { 2 } else { 0 } {
            let concern = doc! {"level": "local", "afterClusterTime": time};
            let config = self.connection.on("config");
            // Opening a stream does the same for a login that may not read `config`, more slowly.
            let (_, reply) = tokio::join!(
                config.ask(doc! {"find": "version", "limit": 1, "readConcern": &concern}),
                self.connection.ask(doc! {"count": &self.collection, "readConcern": &concern}),
            );
            time = cluster_time_of(&reply?)?;
        }
        Ok(time)
    }

    /// Called after each empty batch. It fails if the token stands still for the time limit.
    async fn wait_out(&self, stall: &mut Stall, time: Option<Timestamp>) -> DbResult<()> {
        if stall.time != time {
            stall.time = time;
            stall.since = Instant::now();
        }
        if self.connection.time_limit.is_some_and(|limit| stall.since.elapsed() > limit) {
            let problem = format!("the change stream of {} does not advance", self.namespace());
            return Err(Failure::unavailable(problem)
                .advise("check that every shard is up")
                .into());
        }
        if self.is_sharded_cluster && stall.since.max(stall.moved_on).elapsed() > stall.patience {
            // Only a stream reaches the shards that have no part of the collection.
            self.open_at_the_present().await?;
            stall.moved_on = Instant::now();
            stall.patience = LONGEST_PATIENCE.min(2 * stall.patience);
        }
        Ok(())
    }

    fn changed_id(&self, event: &RawDocumentBuf) -> DbResult<RawBson> {
        if !WRITES.contains(&event.get_str("operationType")?) {
            let cause = format!("{} was dropped, renamed or replaced", self.namespace());
            return Err(Failure::outdated(cause).into());
        }
        match event.get_document("documentKey").ok().and_then(|key| key.get("_id").ok()?) {
            Some(id) => Ok(id.into()),
            None => Err(Failure::outdated("the _id of a changed document is malformed").into()),
        }
    }

    fn namespace(&self) -> String {
        self.connection.namespace(&self.collection)
    }
}

/// How long a stream has given nothing.
struct Stall {
    /// That of its resume token, and since when.
    time: Option<Timestamp>,
    since: Instant,
    moved_on: Instant,
    patience: Duration,
}

impl Stall {
    fn new() -> Self {
        let now = Instant::now();
        Self { time: None, since: now, moved_on: now, patience: FIRST_PATIENCE }
    }
}

fn cluster_time_of(reply: &Document) -> DbResult<Timestamp> {
    Ok(reply.get_document("$clusterTime")?.get_timestamp("clusterTime")?)
}

/// A token is a key string in hexadecimal. It starts with the type of a timestamp, and then one.
fn time_of(token: &ResumeToken) -> Option<Timestamp> {
    let token = bson::serialize_to_document(token).ok()?;
    let digits = token.get_str("_data").ok()?.strip_prefix("82")?;
    let number = |range| u32::from_str_radix(digits.get(range)?, 16).ok();
    Some(Timestamp { time: number(0..8)?, increment: number(8..16)? })
}
