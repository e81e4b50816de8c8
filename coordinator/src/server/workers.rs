//! `shardmill.v1.Workers`: the coordinator's end of each worker's stream.

use std::time::Duration;

use shardmill_common::{
    Failure,
    ids::AttemptId,
    protocol::{self, ToCoordinator},
};
use shardmill_proto::{
    Admission, AdmitRequest, Delivered, Delivery, Frame, workers_server::Workers,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::{core::Event, leadership::Leadership};

const REGISTRATION_WAIT: Duration = Duration::from_secs(10);

#[tonic::async_trait]
impl Workers for Leadership {
    type AttachStream = ReceiverStream<Result<Frame, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let driver = self.driver()?;
        let (own, peer) =
            (request.local_addr().map(|it| it.ip()), request.remote_addr().map(|it| it.ip()));
        let is_on_this_machine =
            own == peer || peer.is_some_and(|peer| peer.to_canonical().is_loopback());
        let mut frames = request.into_inner();
        let unregistered = || Status::invalid_argument("a worker must register first");
        let first = tokio::time::timeout(REGISTRATION_WAIT, frames.message())
            .await
            .map_err(|_| unregistered())??;
        let ToCoordinator::Register(mut registration, kept) =
            protocol::from_frame(&first.ok_or_else(unregistered)?)?
        else {
            return Err(unregistered());
        };
        if !is_on_this_machine {
            registration.host = registration.host.seen_from_afar();
        }
        let (worker, messages) = driver.attach(registration, kept);
        tokio::spawn(async move {
            while let Ok(Some(frame)) = frames.message().await {
                match protocol::from_frame(&frame) {
                    Ok(ToCoordinator::Said(job, remarks)) => driver.logs.append(job, remarks),
                    Ok(message) => driver.dispatch(Event::Heard(worker, message)),
                    Err(failure) => {
                        tracing::error!(worker = worker.0, %failure, "cannot decode a message");
                        break;
                    }
                }
            }
            driver.dispatch(Event::Left(worker));
        });
        Ok(Response::new(messages.into()))
    }

    async fn admit(&self, request: Request<AdmitRequest>) -> Result<Response<Admission>, Status> {
        let AdmitRequest { attempt, is_output, documents } = request.into_inner();
        let admission = self.driver()?.admit(
            AttemptId::try_from(&attempt.unwrap_or_default())?.job,
            is_output,
            documents,
        );
        admission.map(Response::new).ok_or_else(|| Status::not_found("the job has ended"))
    }

    async fn deliver(
        &self,
        request: Request<Streaming<Delivery>>,
    ) -> Result<Response<Delivered>, Status> {
        let (mut deliveries, mut bytes) = (request.into_inner(), 0);
        while let Some(Delivery { attempt, documents }) = deliveries.message().await? {
            let (attempt, results) =
                (AttemptId::try_from(&attempt.unwrap_or_default())?, self.driver()?.results);
            bytes += documents.len() as u64;
            tokio::task::spawn_blocking(move || results.append(attempt, &documents))
                .await
                .map_err(Failure::internal)??;
        }
        Ok(Response::new(Delivered { bytes }))
    }
}
