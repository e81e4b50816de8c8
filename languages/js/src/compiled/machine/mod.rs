//! Runs one call of a [`JsProgram`].

mod expressions;
mod operators;
mod properties;
mod statements;

use std::{collections::HashSet, ptr};

use jiff::tz::TimeZone;
use shardmill_languages::{Pairs, Watchdog};

use self::statements::Completion;
use super::{
    program::{Callee, JsFunction, JsProgram},
    regex::Regex,
    values::{CallArena, GiveUp, JsValue, List, OrGiveUp, Text, require, write_datum},
};
use crate::encode::{Undefined, UndefinedInPair};

/// The most that the trees of all open calls may be nested, which keeps well within a slot's stack.
const MAX_NESTING: usize = 1000;
/// Measuring a shorter string again costs less than remembering it.
const LONG_TEXT_BYTES: usize = 64;

/// What stays the same for all calls.
pub struct Surroundings {
    pub program: JsProgram,
    pub regexes: Vec<Regex>,
    /// The names that strings, arrays and other built-in values inherit.
    pub inherited: HashSet<String>,
    /// `None` is UTC.
    pub zone: Option<TimeZone>,
}

/// Where map's pairs go, and what becomes of `undefined` in their values.
pub struct PairTarget<'a> {
    pub pairs: &'a mut Pairs,
    pub undefined: UndefinedInPair,
}

pub struct Machine<'a> {
    pub surroundings: &'a Surroundings,
    pub arena: &'a CallArena,
    pub slots: &'a mut [JsValue<'a>],
    /// They are shown only if the call succeeds.
    pub printed: List<'a, &'a str>,
    emitter: Option<PairTarget<'a>>,
    watchdog: &'a Watchdog,
    nesting: usize,
    returned: JsValue<'a>,
    /// So that a loop over a string's characters does not measure it each time.
    last_long_text: Option<(&'a str, Text<'a>)>,
}

impl<'a> Machine<'a> {
    #[inline]
    pub fn new(
        surroundings: &'a Surroundings,
        arena: &'a CallArena,
        watchdog: &'a Watchdog,
        emitter: Option<PairTarget<'a>>,
    ) -> Self {
        let slot_count = surroundings.program.slot_count;
        Self {
            surroundings,
            arena,
            slots: arena.bump().alloc_slice_fill_copy(slot_count, JsValue::Undefined),
            printed: List::new_in(arena.bump()),
            emitter,
            watchdog,
            nesting: 0,
            returned: JsValue::Undefined,
            last_long_text: None,
        }
    }

    /// Every loop and call asks this.
    #[inline]
    pub fn check_time(&self) -> OrGiveUp<()> {
        require(!self.watchdog.is_halted())
    }

    #[inline]
    pub fn call(
        &mut self,
        callee: Callee,
        this: JsValue<'a>,
        arguments: &[JsValue<'a>],
    ) -> OrGiveUp<JsValue<'a>> {
        match callee {
            Callee::Builtin(builtin) => builtin(self, arguments.into()),
            Callee::Script(id) => {
                let function = &self.surroundings.program.functions[id];
                if function.saved.is_empty() {
                    self.enter(function, this, arguments)
                } else {
                    self.enter_again(function, this, arguments)
                }
            }
        }
    }

    fn enter(
        &mut self,
        function: &'a JsFunction,
        this: JsValue<'a>,
        arguments: &[JsValue<'a>],
    ) -> OrGiveUp<JsValue<'a>> {
        self.check_time()?;
        self.nesting += function.nesting;
        require(self.nesting <= MAX_NESTING)?;
        for &slot in &function.hoisted {
            self.slots[slot] = JsValue::Undefined;
        }
        for (position, &slot) in function.parameters.iter().enumerate() {
            self.slots[slot] = arguments.get(position).copied().unwrap_or(JsValue::Undefined);
        }
        if let Some(slot) = function.this {
            self.slots[slot] = this;
        }
        let flow = self.run(&function.body)?;
        self.nesting -= function.nesting;
        Ok(if flow == Completion::Return { self.returned } else { JsValue::Undefined })
    }

    /// For a function that may be running already.
    fn enter_again(
        &mut self,
        function: &'a JsFunction,
        this: JsValue<'a>,
        arguments: &[JsValue<'a>],
    ) -> OrGiveUp<JsValue<'a>> {
        let saved = self.arena.collect(function.saved.iter().map(|&slot| Ok(self.slots[slot])))?;
        let result = self.enter(function, this, arguments)?;
        for (&slot, &value) in function.saved.iter().zip(&saved) {
            self.slots[slot] = value;
        }
        Ok(result)
    }

    pub fn new_string(&self, text: &str) -> OrGiveUp<JsValue<'a>> {
        self.arena.text(text).map(JsValue::String)
    }

    /// A string by its units of UTF-16.
    #[inline]
    pub fn units(&mut self, text: &'a str) -> OrGiveUp<Text<'a>> {
        if text.len() < LONG_TEXT_BYTES {
            return Text::of(self.arena, text);
        }
        if let Some((last, units)) = self.last_long_text
            && ptr::eq(last, text)
        {
            return Ok(units);
        }
        // This bounds the time that goes to measuring several strings in turn.
        self.arena.charge(text.len() / 16)?;
        let units = Text::of(self.arena, text)?;
        self.last_long_text = Some((text, units));
        Ok(units)
    }

    #[inline(always)]
    fn emit(&mut self, key: &JsValue<'a>, value: &JsValue<'a>) -> OrGiveUp<()> {
        let PairTarget { pairs, undefined } = self.emitter.as_mut().ok_or(GiveUp)?;
        require(pairs.overflow().is_none())?;
        let in_key =
            if matches!(key, JsValue::Undefined) { Undefined::Null } else { undefined.within_key };
        pairs.push(|out| {
            write_datum(self.arena, key, in_key, out)?;
            write_datum(self.arena, value, undefined.value, out)
        })
    }
}
