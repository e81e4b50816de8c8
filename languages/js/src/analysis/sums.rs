//! Recognises reduce functions that only add up their values, whole or field by field.
//!
//! Whatever fits the grammar here is linear in its values. So a trial on a few numbers, which the
//! runtime makes, shows what it does to all.

use std::collections::BTreeSet;

use super::tokens::{is_name, tokens};

// In a pattern, a capital letter stands for a variable, the same one each time. Semicolons are left
// out.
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
    let mut matcher = SumMatcher::new(&tokens);
    matcher.function()?;
    if !matcher.rest.is_empty() {
        return None;
    }
    Some(matcher.fields.into_iter().flatten().map(Into::into).collect())
}

/// Whether a script seems to define its reduce as such a function. Only a worker, which runs it,
/// can be sure.
pub fn has_sum(script: &str) -> bool {
    let tokens = significant(script);
    let last_definition = (0..tokens.len()).rev().find_map(|at| match tokens[at..] {
        ["function", "reduce", ..] => Some(&tokens[at..]),
        ["reduce", "=", ..] => Some(&tokens[at + 2..]),
        _ => None,
    });
    last_definition.is_some_and(|tokens| SumMatcher::new(tokens).function().is_some())
}

/// The tokens without semicolons, and with `var` for any kind of declaration.
fn significant(source: &str) -> Vec<&str> {
    let tokens = tokens(source);
    // One after `)` may be a loop's whole body, unless it ends a block or precedes `return`.
    let may_be_a_body = |at: usize| {
        let follows_head = at > 0 && tokens[at - 1] == ")";
        follows_head && tokens.get(at + 1).is_some_and(|next| !["}", "return"].contains(next))
    };
    let mut kept = Vec::new();
    for (at, &token) in tokens.iter().enumerate() {
        match token {
            ";" if !may_be_a_body(at) => {}
            "let" | "const" => kept.push("var"),
            _ => kept.push(token),
        }
    }
    kept
}

/// A parser by recursive descent. Each method moves past what it matches, or gives `None`.
struct SumMatcher<'a> {
    rest: &'a [&'a str],
    /// No two have one name.
    variables: Vec<BoundVariable<'a>>,
    /// `None` is the whole value.
    fields: BTreeSet<Option<&'a str>>,
}

#[derive(PartialEq)]
struct BoundVariable<'a> {
    /// Its capital in the patterns, or [`TOTAL`].
    letter: &'static str,
    name: &'a str,
}

const TOTAL: &str = "total";

impl<'a> SumMatcher<'a> {
    fn new(tokens: &'a [&'a str]) -> Self {
        Self { rest: tokens, variables: Vec::new(), fields: BTreeSet::new() }
    }

    fn function(&mut self) -> Option<()> {
        self.one_of(&HEADS)?;
        if !self.has("{") {
            return self.one_of(&EXPRESSIONS);
        }
        if self.has("return") {
            self.one_of(&EXPRESSIONS)?;
        } else {
            while self.has("var") || self.has(",") {
                self.declaration()?;
            }
            self.additions()?;
            self.result()?;
        }
        self.take("}")
    }

    /// `n = 0` or `n = {a: 0, b: 0}`.
    fn declaration(&mut self) -> Option<()> {
        let name = self.name()?;
        self.bind(TOTAL, name)?;
        self.take("=")?;
        if self.has("{") { self.properties(|matcher| matcher.take(": 0")) } else { self.take("0") }
    }

    /// `return n` or `return {a, b: n}`.
    fn result(&mut self) -> Option<()> {
        self.take("return")?;
        if !self.has("{") {
            return self.total();
        }
        self.properties(|matcher| if matcher.has(":") { matcher.total() } else { Some(()) })
    }

    /// The rest of an object, in which `value` matches what follows each name.
    fn properties(&mut self, value: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        while !self.has("}") {
            let name = self.name()?;
            let is_shorthand = self.rest.first() != Some(&":");
            require(!is_shorthand || self.is_total(name))?;
            value(self)?;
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
            self.total()?;
            self.field()?;
            self.take("+=")?;
            self.take(value)?;
            let field = self.field()?;
            self.fields.insert(field);
            if !is_block || self.has("}") {
                break;
            }
        }
        let most = if self.fields.contains(&None) { 1 } else { MAX_FIELDS };
        require(self.fields.len() <= most)?;
        self.take(after)
    }

    fn total(&mut self) -> Option<()> {
        let name = self.name()?;
        require(self.is_total(name))
    }

    fn is_total(&self, name: &str) -> bool {
        self.variables.contains(&BoundVariable { letter: TOTAL, name })
    }

    /// `.name`, or nothing.
    fn field(&mut self) -> Option<Option<&'a str>> {
        if self.has(".") { self.name().map(Some) } else { Some(None) }
    }

    fn name(&mut self) -> Option<&'a str> {
        self.rest.split_off_first().copied().filter(|name| is_name(name))
    }

    fn bind(&mut self, letter: &'static str, name: &'a str) -> Option<()> {
        let is_taken = name == "Array" || self.variables.iter().any(|bound| bound.name == name);
        require(is_name(name) && !is_taken && self.variables.len() < 2 * MAX_FIELDS)?;
        self.variables.push(BoundVariable { letter, name });
        Some(())
    }

    /// Moves past `pattern`, if the tokens begin with it.
    fn take(&mut self, pattern: &'static str) -> Option<()> {
        let pattern = tokens(pattern);
        let (found, rest) = self.rest.split_at_checked(pattern.len())?;
        let bound_before = self.variables.len();
        if pattern.into_iter().zip(found).all(|(wanted, found)| self.fits(wanted, found)) {
            self.rest = rest;
            return Some(());
        }
        self.variables.truncate(bound_before);
        None
    }

    /// A capital that is not yet bound is bound to `found`.
    fn fits(&mut self, wanted: &'static str, found: &'a str) -> bool {
        if let Some(bound) = self.variables.iter().find(|bound| bound.letter == wanted) {
            return bound.name == found;
        }
        let is_variable = matches!(wanted.as_bytes(), [b'A'..=b'Z']);
        if is_variable { self.bind(wanted, found).is_some() } else { wanted == found }
    }

    fn has(&mut self, pattern: &'static str) -> bool {
        self.take(pattern).is_some()
    }

    fn one_of(&mut self, patterns: &[&'static str]) -> Option<()> {
        patterns.iter().find_map(|pattern| self.take(pattern))
    }
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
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
                "function f(k, v) { let n = 0; // so far\n for (let i = 0; i < v.length; i++) n \
                 += v[i]; return n; }",
                "",
            ),
            (
                "(k, v) => { var n = {a: 0, b: 0}; v.forEach(function (x) { n.a += x.a; n.b += \
                 x.b; }); return n; }",
                "a b",
            ),
            (
                "(k, v) => { let a = 0, n = 0; for (const x of v) { a += x.a; n += x.b } return \
                 {a, b: n} }",
                "a b",
            ),
            (
                "(k, v) => { var n = {a: 0}; for (var i in v) { var x = v[i]; n.a += x.a; } \
                 return n; }",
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
            "function (k, v) { var n = 0; for (var i = 1; i < v.length; i++) n += v[i]; return n; \
             }",
            "function (k, v) { var n = 0; for (var one of v); n += one; return n; }",
            "function (k, v) { var n = 0; for (var n of v) n += n; return n; }",
            "function (k, v) { var n = 0; for (var x of v) outer += x; return n; }",
            "function (k, v) { var n = {a: 0, b: 0}; for (var x of v) { n.a += x.a; n.b += 1; } \
             return n; }",
            "function (k, v) { var n = 0; for (var x of v) n += x.a; return {n, v}; }",
        ] {
            assert_eq!(summed_fields(function), None, "{function}");
        }
    }
}
