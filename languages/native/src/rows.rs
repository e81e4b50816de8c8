//! Calls a reducer that writes any number of documents for a key.

use std::{cell::RefCell, sync::Arc};

use bson::{RawBsonRef, RawDocument};
use shardmill_common::{Failure, Result, datum::Datum};
use shardmill_languages::{RowTask, ValueStream};

use crate::arguments::{JobError, Values, guarded};

pub type RowFunction =
    Arc<dyn Fn(RawBsonRef, &mut Values, &mut RowEmitter) -> Result<(), JobError> + Send + Sync>;

/// Takes the results of one key.
pub struct RowEmitter<'a> {
    write: &'a mut dyn FnMut(&RawDocument) -> Result<()>,
    /// It overrides whatever the reducer returns.
    failure: Option<Failure>,
}

impl RowEmitter<'_> {
    pub fn emit(&mut self, row: &RawDocument) {
        if self.failure.is_none() {
            self.failure = (self.write)(row).err();
        }
    }
}

/// The values of a task that the emitter uses too.
struct SharedValues<'a, 't> {
    task: &'a RefCell<RowTask<'t>>,
    chunk: Vec<u8>,
}

impl ValueStream for SharedValues<'_, '_> {
    fn next_chunk(&mut self) -> Result<Option<&[u8]>> {
        let mut task = self.task.borrow_mut();
        let Some(chunk) = task.next_chunk()? else { return Ok(None) };
        chunk.clone_into(&mut self.chunk);
        Ok(Some(&self.chunk))
    }
}

pub fn reduce(function: &RowFunction, task: RowTask) -> Result<()> {
    let task = RefCell::new(task);
    let mut stream = SharedValues { task: &task, chunk: Vec::new() };
    let mut write = |row: &RawDocument| task.borrow_mut().write(row.into());
    loop {
        let Some(key) = task.borrow_mut().next_key()? else { return Ok(()) };
        let key = Datum::first(&key)?;
        let parsed_key = key.value()?;
        let mut values = Values::new(&mut stream);
        let mut rows = RowEmitter { write: &mut write, failure: None };
        let outcome = guarded(|| function(parsed_key, &mut values, &mut rows));
        if let Some(failure) = values.failure.or(rows.failure) {
            return Err(failure);
        }
        outcome.map_err(|it| Failure::job_code(format!("reduce failed on the key {key}: {it}")))?;
    }
}
