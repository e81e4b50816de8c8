//! Reads all that a `SELECT` gives, a page at a time, through failures of nodes.
//!
//! A page's state says where the next starts, and any node can go on from it. So a page that fails
//! is asked for again, and no row comes twice.

use std::{net::IpAddr, ops::ControlFlow, time::Duration};

use scylla::{
    errors::{DbError, ExecutionError},
    response::{PagingState, query_result::QueryRowsResult},
    statement::{Consistency, Statement},
};
use shardmill_common::{Failure, MIB, Result};

use crate::{cluster::ClusterSession, error, retry::RetryPauses};

/// Nothing is known yet of how large rows are.
const FIRST_PAGE_ROWS: usize = 32;
const PAGE_BYTES: usize = 2 * MIB;
const GROWTH: usize = 4;
const SHRINKING: usize = 8;

/// A page is asked for in rows, but must be bounded in bytes, and in the server's time.
#[derive(Clone, Copy)]
pub struct PageSize {
    rows: usize,
    most_rows: usize,
}

impl PageSize {
    pub fn at_most(most_rows: usize) -> Self {
        Self { rows: FIRST_PAGE_ROWS.min(most_rows), most_rows }
    }

    fn after_page(&mut self, rows: usize, bytes: usize) {
        if rows > 0 {
            let fitting = rows * PAGE_BYTES / bytes.max(1);
            self.rows = self.rows.max(rows * GROWTH).min(fitting).clamp(1, self.most_rows);
        }
    }

    /// Returns whether it could.
    fn shrink(&mut self) -> bool {
        let smaller = self.rows.div_ceil(SHRINKING);
        std::mem::replace(&mut self.rows, smaller) > smaller
    }
}

pub struct Pager<'a> {
    cluster: &'a ClusterSession,
    statement: Statement,
    patience: Duration,
    /// `None` once the last page has been read.
    state: Option<PagingState>,
    pub size: PageSize,
    /// The nodes to ask, best first. After them comes one of the driver's choice.
    nodes: Vec<IpAddr>,
    turn: usize,
    /// Some page came from another node than the first.
    pub has_left_first_node: bool,
}

impl<'a> Pager<'a> {
    pub fn new(
        cluster: &'a ClusterSession,
        cql: String,
        consistency: Consistency,
        size: PageSize,
        patience: Duration,
    ) -> Self {
        let mut statement = Statement::new(cql);
        statement.set_consistency(consistency);
        Self {
            cluster,
            statement,
            patience,
            state: Some(PagingState::start()),
            size,
            nodes: Vec::new(),
            turn: 0,
            has_left_first_node: false,
        }
    }

    pub fn through(self, nodes: Vec<IpAddr>) -> Self {
        Self { nodes, ..self }
    }

    /// Only `None` is the end. A page may be short, or empty.
    pub async fn next(&mut self) -> Result<Option<QueryRowsResult>> {
        let Some(state) = self.state.clone() else { return Ok(None) };
        let mut backoff = RetryPauses::new(self.patience);
        loop {
            let mut statement = self.statement.clone().with_page_size(self.size.rows as i32);
            if let Some(&node) = self.nodes.get(self.turn) {
                self.cluster.direct(&mut statement, node);
            }
            match self.cluster.session.query_single_page(statement, (), state.clone()).await {
                Ok((reply, next)) => {
                    let page = reply.into_rows_result().map_err(error::of_reply)?;
                    self.size.after_page(page.rows_num(), page.rows_bytes_size());
                    self.has_left_first_node |= self.turn > 0;
                    self.state = match next.into_paging_control_flow() {
                        ControlFlow::Continue(state) => Some(state),
                        ControlFlow::Break(()) => None,
                    };
                    return Ok(Some(page));
                }
                Err(error) => self.recover(&error, &mut backoff).await?,
            }
        }
    }

    async fn recover(&mut self, error: &ExecutionError, backoff: &mut RetryPauses) -> Result<()> {
        let failure = error::of_request(error);
        match error::of_server(error).filter(|_| !error::is_behind_with_schema(error)) {
            // The usual cause is that the page met too many tombstones.
            Some(DbError::ReadFailure { .. }) if self.size.shrink() => Ok(()),
            Some(DbError::ReadFailure { .. }) => backoff.after(failure).await.map_err(|failure| {
                Failure::refused(failure).advise(
                    "even a page of one row fails; if the nodes' logs speak of tombstones, compact \
                     the table or raise tombstone_failure_threshold",
                )
            }),
            Some(DbError::ReadTimeout { .. }) => {
                self.size.shrink();
                backoff.after(failure).await
            }
            // The node itself is well, and another would find the same.
            Some(DbError::Unavailable { .. }) if self.turn < self.nodes.len() => {
                backoff.after(failure).await
            }
            _ => {
                self.turn = (self.turn + 1) % (self.nodes.len() + 1);
                backoff.after(failure).await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_grow_until_they_reach_their_rows_or_their_bytes() {
        for (row_bytes, expected) in [(10, 5000), (4096, 512), (16 * MIB, 1)] {
            let mut size = PageSize::at_most(5000);
            for _ in 0..6 {
                size.after_page(size.rows, size.rows * row_bytes);
            }
            assert_eq!(size.rows, expected);
        }
    }

    #[test]
    fn shrinking_ends_at_one_row() {
        let mut size = PageSize { rows: 5000, most_rows: 5000 };
        assert_eq!(std::iter::from_fn(|| size.shrink().then_some(())).count(), 5);
        assert_eq!(size.rows, 1);
    }
}
