//! Gives a task's documents to a program, and the program's documents to the task.

use std::sync::Arc;

use bson::{RawBsonRef, RawDocument};
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
    job::Join,
    json,
    record::Record,
};
use shardmill_languages::{
    CodeInfo, CodeReport, MapContext, Pairs, ReduceContext, Runtime, TaskEnvironment, side_arrays,
};
use shardmill_subprocess::misbehaved;

use crate::{
    launch::ProgramLauncher,
    pipes::Pipes,
    programs::{Programs, StreamProgram},
};

pub struct StreamingRuntime {
    programs: Arc<Programs>,
    launcher: ProgramLauncher,
    call_bytes: usize,
}

/// Writes one of a program's documents to a reduce task or a combine pass.
type ReduceWriter<'a> = &'a mut dyn FnMut(&mut dyn ReduceContext, &RawDocument) -> Result<()>;

impl StreamingRuntime {
    pub fn load(programs: Programs, environment: TaskEnvironment) -> Result<Self> {
        let programs = Arc::new(programs);
        let launcher = ProgramLauncher::new(programs.clone(), &environment)?;
        Ok(Self { programs, launcher, call_bytes: environment.call_bytes })
    }
}

impl Runtime for StreamingRuntime {
    fn describe(&self) -> CodeInfo {
        CodeInfo {
            has_reduce: self.programs.reducer.is_some(),
            gives_rows: self.programs.reducer.is_some(),
            has_combine_pass: self.programs.combiner.is_some(),
            ..CodeInfo::default()
        }
    }

    fn map(&mut self, task: &mut dyn MapContext) -> Result<()> {
        let mapper = &self.programs.mapper;
        let mut pairs = Pairs::default();
        let mut write = |task: &mut dyn MapContext, document: &RawDocument| {
            if !task.is_shuffled() {
                return task.write_document(document);
            }
            set_pair(&mut pairs, mapper, document)?;
            task.write_pairs(&pairs, None)
        };
        self.launcher.run(mapper, |pipes| {
            while let Some(batch) = task.next_batch()? {
                for document in batch.documents()? {
                    task.count_documents(1)?;
                    pipes.put(document?)?;
                    if pipes.is_full() {
                        pipes.exchange(&mut |output| write(task, output))?;
                    }
                }
            }
            pipes.finish(&mut |output| write(task, output))
        })
    }

    fn reduce(&mut self, task: &mut dyn ReduceContext) -> Result<()> {
        let Some(reducer) = &self.programs.reducer else {
            return Err(Failure::internal("a map-only job was asked to reduce"));
        };
        let write: ReduceWriter = &mut |task, result| task.write(Record::Document(result), None);
        self.launcher.run(reducer, |pipes| feed_keys(task, pipes, self.call_bytes, write))
    }

    fn combine(&mut self, task: &mut dyn ReduceContext) -> Result<()> {
        let Some(combiner) = &self.programs.combiner else {
            return Err(Failure::internal("a job with no combiner was asked to combine"));
        };
        let mut pairs = Pairs::default();
        let write: ReduceWriter = &mut |task, document| {
            set_pair(&mut pairs, combiner, document)?;
            for (key, value) in pairs.iter() {
                task.write(Record::Pair(key, value), None)?;
            }
            Ok(())
        };
        self.launcher.run(combiner, |pipes| feed_keys(task, pipes, self.call_bytes, write))
    }

    fn finish(self: Box<Self>) -> CodeReport {
        CodeReport { counters: self.launcher.errors.into_counters(), ..CodeReport::default() }
    }
}

/// Makes `pairs` hold only `document`, under its `_id`.
fn set_pair(pairs: &mut Pairs, program: &StreamProgram, document: &RawDocument) -> Result<()> {
    let Some(key) = document.get("_id")? else {
        let document = json::brief(document.into());
        return Err(misbehaved(format!("wrote {document}, which has no _id to be its key")));
    };
    // As in mongo-hadoop, of an update the reducer gets only the query.
    let is_update = program.output.has_updates && document.get("modifiers")?.is_some();
    let value = if is_update && key.as_document().is_some() { key } else { document.into() };
    pairs.clear();
    pairs.add_values(key, value);
    Ok(())
}

/// Feeds documents so that those with equal `_id`s are neighbours.
fn feed_keys(
    task: &mut dyn ReduceContext,
    pipes: &mut Pipes,
    call_bytes: usize,
    write: ReduceWriter,
) -> Result<()> {
    let join = task.join().cloned();
    let mut key = Vec::new();
    while task.next_key(&mut key)? {
        let mut has_more = true;
        while has_more {
            has_more = match &join {
                Some(join) => {
                    let key = Datum::first(&key)?;
                    put_sides(join, key, &side_arrays(key, task, call_bytes)?, pipes)?;
                    false
                }
                None => put_next_values(task, pipes)?,
            };
            if pipes.is_full() {
                pipes.exchange(&mut |output| write(task, output))?;
            }
        }
    }
    pipes.finish(&mut |output| write(task, output))
}

/// Returns false once the key has no more values.
fn put_next_values(task: &mut dyn ReduceContext, pipes: &mut Pipes) -> Result<bool> {
    let Some(values) = task.next_values(0)? else { return Ok(false) };
    for value in Datum::all(values) {
        let RawBsonRef::Document(document) = value.value()? else {
            return Err(Failure::internal("a value is no document"));
        };
        pipes.put(document)?;
    }
    Ok(true)
}

/// A key of a join is one document: `{_id: key, side: […], …}`.
fn put_sides(join: &Join, key: Datum, arrays: &[u8], pipes: &mut Pipes) -> Result<()> {
    let mut document = Vec::new();
    datum::write_document(&mut document, |out| {
        key.write_field("_id", out);
        for (side, array) in join.sides.iter().zip(Datum::all(arrays)) {
            array.write_field(&side.name, out);
        }
    });
    pipes.put(RawDocument::from_bytes(&document)?)
}
