//! Recognises reduce functions that only add up their values.

use std::collections::BTreeMap;

use super::{is_name, tokens};

// In these patterns, a capital letter stands for a name, the same one each time. Semicolons are left out.
const HEADS: [&str; 3] = ["function F(K, V)", "function (K, V)", "(K, V) =>"];
const EXPRESSIONS: [&str; 7] = [
    "Array.sum(V)",
    "V.reduce((A, B) => A + B)",
    "V.reduce((A, B) => A + B, 0)",
    "V.reduce((A, B) => { return A + B })",
    "V.reduce((A, B) => { return A + B }, 0)",
    "V.reduce(function (A, B) { return A + B })",
    "V.reduce(function (A, B) { return A + B }, 0)",
];
/// Each as what comes before the loop's one statement, that statement, and what comes after.
const LOOPS: [[&str; 3]; 6] = [
    ["for (var I = 0 I < V.length I++)", "T += V[I]", ""],
    ["for (var I = 0 I < V.length ++I)", "T += V[I]", ""],
    ["for (var I in V)", "T += V[I]", ""],
    ["for (var X of V)", "T += X", ""],
    ["V.forEach(function (X)", "T += X", ")"],
    ["V.forEach((X) =>", "T += X", ")"],
];

fn patterns() -> Vec<String> {
    let returned = EXPRESSIONS.iter().flat_map(|sum| [format!("{{ return {sum} }}"), (*sum).to_owned()]);
    let looped = LOOPS.iter().flat_map(|[before, step, after]| {
        [format!("{{ {step} }}"), (*step).to_owned()]
            .map(|step| format!("{{ var T = 0 {before} {step} {after} return T }}"))
    });
    returned.chain(looped).flat_map(|body| HEADS.map(|head| format!("{head} {body}"))).collect()
}

/// A semicolon after `)` may be a loop's whole body, so that one stays unless it ends a block or precedes `return`.
fn significant(source: &str) -> Vec<&str> {
    let tokens = tokens(source);
    let is_empty_body = |at: usize| {
        at > 0 && tokens[at - 1] == ")" && tokens.get(at + 1).is_some_and(|next| !["}", "return"].contains(next))
    };
    let kept = tokens.iter().enumerate().filter(|&(at, token)| *token != ";" || is_empty_body(at));
    kept.map(|(_, &token)| if ["let", "const"].contains(&token) { "var" } else { token }).collect()
}

/// Whether `tokens` begin as `pattern` does, with another name for each of its letters.
fn starts_like(tokens: &[&str], pattern: &[&str]) -> bool {
    let mut names = BTreeMap::new();
    let fits = |(&wanted, &found): (&&str, &&str)| match wanted.as_bytes() {
        [letter @ b'A'..=b'Z'] => match names.get(letter) {
            Some(name) => name == found,
            None => {
                let is_new = is_name(found) && found != "Array" && names.values().all(|name| name != found);
                names.insert(*letter, found.to_owned());
                is_new
            }
        },
        _ => wanted == found,
    };
    tokens.len() >= pattern.len() && pattern.iter().zip(tokens).all(fits)
}

/// Whether the text of one function is a sum, provided that it runs and the built-ins are what they seem.
pub fn is_sum(function: &str) -> bool {
    let found = significant(function);
    let is_it = |pattern: Vec<&str>| pattern.len() == found.len() && starts_like(&found, &pattern);
    patterns().iter().any(|pattern| is_it(tokens(pattern)))
}

/// Whether a script seems to define its reduce as such a function. Only a worker, which runs it, can be sure.
pub fn has_sum(script: &str) -> bool {
    let (found, patterns) = (significant(script), patterns());
    let mut definitions = (0..found.len()).filter_map(|at| match found[at..] {
        ["function", "reduce", ..] => Some(&found[at..]),
        ["reduce", "=", ..] => Some(&found[at + 2..]),
        _ => None,
    });
    definitions.next_back().is_some_and(|found| patterns.iter().any(|pattern| starts_like(found, &tokens(pattern))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_of_a_sum_are_recognised() {
        for function in [
            "function (key, values) { return Array.sum(values); }",
            "(_, all) => all.reduce((a, b) => a + b, 0)",
            "function reduce(k, v) {\n let n = 0; // so far\n for (let i = 0; i < v.length; i++) { n += v[i]; }\n return n;\n}",
            "function (k, v) { var n = 0; v.forEach(function (one) { n += one; }); return n; }",
            "(k, v) => { let n = 0; for (const one of v) n += one; return n }",
        ] {
            assert!(is_sum(function), "{function}");
            assert!(has_sum(&format!("function map() {{}} var reduce = {function};")), "{function}");
        }
    }

    #[test]
    fn near_misses_are_not() {
        for function in [
            "function (k, v) { return Array.sum(k); }",
            "function (k, v) { return Array.sum(v) + 1; }",
            "function (Array, v) { return Array.sum(v); }",
            "(k, v) => Array.sum(v) * 2",
            "(k, v) => v.reduce((a, a) => a + a)",
            "(k, v) => v.reduce((a, b) => a + b, 1)",
            "function (k, v) { var n = 0; for (var i = 1; i < v.length; i++) n += v[i]; return n; }",
            "function (k, v) { var n = 0; for (var one of v); n += one; return n; }",
            "function (k, v) { var n = 0; for (var n of v) n += n; return n; }",
        ] {
            assert!(!is_sum(function), "{function}");
        }
    }
}
