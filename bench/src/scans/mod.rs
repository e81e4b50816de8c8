//! Collection scans at any scale: their time by slots and by chunks, and what a fault reads again.
//!
//! Every run is the workload `years` in JavaScript, and every result is checked. What was read, and
//! how, is taken from the shards' own counters.

mod chunks;
mod faults;
mod runner;

use shardmill_common::Result;
use shardmill_sandbox::Launcher;

use self::{
    chunks::{ChunkLayout, KeyKind},
    runner::{ScanRun, ScanRunner},
};
use crate::{
    results,
    shardmill::{Shardmill, WorkerSize},
    testbed::Testbed,
    workloads::ReadPath,
};

const DOCUMENTS: f64 = 400_000.0;
const SLOTS: [u32; 4] = [1, 2, 4, 8];
const FEW_CHUNKS: i32 = 2;
const MANY_CHUNKS: i32 = 500;

/// One column of a table of times.
struct Variant<'a> {
    title: String,
    shardmill: &'a Shardmill,
    chunks: i32,
}

pub async fn measure(scale: f64, runs: u32) -> Result<String> {
    let launcher = Launcher::new()?;
    let testbed = Testbed::start(&launcher, scale).await?;
    let documents = (scale * DOCUMENTS) as i32;
    for key in KeyKind::ALL {
        for chunks in [FEW_CHUNKS, MANY_CHUNKS] {
            ChunkLayout { key, chunks }.load(&testbed, documents).await?;
        }
    }
    testbed.checkpoint().await?;
    let plainest = ChunkLayout { key: KeyKind::Ranged, chunks: FEW_CHUNKS };
    let runner = ScanRunner::new(&testbed, plainest).await?;

    let tables = [
        format!("{documents} documents on two shards. Times are in seconds."),
        by_slots(&runner, runs).await?,
        by_chunks(&runner, runs).await?,
        faults::measure(&runner, plainest).await?,
    ];
    Ok(tables.join("\n\n"))
}

async fn by_slots(runner: &ScanRunner<'_>, runs: u32) -> Result<String> {
    let mut clusters = Vec::new();
    for slots in SLOTS {
        clusters.push(runner.start_cluster(WorkerSize { slots, ..WorkerSize::SHIPPED }).await?);
    }
    let mut variants = Vec::new();
    for (slots, shardmill) in SLOTS.into_iter().zip(&clusters) {
        let title = format!("--slots {slots}");
        variants.push(Variant { title, shardmill, chunks: FEW_CHUNKS });
    }
    table_of_times(runner, &variants, runs).await
}

async fn by_chunks(runner: &ScanRunner<'_>, runs: u32) -> Result<String> {
    let shardmill = &runner.start_cluster(WorkerSize::SHIPPED).await?;
    let variant = |chunks| Variant { title: format!("{chunks} chunks"), shardmill, chunks };
    table_of_times(runner, &[FEW_CHUNKS, MANY_CHUNKS].map(variant), runs).await
}

/// A row for each kind of shard key and way of reading, with the median time of each variant.
async fn table_of_times(
    runner: &ScanRunner<'_>,
    variants: &[Variant<'_>],
    runs: u32,
) -> Result<String> {
    let titles: Vec<_> = variants.iter().map(|variant| variant.title.as_str()).collect();
    let mut lines = vec![
        format!("| Shard key | Read | {} |", titles.join(" | ")),
        format!("|---|---|{}", "--:|".repeat(variants.len())),
    ];
    for key in KeyKind::ALL {
        for path in [ReadPath::Mongos, ReadPath::Direct] {
            // Variants take turns, so that a slow minute does not fall on one of them.
            let mut runs_of_each = vec![Vec::new(); variants.len()];
            for _ in 0..runs {
                for (variant, own_runs) in variants.iter().zip(&mut runs_of_each) {
                    let layout = ChunkLayout { key, chunks: variant.chunks };
                    own_runs.push(runner.run(variant.shardmill, layout, path, &[]).await?);
                }
            }
            let cells: Vec<_> = runs_of_each.iter().map(|runs| median_time(runs)).collect();
            let row = format!("| {} | {} | {} |", key.word(), path.title(), cells.join(" | "));
            eprintln!("{row}");
            lines.push(row);
        }
    }
    Ok(lines.join("\n"))
}

fn median_time(runs: &[ScanRun]) -> String {
    let run = results::median(runs, |run| run.seconds);
    format!("{:.2}{}", run.seconds, run.caveat())
}
