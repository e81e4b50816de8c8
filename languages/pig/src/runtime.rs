//! Runs one fragment of a script for a map task or a reduce task.

use bson::{RawBsonRef, RawDocument};
use shardmill_common::{Failure, FailureKind, Result, datum::Datum, json, record::Record};
use shardmill_js::UdfLibrary;
use shardmill_languages::{
    CodeInfo, CodeReport, MapContext, Pairs, ReduceContext, Runtime, TaskEnvironment,
};

use crate::{executor::FragmentExecutor, expression::UdfHost, program::Program};

pub struct PigRuntime {
    program: Program,
    fragment: String,
    libraries: UdfLibraries,
    heap_bytes: usize,
    report: CodeReport,
}

/// The script's JavaScript, in the order in which it was registered.
struct UdfLibraries(Vec<UdfLibrary>);

impl UdfHost for UdfLibraries {
    fn call(&self, library: usize, function: &str, arguments: &[RawBsonRef]) -> Result<Vec<u8>> {
        self.0[library].call(function, arguments)
    }
}

impl PigRuntime {
    pub fn load(program: Program, fragment: String, environment: &TaskEnvironment) -> Result<Self> {
        let heap_bytes = environment.heap_bytes;
        let mut libraries = Vec::new();
        for (name, source) in &program.libraries {
            let share = heap_bytes / program.libraries.len();
            libraries.push(UdfLibrary::load(name, source, share, environment)?);
        }
        let libraries = UdfLibraries(libraries);
        Ok(Self { program, fragment, libraries, heap_bytes, report: CodeReport::default() })
    }

    fn executor(&self) -> Result<FragmentExecutor<'_>> {
        let fragment = self.program.fragment(&self.fragment)?;
        Ok(FragmentExecutor::new(fragment, &self.libraries, self.heap_bytes))
    }
}

impl Runtime for PigRuntime {
    fn describe(&self) -> CodeInfo {
        CodeInfo { has_reduce: true, ..CodeInfo::default() }
    }

    fn map(&mut self, task: &mut dyn MapContext) -> Result<()> {
        let mut executor = self.executor()?;
        // What a document gave before it failed cannot be taken back. So while it could be skipped,
        // it is first tried with nowhere to go.
        let mut trial = self.executor()?.holding_nothing();
        let may_skip = task.skips_left() > 0;
        let mut pairs = Pairs::default();
        while let Some(batch) = task.next_batch()? {
            for document in batch.documents()? {
                let document = document?;
                task.count_documents(1)?;
                if may_skip && let Err(failure) = trial.map(document, &mut |_| Ok(())) {
                    task.skip(document, failed_on(document, failure))?;
                    continue;
                }
                let mapped = executor.map(document, &mut |record| write(record, &mut pairs, task));
                if let Err(failure) = mapped {
                    let failure = failed_on(document, failure);
                    if may_skip {
                        // The trial passed, so some of this document's records may be out already.
                        return Err(failure);
                    }
                    task.skip(document, failure)?;
                }
            }
        }
        executor.flush(&mut |record| write(record, &mut pairs, task))?;
        if pairs.count() > 0 {
            task.write_pairs(&pairs, None)?;
        }
        let emitted = Some(executor.rows);
        self.report =
            CodeReport { warnings: executor.warnings(), emitted, ..CodeReport::default() };
        Ok(())
    }

    fn reduce(&mut self, task: &mut dyn ReduceContext) -> Result<()> {
        let mut executor = self.executor()?;
        let mut key = Vec::new();
        while task.next_key(&mut key)? {
            let key = Datum::first(&key)?;
            reduce_group(&mut executor, task)
                .map_err(|failure| blame(failure, || format!("the group {key}")))?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> CodeReport {
        self.report
    }
}

fn write(record: Record, pairs: &mut Pairs, task: &mut dyn MapContext) -> Result<()> {
    match record {
        Record::Document(document) => task.write_document(document)?,
        Record::Pair(key, value) => pairs.add(key, value),
    }
    if pairs.is_full() {
        task.write_pairs(pairs, None)?;
        pairs.clear();
    }
    Ok(())
}

fn reduce_group(executor: &mut FragmentExecutor, task: &mut dyn ReduceContext) -> Result<()> {
    let sides = task.join().map_or(1, |join| join.sides.len());
    for side in 0..sides {
        while let Some(values) = task.next_values(side)? {
            for value in Datum::all(values) {
                executor.gather(side, value)?;
            }
        }
    }
    executor.reduce(&mut |record| task.write(record, None))
}

fn failed_on(document: &RawDocument, failure: Failure) -> Failure {
    blame(failure, || json::identify(document))
}

/// Names the input that the script failed on. A failure of the task is not the script's.
fn blame(failure: Failure, input: impl FnOnce() -> String) -> Failure {
    match failure.kind {
        FailureKind::JobCode | FailureKind::Memory | FailureKind::Data => {
            failure.during(format_args!("Pig failed on {}", input()))
        }
        _ => failure,
    }
}
