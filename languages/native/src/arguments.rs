//! What native functions are given, and what they may return.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use bson::{RawBson, RawDocument, raw::BindRawBsonRef};
use shardmill_common::{Failure, Result, datum::Datum};
use shardmill_languages::{Lookups, Pairs, ValueStream};

/// Any error. It fails the job, which then names the document or the key.
pub type JobError = Box<dyn std::error::Error + Send + Sync>;

/// A panic fails the job that caused it, and leaves the worker to the others.
pub(crate) fn guarded<T>(call: impl FnOnce() -> Result<T, JobError>) -> Result<T, String> {
    let panic = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => return result.map_err(|error| error.to_string()),
        Err(panic) => panic,
    };
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let literal = panic.downcast_ref::<&str>().copied();
    Err(format!("it panicked: {}", formatted.or(literal).unwrap_or("no message")))
}

/// Takes what a mapper emits.
pub struct Emitter<'a> {
    pub(crate) pairs: &'a mut Pairs,
    pub(crate) settings: &'a BTreeMap<String, String>,
    pub(crate) lookups: &'a Lookups,
    /// Why the document's later pairs were dropped, which fails it.
    pub(crate) overflow: Option<String>,
}

impl<'a> Emitter<'a> {
    pub fn emit(&mut self, key: impl BindRawBsonRef, value: impl BindRawBsonRef) {
        if self.overflow.is_none() {
            self.overflow = self.pairs.overflow();
        }
        if self.overflow.is_none() {
            key.bind(|key| value.bind(|value| self.pairs.add_values(key, value)));
        }
    }

    /// The result with this `_id`, of a stage that is in this stage's `lookup`.
    pub fn lookup(
        &self,
        stage: &str,
        id: impl BindRawBsonRef,
    ) -> Result<Option<&'a RawDocument>, JobError> {
        Ok(id.bind(|id| self.lookups.get(stage, id))?)
    }

    /// One of the job's settings that is not Shardmill's own.
    pub fn setting(&self, name: &str) -> Option<&'a str> {
        self.settings.get(name).map(String::as_str)
    }
}

/// A key's values, in no promised order unless the job sorts them. They are read from disk as they are asked for.
pub struct Values<'a> {
    stream: &'a mut dyn ValueStream,
    chunk: std::vec::IntoIter<RawBson>,
    /// A failure ends the values early, and then overrides whatever the reducer made of them.
    pub(crate) failure: Option<Failure>,
}

impl<'a> Values<'a> {
    pub(crate) fn new(stream: &'a mut dyn ValueStream) -> Self {
        Self { stream, chunk: Vec::new().into_iter(), failure: None }
    }
}

impl Iterator for Values<'_> {
    type Item = RawBson;

    fn next(&mut self) -> Option<RawBson> {
        while self.chunk.len() == 0 && self.failure.is_none() {
            match self.stream.next_chunk().transpose()?.and_then(decode) {
                Ok(values) => self.chunk = values.into_iter(),
                Err(failure) => self.failure = Some(failure),
            }
        }
        self.chunk.next()
    }
}

fn decode(chunk: &[u8]) -> Result<Vec<RawBson>> {
    Datum::all(chunk).map(|value| value.value().map(RawBson::from)).collect()
}
