//! Job code behind one interface. Keys and values cross it as data (see [`shardmill_common::datum`]).

mod builtin;
pub mod combiner;
mod guess;
mod js;
mod lookups;
pub mod native;
pub mod program;
mod pulse;
pub mod python;
mod voice;

use std::{rc::Rc, sync::Arc};

use bson::RawDocument;
pub use guess::Guess;
pub use js::{Library, ShellCall, check_syntax, run_as_shell, script_of_functions};
pub use lookups::Lookups;
pub use pulse::Pulse;
use shardmill_common::{
    Failure, Result,
    datum::Datum,
    job::{Code, Job},
    plan::Inherited,
};

use crate::{Functions, budget::Budget};

pub type Documents<'a, 'd> = &'a mut dyn Iterator<Item = Result<&'d RawDocument>>;

pub trait Runtime {
    fn abilities(&self) -> Abilities;

    /// Says that the documents to come have only the guessed fields.
    fn expect_only(&mut self, _guess: Rc<Guess>) -> Result<()> {
        Err(Failure::internal("only JavaScript can check a guess at its fields"))
    }

    /// Gives map the tables that its stage may look up.
    fn offer(&mut self, _tables: Rc<Lookups>) -> Result<()> {
        Ok(())
    }

    /// Maps documents until they end or `pairs` is full. It commits the pairs of each that succeeds.
    fn map(&mut self, documents: Documents, pairs: &mut Pairs) -> Result<()>;

    /// Reduces a key's values to one.
    fn reduce(&mut self, key: Datum, values: &mut dyn ValueStream) -> Result<Vec<u8>>;

    /// Whether all that reduce adds up in `value` is numbers.
    fn is_term(&self, _value: Datum) -> bool {
        false
    }

    fn finalize(&mut self, _key: Datum, value: Vec<u8>) -> Result<Vec<u8>> {
        Ok(value)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Abilities {
    pub has_reduce: bool,
    /// Whether reduce takes its values one by one, rather than all in memory.
    pub streams: bool,
    /// Whether reduce sees the last of its values first.
    pub reverses: bool,
    /// Whether reduce can take its own output. `None` if only a test can tell.
    pub combines: Option<bool>,
    /// What reduce is known to add up, if it does nothing else.
    pub adds: Option<Terms>,
}

#[derive(Clone, Copy)]
pub enum Terms {
    Numbers,
    /// The numbers in the fields of documents.
    Fields,
}

pub fn load(
    job: &Job,
    inherited: &Inherited,
    functions: &Functions,
    budget: Budget,
    pulse: &Arc<Pulse>,
) -> Result<Box<dyn Runtime>> {
    match &job.code {
        Code::JavaScript { name, source, scope } => {
            let (settings, stored, shortcuts) = (&job.parameters, &inherited.stored, job.shortcuts);
            let script = js::Script { name, source, scope, settings, stored, shortcuts };
            Ok(Box::new(js::JavaScript::load(&script, budget.heap_bytes(), pulse)?))
        }
        Code::Native { mapper, reducer } => {
            Ok(Box::new(functions.load(mapper, reducer.as_deref(), &job.parameters)?))
        }
        Code::Copy | Code::Programs(_) | Code::Python(_) | Code::Pig(_) => {
            Ok(Box::new(NoFunctions))
        }
    }
}

/// The runtime of a job whose code, if it has any, is not in this process.
pub struct NoFunctions;

impl Runtime for NoFunctions {
    fn abilities(&self) -> Abilities {
        Abilities::default()
    }

    fn map(&mut self, _: Documents, _: &mut Pairs) -> Result<()> {
        Err(Failure::internal("a job with no functions was asked to map"))
    }

    fn reduce(&mut self, _: Datum, _: &mut dyn ValueStream) -> Result<Vec<u8>> {
        Err(Failure::internal("a job with no functions was asked to reduce"))
    }
}

/// One key's values, a few at a time.
pub trait ValueStream {
    /// Data back to back, or `None` when there are no more.
    fn next_chunk(&mut self) -> Result<Option<&[u8]>>;

    /// Whether any value given so far came out of the combiner.
    fn had_partials(&self) -> bool {
        false
    }
}

impl ValueStream for Option<&[u8]> {
    fn next_chunk(&mut self) -> Result<Option<&[u8]>> {
        Ok(self.take())
    }
}

/// What map has emitted: keys and values, in turn.
#[derive(Default)]
pub struct Pairs {
    bytes: Vec<u8>,
    count: u64,
    /// The length and the count after the last whole document.
    committed: (usize, u64),
    limit_bytes: usize,
}

impl Pairs {
    /// Small enough to stay in the processor's cache until the pairs are grouped.
    const FULL_BYTES: usize = 64 * 1024;

    /// One document may take the buffer past full, up to `limit_bytes`.
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, ..Self::default() }
    }

    /// Adds the key and the value that `write` appends, or neither if it fails.
    pub fn push<E>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<(), E> {
        let length = self.bytes.len();
        write(&mut self.bytes)
            .map(|()| self.count += 1)
            .inspect_err(|_| self.bytes.truncate(length))
    }

    pub fn add(&mut self, key: Datum, value: Datum) {
        [key, value].iter().for_each(|datum| self.bytes.extend_from_slice(datum.as_bytes()));
        self.count += 1;
    }

    pub fn commit(&mut self) {
        self.committed = (self.bytes.len(), self.count);
    }

    /// Forgets what was emitted for a document that then failed.
    pub fn roll_back(&mut self) {
        self.bytes.truncate(self.committed.0);
        self.count = self.committed.1;
    }

    /// Says so if one document has emitted more than there is memory for.
    #[inline]
    pub fn overflow(&self) -> Option<String> {
        let limit = || bytesize::ByteSize(self.limit_bytes as u64);
        (self.bytes.len() > self.limit_bytes).then(|| {
            format!("one document emitted more than {}; raise the worker's --memory", limit())
        })
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= Self::FULL_BYTES
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = (Datum<'_>, Datum<'_>)> {
        let mut data = Datum::all(&self.bytes);
        std::iter::from_fn(move || data.next().zip(data.next()))
    }

    pub fn clear(&mut self) {
        self.committed = (0, 0);
        self.roll_back();
    }
}
