//! Asks a cluster which nodes hold each range of a table, and how much they hold.

use std::{net::IpAddr, time::Duration};

use futures_util::{StreamExt, stream};
use scylla::{
    cluster::metadata::Strategy,
    routing::Token,
    statement::{Consistency, Statement},
};
use shardmill_common::{Failure, Result};
use tokio::time::timeout;

use super::ring::{self, RangeEstimate, TableSize, TokenRange};
use crate::{
    cluster::{ClusterSession, all_rows},
    cql::TableName,
    settings::ReplicaLevel,
};

/// Without these answers a plan is still exact, so a node that is slow to give one is left out.
const PATIENCE: Duration = Duration::from_secs(3);
const NODES_AT_ONCE: usize = 32;

pub struct ReplicatedRange {
    pub range: TokenRange,
    /// Those in the data centre, sorted.
    pub replicas: Vec<IpAddr>,
    /// How many there are in the whole cluster.
    pub copies: usize,
}

pub async fn ranges(cluster: &ClusterSession, table: &TableName) -> Result<Vec<ReplicatedRange>> {
    timeout(PATIENCE, cluster.session.refresh_metadata()).await.ok();
    let state = cluster.session.get_cluster_state();
    let Some(keyspace) = state.get_keyspace(&table.keyspace) else {
        return Err(Failure::unavailable(format!("the replicas of {table} could not be listed")));
    };
    if keyspace.strategy == Strategy::LocalStrategy {
        return Err(Failure::settings(format!(
            "{table} cannot be read, since each node has its own"
        )));
    }
    let tokens = state.replica_locator().ring().iter().map(|(token, _)| token.value()).collect();
    let mut ranges = Vec::new();
    for range in ring::ranges(tokens) {
        let all = state.get_token_endpoints(&table.keyspace, &table.name, Token::new(range.up_to));
        let local = all.iter().filter(|(node, _)| cluster.is_local(node));
        let mut replicas: Vec<_> = local.map(|(node, _)| node.address.ip()).collect();
        replicas.sort();
        ranges.push(ReplicatedRange { range, replicas, copies: all.len() });
    }
    Ok(ranges)
}

/// Fails if some range has too few replicas for `level`, even when all of them are up.
pub fn check_level(
    cluster: &ClusterSession,
    table: &TableName,
    ranges: &[ReplicatedRange],
    level: ReplicaLevel,
) -> Result<()> {
    if level.is_local() && ranges.iter().any(|range| range.replicas.is_empty()) {
        let datacenter = &cluster.datacenter;
        return Err(Failure::settings(format!(
            "some or all of {table} has no replica in the data centre {datacenter}"
        ))
        .advise("add ?datacenter=… to the URI, or choose a level that is not LOCAL"));
    }
    if ranges.iter().any(|range| level.replicas(range.replicas.len(), range.copies) > range.copies)
    {
        return Err(Failure::settings(format!(
            "{table} has too few replicas for the level {}",
            level.word()
        )));
    }
    Ok(())
}

/// Each node knows only its own ranges, as they were when it last looked at its files.
pub async fn size(cluster: &ClusterSession, table: &TableName) -> TableSize {
    let nodes: Vec<_> = cluster.nodes().iter().map(|node| node.address.ip()).collect();
    let ask = |node| timeout(PATIENCE, estimates(cluster, table, node));
    let answers: Vec<_> =
        stream::iter(nodes).map(ask).buffer_unordered(NODES_AT_ONCE).collect().await;
    let estimates: Vec<_> = answers.into_iter().flatten().flatten().flatten().collect();
    TableSize::of(&estimates)
}

async fn estimates(
    cluster: &ClusterSession,
    table: &TableName,
    node: IpAddr,
) -> Result<Vec<RangeEstimate>> {
    // With no values to bind, the statement need not be prepared. The names are plain words.
    let mut statement = Statement::new(format!(
        "SELECT range_start, range_end, partitions_count, mean_partition_size \
         FROM system.table_estimates \
         WHERE keyspace_name = '{}' AND table_name = '{}' AND range_type = 'local_primary'",
        table.keyspace, table.name
    ));
    statement.set_consistency(Consistency::One);
    cluster.direct(&mut statement, node);
    let rows: Vec<(String, String, i64, i64)> = all_rows(&cluster.ask(statement, ()).await?)?;
    let mut estimates = Vec::new();
    for (after, up_to, partitions, mean_bytes) in rows {
        if let (Ok(after), Ok(up_to)) = (after.parse(), up_to.parse()) {
            let range = TokenRange { after, up_to };
            estimates.push(RangeEstimate { range, partitions, mean_bytes });
        }
    }
    Ok(estimates)
}
