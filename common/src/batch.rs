//! Documents on their way from a store to job code, still as the bytes they arrived in.

use bson::{RawArray, RawArrayBuf, RawDocument, spec::ElementType};

use crate::{
    Failure, Result,
    elements::{Element, elements},
};

pub struct Batch {
    documents: Box<dyn HoldsDocuments>,
    /// They came before its documents.
    malformed: Vec<MalformedRecord>,
}

/// A record that could not be made a document. A source gives such a one, rather than fail, only if
/// the job has a place for it.
pub struct MalformedRecord {
    /// Where a user would find it.
    pub place: String,
    pub problem: String,
    pub bytes: Vec<u8>,
}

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
        Self { documents: Box::new(buffer), malformed: Vec::new() }
    }

    #[must_use]
    pub fn after_malformed(self, malformed: Vec<MalformedRecord>) -> Self {
        Self { malformed, ..self }
    }

    pub fn take_malformed(&mut self) -> Vec<MalformedRecord> {
        std::mem::take(&mut self.malformed)
    }

    #[inline]
    pub fn documents(&self) -> Result<impl Iterator<Item = Result<&RawDocument>>> {
        Ok(elements(self.documents.array()?.as_bytes()).map(|element| match element {
            Some(Element { element_type: ElementType::EmbeddedDocument, payload, .. }) => {
                Ok(RawDocument::from_bytes(payload)?)
            }
            _ => Err(Failure::data("expected a document")),
        }))
    }

    pub fn bytes(&self) -> u64 {
        self.documents.array().map_or(0, |array| array.as_bytes().len() as u64)
    }
}

impl From<RawArrayBuf> for Batch {
    fn from(array: RawArrayBuf) -> Self {
        Self::new(array)
    }
}
