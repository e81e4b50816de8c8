//! Recognises reduce functions that only add up their values, whole or field by field.
//!
//! Whatever fits the grammar here is linear in its values. So a trial on a few numbers, which the
//! runtime makes, shows what it does to all.

use std::collections::BTreeSet;

use super::{is_name, tokens};

// In a pattern, a capital letter stands for a variable, the same one each time. Semicolons are left out.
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
/// Each as what comes before its body, what the body calls a value, and what comes after.
const LOOPS: [[&str; 3]; 7] = [
    ["for (var I = 0 I < V.length I++)", "V[I]", ""],
    ["for (var I = 0 I < V.length ++I)", "V[I]", ""],
    ["for (var I in V)", "V[I]", ""],
    ["for (var X of V)", "X", ""],
    ["V.forEach(function (X)", "X", ")"],
    ["V.forEach((X) =>", "X", ")"],
    ["V.forEach(X =>", "X", ")"],
];
/// The trial takes time in the square of this.
const MAX_FIELDS: usize = 64;

/// The fields that the text of one function adds up, or none if it adds whole values.
pub fn summed_fields(function: &str) -> Option<Vec<String>> {
    let tokens = significant(function);
    let mut parser = Parser { rest: &tokens, ..Parser::default() };
    parser.function().filter(|()| parser.rest.is_empty())?;
    Some(parser.fields.into_iter().flatten().map(Into::into).collect())
}

/// Whether a script seems to define its reduce as such a function. Only a worker, which runs it, can be sure.
pub fn has_sum(script: &str) -> bool {
    let tokens = significant(script);
    let mut definitions = (0..tokens.len()).filter_map(|at| match tokens[at..] {
        ["function", "reduce", ..] => Some(&tokens[at..]),
        ["reduce", "=", ..] => Some(&tokens[at + 2..]),
        _ => None,
    });
    definitions
        .next_back()
        .and_then(|rest| Parser { rest, ..Parser::default() }.function())
        .is_some()
}

/// A semicolon after `)` may be a loop's whole body, so that one stays unless it ends a block or precedes `return`.
fn significant(source: &str) -> Vec<&str> {
    let tokens = tokens(source);
    let is_empty_body = |at: usize| {
        at > 0
            && tokens[at - 1] == ")"
            && tokens.get(at + 1).is_some_and(|next| !["}", "return"].contains(next))
    };
    let kept = tokens.iter().enumerate().filter(|&(at, token)| *token != ";" || is_empty_body(at));
    kept.map(|(_, &token)| if ["let", "const"].contains(&token) { "var" } else { token }).collect()
}

#[derive(Default)]
struct Parser<'a> {
    rest: &'a [&'a str],
    /// Each variable, with its letter, or with [`TOTAL`]. No two have one name.
    variables: Vec<(&'static str, &'a str)>,
    /// `None` is the whole value.
    fields: BTreeSet<Option<&'a str>>,
}

const TOTAL: &str = "total";

impl<'a> Parser<'a> {
    fn function(&mut self) -> Option<()> {
        self.one_of(&HEADS)?;
        if !self.has("{") {
            return self.one_of(&EXPRESSIONS);
        }
        if self.has("return") {
            self.one_of(&EXPRESSIONS)?;
        } else {
            while self.one_of(&["var", ","]).is_some() {
                self.declaration()?;
            }
            self.additions()?;
            self.take("return")?;
            if self.has("{") {
                self.properties(|parser| if parser.has(":") { parser.total() } else { Some(()) })
            } else {
                self.total()
            }?;
        }
        self.take("}")
    }

    /// `n = 0` or `n = {a: 0, b: 0}`.
    fn declaration(&mut self) -> Option<()> {
        let name = self.name()?;
        self.bind(TOTAL, name).and_then(|()| self.take("="))?;
        if self.has("{") { self.properties(|parser| parser.take(": 0")) } else { self.take("0") }
    }

    fn properties(&mut self, value: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        while !self.has("}") {
            let name = self.name()?;
            let is_shorthand = self.rest.first() != Some(&":");
            value(self).filter(|()| !is_shorthand || self.variables.contains(&(TOTAL, name)))?;
            self.has(",");
        }
        Some(())
    }

    /// A loop whose statements are like `n.a += value.a`.
    fn additions(&mut self) -> Option<()> {
        let [_, mut value, after] = LOOPS.into_iter().find(|[before, ..]| self.has(before))?;
        let is_block = self.has("{");
        if is_block && value == "V[I]" && self.has("var X = V[I]") {
            value = "X";
        }
        loop {
            self.total().and_then(|()| self.field())?;
            self.take("+=").and_then(|()| self.take(value))?;
            let field = self.field()?;
            self.fields.insert(field);
            if !is_block || self.has("}") {
                let most = if self.fields.contains(&None) { 1 } else { MAX_FIELDS };
                return self.take(after).filter(|()| self.fields.len() <= most);
            }
        }
    }

    fn total(&mut self) -> Option<()> {
        self.name().filter(|name| self.variables.contains(&(TOTAL, name))).map(drop)
    }

    fn field(&mut self) -> Option<Option<&'a str>> {
        if self.has(".") { self.name().map(Some) } else { Some(None) }
    }

    fn name(&mut self) -> Option<&'a str> {
        self.rest.split_off_first().copied().filter(|name| is_name(name))
    }

    fn bind(&mut self, letter: &'static str, name: &'a str) -> Option<()> {
        let is_new = is_name(name)
            && name != "Array"
            && self.variables.iter().all(|(_, taken)| *taken != name);
        (is_new && self.variables.len() < 2 * MAX_FIELDS)
            .then(|| self.variables.push((letter, name)))
    }

    /// Moves past `pattern`, if the tokens begin with it.
    fn take(&mut self, pattern: &'static str) -> Option<()> {
        let (pattern, bound) = (tokens(pattern), self.variables.len());
        let (found, rest) = self.rest.split_at_checked(pattern.len())?;
        let fits = |(&wanted, &found): (&&'static str, &&'a str)| match self
            .variables
            .iter()
            .find(|it| it.0 == wanted)
        {
            Some(&(_, name)) => name == found,
            None if matches!(wanted.as_bytes(), [b'A'..=b'Z']) => {
                self.bind(wanted, found).is_some()
            }
            None => wanted == found,
        };
        if pattern.iter().zip(found).all(fits) {
            self.rest = rest;
            return Some(());
        }
        self.variables.truncate(bound);
        None
    }

    fn has(&mut self, pattern: &'static str) -> bool {
        self.take(pattern).is_some()
    }

    fn one_of(&mut self, patterns: &[&'static str]) -> Option<()> {
        patterns.iter().find_map(|pattern| self.take(pattern))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_of_a_sum_are_recognised() {
        for (function, fields) in [
            ("function (key, values) { return Array.sum(values); }", ""),
            ("(_, all) => all.reduce((a, b) => a + b, 0)", ""),
            (
                "function f(k, v) { let n = 0; // so far\n for (let i = 0; i < v.length; i++) n += v[i]; return n; }",
                "",
            ),
            (
                "(k, v) => { var n = {a: 0, b: 0}; v.forEach(function (x) { n.a += x.a; n.b += x.b; }); return n; }",
                "a b",
            ),
            (
                "(k, v) => { let a = 0, n = 0; for (const x of v) { a += x.a; n += x.b } return {a, b: n} }",
                "a b",
            ),
            (
                "(k, v) => { var n = {a: 0}; for (var i in v) { var x = v[i]; n.a += x.a; } return n; }",
                "a",
            ),
        ] {
            assert_eq!(
                summed_fields(function).map(|found| found.join(" ")).as_deref(),
                Some(fields),
                "{function}"
            );
        }
        assert!(has_sum("function map() {} var reduce = (k, v) => Array.sum(v);"));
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
            "function (k, v) { var n = 0; for (var x of v) outer += x; return n; }",
            "function (k, v) { var n = {a: 0, b: 0}; for (var x of v) { n.a += x.a; n.b += 1; } return n; }",
            "function (k, v) { var n = 0; for (var x of v) n += x.a; return {n, v}; }",
        ] {
            assert_eq!(summed_fields(function), None, "{function}");
        }
    }
}
