//! Uses a reducer on part of a key's values, and checks that this changes nothing.
//!
//! An unsharded server calls reduce once for each key, so a job that counts by `values.length`
//! works there. Combining would silently turn it into a wrong one. A reducer that nobody vouches
//! for is therefore checked as it is used. If it fails the check, the failure is
//! [`NotCombinable`](FailureKind::NotCombinable), and the job starts again without combining.

mod agree;
mod check;

use shardmill_common::{
    Failure, FailureKind, Result,
    datum::{self, Datum},
    job::Combine,
};

use crate::{
    context::ReduceContext,
    fold::Fold,
    reducer::{CallStyle, Combinable, Equality, ReduceCall, Reducer},
};

/// A key's values are combined whenever this many, or this much, have gathered.
const DUE_AT_COUNT: u32 = 1024;
const DUE_AT_BYTES: usize = 256 * 1024;
/// Fewer values than this cost less to shuffle than to combine and check.
const WORTHWHILE_COUNT: u32 = 16;
/// The most values in one of many calls made at once. Their objects stay in the processor's cache.
const BULK_CALL_BYTES: usize = 64 * 1024;

/// How and when one task may use its reducer on parts. It holds no job code.
#[derive(Clone, Debug)]
pub struct Combiner {
    /// How to compare results, if the reducer must be checked.
    check: Option<Equality>,
    style: CallStyle,
    fold: Option<Fold>,
}

/// Some of a key's values.
#[derive(Clone, Copy)]
pub struct PartialGroup<'a> {
    pub key: Datum<'a>,
    /// Back to back.
    pub values: &'a [u8],
    /// A reducer may treat keys differently, so it is checked on each. A map spares the check for
    /// a key that it has combined before.
    pub is_checked: bool,
}

/// A key's values, few enough for one call.
pub struct Gathered {
    pub values: Vec<u8>,
    /// Some came out of the reducer, so the last call is one to [`Combiner::combine`] too.
    pub has_partials: bool,
}

impl Combiner {
    /// `None` if there is to be no combining.
    pub fn choose(setting: Combine, reducer: &dyn Reducer) -> Option<Self> {
        let info = reducer.info();
        let check = match (setting, info.combinable) {
            (Combine::Never, _) | (_, Combinable::No) => return None,
            (Combine::Always, _) | (_, Combinable::Yes) => None,
            (Combine::Auto, Combinable::Unknown(equality)) => Some(equality),
        };
        Some(Self { check, style: info.style, fold: info.fold })
    }

    /// What a sorter may do in place of keeping a key's second value.
    pub fn fold(&self) -> Option<&Fold> {
        self.fold.as_ref()
    }

    /// Whether a key's fresh values should be combined at once, rather than at the next spill.
    #[inline]
    pub fn is_due(&self, count: u32, bytes: usize) -> bool {
        let is_large = count >= DUE_AT_COUNT || bytes >= DUE_AT_BYTES;
        is_large && self.is_worthwhile(count) && self.style != CallStyle::Bulk
    }

    /// Whether a key's fresh values should be combined before they are spilled or shuffled.
    #[inline]
    pub fn is_worthwhile(&self, count: u32) -> bool {
        count >= WORTHWHILE_COUNT
    }

    /// Gives for each group one or more partial results, back to back, that stand for its values.
    /// It is cheapest when given many groups at once.
    pub fn shrink(
        &self,
        reducer: &mut dyn Reducer,
        groups: &[PartialGroup],
    ) -> Result<Vec<Vec<u8>>> {
        if self.style != CallStyle::Bulk {
            return self.combine(reducer, groups);
        }
        let mut pieces = Vec::new();
        let mut owners = Vec::new();
        for (owner, group) in groups.iter().enumerate() {
            for values in datum::runs(group.values, BULK_CALL_BYTES) {
                pieces.push(PartialGroup { values, ..*group });
                owners.push(owner);
            }
        }
        let mut partials = vec![Vec::new(); groups.len()];
        for (owner, partial) in owners.into_iter().zip(self.combine(reducer, &pieces)?) {
            partials[owner].extend(partial);
        }
        Ok(partials)
    }

    /// Reduces each group to exactly one value.
    pub fn combine(
        &self,
        reducer: &mut dyn Reducer,
        groups: &[PartialGroup],
    ) -> Result<Vec<Vec<u8>>> {
        let is_doubted = |group: &PartialGroup| self.check.is_some() && !self.is_sum(group.values);
        let is_in_doubt: Vec<bool> = groups.iter().map(is_doubted).collect();
        let calls: Vec<_> = groups.iter().map(PartialGroup::call).collect();
        let results = reducer.reduce_all(&calls).map_err(|failed| {
            match (groups.get(failed.position), is_in_doubt.get(failed.position)) {
                (Some(group), Some(true)) => check::blame_combining(group.key, failed.failure),
                _ => failed.failure,
            }
        })?;
        if let Some(equality) = self.check {
            let mut trials = Vec::new();
            for (position, group) in groups.iter().enumerate() {
                if is_in_doubt[position] && !group.is_checked {
                    trials.push(check::Trial::new(group.call(), &results[position])?);
                }
            }
            check::run(reducer, equality, trials)?;
        }
        Ok(results)
    }

    /// Only checks the reducer on these groups, for a caller that then reduces them itself.
    pub fn check(&self, reducer: &mut dyn Reducer, groups: &[PartialGroup]) -> Result<()> {
        if self.check.is_some() {
            self.combine(reducer, groups)?;
        }
        Ok(())
    }

    /// Reads the values of the task's current key, and combines them whenever they take
    /// `part_bytes`. `check_size` sees how much is held before each read, and may refuse it.
    pub fn gather(
        &self,
        reducer: &mut dyn Reducer,
        key: Datum,
        task: &mut dyn ReduceContext,
        part_bytes: usize,
        check_size: &dyn Fn(usize) -> Result<()>,
    ) -> Result<Gathered> {
        let mut values = Vec::new();
        let mut combined_bytes = 0;
        while let Some(chunk) = task.next_values(0)? {
            // Doubling keeps a reducer that collects its values from taking quadratic time.
            if values.len() >= part_bytes.max(2 * combined_bytes) {
                values = self.combine_one(reducer, key, &values)?;
                combined_bytes = values.len();
            }
            check_size(values.len())?;
            values.extend_from_slice(chunk);
        }
        // `"a" + 1 + 1` is not `"a" + 2`.
        if self.check.is_some() && task.had_partials() && self.mixes_terms(&values) {
            let problem = format!("reduce adds numbers to other values under the key {key}");
            return Err(Failure::new(FailureKind::NotCombinable, problem));
        }
        Ok(Gathered { values, has_partials: combined_bytes > 0 || task.had_partials() })
    }

    pub(crate) fn combine_one(
        &self,
        reducer: &mut dyn Reducer,
        key: Datum,
        values: &[u8],
    ) -> Result<Vec<u8>> {
        let group = PartialGroup { key, values, is_checked: false };
        let result = self.combine(reducer, &[group])?.pop();
        result.ok_or_else(|| Failure::internal("a reducer gave no result"))
    }

    /// A sum of numbers needs no check.
    fn is_sum(&self, values: &[u8]) -> bool {
        let Some(fold) = &self.fold else { return false };
        Datum::all(values).all(|value| fold.is_term(value))
    }

    fn mixes_terms(&self, values: &[u8]) -> bool {
        let Some(fold) = &self.fold else { return false };
        Datum::all(values).any(|value| fold.is_term(value)) && !self.is_sum(values)
    }
}

impl<'a> PartialGroup<'a> {
    fn call(&self) -> ReduceCall<'a> {
        ReduceCall { key: self.key, values: self.values }
    }
}
