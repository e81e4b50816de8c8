//! Follows a submitted job to its end, through interrupts and changes of coordinator.

use std::{ops::Range, pin::pin, time::Duration};

use shardmill_common::{Failure, FailureKind, Result, process::Interrupts, rpc::Channel};
use shardmill_proto::{JobRequest, LogsRequest, Receipt, SubmitResponse, jobs_client::JobsClient};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::{client::Client, progress::Progress, report};

/// How long to look for the next leader, where the job is in a store.
const DURABLE_PATIENCE: Duration = Duration::from_secs(10 * 60);
/// Otherwise only a cut connection can mend.
const PATIENCE: Duration = Duration::from_secs(5);

/// Keeps `receipt` up to date until the job ends. The first interrupt cancels the job, and the second gives up on it.
pub async fn follow(
    client: &mut Client,
    job: SubmitResponse,
    receipt: &mut Receipt,
    progress: Progress,
    interrupts: &mut Interrupts,
) -> Result<()> {
    let cancel = CancellationToken::new();
    let mut watching = pin!(watch(client, job, receipt, progress, &cancel));
    loop {
        tokio::select! {
            watched = &mut watching => return watched,
            _ = interrupts.next() => match cancel.is_cancelled() {
                true => return Err(Failure::unavailable("interrupted again, so the job may not have stopped or cleaned up")),
                false => cancel.cancel(),
            },
        }
    }
}

async fn watch(
    client: &mut Client,
    job: SubmitResponse,
    receipt: &mut Receipt,
    mut progress: Progress,
    cancel: &CancellationToken,
) -> Result<()> {
    let request = JobRequest { job_id: job.job_id };
    let (patience, advice) = match job.durable {
        true => (
            DURABLE_PATIENCE,
            "the job goes on once a coordinator with the same --state runs: see `shardmill status`",
        ),
        false => {
            (PATIENCE, "it has no --state, so if it has stopped, the job was lost: submit it again")
        }
    };
    loop {
        let Err(status) =
            watch_at(&mut client.jobs, &request, receipt, &mut progress, cancel).await
        else {
            return Ok(());
        };
        let failure = Failure::from(status);
        if failure.kind != FailureKind::Unavailable {
            return Err(failure.during("the job was lost"));
        }
        progress.say(&format!("lost contact with the coordinator ({failure}); looking for it"));
        client
            .reconnect(patience)
            .await
            .map_err(|failure| Failure::unavailable(format!("{failure}\n{advice}")))?;
    }
}

async fn watch_at(
    jobs: &mut JobsClient<Channel>,
    request: &JobRequest,
    receipt: &mut Receipt,
    progress: &mut Progress,
    cancel: &CancellationToken,
) -> Result<(), Status> {
    let (mut receipts, mut has_cancelled) =
        (jobs.watch(request.clone()).await?.into_inner(), false);
    while !receipt.state().has_ended() {
        tokio::select! {
            next = receipts.message() => {
                *receipt = next?.ok_or_else(|| Status::unavailable("it hung up"))?;
                progress.show(receipt);
                if progress.shows_log {
                    // A new coordinator counts from 0.
                    let seen = progress.lines_seen * u64::from(receipt.printed_lines > 0);
                    let show = |line: String| progress.say(&report::harmless(&line));
                    progress.lines_seen = read_log(jobs, &request.job_id, seen..receipt.printed_lines, show).await?;
                }
            }
            () = cancel.cancelled(), if !has_cancelled => {
                has_cancelled = true;
                let refusal = jobs.cancel(request.clone()).await.err();
                progress.say(refusal.as_ref().map_or("cancelling; press Ctrl-C again to stop waiting", Status::message));
            }
        }
    }
    Ok(())
}

/// Reads at least the `wanted` lines of a job's log, and returns where it has got to.
pub async fn read_log(
    jobs: &mut JobsClient<Channel>,
    job_id: &str,
    wanted: Range<u64>,
    mut take: impl FnMut(String),
) -> Result<u64, Status> {
    let mut from = wanted.start;
    while from < wanted.end {
        let log = jobs.logs(LogsRequest { job_id: job_id.into(), from }).await?.into_inner();
        from = if log.lines.is_empty() { wanted.end } else { log.next };
        log.lines.into_iter().for_each(&mut take);
    }
    Ok(from)
}
