//! Shardmill's benchmarks, on real clusters on this machine. Each prints Markdown tables.
//!
//! This program is also the clusters' worker, so that the workers have its native functions.

mod backfill;
mod cassandra;
mod chart;
mod comparison;
mod contenders;
mod data;
mod export;
mod hadoop;
mod incremental;
mod join;
mod limits;
mod meter;
mod proxy;
mod report;
mod results;
mod scans;
mod scheduler;
mod shardmill;
mod testbed;
mod workloads;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use shardmill_common::Result;
use shardmill_rpc::process::{self, LogFormat};

use crate::contenders::Contender;

/// Times Shardmill, with the settings that it ships with, beside other ways to run the same jobs.
#[derive(Parser)]
struct Args {
    /// The jobs to run: words, years, users, years_hashed, sections, latest or merge [default: all]
    jobs: Vec<String>,
    /// The ways to run them [default: all but spark and spark-connector]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// How often each is run. The median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Multiplies the number of documents
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Times collection scans instead: by slots and by chunks, and what a fault reads again
    #[arg(long)]
    scans: bool,
    /// Times the coordinator's core instead, on a million splits and a thousand workers
    #[arg(long)]
    scheduler: bool,
    /// Measures extremes instead: a tiny job, an idle worker, more data, and huge shuffles
    #[arg(long)]
    limits: bool,
    /// Times a join beside the server's $lookup instead
    #[arg(long)]
    join: bool,
    /// Measures what the proxy adds to a point read, and its memory, instead
    #[arg(long)]
    proxy: bool,
    /// Times a backfill beside updateMany and a PyMongo loop instead
    #[arg(long)]
    backfill: bool,
    /// Times the builds and refreshes of incremental jobs, and a follower's lag, instead
    #[arg(long)]
    incremental: bool,
    /// Times an export to Parquet beside mongoexport and PyMongoArrow instead
    #[arg(long)]
    export: bool,
    /// Times a grouping of a Cassandra table beside a plain drain, DSBulk and Spark instead
    #[arg(long)]
    cassandra: bool,
    /// Counts the bytes that such a grouping sends between network namespaces instead. It needs root
    #[arg(long)]
    cassandra_locality: bool,
    /// Times a Hadoop jar beside Hadoop's local runner instead
    #[arg(long)]
    hadoop: bool,
    /// Also draws the times, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

fn main() -> ExitCode {
    if shardmill::is_started_as_worker() {
        return shardmill_worker::main(workloads::functions());
    }
    process::main("warn", LogFormat::Text, bench(Args::parse()))
}

async fn bench(args: Args) -> Result<ExitCode> {
    let tables = if args.scans {
        scans::measure(args.scale, args.runs).await?
    } else if args.scheduler {
        scheduler::measure()?
    } else if args.limits {
        limits::measure().await?
    } else if args.proxy {
        proxy::measure().await?
    } else if args.backfill {
        backfill::measure(args.scale, args.runs).await?
    } else if args.incremental {
        incremental::measure(args.scale, args.runs).await?
    } else if args.export {
        export::measure(args.scale, args.runs).await?
    } else if args.cassandra {
        cassandra::measure(args.scale, args.runs).await?
    } else if args.cassandra_locality {
        cassandra::measure_locality(args.scale).await?
    } else if args.hadoop {
        hadoop::measure(args.scale, args.runs).await?
    } else if args.join {
        join::measure(args.scale, args.runs).await?
    } else {
        let workloads = workloads::named(&args.jobs)?;
        let contenders = if args.only.is_empty() { Contender::usual() } else { args.only };
        let rows = comparison::measure(&workloads, &contenders, args.scale, args.runs).await?;
        if let Some(file) = args.chart {
            std::fs::write(file, chart::svg(&rows))?;
        }
        report::tables(&rows)
    };
    println!("{tables}");
    Ok(ExitCode::SUCCESS)
}
