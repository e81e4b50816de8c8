//! `shardmill.v1.Workers`: the coordinator's end of each worker's stream.

use std::time::Duration;

use futures_util::{StreamExt, stream::BoxStream};
use shardmill_common::{
    ids::{AttemptId, WorkerId},
    protocol::{ToCoordinator, ToWorker},
};
use shardmill_connectors::run_blocking;
use shardmill_proto::{
    Admission, AdmitRequest, Attempt, Delivered, Delivery, FileChunk, FileName, Frame,
    workers_server::Workers,
};
use shardmill_rpc::{files, status::to_status, wire};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::error;

use crate::{
    core::{Event, Traffic},
    driver::Driver,
    leadership::Leadership,
    shipped::ShippedFiles,
};

const REGISTRATION_WAIT: Duration = Duration::from_secs(10);

pub struct WorkersService {
    leadership: Leadership,
    files: ShippedFiles,
}

impl WorkersService {
    pub fn new(leadership: Leadership, files: ShippedFiles) -> Self {
        Self { leadership, files }
    }
}

#[tonic::async_trait]
impl Workers for WorkersService {
    type AttachStream = BoxStream<'static, Result<Frame, Status>>;
    type GetFileStream = BoxStream<'static, Result<FileChunk, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let driver = self.leadership.driver()?;
        let is_remote = !comes_from_this_machine(&request);
        let mut frames = request.into_inner();
        let Some(ToCoordinator::Register(mut registration, kept)) =
            first_message(&mut frames).await?
        else {
            return Err(Status::invalid_argument("a worker must register first"));
        };
        if is_remote {
            registration.host = registration.host.seen_from_afar();
        }
        let worker = driver.attach(registration, kept);
        tokio::spawn(listen_to(worker.id, frames, driver));
        Ok(Response::new(ReceiverStream::new(worker.messages).map(encode).boxed()))
    }

    async fn get_file(
        &self,
        request: Request<FileName>,
    ) -> Result<Response<Self::GetFileStream>, Status> {
        match self.files.get(&request.get_ref().hash) {
            Some(file) => Ok(Response::new(files::chunks(file).map(Ok).boxed())),
            None => Err(Status::not_found(
                "the coordinator no longer has a jar or a file of the job's, as after a restart; run the job again",
            )),
        }
    }

    async fn admit(&self, request: Request<AdmitRequest>) -> Result<Response<Admission>, Status> {
        let AdmitRequest { attempt, is_output, documents } = request.into_inner();
        let traffic = if is_output { Traffic::Output } else { Traffic::Input };
        let driver = self.leadership.driver()?;
        match driver.admit(attempt_id(attempt)?.job, traffic, documents) {
            Some(admission) => Ok(Response::new(admission)),
            None => Err(Status::not_found("the job has ended")),
        }
    }

    async fn deliver(
        &self,
        request: Request<Streaming<Delivery>>,
    ) -> Result<Response<Delivered>, Status> {
        let mut deliveries = request.into_inner();
        let mut bytes = 0;
        while let Some(Delivery { attempt, documents }) = deliveries.message().await? {
            let attempt = attempt_id(attempt)?;
            let results = self.leadership.driver()?.results;
            bytes += documents.len() as u64;
            run_blocking(move || results.append(attempt, &documents)).await.map_err(to_status)?;
        }
        Ok(Response::new(Delivered { bytes }))
    }
}

fn comes_from_this_machine<T>(request: &Request<T>) -> bool {
    let own = request.local_addr().map(|address| address.ip());
    let peer = request.remote_addr().map(|address| address.ip());
    own == peer || peer.is_some_and(|peer| peer.to_canonical().is_loopback())
}

/// `None` if the worker hangs up, or says nothing for too long.
async fn first_message(frames: &mut Streaming<Frame>) -> Result<Option<ToCoordinator>, Status> {
    match tokio::time::timeout(REGISTRATION_WAIT, frames.message()).await {
        Ok(Ok(Some(frame))) => wire::decode_to_coordinator(&frame).map(Some).map_err(to_status),
        Ok(Err(status)) => Err(status),
        Ok(Ok(None)) | Err(_) => Ok(None),
    }
}

async fn listen_to(worker: WorkerId, mut frames: Streaming<Frame>, driver: Driver) {
    while let Ok(Some(frame)) = frames.message().await {
        match wire::decode_to_coordinator(&frame) {
            // What job code prints decides nothing, so it need not wait for the core.
            Ok(ToCoordinator::Logged(job, logged)) => driver.logs.append(job, logged),
            Ok(message) => driver.dispatch(Event::Heard(worker, message)),
            Err(failure) => {
                error!(worker = worker.0, %failure, "cannot decode a message");
                break;
            }
        }
    }
    driver.dispatch(Event::Left(worker));
}

fn encode(message: ToWorker) -> Result<Frame, Status> {
    wire::encode_to_worker(&message).map_err(|failure| {
        error!(%failure, "cannot encode a message");
        to_status(failure)
    })
}

fn attempt_id(attempt: Option<Attempt>) -> Result<AttemptId, Status> {
    wire::decode_attempt(&attempt.unwrap_or_default()).map_err(to_status)
}
