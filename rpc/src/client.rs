//! A client of the Jobs service.
//!
//! It finds the coordinator that leads, returns [`Failure`]s and prints nothing. Every call returns
//! a boxed future, so that tonic's generic code is compiled here and not in each caller.

use std::{
    fs::File,
    path::Path,
    pin::Pin,
    time::{Duration, Instant},
};

use shardmill_common::{
    Failure, FailureKind, Result,
    settings::{Settings, keys},
};
use shardmill_proto::{
    ExplainRequest, Explanation, FileName, JobRequest, ListRequest, LogLines, LogsRequest,
    RatesRequest, Receipt, ResultBatch, ResultsRequest, SubmitRequest, SubmitResponse,
    WorkerStatus, jobs_client::JobsClient,
};
use tonic::{Response, Status, Streaming};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::{
    files,
    status::{STANDING_BY, is_unanswered, to_failure, unanswered},
    trust::{Channel, Trust},
    wire::MAX_MESSAGE_BYTES,
};

const ANSWER_WAIT: Duration = Duration::from_secs(6);
/// Longer than a standby needs to take over from a leader that has died.
const ELECTION_WAIT: Duration = Duration::from_secs(12);
const RETRY_EVERY: Duration = Duration::from_millis(250);
const SUBMIT_REPEATS: u32 = 3;

/// An answer that is on its way.
pub type Reply<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// A connection to the leader among some coordinators. Clones share it.
#[derive(Clone)]
pub struct JobClient {
    leader: JobsClient<Channel>,
    urls: Vec<String>,
    trust: Trust,
}

impl JobClient {
    /// Connects to the first of `urls` that leads, waiting out an election if one is under way.
    pub fn connect<'a>(urls: &'a [String], trust: &'a Trust) -> Reply<'a, Self> {
        Box::pin(async move {
            let leader = find_leader(urls, trust, Duration::ZERO).await?;
            Ok(Self { leader, urls: urls.into(), trust: trust.clone() })
        })
    }

    /// Looks for the leader again, for at least as long as `patience`.
    pub(crate) async fn reconnect(&mut self, patience: Duration) -> Result<()> {
        tokio::time::sleep(RETRY_EVERY).await;
        self.leader = find_leader(&self.urls, &self.trust, patience).await?;
        Ok(())
    }

    /// A job with a name is sent again if the answer is lost, since a repeat of it starts nothing.
    pub fn submit(&mut self, settings: Settings) -> Reply<'_, SubmitResponse> {
        let mut repeats_left = if settings.given(&keys::ID).is_some() { SUBMIT_REPEATS } else { 0 };
        let settings = settings.into_pairs().collect();
        let request = SubmitRequest { settings, ..SubmitRequest::default() };
        Box::pin(async move {
            loop {
                let cause = match self.leader.submit(request.clone()).await {
                    Err(status) if is_unanswered(&status) => to_failure(status),
                    answer => return answer.map(Response::into_inner).map_err(to_failure),
                };
                if repeats_left == 0 || self.reconnect(ELECTION_WAIT).await.is_err() {
                    return Err(cause.during("the coordinator was lost during the submission").advise(
                        "it may have taken the job, so see `shardmill jobs` before you submit again",
                    ));
                }
                repeats_left -= 1;
            }
        })
    }

    /// Gives the coordinator a job's file, unless it has it already. Returns the file's hash.
    pub fn ship<'a>(&'a mut self, path: &'a Path) -> Reply<'a, String> {
        Box::pin(async move {
            let hash = tokio::task::block_in_place(|| files::hash_of(path))?;
            if reply(self.leader.has_file(FileName { hash: hash.clone() })).await?.is_present {
                return Ok(hash);
            }
            let chunks = files::chunks(File::open(path)?.into());
            if reply(self.leader.put_file(chunks)).await?.hash != hash {
                return Err(Failure::unavailable(format!(
                    "{} changed while it was sent",
                    path.display()
                )));
            }
            Ok(hash)
        })
    }

    pub fn explain(&mut self, settings: Settings) -> Reply<'_, Explanation> {
        reply(self.leader.explain(ExplainRequest { settings: settings.into_pairs().collect() }))
    }

    pub fn receipt(&mut self, job_id: &str) -> Reply<'_, Receipt> {
        reply(self.leader.get(about(job_id)))
    }

    pub fn jobs(&mut self) -> Reply<'_, Vec<Receipt>> {
        Box::pin(async { Ok(reply(self.leader.list(ListRequest {})).await?.jobs) })
    }

    pub fn workers(&mut self) -> Reply<'_, Vec<WorkerStatus>> {
        Box::pin(async { Ok(reply(self.leader.list_workers(ListRequest {})).await?.workers) })
    }

    /// Asks the job to stop, and does not wait until it has.
    pub fn cancel(&mut self, job_id: &str) -> Reply<'_, Receipt> {
        reply(self.leader.cancel(about(job_id)))
    }

    pub fn pause(&mut self, job_id: &str) -> Reply<'_, Receipt> {
        reply(self.leader.pause(about(job_id)))
    }

    pub fn resume(&mut self, job_id: &str) -> Reply<'_, Receipt> {
        reply(self.leader.resume(about(job_id)))
    }

    pub fn set_rates(&mut self, request: RatesRequest) -> Reply<'_, Receipt> {
        reply(self.leader.set_rates(request))
    }

    /// The job's receipts until it ends, for as long as this leader lasts.
    /// [`follow`](Self::follow) also outlasts the leader.
    pub fn watch(&mut self, job_id: &str) -> Reply<'_, ReceiptStream> {
        let opening = reply(self.leader.watch(about(job_id)));
        Box::pin(async { Ok(ReceiptStream(opening.await?)) })
    }

    pub fn results(&mut self, request: ResultsRequest) -> Reply<'_, ResultStream> {
        let opening = reply(self.leader.results(request));
        Box::pin(async { Ok(ResultStream(opening.await?)) })
    }

    /// What the job has printed from line `from` up to at least line `to`, as far as the
    /// coordinator still holds it.
    pub fn logs<'a>(&'a mut self, job_id: &'a str, from: u64, to: u64) -> Reply<'a, LogLines> {
        Box::pin(async move {
            let mut log = LogLines { lines: Vec::new(), next: from };
            while log.next < to {
                let request = LogsRequest { job_id: job_id.into(), from: log.next };
                let page = reply(self.leader.logs(request)).await?;
                log.next = if page.lines.is_empty() { to } else { page.next };
                log.lines.extend(page.lines);
            }
            Ok(log)
        })
    }
}

pub struct ReceiptStream(Streaming<Receipt>);

impl ReceiptStream {
    /// Nothing is lost if the reply is dropped before it is ready.
    pub fn next_receipt(&mut self) -> Reply<'_, Option<Receipt>> {
        Box::pin(async { self.0.message().await.map_err(to_failure) })
    }
}

pub struct ResultStream(Streaming<ResultBatch>);

impl ResultStream {
    pub fn next_batch(&mut self) -> Reply<'_, Option<ResultBatch>> {
        Box::pin(async { self.0.message().await.map_err(to_failure) })
    }
}

/// Succeeds if the coordinator or the worker at `url` is ready for work.
pub fn check_health<'a>(url: &'a str, trust: &'a Trust) -> Reply<'a, ()> {
    Box::pin(async move {
        let mut client = HealthClient::new(trust.channel(url)?);
        let health = first_answer(url, reply(client.check(HealthCheckRequest::default()))).await?;
        match health.status() {
            ServingStatus::Serving => Ok(()),
            _ => Err(Failure::unavailable(format!(
                "{url} is a worker with no coordinator, or a standby coordinator"
            ))),
        }
    })
}

/// Tries `urls` in turn for at least as long as `patience`, and through an election.
async fn find_leader(
    urls: &[String],
    trust: &Trust,
    patience: Duration,
) -> Result<JobsClient<Channel>> {
    let started = Instant::now();
    loop {
        let mut problems = Vec::new();
        for url in urls {
            let mut client =
                JobsClient::new(trust.channel(url)?).max_decoding_message_size(MAX_MESSAGE_BYTES);
            match first_answer(url, reply(client.list_workers(ListRequest {}))).await {
                Ok(_) => return Ok(client),
                Err(failure) if failure.kind == FailureKind::Unavailable => {
                    problems.push(failure.message);
                }
                Err(failure) => return Err(failure),
            }
        }
        let has_standby = problems.iter().any(|problem| problem.contains(STANDING_BY));
        let wait = if has_standby { patience.max(ELECTION_WAIT) } else { patience };
        if started.elapsed() >= wait {
            return Err(Failure::unavailable(problems.join("\n")).during("no coordinator answers"));
        }
        tokio::time::sleep(RETRY_EVERY).await;
    }
}

/// The answer to a first call to `url`, or what to check.
async fn first_answer<T>(url: &str, call: Reply<'_, T>) -> Result<T> {
    let answer = match tokio::time::timeout(ANSWER_WAIT, call).await {
        Ok(answer) => answer,
        Err(_) => Err(Failure::unavailable("the connection timed out")),
    };
    answer.map_err(|failure| match failure.kind {
        FailureKind::Unavailable => unanswered(url, failure),
        _ => failure.during(url),
    })
}

fn reply<'a, T>(
    call: impl Future<Output = Result<Response<T>, Status>> + Send + 'a,
) -> Reply<'a, T> {
    Box::pin(async { call.await.map(Response::into_inner).map_err(to_failure) })
}

fn about(job_id: &str) -> JobRequest {
    JobRequest { job_id: job_id.into() }
}
