//! Tries whether a reducer gives the same result when it takes its values in parts.
//!
//! Many keys are tried side by side, a step at a time, so that each step is one batch of calls.

use bson::RawBsonRef;
use shardmill_common::{Failure, FailureKind, Result, datum::Datum, key};

use super::agree::agree;
use crate::reducer::{Equality, ReduceCall, Reducer};

/// Some of one key's values, and what the reducer made of them in one call.
pub struct Trial<'a> {
    key: Datum<'a>,
    values: &'a [u8],
    whole: &'a [u8],
    count: usize,
    /// The first value.
    a: &'a [u8],
    /// Another, if any differs, since a plain mean survives equal values.
    b: &'a [u8],
}

impl<'a> Trial<'a> {
    pub fn new(call: ReduceCall<'a>, whole: &'a [u8]) -> Result<Self> {
        let ReduceCall { key, values } = call;
        let a = Datum::first(values)?.as_bytes();
        let b = Datum::all(values).map(Datum::as_bytes).find(|value| *value != a).unwrap_or(a);
        Ok(Self { key, values, whole, count: Datum::all(values).count(), a, b })
    }

    /// One that turns numbers into a verdict may agree with itself on every small part, and still
    /// not on the whole.
    fn keeps_its_type(&self) -> bool {
        let rank = |value: Datum| value.value().map(key::rank).ok();
        let rank_of_whole = Datum::first(self.whole).ok().and_then(rank);
        Datum::all(self.values).any(|value| rank(value) == rank_of_whole)
    }

    /// The first third of the values, and the rest.
    fn split(&self) -> (&'a [u8], &'a [u8]) {
        let few = Datum::all(self.values).take(self.count.div_ceil(3));
        self.values.split_at(few.map(|value| value.as_bytes().len()).sum())
    }
}

/// Fails with the first key on which the reducer is found out.
pub fn run(reducer: &mut dyn Reducer, equality: Equality, trials: Vec<Trial>) -> Result<()> {
    if let Some(trial) = trials.iter().find(|trial| !trial.keeps_its_type()) {
        return Err(not_combinable(trial.key, "gives another result"));
    }
    let mut check = ReducerCheck { reducer, equality, trials };

    // reduce([whole]) = whole
    let again = check.reduce(|_, trial| trial.whole.to_vec())?;
    check.expect(&again, |_, trial| trial.whole.to_vec())?;
    check.trials.retain(|trial| trial.count >= 2);

    // reduce([reduce([a, a]), b]) = reduce([a, a, b])
    let doubled = check.reduce(|_, trial| [trial.a, trial.a].concat())?;
    let at_once = check.reduce(|_, trial| [trial.a, trial.a, trial.b].concat())?;
    let in_parts = check.reduce(|at, trial| [&doubled[at], trial.b].concat())?;
    check.expect(&in_parts, |at, _| at_once[at].clone())?;

    // A mode or a median may give `a` both times there, so the same is tried the other way round.
    let (varied, uniform) = check.trials.into_iter().partition(|trial| trial.a != trial.b);
    check.trials = varied;
    let doubled = check.reduce(|_, trial| [trial.b, trial.b].concat())?;
    let at_once = check.reduce(|_, trial| [trial.a, trial.b, trial.b].concat())?;
    let in_parts = check.reduce(|at, trial| [trial.a, &doubled[at]].concat())?;
    check.expect(&in_parts, |at, _| at_once[at].clone())?;
    check.trials.extend(uniform);

    // reduce([reduce(few), reduce(many)]) = whole
    let few = check.reduce(|_, trial| trial.split().0.to_vec())?;
    let many = check.reduce(|_, trial| trial.split().1.to_vec())?;
    let in_parts = check.reduce(|at, _| [&few[at][..], &many[at]].concat())?;
    check.expect(&in_parts, |_, trial| trial.whole.to_vec())
}

struct ReducerCheck<'a, 'r> {
    reducer: &'r mut dyn Reducer,
    equality: Equality,
    trials: Vec<Trial<'a>>,
}

impl ReducerCheck<'_, '_> {
    /// Calls the reducer once for each trial, on the values that `values` gives for it.
    fn reduce(&mut self, values: impl Fn(usize, &Trial) -> Vec<u8>) -> Result<Vec<Vec<u8>>> {
        if self.trials.is_empty() {
            return Ok(Vec::new());
        }
        let trials = self.trials.iter();
        let values: Vec<_> = trials.enumerate().map(|(at, trial)| values(at, trial)).collect();
        let mut calls = Vec::with_capacity(values.len());
        for (trial, values) in self.trials.iter().zip(&values) {
            calls.push(ReduceCall { key: trial.key, values });
        }
        self.reducer.reduce_all(&calls).map_err(|failed| match calls.get(failed.position) {
            Some(call) => blame_combining(call.key, failed.failure),
            None => failed.failure,
        })
    }

    fn expect(
        &self,
        results: &[Vec<u8>],
        expected: impl Fn(usize, &Trial) -> Vec<u8>,
    ) -> Result<()> {
        for (at, (trial, result)) in self.trials.iter().zip(results).enumerate() {
            let expected = expected(at, trial);
            if *result == expected {
                continue;
            }
            let terms = Datum::all(trial.values).map(Datum::value).collect::<Result<Vec<_>>>()?;
            if !agree(self.equality, value_of(&expected)?, value_of(result)?, &terms) {
                return Err(not_combinable(trial.key, "gives another result"));
            }
        }
        Ok(())
    }
}

fn value_of(datum: &[u8]) -> Result<RawBsonRef<'_>> {
    Datum::first(datum)?.value()
}

/// A reducer that throws on part of a key's values might not on all of them.
pub fn blame_combining(key: Datum, failure: Failure) -> Failure {
    if failure.kind == FailureKind::JobCode { not_combinable(key, "throws") } else { failure }
}

fn not_combinable(key: Datum, problem: &str) -> Failure {
    let message = format!("reduce {problem} when it takes the values of the key {key} in parts");
    Failure::new(FailureKind::NotCombinable, message)
}
