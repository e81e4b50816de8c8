//! Puts reading a table behind the interface that every store has.

use std::net::IpAddr;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result, Spec,
    batch::Batch,
    plan::{Plan, PlannedInput, Route},
};
use shardmill_connectors::{ExplainRequest, InputNotes, ReadOutcome, ReadRequest, Source};
use tokio::sync::mpsc;

use super::{
    input::TableInput,
    plan::{self, NodeRoute, RangeSplit},
    query::RangeQuery,
    ring::TokenRange,
    topology,
};
use crate::{
    endpoint::Contacts,
    pager::{PageSize, Pager},
    retry::BRIEFLY,
    schema::{ColumnRole, TableSchema},
    sessions::Sessions,
};

pub struct TableSource {
    pub sessions: Sessions,
    pub input: TableInput,
}

#[derive(Serialize, Deserialize)]
struct PlannedTable {
    contacts: Contacts,
    schema: TableSchema,
    has_estimate: bool,
}

#[async_trait]
impl Source for TableSource {
    async fn plan(&self) -> Result<Plan> {
        let TableInput { place, selection, .. } = &self.input;
        let cluster = self.sessions.get(&place.endpoint).await?;
        let schema = TableSchema::load(&cluster, &place.table).await?;
        let ranges = topology::ranges(&cluster, &place.table).await?;
        topology::check_level(&cluster, &place.table, &ranges, self.input.level)?;

        // The server checks the filter and the login's rights, though the range is empty.
        let trial = RangeQuery::new(&schema, selection, None)?.cql(TokenRange::NONE);
        let tried = cluster.rows::<scylla::value::Row>(&trial, ()).await;
        tried.map_err(|failure| failure.during(format_args!("reading {}", place.table)))?;

        let size = topology::size(&cluster, &place.table).await;
        let mut plan = plan::cut(&self.input, &cluster.datacenter, &ranges, size)?;
        let has_row_per_partition = schema.names(|it| it == ColumnRole::Clustering).count() == 0;
        if has_row_per_partition && selection.filter.is_none() {
            plan.documents = size.partitions.min(selection.limit.unwrap_or(u64::MAX));
        }
        let planned =
            PlannedTable { contacts: cluster.contacts(), schema, has_estimate: size.bytes > 0 };
        plan.inputs.push(PlannedInput { spec: Spec::new(&planned)?, limits_readers: true });
        Ok(plan)
    }

    async fn read(
        &self,
        request: ReadRequest,
        batches: mpsc::Sender<Batch>,
    ) -> Result<ReadOutcome> {
        let outcome = tokio::select! {
            outcome = self.read_splits(request, &batches) => outcome,
            () = batches.closed() => Err(Failure::stopped()),
        };
        outcome
            .map_err(|failure| failure.during(format_args!("reading {}", self.input.place.table)))
    }

    fn can_narrow_fields(&self) -> bool {
        true
    }

    fn explain(&self, request: ExplainRequest) -> Result<InputNotes> {
        let planned: PlannedTable = request.plan.inputs[request.input].spec.decode()?;
        let table = &self.input.place.table;
        let mut notes = InputNotes::default();
        if !planned.has_estimate {
            notes.cautions.push(format!(
                "the size of {table} is not known, since its nodes have no estimate of it yet"
            ));
        }
        if let Some(filter) = &self.input.selection.filter {
            notes.shortcuts.push(format!("has Cassandra filter {table} by {filter}"));
        }
        Ok(notes)
    }
}

impl TableSource {
    async fn read_splits(
        &self,
        request: ReadRequest,
        batches: &mpsc::Sender<Batch>,
    ) -> Result<ReadOutcome> {
        let TableInput { place, selection, level, page_rows, .. } = &self.input;
        let planned: PlannedTable = request.planned.decode()?;
        let cluster = self.sessions.get(&place.endpoint.with_contacts(&planned.contacts)).await?;
        let query = RangeQuery::new(&planned.schema, selection, request.fields.as_deref())?;
        let own_node = match &request.route {
            Route::Chosen { spec, .. } => Some(spec.decode::<NodeRoute>()?.node),
            Route::Default => None,
        };

        let most_rows = request.max_batch_documents.map_or(usize::MAX, |most| most.max(1) as usize);
        let mut size = PageSize::at_most(most_rows.min(*page_rows));
        let mut outcome = ReadOutcome::default();
        for split in &request.splits {
            let RangeSplit { range, replicas } = split.decode()?;
            let mut pager = Pager::new(&cluster, query.cql(range), (*level).into(), size, BRIEFLY)
                .through(in_order_of_preference(replicas, own_node));
            while let Some(page) = pager.next().await? {
                let batch = query.documents(&page)?.into();
                batches.send(batch).await.map_err(|_| Failure::stopped())?;
            }
            size = pager.size;
            outcome.was_rerouted |= own_node.is_some() && pager.has_left_first_node;
        }
        Ok(outcome)
    }
}

/// The worker's own first, and the others in an order that spreads the load.
fn in_order_of_preference(mut replicas: Vec<IpAddr>, own_node: Option<IpAddr>) -> Vec<IpAddr> {
    fastrand::shuffle(&mut replicas);
    replicas.sort_by_key(|&node| Some(node) != own_node);
    replicas
}
