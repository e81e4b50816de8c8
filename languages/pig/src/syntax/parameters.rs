//! `$name`, `%default` and `%declare`, which are dealt with before anything is parsed. Lines keep
//! their numbers.

use std::collections::HashMap;

use shardmill_common::{MIB, Result};

use super::{
    macros,
    tokens::{closing_quote, comment_length, line_length, starts_directive},
};
use crate::{
    fault::{Checked, fault},
    surroundings::{Finder, Needed, require},
};

const MAX_BYTES: usize = 2 * MIB;

/// Also writes out imports and macros.
pub fn substitute(
    name: &str,
    script: &str,
    given: &[(String, String)],
    finder: Finder,
) -> Result<String> {
    let parameters = || Parameters { values: given.iter().cloned().collect(), finder };
    let import = |path: &str, before: &str| {
        let directives = before.lines().filter(|line| line.trim_start().starts_with('%'));
        let mut known = parameters();
        let path = expand(&Vec::from_iter(directives).join("\n"), 0, &mut known, true)
            .and_then(|_| expand(path, 0, &mut known, false))
            .map_err(|fault| fault.message)?;
        require(finder, &Needed::Import(&path)).map_err(|problem| format!("{path}: {problem}"))
    };
    let script = macros::expand(script, &import).map_err(|fault| fault.shown(name, script))?;
    expand(&script, 0, &mut parameters(), true).map_err(|fault| fault.shown(name, &script))
}

struct Parameters<'a> {
    values: HashMap<String, String>,
    finder: Finder<'a>,
}

fn word_length(text: &str) -> usize {
    text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(text.len())
}

/// `start` is where `text` lies in the script.
fn expand(
    text: &str,
    start: usize,
    parameters: &mut Parameters,
    is_script: bool,
) -> Checked<String> {
    let mut out = String::new();
    let mut rest = text;
    let mut is_quoted = false;
    while let Some(letter) = rest.chars().next() {
        let at = start + text.len() - rest.len();
        let is_code = is_script && !is_quoted;
        let length = match letter {
            _ if is_code && let Some(length) = comment_length(rest) => length,
            _ if is_code && starts_directive(&out, rest) => {
                let (line, later) = rest.split_at(line_length(rest));
                declare(line, at, parameters)?;
                rest = later;
                continue;
            }
            '\\' if rest.starts_with("\\$") && is_script => {
                rest = &rest[1..];
                1
            }
            '\\' => rest.chars().take(2).map(char::len_utf8).sum(),
            '$' if rest[1..]
                .trim_start_matches('{')
                .starts_with(|next: char| next.is_ascii_alphabetic() || next == '_') =>
            {
                let braces = usize::from(rest.starts_with("${"));
                let name = &rest[1 + braces..][..word_length(&rest[1 + braces..])];
                let Some(value) = parameters.values.get(name) else {
                    return fault(
                        at,
                        format!(
                            "the parameter {name} has no value; give -param {name}=…, or write \
                             \\$ for a plain $"
                        ),
                    );
                };
                // Inside a string, a value stays text.
                out += &if is_quoted { quoted(value) } else { value.clone() };
                rest = &rest[1 + braces + name.len()..];
                rest = rest.strip_prefix('}').filter(|_| braces > 0).unwrap_or(rest);
                0
            }
            _ => {
                is_quoted = letter != '\n' && is_script && is_quoted != (letter == '\'');
                letter.len_utf8()
            }
        };
        out += &rest[..length];
        rest = &rest[length..];
        if out.len() > MAX_BYTES {
            return fault(at, "with its parameters filled in, the script is over 2 MiB");
        }
    }
    Ok(out)
}

/// Keeps escapes such as `\t`, and escapes whatever would end the string.
fn quoted(value: &str) -> String {
    let mut out = String::new();
    let mut letters = value.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => out.extend(['\\', letters.next().unwrap_or('\\')]),
            '\'' => out += "\\'",
            '\n' => out += "\\n",
            _ => out.push(letter),
        }
    }
    out
}

fn declare(line: &str, at: usize, parameters: &mut Parameters) -> Checked<()> {
    let (directive, rest) = line[1..].split_at(word_length(&line[1..]));
    let (name, value) = rest.trim_start().split_at(word_length(rest.trim_start()));
    let value = value.trim();
    let overrides = directive.eq_ignore_ascii_case("declare");
    if name.is_empty()
        || value.is_empty()
        || !(overrides || directive.eq_ignore_ascii_case("default"))
    {
        return fault(at, "expected %declare or %default, a name and a value");
    }
    if !overrides && parameters.values.contains_key(name) {
        return Ok(());
    }
    let value = match value.chars().next() {
        Some('`') => {
            let command = value[1..].split('`').next().unwrap_or_default();
            let needed = Needed::Output { command, variables: &parameters.values };
            let output =
                require(parameters.finder, &needed).or_else(|problem| fault(at, problem))?;
            parameters.values.insert(name.into(), output);
            return Ok(());
        }
        Some('\'' | '"') => &value[1..closing_quote(value).unwrap_or(value.len())],
        _ => value.split([';', ' ', '\t']).next().unwrap_or_default(),
    };
    let value = expand(value, at, parameters, false)?;
    parameters.values.insert(name.into(), value);
    Ok(())
}
