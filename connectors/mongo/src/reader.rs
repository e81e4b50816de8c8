//! Cursors that honour a read preference and a cluster time.

use std::pin::pin;

use bson::{Document, doc};
use futures_util::StreamExt;
use mongodb::{
    ClientSession, ClusterTime,
    options::{ReadPreference, RunCursorCommandOptions, SelectionCriteria},
    raw_batch_cursor::SessionRawBatchCursor,
};
use tokio_util::sync::CancellationToken;

use super::{
    connection::{Connection, Deployment},
    error::DbResult,
};
use crate::Batch;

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
}

impl Reader {
    /// Reads the latest data, from primaries.
    pub fn primary(connection: &Connection) -> Self {
        Self {
            connection: connection.clone(),
            preference: ReadPreference::Primary,
            is_mongos: false,
            concern: doc! {},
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

    pub async fn open(
        &self,
        mut command: Document,
        batch_documents: Option<u32>,
    ) -> DbResult<Cursor<'_>> {
        let connection = &self.connection;
        let mut session = connection.session().await?;
        if let Some(time) = &self.cluster_time {
            session.advance_cluster_time(time);
        }
        if !self.concern.is_empty() {
            command.insert("readConcern", &self.concern);
        }
        let options = RunCursorCommandOptions::builder()
            .selection_criteria(self.select(&mut command)?)
            .batch_size(batch_documents)
            .build();
        let opening = connection
            .database
            .run_cursor_command(connection.commented(command))
            .with_options(options);
        let id = session.id().clone();
        let batches = self
            .unless_abandoned(id, async { opening.session(&mut session).batch().await })
            .await?;
        Ok(Cursor { reader: self, batches, session })
    }

    /// The driver's futures must not be dropped, so a request is ended by killing its session.
    async fn unless_abandoned<T>(
        &self,
        session: Document,
        request: impl Future<Output = mongodb::error::Result<T>>,
    ) -> DbResult<T> {
        let mut request = pin!(request);
        let reply = tokio::select! {
            reply = &mut request => reply,
            () = self.abandoned.cancelled() => {
                let admin = self.connection.on("admin").database;
                let member = if self.is_mongos { ReadPreference::Primary } else { self.preference.clone() };
                let kill = admin.run_command(doc! {"killSessions": [session]}).selection_criteria(member.into());
                tokio::join!(request, kill.into_future()).0
            }
        };
        self.connection.classed(reply)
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
        self.connection.classed(
            self.connection.database.run_command(explain).selection_criteria(criteria).await,
        )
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
        let id = self.session.id().clone();
        let next = async { self.batches.stream(&mut self.session).next().await.transpose() };
        Ok(self.reader.unless_abandoned(id, next).await?.map(Batch::from))
    }
}
