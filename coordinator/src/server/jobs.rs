//! `shardmill.v1.Jobs`, the public service.

use bytes::Bytes;
use shardmill_common::{
    Failure, datum,
    ids::JobId,
    job::Rates,
    json,
    rpc::STANDING_BY,
    settings::{Settings, keys},
    text,
};
use shardmill_connectors::mongo::{Author, Brake};
use shardmill_proto::{
    ExplainRequest, Explanation, JobRequest, ListRequest, ListResponse, ListWorkersResponse,
    LogLines, LogsRequest, RatesRequest, Receipt, ResultBatch, ResultsRequest, SubmitRequest,
    SubmitResponse, jobs_server::Jobs, results_request::Format,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use crate::{
    core::{Event, KEPT_RECEIPTS, Order},
    driver::{Driver, TICK},
    explain::explain,
    leadership::Leadership,
    results::{Extent, KEPT_FOR},
    steps,
};

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = ReceiverStream<Result<T, Status>>;

impl Leadership {
    pub(super) fn find(&self, name: &str) -> Result<(Driver, JobId), Status> {
        let driver = self.driver()?;
        let (job, _) =
            driver.view(|core, _| core.find(name)).ok_or_else(|| driver.unknown(name))?;
        Ok((driver, job))
    }

    fn order(&self, name: &str, order: Order) -> Reply<Receipt> {
        let (driver, job) = self.find(name)?;
        driver
            .order(job, order)
            .map_err(|objection| Status::failed_precondition(format!("job {name} {objection}")))?;
        driver.receipt(job).map(Response::new)
    }
}

impl Driver {
    pub(super) fn receipt(&self, job: JobId) -> Result<Receipt, Status> {
        let receipt = self
            .view(|core, now| core.receipt(now, job))
            .ok_or_else(|| self.unknown(&job.to_string()))?;
        Ok(self.logs.annotate(job, receipt))
    }

    fn unknown(&self, name: &str) -> Status {
        let missing = format!(
            "there is no job {} among those that `shardmill jobs` lists",
            text::shortened(name, 200)
        );
        match self.store {
            _ if self.retired.is_cancelled() => Status::unavailable(STANDING_BY),
            Some(_) => {
                Status::not_found(format!("{missing}, which are the latest {KEPT_RECEIPTS}"))
            }
            None => Status::not_found(format!(
                "{missing}; without --state, a job is lost when its coordinator restarts"
            )),
        }
    }
}

/// Runs `work` as a task of its own, so that a client that hangs up does not drop the driver's futures.
async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, Failure> {
    tokio::spawn(work).await.map_err(Failure::internal)?
}

#[tonic::async_trait]
impl Jobs for Leadership {
    type WatchStream = Stream<Receipt>;
    type ResultsStream = Stream<ResultBatch>;

    async fn submit(&self, request: Request<SubmitRequest>) -> Reply<SubmitResponse> {
        let (driver, SubmitRequest { settings, id }) = (self.driver()?, request.into_inner());
        let (mut settings, durable) = (Settings::from_pairs(settings)?, driver.store.is_some());
        if !id.is_empty() {
            settings.set(keys::ID.name, id)?;
        }
        Ok(Response::new(SubmitResponse {
            job_id: detached(driver.submit(settings)).await?,
            durable,
        }))
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<Explanation> {
        let driver = self.driver()?;
        let job = driver.job_of(&Settings::from_pairs(request.into_inner().settings)?)?;
        let explaining = async move {
            let author = Author {
                job: JobId::random(),
                term: 0,
                name: None,
                output: 0,
                stop: driver.retired.clone(),
                brake: Brake::default(),
            };
            let (plan, targets) = steps::plan(
                &driver.connectors.for_job("shardmill explain"),
                &author,
                &job,
                None,
                &[],
            )
            .await?;
            Ok(explain(&job, &plan, targets, &driver.view(|core, _| core.registrations())))
        };
        Ok(Response::new(detached(explaining).await?))
    }

    async fn watch(&self, request: Request<JobRequest>) -> Reply<Self::WatchStream> {
        let (driver, job) = self.find(&request.into_inner().job_id)?;
        let ((sender, receipts), mut endings) = (mpsc::channel(1), driver.endings.subscribe());
        tokio::spawn(async move {
            loop {
                let receipt = driver.receipt(job);
                let is_last = receipt.as_ref().map_or(true, |receipt| receipt.state().has_ended());
                if sender.send(receipt).await.is_err() || is_last {
                    break;
                }
                tokio::time::timeout(2 * TICK, endings.changed()).await.ok();
            }
        });
        Ok(Response::new(receipts.into()))
    }

    async fn get(&self, request: Request<JobRequest>) -> Reply<Receipt> {
        let (driver, job) = self.find(&request.into_inner().job_id)?;
        driver.receipt(job).map(Response::new)
    }

    async fn list(&self, _: Request<ListRequest>) -> Reply<ListResponse> {
        Ok(Response::new(ListResponse {
            jobs: self.driver()?.view(|core, now| core.receipts(now, KEPT_RECEIPTS)),
        }))
    }

    async fn cancel(&self, request: Request<JobRequest>) -> Reply<Receipt> {
        let name = request.into_inner().job_id;
        let (driver, job) = self.find(&name)?;
        driver.dispatch(Event::Cancel(job));
        if driver.view(|core, _| core.is_publishing(job)) {
            return Err(Status::failed_precondition(format!(
                "job {name} is publishing its result, and can only finish"
            )));
        }
        driver.receipt(job).map(Response::new)
    }

    async fn pause(&self, request: Request<JobRequest>) -> Reply<Receipt> {
        self.order(&request.into_inner().job_id, Order::Pause)
    }

    async fn resume(&self, request: Request<JobRequest>) -> Reply<Receipt> {
        self.order(&request.into_inner().job_id, Order::Resume)
    }

    async fn set_rates(&self, request: Request<RatesRequest>) -> Reply<Receipt> {
        let RatesRequest { job_id, input, output } = request.into_inner();
        if input.max(output) > Some(Rates::MAX) {
            return Err(Status::invalid_argument(format!(
                "a rate may be at most {}; 0 is no limit",
                Rates::MAX
            )));
        }
        self.order(&job_id, Order::Rates { input, output })
    }

    async fn results(&self, request: Request<ResultsRequest>) -> Reply<Self::ResultsStream> {
        let request = request.into_inner();
        let (Driver { results, .. }, job) = self.find(&request.job_id)?;
        let extents = results.published(job).ok_or_else(|| {
            Status::failed_precondition(format!(
                "job {} has no results here: they are kept for a job that succeeded with no output URI, \
                 until they are released, {} minutes have passed or the coordinator stops",
                request.job_id,
                KEPT_FOR.as_secs() / 60
            ))
        })?;
        let (sender, batches) = mpsc::channel(2);
        tokio::spawn(async move {
            for extent in extents {
                let format = request.format();
                let batch = tokio::task::spawn_blocking(move || read_batch(&extent, format)).await;
                if sender
                    .send(batch.map_err(Failure::internal).flatten().map_err(Status::from))
                    .await
                    .is_err()
                {
                    return;
                }
            }
            if request.release {
                results.discard(job);
            }
        });
        Ok(Response::new(batches.into()))
    }

    async fn logs(&self, request: Request<LogsRequest>) -> Reply<LogLines> {
        let LogsRequest { job_id, from } = request.into_inner();
        let (driver, job) = self.find(&job_id)?;
        Ok(Response::new(driver.logs.read(job, from)))
    }

    async fn list_workers(&self, _: Request<ListRequest>) -> Reply<ListWorkersResponse> {
        Ok(Response::new(ListWorkersResponse {
            workers: self.driver()?.view(|core, now| core.workers(now)),
        }))
    }
}

fn read_batch(extent: &Extent, format: Format) -> Result<ResultBatch, Failure> {
    let (bytes, mut batch) = (Bytes::from(extent.read()?), ResultBatch::default());
    for document in datum::documents(&bytes) {
        match format {
            Format::Json => batch.json.push(json::line(document?)?),
            Format::Bson => batch.bson.push(bytes.slice_ref(document?.as_bytes())),
        }
    }
    Ok(batch)
}
