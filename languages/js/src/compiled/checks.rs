//! Asks QuickJS about a script's globals, through `checks.js`.

use rquickjs::{Array, Ctx, Function, Value, function::IntoArgs};

use super::program::SourceFunction;
use crate::{
    encode::{self, Undefined},
    realm::{self, ask},
};

/// A guard's check costs as much as about so many calls save, and one more for so many bytes.
const CALLS_PER_CHECK: u64 = 32;
const CONSTANT_BYTES_PER_CALL: usize = 16;
/// So that a few odd documents at the start do not end the tier.
const CALLS_ON_CREDIT: u64 = 10_000;

/// Notices if a call that QuickJS has made has changed what the compiled code relies on.
pub struct Guard {
    helpers: Vec<SourceFunction>,
    /// Of the constants.
    names: Vec<String>,
    /// Their values, as an array in a datum.
    snapshot: Vec<u8>,
    /// In calls.
    cost_so_far: u64,
}

/// Call this when a context has all its built-ins, and before any of the script runs.
pub fn note_builtins(ctx: &Ctx) -> rquickjs::Result<()> {
    realm::helper(ctx, "noteBuiltIns")?.call(())
}

/// Whether `function` is the one whose `text` was analysed, and every built-in is the original.
pub fn is_as_written<'js>(ctx: &Ctx<'js>, function: &Function<'js>, text: &str) -> bool {
    holds(ctx, "areBuiltInsOriginal", ()) && holds(ctx, "hasText", (function.clone(), text))
}

impl Guard {
    pub fn new(helpers: Vec<SourceFunction>, names: Vec<String>, snapshot: Vec<u8>) -> Self {
        Self { helpers, names, snapshot, cost_so_far: 0 }
    }

    /// It also fails once its checks have cost more than the compiled `calls` have saved.
    pub fn holds(&mut self, ctx: &Ctx, calls: u64) -> bool {
        self.cost_so_far +=
            CALLS_PER_CHECK + (self.snapshot.len() / CONSTANT_BYTES_PER_CALL) as u64;
        self.cost_so_far <= calls + CALLS_ON_CREDIT
            && holds(ctx, "areBuiltInsOriginal", ())
            && are_as_written(ctx, &self.helpers)
            && snapshot(ctx, &self.names).is_some_and(|now| now == self.snapshot)
    }
}

pub(super) fn are_as_written(ctx: &Ctx, helpers: &[SourceFunction]) -> bool {
    helpers.iter().all(|it| holds(ctx, "namesFunction", (&it.name, &it.text)))
}

/// `None` unless BSON can say all that there is to those globals.
pub(super) fn snapshot(ctx: &Ctx, names: &[String]) -> Option<Vec<u8>> {
    let values: Value = ask::<Option<Array>>(ctx, "plainValues", (names.to_vec(),))??.into_value();
    encode::encoded_with(ctx, &values, Undefined::Kept).inspect_err(|_| drop(ctx.catch())).ok()
}

pub(super) fn holds<'js>(ctx: &Ctx<'js>, question: &str, arguments: impl IntoArgs<'js>) -> bool {
    ask(ctx, question, arguments) == Some(true)
}
