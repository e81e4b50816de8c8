//! Reads one version of a target's state, and commits the next.
//!
//! Refreshes hold no lease. Each one's transaction replaces the checkpoint only if that is the one
//! it read, so of two at once, one commits and the other starts again from there.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use bson::{Bson, Document, doc};
use mongodb::ClientSession;
use shardmill_common::{Failure, FailureKind, Result};
use shardmill_connectors::incremental::{Checkpoint, CommitEnd, PageId, Refresh, StateSession};
use tokio::time::sleep;

use super::{
    transaction::RefreshTransaction,
    v1::{self, CHECKPOINT, CheckpointV1, WRITERS},
};
use crate::{
    catalog,
    change_stream::CollectionHistory,
    codes::{DUPLICATE_KEY, ErrorClass, UUID_MISMATCH, WRITE_CONFLICT},
    connection::{Connection, Deployment},
    error::{DbError, DbResult},
    output::{definition::TargetDefinition, journal::entry::end_sessions, settings::MongoOutput},
    reader::Reader,
};

/// More refreshes than this are never under way at once.
const KEPT_WRITERS: i32 = 32;
/// A transaction that keeps this one out for so long is taken for that of a process that has died.
const PATIENCE: Duration = Duration::from_secs(5);
/// It outlasts a transaction that cannot be ended, because it is another login's.
const CONFLICT_LIMIT: Duration = Duration::from_secs(120);
const CONFLICT_PAUSE: Duration = Duration::from_millis(50);
/// An idle job stores its position this seldom, only so that it stays within the oplog.
const IDLE_COMMIT_EVERY: Duration = Duration::from_secs(10);
/// Pages are small, but one may be as large as a document.
const PAGES_IN_A_BATCH: u32 = 10_000;

pub struct MongoStateSession {
    connection: Connection,
    deployment: Deployment,
    output: MongoOutput,
    state: String,
    stored: CheckpointV1,
    checkpoint: Checkpoint,
    writers: Vec<Document>,
    /// Taken after the checkpoint was read, so it has the writes of every earlier refresh.
    history: CollectionHistory,
    /// Set by `check_target`.
    definition: Option<TargetDefinition>,
}

impl MongoStateSession {
    /// `connection` must be [for refreshes](crate::Clients::for_refreshes).
    pub async fn open(connection: Connection, output: &MongoOutput) -> DbResult<Option<Self>> {
        let connection = connection.with_majority_writes();
        let target = &output.uri.collection;
        let state = v1::state_name(target);
        let (deployment, found) = tokio::join!(
            connection.deployment(),
            read(&connection, &state, &[CHECKPOINT, WRITERS])
        );
        let (deployment, found) = (deployment?, found?);
        let with_id = |id| found.iter().find(|document| document.get_str("_id").ok() == Some(id));
        let Some(stored) = with_id(CHECKPOINT).filter(|_| deployment != Deployment::Standalone)
        else {
            return Ok(None);
        };
        let stored = CheckpointV1::read(stored.clone())?;
        let writers = with_id(WRITERS).and_then(|it| it.get_array("sessions").ok());
        Ok(Some(Self {
            history: CollectionHistory::until_now(&connection, &deployment, target).await?,
            checkpoint: stored.to_checkpoint(),
            writers: writers.into_iter().flatten().filter_map(Bson::as_document).cloned().collect(),
            output: output.clone(),
            definition: None,
            connection,
            deployment,
            state,
            stored,
        }))
    }

    /// A session that is known as a writer before it has written anything.
    async fn enrol(&self) -> DbResult<ClientSession> {
        let session = self.connection.session().await?;
        if !self.writers.contains(session.id()) {
            let push = doc! {"sessions": {"$each": [session.id()], "$slice": -KEPT_WRITERS}};
            let upsert = doc! {"q": {"_id": WRITERS}, "u": {"$push": push}, "upsert": true};
            self.connection.write(doc! {"update": &self.state, "updates": [upsert]}).await?;
        }
        Ok(session)
    }

    /// Waits while other transactions are in the way.
    async fn commit_in_turn(&self, transaction: &RefreshTransaction<'_>) -> DbResult<CommitEnd> {
        let mut session = self.enrol().await?;
        let started = Instant::now();
        let mut patience = PATIENCE;
        loop {
            match transaction.run(&mut session).await {
                Err(error) if error.is(&[WRITE_CONFLICT]) && started.elapsed() < CONFLICT_LIMIT => {
                }
                outcome => return outcome,
            }
            if started.elapsed() > patience {
                patience *= 2;
                self.end_other_writers(&session).await?;
            }
            sleep(CONFLICT_PAUSE).await;
        }
    }

    async fn end_other_writers(&self, own: &ClientSession) -> DbResult<()> {
        for writers in read(&self.connection, &self.state, &[WRITERS]).await? {
            let sessions = writers.get_array("sessions")?.iter().filter_map(Bson::as_document);
            let others = sessions.filter(|session| *session != own.id()).cloned().collect();
            end_sessions(&self.connection, others).await;
        }
        Ok(())
    }

    fn explain(&self, error: DbError) -> Result<CommitEnd> {
        if error.class == ErrorClass::TooLarge {
            Ok(CommitEnd::TooLarge)
        } else if error.is(&[UUID_MISMATCH]) {
            Err(replaced())
        } else if error.is(&[DUPLICATE_KEY]) {
            // The other result may be about to go, in a change that this refresh does not have.
            Err(Failure::outdated(error.failure))
        } else {
            Err(error.failure)
        }
    }
}

#[async_trait]
impl StateSession for MongoStateSession {
    fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    async fn check_target(&mut self) -> Result<()> {
        let own: Vec<_> = self.writers.iter().filter_map(|session| session.get("id")).collect();
        let of_others = doc! {"lsid.id": {"$nin": own}};
        let (definition, foreign) = tokio::join!(
            TargetDefinition::read(&self.connection, &self.deployment, &self.output.uri.collection),
            self.history.changes(&self.stored.target_position, of_others, 1),
        );
        let is_ours =
            |it: &TargetDefinition| it.collection.uuid.as_ref() == Some(&self.stored.target);
        let definition = definition?.filter(is_ours).ok_or_else(replaced)?;
        if !foreign?.ids.is_empty() {
            return Err(Failure::outdated("another job or program wrote to it"));
        }
        if !definition.lacking(&self.output.indexes).is_empty() {
            return Err(Failure::outdated("it lacked an index of shardmill.output.indexes"));
        }
        self.definition = Some(definition);
        Ok(())
    }

    async fn pages(&self, ids: &[PageId], most_bytes: usize) -> Result<Vec<(PageId, Vec<u8>)>> {
        let stored_ids: Vec<_> = ids.iter().map(|&id| id as i64).collect();
        let find = doc! {
            "find": &self.state,
            "filter": {"_id": {"$in": stored_ids}},
            "batchSize": PAGES_IN_A_BATCH,
        };
        let reader = self.history.reader();
        let mut cursor = reader.open(find, Some(PAGES_IN_A_BATCH)).await?;
        let mut pages = Vec::new();
        let mut bytes = 0;
        while let Some(batch) = cursor.next().await? {
            bytes += batch.bytes() as usize;
            if bytes > most_bytes {
                return Err(Failure::new(FailureKind::Memory, "the pages do not fit in memory"));
            }
            for page in batch.documents()? {
                pages.push(v1::read_page(page?)?);
            }
        }
        if pages.len() == ids.len() { Ok(pages) } else { Err(Failure::damaged_state()) }
    }

    async fn commit(&mut self, refresh: Refresh) -> Result<CommitEnd> {
        let Some(definition) = &self.definition else {
            return Err(Failure::internal("a refresh was committed before its target was checked"));
        };
        let next = CheckpointV1::new(
            refresh.checkpoint.clone(),
            self.stored.target.clone(),
            self.history.end()?,
        );
        let [last, now] = [&self.stored, &next].map(|it| it.revision.timestamp());
        let is_recent = now.checked_duration_since(last).is_some_and(|it| it < IDLE_COMMIT_EVERY);
        if refresh.is_idle && is_recent {
            return Ok(CommitEnd::Committed);
        }
        let transaction = RefreshTransaction {
            connection: &self.connection,
            output: &self.output,
            definition,
            state: &self.state,
            last: &self.stored,
            next: &next,
            refresh: &refresh,
        };
        self.commit_in_turn(&transaction).await.or_else(|error| self.explain(error))
    }

    async fn is_overtaken(&self) -> Result<bool> {
        let present = read(&self.connection, &self.state, &[CHECKPOINT]).await?;
        let revision = present.first().and_then(|it| it.get_object_id("revision").ok());
        Ok(revision != Some(self.stored.revision))
    }

    async fn state_bytes(&self) -> Result<u64> {
        let sizes = catalog::sizes(&Reader::primary(&self.connection), &self.state).await?;
        Ok(sizes.iter().map(|size| size.bytes).sum())
    }
}

async fn read(connection: &Connection, state: &str, ids: &[&str]) -> DbResult<Vec<Document>> {
    Reader::primary(connection).all(doc! {"find": state, "filter": {"_id": {"$in": ids}}}).await
}

fn replaced() -> Failure {
    Failure::outdated("it was dropped or replaced")
}
