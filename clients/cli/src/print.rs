//! Writing to the terminal. Standard output is for results, and standard error for the rest.

use std::io::Write;

use serde::Serialize;
use shardmill_job_files::Notice;

/// Prints `value` as one line of JSON if `--json` was given, and otherwise as text.
pub fn json_or_text<T: Serialize + ?Sized>(as_json: bool, value: &T, as_text: fn(&T) -> String) {
    if as_json { json(value) } else { line(&as_text(value)) }
}

pub fn json(value: &(impl Serialize + ?Sized)) {
    line(&serde_json::json!(value).to_string());
}

/// `println!` would panic if the reader has gone.
pub fn line(text: &str) {
    writeln!(std::io::stdout(), "{text}").ok();
}

pub fn notice(notice: &Notice) {
    match notice {
        Notice::Warning(text) => eprintln!("warning: {text}"),
        Notice::Note(text) => eprintln!("note: {}", harmless(text)),
        Notice::Printed(text) => eprintln!("{text}"),
        // Beside results, standard output holds nothing but JSON.
        Notice::Description { text, is_beside_results: true } => eprintln!("{text}"),
        Notice::Description { text, is_beside_results: false } => line(text),
    }
}

/// Text from job code or its data, without the characters that would give orders to a terminal.
pub fn harmless(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && !"\n\t".contains(letter), "\u{fffd}")
}
