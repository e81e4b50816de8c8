//! Guesses which fields of a document a script reads. A wrong guess costs time only: the runtime notices it.

use std::collections::BTreeSet;

use super::{is_name, tokens};

/// With more, a projection saves little, and is slow to apply.
const MAX_FIELDS: usize = 256;

/// The names after `this.` or, if the document is used in any other way, every name in the script.
/// `_id` is always there, since errors cite it.
pub fn likely_fields(source: &str) -> Option<Vec<String>> {
    let tokens = tokens(source);
    let uses = tokens.iter().enumerate().filter(|(_, token)| **token == "this");
    let direct: Option<Vec<_>> = uses
        .map(|(at, _)| match tokens[at + 1..] {
            [".", _, "(", ..] => None,
            [".", name, ..] => Some(name),
            _ => None,
        })
        .collect();
    let names =
        direct.unwrap_or(tokens).into_iter().filter(|name| is_name(name) && !name.contains('$'));
    let names: BTreeSet<_> = names.chain(["_id"]).collect();
    (names.len() <= MAX_FIELDS).then(|| names.into_iter().map(Into::into).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_reads_name_their_fields_and_anything_else_names_every_word() {
        let guess = |source| likely_fields(source).unwrap().join(" ");
        assert_eq!(guess("emit(this.at.getDay(), this . b[0]) // this[c]"), "_id at b");
        assert_eq!(guess("f(this, 'k', 5, $x)"), "_id f k this");
        assert_eq!(guess("this.hasOwnProperty('k')"), "_id hasOwnProperty k this");
        assert_eq!(
            likely_fields(&(0..300).map(|n| format!("this.f{n};")).collect::<String>()),
            None
        );
    }
}
