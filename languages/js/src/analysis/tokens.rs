//! Cuts a script into words and signs. It knows nothing of strings: a quote is one more sign.

const LINE_ENDS: [char; 4] = ['\n', '\r', '\u{2028}', '\u{2029}'];

/// Words and single signs, without comments.
pub fn tokens(mut source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = source.chars().next() {
        let length = if source.starts_with("//") {
            source.find(LINE_ENDS).unwrap_or(source.len())
        } else if let Some(comment) = source.strip_prefix("/*") {
            comment.find("*/").map_or(source.len(), |end| end + "/**/".len())
        } else {
            let word = source.find(|next| !is_in_word(next)).unwrap_or(source.len());
            let length = word.max(first.len_utf8());
            if !first.is_whitespace() {
                tokens.push(&source[..length]);
            }
            length
        };
        source = &source[length..];
    }
    tokens
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || "_$".contains(character)
}

pub fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| is_in_word(first) && !first.is_numeric())
}

/// Whether there is nothing but comments.
pub fn is_blank(source: &str) -> bool {
    tokens(source).is_empty()
}

/// Whether a word occurs outside comments.
pub fn mentions(source: &str, word: &str) -> bool {
    tokens(source).contains(&word)
}

/// Whether `source` opens as a function does, rather than as a statement or another expression.
pub fn starts_as_function(source: &str) -> bool {
    let opening = tokens(source).into_iter().skip_while(|token| *token == "(");
    let up_to_arrowhead: Vec<_> = opening.take_while(|token| *token != ">").collect();
    let is_parameter = |token: &&str| is_name(token) || [",", ")", "."].contains(token);
    match &up_to_arrowhead[..] {
        ["function", ..] => true,
        [parameters @ .., "="] => parameters.iter().all(is_parameter),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const TOKENS: &[&str] = &["a1", "é", "$", "(", "+", "'", "→"];
    const GAPS: &[&str] = &[" ", "\r\n", " /* é * / */ ", " // this.x\n"];

    fn tokens_and_gaps() -> impl Strategy<Value = Vec<(&'static str, &'static str)>> {
        prop::collection::vec((prop::sample::select(TOKENS), prop::sample::select(GAPS)), 0..30)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn tokens_are_all_but_spaces_and_comments(pieces in tokens_and_gaps()) {
            let source: String = pieces.iter().flat_map(|&(token, gap)| [token, gap]).collect();
            let expected: Vec<_> = pieces.iter().map(|&(token, _)| token).collect();
            prop_assert_eq!(tokens(&source), expected);
        }
    }
}
