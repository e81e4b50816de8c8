//! The baseline: fetches the two columns that the grouping needs, and does nothing with them.

use std::ops::ControlFlow;

use futures_util::{StreamExt, TryStreamExt, stream};
use scylla::{
    client::session::Session,
    response::PagingState,
    statement::{Consistency, prepared::PreparedStatement},
};
use shardmill_common::{Failure, Result};

const RANGES: i128 = 96;

pub async fn count_rows(session: &Session, level: Consistency, readers: usize) -> Result<usize> {
    let cql = "SELECT country, amount FROM bench.events WHERE token(user) > ? AND token(user) <= ?";
    let mut select = session.prepare(cql).await.map_err(Failure::refused)?;
    select.set_consistency(level);
    let bound = |range| (i128::from(i64::MIN) + i128::from(u64::MAX) * range / RANGES) as i64;
    let reads =
        stream::iter(0..RANGES).map(|it| count_range(session, &select, (bound(it), bound(it + 1))));
    let counts: Vec<_> = reads.buffer_unordered(readers).try_collect().await?;
    Ok(counts.into_iter().sum())
}

async fn count_range(
    session: &Session,
    select: &PreparedStatement,
    range: (i64, i64),
) -> Result<usize> {
    let mut state = PagingState::start();
    let mut rows = 0;
    loop {
        let (page, next) =
            session.execute_single_page(select, range, state).await.map_err(Failure::refused)?;
        rows += page.into_rows_result().map_err(Failure::refused)?.rows_num();
        match next.into_paging_control_flow() {
            ControlFlow::Continue(next) => state = next,
            ControlFlow::Break(()) => return Ok(rows),
        }
    }
}
