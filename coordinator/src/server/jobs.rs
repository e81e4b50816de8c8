//! `shardmill.v1.Jobs`, the public service.

use std::sync::Arc;

use bytes::Bytes;
use shardmill_common::{
    Failure, FailureKind, Result, datum,
    ids::JobId,
    job::{Job, Rates},
    json,
    settings::{Settings, keys},
    text,
};
use shardmill_connectors::run_blocking;
use shardmill_proto::{
    ExplainRequest, Explanation, FileChunk, FileName, FilePresence, JobRequest, ListRequest,
    ListResponse, ListWorkersResponse, LogLines, LogsRequest, RatesRequest, Receipt, ResultBatch,
    ResultsRequest, SubmitRequest, SubmitResponse, jobs_server::Jobs, results_request::Format,
};
use shardmill_rpc::{STANDING_BY, files, status::to_status};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::{info, warn};

use super::{
    callers::{caller_of, refusal},
    worker_status::worker_statuses,
};
use crate::{
    core::{Event, KEPT_RECEIPTS, ThrottleCommand},
    driver::{Driver, TICK},
    explain::explain,
    leadership::Leadership,
    registries::Registries,
    results::{KEPT_FOR, SpoolExtent},
    shipped::ShippedFiles,
    submission,
    teams::Caller,
};

type RpcReply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct JobsService {
    pub leadership: Leadership,
    registries: Registries,
    files: ShippedFiles,
    is_embedded: bool,
}

/// A job that a request has named, in the term that knows it.
pub struct FoundJob {
    pub driver: Driver,
    pub id: JobId,
}

impl FoundJob {
    /// It fails if the term has ended since the job was found, or the job has been forgotten.
    pub fn receipt(&self) -> Result<Receipt, Status> {
        let receipt = self.driver.receipt(self.id);
        receipt.ok_or_else(|| unknown_job(&self.driver, &self.id.to_string()))
    }
}

impl JobsService {
    pub fn new(
        leadership: Leadership,
        registries: Registries,
        files: ShippedFiles,
        is_embedded: bool,
    ) -> Self {
        Self { leadership, registries, files, is_embedded }
    }

    /// The latest job that `caller` knows by this id or name, or by `owner/name`. One that it may
    /// not see is as good as missing.
    pub fn find(&self, caller: &Caller, name: &str) -> Result<FoundJob, Status> {
        let driver = self.leadership.driver()?;
        let known = driver.view(|core, _| {
            let qualified = name.split_once('/').filter(|(owner, _)| caller.may_see(Some(owner)));
            core.find(name, caller.owner())
                .or_else(|| qualified.and_then(|(owner, name)| core.find(name, Some(owner))))
                .or_else(|| core.find_of_anyone(name).filter(|_| caller.owner().is_none()))
        });
        match known {
            Some(known) => Ok(FoundJob { driver, id: known.id }),
            None => Err(unknown_job(&driver, name)),
        }
    }

    /// The latest jobs that `caller` may see, oldest first.
    pub fn receipts(&self, caller: &Caller) -> Result<Vec<Receipt>, Status> {
        let mut jobs =
            self.leadership.driver()?.view(|core, now| core.receipts(now, KEPT_RECEIPTS));
        jobs.retain(|job| caller.may_see(job.owner.as_deref()));
        Ok(jobs)
    }

    fn find_requested(&self, request: &Request<JobRequest>) -> Result<FoundJob, Status> {
        self.find(&caller_of(request)?, &request.get_ref().job_id)
    }

    /// For a request that changes the job, and so is logged.
    fn find_to(&self, action: &str, caller: &Caller, name: &str) -> Result<FoundJob, Status> {
        let found = self.find(caller, name);
        let (client, job) = (caller.name(), text::shortened(name, 200));
        match &found {
            Ok(_) => info!(client, action, job, "audit: allowed"),
            Err(status) => {
                warn!(client, action, job, reason = status.message(), "audit: refused")
            }
        }
        found
    }

    fn parse(&self, action: &str, caller: &Caller, settings: &Settings) -> Result<Job, Status> {
        let job =
            self.registries.parse(settings, caller).map_err(|failure| match failure.kind {
                FailureKind::Refused => refusal(caller, action, &failure),
                _ => to_status(failure),
            })?;
        if self.is_embedded {
            submission::refuse_if_a_worker_cannot_run(&self.leadership.driver()?, &job)
                .map_err(to_status)?;
        }
        Ok(job)
    }

    fn throttle(
        &self,
        action: &str,
        caller: &Caller,
        name: &str,
        command: ThrottleCommand,
    ) -> RpcReply<Receipt> {
        let job = self.find_to(action, caller, name)?;
        if let Err(objection) = job.driver.throttle(job.id, command) {
            return Err(Status::failed_precondition(format!("job {name} {objection}")));
        }
        job.receipt().map(Response::new)
    }
}

fn submitted_settings(request: SubmitRequest, caller: &Caller) -> Result<Settings> {
    let mut settings = Settings::from_pairs(request.settings)?.without([&keys::OWNER]);
    if !request.id.is_empty() {
        settings.set(keys::ID.name, request.id)?;
    }
    if let Some(owner) = caller.owner() {
        settings.set(keys::OWNER.name, owner)?;
    }
    Ok(settings)
}

#[tonic::async_trait]
impl Jobs for JobsService {
    type WatchStream = ReceiverStream<Result<Receipt, Status>>;
    type ResultsStream = ReceiverStream<Result<ResultBatch, Status>>;

    async fn submit(&self, request: Request<SubmitRequest>) -> RpcReply<SubmitResponse> {
        let driver = self.leadership.driver()?;
        let caller = caller_of(&request)?;
        let settings = submitted_settings(request.into_inner(), &caller).map_err(to_status)?;
        let job = self.parse("submit", &caller, &settings)?;
        let input = job.describe_inputs();
        let output =
            Vec::from_iter(job.destinations().flatten().map(|it| it.shown.as_str())).join(", ");
        let submitted =
            run_to_end(submission::submit(driver, job, settings)).await.map_err(to_status)?;
        info!(
            client = caller.name(),
            action = "submit",
            job = submitted.job_id,
            input,
            output,
            "audit: allowed"
        );
        Ok(Response::new(submitted))
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> RpcReply<Explanation> {
        let driver = self.leadership.driver()?;
        let caller = caller_of(&request)?;
        let settings = Settings::from_pairs(request.into_inner().settings).map_err(to_status)?;
        let job = self.parse("explain", &caller, &settings)?;
        let explanation = run_to_end(explain(driver, self.registries.clone(), Arc::new(job))).await;
        explanation.map(Response::new).map_err(to_status)
    }

    async fn watch(&self, request: Request<JobRequest>) -> RpcReply<Self::WatchStream> {
        let job = self.find_requested(&request)?;
        let (sender, receipts) = mpsc::channel(1);
        tokio::spawn(send_receipts(job, sender));
        Ok(Response::new(receipts.into()))
    }

    async fn get(&self, request: Request<JobRequest>) -> RpcReply<Receipt> {
        self.find_requested(&request)?.receipt().map(Response::new)
    }

    async fn list(&self, request: Request<ListRequest>) -> RpcReply<ListResponse> {
        Ok(Response::new(ListResponse { jobs: self.receipts(&caller_of(&request)?)? }))
    }

    async fn cancel(&self, request: Request<JobRequest>) -> RpcReply<Receipt> {
        let name = &request.get_ref().job_id;
        let job = self.find_to("cancel", &caller_of(&request)?, name)?;
        job.driver.dispatch(Event::Cancel(job.id));
        if job.driver.view(|core, _| core.is_publishing(job.id)) {
            return Err(Status::failed_precondition(format!(
                "job {name} is publishing its result, and can only finish"
            )));
        }
        job.receipt().map(Response::new)
    }

    async fn pause(&self, request: Request<JobRequest>) -> RpcReply<Receipt> {
        self.throttle(
            "pause",
            &caller_of(&request)?,
            &request.get_ref().job_id,
            ThrottleCommand::Pause,
        )
    }

    async fn resume(&self, request: Request<JobRequest>) -> RpcReply<Receipt> {
        self.throttle(
            "resume",
            &caller_of(&request)?,
            &request.get_ref().job_id,
            ThrottleCommand::Resume,
        )
    }

    async fn set_rates(&self, request: Request<RatesRequest>) -> RpcReply<Receipt> {
        let caller = caller_of(&request)?;
        let RatesRequest { job_id, input, output } = request.into_inner();
        if input.max(output).is_some_and(|highest| highest > Rates::MAX) {
            return Err(Status::invalid_argument(format!(
                "a rate may be at most {}; 0 is no limit",
                Rates::MAX
            )));
        }
        self.throttle("rate", &caller, &job_id, ThrottleCommand::SetRates { input, output })
    }

    async fn results(&self, request: Request<ResultsRequest>) -> RpcReply<Self::ResultsStream> {
        let caller = caller_of(&request)?;
        let request = request.into_inner();
        let job = self.find(&caller, &request.job_id)?;
        let Some(extents) = job.driver.results.published(job.id) else {
            return Err(no_results(&request.job_id));
        };
        let format = request.format();
        let (sender, batches) = mpsc::channel(2);
        tokio::spawn(async move {
            for extent in extents {
                let batch = run_blocking(move || read_batch(&extent, format)).await;
                if sender.send(batch.map_err(to_status)).await.is_err() {
                    return;
                }
            }
            if request.release {
                job.driver.results.discard(job.id);
            }
        });
        Ok(Response::new(batches.into()))
    }

    async fn logs(&self, request: Request<LogsRequest>) -> RpcReply<LogLines> {
        let caller = caller_of(&request)?;
        let LogsRequest { job_id, from } = request.into_inner();
        let job = self.find(&caller, &job_id)?;
        Ok(Response::new(job.driver.logs.read(job.id, from)))
    }

    async fn has_file(&self, request: Request<FileName>) -> RpcReply<FilePresence> {
        require_exec(&request)?;
        let is_present = self.files.get(&request.get_ref().hash).is_some();
        Ok(Response::new(FilePresence { is_present }))
    }

    async fn put_file(&self, request: Request<Streaming<FileChunk>>) -> RpcReply<FileName> {
        require_exec(&request)?;
        let file = tempfile::tempfile()?;
        let hash =
            files::receive(request.into_inner(), &file, || Ok(())).await.map_err(to_status)?;
        self.files.add(hash.clone(), file).map_err(to_status)?;
        Ok(Response::new(FileName { hash }))
    }

    async fn list_workers(&self, _: Request<ListRequest>) -> RpcReply<ListWorkersResponse> {
        let workers = self.leadership.driver()?.view(worker_statuses);
        Ok(Response::new(ListWorkersResponse { workers }))
    }
}

/// Runs `work` as a task of its own, so that a client that hangs up does not drop it half-way.
async fn run_to_end<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work).await.map_err(Failure::internal)?
}

/// Sends the job's receipt several times a second, and its final one at once.
async fn send_receipts(job: FoundJob, sender: mpsc::Sender<Result<Receipt, Status>>) {
    let mut endings = job.driver.endings.subscribe();
    loop {
        let receipt = job.receipt();
        let goes_on = receipt.as_ref().is_ok_and(|receipt| !receipt.state().has_ended());
        if sender.send(receipt).await.is_err() || !goes_on {
            return;
        }
        tokio::time::timeout(2 * TICK, endings.changed()).await.ok();
    }
}

fn read_batch(extent: &SpoolExtent, format: Format) -> Result<ResultBatch> {
    let bytes = Bytes::from(extent.read()?);
    let mut batch = ResultBatch::default();
    for document in datum::documents(&bytes) {
        let document = document?;
        match format {
            Format::Json => batch.json.push(json::line(document)?),
            Format::Bson => batch.bson.push(bytes.slice_ref(document.as_bytes())),
        }
    }
    Ok(batch)
}

fn require_exec<T>(request: &Request<T>) -> Result<(), Status> {
    let caller = caller_of(request)?;
    if caller.may_exec() {
        return Ok(());
    }
    let problem = format!("the client {} may not run jars; that takes exec = true", caller.name());
    Err(refusal(&caller, "send a file", &Failure::refused(problem)))
}

fn unknown_job(driver: &Driver, name: &str) -> Status {
    if driver.retired.is_cancelled() {
        return Status::unavailable(STANDING_BY);
    }
    let name = text::shortened(name, 200);
    let missing = format!("there is no job {name} among those that `shardmill jobs` lists");
    Status::not_found(match driver.store {
        Some(_) => format!("{missing}, which are the latest {KEPT_RECEIPTS}"),
        None => format!("{missing}; without --state, a job is lost when its coordinator restarts"),
    })
}

fn no_results(name: &str) -> Status {
    let minutes = KEPT_FOR.as_secs() / 60;
    Status::failed_precondition(format!(
        "job {name} has no results here: they are kept for a job that succeeded with no output \
         URI, until they are released, {minutes} minutes have passed or the coordinator stops"
    ))
}
