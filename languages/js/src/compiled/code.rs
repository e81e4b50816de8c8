//! A linked program, and the calls that the runtime makes of it.

use std::{cell::Cell, sync::Arc};

use bson::RawDocument;
use shardmill_common::{MIB, datum::Datum};
use shardmill_languages::{LogBuffer, Pairs, Watchdog};

use super::{
    checks::Guard,
    machine::{Machine, PairTarget, Surroundings},
    program::{Callee, FunctionId, Slot},
    regex::Regex,
    values::{
        Array, CallArena, Constant, GiveUp, JsValue, OrGiveUp, RegexObject, decode_datum,
        decode_document, write_datum,
    },
};
use crate::encode::{Undefined, UndefinedInPair};

/// A call may take so much memory, and so many times its input more. That bounds the work that is
/// lost on a call which makes much garbage, since the arena frees nothing until the end.
const BASE_BYTES: usize = 4 * MIB;
const BYTES_PER_INPUT_BYTE: usize = 64;

/// Map, or reduce and finalize. It must be dropped before the context that it was linked in.
pub struct CompiledCode {
    pub(super) surroundings: Surroundings,
    pub(super) constants: Vec<(Slot, LinkedConstant)>,
    /// In the order in which they were lowered.
    pub(super) roles: Vec<FunctionId>,
    pub(super) guard: Option<Guard>,
    pub(super) arena: CallArena,
    pub(super) limit_bytes: usize,
    pub(super) watchdog: Arc<Watchdog>,
    pub(super) log: Arc<LogBuffer>,
    /// How many calls it has completed.
    pub(super) calls: u64,
}

pub enum LinkedConstant {
    Data(Constant),
    Regex(Regex),
}

impl CompiledCode {
    /// Returns whether it did. If not, `pairs` may hold some of what the document emitted.
    #[inline]
    pub fn map(
        &mut self,
        document: &RawDocument,
        pairs: &mut Pairs,
        undefined: UndefinedInPair,
    ) -> bool {
        let map = Callee::Script(self.roles[0]);
        let mapped = self.run(document.as_bytes(), Some((pairs, undefined)), |machine, bytes| {
            let this = decode_document(machine.arena, bytes)?;
            machine.call(map, this, &[]).map(drop)
        });
        mapped.is_some()
    }

    /// `key_and_values` are data back to back. It returns a datum.
    pub fn reduce(&mut self, key_and_values: &[u8], is_reversed: bool) -> Option<Vec<u8>> {
        let reduce = self.roles[0];
        self.run(key_and_values, None, |machine, bytes| {
            let arena = machine.arena;
            let mut data = Datum::all(bytes);
            let key = decode_datum(arena, data.next().ok_or(GiveUp)?)?;
            let mut values = arena.list(data.clone().count())?;
            for datum in data {
                values.push(decode_datum(arena, datum)?);
            }
            if is_reversed {
                values.reverse();
            }
            call_for_result(machine, reduce, [key, Array::of(arena, values)?])
        })
    }

    pub fn finalize(&mut self, key_and_value: &[u8]) -> Option<Vec<u8>> {
        let finalize = *self.roles.get(1)?;
        self.run(key_and_value, None, |machine, mut bytes| {
            let mut next = || decode_datum(machine.arena, Datum::take(&mut bytes).ok_or(GiveUp)?);
            let arguments = [next()?, next()?];
            call_for_result(machine, finalize, arguments)
        })
    }

    /// The most input that one call could have room for.
    pub fn max_input_bytes(&self) -> usize {
        self.limit_bytes / 2
    }

    /// Call this after QuickJS has run any of the script. It says whether to go on using this.
    pub fn outlasts_fallback(&mut self, ctx: &rquickjs::Ctx) -> bool {
        self.guard.as_mut().is_none_or(|guard| guard.holds(ctx, self.calls))
    }

    #[inline]
    fn run<T>(
        &mut self,
        input: &[u8],
        pairs: Option<(&mut Pairs, UndefinedInPair)>,
        call: impl for<'a> FnOnce(&mut Machine<'a>, &'a [u8]) -> OrGiveUp<T>,
    ) -> Option<T> {
        let in_proportion = BASE_BYTES + BYTES_PER_INPUT_BYTE * input.len();
        self.arena.begin(in_proportion.min(self.limit_bytes));
        let emitter = pairs.map(|(pairs, undefined)| PairTarget { pairs, undefined });
        let mut machine = Machine::new(&self.surroundings, &self.arena, &self.watchdog, emitter);
        let outcome = self.load_constants(&mut machine).and_then(|()| call(&mut machine, input));
        if outcome.is_ok() {
            for line in &machine.printed {
                self.log.add_line(line);
            }
        }
        drop(machine);
        self.calls += u64::from(outcome.is_ok());
        // QuickJS may be about to need that memory.
        if self.arena.used_bytes() > BASE_BYTES {
            self.arena = CallArena::default();
        }
        outcome.ok()
    }

    #[inline]
    fn load_constants<'a>(&'a self, machine: &mut Machine<'a>) -> OrGiveUp<()> {
        for (slot, constant) in &self.constants {
            machine.slots[*slot] = match constant {
                LinkedConstant::Data(data) => data.value(),
                LinkedConstant::Regex(regex) => JsValue::Regex(
                    self.arena.keep(RegexObject { regex, last_index: Cell::new(0) })?,
                ),
            };
        }
        Ok(())
    }
}

fn call_for_result<'a>(
    machine: &mut Machine<'a>,
    function: FunctionId,
    arguments: [JsValue<'a>; 2],
) -> OrGiveUp<Vec<u8>> {
    // As on the server, no result at all is null, even to finalize.
    let result = match machine.call(Callee::Script(function), JsValue::Undefined, &arguments)? {
        JsValue::Undefined => JsValue::Null,
        result => result,
    };
    let mut datum = Vec::with_capacity(64);
    write_datum(machine.arena, &result, Undefined::Kept, &mut datum)?;
    Ok(datum)
}
