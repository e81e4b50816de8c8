//! Exports the events to a file, in each way that one might.

use std::{path::Path, time::Instant};

use bson::doc;
use shardmill_common::{Failure, Result};
use shardmill_sandbox::Launcher;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    data::Dataset,
    meter, results,
    shardmill::{Shardmill, WorkerSize, output_of, seconds_printed_by},
    testbed::Testbed,
    workloads::ReadPath,
};

const COUNT_ROWS: &str = "import sys, pyarrow.dataset as it; print(it.dataset(sys.argv[1], format=sys.argv[2]).count_rows())";

#[derive(Clone, Copy)]
enum ExportWay {
    MongoExport,
    PyMongoArrow,
    Shardmill(ReadPath),
}

impl ExportWay {
    fn name(self) -> &'static str {
        match self {
            Self::MongoExport => "`mongoexport`, to JSON",
            Self::PyMongoArrow => "PyMongoArrow",
            Self::Shardmill(ReadPath::Mongos) => "Shardmill, through mongos",
            Self::Shardmill(ReadPath::Direct) => "Shardmill, from the shards",
        }
    }
}

pub async fn measure(scale: f64, runs: u32) -> Result<String> {
    let launcher = Launcher::new()?;
    let mut testbed = Testbed::start(&launcher, scale).await?;
    let [routed, direct] = [ReadPath::Mongos, ReadPath::Direct].map(ExportWay::Shardmill);
    let all = [ExportWay::MongoExport, ExportWay::PyMongoArrow, routed, direct];

    let mut lines = vec![
        "| Way | Documents | Seconds | A worker's peak |".to_owned(),
        "|---|--:|--:|--:|".to_owned(),
    ];
    for (scale, ways, runs) in [(scale, &all[..], runs), (10.0 * scale, &[routed], 1)] {
        testbed.scale = scale;
        testbed.command(doc! {"drop": Dataset::Events.name()}).await?;
        Dataset::Events.load(&testbed).await?;
        testbed.checkpoint().await?;
        for &way in ways {
            let row = measure_way(&testbed, way, runs).await?;
            eprintln!("{row}");
            lines.push(row);
        }
    }
    Ok(lines.join("\n"))
}

async fn measure_way(testbed: &Testbed<'_>, way: ExportWay, runs: u32) -> Result<String> {
    let documents = Dataset::Events.documents(testbed.scale);
    let shardmill = Shardmill::start(&testbed.cluster.hosts(), WorkerSize::SHIPPED).await?;
    let mut times = Vec::new();
    for _ in 0..runs {
        let folder = TempDir::new_in(shardmill.file_root())?;
        let path = folder.path().join("events.parquet");
        times.push(export(testbed, &shardmill, way, &path).await?);
        let format = if matches!(way, ExportWay::MongoExport) { "json" } else { "parquet" };
        let rows =
            output_of(Command::new("python3").args(["-c", COUNT_ROWS]).arg(path).arg(format))
                .await?;
        if rows.trim() != documents.to_string() {
            return Err(Failure::data(format!("{} wrote {rows} of {documents} rows", way.name())));
        }
    }
    let peak = match way {
        ExportWay::Shardmill(_) => {
            format!("{:.0} MiB", meter::peak_mebibytes(&shardmill.worker_ids()))
        }
        _ => String::new(),
    };
    let seconds = results::median(&times, |seconds| *seconds);
    Ok(format!("| {} | {documents} | {seconds:.1} | {peak} |", way.name()))
}

/// Returns the seconds that it took.
async fn export(
    testbed: &Testbed<'_>,
    shardmill: &Shardmill,
    way: ExportWay,
    path: &Path,
) -> Result<f64> {
    let (database, collection, path) =
        (testbed.database_uri(), Dataset::Events.name(), path.to_string_lossy());
    let started = Instant::now();
    match way {
        ExportWay::MongoExport => {
            output_of(
                Command::new("mongoexport")
                    .args(["--uri", &database, "-c", collection, "-o", &path]),
            )
            .await?;
        }
        ExportWay::PyMongoArrow => {
            let arguments = ["-c", include_str!("../to_parquet.py"), &database, collection, &path];
            return seconds_printed_by(Command::new("python3").args(arguments)).await;
        }
        ExportWay::Shardmill(route) => {
            shardmill.run(&testbed.uri(collection), &path, &[route.setting()]).await?;
        }
    }
    Ok(started.elapsed().as_secs_f64())
}
