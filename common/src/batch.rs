//! Documents on their way from a store to job code, still as the bytes they arrived in.

use bson::{RawArray, RawArrayBuf, RawDocument, spec::ElementType};

use crate::{
    Failure, Result,
    elements::{Element, elements},
};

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

    #[inline]
    pub fn documents(&self) -> Result<impl Iterator<Item = Result<&RawDocument>>> {
        Ok(elements(self.0.array()?.as_bytes()).map(|element| match element {
            Some(Element { element_type: ElementType::EmbeddedDocument, payload, .. }) => {
                Ok(RawDocument::from_bytes(payload)?)
            }
            _ => Err(Failure::data("expected a document")),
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
