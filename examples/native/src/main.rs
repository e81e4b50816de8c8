//! A worker with functions of its own: for each first letter, the longest word that starts with it.

use std::process::ExitCode;

use shardmill_worker::{
    Emitter, Functions, JobError, Values,
    bson::{RawBson, RawBsonRef, RawDocument},
};

fn by_initial(document: &RawDocument, out: &mut Emitter) -> Result<(), JobError> {
    for word in document.get_str("x")?.split_whitespace() {
        out.emit(&word[..word.ceil_char_boundary(1)], word);
    }
    Ok(())
}

fn longest(_initial: RawBsonRef, words: &mut Values) -> Result<RawBson, JobError> {
    let words = words.filter_map(|word| word.as_str().map(String::from));
    let longest = words.max_by(|a, b| (a.chars().count(), a).cmp(&(b.chars().count(), b)));
    Ok(longest.ok_or("no value is a word")?.into())
}

fn main() -> ExitCode {
    // The longest of the longest is the longest, so this reducer may also run on the map side.
    shardmill_worker::main(
        Functions::builtin().mapper("by_initial", by_initial).combining_reducer("longest", longest),
    )
}
