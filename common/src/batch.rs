//! Documents on their way from a store to job code, still as the bytes they arrived in.

use bson::{RawArray, RawArrayBuf, RawDocument};

use crate::{Failure, Result};

pub struct Batch(Box<dyn HoldsDocuments>);

/// A buffer with a BSON array of documents somewhere in it, such as a server's reply.
pub trait HoldsDocuments: Send + Sync + 'static {
    fn array(&self) -> Result<&RawArray>;
}

impl HoldsDocuments for RawArrayBuf {
    fn array(&self) -> Result<&RawArray> {
        Ok(self)
    }
}

impl Batch {
    pub fn new(buffer: impl HoldsDocuments) -> Self {
        Self(Box::new(buffer))
    }

    pub fn documents(&self) -> Result<impl Iterator<Item = Result<&RawDocument>>> {
        let elements = self.0.array()?.into_iter();
        Ok(elements.map(|element| {
            element?.as_document().ok_or_else(|| Failure::data("expected a document"))
        }))
    }

    pub fn bytes(&self) -> u64 {
        self.0.array().map_or(0, |array| array.as_bytes().len() as u64)
    }
}

impl From<RawArrayBuf> for Batch {
    fn from(array: RawArrayBuf) -> Self {
        Self::new(array)
    }
}
