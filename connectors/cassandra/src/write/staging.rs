//! Where a job's mutations wait until all of them have been checked. The format is frozen.
//!
//! They lie in the journal, in the partitions `staging/ID`. A mutation's identity chooses its
//! bucket, so any two that clash are in the same one, and each bucket can be checked alone.
//!
//! Two attempts at one part may order its results differently, so each has blocks of its own. It
//! ends by writing a *seal*, in bucket -1, with its counts. Only the blocks of one sealed attempt at
//! each part are read.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use scylla::{
    serialize::row::SerializeRow,
    statement::{Consistency, prepared::PreparedStatement},
};
use shardmill_common::{Failure, Result};
use uuid::Uuid;

use super::journal;
use crate::{
    cluster::{ClusterSession, all_rows},
    cql::TableName,
    error,
    pager::{PageSize, Pager},
    retry::{BRIEFLY, PATIENTLY, retrying},
};

pub const BUCKETS: usize = 256;
const SEALS: i32 = -1;
/// What a killed job leaves goes by itself. That is before the ten days after which a server may
/// forget a deletion, so finishing a job late cannot bring a deleted row back.
const LIFE_SECONDS: u32 = 7 * 24 * 3600;
const MAX_PAGE_ROWS: usize = 1000;
const DELETES_AT_ONCE: usize = 32;

pub fn bucket_of(identity: u128) -> usize {
    (identity % BUCKETS as u128) as usize
}

#[derive(Clone)]
pub struct StagingArea {
    cluster: ClusterSession,
    table: TableName,
    pub id: Uuid,
}

/// One attempt's writes to staging.
pub struct PartWriter {
    area: StagingArea,
    part: i32,
    attempt: i64,
    insert_block: PreparedStatement,
    insert_seal: PreparedStatement,
}

/// The attempt that counts for each part, and what they hold together.
#[derive(Default)]
pub struct Seals {
    attempts: BTreeMap<i32, i64>,
    pub results: u64,
    pub mutations: u64,
}

pub struct BucketReader<'a> {
    pager: Pager<'a>,
    seals: &'a Seals,
}

impl StagingArea {
    pub fn new(cluster: ClusterSession, target: &TableName, id: Uuid) -> Self {
        Self { cluster, table: journal::table_beside(target), id }
    }

    fn name(&self) -> String {
        format!("staging/{}", self.id)
    }

    pub async fn writer(&self, part: usize) -> Result<PartWriter> {
        // With so early a timestamp, nothing that is written after `remove` can be seen.
        let insert = |columns: &str, markers: &str| {
            format!(
                "INSERT INTO {} (name, bucket, part, attempt, block, {columns}) \
                 VALUES (?, ?, ?, ?, ?, {markers}) USING TTL {LIFE_SECONDS} AND TIMESTAMP 1",
                self.table.cql()
            )
        };
        Ok(PartWriter {
            area: self.clone(),
            part: part as i32,
            attempt: fastrand::i64(..),
            insert_block: self.cluster.prepare(&insert("data", "?")).await?,
            insert_seal: self.cluster.prepare(&insert("results, mutations", "?, ?")).await?,
        })
    }

    /// Fails unless they stand for exactly `results`.
    pub async fn seals(&self, results: u64) -> Result<Seals> {
        let mut seals = Seals::default();
        let mut pager = self.pager("results, mutations", SEALS);
        while let Some(page) = pager.next().await? {
            for (part, attempt, results, mutations) in all_rows::<(i32, i64, i64, i64)>(&page)? {
                if *seals.attempts.entry(part).or_insert(attempt) == attempt {
                    seals.results += results as u64;
                    seals.mutations += mutations as u64;
                }
            }
        }
        self.check_count("results", seals.results, results)?;
        Ok(seals)
    }

    pub fn check_count(&self, what: &str, found: u64, expected: u64) -> Result<()> {
        if found == expected {
            return Ok(());
        }
        Err(Failure::data(format!(
            "{} holds {found} of the {expected} {what} that were staged, which last for seven days",
            self.table
        ))
        .advise("run the job again, under a new id if it has one"))
    }

    pub fn bucket<'a>(&'a self, bucket: usize, seals: &'a Seals) -> BucketReader<'a> {
        BucketReader { pager: self.pager("data", bucket as i32), seals }
    }

    pub async fn remove(&self) -> Result<()> {
        let cql = format!("DELETE FROM {} WHERE name = ? AND bucket = ?", self.table.cql());
        let delete = self.cluster.prepare(&cql).await?;
        let buckets = stream::iter(SEALS..BUCKETS as i32).map(Ok);
        let remove = |bucket| self.execute(&delete, (self.name(), bucket));
        buckets.try_for_each_concurrent(DELETES_AT_ONCE, remove).await
    }

    fn pager(&self, columns: &str, bucket: i32) -> Pager<'_> {
        let cql = format!(
            "SELECT part, attempt, {columns} FROM {} WHERE name = '{}' AND bucket = {bucket}",
            self.table.cql(),
            self.name()
        );
        Pager::new(
            &self.cluster,
            cql,
            Consistency::Quorum,
            PageSize::at_most(MAX_PAGE_ROWS),
            PATIENTLY,
        )
    }

    async fn execute(
        &self,
        statement: &PreparedStatement,
        values: impl SerializeRow,
    ) -> Result<()> {
        let request = |_| async {
            let reply = self.cluster.session.execute_unpaged(statement, &values).await;
            reply.map(drop).map_err(|it| error::of_request(&it))
        };
        let written = retrying(BRIEFLY, request).await;
        written.map_err(|failure| failure.during(format_args!("writing to {}", self.table)))
    }
}

impl PartWriter {
    /// Each block of an attempt needs its own `number`.
    pub async fn write(&self, bucket: usize, number: usize, block: Vec<u8>) -> Result<()> {
        let values =
            (self.area.name(), bucket as i32, self.part, self.attempt, number as i32, block);
        self.area.execute(&self.insert_block, values).await
    }

    pub async fn seal(self, results: u64, mutations: u64) -> Result<()> {
        let values =
            (self.area.name(), SEALS, self.part, self.attempt, 0, results as i64, mutations as i64);
        self.area.execute(&self.insert_seal, values).await
    }
}

impl BucketReader<'_> {
    /// The mutations of some more blocks, end to end.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(page) = self.pager.next().await? else { return Ok(None) };
        let mut mutations = Vec::new();
        for (part, attempt, block) in all_rows::<(i32, i64, Vec<u8>)>(&page)? {
            if self.seals.attempts.get(&part) == Some(&attempt) {
                mutations.extend(block);
            }
        }
        Ok(Some(mutations))
    }
}
