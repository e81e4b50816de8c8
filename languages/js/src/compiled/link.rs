//! Holds a program against what its script came to when QuickJS ran it.
//!
//! The syntax tree cannot show which function a variable ends up with, what a constant is, or that
//! no built-in was replaced. `checks` looks at those.

use std::collections::HashSet;

use jiff::tz::TimeZone;
use rquickjs::{Ctx, Function};
use shardmill_common::datum::Datum;
use shardmill_languages::TaskEnvironment;

use super::{
    checks::{Guard, are_as_written, holds, is_as_written, snapshot},
    code::{CompiledCode, LinkedConstant},
    machine::Surroundings,
    program::JsProgram,
    regex::Regex,
    values::{CallArena, Constant},
};
use crate::realm::ask;

pub struct Linker<'l, 'js> {
    pub ctx: &'l Ctx<'js>,
    pub environment: &'l TaskEnvironment,
    pub zone: Option<TimeZone>,
    /// Whether code that the program does not know may run between its calls.
    pub shares_context: bool,
}

impl<'js> Linker<'_, 'js> {
    /// `roles` are the functions that `program` was meant to be. `None` if it does not fit.
    pub fn link(&self, program: JsProgram, roles: &[Function<'js>]) -> Option<CompiledCode> {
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
            guard: needs_guard.then_some(Guard::new(helpers, names, snapshot)),
            arena: CallArena::default(),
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
