//! Job code in Python. It runs in processes that outlive a task; `host.py` is their side, and has the protocol.

mod pool;
mod process;

use bson::{RawArrayBuf, RawBinaryRef, RawBsonRef, RawDocument, RawDocumentBuf, rawdoc, spec::BinarySubtype};
pub use pool::Pool;
pub use process::Process;
use shardmill_common::{
    Failure, FailureKind, MIB, Result,
    datum::{self, Datum},
    job::{Combine, Python},
    json,
};

use super::{Pulse, program::Counters};

/// Holding more pairs than this would combine little more.
const MAX_HELD_BYTES: usize = 256 * MIB;

/// One task's use of a process.
pub struct Session<'a> {
    pub process: Process,
    pub counters: Counters,
    pulse: &'a Pulse,
    memory_bytes: usize,
}

/// What came of mapping some documents. Their pairs stay in the process until it is flushed.
pub struct Mapped {
    /// Fewer than were sent, if it is full.
    pub documents: usize,
    pub emitted: u64,
    pub is_full: bool,
    /// By the position of the document.
    pub failures: Vec<(usize, Failure)>,
}

/// Keys, each with some or all of its values.
#[derive(Default)]
pub struct Groups {
    frozen: RawArrayBuf,
    pub keys: Vec<Vec<u8>>,
}

impl Groups {
    pub fn push(&mut self, key: Datum, has_partials: bool, values: &[u8]) -> Result<()> {
        let mut frozen = RawArrayBuf::new();
        Datum::all(values).try_for_each(|value| freeze(value).map(|value| frozen.push(value)))?;
        self.frozen.push(RawArrayBuf::from_iter([freeze(key)?, has_partials.into(), RawBsonRef::Array(&frozen)]));
        self.keys.push(key.as_bytes().into());
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.frozen.as_bytes().len()
    }
}

fn binary(bytes: &[u8]) -> RawBsonRef<'_> {
    RawBsonRef::Binary(RawBinaryRef { subtype: BinarySubtype::Generic, bytes })
}

fn freeze(datum: Datum<'_>) -> Result<RawBsonRef<'_>> {
    Ok(match datum.value()? {
        plain @ (RawBsonRef::Int32(_) | RawBsonRef::Double(_) | RawBsonRef::String(_)) => plain,
        _ => binary(datum.as_bytes()),
    })
}

/// Appends a frozen key or value as a datum.
fn thaw(frozen: RawBsonRef, out: &mut Vec<u8>) -> Result<()> {
    match frozen {
        RawBsonRef::Binary(binary) => {
            let unfit = |problem| Failure::job_code(format!("Python made a value that MongoDB cannot hold: {problem}"));
            out.extend_from_slice(datum::checked(binary.bytes).map_err(unfit)?.as_bytes());
        }
        plain => datum::write(plain, out),
    }
    Ok(())
}

fn garbled() -> Failure {
    Failure::internal("Python gave a reply of the wrong form")
}

fn count(reply: &RawDocument, name: &str) -> Result<usize> {
    let number = reply.get(name)?.and_then(|number| number.as_i64().or(number.as_i32().map(i64::from)));
    number.and_then(|number| number.try_into().ok()).ok_or_else(garbled)
}

impl<'a> Session<'a> {
    pub fn begin(process: Process, python: &Python, pulse: &'a Pulse, memory_bytes: usize) -> Result<Self> {
        let mut session = Self { process, counters: Counters::new(), pulse, memory_bytes };
        if !std::mem::replace(&mut session.process.is_loaded, true) {
            let request = rawdoc! {"op": "load", "functions": python.functions.clone()};
            session.ask(&request, |_| "loading the Python functions failed".into())?;
        }
        Ok(session)
    }

    /// Calls the job's hook, unless this process has.
    pub fn set_up(&mut self) -> Result<()> {
        self.ask(&rawdoc! {"op": "setup"}, |_| "setup failed".into()).map(drop)
    }

    /// It stops once more than `may_fail` documents have failed.
    pub fn map(&mut self, documents: &[u8], is_batch: bool, may_fail: u64) -> Result<Mapped> {
        // A flush holds the pairs twice for a moment, and job code needs room too.
        let may_hold = MAX_HELD_BYTES.min(self.memory_bytes / 5) as i64;
        let mut request =
            rawdoc! {"op": "map", "is_batch": is_batch, "may_fail": may_fail as i64, "may_hold": may_hold};
        request.append(bson::raw::cstr!("documents"), binary(documents));
        let on = |prefix: &str, at: usize| match datum::documents(documents).nth(at) {
            Some(Ok(document)) => format!("map failed on {prefix}{}", json::identify(document)),
            _ => "map failed".into(),
        };
        let reply = self.ask(&request, |at| on(if is_batch { "the batch that has " } else { "" }, at))?;
        let mut failures = Vec::new();
        for failure in reply.get_array("failures").into_iter().flatten() {
            let failure = failure?.as_document().ok_or_else(garbled)?;
            let at = count(failure, "at")?;
            failures.push((at, Failure::job_code(failure.get_str("error")?).during(on("", at))));
        }
        let (documents, emitted) = (count(&reply, "mapped")?, count(&reply, "emitted")? as u64);
        Ok(Mapped { documents, emitted, is_full: reply.get_bool("is_full")?, failures })
    }

    /// Gives `take` each key that has been emitted, whether its values have been combined, and those values.
    pub fn flush(&mut self, combine: Combine, mut take: impl FnMut(Datum, bool, &[u8]) -> Result<()>) -> Result<()> {
        let request = rawdoc! {"op": "flush", "combine": combine.word()};
        let reply = self.ask(&request, |_| "combining what map emitted failed".into())?;
        let (mut key, mut values) = (Vec::new(), Vec::new());
        for group in reply.get_array("groups")? {
            let mut parts = group?.as_array().ok_or_else(garbled)?.into_iter();
            let mut next = || parts.next().transpose()?.ok_or_else(garbled);
            key.clear();
            values.clear();
            thaw(next()?, &mut key)?;
            let is_combined = next()?.as_bool().ok_or_else(garbled)?;
            next()?.as_array().ok_or_else(garbled)?.into_iter().try_for_each(|value| thaw(value?, &mut values))?;
            take(Datum::first(&key)?, is_combined, &values)?;
        }
        Ok(())
    }

    /// One value for each group, back to back. They are finalized if the groups are whole.
    pub fn reduce(&mut self, groups: &Groups, combine: Combine, is_final: bool) -> Result<Vec<u8>> {
        let mut request = rawdoc! {"op": "reduce", "combine": combine.word(), "is_final": is_final};
        request.append(bson::raw::cstr!("groups"), RawBsonRef::Array(&groups.frozen));
        let reply = self.ask(&request, |at| match groups.keys.get(at).map(|key| Datum::first(key)) {
            Some(Ok(key)) => format!("reduce failed on the key {key}"),
            _ => "reduce failed".into(),
        })?;
        let mut values = Vec::new();
        reply.get_array("values")?.into_iter().try_for_each(|value| thaw(value?, &mut values))?;
        Ok(values)
    }

    /// `activity` says what failed, given the position in the request that job code had reached.
    fn ask(&mut self, request: &RawDocument, activity: impl Fn(usize) -> String) -> Result<RawDocumentBuf> {
        let mut at = 0;
        let reply = self.process.exchange(request, self.pulse, self.memory_bytes, &mut self.counters, &mut at);
        let reply = reply.map_err(|failure| failure.during(activity(at)))?;
        let Ok(error) = reply.get_str("error") else { return Ok(reply) };
        let mut key = Vec::new();
        reply.get("key")?.map(|frozen| thaw(frozen, &mut key)).transpose()?;
        Err(match Datum::first(&key) {
            Ok(key) if reply.get_bool("is_not_combinable").is_ok_and(|it| it) => Failure::new(
                FailureKind::NotCombinable,
                format!("reduce {error} when it takes the values of the key {key} in parts"),
            ),
            Ok(key) => Failure::job_code(error).during(format_args!("reduce failed on the key {key}")),
            Err(_) => Failure::job_code(error).during(activity(0)),
        })
    }
}
