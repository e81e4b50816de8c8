//! Reads a decision's results from staging, in order of `_id` and at the job's rate.

use std::collections::VecDeque;

use bson::{RawDocument, RawDocumentBuf, doc};
use shardmill_common::{Failure, Result};

use super::{decision::PublishDecision, statements, target::Target};
use crate::{
    error::DbResult,
    reader::{Cursor, Reader},
};

pub struct StagedResults<'a> {
    target: &'a Target,
    decision: &'a PublishDecision,
    cursor: Cursor<'a>,
    batch_documents: usize,
    /// Those that have been read, in batches that each fit a command.
    waiting: VecDeque<Vec<RawDocumentBuf>>,
    offset: u64,
}

pub struct ResultBatch {
    /// How many results come before it.
    pub offset: u64,
    documents: Vec<RawDocumentBuf>,
}

impl ResultBatch {
    pub fn results(&self) -> Vec<&RawDocument> {
        self.documents.iter().map(AsRef::as_ref).collect()
    }

    pub fn end(&self) -> u64 {
        self.offset + self.documents.len() as u64
    }
}

impl<'a> StagedResults<'a> {
    /// Those from `offset` on.
    pub async fn open(
        target: &'a Target,
        reader: &'a Reader,
        decision: &'a PublishDecision,
        offset: u64,
        batch_documents: usize,
    ) -> DbResult<Self> {
        let find = doc! {
            "find": &decision.staging.name,
            "collectionUUID": &decision.staging.uuid,
            "sort": {"_id": 1},
            "skip": offset as i64,
            "batchSize": batch_documents as i64,
        };
        let cursor = reader.open(find, Some(batch_documents as u32)).await?;
        Ok(Self { target, decision, cursor, batch_documents, waiting: VecDeque::new(), offset })
    }

    /// `None` once all that were staged have been given.
    pub async fn next(&mut self) -> DbResult<Option<ResultBatch>> {
        let mut documents = loop {
            if let Some(batch) = self.waiting.pop_front() {
                break batch;
            }
            let Some(read) = self.cursor.next().await? else {
                return self.check_count().map(|()| None);
            };
            let results = read.documents()?.collect::<Result<Vec<_>>>()?;
            for batch in statements::batches(&results, self.batch_documents) {
                self.waiting.push_back(batch.iter().map(|&result| result.to_owned()).collect());
            }
        };
        let admitted = self.target.run.limiter.admit(documents.len()).await?;
        if admitted < documents.len() {
            self.waiting.push_front(documents.split_off(admitted));
        }
        let batch = ResultBatch { offset: self.offset, documents };
        self.offset = batch.end();
        Ok(Some(batch))
    }

    fn check_count(&self) -> DbResult<()> {
        let PublishDecision { staging, documents: total, .. } = self.decision;
        if self.offset == *total {
            return Ok(());
        }
        let problem =
            format!("{} holds {} results where {total} were staged", staging.name, self.offset);
        Err(Failure::data(problem).into())
    }
}
