//! Hadoop's `${name}`.

use std::{env, ops::Range};

use shardmill_common::{Failure, Result};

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
    let value_of = |name: &str| from_the_system(name).or_else(|| setting(name).map(Into::into));
    let mut text = text.to_owned();
    for _ in 0..=MAX_SUBSTITUTIONS {
        let first_defined =
            uses(&text).find_map(|variable| Some((variable.span, value_of(variable.name)?)));
        let Some((span, value)) = first_defined else { return Ok(text) };
        text.replace_range(span, &value);
        if text.len() > MAX_FILE_BYTES {
            return Err(Failure::settings(
                "with its ${…} filled in, it is larger than a job may be",
            ));
        }
    }
    Err(Failure::settings(format!(
        "it needs over {MAX_SUBSTITUTIONS} substitutions; does a ${{…}} refer to itself?"
    )))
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
