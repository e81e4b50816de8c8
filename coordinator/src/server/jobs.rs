//! `shardmill.v1.Jobs`, the public service.

use std::collections::HashMap;

use bytes::Bytes;
use shardmill_common::{Failure, datum, ids::JobId, job::Job, json, settings::Settings};
use shardmill_proto::{
    ExplainRequest, Explanation, JobRequest, ListRequest, ListResponse, ListWorkersResponse, Receipt, ResultBatch,
    ResultsRequest, SubmitRequest, SubmitResponse, jobs_server::Jobs, results_request::Format,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use crate::{
    core::Event,
    driver::{Driver, TICK},
    explain::explain,
    results::{Extent, KEPT_FOR},
    steps,
};

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = ReceiverStream<Result<T, Status>>;

fn parse(settings: HashMap<String, String>) -> Result<Job, Failure> {
    Job::parse(&Settings::from_pairs(settings)?)
}

impl Driver {
    fn receipt(&self, job: JobId) -> Result<Receipt, Status> {
        let unknown =
            || Status::not_found(format!("there is no job {job}; a coordinator forgets its jobs when it restarts"));
        self.view(|core, now| core.receipt(now, job)).ok_or_else(unknown)
    }
}

#[tonic::async_trait]
impl Jobs for Driver {
    type WatchStream = Stream<Receipt>;
    type ResultsStream = Stream<ResultBatch>;

    async fn submit(&self, request: Request<SubmitRequest>) -> Reply<SubmitResponse> {
        let id = Driver::submit(self, parse(request.into_inner().settings)?)?;
        Ok(Response::new(SubmitResponse { job_id: id.to_string() }))
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<Explanation> {
        let (job, driver) = (parse(request.into_inner().settings)?, self.clone());
        // A task of its own, so that a client that hangs up does not drop the driver's futures.
        let explaining = tokio::spawn(async move {
            let (plan, target) = steps::plan(&driver.connectors, JobId::random(), &job).await?;
            Ok::<_, Failure>(explain(&job, plan, target.as_ref(), &driver.view(|core, _| core.registrations())))
        });
        Ok(Response::new(explaining.await.map_err(Failure::internal)??))
    }

    async fn watch(&self, request: Request<JobRequest>) -> Reply<Self::WatchStream> {
        let job = request.into_inner().job_id.parse()?;
        self.receipt(job)?;
        let (sender, receipts) = mpsc::channel(1);
        let (driver, mut endings) = (self.clone(), self.endings.subscribe());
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
        self.receipt(request.into_inner().job_id.parse()?).map(Response::new)
    }

    async fn list(&self, _: Request<ListRequest>) -> Reply<ListResponse> {
        Ok(Response::new(ListResponse { jobs: self.view(|core, now| core.receipts(now)) }))
    }

    async fn cancel(&self, request: Request<JobRequest>) -> Reply<Receipt> {
        let job = request.into_inner().job_id.parse()?;
        self.dispatch(Event::Cancel(job));
        if self.view(|core, _| core.is_publishing(job)) {
            return Err(Status::failed_precondition(format!(
                "job {job} is publishing its result, and can only finish"
            )));
        }
        self.receipt(job).map(Response::new)
    }

    async fn results(&self, request: Request<ResultsRequest>) -> Reply<Self::ResultsStream> {
        let request = request.into_inner();
        let job = request.job_id.parse()?;
        self.receipt(job)?;
        let extents = self.results.published(job).ok_or_else(|| {
            Status::failed_precondition(format!(
                "job {job} has no results here: they are kept for a job that succeeded with no output URI, \
                 until they are released or {} minutes have passed",
                KEPT_FOR.as_secs() / 60
            ))
        })?;
        let (sender, batches) = mpsc::channel(2);
        let results = self.results.clone();
        tokio::spawn(async move {
            for extent in extents {
                let format = request.format();
                let batch = tokio::task::spawn_blocking(move || read_batch(&extent, format)).await;
                if sender.send(batch.map_err(Failure::internal).flatten().map_err(Status::from)).await.is_err() {
                    return;
                }
            }
            if request.release {
                results.discard(job);
            }
        });
        Ok(Response::new(batches.into()))
    }

    async fn list_workers(&self, _: Request<ListRequest>) -> Reply<ListWorkersResponse> {
        Ok(Response::new(ListWorkersResponse { workers: self.view(|core, _| core.workers()) }))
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
