//! Gives a task's documents or keys to Python, many at a time.

use std::{mem, sync::Arc};

use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
    job::Operator,
    record::Record,
};
use shardmill_languages::{
    CallFailure, CallStyle, CodeInfo, CodeReport, Combinable, Equality, Fold, Gathered, Gatherer,
    MapContext, Pairs, ReduceCall, ReduceContext, Reducer, ReducerInfo, RowTask, Runtime,
    TaskEnvironment, ValueStream, side_arrays,
};

use crate::{
    code::PythonCode,
    interpreter::Interpreter,
    process::{PythonPool, PythonProcess},
    rows,
    session::{Finality, PythonSession},
    wire::REQUEST_BYTES,
};

/// Small documents take many times more room as Python objects than as bytes.
const SWELLING: usize = 16;

pub struct PythonRuntime {
    session: PythonSession,
    environment: TaskEnvironment,
    batch_documents: Option<u64>,
    has_reduce: bool,
    gives_rows: bool,
    combinable: Combinable,
    /// What reduce does, if its numbers can be added without Python.
    sum: Option<Fold>,
    hashes: (u64, Option<u64>),
    pool: Arc<PythonPool>,
}

/// A key that waits, with all of its values, for others to share its request.
struct WholeGroup {
    key: Vec<u8>,
    values: Vec<u8>,
}

impl PythonRuntime {
    pub fn load(
        code: &PythonCode,
        operator: &Operator,
        environment: TaskEnvironment,
        interpreter: &Interpreter,
        pool: &Arc<PythonPool>,
    ) -> Result<Self> {
        let (job, hashes) = (environment.attempt.job, (code.hash(), code.modules_hash()));
        let mut session = match pool.take(job, &hashes) {
            Some(process) => PythonSession::new(process, &environment),
            None => {
                let process = PythonProcess::start(&interpreter.path, &code.modules, &environment)?;
                let mut session = PythonSession::new(process, &environment);
                session.load(&code.functions)?;
                session
            }
        };
        let reduce = session.inspect()?;
        Ok(Self {
            session,
            environment,
            batch_documents: code.batch_documents,
            has_reduce: reduce.exists,
            gives_rows: reduce.is_generator,
            sum: reduce.fold.clone().filter(|fold| fold.is_sum() && operator.shortcuts),
            combinable: match reduce.fold {
                _ if reduce.is_declared_combinable => Combinable::Yes,
                Some(fold) => Combinable::Proven(fold),
                None => Combinable::Unknown,
            },
            hashes,
            pool: pool.clone(),
        })
    }

    fn send_tables(&mut self) -> Result<()> {
        let Some(lookups) = self.environment.lookups.take() else { return Ok(()) };
        for (name, documents) in lookups.tables() {
            for (position, run) in datum::runs(documents, REQUEST_BYTES).into_iter().enumerate() {
                self.session.add_to_table(name, run, position == 0)?;
            }
        }
        Ok(())
    }

    /// Maps documents that lie back to back.
    fn map_all(&mut self, mut documents: &[u8], task: &mut dyn MapContext) -> Result<()> {
        let is_batch = self.batch_documents.is_some();
        let mut pairs = Pairs::default();
        while !documents.is_empty() {
            let is_traced = task.is_traced();
            let reply =
                self.session.map(documents, is_batch, is_traced, task.skips_left(), &mut pairs)?;
            for (document, failure) in reply.failures {
                task.skip(document, failure)?;
            }
            if is_traced {
                self.write_by_document(&pairs, &reply.ends, task)?;
            } else {
                task.count_documents(reply.documents.len() as u64)?;
                task.write_pairs(&pairs, self.reducer())?;
            }
            pairs.clear();
            let mapped_bytes: usize = reply.documents.iter().map(|it| it.as_bytes().len()).sum();
            documents = &documents[mapped_bytes..];
        }
        Ok(())
    }

    fn write_by_document(
        &mut self,
        pairs: &Pairs,
        ends: &[usize],
        task: &mut dyn MapContext,
    ) -> Result<()> {
        let mut unwritten = pairs.iter().enumerate().peekable();
        let mut of_document = Pairs::default();
        for &end in ends {
            of_document.clear();
            while let Some((_, (key, value))) = unwritten.next_if(|(number, _)| *number < end) {
                of_document.add(key, value);
            }
            task.count_documents(1)?;
            task.write_pairs(&of_document, self.reducer())?;
        }
        Ok(())
    }

    fn gather(
        &mut self,
        key: Datum,
        gatherer: &mut Gatherer,
        task: &mut dyn ReduceContext,
    ) -> Result<Vec<u8>> {
        if task.join().is_some() {
            return side_arrays(key, task, self.environment.call_bytes);
        }
        match gatherer.gather(self, key, task)? {
            Gathered::Values(values) => Ok(values),
            Gathered::Reduced(_) => Err(Failure::internal("a reducer in bulk was called early")),
        }
    }

    /// Reduces and finalizes in one request, so that finalize gets integers of any size.
    fn write_results(&mut self, groups: &[WholeGroup], task: &mut dyn ReduceContext) -> Result<()> {
        let mut calls = Vec::with_capacity(groups.len());
        for WholeGroup { key, values } in groups {
            calls.push(ReduceCall { key: Datum::first(key)?, values });
        }
        let results = self.reduce_by_requests(&calls, Finality::Final);
        for (call, value) in calls.iter().zip(results.map_err(|failed| failed.failure)?) {
            task.write(Record::Pair(call.key, Datum::first(&value)?), Some(self))?;
        }
        Ok(())
    }

    fn reduce_by_requests(
        &mut self,
        calls: &[ReduceCall],
        finality: Finality,
    ) -> Result<Vec<Vec<u8>>, CallFailure> {
        let mut results = Vec::with_capacity(calls.len());
        let mut request_bytes = 0;
        for (position, call) in calls.iter().enumerate() {
            request_bytes += call.key.as_bytes().len() + call.values.len();
            if request_bytes < REQUEST_BYTES && position + 1 < calls.len() {
                continue;
            }
            let first = results.len();
            let reduced = self.session.reduce(&calls[first..=position], finality);
            results.extend(reduced.map_err(|failed| CallFailure {
                position: first + failed.position,
                failure: failed.failure,
            })?);
            request_bytes = 0;
        }
        Ok(results)
    }

    fn reduce_one(&mut self, call: ReduceCall, finality: Finality) -> Result<Vec<u8>> {
        let results = self.session.reduce(&[call], finality).map_err(|failed| failed.failure)?;
        Ok(results.concat())
    }
}

impl Runtime for PythonRuntime {
    fn describe(&self) -> CodeInfo {
        CodeInfo { has_reduce: self.has_reduce, gives_rows: self.gives_rows, ..CodeInfo::default() }
    }

    fn map(&mut self, task: &mut dyn MapContext) -> Result<()> {
        self.send_tables()?;
        self.session.set_up()?;
        let (most_documents, most_bytes) = match self.batch_documents {
            Some(documents) => (documents, self.environment.heap_bytes / SWELLING),
            None => (u64::MAX, REQUEST_BYTES),
        };
        let mut waiting = Vec::new();
        let mut waiting_count = 0;
        while let Some(batch) = task.next_batch()? {
            for document in batch.documents()? {
                waiting.extend_from_slice(document?.as_bytes());
                waiting_count += 1;
                if waiting_count >= most_documents || waiting.len() >= most_bytes {
                    self.map_all(&waiting, task)?;
                    waiting.clear();
                    waiting_count = 0;
                }
            }
        }
        self.map_all(&waiting, task)
    }

    fn reduce(&mut self, task: &mut dyn ReduceContext) -> Result<()> {
        if self.gives_rows {
            return rows::reduce(
                &mut self.session,
                RowTask::new(task, self.environment.call_bytes),
            );
        }
        let TaskEnvironment { heap_bytes, new_folder, .. } = self.environment.clone();
        let mut gatherer =
            Gatherer::new(self.info(), task.combine(), heap_bytes / 2, REQUEST_BYTES, new_folder);
        let mut waiting = Vec::new();
        let mut waiting_bytes = 0;
        let mut key = Vec::new();
        while task.next_key(&mut key)? {
            let values = self.gather(Datum::first(&key)?, &mut gatherer, task)?;
            waiting_bytes += key.len() + values.len();
            waiting.push(WholeGroup { key: mem::take(&mut key), values });
            if waiting_bytes >= REQUEST_BYTES {
                self.write_results(&waiting, task)?;
                waiting.clear();
                waiting_bytes = 0;
            }
        }
        self.write_results(&waiting, task)
    }

    fn reducer(&mut self) -> Option<&mut dyn Reducer> {
        if self.has_reduce && !self.gives_rows { Some(self) } else { None }
    }

    fn maps_singly(&self) -> bool {
        self.batch_documents.is_none()
    }

    /// Only a task that has succeeded leaves its process to the next.
    fn finish(self: Box<Self>) -> CodeReport {
        let (process, counters) = self.session.end();
        self.pool.keep(self.environment.attempt.job, self.hashes, process);
        CodeReport { counters, ..CodeReport::default() }
    }
}

impl Reducer for PythonRuntime {
    fn info(&self) -> ReducerInfo {
        ReducerInfo {
            combinable: self.combinable.clone(),
            style: CallStyle::Bulk,
            equality: Equality::ByValue,
            sum: self.sum.clone(),
        }
    }

    fn reduce(&mut self, key: Datum, stream: &mut dyn ValueStream) -> Result<Vec<u8>> {
        let mut values = Vec::new();
        while let Some(chunk) = stream.next_chunk()? {
            values.extend_from_slice(chunk);
        }
        self.reduce_one(ReduceCall { key, values: &values }, Finality::Partial)
    }

    fn reduce_all(&mut self, calls: &[ReduceCall]) -> Result<Vec<Vec<u8>>, CallFailure> {
        self.reduce_by_requests(calls, Finality::Partial)
    }

    fn fold_stored(&mut self, key: Datum, stored: Datum, new: Datum) -> Result<Vec<u8>> {
        let both = [stored.as_bytes(), new.as_bytes()].concat();
        self.reduce_one(ReduceCall { key, values: &both }, Finality::Final)
    }
}
