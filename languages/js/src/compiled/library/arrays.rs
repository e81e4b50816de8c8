//! The functions and methods of arrays.

use std::ops::ControlFlow::{self, Break, Continue};

use super::{Arguments, ArrayMethod, Builtin, clamp, from_either_end, sort::sort};
use crate::compiled::{
    machine::Machine,
    program::BinaryOperator,
    values::{Array, CallArena, GiveUp, JsValue, List, OrGiveUp, require},
};

pub fn function(path: &str) -> Option<Builtin> {
    Some(match path {
        "Array.isArray" | "instanceof Array" => |_, a| Ok(JsValue::Bool(a.array(0).is_ok())),
        // One argument would be a length.
        "Array" | "new Array" => |m, a| {
            require(a.0.len() != 1)?;
            Array::collect(m.arena, a.0.iter().copied().map(Ok))
        },
        "Array.from" => from,
        "Array.sum" => |m, a| sum(m, a.array(0)?),
        "Array.avg" => |m, a| match a.array(0)? {
            array if array.len() == 0 => Ok(JsValue::Null),
            array => Ok(JsValue::Number(sum(m, array)?.to_number(m.arena)? / array.len() as f64)),
        },
        "Array.contains" => |m, a| has_loosely(m, a.array(0)?.iter(), a.at(1)).map(JsValue::Bool),
        "Array.unique" => unique,
        _ => return None,
    })
}

pub fn method(name: &str) -> Option<ArrayMethod> {
    Some(match name {
        "push" => |m, array, a| {
            let mut items = array.to_change()?;
            for &item in a.0 {
                m.arena.push(&mut items, item)?;
            }
            Ok(JsValue::count(items.len()))
        },
        "pop" => |_, array, _| Ok(array.to_change()?.pop().unwrap_or(JsValue::Undefined)),
        "shift" => |_, array, _| {
            let mut items = array.to_change()?;
            Ok(if items.is_empty() { JsValue::Undefined } else { items.remove(0) })
        },
        "unshift" => |m, array, a| {
            insert(m.arena, &mut *array.to_change()?, 0, a.0)?;
            Ok(JsValue::count(array.len()))
        },
        "splice" => splice,
        "reverse" => |_, array, _| {
            array.to_change()?.reverse();
            Ok(JsValue::Array(array))
        },
        "sort" => sort,
        "at" => |m, array, a| {
            let position = a.integer(m, 0, 0)?;
            let index = if position < 0 { position + array.len() as i64 } else { position };
            Ok(usize::try_from(index)
                .ok()
                .and_then(|it| array.get(it))
                .unwrap_or(JsValue::Undefined))
        },
        "slice" => |m, array, a| {
            let items = a.slice_range(m, array.len())?.map(|index| array.get(index).ok_or(GiveUp));
            Array::collect(m.arena, items)
        },
        "concat" => |m, array, a| {
            flatten(m.arena, [JsValue::Array(array)].into_iter().chain(a.0.iter().copied()))
        },
        "flat" => {
            |m, array, a| require(a.0.is_empty()).and_then(|()| flatten(m.arena, array.iter()))
        }
        "join" => |m, array, a| {
            let separator = a.given(0).map_or(Ok(","), |it| m.to_text(it))?;
            array.join(m.arena, separator).map(JsValue::String)
        },
        "indexOf" => |m, array, a| index_of(m, array, a).map(JsValue::position),
        "includes" => |m, array, a| {
            // It finds NaN, which `indexOf` does not.
            require(!matches!(a.at(0), JsValue::Number(number) if number.is_nan()))?;
            Ok(JsValue::Bool(index_of(m, array, a)?.is_some()))
        },
        "forEach" => {
            |m, array, a| each(m, array, a, |_, _| Ok(Continue(()))).map(|_| JsValue::Undefined)
        }
        "map" => |m, array, a| gather(m, array, a, |_, result| Some(result)),
        "filter" => {
            |m, array, a| gather(m, array, a, |item, result| result.is_truthy().then_some(item))
        }
        "flatMap" => flat_map,
        "some" => |m, array, a| Ok(JsValue::Bool(first_that_is(true, m, array, a)?.is_some())),
        "every" => |m, array, a| Ok(JsValue::Bool(first_that_is(false, m, array, a)?.is_none())),
        "find" => |m, array, a| {
            Ok(first_that_is(true, m, array, a)?.map_or(JsValue::Undefined, |(_, item)| item))
        },
        "findIndex" => |m, array, a| {
            Ok(JsValue::position(first_that_is(true, m, array, a)?.map(|(index, _)| index)))
        },
        "reduce" => reduce,
        _ => return None,
    })
}

/// Calls the callback on each element, and shows `look` the element and the result. It returns the
/// element at which `look` stopped, with its index.
#[inline]
fn each<'a>(
    machine: &mut Machine<'a>,
    array: Array<'a>,
    arguments: Arguments<'_, 'a>,
    mut look: impl FnMut(JsValue<'a>, JsValue<'a>) -> OrGiveUp<ControlFlow<()>>,
) -> OrGiveUp<Option<(usize, JsValue<'a>)>> {
    let (callback, this) = (arguments.callback(0)?, arguments.at(1));
    for index in 0..array.len() {
        let item = array.get(index).ok_or(GiveUp)?;
        let result =
            machine.call(callback, this, &[item, JsValue::count(index), JsValue::Array(array)])?;
        if look(item, result)?.is_break() {
            return Ok(Some((index, item)));
        }
    }
    Ok(None)
}

fn gather<'a>(
    machine: &mut Machine<'a>,
    array: Array<'a>,
    arguments: Arguments<'_, 'a>,
    choose: impl Fn(JsValue<'a>, JsValue<'a>) -> Option<JsValue<'a>>,
) -> OrGiveUp<JsValue<'a>> {
    let mut chosen = machine.arena.list(array.len())?;
    each(machine, array, arguments, |item, result| {
        chosen.extend(choose(item, result));
        Ok(Continue(()))
    })?;
    Array::of(machine.arena, chosen)
}

fn flat_map<'a>(
    machine: &mut Machine<'a>,
    array: Array<'a>,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<JsValue<'a>> {
    let arena = machine.arena;
    let mut items = arena.list(array.len())?;
    each(machine, array, arguments, |_, result| append(arena, &mut items, result).map(Continue))?;
    Array::of(arena, items)
}

fn first_that_is<'a>(
    wanted: bool,
    machine: &mut Machine<'a>,
    array: Array<'a>,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<Option<(usize, JsValue<'a>)>> {
    each(machine, array, arguments, |_, result| {
        Ok(if result.is_truthy() == wanted { Break(()) } else { Continue(()) })
    })
}

fn reduce<'a>(
    machine: &mut Machine<'a>,
    array: Array<'a>,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<JsValue<'a>> {
    let callback = arguments.callback(0)?;
    let (mut total, first) = match arguments.0.get(1) {
        Some(&initial) => (initial, 0),
        None => (array.get(0).ok_or(GiveUp)?, 1),
    };
    for index in first..array.len() {
        let item = array.get(index).ok_or(GiveUp)?;
        let passed = [total, item, JsValue::count(index), JsValue::Array(array)];
        total = machine.call(callback, JsValue::Undefined, &passed)?;
    }
    Ok(total)
}

fn from<'a>(machine: &mut Machine<'a>, arguments: Arguments<'_, 'a>) -> OrGiveUp<JsValue<'a>> {
    let arena = machine.arena;
    let source = machine.iterable(arguments.at(0))?;
    if arguments.given(1).is_none() {
        return Array::of(arena, source.to_list(arena)?);
    }
    // A set could gain members meanwhile.
    require(!matches!(arguments.at(0), JsValue::Set(_)))?;
    let (callback, this) = (arguments.callback(1)?, arguments.at(2));
    let convert = |(index, item)| machine.call(callback, this, &[item, JsValue::count(index)]);
    Array::collect(arena, source.iter().enumerate().map(convert))
}

fn sum<'a>(machine: &mut Machine<'a>, array: Array<'a>) -> OrGiveUp<JsValue<'a>> {
    let mut items = array.iter();
    let first = items.next().unwrap_or(JsValue::Null);
    items.try_fold(first, |total, item| machine.binary(BinaryOperator::Addition, total, item))
}

fn has_loosely<'a>(
    machine: &Machine<'a>,
    items: impl Iterator<Item = JsValue<'a>>,
    wanted: JsValue<'a>,
) -> OrGiveUp<bool> {
    machine.check_time()?;
    for item in items {
        if machine.is_loosely_equal(item, wanted)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn unique<'a>(machine: &mut Machine<'a>, arguments: Arguments<'_, 'a>) -> OrGiveUp<JsValue<'a>> {
    let array = arguments.array(0)?;
    let mut kept = machine.arena.list(array.len())?;
    for (index, item) in array.iter().enumerate() {
        if !has_loosely(machine, array.iter().take(index), item)? {
            kept.push(item);
        }
    }
    Array::of(machine.arena, kept)
}

fn index_of<'a>(
    machine: &Machine<'a>,
    array: Array<'a>,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<Option<usize>> {
    let wanted = arguments.at(0);
    for index in from_either_end(arguments.integer(machine, 1, 0)?, array.len())..array.len() {
        if array.get(index).ok_or(GiveUp)?.is_same(wanted)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

fn flatten<'a>(
    arena: &'a CallArena,
    parts: impl Iterator<Item = JsValue<'a>> + Clone,
) -> OrGiveUp<JsValue<'a>> {
    let length_of = |part| if let JsValue::Array(array) = part { array.len() } else { 1 };
    let mut items = arena.list(parts.clone().map(length_of).sum())?;
    for part in parts {
        append(arena, &mut items, part)?;
    }
    Array::of(arena, items)
}

/// Adds the elements of an array, or else the value itself.
fn append<'a>(arena: &CallArena, items: &mut List<JsValue<'a>>, part: JsValue<'a>) -> OrGiveUp<()> {
    match part {
        JsValue::Array(array) => array.iter().try_for_each(|item| arena.push(items, item)),
        _ => arena.push(items, part),
    }
}

fn insert<'a>(
    arena: &CallArena,
    items: &mut List<JsValue<'a>>,
    at: usize,
    new: &[JsValue<'a>],
) -> OrGiveUp<()> {
    for &item in new {
        arena.push(items, item)?;
    }
    items[at..].rotate_right(new.len());
    Ok(())
}

fn splice<'a>(
    machine: &mut Machine<'a>,
    array: Array<'a>,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<JsValue<'a>> {
    let start = from_either_end(arguments.integer(machine, 0, 0)?, array.len());
    let wanted =
        if arguments.0.len() == 1 { i64::MAX } else { arguments.integer(machine, 1, 0)? };
    let end = start + clamp(wanted, array.len() - start);
    let mut items = array.to_change()?;
    let removed = Array::collect(machine.arena, items.drain(start..end).map(Ok))?;
    insert(machine.arena, &mut items, start, arguments.0.get(2..).unwrap_or_default())?;
    Ok(removed)
}
