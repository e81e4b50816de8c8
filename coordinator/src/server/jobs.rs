//! `shardmill.v1.Jobs`, the public service.

use std::sync::Arc;

use bytes::Bytes;
use shardmill_common::{
    Failure, Result, datum,
    ids::JobId,
    job::{Job, Rates},
    json,
    settings::{Settings, keys},
    text,
};
use shardmill_connectors::run_blocking;
use shardmill_proto::{
    ExplainRequest, Explanation, JobRequest, ListRequest, ListResponse, ListWorkersResponse,
    LogLines, LogsRequest, RatesRequest, Receipt, ResultBatch, ResultsRequest, SubmitRequest,
    SubmitResponse, jobs_server::Jobs, results_request::Format,
};
use shardmill_rpc::{STANDING_BY, status::to_status};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::worker_status::worker_statuses;
use crate::{
    core::{Event, KEPT_RECEIPTS, ThrottleCommand},
    driver::{Driver, TICK},
    explain::explain,
    leadership::Leadership,
    registries::Registries,
    results::{KEPT_FOR, SpoolExtent},
    submission,
};

type RpcReply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct JobsService {
    pub leadership: Leadership,
    registries: Registries,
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
    pub fn new(leadership: Leadership, registries: Registries, is_embedded: bool) -> Self {
        Self { leadership, registries, is_embedded }
    }

    /// The latest job that users know by this id or name.
    pub fn find(&self, name: &str) -> Result<FoundJob, Status> {
        let driver = self.leadership.driver()?;
        match driver.view(|core, _| core.find(name)) {
            Some(known) => Ok(FoundJob { driver, id: known.id }),
            None => Err(unknown_job(&driver, name)),
        }
    }

    fn parse(&self, driver: &Driver, settings: &Settings) -> Result<Job> {
        let job = self.registries.parse(settings)?;
        if self.is_embedded {
            submission::refuse_if_a_worker_cannot_run(driver, &job)?;
        }
        Ok(job)
    }

    async fn submit_to(&self, driver: Driver, request: SubmitRequest) -> Result<SubmitResponse> {
        let mut settings = Settings::from_pairs(request.settings)?;
        if !request.id.is_empty() {
            settings.set(keys::ID.name, request.id)?;
        }
        let job = self.parse(&driver, &settings)?;
        let durable = driver.store.is_some();
        let job_id = run_to_end(submission::submit(driver, job, settings)).await?;
        Ok(SubmitResponse { job_id, durable })
    }

    async fn explain_with(&self, driver: Driver, request: ExplainRequest) -> Result<Explanation> {
        let job = self.parse(&driver, &Settings::from_pairs(request.settings)?)?;
        run_to_end(explain(driver, self.registries.clone(), Arc::new(job))).await
    }

    fn throttle(&self, name: &str, command: ThrottleCommand) -> RpcReply<Receipt> {
        let job = self.find(name)?;
        if let Err(objection) = job.driver.throttle(job.id, command) {
            return Err(Status::failed_precondition(format!("job {name} {objection}")));
        }
        job.receipt().map(Response::new)
    }
}

#[tonic::async_trait]
impl Jobs for JobsService {
    type WatchStream = ReceiverStream<Result<Receipt, Status>>;
    type ResultsStream = ReceiverStream<Result<ResultBatch, Status>>;

    async fn submit(&self, request: Request<SubmitRequest>) -> RpcReply<SubmitResponse> {
        let driver = self.leadership.driver()?;
        let response = self.submit_to(driver, request.into_inner()).await;
        response.map(Response::new).map_err(to_status)
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> RpcReply<Explanation> {
        let driver = self.leadership.driver()?;
        let explanation = self.explain_with(driver, request.into_inner()).await;
        explanation.map(Response::new).map_err(to_status)
    }

    async fn watch(&self, request: Request<JobRequest>) -> RpcReply<Self::WatchStream> {
        let job = self.find(&request.into_inner().job_id)?;
        let (sender, receipts) = mpsc::channel(1);
        tokio::spawn(send_receipts(job, sender));
        Ok(Response::new(receipts.into()))
    }

    async fn get(&self, request: Request<JobRequest>) -> RpcReply<Receipt> {
        self.find(&request.into_inner().job_id)?.receipt().map(Response::new)
    }

    async fn list(&self, _: Request<ListRequest>) -> RpcReply<ListResponse> {
        let jobs = self.leadership.driver()?.view(|core, now| core.receipts(now, KEPT_RECEIPTS));
        Ok(Response::new(ListResponse { jobs }))
    }

    async fn cancel(&self, request: Request<JobRequest>) -> RpcReply<Receipt> {
        let name = request.into_inner().job_id;
        let job = self.find(&name)?;
        job.driver.dispatch(Event::Cancel(job.id));
        if job.driver.view(|core, _| core.is_publishing(job.id)) {
            return Err(Status::failed_precondition(format!(
                "job {name} is publishing its result, and can only finish"
            )));
        }
        job.receipt().map(Response::new)
    }

    async fn pause(&self, request: Request<JobRequest>) -> RpcReply<Receipt> {
        self.throttle(&request.into_inner().job_id, ThrottleCommand::Pause)
    }

    async fn resume(&self, request: Request<JobRequest>) -> RpcReply<Receipt> {
        self.throttle(&request.into_inner().job_id, ThrottleCommand::Resume)
    }

    async fn set_rates(&self, request: Request<RatesRequest>) -> RpcReply<Receipt> {
        let RatesRequest { job_id, input, output } = request.into_inner();
        if input.max(output).is_some_and(|highest| highest > Rates::MAX) {
            return Err(Status::invalid_argument(format!(
                "a rate may be at most {}; 0 is no limit",
                Rates::MAX
            )));
        }
        self.throttle(&job_id, ThrottleCommand::SetRates { input, output })
    }

    async fn results(&self, request: Request<ResultsRequest>) -> RpcReply<Self::ResultsStream> {
        let request = request.into_inner();
        let job = self.find(&request.job_id)?;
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
        let LogsRequest { job_id, from } = request.into_inner();
        let job = self.find(&job_id)?;
        Ok(Response::new(job.driver.logs.read(job.id, from)))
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
