//! Tries whether a reducer gives the same result when it takes its values in parts.
//!
//! It is no proof, and is only for a key whose values cannot be given to the reducer at once.

use shardmill_common::{Failure, FailureKind, Result, datum::Datum, key};

use super::agree::agree;
use crate::reducer::{Equality, Reducer};

pub const ADVICE: &str =
    "raise the worker's --memory, or write a reduce that can take its own results";

/// Reduces `values`, and fails if the reducer is found out on them.
pub fn reduce_and_check(
    reducer: &mut dyn Reducer,
    equality: Equality,
    key: Datum,
    values: &[u8],
) -> Result<Vec<u8>> {
    let mut check = ReducerCheck { reducer, equality, key, values };
    let problem = match check.run() {
        Ok(Some(whole)) => return Ok(whole),
        Ok(None) => "gives another result".into(),
        Err(failure) if failure.kind == FailureKind::JobCode => format!("fails ({failure})"),
        Err(failure) => return Err(failure),
    };
    let message = format!(
        "the key {key} has more values than fit in memory, and reduce {problem} when it takes \
         them in parts"
    );
    Err(Failure::job_code(message).advise(ADVICE))
}

struct ReducerCheck<'a> {
    reducer: &'a mut dyn Reducer,
    equality: Equality,
    key: Datum<'a>,
    values: &'a [u8],
}

impl ReducerCheck<'_> {
    /// The result for all the values, if the reducer passes.
    fn run(&mut self) -> Result<Option<Vec<u8>>> {
        let values = self.values;
        let whole = self.reduce(&[values])?;
        let again = self.reduce(&[&whole])?;
        if !self.keeps_its_type(&whole)? || !self.agree(&whole, &again)? {
            return Ok(None);
        }

        // A plain mean survives equal values, so `b` is another if any differs.
        let a = Datum::first(values)?.as_bytes();
        let b = Datum::all(values).map(Datum::as_bytes).find(|value| *value != a).unwrap_or(a);
        // A mode or a median may give `a` both times, so it is also tried the other way round.
        for (first, second) in [([a, a].concat(), b.to_vec()), (a.to_vec(), [b, b].concat())] {
            let at_once = self.reduce(&[&first, &second])?;
            if !self.agrees_in_two_parts(&at_once, &first, &second)? {
                return Ok(None);
            }
        }

        let third = Datum::all(values).take(Datum::all(values).count().div_ceil(3));
        let (few, many) = values.split_at(third.map(|value| value.as_bytes().len()).sum());
        let passes = many.is_empty() || self.agrees_in_two_parts(&whole, few, many)?;
        Ok(passes.then_some(whole))
    }

    fn agrees_in_two_parts(&mut self, at_once: &[u8], first: &[u8], second: &[u8]) -> Result<bool> {
        let first = self.reduce(&[first])?;
        let second = self.reduce(&[second])?;
        let in_parts = self.reduce(&[&first, &second])?;
        self.agree(at_once, &in_parts)
    }

    /// One that turns numbers into a verdict may agree with itself on every small part, and still
    /// not on the whole.
    fn keeps_its_type(&self, result: &[u8]) -> Result<bool> {
        let rank = key::rank(Datum::first(result)?.value()?);
        Ok(Datum::all(self.values).any(|value| value.value().is_ok_and(|it| key::rank(it) == rank)))
    }

    fn reduce(&mut self, values: &[&[u8]]) -> Result<Vec<u8>> {
        self.reducer.reduce(self.key, &mut Some(&values.concat()[..]))
    }

    fn agree(&self, expected: &[u8], found: &[u8]) -> Result<bool> {
        if expected == found {
            return Ok(true);
        }
        let terms = Datum::all(self.values).map(Datum::value).collect::<Result<Vec<_>>>()?;
        let [expected, found] = [expected, found].map(|it| Datum::first(it).and_then(Datum::value));
        Ok(agree(self.equality, expected?, found?, &terms))
    }
}
