//! The requests that a task makes of a Python process. Each is a method of `Host` in `host.py`.

use bson::{
    RawArrayBuf, RawBsonRef, RawDocument, RawDocumentBuf,
    raw::{CStr, cstr},
    rawdoc,
};
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum, binary},
    json,
};
use shardmill_languages::{CallFailure, Fold, FoldOperation, Pairs, ReduceCall, TaskEnvironment};

use crate::{
    code::PythonFunctions,
    process::{ProcessWatch, PythonProcess},
    wire::{self, garbled},
};

const LOADING_FAILED: &str = "loading the Python functions failed";

/// One task's use of a process.
pub struct PythonSession {
    process: PythonProcess,
    watch: ProcessWatch,
}

/// What a process can tell of the job's reduce.
pub struct ReduceFacts {
    pub exists: bool,
    pub is_generator: bool,
    pub is_declared_combinable: bool,
    /// What its code shows that it does.
    pub fold: Option<Fold>,
}

/// What came of mapping some documents.
pub struct MapReply<'d> {
    /// The first of those that were sent. Python stops early if they emit much.
    pub documents: Vec<&'d RawDocument>,
    pub failures: Vec<(&'d RawDocument, Failure)>,
    /// If they are traced: for each document, how many pairs there were once it had been mapped.
    pub ends: Vec<usize>,
}

/// Whether finalize follows each call to reduce.
#[derive(Clone, Copy, PartialEq)]
pub enum Finality {
    Partial,
    Final,
}

impl PythonSession {
    pub fn new(process: PythonProcess, environment: &TaskEnvironment) -> Self {
        Self { process, watch: ProcessWatch::new(environment) }
    }

    /// The process, for another task, and what job code has counted.
    pub fn end(mut self) -> (PythonProcess, Vec<(String, i64)>) {
        self.process.settle(&mut self.watch);
        (self.process, self.watch.errors.into_counters())
    }

    pub fn load(&mut self, functions: &PythonFunctions) -> Result<()> {
        let request = match functions {
            PythonFunctions::Pickled { pickle, .. } => {
                rawdoc! {"op": "unpickle", "pickled": pickle.clone()}
            }
            PythonFunctions::Module { name, source } => {
                rawdoc! {"op": "load", "name": name.as_str(), "source": source.as_str()}
            }
        };
        self.ask(&request).map_err(|failure| failure.during(LOADING_FAILED))?;
        Ok(())
    }

    pub fn inspect(&mut self) -> Result<ReduceFacts> {
        let reply = self.ask(&rawdoc! {"op": "inspect"});
        let reply = reply.map_err(|failure| failure.during(LOADING_FAILED))?;
        Ok(ReduceFacts {
            exists: reply.get_bool("has_reduce")?,
            is_generator: reply.get_bool("gives_rows")?,
            is_declared_combinable: reply.get_bool("is_declared_combinable")?,
            fold: reply.get("fold")?.and_then(fold_of),
        })
    }

    /// Adds to a lookup table, which the first documents begin afresh.
    pub fn add_to_table(&mut self, name: &str, documents: &[u8], is_first: bool) -> Result<()> {
        let mut request = rawdoc! {"op": "table", "name": name, "is_first": is_first};
        request.append(cstr!("documents"), binary(documents));
        let activity = format!("loading the lookup table {name} failed");
        self.ask(&request).map_err(|failure| failure.during(activity))?;
        Ok(())
    }

    /// Calls the job's hook, unless this process has.
    pub fn set_up(&mut self) -> Result<()> {
        self.ask(&rawdoc! {"op": "setup"}).map_err(|failure| failure.during("setup failed"))?;
        Ok(())
    }

    /// Adds what the documents emit to `pairs`. It stops once more than `may_fail` have failed.
    pub fn map<'d>(
        &mut self,
        documents: &'d [u8],
        is_batch: bool,
        is_traced: bool,
        may_fail: u64,
        pairs: &mut Pairs,
    ) -> Result<MapReply<'d>> {
        let mut request = rawdoc! {
            "op": "map",
            "is_batch": is_batch,
            "is_traced": is_traced,
            "may_fail": may_fail as i64,
        };
        request.append(cstr!("documents"), binary(documents));
        let mut documents = datum::documents(documents).collect::<Result<Vec<_>>>()?;
        let reply = self.ask(&request).map_err(|failure| {
            let batch = if is_batch { "the batch that has " } else { "" };
            match documents.get(self.watch.position) {
                Some(it) => failure.during(format!("map failed on {batch}{}", json::identify(it))),
                None => failure.during("map failed"),
            }
        })?;

        let mut failures = Vec::new();
        for report in reply.get_array("failures").into_iter().flatten() {
            let report = report?.as_document().ok_or_else(garbled)?;
            let document = *documents.get(wire::count(report, "at")?).ok_or_else(garbled)?;
            let activity = format!("map failed on {}", json::identify(document));
            failures.push((document, Failure::job_code(report.get_str("error")?).during(activity)));
        }
        let keys = wire::read_column(reply.get_document("keys")?)?;
        let values = wire::read_column(reply.get_document("values")?)?;
        for (key, value) in Datum::all(&keys).zip(Datum::all(&values)) {
            pairs.add(key, value);
        }
        documents.truncate(wire::count(&reply, "mapped")?);
        let mut ends = Vec::new();
        for end in reply.get_array("ends").into_iter().flatten() {
            ends.push(end?.as_i32().ok_or_else(garbled)? as usize);
        }
        Ok(MapReply { documents, failures, ends })
    }

    /// Makes all the calls in one request, and gives a datum for each.
    pub fn reduce(
        &mut self,
        calls: &[ReduceCall],
        finality: Finality,
    ) -> Result<Vec<Vec<u8>>, CallFailure> {
        self.reduce_unlocated(calls, finality).map_err(|failure| {
            let position = self.watch.position;
            let key = calls.get(position).map(|call| call.key);
            CallFailure { position, failure: reduce_failed(failure, key) }
        })
    }

    fn reduce_unlocated(
        &mut self,
        calls: &[ReduceCall],
        finality: Finality,
    ) -> Result<Vec<Vec<u8>>> {
        let mut frozen = RawArrayBuf::new();
        for &call in calls {
            frozen.push(wire::freeze_call(call)?);
        }
        let is_final = finality == Finality::Final;
        let reply = self.ask(&rawdoc! {"op": "reduce", "is_final": is_final, "calls": frozen})?;
        let mut results = Vec::with_capacity(calls.len());
        for value in reply.get_array("values")? {
            self.watch.position = results.len();
            results.push(wire::thaw(value?)?);
        }
        if results.len() == calls.len() { Ok(results) } else { Err(garbled()) }
    }

    /// Goes on with a reduce that yields rows. A failure names the key, among `keys`, that is to blame.
    pub fn step_rows(&mut self, request: &RawDocument, keys: &[Vec<u8>]) -> Result<RawDocumentBuf> {
        self.ask(request).map_err(|failure| {
            let key = keys.get(self.watch.position).and_then(|key| Datum::first(key).ok());
            reduce_failed(failure, key)
        })
    }

    /// After an error, the watch has the position in the request that is to blame.
    fn ask(&mut self, request: &RawDocument) -> Result<RawDocumentBuf> {
        let reply = self.process.exchange(request, &mut self.watch)?;
        let Ok(error) = reply.get_str("error") else { return Ok(reply) };
        self.watch.position = wire::count(&reply, "failed_at")?;
        Err(Failure::job_code(error))
    }
}

fn reduce_failed(failure: Failure, key: Option<Datum>) -> Failure {
    match key {
        Some(key) => failure.during(format!("reduce failed on the key {key}")),
        None => failure.during("reduce failed"),
    }
}

/// `described` is the name of a function, or a document with one for each field.
fn fold_of(described: RawBsonRef) -> Option<Fold> {
    let operation = |name: RawBsonRef| match name.as_str()? {
        "sum" => Some(FoldOperation::Sum),
        "min" => Some(FoldOperation::Min),
        "max" => Some(FoldOperation::Max),
        _ => None,
    };
    let Some(fields) = described.as_document() else {
        return operation(described).map(Fold::Numbers);
    };
    let of_field = |(field, name): (&CStr, _)| Some((field.as_str().into(), operation(name)?));
    fields.iter().map(|field| of_field(field.ok()?)).collect::<Option<_>>().map(Fold::Fields)
}
