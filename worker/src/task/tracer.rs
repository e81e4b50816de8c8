//! Sorts what a map emits as entries of an incremental job's state, under the document that gave it.

use std::collections::VecDeque;

use bson::{RawBsonRef, RawDocument};
use shardmill_common::{
    Failure, Result,
    batch::Batch,
    datum::{self, Datum},
    ids::InputId,
    key::Order,
    record::Record,
};
use shardmill_connectors::ResultEncoder;

use super::{
    state_layout::{self, TreeId, TreeKind},
    thread::SlotThread,
};
use crate::shuffle::{SortedRuns, Sorter};

pub struct Tracer<'a> {
    input: InputId,
    partitions: u32,
    sorter: Sorter<'a>,
    order: Order,
    /// In a map-only job. Its entries then have whole results, until those have been written.
    encoder: Option<ResultEncoder>,
    /// The keys of the documents that the runtime has been given, and has not counted.
    waiting: VecDeque<Vec<u8>>,
    /// That of the last one that it has counted.
    document: Vec<u8>,
    null: Vec<u8>,
}

impl<'a> Tracer<'a> {
    pub fn new(
        thread: &'a SlotThread,
        input: InputId,
        partitions: u32,
        reduces: bool,
    ) -> Result<Self> {
        let partitioning = state_layout::partitioning(partitions);
        Ok(Self {
            input,
            partitions,
            sorter: Sorter::new(thread.scratch(), partitioning, thread.sorter_options()?),
            order: thread.task.key_order()?,
            encoder: if reduces { None } else { Some(thread.task.result_encoder()?) },
            waiting: VecDeque::new(),
            document: Vec::new(),
            null: datum::of(RawBsonRef::Null),
        })
    }

    pub fn reduces(&self) -> bool {
        self.encoder.is_none()
    }

    pub fn expect(&mut self, batch: &Batch) -> Result<()> {
        for document in batch.documents()? {
            let id = document?.get("_id")?;
            let id = id.ok_or_else(|| Failure::data("a document of the input has no _id"))?;
            self.waiting.push_back(state_layout::document_key(self.input, id)?);
        }
        Ok(())
    }

    pub fn count_documents(&mut self, count: u64) -> Result<()> {
        match self.waiting.pop_front() {
            Some(document) if count == 1 => self.document = document,
            _ => return Err(Failure::internal("the language does not trace its documents")),
        }
        Ok(())
    }

    pub fn write(&mut self, record: Record) -> Result<()> {
        match (&mut self.encoder, record) {
            (Some(encoder), _) => {
                let mut result = Vec::new();
                if !encoder.encode(record, &mut result)? {
                    return Ok(());
                }
                self.add_to_document(TreeKind::Results, RawDocument::from_bytes(&result)?.into())
            }
            (None, Record::Pair(key, value)) => {
                let group = self.order.as_prefix(key)?;
                let tree = TreeId::of(TreeKind::Values, &group, self.partitions);
                let encoded = [&tree.shuffle_prefix()[..], &group, &self.document].concat();
                self.sorter.add_encoded(&encoded, key, value)?;
                self.add_to_document(TreeKind::Groups, datum::binary(&group))
            }
            (None, Record::Document(_)) => {
                Err(Failure::internal("a document with no key was written to the shuffle"))
            }
        }
    }

    pub fn finish(self) -> Result<SortedRuns> {
        let mut runs = self.sorter.finish(None)?;
        // Each entry is of one document, so none says anything of the job's keys.
        runs.summary.forget_keys();
        Ok(runs)
    }

    fn add_to_document(&mut self, kind: TreeKind, value: RawBsonRef) -> Result<()> {
        let tree = TreeId::of(kind, &self.document, self.partitions);
        let encoded = [&tree.shuffle_prefix()[..], &self.document].concat();
        self.sorter.add_encoded(
            &encoded,
            Datum::first(&self.null)?,
            Datum::first(&datum::of(value))?,
        )
    }
}
