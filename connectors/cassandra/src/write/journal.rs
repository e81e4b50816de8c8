//! Version 1 of the table `shardmill_journal`, and a job's entry in it. The format is frozen.
//!
//! One table holds both entries and staged results, so that a keyspace needs one `CREATE` and one
//! `GRANT`, and no job changes the schema.
//!
//! An entry is the one row of the partition `job/TABLE/ID`. Only compare-and-set changes it. Its
//! `state` goes from null to `publishing`, which is the decision, and then to `published`.

use std::time::Duration;

use scylla::{
    DeserializeRow,
    serialize::row::SerializeRow,
    statement::{Consistency, Statement},
    value::{CqlValue, Row},
};
use shardmill_common::{Failure, FailureKind, Result, uri::JOURNAL_TABLE};
use shardmill_connectors::Published;
use uuid::Uuid;

use crate::{
    cluster::{ClusterSession, all_rows},
    cql::TableName,
    error,
    retry::{BRIEFLY, PATIENTLY, retrying},
};

const VERSION: i32 = 1;
const DEFINITION: &str = "(
    name text, bucket int, part int, attempt bigint, block int,
    version int, holder text, job text, write_time bigint, state text, passes int, staging uuid,
    target_columns frozen<list<text>>, fingerprint text, receipt blob,
    results bigint, mutations bigint, data blob,
    PRIMARY KEY ((name, bucket), part, attempt, block)
) WITH comment = 'Shardmill: the jobs that have written to this keyspace, and staged results'";
const ENTRY_KEY: &str = "name = :name AND bucket = 0 AND part = 0 AND attempt = 0 AND block = 0";
const SCHEMA_WAIT: Duration = Duration::from_secs(20);

pub fn table_beside(target: &TableName) -> TableName {
    TableName { keyspace: target.keyspace.clone(), name: JOURNAL_TABLE.into() }
}

/// Creates the journal in the keyspace of `target`, unless it is there.
pub async fn create(cluster: &ClusterSession, target: &TableName) -> Result<()> {
    let table = table_beside(target);
    let cql =
        "SELECT table_name FROM system_schema.tables WHERE keyspace_name = ? AND table_name = ?";
    if !cluster.rows::<(String,)>(cql, (&table.keyspace, &table.name)).await?.is_empty() {
        return Ok(());
    }
    let request = |_| async {
        let mut statement =
            Statement::new(format!("CREATE TABLE IF NOT EXISTS {} {DEFINITION}", table.cql()));
        // Two nodes that each create a table give it two ids, so all jobs ask the same node.
        if let Some(&node) = cluster.contacts().nodes.first() {
            cluster.direct(&mut statement, node);
        }
        cluster.session.query_unpaged(statement, ()).await.map_err(|it| error::of_request(&it))
    };
    retrying(BRIEFLY, request).await.map_err(|it| it.during(format_args!("creating {table}")))?;
    // A node that is down never agrees, and need not.
    tokio::time::timeout(SCHEMA_WAIT, cluster.session.await_schema_agreement()).await.ok();
    Ok(())
}

#[derive(Clone)]
pub struct JournalEntry {
    cluster: ClusterSession,
    table: TableName,
    name: String,
}

#[derive(Default, DeserializeRow)]
struct EntryRow {
    version: Option<i32>,
    holder: Option<String>,
    job: Option<String>,
    write_time: Option<i64>,
    state: Option<String>,
    passes: Option<i32>,
    staging: Option<Uuid>,
    target_columns: Option<Vec<String>>,
    fingerprint: Option<String>,
    receipt: Option<Vec<u8>>,
    results: Option<i64>,
}

pub enum EntryState {
    Undecided,
    Publishing(RecordedDecision),
    Published(Published),
}

/// All that is needed to finish publishing.
pub struct RecordedDecision {
    pub staging: Uuid,
    pub write_time: i64,
    /// The target's, as they were when the results were staged.
    pub columns: Vec<String>,
    pub results: u64,
    pub record: Published,
}

impl JournalEntry {
    pub fn new(cluster: ClusterSession, target: &TableName, label: &str) -> Self {
        Self { cluster, table: table_beside(target), name: format!("job/{}/{label}", target.name) }
    }

    pub async fn state(&self) -> Result<EntryState> {
        let row = self.read().await?;
        let record = Published {
            fingerprint: row.fingerprint.unwrap_or_default(),
            receipt: row.receipt.unwrap_or_default(),
        };
        match (row.state.as_deref(), row.staging, row.write_time) {
            (None, ..) => Ok(EntryState::Undecided),
            (Some("published"), ..) => Ok(EntryState::Published(record)),
            (Some("publishing"), Some(staging), Some(write_time)) => {
                Ok(EntryState::Publishing(RecordedDecision {
                    staging,
                    write_time,
                    columns: row.target_columns.unwrap_or_default(),
                    results: row.results.unwrap_or_default() as u64,
                    record,
                }))
            }
            _ => {
                Err(Failure::data(format!("the entry {} of {} is damaged", self.name, self.table)))
            }
        }
    }

    pub async fn holder(&self) -> Result<Option<String>> {
        Ok(self.read().await?.holder)
    }

    /// Gives the claim to `holder` for `life`, if `from` has it.
    pub async fn pass_claim(
        &self,
        from: Option<&str>,
        holder: Option<&str>,
        life: Duration,
    ) -> Result<bool> {
        let cql = self.update(
            &format!("USING TTL {} SET holder = :holder", life.as_secs()),
            "holder = :from_holder",
        );
        self.compare_and_set(&cql, (holder, &self.name, from), BRIEFLY).await
    }

    /// Stores the timestamp of `job`, unless an earlier coordinator of it has. Returns the one that
    /// counts.
    pub async fn keep_write_time(&self, job: &str, write_time: i64) -> Result<i64> {
        let changes = format!("SET version = {VERSION}, job = :job, write_time = :write_time");
        let cql = self.update(&changes, "job != :own AND state = null");
        self.compare_and_set(&cql, (job, write_time, &self.name, job), BRIEFLY).await?;
        let row = self.read().await?;
        Ok(row.write_time.filter(|_| row.job.as_deref() == Some(job)).unwrap_or(write_time))
    }

    /// Returns false if another run has decided first.
    pub async fn decide(&self, decision: &RecordedDecision) -> Result<bool> {
        let changes = format!(
            "SET version = {VERSION}, state = 'publishing', passes = 0, staging = :staging, \
             write_time = :write_time, target_columns = :target_columns, results = :results, \
             fingerprint = :fingerprint, receipt = :receipt"
        );
        let RecordedDecision { staging, write_time, columns, results, record } = decision;
        let values = (
            staging,
            write_time,
            columns,
            *results as i64,
            &record.fingerprint,
            &record.receipt,
            &self.name,
        );
        let is_applied =
            self.compare_and_set(&self.update(&changes, "state = null"), values, PATIENTLY).await?;
        // A try that seemed to fail may have been applied.
        Ok(is_applied || self.read().await?.staging == Some(*staging))
    }

    /// Counts one more pass over the staged results. No other has the number that it returns, and
    /// that of the run that decided is 0.
    pub async fn begin_pass(&self) -> Result<i32> {
        let cql = self.update("SET passes = :passes", "passes = :earlier");
        let request = |_| async {
            let earlier = self.read().await?.passes.unwrap_or_default();
            let is_applied =
                self.compare_and_set(&cql, (earlier + 1, &self.name, earlier), BRIEFLY).await?;
            is_applied
                .then_some(earlier + 1)
                .ok_or_else(|| Failure::unavailable("the entry keeps changing"))
        };
        retrying(BRIEFLY, request).await
    }

    pub async fn mark_published(&self) -> Result<()> {
        let cql = self.update("SET state = 'published'", "state = 'publishing'");
        self.compare_and_set(&cql, (&self.name,), PATIENTLY).await.map(drop)
    }

    /// Deletes the entry if nothing was decided, or if it is done with and no run can ask for it.
    pub async fn forget(&self, is_named: bool) -> Result<()> {
        let states = if is_named { "(null)" } else { "(null, 'published')" };
        let cql =
            format!("DELETE FROM {} WHERE {ENTRY_KEY} IF state IN {states}", self.table.cql());
        self.compare_and_set(&cql, (&self.name,), BRIEFLY).await.map(drop)
    }

    fn update(&self, changes: &str, condition: &str) -> String {
        format!("UPDATE {} {changes} WHERE {ENTRY_KEY} IF {condition}", self.table.cql())
    }

    /// It sees every compare-and-set that may yet take effect.
    async fn read(&self) -> Result<EntryRow> {
        let mut statement = Statement::new(format!(
            "SELECT version, holder, job, write_time, state, passes, staging, target_columns, \
             fingerprint, receipt, results FROM {} WHERE {ENTRY_KEY}",
            self.table.cql()
        ));
        statement.set_consistency(Consistency::Serial);
        let reply = retrying(BRIEFLY, |_| self.cluster.ask(statement.clone(), (&self.name,))).await;
        let row: EntryRow =
            all_rows(&reply.map_err(|it| self.explain(it))?)?.pop().unwrap_or_default();
        match row.version {
            Some(version) if version > VERSION => Err(Failure::settings(format!(
                "{} has an entry of version {version}, which a later release wrote; use that release",
                self.table
            ))),
            _ => Ok(row),
        }
    }

    async fn compare_and_set(
        &self,
        cql: &str,
        values: impl SerializeRow,
        patience: Duration,
    ) -> Result<bool> {
        let reply = retrying(patience, |_| self.cluster.ask(cql, &values)).await;
        let rows: Vec<Row> = all_rows(&reply.map_err(|it| self.explain(it))?)?;
        Ok(rows.first().and_then(|row| row.columns.first()) == Some(&Some(CqlValue::Boolean(true))))
    }

    fn explain(&self, failure: Failure) -> Failure {
        let failure = failure.during(format_args!("using {}", self.table));
        match failure.kind {
            FailureKind::Settings => failure.advise("that name must be left to Shardmill"),
            _ => failure,
        }
    }
}
