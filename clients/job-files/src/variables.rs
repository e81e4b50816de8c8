//! Hadoop's `${name}`.

use std::{env, ops::Range};

use shardmill_common::{Failure, Result};

use super::MAX_FILE_BYTES;

/// Hadoop's limit, which is how it finds a loop.
const MAX_SUBSTITUTIONS: usize = 20;

/// Each `${name}` that has no other inside it.
fn references(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    text.match_indices("${").filter_map(|(start, _)| {
        let rest = &text[start + 2..];
        let length = rest
            .find(['}', '$', ' '])
            .filter(|&length| length > 0 && rest[length..].starts_with('}'))?;
        Some((start..start + length + 3, &rest[..length]))
    })
}

pub fn names(text: &str) -> impl Iterator<Item = &str> {
    references(text).map(|(_, name)| name)
}

/// A name that nothing defines stays as it is written.
pub fn expand<'a>(text: &str, setting: impl Fn(&str) -> Option<&'a str>) -> Result<String> {
    let mut text = text.to_owned();
    for _ in 0..=MAX_SUBSTITUTIONS {
        let value_of = |name| from_the_system(name).or_else(|| setting(name).map(Into::into));
        let Some((place, value)) =
            references(&text).find_map(|(place, name)| Some((place, value_of(name)?)))
        else {
            return Ok(text);
        };
        text.replace_range(place, &value);
        if text.len() as u64 > MAX_FILE_BYTES {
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
    let variable = |name| env::var(name).ok();
    match name.strip_prefix("env.").map(|rest| (rest, rest.split_once('-'))) {
        Some((name, None)) => variable(name),
        Some((_, Some((name, default)))) => Some(match name.strip_suffix(':') {
            Some(name) => {
                variable(name).filter(|value| !value.is_empty()).unwrap_or(default.into())
            }
            None => variable(name).unwrap_or(default.into()),
        }),
        None => match name {
            "user.name" => variable("USER").or_else(|| variable("LOGNAME")),
            "user.home" => variable("HOME"),
            "user.dir" => Some(env::current_dir().ok()?.to_string_lossy().into()),
            "java.io.tmpdir" => Some(env::temp_dir().to_string_lossy().into()),
            _ => None,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_filled_in_from_the_inside_out_and_a_loop_is_an_error() {
        let setting = |name: &str| {
            [("a", "b"), ("b", "${a}!"), ("loop", "${loop}")]
                .iter()
                .find(|it| it.0 == name)
                .map(|it| it.1)
        };
        assert_eq!(
            expand("{$gt: ${unknown} ${${a}} ${env.NO_SUCH_NAME:-x-y} ${", setting).unwrap(),
            "{$gt: ${unknown} b! x-y ${"
        );
        assert!(expand(&"${a}".repeat(20), setting).is_ok());
        assert!(expand("${loop}", setting).is_err());
    }
}
