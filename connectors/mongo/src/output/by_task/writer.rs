//! One attempt's transactions, each of which applies a batch and advances its split.

use async_trait::async_trait;
use bson::{RawArrayBuf, RawDocument, RawDocumentBuf};
use mongodb::ClientSession;
use shardmill_common::{
    Failure, Result,
    ids::SplitId,
    job::{Mode, cannot_commit_by_task},
    protocol::WriteCounts,
};
use shardmill_connectors::by_task::{
    BatchError, SplitProgress, TaskBatch, TaskWriter, WriterRequest,
};

use super::{
    committer::PreparedPlan,
    in_place::{self, InPlace},
};
use crate::{
    codes::{CANNOT_PREPARE, INVALID_OPTIONS},
    connection::Connection,
    error::{DbError, DbResult},
    output::{
        apply::Applier,
        journal::splits::{HeldSplit, SplitJournal},
        statements,
    },
};

pub struct BatchWriter {
    journal: SplitJournal,
    applier: Applier,
    in_place: Option<InPlace>,
    session: ClientSession,
    held: Option<HeldSplit>,
    /// An update has moved a document to another shard, and such a one must be sent alone.
    sends_updates_singly: bool,
}

impl BatchWriter {
    pub async fn open(connection: Connection, request: WriterRequest) -> Result<Self> {
        let PreparedPlan { plan, rules } = request.prepared.decode()?;
        Ok(Self {
            in_place: InPlace::of(&request, &rules)?,
            session: connection.session().await?,
            applier: Applier::new(&connection, &rules),
            journal: SplitJournal { connection, plan, attempt: request.attempt },
            held: None,
            sends_updates_singly: false,
        })
    }

    async fn try_to_commit(
        &mut self,
        held: &HeldSplit,
        batch: TaskBatch<'_>,
    ) -> DbResult<Option<HeldSplit>> {
        if !self.in_place.as_ref().is_some_and(InPlace::has_begun) {
            self.journal.connection.begin(&mut self.session).await?;
        }
        let writes = self.apply(batch.results).await?;
        let earlier = &held.progress;
        let progress = SplitProgress {
            position: batch.position.map(ToOwned::to_owned),
            is_done: batch.position.is_none(),
            batches: earlier.batches + 1,
            failures: earlier.failures + batch.failures.len() as u64,
            counts: earlier.counts + batch.counts,
            writes: earlier.writes + WriteCounts { retried: batch.retried, ..writes },
        };
        let advanced =
            self.journal.advance(held, progress, batch.failures, &mut self.session).await?;
        if advanced.is_some() {
            self.journal.connection.commit(&mut self.session).await?;
        }
        Ok(advanced)
    }

    async fn apply(&mut self, results: &[&RawDocument]) -> DbResult<WriteCounts> {
        let Self { applier, session, .. } = self;
        let most = if self.sends_updates_singly { 1 } else { applier.rules.batch_documents };
        let mut writes = WriteCounts::default();
        for results in statements::batches(results, most) {
            let applied = match &self.in_place {
                Some(in_place) => in_place.apply(applier, results, session).await?,
                None => {
                    applier.check_routable(results)?;
                    applier.in_transaction(results, session).await?
                }
            };
            writes = writes + applied;
        }
        Ok(writes)
    }

    fn classify(&mut self, error: DbError) -> BatchError {
        let may_send_singly = self.applier.rules.mode == Mode::Update && !self.sends_updates_singly;
        if error.is(&[INVALID_OPTIONS]) && may_send_singly {
            self.sends_updates_singly = true;
            BatchError::Conflict(error.failure)
        } else if error.is(&[CANNOT_PREPARE]) {
            cannot_commit_by_task(
                "a shard has an arbiter, and so joins no transaction across shards",
            )
            .into()
        } else if error.is_transient() && error.code.is_some() {
            BatchError::Conflict(error.failure)
        } else {
            error.failure.into()
        }
    }
}

#[async_trait]
impl TaskWriter for BatchWriter {
    fn max_batch_documents(&self) -> usize {
        self.applier.rules.batch_documents
    }

    fn key_fields(&self) -> Option<Vec<String>> {
        self.in_place.as_ref().map(InPlace::key_fields)
    }

    async fn progress(&mut self, splits: &[SplitId]) -> Result<Vec<SplitProgress>> {
        self.journal.progress(splits).await
    }

    async fn take(&mut self, split: SplitId) -> Result<SplitProgress> {
        self.abort().await;
        let held = self.journal.take(split, &self.session).await?;
        Ok(self.held.insert(held).progress.clone())
    }

    async fn read_current(&mut self, keys: &[&RawDocument]) -> Result<RawArrayBuf, BatchError> {
        self.abort().await;
        let in_place = self
            .in_place
            .as_mut()
            .ok_or_else(|| Failure::internal("the input is not the target"))?;
        match in_place.begin(&self.journal.connection, keys, &mut self.session).await {
            Ok(Some(documents)) => Ok(documents),
            Ok(None) => Err(BatchError::Conflict(Failure::data("the batch is too large"))),
            Err(error) => Err(self.classify(error)),
        }
    }

    fn check_origin(&self, result: &RawDocument, mapped: &RawDocument) -> Result<()> {
        self.in_place
            .as_ref()
            .map_or(Ok(()), |_| in_place::check_origin(result, mapped, self.applier.rules.mode))
    }

    async fn commit(&mut self, batch: TaskBatch<'_>) -> Result<SplitProgress, BatchError> {
        let held = self.held.clone().ok_or_else(|| Failure::internal("no split was taken"))?;
        let outcome = self.try_to_commit(&held, batch).await;
        self.abort().await;
        match outcome {
            Ok(Some(advanced)) => Ok(self.held.insert(advanced).progress.clone()),
            Ok(None) => Err(BatchError::Fenced),
            Err(error) => Err(self.classify(error)),
        }
    }

    async fn abort(&mut self) {
        self.journal.connection.abort(&mut self.session).await;
        if let Some(in_place) = &mut self.in_place {
            in_place.end();
        }
    }

    async fn failures(&mut self, split: SplitId, first: u64) -> Result<Vec<RawDocumentBuf>> {
        Ok(self.journal.failures(split, first).await?)
    }
}
