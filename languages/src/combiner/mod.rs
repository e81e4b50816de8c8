//! Uses a reducer on part of a key's values, where that is known to change nothing.
//!
//! An unsharded server calls reduce once for each key, so a job that counts by `values.length`
//! works there. Combining would silently turn it into a wrong one. So a reducer is combined only if
//! somebody vouches for it, or if its code shows a [`Fold`] and its values are terms of that. If a
//! key turns out to have other values too, the failure is
//! [`NotCombinable`](FailureKind::NotCombinable), and the job starts again without combining.

mod agree;
mod check;
mod gather;
mod spool;

pub use gather::{Gathered, Gatherer};
use shardmill_common::{
    Failure, FailureKind, Result,
    datum::{self, Datum},
    job::Combine,
};

use crate::{
    fold::Fold,
    reducer::{CallStyle, Combinable, ReduceCall, Reducer},
};

/// A key's values are combined whenever this many, or this much, have gathered.
const DUE_AT_COUNT: u32 = 1024;
const DUE_AT_BYTES: usize = 256 * 1024;
/// Fewer values than this cost less to shuffle than to combine.
const WORTHWHILE_COUNT: u32 = 16;
/// The most values in one of many calls made at once. Their objects stay in the processor's cache.
const BULK_CALL_BYTES: usize = 64 * 1024;

/// How and when one map may use its reducer on parts. It holds no job code.
#[derive(Clone, Debug)]
pub struct Combiner {
    /// The fold whose terms alone may be combined, unless somebody vouches for the reducer.
    proof: Option<Fold>,
    style: CallStyle,
    sum: Option<Fold>,
}

impl Combiner {
    /// `None` if there is to be no combining.
    pub fn choose(setting: Combine, reducer: &dyn Reducer) -> Option<Self> {
        let info = reducer.info();
        let proof = match (setting, info.combinable) {
            (Combine::Never, _) | (_, Combinable::No) => return None,
            (Combine::Always, _) | (_, Combinable::Yes) => None,
            (Combine::Auto, Combinable::Proven(fold)) => Some(fold),
            (Combine::Auto, Combinable::Unknown) => return None,
        };
        Some(Self { proof, style: info.style, sum: info.sum })
    }

    /// What a sorter may do in place of keeping a key's second value.
    pub fn sum(&self) -> Option<&Fold> {
        self.sum.as_ref()
    }

    /// Whether `values`, which lie back to back, may be reduced along with partial results.
    pub fn takes_all(&self, values: &[u8]) -> bool {
        self.proof.as_ref().is_none_or(|fold| fold.takes_all(values))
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

    /// Gives for each group one or more partial results, back to back, that stand for its values,
    /// or `None` if those must stay as they are. It is cheapest when given many groups at once.
    pub fn shrink(
        &self,
        reducer: &mut dyn Reducer,
        groups: &[ReduceCall],
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let call_bytes = if self.style == CallStyle::Bulk { BULK_CALL_BYTES } else { usize::MAX };
        let mut calls = Vec::new();
        let mut owners = Vec::new();
        for (owner, group) in groups.iter().enumerate() {
            if self.takes_all(group.values) {
                for values in datum::runs(group.values, call_bytes) {
                    calls.push(ReduceCall { values, ..*group });
                    owners.push(owner);
                }
            }
        }
        let results = reducer.reduce_all(&calls).map_err(|failed| {
            match calls.get(failed.position) {
                // A partial sum may be too large for BSON, where the final result is not.
                Some(call)
                    if self.proof.is_some() && failed.failure.kind == FailureKind::JobCode =>
                {
                    not_combinable(call.key, "fails on some of the values")
                }
                _ => failed.failure,
            }
        })?;
        let mut partials = vec![None; groups.len()];
        for (owner, partial) in owners.into_iter().zip(results) {
            partials[owner].get_or_insert_with(Vec::new).extend(partial);
        }
        Ok(partials)
    }
}

fn not_combinable(key: Datum, problem: &str) -> Failure {
    Failure::new(FailureKind::NotCombinable, format!("reduce {problem} of the key {key}"))
}
