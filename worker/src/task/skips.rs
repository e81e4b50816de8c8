//! The records that a map task leaves out, because they are malformed or its code failed on them.
//!
//! Each is described by one document. The receipt lists the first few, and if the job has a place
//! for them, all go there by way of the coordinator.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use bson::{RawBsonRef, RawDocument, RawDocumentBuf, oid::ObjectId, raw::cstr, rawdoc};
use shardmill_common::{
    Failure, FailureKind, MIB, Result,
    batch::MalformedRecord,
    datum,
    job::MAX_LISTED_SKIPS,
    json,
    protocol::{Skipped, Summary},
    text,
};
use shardmill_proto::Delivery;
use shardmill_rpc::{status::to_failure, wire::encode_attempt};

use super::{context::TaskContext, thread::SlotThread};

/// A thousand errors of this length still make a small receipt.
const ERROR_CHARACTERS: usize = 400;
/// Where all are kept, a few from each task show what kind they are.
const LISTED_IF_KEPT: usize = 10;
/// Leaves room within BSON's limit for the rest of a description.
const MAX_CONTENT_BYTES: usize = 15 * MIB;
const DELIVERY_BYTES: usize = MIB / 2;

/// All the threads of an attempt share one, and so one limit.
pub struct Skips {
    task: Arc<TaskContext>,
    state: Mutex<SkippedSoFar>,
}

#[derive(Default)]
struct SkippedSoFar {
    count: u64,
    listed: Vec<Skipped>,
    undelivered: Vec<u8>,
}

impl Skips {
    pub fn new(task: &Arc<TaskContext>) -> Self {
        Self { task: task.clone(), state: Mutex::default() }
    }

    /// How many more the job allows.
    pub fn left(&self) -> u64 {
        self.task.options.max_failed_documents - self.lock().count
    }

    /// Fails if that is one too many.
    pub async fn add(&self, description: &RawDocument) -> Result<()> {
        if self.note(description)? >= DELIVERY_BYTES {
            self.deliver().await?;
        }
        Ok(())
    }

    pub async fn finish(&self, summary: Summary) -> Result<Summary> {
        self.deliver().await?;
        let SkippedSoFar { count, listed, .. } = mem::take(&mut *self.lock());
        Ok(Summary { unlisted_skips: count - listed.len() as u64, skipped: listed, ..summary })
    }

    /// Returns how many bytes wait to be delivered.
    fn note(&self, description: &RawDocument) -> Result<usize> {
        let options = &self.task.options;
        let mut state = self.lock();
        if state.count == options.max_failed_documents {
            return Err(listing(description)?.beyond(state.count));
        }
        state.count += 1;
        let most_listed =
            if options.keeps_failed { LISTED_IF_KEPT } else { MAX_LISTED_SKIPS as usize };
        if state.listed.len() < most_listed {
            state.listed.push(listing(description)?);
        }
        if options.keeps_failed {
            state.undelivered.extend_from_slice(description.as_bytes());
        }
        Ok(state.undelivered.len())
    }

    async fn deliver(&self) -> Result<()> {
        let documents = mem::take(&mut self.lock().undelivered);
        if documents.is_empty() {
            return Ok(());
        }
        let attempt = Some(encode_attempt(self.task.attempt));
        let delivery = tokio_stream::once(Delivery { attempt, documents: documents.into() });
        let mut coordinator = self.task.coordinator.clone();
        self.task.unless_stopped(coordinator.deliver(delivery)).await?.map_err(to_failure)?;
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, SkippedSoFar> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn listing(description: &RawDocument) -> Result<Skipped> {
    let error = text::shortened(description.get_str("error")?, ERROR_CHARACTERS);
    Ok(Skipped { id: description.get_str("source")?.into(), error })
}

/// Describes a document that job code failed on. It gives the failure back unless the job may
/// leave such a one out.
pub fn describe_failed(
    thread: &SlotThread,
    document: &RawDocument,
    failure: Failure,
) -> Result<RawDocumentBuf> {
    if !matches!(failure.kind, FailureKind::JobCode | FailureKind::Memory) {
        return Err(failure);
    }
    if thread.status.watchdog.is_halted() {
        thread.status.blame(document);
        return Err(failure);
    }
    if thread.task.options.max_failed_documents == 0 {
        thread.status.blame(document);
        let advice = "To leave out a few such documents, set shardmill.max_failed_documents.";
        return Err(Failure { message: format!("{failure}\n{advice}"), ..failure });
    }
    let source = json::brief(document.get("_id")?.unwrap_or(document.into()));
    let mut description = describe(&thread.task, &source, &failure.message);
    if thread.task.options.keeps_failed && document.as_bytes().len() <= MAX_CONTENT_BYTES {
        description.append(cstr!("document"), document);
    }
    Ok(description)
}

pub fn describe_malformed(task: &TaskContext, record: &MalformedRecord) -> RawDocumentBuf {
    let MalformedRecord { place, problem, bytes } = record;
    let mut description = describe(task, place, &format!("{place}: {problem}"));
    if bytes.len() <= MAX_CONTENT_BYTES {
        let content = str::from_utf8(bytes).map_or(datum::binary(bytes), RawBsonRef::String);
        description.append(cstr!("record"), content);
    }
    description
}

fn describe(task: &TaskContext, source: &str, error: &str) -> RawDocumentBuf {
    let error = text::shortened(error, 10 * ERROR_CHARACTERS);
    rawdoc! {"_id": ObjectId::new(), "job": task.job_label(), "source": source, "error": error}
}
