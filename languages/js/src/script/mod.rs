//! What can be told from a script's text, without running it.

mod fields;
mod sums;

pub use fields::likely_fields;
pub use sums::{has_sum, summed_fields};

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || "_$".contains(character)
}

/// Words and single signs, without comments. It knows nothing of strings: a quote is one more sign.
fn tokens(mut source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = source.chars().next() {
        let length = if source.starts_with("//") {
            source.find(['\n', '\r', '\u{2028}', '\u{2029}']).unwrap_or(source.len())
        } else if let Some(comment) = source.strip_prefix("/*") {
            comment.find("*/").map_or(source.len(), |end| end + 4)
        } else {
            let word = source.find(|next| !is_in_word(next)).unwrap_or(source.len());
            let length = word.max(first.len_utf8());
            tokens.extend((!first.is_whitespace()).then(|| &source[..length]));
            length
        };
        source = &source[length..];
    }
    tokens
}

/// Whether a word occurs outside comments.
pub fn mentions(source: &str, word: &str) -> bool {
    tokens(source).contains(&word)
}

/// Whether `source` opens as a function does, rather than as a statement or another expression.
pub fn starts_as_function(source: &str) -> bool {
    let tokens = tokens(source);
    let mut head = tokens.iter().copied().skip_while(|token| *token == "(").peekable();
    head.peek() == Some(&"function") || {
        let parameters = head.take_while(|token| *token != ">").collect::<Vec<_>>();
        let is_parameter = |token: &&str| is_name(token) || [",", ")", "."].contains(token);
        parameters
            .split_last()
            .is_some_and(|(last, rest)| *last == "=" && rest.iter().all(is_parameter))
    }
}

fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| is_in_word(first) && !first.is_numeric())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn tokens_are_all_but_spaces_and_comments(
            pieces in prop::collection::vec((prop::sample::select(vec!["a1", "é", "$", "(", "+", "'", "→"]), 0..4_usize), 0..30),
        ) {
            let gaps = [" ", "\r\n", " /* é * / */ ", " // this.x\n"];
            let source: String = pieces.iter().flat_map(|&(token, gap)| [token, gaps[gap]]).collect();
            prop_assert_eq!(tokens(&source), pieces.iter().map(|&(token, _)| token).collect::<Vec<_>>());
        }
    }
}
