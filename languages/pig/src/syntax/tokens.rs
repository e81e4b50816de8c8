//! Cuts a script into tokens, one at a time, since a path after `REGISTER` follows other rules.

use crate::{
    fault::{Checked, fault},
    value::Value,
};

const SIGNS: [&str; 25] = [
    "==", "!=", "<=", ">=", "..", "<", ">", "=", "+", "-", "*", "/", "%", "(", ")", "{", "}", "[",
    "]", ",", ";", ":", "?", "#", ".",
];

#[derive(Clone, Debug, PartialEq)]
pub enum PigToken<'a> {
    Word(&'a str),
    Position(usize),
    Constant(Value),
    Sign(&'static str),
    End,
}

/// Where the next token starts, after any space and comments.
pub fn skip(text: &str, mut at: usize) -> Checked<usize> {
    loop {
        let rest = text[at..].trim_start();
        at = text.len() - rest.len();
        let Some(length) = comment_length(rest) else { return Ok(at) };
        if rest.starts_with("/*") && !rest[2..length].ends_with("*/") {
            return fault(at, "this comment has no end");
        }
        at += length;
    }
}

pub fn line_length(text: &str) -> usize {
    text.find('\n').unwrap_or(text.len())
}

/// Of the comment that `text` starts with. One that has no end takes all of it.
pub fn comment_length(text: &str) -> Option<usize> {
    match text.get(..2)? {
        "--" => Some(line_length(text)),
        "/*" => Some(text[2..].find("*/").map_or(text.len(), |end| end + 4)),
        _ => None,
    }
}

/// Whether `text` starts with what may be `%declare` or `%default`, given all that comes `before`.
pub fn starts_directive(before: &str, text: &str) -> bool {
    (text.starts_with("%d") || text.starts_with("%D"))
        && before.chars().rev().take_while(|it| *it != '\n').all(char::is_whitespace)
}

/// Where the quote that `text` starts with is closed.
pub fn closing_quote(text: &str) -> Option<usize> {
    let mut letters = text.char_indices();
    let (_, quote) = letters.next()?;
    loop {
        match letters.next()? {
            (_, '\\') => _ = letters.next(),
            (at, letter) if letter == quote => return Some(at),
            _ => {}
        }
    }
}

/// The token that starts at `at`, and its length.
pub fn token(text: &str, at: usize) -> Checked<(PigToken<'_>, usize)> {
    let rest = &text[at..];
    let is_digit = |offset: usize| rest.as_bytes().get(offset).is_some_and(u8::is_ascii_digit);
    match rest.chars().next() {
        None => Ok((PigToken::End, 0)),
        // As in Pig, only a function's argument may go over several lines.
        Some('\'') => string(rest, at, text[..at].trim_end().ends_with(['(', ','])),
        Some('$') if is_digit(1) => {
            let length = 1 + digits(&rest[1..]);
            rest[1..length].parse::<u16>().map_or(fault(at, "no row has so many fields"), |it| {
                Ok((PigToken::Position(it.into()), length))
            })
        }
        Some(first) if is_digit(0) || (first == '.' && is_digit(1)) => number(rest, at),
        Some(first) if first.is_alphabetic() || first == '_' => {
            let mut length = 0;
            loop {
                length += rest[length..]
                    .find(|it: char| !it.is_alphanumeric() && it != '_')
                    .unwrap_or(rest.len() - length);
                match rest.as_bytes()[length..] {
                    [b':', b':', ..] => length += 2,
                    // The name of a nested class.
                    [b'$', next, ..] if next.is_ascii_alphabetic() => length += 1,
                    _ => return Ok((PigToken::Word(&rest[..length]), length)),
                }
            }
        }
        Some(quote @ ('"' | '‘' | '’' | '“' | '”')) => {
            fault(at, format!("a string takes plain single quotes ('), not {quote}"))
        }
        Some('`') => {
            fault(at, "running a command is not supported; use a streaming stage in a pipeline")
        }
        Some(other) => match SIGNS.iter().find(|sign| rest.starts_with(**sign)) {
            Some(sign) => Ok((PigToken::Sign(sign), sign.len())),
            None => fault(at, format!("{other:?} has no meaning here")),
        },
    }
}

fn digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

fn number(text: &str, at: usize) -> Checked<(PigToken<'static>, usize)> {
    let mut length = digits(text);
    let whole = length;
    if text[length..].starts_with('.') && !text[length..].starts_with("..") {
        length += 1 + digits(&text[length + 1..]);
    }
    if let Some(exponent) =
        text[length..].strip_prefix(['e', 'E']).map(|it| it.strip_prefix(['+', '-']).unwrap_or(it))
    {
        length = text.len() - exponent.len() + digits(exponent);
    }
    let suffix = text[length..].bytes().take_while(u8::is_ascii_alphanumeric).count();
    let number = &text[..length];
    let value = match &*text[length..length + suffix].to_ascii_lowercase() {
        "" if length == whole => {
            number.parse().map(Value::Int).or(number.parse().map(Value::Long)).ok()
        }
        "l" => number.parse().ok().map(Value::Long),
        "f" => number.parse().ok().map(Value::Float),
        "" | "d" => number.parse().ok().map(Value::Double),
        _ => None,
    };
    value.map_or(fault(at, "this is no int, long, float or double"), |value| {
        Ok((PigToken::Constant(value), length + suffix))
    })
}

fn string(text: &str, at: usize, may_span_lines: bool) -> Checked<(PigToken<'static>, usize)> {
    let mut value = String::new();
    let mut letters = text[1..].chars();
    while let Some(letter) = letters.next().filter(|letter| may_span_lines || *letter != '\n') {
        match (letter, (letter == '\\').then(|| letters.next()).flatten()) {
            ('\'', _) => {
                return Ok((PigToken::Constant(value.into()), text.len() - letters.as_str().len()));
            }
            (_, None) => value.push(letter),
            (_, Some('u')) => {
                let code = u32::from_str_radix(&letters.by_ref().take(4).collect::<String>(), 16)
                    .ok()
                    .and_then(char::from_u32);
                value.push(code.map_or(
                    fault(at, "in this string, \\u needs the four hex digits of a character"),
                    Ok,
                )?);
            }
            (_, Some(escaped)) => match "tnrbf'\\".find(escaped) {
                Some(which) => value.extend("\t\n\r\u{8}\u{c}'\\".chars().nth(which)),
                None => value.extend(['\\', escaped]),
            },
        }
    }
    fault(at, "this string has no end on its line")
}
