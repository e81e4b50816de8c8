//! Job code in Python. It runs in processes that outlive a task; `host.py` is their side, and has the protocol.

mod pool;
mod process;
mod wire;

use bson::{RawBsonRef, RawDocument, RawDocumentBuf, raw::cstr, rawdoc};
pub use pool::Pool;
pub use process::Process;
use shardmill_common::{
    Failure, FailureKind, Result,
    datum::{self, Datum, binary},
    job::{Combine, Python, PythonFunctions},
    json,
};
pub use wire::Groups;
use wire::{column, count, garbled, thaw};

use super::{Pairs, Pulse, program::Counters};

/// One task's use of a process.
pub struct Session<'a> {
    pub process: Process,
    pub counters: Counters,
    pulse: &'a Pulse,
    memory_bytes: usize,
}

/// What came of mapping some documents.
pub struct Mapped {
    /// Fewer than were sent, if they emitted much.
    pub documents: usize,
    /// By the position of the document.
    pub failures: Vec<(usize, Failure)>,
}

impl<'a> Session<'a> {
    pub fn begin(
        process: Process,
        python: &Python,
        pulse: &'a Pulse,
        memory_bytes: usize,
    ) -> Result<Self> {
        let mut session = Self { process, counters: Counters::new(), pulse, memory_bytes };
        if !std::mem::replace(&mut session.process.is_loaded, true) {
            let request = match &python.functions {
                PythonFunctions::Pickled { pickle, .. } => {
                    rawdoc! {"op": "unpickle", "pickled": pickle.clone()}
                }
                PythonFunctions::Module { name, source } => {
                    rawdoc! {"op": "load", "name": &**name, "source": &**source}
                }
            };
            session.ask(&request, |_| "loading the Python functions failed".into())?;
        }
        Ok(session)
    }

    pub fn has_reduce(&mut self) -> Result<bool> {
        self.inspect("has_reduce")
    }

    /// Whether reduce plainly adds up its values.
    pub fn is_sum(&mut self) -> Result<bool> {
        self.inspect("is_sum")
    }

    fn inspect(&mut self, fact: &str) -> Result<bool> {
        Ok(self
            .ask(&rawdoc! {"op": "inspect"}, |_| "loading the Python functions failed".into())?
            .get_bool(fact)?)
    }

    /// Adds to a lookup table, which the first documents begin afresh.
    pub fn add_to_table(&mut self, name: &str, documents: &[u8], is_first: bool) -> Result<()> {
        let mut request = rawdoc! {"op": "table", "name": name, "is_first": is_first};
        request.append(cstr!("documents"), binary(documents));
        self.ask(&request, |_| format!("loading the lookup table {name} failed")).map(drop)
    }

    /// Calls the job's hook, unless this process has.
    pub fn set_up(&mut self) -> Result<()> {
        self.ask(&rawdoc! {"op": "setup"}, |_| "setup failed".into()).map(drop)
    }

    /// It stops once more than `may_fail` documents have failed.
    pub fn map(
        &mut self,
        documents: &[u8],
        is_batch: bool,
        may_fail: u64,
        pairs: &mut Pairs,
    ) -> Result<Mapped> {
        let mut request = rawdoc! {"op": "map", "is_batch": is_batch, "may_fail": may_fail as i64};
        request.append(cstr!("documents"), binary(documents));
        let on = |prefix: &str, at: usize| match datum::documents(documents).nth(at) {
            Some(Ok(document)) => format!("map failed on {prefix}{}", json::identify(document)),
            _ => "map failed".into(),
        };
        let reply =
            self.ask(&request, |at| on(if is_batch { "the batch that has " } else { "" }, at))?;
        let mut failures = Vec::new();
        for failure in reply.get_array("failures").into_iter().flatten() {
            let failure = failure?.as_document().ok_or_else(garbled)?;
            let at = count(failure, "at")?;
            failures.push((at, Failure::job_code(failure.get_str("error")?).during(on("", at))));
        }
        let (keys, values) =
            (column(reply.get_document("keys")?)?, column(reply.get_document("values")?)?);
        for (key, value) in Datum::all(&keys).zip(Datum::all(&values)) {
            pairs.add(key, value);
        }
        Ok(Mapped { documents: count(&reply, "mapped")?, failures })
    }

    /// One value for each group, back to back. They are finalized if the groups are whole.
    pub fn reduce(&mut self, groups: &Groups, combine: Combine, is_final: bool) -> Result<Vec<u8>> {
        let mut request = rawdoc! {"op": "reduce", "combine": combine.word(), "is_final": is_final};
        request.append(cstr!("groups"), RawBsonRef::Array(&groups.frozen));
        let reply =
            self.ask(&request, |at| match groups.keys.get(at).map(|key| Datum::first(key)) {
                Some(Ok(key)) => format!("reduce failed on the key {key}"),
                _ => "reduce failed".into(),
            })?;
        let mut values = Vec::new();
        reply.get_array("values")?.into_iter().try_for_each(|value| thaw(value?, &mut values))?;
        Ok(values)
    }

    /// `activity` says what failed, given the position in the request that job code had reached.
    fn ask(
        &mut self,
        request: &RawDocument,
        activity: impl Fn(usize) -> String,
    ) -> Result<RawDocumentBuf> {
        let mut at = 0;
        let reply = self.process.exchange(
            request,
            self.pulse,
            self.memory_bytes,
            &mut self.counters,
            &mut at,
        );
        let reply = reply.map_err(|failure| failure.during(activity(at)))?;
        let Ok(error) = reply.get_str("error") else { return Ok(reply) };
        let mut key = Vec::new();
        reply.get("key")?.map(|frozen| thaw(frozen, &mut key)).transpose()?;
        Err(match Datum::first(&key) {
            Ok(key) if reply.get_bool("is_not_combinable").is_ok_and(|it| it) => Failure::new(
                FailureKind::NotCombinable,
                format!("reduce {error} when it takes the values of the key {key} in parts"),
            ),
            Ok(key) => {
                Failure::job_code(error).during(format_args!("reduce failed on the key {key}"))
            }
            Err(_) => Failure::job_code(error).during(activity(0)),
        })
    }
}
