//! The methods that look for a regular expression, or for text, in a string.

use smallvec::SmallVec;

use super::Arguments;
use crate::compiled::{
    machine::Machine,
    regex::{Match, Regex},
    values::{Array, CallArena, GiveUp, JsValue, List, OrGiveUp, RegexObject, Text, require},
};

const SURROGATES: std::ops::RangeInclusive<u16> = 0xD800..=0xDFFF;

fn as_regex<'a>(value: JsValue<'a>) -> OrGiveUp<&'a RegexObject<'a>> {
    if let JsValue::Regex(regex) = value { Ok(regex) } else { Err(GiveUp) }
}

/// Where a search goes on after an empty match. Within a surrogate pair, that depends on a flag.
fn step_over(text: Text, position: usize) -> OrGiveUp<usize> {
    require(text.unit(position).is_none_or(|unit| !SURROGATES.contains(&unit)))?;
    Ok(position + 1)
}

/// What the whole pattern matched, and then each group.
fn captures<'a>(
    arena: &'a CallArena,
    text: Text<'a>,
    found: Match,
) -> impl Iterator<Item = OrGiveUp<JsValue<'a>>> {
    [Some(found.whole)].into_iter().chain(found.groups).map(move |range| match range {
        Some(range) => text.slice(arena, range).map(JsValue::String),
        None => Ok(JsValue::Undefined),
    })
}

/// The next match, which for a global pattern is the one after the last.
fn advance(object: &RegexObject, text: Text) -> OrGiveUp<Option<Match>> {
    let found = object.regex.find(text, object.last_index.get())?;
    if object.regex.is_global {
        object.last_index.set(found.as_ref().map_or(0, |found| found.whole.end));
    }
    Ok(found)
}

fn all_matches(machine: &Machine, object: &RegexObject, text: Text) -> OrGiveUp<Vec<Match>> {
    object.last_index.set(0);
    let mut matches = Vec::new();
    let mut start = 0;
    while let Some(found) = object.regex.find(text, start)? {
        machine.arena.charge(2 * (size_of::<Match>() + size_of_val(&*found.groups)))?;
        let end = found.whole.end;
        start = if found.whole.is_empty() { step_over(text, end)? } else { end };
        matches.push(found);
    }
    Ok(matches)
}

pub fn test<'a>(
    machine: &mut Machine<'a>,
    regex: JsValue<'a>,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<JsValue<'a>> {
    let text = machine.units(arguments.text(machine, 0)?)?;
    Ok(JsValue::Bool(advance(as_regex(regex)?, text)?.is_some()))
}

pub fn exec<'a>(
    machine: &mut Machine<'a>,
    regex: JsValue<'a>,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<JsValue<'a>> {
    let arena = machine.arena;
    let text = machine.units(arguments.text(machine, 0)?)?;
    match advance(as_regex(regex)?, text)? {
        Some(found) => Array::of_match(arena, arena.collect(captures(arena, text, found))?),
        None => Ok(JsValue::Null),
    }
}

pub fn search<'a>(
    machine: &mut Machine<'a>,
    text: &'a str,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<JsValue<'a>> {
    let found = as_regex(arguments.at(0))?.regex.find(machine.units(text)?, 0)?;
    Ok(JsValue::position(found.map(|found| found.whole.start)))
}

/// `text.match(regex)`.
pub fn find_matches<'a>(
    machine: &mut Machine<'a>,
    text: &'a str,
    arguments: Arguments<'_, 'a>,
) -> OrGiveUp<JsValue<'a>> {
    let object = as_regex(arguments.at(0))?;
    if !object.regex.is_global {
        return exec(machine, arguments.at(0), [JsValue::String(text)][..].into());
    }
    let (arena, text) = (machine.arena, machine.units(text)?);
    let matches = all_matches(machine, object, text)?;
    if matches.is_empty() {
        return Ok(JsValue::Null);
    }
    Array::collect(
        arena,
        matches.into_iter().map(|it| text.slice(arena, it.whole).map(JsValue::String)),
    )
}

pub fn split<'a>(
    machine: &mut Machine<'a>,
    text: &'a str,
    regex: &Regex,
) -> OrGiveUp<List<'a, JsValue<'a>>> {
    let (arena, text) = (machine.arena, machine.units(text)?);
    let mut pieces = arena.list(0)?;
    if text.len() == 0 && regex.find(text, 0)?.is_some() {
        return Ok(pieces);
    }
    let (mut piece_start, mut search_start) = (0, 0);
    while let Some(found) = regex.find(text, search_start)?
        && found.whole.start < text.len()
    {
        if found.whole.end == piece_start {
            search_start = step_over(text, piece_start)?;
            continue;
        }
        arena.push(
            &mut pieces,
            JsValue::String(text.slice(arena, piece_start..found.whole.start)?),
        )?;
        (piece_start, search_start) = (found.whole.end, found.whole.end);
        if !found.groups.is_empty() {
            for group in captures(arena, text, found).skip(1) {
                arena.push(&mut pieces, group?)?;
            }
        }
    }
    arena.push(&mut pieces, JsValue::String(text.slice(arena, piece_start..text.len())?))?;
    Ok(pieces)
}

/// `replace` or, with `wants_all`, `replaceAll`.
pub fn replace<'a>(
    machine: &mut Machine<'a>,
    whole: &'a str,
    arguments: Arguments<'_, 'a>,
    wants_all: bool,
) -> OrGiveUp<JsValue<'a>> {
    let (arena, text) = (machine.arena, machine.units(whole)?);
    let template = match arguments.at(1) {
        JsValue::Callback(_) => None,
        other => Some(machine.to_text(other)?),
    };
    let matches = match arguments.at(0) {
        JsValue::Regex(object) if object.regex.is_global => all_matches(machine, object, text)?,
        JsValue::Regex(object) if !wants_all => object.regex.find(text, 0)?.into_iter().collect(),
        wanted => {
            let most = if wants_all { usize::MAX } else { 1 };
            text_matches(arena, whole, machine.to_text(wanted)?, most)?
        }
    };
    if matches.is_empty() {
        return Ok(JsValue::String(whole));
    }

    let mut pieces = arena.list(2 * matches.len() + 1)?;
    let mut copied_to = 0;
    for found in matches {
        let start = found.whole.start;
        arena.push(&mut pieces, text.slice(arena, copied_to..start)?)?;
        copied_to = found.whole.end;
        if let Some(plain) = template.filter(|template| !template.contains('$')) {
            arena.push(&mut pieces, plain)?;
            continue;
        }
        let mut captured = captures(arena, text, found).collect::<OrGiveUp<SmallVec<[_; 6]>>>()?;
        let replacement = match template {
            Some(template) => expand(arena, template, &captured)?,
            None => {
                captured.extend([JsValue::count(start), JsValue::String(whole)]);
                let result = machine.call(arguments.callback(1)?, JsValue::Undefined, &captured)?;
                machine.to_text(result)?
            }
        };
        arena.push(&mut pieces, replacement)?;
    }
    arena.push(&mut pieces, text.slice(arena, copied_to..text.len())?)?;
    arena.concatenate(&pieces).map(JsValue::String)
}

fn text_matches(arena: &CallArena, text: &str, wanted: &str, most: usize) -> OrGiveUp<Vec<Match>> {
    require(!wanted.is_empty())?;
    let length = wanted.encode_utf16().count();
    let mut matches = Vec::new();
    let (mut end_in_bytes, mut end) = (0, 0);
    for (at, _) in text.match_indices(wanted).take(most) {
        arena.charge(2 * size_of::<Match>())?;
        let start = end + text[end_in_bytes..at].encode_utf16().count();
        (end_in_bytes, end) = (at + wanted.len(), start + length);
        matches.push(Match { whole: start..end, groups: SmallVec::new() });
    }
    Ok(matches)
}

/// Fills in `$&` and `$1` to `$9`, and gives up on any other dollar sign.
fn expand<'a>(
    arena: &'a CallArena,
    template: &'a str,
    captured: &[JsValue<'a>],
) -> OrGiveUp<&'a str> {
    let mut parts = template.split('$');
    let mut pieces = arena.collect(parts.next().into_iter().map(Ok))?;
    for part in parts {
        let group = match part.as_bytes() {
            [b'&', ..] => 0,
            [b'0'..=b'9', b'0'..=b'9', ..] => return Err(GiveUp),
            [digit @ b'1'..=b'9', ..] => usize::from(digit - b'0'),
            _ => return Err(GiveUp),
        };
        if let JsValue::String(text) = captured.get(group).ok_or(GiveUp)? {
            arena.push(&mut pieces, text)?;
        }
        arena.push(&mut pieces, &part[1..])?;
    }
    arena.concatenate(&pieces)
}
