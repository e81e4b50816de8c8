//! Documents on their way from a store to job code, still as the bytes they arrived in.

use bson::{RawArray, RawArrayBuf, RawDocument};
use mongodb::raw_batch_cursor::RawBatch;
use shardmill_common::{Failure, Result};

pub struct Batch(Bytes);

enum Bytes {
    Reply(RawBatch),
    Array(RawArrayBuf),
}

impl Batch {
    pub fn documents(&self) -> Result<impl Iterator<Item = Result<&RawDocument>>> {
        let elements = self.array()?.into_iter();
        Ok(elements.map(|element| {
            element?.as_document().ok_or_else(|| Failure::data("expected a document"))
        }))
    }

    pub fn bytes(&self) -> u64 {
        self.array().map_or(0, |array| array.as_bytes().len() as u64)
    }

    fn array(&self) -> Result<&RawArray> {
        match &self.0 {
            Bytes::Reply(reply) => reply.doc_slices().map_err(Failure::unavailable),
            Bytes::Array(array) => Ok(array),
        }
    }
}

impl From<RawBatch> for Batch {
    fn from(reply: RawBatch) -> Self {
        Self(Bytes::Reply(reply))
    }
}

impl From<RawArrayBuf> for Batch {
    fn from(array: RawArrayBuf) -> Self {
        Self(Bytes::Array(array))
    }
}
