//! The sandbox's data in Cassandra, and a way to fill any table.

use fastrand::Rng;
use futures_util::{StreamExt, TryStreamExt, stream};
use scylla::{client::session::Session, serialize::row::SerializeRow};
use shardmill_common::{Failure, Result};

use crate::sample;

const LINES: usize = 20_000;
const INSERTS_AT_ONCE: usize = 64;

/// Fills `demo.lines`, and makes an empty `demo.counts`.
pub async fn load(session: &Session) -> Result<()> {
    let replication = "{'class': 'NetworkTopologyStrategy', 'dc1': 1}";
    run(session, &format!("CREATE KEYSPACE demo WITH replication = {replication}")).await?;
    run(session, "CREATE TABLE demo.lines (id int PRIMARY KEY, x text)").await?;
    run(session, "CREATE TABLE demo.counts (word text PRIMARY KEY, total bigint)").await?;
    let mut rows = Vec::new();
    for line in sample::lines(&mut Rng::with_seed(1)).take(LINES) {
        rows.push((line.get_i32("_id")?, line.get_str("x")?.to_owned()));
    }
    insert(session, "INSERT INTO demo.lines (id, x) VALUES (?, ?)", rows).await
}

pub async fn run(session: &Session, cql: &str) -> Result<()> {
    let reply = session.query_unpaged(cql, ()).await;
    reply.map(drop).map_err(|error| Failure::unavailable(error).during(cql))
}

/// Runs `cql` once for each of `rows`.
pub async fn insert(
    session: &Session,
    cql: &str,
    rows: impl IntoIterator<Item = impl SerializeRow>,
) -> Result<()> {
    let mut statement = session.prepare(cql).await.map_err(Failure::unavailable)?;
    statement.set_is_idempotent(true);
    let statement = &statement;
    let insert = |row| async move {
        session.execute_unpaged(statement, row).await.map(drop).map_err(Failure::unavailable)
    };
    stream::iter(rows).map(Ok).try_for_each_concurrent(INSERTS_AT_ONCE, insert).await
}
