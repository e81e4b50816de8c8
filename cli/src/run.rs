//! `run` and `explain`.

use std::{collections::HashMap, io::ErrorKind, process::ExitCode};

use shardmill_common::{
    Failure, Result,
    job::{Code, Job},
    process::{self, Interrupts},
    rpc::Channel,
};
use shardmill_proto::{
    ExplainRequest, JobRequest, Receipt, ResultsRequest, SubmitRequest, jobs_client::JobsClient, receipt::State,
};
use shardmill_worker::Resources;
use tokio::io::AsyncWriteExt;

use crate::{args::JobArgs, client::Client, job_file, progress::Progress, report};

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
        let followed = follow(&mut client.jobs, settings, &mut receipt).await;
        client.close().await;
        followed
    };
    if let Err(failure) = attempt.await {
        receipt.set_state(State::Failed);
        (receipt.error_kind, receipt.error) = (Some(failure.kind.word().into()), Some(failure.message));
    }
    eprintln!("{}", report::receipt(&receipt));
    if args.json {
        report::print_json(&receipt);
    }
    Ok(match receipt.state() {
        State::Succeeded => ExitCode::SUCCESS,
        _ => process::exit_code(receipt.error_kind()),
    })
}

/// Submits a job and keeps `receipt` up to date until it ends. Then prints its results, if they come here.
async fn follow(
    jobs: &mut JobsClient<Channel>,
    settings: HashMap<String, String>,
    receipt: &mut Receipt,
) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    receipt.job_id = jobs.submit(SubmitRequest { settings }).await?.into_inner().job_id;
    let request = JobRequest { job_id: receipt.job_id.clone() };
    let lost = |cause: &str| {
        let message = format!("lost contact with the coordinator ({cause})");
        Failure::unavailable(message).advise("if it is still running, so is the job: see `shardmill status`")
    };

    let mut receipts = jobs.watch(request.clone()).await?.into_inner();
    let (mut progress, mut is_cancelling) = (Progress::new(), false);
    while !receipt.state().has_ended() {
        tokio::select! {
            next = receipts.message() => {
                *receipt = next.map_err(|status| lost(status.message()))?.ok_or_else(|| lost("it hung up"))?;
                progress.show(receipt);
            }
            _ = interrupts.next() => {
                if std::mem::replace(&mut is_cancelling, true) {
                    return Err(Failure::unavailable("interrupted again, so the job may not have cleaned up"));
                }
                let refusal = jobs.cancel(request.clone()).await.err();
                progress.say(refusal.as_ref().map_or("cancelling; press Ctrl-C again to stop waiting", |status| status.message()));
            }
        }
    }
    drop(progress);

    if receipt.state() != State::Succeeded || receipt.output.is_some() {
        return Ok(());
    }
    tokio::select! {
        printed = print_results(jobs, request.job_id) => printed,
        _ = interrupts.next() => Err(Failure::unavailable("interrupted while printing the results")),
    }
}

async fn print_results(jobs: &mut JobsClient<Channel>, job_id: String) -> Result<()> {
    let mut batches =
        jobs.results(ResultsRequest { job_id, release: true, ..ResultsRequest::default() }).await?.into_inner();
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
