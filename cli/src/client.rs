//! The coordinator that a command talks to: a remote one, or one started inside this process.

use std::{net::Ipv4Addr, time::Duration};

use shardmill_common::{
    Failure, FailureKind, Result,
    job::Job,
    rpc::{self, Channel, MAX_MESSAGE_BYTES, Token},
};
use shardmill_connectors::FileAccess;
use shardmill_coordinator::Coordinator;
use shardmill_proto::{ListRequest, jobs_client::JobsClient};
use shardmill_worker::{Functions, Resources, Worker};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

const ANSWER_WAIT: Duration = Duration::from_secs(6);

pub struct Client {
    pub jobs: JobsClient<Channel>,
    embedded: Option<Embedded>,
}

struct Embedded {
    _coordinator: Coordinator,
    worker: JoinHandle<Result<()>>,
    stop_worker: CancellationToken,
}

fn jobs_at(url: &str, token: &Token) -> Result<JobsClient<Channel>> {
    Ok(JobsClient::new(rpc::channel(url, token)?).max_decoding_message_size(MAX_MESSAGE_BYTES))
}

impl Client {
    /// The first of `urls` that answers.
    pub async fn remote(urls: &[String]) -> Result<Self> {
        let token = Token::from_environment()?;
        for url in urls {
            let mut jobs = jobs_at(url, &token)?;
            match tokio::time::timeout(ANSWER_WAIT, jobs.list_workers(ListRequest {}))
                .await
                .map(|reply| reply.map_err(Failure::from))
            {
                Ok(Ok(_)) => return Ok(Self { jobs, embedded: None }),
                Ok(Err(failure)) if failure.kind != FailureKind::Unavailable => return Err(failure.during(url)),
                _ => {}
            }
        }
        Err(Failure::unavailable(format!(
            "no coordinator answers at {}; check the address, or start one with `shardmill coordinator`",
            urls.join(" or ")
        )))
    }

    /// Starts a coordinator and one worker, which talk over loopback like any others.
    pub async fn embedded(resources: Resources, job: &Job) -> Result<Self> {
        let (token, listen) = (Token::random()?, (Ipv4Addr::LOCALHOST, 0).into());
        let config =
            shardmill_coordinator::Config { listen, insecure: false, token: token.clone(), files: FileAccess::Any };
        let coordinator = Coordinator::start(config).await?;
        let url = coordinator.address.to_string();
        let mut jobs = jobs_at(&url, &token)?;
        let worker = Worker::start(shardmill_worker::Config {
            coordinators: vec![url],
            listen,
            insecure: false,
            host: None,
            resources,
            files: FileAccess::Any,
            token,
            functions: Functions::builtin(),
        })
        .await?;
        if let Some(lacking) = worker.registration.lacks(job) {
            let advice = "check the name, or submit to a --coordinator whose workers have it";
            return Err(Failure::settings(format!("this binary lacks {lacking}")).advise(advice));
        }

        let stop_worker = CancellationToken::new();
        let worker = tokio::spawn(worker.run_until(stop_worker.clone().cancelled_owned()));
        let registered = async {
            while jobs.list_workers(ListRequest {}).await?.into_inner().workers.is_empty() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            Ok::<_, Failure>(())
        };
        tokio::time::timeout(ANSWER_WAIT, registered)
            .await
            .map_err(|_| Failure::internal("the worker did not register"))??;
        Ok(Self { jobs, embedded: Some(Embedded { _coordinator: coordinator, worker, stop_worker }) })
    }

    /// Stops an embedded worker, which deletes its folder.
    pub async fn close(self) {
        if let Some(embedded) = self.embedded {
            embedded.stop_worker.cancel();
            embedded.worker.await.ok();
        }
    }
}
