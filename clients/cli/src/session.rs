//! The coordinator that a command talks to: a remote one, or one started inside this process.

use std::{
    net::Ipv4Addr,
    path::PathBuf,
    time::{Duration, Instant},
};

use shardmill_common::{
    Failure, FailureKind, Result,
    rpc::{self, Channel, MAX_MESSAGE_BYTES, Token, Trust},
};
use shardmill_connectors::FileAccess;
use shardmill_coordinator::Coordinator;
use shardmill_proto::{ListRequest, jobs_client::JobsClient};
use shardmill_worker::{Functions, Resources, Worker};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

const ANSWER_WAIT: Duration = Duration::from_secs(6);
/// Longer than a standby needs to take over from a leader that has died.
const ELECTION_WAIT: Duration = Duration::from_secs(12);
const RETRY_EVERY: Duration = Duration::from_millis(250);

pub struct Client {
    pub jobs: JobsClient<Channel>,
    urls: Vec<String>,
    trust: Trust,
    embedded: Option<Embedded>,
}

struct Embedded {
    _coordinator: Coordinator,
    worker: JoinHandle<Result<()>>,
    stop_worker: CancellationToken,
}

fn jobs_at(url: &str, trust: &Trust) -> Result<JobsClient<Channel>> {
    Ok(JobsClient::new(trust.channel(url)?).max_decoding_message_size(MAX_MESSAGE_BYTES))
}

/// The answer to a first call to `url`, or what to check.
async fn answer<T>(
    url: &str,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T> {
    let answered = tokio::time::timeout(ANSWER_WAIT, call).await;
    match answered
        .unwrap_or_else(|_| Err(Status::unavailable("the connection timed out")))
        .map_err(Failure::from)
    {
        Ok(response) => Ok(response.into_inner()),
        Err(failure) if failure.kind == FailureKind::Unavailable => {
            Err(rpc::unanswered(url, failure))
        }
        Err(failure) => Err(failure.during(url)),
    }
}

pub async fn check_health(url: &str, trust: &Trust) -> Result<()> {
    let health =
        answer(url, HealthClient::new(trust.channel(url)?).check(HealthCheckRequest::default()))
            .await?;
    match health.status() {
        ServingStatus::Serving => Ok(()),
        _ => Err(Failure::unavailable(format!(
            "{url} is a worker with no coordinator, or a standby coordinator"
        ))),
    }
}

/// The first of `urls` that leads. It looks for at least as long as `patience`, and through an election.
async fn leader(urls: &[String], trust: &Trust, patience: Duration) -> Result<JobsClient<Channel>> {
    let started = Instant::now();
    loop {
        let mut problems = Vec::new();
        for url in urls {
            let mut jobs = jobs_at(url, trust)?;
            match answer(url, jobs.list_workers(ListRequest {})).await {
                Ok(_) => return Ok(jobs),
                Err(failure) if failure.kind == FailureKind::Unavailable => {
                    problems.push(failure.message)
                }
                Err(failure) => return Err(failure),
            }
        }
        let has_standby = problems.iter().any(|problem| problem.contains(rpc::STANDING_BY));
        if started.elapsed() >= if has_standby { patience.max(ELECTION_WAIT) } else { patience } {
            return Err(Failure::unavailable(problems.join("\n")).during("no coordinator answers"));
        }
        tokio::time::sleep(RETRY_EVERY).await;
    }
}

impl Client {
    pub async fn remote(urls: &[String], trust: &Trust) -> Result<Self> {
        let jobs = leader(urls, trust, Duration::ZERO).await?;
        Ok(Self { jobs, urls: urls.into(), trust: trust.clone(), embedded: None })
    }

    pub async fn reconnect(&mut self, patience: Duration) -> Result<()> {
        tokio::time::sleep(RETRY_EVERY).await;
        self.jobs = leader(&self.urls, &self.trust, patience).await?;
        Ok(())
    }

    /// Starts a coordinator and one worker, which talk over loopback like any others.
    pub async fn embedded(resources: Resources, python: Option<PathBuf>) -> Result<Self> {
        let (trust, listen) = (Trust::by_token(Token::random()?), (Ipv4Addr::LOCALHOST, 0).into());
        let config = shardmill_coordinator::Config {
            listen,
            http: None,
            trust: trust.clone(),
            files: FileAccess::Any,
            state: None,
            is_embedded: true,
        };
        let coordinator = Coordinator::start(config).await?;
        let url = coordinator.address.to_string();
        let mut jobs = jobs_at(&url, &trust)?;
        let worker = Worker::start(shardmill_worker::Config {
            coordinators: vec![url.clone()],
            listen,
            http: None,
            advertise: None,
            host: None,
            resources,
            allow_exec: true,
            python,
            labels: Vec::new(),
            files: FileAccess::Any,
            trust: trust.clone(),
            functions: Functions::builtin(),
        })
        .await?;

        let stop_worker = CancellationToken::new();
        let stop = stop_worker.clone().cancelled_owned();
        let worker =
            tokio::spawn(async move { worker.run_until(&CancellationToken::new(), stop).await });
        let registered = async {
            while jobs.list_workers(ListRequest {}).await?.into_inner().workers.is_empty() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            Ok::<_, Failure>(())
        };
        tokio::time::timeout(ANSWER_WAIT, registered)
            .await
            .map_err(|_| Failure::internal("the worker did not register"))??;
        Ok(Self {
            jobs,
            urls: vec![url],
            trust,
            embedded: Some(Embedded { _coordinator: coordinator, worker, stop_worker }),
        })
    }

    /// What another program needs to reach an embedded coordinator.
    pub fn credentials(&self) -> String {
        format!("http://{} {}", self.urls.concat(), self.trust.token.secret().unwrap_or_default())
    }

    pub fn is_embedded(&self) -> bool {
        self.embedded.is_some()
    }

    /// Stops an embedded worker, which deletes its folder.
    pub async fn close(self) {
        if let Some(embedded) = self.embedded {
            embedded.stop_worker.cancel();
            embedded.worker.await.ok();
        }
    }
}
