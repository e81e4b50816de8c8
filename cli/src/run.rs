//! `run` and `explain`.

use std::{collections::HashMap, io::ErrorKind, process::ExitCode};

use shardmill_common::{
    Failure, Result,
    job::{Code, Job},
    process::{self, Interrupts},
    rpc::Channel,
    settings::keys,
};
use shardmill_proto::{
    ExplainRequest, Receipt, ResultsRequest, SubmitRequest,
    jobs_client::JobsClient,
    receipt::{Published, State},
};
use shardmill_worker::Resources;
use tokio::io::AsyncWriteExt;

use crate::{args::JobArgs, client::Client, follow::follow, job_file, report};

/// Checks all that can be checked here, and finds the coordinator.
async fn prepare(args: &JobArgs) -> Result<(Client, HashMap<String, String>)> {
    let settings = job_file::settings(args)?;
    let job = Job::parse(&settings)?;
    if let Code::JavaScript { name, source } = &job.code {
        shardmill_worker::check_syntax(name, source)?;
    }
    let from_variables: Resources = process::parse_arguments(["shardmill".into()]);
    let client = if args.coordinator.iter().all(String::is_empty) {
        Client::embedded(args.resources.clone(), &job).await?
    } else if args.resources == from_variables {
        Client::remote(&args.coordinator, &args.tls.trust()?).await?
    } else {
        return Err(Failure::settings(
            "--dir, --slots and --memory are for a job that runs in this process, but a coordinator is named \
             (by --coordinator or SHARDMILL_COORDINATOR); give them to its workers instead",
        ));
    };
    Ok((client, settings.into_pairs().collect()))
}

pub async fn explain(args: JobArgs) -> Result<()> {
    let (mut client, settings) = prepare(&args).await?;
    let explained = client.jobs.explain(ExplainRequest { settings }).await;
    client.close().await;
    report::print(args.json, &explained?.into_inner(), report::explanation);
    Ok(())
}

pub async fn run(args: JobArgs) -> Result<ExitCode> {
    let mut receipt = Receipt::default();
    let attempt = async {
        let (mut client, settings) = prepare(&args).await?;
        let followed = submit(&mut client, settings, &mut receipt).await;
        client.close().await;
        followed
    };
    let heard_the_end = attempt.await;
    // Only a coordinator can say what became of the target.
    let output = receipt.output.clone().filter(|_| heard_the_end.is_ok());
    if let Err(failure) = heard_the_end {
        receipt.set_state(State::Failed);
        (receipt.error_kind, receipt.error) = (Some(failure.kind.word().into()), Some(failure.message));
    }
    eprintln!("{}", report::receipt(&Receipt { output, ..receipt.clone() }));
    if args.json {
        report::print_json(&receipt);
    }
    Ok(match receipt.state() {
        State::Succeeded => ExitCode::SUCCESS,
        _ => process::exit_code(receipt.error_kind()),
    })
}

/// Submits a job and keeps `receipt` up to date until it ends. Then prints its results, if they come here.
async fn submit(client: &mut Client, settings: HashMap<String, String>, receipt: &mut Receipt) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    // Others may be waiting for the results of a job that has a name.
    let release = !settings.contains_key(keys::ID.name);
    let job = client.jobs.submit(SubmitRequest { settings, id: String::new() }).await?.into_inner();
    receipt.job_id.clone_from(&job.job_id);
    if let Err(failure) = follow(client, job, receipt, &mut interrupts).await {
        receipt.waiting = None;
        if receipt.output.is_some() && receipt.phases.last().is_some_and(|phase| phase.name == "publish") {
            receipt.set_published(Published::Partial);
            return Err(failure.during("the target may have none, some or all of the result"));
        }
        return Err(failure);
    }

    if receipt.state() != State::Succeeded || receipt.output.is_some() {
        return Ok(());
    }
    tokio::select! {
        printed = print_results(&mut client.jobs, receipt.job_id.clone(), release) => printed,
        _ = interrupts.next() => Err(Failure::unavailable("interrupted while printing the results")),
    }
}

async fn print_results(jobs: &mut JobsClient<Channel>, job_id: String, release: bool) -> Result<()> {
    let mut batches = jobs.results(ResultsRequest { job_id, release, ..ResultsRequest::default() }).await?.into_inner();
    let mut stdout = tokio::io::stdout();
    while let Some(batch) = batches.message().await? {
        let lines: String = batch.json.iter().flat_map(|line| [line, "\n"]).collect();
        match async { stdout.write_all(lines.as_bytes()).await.and(stdout.flush().await) }.await {
            // The reader has all that it wants, as with `head`.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written.map_err(|error| Failure::unavailable(format!("cannot write the results: {error}")))?,
        }
    }
    Ok(())
}
