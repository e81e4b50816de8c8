//! Times Shardmill beside the other ways of running the same jobs, on a two-shard cluster on this machine.
//!
//! This program is also the cluster's worker, so that the workers have its native functions.

mod chart;
mod contenders;
mod data;
mod join;
mod limits;
mod meter;
mod report;
mod scheduler;
mod workloads;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    process::ExitCode,
};

use bson::{Document, doc};
use clap::{Parser, ValueEnum};
use contenders::{Arena, Contender, OUTPUT};
use data::Dataset;
use futures_util::TryStreamExt;
use report::{Figures, Row};
use shardmill_common::{Failure, Result, process};
use shardmill_sandbox::{Launcher, Member, Mill, Servers};
use workloads::Workload;

#[derive(Parser)]
struct Args {
    /// The jobs to run: words, years, users or years_hashed [default: all]
    jobs: Vec<String>,
    /// The ways to run them [default: all but spark]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// How often each is run. The median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Multiplies the number of documents
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Times the coordinator's core instead, on a million splits and a thousand workers
    #[arg(long)]
    scheduler: bool,
    /// Measures a small job, an idle worker, growth with data and slots, and memory under large shuffles instead
    #[arg(long)]
    limits: bool,
    /// Times a join beside the server's $lookup instead
    #[arg(long)]
    join: bool,
    /// Also draws the times, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

fn main() -> ExitCode {
    if std::env::args().nth(1).as_deref() == Some("--slots") {
        return shardmill_worker::main(workloads::functions());
    }
    process::main("warn", process::LogFormat::Text, bench(Args::parse()))
}

async fn bench(args: Args) -> Result<ExitCode> {
    if args.scheduler {
        println!("{}", scheduler::measure()?);
        return Ok(ExitCode::SUCCESS);
    }
    if args.limits {
        println!("{}", limits::measure().await?);
        return Ok(ExitCode::SUCCESS);
    }
    if args.join {
        println!("{}", join::measure(args.scale, args.runs).await?);
        return Ok(ExitCode::SUCCESS);
    }
    let mut workloads = workloads::all();
    if let Some(unknown) =
        args.jobs.iter().find(|name| workloads.iter().all(|workload| workload.name != *name))
    {
        return Err(Failure::settings(format!("there is no job named {unknown}; see --help")));
    }
    workloads.retain(|workload| {
        args.jobs.is_empty() || args.jobs.iter().any(|name| name == workload.name)
    });
    let usual = Contender::value_variants()
        .iter()
        .copied()
        .filter(|contender| *contender != Contender::Spark);
    let contenders = if args.only.is_empty() { usual.collect() } else { args.only };

    let launcher = Launcher::new()?;
    let bench =
        Bench::start(&launcher, workloads.iter().map(|it| it.dataset).collect(), args.scale)
            .await?;
    let mut rows = Vec::new();
    for workload in &workloads {
        // The first run also brings the collection into the cache.
        bench.arena.run(Contender::Aggregate, workload, &[]).await?;
        let answer = bench.take_output().await?;
        // Contenders take turns, so that a slow minute does not fall on one of them.
        let mut runs = vec![Vec::new(); contenders.len()];
        for _ in 0..args.runs {
            for (&contender, runs) in contenders.iter().zip(&mut runs) {
                runs.push(bench.measure(contender, workload, &answer).await?);
            }
        }
        let row = |(&contender, runs)| Row {
            job: workload.name,
            contender,
            figures: Figures::median(runs),
        };
        rows.extend(contenders.iter().zip(runs).map(row));
    }
    println!("{}", report::tables(&rows));
    args.chart.map(|file| std::fs::write(file, chart::svg(&rows))).transpose()?;
    Ok(ExitCode::SUCCESS)
}

struct Bench {
    arena: Arena,
    servers: Vec<u32>,
    workers: Vec<u32>,
}

impl Bench {
    async fn start(launcher: &Launcher, datasets: BTreeSet<Dataset>, scale: f64) -> Result<Self> {
        let mut servers = Servers::new(launcher);
        servers.cache_gigabytes = scale.max(1.0) * 2.0;
        let cluster = servers.sharded(&[vec![Member::on(0)], vec![Member::on(1)]]).await?;
        for dataset in datasets {
            eprintln!("loading {} documents into {}", dataset.documents(scale), dataset.name());
            dataset.load(&servers, &cluster, scale).await?;
        }
        // A checkpoint of the load would otherwise fall into the first runs.
        servers.command(&cluster.routers[0], "admin", doc! {"fsync": 1}).await?;
        let servers = launcher.processes(|all| all.iter().map(|process| process.id).collect());

        let own = std::env::current_exe()?;
        let binary = own.with_file_name("shardmill");
        let mut mill = Mill::start(launcher, &binary, &[]).await?;
        // The hosts share this machine's cores.
        let slots =
            std::thread::available_parallelism()?.get().div_ceil(cluster.routers.len()).to_string();
        for host in cluster.hosts() {
            mill.add_own_worker(launcher, &own, host, &["--slots", &slots, "--allow-exec"]).await?;
        }
        let database = contenders::connect(&cluster.routers[0]).await?;
        let workers = mill.workers.iter().map(|worker| worker.id).collect();
        Ok(Self {
            arena: Arena {
                cluster,
                database,
                binary,
                coordinator: mill.url,
                folder: launcher.folder().into(),
                scale,
            },
            servers,
            workers,
        })
    }

    async fn measure(
        &self,
        contender: Contender,
        workload: &Workload,
        answer: &[Document],
    ) -> Result<Figures> {
        meter::forget_peaks(&self.workers);
        let (servers, workers) =
            (meter::cpu_seconds(&self.servers), meter::cpu_seconds(&self.workers));
        let figures = Figures {
            seconds: self.arena.run(contender, workload, answer).await?,
            database_cpu_seconds: meter::cpu_seconds(&self.servers) - servers,
            worker_cpu_seconds: meter::cpu_seconds(&self.workers) - workers,
            worker_mebibytes: meter::peak_mebibytes(&self.workers),
        };
        eprintln!("{}, {}: {:.2} s", workload.name, contender.title(), figures.seconds);
        if !agree(&self.take_output().await?, answer) {
            return Err(Failure::data(format!(
                "{} gave a wrong result for {}",
                contender.title(),
                workload.name
            )));
        }
        Ok(figures)
    }

    async fn take_output(&self) -> Result<Vec<Document>> {
        let output = self.arena.database.collection(OUTPUT);
        let taken = async {
            let documents = output.find(doc! {}).await?.try_collect().await?;
            output.drop().await.map(|()| documents)
        };
        taken.await.map_err(Failure::refused)
    }
}

/// Whether two results have the same keys and, but for rounding, the same numbers.
fn agree(ours: &[Document], theirs: &[Document]) -> bool {
    let by_key = |rows: &[Document]| {
        let entry = |row: &Document| {
            let (key, value) = (row.get("_id")?, row.get("value")?);
            let key = key.as_str().map_or_else(|| key.to_string(), Into::into);
            Some((
                key,
                value
                    .as_f64()
                    .or(value.as_i32().map(f64::from))
                    .or(value.as_i64().map(|it| it as f64))?,
            ))
        };
        rows.iter().map(entry).collect::<Option<BTreeMap<_, _>>>()
    };
    let is_close = |(a, b): ((String, f64), (String, f64))| {
        a.0 == b.0 && (a.1 - b.1).abs() <= 1e-9 * b.1.abs()
    };
    let both = by_key(ours).zip(by_key(theirs));
    both.is_some_and(|(a, b)| {
        ours.len() == theirs.len() && a.len() == b.len() && a.into_iter().zip(b).all(is_close)
    })
}
