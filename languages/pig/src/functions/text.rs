//! Functions of text. Positions count characters from 0.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use fancy_regex::{Captures, Regex};
use shardmill_common::java_pattern;

use super::definition::{Evaluated, Function, function, long};
use crate::{
    allowance::check_length,
    value::{Value, joined},
};

const KEPT_PATTERNS: usize = 256;

pub const ALL: &[Function] = &[
    function("CONCAT", "ss*", "chararray", |all| {
        check_length(all.iter().map(|part| part.text().len()).sum())?;
        Ok(joined(all, "").into())
    }),
    function("LOWER", "s", "chararray", |it| Ok(it[0].text().to_lowercase().into())),
    function("UPPER", "s", "chararray", |it| Ok(it[0].text().to_uppercase().into())),
    function("LCFIRST", "s", "chararray", |it| Ok(with_first(it[0].text(), str::to_lowercase))),
    function("UCFIRST", "s", "chararray", |it| Ok(with_first(it[0].text(), str::to_uppercase))),
    function("TRIM", "s", "chararray", |it| Ok(trim(it[0].text()).into())),
    function("LTRIM", "s", "chararray", |it| Ok(it[0].text().trim_start_matches(' ').into())),
    function("RTRIM", "s", "chararray", |it| Ok(it[0].text().trim_end_matches(' ').into())),
    function("STARTSWITH", "ss", "boolean", |it| {
        Ok(Value::Boolean(it[0].text().starts_with(it[1].text())))
    }),
    function("ENDSWITH", "ss", "boolean", |it| {
        Ok(Value::Boolean(it[0].text().ends_with(it[1].text())))
    }),
    function("EqualsIgnoreCase", "ss", "boolean", |it| {
        Ok(Value::Boolean(it[0].text().to_lowercase() == it[1].text().to_lowercase()))
    }),
    function("SUBSTRING", "sii", "chararray", |it| {
        Ok(substring(it[0].text(), long(&it[1]), long(&it[2])).into())
    }),
    function("INDEXOF", "ss|i", "int", index_of),
    function("LAST_INDEX_OF", "ss", "int", |it| {
        Ok(position(it[0].text(), it[0].text().rfind(it[1].text())))
    }),
    function("TOKENIZE", "s|s", "{(token:chararray)}", tokenize),
    function("MATCHES", "sr", "boolean", |it| {
        with_pattern(it[1].text(), true, |all| all.is_match(it[0].text()).map(Value::Boolean))
    }),
    function("REPLACE", "srs", "chararray", replace),
    function("REGEX_EXTRACT", "sri", "chararray", extract),
    function("RegexExtract", "sri", "chararray", extract),
    function("REGEX_EXTRACT_ALL", "sr", "()", extract_all),
    function("STRSPLIT", "s|ri", "()", split),
    function("STRSPLITTOBAG", "s|ri", "{(token:chararray)}", |it| {
        Ok(Value::bag_of(split(it)?.items().iter().cloned()))
    }),
];

thread_local! {
    /// Those that may match anywhere, and those that must match all of a text.
    static PATTERNS: RefCell<[HashMap<String, Rc<Regex>>; 2]> = RefCell::default();
}

pub fn with_pattern(
    pattern: &str,
    is_whole: bool,
    work: impl FnOnce(&Regex) -> fancy_regex::Result<Value>,
) -> Evaluated {
    let compiled = PATTERNS.with_borrow_mut(|both| {
        let kept = &mut both[usize::from(is_whole)];
        if let Some(compiled) = kept.get(pattern) {
            return Ok(compiled.clone());
        }
        let ours = java_pattern::translated(pattern);
        let compiled =
            Rc::new(Regex::new(&if is_whole { format!(r"\A(?:{ours})\z") } else { ours })?);
        (kept.len() >= KEPT_PATTERNS).then(|| kept.clear());
        Ok(kept.entry(pattern.into()).or_insert(compiled).clone())
    });
    compiled
        .and_then(|compiled| work(&compiled))
        .map_err(|error| format!("the pattern {pattern:?}: {error}"))
}

/// As Java does it.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|letter| letter <= ' ')
}

fn with_first(text: &str, change: fn(&str) -> String) -> Value {
    let (first, rest) = text.split_at(text.ceil_char_boundary(1.min(text.len())));
    (change(first) + rest).into()
}

fn offset(text: &str, characters: usize) -> Option<usize> {
    text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(characters)
}

pub fn substring(text: &str, start: i64, end: i64) -> Option<&str> {
    text.get(
        offset(text, start.try_into().ok()?)?
            ..offset(text, end.try_into().ok()?).unwrap_or(text.len()),
    )
}

fn position(text: &str, found: Option<usize>) -> Value {
    Value::Int(found.map_or(-1, |at| text[..at].chars().count() as i32))
}

fn index_of(arguments: &[Value]) -> Evaluated {
    let text = arguments[0].text();
    let start =
        offset(text, arguments.get(2).map_or(0, long).max(0) as usize).unwrap_or(text.len());
    Ok(position(text, text[start..].find(arguments[1].text()).map(|at| start + at)))
}

fn tokenize(arguments: &[Value]) -> Evaluated {
    let text = arguments[0].text();
    let bag = |tokens: &mut dyn Iterator<Item = &str>| {
        Value::bag_of(tokens.filter(|it| !it.is_empty()).map(Into::into))
    };
    Ok(match arguments.get(1) {
        Some(separators) => bag(&mut text.split(|letter| separators.text().contains(letter))),
        None => bag(&mut text.split([' ', '"', ',', '(', ')', '*'])),
    })
}

/// In Java's replacement, `$1` is a group and a backslash makes the next character plain.
fn expanded(replacement: &str, groups: &Captures<str>) -> String {
    let mut text = String::new();
    let mut letters = replacement.chars().peekable();
    while let Some(letter) = letters.next() {
        match (
            letter,
            letters.next_if(|next| letter == '\\' || (letter == '$' && next.is_ascii_digit())),
        ) {
            ('$', Some(digit)) => {
                text.extend(groups.get(digit as usize - '0' as usize).map(|it| it.as_str()))
            }
            (_, escaped) => text.push(escaped.unwrap_or(letter)),
        }
    }
    text
}

fn replace(arguments: &[Value]) -> Evaluated {
    let mut bytes = 0;
    let by = |groups: &Captures<str>| {
        let replacement = if check_length(bytes).is_ok() {
            expanded(arguments[2].text(), groups)
        } else {
            String::new()
        };
        bytes += replacement.len();
        replacement
    };
    let replaced = with_pattern(arguments[1].text(), false, |pattern| {
        Ok((*pattern.try_replacen(arguments[0].text(), 0, by)?).into())
    });
    check_length(bytes).and(replaced)
}

fn extract(arguments: &[Value]) -> Evaluated {
    with_pattern(arguments[1].text(), false, |pattern| {
        let groups = pattern.captures(arguments[0].text())?;
        Ok(groups
            .and_then(|groups| Some(groups.get(long(&arguments[2]).try_into().ok()?)?.as_str()))
            .into())
    })
}

fn extract_all(arguments: &[Value]) -> Evaluated {
    with_pattern(arguments[1].text(), true, |pattern| {
        let tuple = |groups: Captures<str>| {
            Value::Tuple(groups.iter().skip(1).map(|it| it.map(|it| it.as_str()).into()).collect())
        };
        Ok(pattern.captures(arguments[0].text())?.map(tuple).into())
    })
}

/// As Java's `split`: with no limit, empty pieces at the end are dropped.
fn split(arguments: &[Value]) -> Evaluated {
    let text = arguments[0].text();
    let limit = arguments.get(2).map_or(0, long);
    with_pattern(arguments.get(1).map_or(r"\s", Value::text), false, |pattern| {
        let mut pieces = Vec::new();
        let mut start = 0;
        for found in pattern.find_iter(text) {
            let found = found?;
            if found.end() > 0 && (limit <= 0 || (pieces.len() as i64) < limit - 1) {
                pieces.push(&text[start..found.start()]);
                start = found.end();
            }
        }
        pieces.push(&text[start..]);
        while limit == 0 && !text.is_empty() && pieces.pop_if(|last| last.is_empty()).is_some() {}
        Ok(Value::Tuple(pieces.into_iter().map(Into::into).collect()))
    })
}
