//! A reduce that makes one value of many, and what is known about it.

use shardmill_common::{Failure, Result, datum::Datum};

use crate::fold::Fold;

/// The reduce of `mapReduce`: a function from a key and its values to one value.
///
/// Unlike [`Runtime::reduce`](crate::Runtime::reduce) it writes nothing, so it may be called at any
/// time, for any key, and more than once for the same values. Each result is a datum.
pub trait Reducer: 'static {
    fn info(&self) -> ReducerInfo;

    /// The code may see the values in another order than they come in.
    fn reduce(&mut self, key: Datum, values: &mut dyn ValueStream) -> Result<Vec<u8>>;

    /// The same, for values whose positions have a meaning.
    fn reduce_in_order(&mut self, key: Datum, values: &[u8]) -> Result<Vec<u8>> {
        self.reduce(key, &mut Some(values))
    }

    /// Makes many calls, and gives their results in order. Code that is costly to call overrides
    /// it.
    fn reduce_all(&mut self, calls: &[ReduceCall]) -> Result<Vec<Vec<u8>>, CallFailure> {
        let mut results = Vec::with_capacity(calls.len());
        for (position, call) in calls.iter().enumerate() {
            let result = self.reduce(call.key, &mut Some(call.values));
            results.push(result.map_err(|failure| CallFailure { position, failure })?);
        }
        Ok(results)
    }

    /// Makes a key's result of the value that all of its values were reduced to.
    fn finalize(&mut self, _key: Datum, value: Vec<u8>) -> Result<Vec<u8>> {
        Ok(value)
    }

    /// For the output mode `reduce`: makes one result of a key's stored one and its new one.
    fn fold_stored(&mut self, key: Datum, stored: Datum, new: Datum) -> Result<Vec<u8>> {
        let both = [stored.as_bytes(), new.as_bytes()].concat();
        let reduced = self.reduce_in_order(key, &both)?;
        self.finalize(key, reduced)
    }
}

#[derive(Clone, Copy)]
pub struct ReduceCall<'a> {
    pub key: Datum<'a>,
    /// Back to back.
    pub values: &'a [u8],
}

/// The first of several calls that failed.
#[derive(Debug)]
pub struct CallFailure {
    pub position: usize,
    pub failure: Failure,
}

#[derive(Clone, Debug)]
pub struct ReducerInfo {
    pub combinable: Combinable,
    pub style: CallStyle,
    pub equality: Equality,
    /// What it does, if that is a sum and the job allows shortcuts.
    pub sum: Option<Fold>,
}

/// Whether a reducer can take its own results among its values.
#[derive(Clone, Debug, PartialEq)]
pub enum Combinable {
    /// Its author says so.
    Yes,
    No,
    /// Its code shows that it can, as long as its values are terms of this fold.
    Proven(Fold),
    Unknown,
}

/// When a language takes two values for the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Equality {
    /// Their types must match, and so must the order of their fields.
    Exact,
    /// Neither the type of a number nor the order of fields counts.
    ByValue,
}

/// How a reducer is best given its values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallStyle {
    /// It reads them one by one, so there may be any number.
    Streaming,
    /// It holds them all in memory.
    InMemory,
    /// So too, and a call costs so much that many should be made at once.
    Bulk,
}

/// One key's values, a few at a time.
pub trait ValueStream {
    /// Data back to back, or `None` when there are no more.
    fn next_chunk(&mut self) -> Result<Option<&[u8]>>;
}

impl ValueStream for Option<&[u8]> {
    fn next_chunk(&mut self) -> Result<Option<&[u8]>> {
        Ok(self.take())
    }
}
