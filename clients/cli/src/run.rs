//! `run` and `explain`.

use std::{io::ErrorKind, process::ExitCode};

use shardmill_common::{
    Failure, Result,
    job::{Code, Job},
    process::{self, Interrupts},
    rpc::Channel,
    settings::{Settings, keys, values},
};
use shardmill_proto::{
    ExplainRequest, JobRequest, Receipt, ResultsRequest, SubmitRequest, SubmitResponse,
    jobs_client::JobsClient,
    receipt::{Published, State},
};
use shardmill_worker::Resources;
use tokio::io::AsyncWriteExt;

use crate::{args::JobArgs, client::Client, follow::follow, job_file, progress::Progress, report};

/// Checks all that can be checked here, and finds the coordinator.
pub async fn prepare(args: &JobArgs) -> Result<Option<(Client, Settings, Job)>> {
    let Some(settings) = job_file::settings(args)? else { return Ok(None) };
    let job = Job::parse(&settings)?;
    for part in job.parts() {
        if let Code::JavaScript { name, source, .. } = &part.code {
            shardmill_worker::check_syntax(name, source)?;
        }
    }
    let python =
        job.parts().any(|part| matches!(part.code, Code::Python(_))).then(|| "python3".into());
    let from_variables: Resources = process::parse_arguments(["shardmill".into()]);
    let client = if args.coordinator.iter().all(String::is_empty) {
        Client::embedded(args.resources.clone(), python).await?
    } else if args.resources == from_variables {
        Client::remote(&args.coordinator, &args.tls.trust()?).await?
    } else {
        return Err(Failure::settings(
            "--dir, --slots and --memory are for a job that runs in this process, but a coordinator is named \
             (by --coordinator or SHARDMILL_COORDINATOR); give them to its workers instead",
        ));
    };
    Ok(Some((client, settings, job)))
}

pub async fn explain(args: JobArgs) -> Result<()> {
    let Some((mut client, settings, _)) = prepare(&args).await? else { return Ok(()) };
    let explained =
        client.jobs.explain(ExplainRequest { settings: settings.into_pairs().collect() }).await;
    client.close().await;
    report::print(args.json, &explained?.into_inner(), report::explanation);
    Ok(())
}

pub async fn run(args: JobArgs) -> Result<ExitCode> {
    let mut receipt = Receipt::default();
    let attempt = async {
        let Some((mut client, settings, job)) = prepare(&args).await? else {
            receipt.set_state(State::Succeeded);
            return Ok(());
        };
        let followed = submit_and_print(&mut client, settings, &job, &mut receipt).await;
        client.close().await;
        followed
    };
    let heard_the_end = attempt.await;
    // Only a coordinator can say what became of the target.
    let output = receipt.output.clone().filter(|_| heard_the_end.is_ok());
    if let Err(failure) = heard_the_end {
        receipt.set_state(State::Failed);
        (receipt.error_kind, receipt.error) =
            (Some(failure.kind.word().into()), Some(failure.message));
    }
    eprintln!("{}", report::receipt(&Receipt { output, ..receipt.clone() }));
    if args.json {
        report::print_json(&receipt);
    }
    Ok(match receipt.state() {
        State::Succeeded | State::Queued | State::Running | State::Paused => ExitCode::SUCCESS,
        State::Failed | State::Cancelled => process::exit_code(receipt.error_kind()),
    })
}

pub async fn submit(client: &mut Client, settings: Settings) -> Result<SubmitResponse> {
    let request = SubmitRequest { settings: settings.into_pairs().collect(), id: String::new() };
    Ok(client.jobs.submit(request).await?.into_inner())
}

/// Submits a job and keeps `receipt` up to date until it ends. Then prints its results, if they come here.
async fn submit_and_print(
    client: &mut Client,
    settings: Settings,
    job: &Job,
    receipt: &mut Receipt,
) -> Result<()> {
    let [is_background, is_verbose] =
        [keys::BACKGROUND, keys::VERBOSE].map(|key| settings.get(&key, values::boolean));
    let (is_background, is_verbose, mut interrupts) =
        (is_background?, is_verbose?, Interrupts::catch()?);
    let submitted = submit(client, settings).await?;
    receipt.job_id.clone_from(&submitted.job_id);
    if is_background && client.is_embedded() {
        eprintln!(
            "warning: mongo.job.background needs a --coordinator, so the job runs in the foreground"
        );
    } else if is_background {
        *receipt = client.jobs.get(JobRequest { job_id: submitted.job_id }).await?.into_inner();
        return Ok(());
    }
    // A program's standard error is a log, where `print` is meant to be seen.
    let progress = Progress::new(
        is_verbose,
        is_verbose || job.parts().all(|part| part.code.programs().is_none()),
    );
    if let Err(failure) = follow(client, submitted, receipt, progress, &mut interrupts).await {
        receipt.waiting = None;
        if receipt.output.is_some()
            && receipt.phases.last().is_some_and(|phase| phase.name == "publish")
        {
            receipt.set_published(Published::Partial);
            return Err(failure.during("the target may have none, some or all of the result"));
        }
        return Err(failure);
    }

    if receipt.state() != State::Succeeded || !receipt.has_results {
        return Ok(());
    }
    // Others may be waiting for the results of a job that has a name.
    tokio::select! {
        printed = print_results(&mut client.jobs, receipt.job_id.clone(), job.name.is_none()) => printed,
        _ = interrupts.next() => Err(Failure::unavailable("interrupted while printing the results")),
    }
}

async fn print_results(
    jobs: &mut JobsClient<Channel>,
    job_id: String,
    release: bool,
) -> Result<()> {
    let mut batches = jobs
        .results(ResultsRequest { job_id, release, ..ResultsRequest::default() })
        .await?
        .into_inner();
    let mut stdout = tokio::io::stdout();
    while let Some(batch) = batches.message().await? {
        let lines: String = batch.json.iter().flat_map(|line| [line, "\n"]).collect();
        match async { stdout.write_all(lines.as_bytes()).await.and(stdout.flush().await) }.await {
            // The reader has all that it wants, as with `head`.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written.map_err(|error| {
                Failure::unavailable(format!("cannot write the results: {error}"))
            })?,
        }
    }
    Ok(())
}
