//! How many documents a direct read repeats after a fault, by `shardmill.scan.max_size`.
//!
//! The fault strikes the first shard's reader when most of that shard has been read. A killed
//! cursor loses one task. A killed worker also loses the output of every task that it had finished.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use bson::{Bson, doc};
use futures_util::future::try_join;
use shardmill_common::{Failure, MIB, Result};

use super::{
    chunks::ChunkLayout,
    runner::{ScanRun, ScanRunner, number_at},
};
use crate::{shardmill::WorkerSize, testbed::DATABASE, workloads::ReadPath};

/// The share of the shard that has been read when the fault strikes.
const STRIKE_AT: f64 = 0.5;
/// A cursor is killed between these shares of its scan. At either end it may not be needed again.
const MID_SCAN: Range<f64> = 0.2..0.8;
/// The small limit cuts a shard into about this many scans.
const SCANS_PER_SHARD: f64 = 8.0;
/// A rate limit stretches the read to this, so that the fault falls where it is meant to. It also
/// keeps batches small, so that a worker does not fetch a whole scan ahead of its mapping.
const READ_SECONDS: f64 = 12.0;
const POLL_EVERY: Duration = Duration::from_millis(20);
const STRIKE_WAIT: Duration = Duration::from_secs(60);

/// What a fault kills.
#[derive(Clone, Copy)]
enum Victim {
    Cursor,
    Worker,
}

impl Victim {
    fn title(self) -> &'static str {
        match self {
            Self::Cursor => "its cursor",
            Self::Worker => "its worker",
        }
    }
}

/// The shard whose reader is struck.
struct StruckShard<'a> {
    runner: &'a ScanRunner<'a>,
    layout: ChunkLayout,
    address: &'a str,
    documents: f64,
    mebibytes: f64,
}

pub async fn measure(runner: &ScanRunner<'_>, layout: ChunkLayout) -> Result<String> {
    let shard = StruckShard::find(runner, layout).await?;
    let mut lines = vec![
        format!(
            "A direct read of a shard with {} documents ({:.0} MiB), after {:.0}% of them:\n",
            shard.documents,
            shard.mebibytes,
            100.0 * STRIKE_AT
        ),
        "| `shardmill.scan.max_size` | Killed | Documents read again | Tasks run again |".into(),
        "|---|---|--:|--:|".into(),
    ];
    for max_mebibytes in [None, Some(shard.mebibytes / SCANS_PER_SHARD)] {
        let limit = max_mebibytes.map_or("the default".into(), |size| format!("{size:.1} MiB"));
        let undisturbed = shard.read(max_mebibytes, None).await?;
        for victim in [Victim::Cursor, Victim::Worker] {
            let run = shard.read(max_mebibytes, Some(victim)).await?;
            let repeated = run.reads.documents - undisturbed.reads.documents;
            let killed = victim.title();
            let caveat = run.caveat();
            lines.push(format!("| {limit} | {killed} | {repeated}{caveat} | {} |", run.retries));
        }
    }
    Ok(lines.join("\n"))
}

impl<'a> StruckShard<'a> {
    async fn find(runner: &'a ScanRunner<'a>, layout: ChunkLayout) -> Result<Self> {
        let address = &runner.testbed.cluster.shards[0].members[0];
        let command = doc! {"collStats": layout.collection()};
        let stats = runner.testbed.servers.command(address, DATABASE, command).await?;
        let documents = number_at(&stats, &["count"])?;
        let mebibytes = number_at(&stats, &["size"])? / MIB as f64;
        Ok(Self { runner, layout, address, documents, mebibytes })
    }

    /// Runs the job on a cluster of its own.
    async fn read(&self, max_mebibytes: Option<f64>, victim: Option<Victim>) -> Result<ScanRun> {
        let shards = self.runner.testbed.cluster.shards.len() as f64;
        let rate = shards * self.documents / READ_SECONDS;
        let mut settings = vec![format!("mongo.input.rate={rate:.0}")];
        if let Some(size) = max_mebibytes {
            settings.push(format!("shardmill.scan.max_size={size}"));
        }
        let shardmill = self.runner.start_cluster(WorkerSize::SHIPPED).await?;
        let earlier = self.runner.reads_of(self.address).await?.documents;

        let job = self.runner.run(&shardmill, self.layout, ReadPath::Direct, &settings);
        let strike = async {
            let Some(victim) = victim else { return Ok(()) };
            let threshold = earlier + STRIKE_AT * self.documents;
            until(async || Ok(self.runner.reads_of(self.address).await?.documents >= threshold))
                .await?;
            let share = max_mebibytes.map_or(1.0, |size| size / self.mebibytes);
            let scan_documents = share * self.documents;
            match victim {
                Victim::Cursor => until(async || self.kill_cursor(scan_documents).await).await?,
                Victim::Worker => shardmill.cluster.workers[0].kill(),
            }
            Ok(())
        };
        let (run, ()) = try_join(job, strike).await?;
        Ok(run)
    }

    /// Kills a cursor that is in the middle of a scan of that size, if there is one.
    async fn kill_cursor(&self, scan_documents: f64) -> Result<bool> {
        let returned =
            doc! {"$gt": MID_SCAN.start * scan_documents, "$lt": MID_SCAN.end * scan_documents};
        let servers = &self.runner.testbed.servers;
        let collection = self.layout.collection();
        let list = doc! {
            "aggregate": 1,
            "pipeline": [
                {"$currentOp": {"allUsers": true, "idleCursors": true}},
                {"$match": {"ns": format!("{DATABASE}.{collection}"), "type": "idleCursor"}},
                {"$match": {"cursor.nDocsReturned": returned}},
            ],
            "cursor": {},
        };
        let listed = servers.command(self.address, "admin", list).await?;
        let operations = listed.get_document("cursor")?.get_array("firstBatch")?;
        let Some(Bson::Document(operation)) = operations.first() else { return Ok(false) };
        let cursor = operation.get_document("cursor")?.get_i64("cursorId")?;

        let kill = doc! {"killCursors": collection, "cursors": [cursor]};
        let killed = servers.command(self.address, DATABASE, kill).await?;
        Ok(!killed.get_array("cursorsKilled")?.is_empty())
    }
}

async fn until(mut has_happened: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !has_happened().await? {
        if started.elapsed() > STRIKE_WAIT {
            return Err(Failure::data("the job gave no moment for the fault to strike"));
        }
        tokio::time::sleep(POLL_EVERY).await;
    }
    Ok(())
}
