//! Hadoop's `${name}`.

use std::{env, ops::Range};

use shardmill_common::{Failure, Result, json};

use crate::file::MAX_FILE_BYTES;

/// Hadoop's limit, which is how it finds a loop.
const MAX_SUBSTITUTIONS: usize = 20;

/// A `${name}` that has no other inside it.
struct VariableUse<'a> {
    span: Range<usize>,
    name: &'a str,
}

fn uses(text: &str) -> impl Iterator<Item = VariableUse<'_>> {
    text.match_indices("${").filter_map(|(start, opening)| {
        let rest = &text[start + opening.len()..];
        let (name, after) = rest.split_at(rest.find(['}', '$', ' '])?);
        if name.is_empty() || !after.starts_with('}') {
            return None;
        }
        Some(VariableUse { span: start..start + name.len() + "${}".len(), name })
    })
}

/// The variables that `text` uses.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    uses(text).map(|variable| variable.name)
}

/// A name that neither the system nor `setting` defines stays as it is written.
pub fn expand<'a>(text: &str, setting: impl Fn(&str) -> Option<&'a str>) -> Result<String> {
    let mut text = text.to_owned();
    for _ in 0..=MAX_SUBSTITUTIONS {
        let first_defined = uses(&text)
            .find_map(|variable| Some((variable.span, value_of(variable.name, &setting)?)));
        let Some((span, value)) = first_defined else { return Ok(text) };
        text.replace_range(span, &value);
        check_size(&text)?;
    }
    Err(Failure::settings(format!(
        "it needs over {MAX_SUBSTITUTIONS} substitutions; does a ${{…}} refer to itself?"
    )))
}

/// Fills in a JSON setting once over, so that no value can change more than its own place. Within
/// quotes a value is text, and elsewhere it must be JSON of its own.
pub fn expand_json<'a>(text: &str, setting: impl Fn(&str) -> Option<&'a str>) -> Result<String> {
    let mut filled = String::new();
    let mut copied = 0;
    let mut quotes = QuoteTracker::default();
    for VariableUse { span, name } in uses(text) {
        let Some(value) = value_of(name, &setting) else {
            continue;
        };
        let before = &text[copied..span.start];
        filled += before;
        if quotes.is_open_after(before) {
            let quoted = serde_json::Value::from(value).to_string();
            filled += &quoted[1..quoted.len() - 1].replace('\'', r"\u0027");
        } else {
            let wrong = |problem| {
                Failure::settings(format!("${{{name}}} is not in quotes, and is {problem}"))
            };
            filled += &json::exact(json::parse_value(&value).map_err(wrong)?);
        }
        copied = span.end;
        check_size(&filled)?;
    }
    Ok(filled + &text[copied..])
}

#[derive(Default)]
struct QuoteTracker {
    open: Option<char>,
    is_escaped: bool,
}

impl QuoteTracker {
    fn is_open_after(&mut self, text: &str) -> bool {
        for letter in text.chars() {
            match (self.open, letter) {
                _ if self.is_escaped => self.is_escaped = false,
                (Some(_), '\\') => self.is_escaped = true,
                (None, '"' | '\'') => self.open = Some(letter),
                (Some(open), _) if open == letter => self.open = None,
                _ => {}
            }
        }
        self.open.is_some()
    }
}

fn check_size(text: &str) -> Result<()> {
    if text.len() > MAX_FILE_BYTES {
        return Err(Failure::settings("with its ${…} filled in, it is larger than a job may be"));
    }
    Ok(())
}

fn value_of<'a>(name: &str, setting: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    from_the_system(name).or_else(|| setting(name).map(Into::into))
}

/// The environment, and those of the JVM's properties that configurations use.
fn from_the_system(name: &str) -> Option<String> {
    match name {
        "user.name" => env::var("USER").or_else(|_| env::var("LOGNAME")).ok(),
        "user.home" => env::var("HOME").ok(),
        "user.dir" => Some(env::current_dir().ok()?.to_string_lossy().into()),
        "java.io.tmpdir" => Some(env::temp_dir().to_string_lossy().into()),
        _ => from_the_environment(name.strip_prefix("env.")?),
    }
}

/// As in a shell, `NAME-default` is for a variable that is unset, and `NAME:-default` for one that
/// is unset or empty.
fn from_the_environment(expression: &str) -> Option<String> {
    let Some((name, default)) = expression.split_once('-') else {
        return env::var(expression).ok();
    };
    let value = match name.strip_suffix(':') {
        Some(name) => env::var(name).ok().filter(|value| !value.is_empty()),
        None => env::var(name).ok(),
    };
    Some(value.unwrap_or_else(|| default.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_in_json_changes_only_its_own_place() {
        let setting = |name: &str| if name == "n" { Some("5") } else { Some(r#"x", b: '\${n}"#) };
        let filled =
            expand_json(r#"{a: "${text}", b: 'it\'s ${text}', n: ${n}}"#, setting).unwrap();
        let expected = bson::doc! {"a": r#"x", b: '\${n}"#, "b": r#"it's x", b: '\${n}"#, "n": 5};
        assert_eq!(json::parse_relaxed(&filled), Ok(expected));
        assert!(
            expand_json("{a: ${text}}", setting).unwrap_err().message.contains("not in quotes")
        );
    }

    #[test]
    fn names_are_filled_in_from_the_inside_out_and_a_loop_is_an_error() {
        let setting = |name: &str| match name {
            "a" => Some("b"),
            "b" => Some("${a}!"),
            "loop" => Some("${loop}"),
            _ => None,
        };
        assert_eq!(
            expand("{$gt: ${unknown} ${${a}} ${env.NO_SUCH_NAME:-x-y} ${", setting).unwrap(),
            "{$gt: ${unknown} b! x-y ${"
        );
        assert!(expand(&"${a}".repeat(20), setting).is_ok());
        assert!(expand("${loop}", setting).is_err());
    }
}
