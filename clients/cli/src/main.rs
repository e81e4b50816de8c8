//! The `shardmill` command.

mod args;
mod client;
mod follow;
#[path = "../../job-files/src/lib.rs"]
mod job_file;
mod local;
mod progress;
mod report;
mod run;
mod sandbox;
mod verify;

use std::{io::Write, process::ExitCode};

use args::{Command, CoordinatorArgs, Query};
use clap::CommandFactory;
use client::Client;
use shardmill_common::{
    Result,
    process::{self, Interrupts, LogFormat},
};
use shardmill_connectors::FileAccess;
use shardmill_coordinator::{Config, Coordinator};
use shardmill_proto::{JobRequest, ListRequest, RatesRequest};
use shardmill_worker::Functions;

fn main() -> ExitCode {
    let command = args::parse();
    let (log_level, log_format) = match &command {
        Command::Coordinator(args) => ("info", args.log_format),
        Command::Worker(args) => ("info", args.log_format),
        _ => ("error", LogFormat::Text),
    };
    process::main(log_level, log_format, execute(command))
}

async fn execute(command: Command) -> Result<ExitCode> {
    let connect = async |query: &Query| {
        Client::remote(&query.coordinator, &query.tls.trust()?).await.map(|client| client.jobs)
    };
    match command {
        Command::Run(args) => return run::run(args).await,
        Command::Verify(args) => return verify::run(args).await,
        Command::Worker(args) => return shardmill_worker::serve(args, Functions::builtin()).await,
        Command::Sandbox { command } => return sandbox::run(&command).await,
        Command::Local { python, resources } => local::serve(resources, python).await?,
        Command::Descriptors => std::io::stdout().write_all(shardmill_proto::DESCRIPTORS)?,
        Command::Spark => shardmill_spark::serve().await?,
        Command::Explain(args) => run::explain(args).await?,
        Command::Coordinator(args) => coordinate(args).await?,
        Command::Health { address, tls } => client::check_health(&address, &tls.trust()?).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "shardmill", &mut script);
            report::print_line(&String::from_utf8_lossy(&script));
        }
        Command::Jobs(query) => {
            let jobs = connect(&query).await?.list(ListRequest {}).await?.into_inner().jobs;
            report::print(query.json, &jobs[..], report::jobs);
        }
        Command::Workers(query) => {
            let workers =
                connect(&query).await?.list_workers(ListRequest {}).await?.into_inner().workers;
            report::print(query.json, &workers[..], report::workers);
        }
        Command::Status { id, query } => {
            let receipt = connect(&query).await?.get(JobRequest { job_id: id }).await?.into_inner();
            report::print(query.json, &receipt, report::receipt);
        }
        Command::Pause { id, query } => {
            let receipt =
                connect(&query).await?.pause(JobRequest { job_id: id }).await?.into_inner();
            report::print(query.json, &receipt, report::receipt);
        }
        Command::Resume { id, query } => {
            let receipt =
                connect(&query).await?.resume(JobRequest { job_id: id }).await?.into_inner();
            report::print(query.json, &receipt, report::receipt);
        }
        Command::Rate { id, read, write, query } => {
            let receipt = connect(&query)
                .await?
                .set_rates(RatesRequest { job_id: id, input: read, output: write })
                .await?;
            report::print(query.json, &receipt.into_inner(), report::receipt);
        }
        Command::Logs { id, query } => {
            let mut jobs = connect(&query).await?;
            let end = jobs.get(JobRequest { job_id: id.clone() }).await?.into_inner().printed_lines;
            let mut lines = Vec::new();
            follow::read_log(&mut jobs, &id, 0..end, |line| lines.push(line)).await?;
            match query.json {
                true => report::print_json(&lines),
                false => lines.iter().for_each(|line| report::print_line(&report::harmless(line))),
            }
        }
        Command::Cancel { id, query } => {
            let (mut jobs, request) = (connect(&query).await?, JobRequest { job_id: id });
            let mut receipt = jobs.cancel(request.clone()).await?.into_inner();
            let mut receipts = jobs.watch(request).await?.into_inner();
            while let Some(later) = receipts.message().await? {
                receipt = later;
            }
            report::print(query.json, &receipt, report::receipt);
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn coordinate(
    CoordinatorArgs { listen, http, state, file_root, security, .. }: CoordinatorArgs,
) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let (trust, files) = (security.trust()?, FileAccess::from_root(file_root.as_deref())?);
    let mut coordinator =
        Coordinator::start(Config { listen, http, trust, files, state, is_embedded: false })
            .await?;
    tracing::info!(address = %coordinator.address, "listening");
    tokio::select! {
        failure = coordinator.failure() => return Err(failure),
        _ = interrupts.next() => {}
    }
    tokio::select! {
        () = coordinator.stop() => {}
        _ = interrupts.next() => {}
    }
    Ok(())
}
