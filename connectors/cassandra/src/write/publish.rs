//! Writes staged mutations to their table. Doing so again changes nothing.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use shardmill_common::{Failure, Result};
use shardmill_connectors::{JobRun, PartlyPublished};

use super::{
    journal::{EntryState, JournalEntry, RecordedDecision},
    mutation::{Mutation, MutationScope},
    output::TableOutput,
    staging::{BUCKETS, BucketReader, StagingArea},
    target::{TargetTable, signature},
};
use crate::{
    cluster::ClusterSession,
    error,
    retry::{MAX_TRIES, PATIENTLY, retrying},
    schema::TableSchema,
};

const BUCKETS_AT_ONCE: usize = 8;
const WRITES_AT_ONCE_PER_BUCKET: usize = 16;

/// One run's way to one target.
#[derive(Clone)]
pub struct TablePublication {
    pub cluster: ClusterSession,
    pub output: TableOutput,
    pub entry: JournalEntry,
    pub run: JobRun,
}

/// One pass over all of a job's mutations.
struct WritePass<'a> {
    publication: &'a TablePublication,
    target: &'a TargetTable,
    write_time: i64,
    number: i32,
    rows: AtomicU64,
}

impl TablePublication {
    pub fn new(cluster: ClusterSession, output: TableOutput, run: JobRun) -> Self {
        let entry = JournalEntry::new(cluster.clone(), &output.place.table, &run.label());
        Self { cluster, output, entry, run }
    }

    /// For the run that has made the decision.
    pub async fn publish(
        &self,
        target: &TargetTable,
        decision: &RecordedDecision,
    ) -> Result<(), PartlyPublished> {
        self.pass(target, decision, 0).await
    }

    /// For any other run.
    pub async fn finish(&self, decision: &RecordedDecision) -> Result<(), PartlyPublished> {
        let target = self.target_as_staged(decision).await.map_err(|it| self.stopped(0, it))?;
        let number = self.entry.begin_pass().await.map_err(|it| self.stopped(0, it))?;
        self.pass(&target, decision, number).await
    }

    pub fn stopped(&self, documents: u64, failure: Failure) -> PartlyPublished {
        let failure = failure.during(format_args!("writing {}", self.output.place.table));
        let advice = format!("to finish, run the job again with --id {}", self.run.id());
        PartlyPublished { documents, failure: failure.advise(advice) }
    }

    async fn pass(
        &self,
        target: &TargetTable,
        decision: &RecordedDecision,
        number: i32,
    ) -> Result<(), PartlyPublished> {
        let staging =
            StagingArea::new(self.cluster.clone(), &target.schema.table, decision.staging);
        let write_time = decision.write_time;
        let pass = WritePass { publication: self, target, write_time, number, rows: 0.into() };
        if let Err(failure) = pass.write_all(&staging, decision.results).await {
            // Another run may have finished meanwhile, and removed staging.
            if !matches!(self.entry.state().await, Ok(EntryState::Published(_))) {
                return Err(self.stopped(pass.rows.into_inner(), failure));
            }
        }
        self.entry.mark_published().await.map_err(|it| self.stopped(decision.results, it))?;
        // What is left of it expires.
        staging.remove().await.ok();
        Ok(())
    }

    /// The table without any columns that it has gained since.
    async fn target_as_staged(&self, decision: &RecordedDecision) -> Result<TargetTable> {
        let mut schema = TableSchema::load(&self.cluster, &self.output.place.table).await?;
        schema.columns.retain(|column| decision.columns.contains(&signature(column)));
        if !schema.columns.iter().map(signature).eq(decision.columns.iter().cloned()) {
            return Err(Failure::data(format!(
                "the table no longer has the columns that its results were staged for: {}",
                decision.columns.join(", ")
            )));
        }
        TargetTable::open(&self.cluster, schema).await
    }
}

impl WritePass<'_> {
    async fn write_all(&self, staging: &StagingArea, results: u64) -> Result<()> {
        let seals = staging.seals(results).await?;
        let writes =
            stream::iter(0..BUCKETS).map(|it| self.write_bucket(staging.bucket(it, &seals)));
        let counts: Vec<u64> = writes.buffer_unordered(BUCKETS_AT_ONCE).try_collect().await?;
        staging.check_count("writes", counts.iter().sum(), seals.mutations)
    }

    /// Returns how many mutations the bucket has.
    async fn write_bucket(&self, mut bucket: BucketReader<'_>) -> Result<u64> {
        let mut static_cells = HashSet::new();
        let mut count = 0;
        while let Some(blocks) = bucket.next().await? {
            let mut mutations = Mutation::all_in(&blocks)?;
            count += mutations.len() as u64;
            mutations
                .retain(|it| it.scope == MutationScope::Row || static_cells.insert(it.identity));
            let mut rest = &mutations[..];
            while !rest.is_empty() {
                let (admitted, later) =
                    rest.split_at(self.publication.run.limiter.admit(rest.len()).await?);
                stream::iter(admitted)
                    .map(Ok)
                    .try_for_each_concurrent(WRITES_AT_ONCE_PER_BUCKET, |&it| self.write(it))
                    .await?;
                rest = later;
            }
        }
        Ok(count)
    }

    async fn write(&self, mutation: Mutation<'_>) -> Result<()> {
        let TablePublication { cluster, output, .. } = self.publication;
        let request = |failures| async move {
            let mut insert = self.target.insert(mutation.scope).clone();
            insert.set_consistency(output.level.into());
            insert.set_timestamp(Some(self.timestamp(failures)));
            let reply = cluster.session.execute_unpaged(&insert, mutation).await;
            reply.map(drop).map_err(|it| error::of_request(&it))
        };
        retrying(PATIENTLY, request).await?;
        self.rows.fetch_add(u64::from(mutation.scope == MutationScope::Row), Relaxed);
        Ok(())
    }

    /// To assign a list deletes the elements that are older. So where there is a list, each resend
    /// of a row, in any pass, is a microsecond or more later than the last.
    fn timestamp(&self, failures: u32) -> i64 {
        if !self.target.has_unfrozen_list() {
            return self.write_time;
        }
        self.write_time + i64::from(self.number) * i64::from(MAX_TRIES) + i64::from(failures)
    }
}
