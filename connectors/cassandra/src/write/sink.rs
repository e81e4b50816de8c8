//! Puts writing a table behind the interface that every store has.

use std::mem;

use async_trait::async_trait;
use bson::{RawDocument, RawDocumentBuf};
use futures_util::{StreamExt, TryStreamExt, stream};
use shardmill_common::{Failure, Result, datum, job::Shape, plan::Plan, record::Record};
use shardmill_connectors::{
    Claim, Committer, JobRun, RecordId, ResultFile, Sink, WriteRequest, run_blocking,
};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::{
    assignment,
    claim::EntryClaim,
    committer::{StagingSpec, TableCommitter},
    encoder::MutationEncoder,
    journal,
    output::TableOutput,
    publish::TablePublication,
    staging::{BUCKETS, StagingArea, bucket_of},
    target::TargetTable,
};
use crate::{read, schema::TableSchema, sessions::Sessions};

/// A write task holds one block for each bucket.
const BLOCK_BYTES: usize = 32 * 1024;
const BLOCKS_AT_ONCE: usize = 16;

pub struct TableSink {
    pub sessions: Sessions,
    pub output: TableOutput,
}

impl TableSink {
    /// Checks all that can be known before there are results.
    async fn check(&self, run: &JobRun) -> Result<(TablePublication, TargetTable)> {
        let place = &self.output.place;
        let cluster = self.sessions.get(&place.endpoint).await?;
        let target =
            TargetTable::open(&cluster, TableSchema::load(&cluster, &place.table).await?).await?;
        MutationEncoder::new(&target, &self.output)?;
        let ranges = read::ranges(&cluster, &place.table).await?;
        read::check_level(&cluster, &place.table, &ranges, self.output.level)?;
        target.check_rights(&cluster).await?;
        Ok((TablePublication::new(cluster, self.output.clone(), run.clone()), target))
    }
}

#[async_trait]
impl Sink for TableSink {
    fn name(&self) -> String {
        self.output.place.to_string()
    }

    fn encode(&self, record: Record, shape: Shape, _id: RecordId, out: &mut Vec<u8>) -> Result<()> {
        let is_none =
            matches!(record, Record::Pair(_, value) if value.is_null() && shape == Shape::Fields);
        if !is_none {
            assignment::wrap(record, out);
        }
        Ok(())
    }

    fn preview(&self, result: &RawDocument) -> Result<RawDocumentBuf> {
        Ok(assignment::unwrapped(result).to_owned())
    }

    async fn write(&self, request: WriteRequest) -> Result<()> {
        let StagingSpec { contacts, schema, id } = request.staging.decode()?;
        let cluster =
            self.sessions.get(&self.output.place.endpoint.with_contacts(&contacts)).await?;
        let staging =
            StagingArea::new(cluster.clone(), &schema.table, Uuid::from_bytes(id.bytes()));
        let writer = staging.writer(request.part).await?;
        let target = TargetTable::open(&cluster, schema).await?;

        let output = self.output.clone();
        let (sender, mut blocks) = mpsc::channel(1);
        let encoding = run_blocking(move || {
            encode_all(&*request.results, MutationEncoder::new(&target, &output)?, &sender)
        });
        stream::poll_fn(move |context| blocks.poll_recv(context))
            .enumerate()
            .map(Ok)
            .try_for_each_concurrent(BLOCKS_AT_ONCE, |(number, (bucket, block))| {
                writer.write(bucket, number, block)
            })
            .await?;
        let (results, mutations) = encoding.await?;
        writer.seal(results, mutations).await
    }

    async fn claim(&self, run: &JobRun) -> Result<Box<dyn Claim>> {
        let (publication, target) = self.check(run).await?;
        journal::create(&publication.cluster, &target.schema.table).await?;
        Ok(Box::new(EntryClaim::take(publication).await?))
    }

    async fn open(&self, run: &JobRun, _plan: &Plan) -> Result<Box<dyn Committer>> {
        let (publication, target) = self.check(run).await?;
        Ok(Box::new(TableCommitter::new(publication, target).await?))
    }
}

/// Sends each block with its bucket. Returns how many results and mutations there were.
fn encode_all(
    file: &dyn ResultFile,
    mut encoder: MutationEncoder,
    blocks: &mpsc::Sender<(usize, Vec<u8>)>,
) -> Result<(u64, u64)> {
    let send =
        |bucket, block| blocks.blocking_send((bucket, block)).map_err(|_| Failure::stopped());
    let mut open = vec![Vec::new(); BUCKETS];
    let (mut results, mut mutations) = (0, 0);
    file.for_each_block(&mut |documents| {
        for result in datum::documents(&documents) {
            results += 1;
            encoder.encode(result?, |mutation| {
                let bucket = bucket_of(mutation.identity);
                mutation.append_to(&mut open[bucket]);
                mutations += 1;
                if open[bucket].len() >= BLOCK_BYTES {
                    send(bucket, mem::take(&mut open[bucket]))?;
                }
                Ok(())
            })?;
        }
        Ok(())
    })?;
    for (bucket, block) in open.into_iter().enumerate().filter(|(_, block)| !block.is_empty()) {
        send(bucket, block)?;
    }
    Ok((results, mutations))
}
