//! What is wrong with a script, and where.

use shardmill_common::{Failure, text};

pub type Checked<T> = Result<T, Fault>;

/// A long line is shown only this far on either side of the fault.
const CONTEXT_CHARACTERS: usize = 100;

#[derive(Debug)]
pub struct Fault {
    /// A byte of the script.
    pub at: usize,
    pub message: String,
}

pub fn fault<T>(at: usize, message: impl Into<String>) -> Checked<T> {
    Err(Fault { at, message: message.into() })
}

/// Gives a problem its place.
pub fn at(at: usize) -> impl Fn(String) -> Fault {
    move |message| Fault { at, message }
}

/// `; did you mean …?`, if anything is near.
pub fn suggestion<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    match text::nearest(name, known) {
        Some((..=2, nearest)) => format!("; did you mean {nearest}?"),
        _ => String::new(),
    }
}

impl Fault {
    pub fn shown(&self, name: &str, script: &str) -> Failure {
        let (before, after) = script.split_at(script.floor_char_boundary(self.at));
        let number = before.matches('\n').count() + 1;
        let start = before.rsplit('\n').next().unwrap_or_default();
        let column = start.chars().count();
        let rest = after.lines().next().unwrap_or_default();
        // The line may hold a password.
        let line = text::without_secrets(&[start, rest].concat());
        let caret =
            line.chars().count().saturating_sub(text::without_secrets(rest).chars().count());
        let skipped = caret.saturating_sub(CONTEXT_CHARACTERS);
        let plain = line.chars().map(|letter| if letter.is_control() { ' ' } else { letter });
        let line: String = plain.skip(skipped).take(2 * CONTEXT_CHARACTERS).collect();
        let message = text::shortened(&text::without_secrets(&self.message), 1000);
        let indent = caret - skipped;
        Failure::settings(format!(
            "{name}, line {number}, column {}: {message}\n  {line}\n  {:indent$}^",
            column + 1,
            ""
        ))
    }
}
