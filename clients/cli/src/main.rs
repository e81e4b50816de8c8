//! The `shardmill` command.

mod args;
mod driver_job;
mod follow;
mod forget;
mod jar;
mod job;
mod operate;
mod pig_tools;
mod print;
mod progress;
mod report;
mod results;
mod run;
mod sandbox;
mod serve;
mod session;
mod table;
mod verify;

use std::{io::Write, process::ExitCode};

use clap::CommandFactory;
use shardmill_common::Result;
use shardmill_proto::RatesRequest;
use shardmill_rpc::process::{self, LogFormat};
use shardmill_worker::Functions;

use crate::args::Command;

fn main() -> ExitCode {
    let command = args::parse();
    let (log_level, log_format) = match &command {
        Command::Coordinator(args) => ("info", args.log_format),
        Command::Worker(args) => ("info", args.log_format),
        Command::Proxy(args) => (
            "warn,shardmill=info,shardmill_coordinator=warn,shardmill_worker=warn",
            args.log_format,
        ),
        _ => ("error", LogFormat::Text),
    };
    process::main(log_level, log_format, execute(command))
}

async fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(args) => return Ok(run::run(&args).await),
        Command::Verify(args) => return verify::run(args).await,
        Command::Worker(args) => return shardmill_worker::serve(args, Functions::builtin()).await,
        Command::Sandbox { cassandra, command } => return sandbox::run(cassandra, &command).await,
        Command::Jar(args) => return jar::run(args).await,
        Command::Classpath { pig } => jar::print_class_path(pig)?,
        Command::Explain(args) => run::explain(&args).await?,
        Command::Forget { target } => forget::run(&target).await?,
        Command::Coordinator(args) => serve::coordinator(args).await?,
        Command::Proxy(args) => serve::proxy(args).await?,
        Command::Local { python, resources } => serve::local(resources, python).await?,
        Command::Spark => shardmill_spark::serve().await?,
        Command::Jobs { words, query } => operate::list_jobs(&words, &query).await?,
        Command::Workers(query) => operate::list_workers(&query).await?,
        Command::Status { id, query } => {
            operate::show_receipt(&query, async |client| client.receipt(&id).await).await?;
        }
        Command::Cancel { id, query } => {
            operate::show_receipt(&query, async |client| operate::cancel(client, &id).await)
                .await?;
        }
        Command::Pause { id, query } => {
            operate::show_receipt(&query, async |client| client.pause(&id).await).await?;
        }
        Command::Resume { id, query } => {
            operate::show_receipt(&query, async |client| client.resume(&id).await).await?;
        }
        Command::Rate { id, read, write, query } => {
            let rates = RatesRequest { job_id: id, input: read, output: write };
            operate::show_receipt(&query, async |client| client.set_rates(rates).await).await?;
        }
        Command::Logs { id, query } => operate::logs(&id, &query).await?,
        Command::Health { address, tls } => {
            shardmill_rpc::check_health(&address, &tls.trust()?).await?;
        }
        Command::Descriptors => std::io::stdout().write_all(shardmill_proto::DESCRIPTORS)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "shardmill", &mut script);
            print::line(&String::from_utf8_lossy(&script));
        }
    }
    Ok(ExitCode::SUCCESS)
}
