//! `run` and `explain`.

use std::{path::PathBuf, process::ExitCode};

use shardmill_builtin_languages::STREAMING;
use shardmill_common::{
    Failure, Result,
    settings::{keys, values},
};
use shardmill_proto::{
    Receipt, ResultsRequest,
    receipt::{Published, State},
};
use shardmill_rpc::process::{self, Interrupts};

use crate::{
    args::JobArgs,
    follow::{Verbosity, follow},
    jar,
    job::{self, CheckedJob, GatheredJobs},
    print, report,
    results::print_results,
    session::JobSession,
};

pub async fn explain(args: &JobArgs) -> Result<()> {
    let jobs = job::gather(args)?.jobs;
    if jobs.len() > 1 {
        eprintln!("note: the script runs as {} jobs in turn, and this is the first", jobs.len());
    }
    let Some(checked) = jobs.into_iter().next().map(job::check).transpose()? else { return Ok(()) };
    let mut session = JobSession::open(&args.session, checked.needs_python()).await?;
    let explanation = session.client.explain(checked.settings).await;
    session.close().await;
    print::json_or_text(args.json, &explanation?, report::explanation);
    Ok(())
}

/// Every outcome is reported as a receipt, even a failure to submit.
pub async fn run(args: &JobArgs) -> ExitCode {
    let mut receipt = Receipt::default();
    match load_and_run(args, &mut receipt).await {
        Ok(()) => eprintln!("{}", report::receipt(&receipt)),
        Err(failure) => {
            report::note_failure(&mut receipt, failure);
            // Only a coordinator can say what became of the target.
            eprintln!("{}", report::receipt(&Receipt { output: None, ..receipt.clone() }));
        }
    }
    if args.json {
        print::json(&receipt);
    }
    match receipt.state() {
        State::Succeeded | State::Queued | State::Running | State::Paused => ExitCode::SUCCESS,
        State::Failed | State::Cancelled => process::exit_code(receipt.error_kind()),
    }
}

async fn load_and_run(args: &JobArgs, receipt: &mut Receipt) -> Result<()> {
    let GatheredJobs { jobs, files } = job::gather(args)?;
    if let [only] = &jobs[..]
        && let Some(jars) = jar::libraries_to_run(only)
    {
        *receipt = jar::run_configured(&args.session, only, jars).await?;
        return Ok(());
    }
    let jobs = jobs.into_iter().map(job::check).collect::<Result<Vec<_>>>()?;
    let Some(first) = jobs.first() else {
        receipt.set_state(State::Succeeded);
        return Ok(());
    };
    let mut session = JobSession::open(&args.session, first.needs_python()).await?;
    let outcome = run_in_turn(&mut session, jobs, &files, args.json, receipt).await;
    session.close().await;
    outcome
}

/// It ends with the first job that does not succeed. `receipt` is that of the last to run.
async fn run_in_turn(
    session: &mut JobSession,
    jobs: Vec<CheckedJob>,
    files: &[PathBuf],
    prints_receipt: bool,
    receipt: &mut Receipt,
) -> Result<()> {
    for (number, checked) in jobs.into_iter().enumerate() {
        if number > 0 {
            if receipt.state() != State::Succeeded {
                break;
            }
            eprintln!("{}", report::receipt(&std::mem::take(receipt)));
        }
        for file in files {
            session.client.ship(file).await?;
        }
        submit_and_follow(session, checked, prints_receipt, receipt).await?;
    }
    Ok(())
}

/// Keeps `receipt` up to date until the job ends. Then prints its results, if they come here.
async fn submit_and_follow(
    session: &mut JobSession,
    CheckedJob { settings, job }: CheckedJob,
    prints_receipt: bool,
    receipt: &mut Receipt,
) -> Result<()> {
    let is_background = settings.get(&keys::BACKGROUND, values::boolean)?;
    let is_verbose = settings.get(&keys::VERBOSE, values::boolean)?;
    let mut interrupts = Interrupts::catch()?;
    let submitted = session.client.submit(settings).await?;
    receipt.job_id.clone_from(&submitted.job_id);
    if submitted.is_repeat {
        eprintln!(
            "note: nothing ran, because an earlier job had the same id; this is that job's receipt"
        );
    }

    if is_background {
        if !session.is_embedded() {
            *receipt = session.client.receipt(&submitted.job_id).await?;
            if !prints_receipt {
                print::line(&submitted.job_id);
            }
            return Ok(());
        }
        eprintln!(
            "warning: mongo.job.background needs a --coordinator, so the job runs in the \
             foreground"
        );
    }

    let verbosity = Verbosity {
        shows_phases: is_verbose,
        // A streaming program's standard error is a log, whereas `print` is meant to be seen.
        shows_log: is_verbose
            || job.previewed_output.is_some()
            || !job::uses_language(&job, STREAMING),
    };
    follow(&mut session.client, &submitted, receipt, verbosity, &mut interrupts)
        .await
        .map_err(|failure| note_unheard_end(receipt, failure))?;
    if receipt.state() != State::Succeeded || !receipt.has_results {
        return Ok(());
    }

    let request = ResultsRequest {
        job_id: submitted.job_id.clone(),
        // Others may be waiting for the results of a job that has a name.
        release: job.options.name.is_none(),
        ..ResultsRequest::default()
    };
    tokio::select! {
        printed = print_results(&mut session.client, request) => printed,
        _ = interrupts.next() => {
            Err(Failure::unavailable("interrupted while printing the results"))
        }
    }
}

/// Corrects the last `receipt` that was heard of a job, which may since have done more.
fn note_unheard_end(receipt: &mut Receipt, failure: Failure) -> Failure {
    receipt.waiting = None;
    let was_publishing = receipt.phases.last().is_some_and(|phase| phase.name == "publish");
    let writes_as_it_goes = receipt.commits_by_task || receipt.incremental.is_some();
    if receipt.output.is_none() || !(was_publishing || writes_as_it_goes) {
        return failure;
    }
    receipt.set_published(Published::Partial);
    failure.during("the target may have none, some or all of the result")
}
