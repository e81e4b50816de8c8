//! The records of a split that have been read, and not yet committed.

use std::sync::Arc;

use bson::RawDocument;
use shardmill_common::{Failure, Result};
use shardmill_connectors::{
    Source,
    by_task::{MarkedRecord, ResumedRead},
};
use tokio::{sync::mpsc, task::JoinHandle};

/// Dropping it stops the read.
pub struct SplitRecords {
    records: Vec<MarkedRecord>,
    /// How many of `records` have committed.
    consumed: usize,
    arriving: mpsc::Receiver<Vec<MarkedRecord>>,
    /// `None` once the read is known to be complete.
    reading: Option<JoinHandle<Result<()>>>,
}

impl SplitRecords {
    pub fn read(source: Arc<dyn Source>, request: ResumedRead) -> Self {
        let (sender, arriving) = mpsc::channel(1);
        let reading =
            tokio::spawn(async move { source.as_resumable()?.read_on(request, sender).await });
        Self { records: Vec::new(), consumed: 0, arriving, reading: Some(reading) }
    }

    /// Reads until [`first`](Self::first) can be asked.
    pub async fn fill(&mut self, wanted: usize) -> Result<()> {
        while self.end_of_first(wanted).is_none()
            && let Some(reading) = &mut self.reading
        {
            let Some(more) = self.arriving.recv().await else {
                reading.await.map_err(Failure::internal)??;
                self.reading = None;
                break;
            };
            self.records.drain(..std::mem::take(&mut self.consumed));
            self.records.extend(more);
        }
        Ok(())
    }

    /// The next `wanted` records, and any that cannot be parted from them. They come with the
    /// position after them, unless they are the last.
    pub fn first(&self, wanted: usize) -> (&[MarkedRecord], Option<&RawDocument>) {
        match self.end_of_first(wanted) {
            Some(end) => {
                (&self.records[self.consumed..end], self.records[end - 1].position.as_deref())
            }
            None => (&self.records[self.consumed..], None),
        }
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    /// `None` unless another record follows.
    fn end_of_first(&self, wanted: usize) -> Option<usize> {
        (self.consumed + wanted..self.records.len())
            .find(|end| self.records[end - 1].position.is_some())
    }
}
