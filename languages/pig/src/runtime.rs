//! Runs one fragment of a script for a map task or a reduce task.

use std::cell::RefCell;

use bson::{RawBsonRef, RawDocument};
use shardmill_common::{Failure, FailureKind, Result, datum::Datum, json, record::Record};
use shardmill_java::FunctionCaller;
use shardmill_js::UdfLibrary;
use shardmill_languages::{
    CodeInfo, CodeReport, MapContext, Pairs, ReduceContext, Runtime, TaskEnvironment,
};

use crate::{
    codec::{self, RowReader},
    executor::FragmentExecutor,
    expression::UdfHost,
    program::Program,
    rank::RowCounter,
    value::Value,
};

pub struct PigRuntime {
    program: Program,
    fragment: String,
    libraries: UdfLibraries,
    heap_bytes: usize,
    task: usize,
    report: CodeReport,
}

/// Pig gave a function Java's tuples and bags, so old ones call these methods on their arguments.
const TUPLE_METHODS: &str = include_str!("tuple_methods.js");

struct UdfLibraries {
    /// In the order in which they were registered, each with whether it uses those methods.
    javascript: Vec<(UdfLibrary, bool)>,
    java: RefCell<FunctionCaller>,
}

impl UdfHost for UdfLibraries {
    fn call(&self, library: usize, function: &str, arguments: &[RawBsonRef]) -> Result<Vec<u8>> {
        match &self.javascript[library] {
            (library, false) => library.call(function, arguments),
            (library, true) => {
                library.call("callWithTupleMethods", &[&[function.into()], arguments].concat())
            }
        }
    }

    fn call_java(&self, call: &str, arguments: &[Value]) -> Result<Value> {
        let mut row = Vec::new();
        codec::write_row(arguments, &mut row);
        let returned = self.java.borrow_mut().call(call, &row)?;
        Ok(RowReader(&returned).row()?.pop().unwrap_or_default())
    }
}

impl PigRuntime {
    pub fn load(
        program: Program,
        fragment: String,
        java: FunctionCaller,
        environment: &TaskEnvironment,
    ) -> Result<Self> {
        let heap_bytes = environment.heap_bytes;
        let mut libraries = Vec::new();
        for (name, source) in &program.libraries {
            let share = heap_bytes / program.libraries.len();
            let uses_methods = source.contains(".size(") || source.contains(".get(");
            let source = if uses_methods { &format!("{source}\n{TUPLE_METHODS}") } else { source };
            libraries.push((UdfLibrary::load(name, source, share, environment)?, uses_methods));
        }
        let libraries = UdfLibraries { javascript: libraries, java: java.into() };
        let task = environment.attempt.task.index;
        Ok(Self { program, fragment, libraries, heap_bytes, task, report: CodeReport::default() })
    }

    fn executor(&self) -> Result<FragmentExecutor<'_>> {
        let fragment = self.program.fragment(&self.fragment)?;
        let mut executor = FragmentExecutor::new(fragment, &self.libraries, self.heap_bytes);
        executor.counter = RowCounter::new(self.task).into();
        Ok(executor)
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
        self.libraries.java.into_inner().finish();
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
