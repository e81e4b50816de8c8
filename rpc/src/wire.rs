//! The messages of [`shardmill_common::protocol`], and attempt ids, as gRPC carries them.
//!
//! No public function is generic, so the protocol's serializers are compiled once, here.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use shardmill_common::{
    Failure, MIB, Result,
    ids::{AttemptId, TaskId, TaskSetId},
    protocol::{ToCoordinator, ToWorker, VERSION},
};
use shardmill_proto::{Attempt, Frame};

/// Room for the largest document, even as JSON, beside a batch of small ones.
pub const MAX_MESSAGE_BYTES: usize = 128 * MIB;

pub fn encode_to_worker(message: &ToWorker) -> Result<Frame> {
    encode(message)
}

pub fn decode_to_worker(frame: &Frame) -> Result<ToWorker> {
    decode(frame)
}

pub fn encode_to_coordinator(message: &ToCoordinator) -> Result<Frame> {
    encode(message)
}

pub fn decode_to_coordinator(frame: &Frame) -> Result<ToCoordinator> {
    decode(frame)
}

pub fn encode_attempt(attempt: AttemptId) -> Attempt {
    Attempt {
        job_id: attempt.job.to_string(),
        task_set: attempt.task.set.0 as u32,
        task: attempt.task.index as u32,
        epoch: attempt.epoch,
        number: attempt.number,
    }
}

pub fn decode_attempt(attempt: &Attempt) -> Result<AttemptId> {
    Ok(AttemptId {
        job: attempt.job_id.parse()?,
        task: TaskId { set: TaskSetId(attempt.task_set as usize), index: attempt.task as usize },
        epoch: attempt.epoch,
        number: attempt.number,
    })
}

/// BSON's top level must be a document, and a message may be a bare name.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    message: T,
}

fn encode(message: &impl Serialize) -> Result<Frame> {
    let bytes = bson::serialize_to_vec(&Envelope { message }).map_err(Failure::internal)?;
    Ok(Frame { protocol_version: VERSION, message: bytes.into() })
}

fn decode<T: DeserializeOwned>(frame: &Frame) -> Result<T> {
    if frame.protocol_version != VERSION {
        return Err(Failure::settings(format!(
            "protocol version {} met version {VERSION}; run one release of Shardmill on the \
             coordinator and all workers",
            frame.protocol_version
        )));
    }
    let envelope: Envelope<T> =
        bson::deserialize_from_slice(&frame.message).map_err(Failure::internal)?;
    Ok(envelope.message)
}
