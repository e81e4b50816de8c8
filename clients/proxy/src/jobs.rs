//! Runs a command as a job, with the proxy's own login.

use std::{sync::Arc, time::Duration};

use bson::{Document, RawArrayBuf, RawDocument, doc};
use shardmill_common::{
    Diagnosis, Failure, FailureKind, MAX_DOCUMENT_BYTES, Result, settings::Settings,
};
use shardmill_mongo::{Clients, Connection, retrying};
use shardmill_proto::{
    Receipt, ResultsRequest,
    receipt::{Published, State},
    results_request::Format,
};
use shardmill_rpc::{FollowOptions, JobClient, JobEvent, Trust};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{
    budget::MessageAllowance,
    command::WireCommand,
    reply,
    translate::{JobTemplate, Requester, TranslatedJob},
    upstream::UpstreamServer,
};

/// Later commands wait their turn.
const MAX_JOBS: u32 = 64;
const MAX_SHADOW_JOBS: usize = 4;
const DATABASE_LIMIT: Duration = Duration::from_secs(30);
/// Longer than a standby takes to replace a coordinator, or a worker to connect again.
const OUTAGE_LIMIT: Duration = Duration::from_secs(20);
const CHECK_EVERY: Duration = Duration::from_secs(2);

/// Why a command has no result.
pub enum Setback {
    /// Nothing was written, and the server might do better or would fail in its own way.
    Unfit(Failure),
    /// The client must be told this.
    Final(Failure),
    ResultsTooLarge,
    Cancelled,
}

pub struct PreparedJob {
    pub translated: TranslatedJob,
    /// Why the server's result might be another.
    pub doubt: Option<String>,
}

/// Clones share their turns.
#[derive(Clone)]
pub struct JobService {
    template: JobTemplate,
    coordinators: Vec<String>,
    trust: Trust,
    clients: Clients,
    turns: Arc<Semaphore>,
}

/// The right to run one job.
pub type Turn = OwnedSemaphorePermit;

impl JobService {
    pub fn new(template: JobTemplate, coordinators: Vec<String>, trust: Trust) -> Self {
        let clients = Clients::default().waiting_at_most(Some(DATABASE_LIMIT));
        let turns = Arc::new(Semaphore::new(MAX_JOBS as usize));
        Self { template, coordinators, trust, clients, turns }
    }

    pub async fn turn(&self) -> Option<Turn> {
        self.turns.clone().acquire_owned().await.ok()
    }

    /// Nobody waits for a shadow job, so they could pile up.
    pub fn shadow_turn(&self) -> Option<Turn> {
        let running = MAX_JOBS as usize - self.turns.available_permits();
        (running < MAX_SHADOW_JOBS).then(|| self.turns.clone().try_acquire_owned().ok())?
    }

    /// Waits until every job has ended.
    pub async fn until_idle(&self) {
        self.turns.acquire_many(MAX_JOBS).await.ok();
    }

    pub async fn prepare(
        &self,
        command: &WireCommand,
        server: &UpstreamServer,
        requester: &Requester,
    ) -> Result<PreparedJob> {
        command.check_against(server)?;
        let database = self.database(&command.database).await?;
        let (stored, skips_lone_values) =
            tokio::join!(stored_code(&database), skips_lone_values(&database));
        tokio::task::block_in_place(|| {
            let translated =
                self.template.translate(command, command.read_options(server), requester)?;
            let doubt = match shardmill_js::possible_difference(&translated.script, &stored)? {
                Some(construct) => {
                    Some(format!("it uses {construct}, which may differ on the server"))
                }
                None => skips_lone_values
                    .then(|| "the server has mrEnableSingleReduceOptimization".into()),
            };
            Ok(PreparedJob { translated, doubt })
        })
    }

    /// `stop` cancels the job, unless it has begun to publish.
    pub async fn run(
        &self,
        settings: Settings,
        stop: CancellationToken,
    ) -> Result<SucceededJob, Setback> {
        let mut client = self.connect().await.map_err(unavailable)?;
        let job = client.submit(settings).await.map_err(|failure| match failure.kind {
            FailureKind::Settings => Setback::Unfit(failure),
            _ => unavailable(failure),
        })?;

        let mut receipt = Receipt::default();
        let mut keep_receipt = |event| {
            if let JobEvent::Receipt(latest) = event {
                receipt = *latest;
            }
        };
        let options = FollowOptions { reads_log: false, cancel: stop };
        let followed = tokio::select! {
            followed = client.follow(&job, options, &mut keep_receipt) => followed,
            outage = self.until_outage() => Err(outage),
        };
        if let Err(failure) = followed {
            // It must not write its target long after its client has been told of a failure.
            let is_cancelled = matches!(
                tokio::time::timeout(CHECK_EVERY, client.cancel(&job.job_id)).await,
                Ok(Ok(_))
            );
            let fate = if is_cancelled { "was cancelled" } else { "may or may not finish" };
            return Err(unavailable(failure.during(format_args!("the job {} {fate}", job.job_id))));
        }
        tracing::info!(
            job = job.job_id,
            state = receipt.state().word(),
            seconds = receipt.seconds,
            "mapReduce ended as a job"
        );
        match receipt.state() {
            State::Succeeded => {
                Ok(SucceededJob { client, job_id: job.job_id, has_results: receipt.has_results })
            }
            State::Cancelled => Err(Setback::Cancelled),
            _ => Err(setback_of(receipt)),
        }
    }

    /// A reply's last fields, for a time that is no earlier than anything the job read or wrote.
    pub async fn times_after(&self, command: &WireCommand) -> Result<Document> {
        let (database, collection) = command.last_place();
        let database = self.database(database).await?;
        // This has a mongos hear from every shard that has a part of the collection.
        let reply = retrying(|| {
            database.ask(doc! {"count": collection, "readConcern": {"level": "local"}})
        })
        .await?;
        let Ok(signed) = reply.get_document("$clusterTime") else { return Ok(Document::new()) };
        Ok(doc! {"$clusterTime": signed, "operationTime": signed.get_timestamp("clusterTime")?})
    }

    async fn database(&self, name: &str) -> Result<Connection> {
        Ok(self.clients.database(&self.template.uri).await?.on(name))
    }

    async fn connect(&self) -> Result<JobClient> {
        JobClient::connect(&self.coordinators, &self.trust).await
    }

    /// Returns once there has been no coordinator, or no worker, for too long.
    async fn until_outage(&self) -> Failure {
        let mut last_well = Instant::now();
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let failure = match async { self.connect().await?.workers().await }.await {
                Ok(workers) if workers.is_empty() => {
                    Failure::unavailable("the coordinator has no worker")
                }
                Ok(_) => {
                    last_well = Instant::now();
                    continue;
                }
                Err(failure) => failure,
            };
            if last_well.elapsed() >= OUTAGE_LIMIT {
                return failure;
            }
        }
    }
}

/// Returns early if something else cancels it.
pub async fn cancel_at(deadline: Instant, stop: CancellationToken) {
    stop.run_until_cancelled(tokio::time::sleep_until(deadline)).await;
    stop.cancel();
}

fn unavailable(failure: Failure) -> Setback {
    Setback::Final(
        failure.during("Shardmill cannot run mapReduce").with_code(reply::HOST_UNREACHABLE),
    )
}

fn setback_of(receipt: Receipt) -> Setback {
    let is_outage = receipt.error_kind() == FailureKind::Unavailable.word();
    let usual_code = if is_outage {
        Some(reply::HOST_UNREACHABLE)
    } else {
        (receipt.error_kind() == FailureKind::JobCode.word())
            .then_some(shardmill_js::JS_INTERPRETER_FAILURE)
    };
    let mut failure = Failure::refused(receipt.error());
    if let Some(code) = receipt.error_code.or(usual_code) {
        failure = failure.with_diagnosis(Diagnosis { code, stack: receipt.error_stack.clone() });
    }
    if is_outage || receipt.published() != Published::None {
        Setback::Final(failure)
    } else {
        Setback::Unfit(failure)
    }
}

pub struct SucceededJob {
    client: JobClient,
    job_id: String,
    has_results: bool,
}

impl SucceededJob {
    /// A job with a target has none.
    pub async fn results(
        mut self,
        allowance: &mut MessageAllowance<'_>,
    ) -> Result<RawArrayBuf, Setback> {
        let mut results = RawArrayBuf::new();
        if !self.has_results {
            return Ok(results);
        }
        let request =
            ResultsRequest { job_id: self.job_id, format: Format::Bson.into(), release: true };
        let mut batches = self.client.results(request).await.map_err(unavailable)?;
        while let Some(batch) = batches.next_batch().await.map_err(unavailable)? {
            allowance.grow(batch.bson.iter().map(|result| result.len()).sum()).await;
            for result in &batch.bson {
                results.push(
                    RawDocument::from_bytes(result)
                        .map_err(|error| Setback::Unfit(error.into()))?,
                );
            }
            if results.as_bytes().len() > MAX_DOCUMENT_BYTES {
                return Err(Setback::ResultsTooLarge);
            }
        }
        Ok(results)
    }
}

/// The values of `system.js` by name. If they cannot be read, the job will say what it misses.
async fn stored_code(database: &Connection) -> Document {
    let entries = database.ask_all(doc! {"find": "system.js"}).await.unwrap_or_default();
    let by_name =
        |mut entry: Document| Some((entry.get_str("_id").ok()?.to_owned(), entry.remove("value")?));
    entries.into_iter().filter_map(by_name).collect()
}

/// A login that may not ask is taken to be on a server with the default.
async fn skips_lone_values(database: &Connection) -> bool {
    const PARAMETER: &str = "mrEnableSingleReduceOptimization";
    let reply = database.on("admin").ask(doc! {"getParameter": 1, PARAMETER: 1}).await;
    reply.is_ok_and(|reply| reply.get_bool(PARAMETER).unwrap_or(false))
}
