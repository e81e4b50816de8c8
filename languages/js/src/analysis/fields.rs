//! Guesses which fields of a document a script reads. A wrong guess costs time only: the runtime
//! notices it.

use std::collections::BTreeSet;

use super::tokens::{is_name, tokens};

/// With more, a projection saves little, and is slow to apply.
const MAX_FIELDS: usize = 256;

/// The names after `this.` or, if the document is used in any other way, every name in the script.
/// `_id` is always there, since errors cite it.
pub fn likely_fields(source: &str) -> Option<Vec<String>> {
    let tokens = tokens(source);
    let mut names = BTreeSet::from(["_id"]);
    for token in properties_of_this(&tokens).unwrap_or(tokens) {
        if is_name(token) && !token.contains('$') {
            names.insert(token);
        }
    }
    if names.len() > MAX_FIELDS {
        return None;
    }
    Some(names.into_iter().map(Into::into).collect())
}

/// `None` if `this` is used for anything but to read a named property.
fn properties_of_this<'a>(tokens: &[&'a str]) -> Option<Vec<&'a str>> {
    let mut properties = Vec::new();
    for at in 0..tokens.len() {
        match tokens[at..] {
            ["this", ".", _, "(", ..] => return None,
            ["this", ".", name, ..] => properties.push(name),
            ["this", ..] => return None,
            _ => {}
        }
    }
    Some(properties)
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
