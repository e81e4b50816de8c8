//! Maps one batch at a time, and holds what that gives until it has committed.

use std::sync::Arc;

use bson::{RawArrayBuf, RawBsonRef, RawDocument, RawDocumentBuf};
use shardmill_common::{
    Failure, FailureKind, Result, batch::Batch, protocol::Counts, record::Record,
};
use shardmill_connectors::{ResultEncoder, by_task::BatchError};
use shardmill_languages::{CodeReport, MapContext, Pairs, Reducer, Runtime};

use crate::task::{skips, thread::SlotThread};

pub struct BatchMapper<'a> {
    thread: &'a SlotThread,
    runtime: Box<dyn Runtime>,
    encoder: ResultEncoder,
    latest: Option<MappedBatch>,
}

#[derive(Default)]
pub struct MappedBatch {
    documents: RawArrayBuf,
    /// Whole documents, end to end.
    pub results: Vec<u8>,
    /// Which of the documents gave each result. It is empty if the runtime cannot cheaply tell.
    origins: Vec<usize>,
    pub failures: Vec<RawDocumentBuf>,
    pub counts: Counts,
}

impl MappedBatch {
    /// The document that gave each result, if that is known.
    pub fn origins(&self) -> Vec<&RawDocument> {
        let documents = self.documents.into_iter().flatten().filter_map(RawBsonRef::as_document);
        let documents: Vec<_> = documents.collect();
        self.origins.iter().filter_map(|&origin| documents.get(origin).copied()).collect()
    }
}

impl<'a> BatchMapper<'a> {
    pub fn load(thread: &'a SlotThread) -> Result<Self> {
        let encoder = thread.task.result_encoder()?;
        Ok(Self { thread, runtime: thread.load_runtime(None)?, encoder, latest: None })
    }

    pub fn fields(&self) -> Option<Vec<String>> {
        self.thread.task.wanted_fields(&*self.runtime)
    }

    /// A document that conflicts only in fields which map is not given is not mapped again, so its
    /// next transaction is brief however slow the code is.
    pub fn map(
        &mut self,
        documents: RawArrayBuf,
        can_be_halved: bool,
        skips_left: u64,
    ) -> Result<&MappedBatch, BatchError> {
        if let Some(same) = self.latest.take().filter(|it| it.documents == documents) {
            return Ok(self.latest.insert(same));
        }
        let mut pass = BatchPass {
            is_traced: self.runtime.maps_singly(),
            thread: self.thread,
            encoder: &mut self.encoder,
            unread: Some(documents.clone()),
            mapped: MappedBatch { documents, ..MappedBatch::default() },
            skips_left,
        };
        match self.runtime.map(&mut pass) {
            Ok(()) if pass.is_overfull() && can_be_halved => Err(BatchError::Conflict(too_large())),
            Ok(()) if pass.is_overfull() => Err(too_large().into()),
            Ok(()) => Ok(self.latest.insert(pass.mapped)),
            Err(failure) => Err(failure.into()),
        }
    }

    /// Returns the number of the latest batch's results, and its size with them.
    pub fn note_commit(&mut self) -> (u64, usize) {
        let Some(batch) = self.latest.take() else { return (0, 0) };
        (batch.counts.output, batch.documents.as_bytes().len() + batch.results.len())
    }

    /// For when the latest batch may have committed, so that an equal one would be another.
    pub fn forget(&mut self) {
        self.latest = None;
    }

    /// Also returns the first results, as JSON.
    pub fn finish(self) -> (CodeReport, Vec<String>) {
        (self.runtime.finish(), self.encoder.preview().to_vec())
    }
}

fn too_large() -> Failure {
    Failure::new(FailureKind::Memory, "one document's results are too large for a transaction")
        .advise("raise the worker's --memory, or do without shardmill.output.commit=task")
}

/// One batch, as all the input that the runtime has.
struct BatchPass<'a> {
    thread: &'a SlotThread,
    encoder: &'a mut ResultEncoder,
    unread: Option<RawArrayBuf>,
    is_traced: bool,
    mapped: MappedBatch,
    skips_left: u64,
}

impl BatchPass<'_> {
    fn is_overfull(&self) -> bool {
        self.mapped.results.len() > self.thread.task.worker.budget.sort_bytes()
    }

    fn write(&mut self, record: Record) -> Result<()> {
        self.thread.beat()?;
        self.mapped.counts.emitted += 1;
        if !self.is_overfull() && self.encoder.encode(record, &mut self.mapped.results)? {
            self.mapped.counts.output += 1;
            if self.is_traced {
                self.mapped.origins.push(self.mapped.counts.input.saturating_sub(1) as usize);
            }
        }
        Ok(())
    }
}

impl MapContext for BatchPass<'_> {
    fn next_batch(&mut self) -> Result<Option<Arc<Batch>>> {
        Ok(self.unread.take().map(|documents| Arc::new(documents.into())))
    }

    fn count_documents(&mut self, count: u64) -> Result<()> {
        self.mapped.counts.input += count;
        self.thread.beat()
    }

    fn skip(&mut self, document: &RawDocument, failure: Failure) -> Result<()> {
        let description = skips::describe_failed(self.thread, document, failure)?;
        if self.skips_left == 0 {
            return Err(
                skips::listing(&description)?.beyond(self.thread.task.options.max_failed_documents)
            );
        }
        self.skips_left -= 1;
        self.mapped.failures.push(description);
        Ok(())
    }

    fn skips_left(&self) -> u64 {
        self.skips_left
    }

    fn is_shuffled(&self) -> bool {
        false
    }

    fn is_traced(&self) -> bool {
        self.is_traced
    }

    fn write_pairs(&mut self, pairs: &Pairs, _: Option<&mut dyn Reducer>) -> Result<()> {
        pairs.iter().try_for_each(|(key, value)| self.write(Record::Pair(key, value)))
    }

    fn write_document(&mut self, document: &RawDocument) -> Result<()> {
        self.write(Record::Document(document))
    }
}
