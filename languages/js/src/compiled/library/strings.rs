//! The methods of strings, but for those that take a pattern.

use std::ops::Range;

use super::{Arguments, StringMethod, clamp, from_either_end, patterns};
use crate::compiled::{
    machine::Machine,
    values::{Array, GiveUp, JsValue, OrGiveUp, Text, is_space, require, to_int32},
};

pub fn method(name: &str) -> Option<StringMethod> {
    Some(match name {
        "toLowerCase" => {
            |m, text, _| change_case(m, text, str::make_ascii_lowercase, str::to_lowercase)
        }
        "toUpperCase" => {
            |m, text, _| change_case(m, text, str::make_ascii_uppercase, str::to_uppercase)
        }
        "trim" => |_, text, _| Ok(JsValue::String(text.trim_matches(is_space))),
        "trimStart" | "ltrim" => {
            |_, text, _| Ok(JsValue::String(text.trim_start_matches(is_space)))
        }
        "trimEnd" | "rtrim" => |_, text, _| Ok(JsValue::String(text.trim_end_matches(is_space))),
        "charAt" => |m, text, a| match usize::try_from(a.integer(m, 0, 0)?) {
            Ok(index) => cut(m, text, |_, _| Ok(index..index + 1)),
            Err(_) => Ok(JsValue::String("")),
        },
        "charCodeAt" => |m, text, a| {
            let units = m.units(text)?;
            let unit = usize::try_from(a.integer(m, 0, 0)?).ok().and_then(|it| units.unit(it));
            Ok(JsValue::Number(unit.map_or(f64::NAN, f64::from)))
        },
        "slice" => |m, text, a| cut(m, text, |m, length| a.slice_range(m, length)),
        "substring" => |m, text, a| {
            cut(m, text, |m, length| {
                let start = clamp(a.integer(m, 0, 0)?, length);
                let end = clamp(a.integer(m, 1, i64::MAX)?, length);
                Ok(start.min(end)..start.max(end))
            })
        },
        "substr" => |m, text, a| {
            cut(m, text, |m, length| {
                let start = from_either_end(a.integer(m, 0, 0)?, length);
                Ok(start..start + clamp(a.integer(m, 1, i64::MAX)?, length - start))
            })
        },
        "indexOf" => |m, text, a| index_of(m, text, a).map(JsValue::position),
        "includes" => |m, text, a| Ok(JsValue::Bool(index_of(m, text, a)?.is_some())),
        "lastIndexOf" => |m, text, a| {
            let found = text.rfind(only_text(m, a)?);
            Ok(JsValue::position(found.map(|at| text[..at].encode_utf16().count())))
        },
        "startsWith" => |m, text, a| Ok(JsValue::Bool(text.starts_with(only_text(m, a)?))),
        "endsWith" => |m, text, a| Ok(JsValue::Bool(text.ends_with(only_text(m, a)?))),
        "concat" => |m, text, a| {
            let added = a.0.iter().map(|&piece| m.to_text(piece));
            let pieces = m.arena.collect([Ok(text)].into_iter().chain(added))?;
            m.arena.concatenate(&pieces).map(JsValue::String)
        },
        "repeat" => |m, text, a| {
            let count = u16::try_from(a.integer(m, 0, 0)?).map_err(|_| GiveUp)?;
            repeat(m, text, count.into()).map(JsValue::String)
        },
        "padStart" => |m, text, a| {
            let padding = padding(m, text, a)?;
            m.arena.concatenate(&[padding, text]).map(JsValue::String)
        },
        "padEnd" => |m, text, a| {
            let padding = padding(m, text, a)?;
            m.arena.concatenate(&[text, padding]).map(JsValue::String)
        },
        "split" => split,
        "match" => patterns::find_matches,
        "search" => patterns::search,
        "replace" => |m, text, a| patterns::replace(m, text, a, false),
        "replaceAll" => |m, text, a| patterns::replace(m, text, a, true),
        _ => return None,
    })
}

/// The argument, of a method that would take a position after it.
fn only_text<'a>(machine: &Machine<'a>, arguments: Arguments<'_, 'a>) -> OrGiveUp<&'a str> {
    require(arguments.0.len() == 1)?;
    arguments.text(machine, 0)
}

/// `range` is given the string's length.
fn cut<'a>(
    machine: &mut Machine<'a>,
    text: &'a str,
    range: impl FnOnce(&Machine<'a>, usize) -> OrGiveUp<Range<usize>>,
) -> OrGiveUp<JsValue<'a>> {
    let units = machine.units(text)?;
    units.slice(machine.arena, range(machine, units.len())?).map(JsValue::String)
}

fn change_case<'a>(
    machine: &Machine<'a>,
    text: &'a str,
    of_ascii: fn(&mut str),
    of_any: fn(&str) -> String,
) -> OrGiveUp<JsValue<'a>> {
    if text.is_ascii() {
        machine.arena.charge(text.len())?;
        let copy = machine.arena.bump().alloc_str(text);
        of_ascii(copy);
        return Ok(JsValue::String(copy));
    }
    // Its lower case depends on the letters around it.
    require(!text.contains('Σ'))?;
    machine.new_string(&of_any(text))
}

fn index_of<'a>(
    machine: &mut Machine<'a>,
    text: &'a str,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<Option<usize>> {
    let wanted = arguments.text(machine, 0)?;
    if arguments.given(1).is_none() {
        return Ok(text.find(wanted).map(|at| text[..at].encode_utf16().count()));
    }
    let start = arguments.integer(machine, 1, 0)?;
    Ok(match machine.units(text)? {
        Text::Ascii(_) => {
            let start = clamp(start, text.len());
            text[start..].find(wanted).map(|at| start + at)
        }
        Text::Wide(units) => {
            let wanted = machine.arena.collect(wanted.encode_utf16().map(Ok))?;
            (clamp(start, units.len())..=units.len()).find(|&at| units[at..].starts_with(&wanted))
        }
    })
}

fn repeat<'a>(machine: &Machine<'a>, text: &'a str, count: usize) -> OrGiveUp<&'a str> {
    machine.arena.charge(text.len() * count)?;
    Ok(machine.arena.bump().alloc_str(&text.repeat(count)))
}

fn padding<'a>(
    machine: &mut Machine<'a>,
    text: &'a str,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<&'a str> {
    let width = u16::try_from(arguments.integer(machine, 0, 0)?).map_err(|_| GiveUp)?;
    let filler = arguments.given(1).map_or(Ok(" "), |filler| machine.to_text(filler))?;
    require(filler.len() == 1)?;
    let missing = usize::from(width).saturating_sub(machine.units(text)?.len());
    repeat(machine, filler, missing)
}

fn split<'a>(
    machine: &mut Machine<'a>,
    text: &'a str,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<JsValue<'a>> {
    let arena = machine.arena;
    let as_value = |piece| Ok(JsValue::String(piece));
    let mut pieces = match arguments.given(0).ok_or(GiveUp)? {
        JsValue::Regex(regex) => patterns::split(machine, text, regex.regex)?,
        separator => match machine.to_text(separator)? {
            "" => {
                require(text.chars().all(|it| it.len_utf16() == 1))?;
                arena.collect(text.split_inclusive(|_| true).map(as_value))?
            }
            separator if let &[byte] = separator.as_bytes() => {
                let mut pieces =
                    arena.list(memchr::memchr_iter(byte, text.as_bytes()).count() + 1)?;
                let mut start = 0;
                for end in memchr::memchr_iter(byte, text.as_bytes()).chain([text.len()]) {
                    pieces.push(JsValue::String(&text[start..end]));
                    start = end + 1;
                }
                pieces
            }
            separator => arena.collect(text.split(separator).map(as_value))?,
        },
    };
    if arguments.given(1).is_some() {
        pieces.truncate(to_int32(arguments.number(machine, 1)?) as u32 as usize);
    }
    Array::of(arena, pieces)
}
