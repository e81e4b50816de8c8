//! A reduce that reads a key's values as a stream, and writes any number of documents meanwhile.

use bson::RawBsonRef;
use shardmill_common::{Failure, Result, datum::Datum, json, record::Record};

use crate::{context::ReduceContext, reduce::side_arrays, reducer::ValueStream};

/// A reduce task, as such code sees it. In a join, a key has one value for each side.
pub struct RowTask<'a> {
    task: &'a mut dyn ReduceContext,
    call_bytes: usize,
    key: Vec<u8>,
    /// The arrays of a join's key, once they have been given.
    sides: Option<Vec<u8>>,
}

impl<'a> RowTask<'a> {
    pub fn new(task: &'a mut dyn ReduceContext, call_bytes: usize) -> Self {
        Self { task, call_bytes, key: Vec::new(), sides: None }
    }

    /// Moves past any unread values, and gives the next key as a datum.
    pub fn next_key(&mut self) -> Result<Option<Vec<u8>>> {
        self.sides = None;
        Ok(self.task.next_key(&mut self.key)?.then(|| self.key.clone()))
    }

    pub fn write(&mut self, row: RawBsonRef) -> Result<()> {
        let RawBsonRef::Document(row) = row else {
            let row = json::brief(row);
            return Err(Failure::job_code(format!(
                "reduce gave the row {row}, which is no document"
            )));
        };
        self.task.write(Record::Document(row), None)
    }
}

impl ValueStream for RowTask<'_> {
    fn next_chunk(&mut self) -> Result<Option<&[u8]>> {
        if self.task.join().is_none() {
            return self.task.next_values(0);
        }
        if self.sides.is_some() {
            return Ok(None);
        }
        let sides = side_arrays(Datum::first(&self.key)?, self.task, self.call_bytes)?;
        Ok(Some(self.sides.insert(sides)))
    }
}
