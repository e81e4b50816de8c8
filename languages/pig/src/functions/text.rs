//! Functions of text. As in Java, positions count UTF-16 code units from 0.

use std::{cell::RefCell, collections::HashMap, ops::Range, rc::Rc};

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

/// Half of a surrogate pair becomes `?`, as it does when Pig stores it.
pub fn substring(text: &str, start: i64, end: i64) -> Option<String> {
    let (start, end) = (usize::try_from(start).ok()?, usize::try_from(end).ok()?);
    if text.is_ascii() {
        return text.get(start..end.min(text.len())).map(Into::into);
    }
    let units: Vec<_> = text.encode_utf16().take(end).collect();
    let letters = char::decode_utf16(units.get(start..)?.iter().copied());
    Some(letters.map(|letter| letter.unwrap_or('?')).collect())
}

fn position(text: &str, found: Option<usize>) -> Value {
    Value::Int(found.map_or(-1, |at| text[..at].encode_utf16().count() as i32))
}

fn index_of(arguments: &[Value]) -> Evaluated {
    let text = arguments[0].text();
    let mut to_skip = arguments.get(2).map_or(0, long);
    let rest = text.trim_start_matches(|letter: char| {
        let is_skipped = to_skip > 0;
        to_skip = to_skip.saturating_sub(letter.len_utf16() as i64);
        is_skipped
    });
    let start = text.len() - rest.len();
    Ok(position(text, rest.find(arguments[1].text()).map(|at| start + at)))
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

/// Where the search goes on. As in Java, an empty match may come straight after another.
fn search_after(text: &str, found: Range<usize>) -> Option<usize> {
    if found.is_empty() {
        text[found.end..].chars().next().map(|letter| found.end + letter.len_utf8())
    } else {
        Some(found.end)
    }
}

/// In Java's replacement, `$1` is a group and a backslash makes the next character plain.
/// `None` says that there is no such group.
fn expand(replacement: &str, groups: &Captures<str>, text: &mut String) -> Option<()> {
    let mut letters = replacement.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => text.push(letters.next()?),
            '$' => {
                let rest = letters.as_str();
                let (group, rest) = match rest.strip_prefix('{') {
                    Some(rest) => rest.split_once('}').map(|(it, rest)| (groups.name(it), rest))?,
                    // The longest run of digits that numbers a group.
                    None => [2, 1].into_iter().find_map(|digits| {
                        let (number, rest) = rest.split_at_checked(digits)?;
                        let number = number.parse().ok().filter(|it| *it < groups.len())?;
                        Some((groups.get(number), rest))
                    })?,
                };
                text.extend(group.map(|it| it.as_str()));
                letters = rest.chars();
            }
            _ => text.push(letter),
        }
    }
    Some(())
}

fn replace(arguments: &[Value]) -> Evaluated {
    let text = arguments[0].text();
    let mut fits = Ok(());
    let replaced = with_pattern(arguments[1].text(), false, |pattern| {
        let mut replaced = String::new();
        let mut start = 0;
        let mut next = Some(0);
        while let Some(from) = next
            && let Some(groups) = pattern.captures_from_pos(text, from)?
            && let Some(whole) = groups.get(0)
        {
            next = search_after(text, whole.range());
            replaced += &text[start..whole.start()];
            start = whole.end();
            fits = check_length(replaced.len());
            if fits.is_err() || expand(arguments[2].text(), &groups, &mut replaced).is_none() {
                return Ok(Value::Null);
            }
        }
        Ok((replaced + &text[start..]).into())
    });
    fits.and(replaced)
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
        let mut next = Some(0);
        while let Some(from) = next
            && let Some(found) = pattern.find_from_pos(text, from)?
        {
            next = search_after(text, found.range());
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
