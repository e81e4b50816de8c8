//! Runs the job once, and asks the shards what it read.

use std::time::Instant;

use bson::{Bson, Document, doc};
use shardmill_common::{Failure, Result};

use super::chunks::ChunkLayout;
use crate::{
    data::Dataset,
    results,
    shardmill::{Shardmill, WorkerSize},
    testbed::{OUTPUT, Testbed},
    workloads::{self, ReadPath, Workload},
};

pub struct ScanRunner<'a> {
    pub testbed: &'a Testbed<'a>,
    workload: Workload,
    answer: Vec<Document>,
}

#[derive(Clone, Copy)]
pub struct ScanRun {
    pub seconds: f64,
    pub retries: f64,
    pub reads: ServerReads,
}

impl ScanRun {
    /// Marks a figure that is not one of collection scans.
    pub fn caveat(&self) -> &'static str {
        // Planning reads some index keys, and index ranges read one for each document.
        if self.reads.index_keys > self.reads.documents / 2.0 { " (by index)" } else { "" }
    }
}

/// What shards have counted.
#[derive(Clone, Copy, Default)]
pub struct ServerReads {
    /// Those that they returned.
    pub documents: f64,
    pub index_keys: f64,
}

impl<'a> ScanRunner<'a> {
    /// The right answer is the server's own, for the collection of `layout`.
    pub async fn new(testbed: &'a Testbed<'a>, layout: ChunkLayout) -> Result<Self> {
        let workload = workloads::years("years", Dataset::Events);
        testbed.aggregate(&layout.collection(), &workload.pipeline, false).await?;
        Ok(Self { testbed, workload, answer: testbed.take_output().await? })
    }

    /// With a worker beside each shard, in the shards' order.
    pub async fn start_cluster(&self, size: WorkerSize) -> Result<Shardmill> {
        Shardmill::start(&self.testbed.cluster.hosts(), size).await
    }

    pub async fn run(
        &self,
        shardmill: &Shardmill,
        layout: ChunkLayout,
        path: ReadPath,
        more_settings: &[String],
    ) -> Result<ScanRun> {
        let collection = layout.collection();
        let input = self.testbed.uri(&collection);
        let settings = [&self.workload.javascript_settings(path), more_settings].concat();

        let before = self.reads_of_all_shards().await?;
        let started = Instant::now();
        let receipt = shardmill.run(&input, &self.testbed.uri(OUTPUT), &settings).await?;
        let seconds = started.elapsed().as_secs_f64();
        let after = self.reads_of_all_shards().await?;

        let run = format!("{collection}, read {}", path.title());
        results::check(&self.testbed.take_output().await?, &self.answer, &run)?;
        let reads = ServerReads {
            documents: after.documents - before.documents,
            index_keys: after.index_keys - before.index_keys,
        };
        Ok(ScanRun { seconds, retries: number_at(&receipt, &["retries"])?, reads })
    }

    async fn reads_of_all_shards(&self) -> Result<ServerReads> {
        let mut total = ServerReads::default();
        for shard in &self.testbed.cluster.shards {
            let reads = self.reads_of(&shard.members[0]).await?;
            total.documents += reads.documents;
            total.index_keys += reads.index_keys;
        }
        Ok(total)
    }

    /// Since the server at `address` started.
    pub async fn reads_of(&self, address: &str) -> Result<ServerReads> {
        let status =
            self.testbed.servers.command(address, "admin", doc! {"serverStatus": 1}).await?;
        Ok(ServerReads {
            documents: number_at(&status, &["metrics", "document", "returned"])?,
            index_keys: number_at(&status, &["metrics", "queryExecutor", "scanned"])?,
        })
    }
}

pub fn number_at(reply: &Document, path: &[&str]) -> Result<f64> {
    let missing = || Failure::data(format!("a reply has no number at {}", path.join(".")));
    let (last, parents) = path.split_last().ok_or_else(missing)?;
    let mut document = reply;
    for name in parents {
        document = document.get(name).and_then(Bson::as_document).ok_or_else(missing)?;
    }
    document.get(last).and_then(results::number).ok_or_else(missing)
}
