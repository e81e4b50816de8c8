//! Cursors that honour a read preference and a cluster time.

use std::{pin::pin, time::Duration};

use bson::{Document, RawArray, doc};
use futures_util::StreamExt;
use mongodb::{
    ClientSession, ClusterTime,
    options::{ReadPreference, RunCursorCommandOptions, SelectionCriteria},
    raw_batch_cursor::{RawBatch, SessionRawBatchCursor},
};
use shardmill_common::{
    Failure, Result,
    batch::{Batch, HoldsDocuments},
};
use tokio::{sync::mpsc, time::sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    codes::STALE_VERSION,
    connection::{Connection, Deployment},
    error::{Backoff, DbResult, retrying_if_overloaded},
};

/// A server ends an idle session with its cursors: by default after 30 minutes, and at the soonest
/// after one.
const REFRESH_EVERY: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Reader {
    pub connection: Connection,
    pub preference: ReadPreference,
    pub is_mongos: bool,
    pub concern: Document,
    /// A server accepts a time in `concern` only with proof that the cluster has reached it.
    pub cluster_time: Option<ClusterTime>,
    /// Has the server stop whatever it is doing for this reader's cursors.
    pub abandoned: CancellationToken,
}

pub struct Cursor<'a> {
    reader: &'a Reader,
    batches: SessionRawBatchCursor,
    session: ClientSession,
    _refreshing: DropGuard,
}

/// A server's reply to a `find` or a `getMore`, as it arrived.
pub struct CursorReply(RawBatch);

impl Reader {
    /// Reads the latest data, from primaries.
    pub fn primary(connection: &Connection) -> Self {
        Self {
            connection: connection.clone(),
            preference: ReadPreference::Primary,
            is_mongos: false,
            concern: doc! {"level": "local"},
            cluster_time: None,
            abandoned: CancellationToken::new(),
        }
    }

    /// Reads from the members that the connection's URI prefers.
    pub async fn preferred(connection: &Connection) -> DbResult<Self> {
        let preference = connection.read_preference.clone();
        let is_mongos = preference != ReadPreference::Primary
            && connection.deployment().await? == Deployment::Sharded;
        Ok(Self { preference, is_mongos, ..Self::primary(connection) })
    }

    /// The same, but each cursor on `collection` is exact whatever migrates meanwhile. It must be
    /// read within the time for which servers keep history.
    pub async fn safe_from_migrations(mut self, collection: &str) -> DbResult<Self> {
        if self.connection.deployment().await? != Deployment::Sharded {
            return Ok(self);
        }
        // This has the mongos hear from every shard that has a part, and so of every earlier write.
        let count = doc! {"count": collection, "readConcern": {"level": "local"}};
        let signed_time = self.connection.ask(count).await?.get_document("$clusterTime")?.clone();
        self.snapshot_after(&signed_time)?;
        Ok(self)
    }

    /// Gives each cursor a snapshot of its own, which is no older than `signed_time`.
    pub fn snapshot_after(&mut self, signed_time: &Document) -> DbResult<()> {
        self.concern = doc! {"level": "snapshot"};
        self.read_at("afterClusterTime", signed_time)
    }

    /// `relation` is `atClusterTime` or `afterClusterTime`.
    pub fn read_at(&mut self, relation: &str, signed_time: &Document) -> DbResult<()> {
        self.concern.insert(relation, signed_time.get_timestamp("clusterTime")?);
        self.cluster_time = Some(bson::deserialize_from_document(signed_time.clone())?);
        Ok(())
    }

    pub async fn open(
        &self,
        command: Document,
        batch_documents: Option<u32>,
    ) -> DbResult<Cursor<'_>> {
        retrying_if_overloaded(|| self.open_once(command.clone(), batch_documents)).await
    }

    async fn open_once(
        &self,
        mut command: Document,
        batch_documents: Option<u32>,
    ) -> DbResult<Cursor<'_>> {
        let connection = &self.connection;
        let mut session = connection.session().await?;
        if let Some(time) = &self.cluster_time {
            session.advance_cluster_time(time);
        }
        command.insert("readConcern", &self.concern);
        let options = RunCursorCommandOptions::builder()
            .selection_criteria(self.select(&mut command)?)
            .batch_size(batch_documents)
            .build();
        let request = connection
            .database
            .run_cursor_command(connection.commented(command))
            .with_options(options);
        let session_id = session.id().clone();
        let opening = async { request.session(&mut session).batch().await };
        let batches = self.unless_abandoned(&session_id, opening).await?;

        let closed = CancellationToken::new();
        tokio::spawn(self.clone().keep_refreshing(session_id, closed.clone()));
        Ok(Cursor { reader: self, batches, session, _refreshing: closed.drop_guard() })
    }

    /// Sends all that `find` gives.
    pub(crate) async fn send_all(
        &self,
        find: Document,
        batch_documents: u32,
        batches: &mpsc::Sender<Batch>,
    ) -> DbResult<()> {
        let cursor = self.open_scan(&find, batch_documents, batches).await?;
        cursor.send_to(batches).await
    }

    /// Until a cursor's first batch has gone to `batches`, a failure can be retried without
    /// counting any document twice.
    pub(crate) async fn open_scan(
        &self,
        find: &Document,
        batch_documents: u32,
        batches: &mpsc::Sender<Batch>,
    ) -> DbResult<Cursor<'_>> {
        let mut find = find.clone();
        find.insert("batchSize", batch_documents);
        let mut backoff = Backoff::brief();
        loop {
            match self.open_once(find.clone(), Some(batch_documents)).await {
                Ok(cursor) => return Ok(cursor),
                Err(_) if batches.is_closed() => return Err(Failure::stopped().into()),
                // A shard learns of a newer version before it answers, so this one is the older.
                Err(error) if error.is(&STALE_VERSION) && find.contains_key("shardVersion") => {
                    return Err(error);
                }
                Err(error) => backoff.absorb(error).await?,
            }
        }
    }

    /// Dropping a request would leave the server at work on it, so its session is killed instead.
    async fn unless_abandoned<T>(
        &self,
        session_id: &Document,
        request: impl Future<Output = mongodb::error::Result<T>> + Send,
    ) -> DbResult<T> {
        let mut request = pin!(self.connection.answer(request));
        tokio::select! {
            reply = &mut request => reply,
            () = self.abandoned.cancelled() => {
                let (reply, ()) = tokio::join!(request, self.tell("killSessions", session_id));
                reply
            }
        }
    }

    /// Keeps a cursor open however long its reader takes over one batch.
    async fn keep_refreshing(self, session_id: Document, closed: CancellationToken) {
        while closed.run_until_cancelled(sleep(REFRESH_EVERY)).await.is_some() {
            self.tell("refreshSessions", &session_id).await;
        }
    }

    /// Sends a command about a session, whose failure the cursor's own requests will show.
    async fn tell(&self, command: &str, session_id: &Document) {
        let member = if self.is_mongos { ReadPreference::Primary } else { self.preference.clone() };
        let admin = self.connection.on("admin").database;
        let request = admin.run_command(doc! {command: [session_id]});
        self.connection.answer(request.selection_criteria(member.into())).await.ok();
    }

    /// All the results of a command that has few.
    pub async fn all(&self, command: Document) -> DbResult<Vec<Document>> {
        let mut cursor = self.open(command, None).await?;
        let mut all = Vec::new();
        while let Some(batch) = cursor.next().await? {
            for document in batch.documents()? {
                all.push(document?.try_into()?);
            }
        }
        Ok(all)
    }

    pub async fn explain(&self, find: Document) -> DbResult<Document> {
        let mut explain =
            self.connection.commented(doc! {"explain": find, "verbosity": "queryPlanner"});
        let criteria = self.select(&mut explain)?;
        let request = || self.connection.database.run_command(explain.clone());
        let ask = || self.connection.answer(request().selection_criteria(criteria.clone()));
        retrying_if_overloaded(ask).await
    }

    /// Gives the read preference to whoever chooses the member: the driver, or mongos.
    ///
    /// The driver would pass tags on as `tagSets`, which mongos ignores without a word.
    fn select(&self, command: &mut Document) -> DbResult<SelectionCriteria> {
        if !self.is_mongos {
            return Ok(self.preference.clone().into());
        }
        let mut preference = bson::serialize_to_document(&self.preference)?;
        if let Some(tags) = preference.remove("tagSets") {
            preference.insert("tags", tags);
        }
        command.insert("$readPreference", preference);
        Ok(ReadPreference::Primary.into())
    }
}

impl Cursor<'_> {
    pub async fn next(&mut self) -> DbResult<Option<Batch>> {
        Ok(self.next_reply().await?.map(Batch::new))
    }

    pub(crate) async fn send_to(mut self, batches: &mpsc::Sender<Batch>) -> DbResult<()> {
        while let Some(batch) = self.next().await? {
            batches.send(batch).await.map_err(|_| Failure::stopped())?;
        }
        Ok(())
    }

    pub(crate) async fn next_reply(&mut self) -> DbResult<Option<CursorReply>> {
        let session_id = self.session.id().clone();
        let next = async { self.batches.stream(&mut self.session).next().await.transpose() };
        Ok(self.reader.unless_abandoned(&session_id, next).await?.map(CursorReply))
    }
}

impl CursorReply {
    /// The id of the last record that the server examined, if the command asked for resume tokens.
    pub fn last_record_id(&self) -> Option<i64> {
        let cursor = self.0.as_raw_document().get_document("cursor").ok()?;
        cursor.get_document("postBatchResumeToken").ok()?.get_i64("$recordId").ok()
    }
}

impl HoldsDocuments for CursorReply {
    fn array(&self) -> Result<&RawArray> {
        self.0.doc_slices().map_err(Failure::unavailable)
    }
}
