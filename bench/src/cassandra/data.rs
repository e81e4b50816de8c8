//! A cluster with a table of events, which has three replicas.

use futures_util::{StreamExt, TryStreamExt, stream};
use scylla::{
    client::session::Session,
    statement::{
        Consistency,
        batch::{Batch, BatchType},
    },
};
use shardmill_common::{Failure, Result};
use shardmill_sandbox::{
    CassandraCluster, CassandraNode, CassandraOptions, Launcher, sample_tables::run,
};

pub const LEVELS: [(&str, Consistency); 2] =
    [("LOCAL_QUORUM", Consistency::LocalQuorum), ("LOCAL_ONE", Consistency::LocalOne)];
const ROWS: f64 = 2_000_000.0;
const EVENTS_PER_USER: usize = 10;
const ROWS_PER_WIDE_BATCH: usize = 100;
const BATCHES_AT_ONCE: usize = 16;
const COLUMNS: &str =
    "(user text, at int, country text, amount double, page text, PRIMARY KEY (user, at))";

pub const GROUPS: usize = 200;
pub const GROUPING: &str = "shardmill.script=\
    function map() { emit(this.country, this.amount); }
    function reduce(country, amounts) { return Array.sum(amounts); }";

pub fn amount(row: usize) -> f64 {
    (row % 997) as f64
}

pub struct EventsTable {
    pub cluster: CassandraCluster,
    pub session: Session,
    pub rows: usize,
}

impl EventsTable {
    pub async fn start(launcher: &Launcher, nodes: &[CassandraNode], scale: f64) -> Result<Self> {
        let options = CassandraOptions {
            yaml: "write_request_timeout: 60s\n".into(),
            java_flags: ["-Xms2g", "-Xmx2g", "-XX:+UseG1GC"].map(Into::into).into(),
        };
        let cluster = CassandraCluster::start(launcher, nodes, &options).await?;
        let session = cluster.until_whole(launcher).await?;
        let replication = "{'class': 'NetworkTopologyStrategy', 'dc1': 3}";
        run(&session, &format!("CREATE KEYSPACE bench WITH replication = {replication}")).await?;
        let events = Self { cluster, session, rows: (ROWS * scale) as usize };
        events.load("events", events.rows, EVENTS_PER_USER, |row| row / EVENTS_PER_USER).await?;
        Ok(events)
    }

    pub fn uri(&self, table: &str) -> String {
        format!("{}/bench.{table}", self.cluster.uri())
    }

    /// Returns the URI of a new table.
    pub async fn load_one_partition(&self, rows: usize) -> Result<String> {
        let table = format!("wide{rows}");
        self.load(&table, rows, ROWS_PER_WIDE_BATCH, |_| 0).await?;
        Ok(self.uri(&table))
    }

    async fn load(
        &self,
        table: &str,
        rows: usize,
        batch_rows: usize,
        user: fn(usize) -> usize,
    ) -> Result<()> {
        run(&self.session, &format!("CREATE TABLE bench.{table} {COLUMNS}")).await?;
        let cql = format!(
            "INSERT INTO bench.{table} (user, at, country, amount, page) VALUES (?, ?, ?, ?, ?)"
        );
        let insert = self.session.prepare(cql).await.map_err(Failure::refused)?;
        let insert = &insert;
        let write = |first: usize| async move {
            let mut batch = Batch::new(BatchType::Unlogged);
            let mut values = Vec::new();
            for row in first..rows.min(first + batch_rows) {
                batch.append_statement(insert.clone());
                let (country, page) =
                    (format!("c{}", row % GROUPS), format!("/products/{}", row % 5000));
                values.push((format!("user{}", user(row)), row as i32, country, amount(row), page));
            }
            self.session.batch(&batch, values).await.map(drop).map_err(Failure::refused)
        };
        let firsts = stream::iter((0..rows).step_by(batch_rows)).map(Ok);
        firsts.try_for_each_concurrent(BATCHES_AT_ONCE, write).await?;
        self.cluster.nodetool(&["flush", "bench"]).await?;
        self.cluster.nodetool(&["refreshsizeestimates"]).await
    }
}

/// `printed` is the results of [`GROUPING`].
pub fn check(printed: &str, rows: usize) -> Result<()> {
    let mut total = 0.0;
    for line in printed.lines() {
        let result = shardmill_common::json::parse_relaxed(line).map_err(Failure::data)?;
        total += result.get_f64("value")?;
    }
    if printed.lines().count() == GROUPS && total == (0..rows).map(amount).sum::<f64>() {
        return Ok(());
    }
    Err(Failure::data(format!("the grouping of {rows} rows came to {total}")))
}
