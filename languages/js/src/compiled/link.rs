//! Holds a program against what its script came to when QuickJS ran it.
//!
//! The syntax tree cannot show which function a variable ends up with, what a constant is, or that
//! no built-in was replaced. `link.js` looks at those.

use std::collections::HashSet;

use jiff::tz::TimeZone;
use rquickjs::{Array, Ctx, FromJs, Function, Value, function::IntoArgs};
use shardmill_common::datum::Datum;
use shardmill_languages::TaskEnvironment;

use super::{
    CompiledCode,
    machine::Surroundings,
    program::{Program, SourceFunction},
    regex::Regex,
    values::{Arena, Constant},
};
use crate::{
    encode::{self, Undefined},
    realm,
};

/// A guard's check costs as much as about so many calls save, and one more for so many bytes.
const CALLS_PER_CHECK: u64 = 32;
const CONSTANT_BYTES_PER_CALL: usize = 16;
/// So that a few odd documents at the start do not end the tier.
const CALLS_ON_CREDIT: u64 = 10_000;

pub enum LinkedConstant {
    Data(Constant),
    Regex(Regex),
}

pub struct Linker<'l, 'js> {
    pub ctx: &'l Ctx<'js>,
    pub environment: &'l TaskEnvironment,
    pub zone: Option<TimeZone>,
    /// Whether code that the program does not know may run between its calls.
    pub shares_context: bool,
}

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

impl<'js> Linker<'_, 'js> {
    /// `roles` are the functions that `program` was meant to be. `None` if it does not fit.
    pub fn link(&self, program: Program, roles: &[Function<'js>]) -> Option<CompiledCode> {
        let ctx = self.ctx;
        let (own, helpers): (Vec<_>, Vec<_>) = program.sources.iter().partition(|it| it.is_role);
        let helpers: Vec<_> = helpers.into_iter().cloned().collect();
        let fits = own.len() == roles.len()
            && own.iter().zip(roles).all(|(own, role)| is_as_written(ctx, role, &own.text))
            && are_as_written(ctx, &helpers)
            && program.scratch.iter().all(|name| holds(ctx, "canBeScratch", (name,)));
        if !fits {
            return None;
        }

        let mut constants = Vec::new();
        let mut data = Vec::new();
        for (name, slot) in &program.constants {
            match ask::<Option<Vec<String>>>(ctx, "regexNamed", (name,))?.as_deref() {
                Some([pattern, flags]) => {
                    constants
                        .push((*slot, LinkedConstant::Regex(Regex::compile(ctx, pattern, flags)?)));
                }
                _ => data.push((name.clone(), *slot)),
            }
        }
        let (names, slots): (Vec<_>, Vec<_>) = data.into_iter().unzip();
        let snapshot = snapshot(ctx, &names)?;
        // A copy takes a few times the room of its BSON.
        let limit_bytes = (self.environment.heap_bytes / 2).checked_sub(8 * snapshot.len())?;
        let Constant::Array(values) = Constant::of(Datum::first(&snapshot).ok()?.value().ok()?)?
        else {
            return None;
        };
        let has_objects = values.iter().any(|constant| !constant.value().is_primitive());
        constants.extend(slots.into_iter().zip(values.into_iter().map(LinkedConstant::Data)));

        let may_disturb = program.changes_objects
            && (has_objects || program.computes_names || program.reaches_globals);
        let needs_guard = may_disturb || self.shares_context;
        let regexes = program.regexes.iter().map(|it| Regex::compile(ctx, &it.pattern, &it.flags));
        Some(CompiledCode {
            constants,
            roles: own.iter().map(|role| role.id).collect(),
            guard: needs_guard.then_some(Guard { helpers, names, snapshot, cost_so_far: 0 }),
            arena: Arena::default(),
            limit_bytes,
            watchdog: self.environment.watchdog.clone(),
            log: self.environment.log.clone(),
            calls: 0,
            surroundings: Surroundings {
                regexes: regexes.collect::<Option<_>>()?,
                inherited: ask::<HashSet<String>>(ctx, "inheritedNames", ())?,
                zone: self.zone.clone(),
                program,
            },
        })
    }
}

impl Guard {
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

fn are_as_written(ctx: &Ctx, helpers: &[SourceFunction]) -> bool {
    helpers.iter().all(|it| holds(ctx, "namesFunction", (&it.name, &it.text)))
}

/// `None` unless BSON can say all that there is to those globals.
fn snapshot(ctx: &Ctx, names: &[String]) -> Option<Vec<u8>> {
    let values: Value = ask::<Option<Array>>(ctx, "plainValues", (names.to_vec(),))??.into_value();
    let mut datum = Vec::new();
    let written = encode::write_datum(ctx, &values, Undefined::Kept, &mut datum);
    written.inspect_err(|_| drop(ctx.catch())).ok().map(|()| datum)
}

fn holds<'js>(ctx: &Ctx<'js>, question: &str, arguments: impl IntoArgs<'js>) -> bool {
    ask(ctx, question, arguments) == Some(true)
}

/// `None` if it throws, as it does for a variable that does not exist.
fn ask<'js, T: FromJs<'js>>(
    ctx: &Ctx<'js>,
    question: &str,
    arguments: impl IntoArgs<'js>,
) -> Option<T> {
    let answer = realm::helper(ctx, question).and_then(|helper| helper.call(arguments));
    answer.inspect_err(|_| drop(ctx.catch())).ok()
}
