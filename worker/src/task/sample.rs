//! Chooses the documents of a random sample, from all that a source gives.

use bson::{RawArrayBuf, RawDocumentBuf};
use shardmill_common::{Failure, FailureKind, Result, batch::Batch};

/// Every document that it is offered has the same chance of being kept.
pub struct Reservoir {
    wanted: usize,
    most_bytes: usize,
    kept: Vec<RawDocumentBuf>,
    kept_bytes: usize,
    offered: usize,
}

impl Reservoir {
    pub fn new(wanted: usize, most_bytes: usize) -> Self {
        Self { wanted, most_bytes, kept: Vec::new(), kept_bytes: 0, offered: 0 }
    }

    pub fn offer(&mut self, batch: &Batch) -> Result<()> {
        for document in batch.documents()? {
            let document = document?;
            self.offered += 1;
            if self.kept.len() == self.wanted {
                let place = fastrand::usize(..self.offered);
                if place >= self.wanted {
                    continue;
                }
                self.kept_bytes -= self.kept.swap_remove(place).as_bytes().len();
            }
            self.kept_bytes += document.as_bytes().len();
            self.kept.push(document.to_owned());
        }
        if self.kept_bytes > self.most_bytes {
            return Err(Failure::new(FailureKind::Memory, "a random sample must fit in memory")
                .advise("take a smaller one, or raise the worker's --memory"));
        }
        Ok(())
    }

    pub fn into_batch(self) -> Batch {
        RawArrayBuf::from_iter(self.kept).into()
    }
}
